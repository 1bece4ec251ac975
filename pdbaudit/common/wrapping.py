"""Text wrapped for people. Code, queries and paths stay on one line, so they can be pasted."""

import re
import textwrap

from pdbaudit.common.escaping import printable

_STEP = re.compile(r"\d\. ")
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
# `printable` leaves none of these in a text.
_GLUE = "\0"


def paragraph(text: str, width: int, first: str = "", rest: str | None = None) -> str:
    """A line that begins with a space is code. Like a word, code may overrun the width."""
    rest = " " * len(first) if rest is None else rest
    wrapped = []
    for line in map(printable, text.split("\n")):
        if line.startswith(" "):
            wrapped.append(first + line)
        else:
            wrapped.append(_filled(line, width, first, rest + ("   " if _STEP.match(line) else "")))
        first = rest
    return "\n".join(wrapped)


def _filled(line: str, width: int, first: str, rest: str) -> str:
    glued = _CODE.sub(lambda code: code[0].replace(" ", _GLUE), line)
    wrapper = textwrap.TextWrapper(
        width, first, rest, break_long_words=False, break_on_hyphens=False
    )
    return wrapper.fill(glued).replace(_GLUE, " ")
