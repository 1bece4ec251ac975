"""Traces each collected resource (a copy) back to its export, and indexes the resulting flows.

PuppetDB does not record who exported a copy, and the two often differ in their parameters, because
the receiver adds defaults, overrides and relationships. So a copy belongs to the export of the
same type and title. Of several such exports, the one whose parameters differ least wins. A copy is
"untraced" if its export is gone, or if it is undecided between several that fit equally well.

There can be millions of copies, so they are held in arrays of *codes*: each is the position of a
node, a resource or an export in a table that lists it once.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Unpack

import numpy as np

from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.catalogs import Catalogs, Node
from pdbaudit.fleet.codes import NONE, codes, distinct, pair_keys
from pdbaudit.fleet.columns import Column
from pdbaudit.fleet.exports import Export, Exports, Family
from pdbaudit.fleet.flows import UNKNOWN_COLLECTOR, CollectedAt, Copy, Flows, FlowTests
from pdbaudit.puppet.resources import RELATIONSHIPS, Resource, strings

# A larger tie is left undecided: deciding it costs a look at every export, for every receiver.
_LARGEST_TIE = 100
_REDACTION_ID = re.compile(r"(?<=\[value redacted\]):\d+")


@dataclass(frozen=True, eq=False)
class CopyIndex:
    """Every copy in the fleet, as flows. The `of_...` methods return only traced ones."""

    _exports: Exports
    traced: Flows  # sorted by export, and then by receiver
    untraced: Flows  # these have no export; sorted by type and title

    def of_export(self, export: Export) -> Flows:
        return self.traced.of_export(export)

    def of_family(self, family: Family) -> Flows:
        return self.of_exports(self._exports.of_family(family))

    def of_type(self, type_: str) -> Flows:
        return self.of_exports(self._exports.of_type(type_))

    def of_exports(self, exports: Sequence[Export]) -> Flows:
        """Return the flows of these exports, which must be sorted."""
        are_adjacent = exports and exports[-1].position - exports[0].position < len(exports)
        if not are_adjacent:
            return Flows.joined(self.of_export(export) for export in exports)
        # Adjacent exports have adjacent flows, and a slice takes no memory.
        bounds = codes([exports[0].position, exports[-1].position + 1])
        start, stop = np.searchsorted(self.traced.export.codes, bounds).tolist()
        return self.traced[start:stop]

    def where(self, **tests: Unpack[FlowTests]) -> Flows:
        """Return the flows that pass the tests, traced or not."""
        return Flows.joined([self.traced.where(**tests), self.untraced.where(**tests)])

    def by_family(self) -> Iterator[tuple[Family, Flows]]:
        """Yield each family that reaches another node, with its flows."""
        return iter(self._by_family.items())

    @cached_property
    def _by_family(self) -> dict[Family, Flows]:
        by_family = {family: self.of_family(family) for family in self._exports.families}
        return {family: flows for family, flows in by_family.items() if flows}

    def where_collected(self, family: Family) -> list[CollectedAt]:
        """Return the distinct places at which other nodes collect a family."""
        flows = self._by_family.get(family)
        return flows.collected_at.distinct if flows else []

    def families_collected_by(self, collector_or_code: str) -> Collection[Family]:
        """Return the families that are collected at a `CollectedAt.collector_or_code`."""
        return self._families_by_collector.get(collector_or_code, ())

    @cached_property
    def _families_by_collector(self) -> Mapping[str, set[Family]]:
        families = defaultdict(set)
        for family in self._by_family:
            for collected_at in self.where_collected(family):
                families[collected_at.collector_or_code].add(family)
        return families

    def is_received(self, export: Export) -> bool:
        """Return whether some node holds a copy that is, or may be, of this export."""
        return export in self.traced.export.groups or export in self._undecided_receivers

    def undecided_receivers(self, export: Export) -> set[Node]:
        """Return the nodes whose copy may be of this export, or of another with its title."""
        return self._undecided_receivers.get(export, set())

    @cached_property
    def _undecided_receivers(self) -> Mapping[Export, set[Node]]:
        receivers = defaultdict(set)
        for copy, node in self.untraced.copy.paired_with(self.untraced.receiver):
            for export in copy.candidates:
                receivers[export].add(node)
        return receivers


def trace_copies(catalogs: Catalogs, exports: Exports) -> CopyIndex:
    """Find the export of every copy in the catalogs, and return them all as flows."""
    stored = catalogs.copies
    copies = _copies_by_code(catalogs, exports)
    export_table = [*exports, None]
    no_export = len(export_table) - 1

    # Most copies are traced once for all their receivers. Only a tie depends on the receiver.
    export_by_code = np.full(len(copies), no_export, np.int32)
    for code, copy in enumerate(copies):
        if copy and len(copy.candidates) == 1:
            export_by_code[code] = copy.candidates[0].position
    export_codes = export_by_code[stored.resource]
    for row in np.flatnonzero(export_codes == no_export).tolist():
        copy = copies[stored.resource[row]]
        assert copy
        if export := _break_tie(copy.candidates, catalogs.nodes[stored.node[row]]):
            export_codes[row] = export.position

    order = codes(np.argsort(pair_keys(export_codes, stored.node), kind="stable"))
    export_codes = export_codes[order]
    places = [CollectedAt(container) for container in catalogs.containers]
    place_codes = stored.container[order]
    place_codes[place_codes == NONE] = len(places)
    flows = Flows(
        Column(export_table, export_codes),
        Column(catalogs.nodes, stored.node[order]),
        Column(copies, stored.resource[order]),
        Column([*places, UNKNOWN_COLLECTOR], place_codes),
    )

    # `no_export` is the highest code, so the untraced rows were sorted to the end.
    traced_count = int(np.searchsorted(export_codes, np.int32(no_export)))
    untraced = flows[traced_count:]
    by_ref = untraced.grouped(untraced.copy.mapped(lambda copy: copy.ref))
    return CopyIndex(exports, flows[:traced_count], Flows.joined(part for _, part in by_ref))


def _copies_by_code(catalogs: Catalogs, exports: Exports) -> list[Copy | None]:
    """Return a `Copy` for each of `catalogs.resources` that some node collected, else None."""
    exports_by_ref = grouped(exports, lambda export: export.ref)
    copies: list[Copy | None] = [None] * len(catalogs.resources)
    for code in distinct(catalogs.copies.resource):
        resource = catalogs.resources[code]
        best = _best_fits(resource, exports_by_ref.get(resource.ref, []))
        copies[code] = Copy(resource.type, resource.title, resource.parameters, candidates=best)
    return copies


def _best_fits(copy: Resource, exports: Sequence[Export]) -> tuple[Export, ...]:
    """Return the exports that fit a copy best. Between equal fits, active nodes win."""
    if len(exports) <= 1:
        return tuple(exports)
    by_fit = grouped(exports, lambda export: (_fit(export, copy), export.active))
    return tuple(by_fit[max(by_fit)])


def _break_tie(tied: Sequence[Export], receiver: Node) -> Export | None:
    """Return the only one of some identical exports whose node compiled before the receiver did.

    No collector can tell them apart. Had the others been there when the receiver compiled, it
    would have collected them too, and failed on the duplicate.
    """
    if not 1 < len(tied) <= _LARGEST_TIE:
        return None
    kinds = set()
    for export in tied:
        values = _comparable_text({**export.parameters, "tag": None})
        kinds.add((export.containers, export.tags - {export.node.name}, values))
    older = [export for export in tied if receiver.compiled_after(export.node)]
    return older[0] if len(kinds) == 1 and len(older) == 1 else None


def _fit(export: Export, copy: Resource) -> tuple[int, int]:
    """Return a score: the fewer of the export's parameters changed, and the more kept, the higher.

    Parameters that only the copy has do not count, since a receiver adds them freely.
    """
    kept = changed = 0
    for name, value in export.parameters.items():
        if _is_kept(name, value, copy.parameters.get(name)):
            kept += 1
        else:
            changed += 1
    return -changed, kept


def _is_kept(parameter: str, exported: Any, copied: Any) -> bool:
    """Return whether a copy's value is what collecting makes of the exported value."""
    if exported == copied:
        return True
    if parameter in (*RELATIONSHIPS, "tag", "alias"):
        # Chaining arrows and overrides append to these.
        return set(strings(exported)) <= set(strings(copied))
    return _comparable_text(exported) == _comparable_text(copied)


def _comparable_text(value: Any) -> str:
    # The receiver unwraps a list of one. Puppet writes a Sensitive value with an object id after
    # "[value redacted]", which differs between compiles.
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return _REDACTION_ID.sub("", json.dumps(value, sort_keys=True))
