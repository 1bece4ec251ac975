"""Compares an audit with the state that the last run of `report` left, and makes the next state.

Findings are matched by id. One that is no longer listed is accepted if the policy now covers it,
resolved if this audit could have seen it, and otherwise "not rechecked", and kept in the state.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal, NamedTuple

from pdbaudit.audit.result import Audit
from pdbaudit.audit.run import accept_and_select
from pdbaudit.changes.findings import Extent, Growth, counts_alike, ids_in, keys_of
from pdbaudit.changes.losses import change_fails
from pdbaudit.changes.senders import NewSender, Pool, known_senders, new_senders, senders_in
from pdbaudit.checks import BY_NAME, run_checks
from pdbaudit.checks.findings import MOST_PLACES_NAMED, SEVERITIES, Finding, Occurrence, findings_of
from pdbaudit.checks.policy import Policy
from pdbaudit.common.masking import masker
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.not_checked import NotChecked, Notice
from pdbaudit.report.scope import AuditScope, covers, name_of
from pdbaudit.report.sharing_changes import SharingReport
from pdbaudit.report.state import (
    KnownSenders,
    RemarkName,
    RememberedFinding,
    RememberedRemark,
    State,
)

Trend = Literal["new", "grown", "eased", ""]


@dataclass(frozen=True)
class OpenFinding:
    finding: Finding
    first_seen: datetime
    growth: Growth  # from the last run

    @property
    def change(self) -> Trend:
        growth = self.growth
        if growth.before is None:
            return "new"
        if growth.added_nodes or growth.added_places or growth.rise > 0:
            return "grown"
        return "eased" if growth.rise else ""

    @property
    def is_news(self) -> bool:
        return self.change in ("new", "grown") and self.finding.severity != "info"

    def describe_change(self) -> str:
        growth, clauses = self.growth, []
        if growth.before and growth.rise:
            clauses.append(f"from {growth.before.severity} to {self.finding.severity}")
        if growth.added_places:
            clauses.append(f"at {count(growth.added_places, 'more place')}")
        if added := growth.added_nodes:
            clauses.append(f"on {count(len(added), 'more node')}: {some(added, 8)}")
        return "; ".join(clauses)


class Report:
    """A Report holds what one run has to say, and the next `state`. `key` is for its digests."""

    def __init__(self, audit: Audit, before: State, now: datetime, key: bytes) -> None:
        self.audit, self.now = audit, now
        self.previous = before.last_success  # None on the first run
        self._scope = AuditScope(audit, now)
        self.sharing = SharingReport(audit, before.sharing, key, now)
        self.state = State(now, findings=[], caveats=[], sharing=self.sharing.records)
        self.new_senders = self._compare_senders(before.senders)

        self.accepted = _find_accepted(audit)
        self.open: list[OpenFinding] = []
        self.resolved: list[RememberedFinding] = []
        self.newly_accepted: list[tuple[RememberedFinding, str]] = []  # each with the reason
        self.not_rechecked: list[tuple[RememberedFinding, str]] = []  # the same
        self._compare_findings(before.findings)

        self.new_not_checked: list[NotChecked] = []
        self.new_notices: list[Notice] = []
        self._compare_remarks(before.caveats)

    def changed(self, change: Trend) -> list[OpenFinding]:
        return [item for item in self.open if item.change == change]

    def fails(self, fail_on: str) -> bool:
        """Return whether the exit code is 1. A new collapse counts as a warning."""
        worse = [item.finding.severity for item in self.changed("new") + self.changed("grown")]
        has_collapsed = any(collapse.is_new for collapse in self.sharing.collapses)
        return change_fails(fail_on, worse, has_collapsed, bool(self.sharing.partial_losses))

    def json_keys(self) -> dict[str, object]:
        """Return what latest.json has besides the audit."""
        keys: dict[str, object] = {}
        since, changes = self.sharing.since, self.sharing.changes
        if since and changes:
            keys["flows_since"] = since.isoformat()
            keys["flow_changes"] = [change.record() for change in changes]
        if self.sharing.not_compared:
            keys["flows_not_compared"] = self.sharing.not_compared
        if self.new_senders:
            keys["new_senders"] = [sender.record() for sender in self.new_senders]
        return keys

    def _compare_findings(self, before: list[RememberedFinding]) -> None:
        positions_by_key = defaultdict(set)
        for position, known in enumerate(before):
            for id_ in ids_in(known.places) | {known.finding_id}:
                positions_by_key[id_, known.joint_name].add(position)
        unmatched = dict(enumerate(before))

        def take_entries(finding: Finding) -> list[RememberedFinding]:
            """Return the finding's entries. An older state has several, and names no cause."""
            positions: set[int] = set()
            for id_, joint_name in keys_of(finding):
                positions.update(positions_by_key[id_, joint_name], positions_by_key[id_, ""])
            for position in positions:
                unmatched.pop(position, None)
            return [before[position] for position in sorted(positions)]

        for finding in self.audit.findings:
            entries = take_entries(finding)
            first_seen = self._remember(finding, entries, is_accepted=False).first_seen
            growth = Growth(_extent_while_open(entries), Extent.of(finding))
            self.open.append(OpenFinding(finding, first_seen, growth))

        open_ids = {finding.id for finding in self.audit.findings}
        for finding, reasons in self.accepted.values():
            if finding.id in open_ids:
                take_entries(finding)  # What an older state has of the accepted part is not fixed.
            elif finding.id not in self.audit.withheld:
                entries = take_entries(finding)
                self._remember(finding, entries, is_accepted=True)
                why = "; ".join(reasons)
                self.newly_accepted += [(known, why) for known in entries if not known.accepted]

        for known in unmatched.values():
            if why := self._scope.why_not_rechecked(known):
                self.not_rechecked.append((known, why))
                self.state.findings.append(self._scope.with_missing_nodes_dated(known))
            else:
                self.resolved.append(known)

    def _remember(
        self, finding: Finding, earlier: list[RememberedFinding], is_accepted: bool
    ) -> RememberedFinding:
        """Add a finding of this audit to the state, with all the nodes that it has been seen on."""
        extent = Extent.of(finding)
        nodes, places = set(extent.nodes), set(extent.places)
        for known in earlier:
            if not counts_alike(known.severity, finding.severity):
                continue
            nodes.update(known.nodes)
            unseen = set(known.places) - extent.places
            unseen -= {f"{id_}-" for id_ in ids_in(extent.places)}  # It has gained a suffix.
            if unseen and self._scope.why_not_rechecked(known):
                places |= unseen
        if self.audit.fleet.catalogs.has_node_states:
            # Purged nodes are forgotten, or a fleet that replaces its nodes would grow the state.
            nodes &= self._scope.certnames | extent.nodes
        lines = dict.fromkeys(str(location) for location in finding.locations)
        remembered = RememberedFinding(
            id=finding.id,
            check=finding.check,
            severity=finding.severity,
            message=masker().mask(finding.message),  # even with --show-values
            family=finding.main.family.key if finding.main.family else (),
            first_seen=min((known.first_seen for known in earlier), default=self.now),
            last_seen=self.now,
            nodes=tuple(sorted(nodes)),
            accepted=is_accepted,
            places=tuple(sorted(places)),
            conditions=self._scope.conditions_of(finding, extent.nodes),
            locations=tuple(lines)[:MOST_PLACES_NAMED],
            joint_name=finding.main.joint_name,
        )
        self.state.findings.append(remembered)
        return remembered

    def _compare_senders(self, before: list[KnownSenders]) -> list[NewSender]:
        """Return the classes that are new to a pool, and add to the state all that ever sent."""
        fleet, basis = self.audit.fleet, self.sharing.basis
        ever_seen: dict[Pool, set[str]] = defaultdict(set)
        watched, remembered = set(), {}
        for known in before:
            pool = Pool(*known.pool, via="query" if known.queries_from else "collector")
            ever_seen[pool].update(known.classes)
            remembered[pool, known.selection, known.queries_from] = known
            # What a narrower run, or one that saw fewer queries, missed may have been there then.
            has_same_queries = known.queries_from in ("", basis.queries_from)
            if has_same_queries and covers(known.selection, basis.selection):
                watched.add(pool)

        senders = senders_in(self.sharing.flows)
        for pool, classes in sorted(known_senders(senders, fleet).items()):
            if pool in watched or basis.is_complete:
                queries_from = basis.queries_from if pool.via == "query" else ""
                names = tuple(sorted(ever_seen[pool] | classes))
                known = KnownSenders(pool[:3], basis.selection, names, queries_from)
                remembered[pool, basis.selection, queries_from] = known
        self.state.senders.extend(remembered.values())
        return new_senders({pool: ever_seen[pool] for pool in watched}, senders)

    def _compare_remarks(self, before: list[RememberedRemark]) -> None:
        """Find the blind spots and notices that are new, and add to the state all that may hold."""
        audit, selection = self.audit, self.audit.selected.selection
        printed = {remark.name: remark for remark in before}
        kept = {}
        for name, remark in printed.items():
            if name.check not in ("", *audit.checks) or not covers(selection, remark.selection):
                kept[name] = remark

        def keep_and_tell_if_new(name: RemarkName, nodes: tuple[str, ...] = ()) -> bool:
            other = kept.get(name, RememberedRemark(name, (), selection))
            all_nodes = tuple(sorted({*other.nodes, *nodes}))
            kept[name] = RememberedRemark(name, all_nodes, other.selection)
            return name not in printed or not set(nodes) <= set(printed[name].nodes)

        has_news = self.fails("warning")
        for skipped in audit.unchecked:
            is_new = keep_and_tell_if_new(name_of(skipped), skipped.nodes)
            if is_new and (has_news or not skipped.routine):
                self.new_not_checked.append(skipped)
        for notice in audit.noted:
            are_new = [keep_and_tell_if_new(RemarkName(notice.kind, s)) for s in notice.subjects]
            if any(are_new):
                self.new_notices.append(notice)
        self.state.caveats.extend(kept.values())


