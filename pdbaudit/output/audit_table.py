"""An audit for people: one block for each cause, with its evidence and the next step."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TextIO

from pdbaudit.audit.result import Audit
from pdbaudit.common.escaping import printable
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import count, some
from pdbaudit.common.wrapping import paragraph
from pdbaudit.model.catalogs import Node
from pdbaudit.model.findings import Finding
from pdbaudit.model.flows import Flows
from pdbaudit.output import terminal
from pdbaudit.output.layout import LABEL_WIDTH, labelled, table
from pdbaudit.output.terminal import paint
from pdbaudit.puppet.resources import FRAGMENTS
from pdbaudit.views.excerpts import (
    collectors_by_place,
    exporters_by_place,
    first_spreads,
    short_names,
    unexplained_containers,
)

MOST_FINDINGS = 25
MOST_ROWS = 5
MOST_PLACES = 5


def write_audit_table(
    stream: TextIO, audit: Audit, *, show_info: bool = False, show_values: bool = False
) -> None:
    width, names = terminal.width(stream), short_names(audit.fleet.nodes)
    shown = [each for each in audit.findings if show_info or each.severity != "info"]
    for finding in shown[:MOST_FINDINGS]:
        stream.write(finding_block(stream, names, finding, show_info, show_values) + "\n\n")
    if rest := shown[MOST_FINDINGS:]:
        checks = some(dict.fromkeys(finding.check for finding in rest))
        more = f"... and {count(len(rest), 'more finding')} ({checks}). --format csv has them all."
        stream.write(paragraph(more, width) + "\n\n")
    if gaps := caveats(audit, width):
        stream.write(gaps + "\n\n")
    stream.write(paragraph(summary(audit, hint_info=not show_info), width) + "\n")


def finding_block(
    stream: TextIO, names: Mapping[Node, str], finding: Finding, show_info: bool, show_values: bool
) -> str:
    if not show_info and finding.severity != "info":
        finding = replace(finding, faults=tuple(f for f in finding.faults if f.severity != "info"))
    width = terminal.width(stream)
    start = f"{finding.severity}  {finding.check}  "
    heading = paragraph(printable(finding.message), width, start)
    painted = f"{paint(finding.severity, finding.severity, stream)}  "
    painted += f"{paint(finding.check, 'bold', stream)}  "
    facts = [*_places(finding.rows, width), *_evidence(finding.all_evidence(show_values), width)]
    closing = [labelled("fix", finding.fix, width), labelled("id", finding.id, width)]
    parts = [
        painted + heading.removeprefix(start),
        "\n".join(facts),
        _rows(finding, names, width),
        "\n".join(closing),
    ]
    return "\n\n".join(filter(None, parts))


def _places(rows: Flows, width: int) -> Iterator[str]:
    exported = [f"{at}  on {count(len(on), 'node')}" for at, on in exporters_by_place(rows).items()]
    collected = [f"{printable(at)}\n{printable(text)}" for at, text in collectors_by_place(rows)]
    if exported:
        yield labelled("exported at", "\n".join(map(printable, _few(exported, MOST_PLACES))), width)
    if collected:
        yield labelled("collected at", "\n".join(_few(collected, MOST_PLACES)), width)
    if containers := unexplained_containers(rows):
        yield labelled("collected in", printable(some(containers)), width)


def _evidence(items: Sequence[str], width: int) -> Iterator[str]:
    bullet = "- " if len(items) > 1 else ""
    for number, item in enumerate(_few(items, 3 * MOST_PLACES)):
        label = ("" if number else "  evidence").ljust(LABEL_WIDTH)
        yield paragraph(printable(item), width, label + bullet)


def _few(lines: Sequence[str], most: int) -> Sequence[str]:
    return lines if len(lines) <= most + 1 else [*lines[:most], f"and {len(lines) - most:,} more"]


def _rows(finding: Finding, names: Mapping[Node, str], width: int) -> str:
    rows, receivers = finding.rows, finding.rows.receivers
    spreads, subjects = first_spreads(rows, names, MOST_ROWS + 1)
    if not spreads:
        listed = some(receivers, 8, shown=names.__getitem__)
        return labelled(f"on {count(len(receivers), 'node')}", listed, width) if receivers else ""
    if subjects > len(spreads):
        spreads.pop()
    columns = 3 if receivers else 2
    noun = "fragment" if finding.main.export_type in FRAGMENTS else "export"
    headers = [noun, "from", "misses" if finding.main.missing else "reaches"][:columns]
    body = [[each.origin.title, each.exporter, each.receivers][:columns] for each in spreads]
    text = table(headers, body, width, indent=2)
    if subjects > len(spreads) or any(" more" in each.receivers for each in spreads):
        total = count(subjects, noun)
        if receivers:
            total = f"{count(len(rows), 'flow')} of {total} to {count(len(receivers), 'node')}"
        text += "\n" + paragraph(f"In all {total}; --format csv lists them.", width, "  ")
    return text


def caveats(audit: Audit, width: int) -> str:
    """What could not be checked, and what is amiss in the policy or the manifests."""
    alike = grouped(audit.unchecked, lambda gap: (gap.reason, gap.nodes))
    lines = ["Not checked"] if alike else []
    for (reason, nodes), gaps in alike.items():
        checks = dict.fromkeys(gap.check for gap in gaps if gap.check)
        families = dict.fromkeys(str(gap.family) for gap in gaps if gap.family)
        subject = [", ".join(checks)] if checks else []
        subject += [f"for {some(families, 2)}"] if families else []
        subject += [f"on {count(len(nodes), 'node')} ({some(nodes, 2)})"] if nodes else []
        text = f"{' '.join(subject)}: {reason}" if subject else reason
        lines.append(paragraph(printable(text) + ".", width, "  - "))
    lines += ["Notices"] if audit.notices else []
    lines += (paragraph(printable(notice), width, "  - ") for notice in audit.notices)
    return "\n".join(lines)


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
