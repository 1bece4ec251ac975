"""Each exported collector in the manifests, and what it takes today."""

from collections import Counter
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

from pdbaudit.common.verdict import YES
from pdbaudit.model.selection import Selection, refuse_unknown
from pdbaudit.puppet.manifests import Collector, Manifests
from pdbaudit.puppet.manifests.breadth import breadth
from pdbaudit.puppet.matching import unknown_fields
from pdbaudit.puppet.names import code_name

if TYPE_CHECKING:
    from pdbaudit.fleet.fleet import Fleet
    from pdbaudit.model.exports import Site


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


def selected_collectors(manifests: Manifests, types: tuple[str, ...]) -> list[Collector]:
    exported = [each for each in manifests.collectors if each.exported]
    refuse_unknown("No collector has the type", types, {each.type for each in exported}, code_name)
    return [each for each in exported if Selection(types=types).takes_type(each.type)]


def describe_collector(
    manifests: Manifests, collector: Collector, fleet: "Fleet | None"
) -> ListedCollector:
    if fleet is None:
        return ListedCollector(collector, breadth(collector, manifests))
    return ListedCollector(collector, fleet.collectors.breadth(collector), _use(fleet, collector))


def _use(fleet: "Fleet", collector: Collector) -> CollectorUse:
    def took(site: "Site") -> bool:
        return (site.collector_at, site.collector) == (collector.at, collector.text)

    flows, exports, receivers = 0, set(), set()
    families = fleet.trail.families_taken_by(collector.at)
    for part in (fleet.trail.untraced, *map(fleet.trail.of_family, families)):
        taken = part.where(site=took)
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
