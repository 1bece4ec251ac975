"""Folders that ship with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the queries and the demo inside the package, a checkout beside it.
_ROOT = _PACKAGE if (_PACKAGE / "queries").is_dir() else _PACKAGE.parent

QUERIES = _ROOT / "queries"
SAMPLE_DATA = _ROOT / "sample_data"
