"""The last two steps of the proof of a fix, which look beyond the collectors that it edits.

Steps 1 to 4, in `proof.py`, show that the edit ends the leak and keeps the other flows.

Step 5, `UnseenCode`. Any class may require a copy, any Hiera value may name one, and a node that
loses such a copy stops compiling. So all that the receivers run and read must have been seen.

Step 6, `HarmCheck`. The fleet is built as the fix would leave it, and audited with every check. The
fix does harm if `--fail-on loss` would fail that change, if it leaves an export uncollected, or if
it takes the fragments from a leaked concat and leaves the concat.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path

from pdbaudit.audit.loading import load_fleet
from pdbaudit.audit.result import Audit, reaches
from pdbaudit.audit.run import audit_fleet
from pdbaudit.changes.difference import FleetDifference, compare_fleets
from pdbaudit.changes.findings import FindingShift
from pdbaudit.changes.losses import find_leaked_flows
from pdbaudit.changes.prediction import predict_made_local
from pdbaudit.changes.sharing import LOSES
from pdbaudit.changes.simulated_fleet import AppliedChange, build_changed_fleet
from pdbaudit.checks import BY_NAME, CHECKS
from pdbaudit.checks.contract import RowKind
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import count, some
from pdbaudit.fixes.edits import narrowed_on_one_line
from pdbaudit.fixes.proof import Fix
from pdbaudit.fleet.call_chains import variables_of
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.declared import ResourcesByNode
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.selection import Needs, Selection, Source
from pdbaudit.manifests import Collector, Manifests, parse_collector
from pdbaudit.manifests.hiera import DataFile, read_data_files
from pdbaudit.puppet.resources import CONCAT_FILE, FRAGMENT, refs_to

# Puppet makes the first two classes itself, and what concat declares is known without its code.
_NEED_NO_MANIFEST = {"main", "settings", "concat", FRAGMENT.lower()}
_CONCAT_TYPES = ("Concat", CONCAT_FILE)


class UnseenCode:
    """Finds code and Hiera data that may need a lost copy without the manifests showing it."""

    def __init__(self, fleet: Fleet, source: Source) -> None:
        self._fleet, self._source, self._manifests = fleet, source, fleet.manifests
        self._data_files = cache(self._read_data_files)
        self._unreadable_manifests = cache(self._find_unreadable_manifests)
        self._unseen_on = cache(self._find_unseen_on)

    def why_not_proven(self, lost: Flows) -> str:
        """Return why the end of these flows cannot be proven harmless, or ""."""
        for node in lost.receivers:
            if reason := self._unseen_on(node):
                return reason
        for type_ in sorted({export.type for export in lost.exports}):
            if files := self._manifests.references.unreadable(type_):
                return f"{some(files)} cannot be read, and may name a copy that would be lost"
        if data := self._data_naming_a_copy(lost):
            return (
                f"Hiera data in {some(data)} names a copy, which a node may require and would lose"
            )
        return ""

    def _find_unseen_on(self, node: Node) -> str:
        """Say what a node runs or reads that is missing or unreadable, or return ""."""
        for name, problem in self._unreadable_manifests(node.environment):
            if not name or node in self._fleet.instances.of(name):
                return f"{node.name} runs code that cannot be read ({problem})"
        if missing := self._missing_code.get(node.name):
            return (
                f"{node.name} runs {some(missing)}, which no manifest defines, and which may need "
                "a copy that would be lost. Add the missing modules with --manifests"
            )
        if not self._manifests.has_main_manifest(node.environment) and self._node_blocks[node]:
            return f"{node.name} runs a node block, and --manifests has no main manifest"
        for file in self._data_files(node.environment):
            if file.problem and self._may_read(node, file):
                return (
                    f"Hiera's {self._short_path(file, node)} cannot be read ({file.problem}), and "
                    f"the data of {node.name} may name a copy that would be lost"
                )
        return ""

    @cached_property
    def _node_blocks(self) -> ResourcesByNode:
        return self._fleet.declared.by_node(["Node"])

    def _find_unreadable_manifests(self, environment: str | None) -> list[tuple[str, str]]:
        """Return the class in each unreadable manifest ("" if all nodes run it) and the problem."""
        warnings = self._manifests.unreadable_in([environment], self._fleet.catalogs.code_names)
        return [(self._manifests.code_name_of(warning), str(warning)) for warning in warnings]

    @cached_property
    def _missing_code(self) -> dict[str, list[str]]:
        """By certname, the classes and defines that a node runs and no manifest defines."""
        fleet, manifests = self._fleet, self._manifests
        classes = {resource.ref.code_name for resource in fleet.declared.of_type("Class")}
        known_code = {*classes, *fleet.catalogs.classes_on_server, *manifests.uninstalled_modules()}
        environments = {node.environment for node in fleet.nodes if node.audited}
        names = []
        for name in sorted(fleet.catalogs.code_names - _NEED_NO_MANIFEST):
            # Any other name may be a native type's, which has no manifest.
            is_code = name in known_code or "::" in name
            if is_code and not all(manifests.defines(env, name) for env in environments):
                names.append(name)
        if names and fleet.catalogs.classes_on_server:
            # So far the server was asked only who runs the classes that the audit needed.
            no_copies = Selection(types=("Class",))  # Nobody exports a Class, so none are read.
            needs = Needs(no_copies, code_names=frozenset(names), fragments=False)
            fleet = load_fleet(self._source, needs)

        missing = defaultdict(list)
        for name in names:
            for node in fleet.instances.of(name):
                if not manifests.defines(node.environment, name):
                    missing[node.name].append(name)
        return missing

    def _read_data_files(self, environment: str | None) -> list[DataFile]:
        """Return the Hiera files, of all three layers, that name a resource or cannot be read."""
        autoloader = self._manifests.autoloader(environment)
        folders = [repository.home for repository in autoloader.repositories]
        in_use = {name.partition("::")[0] for name in self._fleet.catalogs.code_names}
        modules = [module.home for name, module in autoloader.modules.items() if name in in_use]
        # The environment comes first, and a code directory after it.
        own = folders[0] if folders else Path()
        code_directory = own.parent.parent if own.parent.name == "environments" else own
        files = []
        for folder in dict.fromkeys(folders + modules):
            files += read_data_files(folder, own, code_directory)
        return files

    def _short_path(self, file: DataFile, node: Node) -> str:
        """Return a file's path from the node's environment down, if it is in it."""
        for repository in self._manifests.autoloader(node.environment).repositories:
            if file.path.is_relative_to(repository.home):
                return str(file.path.relative_to(repository.home))
        return str(file.path)

    def _may_read(self, node: Node, file: DataFile) -> bool:
        return not file.level or file.level.may_name(file.path, variables_of(self._fleet, node))

    def _data_naming_a_copy(self, lost: Flows) -> list[str]:
        """Return the Hiera files that name a copy, and are read by a node that loses that copy."""
        paths = set()
        environments = lost.receiver.mapped(lambda node: node.environment or "")
        for _, flows in lost.grouped(environments):
            for file in self._data_files(flows.receivers[0].environment):
                for node in flows.where(export=partial(self._names_export, file)).receivers:
                    if self._may_read(node, file):
                        paths.add(self._short_path(file, node))
                        break
        return sorted(paths)

    def _names_export(self, file: DataFile, export: Export) -> bool:
        """Tell whether a file names an export, or something that the export declares."""
        for ref in refs_to(export).union(self._fleet.exports.expansion_of(export.ref)):
            for type_, title in file.references:
                if type_ != ref.type.lower():
                    continue
                if title == ref.title or (not isinstance(title, str) and title.could_be(ref.title)):
                    return True
        return False


class HarmCheck:
    """Simulates fixes on the fleet of an audit, and audits the result."""

    def __init__(self, audit: Audit) -> None:
        self._audit, self._fleet = audit, audit.fleet

    def harm_of_all(self, fixes: Sequence[Fix]) -> str:
        """Return the harm that these fixes do together, with all their steps deployed, or ""."""
        if emptied := self._describe_emptied_concats(fixes):
            return emptied
        difference = self._simulate(fixes)
        if harm := describe_harm(difference):
            return f"it would {harm[0]}"
        return next(iter(_blame_uncollected_exports(difference, fixes).values()), "")

    def harm_of_each(self, fixes: Sequence[Fix]) -> dict[Fix, str]:
        """Return the fixes that do harm when deployed alone, each with the reason.

        A simulation costs an audit of the fleet. So fixes that cannot make up for each other are
        simulated together, and a group is halved only if it does harm whose cause is not plain.
        """
        harmful, to_simulate = {}, []
        for fix in fixes:
            # The flows of a finding that is only info are wanted. That needs no simulation.
            if fix.leak.finding.severity == "info" and (wanted := fix.lost.without(self._leaked)):
                harmful[fix] = f"it would {_describe_loss(wanted)}"
            elif emptied := self._describe_emptied_concats([fix]):
                harmful[fix] = emptied
            else:
                to_simulate.append(fix)

        groups = _group_unrelated(self._fleet, to_simulate)
        while groups:
            group = groups.pop()
            difference = self._simulate(group)
            harm = describe_harm(difference)
            if len(group) == 1 and harm:
                harmful[group[0]] = f"it would {harm[0]}"
            elif blamed := _blame_uncollected_exports(difference, group):
                harmful |= blamed
                if rest := [fix for fix in group if fix not in blamed]:
                    groups.append(rest)
            elif harm:
                groups += group[: len(group) // 2], group[len(group) // 2 :]
        return harmful

    def find_partners(self, harmful: Iterable[Fix]) -> dict[Fix, list[Fix]]:
        """Return, for each fix that is harmless together with some of the others, those others.

        The fix for a concat and the fix for its fragments are such partners.
        """
        by_touched = defaultdict(list)
        for fix in harmful:
            if fix.leak.finding.severity != "info":
                for touched in _touched_by(self._fleet, fix):
                    by_touched[touched].append(fix)
        partners = {}
        for group in dict.fromkeys(tuple(fixes) for fixes in by_touched.values()):
            if len(group) > 1 and not self.harm_of_all(group):
                for fix in group:
                    partners[fix] = [other for other in group if other is not fix]
        return partners

    def _describe_emptied_concats(self, fixes: Sequence[Fix]) -> str:
        """Say which leaked concat would stay on a node that loses fragments of it, or return ""."""
        lost = Flows.joined(fix.lost for fix in fixes)
        staying = self._leaked_concats.without(lost)
        concats = grouped(staying.exports, lambda concat: concat.title)
        for fragment in lost.exports:
            for target in self._fleet.concats.targets(fragment):
                for concat in concats.get(target, ()):
                    losers = set(lost.of_export(fragment).receivers)
                    if nodes := certnames(losers.intersection(staying.of_export(concat).receivers)):
                        return f"it would leave {concat.ref} on {some(nodes)} without its fragments"
        return ""

    @cached_property
    def _before(self) -> Audit:
        """Today's audit, with every check and no selection."""
        audit = self._audit
        if audit.checks == CHECKS and audit.selected.selection == Selection():
            return audit
        return audit_fleet(audit.next_run, audit.policy)

    @cached_property
    def _leaked(self) -> Flows:
        return find_leaked_flows(self._before)

    @cached_property
    def _leaked_concats(self) -> Flows:
        return self._leaked.where(export=lambda export: export.type in _CONCAT_TYPES)

    def _simulate(self, fixes: Sequence[Fix]) -> FleetDifference:
        """Return the difference between today's fleet and the fleet with these fixes."""
        fleet, local_exports = self._fleet, []
        new_tags: dict[Export, list[str]] = defaultdict(list)
        for fix in fixes:
            local_exports += fix.local_exports
            for export, tagged in fix.candidate.retagged.items():
                new_tags[export] += tagged.explicit_tags - export.explicit_tags
        flows = predict_made_local(fleet, local_exports, [fix.lost for fix in fixes])
        manifests = _with_narrowed_collectors(fleet.manifests, fixes)
        change = AppliedChange(flows, manifests, made_local=local_exports, new_tags=new_tags)
        after = audit_fleet(NextRun.of(build_changed_fleet(fleet, change)), self._audit.policy)
        lost = flows.moves[LOSES].where(export=lambda export: export.active)
        return compare_fleets("", self._before, after, with_diffs=False, predicted=[(LOSES, lost)])


