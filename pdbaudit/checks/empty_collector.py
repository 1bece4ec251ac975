"""A collector takes nothing on a node where it is meant to.

Severity: warning, or info where it may be meant to be empty. Needs
`--manifests`.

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
whose members are declared on the node.

How many other places are empty makes no difference. These are info, with the
reason:

- an instance named like a proxy's own listener, such as `stats`;
- a query in which the code spells out a word such as `extra` or `optional`;
- a query that asks for its own node's name;
- a collector in a class that all its senders run too, as in a base profile.

The last three are warnings again if an export for them reaches nobody.

A collector of a pool's members, such as `Haproxy::Balancermember` or fragments
of haproxy.cfg, needs no other evidence to be info: its pool is empty.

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

Collectors under a condition that needs Hiera. Unless it fills a pool, one that
is idle in a whole environment while no export is astray.
"""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import chain

from pdbaudit.checks.contract import Check, Consequences, Result, lowered
from pdbaudit.checks.evidence.empty_runs import Takings
from pdbaudit.checks.evidence.near_misses import NearMiss
from pdbaudit.checks.evidence.strays import Strays
from pdbaudit.checks.findings import End, Occurrence
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.collectors import CollectorRun
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flow, Flows
from pdbaudit.formats.programs import Purpose, purpose_of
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
from pdbaudit.puppet.resources import FRAGMENTS
from pdbaudit.puppet.values import Unknown

# These words are guesses, so they only lower a finding to info.
_OPTIONAL = re.compile(
    r"(?<![a-z])(extras?|optional|additional|custom|overrides?|exceptions?|ad[-_]?hoc|temporary)"
    r"(?![a-z])"
)
_PROXY_LISTENER = re.compile(
    r"(?<![a-z])(stats|statistics|redirect|(metrics|healthz?(.?check)?)[^a-z]*$)(?![a-z])"
)
_IS_A_LISTENER = "it is named like a listener that the proxy answers by itself"
_NO_MEMBERS_YET = "no export seems meant for it, so the pool may have no members yet"


def find(fleet: Fleet, policy: Policy, next_run: NextRun) -> Iterator[Result]:
    takings, strays = cache(lambda type_: Takings(fleet, type_)), cache(lambda: Strays(next_run))
    exported = [each for each in fleet.manifests.collectors if each.exported]
    # The same line in another environment is the same collector.
    for alike in grouped(exported, lambda c: (c.short_path, c.container, c.text)).values():
        runs = chain.from_iterable(map(fleet.collectors.runs, alike))
        taken = frozenset().union(*(fleet.copies.families_collected_by(each.at) for each in alike))
        for here in grouped(runs, lambda run: run.node.environment).values():
            if not (empty := list(filter(takings(alike[0].type).is_empty, here))):
                continue
            busy = list(filter(takings(alike[0].type).is_busy, here))
            for guess, part in sorted(_by_guess(fleet, empty, busy, taken).items()):
                if fault := _judge(fleet, strays(), part, busy, taken, guess):
                    yield fault


def _judge(
    fleet: Fleet,
    strays: Strays,
    empty: list[CollectorRun],
    busy: list[CollectorRun],
    taken: frozenset[Family],
    guess: str,
) -> Occurrence | None:
    """Return the fault of these empty runs, unless nothing shows that they should take anything."""
    miss = strays.cause(empty, taken, by_type_alone=not guess)
    # An export that was meant for it outweighs a guess, but a stray member is not for `stats`.
    if miss and guess != _IS_A_LISTENER:
        return _fault(fleet, empty, busy, taken, miss)
    if busy:
        return lowered(_fault(fleet, empty, busy, taken, None), guess)
    if guess and (miss := strays.cause(empty, taken, by_type_alone=True)):
        return lowered(_fault(fleet, empty, busy, taken, miss), guess)
    if pools := [run for run in empty if _fills_a_pool(fleet, run, taken)]:
        return lowered(_fault(fleet, pools, busy, taken, None), guess or _NO_MEMBERS_YET)
    return None


