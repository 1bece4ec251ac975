"""Nobody takes an export that is meant to be collected.

Severity: warning. A family that no collector seems meant for is info, since
another program may read it.

## Evidence

No node holds a copy and its own node does not collect it. Besides that, its
siblings are received, and one of these holds:

- With `--manifests`, no collector matches it, whichever agent ran last.
- Its explicit tags match those of no sibling that is received.
- Every receiver of its family has compiled since it was exported.

Otherwise it is listed as not checked until its receivers have run. A family
that nobody collects is a warning if a collector would match it, but runs on no
node. What a `puppetdb_query` in the manifests returns counts as received, and
an export that it leaves out of a family is a warning.

The near miss is suggested: a mistyped tag or target, a value in another
parameter, or a filter on a parameter that the export leaves at its default. A
default is not stored, so no filter matches it.

Exports with `ensure => absent` are left out, and so is that of a lone peer,
which its own node's collector would take but for a `!=`.

## Before

    @@concat::fragment { "server ${host}": tag => 'shpo', ... }
    Concat::Fragment <<| tag == 'shop' |>>

## After

    @@concat::fragment { "server ${host}": tag => 'shop', ... }

## How to accept it

    [[allow]]
    check = "uncollected-export"
    exporter = "*.staging.example.com"
    reason = "staging has no monitor"

## What it cannot see

Whether another program reads the export. Without manifests, `puppetdb_query`
is such a program, and a node that runs the collecting class is presumed to
collect its own.
"""

from collections.abc import Callable, Iterator
from functools import cache, cached_property
from itertools import chain

from pdbaudit.checks.contract import Check, Result
from pdbaudit.checks.evidence.idle_collectors import IdleCollectors
from pdbaudit.checks.evidence.near_misses import NearMiss, NearMisses, distinct_runs
from pdbaudit.checks.evidence.uncollected import is_read_instead, uncollected
from pdbaudit.checks.findings import End, Occurrence, Severity
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.checks.predict.receivers import ReceiverPredictor
from pdbaudit.common.grouping import grouped
from pdbaudit.common.spelling import KnownNames
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.locations import Location
from pdbaudit.fleet.not_checked import NotChecked

# Per-host targets make thousands of families, and looking for near misses is slow.
MOST_HINTS = 50
_MOST_EXAMPLES = 20


def find(fleet: Fleet, policy: Policy, next_run: NextRun) -> Iterator[Result]:
    hints, idle_collectors, collected_by_nobody = _Hints(fleet), IdleCollectors(next_run), 0
    unread = [e for e in uncollected(fleet, fleet.exports) if not is_read_instead(fleet, e)]
    for family, left in grouped(unread, lambda export: export.family).items():
        flows = fleet.copies.of_family(family)
        if not flows and (read := _read_siblings(fleet, family)):
            why = f"the puppetdb_query at {_reader_of(fleet, read[0])} returns its siblings, not it"
            yield _fault(left, "warning", why, _mistyped_tag(left, read), has_siblings=True)
            continue
        if not flows:
            collected_by_nobody += 1
            miss = hints.about(left) if collected_by_nobody <= MOST_HINTS else None
            idle = None if miss else idle_collectors.meant_for(left[0])
            severity: Severity = "warning" if idle else "info"
            why = "no node holds any of this family"
            yield _fault(left, severity, why, miss or idle, has_siblings=False)
            continue
        oldest = min(flows.receivers, key=lambda node: node.compile_time)
        passed_over = {export for export in left if oldest.compiled_after(export.node)}
        unlike = _tagged_unlike(fleet, next_run.receivers, flows, set(left) - passed_over)
        unmatched = _matched_by_none(fleet, flows, left)
        if found := sorted(passed_over | unlike | unmatched):
            why = "is tagged like none of the siblings that are received"
            if found[0] in unmatched:
                why = "is matched by no collector, though its siblings are"
            elif found[0] in passed_over:
                why = "was left by every receiver of its siblings, though all have compiled since"
            yield _fault(
                found, "warning", f"{found[0]} {why}", hints.about(found), has_siblings=True
            )
        if waiting := sorted(set(left).difference(found)):
            yield NotChecked(
                "receivers-due",
                "not every receiver has compiled since they exported",
                nodes=certnames(export.node for export in waiting),
                family=family,
                exports=tuple(waiting),
                routine=True,
            )


def _matched_by_none(fleet: Fleet, flows: Flows, exports: list[Export]) -> set[Export]:
    """Only where the manifests show every collector that takes the family."""
    if not all(site.collector for site in flows.collected_at.distinct):
        return set()
    return {
        each
        for each in exports
        if not fleet.collectors.collecting_nodes(each, known={each.node})[1]
    }


