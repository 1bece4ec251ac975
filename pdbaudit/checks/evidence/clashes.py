"""Settings to which two hosts' fragments give different values in one assembled file."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.concats import Piece
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.formats.ini import Repeatable, Section, names_one_host, parse
from pdbaudit.model.catalogs import Node
from pdbaudit.model.exports import Export, Family
from pdbaudit.model.policy import Policy
from pdbaudit.puppet.concat import ConcatFile, Fragment
from pdbaudit.puppet.resources import FRAGMENTS, Resource

SettingName = tuple[str | None, str]  # its section and key


class Claim(NamedTuple):
    """One piece's value for a setting, under the `opening`-th header of the file."""

    piece: Piece
    opening: int
    value: str


@dataclass(frozen=True, eq=False)
class ContestedSetting:
    node: Node
    path: str
    section: str | None
    key: str
    claims: list[Claim]

    @cached_property
    def openings(self) -> int:
        return len({claim.opening for claim in self.claims})

    @cached_property
    def distinct_values(self) -> int:
        return len({claim.value for claim in self.claims})

    @cached_property
    def own_claims(self) -> list[Claim]:
        return [claim for claim in self.claims if not claim.piece.foreign]

    @cached_property
    def exports(self) -> set[Export | None]:
        return {claim.piece.export for claim in self.claims}

    def is_contradicted(self, claim: Claim, exporter: Node) -> bool:
        """By the node's own value, or if it has none by a third host's."""
        for other in self.own_claims or self.claims:
            same_host = other.piece.export and other.piece.export.node is exporter
            if other.value == claim.value or (other.piece.foreign and same_host):
                continue
            if other.opening != claim.opening or names_one_host(self.key):
                return True
        return False


class Clash(NamedTuple):
    setting: ContestedSetting
    mixed: bool  # the foreign fragment also holds text that the node's own lacks

    @property
    def with_own(self) -> bool:
        return bool(self.setting.own_claims)


class _Target:
    """Every fragment in the fleet that is meant for one file."""

    def __init__(self, name: str, policy: Policy) -> None:
        self._file_name = PurePosixPath(name).name
        self.repeatable = Repeatable(policy.repeatable_sections, policy.repeatable_keys)
        self.fragments: set[Fragment] = set()
        self._parsed: dict[str, list[Section]] = {}

    def sections(self, fragment: Fragment) -> list[Section]:
        text = fragment.text or ""
        if text not in self._parsed:
            self._parsed[text] = parse(text, self._file_name)
            self.repeatable.learn(self._parsed[text])
        return self._parsed[text]

    def suspects(self, may_meet: Callable[[set[Fragment]], bool]) -> set[Fragment]:
        """The fragments that could clash with another, whichever node holds the two."""
        openers: dict[str, set[Fragment]] = defaultdict(set)
        setters: dict[SettingName, list[Fragment]] = defaultdict(list)
        values: dict[SettingName, set[str]] = defaultdict(set)
        for fragment in self.fragments:
            for section in self.sections(fragment):
                if section.header:
                    openers[section.header].add(fragment)
                for key, value in section.settings:
                    values[section.header, key].add(value)
                    setters[section.header, key].append(fragment)
        reopened = set()
        for header, fragments in openers.items():
            is_shared = len({fragment.name for fragment in fragments}) > 1
            if is_shared and not self.repeatable.section(header) and may_meet(fragments):
                reopened.add(header)
        suspects = set()
        for name in _contested(values, reopened):
            if not self.repeatable.key(*name):
                suspects.update(setters[name])
        return suspects


def _contested(values: dict[SettingName, set[str]], reopened: set[str]) -> Iterator[SettingName]:
    """A setting before a fragment's first header may fall under any section."""
    anywhere: dict[str, set[str]] = defaultdict(set)
    for (header, key), found in values.items():
        if header is None or header in reopened or names_one_host(key):
            anywhere[key] |= found
    for (header, key), found in values.items():
        if header is None:
            differ, stands_once = len(anywhere[key]) > 1, bool(reopened)
        else:
            headless = values.get((None, key), found)
            differ, stands_once = len(found) > 1 or headless != found, header in reopened
        if differ and (stands_once or names_one_host(key)):
            yield header, key


def find_clashes(fleet: Fleet, policy: Policy) -> dict[Family, Clash]:
    """For each family whose fragments clash somewhere, the most telling clash.

    A family needs one clash with a node's own value, so most files are never assembled.
    """
    concats, targets = fleet.concats, _Targets(fleet, policy)
    suspects = targets.suspects()

    def is_suspect(copy: Resource) -> bool:
        return not suspects.isdisjoint(map(concats.fragment, concats.carried(copy)))

    flows = concats.flows.where(copy=is_suspect)
    families_on: dict[Node, set[Family]] = defaultdict(set)
    for node, family in flows.receiver.paired_with(flows.export.mapped(lambda each: each.family)):
        families_on[node].add(family)

    found: dict[Family, Clash] = {}
    for node, families in sorted(families_on.items()):
        if found.keys() >= families:
            if all(found[family].with_own for family in families):
                continue
            if suspects.isdisjoint(piece.fragment for piece in concats.uncopied_pieces(node)):
                continue
        for file, pieces in concats.assembled(node).items():
            suspect = next((p for p in pieces if p.foreign and p.fragment in suspects), None)
            if suspect and file.present and file.format == "plain":
                for family, clash in _clashes(node, file, pieces, targets.of(suspect.fragment)):
                    if family not in found or clash.with_own > found[family].with_own:
                        found[family] = clash
    return found


