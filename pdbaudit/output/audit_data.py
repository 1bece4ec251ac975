"""An audit as CSV and JSON: complete, and in a stable order."""

from typing import Any, TextIO

from pdbaudit.audit.running import Audit
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.findings import Finding, Unchecked
from pdbaudit.output import as_csv, as_json
from pdbaudit.views.rows import FINDING_COLUMNS, FLOW_COLUMNS, csv_text, encoded_rows, finding_cells

FORMAT_VERSION = 1
SAID_ONCE = ("evidence", "fix")
_ROW_KEYS = tuple(column for column in FLOW_COLUMNS if column != "provenance")


def write_audit_csv(stream: TextIO, audit: Audit, show_values: bool = False) -> None:
    as_csv.write_csv(stream, FINDING_COLUMNS, [])
    encode = as_csv.cell_encoder(stream)
    for finding in audit.findings:
        cells = finding_cells(finding, show_values) | {"type": finding.export_type}
        # Said on every row, these would make up most of the file.
        brief = cells | dict.fromkeys(SAID_ONCE, "")
        for rows, constant in ((finding.rows[:1], cells), (finding.rows[1:], brief)):
            stream.writelines(csv_text(audit.fleet, rows, FINDING_COLUMNS, encode, constant))


def write_audit_json(stream: TextIO, audit: Audit, show_values: bool = False) -> None:
    head = {
        "format_version": FORMAT_VERSION,
        "source": audit.fleet.catalogs.origin,
        "checks": audit.checks,
        "audited": audit.totals,
        "counts": audit.severities | {"accepted": len(audit.accepted)},
        "not_checked": [unchecked_record(each) for each in audit.unchecked],
        "notices": audit.notices,
    }
    stream.write("{\n")
    stream.writelines(f"  {as_json.member(*item)},\n" for item in head.items())
    stream.write('  "findings": [')
    for number, finding in enumerate(audit.findings):
        stream.write(",\n    {\n" if number else "\n    {\n")
        record = finding_record(audit.fleet, finding, show_values)
        stream.writelines(f"      {as_json.member(*item)},\n" for item in record.items())
        stream.write('      "rows": ')
        constant = {"type": finding.export_type}
        rows = encoded_rows(audit.fleet, finding.rows, _ROW_KEYS, as_json.member, constant)
        as_json.write_array(stream, rows, indent=" " * 6)
        stream.write("\n    }")
    stream.write("\n  ]\n}\n" if audit.findings else "]\n}\n")


def finding_record(fleet: Fleet, finding: Finding, show_values: bool) -> dict[str, Any]:
    family = finding.family
    return {
        **finding_cells(finding, show_values),
        "evidence": finding.evidence + (finding.values if show_values else ()),
        "inferred": finding.inferred,
        "type": finding.export_type,
        "declared_in": family.declared_in if family else "",
        "target": family.target if family else "",
        "collected_by": finding.collecting,
        "stops_compiling": fleet.names(finding.stops),
        "remedy": finding.remedy,
    }


def unchecked_record(gap: Unchecked) -> dict[str, Any]:
    return {
        "check": gap.check,
        "reason": gap.reason,
        "family": str(gap.family or ""),
        "nodes": gap.nodes,
    }
