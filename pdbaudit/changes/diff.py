"""What changed between two states of a fleet."""

from dataclasses import replace

from pdbaudit.audit.coverage import find_incomplete_source, find_unreadable_code
from pdbaudit.audit.loading import load_fleet, needs_for
from pdbaudit.audit.policy_file import require_known_names
from pdbaudit.audit.run import audit_fleet
from pdbaudit.changes.fleets import FleetDifference, compare_fleets
from pdbaudit.checks import CHECKS
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.common.wording import some
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.not_checked import NotChecked
from pdbaudit.fleet.selection import Selection, Source
from pdbaudit.manifests import Manifests

State = tuple[Source, Manifests | None]


def diff(old: State, new: State, policy: Policy, with_diffs: bool) -> FleetDifference:
    needs = replace(needs_for(policy, Selection(), CHECKS), with_diffs=with_diffs)
    before = load_fleet(old[0], needs, old[1])
    # Where nothing is collected any more, a server would not say who still runs the class.
    collecting = {container.code_name for container in before.catalogs.containers}
    after = load_fleet(new[0], replace(needs, code_names=needs.code_names | collecting), new[1])
    require_known_names(after, policy)
    description = f"From {before.catalogs.origin} to {after.catalogs.origin}."
    audits = (audit_fleet(NextRun.of(fleet), policy) for fleet in (before, after))
    difference = compare_fleets(description, next(audits), next(audits), with_diffs)
    not_checked = [*difference.not_checked, *_lost_catalogs(before, after)]
    for fleet in (before, after):
        not_checked += find_incomplete_source(fleet.catalogs) + find_unreadable_code(fleet)
    caveats = list(difference.caveats)
    if before.catalogs.clock > after.catalogs.clock:
        caveats.insert(0, "OLD is the newer of the two, so this is the change in reverse.")
    return replace(difference, caveats=caveats, not_checked=not_checked)


def _lost_catalogs(before: Fleet, after: Fleet) -> list[NotChecked]:
    had_one = {node.name for node in before.nodes if node.audited}
    lost = [n.name for n in after.nodes if n.active and not n.compiled and n.name in had_one]
    reason = f"{after.catalogs.origin} holds no catalog for {some(lost)}"
    return [NotChecked("lost-catalogs", reason, forbids_exit_0=True)] if lost else []
