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

## What it cannot see

A tag that is explicit, but that too many exports share.
"""

from collections import defaultdict
from functools import cache

from pdbaudit.checks.contract import Check, CheckInputs, Results
from pdbaudit.checks.findings import End, Occurrence
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.flows import CollectedAt, Flow, Flows
from pdbaudit.manifests.collectors import AUTOMATIC_TAG, EMPTY, TARGET_ONLY

_WORDING = {
    EMPTY: "takes every export of its type",
    TARGET_ONLY: "takes every fragment for its target",
    AUTOMATIC_TAG: "selects by an automatic tag",
}


def find(inputs: CheckInputs) -> Results:
    fleet = inputs.fleet
    collectors = defaultdict(list)
    for collector in fleet.manifests.collectors:
        runs = fleet.collectors.runs(collector) if collector.exported else []
        if runs and (breadth := fleet.collectors.breadth(collector)):
            collected_at = runs[0].collected_at
            collectors[collector.type, collected_at.code_name, breadth].append(collected_at)
    exports_of_type = cache(lambda type_: frozenset(fleet.exports.of_type(type_)))
    for (type_, collecting, breadth), places in sorted(collectors.items()):
        yield describe_broad_collector(type_, collecting, breadth, places, exports_of_type(type_))


def describe_broad_collector(
    type_: str, collecting: str, breadth: str, places: list[CollectedAt], exports: frozenset[Export]
) -> Occurrence:
    """Return the occurrence for the collectors of a type, in one class, that are broad in one way.

    `breadth` is a key of `_WORDING`, and `exports` are all those of the type.
    """
    fix = "Give the exports a tag of their own. Once every exporter has run, ask for it."
    if is_installed := all(place.location and place.location.installed for place in places):
        fix = "Accept the finding if it is meant to take them all: its module is not yours to edit."
    return Occurrence(
        severity="info",
        message=f"A collector of {type_} in {collecting} {_WORDING[breadth]}",
        fix=fix,
        edits=() if is_installed else (End.COLLECTOR,),
        rows=Flows.of(Flow(collected_at=place) for place in places),
        type=type_,
        collecting=collecting,
        subject=breadth,
        concerns=exports,
        inferred=False,
    )


CHECK = Check(find, requires_manifests=True)
