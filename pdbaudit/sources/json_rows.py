"""A streamed JSON array of objects, which counts only once it has closed."""

import sys
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import chain
from typing import Any

import ijson

Row = dict[str, Any]
_PLAIN = {str, int, bool, type(None)}


class BadAnswerError(Exception):
    """Completes the sentence "The answer ...". It never quotes the body, which may hold secrets."""


def row_batches(chunks: Iterable[bytes]) -> Iterator[list[Row]]:
    """The rows that each chunk completes. Integers are exact, and other numbers are floats."""
    # ijson's C backend crashes the process on an integer that Python declines to convert.
    sys.set_int_max_str_digits(0)
    parsed = ijson.sendable_list()
    # With use_float, the C backend refuses integers past 64 bits, which facts can hold.
    parser = ijson.items_coro(parsed, "item")
    opened, tail = False, b""
    try:
        for chunk in chunks:
            tail = tail[-200:] + chunk[-200:]
            if not opened:
                chunk = chunk.lstrip()
                if chunk and not chunk.startswith(b"["):
                    raise BadAnswerError(_timed_out(tail) or not_puppetdb(chunk))
            if not chunk:
                continue
            opened = True
            parser.send(chunk)
            yield _checked(parsed)
            parsed.clear()
        if not opened:
            raise BadAnswerError("is empty, so the query failed. PuppetDB's log says why.")
        parser.close()
    except (ijson.JSONError, UnicodeError, ArithmeticError):
        raise BadAnswerError(_timed_out(tail) or CUT_OFF) from None
    except RecursionError:
        raise BadAnswerError("is nested too deeply to be PuppetDB's. Check --urls.") from None
    finally:
        _abandon(parser)


CUT_OFF = (
    "was cut off or damaged, so none of it counts. PuppetDB or its database failed while "
    "answering: see their logs, and try again."
)


def not_puppetdb(start: bytes) -> str:
    what = (
        "a web page, such as a proxy's login," if start.lstrip().startswith(b"<") else "something"
    )
    return f"is {what} and not PuppetDB's JSON. Point --urls at PuppetDB itself."


def _timed_out(tail: bytes) -> str | None:
    """PuppetDB 8 breaks off the JSON, and adds a line of text."""
    if tail.rstrip().endswith((b"exceeded timeout", b"was terminated in Postgres")):
        return (
            "was cut off by PuppetDB's own time limit. Raise query-timeout-default or "
            "query-timeout-max in its [puppetdb] settings."
        )
    return None


def _abandon(parser: Any) -> None:
    try:
        parser.close()
    except (ijson.JSONError, UnicodeError):
        # The slower backends would otherwise complain when they are collected.
        return


def _checked(rows: list[Any]) -> list[Row]:
    try:
        kinds = set(map(type, chain.from_iterable(map(dict.values, rows))))
    except TypeError:
        raise BadAnswerError("has rows that are not objects. Check --urls.") from None
    return rows[:] if kinds <= _PLAIN else [_with_floats(row) for row in rows]


def _with_floats(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_floats(item) for item in value]
    return float(value) if isinstance(value, Decimal) else value
