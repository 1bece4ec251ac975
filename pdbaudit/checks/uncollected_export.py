"""Nobody takes an export that is meant to be collected.

Severity: warning. A family that no collector seems meant for is info, since
another program may read it.

## Evidence

No node holds a copy, no query returns it, and its own node does not collect it.
Other exports of its line (its siblings) are received, and no collector matches
this one, or its tags differ from theirs, or their receivers have all compiled
after it was exported. If none of that holds yet, it is listed as not checked.
The near miss is suggested, such as a mistyped tag.

A family that nobody collects is a warning if a collector would match it but
runs on no node, or if it lacks the tag or parameter that gets similar exports
collected. With `--manifests`, so is a resource that has lost its `@@`.

It is info if each receiver takes one of a node's variants, such as a public or
a private address, and none needs this one. Exports with `ensure => absent` are
left out. So is that of a cluster's only member, which collects all but its own.

## Before

    @@concat::fragment { "server ${host}": tag => 'shpo', ... }
    Concat::Fragment <<| tag == 'shop' |>>

## After

    @@concat::fragment { "server ${host}": tag => 'shop', ... }

## What it cannot see

A lost `@@` on a native type with no `tag`, outside a class or under a
condition. Whether another program reads the export: without manifests,
`puppetdb_query` is such a program. Without `--compile`, an export that a
function or a template may read is listed as not checked.
"""

from collections import defaultdict
from dataclasses import replace
from functools import cache, cached_property

from pdbaudit.checks.contract import (
    Check,
    CheckInputs,
    Results,
    RowKind,
    lowered,
    without_uncollected,
)
from pdbaudit.checks.findings import Occurrence, Severity
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.checks.shared.lost_exports import find_lost_exports
from pdbaudit.checks.shared.uncollected import (
    AskedValues,
    NearMiss,
    NearMissFinder,
    destination_of,
    equality_tests,
    find_uncollected,
    find_unused_variants,
    is_read_instead,
    sample_runs,
)
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import NO, YES
from pdbaudit.common.wording import KnownNames, is_typo, some
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.collectors import CollectorRun
from pdbaudit.fleet.export_index import match
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.not_checked import NotChecked, may_be_read_unseen
from pdbaudit.manifests import Collector
from pdbaudit.puppet.matching import comparisons
from pdbaudit.puppet.resources import may_wrap

# A target for each host makes thousands of families, and looking for near misses is slow.
_MOST_FAMILIES_EXPLAINED = 50
_MOST_EXPORTS_COMPARED = 20


def find(inputs: CheckInputs) -> Results:
    fleet, next_run = inputs.fleet, inputs.next_run
    causes, families_without_receivers = _CauseFinder(next_run), 0
    queried = fleet.queries.flows
    uncollected = [e for e in find_uncollected(fleet) if not is_read_instead(fleet, e)]
    variants = find_unused_variants(fleet, uncollected)
    by_family = grouped(uncollected, lambda export: (export.family, export in variants))
    for (family, is_variant), exports in by_family.items():
        if readers := fleet.queries.unseen_readers(exports[0]):
            yield may_be_read_unseen(readers, family, certnames(e.node for e in exports))
        elif is_variant:
            why = f"{exports[0]} is not asked for, but another export of that node is"
            occurrence = _describe(fleet, exports, f"Some {family}", why, None)
            occurrence = replace(occurrence, fix="Nothing needs to change.", edits=())
            yield lowered(occurrence, "each receiver takes one variant, and none needs this one")
        elif flows := fleet.copies.of_family(family):
            yield from _compare_with_siblings(next_run, causes, exports, flows)
        elif read := [e for e in fleet.exports.of_family(family) if e in queried.export.groups]:
            at = queried.of_export(read[0]).first.collected_at.location
            why = f"the puppetdb_query at {at} returns its siblings, not it"
            miss = _find_mistyped_tag(exports, read)
            yield _describe(fleet, exports, f"Some {family}", why, miss)
        else:
            families_without_receivers += 1
            miss = None
            if families_without_receivers <= _MOST_FAMILIES_EXPLAINED:
                miss = causes.find_near_miss(exports)
            # A near miss alone is only a hint. It takes a `cause` to make this a warning.
            cause = None if miss else causes.find_unused_collector(exports[0])
            cause = cause or causes.find_difference_from_other_declarations(exports)
            why = "no node holds any of this family"
            severity: Severity = "warning" if cause else "info"
            yield _describe(fleet, exports, family.heading, why, cause or miss, severity)
    yield from find_lost_exports(fleet)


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
    unmatched = _find_unmatched(fleet, exports, sibling_flows)

    if lost := sorted(skipped | mistagged | unmatched):
        if lost[0] in unmatched:
            why = "is matched by no collector, though its siblings are"
        elif lost[0] in skipped:
            why = "was left by every receiver of its siblings, though all have compiled since"
        else:
            why = "is tagged like none of the siblings that are received"
        miss = causes.find_near_miss(lost)
        yield _describe(fleet, lost, f"Some {family}", f"{lost[0]} {why}", miss)
    if waiting := sorted(set(exports).difference(lost)):
        yield NotChecked(
            "receivers-due",
            "not every receiver has compiled since they exported",
            nodes=certnames(export.node for export in waiting),
            family=family,
            exports=tuple(waiting),
            routine=True,
        )


