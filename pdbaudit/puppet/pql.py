"""PQL templates from queries/, and the one place where values are quoted into them."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from string import Template

from pdbaudit.common.errors import UsageError
from pdbaudit.common.files import QUERIES

# Longer literals overflow the stack of PuppetDB's parser.
LONGEST_LITERAL = 1000


@dataclass(frozen=True)
class Clause:
    """PQL that this module built, which goes into a template as it is."""

    text: str


Value = str | Clause | Sequence[str]


def fits(text: str) -> bool:
    """Whether PuppetDB can take `text` as a literal."""
    return len(json.dumps(text)) <= LONGEST_LITERAL and not re.search("[\0\ud800-\udfff]", text)


def quote(value: Value) -> str:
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


def clause(template: str, **values: Value) -> Clause:
    return Clause(Template(template).substitute({k: quote(v) for k, v in values.items()}))


def strip_comments(text: str) -> str:
    """PQL has no comments, so a .pql file's `#` lines are removed before it is sent."""
    return "\n".join(line for line in text.split("\n") if not line.lstrip().startswith("#")).strip()


def render(name: str, /, **values: Value) -> str:
    """queries/NAME.pql, with each `$placeholder` replaced by its quoted value."""
    template = strip_comments((QUERIES / f"{name}.pql").read_text(encoding="utf-8"))
    return clause(template, **values).text
