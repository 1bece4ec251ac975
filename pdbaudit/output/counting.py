"""This module groups and counts flows with pandas, for the graph and for differences.

pandas takes about 0.3 s and 40 MiB to load, so it is imported only when it is called for.
"""

from typing import TYPE_CHECKING, Any

from pdbaudit.fleet.columns import Column

if TYPE_CHECKING:
    import pandas as pd


def as_frame(**columns: Column[str]) -> "pd.DataFrame":
    """Return a categorical DataFrame of columns that `Column.mapped` has made, with no None."""
    import pandas as pd

    categorical = {}
    for name, column in columns.items():
        # As objects, strings keep the odd characters that pandas' own string type refuses.
        values: pd.Index[Any] = pd.Index(list(column.table), dtype="object")
        categorical[name] = pd.Categorical.from_codes(column.codes, values)
    return pd.DataFrame(categorical)


def count_by(frame: "pd.DataFrame", columns: list[str]) -> dict[tuple[Any, ...], int]:
    """Return the number of rows for each combination of values, in order of first appearance."""
    sizes = frame.groupby(columns, observed=True, sort=False).size()
    return dict(zip(sizes.index.tolist(), sizes.tolist(), strict=True))
