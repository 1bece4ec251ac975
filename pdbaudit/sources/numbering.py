"""The tables that `Catalogs` lists once, and refers to by position."""

from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Numbering(Generic[T]):
    def __init__(self) -> None:
        self.values: list[T] = []
        self.codes: dict[Any, int] = {}

    def code(self, key: Any, value: T | None = None) -> int:
        """The position of the value with this key. With no `value`, the key is the value."""
        code = self.codes.get(key)
        if code is None:
            code = self.codes[key] = len(self.values)
            self.values.append(key if value is None else value)
        return code
