"""The three edits that a fix makes to a manifest: remove an `@@`, add a tag, narrow a collector.

Each is exact to the character, and none adds or removes a line.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Collection, Iterable
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.manifests import Collector, ExportDeclaration
from pdbaudit.manifests.layout import read_text
from pdbaudit.manifests.lexer import tokenize
from pdbaudit.manifests.syntax import Attribute, Call, Span, constant_text, flattened
from pdbaudit.puppet.matching import AnyOf
from pdbaudit.puppet.resources import strings
from pdbaudit.puppet.values import as_puppet_code

_NOT_ASCII = re.compile(rb"[\x80-\xff]+")
_UNDECODABLE = "\N{REPLACEMENT CHARACTER}"


class TextEdit(NamedTuple):
    """The text `old` at this line and column, both counted from 1, becomes `new`."""

    line: int
    column: int
    old: str
    new: str


class DeclaredExports(NamedTuple):
    """One `@@` declaration, and the exports that it makes across the fleet."""

    file: str  # below --manifests, if it is found there
    line: int
    code: ExportDeclaration | None  # None: --manifests does not show it
    exports: list[Export]


def group_by_declaration(fleet: Fleet, exports: Iterable[Export]) -> list[DeclaredExports]:
    """Return the declarations of these exports, in order of file and line."""
    declarations: dict[tuple[str, int], DeclaredExports] = {}
    by_origin = grouped(exports, lambda export: (export.file, export.location))
    for (file, at), members in by_origin.items():
        code = fleet.manifests.declaration(file, at.line, at.environment)
        position = (code.path, code.first_line) if code else (at.file, at.line or 0)
        declared = declarations.setdefault(position, DeclaredExports(*position, code, []))
        declared.exports.extend(members)
    return [declarations[position] for position in sorted(declarations)]


def _replace_span(span: Span, new: str) -> TextEdit:
    line_start = span.tokens.source.rfind("\n", 0, span.start) + 1
    return TextEdit(span.line, span.start - line_start + 1, span.exact, new)


def remove_at_signs(declaration: ExportDeclaration) -> TextEdit | None:
    """Return the edit that removes a declaration's `@@`, or None if its text has none."""
    tokens = declaration.span.tokens
    for index in range(declaration.span.first, declaration.span.stop):
        text = tokens.text(index)
        # It is in quotes in `create_resources('@@host', ...)`.
        if text.lstrip("'\"").startswith("@@"):
            return _replace_span(Span(tokens, index, index + 1), text.replace("@@", "", 1))
    return None


def has_tag(declared: DeclaredExports, tag: str) -> bool:
    """Tell whether a declaration has this tag expression already, as it does during a rollout."""
    code = declared.code
    if not (code and code.colon and code.tag_text):
        return False
    if tag in code.tag_text:
        return True
    if tag.replace("${::", "${") not in code.tag_text:
        return False
    # Without its `::` the variable may be a local one, so an export must show that it is not.
    prefix = tag.strip('"').partition("$")[0]
    return any(
        f"{prefix}{export.node.environment}".lower() in export.tags for export in declared.exports
    )


def why_not_taggable(fleet: Fleet, declared: DeclaredExports) -> str:
    """Return why no edit is sure to add a tag to a declaration and change nothing else, or ""."""
    code, sample = declared.code, declared.exports[0]
    assert code
    if code.attributes is None or code.colon is None:
        return "it has several bodies, or a function declares it"
    if fleet.manifests.reads_its_tag(sample.type):
        return f"the code of {sample.type} reads $tag"
    defaults = fleet.manifests.autoloader(sample.node.environment).defaults(sample.type)
    defaults = [default for default in defaults if default.names & {"tag", "*"}]
    if any(default.is_override for default in defaults) or _is_tag_overridden(fleet, declared):
        return "an override may set its tag"
    if code.tag:
        return ""
    if any(attribute.name == "*" for attribute in code.attributes):
        return "its `* =>` hash may hold a tag, and Puppet refuses a second"

    # A new `tag` attribute hides that of a resource default, so it must be able to repeat it.
    repeatable: set[tuple[str | None, ...]] = {()}
    for default in defaults:
        values = [item.expression for item in default.attributes if item.name == "tag"]
        repeatable.add(tuple(constant_text(value) for value in flattened(values)))
    stored = {tuple(strings(export.parameters.get("tag"))) for export in declared.exports}
    if len(stored) > 1 or not stored <= repeatable:
        return "a `tag` there would replace one from a resource default, which is computed"
    return ""


