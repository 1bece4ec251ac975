"""The rows that the queries in queries/fleet-*.pql give."""

import re
from functools import cache
from typing import Any, Protocol, cast, get_type_hints

import msgspec


class Row(Protocol):
    """Every column that is asked for, with its type. A row has those that its query projects."""

    certname: str
    deactivated: str | None
    expired: str | None
    facts_timestamp: str | None
    facts_environment: str | None
    environment: str | None
    producer: str | None
    producer_timestamp: str
    hash: str | None  # of a catalog
    resource: str  # the hash of a resource's type, title and parameters
    type: str
    title: str
    tags: list[str]
    file: str | None
    line: int | None
    parameters: dict[str, Any]
    parameters_alias: Any
    parameters_name: Any
    source_type: str
    source_title: str
    target_type: str
    target_title: str
    facts: dict[str, Any]
    name: str  # of a fact
    value: Any
    count: int


def row_shape(pql: str) -> type[Row]:
    """A Struct that requires the columns between the query's first brackets."""
    return _struct(pql[pql.index("[") : pql.index("]")])


@cache
def _struct(projection: str) -> type[Row]:
    types = get_type_hints(Row)
    columns = {column.replace(".", "_"): column for column in re.findall(r"[\w.]+", projection)}
    fields = [(name, types[name]) for name in columns]
    return cast(type[Row], msgspec.defstruct("Row", fields, rename=columns))
