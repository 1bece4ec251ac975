"""What the page shows of each open finding. Every list is bounded; the CSV has the rest."""

from collections import Counter
from typing import NamedTuple

from pdbaudit.checks import BY_NAME
from pdbaudit.checks.findings import SEVERITIES, Finding
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.flows import Copy, Flows
from pdbaudit.output.flows import (
    collectors_by_place,
    exporters_by_place,
    sample_exports,
    unexplained_containers,
)
from pdbaudit.puppet.resources import hide_regex_node_titles
from pdbaudit.report.comparison import Comparison, OpenFinding
from pdbaudit.report.html.hosts import Hosts
from pdbaudit.report.mail import why_accepted

MOST_FINDINGS = 500
# Each is shared among the findings on the page.
ROW_BUDGET, NODE_BUDGET, FILTER_BUDGET = 3_000, 20_000, 1_000_000
MOST_ROWS, MOST_NODES, MOST_PLACES, MOST_EVIDENCE = 10, 2_000, 10, 30


class Row(NamedTuple):
    title: str
    exporter: str
    receivers: list[str]


class Card:
    def __init__(self, each: OpenFinding, hosts: Hosts, show_values: bool, on_page: int) -> None:
        finding, rows = each.finding, each.finding.rows
        self.open = each
        self.is_missing = BY_NAME[finding.check].rows_are_missing
        self.where = _where(finding)
        self.accepted_in_part: list[str] = []  # the reasons
        self.accepted_part = ""
        self.extent = count(len(finding.nodes), "node") if finding.nodes else ""
        if rows.first.copy:
            self.extent = f"{count(len(rows), 'flow')}, {self.extent}"
        self.evidence = finding.all_evidence(show_values)[:MOST_EVIDENCE]
        self.exported_at = some(exporters_by_place(rows), MOST_PLACES)
        unexplained = [(hide_regex_node_titles(name), "") for name in unexplained_containers(rows)]
        # The place, and the collector if it is known.
        self.collectors = (collectors_by_place(rows) + unexplained)[:MOST_PLACES]

        types = {fault.export_type for fault in finding.occurrences}
        self.type = types.pop() if len(types) == 1 else ""
        most_rows = min(MOST_ROWS, ROW_BUDGET // on_page)
        spreads, subjects = sample_exports(rows, hosts.short_names, most_rows)
        origins, self.rows = rows.origin, []
        for origin, exporter, _ in spreads:
            receivers = [hosts.short_names[node] for node in rows[origins.groups[origin]].receivers]
            self.rows.append(Row(self._title(origin), exporter, receivers))
        self.more_rows = subjects - len(self.rows)

        self.most_nodes = min(MOST_NODES, NODE_BUDGET // on_page)
        self.nodes = {
            "New nodes": each.difference.added_nodes,
            "Exporters": certnames(rows.exporters),
            "Not reached" if self.is_missing else "Receivers": certnames(rows.receivers),
        }
        self.filter_hosts = hosts.ranges(finding.nodes)
        self.filter_rows, self.filter_is_cut = hosts.rows(
            rows, self._title, FILTER_BUDGET // on_page
        )

    def _title(self, origin: Export | Copy) -> str:
        return origin.title if self.type else str(origin.ref)

    @property
    def heading(self) -> tuple[str, ...]:
        """What is read while it is closed."""
        return self.open.finding.message, *self.where


def cards(comparison: Comparison, hosts: Hosts, show_values: bool) -> list[Card]:
    """The gravest first, and among those the news."""
    ordered = sorted(
        comparison.open, key=lambda e: (SEVERITIES.index(e.finding.severity), not e.is_news)
    )
    shown = ordered[:MOST_FINDINGS]
    made = [Card(each, hosts, show_values, len(shown)) for each in shown]
    headings = Counter(card.heading for card in made)
    for card in made:
        if accepted := comparison.accepted.get(card.open.finding.id):
            card.accepted_in_part = why_accepted(comparison, accepted.finding.id)
            card.accepted_part = _described(accepted.finding.rows, hosts)
        if headings[card.heading] > 1:
            card.where += card.evidence[:1]
    return made


def _described(rows: Flows, hosts: Hosts) -> str:
    parts = [count(len(rows), "flow" if rows.first.copy else "row")]
    for word, nodes in ("from", rows.exporters), ("on", rows.receivers):
        if nodes:
            parts.append(f"{word} {some([hosts.short_names[node] for node in nodes], 8)}")
    return " ".join(parts)


def _where(finding: Finding) -> list[str]:
    main = finding.main
    parts = [str(location) for location in finding.locations[:1]]
    if main.family and main.family.target:
        parts.append(f"for {main.family.target}")
    if main.collecting:
        parts.append(f"collected in {hide_regex_node_titles(main.collecting)}")
    return parts
