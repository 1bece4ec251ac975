"""Readers for the syntaxes that have no standard: INI and its like, properties, braces and shell.

Each `read_` function turns the text of one fragment or file into steps: a block opens, a block
closes, a key is set, or a bare word stands alone. These syntaxes differ from program to program, so
the readers accept any text.
"""

import re
from collections.abc import Iterator

from pdbaudit.formats.steps import (
    MAX_LINE_LENGTH,
    BareWord,
    BlockKind,
    CloseBlock,
    KeyValue,
    OpenBlock,
    Step,
)

_INI_HEADER = re.compile(r"(\[\[?)([^\[\]]++)\]\]?\s*+(?:[#;].*)?")
_APACHE_TAG = re.compile(r"<(/?)([^<>]++)>")
# As in `port = 80`, `port: 80`, `export PORT=80` and Samba's `idmap config A : range = 1-9`.
_ASSIGNMENT = re.compile(
    r"""(?:export\s++)? ( (?:--)?[\w$@"'][^=:#;]*+ (?:(?<=\ ):\ [\w\ ]++(?<=\ )(?==))? )
        (?:=>?|:(?=\s|$)) (.*)""",
    re.VERBOSE,
)
# As in `Port 22` and `timeout client 30s`: up to three words, and a value. `/sbin/ifconfig` counts
# as `ifconfig`, and in a hosts file `127.0.1.1 web1` sets the key `127.0.1.1`.
_KEYWORDS = re.compile(
    r"(?:(?:/usr)?/s?bin/)?"
    r"((?:\$|--?)?[A-Za-z][\w.-]*+(?:\s++[A-Za-z_-]++(?=\s)){0,2}|127\.0\.[01]\.1)\s++(.+)"
)
# As in Erlang's `{port, 80}.`, Lisp's `(setq port 80)`, PHP's `define('PORT', 80);` and `port(80)`.
_BRACKETED = re.compile(
    r"""(?: (?:\((?:setq|set!?|define|defvar)\s | (?:define|set)\( | [({]) \s*+
            ["':]?(?=[A-Za-z][\w.-]*+["']?[\s,])
          | (?=[A-Za-z][\w.-]*+\() )
        ([\w.-]++) ["']?[\s,(]++ (?:\.\s++)? ([^=:{\[()}][^()}]*+) [)}][\s)}\],;.]*+""",
    re.VERBOSE,
)
# The rest of a line such as `a=1 b=2`.
_ANOTHER_ASSIGNMENT = re.compile(r"""[^\s"']*+\s++\w++=""")
_TRAILING_COMMENT = re.compile(r"\s[#;]")
_PROPERTY = re.compile(r"((?:\\.|[^\s=:\\])++)\s*+[=:]?\s*+(.*)")
# A token that is in no named group is part of a statement.
_BRACES_TOKEN = re.compile(
    r"""(?P<comment>(?<!\S)(?:(?:\#|//|!\s)[^\n]*+|/\*\s.*?(?:\*/|\Z)))
      | (?P<open>\{) | (?P<close>\}) | (?P<end>[;\n])
      | (?P<list>(?<=[=:\s])[\[(](?=\s*+(?:\{|\Z))) | (?P<list_end>[\])])
      | "(?:[^"\\\n]|\\.)*+"? | [$%]\{[^{}\n]*+\}? | \[[^\[\]{}]*+\] | \([^(){}\n]*+\)
      | [^\s{};"$%\[\]()]++ | .""",
    re.VERBOSE | re.DOTALL,
)
# A comment, an assignment such as `A=1` or `A+=(b)`, a bare `export`, or any other command.
_SHELL_STATEMENT = re.compile(
    r"""\#[^\n]*+
      | (?:(?:export|readonly|declare(?:\ -\w++)?)[ \t]++)?
        (?P<name>\w++)(?P<appends>\+|\[[^\]\n]{0,200}+\]\+?)?=
        (?P<value>(?:"(?:[^"\\]|\\.)*+"?|'[^']*+'?|\([^)]*+\)?|\\.|[^\s;"'(\\])*+)
      | export[ \t][\w \t]*+
      | (?P<command>[^\s;]++)[^\n]*+""",
    re.VERBOSE | re.DOTALL,
)
_SHELL_VARIABLE = re.compile(r"\$\{?(\w+)")


def read_lines(text: str) -> Iterator[Step]:
    """Read one statement a line, with [sections], Apache's tags, braces and indented blocks."""
    lines = list(_split_lines(text, comments=("#", ";", "//")))
    for number, (indent, line) in enumerate(lines):
        # Two levels lie outside any indentation: 0 is a [section], 1 a heading like `backend web`.
        level = indent + 2
        if header := _INI_HEADER.fullmatch(line):
            kind = BlockKind.ITEM if header[1] == "[[" else BlockKind.SECTION
            yield OpenBlock(header[2].strip(), kind, 0)
        elif tag := _APACHE_TAG.fullmatch(line):
            yield CloseBlock() if tag[1] else OpenBlock(tag[2], BlockKind.BLOCK)
        elif line.endswith("{"):
            yield OpenBlock(line.rstrip("{= \t"), BlockKind.BLOCK)
        elif line.startswith("}"):
            yield CloseBlock()
        elif line.startswith(("+", "- ")):
            # A plus opens one of Smokeping's targets, and a dash an item of a list.
            yield OpenBlock(line, BlockKind.ITEM, 1 if line[0] == "+" else level)
        else:
            step = _read_statement(line, level)
            yield step
            # What is indented below a line belongs to it, even in the next fragment.
            is_assignment = isinstance(step, KeyValue) and not step.is_keyword
            may_have_children = number + 1 == len(lines) or lines[number + 1][0] > indent
            if may_have_children and not is_assignment:
                kind = BlockKind.TEXT if line.endswith(("=", "\\")) else BlockKind.BLOCK
                yield OpenBlock(line.rstrip(":= \t"), kind, level)


