"""Which classes export into each pool, and which of them have only just begun to."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.puppet.names import readable


class Pool(NamedTuple):
    """The exports of one type, for one target, that one class or define collects."""

    type: str
    target: str
    collected_in: str

    def __str__(self) -> str:
        target = f" for {self.target}" if self.target else ""
        return f"the {self.type} exports{target} that {readable(self.collected_in)} collects"


class NewSender(NamedTuple):
    pool: Pool
    name: str  # of the class
    exporters: tuple[str, ...]

    def sentence(self, shown: Callable[[str], str] = str) -> str:
        nodes = some(self.exporters, shown=shown)
        return f"{readable(self.name)}, on {nodes}, begins to send into {self.pool}."

    def record(self) -> dict[str, object]:
        return {"class": self.name, "exporters": self.exporters, **self.pool._asdict()}


Senders = dict[Pool, dict[str, set[Export]]]


def senders_of(fleet: Fleet) -> Senders:
    return senders_in(fleet.copies.traced)


def senders_in(flows: Flows) -> Senders:
    """Without edges no class is known, and so there are none."""
    found: Senders = defaultdict(lambda: defaultdict(set))
    for export, collecting in flows.export.paired_with(
        flows.collected_at.mapped(lambda s: s.code_name)
    ):
        # The outermost: a module's define exports for whichever class calls it.
        if collecting and export.containers:
            pool = Pool(export.type, export.family.target, collecting)
            found[pool][export.containers[-1]].add(export)
    return found


def new_senders(known: Mapping[Pool, Collection[str]], senders: Senders) -> list[NewSender]:
    """A pool that is new itself has no habits to break."""
    found = []
    for pool in sorted(known.keys() & senders.keys()):
        for name in sorted(senders[pool].keys() - set(known[pool])):
            found.append(
                NewSender(pool, name, certnames(each.node for each in senders[pool][name]))
            )
    return found
