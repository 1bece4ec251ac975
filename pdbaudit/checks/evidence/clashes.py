"""Settings to which two hosts' fragments give different values in one assembled file."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import PurePosixPath
from typing import NamedTuple

from pdbaudit.fleet.concat import ConcatFile, Fragment, Piece
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.formats.ini import Block, Repeatable, names_one_host, parse
from pdbaudit.model.codes import NONE, distinct_pairs
from pdbaudit.model.policy import Policy
from pdbaudit.puppet.resources import FRAGMENTS, Resource


class Claim(NamedTuple):
    """One piece's value for a setting, under the `opening`-th header of the file."""

    piece: Piece
    opening: int
    value: str


@dataclass(frozen=True)
class Clash:
    node: int
    path: str
    section: str | None
    key: str
    claims: tuple[Claim, ...]
    with_own: bool  # the node has a value of its own
    mixed: bool  # the foreign fragment also holds text that the node's own lacks

    @property
    def openings(self) -> int:
        return len({claim.opening for claim in self.claims})


class _Target:
    """Every fragment in the fleet that is meant for one file."""

    def __init__(self, name: str, policy: Policy) -> None:
        self._file_name = PurePosixPath(name).name
        self.repeatable = Repeatable(policy)
        self._blocks: dict[Fragment, list[Block]] = {}
        self._parsed: dict[str, list[Block]] = {}

    def blocks(self, fragment: Fragment) -> list[Block]:
        if (blocks := self._blocks.get(fragment)) is None:
            text = fragment.text or ""
            if text not in self._parsed:
                self._parsed[text] = parse(text, self._file_name)
                self.repeatable.learn(self._parsed[text])
            blocks = self._blocks[fragment] = self._parsed[text]
        return blocks

    def suspects(self, may_meet: Callable[[set[Fragment]], bool]) -> set[Fragment]:
        """The fragments that could clash with another, whichever node holds the two."""
        openers: dict[str, set[Fragment]] = defaultdict(set)
        values: dict[tuple[str | None, str], set[str]] = defaultdict(set)
        for fragment, blocks in self._blocks.items():
            for block in blocks:
                if block.header and not self.repeatable.section(block.header):
                    openers[block.header].add(fragment)
                for key, value in block.settings:
                    values[block.header, key].add(value)
        repeated = {
            header
            for header, fragments in openers.items()
            if len(fragments) > 1 and len({f.name for f in fragments}) > 1 and may_meet(fragments)
        }
        anywhere: dict[str, set[str]] = defaultdict(set)
        for (header, key), found in values.items():
            if header is None or header in repeated or names_one_host(key):
                anywhere[key] |= found

        def contested(header: str | None, key: str) -> bool:
            if header is None:
                return len(anywhere[key]) > 1 and (bool(repeated) or names_one_host(key))
            rivals = values.get((None, key), set()) | values[header, key]
            return len(rivals) > 1 and (header in repeated or names_one_host(key))

        return {
            fragment
            for fragment, blocks in self._blocks.items()
            if any(
                contested(block.header, key) and not self.repeatable.key(block.header, key)
                for block in blocks
                for key, _ in block.settings
            )
        }


def find_clashes(fleet: Fleet, policy: Policy) -> dict[int, Clash]:
    """For each family whose fragments clash somewhere, the most telling clash.

    A family needs one clash with a node's own value, so most files are never assembled.
    """
    concats = fleet.concats
    targets: dict[str, _Target] = {}

    by_address: dict[tuple[str, tuple[str, ...]], _Target] = {}

    def target_of(fragment: Fragment) -> _Target:
        address = fragment.target, fragment.tag
        if address not in by_address:
            name = min(concats.file_names(fragment) - {""}, default="")
            by_address[address] = targets.setdefault(name, _Target(name, policy))
        return by_address[address]

    own: list[Resource] = [each for alike in concats.local.values() for each in alike]
    own += (export for export in fleet.exports if export.type in FRAGMENTS)
    carried = {copy: concats.carried(fleet.resources[copy]) for copy in concats.copies}
    for resource in (*own, *(each for inner in carried.values() for each in inner)):
        fragment = concats.fragment(resource)
        target_of(fragment).blocks(fragment)
    _learn_from_siblings(fleet, target_of)
    may_meet = _meeting_test(fleet, (each for inner in carried.values() for each in inner))
    suspects = set().union(*(target.suspects(may_meet) for target in targets.values()))
    rows = concats.copies_of(
        copy
        for copy, inner in carried.items()
        if not suspects.isdisjoint(map(concats.fragment, inner))
    )
    families_on: dict[int, set[int]] = defaultdict(set)
    for node, family in distinct_pairs(rows.receiver, fleet.family_of[rows.export]):
        families_on[node].add(family)

    found: dict[int, Clash] = {}
    for node, families in families_on.items():
        open_ = [f for f in families - {NONE} if f not in found or not found[f].with_own]
        if not open_:
            continue
        mine = (piece.fragment for piece in concats.undelivered_pieces(node))
        if found.keys() >= set(open_) and suspects.isdisjoint(mine):
            continue
        pieces = concats.pieces(node)
        suspected = [p.fragment for p in pieces if p.foreign and p.fragment in suspects]
        for file in concats.files(node):
            first = next(filter(file.takes, suspected), None)
            if first and file.present and file.format == "plain":
                for family, clash in _clashes(fleet, node, file, pieces, target_of(first)):
                    if family not in found or clash.with_own > found[family].with_own:
                        found[family] = clash
    return found


