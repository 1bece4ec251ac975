"""Data in which each value knows the fragment that it came from."""

from dataclasses import dataclass
from typing import Any

# Some of the file's text, and the number of its fragment; -1 if it goes with the text before.
Chunk = tuple[str, int]


@dataclass(frozen=True)
class Traced:
    """A scalar, or a list or dict of these. Of a list or dict, `origin` is the first to give it."""

    value: Any
    origin: int

    @property
    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: inner.plain for key, inner in self.value.items()}
        if isinstance(self.value, list):
            return [inner.plain for inner in self.value]
        return self.value
