"""This module sorts items into groups, and matches names against shell patterns."""

from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import TypeVar

K = TypeVar("K")
T = TypeVar("T")


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Return the items by their key. Groups, and the items in each, keep their order."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def matches_any(text: str | None, patterns: Iterable[str]) -> bool:
    """Tell whether the text matches one of the shell patterns."""
    if text is None:
        return False
    # Titles hold brackets often enough that a pattern must also match itself.
    return any(text == pattern or fnmatchcase(text, pattern) for pattern in patterns)
