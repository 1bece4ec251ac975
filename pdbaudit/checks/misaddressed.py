"""Exports that are each addressed to one node reach others as well.

Severity: warning, or info where it holds for no more than half of them.

## Evidence

Exports of a family name exactly one node other than their exporter, in the
title or an explicit tag. At least two different nodes are named, some of these
exports do reach the node that they name, and others receive them too.

It is a warning if most of the family name a node, and most of those reach it.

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

from pdbaudit.checks.contract import Check, Data, Result, lowered
from pdbaudit.checks.findings import BOTH_ENDS, End, Intent, Occurrence
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.host_names import HostNames


def find(fleet: Fleet, policy: Policy, next_run: NextRun) -> Iterator[Result]:
    hosts = next_run.receivers.hosts
    for family, flows in fleet.copies.by_family():
        exports = fleet.exports.of_family(family)
        addressees = {each: node for each in exports if (node := _addressee(each, hosts))}
        if len(set(addressees.values())) < 2:
            continue
        astray = flows.where_ends_differ(addressees.get, lambda node: node)
        # A monitor's checks name the hosts that they watch, and are not sent to them.
        delivered = len(flows.where(export=addressees.__contains__)) - len(astray)
        if not delivered:
            continue
        guess = ""
        if 2 * len(addressees) <= len(exports):
            guess = "no more than half of the family name a node"
        elif 2 * delivered <= sum(map(fleet.copies.is_received, addressees)):
            guess = "no more than half of them reach the node that they name"
        for collecting, rows in astray.by_collecting_code():
            example = rows.exports[0]
            naming = f'"{example.title}" names {addressees[example].name}'
            fix = (
                f"Tag the export at {family.location} with its addressee's certname. Once every "
                "exporter has run, have the collector ask for its own node's."
            )
            tags = [t for t in example.explicit_tags if {addressees[example]} in hosts.named_in(t)]
            if tags:
                naming += f" in its tag '{min(tags)}'"
                fix = "Have the collector ask for the tag that names its own node."
            fault = Occurrence(
                severity="warning",
                message=f"{family.heading} each name one node, but reach others too",
                fix=fix,
                edits=(End.COLLECTOR,) if tags else BOTH_ENDS,
                rows=rows,
                family=family,
                collecting=collecting,
                evidence=(
                    f"{len(addressees):,} of {len(exports):,} name one other node, as {naming}",
                ),
                intent=Intent(),
            )
            yield lowered(fault, guess)


def _addressee(export: Export, hosts: HostNames) -> Node | None:
    others: list[set[Node]] = []
    for text in (export.title, *export.explicit_tags):
        others += (nodes for nodes in hosts.named_in(text) if export.node not in nodes)
    # A host name that several domains have is settled by a certname beside it.
    certain = set().union(*(nodes for nodes in others if len(nodes) == 1))
    is_one = len(certain) == 1 and all(certain <= nodes for nodes in others)
    return min(certain) if is_one else None


CHECK = Check(find, leak=True, reads=Data.NONE)
