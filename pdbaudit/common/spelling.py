"""Which known name another is a typo of, among any number of them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from pdbaudit.common.wording import nearest

# Comparing two names is slow, so of more than this only the likeliest are compared.
_MOST_COMPARED = 60


class KnownNames:
    def __init__(self, names: Iterable[str]) -> None:
        self.names = dict.fromkeys(sorted(names))

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def nearest(self, name: str, cutoff: float) -> str | None:
        return nearest(name, self._likeliest(name), cutoff)

    def mistyped_as(self, name: str, cutoff: float = 0.7) -> str | None:
        """The known name that was meant by this one. `rack2` is no typo of `rack1`."""
        shape, likeliest = _shape(name), self._likeliest(name)
        for each in likeliest:
            if each != name and _unpadded(each) == _unpadded(name):
                return each
        others = [each for each in likeliest if _shape(each) != shape]
        shuffled = [each for each in others if sorted(each) == sorted(name)]
        return nearest(name, others, cutoff) or min(shuffled, default=None)

    def _likeliest(self, name: str) -> list[str]:
        """The names that share its rarest features."""
        if len(self.names) <= _MOST_COMPARED:
            return list(self.names)
        found: dict[str, None] = {}
        for sharing in sorted((self._by_feature.get(f, []) for f in _features(name)), key=len):
            found |= dict.fromkeys(sharing[: _MOST_COMPARED - len(found)])
        return list(found)

    @cached_property
    def _by_feature(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in self.names:
            for feature in _features(name):
                names[feature].append(name)
        return names


def _features(name: str) -> list[str]:
    """Its letters in order, and every run of six and of three."""
    folded = name.lower()[:200]
    features = {"".join(sorted(folded)): None}
    for length in (6, 3):
        for start in range(len(folded) - length + 1):
            features[folded[start : start + length]] = None
    return list(features)


def _unpadded(name: str) -> str:
    return re.sub(r"(?<!\d)0+(?=\d)", "", name)


def _shape(name: str) -> str:
    return re.sub(r"\d+", "0", name)
