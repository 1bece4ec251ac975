"""An audit for people: one block for each cause, with its evidence and the next step."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TextIO

from pdbaudit.audit.result import Audit
from pdbaudit.checks import BY_NAME
from pdbaudit.checks.findings import Finding
from pdbaudit.common.escaping import printable
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.caveats import NotChecked
from pdbaudit.fleet.flows import Flows
from pdbaudit.output import excerpts
from pdbaudit.output.terminal import LABEL_WIDTH, Terminal, blocks
from pdbaudit.puppet.resources import FRAGMENTS

MOST_FINDINGS = 25
MOST_ROWS = 5
MOST_PLACES = 5


def write_audit_table(stream: TextIO, audit: Audit, show_info: bool, show_values: bool) -> None:
    terminal, names = Terminal(stream), excerpts.short_names(audit.fleet.nodes)
    shown = [each for each in audit.findings if show_info or each.severity != "info"]
    for finding in shown[:MOST_FINDINGS]:
        stream.write(finding_block(terminal, names, finding, show_info, show_values) + "\n\n")
    if rest := shown[MOST_FINDINGS:]:
        checks = some(dict.fromkeys(finding.check for finding in rest))
        more = f"... and {count(len(rest), 'more finding')} ({checks}). --format csv has them all."
        stream.write(terminal.paragraph(more) + "\n\n")
    closing = terminal.paragraph(summary(audit, hint_info=not show_info))
    stream.write(blocks(caveats(terminal, audit), closing) + "\n")


def finding_block(
    terminal: Terminal,
    names: Mapping[Node, str],
    finding: Finding,
    show_info: bool,
    show_values: bool,
) -> str:
    severity, check = finding.severity, finding.check
    if not show_info and severity != "info":
        finding = replace(
            finding, occurrences=tuple(f for f in finding.occurrences if f.severity != "info")
        )
    start = f"{severity}  {check}  "
    painted = f"{terminal.paint(severity, severity)}  {terminal.paint(check, 'bold')}  "
    heading = painted + terminal.paragraph(finding.message, start).removeprefix(start)
    facts = [
        *_blamed_collectors(terminal, finding),
        *_places(terminal, finding.rows),
        *_evidence(terminal, finding.all_evidence(show_values)),
    ]
    fix = terminal.labelled("fix", *finding.fix.split("\n"))
    closing = f"{fix}\n{terminal.labelled('id', finding.id)}"
    return blocks(heading, "\n".join(facts), _rows(terminal, finding, names), closing)


def _blamed_collectors(terminal: Terminal, finding: Finding) -> Iterator[str]:
    places: dict[str, None] = {}
    for fault in finding.occurrences:
        for site in fault.blamed_collectors:
            if site.location:
                places[str(site.location)] = None
    # Not their text: an override may be the very secret.
    if places:
        yield terminal.labelled("collected at", *_few(list(places), MOST_PLACES))


def _places(terminal: Terminal, rows: Flows) -> Iterator[str]:
    if exporters := excerpts.exporters_by_place(rows):
        exported = [f"{at}  on {count(len(on), 'node')}" for at, on in exporters.items()]
        yield terminal.labelled("exported at", *_few(exported, MOST_PLACES))
    if collectors := excerpts.collectors_by_place(rows):
        collected = [f"{printable(at)}\n{printable(text)}" for at, text in collectors]
        lines = "\n".join(_few(collected, MOST_PLACES)).split("\n")
        yield terminal.labelled("collected at", *lines)
    if containers := excerpts.unexplained_containers(rows):
        yield terminal.labelled("collected in", some(containers))


def _evidence(terminal: Terminal, items: Sequence[str]) -> Iterator[str]:
    bullet = "- " if len(items) > 1 else ""
    for number, item in enumerate(_few(items, 3 * MOST_PLACES)):
        label = ("" if number else "  evidence").ljust(LABEL_WIDTH)
        yield terminal.paragraph(item, label + bullet)


def _few(lines: Sequence[str], most: int) -> Sequence[str]:
    return lines if len(lines) <= most + 1 else [*lines[:most], f"and {len(lines) - most:,} more"]


def _rows(terminal: Terminal, finding: Finding, names: Mapping[Node, str]) -> str:
    rows, receivers = finding.rows, finding.rows.receivers
    spreads, subjects = excerpts.first_spreads(rows, names, MOST_ROWS + 1)
    if not spreads:
        listed = some(receivers, 8, shown=names.__getitem__)
        return terminal.labelled(f"on {count(len(receivers), 'node')}", listed) if receivers else ""
    if subjects > len(spreads):
        spreads.pop()
    if not any(each.exporter for each in spreads):
        return _titles_read(terminal, spreads, subjects)
    columns = 3 if receivers else 2
    noun = "fragment" if finding.main.export_type in FRAGMENTS else "export"
    headers = [noun, "from", "misses" if BY_NAME[finding.check].rows_are_missing else "reaches"][
        :columns
    ]
    has_one_type = len({fault.export_type for fault in finding.occurrences}) == 1
    body = []
    for origin, exporter, reached in spreads:
        body.append(
            [origin.title if has_one_type else str(origin.ref), exporter, reached][:columns]
        )
    text = terminal.table(headers, body)
    if subjects > len(spreads) or any(" more" in each.receivers for each in spreads):
        total = count(subjects, noun)
        if receivers:
            total = f"{count(len(rows), 'flow')} of {total} to {count(len(receivers), 'node')}"
        text += "\n" + terminal.paragraph(f"In all {total}; --format csv lists them.", "  ")
    return text


def _titles_read(terminal: Terminal, spreads: Sequence[excerpts.Spread], titles: int) -> str:
    body = [[each.origin.title, each.receivers] for each in spreads]
    text = terminal.table(["title", "read by"], body)
    if titles > len(spreads) or any(" more" in each.receivers for each in spreads):
        total = f"In all {count(titles, 'title')}; --format csv lists them."
        text += "\n" + terminal.paragraph(total, "  ")
    return text


def caveats(terminal: Terminal, audit: Audit) -> str:
    """What could not be checked, and what is amiss in the policy or the manifests."""
    unchecked = gap_lines(audit.unchecked)
    lists = terminal.bullets("Not checked", unchecked), terminal.bullets("Notices", audit.notices)
    return "\n".join(filter(None, lists))


def gap_lines(all_gaps: Sequence[NotChecked]) -> list[str]:
    alike = grouped(all_gaps, lambda gap: (gap.reason, gap.nodes))
    unchecked = []
    for (reason, nodes), gaps in alike.items():
        checks = dict.fromkeys(gap.check for gap in gaps if gap.check)
        families = dict.fromkeys(str(gap.family) for gap in gaps if gap.family)
        subject = [", ".join(checks)] if checks else []
        subject += [f"for {some(families, 2)}"] if families else []
        subject += [f"on {count(len(nodes), 'node')} ({some(nodes, 2)})"] if nodes else []
        unchecked.append(f"{' '.join(subject)}: {reason}." if subject else f"{reason}.")
    return unchecked


def summary(audit: Audit, *, hint_info: bool = False) -> str:
    found, totals = audit.severities, audit.totals
    parts = [count(found[each], each) for each in ("error", "warning") if found[each]]
    parts = parts or ["No errors or warnings" + (" in what was checked" if audit.unchecked else "")]
    if found["info"]:
        parts.append(f"{found['info']:,} info" + (" (--info shows them)" if hint_info else ""))
    if audit.accepted:
        parts.append(f"{len(audit.accepted):,} accepted by the policy")
    return (
        f"{', '.join(parts)}. Audited {count(totals['nodes'], 'node')}, "
        f"{count(totals['exports'], 'export')} and {count(totals['flows'], 'flow')}."
    )