def _fills_a_pool(fleet: Fleet, run: CollectorRun, taken: frozenset[Family]) -> bool:
    """Return whether the collector's type, or a file that it collects for, is that of a pool."""
    names = {family.target for family in taken}
    for comparison in comparisons(AnyOf(run.queries)):
        if comparison.operator == "==" and comparison.field in ("target", "tag", "title", "path"):
            names.add(str(comparison.value))
    if run.collector.type in FRAGMENTS:
        for name in list(names):
            names.update(file.path for file in fleet.concats.files(run.node).at((name, (name,))))
    return purpose_of(run.collector.type, names) is Purpose.POOL


def _by_guess(
    fleet: Fleet, empty: list[CollectorRun], busy: list[CollectorRun], taken: frozenset[Family]
) -> dict[str, list[CollectorRun]]:
    """Group the empty runs by why they may be meant to be empty. The others are under ""."""
    is_on_senders = bool(busy) and _runs_on_all_senders(fleet, [*empty, *busy], taken)

    def guess(run: CollectorRun) -> str:
        instance = run.collected_at.container if run.collector.container.kind == "define" else None
        if instance and _PROXY_LISTENER.search(instance.title.lower()):
            return _IS_A_LISTENER
        if _is_optional(run.collector.query):
            return "a word in its query suggests that what it takes is optional"
        if busy and _asks_for_its_name(run):
            return "it asks only for what is addressed to its own node"
        if is_on_senders and not instance:
            return "the nodes that send to it run it too, as they would a base profile"
        return ""

    return grouped(empty, guess)


def _runs_on_all_senders(fleet: Fleet, runs: list[CollectorRun], taken: frozenset[Family]) -> bool:
    """Return whether the exporters run the collector too, though another class of theirs exports.

    Where one class both exports and collects, its nodes are peers, and each expects the others.
    """
    senders = set()
    for family in taken:
        if family.declared_in == runs[0].collected_at.code_name:
            return False
        for export in fleet.exports.of_family(family):
            if export.active and export.node.environment == runs[0].node.environment:
                senders.add(export.node)
    return bool(senders) and senders <= {run.node for run in runs}


def _is_optional(query: Query) -> bool:
    """Return whether the code marks all that it can take so. A variable's value does not count."""
    if isinstance(query, Comparison):
        pieces = query.value.pieces if isinstance(query.value, Unknown) else [str(query.value)]
        return query.operator == "==" and bool(_OPTIONAL.search(" ".join(pieces).lower()))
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
) -> Occurrence:
    type_, site = empty[0].collector.type, empty[0].collected_at
    sites = {run.node: run.collected_at for run in reversed(empty)}
    evidence, values = [], list(miss.values if miss else ())
    if busy:
        evidence.append(f"it takes nothing {_where(empty)}, but does take exports {_where(busy)}")
        values.append(f"{empty[0].node.name} asks for {empty[0].resolved.text}")
    elif not miss:
        evidence.append(f"it collects the members of a pool, and takes none {_where(empty)}")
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
    if not busy:
        fix = (
            f"Export a member for each pool that {site.location} collects for, or remove the pool."
        )
    astray = miss.exports if miss else frozenset()
    return Occurrence(
        severity="warning",
        message=f"A collector of {type_} in {site.code_name} takes nothing",
        fix=miss.fix if miss and not busy else fix,
        edits=miss.edits if miss and not busy else (End.COLLECTOR,),
        rows=Flows.of(Flow(receiver=node, collected_at=sites[node]) for node in sorted(sites)),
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
    titles = {run.collected_at.container.title for run in runs if run.collected_at.container}
    return f"for {some(sorted(titles))} {nodes}"


def _no_export(run: CollectorRun) -> str:
    if unknown := sorted(unknown_fields(run.queries)):
        return f"the {some(unknown)} that it asks for is not in the manifests; look in Hiera"
    fields = dict.fromkeys(each.field for each in comparisons(AnyOf(run.queries)))
    return f"no other node exports one with that {' and '.join(fields) or 'type'}"


def _unexplained(fault: Occurrence, known: Consequences) -> Flows:
    return fault.rows.unless(receiver=lambda node: (fault.type, node) in known.starved)


CHECK = Check(
    find,
    requires_manifests=True,
    compares_answers=True,
    explains=lambda fault: Consequences(uncollected=set(fault.explains)),
    unexplained=_unexplained,
)
