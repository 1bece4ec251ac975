"""The next run of every agent, as things stand or after a change to the code."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from pdbaudit.checks.predict.newcomers import Newcomers
from pdbaudit.checks.predict.receivers import ReceiverPredictor
from pdbaudit.checks.predict.references import ReferencePredictor
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.collectors import CollectorRun
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet


def _nobody(export: Export) -> set[Node]:
    return set()


@dataclass(frozen=True)
class PendingChange:
    """A change that no stored catalog shows yet. An export's own node may take or lose it too."""

    takers: Callable[[Export], set[Node]] = _nobody  # that collect it for the first time, or anew
    losers: Callable[[Export], set[Node]] = _nobody
    new_collectors: Mapping[Node, list[CollectorRun]] = field(default_factory=dict)


@dataclass(frozen=True)
class NextRun:
    fleet: Fleet
    receivers: ReceiverPredictor
    newcomers: Newcomers
    references: ReferencePredictor
    change: PendingChange

    @classmethod
    def of(cls, fleet: Fleet, change: PendingChange | None = None) -> "NextRun":
        return cls(
            fleet,
            ReceiverPredictor(fleet),
            Newcomers(fleet),
            ReferencePredictor(fleet),
            change or PendingChange(),
        )

    def collecting(self, export: Export, namesakes: Iterable[Export] = ()) -> set[Node]:
        """The nodes that will collect it. Its own is among them only if the change says so."""
        unchanged = self.receivers.of(export, namesakes) - self.change.losers(export)
        return unchanged | self.change.takers(export)

    def expanding(self, define: Export, namesakes: Iterable[Export] = ()) -> set[Node]:
        """The nodes that will have what an exported define declares."""
        nodes = self.collecting(define, namesakes)
        if define.expanded and define.node not in self.change.losers(define):
            nodes.add(define.node)
        return nodes
