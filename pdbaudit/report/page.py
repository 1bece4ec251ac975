"""Writes latest.html, one file that needs no network, from the Jinja templates beside this module.

All text is escaped and has its secrets masked, and the page may run only its own script.
Every list is cut at some length, since the CSV has the rest.
"""

import base64
import hashlib
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from statistics import fmean
from typing import TextIO

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from pdbaudit.audit.coverage import idle_checks
from pdbaudit.audit.result import Audit
from pdbaudit.checks import BY_NAME, CHECKS
from pdbaudit.checks.contract import RowKind
from pdbaudit.checks.findings import SEVERITIES, Finding
from pdbaudit.common.escaping import printable
from pdbaudit.common.grouping import grouped
from pdbaudit.common.masking import mask
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.flows import Copy, is_present
from pdbaudit.fleet.not_checked import NotChecked
from pdbaudit.output.findings import (
    count_errors_and_warnings,
    describe_not_checked,
    ids_to_show_first,
)
from pdbaudit.output.flows import (
    collectors_by_place,
    exporters_by_place,
    sample_exports,
    short_names,
    unexplained_containers,
)
from pdbaudit.output.graph import CLASS, ENVIRONMENT, ROLE, Edge, Graph, build_graph, role_fact
from pdbaudit.puppet.resources import hide_regex_node_titles
from pdbaudit.report.comparison import OpenFinding, Report
from pdbaudit.report.mail import format_time
from pdbaudit.report.sharing_changes import FlowChange, SharingReport

_MOST_FINDINGS = 500
_MOST_LIST_ITEMS = 300
_MOST_EXPORTS = 10  # of one finding
_MOST_NODES = 2_000  # in one list of one finding
_NODES_PER_PAGE = 20_000  # the findings share this, and the next
_FILTER_TEXT_PER_PAGE = 1_000_000
_LONGEST_TITLE = 300
_LONGEST_TEXT = 4_000
_MOST_DRAWN = 24
_ROW_HEIGHT, _TOP = 46, 30
_COLUMNS = _LEFT, _MIDDLE, _RIGHT = (1, 250), (330, 690), (770, 1019)  # the two edges of each

GroupNames = tuple[str, ...]


