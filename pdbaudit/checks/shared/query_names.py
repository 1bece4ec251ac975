"""Judges the names and values that a PuppetDB query compares, for the check broken-query."""

import re
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

from pdbaudit.common.verdict import NO, YES
from pdbaudit.common.wording import nearest
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.puppet.pql_syntax import FieldTest, Filter, Select, Subquery
from pdbaudit.puppet.regexes import postgres_search
from pdbaudit.puppet.resources import capitalised, may_be_define

_VARIABLE = re.compile(r"\$\{(?:::)?[a-z_][^}]*\}|\$(?:::)?[a-z_]\w*(?:::\w+)*")
_FIELDS_WITHOUT_DOLLARS = ("certname", "environment", "type", "tag", "name")
_VALID_NAME = re.compile(r"(?:::)?[a-z]\w*(?:::[a-z]\w*)*", re.IGNORECASE | re.ASCII)
_MAIN_CLASS = "main"  # the one title of a class that is stored in lower case
_BUILT_IN_CLASSES = frozenset({_MAIN_CLASS, "settings"})


class Mistake(NamedTuple):
    """One thing that is wrong in a query."""

    why: str
    fix: str  # completes "At FILE:LINE, ..."
    value: str = ""  # the wrong value, if there is one to look for in the code
    is_absent: bool = False  # the value is a well-formed name that the site does not have


class JudgedQuery:
    """The comparisons of one query that no row can pass, in whichever branch they stand.

    Such a comparison has an unexpanded variable, a name in the wrong case, or a class or define
    that does not exist. `code` is the text that the query is made from.
    """

    def __init__(self, select: Select, known: "KnownCode", code: str, has_rows: bool) -> None:
        self._known, self._code, self._has_rows = known, code, has_rows
        self._compared = set(_compared_values(select.filter))
        self.unknown_names: dict[str, str] = {}  # why each of these names could not be judged
        mistakes, self.may_match = self._judge(select.filter, select.entity)
        self.mistakes = tuple(dict.fromkeys(m for m in mistakes if not self._is_fallback(m.value)))

    def _is_fallback(self, value: str) -> bool:
        """Return whether a wrong name stands beside the right one, as in `"web" or "Web"`."""
        stored = capitalised(value)
        is_tried = not self._compared.isdisjoint({("title", stored), ("type", stored)})
        return self.may_match and value != stored and is_tried

    def _judge(
        self, condition: Filter, entity: str, is_negated: bool = False
    ) -> tuple[list[Mistake], bool]:
        """Return the mistakes in a condition, and whether a row may pass it all the same.

        `entity` is the query's. Below `type = "Class"` it becomes "classes", which PQL lacks.
        """
        if isinstance(condition, Subquery | FieldTest) and is_negated:
            return [], True  # the opposite of a comparison that always fails passes
        if isinstance(condition, Subquery):
            return self._judge(condition.query.filter, condition.query.entity)
        if isinstance(condition, FieldTest):
            values = condition.value if condition.operator == "in" else [condition.value]
            results = [self._judge_value(condition, value, entity) for value in values]
            return [mistake for mistake in results if mistake], None in results or not results

        if condition.operator == "not":
            is_negated = not is_negated
        elif entity == "resources" and not is_negated and _selects_only_classes(condition):
            entity = "classes"
        mistakes, may_pass = [], []
        for part in condition.parts:
            in_part, part_may_pass = self._judge(part, entity, is_negated)
            mistakes += in_part
            may_pass.append(part_may_pass)
        # Under a negation, `or` acts as `and` does, and the other way round.
        needs_all_parts = (condition.operator == "or") == is_negated
        return mistakes, all(may_pass) if needs_all_parts else any(may_pass)

    def _judge_value(self, test: FieldTest, value: object, entity: str) -> Mistake | None:
        """Return the mistake if a value is an unexpanded variable, or a name that nothing has."""
        if not isinstance(value, str):
            return None
        is_name = (entity, test.field) in (("resources", "type"), ("classes", "title"))
        # A dollar may be meant in a parameter or a fact, and may be part of a secret.
        may_be_meant = self._has_rows and not (is_name or test.field in _FIELDS_WITHOUT_DOLLARS)
        variable = _VARIABLE.search(value)
        if variable and variable[0] in self._code and not may_be_meant:
            why = f"{variable[0]} is in single quotes, so the variable is not expanded"
            return Mistake(why, "write the query in double quotes", value)
        if not is_name or (test.field, value) == ("title", _MAIN_CLASS):
            return None
        if test.operator != "~":
            return self._judge_name(test.field, value)
        meant = self._known.missed_by_case(value, "class" if test.field == "title" else "type")
        if meant is None:
            return None
        why = f'no {test.field} matches "{value}", as PuppetDB stores names like "{meant}"'
        fix = "write each part of the name with only its first letter in capitals"
        return Mistake(why, fix, value)

    def _judge_name(self, field: str, name: str) -> Mistake | None:
        """Return the mistake if no resource can have this type, or no class this title."""
        nouns = ["class" if field == "title" else "type"]
        if {("title", name), ("type", name)} <= self._compared:
            nouns = ["class", "type"]
        noun, stored = " or ".join(nouns), capitalised(name)
        asks = f'it asks for the {field if len(nouns) == 1 else noun} "{name}"'
        if self._known.has(stored, nouns):
            why = f'{asks}, and PuppetDB stores "{stored}"'
            return None if name == stored else Mistake(why, f'write "{stored}"', name)

        is_absent = False
        if not _VALID_NAME.fullmatch(name):
            why = f"{asks}, which no {noun} can be called"
        elif name != stored:
            why = f"{asks}, and PuppetDB stores a name with just the first letters in capitals"
        elif "type" in nouns and "::" not in name:
            return None  # It may be a type in Ruby that no node uses today.
        elif why := self._known.why_it_may_lack(name):
            self.unknown_names[name] = why
            return None
        else:
            why, is_absent = f"{asks}, and neither the code nor any catalog has that {noun}", True
        fix = f"name a {noun} that exists"
        if close := self._known.nearest(name, nouns):
            fix += f', such as "{close}"'
        return Mistake(why, fix, name, is_absent)


