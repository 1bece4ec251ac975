"""An audit from end to end: read the fleet, run the checks, keep what is to be reported."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from datetime import date

from pdbaudit.audit import blindness
from pdbaudit.audit.acceptance import Acceptance
from pdbaudit.audit.certainty import behind_faults, still_inferred, with_edges_read
from pdbaudit.audit.checking import Results, run_checks
from pdbaudit.audit.consequences import consequences_of, still_waiting, without_consequences
from pdbaudit.audit.coverage import general_gaps, require_known_names
from pdbaudit.audit.loading import load_fleet, needs_for
from pdbaudit.audit.places import Places
from pdbaudit.audit.races import confirmed, unsettled_rows
from pdbaudit.audit.result import Audit
from pdbaudit.checks import BY_NAME, CHECKS
from pdbaudit.checks.findings import Occurrence, findings_of
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.common.errors import UsageError
from pdbaudit.common.wording import did_you_mean
from pdbaudit.fleet.caveats import NotChecked
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flow, Flows
from pdbaudit.fleet.needs import Source
from pdbaudit.fleet.selected import SelectedFleet
from pdbaudit.fleet.selection import Selection
from pdbaudit.manifests import Manifests


def audit_source(
    source: Source,
    checks: Sequence[str],
    selection: Selection,
    policy: Policy,
    manifests: Manifests | None,
    named: Collection[str] = (),
    facts: Collection[str] = (),
    optional_facts: Collection[str] = (),
    code_names: Collection[str] = (),
) -> Audit:
    """Read a source and run the checks on it.

    The facts and the classes in `code_names` are read besides what the checks need. The `facts`
    must exist.
    """
    if not checks:
        raise UsageError("There is no check to run.")
    if unknown := sorted(set(checks).difference(CHECKS)):
        hint = did_you_mean(unknown[0], CHECKS)
        raise UsageError(f"There is no check called '{unknown[0]}'.{hint}")

    def check(fleet: Fleet) -> Results:
        # Both refuse a mistyped name, which should not have to wait for the checks.
        require_known_names(fleet, policy, facts)
        SelectedFleet(fleet, selection)
        return run_checks(NextRun.of(fleet), policy, checks)

    def read(again: bool) -> tuple[SelectedFleet, Results]:
        needs = needs_for(policy, selection, checks, (*facts, *optional_facts))
        needs = replace(needs, again=again, code_names=needs.code_names.union(code_names))
        results = check(load_fleet(source, needs, manifests))
        fleet = results.next_run.fleet
        faults = [fault for fault in results.occurrences if fault.check in checks]
        proven = with_edges_read(fleet, behind_faults(fleet, faults))
        if proven.copies is not fleet.copies:
            results = run_checks(NextRun.of(proven), policy, checks)
        return SelectedFleet(proven, selection), results

    selected, results = read(again=False)
    if suspected := unsettled_rows(results):
        del selected, results
        selected, results = read(again=True)
        results = confirmed(results, suspected, checks)
    audit = _reported(results, selected, policy, checks, named)
    if not audit.fails("warning"):
        blindness.require_sight(audit.blind_spots)
    return audit


def audit_fleet(next_run: NextRun, policy: Policy) -> Audit:
    """Run every check on the whole of a fleet that is loaded already."""
    selected = SelectedFleet(next_run.fleet, Selection())
    return _reported(run_checks(next_run, policy, CHECKS), selected, policy, CHECKS)


def audit_again(audit: Audit, policy: Policy, check: str) -> Audit:
    """One check of the same selection, under a policy that needs no more data."""
    return _reported(run_checks(audit.next_run, policy, [check]), audit.selected, policy, [check])


def _reported(
    results: Results,
    selected: SelectedFleet,
    policy: Policy,
    wanted: Sequence[str],
    named: Collection[str] = (),
) -> Audit:
    fleet, checks = selected.fleet, tuple(filter(wanted.__contains__, CHECKS))
    places = Places(fleet, results.occurrences)
    acceptance = Acceptance(fleet, policy.allow, places, date.today())
    # What is accepted is not going to be fixed, so it must hide nothing.
    causes = [
        acceptance.remainder(each) for each in places.occurrences if BY_NAME[each.check].explains
    ]
    consequences = consequences_of(causes, checks)

    first_ids = _first_id_of_each_cause(places.occurrences)
    shown, accepted, accepted_in_part, unaccepted, withheld = [], [], [], [], set()
    own_ids: dict[str, set[str]] = defaultdict(set)
    for found in places.occurrences:
        if found.check not in checks:
            continue
        fault = without_consequences(found, consequences)
        remainder = acceptance.remainder(fault)
        joins = first_ids.get((fault.check, fault.cause), fault.id)
        if joins != fault.id and remainder.rows:
            # A policy or a state may know it by either id.
            withheld.add(fault.id)
            fault = replace(fault, label=replace(fault.label, id=joins))
            remainder = acceptance.remainder(replace(remainder, label=fault.label))
        own_ids[fault.id] |= {fault.id, found.id}
        unaccepted.append(remainder)
        if (part := _selected(selected, unaccepted[-1])).rows:
            shown.append(part)
            if len(remainder.rows) < len(fault.rows):
                accepted_in_part.append(replace(fault, rows=fault.rows.without(remainder.rows)))
        elif _selected(selected, fault).rows:
            accepted.append(fault)
        else:
            withheld.add(fault.id)

    gaps = [gap for gap in still_waiting(results.unchecked, causes) if _bears_on(selected, gap)]
    # A rule that matches nothing here may match what the selection leaves unread.
    judged = () if selected.selection.narrows_exports else checks
    notices = [*fleet.notices, *acceptance.notices(judged), *(results.notices if judged else ())]
    notices += still_inferred(fleet, shown)
    return Audit(
        fleet=fleet,
        selected=selected,
        policy=policy,
        checks=checks,
        findings=findings_of(shown),
        unchecked=[*general_gaps(fleet, selected, checks), *gaps],
        noted=list(dict.fromkeys(notices)),
        accepted=findings_of(accepted),
        allowed=findings_of(_selected(selected, each) for each in accepted + accepted_in_part),
        accepted_by={id_: acceptance.rules_applied(ids) for id_, ids in own_ids.items()},
        withheld=withheld,
        unaccepted=findings_of(unaccepted),
        next_run=results.next_run,
        blind_spots=blindness.of_audit(selected, policy, checks, named, gaps),
    )


def _first_id_of_each_cause(faults: Sequence[Occurrence]) -> dict[tuple[str, Hashable], str]:
    ids: dict[tuple[str, Hashable], str] = {}
    for fault in faults:
        if fault.cause is not None:
            ids.setdefault((fault.check, fault.cause), fault.id)
    return ids


def _selected(selected: SelectedFleet, fault: Occurrence) -> Occurrence:
    if fault.is_about_a_collector:
        wanted = not selected.selection.narrows_exports or not selected.exports.isdisjoint(
            fault.concerns
        )
        return replace(fault, rows=selected.by_ends(fault.rows) if wanted else Flows.of())
    rows = selected.rows(fault.rows)
    # A node that an export stops is its other end.
    if not rows and any(map(selected.has_receiver, fault.stops)):
        rows = selected.sent(fault.rows)
    if BY_NAME[fault.check].lists_receivers:
        rows = Flows.of(Flow(receiver=node) for node in rows.receivers)
    return replace(fault, rows=rows)


def _bears_on(selected: SelectedFleet, gap: NotChecked) -> bool:
    if gap.exports:
        return not selected.exports.isdisjoint(gap.exports)
    return gap.family is None or gap.family in selected.families
