"""What an audit found."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from pdbaudit.checks.findings import SEVERITIES, Finding
from pdbaudit.checks.policy import Policy, Rule
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.common.errors import UsageError
from pdbaudit.fleet.caveats import NotChecked, Notice
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.selected import SelectedFleet
from pdbaudit.puppet.names import readable

_FAILING = {"error": ("error",), "warning": ("error", "warning"), "never": ()}


@dataclass(frozen=True)
class Audit:
    fleet: Fleet
    selected: SelectedFleet
    policy: Policy
    checks: tuple[str, ...]
    findings: list[Finding]  # in the order in which to fix them
    unchecked: list[NotChecked]
    noted: list[Notice]  # about the policy and the manifests
    accepted: list[Finding]  # the places that an [[allow]] wholly covers
    allowed: list[Finding]  # all the selected rows that an [[allow]] covers
    accepted_by: dict[str, list[Rule]]  # by id, the rules that cover all or part of a finding
    withheld: set[str]  # the ids of what is outside the selection, or explained by another finding
    unaccepted: list[Finding]  # with the rows that the selection leaves out
    next_run: NextRun
    blind_spots: list[str]  # why an empty `findings` would prove nothing

    @property
    def notices(self) -> list[str]:
        return [readable(notice.text) for notice in self.noted]

    @cached_property
    def totals(self) -> dict[str, int]:
        """How much was audited."""
        selected = self.selected
        return {
            "nodes": sum(node.audited and selected.has_node(node) for node in self.fleet.nodes),
            "exports": len(selected.listed_exports()),
            "flows": len(selected.traced) + len(selected.untraced),
        }

    @property
    def severities(self) -> dict[str, int]:
        found = Counter(finding.severity for finding in self.findings)
        return {severity: found[severity] for severity in SEVERITIES}

    def fails(self, fail_on: str) -> bool:
        if not isinstance(fail_on, str) or fail_on not in _FAILING:
            raise UsageError(f"fail_on must be one of {', '.join(_FAILING)}.")
        return any(reaches(finding.severity, fail_on) for finding in self.findings)


def reaches(severity: str, fail_on: str) -> bool:
    """Whether a severity is at or above --fail-on."""
    return severity in _FAILING[fail_on]
