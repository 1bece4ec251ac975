"""Checks a query, in PQL or as an AST, as PuppetDB would, and builds a `Select` from it.

The AST is PuppetDB's own, such as `["from", "nodes", ["=", "certname", "web1"]]`. A query that
PuppetDB refuses raises RejectedQueryError, and one that pdbaudit cannot judge raises
UnanswerableQueryError. The odd cases are what PuppetDB 7 and 8 do: see tests/puppet/queries.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pdbaudit.puppet.pql import UNSTORABLE
from pdbaudit.puppet.pql_syntax import (
    ENTITIES,
    EVERYTHING,
    MAX_NESTING,
    FieldTest,
    Filter,
    Joined,
    RejectedQueryError,
    Select,
    Subquery,
    UnanswerableQueryError,
    pql_to_ast,
)
from pdbaudit.puppet.regexes import postgres_to_ruby
from pdbaudit.puppet.values import Value, is_array, is_number


def _columns(**names_by_kind: str) -> dict[str, str]:
    columns: dict[str, str] = {}
    for kind, names in names_by_kind.items():
        columns |= dict.fromkeys(names.split(), kind)
    return columns


# The entities that pdbaudit has rows of, with what each of their columns holds.
COLUMNS = {
    "resources": _columns(
        text="certname environment type title file resource",
        boolean="exported",
        number="line",
        tags="tags",
        hash="parameters",
    ),
    "nodes": _columns(
        text="""certname catalog_environment facts_environment report_environment
            cached_catalog_status latest_report_hash latest_report_job_id latest_report_status""",
        boolean="latest_report_noop latest_report_noop_pending latest_report_corrective_change",
        time="deactivated expired catalog_timestamp facts_timestamp report_timestamp",
    ),
    "inventory": _columns(text="certname environment", time="timestamp", hash="facts trusted"),
    "facts": _columns(text="certname environment name", json="value"),
    "fact_contents": _columns(text="certname environment name", json="value", path="path"),
}

_INEQUALITIES = ("<", "<=", ">", ">=")
_NUMBER = (int, float)
_ANY = (str, bool, int, float, list)
# For each kind of column, the operators that it takes, and the types of their values.
# A "dotted" field is a path into a hash, such as `facts.os.family`.
_OPERANDS: Mapping[str, Mapping[str, tuple[type, ...]]] = {
    "text": {"=": (str,), "~": (str,), "in": (list,)},
    "boolean": {"=": (bool,)},
    "number": dict.fromkeys(("=", *_INEQUALITIES), _NUMBER),
    "tags": {"=": _ANY, "~": (str,)},
    "path": dict.fromkeys(("=", "in", "~>"), (list,)),
    "json": {"=": _ANY, "~": (str,), "in": (list,), **dict.fromkeys(_INEQUALITIES, _NUMBER)},
    "dotted": {"=": _ANY, "~": _ANY, **dict.fromkeys(_INEQUALITIES, (str, *_NUMBER))},
}
_TYPE_NAMES = {str: "a string", bool: "a boolean", list: "a list"}


def parse_query(query: Value) -> Select:
    """Read the argument of `puppetdb_query`, or raise a QueryError."""
    if isinstance(query, str) and query.lstrip().startswith("["):
        try:
            query = json.loads(query, strict=False)
        except (ValueError, RecursionError):
            raise _not_understood() from None
    ast = _as_json(pql_to_ast(query) if isinstance(query, str) else query)
    if not isinstance(ast, list):
        raise _not_understood()
    if ast[:1] != ["from"]:
        raise RejectedQueryError("is an AST that does not start with 'from'")
    # PuppetDB leaves out inactive nodes, unless the query tests their state anywhere.
    text = json.dumps(ast)
    tests_state = '["=", "node_state",' in text or '["=", ["node", "active"],' in text
    return replace(_read_select(ast), only_active=not tests_state)


def _as_json(value: Value, depth: int = 0) -> Value:
    if depth > 3 * MAX_NESTING:
        raise UnanswerableQueryError(f"is nested more than {MAX_NESTING} deep")
    if is_array(value):
        return [_as_json(item, depth + 1) for item in value]
    if isinstance(value, Mapping):
        return {str(_as_json(key)): _as_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, str) and UNSTORABLE.search(value):
        raise UnanswerableQueryError("holds a character that PostgreSQL cannot store")
    if value is None or isinstance(value, str | int | float):
        return value
    raise UnanswerableQueryError("holds a value that the manifests and catalogs do not show")


def _not_understood() -> UnanswerableQueryError:
    return UnanswerableQueryError("has a form that pdbaudit does not know")


def _read_select(ast: Value) -> Select:
    match ast:
        case ["extract", fields, [str(name), *inner]] if name.startswith("select_"):
            return _read_select(_as_from_clause(fields, name.removeprefix("select_"), inner))
        case ["from", str(entity), *clauses]:
            entity = entity.replace("-", "_")
        case _:
            raise _not_understood()
    if entity not in ENTITIES and not entity.startswith(("catalog_", "producers")):
        raise RejectedQueryError("asks for an entity that PuppetDB does not have")
    paging = [clause for clause in clauses if _is_paging(clause)]
    rest: Value = [clause for clause in clauses if not _is_paging(clause)]
    if len(rest) > 1:
        raise RejectedQueryError("has clauses that do not go together")

    select = Select(entity)
    match rest:
        case [["extract", fields, *rest, ["group_by", *groups]]]:
            select = _with_fields(replace(select, group_by=_read_fields(entity, groups)), fields)
        case [["extract", fields, *rest]]:
            select = _with_fields(select, fields)
    if len(rest) > 1:
        raise _not_understood()
    if rest and rest[0] is not None:
        select = replace(select, filter=_read_filter(entity, rest[0]) or EVERYTHING)
    return _with_paging(select, paging)


def _is_paging(clause: Value) -> bool:
    return isinstance(clause, list) and clause[:1] in (["limit"], ["offset"], ["order_by"])


def _as_from_clause(fields: Value, entity: str, condition: list[Value]) -> Value:
    """Rewrite a subquery that is in the older form, such as `select_facts`."""
    match entity, fields, condition:
        # PuppetDB asks the inventory for this one, so that a dot in the name makes a path.
        case "facts", "certname" | "environment", [
            ["and", ["=", "name", str(name)], [operator, "value", value]]
        ] if not isinstance(value, list):
            entity, condition = "inventory", [[operator, f"facts.{name}", value]]
    return ["from", entity, ["extract", fields, *condition]]


def _with_fields(select: Select, extracted: Value) -> Select:
    fields, functions = [], []
    for column in extracted if isinstance(extracted, list) else [extracted]:
        match column:
            case ["function", str(name), *arguments]:
                functions.append((name, str(arguments[0]) if arguments else ""))
            case _:
                fields.append(column)
    if fields and functions and not select.group_by:
        raise RejectedQueryError("returns a field beside a function, without 'group by'")
    return replace(select, fields=_read_fields(select.entity, fields), functions=tuple(functions))


def _with_paging(select: Select, clauses: Sequence[Value]) -> Select:
    if len({clause[0] for clause in clauses}) < len(clauses):
        raise RejectedQueryError("repeats its limit, its offset or its order")
    for clause in clauses:
        match clause:
            case ["limit", int(number)] if number > 0:
                select = replace(select, limit=number)
            case ["offset", int(number)] if number >= 0:
                select = replace(select, offset=number)
            case ["limit" | "offset", int() | str()]:
                raise RejectedQueryError(f"has a value that is not allowed for '{clause[0]}'")
            case ["order_by", list(keys)]:
                select = replace(
                    select, order_by=tuple(_read_order_key(select, key) for key in keys)
                )
            case _:
                raise _not_understood()
    return select


def _read_order_key(select: Select, key: Value) -> tuple[str, bool]:
    """Return the field of one key of `order by`, and whether it descends."""
    match [key, "asc"] if isinstance(key, str) else key:
        case [str(field), "asc" | "desc" as direction]:
            if _kind_of(select.entity, field) == "dotted":
                raise RejectedQueryError(f"is ordered by {field}, which is no column")
            return field, direction == "desc"
    raise _not_understood()


def _read_fields(entity: str, fields: Value) -> tuple[str, ...]:
    names = fields if isinstance(fields, list) else [fields]
    for name in names:
        if not isinstance(name, str):
            raise _not_understood()
        if _kind_of(entity, name) == "dotted" and re.search(r"\[\d+\](\.|$)|\.match\(", name):
            raise RejectedQueryError(f"returns {name}, which has an index or a match()")
    return tuple(names)


def _kind_of(entity: str, field: str) -> str:
    """Return what a field holds, such as "text", or "" if the entity's columns are not known."""
    if entity not in COLUMNS:
        return ""
    column, dot, _ = field.partition(".")
    kind = COLUMNS[entity].get(column)
    if kind is None or (dot and kind != "hash"):
        raise RejectedQueryError(f"uses the field {field[:40]}, which {entity} does not have")
    return "dotted" if dot else kind


