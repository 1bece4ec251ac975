"""Decides how one file is read, and reads its fragments into settings.

A `Dialect` holds the file's syntax, and which of its blocks and keys may repeat. The answers come
first from the policy and from the programs that `programs.toml` knows, then from what the hosts'
texts show, and last from what is usual in any file. `FileStructure` then works out which block each
setting stands in, as the fragments are read in order.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum, auto
from functools import cache
from itertools import accumulate
from pathlib import PurePosixPath
from typing import NamedTuple

from pdbaudit.common.grouping import matches_any
from pdbaudit.formats.config_syntaxes import read_braces, read_lines, read_properties, read_shell
from pdbaudit.formats.data_syntaxes import read_json, read_toml, read_xml, read_yaml
from pdbaudit.formats.programs import (
    Program,
    load_knowledge,
    matches_place,
    programs_reading,
    programs_recognised_in,
    syntax_of,
)
from pdbaudit.formats.steps import (
    DOCUMENT,
    MAX_DEPTH,
    BareWord,
    BlockKind,
    CloseBlock,
    KeyValue,
    OpenBlock,
    Step,
    UnreadableError,
)

# The names of nested blocks, outermost first. The last name may be a key.
KeyPath = tuple[str, ...]


class Syntax(NamedTuple):
    read: Callable[[str], Iterator[Step]]
    unique_keys: bool = False  # a key stands once in its block
    closes_blocks: bool = False  # if not, a block ends where the next one starts


SYNTAXES = {
    "braces": Syntax(read_braces, closes_blocks=True),
    "ini": Syntax(read_lines),
    "json": Syntax(read_json, unique_keys=True, closes_blocks=True),
    "lines": Syntax(read_lines),
    "properties": Syntax(read_properties, unique_keys=True),
    "shell": Syntax(read_shell, unique_keys=True),
    "toml": Syntax(read_toml, unique_keys=True),
    "xml": Syntax(read_xml, closes_blocks=True),
    "yaml": Syntax(read_yaml, unique_keys=True),
}
_TYPICAL_TEXT = {
    "json": r'\A\s*+[\[{,\s]*+"[^"\n]{1,200}+"[ \t]*+:',
    "ini": r"^[ \t]*+\[[^\n]{1,200}\][ \t\r]*+(?:[#;]|$)",
    "xml": r"^[ \t]*+<(?:\?xml|[^<>\n]{1,500}+(?:(?<=/)>|>[^<>\n]{0,500}+</))",
    "braces": r"^[^#\n{]{0,200}+(?<![$%])\{(?:\s|$)",
    "yaml": r"^(?:---[ \t\r]*+$|[ \t]*+- [\w.-]{1,200}+:\s)",
    "shell": r"^export \w{1,200}+=",
}
_SAMPLE_LENGTH = 4000
_UNINDENTED = 2  # the level that `read_lines` gives to a line without indentation


class BlockRule(Enum):
    """What it means when a file opens a block for the second time."""

    RECORD = auto()  # each opening describes a thing of its own, such as one peer
    SINGLE = auto()  # the second opening contradicts the first
    ADDITIVE = auto()  # the second opening continues the first


class KeyRule(Enum):
    """How many values a key may have in one block."""

    LIST = auto()  # any number
    UNKNOWN = auto()
    SINGLE = auto()  # one
    HOST = auto()  # one, because the key names the host that the file is on


class Dialect:
    """The syntax of one file or drop-in folder, and the rules for its blocks and keys.

    `texts` are all that any node has for the file. `programs` and the two `repeatable_` lists come
    from the policy. `merged_as` is "json" or "yaml" if concat merges the fragments as data.
    """

    def __init__(
        self,
        path: str,
        texts: Iterable[str],
        programs: Sequence[Program] = (),
        repeatable_sections: Sequence[str] = (),
        repeatable_keys: Sequence[str] = (),
        *,
        merged_as: str = "",
        drop_in: bool = False,
    ) -> None:
        samples = [text[:_SAMPLE_LENGTH] for text in texts]
        programs = programs_reading(path, programs) or programs_recognised_in(samples)
        self._program = _combine(programs)
        self.is_known = bool(programs)
        syntax = merged_as or self._program.syntax or syntax_of(path) or _guess_syntax(samples)
        self.syntax = SYNTAXES[syntax]
        # Each text is then a whole document, and does not continue the text before it.
        self.has_whole_documents = bool(merged_as) or drop_in
        # An unknown program may read each file of a drop-in folder on its own. Two files may then
        # set the same key, or open the same block, without a conflict.
        self._may_be_read_apart = drop_in and not programs
        self._file_name = PurePosixPath(path).name
        self._policy_sections = [name.strip("[] ").lower() for name in repeatable_sections]
        self._policy_keys = [key.lower() for key in repeatable_keys]
        self._table_arrays: set[str] = set()  # the [[tables]] in the texts that were read
        self._repeated_blocks: set[str] = set()
        self._repeated_keys: set[KeyPath] = set()
        self.own_keys: frozenset[str] = frozenset()  # see `note_own_keys`
        # Many nodes hold the same texts.
        self.read = cache(self._read)
        self.block_rule = cache(self._block_rule)
        self.key_rule = cache(self._key_rule)

    def allow_repeats(self, blocks: set[str], keys: set[KeyPath]) -> None:
        """Let these blocks and keys repeat, because one host's own text repeats them."""
        self._repeated_blocks |= blocks
        self._repeated_keys |= keys
        self.block_rule.cache_clear()
        self.key_rule.cache_clear()

    def note_own_keys(self, keys: Iterable[str]) -> None:
        """Note the keys that each exporter sets to its own name or address, such as `listen`."""
        self.own_keys = frozenset(keys)
        self.key_rule.cache_clear()

    def holds_a_list(self, names: KeyPath) -> bool:
        """Return whether the key stands once, with a value that lists several hosts."""
        return matches_place(names, self._program.list_keys)

    def keeps_first_value(self, names: KeyPath) -> bool:
        """Return whether the program takes the first of a key's values, and not the last."""
        return matches_place(names, self._program.first_value_keys)

    def _read(self, text: str | None) -> list[Step] | None:
        """Return the steps of a text, or None if it is unknown or not in the file's syntax."""
        if text is None:
            return None
        host_keys = load_knowledge().anywhere.host_keys + load_knowledge().once_per_host
        if re.fullmatch(r"[\w.-]+", text.strip()) and matches_place([self._file_name], host_keys):
            # ZooKeeper's myid holds only the value, and the file's name is the key.
            return [KeyValue(self._file_name, text.strip())]
        try:
            steps = list(self.syntax.read(text.removeprefix("\ufeff")))
        except UnreadableError:
            return None
        for step in steps:
            if isinstance(step, OpenBlock) and step.kind is BlockKind.ITEM and step.level == 0:
                self._table_arrays.add(step.name)
        return list(self._open_headings([self._with_known_key(step) for step in steps]))

    def _with_known_key(self, step: Step) -> Step:
        """Cut a key of several words down to its first, if the program has that keyword.

        The reader takes `replicaof db 6379` for the key `replicaof db`, but `db` is in the value.
        """
        if not (isinstance(step, KeyValue) and step.is_keyword and " " in step.key):
            return step
        keyword, _, rest = step.key.partition(" ")
        patterns = self._program.single_keys + self._program.host_keys
        if matches_place([keyword], tuple(key for key in patterns if "*" not in key)):
            return step._replace(key=keyword, value=f"{rest} {step.value}")
        return step

    def _open_headings(self, steps: list[Step]) -> Iterator[Step]:
        """Yield the steps, with each heading such as HAProxy's `backend web` made into a block."""
        after_heading = False
        for step in steps:
            if after_heading and isinstance(step, OpenBlock) and step.level == _UNINDENTED:
                continue  # The reader opened a block for the same line, as the next is indented.
            heading = self._heading_of(step)
            after_heading = heading is not None
            yield step if heading is None else OpenBlock(heading, BlockKind.BLOCK, 1)

    def _heading_of(self, step: Step) -> str | None:
        """Return the name of the block that the step is the heading of, or None."""
        headings = (self._program if self.is_known else load_knowledge().anywhere).headings
        if isinstance(step, KeyValue) and step.is_keyword and step.level == _UNINDENTED:
            keyword = step.key.split(" ")[0]
            return f"{step.key} {step.value}" if matches_place([keyword], headings) else None
        if isinstance(step, BareWord) and self.is_known and matches_place([step.word], headings):
            return step.word
        return None

    def _block_rule(self, names: KeyPath, kind: BlockKind) -> BlockRule:
        """Return the rule for the innermost of these blocks."""
        program, name = self._program, names[-1]
        if names == (DOCUMENT,):
            is_one = self.has_whole_documents or matches_place(names, program.single_blocks)
            return BlockRule.ADDITIVE if is_one else BlockRule.RECORD
        if kind in (BlockKind.ITEM, BlockKind.TEXT):
            return BlockRule.RECORD
        if matches_place(names, program.repeatable_blocks):
            return BlockRule.RECORD
        if matches_any(name.lower(), self._policy_sections):
            return BlockRule.RECORD
        if matches_place(names, program.additive_blocks):
            return BlockRule.ADDITIVE
        if matches_place(names, program.single_blocks):
            return BlockRule.SINGLE
        # In TOML, [a.b] below [[a]] belongs to that one element.
        dotted_prefixes = accumulate(name.split("."), "{}.{}".format)
        is_in_array = self._table_arrays and not self._table_arrays.isdisjoint(dotted_prefixes)
        if is_in_array or name in self._repeated_blocks:
            return BlockRule.RECORD
        return self._usual_block_rule(names, kind)

    def _usual_block_rule(self, names: KeyPath, kind: BlockKind) -> BlockRule:
        """Return the rule for a block of which neither its program nor the texts say anything."""
        knowledge = load_knowledge()
        usual = knowledge.anywhere
        if self._may_be_read_apart and _suggests_list_of_hosts(names):
            return BlockRule.RECORD
        if not self.syntax.unique_keys and matches_place(names, usual.repeatable_blocks):
            return BlockRule.RECORD
        if kind is BlockKind.SECTION and not self._may_be_read_apart:
            return BlockRule.SINGLE
        if matches_place(names, usual.single_blocks):
            return BlockRule.SINGLE
        # Two blocks with the same label, as in `zone example.com`, are about one thing. The program
        # may allow both, so the second counts as continuing the first.
        has_label = " " in names[-1].strip("[({, ")
        if kind is BlockKind.SECTION or has_label or matches_place(names, knowledge.aspects):
            return BlockRule.ADDITIVE
        is_xml_root = self.syntax is SYNTAXES["xml"] and len(names) == 1
        return BlockRule.ADDITIVE if is_xml_root and self._may_be_read_apart else BlockRule.RECORD

    def _key_rule(self, names: KeyPath, has_several_words: bool, is_keyword: bool) -> KeyRule:
        """Return the rule for the key that ends `names`.

        `has_several_words` is said of its value, which then cannot be the name of one host.
        """
        program, knowledge = self._program, load_knowledge()
        usual = knowledge.anywhere
        if matches_place(names, program.repeatable_keys):
            return KeyRule.LIST
        if matches_any(names[-1].lower(), self._policy_keys):
            return KeyRule.LIST
        if matches_place(names, program.host_keys):
            return KeyRule.HOST
        if names[-2:] in self._repeated_keys:
            return KeyRule.LIST
        if names[-1] in self.own_keys and self._host_has_once(names):
            return KeyRule.HOST
        if is_keyword and self.syntax is SYNTAXES["shell"]:
            return KeyRule.LIST  # It is a command.
        keys_are_unique = self.syntax.unique_keys and not self._may_be_read_apart
        if not keys_are_unique and matches_place(names, usual.repeatable_keys):
            return KeyRule.LIST
        names_a_host = matches_place(names, usual.host_keys) and not has_several_words
        if names_a_host and not matches_place(names, knowledge.rosters):
            return KeyRule.HOST
        if keys_are_unique or matches_place(names, program.single_keys + program.list_keys):
            return KeyRule.SINGLE
        return KeyRule.UNKNOWN

    def _host_has_once(self, names: KeyPath) -> bool:
        """Return whether the key sets something that a host has once, such as its name."""
        knowledge = load_knowledge()
        if len(names) == 1 and self._file_name.startswith("*"):
            return False  # Each file of a folder may describe another host.
        about_this_host = knowledge.aspects + knowledge.anywhere.single_blocks
        if len(names) == 2 and matches_place(names[:1], about_this_host):
            names = names[1:]
        return matches_place(names, knowledge.once_per_host)


