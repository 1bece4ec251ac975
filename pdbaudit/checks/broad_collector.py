"""A collector asks for so little that it will take whatever is exported next.

Severity: info. Needs `--manifests`.

## Evidence

The collector runs on some node, and its query is empty, names only `target`, or
matches by an automatic tag, such as the name of the exporting class. It may be
right today. It is how most leaks begin.

## Before

    Concat::Fragment <<| target == '/etc/daemon/config' |>>

## After

    Concat::Fragment <<| tag == "daemon_peer_${cluster}" |>>

Tag the exports first, and try the change with `pdbaudit simulate`.

## How to accept it

    [[allow]]
    check = "broad-collector"
    type = "Sshkey"
    reason = "host keys are fleet-wide"

## What it cannot see

A tag that is explicit, but that too many exports share.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from pdbaudit.checks.contract import Check, Result
from pdbaudit.checks.findings import End, Occurrence
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.fleet.exports import CollectedAt, Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flow, Flows
from pdbaudit.manifests.breadth import AUTOMATIC_TAG, EMPTY, TARGET_ONLY

_WORDING = {
    EMPTY: "takes every export of its type",
    TARGET_ONLY: "takes every fragment for its target",
    AUTOMATIC_TAG: "selects by an automatic tag",
}


def find(fleet: Fleet, policy: Policy, next_run: NextRun) -> Iterator[Result]:
    sites = defaultdict(list)
    for collector in fleet.manifests.collectors:
        runs = fleet.collectors.runs(collector) if collector.exported else []
        if runs and (breadth := fleet.collectors.breadth(collector)):
            sites[collector.type, runs[0].collected_at.code_name, breadth].append(
                runs[0].collected_at
            )
    of_type = cache(lambda type_: frozenset(fleet.exports.of_type(type_)))
    for (type_, collecting, breadth), found in sorted(sites.items()):
        yield fault_of(type_, collecting, breadth, found, of_type(type_))


def fault_of(
    type_: str, collecting: str, breadth: str, sites: list[CollectedAt], concerns: frozenset[Export]
) -> Occurrence:
    return Occurrence(
        severity="info",
        message=f"A collector of {type_} in {collecting} {_WORDING[breadth]}",
        fix="Give the exports a tag of their own. Once every exporter has run, ask for it.",
        edits=(End.COLLECTOR,),
        rows=Flows.of(Flow(collected_at=site) for site in sites),
        type=type_,
        collecting=collecting,
        subject=breadth,
        concerns=concerns,
        inferred=False,
    )


CHECK = Check(find, requires_manifests=True)
