"""The sections of a concat file, where each instance of a define writes one and collects into it.

An instance's own fragments are known by their titles: one declaration makes them all, and they
each holds the name of its instance.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations_with_replacement, islice, product
from typing import NamedTuple

from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.concats import Piece
from pdbaudit.fleet.exports import Export
from pdbaudit.puppet.resources import Resource, strings

_MOST_WORDS = 16
_COMMENT = ("#", ";", "//", "--", "!", "<!--")
_OPENER = re.compile(r"\[[^\]]+\]|<[^/].*[^/]>|.*[:{(\[]")
_CLOSER = re.compile(r"([})\]][;,]?|</.*>|end\w*)", re.IGNORECASE)


class Stray(NamedTuple):
    piece: Piece
    section: str  # that it belongs to
    header: Piece  # of that section
    lands_in: str
    follows: Piece  # the header of that one
    guess: str  # why it may be meant for that one, or ""


def section_names(local: Sequence[Piece], names: Collection[str]) -> dict[Resource, str]:
    """The section of each local fragment that has one, given the names of some sections."""

    def known(cores: list[str]) -> int:
        return sum(core in names for core in cores)

    sections: dict[Resource, str] = {}
    for alike in grouped(local, lambda piece: piece.resource.at).values():
        titles = [piece.resource.title for piece in alike]
        if len(titles) > 1:
            cores = max([[], *_cores(titles), _names_within(titles, names)], key=known)
            sections.update(zip((piece.resource for piece in alike), cores, strict=False))
    return sections


def _cores(titles: list[str]) -> Iterator[list[str]]:
    """Each way to cut from the titles what they share at both ends."""
    for start, end in product(_cuts(titles), _cuts([title[::-1] for title in titles])):
        yield [title[start : len(title) - end] for title in titles]


def _names_within(titles: list[str], names: Collection[str]) -> list[str]:
    """For titles that differ in more: the longest name in each, if each has its own."""
    found = []
    for title in titles:
        words = list(islice(re.finditer(r"[^\W_]+", title), _MOST_WORDS))
        pairs = combinations_with_replacement(words, 2)
        phrases = [title[first.start() : last.end()] for first, last in pairs]
        if not (within := [phrase for phrase in phrases if phrase in names]):
            return []
        found.append(max(within, key=len))
    return found if len(set(found)) == len(found) else []


def _cuts(titles: list[str]) -> list[int]:
    """The lengths of the beginnings that all share, and that end between words."""
    cuts = [0]
    for length, (first, last) in enumerate(zip(min(titles), max(titles), strict=False), 1):
        if first != last:
            break
        if not first.isalnum():
            cuts.append(length)
    return cuts


def strays(
    pieces: Sequence[Piece], sections: Mapping[Resource, str], members: Mapping[Export, str]
) -> Iterator[Stray]:
    """The members that stand in another section than their own. The pieces are one file's."""
    headers: dict[str, Piece] = {}
    placed: list[tuple[Piece, str, Piece]] = []
    header: Piece | None = None
    is_open = has_sections = has_member_in_place = False
    closed: set[Resource] = set()
    for piece in pieces:
        if (name := sections.get(piece.resource)) is not None:
            headers.setdefault(name, piece)
            if header is None or sections[header.resource] != name:
                # Members between their own header and the next show how the file is laid out.
                has_sections |= has_member_in_place
                header = piece
            elif _opens(piece) or not _lines(header):
                header = piece
            is_open = not _closes(piece)
        elif piece.export in members and header:
            assert piece.export
            if members[piece.export] == sections[header.resource]:
                has_member_in_place = True
            else:
                placed.append((piece, members[piece.export], header))
                closed.update(() if is_open else [piece.resource])
        elif piece.export is None and not piece.foreign and _opens(piece):
            header = None

    for piece, own, follows in placed:
        lands_in = sections[follows.resource]
        if own not in headers or _stands_alone(piece, follows):
            continue
        is_inside = piece.resource not in closed and (_opens(follows) or _nests(piece, follows))
        # Under a comment, a line means what it does anywhere.
        if is_inside or (has_sections and (follows.fragment.text is None or _lines(follows))):
            guess = (
                f"its parameters or tags name {lands_in}" if _chose(piece, lands_in, own) else ""
            )
            yield Stray(piece, own, headers[own], lands_in, follows, guess)


def _lines(piece: Piece) -> list[str]:
    """Without blank lines and comments."""
    lines = []
    for line in (piece.fragment.text or "").splitlines():
        if line.strip() and not line.lstrip().startswith(_COMMENT):
            lines.append(line.rstrip())
    return lines


def _opens(piece: Piece) -> bool:
    """Whether it starts a section or block, and leaves that open."""
    return not _closes(piece) and any(_OPENER.fullmatch(line.strip()) for line in _lines(piece))


def _closes(piece: Piece) -> bool:
    lines = _lines(piece)
    if not lines or not _CLOSER.fullmatch(lines[-1].strip()):
        return False
    # It may close an inner block only.
    return _indent(lines[-1]) <= _indent(lines[0])


def _nests(piece: Piece, header: Piece) -> bool:
    inner, outer = _lines(piece), _lines(header)
    return bool(inner and outer) and _indent(inner[0]) > _indent(outer[0])


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _stands_alone(piece: Piece, header: Piece) -> bool:
    """Whether it starts a section of its own in an INI file."""
    lines = _lines(piece)[:1] + _lines(header)[:1]
    return len(lines) == 2 and all(line.startswith("[") and line.endswith("]") for line in lines)


def _chose(piece: Piece, lands_in: str, own: str) -> bool:
    """Of several collectors that match, the first takes it, whichever section it asks for."""
    assert piece.export
    values = strings(list(piece.export.parameters.values()))
    tags = piece.export.explicit_tags

    def asks_for(name: str) -> bool:
        word = re.compile(rf"(?<![a-z0-9]){re.escape(name.lower())}(?![a-z0-9])")
        return name in values or any(map(word.search, tags))

    return asks_for(lands_in) and (own in lands_in or not asks_for(own))
