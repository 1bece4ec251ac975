"""Names the collector behind each copy, and says where the manifests and catalogs disagree."""

from collections.abc import Iterator, Set
from dataclasses import replace
from functools import cache

import numpy as np

from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import MAYBE, NO, YES
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.catalogs import CopyGroup, Node
from pdbaudit.fleet.codes import Codes, codes
from pdbaudit.fleet.collectors import CollectorIndex, CollectorRun
from pdbaudit.fleet.columns import Column
from pdbaudit.fleet.copies import CopyIndex
from pdbaudit.fleet.export_index import Matches
from pdbaudit.fleet.exports import CollectedAt, Copy, Export, Exports
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.inference import notice_of
from pdbaudit.fleet.not_checked import Notice
from pdbaudit.puppet.matching import matches
from pdbaudit.puppet.resources import Ref


class Attribution:
    """`trail` is the given one, in which every site that can be told has its collector.

    `disputed` is what was inferred, and what the manifests contradict or leave open.
    """

    def __init__(
        self,
        trail: CopyIndex,
        exports: Exports,
        collectors: CollectorIndex,
        inferred: Set[CopyGroup],
    ) -> None:
        self._inferred = inferred
        self.disputed: set[CopyGroup] = set()
        self._exports, self._collectors = exports, collectors
        self._manifests = collectors.manifests
        self._sites: dict[CollectedAt, int] = {}
        self._contradicted: set[str] = set()
        self._by_container = cache(self._group_by_container)

        sites = [self._sites_of_type(trail.of_type(type_), type_) for type_ in exports.types]
        traced = Column(list(self._sites), np.concatenate([codes([]), *sites]))
        untraced = []
        for _, node, copy, site in trail.untraced:
            assert node and copy
            untraced.append(self._by_copy(node, copy, copy.candidates, site))
        self.copies = replace(
            trail,
            traced=replace(trail.traced, collected_at=traced),
            untraced=replace(trail.untraced, collected_at=Column.of(untraced)),
        )

    def _number(self, site: CollectedAt) -> int:
        return self._sites.setdefault(site, len(self._sites))

    def _runs_at(self, node: Node, type_: str, site: CollectedAt) -> list[CollectorRun]:
        if site.container is None:
            return self._collectors.by_node(type_).get(node, [])
        return self._by_container(node, type_).get(site.container, [])

    def _group_by_container(self, node: Node, type_: str) -> dict[Ref | None, list[CollectorRun]]:
        runs = self._collectors.by_node(type_).get(node, [])
        return grouped(runs, lambda run: run.collected_at.container)

    def _sites_of_type(self, flows: Flows, type_: str) -> Codes:
        sites = np.empty(len(flows), np.int32)
        for node in flows.receivers:
            rows = flows.receiver.groups[node]
            held = flows[rows]
            receipt = CopyGroup(node.name, type_)
            if receipt in self._inferred and not self._bears_out(node, type_, held):
                self.disputed.add(receipt)
            found = np.empty(len(held), np.int32)
            for site in held.collected_at.distinct:
                here = held.collected_at.groups[site]
                found[here] = self._sites_in_container(node, type_, site, held[here], held)
            sites[rows] = found
        return sites

    def _bears_out(self, node: Node, type_: str, held: Flows) -> bool:
        """Whether each copy is matched by a collector in its container, and by none elsewhere."""
        is_matched = np.zeros(len(held), np.bool_)
        for run in self._collectors.by_node(type_).get(node, []):
            matched = self._matches(run, held).verdicts_on(held.export.codes) != NO
            if any(
                site.container != run.collected_at.container
                for site in held.collected_at[matched].distinct
            ):
                return False
            is_matched |= matched
        return bool(is_matched.all())

    def _sites_in_container(
        self, node: Node, type_: str, site: CollectedAt, copies: Flows, held: Flows
    ) -> Codes:
        """The first collector in a container that matches a resource takes it."""
        first = np.zeros(len(copies), np.int32)
        is_sure = np.zeros(len(copies), np.bool_)
        rivals = np.zeros(len(copies), np.int32)
        for run in reversed(self._runs_at(node, type_, site)):
            verdicts = self._matches(run, held).verdicts_on(copies.export.codes)
            matched = verdicts != NO
            first[matched] = self._number(run.collected_at)
            is_sure[matched] = (verdicts[matched] == YES) & (site.container is not None)
            rivals += matched
        sites = codes(np.where(is_sure | (rivals == 1), first, self._number(site)))
        unmatched = np.flatnonzero(rivals == 0)
        for row, (export, _, copy, _) in zip(unmatched, copies[unmatched], strict=True):
            assert export and copy
            # The export may have changed since it was copied.
            found = self._by_copy(node, copy, (export,), site)
            sites[row] = self._number(found)
            is_read = CopyGroup(node.name, type_) not in self._inferred
            if found == site and is_read and self._has_code(node, site):
                self._contradicted.add(site.code_name)
        return sites

    def _matches(self, run: CollectorRun, held: Flows) -> Matches:
        """A collector that may not run did not, if the node left an export that it matches."""
        index, queries = self._collectors.export_index(run.collector.type), run.resolved.queries
        found = index.matches(queries)
        if run.is_certain:
            return found
        left = (found.verdicts == YES) & ~np.isin(found.positions, held.export.codes)
        for position in found.positions[left].tolist():
            export = held.export.table[position]
            if export and export.active and run.node.compiled_after(export.node):
                return index.matches(())
        return found._replace(verdicts=np.minimum(found.verdicts, np.int8(MAYBE)))

    def _by_copy(
        self, node: Node, copy: Copy, exports: tuple[Export, ...], site: CollectedAt
    ) -> CollectedAt:
        """The site of the one collector that could have taken a copy as it stands."""
        tags = copy.explicit_tags.union(*(export.tags for export in exports))
        sites = set()
        for run in self._runs_at(node, copy.type, site):
            for query in run.resolved.queries:
                verdict = matches(
                    query, title=copy.title, tags=tags, parameters=copy.parameters, own=False
                )
                if verdict is not NO:
                    sites.add(run.collected_at)
        return sites.pop() if len(sites) == 1 else site

    def _has_code(self, node: Node, site: CollectedAt) -> bool:
        return self._manifests.shows(node.environment, site.code_name)

    def notices(self) -> Iterator[Notice]:
        for warning in self._manifests.warnings:
            yield Notice("unreadable-manifest", f"Cannot read {warning}", (warning.path,))
        moved, contradicted = self._moved_exports(), sorted(self._contradicted)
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
        flows, absent = self.copies.traced, set()
        if self._inferred:
            types = flows.export.mapped(lambda export: export.type)
            flows = flows.where_pair(
                types, lambda type_, node: CopyGroup(node.name, type_) not in self._inferred
            )
        for node, site in flows.receiver.paired_with(flows.collected_at):
            if site.container and not self._has_code(node, site):
                absent.add(site.code_name)
        if absent:
            text = (
                f"The manifests lack the code of {count(len(absent), 'container')} that "
                f"collected something: {some(sorted(absent))}. Add its folder with --manifests."
            )
            yield Notice("missing-code", text, tuple(sorted(absent)))

    def _moved_exports(self) -> list[str]:
        manifests, moved = self._manifests, set()
        unreadable = {warning.path for warning in manifests.warnings}
        places = {(each.file, each.location) for each in self._exports.active}
        for file, location in places:
            line, environment = location.line, location.environment
            path = manifests.locate(file, environment) if file and line else None
            if (
                path
                and path not in unreadable
                and not manifests.declaration(file, line, environment)
            ):
                moved.add(str(location))
        return sorted(moved)
