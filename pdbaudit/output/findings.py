"""The findings of `audit` and `leaks`: as rows, as a JSON document, and as text for people.

A finding has one cause, and an occurrence for each place in the code where that cause shows.
An occurrence's rows are the flows, exports or nodes that it concerns. CSV and JSON have every row;
the text has one block for each finding, with the evidence, a few rows and the fix.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, TextIO

from pdbaudit.audit.result import Audit
from pdbaudit.checks import BY_NAME
from pdbaudit.checks.contract import RowKind
from pdbaudit.checks.findings import Finding, Occurrence
from pdbaudit.common.escaping import printable
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.not_checked import NotChecked
from pdbaudit.output.flows import (
    FLOW_COLUMNS,
    collectors_by_place,
    exporters_by_place,
    flow_rows,
    sample_exports,
    short_names,
    unexplained_containers,
)
from pdbaudit.output.manual import meaning
from pdbaudit.output.terminal import LABEL_WIDTH, Terminal, join_blocks
from pdbaudit.output.writer import Cells, Listing, RowGroup, write_csv, write_json
from pdbaudit.puppet.resources import FRAGMENTS

FORMAT_VERSION = 1
FINDING_COLUMNS = (
    *("id", "check", "severity", "type", "title", "exporter", "receiver", "exported_at"),
    *("collected_in", "collector_at", "message", "collector", "evidence", "fix", "containment"),
)
_SUMMARY_COLUMNS = (
    *("id", "check", "severity", "type", "message", "location", "rows", "exporters", "receivers"),
    *("stops", "evidence", "fix"),
)
_JSON_ROW_KEYS = (*(column for column in FLOW_COLUMNS if column != "provenance"), "severity")
_NAMES_IN_A_CELL = 100  # a spreadsheet limits the length of a cell

# The heading of the gaps that would have made the exit code 3, had there been no finding.
BLIND_SPOTS = "INCOMPLETE: could not see"
FINDINGS_SHOWN = 25  # with evidence and fix; the rest get one line each
_INFO_SHOWN = 5  # with more info findings than this, each gets only one line
_LISTED_PER_CHECK = 10
_ROWS_SHOWN = 5
_PLACES_SHOWN = 5
_EVIDENCE_SHOWN = 15


def write_findings(
    stream: TextIO, audit: Audit, output_format: str, show_values: bool, show_info: bool = False
) -> None:
    """Write the audit as "table", "csv", "summary-csv" or "json". Only a table hides info."""
    if output_format == "csv":
        write_csv(stream, Listing(FINDING_COLUMNS, finding_rows(audit, show_values)))
    elif output_format == "summary-csv":
        rows = (_summary_row(finding, show_values) for finding in audit.findings)
        write_csv(stream, Listing(_SUMMARY_COLUMNS, rows))
    elif output_format == "json":
        write_json(stream, audit_document(audit, show_values))
    else:
        _write_table(stream, audit, show_info, show_values)


# Rows and JSON


def occurrence_cells(occurrence: Occurrence) -> dict[str, str]:
    return {
        "id": occurrence.id,
        "check": occurrence.check,
        "severity": occurrence.severity,
        "message": occurrence.message,
        "type": occurrence.export_type,
    }


def advice_cells(finding: Finding, show_values: bool) -> dict[str, str]:
    return {"evidence": "; ".join(finding.all_evidence(show_values)), "fix": finding.fix}


def finding_rows(
    audit: Audit, show_values: bool, repeat_advice: bool = False
) -> Iterator[RowGroup]:
    """Yield every finding's rows.

    Only a finding's first row has its evidence and its fix, unless `repeat_advice` is set.
    """
    for finding in audit.findings:
        advice = advice_cells(finding, show_values)
        for occurrence in finding.occurrences:
            cells = occurrence_cells(occurrence)
            yield from flow_rows(audit.fleet, occurrence.rows[:1], cells | advice)
            if not repeat_advice:
                advice = {}
            yield from flow_rows(audit.fleet, occurrence.rows[1:], cells | advice)


def _json_rows(audit: Audit, finding: Finding) -> Iterator[RowGroup]:
    for occurrence in finding.occurrences:
        yield from flow_rows(audit.fleet, occurrence.rows, occurrence_cells(occurrence))


def _summary_row(finding: Finding, show_values: bool) -> Cells:
    """Return a whole finding as one row, located in the site's own code if possible."""
    locations = sorted((*finding.advice.start_at, *finding.locations), key=lambda at: at.installed)
    return {
        **occurrence_cells(finding.main),
        **advice_cells(finding, show_values),
        "location": str(locations[0]) if locations else "",
        "rows": len(finding.rows),
        "exporters": some(certnames(finding.rows.exporters), _NAMES_IN_A_CELL),
        "receivers": some(certnames(finding.rows.receivers), _NAMES_IN_A_CELL),
        "stops": some(certnames(finding.stops), _NAMES_IN_A_CELL),
    }


