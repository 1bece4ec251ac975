"""What a simulation could not follow."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

from pdbaudit.changes.effects import PredictedFlows
from pdbaudit.changes.sharing import GAINS, LOSES
from pdbaudit.changes.swap import CollectorEdit, ReplacedCollectors
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.collectors import CollectorRun
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.manifests.defaults import default_of
from pdbaudit.puppet.matching import AnyOf, comparisons, unknown_fields
from pdbaudit.puppet.resources import may_be_define, may_wrap


def caveats_of(fleet: Fleet, effect: PredictedFlows, swap: CollectorEdit | None) -> Iterator[str]:
    if fleet.catalogs.doubt:
        yield f"The data is in doubt: {fleet.catalogs.doubt}."
    yield from _defines(fleet, effect)
    if swap is None:
        return
    runs = list(chain(*swap.new.values()))
    yield from _unknown_values(runs)
    yield from _stored_defaults(swap.old, runs, effect)
    if any(run.collector.overrides for run in runs):
        yield "Overrides are applied to other nodes' exports only, not to a node's own."
    if not fleet.has_manifests:
        yield "Without --manifests, the nodes' other collectors are known only by what they took."


def _unknown_values(runs: list[CollectorRun]) -> Iterator[str]:
    nodes = defaultdict(set)
    for run in runs:
        for field in unknown_fields(run.queries):
            nodes[f"The {field} that the query asks for"].add(run.node)
        if not run.is_certain:
            nodes["Whether the collector runs"].add(run.node)
    for subject in sorted(nodes):
        yield f"{subject} is unknown on {count(len(nodes[subject]), 'node')}."


def _defines(fleet: Fleet, effect: PredictedFlows) -> Iterator[str]:
    gained, lost = effect.rows[GAINS].exports, effect.rows[LOSES].exports
    moved = {export.type.lower() for export in gained + lost if may_wrap(export.type)}
    sharing = set().union(*(export.containers for export in fleet.exports))
    sharing.update(container.code_name for container in fleet.catalogs.containers)
    sharing.update(each.container.name for each in fleet.manifests.collectors)
    if nested := sorted(moved & sharing):
        yield f"What {some(nested)} exports or collects in turn is not followed."
    defines = (each for each in gained if may_wrap(each.type) and fleet.exports.expands(each.type))
    if unseen := {define.ref for define in defines if not fleet.exports.expansion_of(define.ref)}:
        yield f"No node has collected {some(sorted(unseen))}, so what it expands to is unknown."


def _stored_defaults(
    old: ReplacedCollectors, runs: list[CollectorRun], effect: PredictedFlows
) -> Iterator[str]:
    """A define that its own node collects is stored with its defaults, which others can match."""
    own = effect.rows[GAINS].within_a_node().exports + effect.rows[LOSES].within_a_node().exports
    if not (own and may_be_define(old.type)):
        return
    manifests = old.fleet.manifests
    declared = manifests.parameters_of(own[0].node.environment, old.type)
    if declared is None and not old.fleet.exports.expands(old.type):
        return
    asking = {*manifests.collectors_of(old.type), *(run.collector for run in runs)}
    queries = tuple(collector.query for collector in asking.difference(old.collectors))
    fields = {each.field for each in comparisons(AnyOf(queries))}
    if names := sorted(name for name in fields if default_of(old.type, name, declared) is not None):
        yield (
            f"A {old.type} is stored with its defaults only while its own node collects it, and "
            f"that changes here. Queries on {some(names)} may match otherwise one run later."
        )
