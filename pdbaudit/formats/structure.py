"""Where each setting stands in a file, as its pieces are read in order."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pdbaudit.formats.dialect import BlockRule, Dialect, Names
from pdbaudit.formats.steps import DEEPEST, DOCUMENT, Close, Kind, Open, Setting


class Block(NamedTuple):
    names: Names = ()
    record: int = 0  # which opening of a repeatable block it is, or is inside; 0 if none
    opening: int = 0  # the same, of a block that stands once
    level: int | None = None
    in_list: bool = False  # the syntax itself says that its record repeats
    in_text: bool = False


class Placed(NamedTuple):
    block: Block
    key: str
    value: str
    name: Names  # its place, and its key in one spelling


class Structure:
    """One file, as far as it has been read."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._open = [Block()]
        self._openings = 0

    def add(self, text: str | None) -> Iterator[Placed]:
        dialect = self._dialect
        if dialect.is_merged:
            del self._open[1:]
        steps = dialect.steps(text)
        if steps is None and not dialect.syntax.closes_blocks:
            # Text that cannot be seen may have opened any section.
            self._enter(Open("", Kind.ITEM, 0))
        for step in steps or ():
            if isinstance(step, Setting):
                self._leave(step.level)
                block = self._open[-1]
                if block.in_text:
                    continue
                name = (*block.names, step.key.lower().replace("-", "_"))
                yield Placed(block, step.key, step.value, name)
            elif isinstance(step, Open):
                self._enter(step)
            elif isinstance(step, Close):
                self._leave(-1)
                if len(self._open) > 1:
                    self._open.pop()

    def _leave(self, level: int | None) -> None:
        while level is not None and (inner := self._open[-1].level) is not None and inner >= level:
            self._open.pop()

    def _enter(self, step: Open) -> None:
        self._leave(step.level)
        self._openings += 1
        outer = self._open[-1]
        names = (*outer.names, step.name)[-DEEPEST:]
        rule = self._dialect.block_rule(names, step.kind)
        self._open.append(
            Block(
                outer.names if step.name == DOCUMENT else names,
                self._openings if rule is BlockRule.RECORD else outer.record,
                self._openings if rule is BlockRule.SINGLE else outer.opening,
                step.level,
                outer.in_list or (step.kind is Kind.ITEM and rule is BlockRule.RECORD),
                outer.in_text or step.kind is Kind.TEXT,
            )
        )


def repeated_in(dialect: Dialect, texts: Iterable[str | None]) -> tuple[set[str], set[Names]]:
    """The blocks and the keys that these texts, all of one host, give several values."""
    blocks, keys = set(), set()
    first: dict[tuple[int, Names], Placed] = {}
    structure = Structure(dialect)
    for text in texts:
        for setting in structure.add(text):
            block = setting.block
            earlier = first.setdefault((block.record, setting.name), setting)
            if earlier.value == setting.value:
                continue
            if block.names and earlier.block.opening != block.opening:
                blocks.add(block.names[-1])
            else:
                keys.add((*block.names[-1:], setting.key))
    return blocks, keys
