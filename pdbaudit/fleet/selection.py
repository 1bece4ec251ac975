"""What a command asks for: the `Selection` that it reports on, and the data that it `Needs`.

A selection comes from --tag, --type, --node and the like. It narrows what is reported, never the
evidence that a check may use. A value that matches nothing is refused, so that a typo cannot pass
for a clean audit. Every command imports this module at start-up, so it must not import numpy.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, NamedTuple, Protocol

from pdbaudit.common.arguments import as_names
from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.grouping import matches_any
from pdbaudit.common.wording import did_you_mean, some
from pdbaudit.formats.programs import Program
from pdbaudit.puppet.resources import Ref, code_name, host_name

if TYPE_CHECKING:
    from pdbaudit.fleet.catalogs import Catalogs, Node


@dataclass(frozen=True)
class Selection:
    """Each field lists alternatives, as shell patterns. An empty field selects everything."""

    tags: tuple[str, ...] = ()
    types: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()  # concat files
    nodes: tuple[str, ...] = ()  # at either end of a flow
    environments: tuple[str, ...] = ()  # at either end of a flow
    exporters: tuple[str, ...] = ()
    receivers: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        # Callers of the API may pass a list, or a single string.
        for name in [attribute.name for attribute in fields(self)]:
            object.__setattr__(self, name, as_names(getattr(self, name), name))

    @property
    def narrows_exports(self) -> bool:
        """True if only some kinds of export are selected."""
        return bool(self.tags or self.types or self.targets)

    def selects_type(self, type_: str) -> bool:
        return not self.types or matches_any(type_.lower(), map(code_name, self.types))

    def selects_targets(self, targets: Iterable[str]) -> bool:
        return not self.targets or any(matches_any(target, self.targets) for target in targets)

    def selects_tags(self, tags: Iterable[str]) -> bool:
        patterns = [tag.strip().lower() for tag in self.tags]
        return not patterns or any(matches_any(tag, patterns) for tag in tags)


def is_named(node: "Node", patterns: Iterable[str]) -> bool:
    """Return whether a node's certname or host name matches any of the patterns."""
    lowered = [pattern.strip().lower() for pattern in patterns]
    return matches_any(node.name, lowered) or matches_any(host_name(node.name), lowered)


def require_nodes(nodes: Sequence["Node"], pattern: str) -> list["Node"]:
    """Return the nodes that a name or pattern stands for. Raise unless one has a catalog."""
    named = [node for node in nodes if node.name == pattern]
    if not named:
        named = [node for node in nodes if is_named(node, [pattern])]
    if not named:
        names = [node.name if "." in pattern else host_name(node.name) for node in nodes]
        raise CannotAuditError(f"No node is called '{pattern}'.{did_you_mean(pattern, names)}")
    if all(node.compiled is None for node in named):
        names = [node.name for node in named]
        raise CannotAuditError(f"PuppetDB holds no catalog for {some(names)}.")
    return named


def selected_nodes(nodes: Sequence["Node"], selection: Selection) -> set["Node"]:
    """Return the nodes that match both `selection.nodes` and `selection.environments`."""
    selected = set() if selection.nodes else set(nodes)
    for pattern in selection.nodes:
        selected.update(require_nodes(nodes, pattern))
    if not selection.environments:
        return selected
    known = {node.environment for node in nodes if node.environment}
    refuse_unknown("No node is in the environment", selection.environments, known)
    return {node for node in selected if matches_any(node.environment, selection.environments)}


def refuse_unknown(
    complaint: str, patterns: Iterable[str], known: set[str], normalize: Callable[[str], str] = str
) -> None:
    """Raise if a pattern matches none of the known names, once both are normalized."""
    for pattern in patterns:
        if not any(matches_any(normalize(name), [normalize(pattern)]) for name in known):
            raise CannotAuditError(f"{complaint} '{pattern}'.{did_you_mean(pattern, known)}")


@dataclass(frozen=True)
class Needs:
    """What a command will read, so that a server is asked for no more. A source may return more."""

    selection: Selection = field(default_factory=Selection)  # the exports whose copies are needed
    facts: frozenset[str] | None = frozenset()  # top-level names; None is every fact
    # The classes and defines whose instances are needed, as shell patterns.
    code_names: frozenset[str] = frozenset()
    # More code names, which are needed only if some node exports the type that is their key.
    code_by_type: Mapping[str, frozenset[str]] = field(default_factory=dict)
    node_blocks: bool = False  # which node block each node runs
    fragments: bool = True  # the nodes' own concat files and fragments
    related_resources: bool = False  # local resources that exports collide with or depend on
    file_texts: bool = False  # what nodes write beside exports, in drop-in folders and line edits
    network_facts: bool = False  # of the nodes that export a suspect address
    programs: tuple[Program, ...] = ()  # those that a policy adds, for their drop-in folders
    only_node: str | None = None  # only this node's copies are needed
    with_diffs: bool = False  # the text of concat files will be printed
    everything: bool = False  # all that any command could need, as for a snapshot
    again: bool = False  # this is the second read of one audit, so no earlier answer may be reused

    @property
    def wrapped_files(self) -> bool:
        """True if the text of each File inside an exported define is needed, as by `blame`."""
        return self.everything or self.only_node is not None


class Relationship(NamedTuple):
    """On this node, `resource` has `parameter => named`, as with `require => File['/etc/a']`."""

    certname: str
    resource: Ref
    parameter: str
    named: Ref


class Source(Protocol):
    """Anything that catalogs can be read from: a PuppetDB server, an archive or a snapshot."""

    def read_relationships(self, wanted: Mapping[str, Set[Ref]]) -> set[Relationship] | None:
        """Return the relationships of some resources, given by certname. None: none are stored."""

    def read(self, needs: Needs) -> "Catalogs": ...
