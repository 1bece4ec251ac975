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

from collections import defaultdict
from collections.abc import Iterator

from pdbaudit.checks.evidence.near_misses import near_miss
from pdbaudit.checks.uncollected_export import uncollected
from pdbaudit.common.verdict import Verdict
from pdbaudit.common.wording import count
from pdbaudit.fleet.collecting import Collecting, Running
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.matching import YES
from pdbaudit.model.codes import distinct
from pdbaudit.model.findings import Finding, Result, needs_manifests
from pdbaudit.model.flows import Flows
from pdbaudit.model.policy import Policy
from pdbaudit.predict.receivers import Takers
from pdbaudit.puppet.names import short_path


def check(fleet: Fleet, policy: Policy) -> Iterator[Result]:
    if not (collecting := fleet.collecting):
        yield needs_manifests()
        return
    takers = Takers(fleet)
    for type_ in sorted({family.type for family in fleet.families}):
        span = fleet.of_type(type_)
        left = [e for e in uncollected(fleet, span) if not takers.surely_taken(e).any()]
        if not left:
            continue
        flows = fleet.flows.of_exports(span.start, span.stop)
        busy = {fleet.sites[site].collector_at for site in distinct(flows.site)}
        # The same line in another environment is the same collector.
        alike = defaultdict(list)
        for each in collecting.of_type(type_):
            alike[short_path(f"/{each.path}", each.environment), each.container, each.text].append(
                each
            )
        for collectors in alike.values():
            runs = [running for each in collectors for running in collecting.runs(each)]
            idle = [running for running in runs if running.resolved.runs is Verdict.YES]
            if not idle or any(each.at in busy for each in collectors):
                continue
            if not any(_may_take(fleet, collecting, running, flows) for running in runs):
                yield _finding(fleet, idle, left)


def _may_take(fleet: Fleet, collecting: Collecting, running: Running, flows: Flows) -> bool:
    span = fleet.of_type(running.collector.type)
    own = (export for export in fleet.exports_by_node[running.node].tolist() if export in span)
    if any(collecting.from_itself(running, export) for export in own):
        return True
    verdicts = collecting.from_others(running)
    if not verdicts.any() or (verdicts == YES).any():
        return bool(verdicts.any())
    # The query is partly unknown, but the node's catalog shows what it did not take.
    unsettled = (
        fleet.compiled[fleet.exporter[span.start : span.stop]] >= fleet.compiled[running.node]
    )
    unsettled[flows.export[flows.receiver == running.node] - span.start] = True
    return bool(verdicts[unsettled].any())


def _finding(fleet: Fleet, idle: list[Running], left: list[int]) -> Finding:
    collector = idle[0].collector
    first_on = {running.node: running for running in reversed(idle)}
    nodes = sorted(first_on)
    miss = near_miss(fleet, idle, left)
    example = fleet.exports[miss.exports[0] if miss and miss.exports else left[0]]
    unused = f"nobody takes {count(len(left), 'export')} of its type, such as {example.ref}"
    return Finding(
        severity="warning",
        message=f"A collector of {collector.type} in {idle[0].site.code_name} takes nothing",
        fix=miss.fix if miss else f"Mend the query at {collector.at}, or remove the collector.",
        rows=Flows.of(receiver=nodes, site=[fleet.site_code(first_on[n].site) for n in nodes]),
        type=collector.type,
        collecting=idle[0].site.code_name,
        evidence=(unused, miss.why) if miss else (unused,),
        values=miss.values if miss else (),
        concerns=tuple(left),
        explains=miss.exports if miss else (),
    )
