"""Where to draw who sends what to whom."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pdbaudit.report.html.routes import Bundle, Groups

MOST_DRAWN = 24
ROW = 46
TOP = 30
# The left and right edges of the three columns.
SENDERS, CARGO, RECEIVERS = (1, 250), (330, 690), (770, 1019)


@dataclass(frozen=True)
class Drawn:
    bundle: Bundle
    y: float
    path: str
    thickness: float


@dataclass(frozen=True)
class Diagram:
    rows: list[Drawn]
    senders: dict[Groups, float]  # the height of each
    receivers: dict[Groups, float]
    height: int


def diagram_of(bundles: Sequence[Bundle]) -> Diagram:
    shown = bundles[:MOST_DRAWN]
    # Routes to one receiver stand together, so that few lines cross.
    receivers = list(dict.fromkeys(bundle.receivers for bundle in shown))
    shown = sorted(shown, key=lambda bundle: receivers.index(bundle.receivers))
    heights = [TOP + ROW * (row + 0.5) for row in range(len(shown))]
    left = _placed((bundle.senders for bundle in shown), heights)
    right = _placed((bundle.receivers for bundle in shown), heights)
    busiest = math.log(1 + max((bundle.flows for bundle in shown), default=1))
    drawn = []
    for bundle, y in zip(shown, heights, strict=True):
        path = _curve(SENDERS[1], left[bundle.senders], CARGO[0], y)
        path += _curve(CARGO[1], y, RECEIVERS[0] - 8, right[bundle.receivers])
        thickness = 1.5 + 5 * math.log(max(bundle.flows, 1)) / busiest
        drawn.append(Drawn(bundle, y, path, round(thickness, 1)))
    return Diagram(drawn, left, right, TOP + ROW * len(shown))


def _placed(names: Iterable[Groups], heights: Sequence[float]) -> dict[Groups, float]:
    """Each name as near the middle of its routes as the others leave room for."""
    rows: dict[Groups, list[float]] = {}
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
