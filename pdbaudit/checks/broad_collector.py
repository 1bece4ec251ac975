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

from pdbaudit.fleet.collecting import automatic_among
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.findings import Finding, Result, needs_manifests
from pdbaudit.model.flows import Flows
from pdbaudit.model.policy import Policy
from pdbaudit.puppet.manifests.breadth import AUTOMATIC_TAG, EMPTY, TARGET_ONLY, breadth


def check(fleet: Fleet, policy: Policy) -> Iterator[Result]:
    if not (collecting := fleet.collecting):
        yield needs_manifests()
        return
    wording = {
        EMPTY: "takes every export of its type",
        TARGET_ONLY: "takes every fragment for its target",
        AUTOMATIC_TAG: "selects by an automatic tag",
    }
    sites = defaultdict(list)
    for collector in collecting.manifests.collectors:
        if collector.exported and (runs := collecting.runs(collector)):
            span = fleet.of_type(collector.type)
            exports = fleet.exports[span.start : span.stop]
            if kind := breadth(collector, collecting.manifests, automatic_among(exports)):
                site = runs[0].site
                sites[collector.type, site.code_name, kind].append(fleet.site_code(site))
    for (type_, code, kind), found in sorted(sites.items()):
        yield Finding(
            severity="info",
            message=f"A collector of {type_} in {code} {wording[kind]}",
            fix="Give the exports a tag of their own. Once every exporter has run, ask for it.",
            rows=Flows.of(site=found),
            type=type_,
            collecting=code,
            subject=kind,
            concerns=tuple(fleet.of_type(type_)),
            inferred=False,
        )
