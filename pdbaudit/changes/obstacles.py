"""Why a change that moves the right flows is still no fix. Each answer follows "would"."""

from collections.abc import Sequence

from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.common.verdict import NO
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows


def describe_stop_without(next_run: NextRun, lost: Flows) -> str:
    """A node that names a copy which it loses, in its own code or in an export that it keeps."""
    for node, _, reason, certain in next_run.references.broken_by(lost):
        return f"{'stop' if certain else 'perhaps stop'} {node.name} compiling ({reason})"
    fleet = next_run.fleet
    for export in lost.exports:
        for dependent in next_run.references.dependents(export):
            applying = set(fleet.copies.of_export(dependent).receivers)
            applying.difference_update(lost.of_export(dependent).receivers)
            if fleet.self_collection(dependent) is not NO:
                applying.add(dependent.node)
            if stopped := applying.intersection(lost.of_export(export).receivers):
                return f"stop {min(stopped).name} compiling ({dependent} depends on {export.ref})"
    return ""


def describe_reliance_on_export(fleet: Fleet, exports: Sequence[Export]) -> str:
    """What is done to these exports only because they are exported."""
    for export in exports:
        for run in fleet.collectors.self_collectors(export, exported=True):
            collector, place = run.collector, run.collected_at.location
            if names := [override.name for override in collector.overrides]:
                return f"lose what the collector at {place} overrides ({', '.join(names)})"
            if collector.chain:
                return f"lose the arrows of the collector at {place}"
        if fleet.queries.is_read(export):
            return "hide it from a puppetdb_query that may read it"
    return ""
