"""A PuppetDB query as a tree, from PQL or from its AST form. It covers what manifests use."""

import re
from dataclasses import dataclass

from pdbaudit.puppet.values import Unknown, Value, is_array

MAX_NESTING = 40
_TOKEN = re.compile(
    r"""\s*( "(?:\\"|[^"])*" | '(?:\\'|[^'])*' | -?\d+(?:\.\d+)?(?![\w.])
    | [A-Za-z_][\w?-]*(?:\.(?:[\w?-]+|"[^"]*")|\[\d+\])* | [<>!]=|!~|~>|\S )""",
    re.VERBOSE,
)
_OPERATORS = ("=", "~", "<", "<=", ">", ">=")
_NEGATED = {"!=": "=", "!~": "~"}


class RefusedQueryError(Exception):
    """Completes the sentence "The query ...". It names what is not understood, and no value."""


@dataclass(frozen=True)
class Test:
    """`in` has a tuple of values, and `is null` has none."""

    field: str
    operator: str
    value: Value = None


@dataclass(frozen=True)
class Joined:
    operator: str  # and, or, not
    parts: tuple["Filter", ...] = ()


@dataclass(frozen=True)
class Subquery:
    """The row's `fields` are among those that the query returns."""

    fields: tuple[str, ...]
    query: "Select"


Filter = Test | Joined | Subquery
EVERYTHING = Joined("and")


@dataclass(frozen=True)
class Select:
    entity: str
    fields: tuple[str, ...] = ()  # none: all
    filter: Filter = EVERYTHING
    summarises: bool = False  # it has a function or a `group by`
    is_paged: bool = False  # it has a `limit` or an `offset`

    @property
    def required(self) -> list[Test | Subquery]:
        """What every row that it returns must pass."""
        pending, found = [self.filter], []
        for part in pending:
            if not isinstance(part, Joined):
                found.append(part)
            elif part.operator == "and":
                pending += part.parts
        return found

    @property
    def tests(self) -> list[Test]:
        """All that it makes of its own rows, in whichever branch."""
        parts = [self.filter]
        for part in parts:
            if isinstance(part, Joined):
                parts += part.parts
        return [part for part in parts if isinstance(part, Test)]

    def wanted(self, field: str) -> tuple[Value, ...] | None:
        """The values to which it confines a field, if it does."""
        for test in self.required:
            if isinstance(test, Test) and test.field == field and test.operator in ("=", "in"):
                return (test.value,) if test.operator == "=" else tuple(test.value)
        return None


def parse_query(query: Value) -> Select:
    """Raises RefusedQueryError."""
    if isinstance(query, str):
        parser = _PqlParser(query)
        select = parser.select()
        parser.expect("")
        return select
    _require_known(query)
    try:
        return _ast_select(query)
    except (TypeError, ValueError, IndexError):
        raise RefusedQueryError("is neither PQL nor an AST that starts with 'from'") from None


