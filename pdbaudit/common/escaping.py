"""This module makes text safe to show, whoever wrote it, and wraps it for a terminal."""

import re
import textwrap
from collections.abc import Iterable

from pdbaudit.common.masking import mask, spellings
from pdbaudit.common.secrets import MASK

# Control characters, line separators, and the marks that reverse the direction of text.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
# These find `user:password@` in an address of PuppetDB as people type it, which is seldom a valid
# URL. A URL that was taken for a path has lost a slash. People leave out the scheme, and do not
# escape the / or @ in a password.
_USER_AFTER_SCHEME = r":/+[^\s:/\[]{0,200}"
_USER_ALONE = r"""(?<![^\s'"=,(])[\w.%@-]{1,200}(?!:[:/])"""
_LOGIN = re.compile(rf"((?:{_USER_AFTER_SCHEME}|{_USER_ALONE}):)(?:(?!://)\S){{1,1000}}(?=@)")
# A password may even hold spaces. But after `host:8081`, `init.pp:4` or `error: ` comes prose.
_WITH_SPACES = r"(?!\s|\d+\b)(?:(?!://).){1,200}"
_LOGINS_WITH_SPACES = (
    re.compile(rf"({_USER_AFTER_SCHEME}:){_WITH_SPACES}(?=(?<!@)@[\w\[])"),
    re.compile(rf"({_USER_ALONE}:){_WITH_SPACES}(?=(?<!@)@[\w.-]{{1,200}}:\d)"),
)


def printable(text: str, keep: str = "") -> str:
    """Return the text with secrets masked, and control characters not in `keep` as escapes."""

    def escape(match: re.Match[str]) -> str:
        character = match[0]
        return character if character in keep else ascii(character)[1:-1]

    return _UNSAFE.sub(escape, mask(text))


def for_message(text: str) -> str:
    """Return one safe line of a message that may quote what the user typed or a server said."""
    return printable(without_passwords(text))


def without_passwords(text: str, secrets: Iterable[str] = ()) -> str:
    """Return the text without these secrets, and without the password of any address."""
    spelt: set[str] = set()
    for secret in filter(None, secrets):
        spelt |= spellings(secret)
    for spelling in sorted(spelt, key=len, reverse=True):
        text = text.replace(spelling, MASK)
    if "@" in text:
        for login in (*_LOGINS_WITH_SPACES, _LOGIN):
            text = login.sub(rf"\1{MASK}", text)
    return text


_NUMBERED_STEP = re.compile(r"\d\. ")
# Code, queries and paths are never broken, so that they can be pasted.
_CODE = re.compile(
    r"""[\w:]+\ <<?\|.*?\|>>?(?:\ \{.*\})?  # a collector, with its overrides
    | pdbaudit\ query\ '.*'
    | puppetdb_query\(.*\)
    | \b[a-z_]+(?:\[[^\]]*\])?\ \{.*\}  # PQL, or a declaration
    | `[^`]*`
    | (?<!\S)(?:[A-Za-z]:[\\/]|/)\S*[^\s.,:;]  # a path, as far as its spaces can be told from prose
      (?:(?:\ [A-Z(\d][\w()]*){0,5}\ [\w()-]+[\\/.]\w\S*)+
    | (?:[\w$]+\ (?:==|!=|=>|=|~)\ )?(?:"[^"]*"|(?<!\w)'[^']*'(?!\w)|\[[^\]]*\]+)
    | [\w$]+\ (?:==|!=|=>)\ \S""",
    re.VERBOSE,
)
# While a line is wrapped, this stands for the spaces in code. `printable` leaves none in a text.
_GLUE = "\0"


def paragraph(text: str, width: int, first: str = "", rest: str | None = None) -> str:
    """Return the text wrapped, with `first` before its first line and `rest` before the others.

    A line that begins with a space is code. Like a long word, code may overrun the width.
    """
    rest = " " * len(first) if rest is None else rest
    wrapped = []
    for line in map(printable, text.split("\n")):
        if line.startswith(" "):
            wrapped.append(first + line)
        else:
            indent = rest + "   " if _NUMBERED_STEP.match(line) else rest
            wrapped.append(_wrap_line(line, width, first, indent))
        first = rest
    return "\n".join(wrapped)


def _wrap_line(line: str, width: int, first: str, rest: str) -> str:
    glued = _CODE.sub(lambda code: code[0].replace(" ", _GLUE), line)
    wrapper = textwrap.TextWrapper(
        width, first, rest, break_long_words=False, break_on_hyphens=False
    )
    return wrapper.fill(glued).replace(_GLUE, " ")
