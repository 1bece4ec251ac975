"""TOML, read a table at a time: `tomllib` would not say which headers a fragment opens."""

import re
import tomllib
from collections.abc import Iterator
from typing import Any

from pdbaudit.formats.steps import DEEPEST, Close, Entry, Kind, Open, Setting, Step
from pdbaudit.formats.syntaxes import lines

_HEADER = re.compile(r"^[ \t]*+(\[\[?)([^\[\],\n]++)\]\]?[ \t\r]*+(?:#.*)?$", re.MULTILINE)
# tomllib's time and memory grow with the square of a dotted key's length.
LONG_DOTTED_KEY = re.compile(
    r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){100}"""
)


def read(text: str) -> Iterator[Step]:
    before, *rest = _HEADER.split(text)
    yield from _table(before)
    for brackets, name, body in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        yield Open(name.strip(), Kind.ITEM if brackets == "[[" else Kind.SECTION, 0)
        yield from _table(body)


def _table(body: str) -> Iterator[Step]:
    try:
        if LONG_DOTTED_KEY.search(body):
            raise RecursionError
        return iter(list(_settings(tomllib.loads(body), ())))
    except (ValueError, RecursionError):
        return _broken_table(body)


def _broken_table(body: str) -> Iterator[Step]:
    """An array that spans fragments is no TOML in any one of them."""
    unclosed = body.count("[") - body.count("]")
    if unclosed < 0:
        yield Close()
    if "{" not in body:
        yield from (step for step in lines.read(body) if isinstance(step, Setting | Entry))
    if unclosed > 0:
        yield Open("", Kind.TEXT)


def _settings(table: dict[str, Any], above: tuple[str, ...]) -> Iterator[Step]:
    for key, value in table.items():
        if isinstance(value, dict) and len(above) < DEEPEST:
            yield from _settings(value, (*above, key))
        else:
            yield Setting(".".join((*above, key)), str(value))
