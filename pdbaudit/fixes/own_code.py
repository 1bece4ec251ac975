"""Begins any finding's advice with what the site owns: a Hiera setting, or a line of its own code.

An edit to a module that a Puppetfile installs is lost at the next deploy. So the advice is led by:

1. A Hiera setting that sets the finding's nodes apart from the others that run the same code.
2. The site's own line that brings in the installed code, and the Hiera keys that feed that code.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from pdbaudit.checks import BY_NAME
from pdbaudit.checks.findings import Advice, Finding, Occurrence
from pdbaudit.checks.policy import Policy
from pdbaudit.common.wording import some
from pdbaudit.fleet.call_chains import CallChains, HieraKey, HieraKeys
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import CollectedAt, Flows
from pdbaudit.fleet.locations import Location, with_environments
from pdbaudit.manifests import Collector
from pdbaudit.puppet.matching import comparisons
from pdbaudit.puppet.resources import Resource

_MOST_HINTS = 3

# The sentences that may lead the advice, each with the locations that it names.
_Hints = dict[str, list[Location]]


@dataclass(frozen=True)
class _Statement:
    """An export's declaration, a collector or a query call, as it runs on one node."""

    noun: str  # "export", "collector" or "query"
    node: Node
    location: Location
    container: Resource  # the class, or the instance of the define, that it is in
    keys: tuple[HieraKey, ...]  # the keys that feed it


@dataclass
class _WayIn:
    """How the site can reach some statements: a line of its own, and Hiera keys."""

    own_line: Location | None
    settings: dict[str, list[Location]] = field(default_factory=dict)  # where each key is set


