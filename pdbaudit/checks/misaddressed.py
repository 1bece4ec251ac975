"""Exports that are each addressed to one node reach others as well.

Severity: warning, or info if no more than half of the exports are so addressed.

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

## What it cannot see

An addressee that is named only in a parameter, by its address or by an alias.
"""

from pdbaudit.checks.contract import Check, CheckInputs, Data, Results, RowKind, lowered
from pdbaudit.checks.findings import BOTH_ENDS, End, Intent, Occurrence
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export, Family, HostNames
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows


def find(inputs: CheckInputs) -> Results:
    for family, flows in inputs.fleet.copies.by_family():
        yield from _check_family(inputs.fleet, family, flows, inputs.next_run.receivers.hosts)


def _check_family(fleet: Fleet, family: Family, flows: Flows, hosts: HostNames) -> Results:
    exports = fleet.exports.of_family(family)
    names = {export: _names_in(export, hosts) for export in exports}
    # A name in every export, such as "backup" in "backup of ${client}", is only a word.
    in_all = set.intersection(*names.values())
    addressees = {}
    for export in exports:
        if addressee := _find_addressee(export, names[export] - in_all):
            addressees[export] = addressee
    if len(set(addressees.values())) < 2:
        return
    to_others = flows.where_ends_differ(addressees.get, lambda receiver: receiver)
    delivered_count = len(flows.where(export=addressees.get)) - len(to_others)
    # A monitor's checks name the hosts that they watch, and are not sent to them.
    if not delivered_count:
        return

    received = [export for export in addressees if fleet.copies.is_received(export)]
    guess = ""
    if 2 * len(addressees) <= len(exports):
        guess = "no more than half of the family name a node"
    elif 2 * delivered_count <= len(received):
        guess = "no more than half of them reach the node that they name"

    for collecting, rows in to_others.by_collecting_code():
        first = rows.exports[0]
        addressee = addressees[first]
        example = f'"{first.title}" names {addressee.name}'
        tags = [tag for tag in first.explicit_tags if {addressee} in hosts.named_in(tag)]
        if tags:
            example += f" in its tag '{min(tags)}'"
            fix = "Have the collector ask for the tag that names its own node."
        else:
            fix = (
                f"Tag the export at {family.location} with its addressee's certname. Once every "
                "exporter has run, have the collector ask for its own node's."
            )
        evidence = f"{len(addressees):,} of {len(exports):,} name one other node, as {example}"
        occurrence = Occurrence(
            severity="warning",
            message=f"{family.heading} each name one node, but reach others too",
            fix=fix,
            edits=(End.COLLECTOR,) if tags else BOTH_ENDS,
            rows=rows,
            family=family,
            collecting=collecting,
            evidence=(evidence,),
            intent=Intent(),
        )
        yield lowered(occurrence, guess)


def _names_in(export: Export, hosts: HostNames) -> set[frozenset[Node]]:
    """Return the nodes behind each name in the title and tags. Domains may share a host name."""
    names: set[frozenset[Node]] = set()
    for text in (export.title, *export.explicit_tags):
        names.update(frozenset(nodes) for nodes in hosts.named_in(text))
    return names


def _find_addressee(export: Export, names: set[frozenset[Node]]) -> Node | None:
    """Return the one node, other than the exporter, that these names mean, or None."""
    named = [nodes for nodes in names if export.node not in nodes]
    if not named:
        return None
    most_exact = min(named, key=len)
    if len(most_exact) == 1 and all(most_exact <= nodes for nodes in named):
        return min(most_exact)
    return None


CHECK = Check(find, RowKind.LEAKS, reads=Data.NONE)
