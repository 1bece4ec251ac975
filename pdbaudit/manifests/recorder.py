"""Builds a ParsedManifest from the statements that the parser meets.

The parser knows the grammar, and the `Recorder` knows what a statement means: that it declares
or exports a resource, sets a default, includes a class, refers to a resource or queries PuppetDB.
"""

import re

from pdbaudit.manifests.syntax import (
    ARROW_FROM,
    ARROW_TO,
    OPAQUE,
    OVERRIDE,
    QUERY_FUNCTION,
    REALIZE,
    Assignment,
    Attribute,
    Body,
    Call,
    CollectorSyntax,
    Condition,
    Constant,
    Declaration,
    ExportSyntax,
    Expression,
    Link,
    Loop,
    NoExit,
    ParsedManifest,
    Quoted,
    ResourceDefault,
    Span,
    Variable,
    constant_text,
    flattened,
)
from pdbaudit.puppet.resources import RELATIONSHIPS, capitalised
from pdbaudit.puppet.values import TypeName

EXITS = frozenset({"return", "next", "break"})
INCLUDING_FUNCTIONS = frozenset({"include", "contain", "require"})
_EXPORTING_FUNCTIONS = frozenset({"create_resources", "ensure_resource", "ensure_resources"})
_DECLARING_FUNCTIONS = _EXPORTING_FUNCTIONS | {
    *("call", "hiera_include", "ensure_packages", "stdlib::ensure_packages"),
    *("create_ini_settings", "inifile::create_ini_settings"),
}
_STRING_REFERENCE = re.compile(r"([A-Z][\w:]*)\['?(.*?)'?\]", re.DOTALL)


