"""A collector takes nothing on a node where it is meant to.

Severity: warning. Needs `--manifests`.

## Evidence

The collector runs on a node, in a class or in one instance of a define, and
takes nothing there, not even the node's own export. Puppet does not complain:
the file is just written empty. Besides that, either it does take something on
other nodes or instances of that environment, or exports that it nearly matches
reach nobody. The catalog shows this even if the query holds a `lookup()`.

The cause is named where the data shows it: a mistyped tag or target, a variable
in single quotes, a value that is in another parameter, a query that fits
another type, a resource default that stands after the export, or a filter on a
parameter that the exports leave at its default, which is not stored.

A lone peer that only excludes its own export is no fault, nor is an instance
whose members are declared on the node, or a listener named like `stats`. While
no export is astray, nor is a collector that asks for its node's name, one that
is empty in more than two thirds of the places where it runs, or one whose query
has a word such as `extra`, `optional` or `custom`.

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

Collectors under a condition that needs Hiera, and one that is idle in a whole
environment while no export is astray.
"""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import chain

from pdbaudit.checks.contract import Check, Consequences, Result
from pdbaudit.checks.evidence.empty_runs import Takings
from pdbaudit.checks.evidence.near_misses import NearMiss
from pdbaudit.checks.evidence.strays import Strays
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.collectors import CollectorRun
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.catalogs import certnames
from pdbaudit.model.exports import Export, Family
from pdbaudit.model.findings import End, Fault
from pdbaudit.model.flows import Flow, Flows
from pdbaudit.model.policy import Policy
from pdbaudit.predict.next_run import NextRun
from pdbaudit.puppet.matching import (
    AllOf,
    AnyOf,
    Comparison,
    Perhaps,
    Query,
    comparisons,
    unknown_fields,
)
from pdbaudit.puppet.names import host_name

# Words by which a query says that what it takes comes on top of what is needed.
_OPTIONAL = re.compile(
    r"(?<![a-z])(extra|optional|additional|custom|override|exception|ad[-_]?hoc|temporary)s?(?![a-z])"
)


def find(fleet: Fleet, policy: Policy, next_run: NextRun) -> Iterator[Result]:
    takings, strays = cache(lambda type_: Takings(fleet, type_)), cache(lambda: Strays(next_run))
    exported = [each for each in fleet.collectors.manifests.collectors if each.exported]
    # The same line in another environment is the same collector.
    for alike in grouped(exported, lambda c: (c.short_path, c.container, c.text)).values():
        runs = chain.from_iterable(map(fleet.collectors.runs, alike))
        taken = frozenset().union(*(fleet.trail.families_taken_by(each.at) for each in alike))
        for here in grouped(runs, lambda run: run.node.environment).values():
            if not (empty := list(filter(takings(alike[0].type).is_empty, here))):
                continue
            busy = list(filter(takings(alike[0].type).is_busy, here))
            is_mailbox = _is_a_mailbox(empty, busy)
            miss = strays().cause(empty, taken, is_mailbox)
            if miss or (busy and not is_mailbox):
                yield _fault(fleet, empty, busy, taken, miss)


def _is_a_mailbox(empty: list[CollectorRun], busy: list[CollectorRun]) -> bool:
    """It runs wherever something might be sent, and being sent nothing is usual."""
    if all(_is_optional(AnyOf(run.queries)) for run in empty):
        return True
    return bool(busy) and (len(empty) > 2 * len(busy) or all(map(_asks_for_its_name, empty)))


def _is_optional(query: Query) -> bool:
    """Whether all that it can take is marked so."""
    if isinstance(query, Comparison):
        return query.operator == "==" and bool(_OPTIONAL.search(str(query.value).lower()))
    if isinstance(query, Perhaps):
        return _is_optional(query.query)
    enough = any if isinstance(query, AllOf) else all
    return enough(map(_is_optional, query.parts))


def _asks_for_its_name(run: CollectorRun) -> bool:
    name = re.compile(rf"(?<![a-z0-9]){re.escape(host_name(run.node.name))}(?![a-z0-9])")
    return any(name.search(str(each.value).lower()) for each in comparisons(AnyOf(run.queries)))


def _fault(
    fleet: Fleet,
    empty: list[CollectorRun],
    busy: list[CollectorRun],
    taken: frozenset[Family],
    miss: NearMiss | None,
) -> Fault:
    type_, site = empty[0].collector.type, empty[0].site
    sites = {run.node: run.site for run in reversed(empty)}
    evidence, values = [], list(miss.values if miss else ())
    if busy:
        evidence.append(f"it takes nothing {_where(empty)}, but does take exports {_where(busy)}")
        values.append(f"{empty[0].node.name} asks for {empty[0].resolved.text}")
    if miss and miss.exports:
        number, example = count(len(miss.exports), "export"), _first(miss.exports)
        evidence.append(f"nobody takes {number} that it nearly matches, such as {example}")
    evidence.append(miss.why if miss else _no_export(empty[0]))
    # A query that works on other nodes is right: what these nodes put into it is not.
    fix = (
        f"The query at {site.location} works elsewhere. Correct the value that it is given "
        f"{_where(empty)}, or export something for it."
    )
    astray = miss.exports if miss else frozenset()
    return Fault(
        severity="warning",
        message=f"A collector of {type_} in {site.code_name} takes nothing",
        fix=miss.fix if miss and not busy else fix,
        edits=miss.edits if miss and not busy else (End.COLLECTOR,),
        rows=Flows.of(Flow(receiver=node, site=sites[node]) for node in sorted(sites)),
        type=type_,
        collecting=site.code_name,
        evidence=tuple(evidence),
        values=tuple(values),
        related=miss.related if miss else (),
        concerns=astray or frozenset(chain(*map(fleet.exports.of_family, taken))),
        # Beside nodes that are served, a stray export may well be a mistake of its own.
        explains=frozenset() if busy else astray,
    )


@lru_cache(8)
def _first(exports: frozenset[Export]) -> Export:
    return min(exports)


def _where(runs: list[CollectorRun]) -> str:
    nodes = f"on {some(certnames(run.node for run in runs))}"
    if runs[0].collector.container.kind != "define":
        return nodes
    titles = {run.site.container.title for run in runs if run.site.container}
    return f"for {some(sorted(titles))} {nodes}"


def _no_export(run: CollectorRun) -> str:
    if unknown := sorted(unknown_fields(run.queries)):
        return f"the {some(unknown)} that it asks for is not in the manifests; look in Hiera"
    fields = dict.fromkeys(each.field for each in comparisons(AnyOf(run.queries)))
    return f"no other node exports one with that {' and '.join(fields) or 'type'}"


def _unexplained(fault: Fault, known: Consequences) -> Flows:
    return fault.rows.unless(receiver=lambda node: (fault.type, node) in known.starved)


CHECK = Check(
    find,
    requires_manifests=True,
    compares_answers=True,
    explains=lambda fault: Consequences(uncollected=set(fault.explains)),
    unexplained=_unexplained,
)
