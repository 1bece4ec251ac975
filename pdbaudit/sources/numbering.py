"""Gives each distinct value a small integer, its "code", so that arrays can stand for values."""

from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Numbering(Generic[T]):
    """A list of values that only grows, with the position of each by its key."""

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
