"""Flows as parallel arrays of integer codes, since there can be tens of millions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pdbaudit.model.codes import CHUNK, NONE, Codes, Mask, codes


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
