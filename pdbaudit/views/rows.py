"""Flows and findings as rows of text, made only while they are written."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.codes import NONE
from pdbaudit.model.findings import Finding
from pdbaudit.model.flows import Flows

Cells = Mapping[str, Any]
T = TypeVar("T")
_LINES_AT_ONCE = 1 << 13

EXPORT_COLUMNS = ("type", "title", "exporter")
FLOW_COLUMNS = (
    *EXPORT_COLUMNS,
    *("receiver", "exported_at", "collected_in", "collector_at", "collector", "provenance"),
)
FINDING_COLUMNS = (
    *("id", "check", "severity", "type", "title", "exporter", "receiver", "exported_at"),
    *("collected_in", "collector_at", "message", "collector", "evidence", "fix"),
)


def origin_cells(fleet: Fleet, export: int, copy: int, type_: str = "") -> dict[str, str]:
    """What a row says of its export; of an untraced copy, what is known."""
    if export != NONE:
        found = fleet.exports[export]
        return {
            "type": found.type,
            "title": found.title,
            "exporter": fleet.nodes[found.node].name,
            "exported_at": found.at,
            "provenance": "traced" if fleet.is_active(export) else "the exporter is inactive",
        }
    cells = {"type": type_, "title": "", "exporter": "", "exported_at": "", "provenance": ""}
    if copy != NONE:
        exporters = fleet.names(fleet.exports[each].node for each in fleet.candidates[copy])
        why = f"undecided between {', '.join(exporters)}" if exporters else "the export is gone"
        held = fleet.resources[copy]
        cells |= {"type": held.type, "title": held.title, "provenance": why}
    return cells


def site_cells(fleet: Fleet, site: int) -> dict[str, str]:
    found = fleet.site(site)
    return {
        "collected_in": str(found.container or ""),
        "collector_at": found.collector_at,
        "collector": found.collector,
    }


def finding_cells(finding: Finding, show_values: bool) -> dict[str, str]:
    return {
        "id": finding.id,
        "check": finding.check,
        "severity": finding.severity,
        "message": finding.message,
        "evidence": "; ".join(finding.evidence + (finding.values if show_values else ())),
        "fix": finding.fix,
    }


def _receiver_encoder(fleet: Fleet, encode: Callable[[str, Any], T]) -> Callable[[int], T]:
    return lru_cache(None)(
        lambda node: encode("receiver", "" if node == NONE else fleet.nodes[node].name)
    )


def encoded_rows(
    fleet: Fleet,
    flows: Flows,
    columns: Sequence[str],
    encode: Callable[[str, Any], T],
    constant: Cells | None = None,
) -> Iterator[list[T]]:
    """Each row's cells in the order of `columns`, as `encode(column, value)` gives them.

    A value is encoded once for all the rows that share it, and the list is reused for each row.
    """

    def placed(cells: Cells) -> list[tuple[int, T]]:
        return [(at, encode(name, cells[name])) for at, name in enumerate(columns) if name in cells]

    type_ = (constant or {}).get("type", "")
    sites = lru_cache(None)(lambda site: placed(site_cells(fleet, site)))
    receivers = _receiver_encoder(fleet, encode)
    row = [encode(name, (constant or {}).get(name, "")) for name in columns]
    receiver_at = columns.index("receiver")
    last_export = last_copy = last_site = NONE - 1
    for export, receiver, copy, site in flows:
        if export != last_export or (export == NONE and copy != last_copy):
            last_export, last_copy = export, copy
            for at, cell in placed(origin_cells(fleet, export, copy, type_)):
                row[at] = cell
        if site != last_site:
            last_site = site
            for at, cell in sites(site):
                row[at] = cell
        row[receiver_at] = receivers(receiver)
        yield row


def csv_text(
    fleet: Fleet,
    flows: Flows,
    columns: Sequence[str],
    encode: Callable[[str, Any], str],
    constant: Cells | None = None,
) -> Iterator[str]:
    """`encoded_rows` as lines of CSV. Those that differ only in the receiver are made together."""
    at = columns.index("receiver")
    receivers = _receiver_encoder(fleet, encode)
    for offset in range(0, len(flows), _LINES_AT_ONCE):
        part = flows[offset : offset + _LINES_AT_ONCE]
        untraced = np.where(part.export == NONE, part.copy, NONE)
        changes = np.diff(np.stack([part.export, part.site, untraced])).any(axis=0)
        starts = np.flatnonzero(np.append(True, changes))
        names = list(map(receivers, part.receiver.tolist()))
        heads = encoded_rows(fleet, part[starts], columns, encode, constant)
        for row, (start, stop) in zip(heads, pairwise([*starts.tolist(), len(part)]), strict=True):
            before, after = ",".join([*row[:at], ""]), ",".join(["", *row[at + 1 :]]) + "\r\n"
            yield before + (after + before).join(names[start:stop]) + after
