"""This module groups and numbers items, and matches names against shell patterns."""

from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import Any, Generic, TypeVar

K = TypeVar("K")
T = TypeVar("T")


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Return the items by their key. Groups, and the items in each, keep their order."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


class Numbering(Generic[T]):
    """A list that only grows. A value's position is its "code", by which arrays refer to it."""

    def __init__(self) -> None:
        self.values: list[T] = []
        self.codes: dict[Any, int] = {}

    def code(self, key: Any, value: T | None = None) -> int:
        """Return the key's position. A new key appends `value`, or itself if there is none."""
        code = self.codes.get(key)
        if code is None:
            code = self.codes[key] = len(self.values)
            self.values.append(key if value is None else value)
        return code


def matches_any(text: str | None, patterns: Iterable[str]) -> bool:
    """Tell whether the text matches one of the shell patterns."""
    if text is None:
        return False
    # Titles hold brackets often enough that a pattern must also match itself.
    return any(text == pattern or fnmatchcase(text, pattern) for pattern in patterns)
