"""An audit from start to end. `run_audit` takes four steps:

1. Load: read the catalogs that the checks need, and trace each collected resource to its export.
2. Check: run each check. It yields an Occurrence for each place where something is wrong.
3. Accept: take away the rows that another finding explains, or that an [[allow]] rule covers.
4. Select: keep the rows that --tag, --node and the like ask for, and group them into findings.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from pdbaudit.audit import rechecks
from pdbaudit.audit.acceptance import Acceptance
from pdbaudit.audit.coverage import find_not_checked
from pdbaudit.audit.loading import load_fleet, needs_for
from pdbaudit.audit.policy_file import require_known_names
from pdbaudit.audit.result import Audit
from pdbaudit.checks import BY_NAME, CHECKS, run_checks
from pdbaudit.checks.contract import CheckResults, Consequences, RowKind
from pdbaudit.checks.findings import Occurrence, findings_of
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.common.errors import UsageError
from pdbaudit.common.wording import did_you_mean
from pdbaudit.fleet.fleet import SelectedFleet
from pdbaudit.fleet.flows import Flow, Flows
from pdbaudit.fleet.not_checked import require_complete
from pdbaudit.fleet.selection import Needs, Selection, Source
from pdbaudit.manifests import Manifests


def run_audit(
    source: Source,
    checks: Sequence[str],
    selection: Selection,
    policy: Policy,
    manifests: Manifests | None,
    *,
    checks_are_named: bool = False,
    facts: Collection[str] = (),
    optional_facts: Collection[str] = (),
    code_names: Collection[str] = (),
) -> Audit:
    """Read a source and audit it. Raise CannotAuditError rather than return a false "clean".

    `checks_are_named` means that the user asked for each check, so each must have something to
    test. The other keywords name facts and classes to read besides what the checks need.
    """
    if not checks:
        raise UsageError("There is no check to run.")
    if unknown := sorted(set(checks).difference(CHECKS)):
        hint = did_you_mean(unknown[0], CHECKS)
        raise UsageError(f"There is no check called '{unknown[0]}'.{hint}")
    needs = needs_for(policy, selection, checks, (*facts, *optional_facts))
    needs = replace(needs, code_names=needs.code_names.union(code_names))

    def load_and_check(needs: Needs) -> tuple[SelectedFleet, CheckResults]:
        fleet = load_fleet(source, needs, manifests)
        # Both of these refuse a mistyped name, which should not have to wait for the checks.
        require_known_names(fleet, policy, facts)
        SelectedFleet(fleet, selection)
        results = run_checks(NextRun.of(fleet), policy, checks)
        fleet, results = rechecks.confirm_collecting_classes(fleet, results, policy, checks)
        return SelectedFleet(fleet, selection), results

    selected, results = load_and_check(needs)
    if rechecks.has_suspect_rows(results):
        seen_first = rechecks.rows_to_confirm(results)
        del selected, results  # Two fleets need not be in memory at once.
        selected, results = load_and_check(replace(needs, again=True))
        results = rechecks.without_new_suspects(results, seen_first)

    audit = accept_and_select(results, selected, policy, checks, checks_are_named)
    if not audit.fails("warning"):
        require_complete(audit.not_checked)
    return audit


def audit_fleet(next_run: NextRun, policy: Policy) -> Audit:
    """Run every check on the whole of a fleet that is already loaded."""
    everything = SelectedFleet(next_run.fleet, Selection())
    return accept_and_select(run_checks(next_run, policy, CHECKS), everything, policy, CHECKS)


class _Judged(NamedTuple):
    """An occurrence before and after the policy's [[allow]] rules are applied to it."""

    whole: Occurrence  # with all the rows that no other finding explains
    unaccepted: Occurrence  # with those of them that no rule covers, which may be none
    original_id: str  # its id before it joined another finding about the same mistake


