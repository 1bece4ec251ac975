"""Flows: which export reached which node, as what copy, and where it was collected."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, TypedDict, TypeVar, Unpack

import numpy as np

from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.codes import Mask, pair_keys
from pdbaudit.fleet.columns import Column, Rows
from pdbaudit.fleet.exports import UNKNOWN_COLLECTOR, CollectedAt, Copy, Export, Family

K = TypeVar("K")
L = TypeVar("L")
_RUN_LENGTH = 1 << 13


class Flow(NamedTuple):
    """A finding's row is one too, with None for whatever does not apply to it."""

    export: Export | None = None
    receiver: Node | None = None
    copy: Copy | None = None
    collected_at: CollectedAt = UNKNOWN_COLLECTOR

    @property
    def origin(self) -> Export | Copy | None:
        """The export, or the copy if that cannot be traced."""
        return self.export or self.copy


class FlowTests(TypedDict, total=False):
    export: Callable[[Export], object]
    origin: Callable[[Export | Copy], object]
    exporter: Callable[[Node], object]
    receiver: Callable[[Node], object]
    either_end: Callable[[Node], object]
    copy: Callable[[Copy], object]
    collected_at: Callable[[CollectedAt], object]


@dataclass(frozen=True, eq=False)
class Flows:
    """There can be tens of millions, so ask of them all at once, and iterate only over a few."""

    export: Column[Export]
    receiver: Column[Node]
    copy: Column[Copy]
    collected_at: Column[CollectedAt]

    @classmethod
    def of(cls, flows: Iterable[Flow] = ()) -> "Flows":
        columns: list[Any] = list(zip(*flows, strict=True)) or [()] * len(Flow._fields)
        return cls(*map(Column.of, columns))

    @classmethod
    def of_exports(cls, exports: Iterable[Export]) -> "Flows":
        return cls.of(map(Flow, sorted(exports)))

    @classmethod
    def between(cls, exports: Sequence[Export], receivers: Sequence[Node]) -> "Flows":
        """Each of the exports to each of the nodes."""
        size = len(exports) * len(receivers)
        return cls(
            Column(exports, np.repeat(np.arange(len(exports), dtype=np.int32), len(receivers))),
            Column(receivers, np.tile(np.arange(len(receivers), dtype=np.int32), len(exports))),
            Column.repeated(None, size),
            Column.repeated(UNKNOWN_COLLECTOR, size),
        )

    @classmethod
    def joined(cls, parts: Iterable["Flows"]) -> "Flows":
        filled = list(filter(None, parts))
        if len(filled) <= 1:
            return filled[0] if filled else cls.of()
        return cls(*map(Column.joined, zip(*(part._columns for part in filled), strict=True)))

    @property
    def _columns(self) -> tuple[Column[Any], ...]:
        return self.export, self.receiver, self.copy, self.collected_at

    def __len__(self) -> int:
        return len(self.export)

    def __getitem__(self, rows: Rows) -> "Flows":
        if not isinstance(rows, slice) and rows.dtype == np.bool_ and rows.all():
            return self
        return Flows(
            self.export[rows], self.receiver[rows], self.copy[rows], self.collected_at[rows]
        )

    def __iter__(self) -> Iterator[Flow]:
        return map(Flow._make, zip(*self._columns, strict=True))

    @property
    def first(self) -> Flow:
        return next(iter(self[:1]))

    @cached_property
    def exports(self) -> list[Export]:
        return sorted(self.export.distinct)

    @cached_property
    def receivers(self) -> list[Node]:
        return sorted(self.receiver.distinct)

    @property
    def exporters(self) -> list[Node]:
        return sorted({export.node for export in self.exports})

    @property
    def exporter(self) -> Column[Node]:
        return self.export.mapped(lambda export: export.node)

    @property
    def origin(self) -> Column[Export | Copy]:
        if self.export.is_complete:
            return self.export
        origins: list[Column[Export | Copy]] = [self.export, self.copy]
        table, (exports, copies) = Column.numbered_alike(*origins)
        return Column(table, np.where(exports, exports, copies))

    def where(self, **tests: Unpack[FlowTests]) -> "Flows":
        """The flows that pass all the tests."""
        return self[self._passing(tests)]

    def unless(self, **tests: Unpack[FlowTests]) -> "Flows":
        """The flows that `where` leaves out."""
        return self[~self._passing(tests)]

    def _passing(self, tests: Mapping[str, Any]) -> Mask:
        passing = np.ones(len(self), np.bool_)
        for name, test in tests.items():
            if name == "either_end":
                passing &= self.exporter.passes(test) | self.receiver.passes(test)
            else:
                passing &= getattr(self, name).passes(test)
        return passing

    def where_ends(
        self,
        of_export: Callable[[Export], K | None],
        of_receiver: Callable[[Node], L | None],
        test: Callable[[K, L], object],
    ) -> "Flows":
        """The flows whose two ends have labels that pass the test."""
        starts, ends = self.export.mapped(of_export), self.receiver.mapped(of_receiver)
        return self[starts.passes_with(ends, test)]

    def where_pair(self, labels: Column[K], test: Callable[[K, Node], object]) -> "Flows":
        """The flows whose label and receiver pass the test."""
        return self[labels.passes_with(self.receiver, test)]

    def where_ends_differ(
        self, of_export: Callable[[Export], K | None], of_receiver: Callable[[Node], K | None]
    ) -> "Flows":
        """The flows whose two ends both have a label, and not the same."""
        numbers: dict[K | None, int] = {None: 0}

        def number(label: K | None) -> int:
            return numbers.setdefault(label, len(numbers))

        starts = self.export.numbers(lambda export: number(of_export(export)))
        ends = self.receiver.numbers(lambda node: number(of_receiver(node)))
        return self[(starts != ends) & (starts != 0) & (ends != 0)]

    def between_nodes(self) -> "Flows":
        return self[~self._are_own()]

    def within_a_node(self) -> "Flows":
        """The rows in which a node applies its own export."""
        return self[self._are_own()]

    def _are_own(self) -> Mask:
        _, (exporters, receivers) = Column.numbered_alike(self.exporter, self.receiver)
        return np.asarray(exporters == receivers)

    def where_receiver_ran_since(self) -> "Flows":
        """The flows whose receiver has compiled since their exporter last did."""
        times = sorted({node.compile_time for node in self.exporters + self.receivers})
        exported = self.export.numbers(lambda export: bisect_left(times, export.node.compile_time))
        return self[exported < self.receiver.numbers(lambda n: bisect_left(times, n.compile_time))]

    def without(self, other: "Flows") -> "Flows":
        """The flows whose export does not reach their receiver in `other`."""
        return self[~self._are_in(other)] if self and other else self

    def _are_in(self, other: "Flows") -> Mask:
        _, exports = Column.numbered_alike(self.export, other.export)
        _, receivers = Column.numbered_alike(self.receiver, other.receiver)
        mine, theirs = map(pair_keys, exports, receivers)
        return np.isin(mine, theirs)

    def each_once(self) -> "Flows":
        """One flow for each export and receiver."""
        keys = pair_keys(self.export.codes, self.receiver.codes)
        return self[np.sort(np.unique(keys, return_index=True)[1])]

    def paired_by_name(
        self, other: "Flows", name_of: Callable[[Export | Copy], Hashable]
    ) -> tuple["Flows", "Flows", "Flows", "Flows"]:
        """Those of two fleets that match, row for row, and then those left over on each side."""
        _, origins = Column.numbered_alike(*(each.origin.mapped(name_of) for each in (self, other)))
        receivers = (each.receiver.mapped(lambda node: node.name) for each in (self, other))
        mine, theirs = map(pair_keys, origins, Column.numbered_alike(*receivers)[1])
        _, here, there = np.intersect1d(mine, theirs, return_indices=True)
        left_over = ~np.isin(mine, theirs), ~np.isin(theirs, mine)
        return self[here], other[there], self[left_over[0]], other[left_over[1]]

    def receiver_bits(self, certnames: Sequence[str]) -> Iterator[tuple[Export | Copy, int]]:
        """Each origin with its receivers, as a number with a bit for each of the certnames."""
        numbers = {name: number for number, name in enumerate(certnames)}
        receivers = self.receiver.numbers(lambda node: numbers[node.name])
        for origin, rows in self.origin.groups.items():
            if origin:
                reached = np.zeros(len(certnames), np.bool_)
                reached[receivers[rows]] = True
                bits = np.packbits(reached, bitorder="little").tobytes()
                yield origin, int.from_bytes(bits, "little")

    def of_export(self, export: Export) -> "Flows":
        return self[self.export.groups.get(export, slice(0))]

    def to(self, receiver: Node) -> "Flows":
        return self[self.receiver.groups.get(receiver, slice(0))]

    def grouped(self, labels: Column[Any]) -> Iterator[tuple[Any, "Flows"]]:
        """The flows of each label, in order of label. Those without one are left out."""
        for label in sorted(labels.distinct):
            yield label, self[labels.groups[label]]

    def by_family(self) -> Iterator[tuple[Family, "Flows"]]:
        return self.grouped(self.export.mapped(lambda export: export.family))

    def by_collecting_code(self) -> Iterator[tuple[str, "Flows"]]:
        """The flows of each collecting class, define or node block."""
        return self.grouped(self.collected_at.mapped(lambda site: site.code_name))

    def by_route(self) -> Iterator[tuple[Family, str, "Flows"]]:
        """The flows of each family to each collecting class: one cause, if they are wrong."""
        for family, flows in self.by_family():
            for collecting, rows in flows.by_collecting_code():
                yield family, collecting, rows

    def in_order(self) -> "Flows":
        """By export, and then by receiver."""
        ranks = {node: rank for rank, node in enumerate(self.receivers)}
        exports = self.export.numbers(lambda export: export.position)
        return self[np.lexsort((self.receiver.numbers(ranks.__getitem__), exports))]

    def runs(self) -> Iterator[tuple[Flow, list[Node | None]]]:
        """Each run of flows that read alike but for the receiver: the first, and the receivers."""
        for offset in range(0, len(self), _RUN_LENGTH):
            part = self[offset : offset + _RUN_LENGTH]
            changes = (np.diff(part.origin.codes) != 0) | (np.diff(part.collected_at.codes) != 0)
            starts = np.flatnonzero(np.append(True, changes))
            receivers = list(part.receiver)
            spans = pairwise([*starts.tolist(), len(part)])
            for first, (start, stop) in zip(part[starts], spans, strict=True):
                yield first, receivers[start:stop]
