"""`Catalogs` is what every source returns: the parts of a fleet's catalogs that an audit reads.

Each distinct node, resource and container is listed once. Which node has which resource is kept
in arrays of positions in those lists, since a large fleet has millions of such rows.

Snapshots store the fields of `Node`, `StoredExport` and `Catalogs` under these very names.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar, NamedTuple, Protocol

import msgspec

from pdbaudit.fleet.codes import Codes, no_codes
from pdbaudit.puppet.resources import Ref, Resource

# Reading the edges of this many nodes is so quick that their containers are not left inferred.
MOST_NODES_PROVEN = 200


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    """A node that PuppetDB knows."""

    name: str
    environment: str | None = None
    active: bool = True  # neither deactivated nor expired
    compiled: datetime | None = None  # None: it has no catalog
    facts: Mapping[str, Any] | None = None  # None: no facts are stored
    producer: str | None = None  # the certname of the server that compiled its catalog
    settled: ClassVar[bool] = False  # see SettledNode

    def __lt__(self, other: "Node") -> bool:
        return self.name < other.name

    @property
    def audited(self) -> bool:
        """True if the node is active and has a catalog."""
        return self.active and self.compiled is not None

    @property
    def compile_time(self) -> float:
        """When the catalog was compiled, as a timestamp, or infinity if there is none."""
        return self.compiled.timestamp() if self.compiled else math.inf

    def compiled_after(self, other: "Node") -> bool:
        """Return whether this catalog is the newer, and so could collect the other's exports."""
        if self.settled or other.settled:
            return self.settled
        return bool(self.compiled and other.compiled and self.compiled > other.compiled)

    def fact(self, dotted: str) -> Any:
        """Return the fact at a path such as `os.release.major`, or None if there is none."""
        if self.facts and dotted in self.facts:
            return self.facts[dotted]
        value: Any = self.facts
        steps = dotted.removeprefix("facts.").split(".")
        while steps:
            step = steps.pop(0)
            if isinstance(value, Mapping):
                # A key may have dots of its own, as an OID or the interface eth0.100 has.
                while steps and step not in value:
                    step += f".{steps.pop(0)}"
                value = value.get(step)
            elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
                value = value[int(step)]
            else:
                return None
        return value

    def facts_below(self, root: str) -> Iterator[str]:
        """Yield the dotted name of every value inside one of the node's structured facts."""
        pending = [(root, self.fact(root))]
        while pending:
            path, value = pending.pop()
            if isinstance(value, dict):
                pending += [(f"{path}.{key}", inner) for key, inner in value.items()]
            elif value is not None:
                yield path


class SettledNode(Node):
    """A node that `preview` compiled until its answers stopped changing. It is never saved.

    Its catalog has seen every export, so it counts as compiled after any other node.
    """

    settled = True


def certnames(nodes: Iterable[Node]) -> tuple[str, ...]:
    """Return the nodes' distinct names, sorted."""
    return tuple(sorted({node.name for node in nodes}))


def fact_roots(dotted: str) -> set[str]:
    """Return the top-level facts that `Node.fact` may read for this path."""
    return {dotted, dotted.removeprefix("facts.").split(".")[0]}


@dataclass(frozen=True, eq=False, slots=True, kw_only=True)
class StoredExport(Resource):
    """An exported resource as a source reads it. The fleet makes an `Export` of it."""

    node: int  # the exporter's position in `Catalogs.nodes`
    tags: frozenset[str]
    containers: tuple[str, ...] = ()  # the classes and defines around it, innermost first
    expanded: bool = False  # it is a define that its own node collects too, and so has children


@dataclass(frozen=True, eq=False)
class NodeResources:
    """Parallel arrays, with one row for each resource on each node."""

    node: Codes = field(default_factory=no_codes)  # positions in `Catalogs.nodes`
    resource: Codes = field(default_factory=no_codes)  # positions in `Catalogs.resources`
    # Only for copies: the position in `Catalogs.containers` of the code that collected it, or NONE.
    container: Codes = field(default_factory=no_codes)


class CopyGroup(NamedTuple):
    """All the collected resources of one type on one node."""

    certname: str
    type: str


FileLine = tuple[str, int]  # with the path that the file has on the Puppet server


class Question(msgspec.Struct, frozen=True):
    """A collector or a query that a node put to PuppetDB while pdbaudit was compiling it."""

    via: str  # "collector" or "query"
    asks: str  # as JSON: a collector's type and condition, or a query in PQL or as an AST
    container: Ref
    place: FileLine  # the innermost line of a manifest that is not inside a function
    code: str  # the text of that line
    wrappers: tuple[FileLine, ...] = ()  # the functions and templates that a query went through
    # The name and line of each undefined variable that the container read before its collector.
    undefined: tuple[tuple[str, int], ...] = ()


@dataclass(frozen=True)
class Recording:
    """The questions of one node's compile. With an error or a reason, there may be more."""

    questions: tuple[Question, ...] = ()
    # Puppet's error, if an answer of PuppetDB causes it, so that the server would fail too.
    error: str = ""
    empty: Question | None = None  # the question whose empty answer causes the error
    why_unchecked: str = ""  # why the compile says nothing of the node
    was_tried: bool = True  # False: it has no facts, or its environment was not given

    @property
    def is_whole(self) -> bool:
        """True if the compile ran to its end, and so these are all of the node's questions."""
        return not (self.error or self.why_unchecked)


class EdgeSource(Protocol):
    """A server that can still be asked for the edges that show where copies were collected."""

    def read_edges(self, wanted: Set[CopyGroup]) -> tuple["Catalogs", bool]:
        """Return the catalogs with these groups' containers read, and True if one was wrong."""


@dataclass(frozen=True, eq=False)
class Catalogs:
    """What a source has read of all nodes' catalogs."""

    origin: str  # the server or the file
    clock: datetime  # when the data was read from PuppetDB
    nodes: Sequence[Node]  # sorted by name
    exports: Sequence[StoredExport] = ()
    resources: Sequence[Resource] = ()  # those that `copies` and `declared` refer to
    containers: Sequence[Ref] = ()  # the classes, define instances and node blocks that collect
    copies: NodeResources = field(default_factory=NodeResources)  # collected resources
    declared: NodeResources = field(default_factory=NodeResources)  # neither exported nor collected
    # The children of each exported define, and theirs in turn.
    expansions: Mapping[Ref, Set[Ref]] = field(default_factory=dict)
    code_names: Set[str] = frozenset()  # every class and type in use, in lower case
    # The name of every class that some node has. A saved file has them in `declared` instead.
    classes_on_server: Set[str] = frozenset()
    fact_names: Set[str] = frozenset()
    has_edges: bool = True
    inferred: frozenset[CopyGroup] = frozenset()  # their containers are presumed from a sample
    edge_source: EdgeSource | None = None  # the server, while anything is inferred
    has_node_states: bool = True  # False: the source cannot tell which nodes are inactive
    unsettled: Set[int] = frozenset()  # the nodes whose catalog changed while it was being read
    # Given a certname, it returns each resource's tags, parameters, file and line, if kept.
    whole_catalog: Callable[[str], Mapping[Ref, Mapping[str, Any]]] = lambda certname: {}
    recordings: Mapping[str, Recording] = field(default_factory=dict)  # of compiles, by certname
    masked_with: str = ""  # names the key, if stand-ins have replaced the secrets
    doubt: str = ""  # why an audit of this data cannot be trusted to be clean; "" if it can
