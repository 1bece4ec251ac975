"""Would-be receivers that have never compiled, so that only the manifests show them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property

from pdbaudit.fleet.collecting import Collecting
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.matching import YES, match
from pdbaudit.puppet.manifests import Collector, Container, Scope, resolve
from pdbaudit.puppet.manifests.outline import Outline


@dataclass(frozen=True, eq=False)
class Newcomer:
    name: str  # such as "node 'monitor.example.com'"
    node: int | None  # if PuppetDB has its facts
    scope: Scope
    code: Outline
    block: Container | None

    def runs(self, collector: Collector) -> bool:
        container = collector.container
        if container.kind in ("class", "define"):
            return container.name in self.code.always_uses
        return container.kind == "top" or container == self.block


class Newcomers:
    def __init__(self, fleet: Fleet, collecting: Collecting) -> None:
        self._fleet, self._collecting = fleet, collecting
        self._idle = cache(self._idle_collectors)

    def taking(self, export: int) -> dict[Newcomer, Collector]:
        """Those with a collector that surely takes the export, and that runs nowhere yet."""
        resource = self._fleet.exports[export]
        idle = self._idle(resource.type)
        found: dict[Newcomer, Collector] = {}
        for newcomer in self._all if idle else ():
            manifests, environment = self._collecting.manifests, newcomer.scope.environment
            for collector in idle:
                if (
                    newcomer.runs(collector)
                    and collector.module
                    and manifests.sees(collector, environment)
                ):
                    resolved = resolve(collector, newcomer.scope)
                    if resolved.runs == YES and match(resolved.queries, resource, own=False) == YES:
                        found.setdefault(newcomer, collector)
        return found

    def _idle_collectors(self, type_: str) -> list[Collector]:
        collectors = self._collecting.of_type(type_)
        return [each for each in collectors if not next(self._collecting.scopes(each), None)]

    @cached_property
    def _all(self) -> list[Newcomer]:
        environments = sorted({node.environment or "" for node in self._fleet.nodes if node.active})
        found: dict[str, Newcomer] = {}
        for environment in environments:
            for newcomer in self._in_environment(environment or None):
                found.setdefault(newcomer.name, newcomer)
        return list(found.values())

    def _in_environment(self, environment: str | None) -> Iterator[Newcomer]:
        fleet = self._fleet
        outlines = self._collecting.outlines(environment)
        for block, outline in outlines.nodes.items():
            titles = block.node_titles
            known = [fleet.node_codes[title] for title in titles if title in fleet.node_codes]
            unused = not any(fleet.nodes_with(f"node {title}") for title in titles)
            waiting = [n for n in known if fleet.nodes[n].active and not fleet.nodes[n].audited]
            if unused and "default" not in titles and (waiting or not known):
                node = waiting[0] if waiting else None
                scope = Scope(environment=environment)
                if node is not None:
                    scope = Scope(fleet.nodes[node].name, environment, fleet.nodes[node].facts)
                name = scope.certname or str(block)
                yield Newcomer(name, node, scope, outlines.reach(outline), block)
        # Roles are assigned out of sight when no node block names them.
        named = set().union(*(outline.uses for outline in outlines.nodes.values()))
        for role in outlines.roles():
            if role not in fleet.catalogs.code_names and role not in named:
                code = outlines.reach(Outline({role}, {role}, {role}), is_assigned=True)
                yield Newcomer(f"any node with {role}", None, Scope(None, environment), code, None)
