"""The result of an audit, which every output format reads."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from pdbaudit.checks.findings import SEVERITIES, Finding
from pdbaudit.checks.policy import Policy, Rule
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.common.errors import UsageError
from pdbaudit.fleet.fleet import Fleet, SelectedFleet
from pdbaudit.fleet.not_checked import NotChecked, Notice, blind_spots_in
from pdbaudit.puppet.resources import hide_regex_node_titles

# For each value of --fail-on, the severities that make the exit code 1.
_FAILING = {"error": ("error",), "warning": ("error", "warning"), "never": ()}


@dataclass(frozen=True)
class Audit:
    """What an audit looked at, what it found, and what it could not check."""

    fleet: Fleet
    selected: SelectedFleet  # the part of the fleet that --tag, --node and the like select
    next_run: NextRun  # what the nodes would collect at their next Puppet run
    policy: Policy
    checks: tuple[str, ...]

    findings: list[Finding]  # what is to be reported, in the order in which to fix it
    not_checked: list[NotChecked]
    noted: list[Notice]  # what is amiss in the policy or the manifests

    # What is left out of `findings`.
    accepted: list[Finding]  # the occurrences whose selected rows [[allow]] rules cover entirely
    allowed: list[Finding]  # all selected rows that [[allow]] rules cover, even of open findings
    accepted_by: dict[str, list[Rule]]  # for each id, the rules that cover some of its rows
    unaccepted: list[Finding]  # `findings` as they would be with no selection
    withheld: set[str]  # the ids of findings that are not selected, or that another one explains

    @property
    def unchecked(self) -> list[NotChecked]:
        """Return what the output lists under "Not checked"."""
        return [item for item in self.not_checked if not item.forbids_exit_0]

    @property
    def blind_spots(self) -> list[str]:
        """Return the reasons why an empty `findings` would prove nothing."""
        return blind_spots_in(self.not_checked)

    @property
    def notices(self) -> list[str]:
        """Return the text of each notice."""
        return [hide_regex_node_titles(notice.text) for notice in self.noted]

    @cached_property
    def totals(self) -> dict[str, int]:
        """Return how many nodes, exports and flows were audited."""
        selected = self.selected
        nodes = [node for node in self.fleet.nodes if node.audited and selected.has_node(node)]
        return {
            "nodes": len(nodes),
            "exports": len(selected.listed_exports()),
            "flows": len(selected.traced) + len(selected.untraced) + len(selected.flows("query")),
        }

    @property
    def severities(self) -> dict[str, int]:
        """Return the number of findings of each severity."""
        counts = Counter(finding.severity for finding in self.findings)
        return {severity: counts[severity] for severity in SEVERITIES}

    def fails(self, fail_on: str) -> bool:
        """Return whether any finding is at least as severe as `fail_on`."""
        if not isinstance(fail_on, str) or fail_on not in _FAILING:
            raise UsageError(f"fail_on must be one of {', '.join(_FAILING)}.")
        return any(reaches(finding.severity, fail_on) for finding in self.findings)


def reaches(severity: str, fail_on: str) -> bool:
    """Return whether a severity is at or above the value of --fail-on."""
    return severity in _FAILING[fail_on]
