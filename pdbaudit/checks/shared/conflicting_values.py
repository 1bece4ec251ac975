"""Finds the settings to which two hosts give different values in one node's file.

The check host-local reports these conflicts. Reading every file on every node would cost too much,
so there are two steps:

1. `SharedFile.find_suspects` reads each distinct text alone, and keeps the ones that could conflict
   wherever they meet. They are called suspects.
2. `find_conflicts` then reads whole files, on just enough nodes to settle each suspect.

A file's `Dialect` reads its text as a list of steps, such as "open a block" and "set a key". In

    [db]
    id = 1
    [db]
    id = 2

the setting db/id has two values, in two openings of the block db. That is a conflict. It would be
none under WireGuard's `[Peer]`, which repeats by design: each opening is then a record of its own.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from pdbaudit.checks.policy import Policy
from pdbaudit.fleet.addresses import addresses_in, mask_addresses
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.flows import Flows
from pdbaudit.formats.dialect import (
    SYNTAXES,
    Dialect,
    FileStructure,
    KeyPath,
    KeyRule,
    PlacedSetting,
    find_repeats,
)
from pdbaudit.formats.programs import load_knowledge, matches_place
from pdbaudit.formats.steps import BareWord, KeyValue, OpenBlock
from pdbaudit.puppet.resources import host_name

_WHY_ONE_VALUE = {KeyRule.HOST: "names one host", KeyRule.SINGLE: "can stand only once"}
# A file may have a value from every host, and to compare all pairs would cost their square.
_VALUES_COMPARED = 20
_NUMBERED_KEY = re.compile(r"[._\[-]\d+([._\]-]|$)")


class Contribution(NamedTuple):
    """The text that one fragment, file or line puts on one node."""

    text: str | None  # None: PuppetDB does not hold it
    export: Export | None  # None: the node declares it, or its export is unknown
    foreign: bool  # it was collected from another node
    presumed: bool = False  # it is the node's own export, which the node is presumed to collect


class GivenValue(NamedTuple):
    """One value of a setting, and where it came from."""

    value: str
    source: Contribution
    opening: int = 0  # which opening of its block it stands in, as in `Block.opening`


@dataclass(frozen=True, eq=False)
class SettingOnNode:
    """One setting in one node's file, with all the values that it is given there."""

    node: Node
    path: str
    section: str
    key: str
    values: list[GivenValue]
    why_one_value: str  # "" if the key may repeat, and only its block must stand once
    one_value_wins: bool = False  # the program or the type is known to keep only one of them
    first_wins: bool = False  # it keeps the first of them, where most programs keep the last
    holds_a_list: bool = False  # that one value is meant to list several hosts

    @cached_property
    def opening_count(self) -> int:
        return len({given.opening for given in self.values})

    @cached_property
    def distinct_value_count(self) -> int:
        return len({given.value for given in self.values})

    @cached_property
    def own_values(self) -> list[GivenValue]:
        return [given for given in self.values if not given.source.foreign]

    @property
    def is_numbered(self) -> bool:
        """Return whether the key is one place in a list, as `server.1` is."""
        is_single = self.why_one_value == _WHY_ONE_VALUE[KeyRule.SINGLE]
        return is_single and bool(_NUMBERED_KEY.search(self.key))

    @property
    def loses_values(self) -> bool:
        """Return whether the node wants all the values, and can keep only one of them.

        It wants them if the setting lists hosts, or if it has no value of its own to protect.
        """
        if self.is_numbered:
            return True
        return self.one_value_wins and (self.holds_a_list or not self.own_values)

    @cached_property
    def seems_overridden(self) -> bool:
        """Return whether one collected value counts, in place of what the node declares itself."""
        *others, winner = self.values[::-1] if self.first_wins else self.values
        is_declared = not any(given.source.export or given.source.foreign for given in others)
        return self.one_value_wins and winner.source.foreign and is_declared

    def conflicting_exports(self) -> Iterator[Export]:
        """Yield the exports whose value conflicts with the node's own, or else with another's."""
        if self.distinct_value_count < 2 or (self.opening_count == 1 and not self.why_one_value):
            return
        by_value = {given.value: given for given in self.own_values or self.values}
        others = list(by_value.values())[-_VALUES_COMPARED:]
        for given in self.values:
            if not (given.source.export and given.source.foreign):
                continue
            if any(self._are_in_conflict(given, other) for other in others):
                yield given.source.export

    def _are_in_conflict(self, collected: GivenValue, other: GivenValue) -> bool:
        export, other_export = collected.source.export, other.source.export
        from_one_host = export and other_export and export.node is other_export.node
        if other.value == collected.value or (other.source.foreign and from_one_host):
            return False
        return bool(self.why_one_value) or other.opening != collected.opening


