"""What the page shows of each finding. Every list is bounded; the CSV has the rest."""

from collections.abc import Mapping, Sequence

from pdbaudit.common.wording import count, some
from pdbaudit.compare.report import OpenFinding
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.catalogs import Node, certnames
from pdbaudit.puppet.names import readable
from pdbaudit.views import excerpts

MOST_FINDINGS = 500
# Each is shared among the findings on the page.
ROW_BUDGET, NODE_BUDGET = 3_000, 20_000
MOST_ROWS, MOST_NODES, MOST_PLACES, MOST_EVIDENCE = 10, 2_000, 10, 30


class Card:
    def __init__(
        self, each: OpenFinding, hosts: Mapping[Node, str], show_values: bool, on_page: int
    ) -> None:
        finding, rows = each.finding, each.finding.rows
        self.open = each
        self.extent = count(len(finding.nodes), "node") if finding.nodes else ""
        if rows.first.copy:
            self.extent = f"{count(len(rows), 'flow')}, {self.extent}"
        self.evidence = finding.all_evidence(show_values)[:MOST_EVIDENCE]
        self.exported_at = some(excerpts.exporters_by_place(rows), MOST_PLACES)
        unexplained = [(readable(name), "") for name in excerpts.unexplained_containers(rows)]
        # The place, and the collector if it is known.
        self.collectors = (excerpts.collectors_by_place(rows) + unexplained)[:MOST_PLACES]
        most_rows = min(MOST_ROWS, ROW_BUDGET // on_page)
        self.rows, subjects = excerpts.first_spreads(rows, hosts, most_rows)
        self.more_rows = subjects - len(self.rows)
        self.most_nodes = min(MOST_NODES, NODE_BUDGET // on_page)
        self.nodes = {
            "New nodes": each.difference.added_nodes,
            "Exporters": certnames(rows.exporters),
            "Not reached" if finding.main.missing else "Receivers": certnames(rows.receivers),
        }


def cards(fleet: Fleet, findings: Sequence[OpenFinding], show_values: bool) -> list[Card]:
    shown, hosts = findings[:MOST_FINDINGS], excerpts.short_names(fleet.nodes)
    return [Card(each, hosts, show_values, len(shown)) for each in shown]
