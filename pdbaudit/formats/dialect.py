"""How one file is read: its syntax, and which of its blocks and keys may stand more than once."""

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from functools import cache
from itertools import accumulate
from pathlib import PurePosixPath

from pdbaudit.common.patterns import matches_any
from pdbaudit.formats.programs import (
    Places,
    Program,
    knowledge,
    programs_marked_in,
    programs_reading,
    syntax_of,
)
from pdbaudit.formats.steps import DOCUMENT, Entry, Kind, Open, Setting, Step, UnreadableError
from pdbaudit.formats.syntaxes import SAMPLE_LENGTH, SYNTAXES, guess_syntax

Names = tuple[str, ...]  # of the blocks around something, outermost first


class BlockRule(Enum):
    RECORD = auto()  # each opening is a thing of its own
    SINGLE = auto()  # a second opening contradicts the first
    ADDITIVE = auto()  # a second opening goes on with the first


class KeyRule(Enum):
    LIST = auto()
    UNKNOWN = auto()
    SINGLE = auto()
    HOST = auto()  # it names one host


class Dialect:
    def __init__(
        self,
        path: str,
        texts: Iterable[str],
        added: Sequence[Program] = (),
        repeatable_sections: Sequence[str] = (),
        repeatable_keys: Sequence[str] = (),
        *,
        merged_as: str = "",
        drop_in: bool = False,
    ) -> None:
        samples = [text[:SAMPLE_LENGTH] for text in texts]
        programs = programs_reading(path, added) or programs_marked_in(samples)
        stated = next((each.syntax for each in programs if each.syntax), "")
        self.syntax = SYNTAXES[merged_as or stated or syntax_of(path) or guess_syntax(samples)]
        self.is_known = bool(programs)
        # Whole documents, which are merged; not text that runs on from one piece to the next.
        self.is_merged = bool(merged_as) or drop_in
        # An unknown program may as well read each file of its folder alone.
        self._cautious = drop_in and not programs
        self._file_name = PurePosixPath(path).name

        def places(field: str) -> Places:
            return Places(pattern for each in programs for pattern in getattr(each, field))

        self._headings = places("headings") if programs else Places(knowledge().anywhere.headings)
        self._single_blocks, self._host_keys = places("single_blocks"), places("host_keys")
        self._repeatable_blocks = places("repeatable_blocks")
        self._additive_blocks = places("additive_blocks")
        self._single_keys, self._repeatable_keys = places("single_keys"), places("repeatable_keys")
        self._usually_single = Places(knowledge().anywhere.single_blocks)
        self._usually_host = Places(knowledge().anywhere.host_keys)
        self._usually_list = Places(knowledge().anywhere.repeatable_keys)
        self._members, self._rosters = Places(knowledge().members), Places(knowledge().rosters)
        self._usually_record = Places(knowledge().anywhere.repeatable_blocks)
        self._aspects = Places(knowledge().aspects)
        self._excused_sections = [each.strip("[] ").lower() for each in repeatable_sections]
        self._excused_keys = [each.lower() for each in repeatable_keys]
        self._arrays: set[str] = set()
        self._seen_blocks: set[str] = set()
        self._seen_keys: set[Names] = set()
        self.steps = cache(self._read)
        self.block_rule = cache(self._block_rule)
        self.key_rule = cache(self._key_rule)

    def learn(self, blocks: set[str], keys: set[Names]) -> None:
        """These were seen to repeat in one host's own text, so they are meant to."""
        self._seen_blocks |= blocks
        self._seen_keys |= keys
        self.block_rule.cache_clear()
        self.key_rule.cache_clear()

    def _speaks_of_members(self, names: Names) -> bool:
        """Whether its name alone suggests a list of hosts."""
        return any((name,) in self._members for name in names) or names in self._rosters

    def _read(self, text: str | None) -> list[Step] | None:
        """None if the text is unknown, or is not in the file's syntax."""
        if text is None:
            return None
        try:
            return list(self._adjusted(self.syntax.read(text.removeprefix("\ufeff")), text))
        except UnreadableError:
            return None

    def _adjusted(self, steps: Iterator[Step], text: str) -> Iterator[Step]:
        if text.strip().isalnum() and (self._file_name,) in self._usually_host:
            # ZooKeeper's myid holds the value alone.
            yield Setting(self._file_name, text.strip())
            return
        heading = False
        for step in steps:
            if isinstance(step, Open) and step.kind is Kind.ITEM and step.level == 0:
                self._arrays.add(step.name)
            if heading and isinstance(step, Open) and step.level == 2:
                continue  # the heading again, as the line above an indented one
            heading = False
            if isinstance(step, Setting) and step.bare and step.level == 2:
                heading = (step.key.split(" ")[0],) in self._headings
                if heading:
                    step = Open(f"{step.key} {step.value}", Kind.BLOCK, 1)
            elif isinstance(step, Entry) and self.is_known and (step.word,) in self._headings:
                heading, step = True, Open(step.word, Kind.BLOCK, 1)
            yield step

    def _block_rule(self, names: Names, kind: Kind) -> BlockRule:
        name = names[-1]
        if name == DOCUMENT and len(names) == 1:
            is_one = self.is_merged or names in self._single_blocks
            return BlockRule.ADDITIVE if is_one else BlockRule.RECORD
        if kind in (Kind.ITEM, Kind.TEXT) or names in self._repeatable_blocks:
            return BlockRule.RECORD
        if self._excused_sections and matches_any(name.lower(), self._excused_sections):
            return BlockRule.RECORD
        if names in self._additive_blocks:
            return BlockRule.ADDITIVE
        if names in self._single_blocks:
            return BlockRule.SINGLE
        # In TOML, [a.b] below [[a]] belongs to that one element.
        parents = accumulate(name.split("."), "{}.{}".format)
        if name in self._seen_blocks or (self._arrays and not self._arrays.isdisjoint(parents)):
            return BlockRule.RECORD
        if self._cautious and self._speaks_of_members(names):
            return BlockRule.RECORD
        if not self.syntax.unique_keys and names in self._usually_record:
            return BlockRule.RECORD
        if kind is Kind.SECTION and not self._cautious:
            return BlockRule.SINGLE
        if names in self._usually_single:
            return BlockRule.SINGLE
        # Two blocks with one label are about one thing, but may both be allowed.
        if kind is Kind.SECTION or " " in name or names in self._aspects:
            return BlockRule.ADDITIVE
        is_root = self._cautious and self.syntax is SYNTAXES["xml"] and len(names) == 1
        return BlockRule.ADDITIVE if is_root else BlockRule.RECORD

    def _key_rule(self, names: Names, is_phrase: bool) -> KeyRule:
        """`names` ends with the key. A phrase is a value of several words."""
        if names in self._repeatable_keys or matches_any(names[-1].lower(), self._excused_keys):
            return KeyRule.LIST
        if names in self._host_keys:
            return KeyRule.HOST
        unique = self.syntax.unique_keys and not self._cautious
        if names[-2:] in self._seen_keys or (not unique and names in self._usually_list):
            return KeyRule.LIST
        if names in self._usually_host and not is_phrase and names not in self._rosters:
            return KeyRule.HOST
        return KeyRule.SINGLE if unique or names in self._single_keys else KeyRule.UNKNOWN
