"""Parses a manifest's tokens by recursive descent.

Each method reads one construct, moves `at` past it, and returns its expression. Statements that
matter later (collectors, exports, declarations, assignments) are handed to a `Recorder`, which
builds the ParsedManifest. The parser accepts more than Puppet does: `notice a, b`, for one, passes
as three bare words.
"""

import re

from pdbaudit.manifests.lexer import (
    KEYWORDS,
    MAX_NESTING,
    ManifestError,
    Tokens,
    heredoc_as_string,
    tokenize,
)
from pdbaudit.manifests.recorder import EXITS, INCLUDING_FUNCTIONS, Recorder
from pdbaudit.manifests.syntax import (
    DEFAULT,
    OPAQUE,
    UNDEF,
    Attribute,
    Body,
    Branch,
    Call,
    CollectorSyntax,
    Condition,
    Constant,
    Container,
    Declaration,
    Expression,
    Fact,
    Loop,
    Parameter,
    ParsedManifest,
    Quoted,
    Span,
    Switch,
    Variable,
    constant_text,
    is_facts,
)
from pdbaudit.puppet.resources import capitalised
from pdbaudit.puppet.values import Regex, TypeName

_LOOSEST_FIRST = ["or", "and", "?", "< <= > >=", "== !=", "<< >>", "+ -", "* / %", "=~ !~", "in"]
_BINDING: dict[str, int] = {}  # by operator; a higher rank binds tighter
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

_ESCAPE_OR_INTERPOLATION = re.compile(
    r"""\\u(?P<code>[0-9a-fA-F]{4}|\{[0-9a-fA-F]{1,5}\}) | \\(?P<escaped>[\\$'"rnts\n])
    | \$(?P<name>(?:::)?\w+(?:::\w+)*) | \$\{""",
    re.VERBOSE | re.ASCII,
)
_ESCAPES = {"r": "\r", "n": "\n", "t": "\t", "s": " ", "\n": ""}


def parse(source: str) -> ParsedManifest:
    """Parse a whole manifest, or raise ManifestError."""
    parser = Parser(tokenize(source))
    try:
        parser.statements("end")
    except RecursionError:
        raise parser.error("nested too deep") from None
    return parser.recorder.parsed


