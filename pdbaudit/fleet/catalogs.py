"""What every source returns: the parts of a fleet's catalogs that an audit reads.

Nodes, resources and containers are listed once each. Whatever grows with the copies is an array
of positions in those lists.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar, NamedTuple, Protocol

from pdbaudit.fleet.codes import Codes, no_codes
from pdbaudit.puppet.resources import Ref, Resource

# On up to this many nodes, inferred containers are worth proving though nothing depends on it.
QUICKLY_PROVEN = 200


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    name: str
    environment: str | None = None
    active: bool = True
    compiled: datetime | None = None  # None: it has no catalog
    facts: Mapping[str, Any] | None = None  # None: no facts are stored
    producer: str | None = None  # the certname of the server that compiled its catalog
    settled: ClassVar[bool] = False

    @property
    def audited(self) -> bool:
        return self.active and self.compiled is not None

    def __lt__(self, other: "Node") -> bool:
        return self.name < other.name

    @property
    def compile_time(self) -> float:
        return self.compiled.timestamp() if self.compiled else math.inf

    def compiled_after(self, other: "Node") -> bool:
        """If so, its catalog shows what it makes of the other's exports."""
        if self.settled or other.settled:
            return self.settled
        return bool(self.compiled and other.compiled and self.compiled > other.compiled)

    def fact(self, dotted: str) -> Any:
        """The value at a path such as `os.release.major`, or None."""
        if self.facts and dotted in self.facts:
            return self.facts[dotted]
        value: Any = self.facts
        for step in dotted.removeprefix("facts.").split("."):
            if isinstance(value, list) and step.isdecimal():
                value = value[int(step)] if int(step) < len(value) else None
            else:
                value = value.get(step) if isinstance(value, Mapping) else None
        return value


class SettledNode(Node):
    """A node that was compiled again until nothing that it asks for changed. It is never saved."""

    settled = True


def certnames(nodes: Iterable[Node]) -> tuple[str, ...]:
    """Each once, in order."""
    return tuple(sorted({node.name for node in nodes}))


def fact_roots(dotted: str) -> set[str]:
    """The top-level facts that `Node.fact` may read for this path."""
    return {dotted, dotted.removeprefix("facts.").split(".")[0]}


@dataclass(frozen=True, eq=False, slots=True, kw_only=True)
class StoredExport(Resource):
    node: int
    tags: frozenset[str]
    containers: tuple[str, ...] = ()  # code names, innermost first
    expanded: bool = False  # it has children on its exporter, which so applies it


@dataclass(frozen=True, eq=False)
class NodeResources:
    """Which node holds which resource, and for a copy, the container that collected it."""

    node: Codes = field(default_factory=no_codes)
    resource: Codes = field(default_factory=no_codes)
    container: Codes = field(default_factory=no_codes)


class CopyGroup(NamedTuple):
    """All the copies of one type on one node."""

    certname: str
    type: str


class EdgeSource(Protocol):
    def read_edges(self, wanted: Set[CopyGroup]) -> tuple["Catalogs", bool]:
        """The catalogs with these containers known too, and whether any was inferred wrongly."""


@dataclass(frozen=True, eq=False)
class Catalogs:
    origin: str
    clock: datetime  # when the data was read from PuppetDB
    nodes: Sequence[Node]  # in order of name
    exports: Sequence[StoredExport] = ()
    resources: Sequence[Resource] = ()
    containers: Sequence[Ref] = ()
    copies: NodeResources = field(default_factory=NodeResources)
    declared: NodeResources = field(default_factory=NodeResources)  # neither exported nor collected
    expansions: Mapping[Ref, Set[Ref]] = field(default_factory=dict)  # below exported defines
    code_names: Set[str] = frozenset()  # every class and type, in lower case
    classes_on_server: Set[str] = frozenset()  # a saved file has every class in `declared`
    fact_names: Set[str] = frozenset()
    has_edges: bool = True
    inferred: frozenset[CopyGroup] = frozenset()  # their containers are presumed from their tags
    edge_source: EdgeSource | None = None  # the server, while any are
    has_node_states: bool = True
    unsettled: Set[int] = frozenset()  # nodes whose catalog changed while read
    # By certname, the tags, parameters and place of each resource, where the source kept them.
    whole_catalog: Callable[[str], Mapping[Ref, Mapping[str, Any]]] = lambda certname: {}
    doubt: str = ""  # why finding nothing would prove nothing
