"""Tells apart the faults of one finding, whichever lines they are on.

An id with a suffix, such as `a593d70ed438-6848`, names one of them. The suffix is a mark made from
the form of the declaration's titles, and then a number where several faults share even that.
"""

import hashlib
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.exports import title_shape
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.exports import Family
from pdbaudit.model.findings import Fault


class Places:
    def __init__(self, fleet: Fleet, faults: Iterable[Fault]) -> None:
        self._fleet = fleet
        self._mark = cache(self._title_mark)
        self._with_mark = cache(lambda first: grouped(fleet.exports.namesakes(first), self._mark))
        self._taken: Counter[tuple[str, str]] = Counter()
        self.faults = []
        for fault in faults:
            mark = self._mark(fault.family) if fault.family else ""
            self._taken[fault.id, mark] += 1
            self.faults.append(replace(fault, place=_suffix(mark, self._taken[fault.id, mark])))

    def ids(self, fault: Fault) -> set[str]:
        """All that a policy may call it by."""
        suffixes = {fault.place}
        if family := fault.family:
            mark, position = self._mark(family), self._position(family)
            if len(self._fleet.exports.namesakes(family)) == 1:
                # The only declaration of its names needs no mark.
                suffixes.add(fault.place.partition("-")[2])
            if position > self._taken[fault.id, mark]:
                # It keeps its number once the faults before it are fixed.
                suffixes.add(_suffix(mark, position))
        return {fault.id, *(f"{fault.id}-{suffix}" for suffix in suffixes if suffix)}

    def has_moved_up(self, fault: Fault) -> bool:
        """Whether its suffix could have been that of a declaration which is faultless now."""
        number = int(fault.place.partition("-")[2] or 1)
        return fault.family is not None and number < self._position(fault.family)

    def _position(self, family: Family) -> int:
        by_mark = self._with_mark(self._fleet.exports.namesakes(family)[0])
        return bisect_left(by_mark[self._mark(family)], family) + 1

    def _title_mark(self, family: Family) -> str:
        exports = self._fleet.exports.of_family(family)
        shapes = Counter(title_shape(export.title, export.node) for export in exports)
        usual = min(shapes, key=lambda shape: (-shapes[shape], shape))
        return hashlib.sha256(usual.encode(errors="backslashreplace")).hexdigest()[:4]


def _suffix(mark: str, number: int) -> str:
    return f"{mark}-{number}".removeprefix("-") if number > 1 else mark
