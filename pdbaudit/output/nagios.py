"""`--format nagios`: an audit as the one line and the exit code of a monitoring plugin."""

from enum import IntEnum

from pdbaudit.audit.result import Audit
from pdbaudit.common.escaping import printable
from pdbaudit.common.masking import mask
from pdbaudit.fleet.not_checked import exit_code
from pdbaudit.output.findings import ids_to_show_first, shown_findings, summarize_audit

# NRPE 2 carries 1,024 bytes, and the performance data comes last.
_LONGEST_TEXT = 800


class Status(IntEnum):
    """A Status is a plugin's exit code."""

    OK = 0
    WARNING = 1
    CRITICAL = 2
    UNKNOWN = 3


def status_of(audit: Audit, fail_on: str) -> Status:
    """Return the audit's status. Raise CannotAuditError rather than give OK for a partial audit."""
    if not exit_code(audit.fails(fail_on), audit.not_checked):
        return Status.OK
    return Status.CRITICAL if audit.fails("error") else Status.WARNING


def status_line(status: Status, text: str) -> str:
    """Return a line such as "PDBAUDIT OK - text", cut to the length that NRPE can carry."""
    # A line break would end the status, and a bar would start the performance data.
    line = printable(" ".join(mask(text).split()))
    encoded = line.replace("|", "/").encode(errors="backslashreplace")
    more = "..." if len(encoded) > _LONGEST_TEXT else ""
    return f"PDBAUDIT {status.name} - {encoded[:_LONGEST_TEXT].decode(errors='ignore')}{more}"


def audit_line(audit: Audit, fail_on: str) -> str:
    """Return the status, the summary and the first few findings, and then performance data."""
    findings = shown_findings(audit, show_info=False)
    first = ids_to_show_first(findings, 3)
    messages = [f"{found.check}: {found.message}." for found in findings if found.id in first]
    numbers = {
        "errors": audit.severities["error"],
        "warnings": audit.severities["warning"],
        "info": audit.severities["info"],
        "accepted": len(audit.accepted),
        "not_checked": len(audit.unchecked),
        "notices": len(audit.notices),
        **audit.totals,
    }
    blind_spots = [f"Could not see: {reason}." for reason in audit.blind_spots]
    text = " ".join([summarize_audit(audit), *blind_spots, *messages])
    data = " ".join(f"{label}={number};;;0" for label, number in numbers.items())
    return f"{status_line(status_of(audit, fail_on), text)} | {data}"
