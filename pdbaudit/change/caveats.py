"""What a simulation could not follow."""

from collections import defaultdict
from collections.abc import Iterator

from pdbaudit.change.effects import GAINS, LOSES, Effect
from pdbaudit.change.swap import Swap, collecting_of
from pdbaudit.common.verdict import Verdict
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.codes import distinct
from pdbaudit.puppet.manifests.defaults import default_of
from pdbaudit.puppet.matching import comparisons, unknown_fields
from pdbaudit.puppet.resources import FRAGMENT, may_be_define, may_wrap


def caveats_of(fleet: Fleet, effect: Effect, swap: Swap | None) -> Iterator[str]:
    if fleet.catalogs.doubt:
        yield f"The data is in doubt: {fleet.catalogs.doubt}."
    yield from _defines(fleet, effect)
    if swap is None:
        return
    yield from _unknown_values(swap)
    yield from _stored_defaults(swap, effect)
    if any(running.collector.overrides for here in swap.new.values() for running in here):
        yield "Overrides are applied to other nodes' exports only, not to a node's own."
    if fleet.collecting is None:
        yield "Without --manifests, the nodes' other collectors are known only by what they took."


def _unknown_values(swap: Swap) -> Iterator[str]:
    nodes = defaultdict(set)
    for node, here in swap.new.items():
        for running in here:
            for field in unknown_fields(running.resolved.queries):
                nodes[f"The {field} that the query asks for"].add(node)
            if running.resolved.runs is Verdict.MAYBE:
                nodes["Whether the collector runs"].add(node)
    for subject in sorted(nodes):
        yield f"{subject} is unknown on {count(len(nodes[subject]), 'node')}."


def _defines(fleet: Fleet, effect: Effect) -> Iterator[str]:
    gained, lost = (distinct(effect.rows[kind].export) for kind in (GAINS, LOSES))
    moved = {fleet.exports[export].type.lower() for export in gained + lost}
    active = {name for export in fleet.exports for name in export.containers}
    active |= {site.code_name for site in fleet.sites}
    active |= {each.container.name for each in collecting_of(fleet).manifests.collectors}
    if nested := sorted(name for name in moved & active if _is_define(fleet, name)):
        yield f"What {some(nested)} exports or collects in turn is not followed."
    expansions = fleet.catalogs.expansions
    expanding = {ref.type for ref in expansions}
    unseen = [
        export.ref
        for export in map(fleet.exports.__getitem__, gained)
        if export.type in expanding and export.ref not in expansions
    ]
    if unseen:
        yield f"No node has collected {some(map(str, unseen))}, so what it expands to is unknown."


def _is_define(fleet: Fleet, name: str) -> bool:
    return may_wrap(fleet.exports[fleet.of_type(name).start].type)


def _stored_defaults(swap: Swap, effect: Effect) -> Iterator[str]:
    """A define that its own node collects is stored with its defaults, which others can match."""
    fleet, old = swap.old.fleet, swap.old
    rows = (effect.rows[kind] for kind in (GAINS, LOSES))
    own = [
        node
        for each in rows
        for node in each.receiver[fleet.exporter[each.export] == each.receiver]
    ]
    if not (own and may_be_define(old.type)):
        return
    manifests = old.collecting.manifests
    declared = manifests.parameters_of(fleet.nodes[own[0]].environment, old.type)
    if (
        declared is None
        and old.type != FRAGMENT
        and not any(ref.type == old.type for ref in fleet.catalogs.expansions)
    ):
        return
    asking = [each for each in old.collecting.of_type(old.type) if each not in old.collectors]
    asking += {running.collector for here in swap.new.values() for running in here}
    fields = {each.field for collector in asking for each in comparisons(collector.query)}
    if names := sorted(name for name in fields if default_of(old.type, name, declared) is not None):
        yield (
            f"A {old.type} is stored with its defaults only while its own node collects it, and "
            f"that changes here. Queries on {some(names)} may match otherwise one run later."
        )
