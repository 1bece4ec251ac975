"""Families: the exports of one type, for one target, from one declaration."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pdbaudit.model.catalogs import Export, Node
from pdbaudit.puppet.names import host_name, short_path
from pdbaudit.puppet.resources import FRAGMENTS


@dataclass(frozen=True)
class Family:
    type: str
    declared_in: str  # the class, define or node block; without edges, the manifest
    target: str
    at: str  # the short path and line
    exports: range  # positions in Fleet.exports

    def __str__(self) -> str:
        noun = "fragments" if self.type in FRAGMENTS else f"{self.type} exports"
        return f"{noun} of {self.declared_in}"

    @property
    def heading(self) -> str:
        """Its name at the start of a sentence."""
        return str(self)[0].upper() + str(self)[1:]

    @property
    def key(self) -> tuple[str, str, str]:
        """Its name, which survives moved lines and added hosts."""
        return self.type, self.declared_in, self.target


def target_of(export: Export) -> str:
    return str(export.parameters.get("target", "")) if export.type in FRAGMENTS else ""


def sort_into_families(
    exports: Iterable[Export], nodes: Sequence[Node]
) -> tuple[list[Export], list[Family]]:
    """The exports in a stable order in which each family stands together, and the families."""
    by_code: dict[tuple[str, str, str, str], list[Export]] = defaultdict(list)
    for export in exports:
        path = short_path(export.file or "", nodes[export.node].environment)
        code = export.containers[0] if export.containers else path
        by_code[export.type, code, target_of(export), path].append(export)
    ordered: list[Export] = []
    families = []
    for (type_, code, target, path), members in sorted(by_code.items()):
        for line, siblings in _declarations(members, nodes).items():
            span = range(len(ordered), len(ordered) + len(siblings))
            families.append(Family(type_, code, target, f"{path}:{line}" if line else path, span))
            ordered += sorted(siblings, key=lambda export: (export.title, export.node))
    return ordered, families


def _declarations(exports: list[Export], nodes: Sequence[Node]) -> dict[int, list[Export]]:
    """Exports by line. One declaration may stand on another line in another environment."""
    by_line: dict[int, list[Export]] = defaultdict(list)
    for export in exports:
        by_line[export.line or 0].append(export)
    if len(by_line) == 1:
        return by_line

    def environments(members: list[Export]) -> set[str | None]:
        return {nodes[export.node].environment for export in members}

    def shapes(members: list[Export]) -> set[str]:
        return {_title_shape(export.title, nodes[export.node].name) for export in members}

    merged: dict[int, list[Export]] = {}
    for line, members in sorted(by_line.items()):
        for earlier in merged.values():
            apart = environments(earlier).isdisjoint(environments(members))
            if apart and shapes(earlier) & shapes(members):
                earlier += members
                break
        else:
            merged[line] = members
    return merged


def title_mark(family: Family, exports: Sequence[Export], nodes: Sequence[Node]) -> str:
    """Tells apart declarations in one class by the form of their titles, not by their lines."""
    members = (exports[each] for each in family.exports)
    shapes = Counter(_title_shape(each.title, nodes[each.node].name) for each in members)
    usual = min(shapes, key=lambda shape: (-shapes[shape], shape))
    return hashlib.sha256(usual.encode(errors="backslashreplace")).hexdigest()[:4]


def _title_shape(title: str, certname: str) -> str:
    return re.sub(r"\d+", "0", title.replace(certname, "*").replace(host_name(certname), "*"))