def read_properties(text: str) -> Iterator[Step]:
    """Read Java's properties."""
    for _, line in _split_lines(text, comments=("#", "!")):
        parsed = _PROPERTY.fullmatch(line)
        # A line that goes on in the next fragment is part of a list, and so is a lone `host:port`.
        is_in_list = line.endswith("\\") or ("=" not in line and len(line.split()) == 1)
        if parsed and parsed[2] and not is_in_list:
            yield KeyValue(parsed[1], parsed[2])
        else:
            yield BareWord(line.split()[0])


def read_braces(text: str) -> Iterator[Step]:
    """Read blocks in braces, as keepalived, nginx, BIND, HCL, Bacula and Corosync write them."""
    words: list[str] = []
    # The last statement is held back, since a brace on the next line makes it a block's name.
    pending = ""
    for token in _BRACES_TOKEN.finditer(text + "\n"):
        if token.lastgroup is None:
            words.append(token[0])
            continue
        statement = " ".join("".join(words).split())[:MAX_LINE_LENGTH].strip(", ")
        words = []
        if statement and pending:
            yield _read_statement(pending)
        pending = statement or pending

        if token.lastgroup in ("open", "list"):
            name = pending.rstrip("=:> ")
            is_item = token.lastgroup == "list" or not name
            yield OpenBlock(name, BlockKind.ITEM if is_item else BlockKind.BLOCK)
            pending = ""
        elif pending and token[0] in (";", "}", "]", ")"):
            yield _read_statement(pending)
            pending = ""
        if token.lastgroup in ("close", "list_end"):
            yield CloseBlock()
    if pending:
        yield _read_statement(pending)


def read_shell(text: str) -> Iterator[Step]:
    """Read the variables of a shell script or an EnvironmentFile.

    An assignment is a KeyValue only if a later one would make it useless. It would not if the text
    uses the variable, as in A="$A more", or runs any command, which might use it. A command is read
    as a keyword and its value.
    """
    statements = list(_SHELL_STATEMENT.finditer(text))
    runs_commands = any(statement["command"] for statement in statements)
    used = set(_SHELL_VARIABLE.findall(text))
    for statement in statements:
        name = statement["name"]
        if name and _is_unclosed(statement["value"]):
            yield OpenBlock(name, BlockKind.TEXT)
        elif statement[0].startswith(('"', "'", ")")):
            yield CloseBlock()
        elif name and not (runs_commands or statement["appends"] or name in used):
            yield KeyValue(name, statement["value"].strip("\"'"))
        elif name:
            yield BareWord(name)
        elif statement["command"]:
            step = _read_statement(statement[0][:MAX_LINE_LENGTH])
            is_keyword = isinstance(step, KeyValue) and step.is_keyword
            yield step if is_keyword else BareWord(statement["command"])


def _is_unclosed(value: str) -> bool:
    """Return whether a shell value opens a quote or an array, and does not close it."""
    closer = {'"': '"', "'": "'", "(": ")"}.get(value[:1])
    return closer is not None and closer not in value[1:]


def _read_statement(line: str, level: int | None = None) -> KeyValue | BareWord:
    """Read `key = value`, `keyword value`, `{key, value}` and the like, or else a BareWord."""
    parsed = _ASSIGNMENT.fullmatch(line) or _KEYWORDS.fullmatch(line) or _BRACKETED.fullmatch(line)
    if not parsed:
        return BareWord(line.split()[0])
    key = parsed[1].strip()
    value = _TRAILING_COMMENT.split(parsed[2].strip(), 1)[0]
    # Dovecot writes the earlier value as `$key`, and from version 2.4 as `$SET:key`.
    has_earlier_value = f"${key}" in value.replace("$SET:", "$").split()
    appends = key.endswith("+") or "[]" in key or line.endswith("\\") or has_earlier_value
    # A line of several assignments is one item of a list, as each of Slurm's nodes is.
    if not value or appends or _ANOTHER_ASSIGNMENT.match(value):
        return BareWord(line.split()[0])
    is_keyword = parsed.re is _KEYWORDS
    return KeyValue(key.strip("\"'"), value.strip(" \t;,\"'"), level, is_keyword)


def _split_lines(text: str, comments: tuple[str, ...]) -> Iterator[tuple[int, str]]:
    """Yield the indentation and the text of each line that is neither blank nor a comment."""
    continued_lines_joined = re.sub(r"\\\r?\n(?=.)", " ", text)
    for raw in continued_lines_joined.split("\n"):
        line = raw.strip()
        if line and not line.startswith(comments):
            yield len(raw) - len(raw.lstrip()), line[:MAX_LINE_LENGTH]
