"""Compares two audited fleets: the result that `diff`, `simulate`, `preview` and `fix` all judge.

It lists the flows that are gained, lost or changed, the findings that begin or end, the nodes that
are left with nothing, and on request the changes to concat files.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from difflib import unified_diff
from functools import cache
from itertools import product
from typing import Any, NamedTuple

from pdbaudit.audit.coverage import find_unreadable_code, find_unseen_queries
from pdbaudit.audit.loading import load_fleet, needs_for
from pdbaudit.audit.policy_file import require_known_names
from pdbaudit.audit.result import Audit
from pdbaudit.audit.run import audit_fleet
from pdbaudit.changes.findings import FindingShift, shifts
from pdbaudit.changes.losses import (
    Loss,
    SharingChange,
    SharingDifference,
    change_fails,
    find_leaked_flows,
)
from pdbaudit.changes.senders import NewSender, known_senders, new_senders, senders_in
from pdbaudit.changes.sharing import CHANGES, GAINS, LOSES, OWN, VIAS, Sharing, describe_sharing
from pdbaudit.checks import CHECKS
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.escaping import printable
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import NO
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.columns import Column
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Copy, Flow, Flows
from pdbaudit.fleet.not_checked import (
    UNSEEN_QUERIES,
    NotChecked,
    blind_spots_in,
    find_incomplete_source,
)
from pdbaudit.fleet.selection import Selection, Source
from pdbaudit.manifests import Manifests
from pdbaudit.puppet.resources import Ref, normalise_ref

MAY_GAIN, MAY_LOSE = "may gain", "may lose"  # only in a simulation
# What happens, and to which flows. Lost flows are the earlier fleet's, and others the later one's.
Move = tuple[str, Flows]

# The kind of NotChecked for one node that `preview` could not compile and compare.
UNCHECKED_NODE = "unchecked-node"
# The kinds of notice which say that the manifests do not fit the catalogs.
_MISMATCHED_CODE = ("other-manifests", "missing-code")


class Stop(NamedTuple):
    """A node whose compile fails after a change."""

    node: Node
    export: Export | None  # None if no one export is known to be at fault
    reason: str
    certain: bool = True


class Work(NamedTuple):
    """How much `preview` compiled."""

    nodes: int  # for which Puppet ran, or the cache had a different compile of each version
    compiles: int
    not_compiled: dict[str, int]  # the numbers of the other nodes, by a word for the reason


class FileDiff(NamedTuple):
    """A unified diff of a concat file, with the nodes on which the file changes in that way."""

    path: str
    nodes: list[Node]
    text: str


class ParameterChange(NamedTuple):
    """One parameter that differs between two compiles, with as much as is to be shown of it."""

    name: str
    values: tuple[Any, Any] | None = None  # the old and the new one, if they were asked for
    diff: str = ""  # of its text, if that was asked for
    is_sensitive: bool = False  # it has neither values nor a diff


class Cause(NamedTuple):
    """Why a query has another answer: a sentence, split after the node that it starts with."""

    certname: str
    predicate: str


class ResourceChange(NamedTuple):
    """A resource that differs between two compiles, and the nodes on which it does so alike."""

    kind: str  # "added", "removed" or "changed"
    ref: Ref
    parameters: list[ParameterChange]
    has_new_answer: bool  # a query of these nodes has another answer
    because: tuple[Cause, ...] | None  # None unless that answer is known to be why it differs
    nodes: list[str]


class ResourceChanges(NamedTuple):
    """How the catalogs of a preview differ."""

    listed: list[ResourceChange]
    counts: dict[str, int]  # how many resources differ on each node, listed or not
    lists_all: bool  # --resources was given
    without_source: dict[Ref, list[str]]  # the nodes where its `source` comes to lead to no file


@dataclass(frozen=True, eq=False, slots=True, kw_only=True)
class AlteredCopy(Copy):
    """A copy whose parameters have changed. `was` holds the earlier ones."""

    was: dict[str, Any]

    @property
    def altered(self) -> list[str]:
        """Return the names of the parameters that differ."""
        names = []
        for name in sorted(self.was.keys() | self.parameters.keys()):
            # As JSON, 1, 1.0 and true differ, as they do to a template.
            if json.dumps(self.was.get(name)) != json.dumps(self.parameters.get(name)):
                names.append(name)
        return names


@dataclass(frozen=True, eq=False)
class FleetDifference:
    """How a fleet differs after a change."""

    description: str
    before: Fleet
    after: Fleet
    moves: list[Move]
    shifts: list[FindingShift]
    caveats: list[str]  # the notices, as sentences
    diffs: list[FileDiff] | None  # None if they were not asked for
    leaks: Flows  # of the earlier fleet
    wanted_lost: Flows  # the lost flows and own exports that fail `--fail-on loss`
    left_with_nothing: Sequence[Loss]
    not_checked: Sequence[NotChecked] = ()
    edited: Collection[Node] = ()  # where a simulated change applies, even if no flow moves
    stops: Sequence[Stop] = ()
    is_observed: bool = True  # False if the later fleet is simulated, and not compiled
    new_senders: Sequence[NewSender] = ()
    pauses: Sequence[Stop] = ()  # failures that last only until the exporters have run
    work: Work | None = None  # of a preview
    is_partial: bool = False  # `preview` was told to leave some nodes out
    resources: ResourceChanges | None = None  # only `preview` compares whole catalogs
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

    @property
    def leaks_ended(self) -> int:
        """Return how many of the lost flows a finding called a leak."""
        lost = _lost_in(self.moves)
        return len(lost) - len(lost.without(self.leaks))

    def fails(self, fail_on: str) -> bool:
        """Tell whether the change exits 1 under this value of `--fail-on`."""
        worse = [shift.finding.severity for shift in self.shifts if shift.is_worse]
        # The agent fails on a resource whose `source` leads to no file.
        if self.stops or (self.resources and self.resources.without_source):
            worse.append("error")
        return change_fails(fail_on, worse, bool(self.left_with_nothing), bool(self.wanted_lost))


def diff(
    old: tuple[Source, Manifests | None],
    new: tuple[Source, Manifests | None],
    policy: Policy,
    with_diffs: bool,
) -> FleetDifference:
    """Read and compare two states of a fleet, each with its manifests: the command `diff`."""
    needs = replace(needs_for(policy, Selection(), CHECKS), with_diffs=with_diffs)
    before = load_fleet(old[0], needs, old[1])
    code_names = needs.code_names | describe_sharing(before).collecting_code()
    after = load_fleet(new[0], replace(needs, code_names=code_names), new[1])
    require_known_names(after, policy)
    if before.catalogs.masked_with != after.catalogs.masked_with:
        raise CannotAuditError(
            f"The secrets of {before.catalogs.origin} and of {after.catalogs.origin} are not "
            "masked alike, so each would seem to change. Compare two snapshots that one user made "
            "with --mask-secrets on one machine, or two states that are not masked."
        )
    difference = compare_fleets(
        f"From {before.catalogs.origin} to {after.catalogs.origin}.",
        audit_fleet(NextRun.of(before), policy),
        audit_fleet(NextRun.of(after), policy),
        with_diffs,
    )

    not_checked = list(difference.not_checked)
    without_catalog = {node.name for node in after.nodes if node.active and not node.compiled}
    if lost := sorted(without_catalog & _audited(before)):
        reason = f"{after.catalogs.origin} holds no catalog for {some(lost)}"
        not_checked.append(NotChecked("lost-catalogs", reason, forbids_exit_0=True))
    for fleet in (before, after):
        not_checked += find_incomplete_source(fleet.catalogs) + find_unreadable_code(fleet)
    caveats = list(difference.caveats)
    # Unseen queries are told as notices, since only those appear in every format.
    not_checked = [item for item in not_checked if item.kind != UNSEEN_QUERIES]
    for item in find_unseen_queries(after.manifests, after):
        caveats.append(f"Not checked: {item.reason}.")
    if before.catalogs.clock > after.catalogs.clock:
        caveats.insert(0, "OLD is the newer of the two, so this is the change in reverse.")
    return replace(difference, caveats=caveats, not_checked=not_checked)


def compare_fleets(
    description: str,
    before: Audit,
    after: Audit,
    with_diffs: bool,
    frozen: Collection[str] = (),
    predicted: list[Move] | None = None,
) -> FleetDifference:
    """Return how two audited fleets differ.

    The `frozen` nodes are not compared: their catalogs predate the change, as when it stops their
    compile. A simulation gives the `predicted` moves from which it built the later fleet. They tell
    more than that fleet can: what is uncertain, and what a node that stops would have collected.
    """
    old, new = before.fleet, after.fleet
    leaks = find_leaked_flows(before)
    sharing = SharingDifference.of_fleets(old, new, leaks, frozen)
    compared_nodes = (_audited(old) & _audited(new)).difference(frozen)
    moves = predicted or []
    difference = FleetDifference(
        description,
        old,
        new,
        moves,
        shifts=list(shifts(before, after)),
        caveats=[],
        diffs=_diff_concat_files(old, new, compared_nodes) if with_diffs else None,
        leaks=leaks,
        wanted_lost=_lost_in(moves).without(leaks),
        left_with_nothing=sharing.left_with_nothing,
        is_observed=predicted is None,
        policy=after.policy,
    )
    if predicted is not None:
        return difference
    not_checked = after.unchecked
    if nodes := sharing.may_have_lost:
        reason = f"a query of {some(nodes)} may have lost rows: its answer is unknown"
        not_checked.append(NotChecked("unknown-answers", reason, forbids_exit_0=True))
    return replace(
        difference,
        moves=_as_moves(sharing.changes, sharing, old, new),
        wanted_lost=_lost_in(_as_moves(sharing.wanted_lost, sharing, old, new)),
        caveats=[*_new_and_gone_nodes(old, new), *_notices(old, new, bool(frozen))],
        new_senders=_find_new_senders(sharing, old),
        not_checked=not_checked,
    )


def _find_new_senders(sharing: SharingDifference, old: Fleet) -> list[NewSender]:
    left_out = set(sharing.after.certnames(sharing.left_out("query")))
    compared = sharing.after.flows.unless(
        collected_at=lambda at: at.via == "query", receiver=lambda node: node.name in left_out
    )
    return new_senders(known_senders(senders_in(sharing.before.flows), old), senders_in(compared))


def _lost_in(moves: list[Move]) -> Flows:
    return Flows.joined(flows for kind, flows in moves if kind == LOSES)


def _as_moves(
    changes: list[SharingChange], sharing: SharingDifference, old: Fleet, new: Fleet
) -> list[Move]:
    """Return changes between two fleets as flows: collected, then queried, then own."""
    parts = defaultdict(list)
    for change in changes:
        side = sharing.before if change.kind == LOSES else sharing.after
        parts[change.delivery.via, change.kind].append(_flows_of(change, side))
    moves = []
    for via, kind in product(VIAS, (GAINS, LOSES, CHANGES)):
        flows = Flows.joined(parts[via, kind])
        if via == "query":
            flows = flows.each_once()  # several queries of a node may return one export
        elif via == OWN:
            flows = _surely_not_applied(flows.exports, new if kind == LOSES else old)
        if flows:
            moves.append((kind, flows))
    return moves


def _flows_of(change: SharingChange, sharing: Sharing) -> Flows:
    """Return the flows that a change is about. A changed one has an AlteredCopy as its copy."""
    delivery = change.delivery
    assert delivery.rows is not None
    flows = sharing.flows[delivery.rows]
    if change.nodes != delivery.receivers:
        receivers = set(sharing.certnames(change.nodes))
        flows = flows.where(receiver=lambda node: node.name in receivers)
    if change.kind != CHANGES:
        return flows
    parameters, was = json.loads(delivery.content), json.loads(change.old_content)
    if delivery.via == "query":
        parameters, was = _with_dotted_names(parameters), _with_dotted_names(was)
    copy = AlteredCopy(delivery.type, delivery.title, parameters, was=was)
    return replace(flows, copy=Column.repeated(copy, len(flows)))


def _with_dotted_names(row: dict[str, Any]) -> dict[str, Any]:
    """Return a query's row with its `parameters` or `facts` named one by one, as PQL does."""
    values: dict[str, Any] = {}
    for field_name, value in row.items():
        if field_name in ("parameters", "facts") and isinstance(value, dict):
            values |= {f"{field_name}.{name}": inner for name, inner in value.items()}
        else:
            values[field_name] = value
    return values


