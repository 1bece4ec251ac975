"""Which facts and classes the evaluation of a collector may read, on any node."""

from collections.abc import Iterable, Iterator

from pdbaudit.puppet.manifests.code import View
from pdbaudit.puppet.manifests.strings import parts_of
from pdbaudit.puppet.manifests.syntax import (
    Block,
    Branch,
    Call,
    Condition,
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


class Needs:
    """Follows every path that `Evaluation` could take."""

    def __init__(self, start: Iterable[_Item], view: View) -> None:
        self.facts: set[str] = set()
        self.classes: set[str] = set()
        self._view = view
        self._followed: set[tuple[Block, str]] = set()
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
            for conditions in item.block.exits[: item.count]:
                yield from conditions

    def _variable(self, variable: Variable) -> Iterator[_Item]:
        owner, qualified, name = variable.name.removeprefix("::").rpartition("::")
        blocks: list[Block] = []
        if qualified:
            blocks = self._lineage(owner.lower())
        elif not variable.name.startswith("::"):
            blocks = [variable.block]
            while outer := blocks[-1].outer:
                blocks.append(outer)
            if blocks[-1].container.kind == "class":
                self.classes.add(blocks[-1].container.name)
            blocks += self._lineage(blocks[-1].inherits)
        if not qualified and name not in _NOT_FACTS and not any(_sets(b, name) for b in blocks):
            self.facts.add(name)
            blocks += self._view.top_variables.get(name, ())
        for block in blocks:
            if (block, name) not in self._followed:
                self._followed.add((block, name))
                if name in block.parameters:
                    yield block.parameters[name].default
                for assignment in block.assignments.get(name, ()):
                    yield assignment.value
                    yield from assignment.conditions

    def _lineage(self, name: str | None) -> list[Block]:
        """A class and those that it inherits."""
        blocks: list[Block] = []
        while name:
            self.classes.add(name)
            definition = self._view.definition(name)
            if definition is None or definition[0] in blocks:
                break
            blocks.append(definition[0])
            name = definition[0].inherits
        return blocks

    def _tests(self, switch: Switch) -> Iterator[_Item]:
        if switch not in self._tested:
            self._tested.add(switch)
            yield switch.subject
            for options in switch.options:
                yield from options


def _sets(block: Block, name: str) -> bool:
    """Whether the block always sets the variable, so that no fact of that name shows through."""
    if name in ("title", "name") and block.container.kind in ("class", "define"):
        return True
    assignments = block.assignments.get(name, ())
    return name in block.parameters or any(not each.conditions for each in assignments)
