"""Shell patterns, as selections and policies use them."""

from collections.abc import Iterable
from fnmatch import fnmatchcase


def matches_any(text: str | None, patterns: Iterable[str]) -> bool:
    # Titles hold brackets often enough that a pattern must also match itself.
    return text is not None and any(text == each or fnmatchcase(text, each) for each in patterns)
