"""Blocks in braces, as keepalived, nginx, BIND, HCL, Bacula and Corosync write them."""

import re
from collections.abc import Iterator

from pdbaudit.formats.steps import LONGEST_LINE, Close, Kind, Open, Step
from pdbaudit.formats.syntaxes.lines import statement

_TOKEN = re.compile(
    r"""(?P<comment>(?<!\S)(?:(?:\#|//|!\s)[^\n]*+|/\*\s.*?(?:\*/|\Z)))
      | (?P<open>\{) | (?P<close>\}) | (?P<end>[;\n])
      | (?P<list>(?<=[=:\s])[\[(](?=\s*+(?:\{|\Z))) | (?P<list_end>[\])])
      | "(?:[^"\\\n]|\\.)*+"? | [$%]\{[^{}\n]*+\}? | \[[^\[\]{}]*+\] | \([^(){}\n]*+\)
      | [^\s{};"$%\[\]()]++ | .""",
    re.VERBOSE | re.DOTALL,
)


def read(text: str) -> Iterator[Step]:
    words: list[str] = []
    ended = ""  # the statement before a line break: a brace on the next line makes it a name
    for token in _TOKEN.finditer(text + "\n"):
        if token.lastgroup is None:
            words.append(token[0])
            continue
        phrase = " ".join("".join(words).split())[:LONGEST_LINE].strip(", ")
        words = []
        if token.lastgroup in ("open", "list"):
            if phrase and ended:
                yield statement(ended)
            name = (phrase or ended).rstrip("=:> ")
            is_item = token.lastgroup == "list" or not name
            yield Open(name, Kind.ITEM if is_item else Kind.BLOCK)
            ended = ""
            continue
        if phrase:
            if ended:
                yield statement(ended)
            ended = phrase
        if token[0] in (";", "}", "]", ")") and ended:
            yield statement(ended)
            ended = ""
        if token.lastgroup in ("close", "list_end"):
            yield Close()
    if ended:
        yield statement(ended)
