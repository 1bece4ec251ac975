"""Builds the fleet as it would be once every node has compiled with a change.

The predicted gains and losses are written into today's catalogs. What is only "may gain" or "may
lose" stays as it is today, and so does the whole catalog of a node that stops compiling.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pdbaudit.changes.prediction import CollectorEdit, PredictedFlows
from pdbaudit.changes.sharing import GAINS, LOSES
from pdbaudit.common.verdict import NO, YES, Verdict
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.collectors import CollectorRun
from pdbaudit.fleet.export_index import match
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet, build_fleet, deactivated, rewritten
from pdbaudit.fleet.flows import Copy, Flow, Flows, is_present
from pdbaudit.manifests import Collector, Manifests
from pdbaudit.puppet.resources import CONCAT_FILE, Ref, Resource, normalise_ref, strings
from pdbaudit.puppet.values import Unknown, as_stored


@dataclass(frozen=True, eq=False)
class AppliedChange:
    """A change, worked out for one fleet."""

    flows: PredictedFlows
    manifests: Manifests  # with the change made
    edit: CollectorEdit | None = None
    # The collectors that run on only some of the nodes that have their code.
    only_on: Mapping[Collector, Collection[Node]] = field(default_factory=dict)
    made_local: Sequence[Export] = ()
    retired: Collection[Node] = ()
    new_tags: Mapping[Export, Sequence[str]] = field(default_factory=dict)

    @property
    def new_collectors(self) -> Mapping[Node, list[CollectorRun]]:
        return self.edit.new if self.edit else {}


def build_changed_fleet(
    fleet: Fleet, change: AppliedChange, stopped: Collection[Node] = ()
) -> Fleet:
    """Return the fleet after a change. The `stopped` nodes keep today's catalogs."""
    gained = _not_on(stopped, change.flows.moves[GAINS])
    lost = _not_on(stopped, change.flows.moves[LOSES])
    made_local = {export for export in change.made_local if export.node not in stopped}

    # Catalogs do not show which of its own exports a node applies, so the fleet is told.
    self_collected: dict[tuple[Node, Ref], Verdict] = {}
    for flows, verdict in ((gained, YES), (lost, NO)):
        for export in flows.within_a_node().exports:
            self_collected[export.node, export.ref] = verdict

    exports = []
    for export in fleet.exports:
        if export not in made_local:
            is_applied = self_collected.get((export.node, export.ref))
            exports.append(_changed_export(fleet, export, change.new_tags.get(export), is_applied))

    no_longer_declared, newly_declared = [], []
    for node, variants in _declared_by_defines(fleet, lost):
        no_longer_declared += [(node, resource) for resource in variants]
    for node, variants in _declared_by_defines(fleet, gained):
        newly_declared += [(node, resource) for resource in variants[:1]]
    for export in sorted(made_local):
        local = Resource(export.type, export.title, export.parameters, export.file, export.line)
        newly_declared.append((export.node, local))

    copies = _changed_copies(fleet, change, gained, lost, stopped)
    catalogs = rewritten(fleet.catalogs, exports, copies, no_longer_declared, newly_declared)
    return build_fleet(
        deactivated(catalogs, change.retired),
        change.manifests if fleet.has_manifests else None,
        only_on=change.only_on,
        self_collected=self_collected,
    )


def _not_on(nodes: Collection[Node], flows: Flows) -> Flows:
    return flows.unless(receiver=lambda node: node in nodes)


def _changed_export(
    fleet: Fleet, export: Export, new_tags: Sequence[str] | None, is_applied: Verdict | None
) -> Export:
    """Return an export as its node would store it. `is_applied` is None if that does not change."""
    if new_tags:
        tags = export.tags.union(tag.lower() for tag in new_tags)
        export = replace(export, tags=tags, parameters=_with_tags(export, new_tags))
    if is_applied is None:
        return export
    return replace(export, expanded=is_applied is YES and fleet.exports.expands(export.type))


def _declared_by_defines(fleet: Fleet, flows: Flows) -> Iterator[tuple[Node, list[Resource]]]:
    """Yield each resource that a collected define declares, with each receiver of the define.

    A resource comes as the list of its variants, with the parameters that it has on today's nodes.
    """
    for export in flows.exports:
        inside = set(fleet.exports.expansion_of(export.ref))
        if export.type == "Concat":
            inside.add(Ref(CONCAT_FILE, export.title))
        for ref in sorted(inside):
            same_name = fleet.declared.known_as(normalise_ref(ref))
            variants = [resource for resource in same_name if resource.ref == ref]
            for node in flows.of_export(export).receivers:
                yield node, variants


def _changed_copies(
    fleet: Fleet, change: AppliedChange, gained: Flows, lost: Flows, stopped: Collection[Node]
) -> Flows:
    """Return every copy that the nodes would hold."""
    # A flow without a copy only perhaps exists today. Its untraced copy stays as it is.
    anew = _not_on(stopped, change.flows.collected_anew).where(copy=is_present)
    kept = fleet.copies.traced.without(lost).without(anew)

    def with_new_tags(export: Export, copy: Copy) -> Copy:
        added = change.new_tags.get(export)
        return replace(copy, parameters=_with_tags(copy, added)) if added else copy

    if change.new_tags:
        kept = replace(kept, copy=kept.export.combined(kept.copy, with_new_tags))
    lost_untraced = set(_not_on(stopped, change.flows.lost_untraced))
    untraced = Flows.of(flow for flow in fleet.copies.untraced if flow not in lost_untraced)
    collected = _collect(Flows.joined([gained.between_nodes(), anew]), change.new_collectors)
    return Flows.joined([kept, untraced, Flows.of(collected)])


def _collect(flows: Flows, new_collectors: Mapping[Node, list[CollectorRun]]) -> Iterator[Flow]:
    """Yield each flow as the first new collector that matches it would collect it."""
    copies: dict[tuple[Export, str], Copy] = {}  # receivers with the same overrides share a copy
    for flow in flows:
        export, node, old_copy, _ = flow
        assert export and node
        runs = new_collectors.get(node, [])
        # A gain on a node with one new collector is known to match it.
        if old_copy or len(runs) != 1:
            runs = [run for run in runs if match(run.resolved.queries, export) is YES]
        if not runs:
            yield flow
            continue
        key = export, repr(runs[0].resolved.overrides)
        if key not in copies:
            copies[key] = Copy(export.type, export.title, _with_overrides(export, runs[0]))
        yield Flow(export, node, copies[key], runs[0].collected_at)


def _with_tags(resource: Resource, added: Sequence[str]) -> dict[str, object]:
    """Return a resource's parameters, with more tags."""
    return {**resource.parameters, "tag": strings([resource.parameters.get("tag"), *added])}


def _with_overrides(export: Export, run: CollectorRun) -> dict[str, object]:
    """Return an export's parameters, as a collector's overrides leave them."""
    parameters = dict(export.parameters)
    for override in run.collector.overrides:
        name, value = override.name, run.resolved.overrides[override.name]
        if value is None:
            parameters.pop(name, None)
        elif override.appends:
            parameters[name] = strings([parameters.get(name), as_stored(value)])
        elif not isinstance(value, Unknown):
            parameters[name] = as_stored(value)
    return parameters
