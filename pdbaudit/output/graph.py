"""`pdbaudit graph`: who shares what with whom, written as DOT, Mermaid or JSON.

Nodes are put into groups by a fact, by environment, or by the class that exports or collects.
An edge counts the flows of one resource type from one group to another, and how many are leaks.
In a drawing, what puppetdb_query reads has a dashed arrow, and a leak has a red one.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

from pdbaudit.audit.result import Audit
from pdbaudit.checks import DRAWN_CHECKS
from pdbaudit.checks.shared.crossings import Sides
from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.escaping import printable
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import count
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.columns import Column
from pdbaudit.fleet.exports import Export, NodeRow
from pdbaudit.fleet.flows import Flows, is_present
from pdbaudit.fleet.queries import ReturnedRow
from pdbaudit.output.frames import count_by, frame_of
from pdbaudit.output.writer import Listing, write_json
from pdbaudit.puppet.resources import hide_regex_node_titles

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
ROLE, ENVIRONMENT, CLASS = "role", "environment", "class"  # any other --by names a fact
ROLE_FACTS = ("trusted.extensions.pp_role", "role")
_EDGE_KEY = ["source", "target", "type", "via"]
_UNKNOWN = "(unknown)"
_RED = "#c62828"


@dataclass
class Edge:
    """An Edge stands for the flows of one type from one group to another."""

    source: str
    target: str
    type: str
    via: str  # "collector" or "query"
    flows: int = 0
    leaked: int = 0
    findings: dict[str, str] = field(default_factory=dict)  # the check of each leak, by its id
    files: list[str] = field(default_factory=list)  # the targets, if the type is a fragment

    @property
    def way(self) -> tuple[str, str, str, str]:
        """The fields that two edges must share to be joined."""
        return self.source, self.target, self.type, self.via


@dataclass(frozen=True)
class Graph:
    by: str  # what the nodes are grouped by
    groups: dict[str, int]  # how many nodes of each group send or receive something
    edges_by_file: list[Edge]  # the fragments of each file have an edge of their own

    def edges(self, apart_by: Callable[[Edge], Hashable] = lambda edge: None) -> list[Edge]:
        """Return one edge for all the files of a type, or one for each value of `apart_by`."""
        joined = []
        for parts in grouped(self.edges_by_file, lambda e: (e.way, apart_by(e))).values():
            edge = Edge(*parts[0].way)
            for part in parts:
                edge.flows += part.flows
                edge.leaked += part.leaked
                edge.findings |= part.findings
                edge.files += part.files
            joined.append(edge)
        return joined


def facts_for(by: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the facts to load for this grouping: those that must exist, and those that may."""
    if by in ("", ROLE):
        return (), ROLE_FACTS
    if by in (CLASS, ENVIRONMENT):
        return (), ()
    return (by,), ()


def role_fact(nodes: Sequence[Node]) -> str | None:
    """Return the one of ROLE_FACTS that most nodes have, or None if no node has any."""
    sizes = Counter[str]()
    for fact in ROLE_FACTS:
        sizes[fact] = len([node for node in nodes if node.fact(fact) is not None])
    return sizes.most_common(1)[0][0] if sizes.total() else None


def build_graph(audit: Audit, by: str, via: str = "all") -> Graph:
    """Return the graph of the audit's selected flows, with its edges in order of their groups."""
    if by == ROLE:
        by = role_fact(audit.fleet.nodes) or ""
        if not by:
            facts = " or ".join(repr(fact) for fact in ROLE_FACTS)
            raise CannotAuditError(f"No node has the fact {facts}.")
    frame = _flow_frame(audit.selected.flows(via).where(export=is_present), by)
    edges: dict[tuple[str, ...], Edge] = {}
    for (*way, file), number in count_by(frame, *_EDGE_KEY, "file").items():
        edge = edges[*way, file] = Edge(*way)
        edge.flows, edge.files = number, [file] if file else []
    _mark_leaks(edges, audit, by, via)

    members = {*count_by(frame, "source", "exporter"), *count_by(frame, "target", "receiver")}
    sizes = Counter(group for group, _ in members)
    return Graph(by, dict(sorted(sizes.items())), [edges[key] for key in sorted(edges)])


def _mark_leaks(edges: dict[tuple[str, ...], Edge], audit: Audit, by: str, via: str) -> None:
    """Record on each edge the errors and warnings about its flows, and how many flows leak."""
    leaks, findings = [], []
    for finding in audit.findings:
        for occurrence in finding.occurrences:
            if finding.check in DRAWN_CHECKS and occurrence.severity != "info":
                rows = occurrence.rows.where(receiver=is_present)
                leaks.append(rows.where(collected_at=lambda at: via in ("all", at.via)))
                findings.append(Column.repeated(finding, len(leaks[-1])))
    if not leaks:
        return
    flows = Flows.joined(leaks)
    frame = _flow_frame(flows, by, finding=Column.joined(findings))
    for *key, finding in count_by(frame, *_EDGE_KEY, "file", "finding"):
        edges[tuple(key)].findings[finding.id] = finding.check
    # A flow that two findings share is one leaked flow.
    distinct = _flow_frame(flows.each_once(), by)
    for edge_key, number in count_by(distinct, *_EDGE_KEY, "file").items():
        edges[edge_key].leaked = number


