"""Columns of flows as a pandas DataFrame, in which the graph and the differences count them.

pandas is slow to load, and `audit` and `leaks` do not need it, so it is imported late.
"""

from collections import Counter
from typing import TYPE_CHECKING, Any

from pdbaudit.fleet.columns import Column

if TYPE_CHECKING:
    import pandas as pd

_ROWS_AT_A_TIME = 500_000  # grouping takes several times the memory of the rows


def frame_of(**columns: Column[Any]) -> "pd.DataFrame":
    """Return the columns as categoricals, which keep millions of rows small."""
    import pandas as pd

    frame = pd.DataFrame()
    for name, column in columns.items():
        used = column.mapped(lambda value: value)  # drops the values that no row has
        # As objects, strings keep the odd characters that pandas' own string type may refuse.
        values: pd.Index[Any] = pd.Index(list(used.table), dtype="object")
        frame[name] = pd.Categorical.from_codes(used.codes, values)
    return frame


def count_by(frame: "pd.DataFrame", *columns: str) -> Counter[tuple[Any, ...]]:
    """Count the rows with each combination of values, in order of first appearance."""
    counts: Counter[tuple[Any, ...]] = Counter()
    for start in range(0, len(frame), _ROWS_AT_A_TIME):
        rows = frame.iloc[start : start + _ROWS_AT_A_TIME]
        sizes = rows.groupby(list(columns), observed=True, sort=False).size()
        counts.update(dict(zip(sizes.index.tolist(), sizes.tolist(), strict=True)))
    return counts
