"""Why a query can never match, whatever PuppetDB holds."""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from pdbaudit.puppet.manifests import regexes
from pdbaudit.puppet.name_patterns import fails_by_case
from pdbaudit.puppet.names import capitalised
from pdbaudit.puppet.pql_syntax import Filter, Select, Subquery, Test

_VARIABLE = re.compile(r"\$\{(?:::)?[a-z_][^}]*\}|\$(?:::)?[a-z_]\w*(?:::\w+)*")
_MAIN_CLASS = "main"  # the one title of a class that is stored in lower case


class DeadEnd(NamedTuple):
    """A comparison that no row passes."""

    kind: Literal["name", "pattern", "variable"]
    field: str
    text: str


def dead_ends(select: Select, is_unexpanded: Callable[[str], bool]) -> list[DeadEnd]:
    """One for each way through the query, or none if any way is open."""

    def within(part: Filter, names: frozenset[str], is_negated: bool) -> list[DeadEnd]:
        """`names` are the fields that hold a capitalised name here."""
        if isinstance(part, Test):
            return [] if is_negated else _of_test(part, part.field in names, is_unexpanded)
        if isinstance(part, Subquery):
            return [] if is_negated else dead_ends(part.query, is_unexpanded)
        is_negated ^= part.operator == "not"
        needs_all = (part.operator == "or") == is_negated
        if needs_all and names and not is_negated and any(map(_only_classes, part.parts)):
            names |= {"title"}
        found = [within(each, names, is_negated) for each in part.parts]
        if needs_all:
            return next(filter(None, found), [])
        return [end for ends in found for end in ends] if all(found) else []

    return within(select.filter, frozenset(["type"] if select.entity == "resources" else []), False)


def _only_classes(part: Filter) -> bool:
    if isinstance(part, Test):
        confining = (("=", "Class"), ("in", ("Class",)), ("~", "^Class$"))
        return part.field == "type" and (part.operator, part.value) in confining
    if isinstance(part, Subquery) or part.operator == "not":
        return False
    return (any if part.operator == "and" else all)(map(_only_classes, part.parts))


def _of_test(test: Test, is_name: bool, is_unexpanded: Callable[[str], bool]) -> list[DeadEnd]:
    found = []
    for value in test.value if test.operator == "in" else [test.value]:
        if not isinstance(value, str):
            return []
        variable = _VARIABLE.search(value)
        if variable and is_unexpanded(variable[0]):
            found.append(DeadEnd("variable", test.field, variable[0]))
        elif is_name and _is_miscased(test, value):
            found.append(DeadEnd("pattern" if test.operator == "~" else "name", test.field, value))
        else:
            return []
    return found


def _is_miscased(test: Test, value: str) -> bool:
    if test.operator == "~":
        pattern = regexes.compiled(value, _MAIN_CLASS)
        is_main = test.field == "title" and (pattern is None or pattern.search(_MAIN_CLASS))
        return not is_main and fails_by_case(value)
    is_main = test.field == "title" and value == _MAIN_CLASS
    return test.operator in ("=", "in") and not is_main and value != capitalised(value)