def _find_unmatched(fleet: Fleet, exports: list[Export], sibling_flows: Flows) -> set[Export]:
    """Return the exports that no collector matches, if the manifests show those of the siblings."""
    unmatched = set()
    if all(at.collector for at in sibling_flows.collected_at.distinct):
        for export in exports:
            _, possible = fleet.collectors.collecting_nodes(export, {export.node})
            if not possible:
                unmatched.add(export)
    return unmatched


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
    fleet: Fleet,
    exports: list[Export],
    subject: str,
    why: str,
    miss: NearMiss | None,
    severity: Severity = "warning",
) -> Occurrence:
    """Return the occurrence for some exports of one family, with the message's `subject`."""
    family = exports[0].family
    if fleet.copies.of_type(family.type) or fleet.collectors.by_node(family.type):
        fix = f"Make the export at {family.location} match the collector that is meant to take it."
    else:
        fix = f"Collect {family.type} on the node that needs the exports of {family.location}."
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
        self._asked_for = AskedValues(self._fleet)
        self._collected = cache(self._group_collected)
        self._sample_runs = cache(self._find_sample_runs)
        self._unused_collectors = cache(self._find_unused_collectors)

    def find_near_miss(self, exports: list[Export]) -> NearMiss | None:
        """Return a mistake that the collectors, the siblings or the concat files show, if any."""
        family, exports = exports[0].family, exports[:_MOST_EXPORTS_COMPARED]
        finder = NearMissFinder(self._fleet, exports, self._asked_for)
        if miss := finder.find(self._sample_runs(family.type)):
            return miss
        if siblings := self._fleet.copies.of_family(family).exports:
            miss = _find_mistyped_tag(exports, siblings)
            miss = miss or _find_missing_tag(self._next_run, exports[0], siblings)
            tested = self._tested_fields(family.type) or set(siblings[0].parameters)
            return miss or _find_unset(exports[0], siblings, tested)
        if not family.target or family.target in self._concat_names:
            return None
        if close := self._concat_names.mistyped_as(family.target, 0.85):
            why = f"no node has the concat {family.target}, but one has {close}"
            fix = f"Change the target at {family.location} to {close}."
            return NearMiss(why, fix)
        return None

    def find_difference_from_other_declarations(self, exports: list[Export]) -> NearMiss | None:
        """Return the tag or parameter that these exports lack, and other lines' exports have."""
        fleet, export = self._fleet, exports[0]
        collected, place = self._collected(export.type), self._place_of(export)
        siblings = collected.get((*place, export.family.declared_in))
        # The exports of a type such as Exec or Host serve many ends, so those of other classes
        # show only a mistyped tag, and not a missing one.
        has_one_use = may_wrap(export.type) or export.type.startswith("Nagios_")
        are_alike = siblings or has_one_use or destination_of(export)
        siblings = siblings or collected.get((*place, None))
        if not siblings:
            return None
        is_skipped = all(node.compiled_after(export.node) for node in siblings.receivers)
        if not (is_skipped or _find_unmatched(fleet, [export], siblings)):
            return None
        miss = _find_mistyped_tag([export], siblings.exports, is_strict=True)
        if miss or not are_alike:
            return miss
        tested = self._tested_fields(export.type) - {"tag"}
        miss = _find_missing_tag(self._next_run, export, siblings.exports)
        return miss or _find_unset(export, siblings.exports, tested)

    def _tested_fields(self, type_: str) -> set[str]:
        """Return the attributes that the collectors of a type are known to compare."""
        tested: set[str] = set()
        for run in self._sample_runs(type_):
            tested.update(test.field for test in equality_tests(run.queries))
        return tested

    def _place_of(self, export: Export) -> tuple[str | None, str]:
        """Return the export's environment and its folder or target, without any host's name."""
        pattern = self._fleet.exports.target_patterns.get(export.family.key, "*")
        return export.node.environment, destination_of(export) if pattern == "*" else pattern

    def _group_collected(self, type_: str) -> dict[tuple[str | None, ...], Flows]:
        """Return a type's flows by `_place_of` their export, and its class or None for any."""
        flows, groups = self._fleet.copies.of_type(type_), defaultdict(list)
        for export in flows.exports:
            for declared_in in (export.family.declared_in, None):
                groups[*self._place_of(export), declared_in].append(export)
        return {key: self._fleet.copies.of_exports(exports) for key, exports in groups.items()}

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
        fix = f"Give the block at {at} the name of the node that should collect these."
    else:
        reason = f"{container} is on no node"
        fix = f"Put {container} on the node that should collect these. Its query is right."
    why = f"the collector at {at} would take them, but {reason}"
    return NearMiss(why, fix, edits=(), related=(at,))


