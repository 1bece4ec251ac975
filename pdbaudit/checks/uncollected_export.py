"""Nobody takes an export that is meant to be collected.

Severity: warning. A family that no collector seems meant for is info, since
another program may read it.

## Evidence

No node holds a copy and its own node does not collect it. Besides that, its
siblings are received, and one of these holds:

- With `--manifests`, no collector matches it, whichever agent ran last.
- Its explicit tags match those of no sibling that is received.
- Every receiver of its family has compiled since it was exported.

Otherwise it is listed as not checked until its receivers have run. A family
that nobody collects is a warning if a collector would match it, but runs on no
node. What a `puppetdb_query` in the manifests returns counts as received, and
an export that it leaves out of a family is a warning.

The near miss is suggested: a mistyped tag or target, a value in another
parameter, or a filter on a parameter that the export leaves at its default. A
default is not stored, so no filter matches it.

Exports with `ensure => absent` are left out, and so is that of a lone peer,
which its own node's collector would take but for a `!=`.

## Before

    @@concat::fragment { "server ${host}": tag => 'shpo', ... }
    Concat::Fragment <<| tag == 'shop' |>>

## After

    @@concat::fragment { "server ${host}": tag => 'shop', ... }

## How to accept it

    [[allow]]
    check = "uncollected-export"
    exporter = "*.staging.example.com"
    reason = "staging has no monitor"

## What it cannot see

Whether another program reads the export. Without manifests, `puppetdb_query`
is such a program, and a node that runs the collecting class is presumed to
collect its own.
"""

from functools import cache, cached_property

from pdbaudit.checks.contract import Check, CheckInputs, Results, without_uncollected
from pdbaudit.checks.findings import End, Occurrence, Severity
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.checks.shared.uncollected import (
    NearMiss,
    NearMissFinder,
    equality_tests,
    find_uncollected,
    is_read_instead,
    sample_runs,
)
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import NO, YES
from pdbaudit.common.wording import KnownNames, some
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.collectors import CollectorRun
from pdbaudit.fleet.export_index import match
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.not_checked import NotChecked
from pdbaudit.manifests import Collector
from pdbaudit.puppet.matching import comparisons

# A target for each host makes thousands of families, and looking for near misses is slow.
_MOST_FAMILIES_EXPLAINED = 50
_MOST_EXPORTS_COMPARED = 20


def find(inputs: CheckInputs) -> Results:
    fleet, next_run = inputs.fleet, inputs.next_run
    causes, families_without_receivers = _CauseFinder(next_run), 0
    queried = fleet.queries.flows
    uncollected = [e for e in find_uncollected(fleet) if not is_read_instead(fleet, e)]
    for family, exports in grouped(uncollected, lambda export: export.family).items():
        if flows := fleet.copies.of_family(family):
            yield from _compare_with_siblings(next_run, causes, exports, flows)
        elif read := [e for e in fleet.exports.of_family(family) if e in queried.export.groups]:
            at = queried.of_export(read[0]).first.collected_at.location
            why = f"the puppetdb_query at {at} returns its siblings, not it"
            yield _describe(exports, f"Some {family}", why, _find_mistyped_tag(exports, read))
        else:
            families_without_receivers += 1
            miss = None
            if families_without_receivers <= _MOST_FAMILIES_EXPLAINED:
                miss = causes.find_near_miss(exports)
            unused = None if miss else causes.find_unused_collector(exports[0])
            why = "no node holds any of this family"
            severity: Severity = "warning" if unused else "info"
            yield _describe(exports, family.heading, why, miss or unused, severity)


def _compare_with_siblings(
    next_run: NextRun, causes: "_CauseFinder", exports: list[Export], sibling_flows: Flows
) -> Results:
    """Yield a warning for the exports that will stay uncollected, though their siblings are not.

    The others are listed as not checked, since their receivers may only have yet to run.
    """
    fleet, family = next_run.fleet, exports[0].family
    oldest_receiver = min(sibling_flows.receivers, key=lambda node: node.compile_time)
    skipped = {export for export in exports if oldest_receiver.compiled_after(export.node)}
    mistagged = _find_tagged_differently(next_run, set(exports) - skipped, sibling_flows)
    unmatched = set()
    # The manifests can tell only if they show every collector that takes the family.
    if all(at.collector for at in sibling_flows.collected_at.distinct):
        for export in exports:
            _, possible = fleet.collectors.collecting_nodes(export, {export.node})
            if not possible:
                unmatched.add(export)

    if lost := sorted(skipped | mistagged | unmatched):
        if lost[0] in unmatched:
            why = "is matched by no collector, though its siblings are"
        elif lost[0] in skipped:
            why = "was left by every receiver of its siblings, though all have compiled since"
        else:
            why = "is tagged like none of the siblings that are received"
        yield _describe(lost, f"Some {family}", f"{lost[0]} {why}", causes.find_near_miss(lost))
    if waiting := sorted(set(exports).difference(lost)):
        yield NotChecked(
            "receivers-due",
            "not every receiver has compiled since they exported",
            nodes=certnames(export.node for export in waiting),
            family=family,
            exports=tuple(waiting),
            routine=True,
        )