class Parser:
    """A position in a list of tokens, with one method for each construct of the language.

    Code from inside a string or from the command line is given the `body` and `offset` at which it
    stands, so that it sees the variables that are set there.
    """

    def __init__(self, tokens: Tokens, body: Body | None = None, offset: int | None = None) -> None:
        self.recorder = Recorder(body)
        self.tokens = tokens
        self.kinds = tokens.kinds
        self.at = 0  # the index of the next token
        self.depth = 0
        self.statement_start = 0
        self.string_offset = offset

    def take(self, kind: str) -> bool:
        """Move past the next token if it is of this kind, and tell whether it was."""
        if self.kinds[self.at] != kind:
            return False
        self.at += 1
        return True

    def _expect(self, kind: str) -> int:
        """Move past the next token, which must be of this kind, and return its index."""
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
        """Return the span from token `first` up to the current position."""
        return Span(self.tokens, first, self.at)

    def _descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise self.error(f"nested more than {MAX_NESTING} deep")

    def statements(self, closer: str) -> Expression:
        """Read statements up to and past `closer`, and return the value of the last."""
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
            elif word in INCLUDING_FUNCTIONS and following not in ("(", "{", "}", "end"):
                last = self._call_without_parentheses("include")
            elif word == "realize" and following in ("type", "variable", "["):
                last = self._call_without_parentheses(word)
            else:
                if word in EXITS and following != "(":
                    self.recorder.note_exit(word)
                last = self.statement()
        self.at += 1
        return last

    def _function(self, body: Body) -> None:
        """Read a function definition. If it declares anything, so may its container."""
        self._definition_body(body)
        if body.declarations:
            self.recorder.container_body.declarations.append(Declaration(None))

    def _call_without_parentheses(self, name: str) -> Expression:
        first = self.at
        self.at += 1
        arguments = [self.statement()]
        while self.take(",") and self.kinds[self.at] not in ("}", "end"):
            arguments.append(self.statement())
        return self._call(name, arguments, first)

    def statement(self) -> Expression:
        """Read an assignment, a chain of arrows, or a single operand."""
        start = first = self.at
        collectors_before = len(self.recorder.parsed.collectors)
        left = self._operand()
        if self.take("="):
            self._descend()
            value = self.statement()
            self.depth -= 1
            self.recorder.note_assignment(left, value, self.tokens.ends[self.at - 1])
            return value
        if self.kinds[self.at] not in _ARROWS:
            return left
        while self.kinds[self.at] in _ARROWS:
            arrow, left_span = self.kinds[self.at], self._span(first)
            first = self.at = self.at + 1
            right = self._operand()
            self.recorder.note_arrow(left, left_span, arrow, right, self._span(first))
            left = right
        for collector in self.recorder.parsed.collectors[collectors_before:]:
            if collector.chain and len(collector.statements) == 1:
                collector.statements.append(self._span(start))
        return left

    def _operand(self) -> Expression:
        """Read an expression, a resource declaration, a resource default or an override."""
        first = self.at
        is_virtual_or_exported = self.take("@@") or self.take("@")
        head = self._expression()
        if not is_virtual_or_exported and self.kinds[self.at] != "{":
            return head
        titles, attributes, colon = self._titles_and_attributes()
        self.recorder.note_resource(head, titles, attributes, self._span(first), colon)
        return OPAQUE

    def _titles_and_attributes(self) -> tuple[list[Expression], tuple[Attribute, ...], Span | None]:
        """Read a resource's braces: return the titles, the attributes and the last colon.

        An override or a resource default has no titles and no colon.
        """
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
        """Read an expression, as far as its operators bind tighter than this rank."""
        self._descend()
        first = self.at
        left = self._postfix(self._primary(), first)
        while _BINDING.get(self.kinds[self.at], 0) > tighter_than:
            operator = self.kinds[self.at]
            rank = _BINDING[operator]
            if operator == "*" and self.kinds[self.at + 1] == "=>":
                break  # It is the splat attribute, `* => $hash`.
            self.at += 1
            if operator == "?":
                left = self._postfix(self._selector(left, first), first)
            elif isinstance(left, Call) and left.name == operator and operator in ("and", "or"):
                left.arguments.append(self._expression(rank))
            else:
                left = Call(operator, [left, self._expression(rank)])
        self.depth -= 1
        return left

    def _items(self, closer: str) -> list[Expression]:
        """Read items up to and past `closer`. The keys and values of a hash alternate."""
        items = []
        while not self.take(closer):
            items.append(self.statement())
            if not (self.take(",") or self.take("=>") or self.kinds[self.at] == closer):
                raise self._unexpected(f"',' or '{closer}'")
        return items

    def _primary(self) -> Expression:
        """Read a literal, a variable, a bracketed or negated expression, or a compound."""
        index = self.at
        kind, text = self.kinds[index], self.tokens.text(index)
        self.at += 1
        if kind == "variable":
            self.recorder.container_body.makes_values |= "::" in text
            return Variable(text[1:], self.recorder.body, self._offset(index))
        if kind == "single":
            inside = re.sub(r"\\(['\\])", r"\1", text[1:-1]) if "\\" in text else text[1:-1]
            return Constant(inside, single_quoted=True)
        if kind == "word":
            return Constant(text)
        if kind == "double":
            return Quoted(text[1:-1], self.recorder.body, self._offset(index))
        if kind == "heredoc":
            body = self.tokens.source[self.tokens.heredocs[index]]
            return Quoted(heredoc_as_string(text, body), self.recorder.body, self._offset(index))
        if kind == "type":
            return Constant(TypeName(capitalised(text)))
        if kind in _CONSTANTS:
            return _CONSTANTS[kind]
        if kind == "number":
            return _number(text)
        if kind == "regex":
            return Constant(Regex(text[1:-1].replace("\\/", "/")))
        if kind == "[":
            return Call("[,]", self._items("]"))
        if kind == "{":
            return Call("{,}", self._items("}"))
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
        """Read the indexes, calls, method calls and collector that follow an operand."""
        tokens = self.tokens
        while (kind := self.kinds[self.at]) in _POSTFIX:
            gap = tokens.source[tokens.ends[self.at - 1] : tokens.starts[self.at]]
            before = self.kinds[self.at - 1]
            if kind == "[" and not gap:
                self.at += 1
                left = _make_index(left, self._items("]"))
                if self.kinds[first] == "type":
                    self.recorder.note_reference(left, self._span(first))
            elif kind == "(" and before in ("word", "type", "]") and "\n" not in gap:
                name = tokens.text(self.at - 1).removeprefix("::")
                self.at += 1
                left = self._call(name, self._items(")"), first)
            elif kind == ".":
                self.at += 1
                name = tokens.text(self._expect("word"))
                arguments = self._items(")") if self.take("(") else []
                left = self._call(name, [left, *arguments], first)
            elif kind in ("<|", "<<|") and before == "type":
                left = self._collector(self.at - 1)
            else:
                break
        return left

    def _collector(self, type_index: int) -> Expression:
        """Read a collector, with its override block, whose type has just been read."""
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
            body=self.recorder.body,
            conditions=self.recorder.conditions(),
            span=Span(tokens, type_index, end + 1),
            statements=[self._span(type_index)],
        )
        self.recorder.note_string_references(collector.overrides)
        self.recorder.parsed.collectors.append(collector)
        return collector

    def _call(self, name: str, arguments: list[Expression], first: int) -> Expression:
        """Finish a call whose arguments have been read, and read its lambda if it has one."""
        is_statement = first == self.statement_start
        self.recorder.note_call(name, arguments, self._span(first), is_statement)
        if not self.take("|"):
            return _make_call(name, arguments, self.recorder.body)
        outer = self.recorder.body
        self.recorder.body = Body(outer.container, outer)
        self._parameters("|")
        loop = Loop(
            (self._span(first),), name, arguments[0] if arguments else OPAQUE, self.recorder.body
        )
        if self.take(">>"):
            self._expression()
        opening_brace = self.at
        self._block_under(loop)
        self.recorder.note_lambda(loop, self._span(opening_brace))
        self.recorder.body = outer
        return OPAQUE

    def _compound(self) -> Expression:
        """Read an `if`, `unless`, `case`, or the definition of a node, class or define."""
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
            if self.recorder.body.container.kind == "class":
                name = f"{self.recorder.body.container.name}::{name}"
            body = Body(Container("class" if kind == "class" else "define", name))
            self.recorder.parsed.definitions.setdefault(name, body)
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
        """Read the options of `subject ? { ... }`."""
        switch, head, enclosing = Switch(subject), self._span(first), self.recorder.enclosing
        braced = self.take("{")
        while not (braced and self.take("}")):
            first = self.at
            switch.options.append([self._expression()])
            branch = Branch((head, " ", self._span(first)), switch, len(switch.results))
            self._expect("=>")
            self.recorder.enclosing = (*enclosing, branch)
            switch.results.append(self._expression())
            self.recorder.enclosing = enclosing
            if not braced:
                break
            self.take(",")
        return switch

    def _branch(self, switch: Switch, options: list[Expression], *wording: str | Span) -> None:
        """Read a branch's block, and add it to the switch. `wording` describes it to users."""
        switch.options.append(options)
        switch.results.append(self._block_under(Branch(wording, switch, len(switch.results))))

    def _block_under(self, condition: Condition) -> Expression:
        """Read a block that runs only under this condition, and return its value."""
        enclosing = self.recorder.enclosing
        self.recorder.enclosing = (*enclosing, condition)
        self._expect("{")
        value = self.statements("}")
        self.recorder.enclosing = enclosing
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
        self.recorder.parsed.nodes.append(body)
        self._definition_body(body)

    def _definition_body(self, body: Body) -> None:
        """Read the parameters, parent class and block of a definition into `body`."""
        recorder = self.recorder
        outer = recorder.body, recorder.container_body, recorder.enclosing
        recorder.body, recorder.container_body, recorder.enclosing = body, body, ()
        if self.take("("):
            self._parameters(")")
        if self.take("inherits"):
            body.inherits = (constant_text(self._expression()) or "").removeprefix("::").lower()
        if self.take(">>"):
            self._expression()
        self._expect("{")
        self.statements("}")
        recorder.body, recorder.container_body, recorder.enclosing = outer

    def _parameters(self, closer: str) -> None:
        while not self.take(closer):
            first = self.at
            if self.take("type") and self.take("["):
                self._items("]")
            declared = self._span(first)
            self.take("*")
            name = self.tokens.text(self._expect("variable"))[1:]
            default = self._expression() if self.take("=") else None
            self.recorder.body.parameters[name] = Parameter(declared, default)
            self.take(",")


