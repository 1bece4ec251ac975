"""Parses PuppetDB's answer, a JSON array of objects, while it is still arriving.

An answer can be hundreds of megabytes, so it is never held whole. After each chunk, the text up to
the last comma between two rows is closed with `]` and parsed as an array of its own. PuppetDB may
send status 200 and then break off, so an answer whose own array never closes is an error.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

from pdbaudit.sources.records import DEEPEST_NESTING, ShapeError, decode, require_shallow

# All rows begin with the same key, so this matches up to the last `}` before `, {"that key"`.
_UP_TO_LAST_ROW = re.compile(rb'\s*+\[\s*+(\{\s*+"[^"]{0,200}+").*\}\s*+(?=,\s*+\1)', re.DOTALL)
_BETWEEN_ROWS = re.compile(r"\s*+(,)\s*+(?=\{)", re.ASCII)
_skip_row = json.JSONDecoder(parse_int=str).raw_decode
_TOO_DEEP = "is nested too deeply to be PuppetDB's. Check --urls."
CUT_OFF = (
    "was cut off or damaged, so none of it counts. PuppetDB or its database failed while "
    "answering: see their logs, and try again."
)


class BadAnswerError(Exception):
    """The message completes "The answer ...". It never quotes the body, which may hold secrets."""


def parse_rows(chunks: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    """Yield the rows of an answer as they arrive. Raise BadAnswerError if it is not whole."""
    unparsed = bytearray()  # always begins with `[`
    find_last_comma, length_to_wait_for = _guess_last_comma, 0
    for chunk in _require_array(chunks):
        unparsed += chunk
        # Parsing a huge row anew for each chunk would be quadratic, so wait until it has doubled.
        if len(unparsed) < length_to_wait_for:
            continue
        comma = find_last_comma(unparsed)
        if comma:
            rows = _parse_array(bytes(unparsed[:comma]) + b"]")
            if rows:
                yield from rows
                unparsed[: comma + 1] = b"["
            else:
                # The comma was inside a row, in a list of objects that look like rows.
                find_last_comma = _scan_for_last_comma
        length_to_wait_for = 2 * len(unparsed)

    rest = bytes(unparsed)
    rows = _parse_array(rest)
    if rows is None:
        raise BadAnswerError(_time_limit_message(rest) or CUT_OFF)
    yield from rows


def _guess_last_comma(unparsed: bytearray) -> int:
    """Return the position of the last comma that seems to stand between rows, or else 0."""
    match = _UP_TO_LAST_ROW.match(unparsed)
    return match.end() if match else 0


def _scan_for_last_comma(unparsed: bytearray) -> int:
    """Return the position of the last comma between rows, or else 0. This is sure, but slower."""
    # In this encoding each byte is one character, so the positions agree.
    text, position = unparsed.decode("latin-1"), 0
    with suppress(ValueError, RecursionError):
        row_start = text.index("{")
        while comma := _BETWEEN_ROWS.match(text, _skip_row(text, row_start)[1]):
            position, row_start = comma.start(1), comma.end()
    return position


def _parse_array(array: bytes) -> list[dict[str, Any]] | None:
    """Return the objects in a JSON array, or None if it is not valid JSON."""
    try:
        rows = decode(array, list[Any], "the answer")
    except ShapeError:
        return None
    except RecursionError:
        raise BadAnswerError(_TOO_DEEP) from None
    if not all(isinstance(row, dict) for row in rows):
        raise BadAnswerError("has rows that are not objects. Check --urls.")
    # With few brackets nothing can be nested deeply, so most arrays skip the slower test.
    if array.count(b"[") + array.count(b"{") - len(rows) >= DEEPEST_NESTING:
        values: list[Any] = []
        for row in rows:
            values += row.values()
        try:
            require_shallow(values)
        except ShapeError:
            raise BadAnswerError(_TOO_DEEP) from None
    return rows


def _require_array(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Return the chunks from the first that is not blank, which must open a JSON array."""
    rest = iter(chunks)
    start = next((chunk for chunk in rest if chunk.strip()), None)
    if start is None:
        raise BadAnswerError("is empty, so the query failed. PuppetDB's log says why.")
    if not start.lstrip().startswith(b"["):
        raise BadAnswerError(_time_limit_message(start) or not_puppetdb(start))
    return chain([start], rest)


def not_puppetdb(start: bytes) -> str:
    """Return the rest of "The answer ...", for a body that does not begin as PuppetDB's would."""
    page = "a web page, such as a proxy's login, and " if start.lstrip().startswith(b"<") else ""
    return f"is {page}not PuppetDB's JSON. Point --urls at PuppetDB itself."


def _time_limit_message(tail: bytes) -> str | None:
    """Return a message if the body ends with the line that PuppetDB 8 adds when it times out."""
    if tail.rstrip().endswith((b"exceeded timeout", b"was terminated in Postgres")):
        return (
            "was cut off by PuppetDB's own time limit. Raise query-timeout-default or "
            "query-timeout-max in its [puppetdb] settings."
        )
    return None