def accept_and_select(
    results: CheckResults,
    selected: SelectedFleet,
    policy: Policy,
    checks: Sequence[str],
    checks_are_named: bool = False,
) -> Audit:
    """Make an Audit of what the checks found. These are steps 3 and 4."""
    fleet = selected.fleet
    checks = tuple(name for name in CHECKS if name in checks)
    acceptance = Acceptance(fleet, policy.allow)
    occurrences = [acceptance.ids.completed(occurrence) for occurrence in results.occurrences]
    causes = _find_shown_causes(occurrences, acceptance, selected)
    judged = _accept(occurrences, _consequences_of(causes), acceptance)

    shown, accepted, accepted_in_part = [], [], []
    withheld: set[str] = set()  # ids that are not shown, though their fault has not ended
    known_as: dict[str, set[str]] = defaultdict(set)  # the ids by which a rule may name a finding
    for whole, unaccepted, original_id in judged:
        known_as[whole.id] |= {whole.own_id, original_id}
        if original_id != whole.own_id:  # It is shown as a part of another finding.
            withheld.add(original_id)
        to_show = _select(selected, unaccepted)
        if to_show.rows:
            shown.append(to_show)
            if len(unaccepted.rows) < len(whole.rows):
                accepted_in_part.append(replace(whole, rows=whole.rows.without(unaccepted.rows)))
        elif _select(selected, whole).rows:
            accepted.append(whole)
        else:
            withheld.update((whole.id, whole.own_id, whole.label.joint_id or whole.id))

    if selected.selection.narrows_exports:
        # A rule that matches nothing here may match exports that the selection left unread.
        notices = [*fleet.notices, *acceptance.notices(checks=())]
    else:
        notices = [*fleet.notices, *acceptance.notices(checks), *results.notices]
    notices += rechecks.notices_of_inferred(fleet, rechecks.inferred_in(fleet, shown))
    return Audit(
        fleet=fleet,
        selected=selected,
        next_run=results.next_run,
        policy=policy,
        checks=checks,
        findings=findings_of(shown),
        not_checked=find_not_checked(
            selected, policy, checks, checks_are_named, results.not_checked, causes
        ),
        noted=list(dict.fromkeys(notices)),
        accepted=findings_of(accepted),
        allowed=findings_of(_select(selected, part) for part in accepted + accepted_in_part),
        accepted_by={id_: acceptance.rules_applied(ids) for id_, ids in known_as.items()},
        unaccepted=findings_of(item.unaccepted for item in judged),
        withheld=withheld,
    )


def _find_shown_causes(
    occurrences: list[Occurrence], acceptance: Acceptance, selected: SelectedFleet
) -> list[Occurrence]:
    """Return the occurrences that stand for their effects, as a duplicate does for a stale node.

    One that is accepted, or is not selected, is not shown, and so must hide nothing.
    """
    causes = []
    for occurrence in occurrences:
        if BY_NAME[occurrence.check].explains:
            unaccepted = acceptance.remainder(occurrence)
            if _select(selected, unaccepted).rows:
                causes.append(unaccepted)
    return causes


def _consequences_of(causes: list[Occurrence]) -> Consequences:
    """Return all that follows from the causes, such as the nodes that they stop compiling."""
    consequences = Consequences()
    for cause in causes:
        if explains := BY_NAME[cause.check].explains:
            consequences.add(explains(cause))
    return consequences


def _accept(
    occurrences: list[Occurrence], consequences: Consequences, acceptance: Acceptance
) -> list[_Judged]:
    """Apply the [[allow]] rules to the occurrences, and join those that have one `same_mistake`."""
    judged = []
    first_ids: dict[tuple[str, Hashable], str] = {}
    for occurrence in occurrences:
        whole = occurrence
        if unexplained := BY_NAME[occurrence.check].unexplained:
            whole = replace(occurrence, rows=unexplained(occurrence, consequences))
        unaccepted = acceptance.remainder(whole)
        if whole.same_mistake is not None:
            first_id = first_ids.setdefault((whole.check, whole.same_mistake), whole.id)
            if first_id != whole.id and unaccepted.rows:
                whole = replace(whole, label=replace(whole.label, id=first_id))
                # A rule may name it by either id, so the rules are applied again.
                unaccepted = acceptance.remainder(replace(unaccepted, label=whole.label))
        judged.append(_Judged(whole, unaccepted, occurrence.id))
    return _with_joint_ids(judged)


def _with_joint_ids(judged: list[_Judged]) -> list[_Judged]:
    """Return the occurrences, with the joint id as their id wherever that groups them otherwise.

    A silent node that exports from three classes is then one finding. If it exports from only one,
    and no other node there is silent, the joint id would add nothing, and the plain id stays.
    """
    pairs = {(item.whole.id, item.whole.label.joint_id) for item in judged if item.whole.rows}
    causes_of_id = Counter(id_ for id_, _ in pairs)
    ids_of_cause = Counter(joint_id for _, joint_id in pairs)
    joined = []
    for whole, unaccepted, original_id in judged:
        label = whole.label
        if label.joint_id and (causes_of_id[label.id] > 1 or ids_of_cause[label.joint_id] > 1):
            label = replace(label, id=label.joint_id, own_id=label.id)
            whole, unaccepted = replace(whole, label=label), replace(unaccepted, label=label)
        joined.append(_Judged(whole, unaccepted, original_id))
    return joined


def _select(selected: SelectedFleet, occurrence: Occurrence) -> Occurrence:
    """Return the occurrence with only its selected rows, which may be none."""
    if occurrence.is_about_a_collector:
        if selected.selection.narrows_exports and selected.exports.isdisjoint(occurrence.concerns):
            return replace(occurrence, rows=Flows.of())
        return replace(occurrence, rows=selected.by_ends(occurrence.rows))

    rows = selected.rows(occurrence.rows)
    # A node that an export stops compiling has no copy of it, but still counts as its receiver.
    if not rows and any(selected.has_receiver(node) for node in occurrence.stops):
        rows = selected.sent(occurrence.rows)
    if BY_NAME[occurrence.check].rows is RowKind.RECEIVERS:
        rows = Flows.of(Flow(receiver=node) for node in rows.receivers)
    return replace(occurrence, rows=rows)
