"""A collector takes what it does not mean to take.

Severity: warning, or info where it may be meant. It needs `--manifests`.

## Evidence

- It asks for a tag that some exports are given, and takes others that only
  inherit it. Puppet tags a resource with every part of the name of each class
  around it, and of the classes that included those. It is info if they seem to
  belong together, as when they go to the same file or folder.
- An export has a tag of its own, such as `internal`, and inherits its opposite,
  such as `public`, from an instance of the define around it.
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

## What it cannot see

A tag whose value the manifests do not show, and one that is inherited from a
node block.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from pdbaudit.checks.contract import Check, CheckInputs, Results, RowKind, lowered
from pdbaudit.checks.findings import End, Occurrence
from pdbaudit.checks.shared.uncollected import destination_of, tags_compared
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import NO, YES
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.collectors import CollectorRun, queries_of
from pdbaudit.fleet.export_index import Queries, match
from pdbaudit.fleet.exports import Export, Family, HostNames
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flow, Flows
from pdbaudit.puppet.resources import Ref, capitalised
from pdbaudit.puppet.values import as_puppet_code


class _InheritedMatch(NamedTuple):
    """An export that some nodes collect only because of a tag that it inherits."""

    export: Export
    tag: str
    source: str  # where it has the tag from, in words
    intended: Export  # an export of another family, which is given the tag explicitly
    flows: Flows
    guess: str  # why its author may rely on the automatic tag, or ""


class _IntendedExports(NamedTuple):
    """A summary of the exports that match a query and are given its tag explicitly."""

    first_of_family: dict[Family, Export]
    explicit_tags: set[str]
    destinations: set[str]


def find(inputs: CheckInputs) -> Results:
    fleet = inputs.fleet
    for type_ in fleet.exports.types:
        yield from _check_inherited_tags(fleet, inputs.next_run.receivers.hosts, type_)
        if "!=" in fleet.collectors.query_texts(type_):
            yield from _check_exclusions(fleet, type_)


def _check_inherited_tags(fleet: Fleet, hosts: HostNames, type_: str) -> Results:
    # The warnings come before the info.
    search = _InheritedTagSearch(fleet, hosts, type_)
    matches = sorted(search.matches(), key=lambda inherited: bool(inherited.guess))
    by_cause = grouped(matches, lambda m: (m.export.family, m.tag, bool(m.guess)))
    for (family, tag, _), same_cause in by_cause.items():
        flows = Flows.joined(inherited.flows for inherited in same_cause)
        by_export = {inherited.export: inherited for inherited in same_cause}
        for collecting, rows in flows.by_collecting_code():
            first = by_export[rows.exports[0]]
            intended = first.intended.family
            occurrence = Occurrence(
                severity="warning",
                message=f"{family.heading} are collected by the tag '{tag}', which they inherit",
                fix=(
                    f"Replace the tag '{tag}', at {intended.location} and in the collector, with "
                    "one that no class or instance has as its name or tag."
                ),
                edits=(intended.location, End.COLLECTOR),
                rows=rows,
                family=family,
                collecting=collecting,
                subject="inherited tag",
                evidence=(
                    f"{first.export} has the tag '{tag}' only from {first.source}",
                    f"{intended} are given that tag explicitly, at {intended.location}",
                ),
                related=(intended.location,),
            )
            yield lowered(occurrence, first.guess)


class _InheritedTagSearch:
    """Finds the exports of one type that are collected by a tag which they only inherit."""

    def __init__(self, fleet: Fleet, hosts: HostNames, type_: str) -> None:
        self._fleet, self._type = fleet, type_
        self._intended = cache(self._find_intended)
        self._own_tags = hosts.shared_tags
        self._tagged_in = cache(self._find_tagged_in)
        self._not_inheriting = cache(self._find_not_inheriting)
        self._untagged_titles = cache(fleet.manifests.untagged_titles)

    def matches(self) -> Iterator[_InheritedMatch]:
        exports = [export for export in self._fleet.exports.of_type(self._type) if export.active]
        explicit_tags: set[str] = set()
        for export in exports:
            explicit_tags |= export.explicit_tags
        asked_for = set()
        for runs in self._fleet.collectors.by_node(self._type).values():
            asked_for |= tags_compared(queries_of(runs))
        for export in exports:
            for tag in sorted((export.tags & explicit_tags) - export.explicit_tags):
                is_written = any(tag in own.split("::") for own in export.explicit_tags)
                if tag in asked_for and not is_written:
                    yield from self._matches_by_tag(export, tag)

    def _inherited_from(self, export: Export, tag: str) -> str | Ref:
        """Return the class, define or instance whose name gives the export this tag.

        Return "" if no name does, as when somebody wrote the tag on a resource around the export.
        """
        classes = export.tags & self._fleet.catalogs.code_names
        longest_first = sorted(classes, key=lambda name: (-len(name), name))
        for name in (*export.containers, *longest_first):
            if tag == name or tag in name.split("::"):
                return name
        for define, declared_in in pairwise(export.containers):
            for title in self._untagged_titles(export.node.environment, declared_in, define):
                if title.lower() == tag:
                    return Ref(capitalised(define), title)
        return ""

    def _matches_by_tag(self, export: Export, tag: str) -> Iterator[_InheritedMatch]:
        """Yield a match for each group of nodes that collects the export only by this tag."""
        name = self._inherited_from(export, tag)
        is_tagged_in_define = len(export.containers) > 1 and bool(self._own_tags(export))
        if not (name or is_tagged_in_define):
            return
        source = f"the name of {name}" if name else f"an instance of {export.family.declared_in}"
        opposite = self._find_opposite(export, tag) if is_tagged_in_define else None

        nodes_asking: dict[Queries, set[Node]] = defaultdict(set)
        for node, runs in self._fleet.collectors.that_may_collect([export]).items():
            nodes_asking[queries_of(runs)].add(node)
        without_tag = replace(export, tags=export.tags - {tag})
        needing_no_tag = [queries for queries in nodes_asking if _may_match(queries, without_tag)]

        all_flows = self._fleet.copies.of_export(export)
        receivers = set(all_flows.receivers)
        for queries, nodes in nodes_asking.items():
            if nodes.isdisjoint(receivers) or _may_match(queries, without_tag):
                continue
            evidence = (opposite, "") if opposite else None
            evidence = evidence or self._compare(export, tag, name, queries, needing_no_tag)
            if evidence:
                intended, guess = evidence
                flows = all_flows.where(receiver=nodes.__contains__)
                yield _InheritedMatch(export, tag, source, intended, flows, guess)

    def _compare(
        self,
        export: Export,
        tag: str,
        name: str | Ref,
        queries: Queries,
        needing_no_tag: list[Queries],
    ) -> tuple[Export, str] | None:
        """Return an export that the queries are meant for, and a reason to lower the finding.

        With the reason "" the finding is a warning, and with any other it is info. With None in
        place of the pair there is no finding.

        `name` is the class or instance whose name gives the export its tag, or "" if none does.
        `needing_no_tag` are the other nodes' queries that take the export without that tag.
        """
        matching = tuple(query for query in queries if _may_match((query,), export))
        intended = self._intended(matching, tag)
        firsts = intended.first_of_family.values()
        other = next((first for first in firsts if first.family != export.family), None)
        if other is None:
            return None
        has_own_collector = any(not _may_match(query, other) for query in needing_no_tag)
        guess = _why_it_may_belong(export, name, intended, has_own_collector)
        if name:
            return other, guess

        # Somebody wrote the tag on the define around the export. That is taken to be meant, unless
        # the export has a tag of its own, by which another collector takes it.
        if guess or not has_own_collector:
            return None
        if self._own_tags(export) in self._not_inheriting(export.family, tag):
            return other, ""
        return other, "every instance of the define has that tag"

    def _find_opposite(self, export: Export, tag: str) -> Export | None:
        """Return an export to which the same define gives the tag, in place of this one's own.

        If a define tags one export `public` and another `internal`, these are taken for opposites.
        There is none if the define also gives both tags to one export, since they then go together.
        """
        own_tags, tagged = self._own_tags(export), self._tagged_in(export.family.declared_in, tag)
        if any(own_tags <= tags for tags in tagged):
            return None
        return next(iter(tagged.values()), None)

    def _find_tagged_in(self, define: str, tag: str) -> dict[frozenset[str], Export]:
        """Return an export for each set of tags, with this one, that a define gives."""
        tagged: dict[frozenset[str], Export] = {}
        for export in self._fleet.exports.of_type(self._type):
            if export.family.declared_in == define and tag in export.explicit_tags:
                tagged.setdefault(self._own_tags(export), export)
        return tagged

    def _find_not_inheriting(self, family: Family, tag: str) -> set[frozenset[str]]:
        """Return the own tags of each export of the family that does not have this tag."""
        exports = self._fleet.exports.of_family(family)
        return {self._own_tags(export) for export in exports if tag not in export.tags}

    def _find_intended(self, queries: Queries, tag: str) -> _IntendedExports:
        intended = _IntendedExports({}, set(), set())
        for export, verdict in self._fleet.collectors.export_index(self._type).matching(queries):
            if verdict is YES and export.active and tag in export.explicit_tags:
                intended.first_of_family.setdefault(export.family, export)
                intended.explicit_tags.update(export.explicit_tags)
                intended.destinations.add(destination_of(export))
        return intended


def _why_it_may_belong(
    export: Export, source: str | Ref, intended: _IntendedExports, has_own_collector: bool
) -> str:
    """Return a guess that the export belongs with the exports that are given the tag, or ""."""
    has_own_tags = not export.explicit_tags <= intended.explicit_tags
    if has_own_tags and has_own_collector:
        return ""
    destination = destination_of(export)
    if destination and destination in intended.destinations:
        return f"they go to {destination}, as the tagged ones do"
    if isinstance(source, Ref):
        return "the title may have been chosen to be the tag"
    if source == export.family.declared_in and not (has_own_tags or has_own_collector):
        return "they have the tag from their own class, and nothing sets them apart"
    return ""


def _check_exclusions(fleet: Fleet, type_: str) -> Results:
    tags, failures = {}, []
    for export in fleet.exports.of_type(type_):
        if export.active and (failure := _find_failed_exclusion(fleet, export)):
            run, tag = failure
            tags[export] = tag
            failures.append(Flow(export, export.node, collected_at=run.collected_at))
    for family, collecting, rows in Flows.of(failures).by_route():
        export = rows.exports[0]
        tag = tags[export]
        why = "is only one of its tags" if tag in export.explicit_tags else "is an automatic tag"
        yield Occurrence(
            severity="warning",
            message=f"{family.heading} are collected by their own node, in spite of `tag !=`",
            fix=(
                f"At {rows.first.collected_at.location}, leave out the node's own export with "
                f"`title !=` and the title that it has at {family.location}."
            ),
            edits=(End.COLLECTOR,),
            rows=rows,
            family=family,
            collecting=collecting,
            subject="negated tag",
            evidence=(
                f"tag != {as_puppet_code(tag)} does not exclude {export} on that node: this {why}",
                "on a node's own export, != compares the tag parameter as a whole",
            ),
        )


def _find_failed_exclusion(fleet: Fleet, export: Export) -> tuple[CollectorRun, str] | None:
    """Return the collector that takes its node's own export in spite of `tag !=`, and that tag."""
    runs = fleet.collectors.self_collectors(export, exported=True)
    # The author had PuppetDB's way of matching in mind. If that matches too, nothing has failed.
    if not runs or any(_may_match(run.queries, export) for run in runs):
        return None
    if fleet.self_collection(export) is NO:
        return None
    if fleet.collectors.self_collectors(export, exported=False):
        return None  # A virtual collector takes it anyway.
    for run, verdict in runs.items():
        excluded = tags_compared(run.queries, "!=") & export.tags
        without_tags = replace(export, tags=export.tags - excluded)
        if verdict is YES and excluded and _may_match(run.queries, without_tags):
            return run, min(excluded)
    return None


def _may_match(queries: Queries, export: Export) -> bool:
    return match(queries, export) is not NO


CHECK = Check(find, RowKind.UNWANTED, requires_manifests=True)
