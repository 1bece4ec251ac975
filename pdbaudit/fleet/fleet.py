"""The fleet as the checks see it: exports in families, and every copy traced to its export."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from pdbaudit.fleet.concat import Concats
from pdbaudit.fleet.families import Family, sort_into_families
from pdbaudit.fleet.provenance import SelfCollection, Site, earlier_twin, trace
from pdbaudit.model.catalogs import Catalogs, Holdings
from pdbaudit.model.codes import NONE, Codes, Index, codes, distinct, marked
from pdbaudit.model.flows import Flows
from pdbaudit.puppet.resources import FRAGMENT, Ref, Resource

if TYPE_CHECKING:
    from pdbaudit.fleet.collecting import Collecting


class Fleet:
    """`flows` is in order of export and receiver. `untraced` holds the copies whose export is
    gone or cannot be told from another; `candidates` has the exports that each may come from.
    """

    def __init__(self, catalogs: Catalogs) -> None:
        # The flows take the place of the copies, which need not be kept twice.
        self.catalogs = replace(catalogs, copies=Holdings())
        self.nodes = catalogs.nodes
        self.resources = catalogs.resources
        self.exports, self.families = sort_into_families(catalogs.exports, self.nodes)
        # Arrays that rows index end with an entry for NONE.
        self.exporter = codes([*(export.node for export in self.exports), NONE])
        self.family_of = codes(
            [*(code for code, family in enumerate(self.families) for _ in family.exports), NONE]
        )
        self.sites = [Site(container) for container in catalogs.containers]
        self._site_codes = {site: code for code, site in enumerate(self.sites)}
        self._collecting_code: tuple[list[str], Codes] = [], codes([])
        self.active = np.array([*(node.active for node in self.nodes), False], np.bool_)
        times = (node.compiled.timestamp() if node.compiled else np.nan for node in self.nodes)
        self.compiled = np.array([*times, np.nan])
        self.concats = Concats(self)
        # attach_manifests fills in these three.
        self.collecting: Collecting | None = None
        self.shown_by_manifests: dict[int, SelfCollection] = {}
        self.notices: list[str] = []

        copies = catalogs.copies
        held = ((code, self.resources[code]) for code in distinct(copies.resource))
        self.candidates = trace(held, self.exports, self.nodes)
        origin = np.full(len(self.resources), NONE, np.int32)
        for code, found in self.candidates.items():
            origin[code] = found[0] if len(found) == 1 else NONE
        rows = Flows(origin[copies.resource], copies.node, copies.resource, copies.container)
        for row in np.flatnonzero(rows.export == NONE).tolist():
            tied = self.candidates[int(rows.copy[row])]
            rows.export[row] = earlier_twin(tied, self.exports, self.nodes, rows.receiver[row])
        rows = rows[np.lexsort((rows.receiver, rows.export))]
        self.flows = rows.of_exports(0, len(self.exports))
        untraced = rows.of_exports(NONE, 0)
        refs = [(self.resources[copy].ref, receiver) for _, receiver, copy, _ in untraced]
        self.untraced = untraced[codes(sorted(range(len(refs)), key=refs.__getitem__))]

    def site(self, code: int) -> Site:
        return Site(None) if code == NONE else self.sites[code]

    def site_code(self, site: Site) -> int:
        if site not in self._site_codes:
            self._site_codes[site] = len(self.sites)
            self.sites.append(site)
        return self._site_codes[site]

    def collecting_code(self) -> tuple[list[str], Codes]:
        """The names of the code that collects, in order, and each site's position among them."""
        if len(self._collecting_code[1]) != len(self.sites) + 1:
            names, by_site = np.unique(
                [*(s.code_name for s in self.sites), ""], return_inverse=True
            )
            self._collecting_code = names.tolist(), codes(by_site)
        return self._collecting_code

    def of_type(self, type_: str) -> range:
        """The exports of a type stand together."""
        families = self._families_by_type.get(type_.lower())
        return range(families[0].exports.start, families[-1].exports.stop) if families else range(0)

    def names(self, nodes: Iterable[int]) -> list[str]:
        return [self.nodes[node].name for node in sorted(set(nodes))]

    def flows_of(self, family: Family) -> Flows:
        return self.flows.of_exports(family.exports.start, family.exports.stop)

    def flowing(self) -> Iterator[tuple[Family, Flows]]:
        """Each family that reaches another node, with its flows."""
        for family in self.families:
            if flows := self.flows_of(family):
                yield family, flows

    def receivers(self, export: int) -> Codes:
        return self.flows.of_exports(export, export + 1).receiver

    def is_active(self, export: int) -> bool:
        return self.nodes[self.exports[export].node].active

    def active_exports(self, family: Family | None = None) -> list[int]:
        span = family.exports if family else range(len(self.exports))
        return [export for export in span if self.is_active(export)]

    @cached_property
    def node_codes(self) -> dict[str, int]:
        return {node.name: code for code, node in enumerate(self.nodes)}

    @cached_property
    def exports_by_node(self) -> Index:
        return Index(self.exporter[:-1], np.arange(len(self.exports), dtype=np.int32))

    @cached_property
    def received(self) -> set[int]:
        """The exports that some node holds a copy of, or may."""
        return {*distinct(self.flows.export), *self.undecided_receivers}

    @cached_property
    def undecided_receivers(self) -> dict[int, list[int]]:
        """By export, the nodes that hold a copy which may be its own or a namesake's."""
        nodes = defaultdict(list)
        for _, node, copy, _ in self.untraced:
            for export in self.candidates[copy]:
                nodes[export].append(node)
        return dict(nodes)

    @cached_property
    def holders(self) -> Index:
        """The nodes that declare each resource themselves."""
        return Index(self.catalogs.declared.resource, self.catalogs.declared.node)

    @cached_property
    def declared_by_type(self) -> dict[str, list[int]]:
        by_type = defaultdict(list)
        for code in distinct(self.catalogs.declared.resource):
            by_type[self.resources[code].type].append(code)
        return dict(by_type)

    @cached_property
    def _declared_by_code_name(self) -> dict[str, list[int]]:
        by_name = defaultdict(list)
        for code in distinct(self.catalogs.declared.resource):
            by_name[self.resources[code].ref.code_name].append(code)
        return dict(by_name)

    def instances(self, code_name: str) -> Iterator[tuple[int, Resource]]:
        """Each node that runs this class, define or node block, with the resource it runs as."""
        for code in self._declared_by_code_name.get(code_name, []):
            for node in self.holders[code].tolist():
                yield node, self.resources[code]
        for family in self._families_by_type.get(code_name, []):
            for _, node, copy, _ in self.flows_of(family):
                yield node, self.resources[copy]
            for export in self.active_exports(family):
                if self.exports[export].expanded:
                    yield self.exports[export].node, self.exports[export]

    def nodes_with(self, code_name: str) -> set[int]:
        return {node for node, _ in self.instances(code_name)}

    @cached_property
    def _families_by_type(self) -> dict[str, list[Family]]:
        by_type = defaultdict(list)
        for family in self.families:
            by_type[family.type.lower()].append(family)
        return dict(by_type)

    def self_collection(self, export: int) -> SelfCollection:
        """Whether the exporter applies this export too. PuppetDB does not record it."""
        resource = self.exports[export]
        if resource.expanded:
            return SelfCollection.CERTAIN
        if resource.type in self._expanding_types:
            return SelfCollection.NO
        if export in self.shown_by_manifests:
            return self.shown_by_manifests[export]
        presumed = resource.node in self._collecting_nodes[self.family_of[export]]
        return SelfCollection.PRESUMED if presumed else SelfCollection.NO

    @cached_property
    def _expanding_types(self) -> set[str]:
        return {FRAGMENT, *(parent.type for parent in self.catalogs.expansions)}

    @cached_property
    def _collecting_nodes(self) -> list[set[int]]:
        """By family, the nodes that run code which collects it somewhere."""
        with_code: dict[str, set[int]] = {}
        found = []
        for family in self.families:
            flows = self.flows_of(family)
            nodes = set(np.flatnonzero(marked(flows.receiver, len(self.nodes))).tolist())
            # Every node has the class main, whatever the code in it asks.
            for name in {self.sites[site].code_name for site in distinct(flows.site)} - {"main"}:
                if name not in with_code:
                    with_code[name] = self.nodes_with(name)
                nodes |= with_code[name]
            found.append(nodes)
        return found

    def inside(self, ref: Ref) -> set[Ref]:
        """What an exported define has been seen to expand to, at any depth."""
        found: set[Ref] = set()
        pending = [ref]
        while pending:
            children = self.catalogs.expansions.get(pending.pop(), set()) - found
            found |= children
            pending += children
        return found
