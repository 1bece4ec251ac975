"""How the nodes' concat files would change."""

from collections import defaultdict
from collections.abc import Collection
from difflib import unified_diff
from functools import cache
from typing import NamedTuple

from pdbaudit.common.escaping import printable
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.concats import Piece
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.puppet.concat import ConcatFile


class FileDiff(NamedTuple):
    path: str
    nodes: list[Node]  # on all of which it changes alike
    text: str


def file_diffs(before: Fleet, after: Fleet, certnames: Collection[str]) -> list[FileDiff]:
    diff, alike = cache(_diff), defaultdict(list)
    namesakes = {node.name: node for node in after.nodes}
    for node in before.nodes:
        if node.name not in certnames:
            continue
        old, new = _files(before, node), _files(after, namesakes[node.name])
        for path in sorted({*old, *new}):
            if old.get(path) != new.get(path):
                alike[path, diff(path, old.get(path), new.get(path))].append(node)
    return [FileDiff(path, found, text) for (path, text), found in alike.items()]


def _files(fleet: Fleet, node: Node) -> dict[str, str]:
    texts = {}
    for file, pieces in fleet.concats.assembled(node).items():
        if file.present and not file.is_removed_with(piece.fragment for piece in pieces):
            texts[file.path] = "".join(_text(file, piece) for piece in pieces)
    return texts


def _text(file: ConcatFile, piece: Piece) -> str:
    text = file.text_of(piece.fragment)
    return f"<unknown text of '{piece.fragment.name}'>\n" if text is None else text


def _diff(path: str, old: str | None, new: str | None) -> str:
    """None is no file at all."""

    def lines(text: str) -> list[str]:
        *whole, rest = text.split("\n")
        last = [f"{rest}\n\\ No newline at end of file\n"] if rest else []
        return [*(line + "\n" for line in whole), *last]

    old_name, new_name = ("/dev/null" if text is None else printable(path) for text in (old, new))
    return "".join(unified_diff(lines(old or ""), lines(new or ""), old_name, new_name))
