"""Reads tokens into syntax, and notes what each container declares, exports and collects.

It accepts more than Puppet does: `notice a, b`, for one, passes as three bare words.
"""

import re
from typing import Literal

from pdbaudit.manifests.heredocs import as_quoted
from pdbaudit.manifests.lexer import KEYWORDS, MAX_NESTING, ManifestError, Tokens, tokenize
from pdbaudit.manifests.row_use import note_row_use
from pdbaudit.manifests.syntax import (
    ARROW_FROM,
    ARROW_TO,
    DEFAULT,
    OPAQUE,
    OVERRIDE,
    QUERY_FUNCTION,
    REALIZE,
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
    Fact,
    Link,
    Loop,
    NoExit,
    Parameter,
    ParsedManifest,
    Quoted,
    ReferenceSyntax,
    ResourceDefault,
    Span,
    Switch,
    Variable,
    constant_text,
    flattened,
    is_facts,
)
from pdbaudit.puppet.names import capitalised
from pdbaudit.puppet.resources import RELATIONSHIPS
from pdbaudit.puppet.values import Regex, TypeName

_LOOSEST_FIRST = ["or", "and", "?", "< <= > >=", "== !=", "<< >>", "+ -", "* / %", "=~ !~", "in"]
_BINDING: dict[str, int] = {}
for _rank, _marks in enumerate(_LOOSEST_FIRST, 1):
    _BINDING.update(dict.fromkeys(_marks.split(), _rank))
_CONSTANTS = {
    "true": Constant(True),
    "false": Constant(False),
    "undef": UNDEF,
    "default": DEFAULT,
}
_POSTFIX = frozenset({"[", "(", ".", "<|", "<<|"})
_ARROWS = frozenset({"->", "~>", "<-", "<~"})
_INCLUDING_FUNCTIONS = frozenset({"include", "contain", "require"})
_EXPORTING_FUNCTIONS = frozenset({"create_resources", "ensure_resource", "ensure_resources"})
_DECLARING_FUNCTIONS = _EXPORTING_FUNCTIONS | {
    *("call", "hiera_include", "ensure_packages", "stdlib::ensure_packages"),
    *("create_ini_settings", "inifile::create_ini_settings"),
}
_SPELT_REFERENCE = re.compile(r"([A-Z][\w:]*)\['?(.*?)'?\]", re.DOTALL)
_EXITS = frozenset({"return", "next", "break"})


def parse(source: str) -> ParsedManifest:
    """Raises ManifestError."""
    parser = Parser(tokenize(source))
    try:
        parser.statements("end")
    except RecursionError:
        raise parser.error("nested too deep") from None
    return parser.parsed


