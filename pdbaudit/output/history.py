"""The names of dated copies, and how many are kept."""

import re
from datetime import datetime
from pathlib import Path

_DATED = re.compile(r"pdbaudit-(\d{8}T\d{6}Z)(?:-(\d+))?\.(?:csv|json|html)")


def next_stem(folder: Path, now: datetime) -> str:
    """Later runs within one second are numbered from 2."""
    stamp = f"{now:%Y%m%dT%H%M%SZ}"
    last = max((number for second, number in _runs(folder) if second == stamp), default=0)
    return f"pdbaudit-{stamp}-{last + 1}" if last else f"pdbaudit-{stamp}"


def prune(folder: Path, keep: int, newest: str) -> None:
    """Keep the files of `keep` runs. `newest` is one of them even if the clock was set back."""
    runs = _runs(folder)
    order = sorted(runs, key=lambda run: (runs[run][0].stem == newest, run), reverse=True)
    for run in order[keep:]:
        for path in runs[run]:
            path.unlink()


def _runs(folder: Path) -> dict[tuple[str, int], list[Path]]:
    runs: dict[tuple[str, int], list[Path]] = {}
    for path in folder.glob("pdbaudit-*"):
        if (found := _DATED.fullmatch(path.name)) and path.is_file() and not path.is_symlink():
            runs.setdefault((found[1], int(found[2] or 1)), []).append(path)
    return runs
