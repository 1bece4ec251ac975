"""Builds the PQL that pdbaudit sends, by quoting values into the templates in queries/.

The `pql_*` modules go the other way: they read and answer the queries that manifests send.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from string import Template

from pdbaudit.common.errors import UsageError
from pdbaudit.common.files import QUERIES

# Longer literals overflow the stack of PuppetDB's parser.
LONGEST_LITERAL = 1000
_LONGEST_QUERY_SHOWN = 300
# PostgreSQL cannot store NUL or half of a surrogate pair.
UNSTORABLE = re.compile("[\0\ud800-\udfff]")


@dataclass(frozen=True)
class Clause:
    """A piece of finished PQL, which goes into a template without being quoted."""

    text: str


Quotable = str | Clause | Sequence[str]


def fits(text: str) -> bool:
    """Return whether PuppetDB accepts the text as a string literal."""
    return len(json.dumps(text)) <= LONGEST_LITERAL and not UNSTORABLE.search(text)


def quote(value: Quotable) -> str:
    if isinstance(value, Clause):
        return value.text
    if not isinstance(value, str):
        return f"[{', '.join(map(quote, value))}]"
    if not fits(value):
        raise UsageError(
            f"A value in a query must be valid text of at most {LONGEST_LITERAL:,} characters, "
            "with no NUL."
        )
    # PQL decodes a double-quoted string as JSON; single quotes cannot hold every value.
    return json.dumps(value)


def clause(template: str, **values: Quotable) -> Clause:
    """Return the template with each `$placeholder` replaced by its quoted value."""
    quoted = {name: quote(value) for name, value in values.items()}
    return Clause(Template(template).substitute(quoted))


def strip_comments(text: str) -> str:
    """Remove the `#` lines of a .pql file, because PQL has no comments."""
    return "\n".join(line for line in text.split("\n") if not line.lstrip().startswith("#")).strip()


def render(name: str, /, **values: Quotable) -> str:
    """Return the query in queries/NAME.pql, with its placeholders filled in."""
    template = strip_comments((QUERIES / f"{name}.pql").read_text(encoding="utf-8"))
    return clause(template, **values).text


def quote_query(asks: str | bytes) -> str:
    """Return a recorded query on one line, cut short if it is long, for a message."""
    query = json.loads(asks)
    text = " ".join((query if isinstance(query, str) else json.dumps(query)).split())
    return text if len(text) <= _LONGEST_QUERY_SHOWN else f"{text[:_LONGEST_QUERY_SHOWN]} ..."
