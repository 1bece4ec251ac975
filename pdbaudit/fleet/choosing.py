"""A selection applied to a fleet. A value that matches nothing is refused, not passed as clean."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.patterns import matches_any
from pdbaudit.common.wording import did_you_mean, some
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.catalogs import Export, Node
from pdbaudit.model.codes import NONE, Mask
from pdbaudit.model.flows import Flows
from pdbaudit.model.selection import Selection
from pdbaudit.puppet.names import host_name
from pdbaudit.puppet.resources import Resource


def mask_of(values: Iterable[bool]) -> Mask:
    """A mask to index by code, with False for NONE."""
    return np.array([*values, False], np.bool_)


def nodes_named(nodes: Sequence[Node], patterns: Iterable[str]) -> Mask:
    """The nodes whose certname or host name matches a pattern."""
    wanted = [pattern.strip().lower() for pattern in patterns]
    return mask_of(
        matches_any(node.name, wanted) or matches_any(host_name(node.name), wanted)
        for node in nodes
    )


def require_nodes(nodes: Sequence[Node], pattern: str) -> list[int]:
    """The codes of the nodes that a name or pattern stands for: at least one, with a catalog."""
    exact = [code for code, node in enumerate(nodes) if node.name == pattern]
    found = exact or np.flatnonzero(nodes_named(nodes, [pattern])).tolist()
    if not found:
        names = [node.name if "." in pattern else host_name(node.name) for node in nodes]
        raise CannotAuditError(f"No node is called '{pattern}'.{did_you_mean(pattern, names)}")
    if all(nodes[code].compiled is None for code in found):
        names = [nodes[code].name for code in found]
        raise CannotAuditError(f"PuppetDB holds no catalog for {some(names)}.")
    return found


def tag_test(selection: Selection, exports: Iterable[Export]) -> Callable[[frozenset[str]], bool]:
    """`selection.takes_tags` for these exports, with each distinct tag matched only once."""
    if not selection.tags:
        return lambda tags: True
    known = set().union(*(export.tags for export in exports))
    wanted = {tag for tag in known if selection.takes_tags([tag])}
    return lambda tags: not wanted.isdisjoint(tags)


class Chosen:
    def __init__(self, fleet: Fleet, selection: Selection) -> None:
        self._fleet, self.selection = fleet, selection
        takes_tags = tag_test(selection, fleet.exports)
        self.exports = mask_of(
            selection.takes_type(export.type)
            and takes_tags(export.tags)
            and (not selection.targets or selection.takes_targets(fleet.concats.targets(code)))
            for code, export in enumerate(fleet.exports)
        )
        self._check_exports()
        self._ends: list[Mask] = []
        if selection.nodes:
            named = {code for name in selection.nodes for code in require_nodes(fleet.nodes, name)}
            self._ends.append(mask_of(code in named for code in range(len(fleet.nodes))))
        if selection.environments:
            known = {node.environment for node in fleet.nodes if node.environment}
            for name in selection.environments:
                if not any(matches_any(each, [name]) for each in known):
                    hint = did_you_mean(name, known)
                    raise CannotAuditError(f"No node is in the environment '{name}'.{hint}")
            wanted = selection.environments
            self._ends.append(mask_of(matches_any(n.environment, wanted) for n in fleet.nodes))

    def _check_exports(self) -> None:
        fleet, selection = self._fleet, self.selection
        types = {export.type for export in fleet.exports}
        _refuse_unknown("type", selection.types, types, lambda v: Selection(types=(v,)).takes_type)
        if selection.tags:
            tags = {tag for export in fleet.exports for tag in export.tags}
            _refuse_unknown("tag", selection.tags, tags, lambda v: _like(v.strip().lower()))
        if selection.targets:
            targets = {t for code in range(len(fleet.exports)) for t in fleet.concats.targets(code)}
            _refuse_unknown("target", selection.targets, targets, _like)
        if selection.narrows_exports and not self.exports.any():
            raise CannotAuditError("No export matches all of --type, --tag and --target together.")

    def rows(self, rows: Flows) -> Flows:
        """The rows whose export, and one of whose ends, are chosen."""
        if self.selection.narrows_exports:
            kept = self.exports[rows.export]
            for row in np.flatnonzero((rows.export == NONE) & (rows.copy != NONE)).tolist():
                kept[row] = self._takes_copy(int(rows.copy[row]))
            rows = rows[kept]
        return self.by_ends(rows)

    def by_ends(self, rows: Flows) -> Flows:
        for nodes in self._ends:
            rows = rows[nodes[self._fleet.exporter][rows.export] | nodes[rows.receiver]]
        return rows

    def takes_node(self, node: int) -> bool:
        return all(nodes[node] for nodes in self._ends)

    def _takes_copy(self, copy: int) -> bool:
        fleet = self._fleet
        if candidates := fleet.candidates[copy]:
            return bool(self.exports[candidates].any())
        held: Resource = fleet.resources[copy]
        span = fleet.of_type(held.type)
        return (
            bool(self.exports[span.start : span.stop].any())
            and self.selection.takes_tags(held.explicit_tags)
            and self.selection.takes_targets(fleet.concats.names_of([held]))
        )

    def flows(self) -> Flows:
        """The chosen copies, traced or not."""
        parts = [self.rows(self._fleet.flows), self.rows(self._fleet.untraced)]
        return Flows.joined([part for part in parts if part])

    def listed_exports(self) -> list[int]:
        """The chosen exports of active nodes that start or end on a chosen node."""
        fleet = self._fleet
        chosen = [export for export in fleet.active_exports() if self.exports[export]]
        if not self._ends:
            return chosen
        reaching = set(np.unique(self.by_ends(fleet.flows).export).tolist())
        return [e for e in chosen if e in reaching or self.takes_node(fleet.exports[e].node)]


def _like(pattern: str) -> Callable[[str], bool]:
    return lambda name: matches_any(name, [pattern])


def _refuse_unknown(
    kind: str,
    wanted: Iterable[str],
    known: set[str],
    test_for: Callable[[str], Callable[[str], bool]],
) -> None:
    for value in wanted:
        if not any(map(test_for(value), known)):
            raise CannotAuditError(
                f"No export has the {kind} '{value}'.{did_you_mean(value, known)}"
            )
