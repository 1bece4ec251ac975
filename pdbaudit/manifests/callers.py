"""Which code includes a class or declares a define, and whether the site owns that code."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from pdbaudit.common.grouping import grouped
from pdbaudit.manifests.autoloader import Autoloader
from pdbaudit.manifests.syntax import Body, Declaration, constant_text, flattened
from pdbaudit.puppet.names import code_name


@dataclass(frozen=True, eq=False)
class Caller:
    """A declaration with no type is a function's, such as `create_resources`, and has no line."""

    body: Body
    declaration: Declaration
    file: str  # from its module or environment down
    installed: bool


class Callers:
    """Those of one environment. Only the manifests that mention a name are parsed."""

    def __init__(self, autoloader: Autoloader) -> None:
        self.autoloader = autoloader
        self.of = cache(self._find)
        self._by_file = cache(self._group_by_file)
        self._declarations = cache(_declarations_by_name)

    def _find(self, name: str) -> list[Caller]:
        callers = []
        for module, path, parsed in self.autoloader.mentioning(name):
            file, installed = module.short_path(path), self.autoloader.installs(module)
            for body in (*parsed.definitions.values(), *parsed.nodes, parsed.top):
                if body.container.name == name:
                    continue
                by_name = self._declarations(body)
                for declaration in [*by_name.get(name, ()), *by_name.get(None, [])[:1]]:
                    callers.append(Caller(body, declaration, file, installed))
        return callers

    def at(self, name: str, file: str, line: int) -> Caller | None:
        """The one behind an instance that a catalog places on this line."""
        callers = self._by_file(name).get(file, [])
        position = bisect_right(callers, line, key=_line)
        return callers[position - 1] if position else None

    def _group_by_file(self, name: str) -> dict[str, list[Caller]]:
        return grouped(sorted(self.of(name), key=_line), lambda caller: caller.file)

    def leading_to(self, name: str, installed: bool) -> set[str]:
        """This class or define, those that give it parameters, and those out to the site's own."""
        found, pending = {name}, [(name, installed)]
        while pending:
            inner, is_installed = pending.pop()
            for caller in self.of(inner):
                container, declaration = caller.body.container, caller.declaration
                if container.kind not in ("class", "define") or container.name in found:
                    continue
                # Who merely includes a class of the site's own has no say in it.
                if is_installed or declaration.type != "Class" or declaration.attributes:
                    found.add(container.name)
                    pending.append((container.name, caller.installed))
        return found


def _line(caller: Caller) -> int:
    return caller.declaration.line or 0


def _declarations_by_name(body: Body) -> dict[str | None, list[Declaration]]:
    found: dict[str | None, list[Declaration]] = {}
    for declaration in body.declarations:
        for name in _names(declaration):
            found.setdefault(name, []).append(declaration)
    return found


def _names(declaration: Declaration) -> Iterator[str | None]:
    if declaration.type != "Class":
        yield declaration.type and code_name(declaration.type)
        return
    for title in flattened(declaration.titles):
        if text := constant_text(title):
            yield code_name(text)
