"""Tells which nodes' catalogs are far older than the fleet's newest one."""

from collections.abc import Iterable
from datetime import timedelta

from pdbaudit.common.wording import count, some
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.fleet import Fleet


class Staleness:
    """Measures age against the newest catalog, not the clock, so old snapshots audit alike."""

    def __init__(self, fleet: Fleet, limit: timedelta) -> None:
        self._newest = max(node.compile_time for node in fleet.nodes if node.audited)
        self._limit = limit.total_seconds()

    def is_stale(self, node: Node) -> bool:
        return node.audited and self._newest - node.compile_time > self._limit

    def describe(self, nodes: Iterable[Node]) -> str:
        """Return a line of evidence that says how far behind these nodes are, the oldest first."""
        lags = []
        for node in sorted(nodes, key=lambda node: node.compile_time):
            lags.append(f"{node.name} by {_describe_duration(self._newest - node.compile_time)}")
        return f"behind the fleet's newest catalog: {some(lags)}"


def _describe_duration(seconds: float) -> str:
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return count(round(seconds / length), unit)
    return count(round(seconds), "second")
