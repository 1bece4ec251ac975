"""An audit from end to end: read the fleet, run the checks, keep what is to be reported."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING

from pdbaudit.audit.acceptance import Acceptance
from pdbaudit.audit.consequences import unexplained, without_consequences
from pdbaudit.audit.coverage import general_gaps, idle_rules, require_known_names
from pdbaudit.audit.loading import load_fleet
from pdbaudit.audit.races import confirmed, unsettled_rows
from pdbaudit.checks import CHECKS, LEAK_CHECKS, module_of
from pdbaudit.common.errors import CannotAuditError, UsageError
from pdbaudit.common.wording import did_you_mean
from pdbaudit.fleet.choosing import Chosen
from pdbaudit.fleet.families import title_mark
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.catalogs import fact_roots
from pdbaudit.model.codes import NONE, distinct
from pdbaudit.model.findings import SEVERITIES, Finding, Result, Unchecked
from pdbaudit.model.flows import Flows
from pdbaudit.model.needs import Needs, Source
from pdbaudit.model.policy import Policy
from pdbaudit.model.selection import Selection
from pdbaudit.puppet.names import code_name

if TYPE_CHECKING:
    from pdbaudit.puppet.manifests import Manifests

_FAILING = {"error": ("error",), "warning": ("error", "warning"), "never": ()}


@dataclass(frozen=True)
class Audit:
    fleet: Fleet
    chosen: Chosen
    policy: Policy
    checks: tuple[str, ...]
    findings: list[Finding]  # in the order in which to fix them
    unchecked: list[Unchecked]
    notices: list[str]  # about the policy and the manifests
    accepted: list[Finding] = field(default_factory=list)  # wholly covered by an [[allow]]
    withheld: list[Finding] = field(default_factory=list)  # outside the selection, or explained

    @cached_property
    def totals(self) -> dict[str, int]:
        """How much was audited."""
        fleet, chosen = self.fleet, self.chosen
        return {
            "nodes": sum(n.audited and chosen.takes_node(c) for c, n in enumerate(fleet.nodes)),
            "exports": len(chosen.listed_exports()),
            "flows": len(chosen.rows(fleet.flows)) + len(chosen.rows(fleet.untraced)),
        }

    @property
    def severities(self) -> dict[str, int]:
        found = Counter(finding.severity for finding in self.findings)
        return {severity: found[severity] for severity in SEVERITIES}

    def fails(self, fail_on: str) -> bool:
        if fail_on not in _FAILING:
            raise UsageError(f"fail_on must be one of {', '.join(_FAILING)}.")
        return any(reaches(finding.severity, fail_on) for finding in self.findings)


def reaches(severity: str, fail_on: str) -> bool:
    """Whether a severity is at or above --fail-on."""
    return severity in _FAILING[fail_on]


def needs_for(policy: Policy, selection: Selection, checks: Sequence[str]) -> Needs:
    return Needs(
        selection=selection,
        facts=frozenset(root for fact in policy.facts for root in fact_roots(fact)),
        code_names=frozenset(map(code_name, (*policy.local, *policy.classes))),
        namesakes=not set(checks) <= set(LEAK_CHECKS),
    )


def run_audit(
    source: Source,
    *,
    checks: Sequence[str] = CHECKS,
    selection: Selection | None = None,
    policy: Policy | None = None,
    manifests: "Manifests | None" = None,
) -> Audit:
    """Read the source and audit it. Raises CannotAuditError rather than return a false clean."""
    selection, policy = selection or Selection(), policy or Policy()
    checks = [checks] if isinstance(checks, str) else list(checks)
    if not checks:
        raise UsageError("There is no check to run.")
    if unknown := sorted(set(checks).difference(CHECKS)):
        hint = did_you_mean(unknown[0], CHECKS)
        raise UsageError(f"There is no check called '{unknown[0]}'.{hint}")

    def read(again: bool) -> tuple[Fleet, Chosen, list[Result]]:
        needs = replace(needs_for(policy, selection, checks), again=again)
        fleet = load_fleet(source, needs, manifests)
        require_known_names(fleet, policy)
        return fleet, Chosen(fleet, selection), list(_run(fleet, policy, checks))

    fleet, chosen, results = read(again=False)
    if suspected := unsettled_rows(fleet, results):
        del fleet, chosen, results
        fleet, chosen, results = read(again=True)
        results = confirmed(fleet, results, suspected)
    audit = _reported(fleet, chosen, policy, checks, results, prove=True)
    if fleet.catalogs.doubt and not audit.fails("warning"):
        raise CannotAuditError(f"Nothing was found, but {fleet.catalogs.doubt}.")
    return audit


def audit_fleet(
    fleet: Fleet,
    *,
    checks: Sequence[str] = CHECKS,
    selection: Selection | None = None,
    policy: Policy | None = None,
    prove: bool = True,
) -> Audit:
    """Audit a fleet that is loaded already, with `needs_for` these arguments."""
    policy, chosen = policy or Policy(), Chosen(fleet, selection or Selection())
    return _reported(fleet, chosen, policy, checks, list(_run(fleet, policy, checks)), prove)


def _run(fleet: Fleet, policy: Policy, checks: Iterable[str]) -> Iterator[Result]:
    # One fault can explain another, so such a check runs even if it is not reported.
    running = {*checks, *(() if set(checks) <= set(LEAK_CHECKS) else set(CHECKS) - {*LEAK_CHECKS})}
    taken: Counter[str] = Counter()
    namesakes = Counter(family.key for family in fleet.families)
    for check in filter(running.__contains__, CHECKS):
        for result in module_of(check).check(fleet, policy):
            result = replace(result, check=check)
            if isinstance(result, Finding):
                name = result.name_hash()
                if result.family and namesakes[result.family.key] > 1:
                    # A number would pass to the next declaration when one is removed.
                    name += f"-{title_mark(result.family, fleet.exports, fleet.nodes)}"
                taken[name] += 1
                result = replace(result, id=f"{name}-{taken[name]}" if taken[name] > 1 else name)
            yield result


def _reported(
    fleet: Fleet,
    chosen: Chosen,
    policy: Policy,
    wanted: Sequence[str],
    results: list[Result],
    prove: bool,
) -> Audit:
    checks = tuple(check for check in CHECKS if check in wanted)
    acceptance = Acceptance(fleet, policy.allow, date.today())
    found = [result for result in results if isinstance(result, Finding)]
    findings, unaccepted, withheld = [], [], []
    accepted: list[Finding] = []
    for whole, finding in zip(found, without_consequences(fleet, found, checks), strict=True):
        open_ = acceptance.remainder(finding)
        unaccepted.append(open_)
        if finding.check not in checks:
            withheld.append(whole)
        elif (shown := _selected(chosen, open_)).rows:
            findings.append(shown)
        else:
            (accepted if _selected(chosen, finding).rows else withheld).append(whole)
    findings.sort(key=lambda each: SEVERITIES.index(each.severity))
    if prove and any(finding.check in LEAK_CHECKS for finding in findings):
        # The fix search is built on the simulator, which audits in its turn.
        from pdbaudit.change.fixes import with_proven_fixes

        findings = with_proven_fixes(fleet, policy, findings, unaccepted)

    gaps = [each for each in results if isinstance(each, Unchecked) and each.check in checks]
    gaps = unexplained(gaps, found)
    unchecked = [*general_gaps(fleet, chosen, checks), *(g for g in gaps if _bears_on(chosen, g))]
    complete = () if chosen.selection.narrows_exports else checks
    notices = [*fleet.notices, *acceptance.notices(complete, all_checks=complete == CHECKS)]
    notices += idle_rules(fleet, policy, complete)
    return Audit(fleet, chosen, policy, checks, findings, unchecked, notices, accepted, withheld)


def _selected(chosen: Chosen, finding: Finding) -> Finding:
    rows = finding.rows
    if rows and rows.export[0] == NONE and rows.copy[0] == NONE:
        # The rows of a finding about a collector name no export.
        narrows = chosen.selection.narrows_exports
        wanted = not narrows or chosen.exports[list(finding.concerns)].any()
        rows = chosen.by_ends(rows) if wanted else rows[:0]
    else:
        selected = chosen.rows(rows)
        # A node that an export stops from compiling is its other end.
        if not selected and any(map(chosen.takes_node, finding.stops)):
            selected = rows[chosen.exports[rows.export]]
        rows = selected
    if finding.per_receiver:
        rows = Flows.of(receiver=distinct(rows.receiver))
    return replace(finding, rows=rows)


def _bears_on(chosen: Chosen, gap: Unchecked) -> bool:
    return gap.family is None or bool(chosen.exports[list(gap.exports or gap.family.exports)].any())