def _is_tag_overridden(fleet: Fleet, declared: DeclaredExports) -> bool:
    """Tell whether a collector on an exporter replaces the tag before the export is stored."""
    for export in declared.exports:
        for exported in (True, False):
            for run in fleet.collectors.self_collectors(export, exported=exported):
                for override in run.collector.overrides:
                    if override.name in ("tag", "*") and not override.appends:
                        return True
    return False


def add_tags(declared: DeclaredExports, tags: Iterable[str]) -> tuple[TextEdit, str]:
    """Return the edit that adds tags to a taggable declaration, and its new `tag` on one line."""
    code = declared.code
    assert code and code.colon
    if code.tag:
        edit = _append_to_value(code.tag, ", ".join(tags))
        tokens = tokenize(edit.new)
        return edit, tokens.folded(0, len(tokens.kinds) - 1)
    from_default = strings(declared.exports[0].parameters.get("tag"))
    items = [as_puppet_code(tag) for tag in from_default] + list(tags)
    value = f"[{', '.join(items)}]" if len(items) > 1 else items[0]
    return _replace_span(code.colon, f": tag => {value},"), value


def _append_to_value(attribute: Attribute, item: str) -> TextEdit:
    """Return the edit that makes an attribute's value an array that ends with this item."""
    span, tokens = attribute.span, attribute.span.tokens
    is_array = isinstance(attribute.expression, Call) and attribute.expression.name == "[,]"
    if not (is_array and tokens.kinds[span.first] == "["):
        return _replace_span(span, f"[{span.exact}, {item}]")
    # The item goes right after the last one, before any trailing comma or comment.
    last = span.stop - 2
    if tokens.kinds[last] == ",":
        last -= 1
    cut = tokens.ends[last] - span.start
    comma = "" if last == span.first else ", "
    return _replace_span(span, f"{span.exact[:cut]}{comma}{item}{span.exact[cut:]}")


def narrow_collector(collector: Collector, addition: str) -> TextEdit:
    """Return the edit that joins an addition to a collector's query with `and`."""
    span, source = collector.span, collector.span.tokens.source
    if collector.query_expression is None:
        after_bracket = span.tokens.ends[span.first + 1]
        rest = source[after_bracket : span.end].lstrip(" ")
        return _replace_span(span, f"{source[span.start : after_bracket]} {addition} {rest}")
    query = Span(span.tokens, span.first + 2, span.stop - 1)
    kept = f"({query.exact})" if isinstance(collector.query, AnyOf) else query.exact
    before, after = source[span.start : query.start], source[query.end : span.end]
    return _replace_span(span, f"{before}{kept} and {addition}{after}")


def narrowed_on_one_line(collector: Collector, addition: str) -> str:
    """Return a collector with an addition to its query, without its comments and line breaks."""
    query = collector.query_text
    if isinstance(collector.query, AnyOf):
        query = f"({query})"
    joined = f"{query} and {addition}" if query else addition
    return f"{collector.text.partition('<<|')[0].rstrip()} <<| {joined} |>>"


def apply_edits(path: Path, edits: Collection[TextEdit]) -> bytes:
    """Return a file's bytes with the edits made. The file itself is not changed.

    The edits refer to the decoded text. Line ends, a byte order mark, and bytes that are not UTF-8
    all stay as they were saved.
    """
    text, saved = read_text(path), path.read_bytes()
    old_lines = text.split("\n")
    line_starts = [0, *accumulate(len(line) + 1 for line in old_lines)]
    for line, column, old, new in sorted(edits, reverse=True):
        start = line_starts[min(line - 1, len(old_lines))] + column - 1
        if not text.startswith(old, start):
            raise CannotAuditError(f"{path} has changed since it was read.")
        text = text[:start] + new + text[start + len(old) :]

    byte_order_mark = BOM_UTF8 if saved.startswith(BOM_UTF8) else b""
    saved_lines = saved.removeprefix(byte_order_mark).split(b"\n")
    for number, (old, new) in enumerate(zip(old_lines, text.split("\n"), strict=True)):
        if new != old:
            saved_lines[number] = _encode_like(saved_lines[number], new)
    return byte_order_mark + b"\n".join(saved_lines)


def _encode_like(saved: bytes, edited: str) -> bytes:
    """Encode an edited line, with the carriage return and undecodable bytes of the saved line."""
    runs = _NOT_ASCII.findall(saved)
    originals = (run for run in runs if _UNDECODABLE in run.decode(errors="replace"))

    def restore(run: re.Match[bytes]) -> bytes:
        return next(originals, run[0]) if _UNDECODABLE in run[0].decode() else run[0]

    line = _NOT_ASCII.sub(restore, edited.encode())
    return line + b"\r" if saved.endswith(b"\r") and not line.endswith(b"\r") else line
