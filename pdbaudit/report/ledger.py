"""Which flows changed since the last report, told from a record that has no titles or values.

A set of nodes is a number with a bit for each. Exports that reach the same nodes share one set, so
the record grows with the exports and the nodes.
"""

import hmac
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from pdbaudit.changes.node_sets import members, packed, renumbered, union, unpacked
from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import SelectedFleet
from pdbaudit.report.collapse import MEMORY
from pdbaudit.report.state import Ledger, LedgerBasis

Subject = tuple[str, str]  # a type and a target


class _Entry(NamedTuple):
    subject: Subject
    name: str  # a keyed digest of the type and title
    exporter: str  # empty if the copies cannot be traced
    content: str  # a keyed digest of the export's parameters
    receivers: int


@dataclass
class FlowChange:
    """What happened to the flows of one type and target."""

    type: str
    target: str
    gained: int = 0
    lost: int = 0
    changed: int = 0
    exporters: set[str] = field(default_factory=set)
    receivers: list[str] = field(default_factory=list)


class FlowAccount:
    """`since` is None if no earlier run looked at the fleet in the same way."""

    def __init__(
        self, selected: SelectedFleet, before: Sequence[Ledger], key: bytes, now: datetime
    ) -> None:
        self.since: datetime | None = None
        self.changes: list[FlowChange] = []
        self.ledgers = list(before)
        fleet, self._key = selected.fleet, key
        catalogs = fleet.catalogs
        if catalogs.doubt:
            return
        basis = LedgerBasis(
            selected.selection, catalogs.has_edges, catalogs.has_node_states, self.digest("key")
        )
        nodes = certnames(fleet.nodes)
        unseen = certnames(node for node in fleet.nodes if node.active and not node.compiled)
        entries = list(self._entries(selected, nodes))
        if old := next((each for each in before if each.basis == basis), None):
            self.since = old.at
            self.changes = _changes(old, entries, nodes, unseen)
        self.ledgers = [each for each in before if each is not old and now - each.at < MEMORY]
        self.ledgers.append(_ledger(basis, now, nodes, unseen, entries))

    def _entries(self, selected: SelectedFleet, nodes: Sequence[str]) -> Iterator[_Entry]:
        for flows in (selected.traced, selected.untraced):
            for origin, receivers in flows.receiver_bits(nodes):
                name = self.digest(origin.type, origin.title)
                if isinstance(origin, Export):
                    subject = origin.type, origin.family.target
                    content = self.digest(name, origin.node.name, origin.parameters)
                    yield _Entry(subject, name, origin.node.name, content, receivers)
                else:
                    yield _Entry((origin.type, ""), name, "", "", receivers)

    def digest(self, *parts: object) -> str:
        text = json.dumps(parts, sort_keys=True, default=str)
        return hmac.digest(self._key, text.encode(), "sha256")[:8].hex()


def _ledger(
    basis: LedgerBasis,
    now: datetime,
    nodes: tuple[str, ...],
    unseen: tuple[str, ...],
    entries: Sequence[_Entry],
) -> Ledger:
    numbers = {name: number for number, name in enumerate(nodes)}
    sets: dict[int, int] = {}
    subjects = []
    for subject, alike in sorted(grouped(entries, lambda entry: entry.subject).items()):
        collecting, rows = _reached(alike), []
        for entry in alike:
            exporter = numbers.get(entry.exporter)
            # Peers reach all but themselves. With themselves, their sets are one.
            itself = 0 if exporter is None else collecting & (1 << exporter)
            reach = sets.setdefault(entry.receivers | itself, len(sets))
            rows.append((entry.name, exporter, entry.content, reach))
        subjects.append((*subject, rows))
    return Ledger(basis, now, nodes, unseen, list(map(packed, sets)), subjects)


def _remembered(ledger: Ledger, numbers: dict[str, int]) -> Iterator[_Entry]:
    places = [numbers[name] for name in ledger.nodes]
    sets = [renumbered(unpacked(each, len(places)), places) for each in ledger.node_sets]
    for type_, target, rows in ledger.exports:
        for name, exporter, content, reach in rows:
            if exporter is None:
                yield _Entry((type_, target), name, "", content, sets[reach])
            else:
                receivers = sets[reach] & ~(1 << places[exporter])
                yield _Entry((type_, target), name, ledger.nodes[exporter], content, receivers)


def _changes(
    old: Ledger, entries: Sequence[_Entry], nodes: Sequence[str], unseen: Sequence[str]
) -> list[FlowChange]:
    everyone = list(dict.fromkeys([*nodes, *old.nodes, *old.unseen]))
    numbers = {name: number for number, name in enumerate(everyone)}
    # What a node without a catalog holds is unknown.
    seen = ~sum(1 << numbers[name] for name in {*old.unseen, *unseen})
    then = grouped(_remembered(old, numbers), lambda entry: entry.name)
    now = grouped(entries, lambda entry: entry.name)
    changes: dict[Subject, FlowChange] = {}
    affected: dict[Subject, int] = defaultdict(int)
    for name in then.keys() | now.keys():
        for entry, gained, lost, changed in _moves(then.get(name, []), now.get(name, [])):
            if receivers := (gained | lost | changed) & seen:
                change = changes.setdefault(entry.subject, FlowChange(*entry.subject))
                change.gained += (gained & seen).bit_count()
                change.lost += (lost & seen).bit_count()
                change.changed += (changed & seen).bit_count()
                change.exporters.update(filter(None, [entry.exporter]))
                affected[entry.subject] |= receivers
    for subject, change in changes.items():
        change.receivers = sorted(everyone[number] for number in members(affected[subject]))
    return [changes[subject] for subject in sorted(changes)]


def _moves(old: Sequence[_Entry], new: Sequence[_Entry]) -> Iterator[tuple[_Entry, int, int, int]]:
    """For one title, who gains, loses and keeps with a change. As in `diff`, a copy whose export
    is gone, or has come back, is the same copy."""
    for entries, others, is_new in ((new, old, True), (old, new, False)):
        anywhere = _reached(others)
        untraced = _reached([each for each in others if not each.exporter])
        twins = {each.exporter: each for each in others if each.exporter}
        for entry in entries:
            twin = twins.get(entry.exporter)
            kept = twin.receivers & entry.receivers if twin else 0
            moved = entry.receivers & ~(kept | untraced if entry.exporter else anywhere)
            changed = kept if twin and twin.content != entry.content else 0
            yield (entry, moved, 0, changed) if is_new else (entry, 0, moved, 0)


def _reached(entries: Sequence[_Entry]) -> int:
    return union(entry.receivers for entry in entries)
