"""A graph as DOT, Mermaid or JSON. A query's arrow is dashed, and a leak's is red and says so."""

import re
from typing import TextIO

from pdbaudit.common.escaping import printable
from pdbaudit.common.wording import count
from pdbaudit.output import as_json
from pdbaudit.views.graph import Edge, Graph

FORMAT_VERSION = 1
_RED = "#c62828"


def _group_label(graph: Graph, name: str) -> list[str]:
    return [name, count(graph.groups[name], "node")]


def _edge_label(edge: Edge) -> list[str]:
    read = " by query" if edge.route.via == "query" else ""
    lines = [f"{edge.route.type}: {edge.flows:,}{read}"]
    if edge.leaked:
        lines.append(f"{edge.leaked:,} leaked: {', '.join(sorted(set(edge.findings.values())))}")
    return lines


def write_dot(stream: TextIO, graph: Graph) -> None:
    def quoted(lines: list[str]) -> str:
        escaped = (re.sub(r'["\\]', r"\\\g<0>", printable(line)) for line in lines)
        return '"{}"'.format("\\n".join(escaped).replace("&", "&amp;"))

    ids = {name: f"n{number}" for number, name in enumerate(graph.groups)}
    stream.write("digraph pdbaudit {\n  rankdir=LR;\n  node [shape=box];\n")
    for name, id_ in ids.items():
        stream.write(f"  {id_} [label={quoted(_group_label(graph, name))}];\n")
    for edge in graph.edges:
        style = [f"label={quoted(_edge_label(edge))}"]
        style += ["style=dashed"] if edge.route.via == "query" else []
        style += [f'color="{_RED}"', f'fontcolor="{_RED}"', "penwidth=2"] if edge.leaked else []
        stream.write(
            f"  {ids[edge.route.source]} -> {ids[edge.route.target]} [{', '.join(style)}];\n"
        )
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
    for edge in graph.edges:
        arrow, label = "-.->" if edge.route.via == "query" else "-->", quoted(_edge_label(edge))
        stream.write(f"  {ids[edge.route.source]} {arrow}|{label}| {ids[edge.route.target]}\n")
    if leaks := [str(number) for number, edge in enumerate(graph.edges) if edge.leaked]:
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