def _compared_values(condition: Filter) -> Iterator[tuple[str, str]]:
    """Yield each field and string that a condition or its subqueries compare."""
    if isinstance(condition, FieldTest):
        values = condition.value if condition.operator == "in" else [condition.value]
        yield from ((condition.field, value) for value in values if isinstance(value, str))
    elif isinstance(condition, Subquery):
        yield from _compared_values(condition.query.filter)
    else:
        for part in condition.parts:
            yield from _compared_values(part)


def _selects_only_classes(condition: Filter) -> bool:
    """Return whether only resources of the type Class can pass the condition."""
    if isinstance(condition, FieldTest):
        spellings = (("=", "Class"), ("in", ("Class",)), ("~", "^Class$"))
        return condition.field == "type" and (condition.operator, condition.value) in spellings
    if isinstance(condition, Subquery) or condition.operator == "not":
        return False
    parts = [_selects_only_classes(part) for part in condition.parts]
    return any(parts) if condition.operator == "and" else all(parts)


class KnownCode:
    """The classes and types in any environment's code or in a catalog.

    Each of the `nouns` that the methods take is "class" or "type".
    """

    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._manifests = fleet, fleet.manifests

    def has(self, name: str, nouns: Collection[str]) -> bool:
        """Return whether a class or a type has this capitalised name."""
        if "type" in nouns and not may_be_define(name):
            return True
        if any(name.lower() in self._names[noun] for noun in nouns):
            return True
        # The text search misses a class that is inside another, or in a file that cannot be read.
        is_of_other_kind = any(name.lower() in names for names in self._names.values())
        return not is_of_other_kind and self._is_in_code(name)

    def nearest(self, name: str, nouns: Collection[str]) -> str | None:
        """Return the class or type that a name may be a typo of, as PuppetDB stores it."""
        close = nearest(name, (known for noun in nouns for known in self._names[noun]), 0.8)
        return capitalised(close) if close else None

    def missed_by_case(self, pattern: str, noun: str) -> str | None:
        """Return a name that a regex misses only by its case, if the regex matches no name."""
        names = sorted(self._names[noun])
        stored = [name if name == _MAIN_CLASS else capitalised(name) for name in names]
        if any(postgres_search(pattern, name) is not NO for name in stored):
            return None
        in_any_case = "(?i)" + pattern.removeprefix("(?i)")
        return next((name for name in stored if postgres_search(in_any_case, name) is YES), None)

    def why_it_may_lack(self, name: str) -> str:
        """Return why a class or define may be in code that the folders lack, or "" if it cannot."""
        manifests, module = self._manifests, name.lower().partition("::")[0]
        environments = {node.environment for node in self._fleet.nodes if node.audited}
        for warning in manifests.unreadable_in(environments, [module]):
            return f"{warning.path} could not be read"
        for environment in sorted(environments, key=str):
            if module in manifests.autoloader(environment).modules:
                continue
            if module in self._uninstalled:
                return f"the folders lack the Puppetfile's module {module}"
            if not manifests.has_main_manifest(environment):
                return f"the folders hold neither its module nor the main manifest of {environment}"
            if self._class_without_code:
                return f"the folders lack some of the code, such as {self._class_without_code}"
        return ""

    def _is_in_code(self, name: str) -> bool:
        environments = (None, *self._manifests.environments)
        return any(self._manifests.defines(environment, name) for environment in environments)

    @cached_property
    def _classes_in_catalogs(self) -> set[str]:
        classes = {resource.ref.code_name for resource in self._fleet.declared.of_type("Class")}
        return classes.union(self._fleet.catalogs.classes_on_server)

    @cached_property
    def _names(self) -> dict[str, set[str]]:
        """The names of the classes and of the types, in lower case."""
        classes = self._classes_in_catalogs | _BUILT_IN_CLASSES
        types = set(self._fleet.catalogs.code_names - classes)
        types.update(name.lower() for name in self._fleet.exports.types)
        for file in self._manifests.source_files:
            for keyword, name, _ in file.definitions if file.path.endswith(".pp") else ():
                if name and keyword in ("class", "define"):
                    (classes if keyword == "class" else types).add(name.lower())
        return {"class": classes, "type": types}

    @cached_property
    def _uninstalled(self) -> list[str]:
        return self._manifests.uninstalled_modules()

    @cached_property
    def _class_without_code(self) -> str:
        """A class that nodes run, from a module that neither the folders nor a Puppetfile has."""
        for name in sorted(self._classes_in_catalogs - _BUILT_IN_CLASSES):
            module = name.partition("::")[0]
            is_accounted_for = module in self._manifests.names or module in self._uninstalled
            if not (is_accounted_for or self._is_in_code(name)):
                return name
        return ""
