"""Catalogs that are far behind the fleet's newest."""

from collections.abc import Iterable
from datetime import timedelta

import numpy as np

from pdbaudit.common.wording import count, some
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.codes import Mask


class Staleness:
    def __init__(self, fleet: Fleet, limit: timedelta) -> None:
        self._fleet = fleet
        self._behind = np.nanmax(fleet.compiled[fleet.active]) - fleet.compiled
        self.nodes: Mask = fleet.active & (self._behind > limit.total_seconds())

    def describe(self, nodes: Iterable[int]) -> str:
        oldest_first = sorted(nodes, key=lambda node: (-self._behind[node], node))
        lags = (f"{self._fleet.nodes[n].name} by {_span(self._behind[n])}" for n in oldest_first)
        return f"behind the fleet's newest catalog: {some(lags)}"


def _span(seconds: float) -> str:
    units = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))
    unit, length = next((each for each in units if seconds >= 2 * each[1]), units[-1])
    return count(round(seconds / length), unit)
