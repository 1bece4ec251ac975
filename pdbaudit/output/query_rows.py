"""The rows of any query, as a table, CSV, JSON or JSON Lines."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile
from typing import IO, Any, TextIO

from pdbaudit.output.as_csv import write_csv
from pdbaudit.output.as_json import write_array
from pdbaudit.output.terminal import plain_table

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
    encode = json.JSONEncoder(ensure_ascii=stream.isatty()).encode
    if output_format == "json":
        write_array(stream, map(encode, answer))
    elif output_format == "jsonl":
        stream.writelines(f"{encode(row)}\n" for row in answer)
    elif answer.size and output_format == "csv":
        write_csv(stream, answer.columns, (_cells(row, answer.columns) for row in answer))
    elif answer.size:
        rows = (map(str, _cells(row, answer.columns).values()) for row in answer)
        stream.write(plain_table(answer.columns, rows) + "\n")


def _cells(row: Row, columns: list[str]) -> Row:
    cells: Row = dict.fromkeys(columns, "")
    for column, value in row.items():
        if isinstance(value, bool | list | dict):
            cells[column] = json.dumps(value, ensure_ascii=False)
        elif value is not None:
            cells[column] = value
    return cells
