"""The rows of any query, as a table, CSV, JSON or JSON Lines."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile
from typing import IO, Any, TextIO

from tabulate import tabulate

from pdbaudit.common.escaping import printable
from pdbaudit.output.as_csv import write_csv

Row = dict[str, Any]
_IN_MEMORY = 1 << 24
_NEEDS_QUOTES = re.compile(r'[."]|^$')


class Answer:
    """All the rows, kept until the last has come so that a cut-off answer prints nothing."""

    def __init__(self, rows: Iterable[Row], spool: IO[bytes]) -> None:
        self._spool = spool
        self.size = 0
        columns: Row = {}
        for row in rows:
            columns.update(row)
            spool.write(f"{json.dumps(row)}\n".encode())
            self.size += 1
        self.columns = list(columns)

    def __iter__(self) -> Iterator[Row]:
        self._spool.seek(0)
        return (json.loads(line) for line in self._spool)


@contextmanager
def whole_answer(rows: Iterable[Row], *, flat: bool) -> Iterator[Answer]:
    with SpooledTemporaryFile(_IN_MEMORY) as spool:
        yield Answer(map(flatten, rows) if flat else rows, spool)


def flatten(row: Row) -> Row:
    """Nested objects as dotted names. Lists and empty objects stay whole."""
    flat: Row = {}
    for name, value in row.items():
        if isinstance(value, dict) and value:
            flat |= flatten({f"{name}.{_segment(key)}": item for key, item in value.items()})
        else:
            flat[name] = value
    return flat


def _segment(key: str) -> str:
    """Quoted as in PQL, so that {"a.b": 1} and {"a": {"b": 2}} do not share a column."""
    return json.dumps(key, ensure_ascii=False) if _NEEDS_QUOTES.search(key) else key


def write_rows(stream: TextIO, answer: Answer, output_format: str) -> None:
    if output_format in ("json", "jsonl"):
        _write_json(stream, answer, as_array=output_format == "json")
    elif answer.size:
        cells = ([_cell(row.get(column)) for column in answer.columns] for row in answer)
        (write_csv if output_format == "csv" else _write_table)(stream, answer.columns, cells)


def _cell(value: Any) -> object:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, bool | list | dict) else value


def _write_table(stream: TextIO, columns: list[str], rows: Iterable[list[object]]) -> None:
    body = [["" if cell is None else printable(str(cell)) for cell in row] for row in rows]
    # Otherwise tabulate would print the order '01' as 1.
    table = tabulate(body, [printable(column) for column in columns], disable_numparse=True)
    stream.write(f"{table}\n")


def _write_json(stream: TextIO, answer: Answer, as_array: bool) -> None:
    lines = map(json.JSONEncoder(ensure_ascii=stream.isatty()).encode, answer)
    if not as_array:
        stream.writelines(f"{line}\n" for line in lines)
        return
    stream.write("[")
    stream.writelines(f"{',' if index else ''}\n  {line}" for index, line in enumerate(lines))
    stream.write("\n]\n" if answer.size else "]\n")
