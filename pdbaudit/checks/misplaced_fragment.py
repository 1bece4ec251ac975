"""A collected fragment sorts into the wrong section or block of its file.

Severity: warning. It is info if the export names the section where it lands.

## Evidence

Each instance of a define writes a header into one concat file, and collects
the fragments that are to follow it. A fragment that one instance collected
sorts after another instance's header, so the program reads it as part of that
section. Both order strings are shown. As a rule one name begins with the
other: `20-shop-willow` sorts after `20-shop-admin-00`.

The file must have sections: the header opens a block, or the fragment is
indented below it, or other fragments stand between their own header and the
next. A header that is only a comment opens nothing.

Or the node's own fragments open and close a block in braces, with nothing in
it, and an indented fragment that it collects sorts outside all braces. By
default orders are compared as text, so `'5'` comes after `'30'`.

## Before

    order => "20-${pool}-00"          # the header
    order => "20-${pool}-${title}"    # a member

## After

Rename one of the two. Or, where the orders are yours to change, end the name
with a mark that sorts before anything in a name:

    order => "20-${pool} 0"
    order => "20-${pool} 1 ${title}"

## What it cannot see

- A header whose title holds neither its instance's title nor a parameter.
- A node's own export.
- A fragment that no node has collected yet.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import combinations_with_replacement, islice, pairwise, product
from typing import NamedTuple

from pdbaudit.checks.contract import Check, CheckInputs, Results, lowered
from pdbaudit.checks.findings import Occurrence
from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.concats import Piece
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import CollectedAt, Flow, Flows
from pdbaudit.puppet.concat import ConcatFile
from pdbaudit.puppet.resources import SCAFFOLDING, Ref, Resource, strings

# A section is the part of a file that belongs to one instance of the collecting define. The
# instance's own fragments are recognised by their titles, which hold the section's name.

_MAX_TITLE_WORDS = 16  # Every run of a title's words is tried as a name, which costs their square.
_COMMENT_STARTS = ("#", ";", "//", "--", "!", "<!--")
_OPENING_LINE = re.compile(r"\[[^\]]+\]|<[^/].*[^/]>|.*[:{(\[]|.*\{\s*#.*")
_CLOSING_LINE = re.compile(r"([})\]][;,]?|</.*>|end\w*)", re.IGNORECASE)


class _Misplaced(NamedTuple):
    """A collected fragment that stands under the header of another section than its own."""

    export: Export
    piece: Piece
    own_section: str
    own_header: Piece
    other_section: str
    other_header: Piece


class _OutsideBlock(NamedTuple):
    """The fragments that open and close an empty block, and the exports that it is meant for."""

    file: ConcatFile
    head: Piece
    tail: Piece
    exports: list[Export]


def find(inputs: CheckInputs) -> Results:
    fleet = inputs.fleet
    # The first node on which an export is misplaced stands for all. Info is kept apart.
    found: dict[tuple[bool, Family, str], dict[Export, Occurrence]] = defaultdict(dict)
    in_defines = fleet.copies.traced.where(collected_at=_is_in_a_define)
    for define, flows in in_defines.where(copy=fleet.concats.fragments_in).by_collecting_code():
        for node in flows.receivers:
            for export, occurrence in _check_node(fleet, node, define, flows.to(node)):
                is_info = occurrence.severity == "info"
                found[is_info, export.family, define].setdefault(export, occurrence)
    for key in sorted(found, key=lambda key: key[0]):
        occurrences = [occurrence for _, occurrence in sorted(found[key].items())]
        yield replace(occurrences[0], rows=Flows.joined(each.rows for each in occurrences))
    yield from _find_outside_braces(fleet)


def _is_in_a_define(at: CollectedAt) -> bool:
    return at.container is not None and at.container.type not in SCAFFOLDING


def _find_outside_braces(fleet: Fleet) -> Iterator[Occurrence]:
    """Yield the indented fragments that stand outside a block which their receiver leaves empty."""
    if not any(_braces_opened(fleet.concats.fragment(own).text) for own in fleet.concats.local):
        return
    outside_on = cache(partial(_find_outside_on, fleet))
    in_classes = fleet.concats.flows.unless(collected_at=_is_in_a_define)
    for family, collecting, flows in in_classes.by_route():
        node = flows.receivers[0]  # It stands for all that collect the family in this class.
        if family not in outside_on(node):
            continue
        file, head, tail, exports = outside_on(node)[family]
        between = f"between '{head.fragment.order}' and '{tail.fragment.order}'"
        fix = f"At {family.location}, give an order {between}."
        if not file.numeric and len(head.fragment.order) != len(tail.fragment.order):
            fix = f"Write the orders in {file.path} with as many digits each: they sort as text."
        yield Occurrence(
            severity="warning",
            message=f"{family.heading} sort outside the block that is meant for them",
            fix=fix,
            rows=Flows.of_exports(exports),
            family=family,
            collecting=collecting,
            evidence=(
                f"in {file.path} on {node.name}, {exports[0]} is indented, but is in no block",
                f"nothing stands in the block {between}",
            ),
            related=(fleet.locate(head.resource, node), fleet.locate(tail.resource, node)),
        )


def _find_outside_on(fleet: Fleet, node: Node) -> dict[Family, _OutsideBlock]:
    """Return, by family, the exports that stand outside an empty block in a node's files."""
    by_family = {}
    for file, pieces in fleet.concats.assembled(node).items():
        exports, empty_blocks = _split_by_braces(pieces)
        if empty_blocks and file.format == "plain":
            for family, outside in grouped(exports, lambda export: export.family).items():
                by_family[family] = _OutsideBlock(file, *empty_blocks[0], outside)
    return by_family


