"""A PuppetDB query is held as one tree, whether it was written in PQL or as an AST.

`pql_grammar` turns PQL into the AST, and `pql_ast` checks the AST and builds the tree.
`pql_matching` decides which rows pass the filter, and `pql_results` makes the answer of them.
"""

from dataclasses import dataclass

from pdbaudit.puppet.values import Value

MAX_NESTING = 40


class QueryError(Exception):
    """The message completes the sentence "The query ...". It shows no value, for secrecy."""


class RejectedQueryError(QueryError):
    """PuppetDB answers this query with an error, which stops the compile."""


class UnanswerableQueryError(QueryError):
    """pdbaudit does not know what PuppetDB would answer."""


@dataclass(frozen=True, eq=False)
class FieldTest:
    """A field is compared with a value. `in` has a tuple of values, and `is null` has none."""

    field: str
    operator: str
    value: Value = None
    # The AST's `["parameter", NAME]` compares the JSON text of the two values.
    as_json: bool = False

    def __eq__(self, other: object) -> bool:
        # By their text, because Python holds `true` and `1` to be equal.
        return repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash((self.field, self.operator))


@dataclass(frozen=True)
class Joined:
    operator: str  # and, or, not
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
    def entities(self) -> set[str]:
        """Return the entities of this query and of all its subqueries."""
        found = {self.entity}
        for part in self._conditions():
            if isinstance(part, Subquery):
                found |= part.query.entities
        return found

    def _conditions(
        self, below: tuple[str, ...] = ("and", "or", "not")
    ) -> list[FieldTest | Subquery]:
        pending, found = [self.filter], []
        for part in pending:
            if not isinstance(part, Joined):
                found.append(part)
            elif part.operator in below:
                pending += part.parts
        return found

    def allowed_values(self, field: str, of_type: str = "") -> tuple[Value, ...] | None:
        """Return the values to which the filter confines a field, or None if it allows any.

        With `of_type`, the branches about other types of resource are left out.
        """
        return _wanted(self.filter, field, of_type)


def _wanted(part: Filter, field: str, of_type: str) -> tuple[Value, ...] | None:
    if isinstance(part, FieldTest) and part.operator in ("=", "in"):
        values = (part.value,) if part.operator == "=" else part.value
        if of_type and part.field == "type" and of_type not in values:
            return ()
        if part.field != field or not all(isinstance(each, str | int) for each in values):
            return None
        return tuple(dict.fromkeys(values))
    if not isinstance(part, Joined) or part.operator == "not":
        return None
    confined = []
    for each in part.parts:
        if (found := _wanted(each, field, of_type)) is not None:
            confined.append(found)
        elif part.operator == "or":
            return None
    if part.operator == "and":
        return min(confined, key=len, default=None)
    return tuple(dict.fromkeys(sum(confined, ())))