def audit_document(audit: Audit, show_values: bool, **more_keys: Any) -> Cells:
    """Return the audit as an object for `write_json`, with `more_keys` before the findings."""
    return {
        "format_version": FORMAT_VERSION,
        "source": audit.fleet.catalogs.origin,
        "checks": audit.checks,
        "audited": audit.totals,
        "counts": audit.severities | {"accepted": len(audit.accepted)},
        "not_checked": [_not_checked_object(skipped) for skipped in audit.unchecked],
        "blind_spots": audit.blind_spots,
        "notices": audit.notices,
        **more_keys,
        "findings": (_finding_object(audit, finding, show_values) for finding in audit.findings),
    }


def _not_checked_object(skipped: NotChecked) -> Cells:
    return {
        "check": skipped.check,
        "reason": skipped.reason,
        "family": str(skipped.family or ""),
        "nodes": skipped.nodes,
        "places": skipped.places,
    }


def _finding_object(audit: Audit, finding: Finding, show_values: bool) -> Cells:
    family = finding.main.family
    return {
        **occurrence_cells(finding.main),
        "evidence": finding.all_evidence(show_values),
        "fix": finding.fix,
        "inferred": any(occurrence.inferred for occurrence in finding.occurrences),
        "declared_in": family.declared_in if family else "",
        "target": finding.target,
        "collected_by": finding.main.collecting,
        "stops_compiling": certnames(finding.stops_compiling),
        "stops_applying": certnames(finding.stops - finding.stops_compiling),
        "remedy": finding.advice.remedy,
        "start_at": [asdict(location) for location in finding.advice.start_at],
        "places": [_occurrence_object(each, show_values) for each in finding.occurrences],
        "rows": Listing(_JSON_ROW_KEYS, _json_rows(audit, finding)),
    }


def _occurrence_object(occurrence: Occurrence, show_values: bool) -> Cells:
    locations = [asdict(location) for location in occurrence.locations]
    return {
        "severity": occurrence.severity,
        "location": locations[0] if locations else None,
        "related": locations[1:],
        "evidence": occurrence.evidence + (occurrence.values if show_values else ()),
    }


# Text for people


def shown_findings(audit: Audit, show_info: bool) -> list[Finding]:
    """Return the errors and warnings, and with `show_info` the other findings too."""
    return [finding for finding in audit.findings if show_info or finding.severity != "info"]


def ids_to_show_first(findings: Sequence[Finding], limit: int) -> set[str]:
    """Return the ids to show in a short list: each check's first, then others up to `limit`."""
    ids = {same[0].id for same in grouped(findings, lambda finding: finding.check).values()}
    for finding in findings:
        if len(ids) < limit:
            ids.add(finding.id)
    return ids


def _write_table(stream: TextIO, audit: Audit, show_info: bool, show_values: bool) -> None:
    terminal = Terminal(stream)
    names = short_names(audit.fleet.nodes)
    is_one_check = len(audit.checks) == 1
    info_in_full = show_info and (is_one_check or audit.severities["info"] <= _INFO_SHOWN)
    in_full = ids_to_show_first(shown_findings(audit, info_in_full), FINDINGS_SHOWN)
    blocks, rest = [], []
    for finding in shown_findings(audit, show_info):
        if finding.id in in_full:
            blocks.append(format_finding(terminal, names, finding, show_info, show_values))
        else:
            rest.append(finding)
    for alike in grouped(rest, lambda finding: (finding.severity, finding.check)).values():
        blocks.append(_list_briefly(terminal, alike, is_one_check))
    summary = terminal.paragraph(summarize_audit(audit, hint_info=not show_info))
    stream.write(join_blocks(*blocks, format_audit_remarks(terminal, audit), summary) + "\n")