class Recorder:
    """Records statements in `parsed`. The parser keeps the other attributes up to date."""

    def __init__(self, body: Body | None) -> None:
        self.parsed = ParsedManifest()
        self.body = body or self.parsed.top  # the innermost scope, which may be a lambda
        self.container_body = self.parsed.top  # the class, define, node block or top scope
        self.enclosing: tuple[Condition, ...] = ()  # the branches and lambdas around the code

    def conditions(self) -> tuple[Condition, ...]:
        """Return all that must hold for the current statement to run, earlier exits included."""
        conditions = self.enclosing
        body: Body | None = self.body
        while body:
            if body.exits:
                wording = f"no earlier {'next' if body.outer else 'return'}()"
                conditions = (*conditions, NoExit((wording,), body, len(body.exits)))
            body = body.outer
        return conditions

    def note_assignment(self, target: Expression, value: Expression, offset: int) -> None:
        """Record `target = value`. The values in `[$a, $b] = ...` are not followed."""
        if isinstance(target, Variable):
            assignment = Assignment(value, self.conditions(), offset)
            self.body.assignments.setdefault(target.name, []).append(assignment)
        elif isinstance(target, Call) and target.name == "[,]":
            for item in target.arguments:
                self.note_assignment(item, OPAQUE, offset)

    def note_exit(self, function: str) -> None:
        """Record a `return`, `next` or `break`. A `return` ends all the lambdas around it."""
        body = self.body
        while function == "return" and body.outer:
            body.breaks = True
            body = body.outer
        if function == "break":
            body.breaks = True
        body.exits.append(self.enclosing)

    def note_resource(
        self,
        head: Expression,
        titles: list[Expression],
        attributes: tuple[Attribute, ...],
        span: Span,
        colon: Span | None,
    ) -> None:
        """Record `head { titles: attributes }`. With no titles it is a default or an override."""
        first_token = span.tokens.kinds[span.first]
        is_realized = first_token not in ("@", "@@")
        type_name = "Class" if first_token == "class" else _type_name(head)
        if titles:
            always = is_realized and not self.conditions()
            declaration = Declaration(type_name, titles, attributes, always, span.line)
            self.container_body.declarations.append(declaration)
        else:
            self._note_default(head, attributes, span)

        self.note_string_references(attributes)
        for attribute in attributes:
            if attribute.name not in RELATIONSHIPS:
                continue
            if first_token == "@@":
                # An export's relationships bind the receiver, and PuppetDB stores them.
                self._forget_references([attribute.expression])
            elif titles and is_realized:
                self._note_use([attribute.expression], attribute.name)

        if first_token == "@@" and len(titles) == 1:
            self._note_export(type_name, span, attributes, titles[0], colon)
        elif first_token == "@@":
            self._note_export(type_name, span, attributes)

    def _note_default(
        self, head: Expression, attributes: tuple[Attribute, ...], span: Span
    ) -> None:
        """Record the resource default `Type { ... }`, or the override `Type[title] { ... }`."""
        type_name, titles = _type_and_titles(head)
        if type_name:
            default = ResourceDefault(
                type_name, attributes, bool(titles), self.body.container, span
            )
            self.parsed.defaults.append(default)
        self._note_use([head], OVERRIDE)

    def _note_export(
        self,
        type_name: str | None,
        span: Span,
        attributes: tuple[Attribute, ...] = (),
        title: Expression | None = None,
        colon: Span | None = None,
    ) -> None:
        export = ExportSyntax(
            type=type_name,
            first_line=span.line,
            last_line=span.tokens.line(span.stop - 1),
            container=self.body.container,
            tag=next((attribute for attribute in attributes if attribute.name == "tag"), None),
            title=title,
            attributes=attributes if title else None,
            defaults=self.parsed.defaults,
            span=span,
            colon=colon,
        )
        self.parsed.exports.append(export)

    def note_call(
        self, name: str, arguments: list[Expression], span: Span, is_statement: bool
    ) -> None:
        """Record what a function call includes, declares, exports, realizes or queries."""
        declarations = self.container_body.declarations
        if name in INCLUDING_FUNCTIONS:
            # Inside an expression, `and` or `or` may skip the call.
            always = is_statement and not self.conditions()
            declarations.append(Declaration("Class", arguments, (), always, span.line))
            return
        self.container_body.makes_values = True
        if name in EXITS:
            self.note_exit(name)
        elif name == "realize":
            self._note_use(arguments, REALIZE)
        elif name == "defined":
            self._forget_references(arguments)
        elif name == QUERY_FUNCTION and arguments:
            self.parsed.query_calls.append(self._here("", arguments[0], span))
        elif name in _DECLARING_FUNCTIONS:
            declarations.append(Declaration(None))
        if name in _EXPORTING_FUNCTIONS and arguments:
            type_name = constant_text(arguments[0])
            first_argument = span.tokens.text(min(span.first + 2, span.stop))
            if type_name and type_name.startswith("@@"):
                self._note_export(capitalised(type_name[2:]), span)
            elif first_argument.startswith('"@@'):
                self._note_export(None, span)

    def _here(self, type_name: str, expression: Expression, span: Span) -> CollectorSyntax:
        """Return a query call or, with a type, a reference that stands at the current place."""
        return CollectorSyntax(
            type=type_name,
            exported=not type_name,
            line=span.line,
            text=str(span),
            query_expression=expression,
            body=self.body,
            conditions=self.conditions(),
            span=span,
        )

    def note_lambda(self, loop: Loop, block: Span) -> None:
        """Record what a lambda reads, if it loops over the rows of a `puppetdb_query` call."""
        rows = loop.over
        if isinstance(rows, Variable):
            assignments = rows.body.assignments.get(rows.name, ())
            if len(assignments) == 1:
                rows = assignments[0].value
        if not (isinstance(rows, Call) and rows.arguments and loop.body.parameters):
            return
        for call in self.parsed.query_calls:
            if call.query_expression is rows.arguments[0]:
                _note_row_use(call, list(loop.body.parameters)[-1], block)
                return

    def note_arrow(
        self, left: Expression, left_span: Span, arrow: str, right: Expression, right_span: Span
    ) -> None:
        """Record a chaining arrow on the collectors, or else the references, at its two ends."""
        for collector in _collectors_in(left):
            collector.chain.append(Link(arrow, "left", str(right_span)))
        for collector in _collectors_in(right):
            collector.chain.append(Link(arrow, "right", str(left_span)))
        # Puppet never follows an arrow to a collector that matches nothing.
        if not (_collectors_in(left) or _collectors_in(right)):
            source, target = (left, right) if arrow.endswith(">") else (right, left)
            self._note_use([source], ARROW_FROM)
            self._note_use([target], ARROW_TO)

    def note_reference(self, expression: Expression, span: Span) -> None:
        """Record `Type[titles]`. How it is used is added when its statement is recorded."""
        type_name, titles = _type_and_titles(expression)
        if type_name and titles:
            self.parsed.references[expression] = self._here(type_name, Call("[,]", titles), span)

    def note_string_references(self, attributes: tuple[Attribute, ...]) -> None:
        """Record the references that relationships spell as strings, such as "Host[${peer}]"."""
        for attribute in attributes:
            if attribute.name not in RELATIONSHIPS:
                continue
            for item in flattened([attribute.expression]):
                text = item.raw if isinstance(item, Quoted) else constant_text(item)
                match = _STRING_REFERENCE.fullmatch(text or "")
                if not match:
                    continue
                title: Expression = Constant(match[2])
                if isinstance(item, Quoted):
                    title = Quoted(match[2], item.body, item.offset)
                reference = self._here(capitalised(match[1]), title, attribute.span)
                self.parsed.references[item] = reference

    def _note_use(self, expressions: list[Expression], use: str) -> None:
        """Record that the compile needs the references among these expressions, and what for."""
        for item in flattened(expressions):
            # In `A -> B -> C`, B is used twice. It keeps ARROW_TO, the stricter of the two uses.
            if item in self.parsed.references and self.parsed.uses.get(item) != ARROW_TO:
                self.parsed.uses[item] = use

    def _forget_references(self, expressions: list[Expression]) -> None:
        for item in flattened(expressions):
            self.parsed.references.pop(item, None)


