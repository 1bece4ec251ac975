"""An audit as pandas DataFrames, for the Python API. They have the rows and columns of the CSV.

Tables of flows can have millions of rows, but few distinct exports, nodes and collectors. So the
cells of each of those are made once, and the columns are categorical.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import pandas as pd

from pdbaudit.audit.loading import learn_secrets
from pdbaudit.audit.result import Audit
from pdbaudit.common.arguments import as_instance, as_switch
from pdbaudit.common.masking import masked_data, masking, show_secrets
from pdbaudit.fleet.attribution import mark_inferred
from pdbaudit.fleet.columns import Column
from pdbaudit.fleet.flows import Flows
from pdbaudit.output.findings import FINDING_COLUMNS, advice_cells, occurrence_cells
from pdbaudit.output.flows import FLOW_COLUMNS, collector_cells, export_listing, origin_cells

T = TypeVar("T")


def findings_table(audit: Audit, *, show_values: bool = False) -> pd.DataFrame:
    """Return one row for each flow, export or receiver of each finding."""
    with _masking_secrets(audit, show_values):
        if not audit.findings:
            return pd.DataFrame(columns=list(FINDING_COLUMNS))
        cells = {}
        for finding in audit.findings:
            advice = advice_cells(finding, show_values)
            for occurrence in finding.occurrences:
                cells[occurrence] = occurrence_cells(occurrence) | advice
        flows = Flows.joined(occurrence.rows for occurrence in cells)
        repeats = [Column.repeated(occurrence, len(occurrence.rows)) for occurrence in cells]
        finding_columns = _expand(Column.joined(repeats), lambda occurrence: cells[occurrence])
        columns = _flow_columns(audit, flows) | finding_columns
        return pd.DataFrame(columns, columns=list(FINDING_COLUMNS))


def flows_table(audit: Audit, *, show_values: bool = False) -> pd.DataFrame:
    """Return one row for each selected flow."""
    with _masking_secrets(audit, show_values):
        columns = _flow_columns(audit, audit.selected.flows())
        return pd.DataFrame(columns, columns=list(FLOW_COLUMNS))


def exports_table(audit: Audit, *, show_values: bool = False) -> pd.DataFrame:
    """Return one row for each selected export."""
    with _masking_secrets(audit, show_values):
        listing = export_listing(audit.fleet, audit.selected.listed_exports(), show_values)
        return pd.DataFrame(masked_data(list(listing.rows)), columns=list(listing.columns))


def nodes_table(audit: Audit) -> pd.DataFrame:
    """Return one row for each node that PuppetDB knows."""
    as_instance(audit, Audit, "A table", "what run_audit() returns")
    rows = [(node.name, node.environment, node.active, node.compiled) for node in audit.fleet.nodes]
    return pd.DataFrame(rows, columns=["certname", "environment", "active", "compiled"])


@contextmanager
def _masking_secrets(audit: Audit, show_values: bool) -> Iterator[None]:
    """Check the arguments, and mask the audit's secrets in this block as a command would."""
    as_instance(audit, Audit, "A table", "what run_audit() returns")
    with masking():
        if as_switch(show_values, "show_values"):
            show_secrets()
        else:
            learn_secrets(audit.fleet.catalogs, audit.fleet.exports)
        yield


def _flow_columns(audit: Audit, flows: Flows) -> "dict[str, pd.Categorical]":
    flows = mark_inferred(audit.fleet.catalogs, flows)
    origin_names = ["type", "title", "exporter", "exported_at", "provenance"]
    return {
        **_expand(flows.origin, origin_cells, origin_names),
        **_expand(flows.receiver, lambda node: {"receiver": node.name}, ["receiver"]),
        **_expand(flows.collected_at, collector_cells),
    }


def _expand(
    column: Column[T], cells_of: Callable[[T], dict[str, str]], names: Sequence[str] = ()
) -> "dict[str, pd.Categorical]":
    """Return a pandas column for each cell that `cells_of` makes of the values in `column`.

    The columns in `names` hold an empty string where a row has no value, or no such cell.
    """
    used = column.mapped(lambda value: value)  # drops the values that no row has
    blank = dict.fromkeys(names, "")
    cells = [blank if value is None else blank | cells_of(value) for value in used.table]
    lookup = pd.DataFrame(masked_data(cells))
    return {str(name): pd.Categorical(lookup[name]).take(used.codes) for name in lookup}
