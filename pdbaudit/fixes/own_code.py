"""Moves a finding's advice to a place that the site owns: a Hiera value, or a line of its code.

1. If each row of the finding has a node with an "odd" Hiera value, the advice is to correct those.
   Say that nodes/web3.yaml gives web3 the pool "shpo", and the other web servers have "shop".
2. An edit to a module that a Puppetfile installs is lost at the next deploy. If the module is given
   the value at fault, the advice names the Hiera key or the site's own line that gives it.
3. Otherwise the advice stays, and says which Hiera key a wrong value comes from.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import NamedTuple

from pdbaudit.checks import BY_NAME
from pdbaudit.checks.contract import RowKind
from pdbaudit.checks.findings import Advice, Finding, Occurrence
from pdbaudit.checks.policy import Policy
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import some
from pdbaudit.fleet.call_chains import CallChains, HieraKey, HieraKeys
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import CollectedAt, Flows
from pdbaudit.fleet.locations import Location, with_environments
from pdbaudit.manifests.inputs import find_origins
from pdbaudit.manifests.syntax import Expression
from pdbaudit.puppet.matching import comparisons
from pdbaudit.puppet.resources import Resource


class _Statement(NamedTuple):
    """An export's declaration, a collector or a query call, as it runs on one node."""

    node: Node
    location: Location
    container: Resource  # the class, or the instance of the define, that it is in
    # "The value" is what may be at fault: the query, or the attributes that queries test.
    is_given_its_value: bool  # it comes from a parameter or a lookup, and is not written there
    keys: list[HieraKey]  # the Hiera keys that it comes from


class _Setting(NamedTuple):
    """A key, and the line of Hiera data that sets it."""

    location: Location
    key: str

    def __str__(self) -> str:
        return f"{self.key} in {with_environments([self.location])[0]}"


_SettingsByNode = dict[Node, list[_Setting]]


