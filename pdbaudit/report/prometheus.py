"""A report as metrics, in the text format that node_exporter's textfile collector reads."""

from collections import Counter
from collections.abc import Mapping
from itertools import product
from typing import TextIO

from pdbaudit.checks.findings import SEVERITIES
from pdbaudit.report.comparison import Comparison


def write_metrics(stream: TextIO, comparison: Comparison, seconds: float) -> None:
    def gauge(name: str, text: str, values: float | Mapping[str, float]) -> None:
        stream.write(f"# HELP pdbaudit_{name} {text}\n# TYPE pdbaudit_{name} gauge\n")
        for labels, value in (values if isinstance(values, Mapping) else {"": values}).items():
            stream.write(f"pdbaudit_{name}{labels} {value}\n")

    audit = comparison.audit
    found = Counter((finding.check, finding.severity) for finding in audit.findings)
    # Labels are the product's own words, never the fleet's, and zeros keep each series alive.
    findings = {}
    for check, severity in product(audit.checks, SEVERITIES):
        findings[f'{{check="{check}",severity="{severity}"}}'] = found[check, severity]
    changes = {
        '{change="new"}': len(comparison.changed("new")),
        '{change="grown"}': len(comparison.changed("grown")),
        '{change="resolved"}': len(comparison.resolved),
    }
    last_success = round(comparison.now.timestamp(), 3)
    gauge("last_success_timestamp_seconds", "When a report last succeeded.", last_success)
    gauge("audit_duration_seconds", "How long its audit took.", round(seconds, 3))
    gauge("findings", "Open findings.", findings)
    gauge("changed_findings", "Findings that changed since the run before.", changes)
    gauge("accepted_findings", "Findings that the policy accepts.", len(audit.accepted))
    gauge("unseen_findings", "Earlier findings that were not rechecked.", len(comparison.unseen))
    gauge("blind_spots", "Things that could not be checked.", len(audit.unchecked))
    collapsed = {each.route.declaration for each in comparison.collapsed}
    gauge("collapsed_families", "Declarations of which a node has nothing left.", len(collapsed))
    for name, number in audit.totals.items():
        gauge(f"audited_{name}", f"The {name} that were audited.", number)
