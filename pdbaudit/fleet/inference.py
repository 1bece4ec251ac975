"""The flows whose container a server's reader inferred from tags, and did not read."""

from collections.abc import Set
from dataclasses import replace

from pdbaudit.common.wording import count, some
from pdbaudit.fleet.catalogs import Catalogs, CopyGroup
from pdbaudit.fleet.codes import codes
from pdbaudit.fleet.columns import Column
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.not_checked import Notice


def inferred_groups(catalogs: Catalogs, flows: Flows) -> frozenset[CopyGroup]:
    """Those that these flows belong to."""
    if not catalogs.inferred:
        return frozenset()
    pairs = flows.receiver.paired_with(_copied_types(flows))
    return frozenset(CopyGroup(node.name, type_) for node, type_ in pairs) & catalogs.inferred


def mark_inferred(catalogs: Catalogs, flows: Flows) -> Flows:
    """The same flows, with `inferred` set in their sites."""
    if not catalogs.inferred:
        return flows
    is_inferred = _copied_types(flows).passes_with(
        flows.receiver, lambda type_, node: CopyGroup(node.name, type_) in catalogs.inferred
    )
    sites = flows.collected_at.mapped(lambda site: site)
    table = [*sites.table, *(site and site._replace(inferred=True) for site in sites.table)]
    return replace(
        flows, collected_at=Column(table, sites.codes + codes(is_inferred) * len(sites.table))
    )


def notice_of(inferred: Set[CopyGroup]) -> Notice:
    types = sorted({each.type for each in inferred})
    nodes = count(len({each.certname for each in inferred}), "node")
    text = (
        f"On {nodes}, the class that collects {some(types)} is inferred from a sample, and may be "
        "another. An export archive has every node's."
    )
    return Notice("inferred-containers", text, tuple(types))


def _copied_types(flows: Flows) -> Column[str]:
    return flows.copy.mapped(lambda copy: copy.type)
