"""An audit's results as pandas DataFrames, with the columns of the CSV output."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from pdbaudit.audit.running import Audit
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.codes import NONE, Codes
from pdbaudit.model.flows import Flows
from pdbaudit.output.listings import EXPORT_COLUMNS, export_records
from pdbaudit.views.rows import (
    FINDING_COLUMNS,
    FLOW_COLUMNS,
    finding_cells,
    origin_cells,
    site_cells,
)


def findings_table(audit: Audit, *, show_values: bool = False) -> pd.DataFrame:
    """One row for each flow, export or receiver of each finding."""
    findings = audit.findings
    rows = Flows.joined([finding.rows for finding in findings])
    which = np.repeat(np.arange(len(findings), dtype=np.int32), [len(f.rows) for f in findings])
    frame = _flow_columns(audit.fleet, rows)
    frame |= _looked_up(which, lambda number: finding_cells(findings[number], show_values))
    if len(rows):
        # A finding about a collector has a type, though its rows have no export.
        types = _looked_up(which, lambda number: {"type": findings[number].export_type})["type"]
        own = np.asarray(frame["type"])
        frame["type"] = pd.Categorical(np.where(own == "", np.asarray(types), own).astype(object))
    return pd.DataFrame(frame, columns=list(FINDING_COLUMNS))


def flows_table(audit: Audit) -> pd.DataFrame:
    """One row for each selected flow. The columns are categorical, so millions of rows fit."""
    return pd.DataFrame(
        _flow_columns(audit.fleet, audit.chosen.flows()), columns=list(FLOW_COLUMNS)
    )


def exports_table(audit: Audit, *, show_values: bool = False) -> pd.DataFrame:
    """One row for each selected export."""
    columns = [*EXPORT_COLUMNS, *(["parameters"] if show_values else [])]
    return pd.DataFrame(export_records(audit.fleet, audit.chosen, show_values), columns=columns)


def nodes_table(audit: Audit) -> pd.DataFrame:
    """One row for each node that PuppetDB knows."""
    rows = ((n.name, n.environment, n.active, n.compiled) for n in audit.fleet.nodes)
    return pd.DataFrame(rows, columns=["certname", "environment", "active", "compiled"])


def _flow_columns(fleet: Fleet, rows: Flows) -> "dict[str, pd.Categorical]":
    names = [*(node.name for node in fleet.nodes), ""]
    # Untraced copies are numbered on from the exports.
    offset = len(fleet.exports) + 1
    origins = np.where(rows.export == NONE, rows.copy + offset, rows.export)

    def origin(code: int) -> Mapping[str, str]:
        is_export = code < len(fleet.exports)
        return origin_cells(fleet, *((code, NONE) if is_export else (NONE, code - offset)))

    return {
        **_looked_up(origins, origin),
        **_looked_up(rows.receiver, lambda node: {"receiver": names[node]}),
        **_looked_up(rows.site, lambda site: site_cells(fleet, site)),
    }


def _looked_up(
    keys: Codes, cells: Callable[[int], Mapping[str, str]]
) -> "dict[str, pd.Categorical]":
    """Columns made from the cells of each distinct key."""
    positions, found = pd.factorize(keys)
    lookup = pd.DataFrame([cells(key) for key in found.tolist()])
    return {str(name): pd.Categorical(lookup[name]).take(positions) for name in lookup}
