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

## How to accept it

    [[allow]]
    check = "ghost-copy"
    type = "Sshkey"
    reason = "workers come and go between runs"

## What it cannot see

An export archive does not record which nodes are inactive. A server and a
snapshot do.
"""

from collections.abc import Iterator

import numpy as np

from pdbaudit.common.wording import some
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.codes import codes, distinct
from pdbaudit.model.findings import Finding, Result, Unchecked, by_collecting_code
from pdbaudit.model.policy import Policy

_FIX = "Run Puppet on the receivers. If the copy stays, their compile is failing."


def check(fleet: Fleet, policy: Policy) -> Iterator[Result]:
    inactive = ~fleet.active[fleet.exporter]
    for family, flows in fleet.flowing() if inactive[:-1].any() else ():
        for collecting, rows in by_collecting_code(fleet, flows[inactive[flows.export]]):
            exporters = fleet.names(fleet.exporter[distinct(rows.export)].tolist())
            yield Finding(
                severity="warning",
                message=f"{family.heading} outlive their exporter",
                fix=_FIX,
                rows=rows,
                family=family,
                collecting=collecting,
                evidence=(f"deactivated or expired: {some(exporters)}",),
                inferred=False,
            )

    copies = fleet.untraced.copy.tolist()
    # Alike exports that are all inactive leave a ghost too, though whose is unknown.
    gone = fleet.untraced[np.array([inactive[fleet.candidates[c]].all() for c in copies], np.bool_)]
    types = sorted({fleet.resources[copy].type for copy in copies})
    keys = codes(types.index(fleet.resources[copy].type) for copy in gone.copy.tolist())
    for number, of_type in gone.grouped(keys):
        for collecting, rows in by_collecting_code(fleet, of_type):
            yield Finding(
                severity="warning",
                message=f"Copies of {types[number]} outlive their export",
                fix=_FIX,
                rows=rows,
                type=types[number],
                collecting=collecting,
                evidence=(f"no active node exports {fleet.resources[rows.copy[0]].ref}",),
            )
    if not fleet.catalogs.has_node_states:
        reason = "an export archive does not say which nodes are deactivated"
        yield Unchecked(reason=reason, routine=True)
