"""The list of checks, and the loop that runs them.

Each check is one file. Its docstring is the manual that `pdbaudit explain` prints, and its CHECK
(see contract.py) is all that the rest of the program knows about it.
"""

from collections.abc import Collection
from dataclasses import replace
from importlib import import_module

from pdbaudit.checks.contract import Check, CheckInputs, CheckResults, RowKind
from pdbaudit.checks.findings import Occurrence
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.fleet.not_checked import NotChecked

# In the order of what they cost: a stopped run, something that does not arrive, something
# exposed, a wrong file, a crossing, and last what is only left over or may go wrong later.
_FILES = (
    "duplicate_export",
    "missing_dependency",
    "rejected_export",
    "failing_compile",
    "empty_collector",
    "missing_flow",
    "broken_query",
    "uncollected_export",
    "orphan_fragment",
    "lost_value",
    "exposed_secret",
    "wrong_source",
    "host_local",
    "misread_export",
    "wrong_address",
    "misplaced_fragment",
    "cross_boundary",
    "wrong_role",
    "misaddressed",
    "ignored_tag",
    "cross_environment",
    "accidental_match",
    "self_realized",
    "ghost_copy",
    "stale_export",
    "stale_receiver",
    "broad_collector",
)

BY_NAME: dict[str, Check] = {
    file.replace("_", "-"): import_module(f"{__name__}.{file}").CHECK for file in _FILES
}
CHECKS = tuple(BY_NAME)
# The checks of `pdbaudit leaks`, such as host-local and cross-environment.
LEAK_CHECKS = tuple(name for name in CHECKS if BY_NAME[name].rows is RowKind.LEAKS)
DRAWN_CHECKS = tuple(
    name for name in CHECKS if BY_NAME[name].rows in (RowKind.LEAKS, RowKind.FORBIDDEN)
)

_NO_MANIFESTS = NotChecked("no-manifests", "no --manifests were given", routine=True)


def run_checks(next_run: NextRun, policy: Policy, wanted: Collection[str]) -> CheckResults:
    """Run the checks on the fleet of `next_run`, and label each result with its check."""
    inputs = CheckInputs(next_run.fleet, policy, next_run)
    results = CheckResults(next_run, occurrences=[], not_checked=[], notices=[])
    for name, check in BY_NAME.items():
        if name not in wanted:
            continue
        can_run = inputs.fleet.has_manifests or not check.requires_manifests
        for result in check.find(inputs) if can_run else [_NO_MANIFESTS]:
            if isinstance(result, Occurrence):
                results.occurrences.append(result.labelled(name))
            elif isinstance(result, NotChecked):
                results.not_checked.append(replace(result, check=name))
            else:
                results.notices.append(result)
    return results