def _surely_not_applied(exports: Sequence[Export], other_fleet: Fleet) -> Flows:
    """Return a row for each export that its own node certainly does not apply in the other fleet.

    There the node neither collects it, even perhaps, nor declares it without `@@`.
    """
    same_name = grouped(other_fleet.exports.active, lambda export: (export.ref, export.node.name))
    rows = []
    for export in exports:
        others = same_name.get((export.ref, export.node.name), ())
        if any(other_fleet.self_collection(other) is not NO for other in others):
            continue
        declaring: set[str] = set()
        for resource in other_fleet.declared.known_as(normalise_ref(export.ref)):
            declaring.update(certnames(other_fleet.declared.nodes_with(resource)))
        if export.node.name not in declaring:
            rows.append(Flow(export, export.node))
    return Flows.of(rows)


def _audited(fleet: Fleet) -> set[str]:
    return {node.name for node in fleet.nodes if node.audited}


def _new_and_gone_nodes(before: Fleet, after: Fleet) -> list[str]:
    notices = []
    for word, fleet, other in (("new", after, before), ("gone", before, after)):
        if names := sorted(_audited(fleet) - _audited(other)):
            verb = "is" if len(names) == 1 else "are"
            notices.append(f"{count(len(names), 'node')} {verb} {word}: {some(names)}.")
    return notices


