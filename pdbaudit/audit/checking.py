"""Running the checks on a fleet."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from pdbaudit.checks import BY_NAME
from pdbaudit.checks.contract import Check, Result
from pdbaudit.checks.findings import Occurrence
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.fleet.caveats import NotChecked, Notice


@dataclass(frozen=True)
class Results:
    next_run: NextRun
    occurrences: list[Occurrence]
    unchecked: list[NotChecked]
    notices: list[Notice]


def checks_to_run(wanted: Collection[str]) -> dict[str, Check]:
    """One fault can explain another, so such a check runs even if it is not reported."""
    needs_causes = any(BY_NAME[name].unexplained for name in wanted)
    return {
        name: check
        for name, check in BY_NAME.items()
        if name in wanted or (needs_causes and check.explains)
    }


def run_checks(next_run: NextRun, policy: Policy, wanted: Collection[str]) -> Results:
    faults, unchecked, notices = [], [], []
    for name, check in checks_to_run(wanted).items():
        for result in _results(check, next_run, policy):
            if isinstance(result, Occurrence):
                faults.append(result.labelled(name))
            elif isinstance(result, NotChecked) and name in wanted:
                unchecked.append(replace(result, check=name))
            elif isinstance(result, Notice) and name in wanted:
                notices.append(result)
    return Results(next_run, faults, unchecked, notices)


def _results(check: Check, next_run: NextRun, policy: Policy) -> Iterable[Result]:
    if check.requires_manifests and not next_run.fleet.has_manifests:
        return [NotChecked("no-manifests", "no --manifests were given", routine=True)]
    return check.find(next_run.fleet, policy, next_run)
