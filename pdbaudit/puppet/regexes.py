"""Runs the regular expressions of manifests (Ruby's) and of PQL (PostgreSQL's) with Python's `re`.

A PostgreSQL pattern is first translated to Ruby, and a Ruby pattern to Python. A pattern is not
run if Python might read it differently, or if backtracking might take too long.
"""

import math
import re
import string
import warnings
from functools import lru_cache

from pdbaudit.common.verdict import MAYBE, Verdict, known
from pdbaudit.puppet.pql_syntax import RejectedQueryError, UnanswerableQueryError

# Ruby's patterns.

_MAX_STEPS = 10**8
_ONLY_IN_RUBY = re.compile(r"\\[1-9ac-eg-mo-qu-vx-yC-RT-VX-Z]|\[:|&&|\(\?(?![:=!]|i[:)])|\{,|\}\+")
_ESCAPE_OR_SET = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]", re.DOTALL)
# A repeated group with a choice inside, such as `(a+)+`, can take exponential time.
_REPEATED_CHOICE = re.compile(r"[*+?}|].*\)[*+{]", re.DOTALL)


def compiled(source: str, subject: str, ignore_case: bool = False) -> re.Pattern[str] | None:
    """Return a Ruby pattern as Python's, or None if it cannot safely be run on this subject."""
    translation = _ruby_to_python(source, ignore_case) if len(source) <= 1000 else None
    if translation is None:
        return None
    pattern, repeats, branches = translation
    worst_steps = math.comb(len(subject) + repeats, repeats) * branches
    return pattern if worst_steps <= _MAX_STEPS else None


@lru_cache(maxsize=1024)
def _ruby_to_python(source: str, ignore_case: bool) -> tuple[re.Pattern[str], int, int] | None:
    """Return the pattern, its number of repeats, and the paths through its `?` and `|`; or None."""
    shape = _ESCAPE_OR_SET.sub("x", source).replace("(?", "(")
    if _ONLY_IN_RUBY.search(source.replace("\\d", "")) or _REPEATED_CHOICE.search(shape):
        return None
    flags = re.MULTILINE | re.ASCII | (re.IGNORECASE if ignore_case else 0)
    python = re.sub(r"\\.", lambda escape: r"\Z" if escape[0] == r"\z" else escape[0], source)
    try:
        with warnings.catch_warnings(action="error"):
            pattern = re.compile(python, flags)
    except (re.error, Warning, OverflowError, RecursionError):
        return None
    branches = 2 ** shape.count("?") * math.prod(part.count("|") + 1 for part in shape.split("("))
    return pattern, len(re.findall("[*+{]", shape)), branches


# PostgreSQL's patterns.

_MAX_REPEATS = 255  # PostgreSQL's limit
_TOKEN = re.compile(
    r"""(?P<set> \[\^?+\]?+ (?:\[:\w*:\] | \\. | [^\]\\])*+ \] )
    | (?P<repeat> (?:[*+?] | \{(?P<least>[0-9]+)(?:,(?P<most>[0-9]*))?\}) \?? )
    | (?P<open> \((?:\?[:=!])? )
    | \\. | \{[0-9] | .""",
    re.VERBOSE | re.DOTALL,
)
_SET_ITEM = re.compile(r"\[:\w*:\]|\\.|.", re.DOTALL)
# Back references, character codes, look-behinds, comments, collating elements and most options.
_NOT_UNDERSTOOD = re.compile(r"\\[0-9cuUx]|\(\?(<[=!]|#)|\[:[<>]|\[[^\]]*\[[.=]|^(\*{3}|\(\?\w+\))")
_ESCAPES = dict(zip("abBefnrtv", "\a\b\\\x1b\f\n\r\t\v", strict=True))
_RUBY_ANCHORS = {
    "^": r"\A",
    "$": r"\z",
    r"\A": r"\A",
    r"\Z": r"\z",
    r"\m": r"\b(?=\w)",
    r"\M": r"\b(?!\w)",
    r"\y": r"\b",
    r"\Y": r"(?!\b)",
}
_RUBY_CLASSES = {
    **{f"\\{letter}": f"\\{letter}" for letter in "dswDSW"},
    "[:alnum:]": "a-zA-Z0-9",
    "[:alpha:]": "a-zA-Z",
    "[:ascii:]": "\0-\x7f",
    "[:blank:]": " \t",
    "[:cntrl:]": "\0-\x1f\x7f",
    "[:digit:]": "0-9",
    "[:graph:]": "!-~",
    "[:lower:]": "a-z",
    "[:print:]": " -~",
    "[:punct:]": re.escape(string.punctuation),
    "[:space:]": r"\s",
    "[:upper:]": "A-Z",
    "[:word:]": r"\w",
    "[:xdigit:]": "0-9a-fA-F",
}
# What these match outside ASCII depends on the database's locale.
_DEPENDS_ON_LOCALE = re.compile(r"\\[dswDSWmMyY]|\[:|^\(\?i\)")


