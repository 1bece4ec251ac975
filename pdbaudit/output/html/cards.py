"""What the page shows of each finding. Every list is bounded; the CSV has the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pdbaudit.common.wording import count, some
from pdbaudit.compare.report import OpenFinding
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.catalogs import Node, certnames
from pdbaudit.views.excerpts import (
    Spread,
    collectors_by_place,
    exporters_by_place,
    first_spreads,
    short_names,
    unexplained_containers,
)

MOST_FINDINGS = 500
# Each is shared among the findings on the page.
ROW_BUDGET, NODE_BUDGET = 3_000, 20_000
MOST_ROWS, MOST_NODES, MOST_PLACES, MOST_EVIDENCE = 10, 2_000, 10, 30


@dataclass(frozen=True)
class Names:
    label: str
    shown: Sequence[str]
    total: int


@dataclass(frozen=True)
class Card:
    open: OpenFinding
    extent: str
    exported_at: str
    collectors: list[tuple[str, str]]  # the place, and the collector if it is known
    evidence: tuple[str, ...]
    rows: list[Spread]
    more_rows: int
    nodes: list[Names]


def cards(fleet: Fleet, findings: Sequence[OpenFinding], show_values: bool) -> list[Card]:
    shown = findings[:MOST_FINDINGS]
    rows = min(MOST_ROWS, ROW_BUDGET // (len(shown) or 1))
    nodes = min(MOST_NODES, NODE_BUDGET // (len(shown) or 1))
    hosts = short_names(fleet.nodes)
    return [_card(each, hosts, show_values, rows, nodes) for each in shown]


def _card(
    each: OpenFinding, hosts: Mapping[Node, str], show_values: bool, most_rows: int, most_nodes: int
) -> Card:
    finding, rows = each.finding, each.finding.rows
    spreads, subjects = first_spreads(rows, hosts, most_rows)
    groups = {
        "New nodes": each.difference.added_nodes,
        "Exporters": certnames(rows.exporters),
        "Not reached" if finding.main.missing else "Receivers": certnames(rows.receivers),
    }
    extent = count(len(finding.nodes), "node") if finding.nodes else ""
    if rows.first.copy:
        extent = f"{count(len(rows), 'flow')}, {extent}"
    collectors = collectors_by_place(rows) + [(name, "") for name in unexplained_containers(rows)]
    return Card(
        open=each,
        extent=extent,
        exported_at=some(exporters_by_place(rows), MOST_PLACES),
        collectors=collectors[:MOST_PLACES],
        evidence=finding.all_evidence(show_values)[:MOST_EVIDENCE],
        rows=spreads,
        more_rows=subjects - len(spreads),
        nodes=[Names(label, on[:most_nodes], len(on)) for label, on in groups.items() if on],
    )
