"""Exports that are each addressed to one node reach others as well.

Severity: warning.

## Evidence

Most exports of a family name exactly one node other than their exporter, in
the title or an explicit tag. At least two different nodes are named, most of
these exports do reach the node that they name, and others receive them too.

## Before

    @@concat::fragment { "allow backup of ${client}":
      target => '/etc/db/access', tag => 'backup_access', ...
    }
    Concat::Fragment <<| tag == 'backup_access' |>>

## After

    @@concat::fragment { "allow backup of ${client}":
      target => '/etc/db/access', tag => ['backup_access', "to_${client}"], ...
    }
    Concat::Fragment <<|
      tag == 'backup_access' and tag == "to_${trusted['certname']}"
    |>>

Deploy the tag first, and narrow the collector once every exporter has run.

## How to accept it

    [[allow]]
    check = "misaddressed"
    title = "allow backup of *"
    reason = "every replica must admit every job"

## What it cannot see

An addressee that is named only in a parameter, by its address or by an alias.
"""

from collections.abc import Iterator

import numpy as np

from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.host_names import HostNames
from pdbaudit.model.catalogs import Export
from pdbaudit.model.codes import NONE
from pdbaudit.model.findings import Finding, Result, by_collecting_code
from pdbaudit.model.policy import Policy


def check(fleet: Fleet, policy: Policy) -> Iterator[Result]:
    hosts = HostNames(fleet.nodes)
    addressee = np.full(len(fleet.exports), NONE, np.int32)
    for family, flows in fleet.flowing():
        named = {e: _addressee(fleet.exports[e], hosts) for e in family.exports}
        addressed = {export: node for export, node in named.items() if node != NONE}
        if 2 * len(addressed) <= len(named) or len(set(addressed.values())) < 2:
            continue
        addressee[list(addressed)] = list(addressed.values())
        meant_for = addressee[flows.export]
        # A monitor's checks name the hosts that they watch, and are not sent to them.
        delivered = np.count_nonzero(meant_for == flows.receiver)
        if 2 * delivered <= len(fleet.received.intersection(addressed)):
            continue
        astray = flows[(meant_for != NONE) & (meant_for != flows.receiver)]
        for collecting, rows in by_collecting_code(fleet, astray):
            example, node = fleet.exports[rows.export[0]], addressed[int(rows.export[0])]
            naming = f'"{example.title}" names {fleet.nodes[node].name}'
            fix = (
                f"Tag the export at {family.at} with its addressee's certname. Once every "
                "exporter has run, have the collector ask for its own node's."
            )
            if tags := [tag for tag in sorted(example.explicit_tags) if {node} in hosts.named(tag)]:
                naming += f" in its tag '{tags[0]}'"
                fix = "Have the collector ask for the tag that names its own node."
            yield Finding(
                severity="warning",
                message=f"{family.heading} each name one node, but reach others too",
                fix=fix,
                rows=rows,
                family=family,
                collecting=collecting,
                evidence=(
                    f"{len(addressed):,} of {len(named):,} name one other node, as {naming}",
                ),
            )


def _addressee(export: Export, hosts: HostNames) -> int:
    names = [nodes for text in (export.title, *export.explicit_tags) for nodes in hosts.named(text)]
    others = [nodes for nodes in names if export.node not in nodes]
    # A host name that several domains have is settled by a certname beside it.
    certain = {node for nodes in others if len(nodes) == 1 for node in nodes}
    is_one = len(certain) == 1 and all(certain <= nodes for nodes in others)
    return min(certain) if is_one else NONE
