"""Splits Puppet source into tokens, and turns a heredoc into an ordinary string.

A string is one token, however much code it interpolates. Whether `/` divides or starts a regex
depends on the token before it. A heredoc's token is its marker: the body starts on the next line,
and is stored apart.
"""

import re
from bisect import bisect_left
from dataclasses import dataclass, field

MAX_NESTING = 64

KEYWORDS = frozenset(
    {"and", "case", "class", "default", "define", "else", "elsif", "false", "if", "in"}
    | {"inherits", "node", "or", "true", "undef", "unless"}
)
_BEFORE_DIVISION = frozenset(
    {")", "]", "|>", "|>>", "word", "type", "variable", "number", "single", "double", "heredoc"}
    | {"true", "false", "regex"}
)
_TOKEN = re.compile(
    r"""\s*(?:\#[^\n]*\s*)*(?:
      (?P<mark>[{}\[\](),;?.*%]|=[>=~]?|:(?!:\w)|<<\||<\||\|>>|\|>|\||[-~+]>|<[-~=<]?|>[=>]?
        |![=~]?|[-+]|@@|@(?!\())
    | (?P<variable>\$(?:::)?\w+(?:::\w+)*)
    | (?P<word>(?:::)?[a-z_](?:[\w-]*\w)?(?:::[a-zA-Z_](?:[\w-]*\w)?)*)
    | (?P<single>'[^'\\]*(?:\\.[^'\\]*)*')
    | (?P<double>"[^"\\$]*(?:(?:\\.|\$\{[\w:]*\}|\$(?!\{))[^"\\$]*)*")
    | (?P<type>(?:::)?[A-Z]\w*(?:::\w+)*)
    | (?P<number>[0-9]\w*(?:\.[0-9]\w*)?(?:(?<=[eE])-[0-9]+)?)
    | (?P<other>.)
    | (?P<end>\Z))""",
    re.VERBOSE | re.DOTALL,
)
_REGEX = re.compile(r"/[^/\\]*(?:\\.[^/\\]*)*/", re.DOTALL)
_HEREDOC = re.compile(r"@\(([^:/\r\n)]+)(?:[:/][^\n)]*)?\)")
_BRACE_DEPTH = {"{": 1, "}": -1}
_IN_STRING = re.compile(r'\\.|"|\$\{', re.DOTALL)

_HEREDOC_CLOSING = re.compile(r"(?P<margin>[ \t]*)(?P<bar>\|)?[ \t]*(?P<trim>-)?")
_ALL_ESCAPES = "trnsuL$"


class ManifestError(Exception):
    """The source cannot be read. `offset` is the position in it at which that shows."""

    def __init__(self, reason: str, offset: int) -> None:
        super().__init__(reason)
        self.reason = reason
        self.offset = offset


@dataclass(slots=True, eq=False)
class Tokens:
    """The tokens of one source, as parallel lists, which are cheaper than an object a token.

    The kind of a keyword or a punctuation mark is its own text. Any other kind is a name such as
    "variable", "type", "single" or "double" (the last two are quoted strings).
    """

    source: str
    kinds: list[str] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    heredocs: dict[int, slice] = field(default_factory=dict)  # bodies, with their closing lines
    _newlines: list[int] | None = None

    def text(self, index: int) -> str:
        return self.source[self.starts[index] : self.ends[index]]

    def line(self, index: int) -> int:
        if self._newlines is None:
            self._newlines = [match.start() for match in re.finditer("\n", self.source)]
        return bisect_left(self._newlines, self.starts[index]) + 1

    def folded(self, first: int, stop: int) -> str:
        """Return the tokens from `first` up to `stop` as one line, without comments."""
        pieces = []
        for index in range(first, stop):
            if index > first and self.starts[index] > self.ends[index - 1]:
                pieces.append(" ")
            pieces.append(self.text(index))
        return " ".join(line.strip() for line in "".join(pieces).split("\n"))


