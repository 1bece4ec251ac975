"""Which export a copy came from. PuppetDB does not record it, and the hashes often differ."""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.catalogs import Catalogs, Node
from pdbaudit.fleet.codes import NONE, codes, distinct, pair_keys
from pdbaudit.fleet.columns import Column
from pdbaudit.fleet.exports import UNKNOWN_COLLECTOR, CollectedAt, Copy, Export
from pdbaudit.fleet.flows import Flows
from pdbaudit.puppet.resources import RELATIONSHIPS, Resource, strings

_MOST_TWINS = 100
_REDACTION_ID = re.compile(r"(?<=\[value redacted\]):\d+")


def trace(catalogs: Catalogs, exports: Sequence[Export]) -> tuple[Flows, Flows]:
    """The copies that have one export, by export and receiver; and the others, by name."""
    held, untraced = catalogs.copies, len(exports)
    by_ref = grouped(exports, lambda export: export.ref)
    copies: dict[int, Copy] = {}
    origins = np.full(len(catalogs.resources), untraced, np.int32)
    for code in distinct(held.resource):
        resource = catalogs.resources[code]
        found = _best_fits(resource, by_ref.get(resource.ref, []))
        copies[code] = Copy(resource.type, resource.title, resource.parameters, candidates=found)
        if len(found) == 1:
            origins[code] = found[0].position
    origins = origins[held.resource]
    for row in np.flatnonzero(origins == untraced).tolist():
        if twin := _earlier_twin(copies[held.resource[row]], catalogs.nodes[held.node[row]]):
            origins[row] = twin.position

    order = codes(np.argsort(pair_keys(origins, held.node), kind="stable"))
    origins, containers = origins[order], held.container[order]
    containers[containers == NONE] = len(catalogs.containers)
    rows = Flows(
        Column([*exports, None], origins),
        Column(catalogs.nodes, held.node[order]),
        Column(list(map(copies.get, range(len(catalogs.resources)))), held.resource[order]),
        Column([*map(CollectedAt, catalogs.containers), UNKNOWN_COLLECTOR], containers),
    )
    traced = int(np.searchsorted(origins, np.int32(untraced)))
    rest = rows[traced:]
    names = [flow.copy and flow.copy.ref for flow in rest]
    return rows[:traced], Flows.joined(part for _, part in rest.grouped(Column.of(names)))


def _best_fits(copy: Resource, namesakes: Sequence[Export]) -> tuple[Export, ...]:
    if len(namesakes) <= 1:
        return tuple(namesakes)
    by_fit = grouped(namesakes, lambda export: (_fit(export, copy), export.active))
    return tuple(by_fit[max(by_fit)])


def _earlier_twin(copy: Copy, receiver: Node) -> Export | None:
    """Of exports that no collector could tell apart, the only one that the receiver has seen.

    Had the others been there when it compiled, it would have taken them too, and failed.
    """
    twins = copy.candidates
    if not 1 < len(twins) <= _MOST_TWINS:
        return None
    kinds = {(each.containers, each.tags - {each.node.name}) for each in twins}
    seen = [each for each in twins if receiver.compiled_after(each.node)]
    return seen[0] if len(seen) == len(kinds) == 1 else None


def _fit(export: Export, copy: Resource) -> tuple[int, int]:
    """A receiver adds parameters freely but seldom changes one: fewest changed, then most kept."""
    kept = 0
    for name, value in export.parameters.items():
        kept += _same_value(name, value, copy.parameters.get(name))
    return kept - len(export.parameters), kept


def _same_value(name: str, exported: Any, copied: Any) -> bool:
    if exported == copied:
        return True
    if name in (*RELATIONSHIPS, "tag", "alias"):
        # Chaining arrows and overrides append to these.
        return set(strings(exported)) <= set(strings(copied))
    return _comparable(exported) == _comparable(copied)


def _comparable(value: Any) -> str:
    # The receiver unwraps a list of one, and a redaction's number differs between compiles.
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return _REDACTION_ID.sub("", json.dumps(value, sort_keys=True))
