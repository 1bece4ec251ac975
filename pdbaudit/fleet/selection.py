"""Which exports and nodes a command reports on. It never narrows the evidence."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

from pdbaudit.common.arguments import as_names
from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.patterns import matches_any
from pdbaudit.common.wording import did_you_mean, some
from pdbaudit.puppet.names import code_name, host_name

if TYPE_CHECKING:
    from pdbaudit.fleet.catalogs import Node


@dataclass(frozen=True)
class Selection:
    """Each field lists alternatives, as shell patterns. An empty one selects everything."""

    tags: tuple[str, ...] = ()
    types: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    environments: tuple[str, ...] = ()
    exporters: tuple[str, ...] = ()
    receivers: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in (each.name for each in fields(self)):
            object.__setattr__(self, name, as_names(getattr(self, name), name))

    @property
    def narrows_exports(self) -> bool:
        return bool(self.tags or self.types or self.targets)

    def selects_type(self, type_: str) -> bool:
        return not self.types or matches_any(type_.lower(), map(code_name, self.types))

    def selects_tags(self, tags: Iterable[str]) -> bool:
        wanted = [tag.strip().lower() for tag in self.tags]
        return not wanted or any(matches_any(tag, wanted) for tag in tags)

    def tag_test(self, tag_sets: Iterable[frozenset[str]]) -> Callable[[frozenset[str]], bool]:
        """`selects_tags` for these sets of tags, with each distinct tag matched only once."""
        if not self.tags:
            return lambda tags: True
        wanted = {tag for tag in set().union(*tag_sets) if self.selects_tags([tag])}
        return lambda tags: not wanted.isdisjoint(tags)

    def selects_targets(self, targets: Iterable[str]) -> bool:
        return not self.targets or any(matches_any(target, self.targets) for target in targets)


def is_named(node: "Node", patterns: Iterable[str]) -> bool:
    """Whether its certname or its host name matches a pattern."""
    wanted = [pattern.strip().lower() for pattern in patterns]
    return matches_any(node.name, wanted) or matches_any(host_name(node.name), wanted)


def require_nodes(nodes: Sequence["Node"], pattern: str) -> list["Node"]:
    """The nodes that a name or pattern stands for: at least one, with a catalog."""
    exact = [node for node in nodes if node.name == pattern]
    found = exact or [node for node in nodes if is_named(node, [pattern])]
    if not found:
        names = [node.name if "." in pattern else host_name(node.name) for node in nodes]
        raise CannotAuditError(f"No node is called '{pattern}'.{did_you_mean(pattern, names)}")
    if all(node.compiled is None for node in found):
        names = [node.name for node in found]
        raise CannotAuditError(f"PuppetDB holds no catalog for {some(names)}.")
    return found


def selected_nodes(nodes: Sequence["Node"], selection: Selection) -> set["Node"]:
    """A name that matches nothing is refused, not passed as clean."""
    selected = set(nodes)
    if selection.nodes:
        selected = set().union(*(require_nodes(nodes, name) for name in selection.nodes))
    known = {node.environment for node in nodes if node.environment}
    refuse_unknown("No node is in the environment", selection.environments, known)
    if selection.environments:
        return {node for node in selected if matches_any(node.environment, selection.environments)}
    return selected


def refuse_unknown(
    complaint: str, patterns: Iterable[str], known: set[str], spelled: Callable[[str], str] = str
) -> None:
    """Raise if a pattern matches none of the known names, once both are `spelled` alike."""
    for pattern in patterns:
        if not any(matches_any(spelled(name), [spelled(pattern)]) for name in known):
            raise CannotAuditError(f"{complaint} '{pattern}'.{did_you_mean(pattern, known)}")
