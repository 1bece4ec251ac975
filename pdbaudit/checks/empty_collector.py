"""A collector takes nothing, while exports of its type go uncollected.

Severity: warning. Needs `--manifests`.

## Evidence

The collector runs on a node, and takes nothing there or anywhere else. Puppet
does not complain: the file is just written empty. The near miss is suggested:
a mistyped tag or target, a variable in single quotes, or a filter on a
parameter that the exports leave at its default, which is not stored.

## Before

    Concat::Fragment <<| tag == 'jobs_${site}' |>>

## After

    Concat::Fragment <<| tag == "jobs_${site}" |>>

## How to accept it

    [[allow]]
    check = "empty-collector"
    receiver = "spare-lb.*"
    reason = "the spare pool is empty until a failover"

## What it cannot see

Collectors under a condition that needs Hiera, and types that nobody exports.
"""

from collections.abc import Iterator
from itertools import chain

from pdbaudit.checks.contract import Check, Consequences, Result
from pdbaudit.checks.evidence.near_misses import NearMiss, NearMisses
from pdbaudit.checks.evidence.uncollected import uncollected
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import YES
from pdbaudit.common.wording import count
from pdbaudit.fleet.collectors import CollectorRun
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.exports import Export
from pdbaudit.model.findings import Fault
from pdbaudit.model.flows import Flow, Flows
from pdbaudit.model.policy import Policy
from pdbaudit.predict.next_run import NextRun


def find(fleet: Fleet, policy: Policy, next_run: NextRun) -> Iterator[Result]:
    for type_ in fleet.exports.types:
        unreceived = uncollected(fleet, fleet.exports.of_type(type_))
        if left := [each for each in unreceived if not next_run.receivers.by_manifests(each)]:
            near_misses, concerns = NearMisses(left), frozenset(left)
            for runs in _idle_collectors(fleet, type_):
                yield _fault(runs, left[0], concerns, near_misses.likeliest(runs))


def _idle_collectors(fleet: Fleet, type_: str) -> Iterator[list[CollectorRun]]:
    """For each collector that takes nothing anywhere, where it surely runs."""
    flows = fleet.trail.of_type(type_)
    busy = {site.collector_at for site in flows.site.distinct}
    # The same line in another environment is the same collector.
    collectors = fleet.collectors.manifests.collectors_of(type_)
    for alike in grouped(collectors, lambda c: (c.short_path, c.container, c.text)).values():
        if any(each.at in busy or fleet.collectors.own_exports(each) for each in alike):
            continue
        runs = list(chain(*map(fleet.collectors.runs, alike)))
        certain = [run for run in runs if run.is_certain]
        if certain and not any(_may_take(fleet, run, flows) for run in runs):
            yield certain


def _may_take(fleet: Fleet, run: CollectorRun, flows: Flows) -> bool:
    held = set(flows.to(run.node).exports)
    for export, verdict in fleet.collectors.export_index(run.collector.type).matching(run.queries):
        if not export.active or export.node is run.node:
            continue
        # Where the query is partly unknown, the node's catalog shows what it did not take.
        if verdict is YES or export in held or not run.node.compiled_after(export.node):
            return True
    return False


def _fault(
    runs: list[CollectorRun], first: Export, left: frozenset[Export], miss: NearMiss | None
) -> Fault:
    type_, site = runs[0].collector.type, runs[0].site
    sites = {run.node: run.site for run in reversed(runs)}
    example = min(miss.exports) if miss and miss.exports else first
    unused = f"nobody takes {count(len(left), 'export')} of its type, such as {example.ref}"
    return Fault(
        severity="warning",
        message=f"A collector of {type_} in {site.code_name} takes nothing",
        fix=miss.fix if miss else f"Mend the query at {site.location}, or remove the collector.",
        rows=Flows.of(Flow(receiver=node, site=sites[node]) for node in sorted(sites)),
        type=type_,
        collecting=site.code_name,
        evidence=(unused, miss.why) if miss else (unused,),
        values=miss.values if miss else (),
        concerns=left,
        explains=miss.exports if miss else frozenset(),
    )


def _unexplained(fault: Fault, known: Consequences) -> Flows:
    return fault.rows.unless(receiver=lambda node: (fault.type, node) in known.starved)


CHECK = Check(
    find,
    requires_manifests=True,
    compares_answers=True,
    explains=lambda fault: Consequences(uncollected=set(fault.explains)),
    unexplained=_unexplained,
)
