"""Syntaxes of one statement a line: INI, `keyword value`, Apache's tags and Java's properties."""

import re
from collections.abc import Iterator

from pdbaudit.formats.steps import LONGEST_LINE, Close, Entry, Kind, Open, Setting, Step

_HEADER = re.compile(r"(\[\[?)([^\[\]]++)\]\]?\s*+(?:[#;].*)?")
_TAG = re.compile(r"<(/?)([^<>]++)>")
_ASSIGNMENT = re.compile(r"""(?:export\s++)?([\w$@"'][^=:#;]*+)(?:=>?|:(?=\s|$))(.*)""")
_KEYWORDS = re.compile(r"([$-]?[A-Za-z][\w.-]*+(?:\s++[A-Za-z_-]++(?=\s)){0,2})\s++(.+)")
_ANOTHER_ASSIGNMENT = re.compile(r"""[^\s"']*+\s++\w++=""")
_COMMENT = re.compile(r"\s[#;]")
_PROPERTY = re.compile(r"((?:\\.|[^\s=:\\])++)\s*+[=:]?\s*+(.*)")


def read(text: str) -> Iterator[Step]:
    lines = list(_significant(text, ("#", ";", "//")))
    for number, (indent, line) in enumerate(lines):
        level = indent + 2  # below a header, and below a keyword that acts as one
        is_last = number + 1 == len(lines)
        if header := _HEADER.fullmatch(line):
            yield Open(header[2].strip(), Kind.ITEM if header[1] == "[[" else Kind.SECTION, 0)
        elif tag := _TAG.fullmatch(line):
            yield Close() if tag[1] else Open(tag[2], Kind.BLOCK)
        elif line.endswith("{"):
            yield Open(line.rstrip("{= \t"), Kind.BLOCK)
        elif line.startswith("}"):
            yield Close()
        elif line.startswith(("+", "- ")):
            yield Open(line, Kind.ITEM, 1 if line[0] == "+" else level)
        else:
            step = statement(line, level)
            yield step
            # What is indented below a line belongs to it, even in the next fragment.
            has_value = isinstance(step, Setting) and not step.bare
            if not has_value and (is_last or lines[number + 1][0] > indent):
                kind = Kind.TEXT if line.endswith(("=", "\\")) else Kind.BLOCK
                yield Open(line.rstrip(":= \t"), kind, level)


def statement(line: str, level: int | None = None) -> Setting | Entry:
    """One `key = value`, `key: value` or `keyword value`."""
    if found := _ASSIGNMENT.fullmatch(line) or _KEYWORDS.fullmatch(line):
        key, value = found[1].strip(), _COMMENT.split(found[2].strip(), 1)[0]
        # A line of several assignments is a record, as Slurm's nodes are.
        is_list = (
            key.endswith(("+", "[]")) or line.endswith("\\") or _ANOTHER_ASSIGNMENT.match(value)
        )
        if value and not is_list:
            return Setting(key.strip("\"'"), value.strip(" \t;,\"'"), level, found.re is _KEYWORDS)
    return Entry(line.split()[0])


def read_properties(text: str) -> Iterator[Step]:
    for _, line in _significant(text, ("#", "!")):
        # A line that goes on in the next fragment, or came from the last, is part of a list.
        found = _PROPERTY.fullmatch(line)
        if found and found[2] and not line.endswith("\\") and not _is_address(line):
            yield Setting(found[1], found[2])
        else:
            yield Entry(line.split()[0])


def _is_address(line: str) -> bool:
    return "=" not in line and len(line.split()) == 1


def _significant(text: str, comments: tuple[str, ...]) -> Iterator[tuple[int, str]]:
    """Each line that says something, with its indentation."""
    for raw in re.sub(r"\\\r?\n(?=.)", " ", text).split("\n"):
        line = raw.strip()
        if line and not line.startswith(comments):
            yield len(raw) - len(raw.lstrip()), line[:LONGEST_LINE]
