"""The code that each environment sees, parsed when it is first needed."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from pdbaudit.puppet.manifests.layout import ManifestWarning, Unit, read_text
from pdbaudit.puppet.manifests.lexer import ManifestError
from pdbaudit.puppet.manifests.parser import parse
from pdbaudit.puppet.manifests.syntax import Block, Parsed


class Code:
    def __init__(self, units: list[Unit]) -> None:
        self.units = units
        self._by_text: dict[str, Parsed] = {}
        self._by_path: dict[tuple[Unit, str], Parsed | ManifestWarning] = {}
        self._views: dict[str | None, View] = {}

    def view(self, environment: str | None) -> "View":
        if environment not in self._views:
            view = self._views[environment] = View(self)
            own = [unit for unit in self.units if unit.environment == environment]
            shared = [unit for unit in self.units if unit.environment is None]
            for unit in own + shared:
                if unit.module:
                    view.modules.setdefault(unit.module, unit)
            view.main = _main_units(own) or _main_units(shared)
        return self._views[environment]

    def read(self, unit: Unit, path: str, *, only_marked: bool = False) -> Parsed | ManifestWarning:
        """With `only_marked`, a file that can hold no collector and no export passes as empty."""
        if (unit, path) in self._by_path:
            return self._by_path[unit, path]
        result: Parsed | ManifestWarning
        try:
            text = read_text(unit.root / path)
            if "\0" in text:
                raise OSError("not UTF-8 text")
            if only_marked and "<|" not in text and "@@" not in text:
                return _EMPTY
            if text not in self._by_text:
                self._by_text[text] = parse(text)
            result = self._by_text[text]
        except OSError as error:
            result = ManifestWarning(path, 1, error.strerror or str(error))
        except ManifestError as error:
            line = text.count("\n", 0, min(error.offset, len(text) - 1)) + 1
            result = ManifestWarning(path, line, error.reason)
        self._by_path[unit, path] = result
        return result


_EMPTY = Parsed()


def _main_units(units: list[Unit]) -> list[Unit]:
    return [unit for unit in units if not unit.module and unit.files]


@dataclass(eq=False)
class View:
    """One environment's modules and main manifests."""

    code: Code
    modules: dict[str, Unit] = field(default_factory=dict)
    main: list[Unit] = field(default_factory=list)
    _definitions: dict[str, tuple[Block, str] | None] = field(default_factory=dict)

    def sees(self, unit: Unit) -> bool:
        return self.modules.get(unit.module) is unit or unit in self.main

    @cached_property
    def site(self) -> list[Parsed]:
        """The main manifests."""
        read = (self.code.read(unit, path) for unit in self.main for path in unit.files.values())
        return [parsed for parsed in read if isinstance(parsed, Parsed)]

    @cached_property
    def node_variables(self) -> set[str]:
        return {name for parsed in self.site for node in parsed.nodes for name in node.assignments}

    @cached_property
    def top_variables(self) -> dict[str, list[Block]]:
        found: dict[str, list[Block]] = {}
        for parsed in self.site:
            for name in parsed.top.assignments:
                found.setdefault(name, []).append(parsed.top)
        return found

    def autoload_paths(self, name: str) -> Iterator[tuple[Unit, str]]:
        """The files in which Puppet looks for a class or define, the likeliest first."""
        module, *rest = name.split("::")
        if unit := self.modules.get(module):
            for length in range(len(rest), -1, -1):
                if path := unit.files.get(f"{'/'.join(rest[:length]) or 'init'}.pp"):
                    yield unit, path

    def definition(self, name: str) -> tuple[Block, str] | None:
        """The body of a class or define, and the name of its module."""
        if name not in self._definitions:
            self._definitions[name] = next(self._candidates(name), None)
        return self._definitions[name]

    def _candidates(self, name: str) -> Iterator[tuple[Block, str]]:
        for unit, path in self.autoload_paths(name):
            parsed = self.code.read(unit, path)
            if isinstance(parsed, Parsed) and name in parsed.definitions:
                yield parsed.definitions[name], unit.module
        for parsed in self.site:
            if name in parsed.definitions:
                yield parsed.definitions[name], ""