class _Targets:
    """All the fleet's fragments, by the file that each is meant for."""

    def __init__(self, fleet: Fleet, policy: Policy) -> None:
        self._fleet, self._policy, self._concats = fleet, policy, fleet.concats
        self._by_name: dict[str, _Target] = {}
        self._by_address: dict[object, _Target] = {}
        self._exported = [export for export in fleet.exports if export.type in FRAGMENTS]
        self._travelling: set[Fragment] = set()
        for copy in fleet.concats.flows.copy.distinct:
            self._travelling.update(map(fleet.concats.fragment, fleet.concats.carried(copy)))
        staying = map(fleet.concats.fragment, fleet.concats.local + self._exported)
        for fragment in self._travelling.union(staying):
            self.of(fragment).fragments.add(fragment)
        self._learn_from_siblings()

    def of(self, fragment: Fragment) -> _Target:
        if fragment.addresses not in self._by_address:
            name = min(self._concats.file_names(fragment) - {""}, default="")
            target = self._by_name.setdefault(name, _Target(name, self._policy))
            self._by_address[fragment.addresses] = target
        return self._by_address[fragment.addresses]

    def suspects(self) -> set[Fragment]:
        return set().union(*(each.suspects(self._may_meet) for each in self._by_name.values()))

    def _learn_from_siblings(self) -> None:
        """One declaration that repeats a section on a single host means it to repeat."""
        for siblings in grouped(self._exported, lambda each: (each.family, each.node)).values():
            if len(siblings) > 1:
                target, sections = self.of(self._concats.fragment(siblings[0])), []
                for export in siblings:
                    sections += target.sections(self._concats.fragment(export))
                target.repeatable.learn(sections)

    def _may_meet(self, fragments: set[Fragment]) -> bool:
        """Whether one node may hold two of these. Not if each stays on a node of its own."""
        if not self._travelling.isdisjoint(fragments):
            return True
        nodes = []
        for fragment in fragments:
            nodes += self._homes[fragment]
        return len(set(nodes)) < len(nodes)

    @cached_property
    def _homes(self) -> dict[Fragment, list[Node]]:
        homes = defaultdict(list)
        for export in self._exported:
            homes[self._concats.fragment(export)].append(export.node)
        for resource in self._concats.local:
            if (fragment := self._concats.fragment(resource)) not in self._travelling:
                homes[fragment] += self._fleet.declared.holders(resource)
        return homes


def _clashes(
    node: Node, file: ConcatFile, pieces: list[Piece], target: _Target
) -> Iterator[tuple[Family, Clash]]:
    own_lines: set[str] = set()
    for piece in pieces:
        if not piece.foreign:
            own_lines.update(_lines(target.sections(piece.fragment)))

    @cache
    def is_mixed(fragment: Fragment) -> bool:
        return not own_lines.issuperset(_lines(target.sections(fragment)))

    for (section, key), claims in _claims(pieces, target).items():
        setting = ContestedSetting(node, file.path, section, key, claims)
        if setting.distinct_values < 2 or target.repeatable.key(section, key):
            continue
        if section and target.repeatable.section(section):
            continue
        if setting.openings == 1 and not names_one_host(key):
            continue
        seen = set()
        for claim in claims:
            export = claim.piece.export
            if not (export and claim.piece.foreign) or export.family in seen:
                continue
            if setting.is_contradicted(claim, export.node):
                seen.add(export.family)
                yield export.family, Clash(setting, is_mixed(claim.piece.fragment))


def _claims(pieces: list[Piece], target: _Target) -> dict[SettingName, list[Claim]]:
    claims: dict[SettingName, list[Claim]] = defaultdict(list)
    header, opening = None, 0
    for piece in pieces:
        if piece.fragment.text is None:
            # Text that cannot be seen may have opened any section.
            header = f"after {piece.fragment.name}"
        for section in target.sections(piece.fragment):
            if section.header:
                header, opening = section.header, opening + 1
            for key, value in section.settings:
                claims[header, key].append(Claim(piece, opening, value))
    return claims


def _lines(sections: list[Section]) -> Iterator[str]:
    """What a fragment says, leaving out its values."""
    for section in sections:
        if section.header:
            yield f"[{section.header}]"
        for setting in section.settings:
            yield setting.key
        for line in section.other_lines:
            yield line.split()[0]