def _meeting_test(fleet: Fleet, carried: Iterable[Resource]) -> Callable[[set[Fragment]], bool]:
    """Whether one node may hold two of some fragments. Not if each stays on a node of its own."""
    concats = fleet.concats
    travelling = set(map(concats.fragment, carried))

    @cache
    def homes() -> dict[Fragment, list[int]]:
        found = defaultdict(list)
        for export in fleet.exports:
            if export.type in FRAGMENTS:
                found[concats.fragment(export)].append(export.node)
        for code in (c for type_ in FRAGMENTS for c in fleet.declared_by_type.get(type_, [])):
            if (fragment := concats.fragment(fleet.resources[code])) not in travelling:
                found[fragment] += fleet.holders[code].tolist()
        return found

    def may_meet(fragments: set[Fragment]) -> bool:
        if not travelling.isdisjoint(fragments):
            return True
        nodes = [node for fragment in fragments for node in homes()[fragment]]
        return len(set(nodes)) < len(nodes)

    return may_meet


def _learn_from_siblings(fleet: Fleet, target_of: Callable[[Fragment], _Target]) -> None:
    """One declaration that repeats a section on a single host means it to repeat."""
    for family in fleet.families:
        by_host = defaultdict(list)
        for export in family.exports if family.type in FRAGMENTS else ():
            resource = fleet.exports[export]
            by_host[resource.node].append(fleet.concats.fragment(resource))
        for fragments in by_host.values():
            if len(fragments) > 1:
                target = target_of(fragments[0])
                target.repeatable.learn([b for each in fragments for b in target.blocks(each)])


def _clashes(
    fleet: Fleet, node: int, file: ConcatFile, pieces: list[Piece], target: _Target
) -> Iterator[tuple[int, Clash]]:
    assembled = file.assemble(pieces)
    parsed = [(piece, target.blocks(piece.fragment)) for piece in assembled]
    claims: dict[tuple[str | None, str], list[Claim]] = defaultdict(list)
    section, opening = None, 0
    for piece, blocks in parsed:
        if piece.fragment.text is None:
            # Text that cannot be seen may have opened any section.
            section = f"after {piece.fragment.name}"
        for block in blocks:
            if block.header:
                section, opening = block.header, opening + 1
            for key, value in block.settings:
                claims[section, key].append(Claim(piece, opening, value))

    own_lines = {line for piece, blocks in parsed if not piece.foreign for line in _lines(blocks)}
    for (section, key), rivals in claims.items():
        if len({claim.value for claim in rivals}) < 2 or target.repeatable.key(section, key):
            continue
        if section and target.repeatable.section(section):
            continue
        own = [claim for claim in rivals if not claim.piece.foreign]
        seen = set()
        for claim in rivals:
            family = int(fleet.family_of[claim.piece.export])
            if not claim.piece.foreign or family == NONE or family in seen:
                continue
            if any(_conflict(fleet, claim, other, key) for other in own or rivals):
                seen.add(family)
                mixed = not own_lines.issuperset(_lines(target.blocks(claim.piece.fragment)))
                yield family, Clash(node, file.path, section, key, tuple(rivals), bool(own), mixed)


def _conflict(fleet: Fleet, claim: Claim, other: Claim, key: str) -> bool:
    exporters = fleet.exporter[[claim.piece.export, other.piece.export]]
    return (
        claim.value != other.value
        and (not other.piece.foreign or exporters[0] != exporters[1])
        and (claim.opening != other.opening or names_one_host(key))
    )


def _lines(blocks: list[Block]) -> Iterator[str]:
    """What a fragment says, leaving out its values."""
    for block in blocks:
        yield from (f"[{block.header}]",) if block.header else ()
        yield from (setting.key for setting in block.settings)
        yield from (line.split()[0] for line in block.other_lines)
