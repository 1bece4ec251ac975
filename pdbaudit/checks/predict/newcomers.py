"""Would-be receivers that have never compiled, so that only the manifests show them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import YES
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.export_index import Queries, match
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.manifests import Collector, Container, Scope, resolve
from pdbaudit.manifests.outline import Outline


@dataclass(frozen=True, eq=False)
class Newcomer:
    name: str  # such as "node 'monitor.example.com'"
    node: Node | None  # if PuppetDB has its facts
    scope: Scope
    outline: Outline
    node_block: Container | None


class Newcomers:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._manifests = fleet, fleet.manifests
        self._asking = cache(self._find_asking)

    def taking(self, export: Export) -> dict[Newcomer, Collector]:
        """Those with a collector that surely takes the export, and that runs nowhere yet."""
        found: dict[Newcomer, Collector] = {}
        for newcomer, collector, queries in self._asking(export.type):
            if match(queries, export) is YES:
                found.setdefault(newcomer, collector)
        return found

    def _find_asking(self, type_: str) -> list[tuple[Newcomer, Collector, Queries]]:
        collectors = self._manifests.collectors_of(type_)
        idle = [each for each in collectors if not next(self._fleet.collectors.scopes(each), None)]
        if not idle:
            return []
        by_container = grouped(idle, lambda each: _name_of(each.container))
        asking = []
        for newcomer in self._all:
            containers = {Container("top"), newcomer.node_block, *newcomer.outline.always_uses}
            for container in sorted(containers & by_container.keys(), key=str):
                for collector in by_container[container]:
                    resolved = resolve(collector, newcomer.scope)
                    is_seen = self._manifests.sees(collector, newcomer.scope.environment)
                    if is_seen and resolved.runs is YES:
                        asking.append((newcomer, collector, resolved.queries))
        return asking

    @cached_property
    def _all(self) -> list[Newcomer]:
        environments = sorted({node.environment or "" for node in self._fleet.nodes if node.active})
        found: dict[str, Newcomer] = {}
        for name in environments:
            for newcomer in (*self._unused_blocks(name or None), *self._unused_roles(name or None)):
                found.setdefault(newcomer.name, newcomer)
        return list(found.values())

    @cached_property
    def _nodes(self) -> dict[str, Node]:
        return {node.name: node for node in self._fleet.nodes}

    def _unused_blocks(self, environment: str | None) -> Iterator[Newcomer]:
        outlines = self._manifests.outlines(environment)
        for block, outline in outlines.nodes.items():
            titles = block.node_titles
            if "default" in titles or any(self._fleet.instances.of(f"node {t}") for t in titles):
                continue
            known = [self._nodes[title] for title in titles if title in self._nodes]
            node = next((each for each in known if each.active and not each.audited), None)
            if node:
                scope = replace(self._fleet.collectors.scope_of(node), environment=environment)
                yield Newcomer(node.name, node, scope, outlines.reach(outline), block)
            elif not known:
                yield Newcomer(
                    str(block), None, Scope(None, environment), outlines.reach(outline), block
                )

    def _unused_roles(self, environment: str | None) -> Iterator[Newcomer]:
        """Roles are assigned out of sight when no node block names them."""
        outlines = self._manifests.outlines(environment)
        named = set().union(*(outline.uses for outline in outlines.nodes.values()))
        for role in outlines.roles():
            if role not in self._fleet.catalogs.code_names and role not in named:
                outline = outlines.reach(Outline({role}, {role}, {role}), is_assigned=True)
                yield Newcomer(
                    f"any node with {role}", None, Scope(None, environment), outline, None
                )


def _name_of(container: Container) -> str | Container | None:
    return container.name if container.kind in ("class", "define") else container