def _with_narrowed_collectors(manifests: Manifests, fixes: Sequence[Fix]) -> Manifests:
    additions: dict[Collector, list[str]] = defaultdict(list)
    for fix in fixes:
        for collector in fix.narrowed:
            additions[collector].append(fix.candidate.query)
    narrowed = []
    for old, queries in additions.items():
        text = narrowed_on_one_line(old, " and ".join(dict.fromkeys(queries)))
        narrowed.append(replace(parse_collector(text, replacing=old), overrides=old.overrides))
    return manifests.changed(additions, narrowed)


def _group_unrelated(fleet: Fleet, fixes: Sequence[Fix]) -> list[list[Fix]]:
    """Return the fixes in groups, within which no two touch one family or one concat."""
    groups: dict[int, list[Fix]] = defaultdict(list)
    first_free_group: dict[Hashable, int] = defaultdict(int)
    for fix in fixes:
        touched = _touched_by(fleet, fix)
        number = max((first_free_group[key] for key in touched), default=0)
        groups[number].append(fix)
        first_free_group.update(dict.fromkeys(touched, number + 1))
    return list(groups.values())


def _touched_by(fleet: Fleet, fix: Fix) -> set[Hashable]:
    """Return the families whose flows a fix ends, and the concats that they are or write to."""
    touched: set[Hashable] = set()
    for export in fix.lost.exports:
        touched.update([export.family], fleet.concats.targets(export))
        for ref in (export.ref, *fleet.exports.expansion_of(export.ref)):
            if ref.type in _CONCAT_TYPES:
                touched.add(ref.title)
    return touched