def tokenize(source: str, start: int = 0, depth: int = 0) -> Tokens:
    """Return the tokens of the source, or raise ManifestError.

    With a `depth`, `start` is just inside a `${`, and only the tokens up to its `}` are returned.
    """
    if depth > MAX_NESTING:
        raise ManifestError(f"nested more than {MAX_NESTING} deep", start)
    tokens = Tokens(source)
    kinds, starts, ends = tokens.kinds, tokens.starts, tokens.ends
    position, braces = start, 0
    # After a heredoc's marker, code runs to `limit` and goes on at `resume`, past the bodies.
    limit, resume = len(source), None
    while True:
        match = _TOKEN.match(source, position, limit)
        assert match and match.lastgroup
        kind = match.lastgroup
        begin, position = match.span(kind)
        if kind == "mark":
            kind = source[begin:position]
            if depth:
                braces += _BRACE_DEPTH.get(kind, 0)
                if braces < 0:
                    break
        elif kind == "word":
            word = source[begin:position]
            if word in KEYWORDS:
                kind = word
        elif kind == "other":
            character = source[begin]
            if character == '"':
                kind, position = "double", _string_end(source, begin, depth)
                if position > limit:
                    raise ManifestError("a string runs into a heredoc", begin)
            elif source.startswith("/*", begin):
                position = source.find("*/", begin + 2, limit) + 2
                if position < 2:
                    raise ManifestError("a comment is never closed", begin)
                continue
            elif character == "/":
                divides = kinds and kinds[-1] in _BEFORE_DIVISION
                regex = None if divides else _REGEX.match(source, begin, limit)
                kind, position = ("regex", regex.end()) if regex else ("/", position)
            elif marker := _HEREDOC.match(source, begin, limit):
                kind, position = "heredoc", marker.end()
                if resume is None:
                    limit = resume = _line_end(source, position)
                body, resume = resume + 1, _heredoc_end(source, marker, resume)
                tokens.heredocs[len(kinds)] = slice(body, resume)
            elif character == "'":
                raise ManifestError("a string is never closed", begin)
            else:
                raise ManifestError(f"unexpected character {character!r}", begin)
        elif kind == "end":
            if resume is not None:
                position, limit, resume = resume, len(source), None
                continue
            if depth:
                raise ManifestError("a ${ is never closed", start)
            break
        kinds.append(kind)
        starts.append(begin)
        ends.append(position)
    # Two, so that the parser can always look one token ahead.
    kinds += ["end", "end"]
    starts += [begin, begin]
    ends += [position, position]
    return tokens


def _string_end(source: str, begin: int, depth: int) -> int:
    """Return the offset after the quote that closes the string that opens at `begin`."""
    position = begin + 1
    while match := _IN_STRING.search(source, position):
        position = match.end()
        if match[0] == '"':
            return position
        if match[0] == "${":
            position = tokenize(source, position, depth + 1).ends[-1]
    raise ManifestError("a string is never closed", begin)


def _line_end(source: str, position: int) -> int:
    end = source.find("\n", position)
    return len(source) if end < 0 else end


def _heredoc_end(source: str, marker: re.Match[str], position: int) -> int:
    """Return the end of the heredoc's closing line: the first that ends in its tag."""
    tag = marker[1].strip().strip('"').strip()
    while position < len(source):
        start, position = position + 1, _line_end(source, position + 1)
        if source[start:position].rstrip().endswith(tag):
            return position
    raise ManifestError("a heredoc is never closed", marker.start())


def heredoc_as_string(marker: str, body: str) -> str:
    """Return the inside of the double-quoted string that means the same as a heredoc.

    `marker` is such as `@("END"/L)`, and `body` ends with the closing line.
    """
    tag, slash, escapes = marker[2:-1].partition("/")
    text, newline, last = body.rpartition("\n")
    closing = _HEREDOC_CLOSING.match(last)
    assert closing
    if closing["bar"]:
        text = re.sub(f"(?m)^{closing['margin']}", "", text)
    text = text.removesuffix("\r") if closing["trim"] else text + newline

    enabled = ""  # the characters that a backslash escapes in this heredoc
    if slash:
        enabled = (escapes.strip() or _ALL_ESCAPES).replace("L", "\n") + "\\"
    interpolates = tag.strip().startswith('"')

    def escape(match: re.Match[str]) -> str:
        if match[1] and match[1] in enabled:
            return match[0]
        literal = match[0].replace("\\", "\\\\")
        return literal if interpolates else literal.replace("$", "\\$")

    return re.sub(r"\\(.?)|\$", escape, text, flags=re.DOTALL)
