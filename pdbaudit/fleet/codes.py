"""Helpers for numpy arrays of integer codes. A code is the position of a value in some list.

A fleet can hold tens of millions of collected resources, far too many for a Python object each.
So each distinct node or resource is listed once, and the long tables hold only its code.
"""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.int32]
Mask = NDArray[np.bool_]
Integer = TypeVar("Integer", np.int32, np.int64)

NONE = -1  # the code for "no value"
# Long arrays are handled this many rows at a time, so that temporary copies stay small.
CHUNK = 1 << 18


def codes(values: Any) -> Codes:
    """Return an array of codes, made from any iterable of integers."""
    return np.asarray(values if isinstance(values, np.ndarray) else list(values), np.int32)


def no_codes() -> Codes:
    return np.empty(0, np.int32)


def marked(rows: Codes, size: int) -> Mask:
    """Return a mask that says, for each code below `size`, whether it occurs in the rows."""
    occurs = np.zeros(size + 1, np.bool_)  # NONE lands in the extra cell at the end
    occurs[rows] = True
    return occurs[:size]


def distinct(rows: Codes) -> list[int]:
    """Return the codes that occur in the rows, sorted, and without NONE."""
    size = int(rows.max(initial=NONE)) + 1
    occurring: list[int] = np.flatnonzero(marked(rows, size)).tolist()
    return occurring


def tally(rows: Codes, size: int) -> NDArray[np.int64]:
    """Return how often each code below `size` occurs in the rows."""
    counts = np.zeros(size, np.int64)
    np.add.at(counts, rows, 1)
    return counts


def each_once(values: NDArray[Integer]) -> NDArray[Integer]:
    """Return the distinct values, sorted. `np.unique` gives the same, several times more slowly."""
    # Most values repeat the one before them, and dropping those first leaves little to sort.
    return _without_adjacent_repeats(np.sort(_without_adjacent_repeats(values)))


def _without_adjacent_repeats(values: NDArray[Integer]) -> NDArray[Integer]:
    is_new = np.ones(len(values), np.bool_)
    is_new[1:] = values[1:] != values[:-1]
    return values[is_new]


def pair_keys(first: Codes, second: Codes) -> NDArray[np.int64]:
    """Return each row's two codes packed into one integer, so that pairs can be sorted."""
    keys = first.astype(np.int64)
    keys <<= 32
    keys += second
    return keys


def distinct_pairs(first: Codes, second: Codes) -> list[tuple[int, int]]:
    """Return the distinct pairs of codes that share a row, sorted. NONE counts as a code."""
    keys: set[int] = set()
    step = 16 * CHUNK
    for start in range(0, len(first), step):
        rows = slice(start, start + step)
        # Adding 1 keeps NONE from being negative while it is packed.
        keys.update(each_once(pair_keys(first[rows] + 1, second[rows] + 1)).tolist())
    pairs = [divmod(key, 1 << 32) for key in sorted(keys)]
    return [(left - 1, right - 1) for left, right in pairs]


class Index:
    """A lookup over two parallel arrays: `index[key]` gives the values in the rows of that key."""

    def __init__(self, keys: Codes, values: Codes) -> None:
        order = np.argsort(keys, kind="stable")
        self._keys, self._values = keys[order], values[order]

    def __getitem__(self, key: int) -> Codes:
        start, stop = np.searchsorted(self._keys, codes([key, key + 1]))
        return self._values[start:stop]
