"""The modules that each environment sees, each manifest parsed when it is first needed."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property, partial

from pdbaudit.common.grouping import grouped
from pdbaudit.manifests.hiera_files import HieraFiles
from pdbaudit.manifests.layout import ManifestWarning, Module, read_text, text_if_any
from pdbaudit.manifests.lexer import ManifestError
from pdbaudit.manifests.parser import parse
from pdbaudit.manifests.puppetfile import Puppetfile
from pdbaudit.manifests.syntax import QUERY_FUNCTION, Body, ParsedManifest, ResourceDefault

_EMPTY = ParsedManifest()
_NAME_OR_COMMENT = re.compile(r"#.*|(?<![\w$])([a-z]\w*(?:::\w+)*)")


class Deployment:
    """The modules and main manifests of every environment in the folders."""

    def __init__(self, modules: list[Module]) -> None:
        self.modules = modules
        self.files = sum(len(module.files) for module in modules)
        self.names = frozenset(module.name for module in modules if module.name or module.files)
        self.by_environment = grouped(modules, lambda module: module.environment)
        self.environments = sorted(filter(None, self.by_environment))
        self._by_text: dict[str, ParsedManifest] = {}
        self._by_path: dict[tuple[Module, str], ParsedManifest | ManifestWarning] = {}
        self._holders: dict[str, dict[Module, set[str]]] = defaultdict(dict)  # by text
        self.autoloader = cache(partial(Autoloader, self))
        self.holding = cache(self._holding)

    @cached_property
    def modules_by_path(self) -> dict[str, list[Module]]:
        """Paths are relative, so that several folders may hold the same one."""
        found: dict[str, list[Module]] = {}
        for module in self.modules:
            for path in module.files.values():
                found.setdefault(path, []).append(module)
        return found

    def mentioning(self, name: str) -> Iterator[dict[Module, set[str]]]:
        """For each text that has this name in it, the manifests that hold that text."""
        return map(self._holders.__getitem__, self._texts_by_name.get(name, ()))

    def _holding(self, name: str, pattern: str) -> list[tuple[Module, str]]:
        """The manifests that have this name in them, and a match for the pattern."""
        found: list[tuple[Module, str]] = []
        for text in filter(re.compile(pattern).search, self._texts_by_name.get(name, ())):
            for module, paths in self._holders[text].items():
                found += ((module, path) for path in sorted(paths))
        return found

    @cached_property
    def _texts_by_name(self) -> dict[str, list[str]]:
        """Every manifest has been read by now, in the search for collectors."""
        found = defaultdict(list)
        for text in self._holders:
            for name in set(_NAME_OR_COMMENT.findall(text.lower())):
                found[name].append(text)
        return found

    def read(
        self, module: Module, path: str, *, only_marked: bool = False
    ) -> ParsedManifest | ManifestWarning:
        """With `only_marked`, a file with no collector, export or query passes as empty."""
        if (module, path) in self._by_path:
            return self._by_path[module, path]
        result: ParsedManifest | ManifestWarning
        try:
            text = read_text(module.root / path)
            if "\0" in text:
                raise OSError("not UTF-8 text")
            if "\r" in text and _has_code_in_a_comment(text):
                raise OSError("its lines end in CR alone, which does not end a comment in Puppet")
            self._holders[text].setdefault(module, set()).add(path)
            if only_marked and not any(mark in text for mark in ("<|", "@@", QUERY_FUNCTION)):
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


def _has_code_in_a_comment(text: str) -> bool:
    return any("\r" in line.partition("#")[2].rstrip() for line in text.split("\n"))


def _file_of(segments: list[str]) -> str:
    return f"{'/'.join(segments) or 'init'}.pp"


def _with_main_manifests(modules: list[Module]) -> list[Module]:
    return [module for module in modules if not module.name and module.files]


class MainManifests:
    """What an environment's main manifests hold, taken together."""

    def __init__(self) -> None:
        self.files: list[ParsedManifest] = []
        self.definitions: dict[str, Body] = {}
        self.top_variables: dict[str, list[Body]] = {}
        self.node_variables: set[str] = set()

    def add(self, parsed: ParsedManifest) -> None:
        self.files.append(parsed)
        for name, body in parsed.definitions.items():
            self.definitions.setdefault(name, body)
        for name in parsed.top.assignments:
            self.top_variables.setdefault(name, []).append(parsed.top)
        for node in parsed.nodes:
            self.node_variables.update(node.assignments)


class Autoloader:
    """Finds classes and defines among one environment's modules and main manifests."""

    def __init__(self, deployment: Deployment, environment: str | None) -> None:
        self._deployment = deployment
        own = deployment.by_environment.get(environment, [])
        shared = deployment.by_environment.get(None, [])
        self.main = _with_main_manifests(own) or _with_main_manifests(shared)
        self.modules: dict[str, Module] = {}
        self.repositories: list[Module] = []  # the environment, and the code directory around it
        for module in dict.fromkeys(own + shared):
            if module.name:
                self.modules.setdefault(module.name, module)
            else:
                self.repositories.append(module)
        self.seen = {*self.modules.values(), *self.main}
        self.definition = cache(self._definition)
        self.defaults = cache(self._defaults)

    @cached_property
    def puppetfiles(self) -> list[Puppetfile]:
        return [Puppetfile(repository.home) for repository in self.repositories]

    def installs(self, module: Module) -> bool:
        return any(puppetfile.installs(module) for puppetfile in self.puppetfiles)

    @cached_property
    def hiera(self) -> HieraFiles | None:
        """The environment's own data files."""
        for repository in self.repositories:
            if text_if_any(repository.home / "hiera.yaml"):
                return HieraFiles(repository.home)
        return None

    def mentioning(self, name: str) -> Iterator[tuple[Module, str, ParsedManifest]]:
        """The readable manifests that have the name of this class or define in them."""
        for holders in self._deployment.mentioning(name):
            for module in sorted(holders.keys() & self.seen, key=lambda each: each.name):
                for path in sorted(holders[module]):
                    parsed = self._deployment.read(module, path)
                    if isinstance(parsed, ParsedManifest):
                        yield module, path, parsed

    def _defaults(self, type_: str) -> list[ResourceDefault]:
        """Anywhere in the environment, since a default reaches into what its class declares."""
        found: list[ResourceDefault] = []
        for _, _, parsed in self.mentioning(type_.lower()):
            found += (default for default in parsed.defaults if default.type == type_)
        return found

    @cached_property
    def site(self) -> MainManifests:
        site = MainManifests()
        for module in self.main:
            for path in module.files.values():
                parsed = self._deployment.read(module, path)
                if isinstance(parsed, ParsedManifest):
                    site.add(parsed)
        return site

    def has(self, name: str) -> bool:
        """Whether a class or define is here, readable or not."""
        module_name, *rest = name.split("::")
        module = self.modules.get(module_name)
        return bool(module and _file_of(rest) in module.files) or self.definition(name) is not None

    def _definition(self, name: str) -> Body | None:
        """Looks for a class or define where Puppet does, in the likeliest file first."""
        module_name, *rest = name.split("::")
        module = self.modules.get(module_name)
        for length in range(len(rest), -1, -1):
            if module and (path := module.files.get(_file_of(rest[:length]))):
                parsed = self._deployment.read(module, path)
                if isinstance(parsed, ParsedManifest) and name in parsed.definitions:
                    return parsed.definitions[name]
        return self.site.definitions.get(name)
