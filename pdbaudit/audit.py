"""An audit from end to end: read the fleet, run the checks, keep what is to be reported."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import TYPE_CHECKING

from pdbaudit.acceptance import Acceptance
from pdbaudit.checks import CHECKS, LEAK_CHECKS, module_of
from pdbaudit.coverage import general_gaps, idle_rules, require_known_names
from pdbaudit.errors import CannotAuditError
from pdbaudit.findings import SEVERITIES, Finding, Result, Unchecked
from pdbaudit.fleet.catalogs import NONE, fact_roots
from pdbaudit.fleet.choosing import Chosen
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows, distinct
from pdbaudit.loading import load_fleet
from pdbaudit.policy import Policy
from pdbaudit.selection import Selection, code_name
from pdbaudit.sources.needs import Needs, Source

if TYPE_CHECKING:
    from pdbaudit.manifests import Manifests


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

    @property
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
        return any(reaches(finding.severity, fail_on) for finding in self.findings)


def reaches(severity: str, fail_on: str) -> bool:
    """Whether a severity is at or above --fail-on."""
    return severity in {"error": ("error",), "warning": ("error", "warning"), "never": ()}[fail_on]


def run_audit(
    source: Source,
    *,
    checks: Sequence[str] = CHECKS,
    selection: Selection | None = None,
    policy: Policy | None = None,
    manifests: "Manifests | None" = None,
) -> Audit:
    selection, policy = selection or Selection(), policy or Policy()
    only_leaks = set(checks) <= set(LEAK_CHECKS)
    needs = Needs(
        selection=selection,
        facts=frozenset(root for fact in policy.facts for root in fact_roots(fact)),
        code_names=frozenset(map(code_name, (*policy.local, *policy.classes))),
        namesakes=not only_leaks,
    )
    # One finding can explain another, so a check that is not reported still runs.
    running = [check for check in CHECKS if check in checks or not only_leaks]
    fleet = load_fleet(source, needs, manifests)
    require_known_names(fleet, policy)
    chosen = Chosen(fleet, selection)
    results = list(_run(fleet, policy, running))
    audit = _reported(fleet, chosen, policy, tuple(c for c in CHECKS if c in checks), results)
    if fleet.catalogs.doubt and not audit.fails("warning"):
        raise CannotAuditError(f"Nothing was found, but {fleet.catalogs.doubt}.")
    return audit


def _run(fleet: Fleet, policy: Policy, checks: Iterable[str]) -> Iterator[Result]:
    taken: Counter[str] = Counter()
    for check in checks:
        for result in module_of(check).check(fleet, policy):
            result = replace(result, check=check)
            if isinstance(result, Finding):
                # Two declarations in one class can have the same names.
                name = result.name_hash()
                taken[name] += 1
                result = replace(result, id=f"{name}-{taken[name]}" if taken[name] > 1 else name)
            yield result


def _reported(
    fleet: Fleet, chosen: Chosen, policy: Policy, checks: tuple[str, ...], results: list[Result]
) -> Audit:
    acceptance = Acceptance(fleet, policy.allow, date.today())
    findings, accepted, withheld = [], [], []
    for finding in (result for result in results if isinstance(result, Finding)):
        open_ = acceptance.remainder(finding)
        if finding.check not in checks or not _selected(chosen, finding).rows:
            withheld.append(finding)
        elif (shown := _selected(chosen, open_)).rows:
            findings.append(shown)
        else:
            accepted.append(finding)
    findings.sort(key=lambda each: SEVERITIES.index(each.severity))

    gaps = [each for each in results if isinstance(each, Unchecked) and each.check in checks]
    unchecked = [*general_gaps(fleet, chosen, checks), *(g for g in gaps if _bears_on(chosen, g))]
    whole = () if chosen.selection.narrows_exports else checks
    notices = [*fleet.notices, *acceptance.notices(whole, all_checks=whole == CHECKS)]
    notices += idle_rules(fleet, policy, whole)
    return Audit(fleet, chosen, policy, checks, findings, unchecked, notices, accepted, withheld)


def _selected(chosen: Chosen, finding: Finding) -> Finding:
    rows = finding.rows
    if rows and rows.export[0] == NONE and rows.copy[0] == NONE:
        # The rows of a finding about a collector name no export.
        wanted = (
            not chosen.selection.narrows_exports or chosen.exports[list(finding.concerns)].any()
        )
        rows = chosen.by_ends(rows) if wanted else rows[:0]
    else:
        rows = chosen.rows(rows)
    if finding.per_receiver:
        rows = Flows.of(receiver=distinct(rows.receiver))
    return replace(finding, rows=rows)


def _bears_on(chosen: Chosen, gap: Unchecked) -> bool:
    return gap.family is None or bool(chosen.exports[gap.family.exports].any())
