"""The code that each environment sees, parsed when it is first needed."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from pdbaudit.puppet.manifests.layout import ManifestWarning, Module, read_text
from pdbaudit.puppet.manifests.lexer import ManifestError
from pdbaudit.puppet.manifests.parser import parse
from pdbaudit.puppet.manifests.syntax import Body, ParsedManifest


class Deployment:
    def __init__(self, modules: list[Module]) -> None:
        self.modules = modules
        self._by_text: dict[str, ParsedManifest] = {}
        self._by_path: dict[tuple[Module, str], ParsedManifest | ManifestWarning] = {}
        self._autoloaders: dict[str | None, Autoloader] = {}

    def autoloader(self, environment: str | None) -> "Autoloader":
        if environment not in self._autoloaders:
            autoloader = self._autoloaders[environment] = Autoloader(self)
            own = [module for module in self.modules if module.environment == environment]
            shared = [module for module in self.modules if module.environment is None]
            for module in own + shared:
                if module.name:
                    autoloader.modules.setdefault(module.name, module)
            autoloader.main = _main_modules(own) or _main_modules(shared)
        return self._autoloaders[environment]

    def read(
        self, module: Module, path: str, *, only_marked: bool = False
    ) -> ParsedManifest | ManifestWarning:
        """With `only_marked`, a file that can hold no collector and no export passes as empty."""
        if (module, path) in self._by_path:
            return self._by_path[module, path]
        result: ParsedManifest | ManifestWarning
        try:
            text = read_text(module.root / path)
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
        self._by_path[module, path] = result
        return result


_EMPTY = ParsedManifest()


def _file_of(segments: list[str]) -> str:
    return f"{'/'.join(segments) or 'init'}.pp"


def _main_modules(modules: list[Module]) -> list[Module]:
    return [module for module in modules if not module.name and module.files]


@dataclass(eq=False)
class Autoloader:
    """One environment's modules and main manifests."""

    deployment: Deployment
    modules: dict[str, Module] = field(default_factory=dict)
    main: list[Module] = field(default_factory=list)
    _definitions: dict[str, tuple[Body, str] | None] = field(default_factory=dict)

    def sees(self, module: Module) -> bool:
        return self.modules.get(module.name) is module or module in self.main

    @cached_property
    def site(self) -> list[ParsedManifest]:
        """The main manifests."""
        read = (
            self.deployment.read(module, path)
            for module in self.main
            for path in module.files.values()
        )
        return [parsed for parsed in read if isinstance(parsed, ParsedManifest)]

    @cached_property
    def node_variables(self) -> set[str]:
        return {name for parsed in self.site for node in parsed.nodes for name in node.assignments}

    @cached_property
    def top_variables(self) -> dict[str, list[Body]]:
        found: dict[str, list[Body]] = {}
        for parsed in self.site:
            for name in parsed.top.assignments:
                found.setdefault(name, []).append(parsed.top)
        return found

    def has(self, name: str) -> bool:
        """Whether a class or define is here, readable or not."""
        module_name, *rest = name.split("::")
        module = self.modules.get(module_name)
        return bool(module and _file_of(rest) in module.files) or self.definition(name) is not None

    def definition(self, name: str) -> tuple[Body, str] | None:
        """The body of a class or define, and the name of its module."""
        if name not in self._definitions:
            self._definitions[name] = next(self._candidates(name), None)
        return self._definitions[name]

    def _candidates(self, name: str) -> Iterator[tuple[Body, str]]:
        """Looks where Puppet does, in the likeliest file first."""
        module_name, *rest = name.split("::")
        module = self.modules.get(module_name)
        for length in range(len(rest), -1, -1):
            if module and (path := module.files.get(_file_of(rest[:length]))):
                parsed = self.deployment.read(module, path)
                if isinstance(parsed, ParsedManifest) and name in parsed.definitions:
                    yield parsed.definitions[name], module.name
        for parsed in self.site:
            if name in parsed.definitions:
                yield parsed.definitions[name], ""
