"""The fleet as the checks see it: built once from the catalogs and the manifests, never changed."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pdbaudit.common.verdict import Verdict
from pdbaudit.fleet.attribution import Attribution
from pdbaudit.fleet.catalogs import Catalogs, CopyGroup, Node, NodeResources
from pdbaudit.fleet.collectors import CollectorIndex
from pdbaudit.fleet.concats import Concats
from pdbaudit.fleet.copies import CopyIndex
from pdbaudit.fleet.declared import DeclaredResources
from pdbaudit.fleet.exports import Exports
from pdbaudit.fleet.instances import Instances
from pdbaudit.fleet.locations import Locator
from pdbaudit.fleet.not_checked import Notice
from pdbaudit.fleet.pql_rows import StoredRows
from pdbaudit.fleet.provenance import trace
from pdbaudit.fleet.queries import QueryIndex
from pdbaudit.fleet.self_collection import SelfCollection
from pdbaudit.manifests import Collector, Manifests, no_manifests
from pdbaudit.puppet.resources import Ref


@dataclass(frozen=True, eq=False)
class Fleet:
    catalogs: Catalogs  # what the source said, without the exports and copies
    nodes: Sequence[Node]
    exports: Exports
    declared: DeclaredResources
    instances: Instances
    copies: CopyIndex
    collectors: CollectorIndex  # empty without manifests
    queries: QueryIndex  # the same
    self_collection: SelfCollection
    concats: Concats
    locate: Locator
    has_manifests: bool
    notices: tuple[Notice, ...]
    disputed: frozenset[CopyGroup]  # inferred, and the manifests do not bear it out

    @property
    def manifests(self) -> Manifests:
        return self.collectors.manifests

    @cached_property
    def environments(self) -> set[str | None]:
        return {node.environment for node in self.nodes}


def build_fleet(
    catalogs: Catalogs,
    manifests: Manifests | None = None,
    *,
    only_on: Mapping[Collector, Collection[Node]] | None = None,
    self_collected: Mapping[tuple[Node, Ref], Verdict] | None = None,
) -> Fleet:
    """A simulation confines its collectors with `only_on`, and knows what is `self_collected`."""
    code = manifests or no_manifests()
    locate = Locator(code)
    exports, declared = Exports(catalogs, locate), DeclaredResources(catalogs)
    trail = CopyIndex(exports, *trace(catalogs, list(exports)))
    instances = Instances(declared, exports, trail)
    collectors = CollectorIndex(catalogs.nodes, exports, instances, code, only_on or {})
    notices: tuple[Notice, ...] = ()
    disputed: frozenset[CopyGroup] = frozenset()
    if manifests:
        attribution = Attribution(trail, exports, collectors, catalogs.inferred)
        trail, notices = attribution.copies, tuple(attribution.notices())
        disputed = frozenset(attribution.disputed)
    self_collection = SelfCollection(exports, trail, instances, collectors, self_collected or {})
    stored_rows = StoredRows(catalogs, exports, declared, trail, collectors)
    return Fleet(
        catalogs=replace(catalogs, exports=[], copies=NodeResources()),
        nodes=catalogs.nodes,
        exports=exports,
        declared=declared,
        instances=instances,
        copies=trail,
        collectors=collectors,
        queries=QueryIndex(collectors, exports, stored_rows, locate),
        self_collection=self_collection,
        concats=Concats(exports, declared, trail, self_collection, code),
        locate=locate,
        has_manifests=manifests is not None,
        notices=notices,
        disputed=disputed,
    )
