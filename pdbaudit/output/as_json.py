"""JSON, written row by row. It is ASCII, so no control character reaches a terminal."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, TextIO

from pdbaudit.common.masking import masked_data


def dumps(value: Any) -> str:
    return json.dumps(masked_data(value)).replace("\x7f", "\\u007f")


def member(name: str, value: Any) -> str:
    return f"{dumps(name)}: {dumps(value)}"


def write_array(stream: TextIO, objects: Iterable[str], indent: str = "") -> None:
    """An array with one encoded object on each line."""
    opening = "["
    for encoded in objects:
        stream.write(f"{opening}\n{indent}  {encoded}")
        opening = ","
    stream.write("[]\n" if opening == "[" else f"\n{indent}]\n")


def write_head(stream: TextIO, head: Mapping[str, Any], last: str, indent: str = "") -> None:
    """The start of an object, up to the name of its last member, whose value is still to come."""
    stream.write(f"{indent}{{\n")
    for name, value in head.items():
        stream.write(f"{indent}  {member(name, value)},\n")
    stream.write(f"{indent}  {dumps(last)}: ")
