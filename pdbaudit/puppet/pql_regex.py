"""The regular expressions in a query are PostgreSQL's, which differ from Ruby's and Python's."""

import re
import string
from functools import lru_cache

from pdbaudit.common.verdict import MAYBE, Verdict, known
from pdbaudit.puppet import regexes
from pdbaudit.puppet.pql_syntax import RejectedQueryError, UnanswerableQueryError

_MOST_REPEATS = 255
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
_ANCHORS = {
    "^": r"\A",
    "$": r"\z",
    r"\A": r"\A",
    r"\Z": r"\z",
    r"\m": r"\b(?=\w)",
    r"\M": r"\b(?!\w)",
    r"\y": r"\b",
    r"\Y": r"(?!\b)",
}
_CLASSES = {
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


def search(pattern: str, text: str) -> Verdict:
    """Return whether PostgreSQL's `~` finds the pattern in the text."""
    if not text.isascii() and _DEPENDS_ON_LOCALE.search(pattern):
        return MAYBE
    compiled = regexes.compiled(as_ruby(pattern), text, ignore_case=pattern.startswith("(?i)"))
    return MAYBE if compiled is None else known(compiled.search(text) is not None)


@lru_cache(maxsize=1024)
def as_ruby(pattern: str) -> str:
    """Return the Ruby pattern that means the same, or raise a QueryError."""
    pattern = pattern.removeprefix("(?i)")
    if _NOT_UNDERSTOOD.search(pattern.replace("\\\\", "")):
        raise UnanswerableQueryError("has a regex with syntax that pdbaudit does not know")
    translated, open_groups, can_repeat = [], [], False
    for found in _TOKEN.finditer(pattern):
        token = found[0]
        if found["repeat"]:
            least = int((found["least"] or "0")[:9])
            most = int((found["most"] or str(least))[:9])
            if not can_repeat or not least <= most <= _MOST_REPEATS:
                raise _invalid("a quantifier or a kind of group that is not allowed there")
            can_repeat = False
        elif found["open"]:
            open_groups.append(token)
            can_repeat = False
        elif token == ")" and open_groups:
            can_repeat = open_groups.pop() in ("(", "(?:")
        elif token in (")", "[") or re.fullmatch(r"\{[0-9]", token):
            raise _invalid("a bracket without its partner")
        elif token == "|" or token in _ANCHORS:
            token, can_repeat = _ANCHORS.get(token, token), False
        else:
            token, can_repeat = _set(token) if found["set"] else _single(token), True
        translated.append(token)
    if open_groups:
        raise _invalid("a bracket without its partner")
    return "".join(translated)


def _single(token: str) -> str:
    if token == ".":
        return r"[\s\S]"
    if token in _CLASSES:
        return token
    character = _character(token)
    # In a set, `regexes` cannot mistake these for syntax that only Ruby has.
    return f"[\\{character}]" if character in "\\{}" else re.escape(character)


def _character(token: str) -> str:
    """Return the character that a token stands for."""
    if token.startswith("[:"):
        raise _invalid("an unknown character class")
    if not token.startswith("\\"):
        return token
    if token[1:] in _ESCAPES:
        return _ESCAPES[token[1]]
    if token == "\\" or token[1] in string.ascii_letters:
        raise _invalid(f"the escape {token}")
    return token[1]


def _set(token: str) -> str:
    """Translate a bracket expression, such as `[^a-z[:digit:]]`."""
    opening = "[^" if token.startswith("[^") else "["
    items = _SET_ITEM.findall(token[len(opening) : -1])
    translated = ""
    while items:
        first = items.pop(0)
        if first == "-" and translated and items:
            raise _invalid("a range that is not valid")
        if len(items) < 2 or items[0] != "-":
            translated += _CLASSES.get(first) or re.escape(_character(first))
            continue
        last, items = items[1], items[2:]
        if first in _CLASSES or last in _CLASSES or _character(first) > _character(last):
            raise _invalid("a range that is not valid")
        translated += f"{re.escape(_character(first))}-{re.escape(_character(last))}"
    return f"{opening}{translated}]"


def _invalid(what: str) -> RejectedQueryError:
    return RejectedQueryError(f"has a regex that PostgreSQL refuses for {what}")
