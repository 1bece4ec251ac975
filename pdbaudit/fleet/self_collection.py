"""Decides whether a node collects its own export, which PuppetDB does not record.

The catalog keeps one row, marked as exported, whether or not the node applies it too. For a define
the catalog still shows it, since the define then has children. For a native type the manifests
say. Without them, it is presumed if the node collects that family from others, or runs the code
that does so elsewhere.
"""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.collectors import CollectorIndex
from pdbaudit.fleet.copies import CopyIndex
from pdbaudit.fleet.declared import Instances
from pdbaudit.fleet.exports import Export, Exports, Family
from pdbaudit.puppet.resources import Ref


class _FamilyCollection(NamedTuple):
    """How other nodes are seen to collect a family."""

    receivers: set[Node]
    code_names: set[str]  # of the collecting classes, defines and node blocks
    all_collectors_known: bool  # the manifests have the collector behind every copy


class SelfCollection:
    """Call it with an export: YES or NO where that is certain, and MAYBE where it is presumed."""

    def __init__(
        self,
        exports: Exports,
        copies: CopyIndex,
        instances: Instances,
        collectors: CollectorIndex,
        simulated: Mapping[tuple[Node, Ref], Verdict],
    ) -> None:
        """`simulated` holds the answers that a simulation knows, and its catalogs cannot show."""
        self._exports = exports
        self._copies = copies
        self._instances = instances
        self._collectors = collectors
        self._simulated = simulated
        self._verdict = cache(self._judge_native_export)
        self._collection = cache(self._find_collection)

    def __call__(self, export: Export) -> Verdict:
        if export.expanded:
            return YES
        if self._exports.expands(export.type):
            return NO
        return self._verdict(export)

    def _judge_native_export(self, export: Export) -> Verdict:
        if (export.node, export.ref) in self._simulated:
            return self._simulated[export.node, export.ref]
        collection = self._collection(export.family)
        if export.active and self._collectors.manifests.files:
            verdicts = [NO]
            for exported in (True, False):
                verdicts += self._collectors.self_collectors(export, exported=exported).values()
            if max(verdicts) is not NO or collection.all_collectors_known:
                return max(verdicts)
        runs_code = any(export.node in self._instances.of(name) for name in collection.code_names)
        return MAYBE if runs_code or export.node in collection.receivers else NO

    def _find_collection(self, family: Family) -> _FamilyCollection:
        places = self._copies.where_collected(family)
        return _FamilyCollection(
            receivers=set(self._copies.of_family(family).receiver.distinct),
            # Every node has the class main, so running it says nothing.
            code_names={place.code_name for place in places} - {"main", ""},
            all_collectors_known=all(place.collector for place in places),
        )
