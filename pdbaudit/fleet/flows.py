"""Flows as parallel arrays of integer codes, since there can be tens of millions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pdbaudit.fleet.catalogs import NONE, Codes, Mask

# Rows are turned into Python objects or 64-bit keys this many at a time.
CHUNK = 1 << 18


def codes(values: Any) -> Codes:
    return np.asarray(values if isinstance(values, np.ndarray) else list(values), np.int32)


def marked(positions: Codes, size: int) -> Mask:
    """Which of `size` codes occur in `positions`. NONE is left out."""
    seen = np.zeros(size + 1, np.bool_)
    for start in range(0, len(positions), CHUNK):
        seen[positions[start : start + CHUNK]] = True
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


def first_seen(values: NDArray[np.integer]) -> list[int]:
    """Each value once, in the order in which they first occur."""
    if len(values) <= CHUNK:
        return list(dict.fromkeys(values.tolist()))
    # Importing pandas takes as long as a small audit, so only a large one does.
    import pandas as pd

    found: list[int] = pd.unique(values).tolist()
    return found


def distinct_pairs(first: Codes, second: Codes) -> list[tuple[int, int]]:
    found: set[int] = set()
    step = 16 * CHUNK
    for start in range(0, len(first), step):
        keys = pair_keys(first[start : start + step] + 1, second[start : start + step] + 1)
        # Flows are in order, so most keys repeat the one before.
        found.update(first_seen(keys[np.append(True, keys[1:] != keys[:-1])]))
    return [((key >> 32) - 1, (key & 0xFFFFFFFF) - 1) for key in sorted(found)]


class Index:
    """The values that go with each key."""

    def __init__(self, keys: Codes, values: Codes) -> None:
        order = np.argsort(keys, kind="stable")
        self._keys, self._values = keys[order], values[order]

    def __getitem__(self, key: int) -> Codes:
        start, stop = np.searchsorted(self._keys, codes([key, key + 1]))
        return self._values[start:stop]


@dataclass(frozen=True, eq=False)
class Flows:
    """One row for each flow. A finding's rows have NONE for whatever does not apply to them."""

    export: Codes
    receiver: Codes
    copy: Codes  # the resource as the receiver holds it
    site: Codes  # where it was collected

    @classmethod
    def of(cls, *, export: Any = NONE, receiver: Any = NONE, site: Any = NONE) -> Self:
        """Rows that are not copies, from lists of codes or single codes."""
        columns = np.broadcast_arrays(*map(np.atleast_1d, (export, receiver, NONE, site)))
        return cls(*map(codes, columns))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        if not parts:
            return cls.of(export=[])
        return cls(*map(np.concatenate, zip(*(part.columns for part in parts), strict=True)))

    @property
    def columns(self) -> tuple[Codes, Codes, Codes, Codes]:
        return self.export, self.receiver, self.copy, self.site

    def __len__(self) -> int:
        return len(self.export)

    def __getitem__(self, which: Mask | NDArray[np.integer] | slice) -> Self:
        if not isinstance(which, slice) and which.dtype == np.bool_ and which.all():
            return self
        return type(self)(*(column[which] for column in self.columns))

    def __iter__(self) -> Iterator[tuple[int, int, int, int]]:
        for start in range(0, len(self), CHUNK >> 4):
            part = self[start : start + (CHUNK >> 4)]
            yield from zip(*(column.tolist() for column in part.columns), strict=True)

    def of_exports(self, first: int, stop: int) -> Self:
        """The rows of a range of exports. The rows must be in order of export."""
        start, end = np.searchsorted(self.export, codes([first, stop]))
        return self[int(start) : int(end)]

    def grouped(self, keys: Codes) -> Iterator[tuple[int, Self]]:
        """The rows that share each key, in order of key."""
        if len(keys) and keys.min() == keys.max():
            yield int(keys[0]), self
        elif len(keys):
            order = np.argsort(keys, kind="stable")
            for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
                yield int(keys[rows[0]]), self[rows]
