"""Finds "new senders": classes that begin to export into a pool that only other classes fed.

An example is a bastion host's class that joins the web servers' pool. A collector or a query may
take the pool's exports. A query's other rows, about a node's facts or classes, have no sender.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from pdbaudit.changes.sharing import OWN
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.puppet.resources import hide_regex_node_titles


class Pool(NamedTuple):
    """The exports of one type, for one target, that one class or define collects or queries."""

    type: str
    target: str
    collected_in: str
    via: str

    def __str__(self) -> str:
        target = f" for {self.target}" if self.target else ""
        collected_in = hide_regex_node_titles(self.collected_in)
        verb = "reads by a query" if self.via == "query" else "collects"
        return f"the {self.type} exports{target} that {collected_in} {verb}"


class NewSender(NamedTuple):
    """A class that has begun to export into a pool, and what it exports there."""

    pool: Pool
    name: str
    exports: set[Export]

    @property
    def exporters(self) -> tuple[str, ...]:
        return certnames(export.node for export in self.exports)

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
    places = flows.collected_at.mapped(lambda at: (at.code_name, at.via))
    return _by_pool(flows.export.paired_with(places))


def known_senders(senders: Senders, fleet: Fleet) -> dict[Pool, set[str]]:
    """Return each pool's senders, with those that an answer which is not known may hold too."""
    unsure = [run for run in fleet.queries.runs if run.answer.refusal or not run.is_certain]
    perhaps_sent = []
    for answer, name in {(run.answer, run.collected_at.code_name) for run in unsure}:
        perhaps_sent += [(each, (name, "query")) for each in (*answer.exports, *answer.possible)]
    possible = _by_pool(perhaps_sent)
    return {pool: {*classes, *possible[pool]} for pool, classes in senders.items()}


def _by_pool(sent: Iterable[tuple[Export, tuple[str, str]]]) -> Senders:
    """Sort exports into pools. Each comes with the code that takes it, and its `via`."""
    senders: Senders = defaultdict(lambda: defaultdict(set))
    for export, (collected_in, via) in sent:
        if collected_in and export.containers and via != OWN:
            pool = Pool(export.type, export.family.target, collected_in, via)
            # The outermost class counts, since a module's define exports for whoever declares it.
            senders[pool][export.containers[-1]].add(export)
    return senders


def new_senders(known: Mapping[Pool, set[str]], senders: Senders) -> list[NewSender]:
    """Return the senders that a known pool did not have. A pool that is new itself has none."""
    new = []
    for pool in sorted(known.keys() & senders.keys()):
        for name in sorted(senders[pool].keys() - known[pool]):
            new.append(NewSender(pool, name, senders[pool][name]))
    return new
