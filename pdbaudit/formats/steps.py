"""The steps that the text of any syntax is read into: open a block, set a key, close a block.

A concat fragment is read alone, so it may close a block that it did not open, or leave one open.
The steps of a file are those of its fragments, in order. Each text is therefore parsed once,
however many nodes have it in a file.

Some syntaxes never close a block: an INI section lasts until the next, and a YAML mapping until
the indentation ends. Their steps have a `level`, and such a step first closes the open blocks of
that level or deeper.
"""

from enum import Enum, auto
from typing import NamedTuple

DOCUMENT = "---"  # the block name of a YAML document, and of a JSON object that has no key
MAX_DEPTH = 40
MAX_LINE_LENGTH = 2000


class UnreadableError(Exception):
    """The text is not in the syntax that was expected."""


class BlockKind(Enum):
    """What the syntax itself says about a block."""

    ITEM = auto()  # an item of a list, which always repeats
    SECTION = auto()  # stands once, unless its program says otherwise
    BLOCK = auto()  # repeats, unless its program says otherwise
    TEXT = auto()  # a value that the next fragment may continue; nothing in it is a setting


class OpenBlock(NamedTuple):
    name: str
    kind: BlockKind
    level: int | None = None


class CloseBlock(NamedTuple):
    """The end of the innermost block that has no level."""


class KeyValue(NamedTuple):
    key: str
    value: str
    level: int | None = None
    is_keyword: bool = False  # written as `keyword value`, with no sign between the two


class BareWord(NamedTuple):
    """A member of a list, or the first word of any other line that sets nothing."""

    word: str


Step = OpenBlock | CloseBlock | KeyValue | BareWord
