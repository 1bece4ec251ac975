"""The modules that each environment sees, each manifest parsed when it is first needed."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from pdbaudit.puppet.manifests.layout import ManifestWarning, Module, read_text
from pdbaudit.puppet.manifests.lexer import ManifestError
from pdbaudit.puppet.manifests.parser import parse
from pdbaudit.puppet.manifests.puppetfile import Puppetfile
from pdbaudit.puppet.manifests.syntax import Body, ParsedManifest

_EMPTY = ParsedManifest()


class Definition(NamedTuple):
    """A class or a define."""

    body: Body
    module_name: str


class Deployment:
    """The modules and main manifests of every environment in the folders."""

    def __init__(self, modules: list[Module]) -> None:
        self.modules = modules
        self.files = sum(len(module.files) for module in modules)
        self.names = frozenset(module.name for module in modules if module.name or module.files)
        self._by_environment: dict[str | None, list[Module]] = defaultdict(list)
        for module in modules:
            self._by_environment[module.environment].append(module)
        self.environments = sorted(filter(None, self._by_environment))
        self._by_text: dict[str, ParsedManifest] = {}
        self._by_path: dict[tuple[Module, str], ParsedManifest | ManifestWarning] = {}
        self._autoloaders: dict[str | None, Autoloader] = {}

    def autoloader(self, environment: str | None) -> "Autoloader":
        if environment not in self._autoloaders:
            own, shared = self._by_environment[environment], self._by_environment[None]
            self._autoloaders[environment] = Autoloader(self, own, shared)
        return self._autoloaders[environment]

    @cached_property
    def modules_by_path(self) -> dict[str, list[Module]]:
        """Paths are relative, so that several folders may hold the same one."""
        found: dict[str, list[Module]] = {}
        for module in self.modules:
            for path in module.files.values():
                found.setdefault(path, []).append(module)
        return found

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


def _file_of(segments: list[str]) -> str:
    return f"{'/'.join(segments) or 'init'}.pp"


def _with_main_manifests(modules: list[Module]) -> list[Module]:
    return [module for module in modules if not module.name and module.files]


class Autoloader:
    """Finds classes and defines among one environment's modules and main manifests."""

    def __init__(self, deployment: Deployment, own: list[Module], shared: list[Module]) -> None:
        self.deployment = deployment
        self.main = _with_main_manifests(own) or _with_main_manifests(shared)
        self.modules: dict[str, Module] = {}
        self._repositories: list[Module] = []
        for module in dict.fromkeys(own + shared):
            if module.name:
                self.modules.setdefault(module.name, module)
            else:
                self._repositories.append(module)
        self._seen = {*self.modules.values(), *self.main}
        self._definitions: dict[str, Definition | None] = {}

    def sees(self, module: Module) -> bool:
        return module in self._seen

    @cached_property
    def puppetfiles(self) -> list[Puppetfile]:
        return [Puppetfile(repository.home) for repository in self._repositories]

    @cached_property
    def site(self) -> list[ParsedManifest]:
        """The main manifests."""
        found = []
        for module in self.main:
            for path in module.files.values():
                parsed = self.deployment.read(module, path)
                if isinstance(parsed, ParsedManifest):
                    found.append(parsed)
        return found

    @cached_property
    def node_variables(self) -> set[str]:
        names: set[str] = set()
        for parsed in self.site:
            for node in parsed.nodes:
                names.update(node.assignments)
        return names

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

    def definition(self, name: str) -> Definition | None:
        if name not in self._definitions:
            self._definitions[name] = next(self._candidates(name), None)
        return self._definitions[name]

    def _candidates(self, name: str) -> Iterator[Definition]:
        """Looks where Puppet does, in the likeliest file first."""
        module_name, *rest = name.split("::")
        module = self.modules.get(module_name)
        for length in range(len(rest), -1, -1):
            if module and (path := module.files.get(_file_of(rest[:length]))):
                parsed = self.deployment.read(module, path)
                if isinstance(parsed, ParsedManifest) and name in parsed.definitions:
                    yield Definition(parsed.definitions[name], module.name)
        for parsed in self.site:
            if name in parsed.definitions:
                yield Definition(parsed.definitions[name], "")
