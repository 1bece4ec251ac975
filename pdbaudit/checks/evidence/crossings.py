"""Flows between nodes that differ in some label."""

from collections.abc import Sequence

import numpy as np

from pdbaudit.common.wording import some
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.codes import NONE, Mask, codes, distinct, distinct_pairs
from pdbaudit.model.flows import Flows


class Sides:
    def __init__(self, fleet: Fleet, labels: Sequence[str | None]) -> None:
        """`labels` is by node, with None where it is unknown."""
        self._fleet = fleet
        self.labels = sorted({label for label in labels if label is not None})
        sides: dict[str | None, int] = {label: side for side, label in enumerate(self.labels)}
        self._of_node = codes(sides.get(label, NONE) for label in (*labels, None))
        self._of_export = self._of_node[fleet.exporter]

    def crossing(self, flows: Flows, alike: Mask | None = None) -> Flows:
        """The flows whose ends are known to differ. `alike` tells which labels count as one."""
        start, end = self._of_export[flows.export], self._of_node[flows.receiver]
        crosses = (start != end) & (start != NONE) & (end != NONE)
        if alike is not None and np.count_nonzero(alike) > len(alike):
            crosses &= ~alike[start, end]
        return flows[crosses]

    def directions(self, flows: Flows) -> str:
        pairs = distinct_pairs(self._of_export[flows.export], self._of_node[flows.receiver])
        return some(f"from {self.labels[start]} to {self.labels[end]}" for start, end in pairs)

    def unplaced(self) -> tuple[str, ...]:
        """The nodes without a label that send or receive something."""
        fleet = self._fleet
        if (self._of_node[:-1] != NONE).all():
            return ()
        involved = {*distinct(fleet.flows.receiver), *fleet.exporter[distinct(fleet.flows.export)]}
        return tuple(fleet.names(node for node in involved if self._of_node[node] == NONE))
