"""The half of the parser that reads statements, and notes what each container declares.

It accepts more than Puppet does: `notice a, b`, for one, passes as three bare words.
"""

import re
from typing import Literal

from pdbaudit.puppet.manifests.expressions import ExpressionParser, called, constant_text, flattened
from pdbaudit.puppet.manifests.lexer import ManifestError, tokenize
from pdbaudit.puppet.manifests.syntax import (
    DEFAULT,
    OPAQUE,
    UNDEF,
    Assignment,
    Attribute,
    Body,
    Branch,
    Call,
    CollectorSyntax,
    Condition,
    Constant,
    Container,
    Declaration,
    ExportSyntax,
    Expression,
    Link,
    Loop,
    NoExit,
    Parameter,
    ParsedManifest,
    Span,
    Switch,
    Variable,
)
from pdbaudit.puppet.names import capitalised
from pdbaudit.puppet.values import TypeName

_ARROWS = frozenset({"->", "~>", "<-", "<~"})
_INCLUDING_FUNCTIONS = frozenset({"include", "contain", "require"})
_EXPORTING_FUNCTIONS = frozenset({"create_resources", "ensure_resource", "ensure_resources"})
_DECLARING_FUNCTIONS = _EXPORTING_FUNCTIONS | {
    *("call", "hiera_include", "ensure_packages", "stdlib::ensure_packages"),
    *("create_ini_settings", "inifile::create_ini_settings"),
}
_EXITS = frozenset({"return", "next", "break"})


def parse(source: str) -> ParsedManifest:
    """Raises ManifestError."""
    parser = Parser(tokenize(source))
    try:
        parser.statements("end")
    except RecursionError:
        raise parser.error("nested too deep") from None
    return parser.parsed


