"""What `report` prints: the changes since the last run, or a digest of all that is open."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TextIO

from pdbaudit.common.escaping import printable
from pdbaudit.common.wording import count, some
from pdbaudit.common.wrapping import paragraph
from pdbaudit.compare.collapse import Collapse
from pdbaudit.compare.report import Comparison, OpenFinding
from pdbaudit.compare.state import RememberedFinding
from pdbaudit.output import terminal
from pdbaudit.output.audit_table import MOST_FINDINGS, caveats, finding_block, summary
from pdbaudit.output.layout import labelled
from pdbaudit.output.terminal import paint
from pdbaudit.views.excerpts import short_names


def when(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"


def what_changed(each: OpenFinding) -> str:
    difference, parts = each.difference, []
    if difference.before and difference.rise:
        parts.append(f"from {difference.before.severity} to {each.finding.severity}")
    if difference.added_places:
        parts.append(f"at {count(difference.added_places, 'more place')}")
    if added := difference.added_nodes:
        parts.append(f"on {count(len(added), 'more node')}: {some(added, 8)}")
    return "; ".join(parts)


def write_changes(
    stream: TextIO,
    comparison: Comparison,
    page: Path,
    *,
    everything: bool = False,
    show_info: bool = False,
    show_values: bool = False,
) -> None:
    """Writes nothing at all if there is nothing to say."""
    mail = _Mail(stream, comparison, everything, show_info, show_values)
    sections = [(name, blocks) for name, blocks in mail.sections() if blocks]
    audit, width = comparison.audit, terminal.width(stream)
    news = replace(audit, unchecked=comparison.new_gaps, noted=comparison.new_notices)
    noted = audit if everything else news
    gaps = caveats(noted, width)
    if not (sections or gaps or everything):
        return
    counts = [f"{len(blocks):,} {name.lower()}" for name, blocks in sections]
    spots = {(gap.reason, gap.nodes) for gap in noted.unchecked}
    counts += [count(len(spots), "blind spot")] if spots else []
    counts += [count(len(noted.notices), "notice")] if noted.notices else []
    previous = comparison.previous
    opening = f"Since {when(previous)}" if previous else "First report"
    parts = [paragraph(f"{opening}: {', '.join(counts) or 'nothing is open'}.", width)]
    for name, blocks in sections:
        parts += [paint(f"{name}\n{'=' * len(name)}", "bold", stream), *blocks]
    parts += [gaps] if gaps else []
    closing = paragraph(f"Now: {summary(audit, hint_info=not show_info)}", width)
    parts.append(f"{closing}\nThe whole report: {printable(str(page))}")
    stream.write("\n\n".join(parts) + "\n")


class _Mail:
    def __init__(
        self, stream: TextIO, comparison: Comparison, everything: bool, info: bool, values: bool
    ) -> None:
        self._stream, self._comparison, self._width = stream, comparison, terminal.width(stream)
        self._everything, self._info, self._values = everything, info, values
        self._names, self._in_full = short_names(comparison.audit.fleet.nodes), 0

    def sections(self) -> Iterator[tuple[str, list[str]]]:
        found, everything = self._comparison, self._everything
        yield "New", self._findings(found.changed("new"))
        yield "Grown", self._findings(found.changed("grown"))
        collapsed = [each for each in found.collapsed if each.is_new or everything]
        yield "Collapsed", list(map(self._collapse, collapsed))
        yield "Eased", self._findings(found.changed("eased"))
        if everything:
            yield "Still open", self._findings(found.changed(""))
            yield "Not rechecked", self._past(found.unseen)
        yield "Resolved", self._past([(known, "") for known in found.resolved])
        yield "Accepted by the policy", self._past([(known, "") for known in found.accepted])
        yield "Recovered", [paragraph(f"{text}.", self._width) for text in found.recovered]

    def _findings(self, listed: Sequence[OpenFinding]) -> list[str]:
        shown = (
            e for e in listed if self._info or e.finding.severity != "info" or e.difference.rise
        )
        return list(map(self._finding, shown))

    def _finding(self, each: OpenFinding) -> str:
        finding = each.finding
        self._in_full += 1
        # No finding goes unnamed, since the next run will not mention it.
        if self._in_full <= MOST_FINDINGS:
            lines = [finding_block(self._stream, self._names, finding, self._info, self._values)]
        else:
            lines = self._brief(finding.severity, finding.check, finding.message, finding.id)
        lines += self._facts(first_seen=when(each.first_seen), change=what_changed(each))
        return "\n".join(lines)

    def _past(self, listed: Sequence[tuple[RememberedFinding, str]]) -> list[str]:
        blocks = []
        for known, why in listed:
            if self._info or known.severity != "info":
                lines = self._brief(known.severity, known.check, known.message, known.id)
                lines += self._facts(first_seen=when(known.first_seen), because=why)
                blocks.append("\n".join(lines))
        return blocks

    def _collapse(self, each: Collapse) -> str:
        heading = paragraph(printable(each.message), self._width, "warning  ")
        return "\n".join([heading, *self._facts(first_seen=when(each.since), next=each.advice)])

    def _brief(self, severity: str, check: str, message: str, id_: str) -> list[str]:
        heading = paragraph(printable(message), self._width, f"{severity}  {printable(check)}  ")
        return [heading, *self._facts(id=id_)]

    def _facts(self, **texts: str) -> list[str]:
        lines = []
        for label, text in texts.items():
            if text:
                lines.append(labelled(label.replace("_", " "), printable(text), self._width))
        return lines