def postgres_search(pattern: str, text: str) -> Verdict:
    """Return whether PostgreSQL's `~` finds the pattern in the text."""
    if not text.isascii() and _DEPENDS_ON_LOCALE.search(pattern):
        return MAYBE
    regex = compiled(postgres_to_ruby(pattern), text, ignore_case=pattern.startswith("(?i)"))
    return MAYBE if regex is None else known(regex.search(text) is not None)


@lru_cache(maxsize=1024)
def postgres_to_ruby(pattern: str) -> str:
    """Return the Ruby pattern that means the same, or raise a QueryError."""
    pattern = pattern.removeprefix("(?i)")
    if _NOT_UNDERSTOOD.search(pattern.replace("\\\\", "")):
        raise UnanswerableQueryError("has a regex with syntax that pdbaudit does not know")
    translated, open_groups, can_repeat = [], [], False
    for match in _TOKEN.finditer(pattern):
        token = match[0]
        if match["repeat"]:
            least = int((match["least"] or "0")[:9])
            most = int((match["most"] or str(least))[:9])
            if not can_repeat or not least <= most <= _MAX_REPEATS:
                raise _invalid("a quantifier or a kind of group that is not allowed there")
            can_repeat = False
        elif match["open"]:
            open_groups.append(token)
            can_repeat = False
        elif token == ")" and open_groups:
            can_repeat = open_groups.pop() in ("(", "(?:")
        elif token in (")", "[") or re.fullmatch(r"\{[0-9]", token):
            raise _invalid("a bracket without its partner")
        elif token == "|" or token in _RUBY_ANCHORS:
            token, can_repeat = _RUBY_ANCHORS.get(token, token), False
        else:
            token = _set_to_ruby(token) if match["set"] else _single_to_ruby(token)
            can_repeat = True
        translated.append(token)
    if open_groups:
        raise _invalid("a bracket without its partner")
    return "".join(translated)


def _single_to_ruby(token: str) -> str:
    """Translate a token that matches one character, such as `a`, `.` or `\\d`."""
    if token == ".":
        return r"[\s\S]"
    if token in _RUBY_CLASSES:
        return token
    character = _unescape(token)
    # Inside a set, `compiled` cannot mistake these for syntax that only Ruby has.
    return f"[\\{character}]" if character in "\\{}" else re.escape(character)


def _unescape(token: str) -> str:
    if token.startswith("[:"):
        raise _invalid("an unknown character class")
    if not token.startswith("\\"):
        return token
    if token[1:] in _ESCAPES:
        return _ESCAPES[token[1]]
    if token == "\\" or token[1] in string.ascii_letters:
        raise _invalid(f"the escape {token}")
    return token[1]


def _set_to_ruby(token: str) -> str:
    """Translate a bracket expression, such as `[^a-z[:digit:]]`."""
    opening = "[^" if token.startswith("[^") else "["
    items = _SET_ITEM.findall(token[len(opening) : -1])
    translated = ""
    while items:
        first = items.pop(0)
        if first == "-" and translated and items:
            raise _invalid("a range that is not valid")
        if len(items) < 2 or items[0] != "-":
            translated += _RUBY_CLASSES.get(first) or re.escape(_unescape(first))
            continue
        last, items = items[1], items[2:]
        if first in _RUBY_CLASSES or last in _RUBY_CLASSES or _unescape(first) > _unescape(last):
            raise _invalid("a range that is not valid")
        translated += f"{re.escape(_unescape(first))}-{re.escape(_unescape(last))}"
    return f"{opening}{translated}]"


def _invalid(what: str) -> RejectedQueryError:
    return RejectedQueryError(f"has a regex that PostgreSQL refuses for {what}")
