"""A value for each of millions of rows, of which few are distinct.

A function is called once for each distinct value, so it costs the same for ten rows of an export
as for ten thousand.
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
Rows = slice | Mask | NDArray[np.integer]
# Up to this many rows, plain Python is quicker, and does not depend on the size of the table.
_FEW = 256


class Column(Generic[T]):
    """Each row's code is the position of its value in `table`. None is a row without a value."""

    def __init__(self, table: Sequence[T | None], row_codes: Codes) -> None:
        self.table, self.codes = table, row_codes

    @staticmethod
    def of(values: Iterable[K | None]) -> "Column[K]":
        table: dict[K | None, int] = {}
        row_codes = codes(table.setdefault(value, len(table)) for value in values)
        return Column(list(table), row_codes)

    @staticmethod
    def repeated(value: K | None, times: int) -> "Column[K]":
        return Column([value], np.broadcast_to(np.int32(0), times))

    @staticmethod
    def joined(columns: Sequence["Column[K]"]) -> "Column[K]":
        if all(column.table is columns[0].table for column in columns):
            return Column(columns[0].table, np.concatenate([each.codes for each in columns]))
        table, parts = Column.numbered_alike(*columns)
        return Column(table, np.concatenate(parts))

    @staticmethod
    def numbered_alike(*columns: "Column[K]") -> tuple[list[K | None], list[Codes]]:
        """One table for several columns, and their codes in it. None comes first."""
        table: dict[K | None, int] = {None: 0}

        def number(value: K | None) -> int:
            return table.setdefault(value, len(table))

        parts = [column._by_row(number, np.int32) for column in columns]
        return list(table), parts

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Rows) -> "Column[T]":
        return Column(self.table, self.codes[rows])

    def __iter__(self) -> Iterator[T | None]:
        for start in range(0, len(self), CHUNK >> 4):
            yield from map(
                self.table.__getitem__, self.codes[start : start + (CHUNK >> 4)].tolist()
            )

    @cached_property
    def _used(self) -> list[int]:
        return sorted(set(self.codes.tolist())) if len(self) <= _FEW else distinct(self.codes)

    @property
    def distinct(self) -> list[T]:
        return [value for value in map(self.table.__getitem__, self._used) if value is not None]

    @property
    def is_complete(self) -> bool:
        return len(self.distinct) == len(self._used)

    def _by_row(self, function: Callable[[T | None], int], dtype: Any) -> NDArray[Any]:
        results = list(map(function, map(self.table.__getitem__, self._used)))
        if len(set(results)) == 1:
            return np.full(len(self), results[0], dtype)
        by_code = np.empty(len(self.table), dtype)
        by_code[self._used] = results
        by_row: NDArray[Any] = by_code[self.codes]
        return by_row

    def mapped(self, function: Callable[[T], K | None], missing: K | None = None) -> "Column[K]":
        table: dict[K | None, int] = {}

        def number(value: T | None) -> int:
            return table.setdefault(missing if value is None else function(value), len(table))

        row_codes = self._by_row(number, np.int32)
        return Column(list(table), row_codes)

    def numbers(self, function: Callable[[T], int]) -> Codes:
        """A row without a value gets 0."""
        return self._by_row(lambda value: 0 if value is None else function(value), np.int32)

    def passes(self, test: Callable[[T], object]) -> Mask:
        """A row without a value passes no test."""
        return self._by_row(lambda value: value is not None and bool(test(value)), np.bool_)

    def counts(self) -> Counter[T]:
        times = tally(self.codes, len(self.table))
        found: Counter[T] = Counter()
        for code in self._used:
            if (value := self.table[code]) is not None:
                found[value] = int(times[code])
        return found

    def paired_with(self, other: "Column[K]") -> list[tuple[T, K]]:
        """The distinct pairs of values that share a row."""
        pairs = []
        for mine, theirs in self._paired_codes(other):
            first, second = self.table[mine], other.table[theirs]
            if first is not None and second is not None:
                pairs.append((first, second))
        return pairs

    def combined(self, other: "Column[K]", function: Callable[[T, K], L | None]) -> "Column[L]":
        """A function of both values of each row. Neither may be missing."""
        pairs, row_codes = np.unique(pair_keys(self.codes, other.codes), return_inverse=True)
        table = []
        for pair in pairs.tolist():
            first, second = self.table[pair >> 32], other.table[pair & 0xFFFFFFFF]
            assert first is not None and second is not None
            table.append(function(first, second))
        return Column(table, codes(row_codes))

    def passes_with(self, other: "Column[K]", test: Callable[[T, K], object]) -> Mask:
        passing = np.zeros((len(self.table), len(other.table)), np.bool_)
        for mine, theirs in self._paired_codes(other):
            first, second = self.table[mine], other.table[theirs]
            if first is not None and second is not None and test(first, second):
                passing[mine, theirs] = True
        by_row: Mask = passing[self.codes, other.codes]
        return by_row

    def _paired_codes(self, other: "Column[K]") -> list[tuple[int, int]]:
        if len(self) <= _FEW:
            return sorted(set(zip(self.codes.tolist(), other.codes.tolist(), strict=True)))
        return distinct_pairs(self.codes, other.codes)

    @cached_property
    def groups(self) -> dict[T | None, Rows]:
        """The rows of each value."""
        if len(self._used) <= 1:
            return {self.table[code]: slice(None) for code in self._used}
        in_order = (self.codes[1:] >= self.codes[:-1]).all()
        order = None if in_order else codes(np.argsort(self.codes, kind="stable"))
        ordered = self.codes if order is None else self.codes[order]
        starts = np.searchsorted(ordered, codes(self._used)).tolist()
        groups: dict[T | None, Rows] = {}
        for code, start, stop in zip(self._used, starts, [*starts[1:], len(self)], strict=True):
            groups[self.table[code]] = slice(start, stop) if order is None else order[start:stop]
        return groups
