"""Sends the queries of one read of PuppetDB, and keeps the fleet's nodes, classes and types.

The queries are the files queries/fleet-*.pql. Most have the placeholder `$which`, where the
caller's filters go. A node's "code" is its position in `Session.nodes`.
"""

import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from datetime import UTC, datetime
from functools import cache, cached_property
from typing import Any, Protocol, TypeVar, cast, get_type_hints

import msgspec

from pdbaudit.fleet import classifier
from pdbaudit.fleet.catalogs import Node
from pdbaudit.puppet import pql
from pdbaudit.puppet.resources import SCAFFOLDING, host_name
from pdbaudit.sources.puppetdb.connection.client import PuppetDB
from pdbaudit.sources.records import parse_time

# The most entries in one list of a query. PuppetDB takes about 3 ms to parse each.
LONGEST_LIST = 200

Filter = pql.Clause | None  # None lets everything through
T = TypeVar("T")


class CatalogChangedError(Exception):
    """Two answers disagree, because a catalog was replaced between them."""


class AnswerRow(Protocol):
    """Every column that some query asks for, with its type. A row has only those of its query."""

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
    relationship: str
    facts: dict[str, Any]
    name: str  # of a fact
    value: Any
    count: int


class Session:
    """One read of a server. Making it fetches the nodes and classes. Threads may share it."""

    def __init__(self, client: PuppetDB, pool: Executor) -> None:
        self.client, self.pool = client, pool
        self.clock = datetime.now(UTC)
        self.saw_edges = False
        self._exported_types: list[str] = []
        self._other_types: set[str] | None = None
        self._types_lock = threading.Lock()

        # The catalogs' hashes come first, so that any later change shows in them.
        node_rows: Future[list[AnswerRow]] = pool.submit(list, self.ask("nodes"))
        self._catalogs = {row.certname: row for row in self.ask("catalogs")}
        self.nodes = _build_nodes(node_rows.result(), self._catalogs)
        self.node_codes = {node.name: code for code, node in enumerate(self.nodes)}

        rows = list(self.ask("classes"))
        self.class_titles = [row.title for row in rows if row.type == "Class"]
        self.classes = frozenset(title.lower() for title in self.class_titles)
        self.node_block_count = len(rows) - len(self.classes)
        host_names = {host_name(certname) for certname in self.node_codes}
        self._host_tags = {*self.node_codes, *host_names} - self.classes - {"node"}

    def ask(self, query: str, *filters: Filter) -> Iterator[AnswerRow]:
        return ask(self.client, query, *filters)

    def ask_by_node(self, query: str, *filters: Filter) -> Iterator[tuple[int, AnswerRow]]:
        """Yield each row with its node's code. Nodes that are new since the read began are left."""
        for row in self.ask(query, *filters):
            node = self.node_codes.get(row.certname)
            if node is not None:
                yield node, row

    def on_nodes(self, nodes: Iterable[int]) -> pql.Clause:
        """Return a filter for the rows of these nodes."""
        return among("certname", (self.nodes[node].name for node in nodes))

    def find_replaced_catalogs(self) -> frozenset[int]:
        """Return the nodes whose catalogs have changed since the read began."""
        hashes_now = {node: row.hash for node, row in self.ask_by_node("catalogs")}
        replaced = set()
        for certname, node in self.node_codes.items():
            first = self._catalogs.get(certname)
            if hashes_now.get(node) != (first.hash if first else None):
                replaced.add(node)
        return frozenset(replaced)

    def note_exported_types(self, types: Iterable[str]) -> None:
        """Note the types that active nodes export, so that listing types can skip their copies."""
        usable = [type_ for type_ in set(types) if type_ not in SCAFFOLDING and pql.fits(type_)]
        self._exported_types = sorted(usable)[:LONGEST_LIST]

    def types(self) -> list[str]:
        """Return every resource type in use."""
        return sorted(self.declared_types().union(self._exported_types))

    def declared_types(self) -> set[str]:
        """Return the types in use, except those that occur only as exports and their copies.

        The first call costs a pass over all resources.
        """
        with self._types_lock:
            if self._other_types is None:
                which = None
                if self._exported_types:
                    template = "((exported = false and file is not null) or !(type in $types))"
                    which = pql.clause(template, types=self._exported_types)
                self._other_types = {row.type for row in self.ask("types", which)}
            return self._other_types

    @cached_property
    def code_names(self) -> frozenset[str]:
        """The name of every class and resource type in use, in lower case."""
        return classifier.code_names([*self.classes, *self.types()])

    def without_host_tags(self, tags: Iterable[str]) -> frozenset[str]:
        """Return the tags that name no host. Those that do would make every set of tags unique."""
        kept = frozenset(tags) - self._host_tags
        if "node" not in kept:
            return kept
        return frozenset(tag for tag in kept if not tag.startswith("__node_regexp__"))


def ask(client: PuppetDB, query: str, *filters: Filter) -> Iterator[AnswerRow]:
    """Yield the rows of queries/fleet-QUERY.pql that pass all the filters."""
    text = pql.render(f"fleet-{query}", which=all_of(*filters), **classifier.ROLE_CLAUSES)
    row_type = _row_type(text[text.index("[") : text.index("]")])
    for row in client.rows(text):
        yield msgspec.convert(row, row_type)


@cache
def _row_type(projection: str) -> type[AnswerRow]:
    """Return a Struct that requires the columns in a query's brackets, such as `[type, title`."""
    types = get_type_hints(AnswerRow)
    columns = {column.replace(".", "_"): column for column in re.findall(r"[\w.]+", projection)}
    fields = [(name, types[name]) for name in columns]
    return cast(type[AnswerRow], msgspec.defstruct("AnswerRow", fields, rename=columns))


def _build_nodes(node_rows: list[AnswerRow], catalogs: dict[str, AnswerRow]) -> list[Node]:
    """Return the nodes that have a catalog or facts, by name. Their facts are still empty."""
    nodes = []
    for row in sorted(node_rows, key=lambda row: row.certname):
        active = row.deactivated is None and row.expired is None
        facts: dict[str, Any] | None = {} if row.facts_timestamp else None
        if catalog := catalogs.get(row.certname):
            compiled = parse_time(catalog.producer_timestamp, "producer_timestamp")
            environment, producer = catalog.environment, catalog.producer
            nodes.append(Node(row.certname, environment, active, compiled, facts, producer))
        elif facts is not None:
            nodes.append(Node(row.certname, row.facts_environment, active, None, facts))
    return nodes


def batches(items: Sequence[T], size: int = LONGEST_LIST) -> Iterator[Sequence[T]]:
    for start in range(0, len(items), size):
        yield items[start : start + size]


def among(column: str, values: Iterable[str]) -> pql.Clause:
    """Return a filter for the rows that have one of these values in the column."""
    return pql.clause(f"{column} in $values", values=sorted(set(values)))


def all_of(*filters: Filter) -> pql.Clause:
    """Return a filter for the rows that pass all of these."""
    # There is no `any_of`: a long chain of `or` exhausts the memory of PuppetDB 7.
    joined = " and ".join(clause.text for clause in filters if clause)
    # PQL has no word for true.
    return pql.Clause(joined or "certname is not null")
