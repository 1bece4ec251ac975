"""A PuppetDB query as a tree, from PQL or from its AST form. It covers what manifests use."""

import re
from dataclasses import dataclass, replace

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
    fields: tuple[str, ...] = ()  # none: all. A function is as written: `count(file)`
    filter: Filter = EVERYTHING
    group_by: tuple[str, ...] = ()
    order_by: tuple[tuple[str, bool], ...] = ()  # each field, and whether it descends
    limit: int | None = None
    offset: int = 0

    @property
    def summarises(self) -> bool:
        return bool(self.group_by) or any(field.endswith(")") for field in self.fields)

    @property
    def is_paged(self) -> bool:
        return self.limit is not None or self.offset > 0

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
        select = Select(entity, fields, EVERYTHING if is_empty else self._joined("or"))
        while not self._take("}"):
            if self._take("group", "by"):
                select = replace(select, group_by=tuple(field for field, _ in self._keys()))
            elif self._take("order", "by"):
                select = replace(select, order_by=self._keys())
            elif self._take("limit"):
                select = replace(select, limit=_count(self._value()))
            else:
                self.expect("offset")
                select = replace(select, offset=_count(self._value()))
        if select.group_by and (select.order_by or select.is_paged):
            raise RefusedQueryError("has an order or a limit beside its groups, which PQL forbids")
        return select

    def _keys(self) -> tuple[tuple[str, bool], ...]:
        keys: list[tuple[str, bool]] = []
        while not keys or self._take(","):
            field = self._field()
            keys.append((field, not self._take("asc") and self._take("desc")))
        return tuple(keys)

    def _fields(self) -> tuple[str, ...]:
        fields = []
        while not self._take("]"):
            fields.append(self._field())
            self._take(",")
        return tuple(fields)

    def _field(self) -> str:
        name = self._name()
        if not self._take("("):
            return name
        arguments = ""
        while (token := self._next()) not in (")", ""):
            arguments += token
        return f"{name}({arguments})"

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


def _count(value: Value) -> int:
    if not isinstance(value, int) or value < 0:
        raise RefusedQueryError("has a limit or an offset that is not a whole number")
    return value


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
    select = Select(first)
    for name, *arguments in clauses:
        if name == "extract":
            fields = arguments[0] if is_array(arguments[0]) else [arguments[0]]
            select = replace(select, fields=tuple(map(_ast_field, fields)))
            clauses += arguments[1:]
        elif name == "group_by":
            select = replace(select, group_by=tuple(map(_ast_field, arguments)))
        elif name == "order_by":
            keys = (key if is_array(key) else [key] for key in arguments[0])
            select = replace(select, order_by=tuple((str(k[0]), "desc" in k[1:]) for k in keys))
        elif name == "limit":
            select = replace(select, limit=_count(*arguments))
        elif name == "offset":
            select = replace(select, offset=_count(*arguments))
        else:
            select = replace(select, filter=Joined("and", (_ast_filter([name, *arguments]),)))
    return select


def _ast_field(field: Value) -> str:
    return field if isinstance(field, str) else f"{field[1]}({','.join(field[2:])})"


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