class _PqlParser:
    def __init__(self, text: str) -> None:
        self._tokens, self._at, self._depth = [*_TOKEN.findall(text), "", ""], 0, 0

    def _take(self, *words: str) -> bool:
        found = tuple(self._tokens[self._at : self._at + len(words)]) == words
        self._at += len(words) * found
        return found

    def _next(self) -> str:
        token: str = self._tokens[self._at]
        self._at += bool(token)
        return token

    def expect(self, word: str) -> None:
        if not self._take(word):
            raise _unexpected(self._next())

    def _name(self) -> str:
        if not re.match(r"[A-Za-z_]", token := self._next()):
            raise _unexpected(token)
        return token

    def select(self) -> Select:
        entity, fields = self._name(), self._fields() if self._take("[") else ()
        self.expect("{")
        is_empty = self._tokens[self._at] in ("}", "group", "order", "limit", "offset")
        condition, rest = EVERYTHING if is_empty else self._joined("or"), set()
        while self._tokens[self._at] in ("group", "order", "limit", "offset"):
            while self._tokens[self._at] not in ("}", ""):
                rest.add(self._next())
        self.expect("}")
        summarises = "group" in rest or any(field.endswith("()") for field in fields)
        return Select(entity, fields, condition, summarises, bool(rest & {"limit", "offset"}))

    def _fields(self) -> tuple[str, ...]:
        fields = []
        while not self._take("]"):
            fields.append(self._name())
            if self._take("("):
                fields[-1] += "()"
                while self._next() not in (")", ""):
                    pass
            self._take(",")
        return tuple(fields)

    def _joined(self, operator: str) -> Filter:
        parts: list[Filter] = []
        while not parts or self._take(operator):
            parts.append(self._joined("and") if operator == "or" else self._term())
        return parts[0] if len(parts) == 1 else Joined(operator, tuple(parts))

    def _term(self) -> Filter:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise RefusedQueryError(f"is nested more than {MAX_NESTING} deep")
        term: Filter
        if self._take("!"):
            term = Joined("not", (self._term(),))
        elif self._take("("):
            term = self._joined("or")
            self.expect(")")
        elif self._tokens[self._at + 1] == "{":
            term = _on_the_same_node(self.select())
        else:
            term = self._comparison(self._fields() if self._take("[") else (self._name(),))
        self._depth -= 1
        return term

    def _comparison(self, fields: tuple[str, ...]) -> Filter:
        if len(fields) == 1 and self._take("in", "["):
            values = []
            while not self._take("]"):
                values.append(self._value())
                self._take(",")
            return Test(fields[0], "in", tuple(values))
        if self._take("in"):
            return Subquery(fields, self.select())
        (field, *others), operator = fields or ("", ""), self._next()
        if operator == "is" and not others:
            test, is_negated = Test(field, "is null"), self._take("not")
            self.expect("null")
        elif operator in (*_OPERATORS, *_NEGATED) and not others:
            test = Test(field, _NEGATED.get(operator, operator), self._value())
            is_negated = operator in _NEGATED
        else:
            raise _unexpected(operator)
        return Joined("not", (test,)) if is_negated else test

    def _value(self) -> Value:
        token = self._next()
        if len(token) > 1 and token[0] in "'\"":
            return token[1:-1].replace("\\" + token[0], token[0])
        if token in ("true", "false"):
            return token == "true"
        if re.fullmatch(r"-?\d{1,19}(\.\d+)?", token):
            return float(token) if "." in token else int(token)
        raise RefusedQueryError("has a value that is not a string, a number or a boolean")


def _unexpected(token: str) -> RefusedQueryError:
    shown = "a string" if token[:1] in ("'", '"') else f"'{token[:40]}'"
    return RefusedQueryError(f"has {shown} where it is not understood" if token else "ends early")


def _on_the_same_node(select: Select) -> Subquery:
    return Subquery(("certname",), Select(select.entity, ("certname",), select.filter))


def _require_known(value: Value) -> None:
    if isinstance(value, Unknown):
        raise RefusedQueryError("holds a value that the manifests and catalogs do not show")
    for item in value if is_array(value) else ():
        _require_known(item)


def _ast_select(ast: Value) -> Select:
    """`["from", entity, ...]`, or `["extract", fields, ["select_entity", filter]]`."""
    head, first, *clauses = ast
    if head == "extract":
        (name, *inner), fields = clauses[0], first
        return _ast_select(["from", name.removeprefix("select_"), ["extract", fields, *inner]])
    if head != "from" or not isinstance(first, str):
        raise ValueError(head)
    fields, condition, heads = [], EVERYTHING, set()
    for name, *arguments in clauses:
        heads.add(name)
        if name == "extract":
            fields = arguments[0] if is_array(arguments[0]) else [arguments[0]]
            clauses += arguments[1:]
        elif name not in ("order_by", "group_by", "limit", "offset"):
            condition = Joined("and", (_ast_filter([name, *arguments]),))
    names = tuple(each for each in fields if isinstance(each, str))
    summarises = "group_by" in heads or len(names) < len(fields)
    return Select(first, names, condition, summarises, bool(heads & {"limit", "offset"}))


def _ast_filter(ast: Value) -> Filter:
    operator, *arguments = ast
    if operator in ("and", "or", "not") and arguments:
        return Joined(operator, tuple(map(_ast_filter, arguments)))
    if operator == "subquery":
        return _on_the_same_node(_ast_select(["from", *arguments]))
    field, value = arguments
    if operator == "in" and value[0] != "array":
        return Subquery(tuple(map(str, field)) if is_array(field) else (field,), _ast_select(value))
    if is_array(field):
        kind, name = field
        field = {"parameter": "parameters", "fact": "facts"}.get(kind, kind) + f".{name}"
    if operator == "null?":
        test = Test(str(field), "is null")
        return test if value else Joined("not", (test,))
    values = value[1] if operator == "in" else [value]
    if operator in (*_OPERATORS, "in") and all(isinstance(v, str | int | float) for v in values):
        return Test(str(field), operator, tuple(values) if operator == "in" else value)
    raise RefusedQueryError(f"uses '{str(operator)[:40]}' in a way that is not understood")
