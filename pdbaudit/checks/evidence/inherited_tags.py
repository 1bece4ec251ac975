"""Exports that a collector takes by a tag which they only have from the code around them."""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property
from itertools import pairwise
from typing import NamedTuple

from pdbaudit.common.verdict import NO, YES
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.collectors import queries_of
from pdbaudit.fleet.export_index import Queries, match
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.puppet.matching import AnyOf, comparisons
from pdbaudit.puppet.names import capitalised
from pdbaudit.puppet.resources import FRAGMENTS, Ref


class InheritedMatch(NamedTuple):
    export: Export
    tag: str
    source: str | Ref  # the class, define or instance whose name gives it the tag
    meant: Export  # one that is given the tag explicitly
    receivers: set[Node]
    guess: str  # why its author may rely on the automatic tag, or ""


class _Meant(NamedTuple):
    """What a query takes that has a tag explicitly."""

    by_family: dict[Family, Export]
    tags: set[str]
    destinations: set[str]


def compared_tags(queries: Queries, operator: str) -> set[str]:
    tags = set()
    for each in comparisons(AnyOf(queries)):
        if (each.field, each.operator) == ("tag", operator) and isinstance(each.value, str):
            tags.add(each.value.lower())
    return tags


class InheritedTags:
    """For the exports of one type."""

    def __init__(self, fleet: Fleet, type_: str) -> None:
        self._fleet, self._type = fleet, type_
        self._exports = [export for export in fleet.exports.of_type(type_) if export.active]
        self._meant = cache(self._find_meant)
        self._titles = cache(fleet.manifests.untagged_titles)

    def matches(self) -> Iterator[InheritedMatch]:
        explicit = set().union(*(export.explicit_tags for export in self._exports))
        for export in self._exports:
            for tag in sorted((export.tags & explicit) - export.explicit_tags):
                if tag in self._asked and (source := self._source(export, tag)):
                    yield from self._taken_by(export, tag, source)

    @cached_property
    def _asked(self) -> set[str]:
        tags = set()
        for runs in self._fleet.collectors.by_node(self._type).values():
            tags |= compared_tags(queries_of(runs), "==")
        return tags

    def _source(self, export: Export, tag: str) -> str | Ref:
        """Nothing if somebody wrote the tag: on a resource around the export, or as `tag::more`."""
        if any(tag in each.split("::") for each in export.explicit_tags):
            return ""
        classes = export.tags & self._fleet.catalogs.code_names
        for name in (*export.containers, *sorted(classes, key=lambda each: (-len(each), each))):
            if tag == name or tag in name.split("::"):
                return name
        for define, inside in pairwise(export.containers):
            for title in self._titles(export.node.environment, inside, define):
                if title.lower() == tag:
                    return Ref(capitalised(define), title)
        return ""

    def _taken_by(self, export: Export, tag: str, source: str | Ref) -> Iterator[InheritedMatch]:
        untagged = replace(export, tags=export.tags - {tag})
        holders = set(self._fleet.copies.of_export(export).receivers)
        asking: dict[Queries, set[Node]] = {}
        for node, runs in self._fleet.collectors.that_may_collect([export]).items():
            asking.setdefault(queries_of(runs), set()).add(node)
        other_ways = [queries for queries in asking if match(queries, untagged) is not NO]
        for queries, nodes in asking.items():
            if not (receivers := nodes & holders) or match(queries, untagged) is not NO:
                continue
            meant = self._meant(tuple(q for q in queries if match((q,), export) is not NO), tag)
            others = (each for family, each in meant.by_family.items() if family != export.family)
            if (other := next(others, None)) is None:
                continue
            has_own_collector = any(match(way, other) is NO for way in other_ways)
            guess = _why_it_may_belong(export, source, meant, has_own_collector)
            yield InheritedMatch(export, tag, source, other, receivers, guess)

    def _find_meant(self, queries: Queries, tag: str) -> _Meant:
        meant = _Meant({}, set(), set())
        for export, verdict in self._fleet.collectors.export_index(self._type).matching(queries):
            if verdict is YES and export.active and tag in export.explicit_tags:
                meant.by_family.setdefault(export.family, export)
                meant.tags.update(export.explicit_tags)
                meant.destinations.add(_destination(export))
        return meant


def _why_it_may_belong(
    export: Export, source: str | Ref, meant: _Meant, has_own_collector: bool
) -> str:
    """Return a guess that the export goes with those that are given the tag, or ""."""
    has_own_tags = not export.explicit_tags <= meant.tags
    if has_own_tags and has_own_collector:
        return ""
    if (destination := _destination(export)) and destination in meant.destinations:
        return f"they go to {destination}, as the tagged ones do"
    if isinstance(source, Ref):
        return "the title may have been chosen to be the tag"
    if source == export.family.declared_in and not (has_own_tags or has_own_collector):
        return "they have the tag from their own class, and nothing sets them apart"
    return ""


def _destination(export: Export) -> str:
    """The file or folder that it ends up in, for the types that have one."""
    if export.type == "File":
        return posixpath.dirname(str(export.parameters.get("path", export.title)))
    return export.family.target if export.type in FRAGMENTS else ""