def _notices(before: Fleet, after: Fleet, has_frozen_nodes: bool) -> list[str]:
    """Return the later fleet's notices, less what only follows from frozen nodes' old catalogs."""
    notices = list(after.notices)
    if has_frozen_nodes:
        notices = [notice for notice in notices if notice.kind not in _MISMATCHED_CODE]
        notices += [notice for notice in before.notices if notice.kind in _MISMATCHED_CODE]
    return [notice.text for notice in notices]


def _diff_concat_files(before: Fleet, after: Fleet, certnames: Collection[str]) -> list[FileDiff]:
    """Return the diffs of these nodes' concat files. Nodes with the same diff share an entry."""
    diff_once = cache(diff_texts)
    later_nodes = {node.name: node for node in after.nodes}
    nodes_by_diff = defaultdict(list)
    for node in before.nodes:
        if node.name not in certnames:
            continue
        old, new = _concat_texts(before, node), _concat_texts(after, later_nodes[node.name])
        for path in sorted({*old, *new}):
            if old.get(path) != new.get(path):
                nodes_by_diff[path, diff_once(path, old.get(path), new.get(path))].append(node)
    return [FileDiff(path, nodes, text) for (path, text), nodes in nodes_by_diff.items()]


def _concat_texts(fleet: Fleet, node: Node) -> dict[str, str]:
    """Return the text of each concat file that a node writes, by path."""
    texts = {}
    for file, pieces in fleet.concats.assembled(node).items():
        fragments = [piece.fragment for piece in pieces]
        if not file.present or file.is_removed_with(fragments):
            continue
        parts = []
        for fragment in fragments:
            text = file.text_of(fragment)
            parts.append(f"<unknown text of '{fragment.name}'>\n" if text is None else text)
        texts[file.path] = "".join(parts)
    return texts


def diff_texts(path: str, old: str | None, new: str | None) -> str:
    """Return the diff of two texts of a file. None means that the file does not exist."""
    old_name = "/dev/null" if old is None else printable(path)
    new_name = "/dev/null" if new is None else printable(path)
    return "".join(unified_diff(_diff_lines(old or ""), _diff_lines(new or ""), old_name, new_name))


def _diff_lines(text: str) -> list[str]:
    *whole, rest = text.split("\n")
    lines = [line + "\n" for line in whole]
    if rest:
        lines.append(f"{rest}\n\\ No newline at end of file\n")
    return lines
