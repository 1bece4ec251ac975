"""The syntax of the queries that manifests send to PuppetDB: a parser of PQL, and a query's tree.

`pql_to_ast` turns PQL into PuppetDB's own AST of nested lists. `pql_checking` checks that AST and
builds a `Select` from it, which `pql_answering` then answers. Like PuppetDB's grammar, the parser
has no tokens, and needs white space in some places, as on both sides of `and`.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

from pdbaudit.puppet.values import Value

MAX_NESTING = 40
ENTITIES = """catalogs edges environments events fact_contents fact_paths factsets facts inventory
    nodes package_inventory packages reports resources""".split()  # noqa: SIM905

_ENTITY = "|".join(ENTITIES)
_PATH_STEP = r"""\.(?:match\(.*?\)|".*?"(?=[.\s])|[^\s.",\[\]!<=>~]+(?:\[\d+\])?)"""
_FIELD = rf"(?:facts|trusted|parameters)(?:{_PATH_STEP})+|\w+\??"
_CLAUSE = r"(?:group by|order by)\s|(?:limit|offset)\s+-?\d"
_STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""


class QueryError(Exception):
    """The message completes the sentence "The query ...". It shows no value, for secrecy."""


class RejectedQueryError(QueryError):
    """PuppetDB answers this query with an error, which stops the compile."""


class UnanswerableQueryError(QueryError):
    """pdbaudit does not know what PuppetDB would answer."""


@dataclass(frozen=True, eq=False)
class FieldTest:
    """A comparison of a field with a value. `in` has a tuple of values, and `is null` has none."""

    field: str
    operator: str
    value: Value = None
    # The AST's `["parameter", NAME]` compares the JSON text of the two values.
    as_json: bool = False

    def __eq__(self, other: object) -> bool:
        # Compare the text, because Python holds `true` and `1` to be equal.
        return repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash((self.field, self.operator))


@dataclass(frozen=True)
class Joined:
    """Conditions under an "and", an "or" or a "not"."""

    operator: str
    parts: tuple["Filter", ...] = ()


@dataclass(frozen=True)
class Subquery:
    """A row passes if its `fields` are among those that the query returns."""

    fields: tuple[str, ...]
    query: "Select"


Filter = FieldTest | Joined | Subquery
EVERYTHING = Joined("and")


@dataclass(frozen=True)
class Select:
    """A whole query or a subquery, after it has been checked."""

    entity: str
    fields: tuple[str, ...] = ()  # Without fields and functions, every column is returned.
    functions: tuple[tuple[str, str], ...] = ()  # each name, and its column or ""
    filter: Filter = EVERYTHING
    group_by: tuple[str, ...] = ()
    order_by: tuple[tuple[str, bool], ...] = ()  # each field, and whether it descends
    limit: int | None = None
    offset: int = 0
    only_active: bool = False  # PuppetDB adds this to a whole query that tests no `node_state`

    @property
    def summarises(self) -> bool:
        return bool(self.group_by or self.functions)

    @property
    def only_counts(self) -> bool:
        """Return whether the answer is only a number, and holds nothing of any one row."""
        return bool(self.functions and not self.fields)

    @property
    def classes_asked_for(self) -> list[str]:
        """Return, in lower case, the classes that this query and its subqueries select by title."""
        names = []
        if "Class" in (self.allowed_values("type") or ()):
            names += [str(title).lower() for title in self.allowed_values("title", "Class") or ()]
        for part in self._conditions(below=("and", "or")):
            if isinstance(part, Subquery):
                names += part.query.classes_asked_for
        return list(dict.fromkeys(names))

    @property
    def may_return_exports(self) -> bool:
        return self.entity == "resources" and self.allowed_values("exported") != (False,)

    @property
    def is_paged(self) -> bool:
        return self.limit is not None or self.offset > 0

    @property
    def required(self) -> list[FieldTest | Subquery]:
        """Return the conditions that every returned row must pass."""
        return self._conditions(below=("and",))

    @property
    def tests(self) -> list[FieldTest]:
        """Return the comparisons of the query's own rows, in whichever branch."""
        return [part for part in self._conditions() if isinstance(part, FieldTest)]

    @property
    def subqueries(self) -> list["Select"]:
        """Return the subqueries at any depth, in whichever branch."""
        queries = []
        for part in self._conditions():
            if isinstance(part, Subquery):
                queries += [part.query, *part.query.subqueries]
        return queries

    def _conditions(
        self, below: tuple[str, ...] = ("and", "or", "not")
    ) -> list[FieldTest | Subquery]:
        """Return the filter's tests and subqueries that lie below only these operators."""
        pending, conditions = [self.filter], []
        for part in pending:
            if not isinstance(part, Joined):
                conditions.append(part)
            elif part.operator in below:
                pending += part.parts
        return conditions

    def allowed_values(self, field: str, of_type: str = "") -> tuple[Value, ...] | None:
        """Return the values to which the filter confines a field, or None if it allows any.

        With `of_type`, the branches about other types of resource are left out.
        """
        return _allowed_values(self.filter, field, of_type)


def _allowed_values(part: Filter, field: str, of_type: str) -> tuple[Value, ...] | None:
    if isinstance(part, FieldTest) and part.operator in ("=", "in"):
        values = (part.value,) if part.operator == "=" else part.value
        if of_type and part.field == "type" and of_type not in values:
            return ()
        if part.field != field or not all(isinstance(value, str | int) for value in values):
            return None
        return tuple(dict.fromkeys(values))
    if not isinstance(part, Joined) or part.operator == "not":
        return None
    limits = []
    for branch in part.parts:
        allowed = _allowed_values(branch, field, of_type)
        if allowed is not None:
            limits.append(allowed)
        elif part.operator == "or":
            return None
    if part.operator == "and":
        return min(limits, key=len, default=None)
    return tuple(dict.fromkeys(sum(limits, ())))


def pql_to_ast(text: str) -> list[Value]:
    """Return the AST of a query, or raise RejectedQueryError if it is not PQL."""
    parser = _Parser(text)
    ast = parser.query()
    parser.expect(r"\Z", "the end")
    return ast


class _Parser:
    """A recursive-descent parser. Each method consumes the part of PQL that it is named for."""

    def __init__(self, text: str) -> None:
        self._text, self._position, self._depth = text, 0, 0

    def _take(self, pattern: str, space: str = r"\s*") -> str | None:
        """Consume white space and then the pattern, and return the pattern's text, or else None."""
        match = re.compile(f"{space}({pattern})", re.ASCII).match(self._text, self._position)
        if not match:
            return None
        self._position = match.end()
        return match[1]

    def expect(self, pattern: str, name: str) -> str:
        """Consume the pattern as `_take` does, or raise an error that calls it by this name."""
        text = self._take(pattern)
        if text is not None:
            return text
        if self._take(r"\Z") is not None:
            raise RejectedQueryError(f"ends where PQL needs {name}")
        self._take("")  # Skip white space, so that the position is that of the mistake.
        raise RejectedQueryError(f"lacks {name} at character {self._position + 1}")

    def _list_of(self, item: Callable[[], Value], end: str = "") -> list[Value]:
        """Read one or more items with commas between them, and then the closing bracket."""
        items = [item()]
        while self._take(","):
            items.append(item())
        if end:
            self.expect(re.escape(end), f"a comma or '{end}'")
        return items

    def query(self) -> list[Value]:
        entity = self.expect(_ENTITY, "the name of an entity")
        fields = None
        if self._take(r"\["):
            fields = [] if self._take(r"\]") else self._list_of(self._field_or_function, "]")
        clauses, paging = self._braces()
        if fields is not None:
            clauses = [["extract", fields, *clauses]]
        return ["from", entity, *clauses, *paging]

    def _braces(self) -> tuple[list[Value], list[Value]]:
        """Return the filter with any `group by`, and the clauses that order and cut the rows."""
        self.expect(r"\{", "'{'")
        clauses: list[Value] = []
        paging: list[Value] = []
        if self._take(rf"(?=\}}|{_CLAUSE})") is None:
            clauses.append(self._joined("or"))
        if self._take(r"group by(?=\s)"):
            clauses.append(["group_by", *self._list_of(self._field_or_function)])
            self.expect(r"\}", "'}' after its groups")
            return clauses, []
        while word := self._take(r"(?:limit|offset|order by)(?=\s)"):
            if word == "order by":
                paging.append(["order_by", self._list_of(self._order_key)])
            else:
                paging.append([word, _parse_number(self.expect(r"-?\d+", "a whole number"))])
        self.expect(r"\}", "'and', 'or' or '}'")
        return clauses, paging

    def _order_key(self) -> list[str]:
        return [self._field(), self._take("asc|desc", space=r"\s+") or "asc"]

    def _field(self) -> str:
        return self.expect(_FIELD, "a field")

    def _field_or_function(self) -> Value:
        name = self._take(r"(?:count|avg|sum|min|max|to_string)\s*\(")
        if not name:
            return self._field()
        arguments = [] if self._take(r"\)") else self._list_of(self._argument, ")")
        return ["function", name[:-1].strip(), *arguments]

    def _argument(self) -> str:
        return self._take(_FIELD) or self._string()

    def _joined(self, operator: str) -> Value:
        """Read conditions with "or" between them, or with "and", which binds more tightly."""
        parts: list[Value] = []
        while not parts or self._take(rf"{operator}(?=\s)", space=r"\s+"):
            parts.append(self._joined("and") if operator == "or" else self._nested(self._term))
        return parts[0] if len(parts) == 1 else [operator, *parts]

    def _nested(self, read: Callable[[], Value]) -> Value:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise UnanswerableQueryError(f"is nested more than {MAX_NESTING} deep")
        ast = read()
        self._depth -= 1
        return ast

    def _term(self) -> Value:
        if self._take("!"):
            return ["not", self._nested(self._term)]
        if self._take(r"\("):
            inner = self._joined("or")
            self.expect(r"\)", "')'")
            return inner
        if entity := self._take(rf"(?:{_ENTITY})(?=\s*\{{)"):
            clauses, paging = self._braces()
            return ["subquery", entity, *clauses, *paging]
        if self._take(r"\["):
            fields = self._list_of(self._field_or_function, "]")
            self.expect("in", "'in'")
            return ["in", fields, self._list_or_query()]
        return self._comparison(self._field())

    def _comparison(self, field: str) -> Value:
        operator = self.expect("is null|is not null|in|~>|![=~]|[<>]=?|[=~]", "an operator")
        if operator.endswith("null"):
            return ["null?", field, operator == "is null"]
        if operator == "in":
            return ["in", field, self._list_or_query()]
        if operator == "~>":
            self.expect(r"\[", "'['")
            return ["~>", field, self._list_of(self._string, "]")]
        if operator == "~":
            return ["~", field, self._string()]
        if operator.startswith("!"):
            return ["not", [operator[1], field, self._literal()]]
        return [operator, field, self._literal()]

    def _list_or_query(self) -> Value:
        if self._take(r"\["):
            return ["array", self._list_of(self._literal, "]")]
        return self.query()

    def _literal(self) -> Value:
        if self._take(r"\["):
            return self._nested(lambda: self._list_of(self._literal, "]"))
        if word := self._take("true|false"):
            return word == "true"
        if number := self._take(r"-?\d+(?:\.\d+(?:[Ee][-+]?\d+)?)?"):
            return _parse_number(number)
        return self._string("a value")

    def _string(self, name: str = "a string") -> str:
        quoted = self.expect(_STRING, name)
        if quoted.startswith("'"):
            return quoted[1:-1].replace("\\'", "'")
        try:
            text: str = json.loads(quoted, strict=False)
        except ValueError:
            raise RejectedQueryError(
                "has an escape in double quotes that JSON lacks; a backslash must be doubled there"
            ) from None
        return text


def _parse_number(text: str) -> int | float:
    if "." in text:
        return float(text)
    if len(text.lstrip("-0")) > len(str(2**63)) or not -(2**63) <= int(text) < 2**63:
        raise RejectedQueryError("has a number that is too large")
    return int(text)
