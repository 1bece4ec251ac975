"""Traces expressions back through variables to their inputs, for no node in particular.

`ExpressionInputs` finds the facts and classes that evaluating may read, so that only those are
fetched from PuppetDB. `find_origins` finds the parameters and Hiera keys that a value comes from,
so that a finding can say where to change it. `TitleTemplate` finds the facts that an export's title
is made of, and which of them a node lacked.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from pdbaudit.manifests.autoloader import Autoloader
from pdbaudit.manifests.evaluation import Evaluation, Scope
from pdbaudit.manifests.parser import string_parts
from pdbaudit.manifests.syntax import (
    Body,
    Branch,
    Call,
    Condition,
    Constant,
    Container,
    Expression,
    Fact,
    Loop,
    NoExit,
    Quoted,
    Switch,
    Variable,
    constant_text,
)
from pdbaudit.puppet.values import Unknown, Value, interpolated

_NOT_FACTS = frozenset({"environment", "facts", "module_name", "server_facts"})
_FROM_CERTNAME = ("trusted.certname", "trusted.hostname", "trusted.domain")
_LOOKUPS = ("lookup", "hiera", "hiera_array", "hiera_hash")
_MAX_VARIABLE_DEPTH = 4  # how many variables of a title are followed from one to the next

_Item = Expression | Condition | None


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
    name, body = _find_setter(variable, autoloader)
    if body and name in body.assignments:
        yield from (assignment.value for assignment in body.assignments[name])
    elif body and not body.outer:
        yield Origin(name if name in body.parameters else "title", body)


def _find_setter(variable: Variable, autoloader: Autoloader) -> tuple[str, Body | None]:
    """Return a variable's own name, and the lambda, class or define that sets it, if any does."""
    owner, qualified, name = variable.name.removeprefix("::").rpartition("::")
    if not qualified and variable.name.startswith("::"):
        return name, None
    body = autoloader.definition(owner.lower()) if qualified else variable.body
    visited = set()  # Classes may inherit in a circle.
    while body and body not in visited:
        visited.add(body)
        is_title = name in ("title", "name") and body.container.kind == "define" and not body.outer
        if is_title or name in body.assignments or name in body.parameters:
            return name, body
        body = body.outer or (autoloader.definition(body.inherits) if body.inherits else None)
    return name, None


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


class TitleTemplate:
    """The title of an export as it is written. `facts` are the top-level facts in it.

    An undefined fact interpolates as nothing, so `"ssh-${facts['ip6']}"` becomes "ssh-".
    """

    def __init__(self, title: Expression, autoloader: Autoloader) -> None:
        self._autoloader = autoloader
        self._parts = [(part, self._fact_path(part)) for part in self._split(title)]
        self._paths = [path for _, path in self._parts if path]
        self.facts = {path.partition(".")[0] for path in self._paths}

    def missing_facts(self, title: str, certname: str, fact: Callable[[str], Value]) -> list[str]:
        """Return the facts that a node lacks, if its stored `title` is empty where they stand.

        `fact` returns the node's value for a dotted path, or None.
        """
        if all(fact(path) is not None for path in self._paths):
            return []
        evaluation = Evaluation(Scope(certname), self._autoloader, Body(Container("top")), "")
        values, missing = [], {}
        for position, (part, path) in enumerate(self._parts):
            value = fact(path) if path else evaluation.value(part)
            if path and value is None:
                missing[position] = path
            values.append(value)
        for position in missing:
            # Next to an unknown value, the title cannot show that the fact's place is empty.
            neighbours = values[max(position - 1, 0) : position + 2]
            if any(isinstance(value, Unknown) for value in neighbours):
                return []
        expected = interpolated(values)
        fits = expected.could_be(title) if isinstance(expected, Unknown) else expected == title
        return list(dict.fromkeys(missing.values())) if fits else []

    def _fact_path(self, part: Expression, depth: int = _MAX_VARIABLE_DEPTH) -> str:
        """Return the fact that a part reads, such as `networking.ip6`, or "" if it is none."""
        if isinstance(part, Fact):
            return part.name
        if isinstance(part, Variable):
            return self._variable_path(part, depth)
        if not isinstance(part, Call) or part.name not in ("[]", "dig", "get"):
            return ""
        # A third argument of `get` is a default.
        if not part.arguments or (part.name != "dig" and len(part.arguments) != 2):
            return ""
        steps = [self._fact_path(part.arguments[0], depth)]
        for key in part.arguments[1:]:
            if not (isinstance(key, Constant) and isinstance(key.value, str | int)):
                return ""
            steps.append(str(key.value))
        path = ".".join(step for step in steps if step)
        return path if steps[0] and path not in _FROM_CERTNAME else ""

    def _variable_path(self, variable: Variable, depth: int) -> str:
        """Return the fact that a variable is or is set to, or "" if it is none."""
        name, body = _find_setter(variable, self._autoloader)
        if body:
            # A parameter counts as its default. If Hiera set it to something else, the stored title
            # is not empty in that place, and `missing_facts` reports nothing.
            parameter = body.parameters.get(name)
            value = parameter.default if parameter else self._only_assignment(variable)
            return self._fact_path(value, depth - 1) if value and depth else ""
        site = self._autoloader.main_manifests
        if name in site.top_variables or name in site.node_variables:
            return ""
        # An inherited or qualified variable may be set in a class whose code is not here.
        is_inherited = variable.body.inherits and not variable.name.startswith("::")
        is_qualified = name != variable.name.removeprefix("::")
        is_built_in = name in _NOT_FACTS or name in ("title", "name")
        return "" if is_inherited or is_qualified or is_built_in else name

    def _split(self, title: Expression, depth: int = _MAX_VARIABLE_DEPTH) -> Iterator[Expression]:
        """Yield the pieces of a title, expanding variables that hold a double-quoted string."""
        value = self._only_assignment(title) if isinstance(title, Variable) else None
        if isinstance(value, Quoted) and depth:
            yield from self._split(value, depth - 1)
        elif isinstance(title, Quoted):
            for part in string_parts(title):
                yield from self._split(part, depth)
        elif not (isinstance(title, Constant) and title.value == ""):
            yield title

    def _only_assignment(self, variable: Variable) -> Expression | None:
        """Return the expression assigned to a variable, or None unless there is exactly one."""
        name, body = _find_setter(variable, self._autoloader)
        assignments = body.assignments.get(name, []) if body else []
        return assignments[0].value if len(assignments) == 1 else None
