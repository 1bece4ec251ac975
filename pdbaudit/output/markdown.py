"""An audit, or a difference between two fleets, as a Markdown comment for a pull request.

A comment has a headline, a few bullets, and folded sections that are cut to fit GitHub's limit.
GitHub and GitLab look for @mentions and #references after they have undone Markdown's escapes,
and leave only code alone. So whatever is not a plain word is written as code.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from io import StringIO
from itertools import groupby
from typing import TextIO, TypeVar

from pdbaudit.audit.result import Audit
from pdbaudit.changes.difference import MAY_GAIN, MAY_LOSE
from pdbaudit.checks.findings import Finding
from pdbaudit.common.escaping import printable
from pdbaudit.common.wording import count
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.output.difference_text import (
    LOSSES,
    NOT_CHECKED,
    PARAMETERS,
    PAUSES,
    RESOURCES,
    SENDERS,
    STOPS,
    DifferenceText,
    format_shift,
    worse_findings,
)
from pdbaudit.output.findings import (
    count_errors_and_warnings,
    describe_not_checked,
    format_finding,
    ids_to_show_first,
    shown_findings,
    summarize_audit,
)
from pdbaudit.output.flows import short_names
from pdbaudit.output.terminal import Terminal
from pdbaudit.puppet.resources import hide_regex_node_titles

T = TypeVar("T")
# GitHub takes 65,536 characters. The rest is for headings, the closing note and a CI job's text.
_BYTES_IN_A_COMMENT = 60_000
_BULLETS_SHOWN = 8
_LONGEST_BULLET = 400
_LONGEST_BLOCK = 8_000
# A word or a number, but not seven hexadecimal digits, which may be linked to a commit.
_PLAIN_WORD = re.compile(r"(?![a-fA-F]{7})[A-Za-z][a-z]*(?:['-][a-z]+)*|[0-9]{1,3}(?:,[0-9]{3})*")
_PUNCTUATION = ",.;:"
_PLAIN_TEXT = Terminal(StringIO())  # 80 columns, no colour


def write_audit(stream: TextIO, audit: Audit, show_info: bool, show_values: bool) -> None:
    problems, is_incomplete = count_errors_and_warnings(audit), bool(audit.blind_spots)
    headline = _headline(problems, "no errors or warnings", is_incomplete, bool(audit.unchecked))
    findings = shown_findings(audit, show_info)
    # Long lists lose their end, so one finding of every check is moved to the front.
    first = ids_to_show_first(findings, _BULLETS_SHOWN)
    findings.sort(key=lambda finding: finding.id not in first)
    bullets = [("Could not see:", reason) for reason in audit.blind_spots]
    bullets += [(f"{finding.severity}, {finding.check}:", finding.message) for finding in findings]

    comment = Comment(headline, summarize_audit(audit, hint_info=not show_info))
    comment.add_bullets(bullets, limit=len(audit.blind_spots) + len(first))
    comment.add_sentences(NOT_CHECKED, describe_not_checked(audit.unchecked))
    _add_findings(comment, audit.fleet, findings, show_info, show_values)
    comment.add_sentences("Notices", audit.notices)
    stream.write(comment.text())


def write_difference(stream: TextIO, text: DifferenceText) -> None:
    difference, lists = text.difference, text.lists
    bullets = [("Compared:", difference.description)]
    bullets += [("Could not see:", reason) for reason in difference.blind_spots]
    bullets += [("Compile fails:", sentence) for sentence in lists[STOPS]]
    bullets += [("Left with nothing:", sentence) for sentence in lists[LOSSES]]
    for shift in difference.shifts:
        if shift.is_worse:
            finding = shift.finding
            bullets.append((f"{finding.severity}, {finding.check}, {shift.verb}:", finding.message))
    bullets += [("New sender:", sentence) for sentence in lists[SENDERS]]

    comment = Comment(_difference_headline(text), text.summary())
    comment.add_bullets(bullets)
    comment.add_sentences(NOT_CHECKED, text.all_not_checked)
    comment.add_sentences(STOPS, lists[STOPS])
    comment.add_sentences(LOSSES, lists[LOSSES])
    comment.add_sentences(PAUSES, lists[PAUSES])
    worse = worse_findings(difference)
    _add_findings(comment, difference.after, worse, show_info=True, show_values=text.show_values)
    comment.add_sentences(SENDERS, lists[SENDERS])
    comment.add_section("Nodes whose flows change", text.moved_nodes, partial(_format_node, text))
    comment.add_sentences(PARAMETERS, lists[PARAMETERS])
    comment.add_section(RESOURCES, text.resources, text.format_resource, "diff")
    better = [shift for shift in difference.shifts if not shift.is_worse]
    comment.add_section("Findings that end or shrink", better, format_shift)
    comment.add_sentences("Notices", difference.caveats)
    comment.add_section("Concat files", difference.diffs or [], text.format_file_diff, "diff")
    stream.write(comment.text())


def _difference_headline(text: DifferenceText) -> str:
    """Return the counts of all that gets worse, or a statement that nothing does."""
    difference, problems = text.difference, text.harms()
    worse = Counter(shift.finding.severity for shift in difference.shifts if shift.is_worse)
    for severity in ("error", "warning"):
        if worse[severity]:
            problems.append(count(worse[severity], f"new or grown {severity}"))
    if difference.wanted_lost:
        problems.append(text.wanted_losses())
    if difference.new_senders:
        problems.append(count(len(difference.new_senders), "new sender"))
    if difference.pauses:
        problems.append(count(len(difference.pauses), "passing failure"))
    is_incomplete = any([difference.blind_spots, difference.unchecked_nodes, difference.is_partial])
    is_unsure = any(change in (MAY_GAIN, MAY_LOSE) and flows for change, flows in difference.moves)
    has_gaps = is_unsure or bool(text.all_not_checked)
    return _headline(problems, "no new errors or warnings", is_incomplete, has_gaps)


def _headline(problems: list[str], all_clear: str, is_incomplete: bool, has_gaps: bool) -> str:
    """Return the problems, or else `all_clear`, with a word on what was not checked."""
    if is_incomplete:
        return ", ".join([*problems, "INCOMPLETE"]) + ": not everything was checked"
    return ", ".join(problems) or all_clear + (" in what was checked" if has_gaps else "")


def _add_findings(
    comment: "Comment", fleet: Fleet, findings: list[Finding], show_info: bool, show_values: bool
) -> None:
    names = short_names(fleet.nodes)
    comment.add_section(
        "Findings, with evidence and fixes",
        findings,
        lambda terminal, finding: format_finding(terminal, names, finding, show_info, show_values),
    )


def _format_node(text: DifferenceText, terminal: Terminal, certname: str) -> str:
    lines = [terminal.paragraph(certname)]
    for way, number, titles in text.moves_of(certname):
        lines.append(terminal.paragraph(titles, f"  {way} {number:,}: "))
    return "\n".join(lines)


class Comment:
    """A Comment collects Markdown up to the size limit, so what is added last is cut first.

    The headline, headings and labels are written by pdbaudit, and are not escaped.
    """

    def __init__(self, headline: str, summary: str) -> None:
        self._parts = [f"### pdbaudit: {headline}", summary]
        self._left_out: list[str] = []

    def add_bullets(self, items: Sequence[tuple[str, str]], limit: int = _BULLETS_SHOWN) -> None:
        """Add a list of the first few items, each a label and a text."""
        lines = [f"- **{label}** {_escape_line(text)}" for label, text in items[:limit]]
        if len(items) > limit:
            lines.append(f"- and {len(items) - limit:,} more")
        if lines:
            self._parts.append("\n".join(lines))

    def add_sentences(self, heading: str, sentences: Sequence[str]) -> None:
        """Add a folded section of wrapped sentences."""
        self.add_section(heading, sentences, Terminal.paragraph)

    def add_section(
        self,
        heading: str,
        items: Sequence[T],
        format_item: Callable[[Terminal, T], str],
        language: str = "text",
    ) -> None:
        """Add a folded section with a code block for each item that fits, as a terminal has it.

        A section takes at most half of the remaining room, so that later ones get some too.
        """
        room = (_BYTES_IN_A_COMMENT - sum(_size_in_bytes(part) for part in self._parts)) // 2
        blocks, total = [], len(items)
        for item in items:
            block = _code_block(format_item(_PLAIN_TEXT, item), language)
            room -= _size_in_bytes(block)
            if room < 0:
                break
            blocks.append(block)
        if blocks:
            opening = f"<details><summary>{heading} ({total:,})</summary>"
            self._parts += [opening, *blocks, "</details>"]
        if len(blocks) < total:
            self._left_out.append(f'{total - len(blocks):,} of {total:,} under "{heading}"')

    def text(self) -> str:
        """Return the whole comment, which ends with a note of what was cut, if anything was."""
        parts = list(self._parts)
        if self._left_out:
            left_out = "; ".join(self._left_out)
            parts.append(f"**Cut to fit a comment:** {left_out}. `--format json` has everything.")
        return "\n\n".join(parts) + "\n"


def _size_in_bytes(part: str) -> int:
    return len(part.encode(errors="backslashreplace")) + len("\n\n")


def _escape_line(text: str) -> str:
    """Return the text as one line of Markdown, in which all but the plain words is code."""
    text = printable(hide_regex_node_titles(text))
    if len(text) > _LONGEST_BULLET:
        text = f"{text[:_LONGEST_BULLET]}…"
    parts = []
    for is_plain, words in groupby(text.split(), _is_plain_word):
        phrase = " ".join(words)
        if is_plain:
            parts.append(phrase)
            continue
        end = phrase[-1] if len(phrase) > 1 and phrase[-1] in _PUNCTUATION else ""
        code, fence = phrase.removesuffix(end), _fence_for(phrase, shortest=1)
        parts.append(f"{fence} {code} {fence}{end}" if "`" in code else f"`{code}`{end}")
    return " ".join(parts)


def _is_plain_word(word: str) -> bool:
    return bool(_PLAIN_WORD.fullmatch(word[:-1] if word[-1] in _PUNCTUATION else word))


def _code_block(text: str, language: str) -> str:
    text = printable(text, keep="\n\t").rstrip("\n")
    if (more := len(text) - _LONGEST_BLOCK) > 0:
        text = f"{text[:_LONGEST_BLOCK]}\n... cut here: {count(more, 'more character')}"
    fence = _fence_for(text, shortest=3)
    return f"{fence}{language}\n{text}\n{fence}"


def _fence_for(text: str, shortest: int) -> str:
    """Return a row of backticks that is longer than any in the text."""
    longest = max((len(backticks) for backticks in re.findall("`+", text)), default=0)
    return "`" * max(shortest, longest + 1)
