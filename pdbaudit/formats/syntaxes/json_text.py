"""JSON. A fragment is seldom a whole document, so `json` is given one value at a time."""

import json
import re
from collections.abc import Iterator

from pdbaudit.formats.steps import (
    DOCUMENT,
    Close,
    Entry,
    Kind,
    Open,
    Setting,
    Step,
    UnreadableError,
)

_FILLER = re.compile(r"(?:[\s,]++|(?://|#)[^\n]*+)*+")
_COLON = re.compile(r"\s*+:")
_DECODER = json.JSONDecoder(strict=False)


def read(text: str) -> Iterator[Step]:
    key: str | None = None
    position = 0
    while (position := _skip_filler(text, position)) < len(text):
        mark = text[position]
        if mark in "{[]}":
            position += 1
            if mark in "]}":
                yield Close()
            elif key is None:
                yield Open(DOCUMENT if mark == "{" else "", Kind.ITEM)
            else:
                yield Open(key, Kind.SECTION if mark == "{" else Kind.ITEM)
            key = None
            continue
        try:
            value, position = _DECODER.raw_decode(text, position)
        except ValueError:
            raise UnreadableError from None
        written = value if isinstance(value, str) else json.dumps(value)
        if colon := _COLON.match(text, position):
            key, position = written, colon.end()
        else:
            yield Entry(written) if key is None else Setting(key, written)
            key = None


def _skip_filler(text: str, position: int) -> int:
    filler = _FILLER.match(text, position)
    return filler.end() if filler else position