class Conflict(NamedTuple):
    """A setting on some node that shows that an export describes only its own host."""

    setting: SettingOnNode
    has_shared_text: bool = False  # the export also brings text that the node's own lacks
    guess: str = ""  # why the conflict may be meant, or ""

    @property
    def with_own_value(self) -> bool:
        """Return whether the node has a value of its own, and not only those of other hosts."""
        return bool(self.setting.own_values)

    @property
    def is_about_one_host(self) -> bool:
        """Return whether this proves that the setting should have stayed on its exporter."""
        return self.with_own_value and not (self.guess or self.setting.loses_values)


def find_peers(flows: Flows) -> set[Node]:
    """Return the exporters that also receive."""
    return set(flows.exporters).intersection(flows.receivers)


def is_among_peers(flows: Flows) -> bool:
    """Return whether most exporters also receive, unlike the clients of one server."""
    return 2 * len(find_peers(flows)) > len(flows.exporters)


def find_conflicts(
    flows: Flows,
    suspects: Mapping[Export, Hashable],
    conflicts_on: Callable[[Node], Iterator[tuple[Export, Conflict]]],
    may_have_own_value: Callable[[Node], bool],
) -> dict[Export, Conflict]:
    """Return a conflict for each suspect that has one, if possible with a node's own value.

    `suspects` has, for each export, any key for the settings in which it could conflict. Exports of
    one family with the same key form a group, and one conflict stands for the whole group. So a
    node is skipped once it can add nothing about the groups that it receives.
    """
    # Groups are numbered from 1, as large sets of settings are slow to compare. 0 is no suspect.
    numbers: dict[Hashable, int] = {}
    group_of: dict[Export, int] = {}
    for export, settings in suspects.items():
        group_of[export] = numbers.setdefault((export.family, settings), len(numbers) + 1)
    flows = flows.where(export=group_of.get)
    groups_on: dict[Node, set[int]] = defaultdict(set)
    for node, group in flows.receiver.paired_with(flows.export.mapped(group_of.get)):
        groups_on[node].add(group)

    best: dict[int, Conflict] = {}
    for node, groups in sorted(groups_on.items()):
        if groups <= best.keys():
            is_settled = all(best[group].with_own_value for group in groups)
            if is_settled or not may_have_own_value(node):
                continue
        for export, conflict in conflicts_on(node):
            group = group_of.get(export, 0)
            if group not in best or (conflict.with_own_value and not best[group].with_own_value):
                best[group] = conflict
    return {export: best[group] for export, group in group_of.items() if group in best}


