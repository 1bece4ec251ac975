"""A graph's edges as the page lists them: few, and the leaks first."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pdbaudit.audit.result import Audit
from pdbaudit.checks.findings import SEVERITIES, Finding
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import count, some
from pdbaudit.output.graph import (
    CLASS,
    ENVIRONMENT,
    ROLE,
    ROLE_FACTS,
    Edge,
    Graph,
    build_graph,
    role_fact,
)

Groups = tuple[str, ...]


@dataclass(frozen=True)
class Bundle:
    """Edges that carry the same thing from each of the senders to each of the receivers."""

    senders: Groups
    receivers: Groups
    type: str
    files: str
    is_read: bool  # by a query, and not collected
    flows: int
    leaked: int
    leaks: list[Finding]  # the worst first

    @property
    def severity(self) -> str:
        return self.leaks[0].severity if self.leaks else ""

    @property
    def checks(self) -> list[str]:
        return list(dict.fromkeys(finding.check for finding in self.leaks))

    @property
    def amount(self) -> str:
        flows = count(self.flows, "flow")
        return f"{self.leaked:,} of {flows}" if 0 < self.leaked < self.flows else flows


class Grouping:
    def __init__(self, audit: Audit, by: str) -> None:
        graph, findings = build_graph(audit, by), {each.id: each for each in audit.findings}
        self.name = ROLE if by in ROLE_FACTS else by
        self._groups = graph.groups
        order = (*SEVERITIES, "")
        self.bundles = sorted(
            (_bundle(edges, findings) for edges in _alike(graph)),
            key=lambda bundle: (order.index(bundle.severity), -bundle.flows),
        )

    def label(self, groups: Groups, most: int) -> str:
        if len(groups) > 2 and len(groups) == len(self._groups):
            return f"every {self.name}"
        if len(groups) > 3 and len(groups) == len(self._groups) - 1:
            return f"every {self.name} but {min(self._groups.keys() - groups)}"
        return some(groups, most)


def groupings(audit: Audit, by: str) -> list[Grouping]:
    """The one to show first leads: that which was asked for, or else the role."""
    first = by or role_fact(audit.fleet.nodes) or CLASS
    return [Grouping(audit, each) for each in dict.fromkeys([first, ENVIRONMENT, CLASS])]


def _alike(graph: Graph) -> Iterator[list[Edge]]:
    """So that what every role sends to every role takes one row, and not their number squared."""

    def cargo(edge: Edge) -> tuple[object, ...]:
        return edge.type, edge.via, frozenset(edge.files), frozenset(edge.findings)

    def reach(fan: list[Edge]) -> frozenset[str]:
        source, targets = fan[0].source, frozenset(edge.target for edge in fan)
        # A group of one node has no peer to send to, and still sends to all.
        if graph.groups[source] == 1 and len(targets | {source}) == len(graph.groups) > 2:
            return targets | {source}
        return targets

    for same_cargo in grouped(graph.edges, cargo).values():
        fans = grouped(same_cargo, lambda edge: edge.source).values()
        for same_ends in grouped(fans, reach).values():
            yield [edge for fan in same_ends for edge in fan]


def _bundle(edges: Sequence[Edge], findings: Mapping[str, Finding]) -> Bundle:
    first = edges[0]
    leaks = [findings[id_] for id_ in first.findings]
    return Bundle(
        senders=tuple(sorted({edge.source for edge in edges})),
        receivers=tuple(sorted({edge.target for edge in edges})),
        type=first.type,
        files=some(sorted(first.files), 1),
        is_read=first.via == "query",
        flows=sum(edge.flows for edge in edges),
        leaked=sum(edge.leaked for edge in edges),
        leaks=sorted(leaks, key=lambda finding: SEVERITIES.index(finding.severity)),
    )
