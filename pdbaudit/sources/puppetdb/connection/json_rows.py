"""A streamed JSON array of objects, which counts only once it has closed."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from pdbaudit.sources.records import DEEPEST_NESTING, ShapeError, integer_or_digits, require_shallow

_decode_row = json.JSONDecoder(parse_int=integer_or_digits).raw_decode
_BEFORE_FIRST_ROW, _BETWEEN_ROWS = re.compile(r"\s*\[\s*"), re.compile(r"\s*,\s*")
CUT_OFF = (
    "was cut off or damaged, so none of it counts. PuppetDB or its database failed while "
    "answering: see their logs, and try again."
)


class BadAnswerError(Exception):
    """Completes the sentence "The answer ...". It never quotes the body, which may hold secrets."""


def parse_rows(chunks: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    unparsed, separator, worth_parsing = "", _BEFORE_FIRST_ROW, 0
    try:
        for text in chain(codecs.iterdecode(_from_opening(chunks), "utf-8"), [None]):
            unparsed += text or ""
            # A long row is tried again only when it has doubled, and at the end.
            if text and len(unparsed) < worth_parsing:
                continue
            end = 0
            while before := separator.match(unparsed, end):
                try:
                    row, end = _decode_row(unparsed, before.end())
                except json.JSONDecodeError:
                    break
                if type(row) is not dict:
                    raise BadAnswerError("has rows that are not objects. Check --urls.")
                if end - before.end() > 2 * DEEPEST_NESTING:
                    require_shallow(row.values())
                separator = _BETWEEN_ROWS
                yield row
            unparsed = unparsed[end:]
            worth_parsing = 2 * len(unparsed)
    except UnicodeError:
        raise BadAnswerError(CUT_OFF) from None
    except (RecursionError, ShapeError):
        raise BadAnswerError("is nested too deeply to be PuppetDB's. Check --urls.") from None
    if "".join(unparsed.split(maxsplit=2)) != ("]" if separator is _BETWEEN_ROWS else "[]"):
        raise BadAnswerError(_timed_out(unparsed.encode()) or CUT_OFF)


def _from_opening(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest = iter(chunks)
    start = next(filter(bytes.strip, rest), None)
    if start is None:
        raise BadAnswerError("is empty, so the query failed. PuppetDB's log says why.")
    if not start.lstrip().startswith(b"["):
        raise BadAnswerError(_timed_out(start) or not_puppetdb(start))
    return chain([start], rest)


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