def _combine(programs: Sequence[Program]) -> Program:
    """Return one program with the patterns of all of these, and the first syntax that is stated."""
    fields = vars(Program()).copy()
    for program in programs:
        for name, value in vars(program).items():
            if isinstance(value, str):
                fields[name] = fields[name] or value
            else:
                fields[name] += tuple(value)
    return Program(**fields)


def _guess_syntax(samples: Sequence[str]) -> str:
    """Return the first syntax whose typical text is in any of the samples."""
    for syntax, pattern in _TYPICAL_TEXT.items():
        if any(re.search(pattern, sample, re.MULTILINE) for sample in samples):
            return syntax
    return "lines"


def _suggests_list_of_hosts(names: KeyPath) -> bool:
    """Return whether any of these blocks has a name such as `peers` or `backend`."""
    knowledge = load_knowledge()
    if any(matches_place([name], knowledge.members) for name in names):
        return True
    return matches_place(names, knowledge.rosters)


class Block(NamedTuple):
    """One opening of a block. Openings are numbered from 1 as the file is read; 0 means none.

    The numbers tell equal names apart. Keys in two `[Peer]` blocks have different `record`s, and
    so do not conflict. Keys in two `[mysqld]` blocks share a `record`, and differ in `opening`.
    """

    names: KeyPath = ()  # its own name, after those of the blocks around it
    record: int = 0  # the number of the nearest RECORD block: this one, or one around it
    opening: int = 0  # the number of the nearest SINGLE block
    level: int | None = None
    in_list: bool = False  # the syntax itself says that this is, or is inside, an item of a list
    in_text: bool = False  # this is inside a value that spans fragments