def _collectors_in(operand: Expression) -> list[CollectorSyntax]:
    return [item for item in flattened([operand]) if isinstance(item, CollectorSyntax)]


def _type_and_titles(head: Expression) -> tuple[str | None, list[Expression]]:
    """Return the type and the titles in `Host`, `Host['a', 'b']` or `Resource['host', 'a']`."""
    titles: list[Expression] = []
    while isinstance(head, Call) and head.name == "[]":
        titles = head.arguments[1:] + titles
        head = head.arguments[0]
    type_name = _type_name(head)
    if type_name == "Resource" and titles:
        type_name = _type_name(titles.pop(0))
    return type_name, titles


def _type_name(head: Expression) -> str | None:
    """Return the type in `file`, `File` or `Resource['file']`, or None if it is computed."""
    if isinstance(head, Call) and head.name == "[]":
        head = head.arguments[-1]
    if isinstance(head, Constant) and isinstance(head.value, TypeName):
        return head.value.name
    name = constant_text(head)
    return capitalised(name) if name else None


_PARAMETERS = r"""\[['"]parameters['"]\]"""
_KEY = r"""\[['"](\w+)['"]\]"""
# A parameter that is read in a test, or in `pick`, is allowed to be missing.
_GUARD = re.compile(r"\b(?:if|elsif|unless|case)\b[^{]*|\bpick\w*\(.*")
_THEN_UNIQUE = re.compile(r"(?:\s*\.(?:sort|flatten))*\s*\.unique")


def _note_row_use(call: CollectorSyntax, row_variable: str, block: Span) -> None:
    """Record on a query call the columns and parameters that a lambda's block reads from a row.

    This goes by the block's text, since code inside strings is parsed only when it is evaluated.
    """
    row, use = re.escape(row_variable), call.row_use
    code = re.sub(r"(?m)^\s*#.*", "", block.exact)
    use.columns.update(re.findall(rf"\$\{{?{row}{_KEY}", code))
    if _THEN_UNIQUE.match(block.tokens.source, block.end):
        use.drops_repeats = True

    aliases = re.findall(rf"\$(\w+)\s*=\s*\${row}{_PARAMETERS}(?!\[)", code)
    parameter = re.compile(rf"\$\{{?(?:{'|'.join([row + _PARAMETERS, *aliases])}){_KEY}")
    optional = parameter.findall(" ".join(_GUARD.findall(code)))
    use.parameters.update(set(parameter.findall(code)).difference(optional))