def _find_tagged_differently(
    next_run: NextRun, exports: set[Export], sibling_flows: Flows
) -> set[Export]:
    """Return the exports that share no tag with a received sibling, and that no node awaits."""
    if not exports:
        return set()
    received_tags: set[str] = set()
    for sibling in sibling_flows.exports:
        if not (tags := _selecting_tags(next_run, sibling)):
            return set()  # then the collector does not select by tags
        received_tags |= tags

    fleet, served = next_run.fleet, set(sibling_flows.receivers)
    different = set()
    for export in exports:
        sure, possible = fleet.collectors.collecting_nodes(export, {export.node})
        # A node that holds nothing yet, and whose query is unknown, may be waiting for it.
        is_awaited = any(not node.compiled_after(export.node) for node in possible - served)
        if not (sure or is_awaited) and received_tags.isdisjoint(_selecting_tags(next_run, export)):
            different.add(export)
    if not different or fleet.has_manifests or not _collects_any_tag(next_run, sibling_flows):
        return different

    # A collector that takes various tags may take a new one too, so only a typo counts.
    known_tags, mistyped = KnownNames(received_tags), set()
    for export in different:
        if any(known_tags.mistyped_as(tag) for tag in _selecting_tags(next_run, export)):
            mistyped.add(export)
    return mistyped


def _selecting_tags(next_run: NextRun, export: Export) -> frozenset[str]:
    """Return the export's explicit tags, but for those that name its own host."""
    return next_run.receivers.selection_key(export).tags


def _collects_any_tag(next_run: NextRun, flows: Flows) -> bool:
    """Return whether some node collects, in one place, exports that have no tag in common."""
    for row_numbers in flows.collected_at.groups.values():
        rows = flows[row_numbers]
        tag_column = rows.export.mapped(lambda export: _selecting_tags(next_run, export))
        common_tags: dict[Node, frozenset[str]] = {}
        for node, tags in rows.receiver.paired_with(tag_column):
            common_tags[node] = common_tags.get(node, tags) & tags
        if not all(common_tags.values()):
            return True
    return False


def _describe(
    exports: list[Export],
    subject: str,
    why: str,
    miss: NearMiss | None,
    severity: Severity = "warning",
) -> Occurrence:
    """Return the occurrence for some exports of one family, with the message's `subject`."""
    family = exports[0].family
    fix = f"Collect it, or remove the export at {family.location} if nothing reads it."
    occurrence = Occurrence(
        severity=severity,
        message=f"{subject} reach nobody",
        fix=fix,
        rows=Flows.of_exports(exports),
        family=family,
        evidence=(why,),
    )
    return miss.add_to(occurrence) if miss else occurrence


