"""An audit as a monitoring plugin's one line and exit code."""

from enum import IntEnum
from typing import TYPE_CHECKING

from pdbaudit.common.escaping import printable
from pdbaudit.common.masking import mask

if TYPE_CHECKING:
    from pdbaudit.audit.result import Audit

# NRPE 2 carries 1,024 bytes, and the performance data comes last.
LONGEST_TEXT = 800


class Status(IntEnum):
    OK = 0
    WARNING = 1
    CRITICAL = 2
    UNKNOWN = 3


def status_of(audit: "Audit", fail_on: str) -> Status:
    """Raises CannotAuditError in place of an OK that would prove nothing."""
    from pdbaudit.fleet.not_checked import exit_code

    if not exit_code(audit.fails(fail_on), audit.not_checked):
        return Status.OK
    return Status.CRITICAL if audit.fails("error") else Status.WARNING


def status_line(status: Status, text: str) -> str:
    """A bar would start the performance data, and a line break would end the status."""
    line = printable(" ".join(mask(text).split()))
    encoded = line.replace("|", "/").encode(errors="backslashreplace")
    more = "..." if len(encoded) > LONGEST_TEXT else ""
    return f"PDBAUDIT {status.name} - {encoded[:LONGEST_TEXT].decode(errors='ignore')}{more}"


def audit_line(audit: "Audit", fail_on: str) -> str:
    from pdbaudit.output.findings import summarize_audit

    alarms = [f"{f.check}: {f.message}." for f in audit.findings if f.severity != "info"]
    found = audit.severities
    numbers = {
        "errors": found["error"],
        "warnings": found["warning"],
        "info": found["info"],
        "accepted": len(audit.accepted),
        "not_checked": len(audit.unchecked),
        "notices": len(audit.notices),
        **audit.totals,
    }
    text = " ".join([summarize_audit(audit), *alarms[:3]])
    data = " ".join(f"{label}={number};;;0" for label, number in numbers.items())
    return f"{status_line(status_of(audit, fail_on), text)} | {data}"
