"""A pull-request comment: of limited length, and with whatever users wrote kept as text.

GitHub and GitLab find mentions and references after they have undone Markdown's escapes. Only code
is left alone, so all but plain words is written as code.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from io import StringIO
from itertools import groupby
from typing import TextIO

from pdbaudit.audit.result import Audit
from pdbaudit.changes.fleets import FleetDifference
from pdbaudit.changes.flows import MAY_GAIN, MAY_LOSE
from pdbaudit.checks.findings import Finding
from pdbaudit.common.escaping import printable
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.output import differences
from pdbaudit.output.differences import moves_by_node, worse_findings
from pdbaudit.output.findings import describe_not_checked, format_finding, summarize_audit
from pdbaudit.output.flows import short_names
from pdbaudit.output.terminal import Terminal
from pdbaudit.puppet.names import readable

# GitHub takes 65,536 characters. The rest is for the closing note, and for what a job adds.
MOST_BYTES = 60_000
MOST_BULLETS = 8
LONGEST_LINE = 400
LONGEST_BLOCK = 8_000
# Seven hexadecimal digits may name a commit.
_PLAIN = re.compile(r"(?![a-fA-F]{7})[A-Za-z][a-z]*(?:['-][a-z]+)*|[0-9]{1,3}(?:,[0-9]{3})*")


def prose(text: str) -> str:
    """One line, to stand behind a label."""
    text = printable(readable(text))
    if len(text) > LONGEST_LINE:
        text = f"{text[:LONGEST_LINE]}…"
    parts = []
    for is_plain, run in groupby(text.split(), _is_plain):
        words = " ".join(run)
        parts.append(words if is_plain else _code(words))
    return " ".join(parts)


def _is_plain(word: str) -> bool:
    return bool(_PLAIN.fullmatch(word[:-1] if word[-1] in ",.;:" else word))


def _code(text: str) -> str:
    if len(text) > 1 and text[-1] in ",.;:":
        return _span(text[:-1]) + text[-1]
    return _span(text)


def _span(text: str) -> str:
    ticks = _ticks(text, least=1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _fenced(text: str, language: str) -> str:
    text = printable(text, keep="\n\t").rstrip("\n")
    if (more := len(text) - LONGEST_BLOCK) > 0:
        text = f"{text[:LONGEST_BLOCK]}\n... cut here: {count(more, 'more character')}"
    ticks = _ticks(text, least=3)
    return f"{ticks}{language}\n{text}\n{ticks}"


class Comment:
    """What is added first is the last to be cut. Headings and labels are ours, and not escaped."""

    def __init__(self, headline: str, summary: str) -> None:
        self._parts: list[str] = []
        self._room = MOST_BYTES
        self._cut: list[str] = []
        self._add(f"### pdbaudit: {headline}\n\n{summary}")

    def bullets(self, items: Sequence[tuple[str, str]]) -> None:
        """The first few, each a label and a text."""
        lines = [f"- **{label}** {prose(text)}" for label, text in items[:MOST_BULLETS]]
        if (more := len(items) - MOST_BULLETS) > 0:
            lines.append(f"- and {more:,} more")
        if lines and not self._add("\n".join(lines)):
            self._cut.append(f"a list of {len(items):,}")

    def fold(self, heading: str, total: int, texts: Iterable[str], language: str = "text") -> None:
        """As many of the `total` texts as fit in half the room, so that later folds have some."""
        room, shown = self._room // 2, []
        for text in texts:
            block = _fenced(text, language)
            room -= _size(block)
            if room < 0:
                break
            shown.append(block)
        opening = f"<details><summary>{heading} ({total:,})</summary>"
        if shown and not self._add("\n\n".join([opening, *shown, "</details>"])):
            shown = []
        if len(shown) < total:
            self._cut.append(f'{total - len(shown):,} of {total:,} under "{heading}"')

    def text(self) -> str:
        parts = list(self._parts)
        if self._cut:
            left_out = "; ".join(self._cut)
            parts.append(f"**Cut to fit a comment:** {left_out}. `--format json` has everything.")
        return "\n\n".join(parts) + "\n"

    def _add(self, part: str) -> bool:
        if _size(part) > self._room:
            return False
        self._room -= _size(part)
        self._parts.append(part)
        return True


def _size(part: str) -> int:
    return len(part.encode(errors="backslashreplace")) + len("\n\n")


_PLAIN_TEXT = Terminal(StringIO())


def write_audit(stream: TextIO, audit: Audit, show_info: bool, show_values: bool) -> None:
    found = audit.severities
    alarms = [count(found[each], each) for each in ("error", "warning") if found[each]]
    gaps = describe_not_checked(audit.unchecked)
    headline = _headline(alarms, "no errors or warnings", bool(audit.blind_spots), bool(gaps))
    comment = Comment(headline, summarize_audit(audit, hint_info=not show_info))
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
    names = differences.names_in(difference)
    worse = [shift for shift in difference.shifts if shift.is_worse]
    stops = differences.failures(difference.stops, names)
    pauses = differences.failures(difference.pauses, names)
    senders = differences.new_senders(difference, names)
    gaps = differences.not_checked(difference, names) + describe_not_checked(difference.unchecked)

    comment = Comment(
        _verdict(difference, bool(gaps)), differences.summarize_difference(difference)
    )
    bullets = [("Compared:", difference.description)]
    bullets += (("Could not see:", spot) for spot in difference.blind_spots)
    bullets += (("Compile fails:", line) for line in stops)
    losses = differences.left_with_nothing(difference.left_with_nothing, names)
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
    changed = differences.changed_parameters(difference, show_values)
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
    if clause := differences.nodes_left_with_nothing(difference):
        alarms.append(clause)
    worse = Counter(shift.finding.severity for shift in difference.shifts if shift.is_worse)
    for severity in ("error", "warning"):
        if worse[severity]:
            alarms.append(count(worse[severity], f"new or grown {severity}"))
    if difference.wanted_lost:
        alarms.append(differences.losses(difference)[0])
    if difference.new_senders:
        alarms.append(count(len(difference.new_senders), "new sender"))
    if difference.pauses:
        alarms.append(count(len(difference.pauses), "passing failure"))
    is_unsure = any(kind in (MAY_GAIN, MAY_LOSE) and rows for kind, rows in difference.moves)
    is_incomplete = bool(
        difference.blind_spots or difference.unchecked_nodes or difference.is_partial
    )
    calm = "no new errors or warnings"
    return _headline(alarms, calm, is_incomplete, has_gaps or is_unsure)


def _headline(alarms: Sequence[str], calm: str, is_incomplete: bool, has_gaps: bool) -> str:
    if is_incomplete:
        return ", ".join([*alarms, "INCOMPLETE"]) + ": not everything was checked"
    return ", ".join(alarms) or calm + (" in what was checked" if has_gaps else "")


def _fold_lines(comment: Comment, heading: str, lines: Sequence[str]) -> None:
    comment.fold(heading, len(lines), map(_PLAIN_TEXT.paragraph, lines))


def _fold_findings(
    comment: Comment, fleet: Fleet, findings: Sequence[Finding], info: bool, values: bool
) -> None:
    names = short_names(fleet.nodes)
    blocks = (format_finding(_PLAIN_TEXT, names, each, info, values) for each in findings)
    comment.fold("Findings, with evidence and fixes", len(findings), blocks)


def _nodes(difference: FleetDifference) -> Iterator[str]:
    for certname, moves in moves_by_node(difference):
        lines = [_PLAIN_TEXT.paragraph(certname)]
        for kind, number, titles in differences.node_lines(moves):
            lines.append(_PLAIN_TEXT.paragraph(titles, f"  {kind} {number:,}: "))
        yield "\n".join(lines)


def _improvements(difference: FleetDifference) -> Iterator[str]:
    for shift in difference.shifts:
        if not shift.is_worse:
            yield f"{shift.verb}: {shift.finding.check}: {shift.finding.message}"
