"""Each exported collector in the manifests, and what it takes today."""

from collections import Counter
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

from pdbaudit.common.verdict import YES
from pdbaudit.fleet.selection import Selection, refuse_unknown
from pdbaudit.manifests import Collector, Manifests
from pdbaudit.manifests.breadth import breadth
from pdbaudit.puppet.matching import unknown_fields
from pdbaudit.puppet.names import code_name

if TYPE_CHECKING:
    from pdbaudit.fleet.exports import CollectedAt
    from pdbaudit.fleet.fleet import Fleet


@dataclass(frozen=True)
class CollectorUse:
    nodes: int
    may_run_on: int  # nodes on which a condition around it is unknown
    receivers: int
    exports: int
    flows: int
    own: int
    takes: list[str]  # families
    unknown: list[str]  # attributes whose wanted value is unknown on some node
    resolved: list[str]  # its forms with the values filled in, the commonest first


@dataclass(frozen=True)
class ListedCollector:
    collector: Collector
    breadth: str
    use: CollectorUse | None = None


def selected_collectors(manifests: Manifests, types: tuple[str, ...], via: str) -> list[Collector]:
    """A reader is of every type that its query names."""
    exported = [each for each in manifests.collectors if each.exported and via != "query"]
    readers = [] if via == "collector" else manifests.readers
    known = {each.type for each in exported}.union(*(each.inputs.words for each in readers))
    refuse_unknown("No collector has the type", types, known, code_name)
    selects_type = Selection(types=types).selects_type
    selected = [each for each in exported if selects_type(each.type)]
    return selected + [r for r in readers if not types or any(map(selects_type, r.inputs.words))]


def describe_collector(
    manifests: Manifests, collector: Collector, fleet: "Fleet | None"
) -> ListedCollector:
    if collector.via == "query":
        return ListedCollector(collector, "", _reader_use(fleet, collector) if fleet else None)
    if fleet is None:
        return ListedCollector(collector, breadth(collector, manifests))
    return ListedCollector(collector, fleet.collectors.breadth(collector), _use(fleet, collector))


def _reader_use(fleet: "Fleet", reader: Collector) -> CollectorUse:
    reads = fleet.queries.runs_of(reader)
    certain = {read.node for read in reads if read.is_certain}
    flows = fleet.queries.flows.where(collected_at=lambda site: site.collector_at == reader.at)
    own = set()
    for read in reads:
        for export in fleet.exports.of_node(read.node):
            if read.is_certain and read.answer.exports.get(export) is YES:
                own.add(export)
    return CollectorUse(
        nodes=len(certain),
        may_run_on=len({read.node for read in reads} - certain),
        receivers=len(flows.receivers),
        exports=len(flows.exports),
        flows=len(flows),
        own=len(own),
        takes=sorted({str(export.family) for export in own.union(flows.exports)}),
        unknown=sorted({f"it {read.answer.refusal}" for read in reads if read.answer.refusal}),
        resolved=[text for text, _ in Counter(read.answer.text for read in reads).most_common()],
    )


def _use(fleet: "Fleet", collector: Collector) -> CollectorUse:
    def took(site: "CollectedAt") -> bool:
        return (site.collector_at, site.collector) == (collector.at, collector.text)

    flows, exports, receivers = 0, set(), set()
    families = fleet.copies.families_collected_by(collector.at)
    for part in (fleet.copies.untraced, *map(fleet.copies.of_family, families)):
        taken = part.where(collected_at=took)
        flows += len(taken)
        exports.update(taken.exports)
        receivers.update(taken.receivers)
    own = {e for e, verdict in fleet.collectors.own_exports(collector).items() if verdict is YES}
    runs = fleet.collectors.runs(collector)
    certain = {run.node for run in runs if run.is_certain}
    forms = Counter(run.resolved.text for run in runs)
    return CollectorUse(
        nodes=len(certain),
        may_run_on=len({run.node for run in runs} - certain),
        receivers=len(receivers),
        exports=len(exports),
        flows=flows,
        own=len(own),
        takes=sorted({str(export.family) for export in exports | own}),
        unknown=sorted(unknown_fields(chain.from_iterable(run.queries for run in runs))),
        resolved=[text for text, _ in forms.most_common()],
    )
