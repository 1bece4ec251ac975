"""A collector takes what it does not mean to take.

Severity: warning, or info where it may be meant. It needs `--manifests`.

## Evidence

- The collector asks for a tag that one family is given explicitly, and takes
  another that only inherits it. Puppet tags a resource with every part of the
  name of each class around it, and of the classes that included those. An
  export with both a tag and a collector of its own is a warning. Otherwise it
  is info if it goes to the same file or folder as the tagged ones, or has the
  tag from the title of a define's instance. With neither, it is also info if it
  has the tag from its own class.
- The collector has `tag != ...` to leave out the node's own export, and takes
  it all the same. For a node's own resources, `!=` compares the `tag` parameter
  as a whole, so it fails on an array of tags, and on an automatic tag.

## Before

    class profile::web {
      include backup::client    # its exports are now tagged 'web'
      @@file { "/etc/proxy/pool.d/${host}": tag => 'web', ... }
    }
    File <<| tag == 'web' |>>

    Concat::Fragment <<| tag == 'peer' and tag != "from_${host}" |>>

## After

    @@file { "/etc/proxy/pool.d/${host}": tag => 'proxy_pool', ... }
    File <<| tag == 'proxy_pool' |>>

    Concat::Fragment <<| tag == 'peer' and title != "peer ${host}" |>>

## How to accept it

    [[allow]]
    check = "accidental-match"
    receiver = "proxy.*"
    reason = "the proxy wants all that the web profile exports"

## What it cannot see

A tag whose value the manifests do not show, and one that is inherited from a
node block, or from a title that is not written out in a class or define.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from pdbaudit.checks.contract import Check, Result, lowered
from pdbaudit.checks.evidence.inherited_tags import InheritedTags, compared_tags
from pdbaudit.checks.findings import End, Occurrence
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import NO, YES
from pdbaudit.fleet.collectors import CollectorRun
from pdbaudit.fleet.export_index import match
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flow, Flows
from pdbaudit.puppet.values import shown


def find(fleet: Fleet, policy: Policy, next_run: NextRun) -> Iterator[Result]:
    for type_ in fleet.exports.types:
        yield from _inherited(fleet, type_)
        if "!=" in fleet.collectors.query_texts(type_):
            yield from _failed_exclusions(fleet, type_)


def _inherited(fleet: Fleet, type_: str) -> Iterator[Occurrence]:
    matches = sorted(InheritedTags(fleet, type_).matches(), key=lambda each: bool(each.guess))
    by_cause = grouped(matches, lambda each: (each.export.family, each.tag, bool(each.guess)))
    for (family, tag, _), found in by_cause.items():
        parts = []
        for each in found:
            flows = fleet.copies.of_export(each.export)
            parts.append(flows.where(receiver=each.receivers.__contains__))
        by_export = {each.export: each for each in found}
        for collecting, rows in Flows.joined(parts).by_collecting_code():
            first = by_export[rows.exports[0]]
            meant = first.meant.family
            fault = Occurrence(
                severity="warning",
                message=f"{family.heading} are collected by the tag '{tag}', which they inherit",
                fix=(
                    f"Replace the tag '{tag}', at {meant.location} and in the collector, with one "
                    "that is no part of a class's name, and no title."
                ),
                edits=(meant.location, End.COLLECTOR),
                rows=rows,
                family=family,
                collecting=collecting,
                subject="inherited tag",
                evidence=(
                    f"{first.export} has the tag '{tag}' only from the name of {first.source}",
                    f"{meant} are given that tag explicitly, at {meant.location}",
                ),
                related=(meant.location,),
            )
            yield lowered(fault, first.guess)


def _failed_exclusions(fleet: Fleet, type_: str) -> Iterator[Occurrence]:
    found: dict[tuple[Family, str], list[tuple[Export, CollectorRun, str]]] = defaultdict(list)
    for export in fleet.exports.of_type(type_):
        if export.active and (failure := _failed_exclusion(fleet, export)):
            found[export.family, failure[0].collected_at.code_name].append((export, *failure))
    for (family, collecting), failures in found.items():
        export, run, tag = failures[0]
        why = "is only one of its tags" if tag in export.explicit_tags else "is an automatic tag"
        yield Occurrence(
            severity="warning",
            message=f"{family.heading} are collected by their own node, in spite of `tag !=`",
            fix=(
                f"At {run.collected_at.location}, leave out the node's own export with "
                f"`title !=` and the title that it has at {family.location}."
            ),
            edits=(End.COLLECTOR,),
            rows=Flows.of(
                Flow(each, each.node, collected_at=by.collected_at) for each, by, _ in failures
            ),
            family=family,
            collecting=collecting,
            subject="negated tag",
            evidence=(
                f"tag != {shown(tag)} does not exclude {export} on that node: this {why}",
                "on a node's own export, != compares the tag parameter as a whole",
            ),
        )


def _failed_exclusion(fleet: Fleet, export: Export) -> tuple[CollectorRun, str] | None:
    """The collector that takes a node's own export, and the tag by which it means not to."""
    takers = fleet.collectors.self_collectors(export, exported=True)
    # PuppetDB's way of matching is what the author had in mind.
    if not takers or any(match(run.queries, export) is not NO for run in takers):
        return None
    if fleet.self_collection(export) is NO or fleet.collectors.self_collectors(
        export, exported=False
    ):
        return None
    for run, verdict in takers.items():
        excluded = compared_tags(run.queries, "!=") & export.tags
        untagged = replace(export, tags=export.tags - excluded)
        if verdict is YES and excluded and match(run.queries, untagged) is not NO:
            return run, min(excluded)
    return None


CHECK = Check(find, requires_manifests=True, flows_should_end=True)
