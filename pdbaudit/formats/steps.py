"""What a reader makes of text, whatever its syntax: blocks that open and close, and settings.

A fragment is read alone, and may close what it did not open. Its steps then follow those of the
fragment before, so a text is parsed once however many files it is part of.
"""

from enum import Enum, auto
from typing import NamedTuple

DOCUMENT = "---"  # the name of a YAML document, and of a JSON object that has no key
DEEPEST = 40
LONGEST_LINE = 2000


class UnreadableError(Exception):
    """The text is not in the syntax that was expected."""


class Kind(Enum):
    ITEM = auto()  # of a list: it always repeats
    SECTION = auto()  # it stands once, unless its program says otherwise
    BLOCK = auto()  # it repeats, unless its program says otherwise
    TEXT = auto()  # a value that the next fragment may go on with: nothing in it is a setting


class Open(NamedTuple):
    """A step with a `level` first closes the open blocks of that level or deeper."""

    name: str
    kind: Kind
    level: int | None = None


class Close(NamedTuple):
    """It closes the innermost block that has no level."""


class Setting(NamedTuple):
    key: str
    value: str
    level: int | None = None
    bare: bool = False  # `keyword value`, with no sign between them


class Entry(NamedTuple):
    """A line that sets nothing, such as a member of a list."""

    word: str


Step = Open | Close | Setting | Entry
