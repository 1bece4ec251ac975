"""How the nodes' concat files would change."""

from collections import defaultdict
from collections.abc import Iterable
from difflib import unified_diff
from typing import NamedTuple

from pdbaudit.fleet.concat import ConcatFile, Piece
from pdbaudit.fleet.fleet import Fleet


class FileDiff(NamedTuple):
    path: str
    nodes: list[int]  # on all of which it changes alike
    text: str


def file_diffs(before: Fleet, after: Fleet, nodes: Iterable[int]) -> list[FileDiff]:
    alike = defaultdict(list)
    for node in sorted(nodes):
        old, new = _files(before, node), _files(after, node)
        for path in sorted({*old, *new}):
            if old.get(path) != new.get(path):
                alike[path, old.get(path, ""), new.get(path, "")].append(node)
    same_diff: dict[tuple[str, str], list[int]] = defaultdict(list)
    for (path, old_text, new_text), found in alike.items():
        same_diff[path, _diff(path, old_text, new_text)] += found
    return [FileDiff(path, sorted(found), text) for (path, text), found in same_diff.items()]


def _files(fleet: Fleet, node: int) -> dict[str, str]:
    pieces = fleet.concats.pieces(node)
    return {
        file.path: "".join(_text(file, piece) for piece in file.assemble(pieces))
        for file in fleet.concats.files(node)
        if file.present
    }


def _text(file: ConcatFile, piece: Piece) -> str:
    text = file.text_of(piece.fragment)
    return f"<unknown text of '{piece.fragment.name}'>\n" if text is None else text


def _diff(path: str, old: str, new: str) -> str:
    def lines(text: str) -> list[str]:
        *whole, rest = text.split("\n")
        last = [f"{rest}\n\\ No newline at end of file\n"] if rest else []
        return [*(line + "\n" for line in whole), *last]

    return "".join(unified_diff(lines(old), lines(new), path, path))