class SharedFile:
    """All the texts that any node has for one file, or for one drop-in folder.

    Each list in `siblings` has the texts that one declaration exports from one host. `defaults` are
    texts that an export may be meant to override, except in a key that names one host.
    `from_peers` has the texts that peers exchange, each with its exporter.
    """

    def __init__(
        self,
        path: str,
        texts: Collection[str],
        siblings: Sequence[Sequence[str | None]],
        from_peers: Mapping[str, Node],
        policy: Policy,
        *,
        merged_as: str = "",
        drop_in: bool = False,
        defaults: Container[str] = (),
    ) -> None:
        from_policy = policy.program, policy.repeatable_sections, policy.repeatable_keys
        self._dialect = Dialect(path, texts, *from_policy, merged_as=merged_as, drop_in=drop_in)
        self.has_known_program = self._dialect.is_known
        self._allow_own_repeats(texts, siblings)
        # Each text is read here as if it were the whole file.
        self._settings_in = {text: list(FileStructure(self._dialect).add(text)) for text in texts}
        self._values: dict[KeyPath, set[str]] = defaultdict(set)
        for text, settings in self._settings_in.items():
            for setting in settings:
                if text not in defaults or self._key_rule(setting) is KeyRule.HOST:
                    self._values[setting.path].add(setting.value)
        if not self.has_known_program:
            self._dialect.note_own_keys(self._find_own_keys(from_peers))

    def _find_own_keys(self, from_peers: Mapping[str, Node]) -> set[str]:
        """Return the keys whose values differ among peers only in their own name or an address."""
        values: dict[tuple[KeyPath, str], set[str]] = defaultdict(set)
        for text, node in from_peers.items():
            if self._is_entry_in_a_host_list(text):
                continue
            for setting in self._settings_in[text]:
                masked = setting.value.replace(node.name, "*").replace(host_name(node.name), "*")
                path = (*setting.block.names, setting.key)
                values[path, mask_addresses(masked)].add(setting.value)
        keys = {path[-1] for (path, _), unmasked in values.items() if len(unmasked) > 1}
        last_names = tuple(key.rpartition("/")[2] for key in load_knowledge().once_per_host)
        return {key for key in keys if matches_place([key], last_names)}

    def _is_entry_in_a_host_list(self, text: str) -> bool:
        """Return whether the text has both a host name and other details, outside any block.

        `hostname a` and `address 192.0.2.1` are then one record of a list.
        """
        once_per_host = load_knowledge().once_per_host
        steps = self._dialect.read(text) or ()
        names_host = False
        tells_more = any(isinstance(step, BareWord) for step in steps)
        for setting in self._settings_in[text]:
            if setting.block.names or len(self._values[setting.path]) < 2:
                continue
            if matches_place([setting.key], once_per_host):
                names_host = names_host or not addresses_in(setting.value)
            elif self._key_rule(setting) is KeyRule.UNKNOWN:
                tells_more = True
        return names_host and tells_more and self._dialect.syntax is not SYNTAXES["shell"]

    def _allow_own_repeats(
        self, texts: Collection[str], siblings: Sequence[Sequence[str | None]]
    ) -> None:
        """Tell the dialect which blocks and keys one host's own text repeats, and so may repeat."""
        texts_by_host = list(siblings)
        for text in texts:
            steps = self._dialect.read(text) or ()
            keys = [step.key for step in steps if isinstance(step, KeyValue)]
            if len(set(keys)) < len(keys):
                texts_by_host.append([text])
        repeated_blocks: set[str] = set()
        repeated_keys: set[KeyPath] = set()
        for host_texts in texts_by_host:
            host_blocks, host_keys = find_repeats(self._dialect, host_texts)
            repeated_blocks |= host_blocks
            repeated_keys |= host_keys
        self._dialect.allow_repeats(repeated_blocks, repeated_keys)

    def _key_rule(self, setting: PlacedSetting) -> KeyRule:
        names = (*setting.block.names, setting.key)
        return self._dialect.key_rule(names, " " in setting.value, setting.is_keyword)

    def settings_in(self, text: str) -> set[KeyPath]:
        """Return the settings in one of the texts, other than lists and their records."""
        paths = set()
        for setting in self._settings_in.get(text, ()):
            if not setting.block.record and self._key_rule(setting) is not KeyRule.LIST:
                paths.add(setting.path)
        return paths

    def find_suspects(self, may_meet: Callable[[set[str]], bool]) -> dict[str, frozenset[KeyPath]]:
        """Return the texts that could conflict on some node, each with the settings that would.

        `may_meet` tells whether any node may hold two of some texts.
        """
        reopened = {name for name, texts in self._texts_by_block().items() if may_meet(texts)}
        disputed = self._settings_with_several_values()
        suspects = {}
        for text, settings in self._settings_in.items():
            paths = set()
            for setting in settings:
                if setting.path in disputed and self._may_allow_one_value(setting, reopened):
                    paths.add(setting.path)
            if paths:
                suspects[text] = frozenset(paths)
        return suspects

    def _texts_by_block(self) -> dict[str, set[str]]:
        """Return the blocks that may have to stand once, each with the texts that open it."""
        texts: dict[str, set[str]] = defaultdict(set)
        for text, settings in self._settings_in.items():
            for setting in settings:
                if setting.block.opening and not setting.block.record:
                    texts[setting.block.names[-1]].add(text)
            # A header at the very end counts too, since the next fragment may fill it.
            steps = self._dialect.read(text)
            if steps and isinstance(steps[-1], OpenBlock):
                texts[steps[-1].name].add(text)
        return texts

    def _settings_with_several_values(self) -> set[KeyPath]:
        """Return the settings to which the texts give different values.

        Earlier fragments may open blocks around a text, so `b/key` could be the same as `a/b/key`.
        """
        disputed: set[KeyPath] = set()
        for path, values in self._values.items():
            for start in range(len(path)):
                other_values = self._values.get(path[start:])
                if other_values and (len(values) > 1 or other_values != values):
                    disputed.update((path, path[start:]))
        return disputed

    def _may_allow_one_value(self, setting: PlacedSetting, reopened: set[str]) -> bool:
        """Return whether the setting may allow only one value once the file is put together."""
        block, rule = setting.block, self._key_rule(setting)
        if block.record or rule is KeyRule.LIST:
            return False
        if rule is not KeyRule.UNKNOWN or self.has_known_program:
            return True
        if setting.key in self._dialect.own_keys:
            return True
        return block.names[-1] in reopened if block.names else bool(reopened)

    def why_not_checked(self, text: str) -> str:
        """Return why it cannot be told whether the text is about one host, or "" if it can."""
        if self._dialect.read(text) is None:
            return "peers exchange text that could not be parsed"
        if self.has_known_program:
            return ""
        if not self._settings_in[text] and self._starts_as_others_do(text):
            return "peers exchange text in a syntax that is not known"
        for setting in self._settings_in[text]:
            if setting.block.in_list or len(self._values[setting.path]) < 2:
                continue
            rule = self._key_rule(setting)
            if rule is KeyRule.UNKNOWN or (setting.block.record and rule is not KeyRule.LIST):
                # The words after the first may be part of a value.
                key = setting.key.partition(" ")[0]
                return f'peers give "{key}" different values, which may be a list'
        return ""

    def _starts_as_others_do(self, text: str) -> bool:
        """Return whether a line starts as one of another text does, unlike a plain list's items."""
        return any(self._texts_with_word[word] > 1 for word in self._bare_words(text))

    @cached_property
    def _texts_with_word(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for text in self._settings_in:
            counts.update(self._bare_words(text))
        return counts

    def _bare_words(self, text: str) -> set[str]:
        return {step.word for step in self._dialect.read(text) or () if isinstance(step, BareWord)}

    def conflicts_on(
        self, node: Node, path: str, contributions: list[Contribution]
    ) -> Iterator[tuple[Export, Conflict]]:
        """Read the node's file from these texts, in order, and yield each export's conflicts."""
        own_content: set[str] = set()
        texts_of: dict[Export | None, list[str | None]] = defaultdict(list)
        for contribution in contributions:
            texts_of[contribution.export].append(contribution.text)
            if not contribution.foreign:
                own_content.update(self._content_of(contribution.text))

        @cache
        def has_shared_text(export: Export) -> bool:
            texts = texts_of[export]
            return not all(own_content.issuperset(self._content_of(text)) for text in texts)

        for setting in self._settings_given_twice(node, path, contributions):
            guess = "it overrides the node's own value" if setting.seems_overridden else ""
            for export in setting.conflicting_exports():
                yield export, Conflict(setting, has_shared_text(export), guess)

    def _settings_given_twice(
        self, node: Node, path: str, contributions: list[Contribution]
    ) -> Iterator[SettingOnNode]:
        """Yield the settings, other than lists, that stand more than once in the node's file."""
        first_seen: dict[tuple[int, KeyPath], PlacedSetting] = {}
        values: dict[tuple[int, KeyPath], list[GivenValue]] = defaultdict(list)
        structure = FileStructure(self._dialect)
        for contribution in contributions:
            for setting in structure.add(contribution.text):
                if self._key_rule(setting) is KeyRule.LIST:
                    continue
                # Each record, such as one [Peer], has settings of its own.
                place = setting.block.record, setting.path
                first_seen.setdefault(place, setting)
                values[place].append(GivenValue(setting.value, contribution, setting.block.opening))
        for place, first in first_seen.items():
            if len(values[place]) > 1:
                rule = self._key_rule(first)
                yield SettingOnNode(
                    node,
                    path,
                    section=" > ".join(first.block.names),
                    key=first.key,
                    values=values[place],
                    why_one_value=_WHY_ONE_VALUE.get(rule, ""),
                    one_value_wins=rule is KeyRule.SINGLE and self.has_known_program,
                    first_wins=self._dialect.keeps_first_value(first.path),
                    holds_a_list=self._dialect.holds_a_list(first.path),
                )

    def _content_of(self, text: str | None) -> Iterator[str]:
        """Yield a string for each key, block and list member in a text, but for no other value.

        If the node's own text has all of these, the text is only another host's version of it.
        """
        for setting in self._settings_in.get(text or "", ()):
            is_list_member = setting.block.record or self._key_rule(setting) is KeyRule.LIST
            yield "\n".join((*setting.path, setting.value)) if is_list_member else setting.path[-1]
        steps = self._dialect.read(text) or []
        for step in steps:
            if isinstance(step, BareWord):
                yield step.word
            # A text's last line is read as opening a block, as a precaution: the next fragment may
            # be indented below it. That is no real content.
            elif isinstance(step, OpenBlock) and not (step is steps[-1] and step.level):
                yield f"[{step.name}]"
