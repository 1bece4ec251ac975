"""The half of the parser that reads statements, and notes where collectors and exports stand.

It accepts more than Puppet does: `include a, b`, for one, passes as three bare words.
"""

import re
from collections.abc import Iterator

from pdbaudit.puppet.manifests.expressions import ExpressionParser, called, constant_text
from pdbaudit.puppet.manifests.lexer import ManifestError, Tokens, tokenize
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
_DECLARING_FUNCTIONS = frozenset({"create_resources", "ensure_resource", "ensure_resources"})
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
    def __init__(self, tokens: Tokens, body: Body | None = None, offset: int | None = None):
        self.parsed = ParsedManifest()
        super().__init__(tokens, body or self.parsed.top, offset)
        self.enclosing: tuple[Condition, ...] = ()

    def statements(self, closer: str) -> Expression:
        """Reads past the closing mark, and gives the last statement, which is the body's value."""
        last: Expression = UNDEF
        while (kind := self.kinds[self.at]) != closer:
            word = self.tokens.text(self.at) if kind == "word" else ""
            following = self.kinds[self.at + 1] if word else ""
            if kind in (",", ";"):
                self.at += 1
            elif kind == "end":
                raise self.unexpected(f"'{closer}'")
            elif word == "function" and following == "word":
                self.at += 2
                self._definition_body(Body(Container("define", self.tokens.text(self.at - 1))))
            else:
                if word in _EXITS and following != "(":
                    self._note_exit(word)
                last = self.statement()
        self.at += 1
        return last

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
            for collect in _collectors_of(left):
                collect.chain.append(Link(arrow, "left", str(self.span(first))))
            for collect in _collectors_of(right):
                collect.chain.append(Link(arrow, "right", str(left_span)))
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
        attributes = self._attributes()
        if exported:
            tag = next((each for each in attributes if each.name == "tag"), None)
            one_body = ";" not in self.kinds[first : self.at - 2]
            self._note_export(_type_named(head), first, tag, attributes if one_body else None)
        return OPAQUE

    def _attributes(self) -> list[Attribute]:
        """A resource's bodies, or an override. Titles are read and dropped."""
        self.expect("{")
        self.descend()
        attributes = []
        while (kind := self.kinds[self.at]) != "}":
            if kind in (",", ";"):
                self.at += 1
            elif (operator := self.kinds[self.at + 1]) in ("=>", "+>"):
                name = self.tokens.text(self.at).strip("'\"")
                first = self.at = self.at + 2
                value = self.statement()
                attributes.append(Attribute(name, value, operator == "+>", self.span(first)))
            else:
                self.expression()
                self.expect(":")
        self.at += 1
        self.depth -= 1
        return attributes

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
        collect = CollectorSyntax(
            type=capitalised(tokens.text(type_index)),
            exported=exported,
            line=tokens.line(type_index),
            text=tokens.folded(type_index, end + 1),
            query_text=tokens.folded(opener + 1, end),
            query=query,
            overrides=tuple(self._attributes()) if self.kinds[self.at] == "{" else (),
            body=self.body,
            conditions=self._conditions(),
            offset=tokens.starts[type_index],
        )
        self.parsed.collectors.append(collect)
        return collect

    def call(self, name: str, arguments: list[Expression], first: int) -> Expression:
        if name in _EXITS:
            self._note_exit(name)
        elif name in _DECLARING_FUNCTIONS and arguments:
            type_name = constant_text(arguments[0])
            if type_name and type_name.startswith("@@"):
                self._note_export(capitalised(type_name[2:]), first)
            elif self.tokens.text(min(first + 2, self.at)).startswith('"@@'):
                self._note_export(None, first)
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
        outer = self.body, self.enclosing
        self.body, self.enclosing = body, ()
        if self.take("("):
            self._parameters(")")
        if self.take("inherits"):
            body.inherits = (constant_text(self.expression()) or "").removeprefix("::").lower()
        if self.take(">>"):
            self.expression()
        self.expect("{")
        self.statements("}")
        self.body, self.enclosing = outer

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

    def _note_exit(self, function: str) -> None:
        body = self.body
        while function == "return" and body.outer:
            body.breaks = True
            body = body.outer
        body.breaks |= function == "break"
        body.exits.append(self.enclosing)

    def _note_export(
        self,
        type_name: str | None,
        first: int,
        tag: Attribute | None = None,
        attributes: list[Attribute] | None = None,
    ) -> None:
        line, last = self.tokens.line(first), self.tokens.line(self.at - 1)
        container, conditions = self.body.container, self._conditions()
        written = None if attributes is None else tuple(attributes)
        self.parsed.exports.append(
            ExportSyntax(type_name, line, line, last, container, conditions, tag, written)
        )


def _collectors_of(operand: Expression) -> Iterator[CollectorSyntax]:
    if isinstance(operand, CollectorSyntax):
        yield operand
    elif isinstance(operand, Call) and operand.name == "[,]":
        for item in operand.arguments:
            yield from _collectors_of(item)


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
