"""The fleet as it would be once every node has compiled with a change."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from pdbaudit.change.effects import GAINS, LOSES, Effect
from pdbaudit.fleet.collecting import Running
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.matching import YES, match
from pdbaudit.fleet.provenance import SelfCollection
from pdbaudit.model.catalogs import Catalogs, Export, Holdings
from pdbaudit.model.codes import NONE, codes, distinct, marked, pair_keys
from pdbaudit.model.flows import Flows
from pdbaudit.puppet.resources import FRAGMENT, Ref, Resource, may_wrap, strings
from pdbaudit.puppet.values import Unknown


class Aftermath:
    """What is unsure stays as it is today, and so does a node that stops compiling."""

    def __init__(self, fleet: Fleet, effect: Effect, stopped: Collection[int]) -> None:
        self._fleet, self._effect = fleet, effect
        self._compiles = ~marked(codes(stopped), len(fleet.nodes))
        self._gained, self._lost = (self._settled(effect.rows[kind]) for kind in (GAINS, LOSES))
        self._resources = list(fleet.resources)
        self._containers: dict[Ref, int] = {}
        self._copies: dict[tuple[int, str], int] = {}
        self._applied: dict[tuple[int, Ref], SelfCollection] = {}

    def _settled(self, rows: Flows) -> Flows:
        return rows[self._compiles[rows.receiver]]

    def _is_own(self, rows: Flows) -> np.ndarray:
        own: np.ndarray = self._fleet.exporter[rows.export] == rows.receiver
        return own

    def catalogs(
        self,
        taking: Mapping[int, list[Running]],
        made_local: Sequence[int] = (),
        overridden: np.ndarray | None = None,
    ) -> Catalogs:
        """`overridden` marks the sites whose remaining copies get other overrides than today."""
        fleet = self._fleet
        local = [export for export in made_local if self._compiles[fleet.exports[export].node]]
        copies = self._holdings(taking, overridden)
        return replace(
            fleet.catalogs,
            exports=self._exports(set(local)),
            declared=self._declared(local),
            copies=copies,
            resources=self._resources,
            containers=list(self._containers),
        )

    def settle(self, changed: Fleet) -> None:
        """Tell the new fleet which own exports are applied, since catalogs do not show it."""
        for code, export in enumerate(changed.exports):
            if applied := self._applied.get((export.node, export.ref)):
                changed.shown_by_manifests[code] = applied

    def _exports(self, local: set[int]) -> list[Export]:
        exports = list(self._fleet.exports)
        for rows, applied in ((self._gained, True), (self._lost, False)):
            for code in rows.export[self._is_own(rows)].tolist():
                export = exports[code]
                expands = export.type == FRAGMENT or (
                    may_wrap(export.type) and self._expands(export)
                )
                exports[code] = replace(export, expanded=applied and expands)
                state = SelfCollection.CERTAIN if applied else SelfCollection.NO
                self._applied[export.node, export.ref] = state
        return [export for code, export in enumerate(exports) if code not in local]

    def _expands(self, export: Export) -> bool:
        return any(ref.type == export.type for ref in self._fleet.catalogs.expansions)

    def _holdings(
        self, taking: Mapping[int, list[Running]], overridden: np.ndarray | None
    ) -> Holdings:
        fleet, lost = self._fleet, self._lost
        keys = pair_keys(fleet.flows.export, fleet.flows.receiver)
        kept = fleet.flows[~np.isin(keys, pair_keys(lost.export, lost.receiver))]
        del keys
        dropped = marked(codes(self._effect.dropped), len(fleet.untraced))
        untraced = fleet.untraced[~(dropped & self._compiles[fleet.untraced.receiver])]
        sites = (fleet.site(site).container for site in [*range(len(fleet.sites)), NONE])
        container_at = codes(map(self._container, sites))

        gained = self._gained[~self._is_own(self._gained)]
        if overridden is not None:
            again = overridden[kept.site] & self._compiles[kept.receiver]
            gained, kept = Flows.joined([gained, kept[again]]), kept[~again]
        held = Flows.joined([kept, untraced])
        copies, containers = np.empty((2, len(gained)), np.int32)
        for row, (export, node, copy, site) in enumerate(gained):
            if running := self._taker(taking.get(node, []), export, surely=copy == NONE):
                copies[row] = self._copy(export, running)
                containers[row] = self._container(running.container)
            else:
                copies[row], containers[row] = copy, container_at[site]
        return Holdings(
            np.concatenate([held.receiver, gained.receiver]),
            np.concatenate([held.copy, copies]),
            np.concatenate([container_at[held.site], containers]),
        )

    def _taker(self, here: list[Running], export: int, surely: bool) -> Running | None:
        if surely and len(here) == 1:
            return here[0]
        resource = self._fleet.exports[export]
        return next(
            (r for r in here if match(r.resolved.queries, resource, own=False) == YES), None
        )

    def _container(self, ref: Ref | None) -> int:
        return NONE if ref is None else self._containers.setdefault(ref, len(self._containers))

    def _copy(self, code: int, running: Running) -> int:
        overrides = running.resolved.overrides
        key = code, repr(overrides) if overrides else ""
        if key not in self._copies:
            export = self._fleet.exports[code]
            parameters = dict(export.parameters)
            for each in running.collector.overrides:
                value = overrides[each.name]
                if value is None:
                    parameters.pop(each.name, None)
                elif each.appends:
                    parameters[each.name] = strings([parameters.get(each.name), _plain(value)])
                elif not isinstance(value, Unknown):
                    parameters[each.name] = _plain(value)
            self._copies[key] = len(self._resources)
            self._resources.append(Resource(export.type, export.title, parameters))
        return self._copies[key]

    def _declared(self, local: list[int]) -> Holdings:
        """The nodes' own resources, with what collected defines expand to."""
        fleet = self._fleet
        by_ref = defaultdict(list)
        for code in distinct(fleet.catalogs.declared.resource):
            by_ref[fleet.resources[code].ref].append(code)

        def children(rows: Flows, most: int | None) -> list[tuple[int, int]]:
            return [
                (node, child)
                for export in distinct(rows.export)
                for ref in fleet.inside(fleet.exports[export].ref)
                for child in by_ref.get(ref, [])[:most]
                for node in rows.of_exports(export, export + 1).receiver.tolist()
            ]

        gone, come = children(self._lost, None), children(self._gained, 1)
        for export in map(fleet.exports.__getitem__, local):
            come.append((export.node, len(self._resources)))
            fields = export.type, export.title, export.parameters, export.file, export.line
            self._resources.append(Resource(*fields))
        today = fleet.catalogs.declared
        gone_keys = pair_keys(*codes(gone).reshape(-1, 2).T)
        kept = ~np.isin(pair_keys(today.node, today.resource), gone_keys)
        nodes, resources = codes(come).reshape(-1, 2).T
        return Holdings(
            np.concatenate([today.node[kept], nodes]),
            np.concatenate([today.resource[kept], resources]),
        )


def _plain(value: object) -> object:
    """A value as PuppetDB would store it."""
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, str | int | float | dict) else str(value)