class OwnCode:
    """Traces findings back to the site's own code and Hiera data."""

    def __init__(self, fleet: Fleet, policy: Policy) -> None:
        self._fleet, self._policy, self._manifests = fleet, policy, fleet.manifests
        self._chains = CallChains(fleet)
        self._hiera = HieraKeys(fleet, self._chains)
        self._tested_attributes = cache(self._find_tested_attributes)
        collectors = (*self._manifests.collectors, *self._manifests.query_calls)
        self._collectors = {(collector.at, collector.text): collector for collector in collectors}

    def lead_advice(self, finding: Finding) -> Finding:
        """Return the finding with hints before its advice, and a warning after it about a fork."""
        main = finding.main
        is_stale = self._policy.age_prerequisite in main.prerequisites
        # No edit cures a node that is stale or gone.
        if not self._fleet.has_manifests or is_stale or BY_NAME[main.check].reports_gone_exports:
            return finding

        statements = []
        odd_settings: _Hints = {}
        for occurrence in finding.by_severity()[0].occurrences:
            exporting, collecting = self._exporting(occurrence), self._collecting(occurrence)
            statements += exporting + collecting
            odd_settings |= self._odd_settings(occurrence, exporting, collecting)

        installed = {str(at): at.module for at in finding.edited if at.installed}
        # If no setting stands out, a value that is itself wrong is still best changed in the data.
        blames_a_value = not odd_settings and bool(main.parameters or main.is_about_a_collector)
        to_trace = []
        for statement in statements:
            at = statement.location
            if str(at) in installed or (blames_a_value and not at.installed):
                to_trace.append(statement)
        hints = _first_few(odd_settings, "more Hiera settings stand out")
        hints |= _first_few(self._own_lines(to_trace, odd_settings), "more lines lead there")

        lines = [*hints, finding.fix]
        if modules := some(sorted(set(installed.values()))):
            lines.append(
                f"An edit to {modules} is a last resort, and takes a fork: the Puppetfile installs "
                "that code, so the next deploy would undo it."
            )
        start_at = tuple(dict.fromkeys(_locations_in(hints)))
        advice = Advice("\n".join(lines), finding.edited, finding.advice.remedy, start_at)
        return replace(finding, advice=advice)

    def _exporting(self, occurrence: Occurrence) -> list[_Statement]:
        """Return the declarations of an occurrence's exports, once for each node."""
        if occurrence.blamed_collectors:
            return []
        samples: dict[tuple[Node, Location], Export] = {}
        for export in occurrence.rows.exports:
            samples.setdefault((export.node, export.location), export)
        statements = []
        for export in samples.values():
            node = export.node
            container = self._chains.instance(node, export.family.declared_in, export.title)
            if container is None:
                continue
            names = occurrence.parameters or self._tested_attributes(export.type)
            expressions = []
            if code := self._manifests.declaration(export.file, export.line, node.environment):
                expressions = [code.title] if "title" in names else []
                expressions += [a.expression for a in code.attributes or () if a.name in names]
            keys = tuple(dict.fromkeys(self._hiera.keys_used_by(node, container, expressions)))
            statements.append(_Statement("export", node, export.location, container, keys))
        return statements

    def _find_tested_attributes(self, type_: str) -> set[str]:
        """Return the attributes by which collectors and queries select the exports of a type."""
        names = {"tag", *self._fleet.queries.attributes_tested(type_)}
        for collector in self._manifests.collectors_of(type_):
            names.update(comparison.field for comparison in comparisons(collector.query))
        return names

    def _collecting(self, occurrence: Occurrence) -> list[_Statement]:
        """Return the collectors and query calls of an occurrence, once for each receiver."""
        rows, statements = occurrence.rows, []
        if blamed := set(occurrence.blamed_collectors):
            rows = self._fleet.copies.of_exports(rows.exports)
            rows = rows.where(collected_at=lambda at: at in blamed)
        for node, at in rows.receiver.paired_with(rows.collected_at):
            collector = self._collectors.get((at.collector_at, at.collector))
            if collector and (statement := self._collector_on(node, at, collector)):
                statements.append(statement)
        if statements:
            return statements

        # The rows name a collector and no node. Any node that runs it shows the way to the site's
        # own line, but that node's Hiera keys say nothing about the finding.
        for at in rows.collected_at.distinct:
            collector = self._collectors.get((at.collector_at, at.collector))
            if not (collector and collector.via == "collector"):
                continue
            for run in self._fleet.collectors.runs(collector)[:1]:
                if statement := self._collector_on(run.node, run.collected_at, collector):
                    statements.append(replace(statement, keys=()))
        return statements

    def _collector_on(self, node: Node, at: CollectedAt, collector: Collector) -> _Statement | None:
        """Return a collector as it runs on a node, or None if its class or instance is unknown."""
        if not (at.container and at.location):
            return None
        container = self._chains.instance(node, at.code_name, at.container.title)
        if container is None:
            return None
        keys = self._hiera.keys_used_by(node, container, [collector.query_expression])
        return _Statement(collector.via, node, at.location, container, tuple(dict.fromkeys(keys)))

    def _odd_settings(
        self, occurrence: Occurrence, exporting: list[_Statement], collecting: list[_Statement]
    ) -> _Hints:
        """Return a hint for each Hiera setting that sets some exporters or receivers apart."""
        # What must stay on its host is wrong whoever takes it, and an override is in no query.
        if occurrence.blamed_collectors or (occurrence.intent and occurrence.intent.own_host):
            return {}
        rows = occurrence.rows
        hints, odd_exporters = self._find_set_apart(exporting, rows, by_value=True)
        if odd_exporters:
            # A receiver of nothing but the odd exporters' exports has done no wrong.
            suspects = set(rows.unless(exporter=lambda node: node in odd_exporters).receivers)
            collecting = [statement for statement in collecting if statement.node in suspects]
        receiver_hints, _ = self._find_set_apart(collecting, rows, by_value=not exporting)
        return hints | receiver_hints

    def _find_set_apart(
        self, statements: list[_Statement], rows: Flows, *, by_value: bool
    ) -> tuple[_Hints, set[Node]]:
        """Return the hints for one side of the rows, and the nodes that those hints are about."""
        nodes_by_key: dict[HieraKey, set[Node]] = defaultdict(set)
        for statement in statements:
            for key in statement.keys:
                nodes_by_key[key].add(statement.node)
        if not nodes_by_key:
            return {}, set()
        noun = statements[0].noun
        side = rows.exporter if noun == "export" else rows.receiver
        nodes_by_setting: dict[tuple[Location, str], list[Node]] = defaultdict(list)
        for key, nodes in nodes_by_key.items():
            row_counts = {node: len(rows[side.groups[node]]) for node in sorted(nodes)}
            for node in self._hiera.nodes_set_apart(key, row_counts, by_value=by_value):
                if set_at := self._where_set(node, key):
                    nodes_by_setting[set_at, key.name].append(node)

        hints, odd_nodes = {}, set()
        for (set_at, name), members in sorted(nodes_by_setting.items()):
            odd_nodes.update(members)
            text = (
                f"Look first at {name} in {with_environments([set_at])[0]}. That value "
                f"sets the {noun} on {some(certnames(members))} apart from the others."
            )
            hints[text] = [set_at]
        return hints, odd_nodes

    def _where_set(self, node: Node, key: HieraKey) -> Location | None:
        """Return the line of Hiera data that gives a node this key, or None if that is not sure."""
        setting = self._hiera.setting(node, key)
        return Location(setting.file, setting.line, node.environment) if setting else None

    def _own_lines(self, statements: Sequence[_Statement], odd_settings: _Hints) -> _Hints:
        """Return hints that name the keys that feed the statements, and the site's calling line."""
        # Where one file stands out, the others that set its key are right, and are not named.
        odd_lines, odd_keys = set(_locations_in(odd_settings)), set()
        for statement in statements:
            for key in statement.keys:
                if self._where_set(statement.node, key) in odd_lines:
                    odd_keys.add(key)

        ways_in: dict[tuple[str, str, str], _WayIn] = {}  # by line, what it declares, and noun
        for statement in statements:
            node, is_installed = statement.node, statement.location.installed
            call = self._chains.own_line(node, statement.container) if is_installed else None
            line, declares = (str(call.location), call.instance.ref.code_name) if call else ("", "")
            way_in = _WayIn(call.location if call else None)
            way_in = ways_in.setdefault((line, declares, statement.noun), way_in)
            for key in statement.keys:
                if key in odd_keys:
                    continue
                if set_at := self._where_set(node, key):
                    way_in.settings.setdefault(key.name, []).append(set_at)
                elif key.parameter and is_installed:
                    way_in.settings.setdefault(key.name, [])

        hints = {}
        for (_, declares, noun), way_in in sorted(ways_in.items()):
            text, locations = _describe_way_in(way_in, declares, noun)
            if text:
                hints[text] = locations
        return hints


def _describe_way_in(way_in: _WayIn, declares: str, noun: str) -> tuple[str, list[Location]]:
    """Return the hint, which is empty if there is nothing to say, and the locations it names."""
    sentences, locations, keys = [], [], []
    if line := way_in.own_line:
        sentences.append(
            f"Your own line is {line}: it declares {declares}, which brings in this {noun}."
        )
        locations.append(line)
    for key, set_at in way_in.settings.items():
        files = some(dict.fromkeys(str(location) for location in set_at), 2)
        keys.append(f"{key} (set at {files})" if files else key)
        locations += set_at[:_MOST_HINTS]
    if keys:
        sentences.append(f"In Hiera you can change the {noun} through {some(keys)}.")
    return " ".join(sentences), locations


def _locations_in(hints: _Hints) -> Iterable[Location]:
    for locations in hints.values():
        yield from locations


def _first_few(hints: _Hints, about_the_rest: str) -> _Hints:
    """Return the first few hints, and a sentence that counts the others."""
    if len(hints) <= _MOST_HINTS + 1:
        return dict(hints)
    first = dict(list(hints.items())[:_MOST_HINTS])
    return first | {f"{len(hints) - _MOST_HINTS:,} {about_the_rest}.": []}
