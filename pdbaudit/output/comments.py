"""An audit, or a difference between two fleets, as a comment on a pull request."""

from collections import Counter
from collections.abc import Iterator, Sequence
from io import StringIO
from typing import TextIO

from pdbaudit.audit.result import Audit
from pdbaudit.changes.fleets import FleetDifference
from pdbaudit.changes.flows import MAY_GAIN, MAY_LOSE
from pdbaudit.checks.findings import Finding
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.output import audit_table, difference_table
from pdbaudit.output.difference_rows import moves_by_node, worse_findings
from pdbaudit.output.excerpts import short_names
from pdbaudit.output.markdown import Comment
from pdbaudit.output.terminal import Terminal

_PLAIN = Terminal(StringIO())


def write_audit(stream: TextIO, audit: Audit, show_info: bool, show_values: bool) -> None:
    found = audit.severities
    alarms = [count(found[each], each) for each in ("error", "warning") if found[each]]
    gaps = audit_table.gap_lines(audit.unchecked)
    headline = _headline(alarms, "no errors or warnings", bool(audit.blind_spots), bool(gaps))
    comment = Comment(headline, audit_table.summary(audit, hint_info=not show_info))
    shown = [each for each in audit.findings if show_info or each.severity != "info"]
    comment.bullets(
        [
            *(("Could not see:", spot) for spot in audit.blind_spots),
            *((f"{each.severity}, {each.check}:", each.message) for each in shown),
        ]
    )
    _fold_lines(comment, "Not checked", gaps)
    _fold_findings(comment, audit.fleet, shown, show_info, show_values)
    _fold_lines(comment, "Notices", audit.notices)
    stream.write(comment.text())


def write_difference(stream: TextIO, difference: FleetDifference, show_values: bool) -> None:
    names = difference_table.names_in(difference)
    worse = [shift for shift in difference.shifts if shift.is_worse]
    stops = difference_table.failures(difference.stops, names)
    pauses = difference_table.failures(difference.pauses, names)
    senders = difference_table.new_senders(difference, names)
    gaps = difference_table.not_checked(difference, names) + audit_table.gap_lines(difference.gaps)

    comment = Comment(_verdict(difference, bool(gaps)), difference_table.summary(difference))
    bullets = [("Compared:", difference.description)]
    bullets += (("Could not see:", spot) for spot in difference.blind_spots)
    bullets += (("Compile fails:", line) for line in stops)
    losses = difference_table.left_with_nothing(difference.left_with_nothing, names)
    bullets += (("Left with nothing:", line) for line in losses)
    for finding, verb, _, _ in worse:
        bullets.append((f"{finding.severity}, {finding.check}, {verb}:", finding.message))
    comment.bullets(bullets + [("New sender:", line) for line in senders])

    _fold_lines(comment, "Not checked", gaps)
    _fold_lines(comment, "Compiles that fail", stops)
    _fold_lines(comment, "Compiles that fail only until the exporters have run", pauses)
    _fold_findings(comment, difference.after, worse_findings(difference), True, show_values)
    _fold_lines(comment, "New senders", senders)
    receivers = {node.name for _, rows in difference.moves for node in rows.receivers}
    comment.fold("Nodes whose flows change", len(receivers), _nodes(difference))
    changed = difference_table.changed_parameters(difference, show_values)
    _fold_lines(comment, "Changed parameters", changed)
    _fold_lines(comment, "Findings that end or shrink", list(_improvements(difference)))
    _fold_lines(comment, "Notices", difference.caveats)
    diffs = difference.diffs or []
    texts = (f"on {some([names[n.name] for n in each.nodes])}\n{each.text}" for each in diffs)
    comment.fold("Concat files", len(diffs), texts, "diff")
    stream.write(comment.text())


def _verdict(difference: FleetDifference, has_gaps: bool) -> str:
    alarms = []
    for is_certain, verb in ((True, "would"), (False, "may")):
        if nodes := {stop.node for stop in difference.stops if stop.certain == is_certain}:
            alarms.append(f"{count(len(nodes), 'node')} {verb} not compile")
    if clause := difference_table.nodes_left_with_nothing(difference):
        alarms.append(clause)
    worse = Counter(shift.finding.severity for shift in difference.shifts if shift.is_worse)
    for severity in ("error", "warning"):
        if worse[severity]:
            alarms.append(count(worse[severity], f"new or grown {severity}"))
    if difference.wanted_lost:
        alarms.append(difference_table.losses(difference)[0])
    if difference.new_senders:
        alarms.append(count(len(difference.new_senders), "new sender"))
    if difference.pauses:
        alarms.append(count(len(difference.pauses), "passing failure"))
    is_unsure = any(kind in (MAY_GAIN, MAY_LOSE) and rows for kind, rows in difference.moves)
    is_incomplete = bool(difference.blind_spots or difference.unchecked or difference.is_partial)
    calm = "no new errors or warnings"
    return _headline(alarms, calm, is_incomplete, has_gaps or is_unsure)


def _headline(alarms: Sequence[str], calm: str, is_incomplete: bool, has_gaps: bool) -> str:
    if is_incomplete:
        return ", ".join([*alarms, "INCOMPLETE"]) + ": not everything was checked"
    return ", ".join(alarms) or calm + (" in what was checked" if has_gaps else "")


def _fold_lines(comment: Comment, heading: str, lines: Sequence[str]) -> None:
    comment.fold(heading, len(lines), map(_PLAIN.paragraph, lines))


def _fold_findings(
    comment: Comment, fleet: Fleet, findings: Sequence[Finding], info: bool, values: bool
) -> None:
    names = short_names(fleet.nodes)
    blocks = (audit_table.finding_block(_PLAIN, names, each, info, values) for each in findings)
    comment.fold("Findings, with evidence and fixes", len(findings), blocks)


def _nodes(difference: FleetDifference) -> Iterator[str]:
    for certname, moves in moves_by_node(difference):
        lines = [_PLAIN.paragraph(certname)]
        for kind, number, titles in difference_table.node_lines(moves):
            lines.append(_PLAIN.paragraph(titles, f"  {kind} {number:,}: "))
        yield "\n".join(lines)


def _improvements(difference: FleetDifference) -> Iterator[str]:
    for shift in difference.shifts:
        if not shift.is_worse:
            yield f"{shift.verb}: {shift.finding.check}: {shift.finding.message}"
