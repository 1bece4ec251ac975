"""Finds a class or define by its name, as Puppet's autoloader does.

A `Deployment` holds the modules of all environments, and reads and parses each manifest when it is
first needed. It has one `Autoloader` for each environment, which sees that environment's own
modules first and the shared ones after them. An environment's own `manifests/` folder counts as a
module with no name.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property, partial

from pdbaudit.common.grouping import grouped
from pdbaudit.manifests.hiera import HieraFiles
from pdbaudit.manifests.layout import (
    ManifestWarning,
    Module,
    Puppetfile,
    read_text,
    read_text_or_empty,
)
from pdbaudit.manifests.lexer import ManifestError
from pdbaudit.manifests.parser import parse
from pdbaudit.manifests.syntax import QUERY_FUNCTION, Body, ParsedManifest, ResourceDefault

_EMPTY = ParsedManifest()
# Only a whole line counts as a comment: a later `#` may be in a string, with code after it.
_NAME_OR_COMMENT = re.compile(r"(?m)^[ \t]*#.*|(?<![\w$])([a-z]\w*(?:::\w+)*)")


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
        # Environments mostly hold the same files, so each text is parsed and searched once.
        self._places_by_text: dict[str, list[tuple[Module, str]]] = defaultdict(list)
        self.autoloader = cache(partial(Autoloader, self))
        self.search = cache(self._search)

    @cached_property
    def modules_by_path(self) -> dict[str, list[Module]]:
        """Return the modules that hold each path. Several --manifests folders may hold one."""
        modules: dict[str, list[Module]] = {}
        for module in self.modules:
            for path in module.files.values():
                modules.setdefault(path, []).append(module)
        return modules

    def _search(self, name: str, pattern: str = "") -> list[tuple[Module, str]]:
        """Return the module and path of each manifest that has this name and fits the regex."""
        manifests: dict[tuple[Module, str], None] = {}  # an ordered set
        for text in self._texts_by_name.get(name, ()):
            if re.search(pattern, text):
                manifests |= dict.fromkeys(self._places_by_text[text])
        return list(manifests)

    @cached_property
    def _texts_by_name(self) -> dict[str, list[str]]:
        """Index the manifests' texts by their words. `read_manifests` has read them all."""
        texts = defaultdict(list)
        for text in self._places_by_text:
            for name in set(_NAME_OR_COMMENT.findall(text.lower())):
                texts[name].append(text)
        return texts

    def read(
        self, module: Module, path: str, *, only_if_sharing: bool = False
    ) -> ParsedManifest | ManifestWarning:
        """Return a parsed manifest, or a warning if it cannot be read.

        With `only_if_sharing`, a file that has no collector, export or query call is not parsed,
        and passes as empty.
        """
        if (module, path) in self._by_path:
            return self._by_path[module, path]
        result: ParsedManifest | ManifestWarning
        try:
            text = read_text(module.root / path)
            if "\0" in text:
                raise OSError("not UTF-8 text")
            if "\r" in text and _has_code_in_a_comment(text):
                raise OSError("its lines end in CR alone, which does not end a comment in Puppet")
            self._places_by_text[text].append((module, path))
            if only_if_sharing and not any(sign in text for sign in ("<|", "@@", QUERY_FUNCTION)):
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
    """Tell whether a comment runs on past a CR, which an editor shows as a line's end."""
    return any("\r" in line.partition("#")[2].rstrip() for line in text.split("\n"))


def _file_of(segments: list[str]) -> str:
    """Return the file in `manifests/` for the segments of a name after the module's."""
    return f"{'/'.join(segments) or 'init'}.pp"


def _with_main_manifests(modules: list[Module]) -> list[Module]:
    return [module for module in modules if not module.name and module.files]


class MainManifests:
    """The definitions and variables of an environment's main manifests, taken together."""

    def __init__(self, files: list[ParsedManifest]) -> None:
        self.files = files
        self.definitions: dict[str, Body] = {}
        self.top_variables: dict[str, list[Body]] = {}
        self.node_variables: set[str] = set()
        for parsed in files:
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
        self.main_modules = _with_main_manifests(own) or _with_main_manifests(shared)
        self.modules: dict[str, Module] = {}
        self.repositories: list[Module] = []  # the environment, and the code directory around it
        for module in dict.fromkeys(own + shared):
            if module.name:
                self.modules.setdefault(module.name, module)
            else:
                self.repositories.append(module)
        # Those that no other module of the same name hides.
        self.visible = {*self.modules.values(), *self.main_modules}
        self.definition = cache(self._definition)
        self.defaults = cache(self._defaults)

    @cached_property
    def puppetfiles(self) -> list[Puppetfile]:
        return [Puppetfile(repository.home) for repository in self.repositories]

    def installs(self, module: Module) -> bool:
        """Tell whether a Puppetfile of this environment installs the module."""
        return any(puppetfile.installs(module) for puppetfile in self.puppetfiles)

    @cached_property
    def hiera(self) -> HieraFiles | None:
        """Return the environment's own Hiera hierarchy, or None if it has no hiera.yaml."""
        for repository in self.repositories:
            if read_text_or_empty(repository.home / "hiera.yaml"):
                return HieraFiles(repository.home)
        return None

    def mentioning(self, name: str) -> Iterator[tuple[Module, str, ParsedManifest]]:
        """Yield the readable manifests of this environment that mention a name."""
        for module, path in self._deployment.search(name):
            if module in self.visible:
                parsed = self._deployment.read(module, path)
                if isinstance(parsed, ParsedManifest):
                    yield module, path, parsed

    def _defaults(self, type_: str) -> list[ResourceDefault]:
        """Return the resource defaults and overrides for a type, anywhere in the environment.

        A default reaches into whatever its class declares, so any of them may apply to an export.
        """
        defaults: list[ResourceDefault] = []
        for _, _, parsed in self.mentioning(type_.lower()):
            defaults += (default for default in parsed.defaults if default.type == type_)
        return defaults

    @cached_property
    def main_manifests(self) -> MainManifests:
        files = []
        for module in self.main_modules:
            files += [self._deployment.read(module, path) for path in module.files.values()]
        return MainManifests([file for file in files if isinstance(file, ParsedManifest)])

    def has(self, name: str) -> bool:
        """Tell whether the manifest of a class or define is here, readable or not."""
        module_name, *rest = name.split("::")
        module = self.modules.get(module_name)
        return bool(module and _file_of(rest) in module.files) or self.definition(name) is not None

    def is_unused_copy(self, name: str, module: Module, path: str) -> bool:
        """Tell whether Puppet finds a class or define elsewhere, and never looks for it at `path`.

        That is so of a backup, such as `ssh/manifests/server_old.pp` or all of `ssh.bak`.
        """
        is_looked_at = not module.name or (module, path) in self._files_to_try(name)
        return not is_looked_at and self.definition(name) is not None

    def _definition(self, name: str) -> Body | None:
        """Return the body of a class or define, or None. It is looked for where Puppet does."""
        for module, path in self._files_to_try(name):
            parsed = self._deployment.read(module, path)
            if isinstance(parsed, ParsedManifest) and name in parsed.definitions:
                return parsed.definitions[name]
        return self.main_manifests.definitions.get(name)

    def _files_to_try(self, name: str) -> Iterator[tuple[Module, str]]:
        """Yield the manifests that may define `a::b::c`: b/c.pp, b.pp and init.pp of module a."""
        module_name, *rest = name.split("::")
        module = self.modules.get(module_name)
        for length in range(len(rest), -1, -1):
            if module and (path := module.files.get(_file_of(rest[:length]))):
                yield module, path