def _tagged_unlike(
    fleet: Fleet, receivers: ReceiverPredictor, flows: Flows, exports: set[Export]
) -> set[Export]:
    """The exports whose tags show that no collector will take them."""

    def tags_of(export: Export) -> frozenset[str]:
        return receivers.selection_key(export).tags

    if not exports or not all(map(tags_of, flows.exports)):
        return set()
    received = set().union(*map(tags_of, flows.exports))
    unlike, served = set(), set(flows.receivers)
    for export in exports:
        sure, possible = fleet.collectors.collecting_nodes(export, known={export.node})
        # A node that holds nothing yet, and whose query is unknown, may be waiting for it.
        is_awaited = any(not node.compiled_after(export.node) for node in possible - served)
        if received.isdisjoint(tags_of(export)) and not (sure or is_awaited):
            unlike.add(export)
    if unlike and not fleet.has_manifests and _takes_unrelated(flows, tags_of):
        known = KnownNames(received)
        return {export for export in unlike if any(map(known.mistyped_as, tags_of(export)))}
    return unlike


def _takes_unrelated(flows: Flows, tags_of: Callable[[Export], frozenset[str]]) -> bool:
    """A node that takes unrelated tags in one place is not selecting by them."""
    for rows in map(flows.__getitem__, flows.collected_at.groups.values()):
        shared: dict[Node, frozenset[str]] = {}
        for node, tags in rows.receiver.paired_with(rows.export.mapped(tags_of)):
            shared[node] = shared.get(node, tags) & tags
        if not all(shared.values()):
            return True
    return False


def _read_siblings(fleet: Fleet, family: Family) -> list[Export]:
    read = fleet.queries.flows.export.groups
    return [export for export in fleet.exports.of_family(family) if export in read]


def _reader_of(fleet: Fleet, export: Export) -> Location | None:
    return fleet.queries.flows.of_export(export).first.collected_at.location


def _fault(
    exports: list[Export], severity: Severity, why: str, miss: NearMiss | None, has_siblings: bool
) -> Occurrence:
    family = exports[0].family
    fix = f"Collect it, or remove the export at {family.location} if nothing reads it."
    return Occurrence(
        severity=severity,
        message=f"{f'Some {family}' if has_siblings else family.heading} reach nobody",
        fix=miss.fix if miss else fix,
        edits=miss.edits if miss else (End.EXPORT,),
        rows=Flows.of_exports(exports),
        family=family,
        evidence=(why, miss.why) if miss else (why,),
        values=miss.values if miss else (),
        related=miss.related if miss else (),
    )


class _Hints:
    """Why some exports of one family are left: by the collectors, or else by their siblings."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet, by_node = fleet, fleet.collectors.by_node
        self._runs = cache(lambda type_: distinct_runs(chain(*by_node(type_).values())))

    def about(self, exports: list[Export]) -> NearMiss | None:
        family, exports = exports[0].family, exports[:_MOST_EXAMPLES]
        if miss := NearMisses(self._fleet, exports).likeliest(self._runs(family.type)):
            return miss
        if siblings := self._fleet.copies.of_family(family).exports:
            return _mistyped_tag(exports, siblings) or _left_at_default(exports[0], siblings)
        if not family.target or family.target in self._file_names:
            return None
        if close := self._file_names.mistyped_as(family.target, 0.85):
            why = f"no node has the concat {family.target}, but one has {close}"
            return NearMiss(
                why, f"Change the target at {family.location} to {close}.", (End.EXPORT,)
            )
        return None

    @cached_property
    def _file_names(self) -> KnownNames:
        return KnownNames(chain(*((f.title, f.path) for f in self._fleet.concats.all_files)))


def _mistyped_tag(exports: list[Export], siblings: list[Export]) -> NearMiss | None:
    known = KnownNames(set().union(*(sibling.explicit_tags for sibling in siblings)))
    for export in exports:
        for tag in sorted(export.explicit_tags):
            if tag not in known and (close := known.mistyped_as(tag)):
                why = f"\"{export.title}\" is tagged '{tag}', and received siblings '{close}'"
                fix = f"Change the tag '{tag}' to '{close}' (see {export.family.location})."
                return NearMiss(why, fix, (End.EXPORT,))
    return None


def _left_at_default(export: Export, siblings: list[Export]) -> NearMiss | None:
    always_set = set.intersection(*(set(sibling.parameters) for sibling in siblings))
    if not (unset := some(sorted(always_set - export.parameters.keys()))):
        return None
    why = (
        f"received siblings set {unset}, which it leaves at the default; a default is not "
        "stored, so a filter on it matches nothing"
    )
    return NearMiss(
        why,
        f"Set {unset} in the export at {export.family.location}, even to the default.",
        (End.EXPORT,),
    )


CHECK = Check(
    find,
    compares_answers=True,
    unexplained=lambda fault, known: fault.rows.unless(export=known.uncollected.__contains__),
)