class _CauseFinder:
    """Looks for the reason why some exports of one family are not collected."""

    def __init__(self, next_run: NextRun) -> None:
        self._next_run, self._fleet = next_run, next_run.fleet
        self._sample_runs = cache(self._find_sample_runs)
        self._unused_collectors = cache(self._find_unused_collectors)

    def find_near_miss(self, exports: list[Export]) -> NearMiss | None:
        """Return a mistake that the collectors, the siblings or the concat files show, if any."""
        family, exports = exports[0].family, exports[:_MOST_EXPORTS_COMPARED]
        if miss := NearMissFinder(self._fleet, exports).find(self._sample_runs(family.type)):
            return miss
        if siblings := self._fleet.copies.of_family(family).exports:
            return _find_mistyped_tag(exports, siblings) or _find_unset(exports[0], siblings)
        if not family.target or family.target in self._concat_names:
            return None
        if close := self._concat_names.mistyped_as(family.target, 0.85):
            why = f"no node has the concat {family.target}, but one has {close}"
            fix = f"Change the target at {family.location} to {close}."
            return NearMiss(why, fix, edits=(End.EXPORT,))
        return None

    def _find_sample_runs(self, type_: str) -> list[CollectorRun]:
        runs = []
        for of_node in self._fleet.collectors.by_node(type_).values():
            runs += of_node
        return sample_runs(runs)

    @cached_property
    def _concat_names(self) -> KnownNames:
        files = list(self._fleet.concats.all_files)
        return KnownNames({file.title for file in files} | {file.path for file in files})

    def find_unused_collector(self, export: Export) -> NearMiss | None:
        """Return a near miss if a collector seems meant for the export, but runs on no node."""
        # A node that has checked in, and has yet to compile, is no mistake.
        if any(receiver.node for receiver in self._next_run.uncompiled.collecting(export)):
            return None
        # Nor is an export that a running collector has yet to see.
        _, possible = self._fleet.collectors.collecting_nodes(export, {export.node})
        if possible:
            return None
        for collector in self._unused_collectors(export.type, export.node.environment):
            if _is_meant_for(self._fleet, collector, export):
                return _describe_unused_collector(self._fleet, collector)
        return None

    def _find_unused_collectors(self, type_: str, environment: str | None) -> list[Collector]:
        """Return the environment's collectors that run in no environment, longest query first."""
        collectors = self._fleet.manifests.collectors_of(type_)
        running = set()
        for collector in collectors:
            if self._fleet.collectors.runs(collector):
                running.add((collector.short_path, collector.text))
        unused = []
        for collector in collectors:
            is_running = (collector.short_path, collector.text) in running
            if not is_running and self._fleet.manifests.sees(collector, environment):
                unused.append(collector)
        return sorted(unused, key=lambda collector: -len(list(comparisons(collector.query))))


def _is_meant_for(fleet: Fleet, collector: Collector, export: Export) -> bool:
    """Return whether the collector asks for the export, or may and is in the export's module."""
    queries = (collector.query,)
    verdict = match(queries, export)
    if verdict is YES and equality_tests(queries):
        return True
    # A query that is empty or unknown fits anything, so it counts only close to the export.
    modules = (export.location.module, export.type.lower().partition("::")[0])
    return verdict is not NO and fleet.locate.collector(collector).module in modules


def _describe_unused_collector(fleet: Fleet, collector: Collector) -> NearMiss:
    at, container = fleet.locate.collector(collector), collector.container
    if next(fleet.collectors.scopes(collector), None):
        conditions = " and ".join(condition.text for condition in collector.conditions)
        reason = f"`{conditions}` holds on no node"
        fix = f"Make that condition hold on the node that should collect these (see {at})."
    elif container.kind == "node":
        reason = f"no node uses the block {container}"
        fix = "Have the node that should collect these run, or mend the block's name."
    else:
        reason = f"{container} is on no node"
        fix = f"Put {container} on the node that should collect these. Its query is right."
    why = f"the collector at {at} would take them, but {reason}"
    return NearMiss(why, fix, edits=(), related=(at,))


def _find_mistyped_tag(exports: list[Export], siblings: list[Export]) -> NearMiss | None:
    """Return a near miss if an export's tag looks like a typo of a received sibling's."""
    sibling_tags: set[str] = set()
    for sibling in siblings:
        sibling_tags |= sibling.explicit_tags
    known_tags = KnownNames(sibling_tags)
    for export in exports:
        for tag in sorted(export.explicit_tags - sibling_tags):
            if close := known_tags.mistyped_as(tag):
                why = f"\"{export.title}\" is tagged '{tag}', and received siblings '{close}'"
                fix = f"Change the tag '{tag}' to '{close}' (see {export.family.location})."
                return NearMiss(why, fix, edits=(End.EXPORT,))
    return None


def _find_unset(export: Export, siblings: list[Export]) -> NearMiss | None:
    """Return a near miss if the export omits parameters that every received sibling sets."""
    unset = siblings[0].parameters.keys() - export.parameters.keys()
    for sibling in siblings:
        unset &= sibling.parameters.keys()
    if not unset:
        return None
    names = some(sorted(unset))
    why = (
        f"received siblings set {names}, which it leaves at the default; a default is not "
        "stored, so a filter on it matches nothing"
    )
    fix = f"Set {names} in the export at {export.family.location}, even to the default."
    return NearMiss(why, fix, edits=(End.EXPORT,))


CHECK = Check(
    find, compares_answers=True, unexplained=without_uncollected, reports_uncollected=True
)