def write_page(stream: TextIO, report: Report, show_values: bool, by: str = "") -> None:
    """Write the page. `by` is what the drawing groups nodes by at first, if not their role."""
    loader = PackageLoader("pdbaudit.report")
    environment = Environment(
        loader=loader,
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_make_printable,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        certnames=certnames,
        counted=count,
        number="{:,}".format,
        hide_regex_node_titles=hide_regex_node_titles,
        shorten=_shorten,
        some=some,
        time=format_time,
    )
    environment.globals.update(most=_MOST_LIST_ITEMS, columns=_COLUMNS)
    style = loader.get_source(environment, "report.css")[0]
    script = loader.get_source(environment, "report.js")[0]
    security_policy = (
        f"default-src 'none'; style-src {_policy_hash(style)}; script-src {_policy_hash(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )

    hosts = PageHosts(report)
    news_first = sorted(report.open, key=lambda item: not item.is_news)
    ids_of_cards = ids_to_show_first([item.finding for item in news_first], _MOST_FINDINGS)
    shown = [item for item in report.open if item.finding.id in ids_of_cards]
    page = environment.get_template("report.html").generate(
        security_policy=Markup(security_policy),
        style=Markup(style),
        script=Markup(script),
        report=report,
        audit=report.audit,
        overview=Overview(report),
        hosts=hosts,
        cards=[FindingCard(item, hosts, show_values, len(shown)) for item in shown],
        ids_of_cards=ids_of_cards,
        checks_listed=sorted({known.check for known in report.state.findings + report.resolved}),
        flow_changes=_new_nodes_first(report.sharing),
        open_ids={item.finding.id for item in report.open},
        groupings=_groupings_for(report.audit, by),
    )
    stream.writelines(page)


def _new_nodes_first(sharing: SharingReport) -> list[FlowChange]:
    """Return the changes, starting with those of new nodes, so that no cut hides them."""

    def has_no_new_node(change: FlowChange) -> bool:
        return sharing.new_nodes.isdisjoint(change.exporters | change.receivers)

    return sorted(sharing.changes, key=has_no_new_node)


class Overview:
    """The top of the page: what needs attention, what was not checked, and how old the data is."""

    def __init__(self, report: Report) -> None:
        self._report, audit = report, report.audit
        idle = dict(idle_checks(audit.fleet, audit.policy, audit.checks))  # had nothing to test
        left_out = [check for check in CHECKS if check not in audit.checks]
        self.checks_not_run = []  # a sentence for each
        for check, why in (idle | dict.fromkeys(left_out, "this check was left out")).items():
            self.checks_not_run += describe_not_checked([NotChecked("", why, check=check)])
        self.checks_run, self.all_checks = len(CHECKS) - len(self.checks_not_run), len(CHECKS)
        others = [item for item in audit.not_checked if idle.get(item.check) != item.reason]
        self.not_checked = describe_not_checked(others)
        self.is_incomplete = bool(
            left_out or audit.not_checked or report.not_rechecked or report.sharing.not_compared
        )
        self.age = report.now - audit.fleet.catalogs.clock
        self.selection_flags = []
        for name, values in vars(audit.selected.selection).items():
            self.selection_flags += [f"--{name.removesuffix('s')} {value}" for value in values]

    @property
    def headline(self) -> str:
        report, clauses = self._report, []
        if alarms := count_errors_and_warnings(report.audit):
            numbers = report.audit.severities
            verb = "needs" if numbers["error"] + numbers["warning"] == 1 else "need"
            clauses.append(f"{' and '.join(alarms)} {verb} attention")
        if collapses := report.sharing.collapses:
            clauses.append(f"sharing has collapsed in {count(len(collapses), 'place')}")
        if report.new_senders:
            clauses.append(f"{count(len(report.new_senders), 'sender is', 'senders are')} new")
        if serious := [known for known, _ in report.not_rechecked if known.severity != "info"]:
            earlier = count(len(serious), "earlier finding was", "earlier findings were")
            clauses.append(f"{earlier} not rechecked")
        if clauses:
            return "; ".join(clauses).capitalize()
        if self.is_incomplete or self.selection_flags:
            return "No errors or warnings in what was checked"
        return "No errors or warnings"

    @property
    def age_in_words(self) -> str:
        for unit in ("day", "hour", "minute"):
            if (number := self.age // timedelta(**{f"{unit}s": 1})) > 0:
                return count(number, unit)
        return ""


class PageHosts:
    """The page lists each certname once, and its host filter refers to them by their positions."""

    def __init__(self, report: Report) -> None:
        nodes = report.audit.fleet.nodes
        self.short_names = short_names(nodes)
        names = set(certnames(nodes))
        # An earlier finding may be of nodes that are gone.
        for known in [*report.resolved, *(known for known, _ in report.not_rechecked)]:
            names.update(known.nodes)
        self.certnames = sorted(names)
        self.positions = {name: position for position, name in enumerate(self.certnames)}

    def ranges_of(self, names: Iterable[str]) -> str:
        return _format_ranges(sum(1 << self.positions[name] for name in names))


class FindingCard:
    """What the page shows of one open finding. The more cards there are, the shorter its lists."""

    def __init__(self, item: OpenFinding, hosts: PageHosts, show_values: bool, cards: int) -> None:
        self.open, self._hosts = item, hosts
        finding, rows = item.finding, item.finding.rows
        self.rows_are_missing = BY_NAME[finding.check].rows is RowKind.MISSING
        self.evidence = finding.all_evidence(show_values)
        self.exported_at = list(exporters_by_place(rows))
        self.collectors = collectors_by_place(rows)  # pairs of a place and the collector's code
        self.collectors += [
            (hide_regex_node_titles(name), "") for name in unexplained_containers(rows)
        ]
        types = {occurrence.export_type for occurrence in finding.occurrences}
        self.type = types.pop() if len(types) == 1 else ""
        self.most_nodes = min(_MOST_NODES, _NODES_PER_PAGE // cards)

        samples, total = sample_exports(rows, hosts.short_names, _MOST_EXPORTS)
        self.exports_left_out = total - len(samples)
        self.exports = []
        rows_by_origin = rows.origin.groups
        for origin, exporter, _ in samples:
            receivers = [hosts.short_names[node] for node in rows[rows_by_origin[origin]].receivers]
            self.exports.append((self._title(origin), exporter, receivers))
        self.filter_json, self.filter_is_cut = self._filter_rows(_FILTER_TEXT_PER_PAGE // cards)

    def _title(self, origin: Export | Copy) -> str:
        return _shorten(origin.title if self.type else str(origin.ref), _LONGEST_TITLE)

    def _filter_rows(self, most_characters: int) -> tuple[str, bool]:
        """Return each export's title, exporter and receivers as JSON, and whether that was cut."""
        flows, hosts = self.open.finding.rows, self._hosts
        receivers = dict(flows.where(receiver=is_present).receiver_bits(hosts.certnames))
        origins, texts = flows.origin.distinct, []
        for origin in origins:
            exporter = hosts.positions[origin.node.name] if isinstance(origin, Export) else None
            row = printable(self._title(origin)), exporter, _format_ranges(receivers.get(origin, 0))
            text = json.dumps(row, separators=(",", ":"))
            most_characters -= len(text)
            if most_characters < 0:
                break
            texts.append(text)
        return f"[{','.join(texts)}]", len(texts) < len(origins)


def _format_ranges(bits: int) -> str:
    """Return the positions of the bits that are set, as in `0-4,7`."""
    ranges = []
    for run in re.finditer("1+", f"{bits:b}"[::-1]):
        first, last = run.start(), run.end() - 1
        ranges.append(f"{first}-{last}" if last > first else str(first))
    return ",".join(ranges)


def _make_printable(value: object) -> str:
    if isinstance(value, Markup):
        return value
    return _shorten(printable(str(value), keep="\n\t"), _LONGEST_TEXT)


def _shorten(text: str, length: int) -> str:
    """Mask secrets, and cut out a long text's middle: names in one module differ at the end."""
    text, half = mask(text), (length - 1) // 2
    return text if len(text) <= length else f"{text[:half]}…{text[-half:]}"


def _policy_hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


# The drawing "Who sends what to whom" has three columns: senders, what they send, and receivers.
# The graph's edges are joined into rows, so that what every role sends to every role takes one.


class RouteRow:
    """Edges that carry the same thing from each of some groups to each of some others."""

    def __init__(self, edges: Sequence[Edge], findings: Mapping[str, Finding]) -> None:
        first = edges[0]
        self.senders = tuple(sorted({edge.source for edge in edges}))
        self.receivers = tuple(sorted({edge.target for edge in edges}))
        self.type, self.files = first.type, some(sorted(first.files), 1)
        self.is_query = first.via == "query"
        self.flows = sum(edge.flows for edge in edges)
        self.amount = count(self.flows, "flow")
        leaked = sum(edge.leaked for edge in edges)
        if 0 < leaked < self.flows:
            self.amount = f"{leaked:,} of {self.amount}"
        self.leaks = [findings[id_] for id_ in first.findings]
        self.leaks.sort(key=lambda finding: SEVERITIES.index(finding.severity))
        self.severity = self.leaks[0].severity if self.leaks else ""
        self.checks = list(dict.fromkeys(finding.check for finding in self.leaks))


class Grouping:
    """The routes between nodes that are grouped in one way: the leaks first, then the busiest."""

    def __init__(self, audit: Audit, by: str) -> None:
        graph = build_graph(audit, by)
        self.name = by
        self._groups = graph.groups
        findings = {finding.id: finding for finding in audit.findings}
        self.routes = [RouteRow(edges, findings) for edges in _join_edges(graph)]
        self.routes.sort(key=lambda route: ((*SEVERITIES, "").index(route.severity), -route.flows))
        self.drawing = Drawing(self.routes[:_MOST_DRAWN])

    def label(self, groups: GroupNames, most: int) -> str:
        if len(groups) > 2 and len(groups) == len(self._groups):
            return f"every {self.name}"
        if len(groups) > 3 and len(groups) == len(self._groups) - 1:
            return f"every {self.name} but {min(self._groups.keys() - groups)}"
        return some(groups, most)


def _groupings_for(audit: Audit, by: str) -> list[Grouping]:
    """Return the groupings that the page offers, starting with `by` if that is given."""
    role = role_fact(audit.fleet.nodes)
    usual = [ROLE, ENVIRONMENT, CLASS] if role else [CLASS, ENVIRONMENT]
    first = ROLE if by == role else by
    return [Grouping(audit, name) for name in dict.fromkeys([first, *usual]) if name]


def _join_edges(graph: Graph) -> Iterator[list[Edge]]:
    """Yield each row's edges: they carry the same thing, from senders with the same targets."""

    def what_is_sent(edge: Edge) -> tuple[object, ...]:
        return edge.type, edge.via, frozenset(edge.files), frozenset(edge.findings)

    # Files with different findings stay apart, so that a box names only files that have its leaks.
    all_edges = graph.edges(apart_by=lambda edge: frozenset(edge.findings))
    for same_thing in grouped(all_edges, what_is_sent).values():
        by_targets: dict[frozenset[str], list[Edge]] = {}
        for source, edges in grouped(same_thing, lambda edge: edge.source).items():
            targets = frozenset(edge.target for edge in edges)
            # A group of one node has no peer to send to, and still counts as sending to all.
            if graph.groups[source] == 1 and len(targets | {source}) == len(graph.groups) > 2:
                targets |= {source}
            by_targets.setdefault(targets, []).extend(edges)
        yield from by_targets.values()


class Drawing:
    """The coordinates of the boxes and lines. `senders` and `receivers` have the y of each box."""

    def __init__(self, routes: list[RouteRow]) -> None:
        # Routes to the same receivers stand together, so that few lines cross.
        y_of: dict[RouteRow, float] = {}
        for same_receivers in grouped(routes, lambda route: route.receivers).values():
            for route in same_receivers:
                y_of[route] = _TOP + _ROW_HEIGHT * (len(y_of) + 0.5)
        self.height = _TOP + _ROW_HEIGHT * len(routes)
        self.senders = _place_boxes(grouped(routes, lambda route: route.senders), y_of)
        self.receivers = _place_boxes(grouped(routes, lambda route: route.receivers), y_of)

        self.lines = []
        most_flows = max((route.flows for route in routes), default=1)
        for route, y in y_of.items():
            path = _svg_curve(_LEFT[1], self.senders[route.senders], _MIDDLE[0], y)
            path += _svg_curve(_MIDDLE[1], y, _RIGHT[0] - 8, self.receivers[route.receivers])
            thickness = 1.5 + 5 * math.log(route.flows, 1 + most_flows)
            self.lines.append((route, y, path, round(thickness, 1)))


def _place_boxes(
    routes_of: Mapping[GroupNames, list[RouteRow]], y_of: Mapping[RouteRow, float]
) -> dict[GroupNames, float]:
    """Return each box's y: as near the middle of its routes as the other boxes leave room for."""
    middles = [(fmean(y_of[route] for route in routes), box) for box, routes in routes_of.items()]
    placed, y = {}, -math.inf
    for number, (middle, box) in enumerate(sorted(middles), 1):
        lowest = max(y_of.values()) - _ROW_HEIGHT * (len(middles) - number)
        y = min(max(middle, y + _ROW_HEIGHT), lowest)
        placed[box] = round(y, 1)
    return placed


def _svg_curve(x1: float, y1: float, x2: float, y2: float) -> str:
    middle = (x1 + x2) / 2
    return f"M{x1} {y1}C{middle} {y1} {middle} {y2} {x2} {y2}"