def _make_index(left: Expression, keys: list[Expression]) -> Expression:
    """Return the expression for `left[keys]`, which is a Fact for `$facts['name']`."""
    if is_facts(left) and len(keys) == 1 and (name := constant_text(keys[0])):
        return Fact(name)
    return Call("[]", [left, *keys])


def _make_call(name: str, arguments: list[Expression], body: Body) -> Expression:
    """Return the expression for a call. One that only reads a fact or variable names it."""
    if name == "dig" and len(arguments) > 1:
        return Call("dig", [_make_index(arguments[0], arguments[1:2]), *arguments[2:]])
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
    """Return a number literal as a constant, which is unknown if it is malformed or huge."""
    if re.fullmatch(r"0[0-7]{0,20}", text):
        return Constant(int(text, 8))
    if re.fullmatch(r"[1-9][0-9]{0,18}|0[xX][0-9a-fA-F]{1,16}", text):
        return Constant(int(text, 0))
    if re.fullmatch(r"[0-9]{1,19}(\.[0-9]+)?([eE]-?[0-9]{1,2})?", text):
        return Constant(float(text))
    return OPAQUE


def _is_query(query: Expression) -> bool:
    """Tell whether the expression is made only of `==`, `!=`, `and` and `or`."""
    if not isinstance(query, Call):
        return False
    if query.name in ("and", "or"):
        return all(_is_query(part) for part in query.arguments)
    return query.name in ("==", "!=")


