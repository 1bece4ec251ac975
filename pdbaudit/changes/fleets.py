"""How two fleets differ: what `simulate`, `diff` and `preview` all show."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from pdbaudit.audit.coverage import find_unreadable_code
from pdbaudit.audit.result import Audit
from pdbaudit.changes.concat_files import FileDiff, file_diffs
from pdbaudit.changes.findings import FindingShift, shifts
from pdbaudit.changes.flows import LOSES, Move, moves_between
from pdbaudit.changes.losses import Loss, change_fails, find_leaked_flows, left_with_nothing
from pdbaudit.changes.senders import NewSender, new_senders, senders_of
from pdbaudit.checks import BY_NAME
from pdbaudit.checks.policy import Policy
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.not_checked import NotChecked, blind_spots_in

# These hold the code against the catalogs, which a frozen node did not get from that code.
_OF_MISMATCHED_CODE = ("other-manifests", "missing-code")

# The kind of NotChecked for one node that `preview` could not compile and compare.
UNCHECKED_NODE = "unchecked-node"


class Stop(NamedTuple):
    node: Node
    export: Export | None  # None: no one export is known to be at fault
    reason: str
    certain: bool = True


@dataclass(frozen=True, eq=False)
class FleetDifference:
    description: str
    before: Fleet
    after: Fleet
    moves: list[Move]
    shifts: list[FindingShift]
    caveats: list[str]
    diffs: list[FileDiff] | None  # None: they were not asked for
    leaks: Flows  # of the earlier fleet
    left_with_nothing: Sequence[Loss]
    not_checked: Sequence[NotChecked] = ()
    edited: Collection[Node] = ()  # where the change applies, whether or not a flow moves
    stops: Sequence[Stop] = ()
    is_observed: bool = True  # both fleets are real catalogs, and not one a prediction
    new_senders: Sequence[NewSender] = ()
    pauses: Sequence[Stop] = ()  # failures that last only until the exporters have run
    is_partial: bool = False
    policy: Policy = field(default_factory=Policy)

    @property
    def blind_spots(self) -> list[str]:
        """Return the reasons that forbid exit code 0."""
        return blind_spots_in(self.not_checked)

    @property
    def unchecked_nodes(self) -> dict[str, str]:
        """Return why each node could not be compiled and compared, by certname."""
        items = [item for item in self.not_checked if item.kind == UNCHECKED_NODE]
        return {item.nodes[0]: item.reason for item in items}

    @property
    def unchecked(self) -> list[NotChecked]:
        """Return what the checks could not judge in the later fleet."""
        listed = [item for item in self.not_checked if not item.forbids_exit_0]
        return [item for item in listed if item.kind != UNCHECKED_NODE]

    @cached_property
    def wanted_lost(self) -> Flows:
        """Return the lost flows and own exports that no finding called a leak."""
        lost = Flows.joined(rows for kind, rows in self.moves if kind == LOSES)
        return lost.without(self.leaks)

    def fails(self, fail_on: str) -> bool:
        worse = [shift.finding.severity for shift in self.shifts if shift.is_worse]
        if self.stops:
            worse.append("error")
        return change_fails(fail_on, worse, bool(self.left_with_nothing), bool(self.wanted_lost))


def compare_fleets(
    description: str, before: Audit, after: Audit, with_diffs: bool, frozen: Collection[str] = ()
) -> FleetDifference:
    """The `frozen` nodes keep a catalog that says nothing of the change."""
    old, new = before.fleet, after.fleet
    moves = []
    for kind, rows in moves_between(old, new):
        if moving := rows.unless(receiver=lambda node: node.name in frozen):
            moves.append((kind, moving))
    leaks = find_leaked_flows(before)
    shared = (_audited(old) & _audited(new)).difference(frozen)
    return FleetDifference(
        description,
        old,
        new,
        moves,
        _seen_shifts(before, after),
        [*_turnover(old, new), *_notices(old, new, bool(frozen))],
        file_diffs(old, new, shared) if with_diffs else None,
        leaks,
        left_with_nothing(old, leaks, new, frozen),
        new_senders=new_senders(senders_of(old), senders_of(new)),
        policy=after.policy,
        not_checked=after.unchecked,
    )


def _seen_shifts(before: Audit, after: Audit) -> list[FindingShift]:
    """A finding has not ended because its manifest can no longer be read."""
    unread = find_unreadable_code(after.fleet)
    lost_sight = unread and unread != find_unreadable_code(before.fleet)
    seen = []
    for shift in shifts(before, after):
        if lost_sight and not shift.is_worse and BY_NAME[shift.finding.check].requires_manifests:
            continue
        seen.append(shift)
    return seen


def _notices(before: Fleet, after: Fleet, some_frozen: bool) -> list[str]:
    if not some_frozen:
        return [notice.text for notice in after.notices]
    notices = [each for each in after.notices if each.kind not in _OF_MISMATCHED_CODE]
    notices += [each for each in before.notices if each.kind in _OF_MISMATCHED_CODE]
    return [notice.text for notice in notices]


def _audited(fleet: Fleet) -> set[str]:
    return set(certnames(node for node in fleet.nodes if node.audited))


def _turnover(before: Fleet, after: Fleet) -> list[str]:
    notices = []
    for word, fleet, other in (("new", after, before), ("gone", before, after)):
        if names := sorted(_audited(fleet) - _audited(other)):
            verb = "is" if len(names) == 1 else "are"
            notices.append(f"{count(len(names), 'node')} {verb} {word}: {some(names)}.")
    return notices
