"""Prepares the page's drawing "Who sends what to whom", and the table that goes with it.

The edges of `pdbaudit graph` are joined into rows, so that what every role sends to every role
takes one row. The drawing has three columns: the senders, what they send, and the receivers.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from pdbaudit.audit.result import Audit
from pdbaudit.checks.findings import SEVERITIES, Finding
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import count, some
from pdbaudit.output.graph import (
    CLASS,
    ENVIRONMENT,
    ROLE,
    Edge,
    Graph,
    build_graph,
    role_fact,
)

GroupNames = tuple[str, ...]

_MOST_DRAWN = 24
_ROW_HEIGHT, _TOP = 46, 30
COLUMNS = _LEFT, _MIDDLE, _RIGHT = (1, 250), (330, 690), (770, 1019)  # the two edges of each


class RouteRow:
    """Edges that carry the same thing from each of some groups to each of some others."""

    def __init__(self, edges: Sequence[Edge], findings: Mapping[str, Finding]) -> None:
        first = edges[0]
        self.senders = tuple(sorted({edge.source for edge in edges}))
        self.receivers = tuple(sorted({edge.target for edge in edges}))
        self.type, self.files = first.type, some(sorted(first.files), 1)
        self.is_query = first.via == "query"
        self.flows = sum(edge.flows for edge in edges)
        self.amount = count(self.flows, "flow")
        leaked = sum(edge.leaked for edge in edges)
        if 0 < leaked < self.flows:
            self.amount = f"{leaked:,} of {self.amount}"
        self.leaks = [findings[id_] for id_ in first.findings]
        self.leaks.sort(key=lambda finding: SEVERITIES.index(finding.severity))
        self.severity = self.leaks[0].severity if self.leaks else ""
        self.checks = list(dict.fromkeys(finding.check for finding in self.leaks))


class Grouping:
    """The routes between nodes that are grouped in one way: the leaks first, then the busiest."""

    def __init__(self, audit: Audit, by: str) -> None:
        graph = build_graph(audit, by)
        self.name = by
        self._groups = graph.groups
        findings = {finding.id: finding for finding in audit.findings}
        self.routes = [RouteRow(edges, findings) for edges in _join_edges(graph)]
        self.routes.sort(key=lambda route: ((*SEVERITIES, "").index(route.severity), -route.flows))
        self.drawing = Drawing(self.routes[:_MOST_DRAWN])

    def label(self, groups: GroupNames, most: int) -> str:
        if len(groups) > 2 and len(groups) == len(self._groups):
            return f"every {self.name}"
        if len(groups) > 3 and len(groups) == len(self._groups) - 1:
            return f"every {self.name} but {min(self._groups.keys() - groups)}"
        return some(groups, most)


def groupings_for(audit: Audit, by: str) -> list[Grouping]:
    """Return the groupings that the page offers, starting with `by` if that is given."""
    role = role_fact(audit.fleet.nodes)
    usual = [ROLE, ENVIRONMENT, CLASS] if role else [CLASS, ENVIRONMENT]
    first = ROLE if by == role else by
    return [Grouping(audit, name) for name in dict.fromkeys([first, *usual]) if name]


def _join_edges(graph: Graph) -> Iterator[list[Edge]]:
    """Yield each row's edges: they carry the same thing, from senders with the same targets."""

    def what_is_sent(edge: Edge) -> tuple[object, ...]:
        return edge.type, edge.via, frozenset(edge.files), frozenset(edge.findings)

    # Files with different findings stay apart, so that a box names only files that have its leaks.
    all_edges = graph.edges(apart_by=lambda edge: frozenset(edge.findings))
    for same_thing in grouped(all_edges, what_is_sent).values():
        by_targets: dict[frozenset[str], list[Edge]] = {}
        for source, edges in grouped(same_thing, lambda edge: edge.source).items():
            targets = frozenset(edge.target for edge in edges)
            # A group of one node has no peer to send to, and still counts as sending to all.
            if graph.groups[source] == 1 and len(targets | {source}) == len(graph.groups) > 2:
                targets |= {source}
            by_targets.setdefault(targets, []).extend(edges)
        yield from by_targets.values()


class Drawing:
    """The coordinates of the boxes and lines. `senders` and `receivers` have the y of each box."""

    def __init__(self, routes: list[RouteRow]) -> None:
        # Routes to the same receivers stand together, so that few lines cross.
        y_of: dict[RouteRow, float] = {}
        for same_receivers in grouped(routes, lambda route: route.receivers).values():
            for route in same_receivers:
                y_of[route] = _TOP + _ROW_HEIGHT * (len(y_of) + 0.5)
        self.height = _TOP + _ROW_HEIGHT * len(routes)
        self.senders = _place_boxes(grouped(routes, lambda route: route.senders), y_of)
        self.receivers = _place_boxes(grouped(routes, lambda route: route.receivers), y_of)

        self.lines = []
        most_flows = max((route.flows for route in routes), default=1)
        for route, y in y_of.items():
            path = _svg_curve(_LEFT[1], self.senders[route.senders], _MIDDLE[0], y)
            path += _svg_curve(_MIDDLE[1], y, _RIGHT[0] - 8, self.receivers[route.receivers])
            thickness = 1.5 + 5 * math.log(route.flows, 1 + most_flows)
            self.lines.append((route, y, path, round(thickness, 1)))


def _place_boxes(
    routes_of: Mapping[GroupNames, list[RouteRow]], y_of: Mapping[RouteRow, float]
) -> dict[GroupNames, float]:
    """Return each box's y: as near the middle of its routes as the other boxes leave room for."""
    middles = [(fmean(y_of[route] for route in routes), box) for box, routes in routes_of.items()]
    placed, y = {}, -math.inf
    for number, (middle, box) in enumerate(sorted(middles), 1):
        lowest = max(y_of.values()) - _ROW_HEIGHT * (len(middles) - number)
        y = min(max(middle, y + _ROW_HEIGHT), lowest)
        placed[box] = round(y, 1)
    return placed


def _svg_curve(x1: float, y1: float, x2: float, y2: float) -> str:
    middle = (x1 + x2) / 2
    return f"M{x1} {y1}C{middle} {y1} {middle} {y2} {x2} {y2}"