def _node_title(written: str) -> str:
    """Return the title of the `Node` resource that Puppet makes for this node name."""
    if written.startswith("/"):
        return "__node_regexp__" + re.sub(r"[^-a-z0-9_:.]", "", written.lower()).lstrip(".")
    return written.strip("'\"").lower()


def string_parts(string: Quoted) -> list[Expression]:
    """Return the texts and interpolated expressions of a double-quoted string, in order."""
    if string.parts is None:
        try:
            string.parts = _split_string(string)
        except (ManifestError, RecursionError):
            string.parts = [OPAQUE]
    return string.parts


def _split_string(string: Quoted) -> list[Expression]:
    parts: list[Expression] = []
    position = 0
    while match := _ESCAPE_OR_INTERPOLATION.search(string.raw, position):
        parts.append(Constant(string.raw[position : match.start()]))
        position = match.end()
        if match["code"]:
            parts.append(Constant(chr(int(match["code"].strip("{}"), 16))))
        elif match["escaped"]:
            parts.append(Constant(_ESCAPES.get(match["escaped"], match["escaped"])))
        elif match["name"]:
            parts.append(Variable(match["name"], string.body, string.offset))
        else:
            end = tokenize(string.raw, position, depth=1).ends[-1]
            parts.append(_parse_interpolation(string.raw[position : end - 1].strip(), string))
            position = end
    return [*parts, Constant(string.raw[position:])]


def _parse_interpolation(code: str, string: Quoted) -> Expression:
    """Parse the code inside one `${...}` of the string."""
    tokens = tokenize(code)
    first, second = tokens.kinds[:2]
    # In `${x}`, `${x[0]}` and `${x.f}` the bare word is a variable.
    is_name = first in ("word", "number") or first in KEYWORDS - {"true", "false"}
    if is_name and second in ("end", "[", "."):
        tokens = tokenize(f"${code}")
    return Parser(tokens, string.body, string.offset).statements("end")