def _list_briefly(terminal: Terminal, findings: list[Finding], is_one_check: bool) -> str:
    """Return the message, place and id of findings that have one check and one severity."""
    lines = []
    for finding in findings:
        place = f" at {finding.locations[0]}," if finding.locations else ""
        lines.append(f"{finding.message};{place} id {finding.id}")
    option = "--format csv" if is_one_check else f"--check {findings[0].check}"
    heading = _format_heading(terminal, findings[0], f"In brief; `{option}` has more")
    return terminal.bullets(heading, _first_few(lines, _LISTED_PER_CHECK))


def _format_heading(terminal: Terminal, finding: Finding, text: str) -> str:
    severity, check = finding.severity, finding.check
    # The colours are added after wrapping, since their escape codes take no room on the screen.
    plain = f"{severity}  {check}  "
    coloured = f"{terminal.paint(severity, severity)}  {terminal.paint(check, 'bold')}  "
    return coloured + terminal.paragraph(text, plain).removeprefix(plain)


def format_finding(
    terminal: Terminal,
    names: Mapping[Node, str],
    finding: Finding,
    show_info: bool,
    show_values: bool,
) -> str:
    """Return a finding's block: its message, places, evidence, first rows, fix and id."""
    if not show_info and finding.severity != "info":
        serious = [each for each in finding.occurrences if each.severity != "info"]
        finding = replace(finding, occurrences=tuple(serious))
    details = _format_places(terminal, finding)
    details += _format_evidence(terminal, finding.all_evidence(show_values))
    fix = terminal.labelled("fix", *finding.fix.split("\n"))
    return join_blocks(
        _format_heading(terminal, finding, finding.message),
        "\n".join(details),
        _format_rows(terminal, finding, names),
        f"{fix}\n{terminal.labelled('id', finding.id)}",
    )


def _format_places(terminal: Terminal, finding: Finding) -> list[str]:
    """Return the "exported at", "collected at" and "collected in" entries of a finding."""
    # A collector is blamed for adding a secret, so only its place is shown, and not its code.
    at_fault = []
    for occurrence in finding.occurrences:
        at_fault += [str(at.location) for at in occurrence.blamed_collectors if at.location]
    exporters = exporters_by_place(finding.rows)
    exported = [f"{place}  on {count(len(nodes), 'node')}" for place, nodes in exporters.items()]
    collectors = collectors_by_place(finding.rows)
    collected = [f"{printable(place)}\n{printable(code)}" for place, code in collectors]

    entries = []
    if at_fault:
        places = _first_few(list(dict.fromkeys(at_fault)), _PLACES_SHOWN)
        entries.append(terminal.labelled("collected at", *places))
    if exported:
        entries.append(terminal.labelled("exported at", *_first_few(exported, _PLACES_SHOWN)))
    if collected:
        lines = "\n".join(_first_few(collected, _PLACES_SHOWN)).split("\n")
        entries.append(terminal.labelled("collected at", *lines))
    if containers := unexplained_containers(finding.rows):
        entries.append(terminal.labelled("collected in", some(containers)))
    return entries


def _format_evidence(terminal: Terminal, evidence: Sequence[str]) -> list[str]:
    bullet = "- " if len(evidence) > 1 else ""
    label = "  evidence"
    paragraphs = []
    for text in _first_few(evidence, _EVIDENCE_SHOWN):
        paragraphs.append(terminal.paragraph(text, label.ljust(LABEL_WIDTH) + bullet))
        label = ""
    return paragraphs


def _first_few(lines: Sequence[str], limit: int) -> Sequence[str]:
    """Return the first `limit` lines and "and N more", or all lines if that is no longer."""
    if len(lines) <= limit + 1:
        return lines
    return [*lines[:limit], f"and {len(lines) - limit:,} more"]


