"""JSON, written row by row. It is ASCII, so no control character reaches a terminal."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO


def dumps(value: Any) -> str:
    return json.dumps(value).replace("\x7f", "\\u007f")


def member(name: str, value: Any) -> str:
    return f"{dumps(name)}: {dumps(value)}"


def write_array(stream: TextIO, objects: Iterable[Sequence[str]], indent: str = "") -> None:
    """An array with one object on each line. An object is given as its encoded members."""
    opening = "["
    for members in objects:
        stream.write(f"{opening}\n{indent}  {{{', '.join(members)}}}")
        opening = ","
    stream.write("[]" if opening == "[" else f"\n{indent}]")


def write_records(stream: TextIO, records: Iterable[Mapping[str, Any]]) -> None:
    write_array(stream, ([member(*item) for item in record.items()] for record in records))
    stream.write("\n")
