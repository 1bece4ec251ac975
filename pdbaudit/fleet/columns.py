"""`Column`: a sequence of millions of values, of which only a few are distinct.

The distinct values are listed once, in `table`, and each row is an integer code into that list.
A function that is applied to a column is called once for each distinct value, not for each row.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from pdbaudit.fleet.codes import (
    CHUNK,
    Codes,
    Mask,
    codes,
    distinct,
    distinct_pairs,
    pair_keys,
    tally,
)

T = TypeVar("T", covariant=True)
K = TypeVar("K")
L = TypeVar("L")
Rows = slice | Mask | NDArray[np.integer]  # any of numpy's ways to choose rows

_FEW_ROWS = 256  # up to this many, a Python set is quicker than numpy


class Column(Generic[T]):
    """Row `n` holds `table[codes[n]]`. A row that holds None has no value."""

    def __init__(self, table: Sequence[T | None], row_codes: Codes) -> None:
        self.table = table
        self.codes = row_codes

    @staticmethod
    def of(values: Iterable[K | None]) -> "Column[K]":
        """Return a column with one row for each value."""
        table: dict[K | None, int] = {}
        row_codes = codes(table.setdefault(value, len(table)) for value in values)
        return Column(list(table), row_codes)

    @staticmethod
    def repeated(value: K | None, times: int) -> "Column[K]":
        """Return a column that has the same value in every row."""
        return Column([value], np.broadcast_to(np.int32(0), times))

    @staticmethod
    def joined(columns: Sequence["Column[K]"]) -> "Column[K]":
        """Return the rows of several columns, one column after the other."""
        if all(column.table is columns[0].table for column in columns):
            return Column(columns[0].table, np.concatenate([column.codes for column in columns]))
        table, parts = Column.with_one_table(*columns)
        return Column(table, np.concatenate(parts))

    @staticmethod
    def with_one_table(*columns: "Column[K]") -> tuple[list[K | None], list[Codes]]:
        """Return a table of all the columns' values, and each column's codes in it. None is 0."""
        table: dict[K | None, int] = {None: 0}

        def code_of(value: K | None) -> int:
            return table.setdefault(value, len(table))

        parts = [column._apply(code_of, np.int32) for column in columns]
        return list(table), parts

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Rows) -> "Column[T]":
        return Column(self.table, self.codes[rows])

    def __iter__(self) -> Iterator[T | None]:
        for start in range(0, len(self), CHUNK):
            yield from [self.table[code] for code in self.codes[start : start + CHUNK].tolist()]

    @cached_property
    def _used_codes(self) -> list[int]:
        """The codes that some row has, sorted. A slice of a column keeps the whole table."""
        if len(self) <= _FEW_ROWS:
            return sorted(set(self.codes.tolist()))
        return distinct(self.codes)

    @property
    def distinct(self) -> list[T]:
        """The values that the rows hold, each once, in the table's order and without None."""
        values = [self.table[code] for code in self._used_codes]
        return [value for value in values if value is not None]

    @property
    def is_complete(self) -> bool:
        """True if every row has a value."""
        return len(self.distinct) == len(self._used_codes)

    @cached_property
    def groups(self) -> dict[T | None, Rows]:
        """The rows that hold each value."""
        used = self._used_codes
        if len(used) <= 1:
            return {self.table[code]: slice(None) for code in used}
        # In a sorted column each group is a slice, which takes no memory.
        is_sorted = (self.codes[1:] >= self.codes[:-1]).all()
        order = None if is_sorted else codes(np.argsort(self.codes, kind="stable"))
        sorted_codes = self.codes if order is None else self.codes[order]
        starts = np.searchsorted(sorted_codes, codes(used)).tolist()
        groups: dict[T | None, Rows] = {}
        for code, start, stop in zip(used, starts, [*starts[1:], len(self)], strict=True):
            groups[self.table[code]] = slice(start, stop) if order is None else order[start:stop]
        return groups

    def counts(self) -> Counter[T]:
        """Return how many rows hold each value."""
        by_code = tally(self.codes, len(self.table))
        counts: Counter[T] = Counter()
        for code in self._used_codes:
            value = self.table[code]
            if value is not None:
                counts[value] = int(by_code[code])
        return counts

    def mapped(self, function: Callable[[T], K | None], missing: K | None = None) -> "Column[K]":
        """Return a column of the function's results. A row without a value gets `missing`."""
        table: dict[K | None, int] = {}

        def code_of_result(value: T | None) -> int:
            result = missing if value is None else function(value)
            return table.setdefault(result, len(table))

        row_codes = self._apply(code_of_result, np.int32)
        return Column(list(table), row_codes)

    def numbers(self, function: Callable[[T], int]) -> Codes:
        """Return an array of the function's result for each row. A row without a value gets 0."""
        return self._apply(lambda value: 0 if value is None else function(value), np.int32)

    def passes(self, test: Callable[[T], object]) -> Mask:
        """Return a mask of the rows whose value passes the test. A row without a value fails."""
        return self._apply(lambda value: value is not None and bool(test(value)), np.bool_)

    def _apply(self, function: Callable[[T | None], int], dtype: Any) -> NDArray[Any]:
        """Call the function once for each distinct value, and return its result for each row."""
        results = [function(self.table[code]) for code in self._used_codes]
        if len(set(results)) == 1:
            return np.full(len(self), results[0], dtype)
        by_code = np.empty(len(self.table), dtype)
        by_code[self._used_codes] = results
        by_row: NDArray[Any] = by_code[self.codes]
        return by_row

    def paired_with(self, other: "Column[K]") -> list[tuple[T, K]]:
        """Return the distinct pairs of values that share a row. Pairs with a None are left out."""
        pairs = []
        for code, other_code in distinct_pairs(self.codes, other.codes):
            value, other_value = self.table[code], other.table[other_code]
            if value is not None and other_value is not None:
                pairs.append((value, other_value))
        return pairs

    def passes_with(self, other: "Column[K]", test: Callable[[T, K], object]) -> Mask:
        """Return a mask of the rows whose two values pass the test. A row with a None fails."""
        by_codes = np.zeros((len(self.table), len(other.table)), np.bool_)
        for code, other_code in distinct_pairs(self.codes, other.codes):
            value, other_value = self.table[code], other.table[other_code]
            if value is not None and other_value is not None and test(value, other_value):
                by_codes[code, other_code] = True
        by_row: Mask = by_codes[self.codes, other.codes]
        return by_row

    def combined(self, other: "Column[K]", function: Callable[[T, K], L | None]) -> "Column[L]":
        """Return a column of the function's result for each row's two values, which must exist."""
        pairs, table = distinct_pairs(self.codes, other.codes), []
        for code, other_code in pairs:
            value, other_value = self.table[code], other.table[other_code]
            assert value is not None and other_value is not None
            table.append(function(value, other_value))
        keys = pair_keys(codes(pair[0] for pair in pairs), codes(pair[1] for pair in pairs))
        row_codes = np.empty(len(self), np.int32)
        for start in range(0, len(self), CHUNK):
            rows = slice(start, start + CHUNK)
            row_codes[rows] = np.searchsorted(keys, pair_keys(self.codes[rows], other.codes[rows]))
        return Column(table, row_codes)
