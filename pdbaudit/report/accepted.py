"""Lists all that the policy accepts, so that a report can tell "accepted" from "fixed".

A finding is accepted by an [[allow]] rule, or by a setting such as `same_environment`.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from pdbaudit.audit.result import Audit
from pdbaudit.audit.run import accept_and_select
from pdbaudit.checks import BY_NAME, run_checks
from pdbaudit.checks.findings import Finding, Occurrence, findings_of
from pdbaudit.checks.policy import Policy, Rule
from pdbaudit.fleet.flows import Flows


class Accepted(NamedTuple):
    """The accepted part of a finding, and what accepts it. The rest may still be open."""

    finding: Finding  # with only the accepted rows
    rules: list[Rule]
    settings: list[str]  # fields of the policy, of which at least one calls it intended


def accepted_in(audit: Audit) -> dict[str, Accepted]:
    """Return what the policy accepts in the audit, by finding id."""
    excused = list(_find_excused_by_settings(audit))
    excused_ids = {occurrence.id for occurrence in excused}
    allowed: list[Occurrence] = []
    for finding in audit.allowed:
        allowed += finding.occurrences
    accepted = {}
    for finding in findings_of(allowed + excused):
        settings = _settings_used(audit.policy, finding.check) if finding.id in excused_ids else []
        accepted[finding.id] = Accepted(finding, audit.accepted_by.get(finding.id, []), settings)
    return accepted


def _settings_used(policy: Policy, check: str) -> list[str]:
    """Return the names of the settings in this policy that can excuse the check's findings."""
    return [name for name in BY_NAME[check].excused_by if getattr(policy, name)]


def _find_excused_by_settings(audit: Audit) -> Iterator[Occurrence]:
    """Run each check again without its settings, and yield what it finds only then."""
    for check in audit.checks:
        settings = _settings_used(audit.policy, check)
        if not settings:
            continue
        emptied: dict[str, Any] = dict.fromkeys(["allow", *settings], ())
        policy = replace(audit.policy, **emptied)
        results = run_checks(audit.next_run, policy, [check])
        known = [finding for finding in audit.findings + audit.allowed if finding.check == check]
        known_rows = Flows.joined(finding.rows for finding in known)
        for finding in accept_and_select(results, audit.selected, policy, [check]).findings:
            for occurrence in finding.occurrences:
                if rows := occurrence.rows.without(known_rows):
                    yield replace(occurrence, rows=rows)