def _split_by_braces(pieces: list[Piece]) -> tuple[list[Export], list[tuple[Piece, Piece]]]:
    """Return a file's indented copies outside all braces, and the two ends of each empty block."""
    outside, empty_blocks, depth = [], [], 0
    for before, piece in pairwise([None, *pieces]):
        if piece is None or piece.fragment.text is None:
            return [], []
        lines, opened = _code_lines(piece), _braces_opened(piece.fragment.text)
        if piece.foreign and piece.export and depth == 0 and lines and _indent(lines[0]):
            outside.append(piece.export)
        closes_at_once = lines and lines[0].lstrip().startswith("}") and not piece.foreign
        if before and closes_at_once and "".join(_code_lines(before)[-1:]).endswith("{"):
            empty_blocks.append((before, piece))
        depth += opened
    return (outside, empty_blocks) if depth == 0 else ([], [])


def _braces_opened(text: str | None) -> int:
    """Return how many more braces a text opens than it closes."""
    return text.count("{") - text.count("}") if text else 0


def _check_node(
    fleet: Fleet, node: Node, define: str, flows: Flows
) -> Iterator[tuple[Export, Occurrence]]:
    """Yield the misplaced fragments among those that the define's instances collect on a node."""
    section_of_instance = _name_instances(fleet, node, define, flows)
    if not section_of_instance:
        return
    instances = {section: str(instance) for instance, section in section_of_instance.items()}
    collected_at, section_of_export = {}, {}
    for flow in flows:
        instance = flow.collected_at.container
        if flow.export and instance and instance in section_of_instance:
            collected_at[flow.export] = flow.collected_at
            section_of_export[flow.export] = section_of_instance[instance]

    for file, pieces in fleet.concats.assembled(node).items():
        # In the other formats concat merges data, and order makes no sections.
        if not file.present or file.format != "plain":
            continue
        local = [piece for piece in pieces if piece.export is None and not piece.foreign]
        section_of_local = _sections_by_title(local, instances)
        for misplaced in _find_misplaced(pieces, section_of_local, section_of_export):
            export, other = misplaced.export, misplaced.other_section
            where = f"in {file.path} on {node.name} it lands after the header of "
            where += instances.get(other, other)
            yield export, _describe(fleet, node, misplaced, collected_at[export], where)


