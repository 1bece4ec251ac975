"""The catalogs as they would be once every node has compiled with a change."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, product

from pdbaudit.changes.effects import PredictedFlows
from pdbaudit.changes.sharing import GAINS, LOSES
from pdbaudit.common.verdict import NO, YES, Verdict
from pdbaudit.fleet.catalogs import Catalogs, Node
from pdbaudit.fleet.collectors import CollectorRun
from pdbaudit.fleet.export_index import match
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Copy, Flow, Flows
from pdbaudit.fleet.rewriting import rewritten
from pdbaudit.puppet.resources import CONCAT_FILE, Ref, Resource, comparable, strings
from pdbaudit.puppet.values import Unknown, as_stored


class SimulatedCatalogs:
    """What is unsure stays as it is today, and so does a node that stops compiling."""

    def __init__(
        self,
        fleet: Fleet,
        effect: PredictedFlows,
        stopped: set[Node],
        new_tags: Mapping[Export, Sequence[str]] | None = None,
    ) -> None:
        self._fleet, self._stopped, self._new_tags = fleet, stopped, new_tags or {}
        self._gained, self._lost, self._dropped, self._anew = (
            rows.unless(receiver=stopped.__contains__)
            for rows in (
                effect.rows[GAINS],
                effect.rows[LOSES],
                effect.dropped,
                effect.collected_anew,
            )
        )
        self._copies: dict[tuple[Export, str], Copy] = {}
        # The catalogs will not show which of their own exports the nodes apply.
        self.self_collected: dict[tuple[Node, Ref], Verdict] = {}
        for rows, verdict in ((self._gained, YES), (self._lost, NO)):
            for export in rows.within_a_node().exports:
                self.self_collected[export.node, export.ref] = verdict

    def catalogs(
        self, collectors: Mapping[Node, list[CollectorRun]], made_local: Sequence[Export]
    ) -> Catalogs:
        fleet = self._fleet
        local = {export for export in made_local if export.node not in self._stopped}
        gone = list(self._inside(self._lost, every_variant=True))
        come = list(self._inside(self._gained, every_variant=False))
        for each in sorted(local):
            come.append(
                (each.node, Resource(each.type, each.title, each.parameters, each.file, each.line))
            )
        exports = [self._as_stored(export) for export in fleet.exports if export not in local]
        return rewritten(fleet.catalogs, exports, self._held(collectors), gone, come)

    def _as_stored(self, export: Export) -> Export:
        applied = self.self_collected.get((export.node, export.ref))
        if added := self._new_tags.get(export):
            tags = export.tags.union(map(str.lower, added))
            export = replace(export, tags=tags, parameters=_with_tags(export, added))
        if applied is None:
            return export
        return replace(export, expanded=applied is YES and self._fleet.exports.expands(export.type))

    def _held(self, collectors: Mapping[Node, list[CollectorRun]]) -> Flows:
        trail, dropped = self._fleet.copies, set(self._dropped)
        # An undecided copy stays as it is.
        anew = self._anew.where(copy=bool)
        taken = (
            self._collected(row, collectors) for row in chain(self._gained.between_nodes(), anew)
        )
        kept = trail.traced.without(self._lost).without(anew)
        if self._new_tags:
            kept = replace(kept, copy=kept.export.combined(kept.copy, self._tagged_copy))
        untraced = Flows.of(row for row in trail.untraced if row not in dropped)
        return Flows.joined([kept, untraced, Flows.of(taken)])

    def _tagged_copy(self, export: Export, copy: Copy) -> Copy:
        added = self._new_tags.get(export)
        return replace(copy, parameters=_with_tags(copy, added)) if added else copy

    def _collected(self, row: Flow, collectors: Mapping[Node, list[CollectorRun]]) -> Flow:
        """The flow as the first new collector that matches takes it."""
        export, node, copy, _ = row
        assert export and node
        runs = collectors.get(node, [])
        for run in runs:
            if (copy is None and len(runs) == 1) or match(run.resolved.queries, export) is YES:
                return Flow(export, node, self._copy(export, run), run.collected_at)
        return row

    def _copy(self, export: Export, run: CollectorRun) -> Copy:
        key = export, repr(run.resolved.overrides)
        if key not in self._copies:
            self._copies[key] = Copy(export.type, export.title, _overridden(export, run))
        return self._copies[key]

    def _inside(self, rows: Flows, every_variant: bool) -> Iterator[tuple[Node, Resource]]:
        """What the defines among these flows declare on their receivers."""
        for export in rows.exports:
            inside = set(self._fleet.exports.expansion_of(export.ref))
            if export.type == "Concat":
                inside.add(Ref(CONCAT_FILE, export.title))
            for ref in sorted(inside):
                variants = [
                    r for r in self._fleet.declared.known_as(comparable(ref)) if r.ref == ref
                ]
                yield from product(
                    rows.of_export(export).receivers, variants if every_variant else variants[:1]
                )


def _with_tags(resource: Resource, added: Sequence[str]) -> dict[str, object]:
    return {**resource.parameters, "tag": strings([resource.parameters.get("tag"), *added])}


def _overridden(export: Export, run: CollectorRun) -> dict[str, object]:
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
