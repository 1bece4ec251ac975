"""An audit for people: one block for each cause, with its evidence and the next step."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TextIO

import numpy as np

from pdbaudit.audit.running import Audit
from pdbaudit.common.escaping import printable
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.codes import NONE, distinct, first_seen
from pdbaudit.model.findings import Finding
from pdbaudit.output import terminal
from pdbaudit.output.layout import LABEL_WIDTH, labelled, paragraph, short_names, table
from pdbaudit.output.terminal import paint
from pdbaudit.puppet.names import short_path
from pdbaudit.puppet.resources import FRAGMENTS
from pdbaudit.views.rows import origin_cells

MOST_FINDINGS = 25
MOST_ROWS = 5
MOST_PLACES = 3


def write_audit_table(
    stream: TextIO, audit: Audit, *, show_info: bool = False, show_values: bool = False
) -> None:
    width = terminal.width(stream)
    shown = [each for each in audit.findings if show_info or each.severity != "info"]
    for finding in shown[:MOST_FINDINGS]:
        stream.write(finding_block(stream, audit.fleet, finding, show_values) + "\n\n")
    if rest := shown[MOST_FINDINGS:]:
        checks = some(dict.fromkeys(finding.check for finding in rest))
        more = f"... and {count(len(rest), 'more finding')} ({checks}). --format csv has them all."
        stream.write(paragraph(more, width) + "\n\n")
    if gaps := caveats(audit, width):
        stream.write(gaps + "\n\n")
    stream.write(paragraph(summary(audit, hint_info=not show_info), width) + "\n")


def finding_block(stream: TextIO, fleet: Fleet, finding: Finding, show_values: bool = False) -> str:
    width = terminal.width(stream)
    start = f"{finding.severity}  {finding.check}  "
    heading = paragraph(printable(finding.message), width, start)
    painted = f"{paint(finding.severity, finding.severity, stream)}  "
    painted += f"{paint(finding.check, 'bold', stream)}  "
    evidence = finding.evidence + (finding.values if show_values else ())
    facts = [
        *_labelled_once("exported at", _exported_at(fleet, finding), width),
        *_collected_at(fleet, finding, width),
        *_evidence(evidence, width),
    ]
    closing = [labelled("fix", finding.fix, width), labelled("id", finding.id, width)]
    parts = [
        painted + heading.removeprefix(start),
        "\n".join(facts),
        _rows(fleet, finding, width),
        "\n".join(closing),
    ]
    return "\n\n".join(filter(None, parts))


def _labelled_once(label: str, texts: Sequence[str], width: int) -> Iterator[str]:
    for number, text in enumerate(texts):
        yield labelled("" if number else label, printable(text), width)


def _evidence(items: Sequence[str], width: int) -> Iterator[str]:
    bullet = "- " if len(items) > 1 else ""
    for number, item in enumerate(items):
        label = ("" if number else "  evidence").ljust(LABEL_WIDTH)
        yield paragraph(printable(item), width, label + bullet)


def _exported_at(fleet: Fleet, finding: Finding) -> list[str]:
    nodes = defaultdict(set)
    for export in map(fleet.exports.__getitem__, distinct(finding.rows.export)):
        if export.file:
            nodes[short_path(export.at, fleet.nodes[export.node].environment)].add(export.node)
    return _few([f"{at}  on {count(len(nodes[at]), 'node')}" for at in sorted(nodes)])


def _collected_at(fleet: Fleet, finding: Finding, width: int) -> Iterator[str]:
    sites = [fleet.sites[site] for site in distinct(finding.rows.site)]
    collectors = sorted(
        {(site.collector_at, site.collector) for site in sites if site.collector_at}
    )
    lines = [line for at, text in collectors[:MOST_PLACES] for line in (at, text)]
    if len(collectors) > MOST_PLACES:
        lines.append(f"and {len(collectors) - MOST_PLACES:,} more")
    yield from _labelled_once("collected at", lines, width)
    if others := sorted({str(s.container) for s in sites if s.container and not s.collector_at}):
        yield labelled("collected in", printable(some(others)), width)


def _few(lines: list[str]) -> list[str]:
    more = len(lines) - MOST_PLACES
    return lines if more < 2 else [*lines[:MOST_PLACES], f"and {more:,} more"]


def _rows(fleet: Fleet, finding: Finding, width: int) -> str:
    rows, names = finding.rows, short_names(fleet)
    receivers = distinct(rows.receiver)
    traced = rows.export[0] != NONE
    if not traced and rows.copy[0] == NONE:
        listed = some((names[node] for node in receivers), 8)
        return labelled(f"on {count(len(receivers), 'node')}", listed, width) if receivers else ""
    keys = rows.export if traced else rows.copy
    subjects = first_seen(keys)
    limit = MOST_ROWS + 1 if len(subjects) == MOST_ROWS + 1 else MOST_ROWS
    body = []
    for key in subjects[:limit]:
        cells = origin_cells(fleet, key if traced else NONE, NONE if traced else key)
        exporter = names[fleet.exports[key].node] if traced else "(unknown)"
        reached = some(names[node] for node in np.unique(rows.receiver[keys == key]).tolist())
        body.append([cells["title"], exporter, reached][: 3 if receivers else 2])
    noun = "fragment" if finding.export_type in FRAGMENTS else "export"
    headers = [noun, "from", "misses" if finding.check == "missing-flow" else "reaches"]
    text = table(headers[: len(body[0])], body, width, indent=2)
    if len(subjects) > limit or any(" more" in row[-1] for row in body):
        total = count(len(subjects), noun)
        if receivers:
            total = f"{count(len(rows), 'flow')} of {total} to {count(len(receivers), 'node')}"
        text += "\n" + paragraph(f"In all {total}; --format csv lists them.", width, "  ")
    return text


def caveats(audit: Audit, width: int) -> str:
    """What could not be checked, and what is amiss in the policy or the manifests."""
    grouped: dict[tuple[str, tuple[str, ...]], tuple[list[str], list[str]]] = {}
    for gap in audit.unchecked:
        checks, families = grouped.setdefault((gap.reason, gap.nodes), ([], []))
        checks += [gap.check] if gap.check and gap.check not in checks else []
        families += [str(gap.family)] if gap.family and str(gap.family) not in families else []
    lines = ["Not checked"] if grouped else []
    for (reason, nodes), (checks, families) in grouped.items():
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
