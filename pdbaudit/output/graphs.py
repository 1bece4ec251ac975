"""A graph as DOT, Mermaid or JSON. A query's arrow is dashed, and a leak's is red and says so."""

import re
from collections import defaultdict
from typing import NamedTuple, TextIO

from pdbaudit.common.escaping import printable
from pdbaudit.common.wording import count
from pdbaudit.output import as_json
from pdbaudit.output.graph import Graph

FORMAT_VERSION = 1
_RED = "#c62828"


def _group_label(graph: Graph, name: str) -> list[str]:
    return [name, count(graph.groups[name], "node")]


class _Arrow(NamedTuple):
    source: str
    target: str
    is_query: bool
    is_leak: bool


def _arrows(graph: Graph) -> dict[_Arrow, list[str]]:
    """Each arrow's label. Types that go the same way share one, or a site would be a tangle."""
    labels: dict[_Arrow, list[str]] = defaultdict(list)
    for edge in graph.edges:
        route = edge.route
        arrow = _Arrow(route.source, route.target, route.via == "query", bool(edge.leaked))
        labels[arrow].append(f"{route.type}: {edge.flows:,}{' by query' if arrow.is_query else ''}")
        if edge.leaked:
            checks = ", ".join(sorted(set(edge.findings.values())))
            labels[arrow].append(f"{edge.leaked:,} leaked: {checks}")
    return labels


def write_dot(stream: TextIO, graph: Graph) -> None:
    def quoted(lines: list[str]) -> str:
        escaped = (re.sub(r'["\\]', r"\\\g<0>", printable(line)) for line in lines)
        return '"{}"'.format("\\n".join(escaped).replace("&", "&amp;"))

    ids = {name: f"n{number}" for number, name in enumerate(graph.groups)}
    stream.write("digraph pdbaudit {\n  rankdir=LR;\n  node [shape=box];\n")
    for name, id_ in ids.items():
        stream.write(f"  {id_} [label={quoted(_group_label(graph, name))}];\n")
    for arrow, label in _arrows(graph).items():
        style = [f"label={quoted(label)}"]
        style += ["style=dashed"] if arrow.is_query else []
        style += [f'color="{_RED}"', f'fontcolor="{_RED}"', "penwidth=2"] if arrow.is_leak else []
        stream.write(f"  {ids[arrow.source]} -> {ids[arrow.target]} [{', '.join(style)}];\n")
    stream.write("}\n")


def write_mermaid(stream: TextIO, graph: Graph) -> None:
    def quoted(lines: list[str]) -> str:
        """Whatever could be markup becomes a numbered entity."""
        escaped = (
            re.sub(r"[^\w ,.:/()-]", lambda m: f"#{ord(m[0])};", printable(x)) for x in lines
        )
        return '"{}"'.format("<br>".join(escaped))

    ids = {name: f"n{number}" for number, name in enumerate(graph.groups)}
    stream.write("flowchart LR\n")
    for name, id_ in ids.items():
        stream.write(f"  {id_}[{quoted(_group_label(graph, name))}]\n")
    arrows = _arrows(graph)
    for arrow, label in arrows.items():
        line = "-.->" if arrow.is_query else "-->"
        stream.write(f"  {ids[arrow.source]} {line}|{quoted(label)}| {ids[arrow.target]}\n")
    if leaks := [str(number) for number, arrow in enumerate(arrows) if arrow.is_leak]:
        stream.write(f"  linkStyle {','.join(leaks)} stroke:{_RED},stroke-width:2px\n")


def write_json(stream: TextIO, graph: Graph) -> None:
    groups = [{"name": name, "nodes": nodes} for name, nodes in graph.groups.items()]
    head = {"format_version": FORMAT_VERSION, "by": graph.by, "groups": groups}
    records = []
    for edge in graph.edges:
        counts = {"flows": edge.flows, "leaked": edge.leaked, "findings": sorted(edge.findings)}
        records.append(edge.route._asdict() | counts)
    as_json.write_head(stream, head, "edges")
    as_json.write_array(stream, map(as_json.dumps, records), indent="  ")
    stream.write("}\n")


WRITERS = {"dot": write_dot, "mermaid": write_mermaid, "json": write_json}
