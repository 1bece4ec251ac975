"""`Flow` says that an export reached a node. `Flows` is a table of them, to filter and to group.

5,000 nodes that swap host keys make 25 million flows. So `Flows` holds no Python object for a row:
it is four parallel `Column`s of integer codes. A test or a label that is passed to its methods is
called once for each distinct export or node, and numpy spreads the result over the rows. Filter
and group first, and iterate only over the few rows that are left.
"""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, TypedDict, TypeVar, Unpack

import numpy as np
from numpy.typing import NDArray

from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.codes import Mask, pair_keys
from pdbaudit.fleet.columns import Column, Rows
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.locations import Location
from pdbaudit.puppet.resources import Ref, Resource

K = TypeVar("K")
L = TypeVar("L")
_LONGEST_RUN = 1 << 13


@dataclass(frozen=True, eq=False, slots=True, kw_only=True)
class Copy(Resource):
    """A collected resource, as the catalogs of its receivers hold it."""

    # The exports that it may come from: usually one, none if that is gone, several on a tie.
    candidates: tuple[Export, ...] = ()


class CollectedAt(NamedTuple):
    """Where a copy was collected. The catalog gives the container, and the manifests the rest."""

    container: Ref | None = None  # the class, define instance or node block
    collector: str = ""  # the collector's source text
    collector_at: str = ""  # its file:line, with the path below --manifests
    location: Location | None = None
    via: str = "collector"  # or "query", and then the fields above describe the place of a query
    query: str = ""  # which query it is, if this code sends several on one node
    inferred: bool = False  # the container is presumed from a sample; set only for the output

    @property
    def code_name(self) -> str:
        """The name of the collecting class, define or node block, or "" if that is unknown."""
        return self.container.code_name if self.container else ""

    @property
    def collector_or_code(self) -> str:
        """The collector's file:line or, if that is unknown, the name of the code around it."""
        return self.collector_at or self.code_name


UNKNOWN_COLLECTOR = CollectedAt()


class Flow(NamedTuple):
    """One export that reached one node. In a finding's rows, what does not apply is None."""

    export: Export | None = None
    receiver: Node | None = None
    copy: Copy | None = None
    collected_at: CollectedAt = UNKNOWN_COLLECTOR

    @property
    def origin(self) -> Export | Copy | None:
        """The export, or the copy if its export is not known."""
        return self.export or self.copy


class FlowTests(TypedDict, total=False):
    """The keyword arguments of `Flows.where`: a test for each part of a flow."""

    export: Callable[[Export], object]
    origin: Callable[[Export | Copy], object]
    exporter: Callable[[Node], object]
    receiver: Callable[[Node], object]
    either_end: Callable[[Node], object]  # the exporter or the receiver must pass
    copy: Callable[[Copy], object]
    collected_at: Callable[[CollectedAt], object]


