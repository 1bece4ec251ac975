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

from pdbaudit.checks.findings import Occurrence
from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.exports import Family, title_shape
from pdbaudit.fleet.fleet import Fleet


class Places:
    def __init__(self, fleet: Fleet, faults: Iterable[Occurrence]) -> None:
        self._exports = fleet.exports
        self._shape = cache(self._usual_shape)
        self._alike = cache(lambda first: grouped(fleet.exports.with_same_key(first), self._shape))
        self._taken: Counter[tuple[str, str]] = Counter()
        self.occurrences = []
        for fault in faults:
            # The only declaration of its names needs no mark.
            has_mark = fault.family and len(fleet.exports.with_same_key(fault.family)) > 1
            mark = self._mark(fault.family) if fault.family and has_mark else ""
            self._taken[fault.id, mark] += 1
            self.occurrences.append(
                replace(
                    fault,
                    label=replace(fault.label, suffix=_suffix(mark, self._taken[fault.id, mark])),
                )
            )

    def ids(self, fault: Occurrence) -> dict[str, bool]:
        """All that a policy may call it by, each with whether it can mean no other declaration."""
        suffixes, family = {fault.label.suffix: True}, fault.family
        if family and len(self._exports.with_same_key(family)) == 1:
            # Titles that differ only in a number have one mark, and the other may be deleted.
            suffixes[self._mark(family)] = "0" not in self._shape(family)
        elif family:
            mark, position = self._mark(family), self._position(family)
            # Its number may have been that of an earlier declaration, which has been fixed.
            suffixes[fault.label.suffix] = (
                int(fault.label.suffix.partition("-")[2] or 1) >= position
            )
            suffixes.setdefault(_suffix(mark, position), position > self._taken[fault.id, mark])
        ids = {f"{fault.id}-{suffix}": is_sure for suffix, is_sure in suffixes.items() if suffix}
        return {fault.id: True} | ids

    def _position(self, family: Family) -> int:
        by_shape = self._alike(self._exports.with_same_key(family)[0])
        return bisect_left(by_shape[self._shape(family)], family) + 1

    def _usual_shape(self, family: Family) -> str:
        exports = self._exports.of_family(family)
        shapes = Counter(title_shape(export.title, export.node) for export in exports)
        return min(shapes, key=lambda shape: (-shapes[shape], shape))

    def _mark(self, family: Family) -> str:
        return hashlib.sha256(self._shape(family).encode(errors="backslashreplace")).hexdigest()[:4]


def _suffix(mark: str, number: int) -> str:
    return f"{mark}-{number}".removeprefix("-") if number > 1 else mark