def _read_filter(entity: str, ast: Value) -> Filter | None:
    """Read a condition. Return None if PuppetDB drops it, as it does even from an `or`."""
    match ast:
        case ["and" | "or" as operator, _, *_] | ["not" as operator, _]:
            parts = [_read_filter(entity, part) for part in ast[1:]]
            kept = tuple(part for part in parts if part is not None)
            return Joined(operator, kept) if kept else None
        case ["subquery", str(inner), list(condition)] if condition[:1] != ["group_by"]:
            return _read_implicit_subquery(entity, inner, condition)
        case ["subquery", *_]:
            raise RejectedQueryError("has an implicit subquery that is not just a filter")
        case ["in", str() | [str(), *_] as fields, ["from" | "extract", *_] as inner]:
            return _join_subquery(entity, _read_fields(entity, fields), _read_select(inner))
        case ["=", "type", "any"]:
            return None
        case ["=", ["node", "active"], is_active]:
            return FieldTest(
                "node_state", "=", "inactive" if is_active in (False, None) else "active"
            )
        case ["=", "node_state", state]:
            if str(state).lower() not in ("active", "inactive", "any"):
                raise RejectedQueryError("tests node_state for other than active, inactive or any")
            return None if state.lower() == "any" else FieldTest("node_state", "=", state.lower())
        case [operator, ["fact", str(name)], value]:
            return _read_fact_test(entity, operator, name, value)
        case ["=" | "~" as operator, ["parameter", str(name)], value] if entity == "resources":
            return FieldTest(f"parameters.{name}", operator, value, as_json=True)
        case ["=", str(field), None]:
            return _read_test(entity, field, "is null", None)
        case ["null?", str(field), bool(is_null)]:
            test = _read_test(entity, field, "is null", None)
            return test if is_null else Joined("not", (test,))
        case ["in" as operator, str(field), ["array", list(value)]]:
            return _read_test(entity, field, operator, value)
        case ["=" | "~" | "~>" | "<" | "<=" | ">" | ">=" as operator, str(field), value]:
            return _read_test(entity, field, operator, value)
        case [] | ["and" | "or" | "not" | "!=" | "!~" | "==" | "group_by", *_]:
            raise RejectedQueryError("has a clause that is empty, misplaced or unknown")
    raise _not_understood()


