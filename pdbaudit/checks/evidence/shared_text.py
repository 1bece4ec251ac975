"""All the text in a fleet that is meant for one file, or for one drop-in folder."""

from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from pdbaudit.checks.evidence.contests import Claim, Clash, ContestedSetting
from pdbaudit.checks.policy import Policy
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export
from pdbaudit.formats.dialect import Dialect, KeyRule, Names
from pdbaudit.formats.steps import Entry, Open, Setting
from pdbaudit.formats.structure import Placed, Structure, repeated_in

_REASONS = {KeyRule.HOST: "names one host", KeyRule.SINGLE: "can stand only once"}


class Share(NamedTuple):
    """One fragment or file on one node."""

    text: str | None
    export: Export | None
    foreign: bool
    presumed: bool = False


class SharedText:
    def __init__(
        self,
        path: str,
        texts: Collection[str],
        siblings: Iterable[Sequence[str | None]],
        policy: Policy,
        *,
        merged_as: str = "",
        drop_in: bool = False,
        defaults: Container[str] = (),
    ) -> None:
        """`siblings` has the texts that one declaration exports from one host.

        An export may be meant to override `defaults`, except in a key that names one host.
        """
        excuses = policy.program, policy.repeatable_sections, policy.repeatable_keys
        self._dialect = Dialect(path, texts, *excuses, merged_as=merged_as, drop_in=drop_in)
        self.is_known = self._dialect.is_known
        self._learn(texts, siblings)
        self._alone = {text: list(Structure(self._dialect).add(text)) for text in texts}
        self._values: dict[Names, set[str]] = defaultdict(set)
        for text, settings in self._alone.items():
            for setting in settings:
                if text not in defaults or self._rule(setting) is KeyRule.HOST:
                    self._values[setting.name].add(setting.value)

    def _learn(self, texts: Collection[str], siblings: Iterable[Sequence[str | None]]) -> None:
        blocks: set[str] = set()
        keys: set[Names] = set()
        by_host = list(siblings)
        for text in texts:
            steps = self._dialect.steps(text) or ()
            given = [step.key for step in steps if isinstance(step, Setting)]
            if len(set(given)) < len(given):
                by_host.append([text])
        for of_one_host in by_host:
            more_blocks, more_keys = repeated_in(self._dialect, of_one_host)
            blocks |= more_blocks
            keys |= more_keys
        self._dialect.learn(blocks, keys)

    def suspects(self, may_meet: Callable[[set[str]], bool]) -> dict[str, frozenset[Names]]:
        """The texts that could clash, whichever node holds them, and the settings that would."""
        openers: dict[str, set[str]] = defaultdict(set)
        for text, settings in self._alone.items():
            for setting in settings:
                if setting.block.opening and not setting.block.record:
                    openers[setting.block.names[-1]].add(text)
            # A bare header counts too, since the next fragment may fill it.
            for step in (self._dialect.steps(text) or ())[-1:]:
                if isinstance(step, Open):
                    openers[step.name].add(text)
        reopened = {name for name, texts in openers.items() if may_meet(texts)}
        disputed = self._disputed()
        found = {}
        for text, settings in self._alone.items():
            names = set()
            for setting in settings:
                if setting.name in disputed and self._may_stand_once(setting, reopened):
                    names.add(setting.name)
            if names:
                found[text] = frozenset(names)
        return found

    def _rule(self, setting: Placed) -> KeyRule:
        return self._dialect.key_rule((*setting.block.names, setting.key), " " in setting.value)

    def _disputed(self) -> set[Names]:
        """A fragment alone shows only the end of a place: others open the blocks around it."""
        disputed: set[Names] = set()
        for name, values in self._values.items():
            for start in range(len(name)):
                others = self._values.get(name[start:])
                if others and (len(values) > 1 or others != values):
                    disputed.update((name, name[start:]))
        return disputed

    def _may_stand_once(self, setting: Placed, reopened: set[str]) -> bool:
        block = setting.block
        if block.record or self._rule(setting) is KeyRule.LIST:
            return False
        if self._rule(setting) is not KeyRule.UNKNOWN:
            return True
        if block.names:
            return block.names[-1] in reopened or self.is_known
        return bool(reopened) or self.is_known

    def doubt(self, text: str) -> str:
        """Why it cannot be told whether the text is about one host, if it cannot."""
        if self._dialect.steps(text) is None:
            return "peers exchange text that could not be parsed"
        if self.is_known:
            return ""
        for setting in self._alone[text]:
            if setting.block.in_list or len(self._values[setting.name]) < 2:
                continue
            rule = self._rule(setting)
            is_open = rule is KeyRule.UNKNOWN or (setting.block.record and rule is not KeyRule.LIST)
            if is_open:
                # The words after the first may be part of a value.
                key = setting.key.partition(" ")[0]
                return f'peers give "{key}" different values, which may be a list'
        return ""

    def clashes(self, node: Node, path: str, shares: list[Share]) -> Iterator[tuple[Export, Clash]]:
        own_words: set[str] = set()
        for share in shares:
            if not share.foreign:
                own_words.update(self._words(share.text))
        texts: dict[Export | None, list[str | None]] = defaultdict(list)
        claims: dict[tuple[int, Names], tuple[Placed, list[Claim]]] = {}
        structure = Structure(self._dialect)
        for text, export, foreign, presumed in shares:
            texts[export].append(text)
            for each in structure.add(text):
                if self._rule(each) is not KeyRule.LIST:
                    claim = Claim(each.value, export, foreign, presumed, each.block.opening)
                    claims.setdefault((each.block.record, each.name), (each, []))[1].append(claim)

        @cache
        def is_mixed(export: Export) -> bool:
            return not all(own_words.issuperset(self._words(text)) for text in texts[export])

        for first, rivals in claims.values():
            if len(rivals) > 1:
                section, reason = " > ".join(first.block.names), _REASONS.get(self._rule(first), "")
                setting = ContestedSetting(node, path, section, first.key, rivals, reason)
                for contradicted in setting.contradicted():
                    yield contradicted, Clash(setting, is_mixed(contradicted))

    def _words(self, text: str | None) -> Iterator[str]:
        """What a text says, leaving out the values that are not members of a list."""
        for setting in self._alone.get(text or "", ()):
            is_member = setting.block.record or self._rule(setting) is KeyRule.LIST
            yield "\n".join((*setting.name, setting.value) if is_member else setting.name[-1:])
        steps = self._dialect.steps(text) or []
        for step in steps:
            if isinstance(step, Entry):
                yield step.word
            elif isinstance(step, Open) and not (step is steps[-1] and step.level):
                yield f"[{step.name}]"
