"""An audit, or a difference between two fleets, as a Markdown comment for a pull request.

A comment has a headline, a few bullets, and folded sections that are cut to fit GitHub's limit.
GitHub and GitLab look for @mentions and #references after they have undone Markdown's escapes,
and leave only code alone. So whatever is not a plain word is written as code.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from io import StringIO
from itertools import groupby
from typing import TextIO

from pdbaudit.audit.result import Audit
from pdbaudit.changes.difference import MAY_GAIN, MAY_LOSE
from pdbaudit.checks.findings import Finding
from pdbaudit.common.escaping import printable
from pdbaudit.common.wording import count
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.output import differences
from pdbaudit.output.differences import LOSSES, NOT_CHECKED, PAUSES, SENDERS, STOPS, DifferenceText
from pdbaudit.output.findings import (
    count_errors_and_warnings,
    describe_not_checked,
    format_finding,
    ids_before_the_cut,
    shown_findings,
    summarize_audit,
)
from pdbaudit.output.flows import short_names
from pdbaudit.output.terminal import Terminal
from pdbaudit.puppet.resources import hide_regex_node_titles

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
    not_checked = describe_not_checked(audit.unchecked)
    problems = count_errors_and_warnings(audit)
    if audit.blind_spots:
        headline = _incomplete_headline(problems)
    else:
        scope = " in what was checked" if not_checked else ""
        headline = ", ".join(problems) or f"no errors or warnings{scope}"
    findings = shown_findings(audit, show_info)
    # The bullets and the folded section are both cut at the end, so every check goes early.
    first = ids_before_the_cut(findings, _BULLETS_SHOWN)
    findings.sort(key=lambda finding: finding.id not in first)
    bullets = [("Could not see:", reason) for reason in audit.blind_spots]
    bullets += [(f"{finding.severity}, {finding.check}:", finding.message) for finding in findings]

    comment = Comment(headline, summarize_audit(audit, hint_info=not show_info))
    comment.add_bullets(bullets, limit=len(audit.blind_spots) + len(first))
    comment.add_sentences("Not checked", not_checked)
    _add_findings(comment, audit.fleet, findings, show_info, show_values)
    comment.add_sentences("Notices", audit.notices)
    stream.write(comment.text())


def write_difference(stream: TextIO, text: DifferenceText) -> None:
    difference, lists = text.difference, text.lists
    not_checked = lists[NOT_CHECKED]
    if not difference.work:  # A preview's list has these already.
        not_checked = not_checked + describe_not_checked(difference.unchecked)
    bullets = [("Compared:", difference.description)]
    bullets += [("Could not see:", reason) for reason in difference.blind_spots]
    bullets += [("Compile fails:", sentence) for sentence in lists[STOPS]]
    bullets += [("Left with nothing:", sentence) for sentence in lists[LOSSES]]
    improvements = []
    for shift in difference.shifts:
        finding = shift.finding
        if shift.is_worse:
            bullets.append((f"{finding.severity}, {finding.check}, {shift.verb}:", finding.message))
        else:
            improvements.append(f"{shift.verb}: {finding.check}: {finding.message}")
    bullets += [("New sender:", sentence) for sentence in lists[SENDERS]]
    file_diffs = []
    for diff in difference.diffs or ():
        file_diffs.append(f"on {text.name(node.name for node in diff.nodes)}\n{diff.text}")

    comment = Comment(_difference_headline(text, bool(not_checked)), text.summary())
    comment.add_bullets(bullets)
    comment.add_sentences(NOT_CHECKED, not_checked)
    comment.add_sentences(STOPS, lists[STOPS])
    comment.add_sentences(PAUSES, lists[PAUSES])
    worse = differences.worse_findings(difference)
    _add_findings(comment, difference.after, worse, show_info=True, show_values=text.show_values)
    comment.add_sentences(SENDERS, lists[SENDERS])
    nodes = (_format_node(*node) for node in text.moves_by_node())
    comment.add_section("Nodes whose flows change", text.moves["node"].nunique(), nodes)
    comment.add_sentences(differences.PARAMETERS, lists[differences.PARAMETERS])
    blocks = (text.format_resource(_PLAIN_TEXT, resource) for resource in text.resources)
    comment.add_section(differences.RESOURCES, len(text.resources), blocks, language="diff")
    comment.add_sentences("Findings that end or shrink", improvements)
    comment.add_sentences("Notices", difference.caveats)
    comment.add_section("Concat files", len(file_diffs), file_diffs, language="diff")
    stream.write(comment.text())


def _difference_headline(text: DifferenceText, some_not_checked: bool) -> str:
    """Return the counts of all that gets worse, or a statement that nothing does."""
    difference, problems = text.difference, []
    for certain, verb in ((True, "would"), (False, "may")):
        if nodes := {stop.node for stop in difference.stops if stop.certain == certain}:
            problems.append(f"{count(len(nodes), 'node')} {verb} not compile")
    if difference.left_with_nothing:
        problems.append(text.left_with_nothing())
    worse = Counter(shift.finding.severity for shift in difference.shifts if shift.is_worse)
    for severity in ("error", "warning"):
        if worse[severity]:
            problems.append(count(worse[severity], f"new or grown {severity}"))
    if difference.resources and difference.resources.without_source:
        problems.append(count(len(difference.resources.without_source), "missing source"))
    if difference.wanted_lost:
        problems.append(text.wanted_losses())
    if difference.new_senders:
        problems.append(count(len(difference.new_senders), "new sender"))
    if difference.pauses:
        problems.append(count(len(difference.pauses), "passing failure"))

    if difference.blind_spots or difference.unchecked_nodes or difference.is_partial:
        return _incomplete_headline(problems)
    is_unsure = any(change in (MAY_GAIN, MAY_LOSE) and flows for change, flows in difference.moves)
    scope = " in what was checked" if some_not_checked or is_unsure else ""
    return ", ".join(problems) or f"no new errors or warnings{scope}"


def _incomplete_headline(problems: list[str]) -> str:
    return ", ".join([*problems, "INCOMPLETE"]) + ": not everything was checked"


def _add_findings(
    comment: "Comment", fleet: Fleet, findings: list[Finding], show_info: bool, show_values: bool
) -> None:
    names = short_names(fleet.nodes)
    blocks = (
        format_finding(_PLAIN_TEXT, names, finding, show_info, show_values) for finding in findings
    )
    comment.add_section("Findings, with evidence and fixes", len(findings), blocks)


def _format_node(certname: str, ways: list[tuple[str, int, str]]) -> str:
    lines = [_PLAIN_TEXT.paragraph(titles, f"  {way} {number:,}: ") for way, number, titles in ways]
    return "\n".join([_PLAIN_TEXT.paragraph(certname), *lines])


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
        wrapped = (_PLAIN_TEXT.paragraph(sentence) for sentence in sentences)
        self.add_section(heading, len(sentences), wrapped)

    def add_section(
        self, heading: str, total: int, texts: Iterable[str], language: str = "text"
    ) -> None:
        """Add a folded section with a code block for each of the `total` texts that fits.

        A section takes at most half of the remaining room, so that later ones get some too.
        """
        room = (_BYTES_IN_A_COMMENT - sum(_size_in_bytes(part) for part in self._parts)) // 2
        blocks = []
        for text in texts:
            block = _code_block(text, language)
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