def _blame_uncollected_exports(difference: FleetDifference, fixes: Sequence[Fix]) -> dict[Fix, str]:
    """Return the fixes that leave an export with no receiver, each with the reason.

    That is harm even where the new finding is only info, and so would not fail another change.
    """
    fix_of = {}
    for fix in fixes:
        for export in fix.lost.exports:
            fix_of[export.ref, export.node.name] = fix
    blamed = {}
    for shift in difference.shifts:
        if shift.is_worse and BY_NAME[shift.finding.check].rows is RowKind.UNCOLLECTED:
            for export in shift.finding.rows.exports:
                if cause := fix_of.get((export.ref, export.node.name)):
                    blamed[cause] = shift
    return {fix: f"it would {_describe_worsening(shift)}" for fix, shift in blamed.items()}


def describe_harm(difference: FleetDifference) -> list[str]:
    """Return each reason why a change fails with `--fail-on loss`, as words that follow "would"."""
    if not difference.fails("loss"):
        return []
    harm = [f"stop {stop.node.name} compiling ({stop.reason})" for stop in difference.stops]
    for shift in difference.shifts:
        if shift.is_worse and reaches(shift.finding.severity, "warning"):
            harm.append(_describe_worsening(shift))
    for loss in difference.left_with_nothing:
        harm.append(f"leave {some(loss.nodes)} with nothing ({loss.reason})")
    if difference.wanted_lost:
        wanted = difference.wanted_lost
        harm.append(f"{_describe_loss(wanted)} ({name_flows(wanted)})")
    return harm


def _describe_worsening(shift: FindingShift) -> str:
    finding, verb = shift.finding, shift.verb.removesuffix("s")
    nodes = some(certnames(finding.rows.receivers or finding.nodes))
    return f"{verb} the {finding.severity} {finding.check} on {nodes} ({finding.message})"


def _describe_loss(wanted: Flows) -> str:
    return f"end {count(len(wanted), 'flow')} that no error or warning calls a leak"


def name_flows(flows: Flows) -> str:
    """Return the first few flows, as in "Host[a] on lb"."""

    def name(number: int) -> str:
        flow = flows[number : number + 1].first
        assert flow.origin and flow.receiver
        return f"{flow.origin.ref} on {flow.receiver.name}"

    return some(range(len(flows)), 2, name)
