"""Shell patterns, as selections and policies use them."""

from collections.abc import Iterable
from fnmatch import fnmatchcase


def matches_any(text: str | None, patterns: Iterable[str]) -> bool:
    """Tell whether the text matches one of the shell patterns."""
    if text is None:
        return False
    # Titles hold brackets often enough that a pattern must also match itself.
    return any(text == pattern or fnmatchcase(text, pattern) for pattern in patterns)
