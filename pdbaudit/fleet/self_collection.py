"""Whether an exporter applies its own export. PuppetDB does not record it, and it is no flow."""

from collections.abc import Mapping
from functools import cache

from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.collectors import CollectorIndex
from pdbaudit.fleet.copies import CopyIndex
from pdbaudit.fleet.exports import Export, Exports, Family
from pdbaudit.fleet.instances import Instances
from pdbaudit.puppet.resources import Ref


class SelfCollection:
    """Called with an export, it gives YES where that is certain and MAYBE where it is presumed."""

    def __init__(
        self,
        exports: Exports,
        trail: CopyIndex,
        instances: Instances,
        collectors: CollectorIndex,
        settled: Mapping[tuple[Node, Ref], Verdict],
    ) -> None:
        """`settled` is what a simulation knows, and its catalogs cannot show."""
        self._trail, self._instances, self._collectors = trail, instances, collectors
        self._exports, self._settled = exports, settled
        self._verdict = cache(self._judge)
        self._seen_collecting = cache(self._find_collecting)

    def __call__(self, export: Export) -> Verdict:
        if export.expanded:
            return YES
        return NO if self._exports.expands(export.type) else self._verdict(export)

    def _judge(self, export: Export) -> Verdict:
        if (export.node, export.ref) in self._settled:
            return self._settled[export.node, export.ref]
        receivers, code_names, collectors_known = self._seen_collecting(export.family)
        if export.active and self._collectors.manifests.files:
            verdicts = [NO]
            for exported in (True, False):
                verdicts += self._collectors.self_collectors(export, exported=exported).values()
            if max(verdicts) is not NO or collectors_known:
                return max(verdicts)
        runs_the_code = any(export.node in self._instances.of(name) for name in code_names)
        return MAYBE if runs_the_code or export.node in receivers else NO

    def _find_collecting(self, family: Family) -> tuple[set[Node], set[str], bool]:
        """Its receivers, the code that collects it, and whether every collector is known."""
        sites = self._trail.where_collected(family)
        # Every node has the class main, whatever the code in it asks.
        code_names = {site.code_name for site in sites} - {"main", ""}
        receivers = set(self._trail.of_family(family).receiver.distinct)
        return receivers, code_names, all(site.collector for site in sites)
