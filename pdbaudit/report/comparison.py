"""An audit held against the state that the last one left."""

from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain
from typing import Literal

from pdbaudit.audit.result import Audit
from pdbaudit.changes.findings import Difference, Extent, differences
from pdbaudit.changes.losses import change_fails
from pdbaudit.changes.senders import NewSender
from pdbaudit.checks.findings import MOST_PLACES_NAMED, SEVERITIES, Finding
from pdbaudit.common.grouping import grouped
from pdbaudit.common.masking import masker
from pdbaudit.fleet.not_checked import NotChecked, Notice
from pdbaudit.report.accepted import Accepted, accepted_in
from pdbaudit.report.known_senders import senders_since
from pdbaudit.report.scope import AuditScope, covers, name_of
from pdbaudit.report.sharing_changes import Collapse, SharingChanges
from pdbaudit.report.state import Caveat, CaveatName, RememberedFinding, State

Change = Literal["new", "grown", "eased", ""]


@dataclass(frozen=True)
class OpenFinding:
    """A finding of this audit, with its past."""

    finding: Finding
    first_seen: datetime
    difference: Difference

    @property
    def change(self) -> Change:
        difference = self.difference
        if difference.before is None:
            return "new"
        if difference.added_nodes or difference.added_places or difference.rise > 0:
            return "grown"
        return "eased" if difference.rise else ""

    @property
    def is_news(self) -> bool:
        """An info note is none."""
        return self.change in ("new", "grown") and self.finding.severity != "info"


@dataclass
class Comparison:
    audit: Audit
    now: datetime
    previous: datetime | None  # None on the first run
    state: State
    flows: SharingChanges
    new_senders: list[NewSender]
    accepted: dict[str, Accepted]  # by id
    open: list[OpenFinding] = field(default_factory=list)
    resolved: list[RememberedFinding] = field(default_factory=list)
    newly_accepted: list[RememberedFinding] = field(default_factory=list)
    unseen: list[tuple[RememberedFinding, str]] = field(default_factory=list)  # with the reason
    collapsed: list[Collapse] = field(default_factory=list)
    recovered: list[str] = field(default_factory=list)
    partial_losses: list[str] = field(default_factory=list)  # of wanted flows, where others stay
    new_gaps: list[NotChecked] = field(default_factory=list)
    new_notices: list[Notice] = field(default_factory=list)

    def changed(self, change: Change) -> list[OpenFinding]:
        return [each for each in self.open if each.change == change]

    def fails(self, fail_on: str) -> bool:
        """A collapse counts as a warning, on the run that first sees it."""
        worse = [each.finding.severity for each in self.changed("new") + self.changed("grown")]
        has_collapsed = any(each.is_new for each in self.collapsed)
        return change_fails(fail_on, worse, has_collapsed, bool(self.partial_losses))


def compare(audit: Audit, before: State, now: datetime, key: bytes) -> Comparison:
    """`key` is that of the digests in the state."""
    flows = SharingChanges(audit, before.sharing, key, now)
    new_senders, senders = senders_since(before.senders, audit.selected)
    state = State(now, [], [], senders, flows.records)
    result = Comparison(
        audit, now, before.last_success, state, flows, new_senders, accepted_in(audit)
    )
    scope = AuditScope(audit, now)
    pasts = grouped(before.findings, lambda known: known.finding_id)
    were_open = {id_: extent for id_, past in pasts.items() if (extent := _extent(past))}
    changes = differences(were_open, {each.id: Extent.of(each) for each in audit.findings})
    for finding in audit.findings:
        known = _remembered(result, scope, finding, pasts.pop(finding.id, []), False)
        result.state.findings.append(known)
        result.open.append(OpenFinding(finding, known.first_seen, changes[finding.id]))
    partly_open = audit.withheld.union(finding.id for finding in audit.findings)
    for id_, accepted in result.accepted.items():
        if id_ in partly_open:
            continue
        past = pasts.pop(id_, [])
        result.state.findings.append(_remembered(result, scope, accepted.finding, past, True))
        result.newly_accepted += (known for known in past if not known.accepted)
    for known in chain.from_iterable(pasts.values()):
        _not_listed(result, scope, known)

    result.collapsed, result.recovered = flows.collapses, flows.recovered
    result.partial_losses = flows.partial_losses
    _note_caveats(result, before.caveats)
    return result


def _extent(past: list[RememberedFinding]) -> Extent | None:
    """What was accepted is new when it returns."""
    if not (unaccepted := [known for known in past if not known.accepted]):
        return None
    return Extent(
        min((known.severity for known in unaccepted), key=SEVERITIES.index),
        frozenset().union(*(known.places for known in unaccepted)),
        frozenset().union(*(known.nodes for known in unaccepted)),
    )


def _remembered(
    result: Comparison,
    scope: AuditScope,
    finding: Finding,
    past: list[RememberedFinding],
    is_accepted: bool,
) -> RememberedFinding:
    """Return what the state is to keep of a finding that this audit has seen."""
    fleet, extent = result.audit.fleet, Extent.of(finding)
    nodes, places = set(extent.nodes), set(extent.places)
    for known in past:
        # Purged nodes are forgotten, or a fleet that replaces its nodes would grow this.
        nodes.update(
            scope.certnames.intersection(known.nodes)
            if fleet.catalogs.has_node_states
            else known.nodes
        )
        if any(known.places) and scope.why_unseen(known):
            places.update(filter(None, known.places))
    return RememberedFinding(
        id=finding.id,
        check=finding.check,
        severity=finding.severity,
        message=masker().mask(finding.message),
        family=finding.main.family.key if finding.main.family else (),
        first_seen=min((known.first_seen for known in past), default=result.now),
        last_seen=result.now,
        nodes=tuple(sorted(nodes)),
        accepted=is_accepted,
        places=tuple(sorted(places)),
        conditions=scope.conditions_of(finding, extent.nodes),
        locations=tuple(map(str, finding.locations[:MOST_PLACES_NAMED])),
    )


def _not_listed(result: Comparison, scope: AuditScope, known: RememberedFinding) -> None:
    """Call an earlier finding resolved, if this audit could have seen it."""
    known = scope.with_missing_nodes_dated(known)
    if why := scope.why_unseen(known):
        result.state.findings.append(known)
        result.unseen.append((known, why))
    else:
        result.resolved.append(known)


def _note_caveats(result: Comparison, before: list[Caveat]) -> None:
    """Note the blind spots and notices that are new, and remember all that may still hold."""
    audit, selection = result.audit, result.audit.selected.selection
    said = {caveat.name: caveat for caveat in before}
    kept = {}
    for name, caveat in said.items():
        if name.check not in ("", *audit.checks) or not covers(selection, caveat.selection):
            kept[name] = caveat

    def is_new(name: CaveatName, nodes: tuple[str, ...] = ()) -> bool:
        other = kept.get(name, Caveat(name, (), selection))
        kept[name] = Caveat(name, tuple(sorted({*other.nodes, *nodes})), other.selection)
        return name not in said or not set(nodes) <= set(said[name].nodes)

    has_news = result.fails("warning")
    for gap in audit.unchecked:
        if is_new(name_of(gap), gap.nodes) and (has_news or not gap.routine):
            result.new_gaps.append(gap)
    for notice in audit.noted:
        if sum(is_new(CaveatName(notice.kind, subject)) for subject in notice.subjects):
            result.new_notices.append(notice)
    result.state.caveats.extend(kept.values())
