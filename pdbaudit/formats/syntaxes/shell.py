"""Variables for a shell or an EnvironmentFile."""

import re
from collections.abc import Iterator

from pdbaudit.formats.steps import Close, Entry, Kind, Open, Setting, Step

_STATEMENT = re.compile(
    r"""\#[^\n]*+
      | (?:(?:export|readonly|declare(?:\ -\w++)?)[ \t]++)?
        (?P<name>\w++)(?P<adds>\+|\[[^\]\n]{0,200}+\]\+?)?=
        (?P<value>(?:"(?:[^"\\]|\\.)*+"?|'[^']*+'?|\([^)]*+\)?|\\.|[^\s;"'(\\])*+)
      | export[ \t][\w \t]*+
      | (?P<command>[^\s;]++)[^\n]*+""",
    re.VERBOSE | re.DOTALL,
)
_USE = re.compile(r"\$\{?(\w+)")


def read(text: str) -> Iterator[Step]:
    statements = list(_STATEMENT.finditer(text))
    # A value is not lost if it is used before the next host's replaces it, as in A="$A more".
    # Any command may use it, and may stand for a condition around it.
    is_script = any(each["command"] for each in statements)
    used = set(_USE.findall(text))
    for each in statements:
        name = each["name"]
        if name and _is_unfinished(each["value"]):
            yield Open(name, Kind.TEXT)
        elif each[0].startswith(('"', "'", ")")):
            yield Close()
        elif name and not (is_script or each["adds"] or name in used):
            yield Setting(name, each["value"].strip("\"'"))
        elif name or each["command"]:
            yield Entry(name or each["command"])


def _is_unfinished(value: str) -> bool:
    closer = {'"': '"', "'": "'", "(": ")"}.get(value[:1])
    return closer is not None and closer not in value[1:]
