"""What the page shows of each finding. Every list is bounded; the CSV has the rest."""

from collections.abc import Sequence
from dataclasses import dataclass

from pdbaudit.common.wording import count, some
from pdbaudit.compare.comparison import Open, nodes_of
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.codes import CHUNK, NONE, codes, distinct, first_seen
from pdbaudit.model.findings import Finding
from pdbaudit.output.layout import short_names
from pdbaudit.puppet.names import short_path
from pdbaudit.views.rows import origin_cells

MOST_FINDINGS = 500
# Each is shared among the findings on the page.
ROW_BUDGET, NODE_BUDGET = 3_000, 20_000
MOST_ROWS, MOST_NODES, MOST_PLACES = 10, 2_000, 10


@dataclass(frozen=True)
class Names:
    label: str
    shown: list[str]
    total: int


@dataclass(frozen=True)
class Card:
    open: Open
    extent: str
    exported_at: str
    collectors: list[tuple[str, str]]  # the place, and the collector if it is known
    evidence: tuple[str, ...]
    rows: list[tuple[str, str, str]]  # title, exporter, receivers
    more_rows: int
    nodes: list[Names]


def cards(fleet: Fleet, findings: Sequence[Open], show_values: bool) -> list[Card]:
    shown = findings[:MOST_FINDINGS]
    rows = min(MOST_ROWS, ROW_BUDGET // (len(shown) or 1))
    nodes = min(MOST_NODES, NODE_BUDGET // (len(shown) or 1))
    hosts = short_names(fleet)
    return [_card(fleet, hosts, each, show_values, rows, nodes) for each in shown]


def _card(
    fleet: Fleet, hosts: list[str], each: Open, show_values: bool, most_rows: int, most_nodes: int
) -> Card:
    finding = each.finding
    exports = distinct(finding.rows.export)
    exporters = fleet.names(distinct(fleet.exporter[codes(exports)]))
    receivers = fleet.names(distinct(finding.rows.receiver))
    declared = (fleet.exports[export] for export in exports)
    places = {short_path(e.at, fleet.nodes[e.node].environment) for e in declared if e.file}
    sites = (fleet.sites[site] for site in distinct(finding.rows.site))
    collectors = {
        (site.collector_at or str(site.container or ""), site.collector) for site in sites
    }
    rows, subjects = _rows(fleet, hosts, finding, most_rows)
    reach = "Not reached" if finding.check == "missing-flow" else "Receivers"
    groups = (("New nodes", list(each.added)), ("Exporters", exporters), (reach, receivers))
    involved = nodes_of(fleet, finding)
    extent = count(len(involved), "node") if involved else ""
    if finding.rows.copy[0] != NONE:
        extent = f"{count(len(finding.rows), 'flow')}, {extent}"
    return Card(
        open=each,
        extent=extent,
        exported_at=some(sorted(places), MOST_PLACES),
        collectors=sorted(pair for pair in collectors if pair[0])[:MOST_PLACES],
        evidence=finding.evidence + (finding.values if show_values else ()),
        rows=rows,
        more_rows=subjects - len(rows),
        nodes=[Names(label, names[:most_nodes], len(names)) for label, names in groups if names],
    )


def _rows(
    fleet: Fleet, hosts: list[str], finding: Finding, most: int
) -> tuple[list[tuple[str, str, str]], int]:
    """The first few exports with their receivers, and how many exports there are."""
    rows = finding.rows
    traced = rows.export[0] != NONE
    keys = rows.export if traced else rows.copy
    listed = []
    for key in first_seen(keys[:CHUNK])[:most]:
        if key != NONE:
            cells = origin_cells(fleet, key if traced else NONE, NONE if traced else key)
            exporter = hosts[fleet.exporter[key]] if traced else "(unknown)"
            reached = some(hosts[node] for node in distinct(rows.receiver[keys == key]))
            listed.append((cells["title"], exporter, reached))
    return listed, len(distinct(keys))
