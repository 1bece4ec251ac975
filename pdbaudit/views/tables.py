"""An audit's results as pandas DataFrames, with the columns of the CSV output."""

from collections.abc import Callable, Mapping
from typing import TypeVar

import pandas as pd

from pdbaudit.audit.result import Audit
from pdbaudit.model.columns import Column
from pdbaudit.model.flows import Flows
from pdbaudit.views.exports import export_columns, export_record
from pdbaudit.views.rows import (
    FINDING_COLUMNS,
    FLOW_COLUMNS,
    NO_ORIGIN,
    advice_cells,
    fault_cells,
    origin_cells,
    site_cells,
)

T = TypeVar("T")


def findings_table(audit: Audit, *, show_values: bool = False) -> pd.DataFrame:
    """One row for each flow, export or receiver of each finding."""
    cells, parts = {}, []
    for finding in audit.findings:
        advice = advice_cells(finding, show_values)
        for fault in finding.faults:
            cells[fault] = fault_cells(fault) | advice
            parts.append(Column.repeated(fault, len(fault.rows)))
    if not parts:
        return pd.DataFrame(columns=list(FINDING_COLUMNS))
    rows, faults = Flows.joined(fault.rows for fault in cells), Column.joined(parts)
    frame = _flow_columns(rows) | _looked_up(faults, cells.__getitem__)
    return pd.DataFrame(frame, columns=list(FINDING_COLUMNS))


def flows_table(audit: Audit) -> pd.DataFrame:
    """One row for each selected flow. The columns are categorical, so millions of rows fit."""
    return pd.DataFrame(_flow_columns(audit.selected.flows()), columns=list(FLOW_COLUMNS))


def exports_table(audit: Audit, *, show_values: bool = False) -> pd.DataFrame:
    """One row for each selected export."""
    exports = audit.selected.listed_exports()
    records = [export_record(audit.fleet, export, show_values) for export in exports]
    return pd.DataFrame(records, columns=export_columns(show_values))


def nodes_table(audit: Audit) -> pd.DataFrame:
    """One row for each node that PuppetDB knows."""
    rows = ((n.name, n.environment, n.active, n.compiled) for n in audit.fleet.nodes)
    return pd.DataFrame(rows, columns=["certname", "environment", "active", "compiled"])


def _flow_columns(rows: Flows) -> "dict[str, pd.Categorical]":
    return {
        **_looked_up(rows.origin, origin_cells, NO_ORIGIN),
        **_looked_up(rows.receiver, lambda node: {"receiver": node.name}, {"receiver": ""}),
        **_looked_up(rows.site, site_cells),
    }


def _looked_up(
    column: Column[T],
    cells: Callable[[T], Mapping[str, str]],
    blank: Mapping[str, str] | None = None,
) -> "dict[str, pd.Categorical]":
    """Columns made from the cells of each distinct value."""
    used = column.mapped(lambda value: value)
    lookup = pd.DataFrame([blank if value is None else cells(value) for value in used.table])
    return {str(name): pd.Categorical(lookup[name]).take(used.codes) for name in lookup}