def _format_rows(terminal: Terminal, finding: Finding, names: Mapping[Node, str]) -> str:
    """Return a table of the finding's first few exports or, if it names none, its nodes."""
    receivers = finding.rows.receivers
    samples, total = sample_exports(finding.rows, names, _ROWS_SHOWN + 1)
    if not samples and not receivers:
        return ""
    if not samples:
        nodes = some([names[node] for node in receivers], 8)
        return terminal.labelled(f"on {count(len(receivers), 'node')}", nodes)
    if total > len(samples):
        samples = samples[:_ROWS_SHOWN]

    if any(sample.exporter for sample in samples):
        types = {occurrence.export_type for occurrence in finding.occurrences}
        noun = "fragment" if types.issubset(FRAGMENTS) else "export"
        in_all, headers = count(total, noun), [noun, "from"]
        if receivers:
            flows = count(len(finding.rows), "flow")
            in_all = f"{flows} of {in_all} to {count(len(receivers), 'node')}"
            headers.append(
                "misses" if BY_NAME[finding.check].rows is RowKind.MISSING else "reaches"
            )
        body = []
        for origin, *nodes_at_the_ends in samples:
            name = origin.title if len(types) == 1 else str(origin.ref)
            body.append([name, *nodes_at_the_ends][: len(headers)])
    else:
        in_all, headers = count(total, "title"), ["title", "read by"]
        body = [[sample.origin.title, sample.receivers] for sample in samples]
    table = terminal.table(headers, body)
    if total > len(samples) or any(" more" in sample.receivers for sample in samples):
        table += "\n" + terminal.paragraph(f"In all {in_all}; --format csv lists them.", "  ")
    return table


def format_audit_remarks(terminal: Terminal, audit: Audit) -> str:
    """Return the lists of blind spots, of smaller gaps and of notices, or "" if all are empty."""
    blind_spots = terminal.bullets(BLIND_SPOTS, audit.blind_spots)
    heading = "Not checked: what could have been missed"
    not_checked = terminal.bullets(heading, describe_not_checked(audit.unchecked))
    notices = terminal.bullets("Notices", audit.notices)
    return "\n".join(text for text in (blind_spots, not_checked, notices) if text)


def describe_not_checked(not_checked: Sequence[NotChecked]) -> list[str]:
    """Return a sentence for each reason, which says what could have been missed, and where."""
    sentences = []
    by_reason = grouped(not_checked, lambda skipped: (skipped.reason, skipped.nodes))
    for (reason, nodes), group in by_reason.items():
        checks = dict.fromkeys(skipped.check for skipped in group)
        if "" in checks:
            risk = "Could have missed faults"
        else:
            risk = "Could not tell " + ", or ".join(_question_of(check) for check in checks)
        if families := dict.fromkeys(str(skipped.family) for skipped in group if skipped.family):
            risk += f" for {some(families, 2)}"
        if nodes:
            risk += f" on {count(len(nodes), 'node')} ({some(nodes, 2)})"
        sentences.append(f"{risk}: {reason}.")
    return sentences


def _question_of(check: str) -> str:
    """Return the first sentence of the check's manual, as a clause that begins with "whether"."""
    fault = meaning(check).removesuffix(".")
    return f"whether {fault[:1].lower()}{fault[1:]} ({check})"


def count_errors_and_warnings(audit: Audit) -> list[str]:
    """Return clauses such as ["1 error", "2 warnings"], leaving out a count of zero."""
    numbers = audit.severities
    return [count(numbers[name], name) for name in ("error", "warning") if numbers[name]]


def summarize_audit(audit: Audit, *, hint_info: bool = False) -> str:
    """Return the closing sentences: how many findings there are, and how much was audited."""
    clauses = count_errors_and_warnings(audit)
    if not clauses:
        clauses = ["No errors or warnings" + (" in what was checked" if audit.unchecked else "")]
    if infos := audit.severities["info"]:
        clauses.append(f"{infos:,} info" + (" (--info shows them)" if hint_info else ""))
    if audit.accepted:
        clauses.append(f"{len(audit.accepted):,} accepted by the policy")
    totals = audit.totals
    flows = count(totals["flows"], "flow")
    if queried := len(audit.selected.flows("query")):
        flows += f" ({queried:,} by query)"
    return (
        f"{', '.join(clauses)}. Audited {count(totals['nodes'], 'node')}, "
        f"{count(totals['exports'], 'export')} and {flows}."
    )
