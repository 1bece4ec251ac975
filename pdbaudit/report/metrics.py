"""Writes metrics.prom, in the Prometheus text format that node_exporter reads."""

from collections import Counter
from typing import TextIO

from pdbaudit.checks.findings import SEVERITIES
from pdbaudit.report.comparison import Report


def write_metrics(stream: TextIO, report: Report, audit_seconds: float) -> None:
    def gauge(name: str, help_text: str, values: float | dict[str, int]) -> None:
        stream.write(f"# HELP pdbaudit_{name} {help_text}\n# TYPE pdbaudit_{name} gauge\n")
        by_labels = values if isinstance(values, dict) else {"": values}
        for labels, value in by_labels.items():
            stream.write(f"pdbaudit_{name}{labels} {value}\n")

    audit = report.audit
    numbers = Counter((finding.check, finding.severity) for finding in audit.findings)
    # No label holds text from the fleet, so none needs escaping. Zeros keep each series alive.
    findings = {}
    for check in audit.checks:
        for severity in SEVERITIES:
            findings[f'{{check="{check}",severity="{severity}"}}'] = numbers[check, severity]
    changes = {
        '{change="new"}': len(report.changed("new")),
        '{change="grown"}': len(report.changed("grown")),
        '{change="resolved"}': len(report.resolved),
    }
    last_success = round(report.now.timestamp(), 3)
    gauge("last_success_timestamp_seconds", "When a report last succeeded.", last_success)
    gauge("audit_duration_seconds", "How long its audit took.", round(audit_seconds, 3))
    gauge("findings", "Open findings.", findings)
    gauge("changed_findings", "Findings that changed since the run before.", changes)
    gauge("accepted_findings", "Findings that the policy accepts.", len(audit.accepted))
    gauge("unseen_findings", "Earlier findings that were not rechecked.", len(report.not_rechecked))
    gauge("blind_spots", "Things that could not be checked.", len(audit.unchecked))
    collapsed = {collapse.route.declaration for collapse in report.sharing.collapses}
    gauge("collapsed_families", "Declarations of which a node has nothing left.", len(collapsed))
    for name, number in audit.totals.items():
        gauge(f"audited_{name}", f"The {name} that were audited.", number)
