"""Arrays of integer codes, which stand for whatever there can be tens of millions of."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.int32]


Mask = NDArray[np.bool_]


Integer = TypeVar("Integer", np.int32, np.int64)


NONE = -1


# Rows are turned into Python objects or 64-bit keys this many at a time.
CHUNK = 1 << 18


def codes(values: Any) -> Codes:
    return np.asarray(values if isinstance(values, np.ndarray) else list(values), np.int32)


def no_codes() -> Codes:
    return np.empty(0, np.int32)


def marked(positions: Codes, size: int) -> Mask:
    """Which of `size` codes occur in `positions`. NONE is left out."""
    seen = np.zeros(size + 1, np.bool_)
    for start in range(0, len(positions), CHUNK):
        seen[positions[start : start + CHUNK].astype(np.intp)] = True
    return seen[:size]


def distinct(positions: Codes) -> list[int]:
    """The codes that occur, in order. NONE is left out."""
    size = int(positions.max(initial=NONE)) + 1
    found: list[int] = np.flatnonzero(marked(positions, size)).tolist()
    return found


def pair_keys(first: Codes, second: Codes) -> NDArray[np.int64]:
    keys = first.astype(np.int64)
    keys <<= 32
    keys += second
    return keys


def tally(positions: Codes, size: int) -> NDArray[np.int64]:
    """How often each of `size` codes occurs."""
    counts = np.zeros(size, np.int64)
    for start in range(0, len(positions), CHUNK):
        counts += np.bincount(positions[start : start + CHUNK], minlength=size)
    return counts


def each_once(values: NDArray[Integer]) -> NDArray[Integer]:
    """In order. `np.unique` gives the same, several times more slowly."""
    # Flows are in order, so most values repeat the one before, and need no sorting.
    return _without_repeats(np.sort(_without_repeats(values)))


def _without_repeats(values: NDArray[Integer]) -> NDArray[Integer]:
    is_new = np.ones(len(values), np.bool_)
    is_new[1:] = values[1:] != values[:-1]
    return values[is_new]


def distinct_pairs(first: Codes, second: Codes) -> list[tuple[int, int]]:
    found: set[int] = set()
    step = 16 * CHUNK
    for start in range(0, len(first), step):
        keys = pair_keys(first[start : start + step] + 1, second[start : start + step] + 1)
        found.update(each_once(keys).tolist())
    return [((key >> 32) - 1, (key & 0xFFFFFFFF) - 1) for key in sorted(found)]


class Index:
    """The values that go with each key."""

    def __init__(self, keys: Codes, values: Codes) -> None:
        order = np.argsort(keys, kind="stable")
        self._keys, self._values = keys[order], values[order]

    def __getitem__(self, key: int) -> Codes:
        start, stop = np.searchsorted(self._keys, codes([key, key + 1]))
        return self._values[start:stop]
