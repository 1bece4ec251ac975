"""PQL text is turned into PuppetDB's AST here, by the same grammar as PuppetDB's own.

The grammar has no tokens. It needs white space in some places, as on both sides of `and`.
"""

import json
import re
from collections.abc import Callable

from pdbaudit.puppet.pql_syntax import MAX_NESTING, RejectedQueryError, UnanswerableQueryError
from pdbaudit.puppet.values import Value

ENTITIES = """catalogs edges environments events fact_contents fact_paths factsets facts inventory
    nodes package_inventory packages reports resources""".split()  # noqa: SIM905

_ENTITY = "|".join(ENTITIES)
_PATH_STEP = r"""\.(?:match\(.*?\)|".*?"(?=[.\s])|[^\s.",\[\]!<=>~]+(?:\[\d+\])?)"""
_FIELD = rf"(?:facts|trusted|parameters)(?:{_PATH_STEP})+|\w+\??"
_CLAUSE = r"(?:group by|order by)\s|(?:limit|offset)\s+-?\d"
_STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""


def pql_to_ast(text: str) -> list[Value]:
    """Return the AST of a query, or raise RejectedQueryError if it is not PQL."""
    parser = _Parser(text)
    ast = parser.query()
    parser.expect(r"\Z", "the end")
    return ast


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self._position, self._depth = text, 0, 0

    def _take(self, pattern: str, space: str = r"\s*") -> str | None:
        """Consume white space and then the pattern, and return what the pattern matched."""
        found = re.compile(f"{space}({pattern})", re.ASCII).match(self._text, self._position)
        if not found:
            return None
        self._position = found.end()
        return found[1]

    def expect(self, pattern: str, name: str) -> str:
        found = self._take(pattern)
        if found is not None:
            return found
        if self._take(r"\Z") is not None:
            raise RejectedQueryError(f"ends where PQL needs {name}")
        self._take("")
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
                paging.append([word, _number(self.expect(r"-?\d+", "a whole number"))])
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
        parts: list[Value] = []
        while not parts or self._take(rf"{operator}(?=\s)", space=r"\s+"):
            parts.append(self._joined("and") if operator == "or" else self._nested(self._term))
        return parts[0] if len(parts) == 1 else [operator, *parts]

    def _nested(self, read: Callable[[], Value]) -> Value:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise UnanswerableQueryError(f"is nested more than {MAX_NESTING} deep")
        found = read()
        self._depth -= 1
        return found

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
            return _number(number)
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


def _number(text: str) -> int | float:
    if "." in text:
        return float(text)
    if len(text.lstrip("-0")) > len(str(2**63)) or not -(2**63) <= int(text) < 2**63:
        raise RejectedQueryError("has a number that is too large")
    return int(text)
