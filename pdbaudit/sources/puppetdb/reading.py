"""One read of a server: how it asks, and the tables that the answers are coded into."""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, TypeVar

from pdbaudit.model.codes import NONE
from pdbaudit.puppet import pql
from pdbaudit.puppet.names import host_name
from pdbaudit.puppet.resources import Ref, Resource
from pdbaudit.sources.records import Record, required

# PuppetDB takes about 3 ms to parse each entry of a list.
LONGEST_LIST = 200

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


class ChangedError(Exception):
    """Two answers disagree, because a catalog was replaced between them."""


class Interned(Generic[K, T]):
    """Values in a list, each with its position as its code. Safe to share between threads."""

    def __init__(self) -> None:
        self.values: list[T] = []
        self._codes: dict[K, int] = {}
        self._lock = threading.Lock()

    def get(self, key: K) -> int | None:
        return self._codes.get(key)

    def code(self, key: K, make: Callable[[], T]) -> int:
        if key not in self._codes:
            with self._lock:
                if key not in self._codes:
                    self.values.append(make())
                    self._codes[key] = len(self.values) - 1
        return self._codes[key]


@dataclass
class Reading:
    rows: Callable[[str], Iterator[Record]]
    names: list[str] = field(default_factory=list)
    node_codes: dict[str, int] = field(default_factory=dict)
    environments: list[str | None] = field(default_factory=list)
    classes: set[str] = field(default_factory=set)
    node_blocks: int = 0
    resources: Interned[Hashable, Resource] = field(default_factory=Interned)
    containers: Interned[Ref, Ref] = field(default_factory=Interned)
    _types: list[str] | None = None
    _code_names: set[str] = field(default_factory=set)
    _asking_types: threading.Lock = field(default_factory=threading.Lock)

    def ask(self, query: str, /, **values: pql.Value) -> Iterator[Record]:
        return self.rows(pql.render(f"fleet-{query}", **values))

    def node(self, row: Record) -> int:
        """The row's node; NONE for one that first checked in after the read began."""
        return self.node_codes.get(required(row, "certname", str), NONE)

    def certnames(self, nodes: Iterable[int]) -> list[str]:
        return [self.names[node] for node in sorted(set(nodes))]

    def on(self, nodes: Iterable[int]) -> pql.Clause:
        return among("certname", self.certnames(nodes))

    def types(self) -> list[str]:
        """Every resource type in use. Asking takes a pass over all resources."""
        with self._asking_types:
            if self._types is None:
                self._types = [required(row, "type", str) for row in self.ask("types")]
            return self._types

    def code_names(self) -> set[str]:
        """The tags that name a class or a type."""
        if not self._code_names:
            self._code_names = self.classes.union(map(str.lower, self.types()))
        return self._code_names

    def without_hosts(self, tags: Iterable[str]) -> frozenset[str]:
        """Host names come from titles and node blocks, and would make every set of tags unique."""
        rest = frozenset(tags) - self._hosts
        if "node" not in rest:
            return rest
        return frozenset(tag for tag in rest if not tag.startswith("__node_regexp__"))

    @cached_property
    def _hosts(self) -> set[str]:
        names = {part for name in self.names for part in (name, host_name(name))}
        return names - self.classes - {"node"}

    def container(self, ref: Ref) -> int:
        return self.containers.code(ref, lambda: ref)


def batches(items: Sequence[T], size: int = LONGEST_LIST) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def among(column: str, values: Iterable[str]) -> pql.Clause:
    return pql.clause(f"{column} in $values", values=sorted(set(values)))


def all_of(*clauses: pql.Clause | None) -> pql.Clause:
    # Never the same with `or`: a long chain of those exhausts the memory of PuppetDB 7.
    return pql.Clause(" and ".join(each.text for each in clauses if each))


def titled(column: str, titles: Iterable[str]) -> pql.Clause | None:
    """A filter on titles, or none if one of them is too long for PQL."""
    wanted = set(titles)
    return among(column, wanted) if all(map(pql.fits, wanted)) else None
