"""The values in PuppetDB's rows are found, written and ordered here as PostgreSQL does it."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache

from pdbaudit.puppet.pql_syntax import UnanswerableQueryError
from pdbaudit.puppet.values import UNKNOWN, Unknown, Value, is_array, is_number

# A row's values by column. A column that it lacks is not known.
Row = Mapping[str, Value]
# What a path gives where there is no such key. None is JSON's null there.
ABSENT = object()

_STEP = re.compile(r'\.(?:"(.+?)"(?=\.|$)|([^.]+))')
_INDEXED = re.compile(r"(.+)\[([0-9]{1,9})\]")


class PartialHash(dict[str, Value]):
    """Only some keys of this hash were read, so a key that it lacks may yet exist."""


@cache
def path_of(field: str) -> tuple[str | int, ...]:
    """Split `facts.disks[1].size` into its column, keys and indexes."""
    column = field.partition(".")[0]
    steps: list[str | int] = [column]
    for quoted, plain in _STEP.findall(field, len(column)):
        if plain.startswith("match("):
            raise UnanswerableQueryError("uses match() in a path")
        indexed = _INDEXED.fullmatch(quoted or plain)
        steps += [indexed[1], int(indexed[2])] if indexed else [quoted or plain]
    return ("facts", *steps) if column == "trusted" and len(steps) > 1 else tuple(steps)


def value_at(row: Row, field: str) -> Value:
    """Return a column, or what is at a dotted path in one. It may be ABSENT or UNKNOWN."""
    return follow(row, path_of(field))


def follow(row: Row, path: Sequence[str | int], digits_index: bool = False) -> Value:
    """Return what is at a path. With `digits_index`, a key such as "1" indexes a list too."""
    value = row.get(str(path[0]), UNKNOWN)
    for step in path[1:]:
        if value is ABSENT or isinstance(value, Unknown):
            break
        if isinstance(value, Mapping):
            value = value.get(step, UNKNOWN if isinstance(value, PartialHash) else ABSENT)
        elif isinstance(step, int) or (digits_index and is_array(value) and step.isdecimal()):
            # To PostgreSQL, a scalar is its own first item.
            items = value if is_array(value) else [value]
            value = items[int(step)] if int(step) < len(items) else ABSENT
        else:
            value = ABSENT
    return value


def is_known(row: Row, field: str) -> bool:
    value = value_at(row, field)
    return not isinstance(value, Unknown | PartialHash) and not (
        field == "tags" and UNKNOWN in value
    )


def json_rank(value: Value) -> tuple[int, Value]:
    """Return a key by which JSON scalars sort as in PostgreSQL. Lists and hashes only by type."""
    if value == [] or value is None:
        return 0, 0
    if isinstance(value, list | Mapping):
        return 4, 0
    return 1 if isinstance(value, str) else 2 if is_number(value) else 3, value


def in_postgres_order(value: Value) -> Value:
    """Return the value with the keys of its hashes in PostgreSQL's order, shortest first."""
    return _with_keys_sorted(value, lambda key: (len(key.encode()), key.encode()))


def as_text(value: Value) -> str:
    """Return the text that PostgreSQL makes of a JSON value, to match a regex against."""
    return (
        value
        if isinstance(value, str)
        else json.dumps(in_postgres_order(value), ensure_ascii=False)
    )


def serialised(value: Value) -> str:
    """Return the JSON that PuppetDB writes for a parameter."""
    # Clojure reads a key with a slash as a namespace and a name, and sorts it after the others.
    ordered = _with_keys_sorted(value, lambda key: ("/" in key and key != "/", key.split("/", 1)))
    text = json.dumps(ordered, ensure_ascii=False, separators=(",", ":"))
    return re.sub(r"(\\\\|\\u)((?<=u)\w{4})?", lambda code: code[1] + (code[2] or "").upper(), text)


def resource_hash(type_: str, title: str, parameters: Mapping[str, Value]) -> str:
    """Return the column `resource` of a resource."""
    content = serialised([type_, title, parameters]).encode()
    return hashlib.sha1(content, usedforsecurity=False).hexdigest()


def _with_keys_sorted(value: Value, order: Callable[[str], Value]) -> Value:
    if isinstance(value, Mapping):
        return {key: _with_keys_sorted(value[key], order) for key in sorted(value, key=order)}
    if isinstance(value, list):
        return [_with_keys_sorted(item, order) for item in value]
    return value
