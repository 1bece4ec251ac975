"""Works out which block each setting stands in, as a file's fragments are read in order."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pdbaudit.formats.dialect import BlockRule, Dialect, KeyPath
from pdbaudit.formats.steps import DOCUMENT, MAX_DEPTH, BlockKind, CloseBlock, KeyValue, OpenBlock


class Block(NamedTuple):
    """One opening of a block. A file's openings are numbered from 1, and 0 means none."""

    names: KeyPath = ()  # its own name, after those of the blocks around it
    record: int = 0  # the innermost opening, here or around it, of a block that may repeat
    opening: int = 0  # the same, of a block that should stand once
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
