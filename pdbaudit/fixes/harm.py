"""Whether a fix does harm, by the rule that judges every change.

The fleet is built as the fix would leave it, and audited with every check. The fix does harm if
`--fail-on loss` would fail that change, or if it leaves an export with no receiver.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property

from pdbaudit.audit.result import Audit, reaches
from pdbaudit.audit.run import audit_fleet
from pdbaudit.changes.effects import predict_made_local
from pdbaudit.changes.findings import FindingShift, shifts
from pdbaudit.changes.fleets import FleetDifference
from pdbaudit.changes.flows import LOSES
from pdbaudit.changes.losses import find_leaked_flows, left_with_nothing
from pdbaudit.changes.simulated_catalogs import SimulatedCatalogs
from pdbaudit.checks import CHECKS
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.common.wording import count, some
from pdbaudit.fixes.remedies import Fix, narrowed_text
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet, build_fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.selection import Selection
from pdbaudit.manifests import Collector, Manifests, parse_collector
from pdbaudit.puppet.resources import CONCAT_FILE


def harm_in(difference: FleetDifference) -> list[str]:
    """Return each reason why a change fails with `--fail-on loss`, as words that follow "would"."""
    if not difference.fails("loss"):
        return []
    harm = [f"stop {stop.node.name} compiling ({stop.reason})" for stop in difference.stops]
    for shift in difference.shifts:
        if shift.is_worse and reaches(shift.finding.severity, "warning"):
            harm.append(_worsening(shift))
    for loss in difference.left_with_nothing:
        harm.append(f"leave {some(loss.nodes)} with nothing ({loss.reason})")
    if difference.wanted_lost:
        harm.append(_ending(difference.wanted_lost))
    return harm


def name_flows(flows: Flows) -> str:
    """Return the first few flows, as in "Host[a] on lb"."""

    def name(number: int) -> str:
        flow = flows[number : number + 1].first
        assert flow.origin and flow.receiver
        return f"{flow.origin.ref} on {flow.receiver.name}"

    return some(range(len(flows)), 2, name)


def _worsening(shift: FindingShift) -> str:
    finding, verb = shift.finding, shift.verb.removesuffix("s")
    nodes = some(certnames(finding.rows.receivers or finding.nodes))
    return f"{verb} the {finding.severity} {finding.check} on {nodes} ({finding.message})"


def _ending(wanted: Flows) -> str:
    flows = count(len(wanted), "flow")
    return f"end {flows} that no error or warning calls a leak ({name_flows(wanted)})"


class FixTrial:
    """Tries fixes on the fleet of an audit."""

    def __init__(self, audit: Audit) -> None:
        self._audit, self._fleet = audit, audit.fleet

    @cached_property
    def _before(self) -> Audit:
        audit = self._audit
        if audit.checks == CHECKS and audit.selected.selection == Selection():
            return audit
        return audit_fleet(audit.next_run, audit.policy)

    @cached_property
    def _leaks(self) -> Flows:
        return find_leaked_flows(self._before)

    def harm_of_each(self, fixes: Sequence[Fix]) -> dict[Fix, str]:
        """Return the fixes that do harm when deployed alone, with the reason.

        A trial costs an audit of the fleet. So fixes that cannot make up for each other are tried
        at once, and are halved only if that shows harm whose cause is not plain.
        """
        harmful, others = {}, []
        for fix in fixes:
            # The fix of what is only info fails this way, and needs no trial to show it.
            if fix.leak.finding.severity == "info" and (wanted := fix.lost.without(self._leaks)):
                harmful[fix] = f"it would {_ending(wanted)}"
            else:
                others.append(fix)
        groups = _unrelated_groups(self._fleet, others)
        while groups:
            group = groups.pop()
            difference = self._difference(group)
            harm = harm_in(difference)
            if len(group) == 1 and harm:
                harmful[group[0]] = f"it would {harm[0]}"
            elif blamed := _leaving_exports_uncollected(difference, group):
                harmful |= blamed
                if rest := [fix for fix in group if fix not in blamed]:
                    groups.append(rest)
            elif harm:
                groups += group[: len(group) // 2], group[len(group) // 2 :]
        return harmful

    def harm_of_all(self, fixes: Sequence[Fix]) -> str:
        """Return the harm that these fixes do once all their steps are deployed, or nothing."""
        difference = self._difference(fixes)
        if harm := harm_in(difference):
            return f"it would {harm[0]}"
        return next(iter(_leaving_exports_uncollected(difference, fixes).values()), "")

    def _difference(self, fixes: Sequence[Fix]) -> FleetDifference:
        fleet, local = self._fleet, []
        for fix in fixes:
            for declared in fix.made_local:
                local += declared.exports
        effect = predict_made_local(fleet, local)
        lost = Flows.joined([effect.rows[LOSES], *(fix.lost for fix in fixes)]).each_once()
        effect = replace(effect, rows=effect.rows | {LOSES: lost})

        simulated = SimulatedCatalogs(fleet, effect, set(), _new_tags(fixes))
        changed = build_fleet(
            simulated.catalogs({}, local),
            _narrowed(fleet.manifests, fixes),
            self_collected=simulated.self_collected,
        )
        after = audit_fleet(NextRun.of(changed), self._audit.policy)
        return FleetDifference(
            description="",
            before=fleet,
            after=changed,
            moves=[(LOSES, lost.where(export=lambda export: export.active))],
            shifts=list(shifts(self._before, after)),
            caveats=[],
            diffs=None,
            leaks=self._leaks,
            left_with_nothing=left_with_nothing(fleet, self._leaks, changed),
        )


def _leaving_exports_uncollected(
    difference: FleetDifference, fixes: Sequence[Fix]
) -> dict[Fix, str]:
    """Return the fixes that leave an export with no receiver, with the reason.

    Where all of a declaration's reach nobody that is only info, though their hosts lose as much.
    """
    fix_of = {}
    for fix in fixes:
        for export in fix.lost.exports:
            fix_of[export.ref, export.node.name] = fix
    blamed = {}
    for shift in difference.shifts:
        if shift.is_worse and shift.finding.check == "uncollected-export":
            for export in shift.finding.rows.exports:
                if cause := fix_of.get((export.ref, export.node.name)):
                    blamed[cause] = shift
    return {fix: f"it would {_worsening(shift)}" for fix, shift in blamed.items()}


def _unrelated_groups(fleet: Fleet, fixes: Sequence[Fix]) -> list[list[Fix]]:
    """Return the fixes in groups, within which no two touch one declaration or one concat."""
    groups: dict[int, list[Fix]] = defaultdict(list)
    first_free: dict[Hashable, int] = defaultdict(int)
    for fix in fixes:
        touched: set[Hashable] = set()
        for export in fix.lost.exports:
            touched.update([export.family], fleet.concats.targets(export))
            for ref in (export.ref, *fleet.exports.expansion_of(export.ref)):
                if ref.type in ("Concat", CONCAT_FILE):
                    touched.add(ref.title)
        number = max((first_free[each] for each in touched), default=0)
        groups[number].append(fix)
        first_free.update(dict.fromkeys(touched, number + 1))
    return list(groups.values())


def _new_tags(fixes: Sequence[Fix]) -> dict[Export, list[str]]:
    tags: dict[Export, list[str]] = defaultdict(list)
    for fix in fixes:
        for export, tagged in fix.candidate.retagged.items() if fix.candidate else ():
            tags[export] += tagged.explicit_tags - export.explicit_tags
    return tags


def _narrowed(manifests: Manifests, fixes: Sequence[Fix]) -> Manifests:
    """Return the manifests with each fix's addition to its collectors."""
    additions: dict[Collector, dict[str, None]] = defaultdict(dict)
    for fix in fixes:
        for collector in fix.narrowed:
            assert fix.candidate
            additions[collector][fix.candidate.query] = None
    narrowed = []
    for old, queries in additions.items():
        new = parse_collector(narrowed_text(old, " and ".join(queries)), replacing=old)
        narrowed.append(replace(new, overrides=old.overrides))
    return manifests.changed(additions, narrowed)
