"""Queries are separate transactions, so a catalog replaced between two can fake a fault.

Such a fault is reported only if a second read shows it too.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.codes import NONE, Mask
from pdbaudit.model.findings import Finding, Result, Unchecked

# These set one answer against another.
_COMPARING_CHECKS = (
    "duplicate-export",
    "missing-dependency",
    "orphan-fragment",
    "missing-flow",
    "empty-collector",
    "uncollected-export",
    "ghost-copy",
)

RowName = tuple[str, str, str, str]


def unsettled_rows(fleet: Fleet, results: Iterable[Result]) -> set[RowName]:
    """The rows of such findings that involve a node whose catalog changed during the read."""
    return {
        name
        for result in results
        if isinstance(result, Finding)
        for name in _names(fleet, result, _unsettled(fleet, result))
    }


def confirmed(fleet: Fleet, results: Iterable[Result], suspected: set[RowName]) -> list[Result]:
    """The second read's results, without what is both unsettled again and new."""
    kept: list[Result] = []
    for result in results:
        if isinstance(result, Finding) and (doubtful := _unsettled(fleet, result)).any():
            doubtful[doubtful] = [name not in suspected for name in _names(fleet, result, doubtful)]
            if doubtful.any():
                nodes = tuple(fleet.names(fleet.catalogs.unsettled))
                reason = "their catalogs were being replaced during the audit"
                kept.append(Unchecked(check=result.check, reason=reason, nodes=nodes, routine=True))
                result = replace(result, rows=result.rows[~doubtful])
        if not isinstance(result, Finding) or result.rows:
            kept.append(result)
    return kept


def _unsettled(fleet: Fleet, finding: Finding) -> Mask:
    rows, unsettled = finding.rows, fleet.catalogs.unsettled
    if not unsettled or finding.check not in _COMPARING_CHECKS or finding.severity == "info":
        return np.zeros(0, np.bool_)
    changed = np.zeros(len(fleet.nodes) + 1, np.bool_)
    changed[list(unsettled)] = True
    involved: Mask = changed[fleet.exporter[rows.export]] | changed[rows.receiver]
    # A prediction stands or falls as a whole.
    if finding.stops and (involved.any() or changed[list(finding.stops)].any()):
        involved[:] = True
    return involved


def _names(fleet: Fleet, finding: Finding, which: Mask) -> list[RowName]:
    def node(code: int) -> str:
        return "" if code == NONE else fleet.nodes[code].name

    def title(export: int, copy: int) -> str:
        if export != NONE:
            return fleet.exports[export].title
        return "" if copy == NONE else fleet.resources[copy].title

    return [
        (finding.id, title(export, copy), node(fleet.exporter[export]), node(receiver))
        for export, receiver, copy, _ in (finding.rows[which] if which.any() else ())
    ]
