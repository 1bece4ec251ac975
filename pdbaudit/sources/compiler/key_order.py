"""The order of the keys in a node's hashes of facts. An agent sends one, and PuppetDB loses it."""

import re
from typing import Any, NamedTuple


class KeyOrder(NamedTuple):
    """The default is the alphabet, which most of Facter's own hashes follow."""

    like: str = ""  # a text made from the facts: the keys that it mentions come first, as in it
    is_reversed: bool = False

    def applied_to(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.applied_to(item) for item in value]
        if not isinstance(value, dict):
            return value
        keys = sorted(value, reverse=self.is_reversed)
        if self.like:
            keys.sort(key=lambda key: (self._position(key), self._position(value[key])))
        return {key: self.applied_to(value[key]) for key in keys}

    def _position(self, value: Any) -> int:
        """Return where the text first mentions the value or a part of it, or else its end."""
        if isinstance(value, dict | list):
            parts = value.values() if isinstance(value, dict) else value
            return min(map(self._position, parts), default=len(self.like))
        word = str(value)
        if word and word in self.like:
            found = re.search(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", self.like)
            return found.start() if found else len(self.like)
        return len(self.like)
