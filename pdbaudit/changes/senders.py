"""Finds "new senders": classes that begin to export into a pool that only other classes fed.

An example is a bastion host's class that joins the web servers' pool.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.flows import Flows
from pdbaudit.puppet.resources import hide_regex_node_titles


class Pool(NamedTuple):
    """The exports of one type, for one target, that one class or define collects."""

    type: str
    target: str
    collected_in: str

    def __str__(self) -> str:
        target = f" for {self.target}" if self.target else ""
        collected_in = hide_regex_node_titles(self.collected_in)
        return f"the {self.type} exports{target} that {collected_in} collects"


class NewSender(NamedTuple):
    """A class that has begun to export into a pool, and the nodes on which it does."""

    pool: Pool
    name: str
    exporters: tuple[str, ...]

    def sentence(self, shown: Callable[[str], str] = str) -> str:
        """Return the news as a sentence. `shown` may shorten each certname."""
        nodes = some(self.exporters, shown=shown)
        return f"{hide_regex_node_titles(self.name)}, on {nodes}, begins to send into {self.pool}."

    def record(self) -> dict[str, object]:
        """Return the news as an object for JSON."""
        return {"class": self.name, "exporters": self.exporters, **self.pool._asdict()}


Senders = dict[Pool, dict[str, set[Export]]]  # each pool's exports, by the class that sends them


def senders_in(flows: Flows) -> Senders:
    """Return the classes that send into each pool. Without catalog edges none is known."""
    senders: Senders = defaultdict(lambda: defaultdict(set))
    collecting_code = flows.collected_at.mapped(lambda collected_at: collected_at.code_name)
    for export, collected_in in flows.export.paired_with(collecting_code):
        if collected_in and export.containers:
            pool = Pool(export.type, export.family.target, collected_in)
            # The outermost class counts, since a module's define exports for whoever declares it.
            senders[pool][export.containers[-1]].add(export)
    return senders


def new_senders(known: Mapping[Pool, Collection[str]], senders: Senders) -> list[NewSender]:
    """Return the senders that a known pool did not have. A pool that is new itself has none."""
    new = []
    for pool in sorted(known.keys() & senders.keys()):
        for name in sorted(senders[pool].keys() - set(known[pool])):
            exporters = certnames(export.node for export in senders[pool][name])
            new.append(NewSender(pool, name, exporters))
    return new
