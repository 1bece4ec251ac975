"""The nodes whose code is the same, but which may collect or read what a change alters."""

from collections.abc import Sequence

from pdbaudit.changes.preview.answers import Answers
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import NO
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.export_index import match
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet


def moved_exports(before: Fleet, after: Fleet) -> list[Export]:
    """Those of either fleet that the other lacks, or has with other values or tags."""
    moved = []
    for fleet, other in ((before, after), (after, before)):
        twins = {(each.node.name, each.ref): each for each in other.exports.active}
        for export in fleet.exports.active:
            twin = twins.get((export.node.name, export.ref))
            if not twin or (twin.parameters, twin.tags) != (export.parameters, export.tags):
                moved.append(export)
    return moved


def who_may_notice(
    stored: Fleet, moved: Sequence[Export], before: Answers, after: Answers
) -> set[Node]:
    """Going by the deployed manifests and, since they may be incomplete, by today's copies."""
    nodes: set[Node] = set()
    for exports in grouped(moved, lambda export: export.type).values():
        runs = []
        for on_one_node in stored.collectors.that_may_collect(exports).values():
            runs += on_one_node
        for queries, alike in grouped(runs, lambda run: run.queries).items():
            if any(match(queries, export) is not NO for export in exports):
                nodes.update(run.node for run in alike)

    keys = {export.family.key for export in moved}
    read = stored.manifests.environments
    for family, flows in stored.copies.by_family():
        if family.key in keys:
            unexplained = flows.unless(
                collected_at=lambda site: site.collector,
                receiver=lambda node: node.environment in read,
            )
            nodes.update(unexplained.receivers)

    for each in stored.queries.runs:
        select = each.answer.select
        if (
            not select
            or after.selected(select).refusal
            or after.selected(select) != before.selected(select)
        ):
            nodes.add(each.node)
    return nodes
