"""Finds the collector behind each copy, and notices where the manifests and the catalogs disagree.

A catalog's edges give the class or define that collected a copy: its container. Within a container,
the first collector whose query matches the export takes it. On a large server the container may
only be inferred from a sample of nodes; the functions at the end mark such flows for the user.
"""

from collections.abc import Iterator, Set
from dataclasses import replace
from functools import cache

import numpy as np

from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import MAYBE, NO, YES
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.catalogs import Catalogs, CopyGroup, Node
from pdbaudit.fleet.codes import Codes, Mask, codes, no_codes
from pdbaudit.fleet.collectors import CollectorIndex, CollectorRun
from pdbaudit.fleet.columns import Column
from pdbaudit.fleet.copies import CopyIndex
from pdbaudit.fleet.export_index import Matches
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.flows import CollectedAt, Copy, Flows
from pdbaudit.fleet.not_checked import Notice
from pdbaudit.fleet.queries import ReturnedRow
from pdbaudit.puppet.matching import matches
from pdbaudit.puppet.resources import Ref


class Attribution:
    """The constructor does the work, and leaves two results.

    `copies` is the given index, with the collector filled in wherever it can be told.
    `disputed` holds the groups whose inferred container the manifests do not confirm.
    """

    def __init__(self, copies: CopyIndex, collectors: CollectorIndex, inferred: Set[CopyGroup]):
        exports = self._exports = collectors.exports
        self._collectors = collectors
        self._manifests = collectors.manifests
        self._inferred = inferred
        self._place_codes: dict[CollectedAt, int] = {}  # a number for each distinct place
        self._contradicted: set[str] = set()  # code that holds a copy, and no collector for it
        self._runs_by_container = cache(self._group_runs)
        self.disputed: set[CopyGroup] = set()

        # The traced flows are sorted by type, so the types' results line up with their rows.
        by_type = [self._attribute_type(copies.of_type(type_), type_) for type_ in exports.types]
        traced = Column(list(self._place_codes), np.concatenate([no_codes(), *by_type]))
        untraced = []
        for _, node, copy, place in copies.untraced:
            assert node and copy
            untraced.append(self._attribute_by_values(node, copy, copy.candidates, place))
        self.copies = replace(
            copies,
            traced=replace(copies.traced, collected_at=traced),
            untraced=replace(copies.untraced, collected_at=Column.of(untraced)),
        )

    def _number_of(self, place: CollectedAt) -> int:
        return self._place_codes.setdefault(place, len(self._place_codes))

    def _runs_at(self, node: Node, type_: str, container: Ref | None) -> list[CollectorRun]:
        """Return a node's runs in a container, or all its runs if the container is unknown."""
        if container is None:
            return self._collectors.by_node(type_).get(node, [])
        return self._runs_by_container(node, type_).get(container, [])

    def _group_runs(self, node: Node, type_: str) -> dict[Ref | None, list[CollectorRun]]:
        return grouped(self._runs_at(node, type_, None), lambda run: run.collected_at.container)

    def _attribute_type(self, flows: Flows, type_: str) -> Codes:
        """Return, for each of a type's flows, the code of the place where it was collected."""
        place_codes = np.empty(len(flows), np.int32)
        for node in flows.receivers:
            node_rows = flows.receiver.groups[node]
            received = flows[node_rows]
            group = CopyGroup(node.name, type_)
            if group in self._inferred and not self._confirms_containers(node, type_, received):
                self.disputed.add(group)
            node_codes = np.empty(len(received), np.int32)
            for place in received.collected_at.distinct:
                rows = received.collected_at.groups[place]
                node_codes[rows] = self._attribute_in(node, type_, place, received[rows], received)
            place_codes[node_rows] = node_codes
        return place_codes

    def _confirms_containers(self, node: Node, type_: str, received: Flows) -> bool:
        """Return whether a collector matches each copy in its container, and none elsewhere."""
        is_matched = np.zeros(len(received), np.bool_)
        for run in self._runs_at(node, type_, None):
            matched = self._matches(run, received).verdicts_on(received.export.codes) != NO
            for place in received.collected_at[matched].distinct:
                if place.container != run.collected_at.container:
                    return False
            is_matched |= matched
        return bool(is_matched.all())

    def _attribute_in(
        self, node: Node, type_: str, place: CollectedAt, flows: Flows, received: Flows
    ) -> Codes:
        """Return the place code of each flow into one container. `received` is all the node's.

        A collector is named if it is the first that matches and surely does, or the only one that
        may. Otherwise the flow keeps `place`, which names only the container.
        """
        first_match = np.zeros(len(flows), np.int32)
        first_is_sure = np.zeros(len(flows), np.bool_)
        match_counts = np.zeros(len(flows), np.int32)
        # In reverse, so that an earlier collector overwrites a later one.
        for run in reversed(self._runs_at(node, type_, place.container)):
            verdicts = self._matches(run, received).verdicts_on(flows.export.codes)
            matched = verdicts != NO
            first_match[matched] = self._number_of(run.collected_at)
            if place.container is not None:
                first_is_sure[matched] = verdicts[matched] == YES
            match_counts[matched] += 1
        is_named = first_is_sure | (match_counts == 1)
        place_codes = codes(np.where(is_named, first_match, self._number_of(place)))

        # An export that nothing matches may have changed since it was collected: try the copy.
        unmatched = np.flatnonzero(match_counts == 0)
        is_inferred = CopyGroup(node.name, type_) in self._inferred
        for row, (export, _, copy, _) in zip(unmatched, flows[unmatched], strict=True):
            assert export and copy
            attributed = self._attribute_by_values(node, copy, (export,), place)
            place_codes[row] = self._number_of(attributed)
            if attributed == place and not is_inferred and self._is_in_manifests(node, place):
                self._contradicted.add(place.code_name)
        return place_codes

    def _matches(self, run: CollectorRun, received: Flows) -> Matches:
        """Return the exports that a run may have collected, given what its node has received."""
        index = self._collectors.export_index(run.collector.type)
        matched = index.matches(run.resolved.queries)
        if run.is_certain:
            return matched
        # The collector is under an unknown condition. That must have been false, if the node
        # lacks an export which the collector matches, and which was there when the node compiled.
        is_lacking = (matched.verdicts == YES) & ~np.isin(matched.positions, received.export.codes)
        for position in matched.positions[is_lacking].tolist():
            export = received.export.table[position]
            if export and export.active and run.node.compiled_after(export.node):
                return index.matches(())
        return Matches(matched.positions, np.minimum(matched.verdicts, np.int8(MAYBE)))

    def _attribute_by_values(
        self, node: Node, copy: Copy, exports: tuple[Export, ...], place: CollectedAt
    ) -> CollectedAt:
        """Return the place of the only collector that may match the copy's values, else `place`."""
        tags = set(copy.explicit_tags)
        for export in exports:
            tags |= export.tags
        candidates = set()
        for run in self._runs_at(node, copy.type, place.container):
            for query in run.resolved.queries:
                verdict = matches(
                    query, title=copy.title, tags=tags, parameters=copy.parameters, own=False
                )
                if verdict is not NO:
                    candidates.add(run.collected_at)
        return candidates.pop() if len(candidates) == 1 else place

    def _is_in_manifests(self, node: Node, place: CollectedAt) -> bool:
        return self._manifests.shows(node.environment, place.code_name)

    def notices(self) -> Iterator[Notice]:
        """Yield a notice for each way in which the manifests are unreadable, wrong or lacking."""
        for warning in self._manifests.warnings:
            yield Notice("unreadable-manifest", f"Cannot read {warning}", (warning.path,))

        moved, contradicted = self._lines_that_export_nothing(), sorted(self._contradicted)
        differences = []
        if moved:
            differences.append(f"they export nothing at {some(moved)}")
        if contradicted:
            differences.append(f"no collector in {some(contradicted)} takes what it holds")
        if differences:
            text = "The manifests cannot be the ones that compiled these catalogs"
            subjects = (*moved, *contradicted)
            yield Notice("other-manifests", f"{text}: {', and '.join(differences)}.", subjects)

        if self.disputed:
            yield notice_of(self.disputed)

        if missing := self._missing_code():
            text = (
                f"The manifests lack the code of {count(len(missing), 'container')} that "
                f"collected something: {some(missing)}. Add its folder with --manifests."
            )
            yield Notice("missing-code", text, tuple(missing))

    def _lines_that_export_nothing(self) -> list[str]:
        """Return each file:line at which a catalog has an export, and the manifests have none."""
        unreadable = {warning.path for warning in self._manifests.warnings}
        lines = set()
        for file, location in {(export.file, export.location) for export in self._exports.active}:
            if not (file and location.line):
                continue
            path = self._manifests.locate(file, location.environment)
            if not path or path in unreadable:
                continue
            if not self._manifests.declaration(file, location.line, location.environment):
                lines.add(str(location))
        return sorted(lines)

    def _missing_code(self) -> list[str]:
        """Return the classes and defines that surely collect something, and are in no manifest."""
        flows = self.copies.traced
        if self._inferred:
            flows = flows[~_is_inferred(flows, self._inferred)]
        names = set()
        for node, place in flows.receiver.paired_with(flows.collected_at):
            if place.container and not self._is_in_manifests(node, place):
                names.add(place.code_name)
        return sorted(names)