def _read_implicit_subquery(outer: str, inner: str, condition: Value) -> Subquery:
    """Read a subquery such as `nodes { facts { ... } }`, which names no fields to join by."""
    if outer == "resources" and inner not in ("nodes", "catalogs", "environments"):
        raise RejectedQueryError(f"has an implicit subquery of {inner}, which resources lack")
    fields = ["certname", "name"] if {outer, inner} == {"facts", "fact_contents"} else ["certname"]
    return Subquery(tuple(fields), _read_select(["from", inner, ["extract", fields, condition]]))


def _join_subquery(entity: str, fields: tuple[str, ...], query: Select) -> Subquery:
    if len(query.fields) < len(fields) or query.group_by:
        raise RejectedQueryError("has a subquery with groups, or with too few fields")
    for outer, inner in zip(fields, query.fields, strict=False):
        kinds = _kind_of(entity, outer), _kind_of(query.entity, inner)
        if "dotted" in kinds:
            raise RejectedQueryError("joins a subquery by a dotted field")
        if all(kinds) and kinds not in (("text", "text"), ("text", "json"), ("number", "number")):
            raise UnanswerableQueryError(f"joins {outer} with the {inner} of a subquery")
    return Subquery(fields, replace(query, fields=query.fields[: len(fields)]))


def _read_fact_test(entity: str, operator: Value, name: str, value: Value) -> Filter | None:
    """Read a test of `["fact", NAME]`, which is short for a subquery of facts."""
    if operator in _INEQUALITIES and not is_number(value):
        raise RejectedQueryError(f"uses '{operator}' on a fact with what is not a number")
    match operator, value:
        case "in", ["array", list(values)] if len(set(map(type, values))) != 1:
            raise RejectedQueryError("compares a fact with a list that is empty or of mixed types")
        case ("=" | "~", list() | dict() | None) | ("null?", _):
            raise _not_understood()
    facts = ["select_facts", ["and", ["=", "name", name], [operator, "value", value]]]
    return _read_filter(entity, ["in", "certname", ["extract", "certname", facts]])


def _read_test(entity: str, field: str, operator: str, value: Value) -> FieldTest:
    """Read a comparison, and check that its operator and its value suit its field."""
    kind = _kind_of(entity, "tags" if field == "tag" else field)
    if operator == "is null" and field not in ("tag", "trusted"):
        return FieldTest(field, operator)
    if operator == "is null" or kind in ("time", "hash"):
        raise UnanswerableQueryError(f"tests {field} in a way that pdbaudit does not know")
    if kind and operator not in _OPERANDS[kind]:
        raise RejectedQueryError(f"uses '{operator}' on {field}, which does not take it")
    if kind and type(value) not in _OPERANDS[kind][operator]:
        if field == "tag" or isinstance(value, dict):
            raise _not_understood()
        type_name = _TYPE_NAMES.get(type(value), "a number")
        raise RejectedQueryError(f"compares {field} with {type_name}, which is the wrong type")
    if kind == "path":
        for path in value if operator == "in" else [value]:
            if not isinstance(path, list) or not all(type(step) in (str, int) for step in path):
                raise RejectedQueryError("has a path that is not a list of keys and indexes")

    if kind in ("text", "tags") or operator == "~":
        value = [_as_text(item) for item in value] if operator == "in" else _as_text(value)
    if field == "tag" and isinstance(value, str):
        value = value.lower()
    if operator == "~":
        postgres_to_ruby(value)  # It raises if the regex is faulty.
    return FieldTest(field, operator, tuple(value) if operator == "in" else value)


def _as_text(value: Value) -> str:
    if not isinstance(value, str | int):
        raise _not_understood()
    return value if isinstance(value, str) else json.dumps(value)
