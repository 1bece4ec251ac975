"""Each exported collector in the manifests, and what it takes today."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.verdict import Verdict
from pdbaudit.common.wording import did_you_mean
from pdbaudit.model.selection import Selection
from pdbaudit.puppet.manifests import Collector, Manifests
from pdbaudit.puppet.manifests.breadth import breadth
from pdbaudit.puppet.matching import unknown_fields

if TYPE_CHECKING:
    from pdbaudit.fleet.fleet import Fleet


@dataclass(frozen=True)
class Use:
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
class Entry:
    collector: Collector
    breadth: str
    use: Use | None = None


def chosen_collectors(manifests: Manifests, types: Sequence[str]) -> list[Collector]:
    exported = [each for each in manifests.collectors if each.exported]
    known = {each.type for each in exported}
    for type_ in types:
        if not any(map(Selection(types=(type_,)).takes_type, known)):
            raise CannotAuditError(
                f"No collector has the type '{type_}'.{did_you_mean(type_, known)}"
            )
    return [each for each in exported if Selection(types=tuple(types)).takes_type(each.type)]


def census(
    manifests: Manifests, collectors: Sequence[Collector], fleet: "Fleet | None"
) -> list[Entry]:
    if fleet is None:
        return [Entry(each, breadth(each, manifests)) for each in collectors]
    from pdbaudit.fleet.collecting import automatic_among

    usage = _Usage(fleet)
    entries = []
    for collector in collectors:
        span = fleet.of_type(collector.type)
        how_broad = breadth(
            collector, manifests, automatic_among(fleet.exports[span.start : span.stop])
        )
        entries.append(Entry(collector, how_broad, usage.of(collector)))
    return entries


class _Usage:
    def __init__(self, fleet: "Fleet") -> None:
        self._fleet = fleet
        self._sites: dict[tuple[str, str], list[int]] = defaultdict(list)
        for code, site in enumerate(fleet.sites):
            self._sites[site.collector_at, site.collector].append(code)

    def of(self, collector: Collector) -> Use:
        # Here, so that listing the manifests alone does not load numpy.
        from pdbaudit.change.swap import collecting_of
        from pdbaudit.fleet.matching import YES
        from pdbaudit.model.codes import CHUNK, codes, distinct, marked

        fleet, collecting = self._fleet, collecting_of(self._fleet)
        span, runs = fleet.of_type(collector.type), collecting.runs(collector)
        sites = marked(codes(self._sites[collector.at, collector.text]), len(fleet.sites) + 1)
        traced = fleet.flows.of_exports(span.start, span.stop)
        exports: set[int] = set()
        receivers: set[int] = set()
        flows = 0
        for part in (
            fleet.untraced,
            *(traced[at : at + CHUNK] for at in range(0, len(traced), CHUNK)),
        ):
            taken = part[sites[part.site]]
            exports.update(distinct(taken.export))
            receivers.update(distinct(taken.receiver))
            flows += len(taken)
        own = {
            export
            for running in runs
            for export in fleet.exports_by_node[running.node].tolist()
            if export in span and collecting.from_itself(running, export) == YES
        }
        sure = {running.node for running in runs if running.resolved.runs is Verdict.YES}
        forms = Counter(running.resolved.text for running in runs)
        return Use(
            nodes=len(sure),
            may_run_on=len({running.node for running in runs} - sure),
            receivers=len(receivers),
            exports=len(exports),
            flows=flows,
            own=len(own),
            takes=sorted({str(fleet.families[fleet.family_of[e]]) for e in exports | own}),
            unknown=sorted(unknown_fields(q for each in runs for q in each.resolved.queries)),
            resolved=[text for text, _ in forms.most_common()],
        )
