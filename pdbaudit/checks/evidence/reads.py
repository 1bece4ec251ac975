"""A fault of flows that a query reads, and that no change to a collector could end."""

from dataclasses import replace

from pdbaudit.checks.findings import End, Occurrence
from pdbaudit.checks.policy import Premise


def as_read(fault: Occurrence) -> Occurrence:
    at = fault.rows.first.site.location
    return replace(
        fault,
        subject=f"{fault.subject} by query",
        evidence=(*fault.evidence, f"the puppetdb_query at {at} returns them"),
        fix=f"Narrow the query at {at}, so that it leaves these exports out.",
        edits=(End.COLLECTOR,),
        premises=(*fault.premises, Premise("manifests")),
        intent=None,
    )
