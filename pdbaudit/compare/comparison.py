"""An audit held against the state that the last one left."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from pdbaudit.audit.running import Audit, reaches
from pdbaudit.checks import LEAK_CHECKS
from pdbaudit.compare.collapse import Collapse, Levels
from pdbaudit.compare.sight import Viewpoint, covers, gap_key
from pdbaudit.compare.state import Caveat, Known, State
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.codes import codes, distinct
from pdbaudit.model.findings import SEVERITIES, Finding, Severity, Unchecked

Change = Literal["new", "grown", "eased", ""]


@dataclass(frozen=True)
class Open:
    """A finding of this audit, with its past."""

    finding: Finding
    first_seen: datetime
    change: Change
    added: tuple[str, ...] = ()  # nodes that it had not been seen on
    was: Severity | None = None  # its last severity, if that was another


@dataclass
class Comparison:
    audit: Audit
    now: datetime
    previous: datetime | None  # None on the first run
    open: list[Open] = field(default_factory=list)
    resolved: list[Known] = field(default_factory=list)
    accepted: list[Known] = field(default_factory=list)  # since the last run
    unseen: list[tuple[Known, str]] = field(default_factory=list)  # with the reason
    collapsed: list[Collapse] = field(default_factory=list)
    recovered: list[str] = field(default_factory=list)
    new_gaps: list[Unchecked] = field(default_factory=list)
    new_notices: list[str] = field(default_factory=list)
    state: State = field(default_factory=State)

    def changed(self, change: Change) -> list[Open]:
        return [each for each in self.open if each.change == change]

    def fails(self, fail_on: str) -> bool:
        """A collapse counts as a warning, on the run that first sees it."""
        worse = [each.finding.severity for each in self.changed("new") + self.changed("grown")]
        worse += ("warning" for each in self.collapsed if each.is_new)
        return any(reaches(severity, fail_on) for severity in worse)


def compare(
    audit: Audit, before: State, now: datetime, manifest_folders: Sequence[str] = ()
) -> Comparison:
    result = Comparison(audit, now, before.last_success)
    viewpoint = Viewpoint(audit, manifest_folders)
    pasts, absent = _paired(audit, before.findings)
    kept = [_seen(result, viewpoint, each, pasts.get(each)) for each in audit.findings]
    allowed = {finding.id for finding in audit.accepted}
    for known in absent:
        why = "" if known.id in allowed else viewpoint.why_unseen(known)
        if why:
            kept.append(known)
            result.unseen += [] if known.accepted else [(known, why)]
        elif known.id in allowed or viewpoint.excuses(known):
            kept.append(replace(known, accepted=True))
            result.accepted += [] if known.accepted else [known]
        elif not known.accepted:
            result.resolved.append(known)

    levels = Levels(audit, before.families, kept + result.resolved, result.resolved, now)
    result.collapsed, result.recovered = levels.collapsed, levels.recovered
    result.state = State(now, kept, levels.baselines, _caveats(result, before.caveats))
    return result


def nodes_of(fleet: Fleet, finding: Finding) -> list[str]:
    """The nodes at either end of a finding's rows, and those that it stops from compiling."""
    exporters = fleet.exporter[codes(distinct(finding.rows.export))]
    return fleet.names([*distinct(exporters), *distinct(finding.rows.receiver), *finding.stops])


def _paired(audit: Audit, before: Sequence[Known]) -> tuple[dict[Finding, Known], list[Known]]:
    """Each finding's past, and the pasts that are left over.

    Findings with the same names are numbered, and move up when one ends. So among those, what they
    say and where counts before the number.
    """
    namesakes = defaultdict(list)
    for position, known in enumerate(before):
        namesakes[known.id.partition("-")[0]].append((position, known))
    candidates = []
    for finding in audit.findings:
        nodes = set(nodes_of(audit.fleet, finding))
        for position, known in namesakes[finding.id.partition("-")[0]]:
            shared = len(nodes.intersection(known.nodes)) / (len(nodes.union(known.nodes)) or 1)
            same = known.severity == finding.severity, known.message == finding.message
            candidates.append(((shared, *same, known.id == finding.id), finding, position))
    pasts, left = {}, dict(enumerate(before))
    for _, finding, position in sorted(candidates, key=lambda each: each[0], reverse=True):
        if finding not in pasts and position in left:
            pasts[finding] = left.pop(position)
    return pasts, list(left.values())


def _seen(result: Comparison, viewpoint: Viewpoint, finding: Finding, old: Known | None) -> Known:
    fleet = result.audit.fleet
    nodes = set(nodes_of(fleet, finding))
    first_seen = old.first_seen if old else result.now
    if old is None or old.accepted:
        result.open.append(Open(finding, first_seen, "new"))
    else:
        added = tuple(sorted(nodes.difference(old.nodes)))
        rise = SEVERITIES.index(old.severity) - SEVERITIES.index(finding.severity)
        change: Change = "grown" if added or rise > 0 else "eased" if rise else ""
        result.open.append(Open(finding, first_seen, change, added, old.severity if rise else None))
    # Nodes that PuppetDB has purged are forgotten, or a fleet that replaces them would grow this.
    earlier = [
        name
        for name in (old.nodes if old else ())
        if name in fleet.node_codes or not fleet.catalogs.has_node_states
    ]
    return Known(
        id=finding.id,
        check=finding.check,
        severity=finding.severity,
        message=finding.message,
        family=finding.family.key if finding.family else (),
        first_seen=first_seen,
        last_seen=result.now,
        nodes=tuple(sorted(nodes.union(earlier))),
        unwanted_flows=max(_unwanted_flows(fleet, finding), old.unwanted_flows if old else 0),
        accepted=False,
        sight=viewpoint.sight_of(finding, nodes),
    )


def _unwanted_flows(fleet: Fleet, finding: Finding) -> int:
    if finding.check in (*LEAK_CHECKS, "orphan-fragment"):
        return len(finding.rows)
    if finding.check == "exposed-secret":
        return sum(len(fleet.receivers(export)) for export in distinct(finding.rows.export))
    return 0


def _caveats(result: Comparison, before: Sequence[Caveat]) -> list[Caveat]:
    """Note the blind spots and notices that are new, and return all that are to be remembered."""
    audit, selection = result.audit, result.audit.chosen.selection
    said = {caveat.key: caveat for caveat in before}
    kept = {
        caveat.key: caveat
        for caveat in before
        if caveat.check not in ("", *audit.checks) or not covers(selection, caveat.selection)
    }

    def is_new(key: str, check: str = "", nodes: tuple[str, ...] = ()) -> bool:
        other = kept.get(key, Caveat(key=key, check=check, selection=selection, nodes=()))
        kept[key] = replace(other, nodes=tuple(sorted({*other.nodes, *nodes})))
        return key not in said or not set(nodes) <= set(said[key].nodes)

    gaps = [gap for gap in audit.unchecked if is_new(gap_key(gap), gap.check, gap.nodes)]
    result.new_gaps = [gap for gap in gaps if not gap.routine or result.fails("warning")]
    result.new_notices = [notice for notice in audit.notices if is_new(notice)]
    return list(kept.values())
