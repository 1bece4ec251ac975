"""All that the policy accepts: by its [[allow]] rules, and by what its settings call intended."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from pdbaudit.audit.result import Audit
from pdbaudit.audit.running import audit_again
from pdbaudit.checks import BY_NAME
from pdbaudit.checks.findings import Finding, Occurrence, findings_of
from pdbaudit.checks.policy import Policy, Rule
from pdbaudit.fleet.flows import Flows


class Accepted(NamedTuple):
    finding: Finding  # with the accepted rows alone
    rules: list[Rule]
    settings: list[str]  # one or more of these fields of the policy excuse it


def accepted_in(audit: Audit) -> dict[str, Accepted]:
    """By id. The rest of such a finding may be open."""
    excused = list(_excused(audit))
    excused_ids = {fault.id for fault in excused}
    allowed = [fault for finding in audit.allowed for fault in finding.occurrences]
    accepted = {}
    for finding in findings_of(allowed + excused):
        settings = _settings(audit.policy, finding.check) if finding.id in excused_ids else []
        accepted[finding.id] = Accepted(finding, audit.accepted_by.get(finding.id, []), settings)
    return accepted


def _settings(policy: Policy, check: str) -> list[str]:
    return [name for name in BY_NAME[check].excused_by if getattr(policy, name)]


def _excused(audit: Audit) -> Iterator[Occurrence]:
    """A setting keeps its check from finding anything, so the check runs again without it."""
    for check in audit.checks:
        if not (settings := _settings(audit.policy, check)):
            continue
        unset: dict[str, Any] = dict.fromkeys(["allow", *settings], ())
        found_anyway = [each for each in audit.findings + audit.allowed if each.check == check]
        rows_found_anyway = Flows.joined(finding.rows for finding in found_anyway)
        for finding in audit_again(audit, replace(audit.policy, **unset), check).findings:
            for fault in finding.occurrences:
                if rows := fault.rows.without(rows_found_anyway):
                    yield replace(fault, rows=rows)
