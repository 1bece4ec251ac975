"""What `report` prints: the changes since the last run, or a digest of all that is open."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from pdbaudit.checks.findings import Finding
from pdbaudit.checks.policy import Policy
from pdbaudit.common.escaping import printable
from pdbaudit.common.wording import count, some
from pdbaudit.output.findings import (
    FINDINGS_SHOWN,
    format_audit_remarks,
    format_finding,
    summarize_audit,
)
from pdbaudit.output.flows import short_names
from pdbaudit.output.terminal import Terminal
from pdbaudit.report.comparison import Comparison, OpenFinding
from pdbaudit.report.sharing_changes import Collapse
from pdbaudit.report.state import RememberedFinding

_SINGULAR = {"New senders": "New sender", "Losses": "Loss"}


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


def why_accepted(comparison: Comparison, id_: str) -> list[str]:
    """The rules and settings that cover all or part of a finding."""
    if (accepted := comparison.accepted.get(id_)) is None:
        return []
    reasons = []
    for rule in accepted.rules:
        expiry = f"until {rule.until}" if rule.until else "with no expiry"
        reasons.append(f'{rule.name} ("{rule.reason}"), {expiry}')
    if settings := [_as_written(comparison.audit.policy, name) for name in accepted.settings]:
        reasons.append(f"the policy's {' or '.join(settings)}, with no expiry")
    return reasons


def _as_written(policy: Policy, setting: str) -> str:
    if setting == "program":
        return "[[program]]"
    return f"{setting} = {json.dumps(getattr(policy, setting), ensure_ascii=False)}"


def flow_keys(comparison: Comparison) -> dict[str, object]:
    """What a report's JSON has besides the audit. Nothing, if no flow changed."""
    keys: dict[str, object] = {}
    if comparison.flows.since and comparison.flows.changes:
        keys["flows_since"] = comparison.flows.since.isoformat()
        keys["flow_changes"] = [
            vars(each) | {"exporters": sorted(each.exporters)} for each in comparison.flows.changes
        ]
    if comparison.new_senders:
        keys["new_senders"] = [sender.record() for sender in comparison.new_senders]
    return keys


class Mail:
    def __init__(
        self,
        terminal: Terminal,
        comparison: Comparison,
        everything: bool,
        info: bool,
        values: bool,
        losses: bool,
    ) -> None:
        self._terminal, self._comparison, self._losses = terminal, comparison, losses
        self._everything, self._info, self._values = everything, info, values
        self._names, self._in_full = short_names(comparison.audit.fleet.nodes), 0

    def text(self, page: Path) -> str:
        """Nothing at all if there is nothing to say."""
        terminal, comparison, audit = self._terminal, self._comparison, self._comparison.audit
        counts, parts = [], []
        for name, blocks in self._sections():
            if blocks:
                label = _SINGULAR.get(name, name) if len(blocks) == 1 else name
                counts.append(f"{len(blocks):,} {label.lower()}")
                parts += [terminal.paint(f"{name}\n{'=' * len(name)}", "bold"), *blocks]
        news = replace(audit, not_checked=comparison.new_gaps, noted=comparison.new_notices)
        noted = audit if self._everything else news
        if gaps := format_audit_remarks(terminal, noted):
            parts.append(gaps)
        if not (parts or self._everything):
            return ""
        spots = {(gap.reason, gap.nodes) for gap in noted.unchecked}
        counts += [count(len(spots), "blind spot")] if spots else []
        counts += [count(len(noted.notices), "notice")] if noted.notices else []
        since = f"Since {when(comparison.previous)}" if comparison.previous else "First report"
        opening = terminal.paragraph(f"{since}: {', '.join(counts) or 'nothing is open'}.")
        closing = terminal.paragraph(f"Now: {summarize_audit(audit, hint_info=not self._info)}")
        closing += f"\nThe whole report: {printable(str(page))}\n"
        return "\n\n".join([opening, *parts, closing])

    def _sections(self) -> Iterator[tuple[str, list[str]]]:
        found, everything = self._comparison, self._everything
        yield "New", self._findings(found.changed("new"))
        yield "Grown", self._findings(found.changed("grown"))
        collapsed = [each for each in found.collapsed if each.is_new or everything]
        yield "Collapsed", list(map(self._collapse, collapsed))
        if self._losses:
            yield "Losses", [self._terminal.paragraph(f"{text}.") for text in found.partial_losses]
        yield "New senders", [self._terminal.paragraph(s.sentence()) for s in found.new_senders]
        yield "Eased", self._findings(found.changed("eased"))
        if everything:
            yield "Still open", self._findings(found.changed(""))
            yield "Not rechecked", self._past(found.unseen)
        yield "Resolved", self._past([(known, "") for known in found.resolved])
        accepted = []
        for known in found.newly_accepted:
            accepted.append((known, "; ".join(why_accepted(found, known.finding_id))))
        yield "Accepted by the policy", self._past(accepted)
        yield "Recovered", [self._terminal.paragraph(f"{text}.") for text in found.recovered]

    def _findings(self, listed: Sequence[OpenFinding]) -> list[str]:
        blocks = []
        for each in listed:
            finding = each.finding
            if finding.severity == "info" and not (self._info or each.difference.rise):
                continue
            self._in_full += 1
            # No finding goes unnamed, since the next run will not mention it.
            if self._in_full <= FINDINGS_SHOWN:
                text = format_finding(
                    self._terminal, self._names, finding, self._info, self._values
                )
            else:
                text = self._brief(finding)
            blocks.append(self._dated(text, each.first_seen, change=what_changed(each)))
        return blocks

    def _past(self, listed: Sequence[tuple[RememberedFinding, str]]) -> list[str]:
        blocks = []
        for known, why in listed:
            if self._info or known.severity != "info":
                facts = {"at": some(known.locations), "on": some(known.nodes), "because": why}
                blocks.append(self._dated(self._brief(known), known.first_seen, **facts))
        return blocks

    def _collapse(self, each: Collapse) -> str:
        heading = self._terminal.paragraph(each.message, "warning  ")
        return self._dated(heading, each.since, next=each.advice)

    def _brief(self, finding: Finding | RememberedFinding) -> str:
        start = f"{finding.severity}  {printable(finding.check)}  "
        heading = self._terminal.paragraph(finding.message, start)
        return "\n".join([heading, *self._terminal.facts({"id": finding.id})])

    def _dated(self, text: str, first_seen: datetime, **facts: str) -> str:
        return "\n".join([text, *self._terminal.facts({"first seen": when(first_seen), **facts})])
