"""Prepares the PQL that `pdbaudit query` sends: a named query from queries/, or the user's own.

A query may have `$name` placeholders, which `--param name=VALUE` fills with a quoted value.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import takewhile

from pdbaudit.common.arguments import parse_duration
from pdbaudit.common.errors import UsageError
from pdbaudit.common.files import QUERIES
from pdbaudit.common.wording import did_you_mean
from pdbaudit.puppet.pql import quote, strip_comments
from pdbaudit.puppet.resources import capitalised
from pdbaudit.sources.records import parse_time

# The audit's own queries, whose placeholders take clauses and not values.
_INTERNAL = "fleet-"
# Strings are matched only to be passed over: in one, `$` is text or ends a regex.
_STRING_OR_PLACEHOLDER = re.compile(
    r"""  "(?:\\.|[^"\\])*+"?  |  '(?:\\.|[^'\\])*+'?  |  \$(\w+)  """, re.VERBOSE | re.DOTALL
)


@dataclass(frozen=True)
class NamedQuery:
    """One of the .pql files that come with pdbaudit."""

    name: str
    description: tuple[str, ...]  # the lines of its opening comment
    text: str

    def filled(self, values: Mapping[str, str]) -> str:
        """Return the PQL with these values filled in, spelled as PuppetDB stores them."""
        return fill(self.text, {name: _as_stored(name, value) for name, value in values.items()})


def named_queries() -> dict[str, NamedQuery]:
    """Return the queries that users may run, by name."""
    queries = {}
    for path in sorted(QUERIES.glob("*.pql")):
        if path.name.startswith(_INTERNAL):
            continue
        text = path.read_text(encoding="utf-8-sig")
        comments = takewhile(lambda line: line.startswith("#"), text.splitlines())
        description = tuple(line.lstrip("# ") for line in comments)
        queries[path.stem] = NamedQuery(path.stem, description, text)
    return queries


def named_query(name: str) -> NamedQuery:
    """Return the query of this name, or raise a UsageError that suggests another."""
    known = named_queries()
    if name not in known:
        hint = did_you_mean(name, known) or f" PQL needs braces, as in '{name} {{}}'."
        raise UsageError(f"No query is named '{name}'.{hint} --list shows the named queries.")
    return known[name]


def fill(text: str, values: Mapping[str, str]) -> str:
    """Return `text` without comment lines, and with each `$name` replaced by its quoted value."""
    pql = strip_comments(text)
    if not pql:
        raise UsageError("The query is empty.")
    # A match on a string has an empty name.
    wanted = [name for name in dict.fromkeys(_STRING_OR_PLACEHOLDER.findall(pql)) if name]
    for name in values:
        if name not in wanted:
            hint = did_you_mean(name, wanted)
            if f"${name}" in pql:
                hint = " Write it without quotes: the value is quoted for you."
            raise UsageError(f"The query has no placeholder ${name}.{hint}")
    missing = [f"--param {name}=VALUE" for name in wanted if name not in values]
    if missing:
        raise UsageError(f"The query needs {' and '.join(missing)}.")
    return _STRING_OR_PLACEHOLDER.sub(lambda m: quote(values[m[1]]) if m[1] else m[0], pql)


def _as_stored(name: str, value: str) -> str:
    """Return PuppetDB's spelling of a value, since any other would quietly match nothing."""
    if name in ("type", "class"):
        return capitalised(value)
    return _timestamp(value) if name == "since" else value


def _timestamp(text: str) -> str:
    """Return the time that an age (`3d`) or a date stands for, as PuppetDB writes times."""
    try:
        is_age = text[-1:].islower()
        since = datetime.now(UTC) - parse_duration(text) if is_age else parse_time(text, "since")
    except (UsageError, ValueError, OverflowError):
        raise UsageError(
            f"since={text} is neither an age, like 12h or 3d, nor a date, like 2026-01-31."
        ) from None
    return since.isoformat(timespec="seconds").replace("+00:00", "Z")
