"""Nodes that would collect exports but have never compiled, so that only the manifests show them.

A node whose very first compile fails has no catalog in PuppetDB. What gives it away is a node
block, or a role class, that no stored catalog uses.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

from pdbaudit.common.verdict import YES
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.export_index import Queries, match
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.manifests import Collector, Container, Scope, resolve
from pdbaudit.manifests.outline import Outline


@dataclass(frozen=True, eq=False)
class UncompiledNode:
    """A node, as an unused node block or role describes it."""

    name: str  # a certname, "node 'monitor.example.com'" or "any node with role::monitor"
    node: Node | None  # None unless PuppetDB has its facts
    scope: Scope  # what is known of its variables and facts
    outline: Outline  # what it would include and declare
    node_block: Container | None  # None for a role


class UncompiledNodes:
    """The uncompiled nodes of a fleet, and the exports that they would collect."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._collectors = cache(self._find_collectors)

    def collecting(self, export: Export) -> dict[UncompiledNode, Collector]:
        """Return the uncompiled nodes that would surely collect the export, and with what."""
        collectors: dict[UncompiledNode, Collector] = {}
        for node, collector, queries in self._collectors(export.type):
            if match(queries, export) is YES:
                collectors.setdefault(node, collector)
        return collectors

    def _find_collectors(self, type_: str) -> list[tuple[UncompiledNode, Collector, Queries]]:
        """Return each collector that no catalog runs yet, but an uncompiled node surely would."""
        manifests = self._fleet.manifests
        # An outline lists classes and defines by name, so those are the keys here too.
        unused: dict[str | Container, list[Collector]] = {}
        for collector in manifests.collectors_of(type_):
            if not next(self._fleet.collectors.scopes(collector), None):
                container = collector.container
                key = container.name if container.kind in ("class", "define") else container
                unused.setdefault(key, []).append(collector)
        if not unused:
            return []

        running = []
        for node in self._nodes:
            containers = {Container("top"), node.node_block, *node.outline.always_uses}
            for key in sorted(unused.keys() & containers, key=str):
                for collector in unused[key]:
                    resolved = resolve(collector, node.scope)
                    if manifests.sees(collector, node.scope.environment) and resolved.runs is YES:
                        running.append((node, collector, resolved.queries))
        return running

    @cached_property
    def _nodes(self) -> list[UncompiledNode]:
        """Return every uncompiled node once, in the first environment that describes it."""
        environments = {node.environment or "" for node in self._fleet.nodes if node.active}
        by_name: dict[str, UncompiledNode] = {}
        for name in sorted(environments):
            environment = name or None
            for node in (*self._from_node_blocks(environment), *self._from_roles(environment)):
                by_name.setdefault(node.name, node)
        return list(by_name.values())

    def _from_node_blocks(self, environment: str | None) -> Iterator[UncompiledNode]:
        """Yield a node for each node block that no catalog uses."""
        fleet = self._fleet
        by_certname = {node.name: node for node in fleet.nodes}
        outlines = fleet.manifests.outlines(environment)
        for block, outline in outlines.nodes.items():
            titles = block.node_titles
            if "default" in titles or any(fleet.instances.of(f"node {title}") for title in titles):
                continue
            known = [by_certname[title] for title in titles if title in by_certname]
            without_catalog = [node for node in known if node.active and not node.audited]
            if without_catalog:
                node = without_catalog[0]
                scope = replace(fleet.collectors.scope_of(node), environment=environment)
                yield UncompiledNode(node.name, node, scope, outlines.expand(outline), block)
            elif not known:
                scope = Scope(None, environment)
                yield UncompiledNode(str(block), None, scope, outlines.expand(outline), block)

    def _from_roles(self, environment: str | None) -> Iterator[UncompiledNode]:
        """Yield a node for each role that no catalog or node block uses. An ENC may assign it."""
        outlines = self._fleet.manifests.outlines(environment)
        used = set(self._fleet.catalogs.code_names)
        for outline in outlines.nodes.values():
            used |= outline.uses
        for role in outlines.roles():
            if role not in used:
                outline = outlines.expand(Outline({role}, {role}, {role}), is_assigned=True)
                scope = Scope(None, environment)
                yield UncompiledNode(f"any node with {role}", None, scope, outline, None)
