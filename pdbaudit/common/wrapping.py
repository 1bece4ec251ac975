"""Text wrapped for people. Code, queries and paths stay on one line, so they can be pasted."""

import re
import textwrap

from pdbaudit.common.escaping import printable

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