def inferred_groups(catalogs: Catalogs, flows: Flows) -> frozenset[CopyGroup]:
    """Return the groups that these flows belong to, and whose container is only inferred."""
    if not catalogs.inferred:
        return frozenset()
    pairs = flows.receiver.paired_with(flows.copy.mapped(_collected_type))
    return frozenset(CopyGroup(node.name, type_) for node, type_ in pairs) & catalogs.inferred


def mark_inferred(catalogs: Catalogs, flows: Flows) -> Flows:
    """Return the same flows, with `collected_at.inferred` set where the container is inferred."""
    if not catalogs.inferred:
        return flows
    places = flows.collected_at.mapped(lambda place: place)  # drops the places that no row has
    marked_places = [place and place._replace(inferred=True) for place in places.table]
    # The new table has the plain places, followed by the same ones marked.
    place_codes = places.codes.copy()
    place_codes[_is_inferred(flows, catalogs.inferred)] += len(places.table)
    return replace(flows, collected_at=Column([*places.table, *marked_places], place_codes))


def _collected_type(copy: Copy) -> str | None:
    return None if isinstance(copy, ReturnedRow) else copy.type


def _is_inferred(flows: Flows, inferred: Set[CopyGroup]) -> Mask:
    types = flows.copy.mapped(_collected_type)
    return types.passes_with(
        flows.receiver, lambda type_, node: CopyGroup(node.name, type_) in inferred
    )


def notice_of(inferred: Set[CopyGroup]) -> Notice:
    """Return the notice that tells the user that these groups' containers are only inferred."""
    types = sorted({group.type for group in inferred})
    nodes = count(len({group.certname for group in inferred}), "node")
    text = (
        f"On {nodes}, the class that collects {some(types)} is inferred from a sample, and may be "
        "another. An export archive has every node's."
    )
    return Notice("inferred-containers", text, tuple(types))
