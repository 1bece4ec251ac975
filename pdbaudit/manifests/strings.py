"""The parts of a double-quoted string."""

import re

from pdbaudit.manifests.lexer import KEYWORDS, ManifestError, tokenize
from pdbaudit.manifests.parser import Parser
from pdbaudit.manifests.syntax import OPAQUE, Constant, Expression, Quoted, Variable

_SPECIAL = re.compile(
    r"""\\u(?P<code>[0-9a-fA-F]{4}|\{[0-9a-fA-F]{1,5}\}) | \\(?P<escaped>[\\$'"rnts\n])
    | \$(?P<name>(?:::)?\w+(?:::\w+)*) | \$\{""",
    re.VERBOSE | re.ASCII,
)
_ESCAPES = {"r": "\r", "n": "\n", "t": "\t", "s": " ", "\n": ""}


def parts_of(string: Quoted) -> list[Expression]:
    if string.parts is None:
        try:
            string.parts = _split(string)
        except (ManifestError, RecursionError):
            string.parts = [OPAQUE]
    return string.parts


def _split(string: Quoted) -> list[Expression]:
    parts: list[Expression] = []
    position = 0
    while found := _SPECIAL.search(string.raw, position):
        parts.append(Constant(string.raw[position : found.start()]))
        position = found.end()
        if found["code"]:
            parts.append(Constant(chr(int(found["code"].strip("{}"), 16))))
        elif found["escaped"]:
            parts.append(Constant(_ESCAPES.get(found["escaped"], found["escaped"])))
        elif found["name"]:
            parts.append(Variable(found["name"], string.body, string.offset))
        else:
            end = tokenize(string.raw, position, depth=1).ends[-1]
            parts.append(_embedded(string.raw[position : end - 1].strip(), string))
            position = end
    return [*parts, Constant(string.raw[position:])]


def _embedded(code: str, string: Quoted) -> Expression:
    tokens = tokenize(code)
    first, second = tokens.kinds[:2]
    # In `${x}`, `${x[0]}` and `${x.f}` the bare word is a variable.
    is_name = first in ("word", "number") or first in KEYWORDS - {"true", "false"}
    if is_name and second in ("end", "[", "."):
        tokens = tokenize(f"${code}")
    return Parser(tokens, string.body, string.offset).statements("end")
