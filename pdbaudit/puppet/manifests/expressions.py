"""The half of the parser that reads expressions."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator

from pdbaudit.puppet.manifests.lexer import KEYWORDS, MAX_NESTING, ManifestError, Tokens
from pdbaudit.puppet.manifests.syntax import (
    DEFAULT,
    OPAQUE,
    UNDEF,
    Body,
    Call,
    Condition,
    Constant,
    Expression,
    Fact,
    ParsedManifest,
    Quoted,
    Span,
    Variable,
)
from pdbaudit.puppet.names import capitalised
from pdbaudit.puppet.values import Regex, TypeName

_LOOSEST_FIRST = ["or", "and", "?", "< <= > >=", "== !=", "<< >>", "+ -", "* / %", "=~ !~", "in"]
_BINDING = {mark: rank for rank, marks in enumerate(_LOOSEST_FIRST, 1) for mark in marks.split()}
_CONSTANTS = {
    "true": Constant(True),
    "false": Constant(False),
    "undef": UNDEF,
    "default": DEFAULT,
    "heredoc": OPAQUE,
}
_POSTFIX = frozenset({"[", "(", ".", "<|", "<<|"})


class ExpressionParser(ABC):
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

    @abstractmethod
    def statement(self) -> Expression: ...

    @abstractmethod
    def compound(self) -> Expression:
        """What starts with a keyword."""

    @abstractmethod
    def selector(self, subject: Expression, first: int) -> Expression: ...

    @abstractmethod
    def collector(self, type_index: int) -> Expression: ...

    @abstractmethod
    def call(self, name: str, arguments: list[Expression], first: int) -> Expression:
        """A call whose arguments have been read, with its lambda if one follows."""

    def take(self, kind: str) -> bool:
        if self.kinds[self.at] != kind:
            return False
        self.at += 1
        return True

    def expect(self, kind: str) -> int:
        if self.kinds[self.at] != kind:
            raise self.unexpected(f"a {kind}" if kind.isalpha() else f"'{kind}'")
        self.at += 1
        return self.at - 1

    def unexpected(self, wanted: str) -> ManifestError:
        kind, text = self.kinds[self.at], repr(self.tokens.text(self.at)[:40])
        # A string is not quoted back: it may be a secret.
        found = {"end": "the end", "single": "a string", "double": "a string"}.get(kind, text)
        return self.error(f"expected {wanted}, found {found}")

    def error(self, reason: str) -> ManifestError:
        return ManifestError(reason, self.tokens.starts[self.at])

    def span(self, first: int) -> Span:
        return Span(self.tokens, first, self.at)

    def descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise self.error(f"nested more than {MAX_NESTING} deep")

    def expression(self, tighter_than: int = 0) -> Expression:
        self.descend()
        first = self.at
        left = self._primary()
        if self.kinds[self.at] in _POSTFIX:
            left = self._postfix(left, first)
        while (rank := _BINDING.get(operator := self.kinds[self.at], 0)) > tighter_than:
            if operator == "*" and self.kinds[self.at + 1] == "=>":
                break
            self.at += 1
            if operator == "?":
                left = self._postfix(self.selector(left, first), first)
            elif isinstance(left, Call) and left.name == operator and operator in ("and", "or"):
                left.arguments.append(self.expression(rank))
            else:
                left = Call(operator, [left, self.expression(rank)])
        self.depth -= 1
        return left

    def listed(self, closer: str) -> list[Expression]:
        """Items up to the closing mark. Keys and values of a hash alternate."""
        items = []
        while not self.take(closer):
            items.append(self.statement())
            if not (self.take(",") or self.take("=>") or self.kinds[self.at] == closer):
                raise self.unexpected(f"',' or '{closer}'")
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
        if kind == "type":
            return Constant(TypeName(capitalised(text)))
        if kind in _CONSTANTS:
            return _CONSTANTS[kind]
        if kind == "number":
            return _number(text)
        if kind == "regex":
            return Constant(Regex(text[1:-1].replace("\\/", "/")))
        if kind == "[":
            return Call("[,]", self.listed("]"))
        if kind == "{":
            return Call("{,}", self.listed("}"))
        if kind == "(":
            inner = self.statement()
            self.expect(")")
            return inner
        if kind in ("!", "-", "*"):
            return Call(f"unary {kind}", [self.expression(len(_LOOSEST_FIRST))])
        if kind in KEYWORDS and self.kinds[self.at] == "=>":
            return Constant(text)
        self.at = index
        return self.compound()

    def _offset(self, index: int) -> int:
        return self.tokens.starts[index] if self.string_offset is None else self.string_offset

    def _postfix(self, left: Expression, first: int) -> Expression:
        tokens = self.tokens
        while (kind := self.kinds[self.at]) in _POSTFIX:
            gap = tokens.source[tokens.ends[self.at - 1] : tokens.starts[self.at]]
            before = self.kinds[self.at - 1]
            if kind == "[" and not gap:
                self.at += 1
                left = indexed(left, self.listed("]"))
            elif kind == "(" and before in ("word", "type", "]") and "\n" not in gap:
                name = tokens.text(self.at - 1).removeprefix("::")
                self.at += 1
                left = self.call(name, self.listed(")"), first)
            elif kind == ".":
                self.at += 1
                name = tokens.text(self.expect("word"))
                arguments = self.listed(")") if self.take("(") else []
                left = self.call(name, [left, *arguments], first)
            elif kind in ("<|", "<<|") and before == "type":
                left = self.collector(self.at - 1)
            else:
                break
        return left


def is_facts(expression: Expression) -> bool:
    return isinstance(expression, Variable) and expression.name in ("facts", "::facts")


def constant_text(expression: Expression) -> str | None:
    """The string that the expression is, if that takes no evaluation."""
    if isinstance(expression, Quoted) and "$" not in expression.raw and "\\" not in expression.raw:
        return expression.raw
    if isinstance(expression, Constant) and isinstance(expression.value, str):
        return expression.value
    return None


def flattened(expressions: Iterable[Expression]) -> Iterator[Expression]:
    """The expressions, with each array's items in its place."""
    for expression in expressions:
        if isinstance(expression, Call) and expression.name == "[,]":
            yield from flattened(expression.arguments)
        else:
            yield expression


def indexed(left: Expression, keys: list[Expression]) -> Expression:
    if is_facts(left) and len(keys) == 1 and (name := constant_text(keys[0])):
        return Fact(name)
    return Call("[]", [left, *keys])


def called(name: str, arguments: list[Expression], body: Body) -> Expression:
    """A call. Those that only read a fact or a variable are rewritten to show which one."""
    if name == "dig" and len(arguments) > 1:
        return Call("dig", [indexed(arguments[0], arguments[1:2]), *arguments[2:]])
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
