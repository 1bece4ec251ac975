"""The text that `report` prints for cron to mail: the changes since the last run, or a digest."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from pdbaudit.checks.findings import Finding
from pdbaudit.common.escaping import printable
from pdbaudit.common.wording import count, some
from pdbaudit.output.findings import (
    FINDINGS_SHOWN,
    describe_not_checked,
    format_audit_remarks,
    format_finding,
    ids_to_show_first,
    summarize_audit,
)
from pdbaudit.output.flows import short_names
from pdbaudit.output.terminal import Terminal
from pdbaudit.report.comparison import Report, Trend
from pdbaudit.report.state import RememberedFinding

_SINGULAR = {"New senders": "New sender", "Losses": "Loss"}


def format_time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"


@dataclass
class Mail:
    terminal: Terminal
    report: Report
    is_digest: bool  # --all: it also lists what has not changed
    show_info: bool
    show_values: bool
    show_losses: bool

    def text(self, page: Path) -> str:
        """Return the mail, or an empty string if there is nothing to say."""
        terminal, report, audit = self.terminal, self.report, self.report.audit
        counts, blocks = [], []
        for heading, entries in self._sections():
            if entries:
                label = _SINGULAR.get(heading, heading) if len(entries) == 1 else heading
                counts.append(f"{len(entries):,} {label.lower()}")
                blocks += [terminal.paint(f"{heading}\n{'=' * len(heading)}", "bold"), *entries]
        if not self.is_digest:
            audit = replace(audit, not_checked=report.new_not_checked, noted=report.new_notices)
        if remarks := format_audit_remarks(terminal, audit):
            blocks.append(remarks)
        if not (blocks or self.is_digest):
            return ""
        if report.sharing.not_compared:
            blocks.append(terminal.paragraph(report.sharing.not_compared))
        if not_checked := describe_not_checked(audit.unchecked):
            counts.append(f"{count(len(not_checked), 'thing')} not checked")
        if audit.notices:
            counts.append(count(len(audit.notices), "notice"))

        since = f"Since {format_time(report.previous)}" if report.previous else "First report"
        opening = terminal.paragraph(f"{since}: {', '.join(counts) or 'nothing is open'}.")
        summary = summarize_audit(report.audit, hint_info=not self.show_info)
        closing = terminal.paragraph(f"Now: {summary}")
        closing += f"\nThe whole report: {printable(str(page))}\n"
        return "\n\n".join([opening, *blocks, closing])

    def _sections(self) -> Iterator[tuple[str, list[str]]]:
        """Yield each heading with its entries."""
        report, paragraph = self.report, self.terminal.paragraph
        collapses = []
        for collapse in report.sharing.collapses:
            if collapse.is_new or self.is_digest:
                heading = paragraph(collapse.message, "warning  ")
                collapses.append(self._add_facts(heading, collapse.since, next=collapse.advice))
        yield "Collapsed", collapses
        open_findings = self._format_open()
        yield "New", open_findings["new"]
        yield "Grown", open_findings["grown"]
        if self.show_losses:
            yield "Losses", [paragraph(f"{text}.") for text in report.sharing.partial_losses]
        yield "New senders", [paragraph(sender.sentence()) for sender in report.new_senders]
        yield "Eased", open_findings["eased"]
        if self.is_digest:
            yield "Still open", open_findings[""]
            yield "Not rechecked", self._format_earlier(report.not_rechecked)
        yield "Resolved", self._format_earlier((known, "") for known in report.resolved)
        yield "Accepted by the policy", self._format_earlier(report.newly_accepted)
        yield "Recovered", [paragraph(f"{text}.") for text in report.sharing.recovered]

    def _format_open(self) -> dict[Trend, list[str]]:
        """Return the entries of the open findings that the mail lists, by how they changed."""
        listed = []
        for item in sorted(self.report.open, key=lambda item: not item.change):
            is_shown = self.show_info or item.finding.severity != "info" or item.growth.rise
            if is_shown and (item.change or self.is_digest):
                listed.append(item)
        in_full = ids_to_show_first([item.finding for item in listed], FINDINGS_SHOWN)

        names = short_names(self.report.audit.fleet.nodes)
        entries = defaultdict(list)
        for item in listed:
            if item.finding.id in in_full:
                text = format_finding(
                    self.terminal, names, item.finding, self.show_info, self.show_values
                )
            else:
                # It is still named, since the next run will not mention it.
                text = self._format_briefly(item.finding)
            text = self._add_facts(text, item.first_seen, change=item.describe_change())
            entries[item.change].append(text)
        return entries

    def _format_earlier(self, with_reasons: Iterable[tuple[RememberedFinding, str]]) -> list[str]:
        entries = []
        for known, why in with_reasons:
            if self.show_info or known.severity != "info":
                text = self._format_briefly(known)
                facts = {"at": some(known.locations), "on": some(known.nodes), "because": why}
                entries.append(self._add_facts(text, known.first_seen, **facts))
        return entries

    def _format_briefly(self, finding: Finding | RememberedFinding) -> str:
        start = f"{finding.severity}  {printable(finding.check)}  "
        heading = self.terminal.paragraph(finding.message, start)
        return "\n".join([heading, *self.terminal.facts({"id": finding.id})])

    def _add_facts(self, text: str, first_seen: datetime, **facts: str) -> str:
        lines = self.terminal.facts({"first seen": format_time(first_seen), **facts})
        return "\n".join([text, *lines])
