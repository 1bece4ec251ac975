"""Who shares what with whom, with the nodes taken together by a fact, an environment or a class."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from pdbaudit.audit.result import Audit
from pdbaudit.checks import DRAWN_CHECKS
from pdbaudit.checks.shared.crossings import Sides
from pdbaudit.common.errors import CannotAuditError
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.columns import Column
from pdbaudit.fleet.flows import Flows
from pdbaudit.puppet.names import readable

ROLE, ENVIRONMENT, CLASS = "role", "environment", "class"  # any other name is a fact's
ROLE_FACTS = ("trusted.extensions.pp_role", "role")
UNKNOWN = "(unknown)"


class Route(NamedTuple):
    source: str
    target: str
    type: str
    via: str


@dataclass
class Edge:
    route: Route
    flows: int
    leaked: int = 0
    findings: dict[str, str] = field(default_factory=dict)  # each one's check, by id
    files: list[str] = field(default_factory=list)  # the targets of its fragments


@dataclass(frozen=True)
class Graph:
    by: str
    groups: dict[str, int]  # how many nodes of each send or receive something
    edges: list[Edge]


def facts_for(by: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The facts that must exist, and those that may."""
    if by in ("", ROLE):
        return (), ROLE_FACTS
    return () if by in (CLASS, ENVIRONMENT) else (by,), ()


def role_fact(nodes: Sequence[Node]) -> str | None:
    """The one that most nodes have, if any has one."""
    holders = {fact: sum(node.fact(fact) is not None for node in nodes) for fact in ROLE_FACTS}
    commonest = max(holders, key=holders.__getitem__)
    return commonest if holders[commonest] else None


def _spelled_out(by: str, nodes: Sequence[Node]) -> str:
    """`role` stands for whichever fact holds the role."""
    if by != ROLE:
        return by
    if fact := role_fact(nodes):
        return fact
    raise CannotAuditError(f"No node has the fact {' or '.join(map(repr, ROLE_FACTS))}.")


def graph_of(audit: Audit, by: str) -> Graph:
    by = _spelled_out(by, audit.fleet.nodes)
    flows = audit.selected.flows("all").where(export=bool)
    routes = _routes(flows, by)
    edges = {route: Edge(route, n) for route, n in routes.counts().items()}
    for route, file in routes.paired_with(flows.export.mapped(lambda e: e.family.target or None)):
        edges[route].files.append(file)
    leaks = []
    for finding in audit.findings:
        if finding.check in DRAWN_CHECKS:
            rows = Flows.joined(
                each.rows for each in finding.occurrences if each.severity != "info"
            )
            rows = rows.where(receiver=bool)
            leaks.append(rows)
            for route in _routes(rows, by).distinct:
                edges[route].findings[finding.id] = finding.check
    # A flow that two findings share is one leaked flow.
    for route, number in _routes(Flows.joined(leaks).each_once(), by).counts().items():
        edges[route].leaked = number
    sources, targets = _ends(flows, by)
    members = {*sources.paired_with(flows.exporter), *targets.paired_with(flows.receiver)}
    groups = Counter(name for name, _ in members)
    return Graph(by, dict(sorted(groups.items())), [edges[route] for route in sorted(edges)])


def _ends(flows: Flows, by: str) -> tuple[Column[str], Column[str]]:
    if by == CLASS:
        # The outermost: a module's define exports for whichever class calls it.
        senders = flows.export.mapped(lambda e: readable((e.containers or (UNKNOWN,))[-1]))
        return senders, flows.collected_at.mapped(lambda site: readable(site.code_name) or UNKNOWN)
    value_of: Callable[[Node], object] = partial(Node.fact, dotted=by)
    sides = Sides((lambda node: node.environment) if by == ENVIRONMENT else value_of)

    def group(node: Node) -> str:
        return sides.of(node) or UNKNOWN

    return flows.exporter.mapped(group), flows.receiver.mapped(group)


def _routes(flows: Flows, by: str) -> Column[Route]:
    sources, targets = _ends(flows, by)
    ends = sources.combined(targets, lambda source, target: (source, target))
    types, vias = (
        flows.export.mapped(lambda e: e.type),
        flows.collected_at.mapped(lambda site: site.via),
    )
    ways = types.combined(vias, lambda type_, via: (type_, via))
    return ends.combined(ways, lambda end, way: Route(*end, *way))
