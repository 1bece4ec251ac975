"""Who sends what to whom, by class: the routes, and where to draw them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pdbaudit.audit.result import Audit
from pdbaudit.model.exports import FamilyKey
from pdbaudit.model.findings import SEVERITIES, Finding
from pdbaudit.puppet.names import readable

MOST_DRAWN = 24
ROW = 46
TOP = 30
# The left and right edges of the three columns.
SENDERS, CARGO, COLLECTORS = (1, 250), (330, 690), (770, 1019)
_UNKNOWN = "(unknown)"


@dataclass
class Route:
    """The flows of one family to one collecting class."""

    sender: str
    type: str
    target: str
    collector: str
    flows: int = 0
    leaks: list[Finding] = field(default_factory=list)  # the worst first
    leaking: int = 0  # the flows of the worst

    @property
    def severity(self) -> str:
        return self.leaks[0].severity if self.leaks else ""

    @property
    def checks(self) -> list[str]:
        return list(dict.fromkeys(finding.check for finding in self.leaks))


@dataclass(frozen=True)
class Drawn:
    route: Route
    y: float
    path: str
    thickness: float


@dataclass(frozen=True)
class Diagram:
    routes: list[Drawn]
    senders: dict[str, float]  # the height of each
    collectors: dict[str, float]
    height: int


def routes_of(audit: Audit) -> list[Route]:
    """Leaks first, then the busiest."""
    routes: dict[tuple[FamilyKey, str], Route] = {}
    for family, collecting, flows in audit.selected.traced.by_route():
        sender, collector = family.declared_in or _UNKNOWN, collecting or _UNKNOWN
        fresh = Route(readable(sender), family.type, family.target, readable(collector))
        routes.setdefault((family.key, collecting), fresh).flows += len(flows)
    for finding in audit.findings:
        if finding.main.family and finding.main.intent and finding.severity != "info":
            route = routes[finding.main.family.key, finding.main.collecting]
            route.leaking = route.leaking or len(finding.by_severity()[0].rows)
            route.leaks.append(finding)
    order = (*SEVERITIES, "")
    return sorted(routes.values(), key=lambda route: (order.index(route.severity), -route.flows))


def diagram_of(routes: Sequence[Route]) -> Diagram:
    shown = routes[:MOST_DRAWN]
    # Routes to one collector stand together, so that few lines cross.
    collectors = list(dict.fromkeys(route.collector for route in shown))
    shown = sorted(shown, key=lambda route: collectors.index(route.collector))
    heights = [TOP + ROW * (row + 0.5) for row in range(len(shown))]
    left = _placed((route.sender for route in shown), heights)
    right = _placed((route.collector for route in shown), heights)
    busiest = math.log(1 + max((route.flows for route in shown), default=1))
    drawn = []
    for route, y in zip(shown, heights, strict=True):
        path = _curve(SENDERS[1], left[route.sender], CARGO[0], y)
        path += _curve(CARGO[1], y, COLLECTORS[0] - 8, right[route.collector])
        thickness = 1.5 + 5 * math.log(max(route.flows, 1)) / busiest
        drawn.append(Drawn(route, y, path, round(thickness, 1)))
    return Diagram(drawn, left, right, TOP + ROW * len(shown))


def _placed(names: Iterable[str], heights: Sequence[float]) -> dict[str, float]:
    """Each name as near the middle of its routes as the others leave room for."""
    rows: dict[str, list[float]] = {}
    for name, y in zip(names, heights, strict=True):
        rows.setdefault(name, []).append(y)
    wanted = sorted((sum(ys) / len(ys), name) for name, ys in rows.items())
    placed, y = {}, -math.inf
    for number, (middle, name) in enumerate(wanted, 1):
        y = min(max(middle, y + ROW), heights[-1] - ROW * (len(wanted) - number))
        placed[name] = round(y, 1)
    return placed


def _curve(x1: float, y1: float, x2: float, y2: float) -> str:
    middle = (x1 + x2) / 2
    return f"M{x1} {y1}C{middle} {y1} {middle} {y2} {x2} {y2}"
