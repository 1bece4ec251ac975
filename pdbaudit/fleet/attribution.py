"""Names the collector behind each copy, and says where the manifests and catalogs disagree."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping

import numpy as np

from pdbaudit.common.verdict import Verdict
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.collecting import Collecting, Running
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.matching import MAYBE, NO, YES, Verdicts, match
from pdbaudit.fleet.provenance import SelfCollection
from pdbaudit.model.catalogs import Export
from pdbaudit.model.codes import NONE, Codes, Index, distinct, distinct_pairs
from pdbaudit.model.flows import Flows
from pdbaudit.puppet.manifests import Collector, Manifests
from pdbaudit.puppet.names import short_path


def attach_manifests(
    fleet: Fleet, manifests: Manifests, only_on: Mapping[Collector, Container[int]] | None = None
) -> None:
    """Give the fleet its `collecting`, and every site that can be told its collector."""
    collecting = fleet.collecting = Collecting(fleet, manifests, only_on)
    contradicted: set[str] = set()
    for type_ in sorted({family.type for family in fleet.families}):
        span = fleet.of_type(type_)
        flows = fleet.flows.of_exports(span.start, span.stop)
        rows_of = Index(flows.receiver, np.arange(len(flows), dtype=np.int32))
        for node in distinct(flows.receiver):
            rows = rows_of[node]
            flows.site[rows] = _sites(fleet, collecting, flows[rows], span, contradicted)
    for row, (_, node, copy, site) in enumerate(fleet.untraced):
        here = _in_container(fleet, collecting, fleet.resources[copy].type, node, site)
        fleet.untraced.site[row] = _by_copy(fleet, here, copy, fleet.candidates[copy], site)
    _settle_self_collection(fleet, collecting)
    fleet.notices += [f"Cannot read {warning}" for warning in manifests.warnings]
    fleet.notices += _disagreements(fleet, manifests, contradicted)


def _in_container(
    fleet: Fleet, collecting: Collecting, type_: str, node: int, site: int
) -> list[Running]:
    container = fleet.site(site).container
    here = collecting.by_node(type_).get(node, [])
    return [running for running in here if container in (None, running.container)]


def _sites(
    fleet: Fleet, collecting: Collecting, held: Flows, span: range, contradicted: set[str]
) -> Codes:
    """The sites of one node's copies of one type, with their collectors."""
    node, type_ = int(held.receiver[0]), fleet.exports[span.start].type
    sites = held.site.copy()
    for site in np.unique(held.site).tolist():
        rows = np.flatnonzero(held.site == site)
        here = _in_container(fleet, collecting, type_, node, site)
        verdicts = np.zeros((len(here), len(rows)), np.int8)
        for position, running in enumerate(here):
            matched = _if_it_runs(fleet, collecting, running, held, span)
            verdicts[position] = matched[held.export[rows] - span.start]
        possible = np.count_nonzero(verdicts, axis=0)
        unclaimed = possible > 0
        # The first collector in a container that matches a resource takes it.
        for running, says in zip(here, verdicts, strict=True):
            first = unclaimed & (says != NO)
            sure = (possible == 1) | ((says == YES) & (site != NONE))
            sites[rows[first & sure]] = fleet.site_code(running.site)
            unclaimed &= ~first
        for row in rows[possible == 0].tolist():
            # The export may have changed since it was copied.
            sites[row] = _by_copy(fleet, here, int(held.copy[row]), [int(held.export[row])], site)
            if sites[row] == site and _has_code(fleet, collecting.manifests, node, site):
                contradicted.add(fleet.site(site).code_name)
    return sites


def _if_it_runs(
    fleet: Fleet, collecting: Collecting, running: Running, held: Flows, span: range
) -> Verdicts:
    """What a collector matches, allowing for a condition that could not be evaluated."""
    matched = collecting.matched(running.resolved)
    if running.resolved.runs is Verdict.YES:
        return matched
    exporters = fleet.exporter[span.start : span.stop]
    missed = (matched == YES) & (fleet.compiled[exporters] < fleet.compiled[running.node])
    missed &= fleet.active[exporters]
    missed[held.export - span.start] = False
    return np.minimum(matched, NO if missed.any() else MAYBE)


def _by_copy(fleet: Fleet, here: list[Running], copy: int, exports: list[int], site: int) -> int:
    """The site of the one collector that could have taken a copy as it stands."""
    held = fleet.resources[copy]
    tags = held.explicit_tags.union(*(fleet.exports[export].tags for export in exports))
    as_exported = Export(held.type, held.title, held.parameters, node=NONE, tags=tags)
    takers = {each.site for each in here if match(each.resolved.queries, as_exported, own=False)}
    return fleet.site_code(takers.pop()) if len(takers) == 1 else site


def _has_code(fleet: Fleet, manifests: Manifests, node: int, site: int) -> bool:
    name, environment = fleet.site(site).code_name, fleet.nodes[node].environment
    if name == "main" or name.startswith("node "):
        return manifests.has_main_manifest(environment)
    return bool(name) and manifests.defines(environment, name)


def _settle_self_collection(fleet: Fleet, collecting: Collecting) -> None:
    for family in fleet.families:
        sites = np.unique(fleet.flows_of(family).site).tolist()
        all_seen = all(fleet.site(site).collector_at for site in sites)
        for export in fleet.active_exports(family):
            taken = max(collecting.own_verdict(export, exported=kind) for kind in (True, False))
            if taken != NO or all_seen:
                fleet.shown_by_manifests[export] = {
                    YES: SelfCollection.CERTAIN,
                    MAYBE: SelfCollection.PRESUMED,
                    NO: SelfCollection.NO,
                }[taken]


def _disagreements(fleet: Fleet, manifests: Manifests, contradicted: set[str]) -> Iterator[str]:
    lines: dict[str, set[int]] = defaultdict(set)
    for declared in manifests.exports:
        lines[declared.path].update(range(declared.first_line, declared.last_line + 1))
    places = {
        (export.file, export.line, fleet.nodes[export.node].environment)
        for export in map(fleet.exports.__getitem__, fleet.active_exports())
        if export.file and export.line
    }
    unreadable = {warning.path for warning in manifests.warnings}
    moved = {
        f"{short_path(file, environment)}:{line}"
        for file, line, environment in places
        if (path := manifests.locate(file, environment)) and path not in unreadable
        if line not in lines[path]
    }
    differences = []
    if moved:
        differences.append(f"they export nothing at {some(sorted(moved))}")
    if contradicted:
        differences.append(f"no collector in {some(sorted(contradicted))} takes what it holds")
    if differences:
        yield (
            "The manifests cannot be the ones that compiled these catalogs: "
            f"{', and '.join(differences)}."
        )
    absent = {
        fleet.site(site).code_name
        for node, site in distinct_pairs(fleet.flows.receiver, fleet.flows.site)
        if site != NONE and not _has_code(fleet, manifests, node, site)
    }
    if absent:
        yield (
            f"The manifests lack the code of {count(len(absent), 'container')} that "
            f"collected something: {some(sorted(absent))}. Add its folder with --manifests."
        )
