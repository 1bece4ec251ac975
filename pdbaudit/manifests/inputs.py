"""Traces expressions back through variables to their inputs, for no node in particular.

`ExpressionInputs` finds the facts and classes that evaluating may read, so that only those are
fetched from PuppetDB. `find_origins` finds the parameters and Hiera keys that a value comes from,
so that a finding can say where to change it.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from pdbaudit.manifests.autoloader import Autoloader
from pdbaudit.manifests.parser import string_parts
from pdbaudit.manifests.syntax import (
    Body,
    Branch,
    Call,
    Condition,
    Constant,
    Expression,
    Fact,
    Loop,
    NoExit,
    Quoted,
    Switch,
    Variable,
    constant_text,
)

_NOT_FACTS = frozenset({"environment", "facts", "module_name", "server_facts"})

_Item = Expression | Condition | None

_LOOKUPS = ("lookup", "hiera", "hiera_array", "hiera_hash")


class ExpressionInputs:
    """The facts, classes and literal strings that evaluating some code may read.

    It follows every path that `Evaluation` could take from `start`, in each autoloader's
    environment.
    """

    def __init__(self, start: Sequence[_Item], autoloaders: Iterable[Autoloader]) -> None:
        self.facts: set[str] = set()
        self.classes: set[str] = set()
        self._texts: set[str] = set()
        for autoloader in autoloaders:
            self._follow(start, autoloader)

    @cached_property
    def literal_text(self) -> str:
        """Return the literal strings that the code may read, one on a line."""
        return "\n".join(sorted(self._texts))

    @cached_property
    def words(self) -> set[str]:
        """Return the lower-case words of those strings, such as the types that a query names."""
        return set(re.findall(r"\w+(?:::\w+)*", self.literal_text.lower()))

    def _follow(self, start: Sequence[_Item], autoloader: Autoloader) -> None:
        self._autoloader = autoloader
        pending = list(start)
        seen: set[_Item] = set()
        while pending:
            item = pending.pop()
            if item not in seen:
                seen.add(item)
                pending += self._parts(item)

    def _parts(self, item: _Item) -> Iterator[_Item]:
        """Record the item if it is a fact or a string, and yield what it depends on."""
        if isinstance(item, Fact):
            self.facts.add(item.name)
        elif isinstance(item, Constant) and isinstance(item.value, str):
            self._texts.add(item.value)
        elif isinstance(item, Variable):
            yield from self._variable(item)
        elif isinstance(item, Quoted):
            yield from string_parts(item)
        elif isinstance(item, Call):
            yield from item.arguments
        elif isinstance(item, Switch):
            yield from item.results
            yield from _tests_of(item)
        elif isinstance(item, Branch):
            yield from _tests_of(item.switch)
        elif isinstance(item, Loop):
            yield item.over
        elif isinstance(item, NoExit):
            for conditions in item.body.exits[: item.count]:
                yield from conditions

    def _variable(self, variable: Variable) -> Iterator[_Item]:
        """Record the fact or classes that a variable may come from, and yield what may set it."""
        owner, qualified, name = variable.name.removeprefix("::").rpartition("::")
        bodies: list[Body] = []
        if qualified:
            bodies = self._class_and_parents(owner.lower())
        elif not variable.name.startswith("::"):
            bodies = [variable.body]
            while outer := bodies[-1].outer:
                bodies.append(outer)
            if bodies[-1].container.kind == "class":
                self.classes.add(bodies[-1].container.name)
            bodies += self._class_and_parents(bodies[-1].inherits)
        is_local = any(_always_sets(body, name) for body in bodies)
        if not qualified and name not in _NOT_FACTS and not is_local:
            self.facts.add(name)
            bodies += self._autoloader.main_manifests.top_variables.get(name, ())
        for body in bodies:
            if name in body.parameters:
                yield body.parameters[name].default
            for assignment in body.assignments.get(name, ()):
                yield assignment.value
                yield from assignment.conditions

    def _class_and_parents(self, name: str | None) -> list[Body]:
        """Record a class and its parent classes as inputs, and return their bodies."""
        bodies: list[Body] = []
        while name:
            self.classes.add(name)
            definition = self._autoloader.definition(name)
            if definition is None or definition in bodies:
                break
            bodies.append(definition)
            name = definition.inherits
        return bodies


def _tests_of(switch: Switch) -> Iterator[_Item]:
    yield switch.subject
    for options in switch.options:
        yield from options


def _always_sets(body: Body, name: str) -> bool:
    """Tell whether the body always sets the variable, which then hides a fact of that name."""
    if name in ("title", "name") and body.container.is_class_or_define:
        return True
    assignments = body.assignments.get(name, ())
    return name in body.parameters or any(not assignment.conditions for assignment in assignments)


class Origin(NamedTuple):
    """A parameter of the class or define `body` or, with no body, the key of a `lookup`."""

    name: str
    body: Body | None = None


def find_origins(expressions: Iterable[Expression | None], autoloader: Autoloader) -> list[Origin]:
    """Return the parameters and Hiera keys from which the expressions take their values."""
    result, pending = [], list(expressions)
    seen: set[Expression | None] = set()
    for expression in pending:
        if expression in seen:
            continue
        seen.add(expression)
        for part in _value_sources(expression, autoloader):
            if isinstance(part, Origin):
                result.append(part)
            else:
                pending.append(part)
    return list(dict.fromkeys(result))


def _value_sources(
    item: Expression | None, autoloader: Autoloader
) -> Iterator[Origin | Expression | None]:
    """Yield the origins of an expression, and the inner expressions that may lead to more."""
    if isinstance(item, Variable):
        yield from _variable_sources(item, autoloader)
    elif isinstance(item, Quoted):
        yield from string_parts(item)
    elif isinstance(item, Switch):
        yield from item.results
    elif isinstance(item, Call) and item.name == "{,}":
        return  # Which of a hash's members is meant is not known.
    elif isinstance(item, Call) and item.name not in _LOOKUPS:
        yield from item.arguments
    elif isinstance(item, Call) and item.arguments and (key := constant_text(item.arguments[0])):
        # A dot digs into the key's value.
        yield Origin(key.partition(".")[0])


def _variable_sources(variable: Variable, autoloader: Autoloader) -> Iterator[Origin | Expression]:
    """Yield the values assigned to a variable, or the parameter that it is."""
    owner, qualified, name = variable.name.removeprefix("::").rpartition("::")
    body = autoloader.definition(owner.lower()) if qualified else variable.body
    if not qualified and variable.name.startswith("::"):
        return
    visited = set()
    while body and body not in visited:
        visited.add(body)
        if name in body.assignments:
            yield from (assignment.value for assignment in body.assignments[name])
            return
        if body.outer and name in body.parameters:
            return
        if name in body.parameters:
            yield Origin(name, body)
            return
        if name in ("title", "name") and body.container.kind == "define" and not body.outer:
            yield Origin("title", body)
            return
        body = body.outer or (autoloader.definition(body.inherits) if body.inherits else None)


def variables_in(query: Expression | None) -> set[str]:
    """Return the variables whose text a collector's query holds, also by way of assignments.

    One that only passes through a function or a condition is left out: that may cope with undef.
    """
    names, pending = set(), [query]
    for expression in pending:  # the list grows as the loop goes
        if isinstance(expression, Call) and expression.name in ("and", "or", "==", "!="):
            pending += expression.arguments
        elif isinstance(expression, Quoted):
            pending += string_parts(expression)
        elif isinstance(expression, Variable) and expression.name not in names:
            names.add(expression.name)
            for body in (expression.body, expression.body.outermost):
                pending += [item.value for item in body.assignments.get(expression.name, ())]
    return {name.removeprefix("::") for name in names}
