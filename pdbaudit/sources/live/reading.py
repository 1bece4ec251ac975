"""One read of a server: how it asks, and the tables that the answers are coded into."""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from pdbaudit.fleet.catalogs import NONE, Ref, Resource
from pdbaudit.sources import pql
from pdbaudit.sources.records import Record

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
    resources: Interned[Hashable, Resource] = field(default_factory=Interned)
    containers: Interned[Ref, Ref] = field(default_factory=Interned)

    def ask(self, query: str, /, **values: pql.Value) -> Iterator[Record]:
        return self.rows(pql.render(f"fleet-{query}", **values))

    def node(self, row: Record) -> int:
        """The row's node; NONE for one that first checked in after the read began."""
        return self.node_codes.get(row["certname"], NONE)

    def certnames(self, nodes: Iterable[int]) -> list[str]:
        return [self.names[node] for node in sorted(set(nodes))]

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
