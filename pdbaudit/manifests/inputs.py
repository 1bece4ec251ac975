"""Which facts and classes the evaluation of a collector may read, on any node."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from pdbaudit.manifests.autoloader import Autoloader
from pdbaudit.manifests.strings import parts_of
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
)

_NOT_FACTS = frozenset({"environment", "facts", "module_name", "server_facts"})

_Item = Expression | Condition | None


class Inputs:
    """Follows every path that `Evaluation` could take."""

    def __init__(self, start: Sequence[_Item], autoloaders: Iterable[Autoloader]) -> None:
        self.facts: set[str] = set()
        self.classes: set[str] = set()
        self._texts: set[str] = set()
        for autoloader in autoloaders:
            self._follow(start, autoloader)

    @cached_property
    def literal_text(self) -> str:
        """The strings that it may read, as they are written."""
        return "\n".join(sorted(self._texts))

    @cached_property
    def words(self) -> set[str]:
        """Among them are the types, classes and facts that a query names."""
        return set(re.findall(r"\w+(?:::\w+)*", self.literal_text.lower()))

    def _follow(self, start: Sequence[_Item], autoloader: Autoloader) -> None:
        self._autoloader = autoloader
        self._followed: set[tuple[Body, str]] = set()
        self._tested: set[Switch] = set()
        pending = list(start)
        seen: set[_Item] = set()
        while pending:
            if (item := pending.pop()) not in seen:
                seen.add(item)
                pending += self._parts(item)

    def _parts(self, item: _Item) -> Iterator[_Item]:
        if isinstance(item, Fact):
            self.facts.add(item.name)
        elif isinstance(item, Constant) and isinstance(item.value, str):
            self._texts.add(item.value)
        elif isinstance(item, Variable):
            yield from self._variable(item)
        elif isinstance(item, Quoted):
            yield from parts_of(item)
        elif isinstance(item, Call):
            yield from item.arguments
        elif isinstance(item, Switch):
            yield from item.results
            yield from self._tests(item)
        elif isinstance(item, Branch):
            yield from self._tests(item.switch)
        elif isinstance(item, Loop):
            yield item.over
        elif isinstance(item, NoExit):
            for conditions in item.body.exits[: item.count]:
                yield from conditions

    def _variable(self, variable: Variable) -> Iterator[_Item]:
        owner, qualified, name = variable.name.removeprefix("::").rpartition("::")
        bodies: list[Body] = []
        if qualified:
            bodies = self._lineage(owner.lower())
        elif not variable.name.startswith("::"):
            bodies = [variable.body]
            while outer := bodies[-1].outer:
                bodies.append(outer)
            if bodies[-1].container.kind == "class":
                self.classes.add(bodies[-1].container.name)
            bodies += self._lineage(bodies[-1].inherits)
        if not qualified and name not in _NOT_FACTS and not any(_sets(b, name) for b in bodies):
            self.facts.add(name)
            bodies += self._autoloader.site.top_variables.get(name, ())
        for body in bodies:
            if (body, name) not in self._followed:
                self._followed.add((body, name))
                if name in body.parameters:
                    yield body.parameters[name].default
                for assignment in body.assignments.get(name, ()):
                    yield assignment.value
                    yield from assignment.conditions

    def _lineage(self, name: str | None) -> list[Body]:
        """A class and those that it inherits."""
        bodies: list[Body] = []
        while name:
            self.classes.add(name)
            definition = self._autoloader.definition(name)
            if definition is None or definition in bodies:
                break
            bodies.append(definition)
            name = definition.inherits
        return bodies

    def _tests(self, switch: Switch) -> Iterator[_Item]:
        if switch not in self._tested:
            self._tested.add(switch)
            yield switch.subject
            for options in switch.options:
                yield from options


def _sets(body: Body, name: str) -> bool:
    """Whether the body always sets the variable, so that no fact of that name shows through."""
    if name in ("title", "name") and body.container.kind in ("class", "define"):
        return True
    assignments = body.assignments.get(name, ())
    return name in body.parameters or any(not each.conditions for each in assignments)
