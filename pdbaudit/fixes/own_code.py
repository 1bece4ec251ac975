"""Leads any finding's advice with what the site owns: a Hiera file, or a line of its own code.

An edit to a module that a Puppetfile installs is lost at the next deploy, so it comes last.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from pdbaudit.checks import BY_NAME
from pdbaudit.checks.findings import Advice, Finding, Occurrence
from pdbaudit.checks.policy import Policy
from pdbaudit.common.wording import some
from pdbaudit.fleet.call_chains import CallChains
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.exports import CollectedAt, Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.hiera_keys import HieraKey, HieraKeys
from pdbaudit.fleet.locations import Location, with_environments
from pdbaudit.manifests import Collector
from pdbaudit.puppet.matching import comparisons
from pdbaudit.puppet.resources import Resource

_MOST_LEADS = 3

# Each sentence that may lead the advice, with the places that it names.
_Leads = dict[str, list[Location]]


@dataclass(frozen=True)
class _End:
    """An export's declaration, a collector or a reader, as it runs on one node."""

    node: Node
    location: Location
    around: Resource  # the class or the define's instance
    keys: tuple[HieraKey, ...]
    noun: str


class OwnCode:
    def __init__(self, fleet: Fleet, policy: Policy) -> None:
        self._fleet, self._policy = fleet, policy
        self._manifests = fleet.manifests
        self._chains = CallChains(fleet)
        self._hiera = HieraKeys(fleet, self._chains)
        self._addressing = cache(self._fields_asked_for)
        takers = (*self._manifests.collectors, *self._manifests.readers)
        self._collectors = {(each.at, each.text): each for each in takers}

    def leading(self, finding: Finding) -> Finding:
        if not (self._fleet.has_manifests and self._is_about_code(finding.main)):
            return finding
        advice, ends = finding.fix, []
        odd: _Leads = {}
        for fault in finding.by_severity()[0].occurrences:
            exporting, collecting = self._exporting(fault), self._collecting(fault)
            ends += exporting + collecting
            odd |= self._odd_ones_out(fault, exporting, collecting)
        installed = {str(place): place.module for place in finding.edited if place.installed}
        leads = _few(odd, "more Hiera settings stand out")
        # With no odd one out, a value that is itself the fault is still best changed in the data.
        is_value = not odd and bool(finding.main.parameters or finding.main.is_about_a_collector)
        traced = []
        for end in ends:
            if str(end.location) in installed or (is_value and not end.location.installed):
                traced.append(end)
        leads |= _few(self._own_lines(traced, odd), "more lines lead there")
        lines = [*leads, advice]
        if modules := some(sorted(set(installed.values()))):
            lines.append(
                f"An edit to {modules} is a last resort, and takes a fork: the Puppetfile installs "
                "that code, so the next deploy would undo it."
            )
        start_at = dict.fromkeys(place for places in leads.values() for place in places)
        led = Advice("\n".join(lines), finding.edited, finding.advice.remedy, tuple(start_at))
        return replace(finding, advice=led)

    def _is_about_code(self, fault: Occurrence) -> bool:
        """A node that is stale or gone is cured by no edit."""
        is_stale = self._policy.age_prerequisite in fault.prerequisites
        return not (is_stale or BY_NAME[fault.check].reports_gone_exports)

    def _exporting(self, fault: Occurrence) -> list[_End]:
        """One export of a declaration stands for the others on its node."""
        if fault.blamed_collectors:
            return []
        samples = {(each.node, each.location): each for each in reversed(fault.rows.exports)}
        ends = [self._export_end(export, fault) for export in sorted(samples.values())]
        return [end for end in ends if end]

    def _export_end(self, export: Export, fault: Occurrence) -> _End | None:
        node = export.node
        around = self._chains.instance(node, export.family.declared_in, export.title)
        if around is None:
            return None
        wanted = fault.parameters or self._addressing(export.type)
        expressions = []
        if declaration := self._manifests.declaration(export.file, export.line, node.environment):
            expressions = [declaration.title] if "title" in wanted else []
            for attribute in declaration.attributes or ():
                if attribute.name in wanted:
                    expressions.append(attribute.expression)
        keys = dict.fromkeys(self._hiera.keys_used_by(node, around, expressions))
        return _End(node, export.location, around, tuple(keys), "export")

    def _fields_asked_for(self, type_: str) -> set[str]:
        fields = {"tag", *self._fleet.queries.attributes_tested(type_)}
        for collector in self._manifests.collectors_of(type_):
            fields.update(comparison.field for comparison in comparisons(collector.query))
        return fields

    def _collecting(self, fault: Occurrence) -> list[_End]:
        ends, rows = [], fault.rows
        if fault.blamed_collectors:
            blamed = set(fault.blamed_collectors)
            rows = self._fleet.copies.of_exports(rows.exports).where(
                collected_at=blamed.__contains__
            )
        for node, site in rows.receiver.paired_with(rows.collected_at):
            collector = self._collectors.get((site.collector_at, site.collector))
            if collector and (end := self._collector_end(node, site, collector)):
                ends.append(end)
        return ends or self._wherever_they_run(rows.collected_at.distinct)

    def _wherever_they_run(self, sites: Sequence[CollectedAt]) -> list[_End]:
        """For rows that name a collector and no node. Any node shows the way, and none is odd."""
        ends = []
        for site in sites:
            collector = self._collectors.get((site.collector_at, site.collector))
            if not (collector and collector.via == "collector"):
                continue
            if not (runs := self._fleet.collectors.runs(collector)):
                continue
            if end := self._collector_end(runs[0].node, runs[0].collected_at, collector):
                ends.append(replace(end, keys=()))
        return ends

    def _collector_end(self, node: Node, site: CollectedAt, collector: Collector) -> _End | None:
        if not (site.container and site.location):
            return None
        around = self._chains.instance(node, site.code_name, site.container.title)
        if around is None:
            return None
        keys = dict.fromkeys(self._hiera.keys_used_by(node, around, [collector.query_expression]))
        return _End(node, site.location, around, tuple(keys), collector.via)

    def _odd_ones_out(
        self, fault: Occurrence, exporting: list[_End], collecting: list[_End]
    ) -> _Leads:
        # What must stay on its host is wrong whoever takes it, and an override is in no query.
        if fault.blamed_collectors or (fault.intent and fault.intent.own_host):
            return {}
        leads, exporters = self._odd_settings(exporting, fault.rows, by_value=True)
        if exporters:
            # A receiver of nothing but the odd ones' exports has done no wrong.
            others = set(fault.rows.unless(export=lambda each: each.node in exporters).receivers)
            collecting = [end for end in collecting if end.node in others]
        return leads | self._odd_settings(collecting, fault.rows, by_value=not exporting)[0]

    def _odd_settings(
        self, ends: list[_End], rows: Flows, *, by_value: bool
    ) -> tuple[_Leads, set[Node]]:
        users: dict[HieraKey, set[Node]] = defaultdict(set)
        for end in ends:
            for key in end.keys:
                users[key].add(end.node)
        if not users:
            return {}, set()
        side = rows.exporter if ends[0].noun == "export" else rows.receiver
        by_place: dict[tuple[Location, str], list[Node]] = defaultdict(list)
        for key, nodes in users.items():
            rows_of = {node: len(rows[side.groups[node]]) for node in sorted(nodes)}
            for node in self._hiera.nodes_set_apart(key, rows_of, by_value=by_value):
                if place := self._set_at(node, key):
                    by_place[place, key.name].append(node)
        leads, odd = {}, set()
        for (place, name), members in sorted(by_place.items()):
            odd.update(members)
            text = (
                f"Look first at {name} in {with_environments([place])[0]}. That value "
                f"sets the {ends[0].noun} on {some(certnames(members))} apart from the others."
            )
            leads[text] = [place]
        return leads, odd

    def _set_at(self, node: Node, key: HieraKey) -> Location | None:
        setting = self._hiera.setting(node, key)
        return Location(setting.file, setting.line, node.environment) if setting else None

    def _own_lines(self, ends: Sequence[_End], odd: _Leads) -> _Leads:
        """The keys that feed each end and, if it is installed, where the site's code calls it."""
        said = {place for places in odd.values() for place in places}
        # Where one file is the odd one out, the others that set its key are right.
        settled: set[HieraKey] = set()
        for end in ends:
            settled.update(key for key in end.keys if self._set_at(end.node, key) in said)
        calls: dict[tuple[str, str, str], list[Location]] = defaultdict(list)
        keys: dict[tuple[str, str, str], dict[str, list[Location]]] = defaultdict(dict)
        for end in ends:
            own = self._chains.own_line(end.node, end.around) if end.location.installed else None
            name = own.instance.ref.code_name if own else ""
            call = str(own.location) if own else "", name, end.noun
            calls[call] += [own.location] if own else []
            for key in end.keys:
                place = self._set_at(end.node, key)
                if key not in settled and (place or (key.parameter and end.location.installed)):
                    keys[call].setdefault(key.name, []).extend([place] if place else [])
        leads = {}
        for call, places in sorted(calls.items()):
            if text := " ".join(_sentences(*call, keys[call])):
                set_at = [place for each in keys[call].values() for place in each[:_MOST_LEADS]]
                leads[text] = [*places[:1], *set_at]
        return leads


def _sentences(at: str, name: str, noun: str, keys: dict[str, list[Location]]) -> Iterator[str]:
    if at:
        yield f"Your own line is {at}: it declares {name}, which brings in this {noun}."
    settings = []
    for key, places in keys.items():
        files = some(dict.fromkeys(map(str, places)), 2)
        settings.append(f"{key} (set at {files})" if files else key)
    if settings:
        yield f"In Hiera you can change the {noun} through {some(settings)}."


def _few(leads: _Leads, rest: str) -> _Leads:
    if len(leads) <= _MOST_LEADS + 1:
        return dict(leads)
    first = dict(list(leads.items())[:_MOST_LEADS])
    return first | {f"{len(leads) - _MOST_LEADS:,} {rest}.": []}