def _name_instances(fleet: Fleet, node: Node, define: str, flows: Flows) -> Mapping[Ref, str]:
    """Return the section name of each instance of the define, or nothing if no headers show any.

    The instances' titles are tried as names, and then each of their parameters.
    """
    containers = {collected_at.container for collected_at in flows.collected_at.distinct}
    titles = {container: container.title for container in containers if container}
    by_parameter: dict[str, dict[Ref, str]] = defaultdict(dict)
    for instance in fleet.instances.of(define).get(node, ()):
        titles[instance.ref] = instance.title
        for parameter, value in sorted(instance.parameters.items()):
            if isinstance(value, str):
                by_parameter[parameter][instance.ref] = value
    local = [piece for piece in fleet.concats.uncopied_pieces(node) if piece.export is None]
    for names in (titles, *by_parameter.values()):
        distinct = set(names.values())
        if len(distinct) == len(names) and _sections_by_title(local, distinct):
            return names
    return {}


def _sections_by_title(local: Sequence[Piece], known: Collection[str]) -> dict[Resource, str]:
    """Return the section of each local fragment that has one, given the names of some sections.

    One declaration makes a fragment for each instance, such as "pool shop head" and "pool blog
    head". Of the ways to cut names out of these titles, the one with most known names is taken.
    """
    sections: dict[Resource, str] = {}
    for pieces in grouped(local, lambda piece: piece.resource.at).values():
        titles = [piece.resource.title for piece in pieces]
        if len(titles) < 2:
            continue
        choices = [[], *_trim_shared_ends(titles), _known_names_within(titles, known)]
        best = max(choices, key=lambda names: len([name for name in names if name in known]))
        for piece, name in zip(pieces, best, strict=False):
            sections[piece.resource] = name
    return sections


def _trim_shared_ends(titles: list[str]) -> Iterator[list[str]]:
    """Yield the titles once for each way to cut off words that they all start and end with."""
    backwards = [title[::-1] for title in titles]
    for start, end in product(_shared_prefix_lengths(titles), _shared_prefix_lengths(backwards)):
        yield [title[start : len(title) - end] for title in titles]


def _shared_prefix_lengths(titles: list[str]) -> list[int]:
    """Return 0, and the length of each prefix that all the titles have and that ends a word."""
    lengths = [0]
    # What the first and the last in sorted order share, all of them share.
    for length, (first, last) in enumerate(zip(min(titles), max(titles), strict=False), 1):
        if first != last:
            break
        if not first.isalnum():
            lengths.append(length)
    return lengths


def _known_names_within(titles: list[str], known: Collection[str]) -> list[str]:
    """Return the longest known name in each title, or nothing unless each has a different one."""
    names = []
    for title in titles:
        words = islice(re.finditer(r"[^\W_]+", title), _MAX_TITLE_WORDS)
        spans = combinations_with_replacement(words, 2)
        phrases = [title[first.start() : last.end()] for first, last in spans]
        candidates = [phrase for phrase in phrases if phrase in known]
        if not candidates:
            return []
        names.append(max(candidates, key=len))
    return names if len(set(names)) == len(names) else []


def _find_misplaced(
    pieces: Sequence[Piece],
    section_of_local: Mapping[Resource, str],
    section_of_export: Mapping[Export, str],
) -> Iterator[_Misplaced]:
    """Walk one file's pieces in order, and yield the fragments that are in the wrong section."""
    first_headers: dict[str, Piece] = {}
    header: Piece | None = None
    is_open = False  # the last piece of the current section has not closed its block
    any_in_place = False  # some fragment has stood under its own header
    has_sections = False  # and another header has followed it, so that is how the file is laid out
    candidates: list[tuple[Export, Piece, Piece, bool]] = []
    for piece in pieces:
        section = section_of_local.get(piece.resource)
        if section is not None:
            first_headers.setdefault(section, piece)
            if header is None or section_of_local[header.resource] != section:
                has_sections = has_sections or any_in_place
                header = piece
            elif _opens_block(piece) or not _code_lines(header):
                header = piece
            is_open = not _closes_block(piece)
        elif header and piece.export and piece.export in section_of_export:
            if section_of_export[piece.export] == section_of_local[header.resource]:
                any_in_place = True
            else:
                candidates.append((piece.export, piece, header, is_open))
        elif piece.export is None and not piece.foreign and _opens_block(piece):
            header = None  # This block belongs to no instance.

    for export, piece, other_header, was_open in candidates:
        own, other = section_of_export[export], section_of_local[other_header.resource]
        if own not in first_headers or _starts_own_ini_section(piece, other_header):
            continue
        is_nested = _opens_block(other_header) or _is_indented_below(piece, other_header)
        # Under a comment, a line means what it does anywhere.
        is_only_a_comment = other_header.fragment.text is not None and not _code_lines(other_header)
        if (was_open and is_nested) or (has_sections and not is_only_a_comment):
            yield _Misplaced(export, piece, own, first_headers[own], other, other_header)


