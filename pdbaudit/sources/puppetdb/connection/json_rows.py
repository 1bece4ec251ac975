"""A streamed JSON array of objects, which counts only once it has closed."""

import sys
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

import ijson

Row = dict[str, Any]
_PLAIN = {str, int, bool, type(None)}
CUT_OFF = (
    "was cut off or damaged, so none of it counts. PuppetDB or its database failed while "
    "answering: see their logs, and try again."
)


class BadAnswerError(Exception):
    """Completes the sentence "The answer ...". It never quotes the body, which may hold secrets."""


class _Body:
    """Chunks as a file, which ijson parses over twice as fast as chunks that are pushed to it."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._opened = False
        self.tail = b""

    def read(self, size: int) -> bytes:
        # ijson reads nothing first, to learn the type; after that it takes any length.
        if size == 0:
            return b""
        chunk = next(self._chunks, b"")
        self.tail = self.tail[-200:] + chunk[-200:]
        if not self._opened and not chunk.isspace():
            if not chunk:
                raise BadAnswerError("is empty, so the query failed. PuppetDB's log says why.")
            if not chunk.lstrip().startswith(b"["):
                raise BadAnswerError(_timed_out(self.tail) or not_puppetdb(chunk))
            self._opened = True
        return chunk


def parse_rows(chunks: Iterable[bytes]) -> Iterator[Row]:
    """The rows as they complete. Integers are exact, and other numbers are floats."""
    # ijson's C backend crashes the process on an integer that Python declines to convert.
    sys.set_int_max_str_digits(0)
    body = _Body(chunks)
    try:
        # With use_float, the C backend refuses integers past 64 bits, which facts can hold.
        for row in ijson.items(body, "item"):
            if type(row) is not dict:
                raise BadAnswerError("has rows that are not objects. Check --urls.")
            yield row if _PLAIN.issuperset(map(type, row.values())) else _with_floats(row)
    except (ijson.JSONError, UnicodeError, ArithmeticError):
        raise BadAnswerError(_timed_out(body.tail) or CUT_OFF) from None
    except RecursionError:
        raise BadAnswerError("is nested too deeply to be PuppetDB's. Check --urls.") from None


def not_puppetdb(start: bytes) -> str:
    page = "a web page, such as a proxy's login, and " if start.lstrip().startswith(b"<") else ""
    return f"is {page}not PuppetDB's JSON. Point --urls at PuppetDB itself."


def _timed_out(tail: bytes) -> str | None:
    """PuppetDB 8 breaks off the JSON, and adds a line of text."""
    if tail.rstrip().endswith((b"exceeded timeout", b"was terminated in Postgres")):
        return (
            "was cut off by PuppetDB's own time limit. Raise query-timeout-default or "
            "query-timeout-max in its [puppetdb] settings."
        )
    return None


def _with_floats(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_floats(item) for item in value]
    return float(value) if isinstance(value, Decimal) else value
