"""An audit's results as pandas DataFrames, with the columns of the CSV output."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

import pandas as pd

from pdbaudit.audit.known_secrets import learn_secrets
from pdbaudit.audit.result import Audit
from pdbaudit.common.arguments import as_instance, as_switch
from pdbaudit.common.masking import masked_data, masking, show_secrets
from pdbaudit.fleet.columns import Column
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.inference import mark_inferred
from pdbaudit.output import rows

T = TypeVar("T")


def findings_table(audit: Audit, *, show_values: bool = False) -> pd.DataFrame:
    """One row for each flow, export or receiver of each finding."""
    with _masking(audit, show_values):
        cells, parts = {}, []
        for finding in audit.findings:
            advice = rows.advice_cells(finding, show_values)
            for fault in finding.occurrences:
                cells[fault] = rows.fault_cells(fault) | advice
                parts.append(Column.repeated(fault, len(fault.rows)))
        if not parts:
            return pd.DataFrame(columns=list(rows.FINDING_COLUMNS))
        flows, faults = Flows.joined(fault.rows for fault in cells), Column.joined(parts)
        frame = _flow_columns(mark_inferred(audit.fleet.catalogs, flows))
        frame |= _looked_up(faults, cells.__getitem__)
        return pd.DataFrame(frame, columns=list(rows.FINDING_COLUMNS))


def flows_table(audit: Audit, *, show_values: bool = False) -> pd.DataFrame:
    """One row for each selected flow. The columns are categorical, so millions of rows fit."""
    with _masking(audit, show_values):
        flows = mark_inferred(audit.fleet.catalogs, audit.selected.flows())
        return pd.DataFrame(_flow_columns(flows), columns=list(rows.FLOW_COLUMNS))


def exports_table(audit: Audit, *, show_values: bool = False) -> pd.DataFrame:
    """One row for each selected export."""
    with _masking(audit, show_values):
        exports = audit.selected.listed_exports()
        records = [rows.export_record(audit.fleet, export, show_values) for export in exports]
        return pd.DataFrame(masked_data(records), columns=rows.export_columns(show_values))


def nodes_table(audit: Audit) -> pd.DataFrame:
    """One row for each node that PuppetDB knows."""
    nodes = ((n.name, n.environment, n.active, n.compiled) for n in _audit(audit).fleet.nodes)
    return pd.DataFrame(nodes, columns=["certname", "environment", "active", "compiled"])


def _audit(given: object) -> Audit:
    return as_instance(given, Audit, "A table", "what run_audit() returns")


@contextmanager
def _masking(audit: Audit, show_values: bool) -> Iterator[None]:
    """Mask the audit's secrets in a table, as a command masks them in its output."""
    fleet = _audit(audit).fleet
    with masking():
        if as_switch(show_values, "show_values"):
            show_secrets()
        else:
            learn_secrets(fleet.catalogs, fleet.exports)
        yield


def _flow_columns(flows: Flows) -> "dict[str, pd.Categorical]":
    return {
        **_looked_up(flows.origin, rows.origin_cells, rows.NO_ORIGIN),
        **_looked_up(flows.receiver, lambda node: {"receiver": node.name}, {"receiver": ""}),
        **_looked_up(flows.collected_at, rows.site_cells),
    }


def _looked_up(
    column: Column[T],
    cells: Callable[[T], Mapping[str, str]],
    blank: Mapping[str, str] | None = None,
) -> "dict[str, pd.Categorical]":
    """Columns made from the cells of each distinct value."""
    used = column.mapped(lambda value: value)
    records = [blank if value is None else cells(value) for value in used.table]
    lookup = pd.DataFrame(masked_data(records))
    return {str(name): pd.Categorical(lookup[name]).take(used.codes) for name in lookup}
