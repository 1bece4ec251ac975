"""The parameters and Hiera keys from which an expression takes its value."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pdbaudit.manifests.autoloader import Autoloader
from pdbaudit.manifests.strings import parts_of
from pdbaudit.manifests.syntax import (
    Body,
    Call,
    Expression,
    Quoted,
    Switch,
    Variable,
    constant_text,
)

_LOOKUPS = ("lookup", "hiera", "hiera_array", "hiera_hash")


class Origin(NamedTuple):
    """A parameter of the class or define `body` or, with no body, the key of a `lookup`."""

    name: str
    body: Body | None = None


def origins(expressions: Iterable[Expression | None], autoloader: Autoloader) -> list[Origin]:
    found, pending = [], list(expressions)
    seen: set[Expression | None] = set()
    for expression in pending:
        if expression in seen:
            continue
        seen.add(expression)
        for part in _parts(expression, autoloader):
            if isinstance(part, Origin):
                found.append(part)
            else:
                pending.append(part)
    return list(dict.fromkeys(found))


def _parts(item: Expression | None, autoloader: Autoloader) -> Iterator[Origin | Expression | None]:
    if isinstance(item, Variable):
        yield from _variable(item, autoloader)
    elif isinstance(item, Quoted):
        yield from parts_of(item)
    elif isinstance(item, Switch):
        yield item.subject
        yield from item.results
    elif isinstance(item, Call) and item.name not in _LOOKUPS:
        yield from item.arguments
    elif isinstance(item, Call) and item.arguments and (key := constant_text(item.arguments[0])):
        # A dot digs into the key's value.
        yield Origin(key.partition(".")[0])


def _variable(variable: Variable, autoloader: Autoloader) -> Iterator[Origin | Expression]:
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
