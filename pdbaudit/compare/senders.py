"""Which classes export into each pool, and which of them have only just begun to."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.catalogs import certnames
from pdbaudit.model.exports import Export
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


Senders = dict[Pool, dict[str, set[Export]]]


def senders_of(fleet: Fleet) -> Senders:
    """Without edges no class is known, and so there are none."""
    found: Senders = defaultdict(lambda: defaultdict(set))
    flows = fleet.trail.flows
    for export, collecting in flows.export.paired_with(flows.site.mapped(lambda s: s.code_name)):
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
