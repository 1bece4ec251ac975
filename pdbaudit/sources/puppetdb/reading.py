"""One read of a server: how it asks, and what all its parts need to know of the fleet."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, ParamSpec, TypeVar

import msgspec

from pdbaudit.fleet import classifier
from pdbaudit.fleet.catalogs import Node
from pdbaudit.puppet import pql
from pdbaudit.puppet.names import host_name
from pdbaudit.puppet.resources import SCAFFOLDING
from pdbaudit.sources.puppetdb.rows import Row, row_shape
from pdbaudit.sources.records import moment

# PuppetDB takes about 3 ms to parse each entry of a list.
LONGEST_LIST = 200

Filter = pql.Clause | None  # None lets everything through
P = ParamSpec("P")
T = TypeVar("T")


class ChangedError(Exception):
    """Two answers disagree, because a catalog was replaced between them."""


class Reading:
    """Safe to share between threads."""

    def __init__(self, send: Callable[[str], Iterator[dict[str, Any]]], pool: Executor) -> None:
        self._send, self._pool = send, pool
        self.clock = datetime.now(UTC)
        # First, so that any change after it shows in the hashes.
        states = self.ask_ahead("nodes")
        self._catalogs = {row.certname: row for row in self.ask("catalogs")}
        self.nodes = _nodes(states.result(), self._catalogs)
        self.node_codes = {node.name: code for code, node in enumerate(self.nodes)}
        self._classes_and_blocks = self.ask_ahead("classes")
        self._exported_types: list[str] = []
        self._other_types: set[str] | None = None
        self._asking_types = threading.Lock()
        self.saw_edges = False

    def resume(self, send: Callable[[str], Iterator[dict[str, Any]]], pool: Executor) -> None:
        """Go on over a new connection."""
        self._send, self._pool = send, pool

    def ask(self, query: str, *filters: Filter) -> Iterator[Row]:
        """The rows of queries/fleet-QUERY.pql, with the filters in the place of `$which`."""
        text = pql.render(f"fleet-{query}", which=all_of(*filters), **classifier.ROLE_CLAUSES)
        shape = row_shape(text)
        for row in self._send(text):
            yield msgspec.convert(row, shape)

    def begin(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """It goes on while the caller does something else."""
        return self._pool.submit(work, *args, **kwargs)

    def ask_ahead(self, query: str, *filters: Filter) -> Future[list[Row]]:
        return self.begin(list, self.ask(query, *filters))

    def ask_by_node(self, query: str, *filters: Filter) -> Iterator[tuple[int, Row]]:
        """It leaves out a node that first checked in after the read began."""
        for row in self.ask(query, *filters):
            if (node := self.node_codes.get(row.certname)) is not None:
                yield node, row

    def on(self, nodes: Iterable[int]) -> pql.Clause:
        return among("certname", (self.nodes[node].name for node in nodes))

    def replaced_catalogs(self) -> frozenset[int]:
        """The nodes whose catalogs are no longer those that the read began with."""
        now = {node: row.hash for node, row in self.ask_by_node("catalogs")}
        replaced = set()
        for name, node in self.node_codes.items():
            first = self._catalogs.get(name)
            if now.get(node) != (first and first.hash):
                replaced.add(node)
        return frozenset(replaced)

    @cached_property
    def class_titles(self) -> frozenset[str]:
        rows = self._classes_and_blocks.result()
        return frozenset(row.title for row in rows if row.type == "Class")

    @cached_property
    def classes(self) -> frozenset[str]:
        return frozenset(map(str.lower, self.class_titles))

    @property
    def node_blocks(self) -> int:
        return len(self._classes_and_blocks.result()) - len(self.classes)

    def note_exported(self, types: Iterable[str]) -> None:
        """Active nodes export these, so `types` can pass over their millions of copies."""
        self._exported_types = sorted(filter(pql.fits, set(types).difference(SCAFFOLDING)))
        del self._exported_types[LONGEST_LIST:]

    def types(self) -> list[str]:
        """Every resource type in use. Asking takes a pass over all resources."""
        return sorted(self._types_not_only_exchanged().union(self._exported_types))

    def may_be_declared(self, type_: str) -> bool:
        """False if no node has a resource of this type but exports and copies."""
        return type_ in self._types_not_only_exchanged()

    def _types_not_only_exchanged(self) -> set[str]:
        with self._asking_types:
            if self._other_types is None:
                which = None
                if self._exported_types:
                    unknown = "((exported = false and file is not null) or !(type in $types))"
                    which = pql.clause(unknown, types=self._exported_types)
                self._other_types = {row.type for row in self.ask("types", which)}
            return self._other_types

    @cached_property
    def code_names(self) -> frozenset[str]:
        return classifier.code_names([*self.classes, *self.types()])

    def without_hosts(self, tags: Iterable[str]) -> frozenset[str]:
        """Host names come from titles and node blocks, and would make every set of tags unique."""
        rest = frozenset(tags) - self._host_tags
        if "node" not in rest:
            return rest
        return frozenset(tag for tag in rest if not tag.startswith("__node_regexp__"))

    @cached_property
    def _host_tags(self) -> set[str]:
        return {*self.node_codes, *map(host_name, self.node_codes)} - self.classes - {"node"}


def _nodes(states: list[Row], catalogs: dict[str, Row]) -> list[Node]:
    """The nodes that have a catalog or facts. The facts themselves are read later."""
    nodes = []
    for state in sorted(states, key=lambda row: row.certname):
        active = state.deactivated is None and state.expired is None
        facts: dict[str, Any] | None = {} if state.facts_timestamp else None
        if catalog := catalogs.get(state.certname):
            compiled = moment(catalog.producer_timestamp, "producer_timestamp")
            environment, producer = catalog.environment, catalog.producer
            nodes.append(Node(state.certname, environment, active, compiled, facts, producer))
        elif facts is not None:
            nodes.append(Node(state.certname, state.facts_environment, active, None, facts))
    return nodes


def batches(items: Sequence[T], size: int = LONGEST_LIST) -> Iterator[Sequence[T]]:
    for start in range(0, len(items), size):
        yield items[start : start + size]


def among(column: str, values: Iterable[str]) -> pql.Clause:
    return pql.clause(f"{column} in $values", values=sorted(set(values)))


def all_of(*filters: Filter) -> pql.Clause:
    # Never the same with `or`: a long chain of those exhausts the memory of PuppetDB 7.
    joined = " and ".join(each.text for each in filters if each)
    # PQL has no word for true.
    return pql.Clause(joined or "certname is not null")
