"""An audit as CSV and JSON: complete, and in a stable order."""

from dataclasses import asdict
from itertools import chain
from typing import Any, TextIO

from pdbaudit.audit.result import Audit
from pdbaudit.checks.findings import Finding, Occurrence
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.caveats import NotChecked
from pdbaudit.fleet.inference import mark_inferred
from pdbaudit.output import as_csv, as_json
from pdbaudit.output.flow_rows import json_objects, write_csv_rows
from pdbaudit.output.rows import (
    FINDING_COLUMNS,
    FLOW_COLUMNS,
    SUMMARY_COLUMNS,
    advice_cells,
    fault_cells,
    summary_record,
)

FORMAT_VERSION = 1
_ROW_KEYS = (*(column for column in FLOW_COLUMNS if column != "provenance"), "severity")


def write_audit_csv(stream: TextIO, audit: Audit, show_values: bool) -> None:
    as_csv.write_csv(stream, FINDING_COLUMNS, [])
    catalogs = audit.fleet.catalogs
    for finding in audit.findings:
        # Said on every row, the advice would make up most of the file.
        first = fault_cells(finding.main) | advice_cells(finding, show_values)
        write_csv_rows(
            stream, mark_inferred(catalogs, finding.main.rows[:1]), FINDING_COLUMNS, first
        )
        for fault in finding.occurrences:
            rows = fault.rows[1:] if fault is finding.main else fault.rows
            write_csv_rows(
                stream, mark_inferred(catalogs, rows), FINDING_COLUMNS, fault_cells(fault)
            )


def write_summary_csv(stream: TextIO, audit: Audit, show_values: bool) -> None:
    records = (summary_record(finding, show_values) for finding in audit.findings)
    as_csv.write_csv(stream, SUMMARY_COLUMNS, records)


def write_audit_json(stream: TextIO, audit: Audit, show_values: bool, **more: Any) -> None:
    head = {
        "format_version": FORMAT_VERSION,
        "source": audit.fleet.catalogs.origin,
        "checks": audit.checks,
        "audited": audit.totals,
        "counts": audit.severities | {"accepted": len(audit.accepted)},
        "not_checked": [_unchecked_record(each) for each in audit.unchecked],
        "notices": audit.notices,
        **more,
    }
    as_json.write_head(stream, head, "findings")
    stream.write("[")
    for number, finding in enumerate(audit.findings):
        stream.write(",\n" if number else "\n")
        as_json.write_head(stream, _finding_record(finding, show_values), "rows", indent=" " * 4)
        rows = (
            json_objects(
                mark_inferred(audit.fleet.catalogs, each.rows), _ROW_KEYS, fault_cells(each)
            )
            for each in finding.occurrences
        )
        as_json.write_array(stream, chain.from_iterable(rows), indent=" " * 6)
        stream.write("    }")
    stream.write("\n  ]\n}\n" if audit.findings else "]\n}\n")


def _finding_record(finding: Finding, show_values: bool) -> dict[str, Any]:
    main, family = finding.main, finding.main.family
    return {
        **fault_cells(main),
        "evidence": finding.all_evidence(show_values),
        "fix": finding.fix,
        "inferred": any(fault.inferred for fault in finding.occurrences),
        "declared_in": family.declared_in if family else "",
        "target": family.target if family else "",
        "collected_by": main.collecting,
        "stops_compiling": certnames(finding.stops_compiling),
        "stops_applying": certnames(finding.stops - finding.stops_compiling),
        "remedy": finding.advice.remedy,
        "start_at": list(map(asdict, finding.advice.start_at)),
        "places": [_place_record(fault, show_values) for fault in finding.occurrences],
    }


def _place_record(fault: Occurrence, show_values: bool) -> dict[str, Any]:
    main, *related = list(map(asdict, fault.locations)) or [{}]
    return {
        "severity": fault.severity,
        "location": main or None,
        "related": related,
        "evidence": fault.evidence + (fault.values if show_values else ()),
    }


def _unchecked_record(gap: NotChecked) -> dict[str, Any]:
    return {
        "check": gap.check,
        "reason": gap.reason,
        "family": str(gap.family or ""),
        "nodes": gap.nodes,
    }
