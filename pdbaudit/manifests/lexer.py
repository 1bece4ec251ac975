"""Puppet source as tokens."""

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
_IN_STRING = re.compile(r'\\.|"|\$\{', re.DOTALL)


class ManifestError(Exception):
    """Source that cannot be read, and the offset at which that shows."""

    def __init__(self, reason: str, offset: int) -> None:
        super().__init__(reason)
        self.reason = reason
        self.offset = offset


@dataclass(slots=True, eq=False)
class Tokens:
    """Parallel lists, which are cheaper than an object a token. A mark is its own kind."""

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
            self._newlines = [found.start() for found in re.finditer("\n", self.source)]
        return bisect_left(self._newlines, self.starts[index]) + 1

    def folded(self, first: int, stop: int) -> str:
        """These tokens as written, on one line and without comments."""
        pieces = []
        for index in range(first, stop):
            if index > first and self.starts[index] > self.ends[index - 1]:
                pieces.append(" ")
            pieces.append(self.text(index))
        return " ".join(line.strip() for line in "".join(pieces).split("\n"))


def tokenize(source: str, start: int = 0, depth: int = 0) -> Tokens:
    """All the tokens or, at a depth, those of one `${...}` up to its closing brace."""
    if depth > MAX_NESTING:
        raise ManifestError(f"nested more than {MAX_NESTING} deep", start)
    tokens = Tokens(source)
    kinds, starts, ends = tokens.kinds, tokens.starts, tokens.ends
    position, braces = start, 0
    # After a heredoc's marker, code runs to `limit` and goes on at `resume`, past the bodies.
    limit, resume = len(source), None
    while True:
        found = _TOKEN.match(source, position, limit)
        assert found and found.lastgroup
        kind = found.lastgroup
        begin, position = found.span(kind)
        if kind == "mark":
            kind = source[begin:position]
            if depth:
                braces += (kind == "{") - (kind == "}")
                if braces < 0:
                    break
        elif kind == "word":
            if (word := source[begin:position]) in KEYWORDS:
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
    position = begin + 1
    while found := _IN_STRING.search(source, position):
        position = found.end()
        if found[0] == '"':
            return position
        if found[0] == "${":
            position = tokenize(source, position, depth + 1).ends[-1]
    raise ManifestError("a string is never closed", begin)


def _line_end(source: str, position: int) -> int:
    end = source.find("\n", position)
    return len(source) if end < 0 else end


def _heredoc_end(source: str, marker: re.Match[str], position: int) -> int:
    """The end of the line that closes the heredoc. Puppet takes any line that ends in the tag."""
    tag = marker[1].strip().strip('"').strip()
    while position < len(source):
        start, position = position + 1, _line_end(source, position + 1)
        if source[start:position].rstrip().endswith(tag):
            return position
    raise ManifestError("a heredoc is never closed", marker.start())