class Parser:
    def __init__(self, tokens: Tokens, body: Body | None = None, offset: int | None = None) -> None:
        self.parsed = ParsedManifest()
        self.tokens = tokens
        self.kinds = tokens.kinds
        self.at = 0
        self.depth = 0
        self.body = body or self.parsed.top
        self.container_body = self.parsed.top
        self.enclosing: tuple[Condition, ...] = ()
        self.statement_start = 0
        # Code inside a string sees the variables that were set where the string stands.
        self.string_offset = offset

    def take(self, kind: str) -> bool:
        if self.kinds[self.at] != kind:
            return False
        self.at += 1
        return True

    def _expect(self, kind: str) -> int:
        if self.kinds[self.at] != kind:
            raise self._unexpected(f"a {kind}" if kind.isalpha() else f"'{kind}'")
        self.at += 1
        return self.at - 1

    def _unexpected(self, wanted: str) -> ManifestError:
        kind, text = self.kinds[self.at], repr(self.tokens.text(self.at)[:40])
        # A string is not quoted back: it may be a secret.
        found = {"end": "the end", "single": "a string", "double": "a string"}.get(kind, text)
        return self.error(f"expected {wanted}, found {found}")

    def error(self, reason: str) -> ManifestError:
        return ManifestError(reason, self.tokens.starts[self.at])

    def _span(self, first: int) -> Span:
        return Span(self.tokens, first, self.at)

    def _descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise self.error(f"nested more than {MAX_NESTING} deep")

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
                raise self._unexpected(f"'{closer}'")
            elif word == "function" and following == "word":
                self.at += 2
                self._function(Body(Container("define", self.tokens.text(self.at - 1))))
            elif word in _INCLUDING_FUNCTIONS and following not in ("(", "{", "}", "end"):
                last = self._call_without_parentheses("include")
            elif word == "realize" and following in ("type", "variable", "["):
                last = self._call_without_parentheses(word)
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

    def _call_without_parentheses(self, name: str) -> Expression:
        first = self.at
        self.at += 1
        arguments = [self.statement()]
        while self.take(",") and self.kinds[self.at] not in ("}", "end"):
            arguments.append(self.statement())
        return self._call(name, arguments, first)

    def statement(self) -> Expression:
        start = first = self.at
        collectors_before = len(self.parsed.collectors)
        left = self._operand()
        if self.take("="):
            self._descend()
            value = self.statement()
            self.depth -= 1
            self._assign(left, value)
            return value
        while (arrow := self.kinds[self.at]) in _ARROWS:
            left_span = self._span(first)
            first = self.at = self.at + 1
            right = self._operand()
            _link(left, arrow, "left", self._span(first))
            _link(right, arrow, "right", left_span)
            # An arrow to a collector that takes nothing is never followed.
            if not any(isinstance(each, CollectorSyntax) for each in flattened([left, right])):
                source, target = (left, right) if arrow.endswith(">") else (right, left)
                self._note_use([source], ARROW_FROM)
                self._note_use([target], ARROW_TO)
            left = right
        for collector in self.parsed.collectors[collectors_before:]:
            if first > start and collector.chain and len(collector.statements) == 1:
                collector.statements.append(self._span(start))
        return left

    def _operand(self) -> Expression:
        first = self.at
        exported = self.kinds[first] == "@@"
        marked = exported or self.kinds[first] == "@"
        self.at += marked
        head = self._expression()
        if not marked and self.kinds[self.at] != "{":
            return head
        titles, attributes, colon = self._titles_and_attributes()
        type_name = "Class" if self.kinds[first] == "class" else _type_named(head)
        if titles:
            always = not marked and not self._conditions()
            declaration = Declaration(
                type_name, titles, attributes, always, self.tokens.line(first)
            )
            self.container_body.declarations.append(declaration)
        else:
            self._note_default(head, attributes, first)
            self._note_use([head], OVERRIDE)
        self._note_relationships(attributes, sure=bool(titles) and not marked, exported=exported)
        if exported and len(titles) == 1:
            self._note_export(type_name, first, attributes, titles[0], colon)
        elif exported:
            self._note_export(type_name, first, attributes, None)
        return OPAQUE

    def _titles_and_attributes(self) -> tuple[list[Expression], tuple[Attribute, ...], Span | None]:
        """What stands between the braces, and the last colon. Overrides and defaults have none."""
        self._expect("{")
        self._descend()
        titles, attributes, colon = [], [], None
        while (kind := self.kinds[self.at]) != "}":
            if kind in (",", ";"):
                self.at += 1
            elif (operator := self.kinds[self.at + 1]) in ("=>", "+>"):
                name = self.tokens.text(self.at).strip("'\"")
                first = self.at = self.at + 2
                value = self.statement()
                attributes.append(Attribute(name, value, operator == "+>", self._span(first)))
            else:
                titles.append(self._expression())
                colon = self._span(self._expect(":"))
        self.at += 1
        self.depth -= 1
        return titles, tuple(attributes), colon

    def _expression(self, tighter_than: int = 0) -> Expression:
        self._descend()
        first = self.at
        left = self._primary()
        if self.kinds[self.at] in _POSTFIX:
            left = self._postfix(left, first)
        while (rank := _BINDING.get(operator := self.kinds[self.at], 0)) > tighter_than:
            if operator == "*" and self.kinds[self.at + 1] == "=>":
                break
            self.at += 1
            if operator == "?":
                left = self._postfix(self._selector(left, first), first)
            elif isinstance(left, Call) and left.name == operator and operator in ("and", "or"):
                left.arguments.append(self._expression(rank))
            else:
                left = Call(operator, [left, self._expression(rank)])
        self.depth -= 1
        return left

    def _listed(self, closer: str) -> list[Expression]:
        """Items up to the closing mark. Keys and values of a hash alternate."""
        items = []
        while not self.take(closer):
            items.append(self.statement())
            if not (self.take(",") or self.take("=>") or self.kinds[self.at] == closer):
                raise self._unexpected(f"',' or '{closer}'")
        return items

    def _primary(self) -> Expression:
        index = self.at
        kind, text = self.kinds[index], self.tokens.text(index)
        self.at += 1
        if kind == "variable":
            self.container_body.makes_values |= "::" in text
            return Variable(text[1:], self.body, self._offset(index))
        if kind == "single":
            inside = re.sub(r"\\(['\\])", r"\1", text[1:-1]) if "\\" in text else text[1:-1]
            return Constant(inside, single_quoted=True)
        if kind == "word":
            return Constant(text)
        if kind == "double":
            return Quoted(text[1:-1], self.body, self._offset(index))
        if kind == "heredoc":
            body = self.tokens.source[self.tokens.heredocs[index]]
            return Quoted(as_quoted(text, body), self.body, self._offset(index))
        if kind == "type":
            return Constant(TypeName(capitalised(text)))
        if kind in _CONSTANTS:
            return _CONSTANTS[kind]
        if kind == "number":
            return _number(text)
        if kind == "regex":
            return Constant(Regex(text[1:-1].replace("\\/", "/")))
        if kind == "[":
            return Call("[,]", self._listed("]"))
        if kind == "{":
            return Call("{,}", self._listed("}"))
        if kind == "(":
            inner = self.statement()
            self._expect(")")
            return inner
        if kind in ("!", "-", "*"):
            return Call(f"unary {kind}", [self._expression(len(_LOOSEST_FIRST))])
        if kind in KEYWORDS and self.kinds[self.at] == "=>":
            return Constant(text)
        self.at = index
        return self._compound()

    def _offset(self, index: int) -> int:
        return self.tokens.starts[index] if self.string_offset is None else self.string_offset

    def _postfix(self, left: Expression, first: int) -> Expression:
        tokens = self.tokens
        while (kind := self.kinds[self.at]) in _POSTFIX:
            gap = tokens.source[tokens.ends[self.at - 1] : tokens.starts[self.at]]
            before = self.kinds[self.at - 1]
            if kind == "[" and not gap:
                self.at += 1
                left = _indexed(left, self._listed("]"))
                self._note_reference(left, first)
            elif kind == "(" and before in ("word", "type", "]") and "\n" not in gap:
                name = tokens.text(self.at - 1).removeprefix("::")
                self.at += 1
                left = self._call(name, self._listed(")"), first)
            elif kind == ".":
                self.at += 1
                name = tokens.text(self._expect("word"))
                arguments = self._listed(")") if self.take("(") else []
                left = self._call(name, [left, *arguments], first)
            elif kind in ("<|", "<<|") and before == "type":
                left = self._collector(self.at - 1)
            else:
                break
        return left

    def _collector(self, type_index: int) -> Expression:
        tokens, opener = self.tokens, self.at
        exported = self.kinds[opener] == "<<|"
        closer = "|>>" if exported else "|>"
        self.at += 1
        query = None if self.kinds[self.at] == closer else self._expression()
        if query and not _is_query(query):
            reason = "a query compares an attribute with == or !=, and joins with 'and' or 'or'"
            raise ManifestError(reason, tokens.starts[opener])
        end = self._expect(closer)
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
            span=Span(tokens, type_index, end + 1),
            statements=[self._span(type_index)],
        )
        self._note_relationships(collector.overrides, sure=False, exported=False)
        self.parsed.collectors.append(collector)
        return collector

    def _call(self, name: str, arguments: list[Expression], first: int) -> Expression:
        self._note_call(name, arguments, first)
        if not self.take("|"):
            return _called(name, arguments, self.body)
        outer = self.body
        self.body = Body(outer.container, outer)
        self._parameters("|")
        loop = Loop((self._span(first),), name, arguments[0] if arguments else OPAQUE, self.body)
        if self.take(">>"):
            self._expression()
        start = self.tokens.starts[self.at]
        self._body_under(loop)
        if self.parsed.readers:
            end = self.tokens.ends[self.at - 1]
            note_row_use(self.parsed.readers, loop, self.tokens.source, slice(start, end))
        self.body = outer
        return OPAQUE

    def _compound(self) -> Expression:
        kind = self.kinds[self.at]
        if kind not in ("if", "unless", "case", "class", "define", "node"):
            raise self._unexpected("a value")
        self.at += 1
        if kind in ("if", "unless"):
            return self._if(kind)
        if kind == "case":
            return self._case()
        if kind == "node":
            self._node()
        elif self.kinds[self.at] != "{":
            if not self.take("type"):
                self._expect("word")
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
            test = self._expression()
            head = head or self._span(opening)
            options = [Call("unary !", [test]) if keyword == "unless" else test]
            self._branch(switch, options, self._span(first))
            if not self.take("elsif"):
                break
        if self.take("else"):
            self._branch(switch, [DEFAULT], "else of ", head)
        return switch

    def _case(self) -> Switch:
        first = self.at - 1
        switch = Switch(self._expression())
        head = self._span(first)
        self._expect("{")
        while not self.take("}"):
            first = self.at
            options = [self._expression()]
            while self.take(",") and self.kinds[self.at] != ":":
                options.append(self._expression())
            written = self._span(first)
            self._expect(":")
            self._branch(switch, options, head, ": ", written)
        return switch

    def _selector(self, subject: Expression, first: int) -> Expression:
        switch, head, enclosing = Switch(subject), self._span(first), self.enclosing
        braced = self.take("{")
        while not (braced and self.take("}")):
            first = self.at
            switch.options.append([self._expression()])
            branch = Branch((head, " ", self._span(first)), switch, len(switch.results))
            self._expect("=>")
            self.enclosing = (*enclosing, branch)
            switch.results.append(self._expression())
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
        self._expect("{")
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
                raise self._unexpected("a node's name")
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
            body.inherits = (constant_text(self._expression()) or "").removeprefix("::").lower()
        if self.take(">>"):
            self._expression()
        self._expect("{")
        self.statements("}")
        self.body, self.container_body, self.enclosing = outer

    def _parameters(self, closer: str) -> None:
        while not self.take(closer):
            first = self.at
            if self.take("type") and self.take("["):
                self._listed("]")
            declared = self._span(first)
            self.take("*")
            name = self.tokens.text(self._expect("variable"))[1:]
            default = self._expression() if self.take("=") else None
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
            declarations.append(
                Declaration("Class", arguments, (), always, self.tokens.line(first))
            )
            return
        self.container_body.makes_values = True
        if name in _EXITS:
            self._note_exit(name)
        if name == "realize":
            self._note_use(arguments, REALIZE)
        if name == "defined":
            self._forget(arguments)
        if name == QUERY_FUNCTION and arguments:
            self._note_reader(arguments[0], first)
        if name in _DECLARING_FUNCTIONS:
            declarations.append(Declaration(None))
        if name in _EXPORTING_FUNCTIONS and arguments:
            type_name = constant_text(arguments[0])
            if type_name and type_name.startswith("@@"):
                self._note_export(capitalised(type_name[2:]), first, (), None)
            elif self.tokens.text(min(first + 2, self.at)).startswith('"@@'):
                self._note_export(None, first, (), None)

    def _note_reader(self, query: Expression, first: int) -> None:
        reader = CollectorSyntax(
            type="",
            exported=True,
            line=self.tokens.line(first),
            text=str(self._span(first)),
            query_text="",
            query_expression=query,
            overrides=(),
            body=self.body,
            conditions=self._conditions(),
            offset=self.tokens.starts[first],
            span=self._span(first),
        )
        self.parsed.readers.append(reader)

    def _note_reference(self, indexed: Expression, first: int) -> None:
        if self.kinds[first] != "type":
            return
        type_name, titles = _type_and_titles(indexed)
        if type_name and titles:
            self.parsed.references[indexed] = ReferenceSyntax(
                type_name, Call("[,]", titles), self._span(first), self.body, self._conditions()
            )

    def _note_relationships(
        self, attributes: tuple[Attribute, ...], *, sure: bool, exported: bool
    ) -> None:
        for attribute in attributes:
            if attribute.name not in RELATIONSHIPS:
                continue
            for item in flattened([attribute.expression]):
                if spelt := _spelt_reference(item):
                    self.parsed.references[item] = ReferenceSyntax(
                        *spelt, attribute.span, self.body, self._conditions()
                    )
            if exported:
                # They bind whoever applies it, and PuppetDB stores them.
                self._forget([attribute.expression])
            elif sure:
                self._note_use([attribute.expression], attribute.name)

    def _note_use(self, expressions: list[Expression], use: str) -> None:
        for item in flattened(expressions):
            # Between two arrows, the one that leads to it asks more.
            if (reference := self.parsed.references.get(item)) and reference.use != ARROW_TO:
                reference.use = use

    def _forget(self, expressions: list[Expression]) -> None:
        for item in flattened(expressions):
            self.parsed.references.pop(item, None)

    def _note_exit(self, function: str) -> None:
        body = self.body
        while function == "return" and body.outer:
            body.breaks = True
            body = body.outer
        body.breaks |= function == "break"
        body.exits.append(self.enclosing)

    def _note_default(self, head: Expression, given: tuple[Attribute, ...], first: int) -> None:
        type_name, names = _type_and_titles(head)
        if type_name:
            line, container = self.tokens.line(first), self.body.container
            self.parsed.defaults.append(
                ResourceDefault(type_name, given, bool(names), container, line)
            )

    def _note_export(
        self,
        type_name: str | None,
        first: int,
        attributes: tuple[Attribute, ...],
        title: Expression | None,
        colon: Span | None = None,
    ) -> None:
        export = ExportSyntax(
            type=type_name,
            first_line=self.tokens.line(first),
            last_line=self.tokens.line(self.at - 1),
            container=self.body.container,
            tag=next((each for each in attributes if each.name == "tag"), None),
            title=title,
            attributes=attributes if title else None,
            defaults=self.parsed.defaults,
            defaults_before=len(self.parsed.defaults),
            span=self._span(first),
            colon=colon,
        )
        self.parsed.exports.append(export)


