"""JSON, written row by row. It is ASCII, so no control character reaches a terminal."""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import starmap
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


def members(record: Mapping[str, Any]) -> list[str]:
    return list(starmap(member, record.items()))


def write_members(stream: TextIO, record: Mapping[str, Any], indent: str) -> None:
    """The start of an object, whose last member is still to come."""
    stream.writelines(f"{indent}{each},\n" for each in members(record))


def write_records(stream: TextIO, records: Iterable[Mapping[str, Any]]) -> None:
    write_array(stream, map(members, records))
    stream.write("\n")