def _flow_frame(flows: Flows, by: str, **more_columns: Column[Any]) -> "pd.DataFrame":
    """Return a row for each flow, with the groups and the nodes at its two ends."""
    if by == CLASS:
        asked_for: Column[tuple[str, ...]] = flows.copy.mapped(
            lambda copy: copy.classes if isinstance(copy, ReturnedRow) else (), missing=()
        )
        sources = flows.export.combined(asked_for, _sending_class).mapped(hide_regex_node_titles)
        targets = flows.collected_at.mapped(
            lambda at: hide_regex_node_titles(at.code_name) or _UNKNOWN
        )
    else:
        sides = Sides(lambda node: node.environment if by == ENVIRONMENT else node.fact(by))
        sources = flows.exporter.mapped(lambda node: sides.of(node) or _UNKNOWN)
        targets = flows.receiver.mapped(lambda node: sides.of(node) or _UNKNOWN)
    return frame_of(
        source=sources,
        target=targets,
        type=flows.export.mapped(lambda export: export.type),
        via=flows.collected_at.mapped(lambda at: at.via),
        file=flows.export.mapped(lambda export: export.family.target),
        exporter=flows.exporter.mapped(lambda node: node.name),
        receiver=flows.receiver.mapped(lambda node: node.name),
        **more_columns,
    )


def _sending_class(export: Export, asked_for: tuple[str, ...]) -> str:
    """Return the class that sends an export.

    A query's row about a node has no such class. It gets the first class that the query asks for.
    """
    if isinstance(export, NodeRow):
        return asked_for[0] if asked_for else "(any class)"
    # The outermost class counts, since a module's define exports for whoever calls it.
    return export.containers[-1] if export.containers else _UNKNOWN


def write_graph(stream: TextIO, graph: Graph, output_format: str) -> None:
    if output_format == "json":
        rows = (vars(edge) | {"findings": sorted(edge.findings)} for edge in graph.edges())
        document = {
            "format_version": FORMAT_VERSION,
            "by": graph.by,
            "groups": [{"name": name, "nodes": nodes} for name, nodes in graph.groups.items()],
            "edges": Listing([*_EDGE_KEY, "flows", "leaked", "findings"], rows),
        }
        write_json(stream, document)
        return
    lines = _dot_lines(graph) if output_format == "dot" else _mermaid_lines(graph)
    stream.writelines(f"{line}\n" for line in lines)


class _Arrow(NamedTuple):
    """An _Arrow stands for the edges that agree in these fields, whatever their types."""

    source: str  # the id of a box
    target: str
    is_query: bool
    is_leak: bool


def _boxes_and_arrows(graph: Graph) -> tuple[dict[str, list[str]], dict[_Arrow, list[str]]]:
    """Return the label of each box, by the box's id, and of each arrow. A label is some lines."""
    ids = {name: f"n{number}" for number, name in enumerate(graph.groups)}
    boxes = {ids[name]: [name, count(nodes, "node")] for name, nodes in graph.groups.items()}
    arrows: dict[_Arrow, list[str]] = {}
    for edge in graph.edges():
        arrow = _Arrow(ids[edge.source], ids[edge.target], edge.via == "query", edge.leaked > 0)
        label = arrows.setdefault(arrow, [])
        label.append(f"{edge.type}: {edge.flows:,}{' by query' if arrow.is_query else ''}")
        if edge.leaked:
            checks = ", ".join(sorted(set(edge.findings.values())))
            label.append(f"{edge.leaked:,} leaked: {checks}")
    return boxes, arrows


def _dot_lines(graph: Graph) -> Iterator[str]:
    boxes, arrows = _boxes_and_arrows(graph)
    yield "digraph pdbaudit {\n  rankdir=LR;\n  node [shape=box];"
    for box, label in boxes.items():
        yield f"  {box} [label={_quote_for_dot(label)}];"
    for arrow, label in arrows.items():
        attributes = [f"label={_quote_for_dot(label)}"]
        if arrow.is_query:
            attributes.append("style=dashed")
        if arrow.is_leak:
            attributes += [f'color="{_RED}"', f'fontcolor="{_RED}"', "penwidth=2"]
        yield f"  {arrow.source} -> {arrow.target} [{', '.join(attributes)}];"
    yield "}"


def _quote_for_dot(label: list[str]) -> str:
    escaped = [re.sub(r'["\\]', r"\\\g<0>", printable(line)) for line in label]
    return '"' + "\\n".join(escaped).replace("&", "&amp;") + '"'


def _mermaid_lines(graph: Graph) -> Iterator[str]:
    boxes, arrows = _boxes_and_arrows(graph)
    yield "flowchart LR"
    for box, label in boxes.items():
        yield f"  {box}[{_quote_for_mermaid(label)}]"
    for arrow, label in arrows.items():
        line = "-.->" if arrow.is_query else "-->"
        yield f"  {arrow.source} {line}|{_quote_for_mermaid(label)}| {arrow.target}"
    if leaks := [str(number) for number, arrow in enumerate(arrows) if arrow.is_leak]:
        yield f"  linkStyle {','.join(leaks)} stroke:{_RED},stroke-width:2px"


def _quote_for_mermaid(label: list[str]) -> str:
    """Return the label in quotes, with a numbered entity for whatever could be markup."""
    escaped = []
    for line in label:
        escaped.append(re.sub(r"[^\w ,.:/()-]", lambda char: f"#{ord(char[0])};", printable(line)))
    return '"' + "<br>".join(escaped) + '"'
