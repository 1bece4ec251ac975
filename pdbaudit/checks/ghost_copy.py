"""A node holds a copy of something that is no longer exported.

Severity: warning.

## Evidence

The copy's exporter is deactivated or expired, or no node exports that title any
more; then the exporter is empty. The receiver drops it on its next compile, so
a ghost that lasts means that the receiver is not compiling. If a catalog
changes during the audit, PuppetDB is asked again before this is reported.

## Before

    server retired.example.com:8080    # in the balancer's last catalog

## After

    puppet agent --test    # on the balancer

A resource that leaves the catalog stays on the disk unless it is purged.

## What it cannot see

An export archive does not record which nodes are inactive. A server and a
snapshot do.
"""

from pdbaudit.checks.contract import Check, CheckInputs, Results, RowKind, without_stopped_receivers
from pdbaudit.checks.findings import Occurrence
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.not_checked import NotChecked

_FIX = "Run Puppet on the receivers. If the copy stays, their compile is failing."


def find(inputs: CheckInputs) -> Results:
    fleet = inputs.fleet
    ghosts = fleet.copies.traced.unless(export=lambda export: export.active)
    inactive = some(certnames(ghosts.exporters))
    for family, collecting, rows in ghosts.by_route():
        yield Occurrence(
            severity="warning",
            message="Copies outlive their exporter, which is deactivated or expired",
            fix=_FIX,
            edits=(),
            rows=rows,
            family=family,
            collecting=collecting,
            joint_name="inactive exporters",
            evidence=(f"deactivated or expired: {inactive}",),
            inferred=False,
        )

    # The exporter of these is unknown, and they could be no active node's export.
    ghosts = fleet.copies.untraced.unless(
        copy=lambda copy: any(export.active for export in copy.candidates)
    )
    for type_, of_type in ghosts.grouped(ghosts.copy.mapped(lambda copy: copy.type)):
        for collecting, rows in of_type.by_collecting_code():
            example = min(copy.ref for copy in rows.copy.distinct)
            yield Occurrence(
                severity="warning",
                message=f"Copies of {type_} outlive their export",
                fix=_FIX,
                edits=(),
                rows=rows,
                type=type_,
                collecting=collecting,
                evidence=(f"no active node exports {example}",),
            )
    if not fleet.catalogs.has_node_states:
        reason = "an export archive does not say which nodes are deactivated"
        yield NotChecked("no-node-states", reason, routine=True)


CHECK = Check(
    find,
    RowKind.GONE,
    compares_answers=True,
    unexplained=without_stopped_receivers,
    fixed_by_retiring=True,
)