def _find_mistyped_tag(
    exports: list[Export], siblings: list[Export], is_strict: bool = False
) -> NearMiss | None:
    """Return a near miss if an export's tag looks like a typo of a received sibling's.

    `is_strict` is for the siblings of another declaration, which may well have another tag.
    """
    sibling_tags: set[str] = set()
    for sibling in siblings:
        sibling_tags |= sibling.explicit_tags
    known_tags = KnownNames(sibling_tags)
    for export in exports:
        for tag in sorted(export.explicit_tags - sibling_tags):
            close = known_tags.mistyped_as(tag, 0.85 if is_strict else 0.7)
            if close and (not is_strict or _is_only_a_slip(tag, close)):
                why = f"\"{export.title}\" is tagged '{tag}', and received siblings '{close}'"
                fix = f"Change the tag '{tag}' to '{close}' (see {export.family.location})."
                return NearMiss(why, fix)
    return None


def _is_only_a_slip(tag: str, close: str) -> bool:
    """Return whether a tag is no name in its own right, as `unwatched` or `backup_west` is."""
    is_longer_word = close in tag and len(tag) > len(close) + 1
    return not is_longer_word and is_typo(tag, close, 0.8)


def _find_missing_tag(next_run: NextRun, export: Export, siblings: list[Export]) -> NearMiss | None:
    """Return a near miss if the export has fewer tags than each received sibling."""
    own = _selecting_tags(next_run, export)
    tags_of_each = [_selecting_tags(next_run, sibling) for sibling in siblings]
    if any(len(tags) <= len(own) for tags in tags_of_each):
        return None
    # A tag may differ from node to node, so a sibling on the same node is the best example.
    example = next((sibling for sibling in siblings if sibling.node is export.node), siblings[0])
    missing = frozenset.intersection(*tags_of_each) - own
    tags = some(f"'{tag}'" for tag in sorted(missing or _selecting_tags(next_run, example) - own))
    why = f"it lacks the tag {tags} of the siblings that are collected, such as {example.ref}"
    fix = f"Add the tag {tags} to the export at {export.family.location}."
    return NearMiss(why, fix, related=(example.location,))


def _find_unset(export: Export, siblings: list[Export], among: set[str]) -> NearMiss | None:
    """Return a near miss if the export omits some of these parameters, and no sibling does."""
    unset = among - export.parameters.keys()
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
    return NearMiss(why, fix)


CHECK = Check(
    find,
    RowKind.UNCOLLECTED,
    compares_answers=True,
    unexplained=without_uncollected,
    cured_by_a_value=True,
)