class Parser(ExpressionParser):
    def statements(self, closer: str) -> Expression:
        """Reads past the closing mark, and gives the last statement, which is the body's value."""
        last: Expression = UNDEF
        while (kind := self.kinds[self.at]) != closer:
            word = self.tokens.text(self.at) if kind == "word" else ""
            following = self.kinds[self.at + 1] if word else ""
            self.statement_start = self.at
            if kind in (",", ";"):
                self.at += 1
            elif kind == "end":
                raise self.unexpected(f"'{closer}'")
            elif word == "function" and following == "word":
                self.at += 2
                self._function(Body(Container("define", self.tokens.text(self.at - 1))))
            elif word in _INCLUDING_FUNCTIONS and following not in ("(", "{", "}", "end"):
                last = self._include_without_parentheses()
            else:
                if word in _EXITS and following != "(":
                    self._note_exit(word)
                last = self.statement()
        self.at += 1
        return last

    def _function(self, body: Body) -> None:
        self._definition_body(body)
        if body.declarations:
            self.container_body.declarations.append(Declaration(None))

    def _include_without_parentheses(self) -> Expression:
        first = self.at
        self.at += 1
        classes = [self.statement()]
        while self.take(",") and self.kinds[self.at] not in ("}", "end"):
            classes.append(self.statement())
        return self.call("include", classes, first)

    def statement(self) -> Expression:
        first = self.at
        left = self._operand()
        if self.take("="):
            self.descend()
            value = self.statement()
            self.depth -= 1
            self._assign(left, value)
            return value
        while (arrow := self.kinds[self.at]) in _ARROWS:
            left_span = self.span(first)
            first = self.at = self.at + 1
            right = self._operand()
            _link(left, arrow, "left", self.span(first))
            _link(right, arrow, "right", left_span)
            left = right
        return left

    def _operand(self) -> Expression:
        first = self.at
        exported = self.kinds[first] == "@@"
        marked = exported or self.kinds[first] == "@"
        self.at += marked
        head = self.expression()
        if not marked and self.kinds[self.at] != "{":
            return head
        titles, attributes = self._titles_and_attributes()
        type_name = "Class" if self.kinds[first] == "class" else _type_named(head)
        if titles:
            always = not marked and not self._conditions()
            declaration = Declaration(type_name, titles, attributes, always)
            self.container_body.declarations.append(declaration)
        if exported:
            self._note_export(type_name, first, attributes, is_whole=len(titles) == 1)
        return OPAQUE

    def _titles_and_attributes(self) -> tuple[list[Expression], tuple[Attribute, ...]]:
        """What stands between a declaration's braces. An override and a default have no title."""
        self.expect("{")
        self.descend()
        titles, attributes = [], []
        while (kind := self.kinds[self.at]) != "}":
            if kind in (",", ";"):
                self.at += 1
            elif (operator := self.kinds[self.at + 1]) in ("=>", "+>"):
                name = self.tokens.text(self.at).strip("'\"")
                first = self.at = self.at + 2
                value = self.statement()
                attributes.append(Attribute(name, value, operator == "+>", self.span(first)))
            else:
                titles.append(self.expression())
                self.expect(":")
        self.at += 1
        self.depth -= 1
        return titles, tuple(attributes)

    def collector(self, type_index: int) -> Expression:
        tokens, opener = self.tokens, self.at
        exported = self.kinds[opener] == "<<|"
        closer = "|>>" if exported else "|>"
        self.at += 1
        query = None if self.kinds[self.at] == closer else self.expression()
        if query and not _is_query(query):
            reason = "a query compares an attribute with == or !=, and joins with 'and' or 'or'"
            raise ManifestError(reason, tokens.starts[opener])
        end = self.expect(closer)
        collector = CollectorSyntax(
            type=capitalised(tokens.text(type_index)),
            exported=exported,
            line=tokens.line(type_index),
            text=tokens.folded(type_index, end + 1),
            query_text=tokens.folded(opener + 1, end),
            query_expression=query,
            overrides=self._titles_and_attributes()[1] if self.kinds[self.at] == "{" else (),
            body=self.body,
            conditions=self._conditions(),
            offset=tokens.starts[type_index],
        )
        self.parsed.collectors.append(collector)
        return collector

    def call(self, name: str, arguments: list[Expression], first: int) -> Expression:
        self._note_call(name, arguments, first)
        if not self.take("|"):
            return called(name, arguments, self.body)
        outer = self.body
        self.body = Body(outer.container, outer)
        self._parameters("|")
        loop = Loop((self.span(first),), name, arguments[0] if arguments else OPAQUE, self.body)
        if self.take(">>"):
            self.expression()
        self._body_under(loop)
        self.body = outer
        return OPAQUE

    def compound(self) -> Expression:
        kind = self.kinds[self.at]
        if kind not in ("if", "unless", "case", "class", "define", "node"):
            raise self.unexpected("a value")
        self.at += 1
        if kind in ("if", "unless"):
            return self._if(kind)
        if kind == "case":
            return self._case()
        if kind == "node":
            self._node()
        elif self.kinds[self.at] != "{":
            if not self.take("type"):
                self.expect("word")
            name = self.tokens.text(self.at - 1).removeprefix("::").lower()
            if self.body.container.kind == "class":
                name = f"{self.body.container.name}::{name}"
            body = Body(Container("class" if kind == "class" else "define", name))
            self.parsed.definitions.setdefault(name, body)
            self._definition_body(body)
        return OPAQUE

    def _if(self, keyword: str) -> Switch:
        switch, opening = Switch(None), self.at - 1
        head: Span | None = None
        while True:
            first = self.at - 1
            test = self.expression()
            head = head or self.span(opening)
            options = [Call("unary !", [test]) if keyword == "unless" else test]
            self._branch(switch, options, self.span(first))
            if not self.take("elsif"):
                break
        if self.take("else"):
            self._branch(switch, [DEFAULT], "else of ", head)
        return switch

    def _case(self) -> Switch:
        first = self.at - 1
        switch = Switch(self.expression())
        head = self.span(first)
        self.expect("{")
        while not self.take("}"):
            first = self.at
            options = [self.expression()]
            while self.take(",") and self.kinds[self.at] != ":":
                options.append(self.expression())
            written = self.span(first)
            self.expect(":")
            self._branch(switch, options, head, ": ", written)
        return switch

    def selector(self, subject: Expression, first: int) -> Expression:
        switch, head, enclosing = Switch(subject), self.span(first), self.enclosing
        braced = self.take("{")
        while not (braced and self.take("}")):
            first = self.at
            switch.options.append([self.expression()])
            branch = Branch((head, " ", self.span(first)), switch, len(switch.results))
            self.expect("=>")
            self.enclosing = (*enclosing, branch)
            switch.results.append(self.expression())
            self.enclosing = enclosing
            if not braced:
                break
            self.take(",")
        return switch

    def _branch(self, switch: Switch, options: list[Expression], *wording: str | Span) -> None:
        switch.options.append(options)
        switch.results.append(self._body_under(Branch(wording, switch, len(switch.results))))

    def _body_under(self, condition: Condition) -> Expression:
        enclosing = self.enclosing
        self.enclosing = (*enclosing, condition)
        self.expect("{")
        value = self.statements("}")
        self.enclosing = enclosing
        return value

    def _node(self) -> None:
        first, titles = self.at, []
        while self.kinds[self.at] not in ("{", "inherits"):
            start = self.at
            while self.kinds[self.at] not in (",", "{", "inherits", "end"):
                self.at += 1
            if self.at == start:
                raise self.unexpected("a node's name")
            titles.append(_node_title(self.tokens.folded(start, self.at)))
            self.take(",")
        name = self.tokens.folded(first, self.at).replace("'", "").replace('"', "").lower()
        body = Body(Container("node", name.rstrip(", "), tuple(titles)))
        self.parsed.nodes.append(body)
        self._definition_body(body)

    def _definition_body(self, body: Body) -> None:
        outer = self.body, self.container_body, self.enclosing
        self.body, self.container_body, self.enclosing = body, body, ()
        if self.take("("):
            self._parameters(")")
        if self.take("inherits"):
            body.inherits = (constant_text(self.expression()) or "").removeprefix("::").lower()
        if self.take(">>"):
            self.expression()
        self.expect("{")
        self.statements("}")
        self.body, self.container_body, self.enclosing = outer

    def _parameters(self, closer: str) -> None:
        while not self.take(closer):
            first = self.at
            if self.take("type") and self.take("["):
                self.listed("]")
            declared = self.span(first)
            self.take("*")
            name = self.tokens.text(self.expect("variable"))[1:]
            default = self.expression() if self.take("=") else None
            self.body.parameters[name] = Parameter(declared, default)
            self.take(",")

    def _conditions(self) -> tuple[Condition, ...]:
        conditions = self.enclosing
        body: Body | None = self.body
        while body:
            if body.exits:
                wording = f"no earlier {'next' if body.outer else 'return'}()"
                conditions = (*conditions, NoExit((wording,), body, len(body.exits)))
            body = body.outer
        return conditions

    def _assign(self, target: Expression, value: Expression) -> None:
        if isinstance(target, Variable):
            assignment = Assignment(value, self._conditions(), self.tokens.ends[self.at - 1])
            self.body.assignments.setdefault(target.name, []).append(assignment)
        elif isinstance(target, Call) and target.name == "[,]":
            for each in target.arguments:
                self._assign(each, OPAQUE)

    def _note_call(self, name: str, arguments: list[Expression], first: int) -> None:
        declarations = self.container_body.declarations
        if name in _INCLUDING_FUNCTIONS:
            # Inside an expression, `and` or `or` may skip it.
            always = first == self.statement_start and not self._conditions()
            declarations.append(Declaration("Class", arguments, always=always))
            return
        self.container_body.makes_values = True
        if name in _EXITS:
            self._note_exit(name)
        if name in _DECLARING_FUNCTIONS:
            declarations.append(Declaration(None))
        if name in _EXPORTING_FUNCTIONS and arguments:
            type_name = constant_text(arguments[0])
            if type_name and type_name.startswith("@@"):
                self._note_export(capitalised(type_name[2:]), first, (), is_whole=False)
            elif self.tokens.text(min(first + 2, self.at)).startswith('"@@'):
                self._note_export(None, first, (), is_whole=False)

    def _note_exit(self, function: str) -> None:
        body = self.body
        while function == "return" and body.outer:
            body.breaks = True
            body = body.outer
        body.breaks |= function == "break"
        body.exits.append(self.enclosing)

    def _note_export(
        self, type_name: str | None, first: int, attributes: tuple[Attribute, ...], is_whole: bool
    ) -> None:
        export = ExportSyntax(
            type=type_name,
            line=self.tokens.line(first),
            first_line=self.tokens.line(first),
            last_line=self.tokens.line(self.at - 1),
            container=self.body.container,
            conditions=self._conditions(),
            tag=next((each for each in attributes if each.name == "tag"), None),
            attributes=attributes if is_whole else None,
        )
        self.parsed.exports.append(export)


def _link(operand: Expression, arrow: str, side: Literal["left", "right"], neighbour: Span) -> None:
    for item in flattened([operand]):
        if isinstance(item, CollectorSyntax):
            item.chain.append(Link(arrow, side, str(neighbour)))


def _is_query(query: Expression) -> bool:
    if not isinstance(query, Call):
        return False
    if query.name in ("and", "or"):
        return all(map(_is_query, query.arguments))
    return query.name in ("==", "!=")


def _type_named(head: Expression) -> str | None:
    """The type in `@@file`, `@@File` or `@@Resource['file']`; None if it is computed."""
    if isinstance(head, Call) and head.name == "[]":
        head = head.arguments[-1]
    if isinstance(head, Constant) and isinstance(head.value, TypeName):
        return head.value.name
    name = constant_text(head)
    return capitalised(name) if name else None


def _node_title(written: str) -> str:
    """The title that Puppet gives to the `Node` resource."""
    if written.startswith("/"):
        return "__node_regexp__" + re.sub(r"[^-a-z0-9_:.]", "", written.lower()).lstrip(".")
    return written.strip("'\"").lower()
