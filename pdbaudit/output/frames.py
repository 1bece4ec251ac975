"""This module makes pandas DataFrames: for the Python API, the graph and the differences.

pandas is slow to load, and `audit` and `leaks` do not need it, so it is imported late.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

from pdbaudit.common.masking import mask
from pdbaudit.fleet.columns import Column
from pdbaudit.output.writer import RowGroup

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


def frame_of_rows(columns: Sequence[str], groups: Iterable[RowGroup]) -> "pd.DataFrame":
    """Return the rows that `writer` would write, as categoricals with their secrets masked."""
    import pandas as pd

    cells, receivers = defaultdict(list), []
    for group in groups:
        for column in columns:
            cells[column].append(sys.intern(mask(group.shared_cells.get(column, ""))))
        receivers.append(group.receivers)
    sizes = [len(names) for names in receivers]
    frame = {column: pd.Categorical(cells[column]).repeat(sizes) for column in columns}
    names = Column.of(chain.from_iterable(receivers))  # pandas would take twice the memory
    frame["receiver"] = pd.Categorical(names.distinct).take(names.codes)
    return pd.DataFrame(frame, copy=False)


def count_by(frame: "pd.DataFrame", *columns: str) -> Counter[tuple[Any, ...]]:
    """Count the rows with each combination of values, in order of first appearance."""
    counts: Counter[tuple[Any, ...]] = Counter()
    for start in range(0, len(frame), _ROWS_AT_A_TIME):
        rows = frame.iloc[start : start + _ROWS_AT_A_TIME]
        sizes = rows.groupby(list(columns), observed=True, sort=False).size()
        counts.update(dict(zip(sizes.index.tolist(), sizes.tolist(), strict=True)))
    return counts