@dataclass(frozen=True, eq=False)
class Flows:
    """A table of flows. A singular attribute is a column; a plural one lists distinct values."""

    export: Column[Export]
    receiver: Column[Node]
    copy: Column[Copy]
    collected_at: Column[CollectedAt]

    # Making a table.

    @classmethod
    def of(cls, flows: Iterable[Flow] = ()) -> "Flows":
        rows = list(flows)
        return cls(
            Column.of(flow.export for flow in rows),
            Column.of(flow.receiver for flow in rows),
            Column.of(flow.copy for flow in rows),
            Column.of(flow.collected_at for flow in rows),
        )

    @classmethod
    def of_exports(cls, exports: Iterable[Export]) -> "Flows":
        """Return one row for each export, with no receiver."""
        return cls.of(Flow(export) for export in sorted(exports))

    @classmethod
    def between(cls, exports: Sequence[Export], receivers: Sequence[Node]) -> "Flows":
        """Return a flow from each of the exports to each of the receivers."""
        size = len(exports) * len(receivers)
        return cls(
            Column(exports, np.repeat(np.arange(len(exports), dtype=np.int32), len(receivers))),
            Column(receivers, np.tile(np.arange(len(receivers), dtype=np.int32), len(exports))),
            Column.repeated(None, size),
            Column.repeated(UNKNOWN_COLLECTOR, size),
        )

    @classmethod
    def joined(cls, tables: Iterable["Flows"]) -> "Flows":
        """Return the rows of several tables, one table after the other."""
        parts = [table for table in tables if table]
        if len(parts) <= 1:
            return parts[0] if parts else cls.of()
        return cls(
            Column.joined([part.export for part in parts]),
            Column.joined([part.receiver for part in parts]),
            Column.joined([part.copy for part in parts]),
            Column.joined([part.collected_at for part in parts]),
        )

    # Reading it.

    def __len__(self) -> int:
        return len(self.export)

    def __getitem__(self, rows: Rows) -> "Flows":
        if not isinstance(rows, slice) and rows.dtype == np.bool_ and rows.all():
            return self  # a mask that keeps every row needs no copy
        return Flows(
            self.export[rows], self.receiver[rows], self.copy[rows], self.collected_at[rows]
        )

    def __iter__(self) -> Iterator[Flow]:
        rows = zip(self.export, self.receiver, self.copy, self.collected_at, strict=True)
        return map(Flow._make, rows)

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
        """Each row's export, or its copy if the export is not known."""
        return _first_present(self.export, self.copy)

    @property
    def received(self) -> Column[Export | Copy]:
        """Each row's copy, or its export if the receiver holds no copy, as with a query."""
        return _first_present(self.copy, self.export)

    # Filtering it.

    def where(self, **tests: Unpack[FlowTests]) -> "Flows":
        """Return the flows that pass all the tests, as in `where(receiver=is_a_balancer)`."""
        return self[self._passing(tests)]

    def unless(self, **tests: Unpack[FlowTests]) -> "Flows":
        """Return the flows that `where` leaves out."""
        return self[~self._passing(tests)]

    def _passing(self, tests: Mapping[str, Any]) -> Mask:
        passing = np.ones(len(self), np.bool_)
        for column, test in tests.items():
            if column == "either_end":
                passing &= self.exporter.passes(test) | self.receiver.passes(test)
            else:
                passing &= getattr(self, column).passes(test)
        return passing

    def of_export(self, export: Export) -> "Flows":
        return self[self.export.groups.get(export, slice(0))]

    def to(self, receiver: Node) -> "Flows":
        return self[self.receiver.groups.get(receiver, slice(0))]

    def where_ends(
        self,
        of_export: Callable[[Export], K | None],
        of_receiver: Callable[[Node], L | None],
        test: Callable[[K, L], object],
    ) -> "Flows":
        """Label each flow's export and receiver, and return the flows whose two labels pass."""
        labels = self.export.mapped(of_export)
        return self[labels.passes_with(self.receiver.mapped(of_receiver), test)]

    def where_ends_differ(
        self, of_export: Callable[[Export], K | None], of_receiver: Callable[[Node], K | None]
    ) -> "Flows":
        """Label each flow's export and receiver, and return the flows whose two labels differ.

        A flow that is labelled None at either end is left out.
        """
        labels = self.export.mapped(of_export), self.receiver.mapped(of_receiver)
        _, (starts, ends) = Column.with_one_table(*labels)
        return self[(starts != ends) & (starts != 0) & (ends != 0)]  # 0 is the code of None

    def where_pair(self, labels: Column[K], test: Callable[[K, Node], object]) -> "Flows":
        """Given a label for each row, return the flows that pass `test(label, receiver)`."""
        return self[labels.passes_with(self.receiver, test)]

    def between_nodes(self) -> "Flows":
        """Return the rows whose receiver is not their exporter."""
        _, (exporters, receivers) = Column.with_one_table(self.exporter, self.receiver)
        return self[np.not_equal(exporters, receivers)]

    def within_a_node(self) -> "Flows":
        """Return the rows in which a node applies its own export."""
        _, (exporters, receivers) = Column.with_one_table(self.exporter, self.receiver)
        return self[np.equal(exporters, receivers)]

    def where_receiver_ran_since(self) -> "Flows":
        """Return the flows whose receiver was compiled later than their exporter."""
        times = sorted({node.compile_time for node in self.exporters + self.receivers})
        exported = self.export.numbers(lambda export: bisect_left(times, export.node.compile_time))
        received = self.receiver.numbers(lambda node: bisect_left(times, node.compile_time))
        return self[exported < received]

    def without(self, other: "Flows") -> "Flows":
        """Return the flows whose pair of export and receiver is not in `other`."""
        if not (self and other):
            return self
        keys, other_keys = _comparable_keys(
            (self.export, other.export), (self.receiver, other.receiver)
        )
        return self[~np.isin(keys, other_keys)]

    def each_once(self) -> "Flows":
        """Return the first flow of each pair of export and receiver."""
        keys = pair_keys(self.export.codes, self.receiver.codes)
        _, first_rows = np.unique(keys, return_index=True)
        return self[np.sort(first_rows)]

    def also_in(self, other: "Flows", name_of: Callable[[Export | Copy], Hashable]) -> "Flows":
        """Return the flows that another fleet has too, going by `name_of(origin)` and certname."""
        keys, other_keys = _comparable_keys(
            (self.origin.mapped(name_of), other.origin.mapped(name_of)),
            (self.receiver.mapped(_certname), other.receiver.mapped(_certname)),
        )
        _, rows, _ = np.intersect1d(keys, other_keys, return_indices=True)
        return self[rows]

    # Grouping and sorting it.

    def grouped(self, labels: Column[Any]) -> Iterator[tuple[Any, "Flows"]]:
        """Given a label for each row, yield each label but None, in order, with its flows."""
        for label in sorted(labels.distinct):
            yield label, self[labels.groups[label]]

    def by_family(self) -> Iterator[tuple[Family, "Flows"]]:
        return self.grouped(self.export.mapped(lambda export: export.family))

    def by_collecting_code(self) -> Iterator[tuple[str, "Flows"]]:
        """Yield the name of each collecting class, define or node block, with its flows."""
        return self.grouped(self.collected_at.mapped(lambda at: at.code_name))

    def by_route(self) -> Iterator[tuple[Family, str, "Flows"]]:
        """Yield each pair of a family and the code that collects it, with its flows."""
        for family, family_flows in self.by_family():
            for collecting, flows in family_flows.by_collecting_code():
                yield family, collecting, flows

    def in_order(self) -> "Flows":
        """Return the flows sorted by export, and then by receiver."""
        ranks = {node: rank for rank, node in enumerate(self.receivers)}
        receiver_ranks = self.receiver.numbers(lambda node: ranks[node])
        export_ranks = self.export.numbers(lambda export: export.position)
        return self[np.lexsort((receiver_ranks, export_ranks))]

    def runs(self) -> Iterator[tuple[Flow, list[Node | None]]]:
        """Split the table into runs of adjacent rows that have one origin and one collector.

        Yield the first flow of each run, with the receivers of all its rows.
        """
        for offset in range(0, len(self), _LONGEST_RUN):
            part = self[offset : offset + _LONGEST_RUN]
            differs = (np.diff(part.origin.codes) != 0) | (np.diff(part.collected_at.codes) != 0)
            starts = np.flatnonzero(np.append(True, differs))
            receivers = list(part.receiver)
            spans = pairwise([*starts.tolist(), len(part)])
            for first, (start, stop) in zip(part[starts], spans, strict=True):
                yield first, receivers[start:stop]

    def receiver_bits(self, certnames: Sequence[str]) -> Iterator[tuple[Export | Copy, int]]:
        """Yield each origin with its receivers, as an integer whose bit `n` is `certnames[n]`."""
        return self.receiver_bits_by(self.origin, certnames)

    def receiver_bits_by(
        self, labels: Column[K], certnames: Sequence[str]
    ) -> Iterator[tuple[K, int]]:
        """Yield each label with the receivers of its flows, as `receiver_bits` does."""
        bit_of = {name: bit for bit, name in enumerate(certnames)}
        bits = self.receiver.numbers(lambda node: bit_of[node.name])
        for label, rows in labels.groups.items():
            if label is None:
                continue
            is_reached = np.zeros(len(certnames), np.bool_)
            is_reached[bits[rows]] = True
            packed = np.packbits(is_reached, bitorder="little").tobytes()
            yield label, int.from_bytes(packed, "little")


def _first_present(first: Column[K], second: Column[K]) -> Column[K]:
    """Return the first column, with the second one's value in each row where it has none."""
    if first.is_complete:
        return first
    table, (firsts, seconds) = Column.with_one_table(first, second)
    return Column(table, np.where(firsts != 0, firsts, seconds))


def _certname(node: Node) -> str:
    return node.name


def _comparable_keys(
    origins: tuple[Column[K], Column[K]], receivers: tuple[Column[L], Column[L]]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return a key for each row of two tables. Rows with equal origin and receiver share a key."""
    _, (origin, other_origin) = Column.with_one_table(*origins)
    _, (receiver, other_receiver) = Column.with_one_table(*receivers)
    return pair_keys(origin, receiver), pair_keys(other_origin, other_receiver)


def is_present(value: object) -> bool:
    """Pass any value. `where(export=is_present)` thus keeps the rows that name an export."""
    return value is not None