def _indexed(left: Expression, keys: list[Expression]) -> Expression:
    if is_facts(left) and len(keys) == 1 and (name := constant_text(keys[0])):
        return Fact(name)
    return Call("[]", [left, *keys])


def _called(name: str, arguments: list[Expression], body: Body) -> Expression:
    """A call. Those that only read a fact or a variable are rewritten to show which one."""
    if name == "dig" and len(arguments) > 1:
        return Call("dig", [_indexed(arguments[0], arguments[1:2]), *arguments[2:]])
    if name == "get" and arguments and is_facts(arguments[0]):
        name, arguments = "fact", arguments[1:]
    path = constant_text(arguments[0]) if arguments and name in ("fact", "getvar") else None
    if not path or "'" in path or '"' in path:
        return Call(name, arguments)
    if name == "getvar" and path.startswith(("facts.", "::facts.")):
        name, path = "fact", path.partition(".")[2]
    head, _, rest = path.partition(".")
    if name == "getvar" and "::" not in head:
        return OPAQUE
    root = Fact(head) if name == "fact" else Variable(head, body, 0)
    return Call("get", [root, Constant(rest), *arguments[1:]])


def _number(text: str) -> Constant:
    if re.fullmatch(r"0[0-7]{0,20}", text):
        return Constant(int(text, 8))
    if re.fullmatch(r"[1-9][0-9]{0,18}|0[xX][0-9a-fA-F]{1,16}", text):
        return Constant(int(text, 0))
    if re.fullmatch(r"[0-9]{1,19}(\.[0-9]+)?([eE]-?[0-9]{1,2})?", text):
        return Constant(float(text))
    return OPAQUE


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


def _type_and_titles(head: Expression) -> tuple[str | None, list[Expression]]:
    """Of `Host`, `Host['a', 'b']` or `Resource['host', 'a']`."""
    titles: list[Expression] = []
    while isinstance(head, Call) and head.name == "[]":
        titles = head.arguments[1:] + titles
        head = head.arguments[0]
    type_name = _type_named(head)
    if type_name == "Resource" and titles:
        type_name = _type_named(titles.pop(0))
    return type_name, titles


def _spelt_reference(item: Expression) -> tuple[str, Expression] | None:
    """The type and the title in a string such as "Host[${peer}]"."""
    text = item.raw if isinstance(item, Quoted) else constant_text(item)
    if not (found := _SPELT_REFERENCE.fullmatch(text or "")):
        return None
    if isinstance(item, Quoted):
        return capitalised(found[1]), Quoted(found[2], item.body, item.offset)
    return capitalised(found[1]), Constant(found[2])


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
