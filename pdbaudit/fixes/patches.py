"""Edits to a manifest, exact to the character. None adds or removes a line."""

import re
import textwrap
from typing import NamedTuple

from pdbaudit.manifests import Collector, ExportDeclaration
from pdbaudit.manifests.syntax import Attribute, Call, Span
from pdbaudit.puppet.matching import AnyOf

_WRITTEN_SECRET = re.compile(r"""(pass|secret|token|key|credential)\w*\s*[=+]>\s*[^\s$]""")


class Patch(NamedTuple):
    """`old` stands at this line and column, both counted from 1."""

    line: int
    column: int
    old: str
    new: str


def _replacing(span: Span, new: str) -> Patch:
    line_start = span.tokens.source.rfind("\n", 0, span.start) + 1
    return Patch(span.tokens.line(span.first), span.start - line_start + 1, span.exact, new)


def without_marks(declaration: ExportDeclaration) -> Patch | None:
    """The `@@` begins the declaration, or the string that is given to a function."""
    tokens = declaration.span.tokens
    for index in range(declaration.span.first, declaration.span.stop):
        if (text := tokens.text(index)).lstrip("'\"").startswith("@@"):
            return _replacing(Span(tokens, index, index + 1), text.replace("@@", "", 1))
    return None


def with_attribute(colon: Span, name: str, value: str) -> Patch:
    return _replacing(colon, f": {name} => {value},")


def with_item(attribute: Attribute, item: str) -> Patch:
    """The attribute's value as an array that has this item too."""
    span = attribute.span
    tokens, last = span.tokens, span.stop - 2
    is_array = isinstance(attribute.expression, Call) and attribute.expression.name == "[,]"
    if not (is_array and tokens.kinds[span.first] == "["):
        return _replacing(span, f"[{span.exact}, {item}]")
    if tokens.kinds[last] == ",":
        last -= 1
    cut = tokens.ends[last] - span.start
    comma = "" if last == span.first else ", "
    return _replacing(span, f"{span.exact[:cut]}{comma}{item}{span.exact[cut:]}")


def narrower(collector: Collector, addition: str) -> Patch:
    span = collector.span
    source = span.tokens.source
    if collector.query_expression is None:
        opened = span.tokens.ends[span.first + 1]
        rest = source[opened : span.end].lstrip(" ")
        return _replacing(span, f"{source[span.start : opened]} {addition} {rest}")
    query = Span(span.tokens, span.first + 2, span.stop - 1)
    kept = f"({query.exact})" if isinstance(collector.query, AnyOf) else query.exact
    before, after = source[span.start : query.start], source[query.end : span.end]
    return _replacing(span, f"{before}{kept} and {addition}{after}")


def whole_statement(collector: Collector, patch: Patch) -> str | None:
    """The patched collector with its overrides and arrows, unless that cannot be shown."""
    statement, span = collector.statements[-1], collector.span
    source = span.tokens.source
    has_heredoc = "heredoc" in span.tokens.kinds[statement.first : statement.stop]
    beside = source[statement.start : span.start], source[span.end : statement.end]
    if has_heredoc or any(map(_WRITTEN_SECRET.search, beside)):
        return None
    line_start = source.rfind("\n", 0, statement.start) + 1
    margin = re.sub(r"\S", " ", source[line_start : statement.start])
    text = margin + patch.new.join(beside)
    return textwrap.dedent(text.replace("\r\n", "\n").expandtabs(2))