class PlacedSetting(NamedTuple):
    """A key and its value, with the block that they stand in."""

    block: Block
    key: str
    value: str
    path: KeyPath  # the block's names, and then the key in lower case with `_` for `-`
    is_keyword: bool


def normal_key(key: str) -> str:
    """Return one spelling for `Server-ID` and `server_id`."""
    return key.lower().replace("-", "_")


class FileStructure:
    """The blocks that are open in one file, as far as it has been read."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._stack = [Block()]  # the first is the top of the file, and is never closed
        self._openings = 0

    def add(self, text: str | None) -> Iterator[PlacedSetting]:
        """Read the file's next fragment, and yield its settings. None is a text that is unknown."""
        if self._dialect.has_whole_documents:
            del self._stack[1:]
        steps = self._dialect.read(text)
        if steps is None and not self._dialect.syntax.closes_blocks:
            # Text that cannot be read may have opened any section.
            self._open(OpenBlock("", BlockKind.ITEM, 0))
        for step in steps or ():
            if isinstance(step, KeyValue):
                self._close_from(step.level)
                block = self._stack[-1]
                if not block.in_text:
                    path = (*block.names, normal_key(step.key))
                    yield PlacedSetting(block, step.key, step.value, path, step.is_keyword)
            elif isinstance(step, OpenBlock):
                self._open(step)
            elif isinstance(step, CloseBlock):
                self._close_from(-1)
                if len(self._stack) > 1:
                    self._stack.pop()

    def _close_from(self, level: int | None) -> None:
        """Close the innermost blocks, as long as they have this level or a deeper one."""
        while level is not None:
            innermost = self._stack[-1].level
            if innermost is None or innermost < level:
                return
            self._stack.pop()

    def _open(self, step: OpenBlock) -> None:
        self._close_from(step.level)
        self._openings += 1
        outer = self._stack[-1]
        names = (*outer.names, step.name)[-MAX_DEPTH:]
        rule = self._dialect.block_rule(names, step.kind)
        block = Block(
            names=outer.names if step.name == DOCUMENT else names,
            record=self._openings if rule is BlockRule.RECORD else outer.record,
            opening=self._openings if rule is BlockRule.SINGLE else outer.opening,
            level=step.level,
            in_list=outer.in_list or (step.kind is BlockKind.ITEM and rule is BlockRule.RECORD),
            in_text=outer.in_text or step.kind is BlockKind.TEXT,
        )
        self._stack.append(block)


def find_repeats(dialect: Dialect, texts: Iterable[str | None]) -> tuple[set[str], set[KeyPath]]:
    """Return the blocks and the keys that one host's texts repeat with different values.

    A key comes with the name of its block, if it has one.
    """
    blocks, keys = set(), set()
    first_seen: dict[tuple[int, KeyPath], PlacedSetting] = {}
    structure = FileStructure(dialect)
    for text in texts:
        for setting in structure.add(text):
            block = setting.block
            earlier = first_seen.setdefault((block.record, setting.path), setting)
            if earlier.value == setting.value:
                continue
            if block.names and earlier.block.opening != block.opening:
                blocks.add(block.names[-1])
            else:
                keys.add((*block.names[-1:], setting.key))
    return blocks, keys