def _code_lines(piece: Piece) -> list[str]:
    """Return the piece's lines, without blank lines and comments."""
    lines = []
    for line in (piece.fragment.text or "").splitlines():
        if line.strip() and not line.lstrip().startswith(_COMMENT_STARTS):
            lines.append(line.rstrip())
    return lines


def _opens_block(piece: Piece) -> bool:
    """Return whether the piece starts a section or a block, and leaves it open."""
    opens = any(_OPENING_LINE.fullmatch(line.strip()) for line in _code_lines(piece))
    return opens and not _closes_block(piece)


def _closes_block(piece: Piece) -> bool:
    """Return whether the piece's last line closes a block, and not just an inner one."""
    lines = _code_lines(piece)
    if not lines or not _CLOSING_LINE.fullmatch(lines[-1].strip()):
        return False
    return _indent(lines[-1]) <= _indent(lines[0])


def _is_indented_below(piece: Piece, header: Piece) -> bool:
    inner, outer = _code_lines(piece), _code_lines(header)
    return bool(inner and outer) and _indent(inner[0]) > _indent(outer[0])


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _starts_own_ini_section(piece: Piece, header: Piece) -> bool:
    """Return whether both the piece and the header start with a [section]."""
    lines = _code_lines(piece)[:1] + _code_lines(header)[:1]
    return len(lines) == 2 and all(line.startswith("[") and line.endswith("]") for line in lines)


def _asks_for_other(misplaced: _Misplaced) -> bool:
    """Return whether the export's parameters or tags name the section where it lands.

    Of several collectors that match an export, the first takes it, whichever section it is for.
    """
    export, own, other = misplaced.export, misplaced.own_section, misplaced.other_section
    values = strings(list(export.parameters.values()))

    def names(section: str) -> bool:
        word = re.compile(rf"(?<![a-z0-9]){re.escape(section.lower())}(?![a-z0-9])")
        return section in values or any(word.search(tag) for tag in export.explicit_tags)

    # Whatever names "shop-admin" seems to name "shop" too, so that does not count against it.
    return names(other) and (own in other or not names(own))


def _describe(
    fleet: Fleet, node: Node, misplaced: _Misplaced, at: CollectedAt, where_it_lands: str
) -> Occurrence:
    export, piece, own, own_header, other, other_header = misplaced
    family, header_at = export.family, fleet.locate(own_header.resource, node)
    # A copy names no manifest. A fragment inside an exported define names the define's.
    order_at = fleet.locate(piece.resource, node) if piece.resource.file else family.location
    if (other.startswith(own) or own.startswith(other)) and own in str(piece.fragment.order):
        fix = f"Rename {own} or {other}, so that neither begins with the other."
    else:
        fix = (
            f"Start the order at {order_at} as that of its section's header, at {header_at}, and "
            "have it sort after that."
        )
    occurrence = Occurrence(
        severity="warning",
        message=f"{family.heading} sort under the header of another section",
        fix=fix,
        edits=(header_at, order_at),
        rows=Flows.of([Flow(export, collected_at=at)]),
        family=family,
        collecting=at.code_name,
        evidence=(
            f"{export} is collected by {at.container}, but {where_it_lands}",
            f"its order '{piece.fragment.order}' sorts after that header's "
            f"'{other_header.fragment.order}'; its own header has '{own_header.fragment.order}'",
        ),
        related=(header_at, order_at),
    )
    guess = f"its parameters or tags name {other}" if _asks_for_other(misplaced) else ""
    return lowered(occurrence, guess)


CHECK = Check(find)