class OwnCode:
    """Traces findings back to the site's own code and Hiera data."""

    def __init__(self, fleet: Fleet, policy: Policy) -> None:
        self._fleet, self._policy, self._manifests = fleet, policy, fleet.manifests
        self._chains = CallChains(fleet)
        self._hiera = HieraKeys(fleet, self._chains)
        self._tested_attributes = cache(self._find_tested_attributes)
        collectors = (*self._manifests.collectors, *self._manifests.query_calls)
        self._collectors = {(each.at, each.text): each for each in collectors}

    def lead_advice(self, finding: Finding) -> Finding:
        """Return the finding with advice that can be followed in the site's own code or data."""
        main = finding.main
        is_stale = self._policy.age_prerequisite in main.prerequisites
        # No edit cures a node that is stale or gone.
        if not self._fleet.has_manifests or is_stale or BY_NAME[main.check].rows is RowKind.GONE:
            return finding
        worst = finding.by_severity()[0]
        exporting, collecting = [], []
        for occurrence in worst.occurrences:
            exporting += self._exporting(occurrence)
            collecting += self._collecting(occurrence)

        if _is_cured_by_a_value(finding) and (
            odd := self._odd_settings(worst.rows, exporting, collecting)
        ):
            text, start_at = _advise_correcting(finding, odd)
        else:
            statements = exporting if main.parameters else exporting + collecting
            text, start_at = self._trace(finding, statements)
        advice = Advice(text, finding.edited, finding.advice.remedy, tuple(dict.fromkeys(start_at)))
        return replace(finding, advice=advice)

    def _exporting(self, occurrence: Occurrence) -> list[_Statement]:
        """Return the declarations of an occurrence's exports, once for each node."""
        exports = [] if occurrence.blamed_collectors else occurrence.rows.exports
        statements = []
        for (node, location), (export, *_) in grouped(
            exports, lambda e: (e.node, e.location)
        ).items():
            container = self._chains.instance(node, export.family.declared_in, export.title)
            code = self._manifests.declaration(export.file, export.line, node.environment)
            if container and code:
                names = occurrence.parameters or self._tested_attributes(export.type)
                values = [code.title] if "title" in names else []
                values += [each.expression for each in code.attributes or () if each.name in names]
                statements.append(self._statement(node, location, container, values))
        return statements

    def _find_tested_attributes(self, type_: str) -> set[str]:
        """Return the attributes by which collectors and queries select the exports of a type."""
        names = set(self._fleet.queries.attributes_tested(type_))
        for collector in self._manifests.collectors_of(type_):
            names.update(comparison.field for comparison in comparisons(collector.query))
        return names

    def _collecting(self, occurrence: Occurrence) -> list[_Statement]:
        """Return the collectors and query calls of an occurrence, once for each receiver."""
        rows, statements = occurrence.rows, []
        if blamed := set(occurrence.blamed_collectors):
            rows = self._fleet.copies.of_exports(rows.exports)
            rows = rows.where(collected_at=lambda at: at in blamed)
        for node, at in list(rows.receiver.paired_with(rows.collected_at)) or self._any_runs(rows):
            collector = self._collectors.get((at.collector_at, at.collector))
            if not (collector and at.container and at.location):
                continue
            if container := self._chains.instance(node, at.code_name, at.container.title):
                query = collector.query_expression
                statements.append(self._statement(node, at.location, container, [query]))
        return statements

    def _any_runs(self, rows: Flows) -> list[tuple[Node, CollectedAt]]:
        """Return one run of each collector that the rows name without a node."""
        runs = []
        for at in rows.collected_at.distinct:
            collector = self._collectors.get((at.collector_at, at.collector))
            if collector and collector.via == "collector":
                runs += self._fleet.collectors.runs(collector)[:1]
        return [(run.node, run.collected_at) for run in runs]

    def _statement(
        self, node: Node, at: Location, container: Resource, values: Sequence[Expression | None]
    ) -> _Statement:
        is_given = bool(find_origins(values, self._manifests.autoloader(node.environment)))
        keys = list(self._hiera.keys_used_by(node, container, values))
        return _Statement(node, at, container, is_given, keys)

    def _odd_settings(
        self, rows: Flows, exporting: list[_Statement], collecting: list[_Statement]
    ) -> _SettingsByNode:
        """Return the nodes' odd settings, or nothing unless every row has one at either end."""
        exporters = self._set_apart(exporting, by_value=True)
        # Where the exporters may be at fault, it is not enough that a receiver's value is unusual:
        # it must also override a more general one.
        receivers = self._set_apart(collecting, by_value=not exporting)
        unexplained = rows.unless(exporter=lambda node: node in exporters)
        if unexplained.unless(receiver=lambda node: node in receivers):
            return {}
        # Blame the receivers of rows that no exporter explains, and the exporters of other rows.
        blamed = {node: receivers[node] for node in unexplained.receivers}
        for node in rows.unless(receiver=lambda node: node in blamed).exporters:
            blamed[node] = exporters[node]
        return blamed

    def _set_apart(self, statements: list[_Statement], *, by_value: bool) -> _SettingsByNode:
        """Return, for each node that has any, the settings that set its statements apart."""
        nodes_by_key: dict[HieraKey, set[Node]] = {}
        for statement in statements:
            for key in statement.keys:
                nodes_by_key.setdefault(key, set()).add(statement.node)
        odd: _SettingsByNode = {}
        for key, nodes in nodes_by_key.items():
            for node, setting in self._hiera.odd_settings(key, nodes, by_value=by_value).items():
                location = Location(setting.file, setting.line, node.environment)
                odd.setdefault(node, []).append(_Setting(location, key.name))
        return odd

    def _trace(self, finding: Finding, statements: list[_Statement]) -> tuple[str, list[Location]]:
        """Return the advice, with where the faulty value comes from, and the lines to look at."""
        text, main = finding.fix, finding.main
        # The lines to edit that are in a module from the Puppetfile, each with its module.
        installed = {str(at): at.module for at in finding.edited if at.installed}
        is_curable = _is_cured_by_a_value(finding)
        is_a_mismatch = is_curable and not main.intent  # No leak: an export and a query disagree.
        if is_a_mismatch and not all(at.installed for at in finding.edited):
            installed = {}  # It can be mended at the end that the site owns.
        if installed:
            statements = [each for each in statements if str(each.location) in installed]
        elif not (main.parameters or is_a_mismatch or main.is_about_a_collector):
            return text, []
        own_lines, settings = self._own_lines(statements), self._settings(statements)
        start_at = own_lines + [setting.location for setting in settings]

        modules = some(sorted(set(installed.values())))
        is_given = any(statement.is_given_its_value for statement in statements)
        if installed and is_curable and is_given and start_at:
            place = _name(settings) or _name_unset(statements) or f"the call at {_name(own_lines)}"
            if is_a_mismatch:
                text += f" Do it through {place}."
            else:
                text = (
                    f"Change {place}, so that the collector misses these exports, and try that "
                    "with `pdbaudit preview`."
                )
            text += f" The Puppetfile would undo an edit to {modules}."
        elif installed:
            text += f"\nThe Puppetfile installs {modules}, so that takes a fork."
        elif settings and (main.parameters or is_a_mismatch):
            text += f" The value comes from {_name(settings)}."
        return text, start_at

    def _own_lines(self, statements: list[_Statement]) -> list[Location]:
        """Return the site's own lines that bring in those statements that are in installed code."""
        lines = set()
        for node, location, container, _, _ in statements:
            if location.installed and (declared := self._chains.own_line(node, container)):
                lines.add(declared.location)
        return sorted(lines)

    def _settings(self, statements: list[_Statement]) -> list[_Setting]:
        """Return the lines of Hiera data that give the statements their values, each once."""
        settings: dict[tuple[str, int], _Setting] = {}
        for statement in sorted(statements, key=lambda each: each.node.environment != "production"):
            for key in statement.keys:
                if found := self._hiera.setting(statement.node, key):
                    location = Location(found.file, found.line, statement.node.environment)
                    settings.setdefault((found.file, found.line), _Setting(location, key.name))
        return sorted(settings.values())


def _is_cured_by_a_value(finding: Finding) -> bool:
    """Tell whether the fault may be a wrong value in an export or in a query."""
    main = finding.main
    if not BY_NAME[main.check].cured_by_a_value or main.blamed_collectors:
        return False
    return bool(finding.edited or main.intent)


def _advise_correcting(finding: Finding, odd: _SettingsByNode) -> tuple[str, list[Location]]:
    """Return the advice to correct these settings, and their lines."""
    settings = sorted(set(chain.from_iterable(odd.values())))
    lines = [setting.location for setting in settings]
    # A check that has found those lines itself also says what to write there.
    if {str(at) for at in lines} <= {str(at) for at in finding.edited}:
        return finding.fix, lines
    subject = "That value sets" if len(settings) == 1 else "Those values set"
    nodes = some(certnames(odd))
    return f"Correct {_name(settings)}. {subject} {nodes} apart from the others.", lines


def _name_unset(statements: list[_Statement]) -> str:
    """Name the class parameters that feed the statements, which Hiera could set, or return ""."""
    keys = chain.from_iterable(statement.keys for statement in statements)
    names = _name(key.name for key in keys if key.parameter)
    return names and f"{names} in Hiera"


def _name(places: Iterable[object]) -> str:
    return some(dict.fromkeys(str(place) for place in places), 2)
