"""One reader for each syntax, and a guess at the syntax of a file that no program claims."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from pdbaudit.formats.steps import Step
from pdbaudit.formats.syntaxes import (
    braces,
    json_text,
    lines,
    shell,
    toml_text,
    xml_text,
    yaml_text,
)


class Syntax(NamedTuple):
    read: Callable[[str], Iterator[Step]]
    unique_keys: bool = False  # a key stands once in its block
    closes_blocks: bool = False  # False: a block ends where the next one starts


SYNTAXES = {
    "braces": Syntax(braces.read, closes_blocks=True),
    "ini": Syntax(lines.read),
    "json": Syntax(json_text.read, unique_keys=True, closes_blocks=True),
    "lines": Syntax(lines.read),
    "properties": Syntax(lines.read_properties, unique_keys=True),
    "shell": Syntax(shell.read, unique_keys=True),
    "toml": Syntax(toml_text.read, unique_keys=True),
    "xml": Syntax(xml_text.read, closes_blocks=True),
    "yaml": Syntax(yaml_text.read, unique_keys=True),
}

# The first whose sign is in any of a file's fragments is taken.
_SIGNS = {
    "json": r'\A\s*+[\[{,\s]*+"[^"\n]{1,200}+"[ \t]*+:',
    "ini": r"^[ \t]*+\[[^\n]{1,200}\][ \t\r]*+(?:[#;]|$)",
    "xml": r"^[ \t]*+<(?:\?xml|[^<>\n]{1,500}+(?:(?<=/)>|>[^<>\n]{0,500}+</))",
    "braces": r"^[^#\n{]{0,200}+(?<![$%])\{(?:\s|$)",
    "yaml": r"^(?:---[ \t\r]*+$|[ \t]*+- [\w.-]{1,200}+:\s)",
    "shell": r"^export \w{1,200}+=",
}
SAMPLE_LENGTH = 4000


def guess_syntax(texts: Iterable[str]) -> str:
    samples = [text[:SAMPLE_LENGTH] for text in texts]
    for name, sign in _SIGNS.items():
        if any(map(re.compile(sign, re.MULTILINE).search, samples)):
            return name
    return "lines"