def _extent_while_open(entries: list[RememberedFinding]) -> Extent | None:
    """Return how far a finding reached at the last run, or None if it was absent or accepted."""
    severities, places, nodes = [], set[str](), set[str]()
    for known in entries:
        if not known.accepted:
            severities.append(known.severity)
            places.update(known.places)
            nodes.update(known.nodes)
    if not severities:
        return None
    return Extent(min(severities, key=SEVERITIES.index), frozenset(places), frozenset(nodes))


class Accepted(NamedTuple):
    finding: Finding  # with only the accepted rows; the rest may still be open
    reasons: list[str]  # each names a rule or settings of the policy, and the expiry


def _find_accepted(audit: Audit) -> dict[str, Accepted]:
    """Return by id what [[allow]] rules, and settings such as `same_environment`, accept."""
    excused = list(_find_excused_by_settings(audit))
    excused_ids = {occurrence.id for occurrence in excused}
    allowed: list[Occurrence] = []
    for finding in audit.allowed:
        allowed += finding.occurrences
    accepted = {}
    for finding in findings_of(allowed + excused):
        reasons = []
        for rule in audit.accepted_by.get(finding.id, []):
            expiry = f"until {rule.until}" if rule.until else "with no expiry"
            reasons.append(f'{rule.name} ("{rule.reason}"), {expiry}')
        if finding.id in excused_ids:
            settings = _excusing_settings(audit.policy, finding.check).values()
            reasons.append(f"the policy's {' or '.join(settings)}, with no expiry")
        accepted[finding.id] = Accepted(finding, reasons)
    return accepted


def _excusing_settings(policy: Policy, check: str) -> dict[str, str]:
    """Return the settings in use that can excuse the check's findings, each as it is written."""
    settings = {}
    for name in BY_NAME[check].excused_by:
        value = getattr(policy, name)
        if value and name == "program":
            settings[name] = "[[program]]"
        elif value:
            settings[name] = f"{name} = {json.dumps(value, ensure_ascii=False)}"
    return settings


def _find_excused_by_settings(audit: Audit) -> Iterator[Occurrence]:
    """Run each check again without its settings, and yield what it finds only then."""
    for check in audit.checks:
        settings = _excusing_settings(audit.policy, check)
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
