"""Reading the folders given with --manifests."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from stat import S_ISDIR

from pdbaudit.common.arguments import as_paths
from pdbaudit.common.errors import UsageError
from pdbaudit.common.files import note_code_folder
from pdbaudit.common.grouping import grouped
from pdbaudit.manifests.autoloader import Autoloader, Deployment
from pdbaudit.manifests.defines import Define
from pdbaudit.manifests.evaluation import Evaluation, Scope
from pdbaudit.manifests.inputs import Inputs
from pdbaudit.manifests.layout import Layout, ManifestWarning, Module
from pdbaudit.manifests.model import (
    Collector,
    ExportDeclaration,
    automatic_tags,
    parse_collector,
)
from pdbaudit.manifests.outline import Outlines
from pdbaudit.manifests.references import References
from pdbaudit.manifests.syntax import Body, Container, Parameter
from pdbaudit.manifests.titles import TitleTemplate
from pdbaudit.puppet.names import code_name
from pdbaudit.puppet.resources import strings


def read_manifests(
    folders: Sequence[Path | str] | Path | str, flag: str = "--manifests"
) -> "Manifests":
    """An error names the `flag` that gave the folders."""
    modules: list[Module] = []
    warnings: list[ManifestWarning] = []
    for folder in dict.fromkeys(map(Path, as_paths(folders, "manifests"))):
        try:
            layout = Layout(folder) if S_ISDIR(folder.stat().st_mode) else None
        except (FileNotFoundError, ValueError):
            raise UsageError(f"{flag} {folder} does not exist.") from None
        except OSError as error:
            raise UsageError(f"Cannot read {flag} {folder}: {error.strerror}.") from None
        if layout is None:
            raise UsageError(f"{flag} {folder} is not a folder.")
        note_code_folder(folder)
        if not any(module.files for module in layout.modules):
            cause = f" ({layout.warnings[0].reason})" if layout.warnings else ""
            raise UsageError(
                f"{flag} {folder} holds no .pp file{cause}. Name a code directory, "
                "a control repository, a module path or a module."
            )
        modules += layout.modules
        warnings += dict.fromkeys(layout.warnings)
    return _read(Deployment(modules), warnings)


def no_manifests() -> "Manifests":
    """None at all: a collector typed on the command line can still be resolved in them."""
    return read_manifests([])


def _read(deployment: Deployment, warnings: list[ManifestWarning]) -> "Manifests":
    collectors, exports, readers = [], [], []
    for module in deployment.modules:
        for path in module.files.values():
            parsed = deployment.read(module, path, only_marked=True)
            if isinstance(parsed, ManifestWarning):
                warnings.append(parsed)
                continue
            for collector in parsed.collectors:
                collectors.append(Collector(path, module, deployment, **vars(collector)))
            for export in parsed.exports:
                exports.append(ExportDeclaration(path, module, **vars(export)))
            for reader in parsed.readers:
                readers.append(Collector(path, module, deployment, **vars(reader)))
    return Manifests(deployment, collectors, exports, readers, warnings)


@dataclass(eq=False, repr=False)
class Manifests:
    """Every collector and export in the folders, hidden ones included, in order of place."""

    _deployment: Deployment
    collectors: list[Collector]
    exports: list[ExportDeclaration]
    readers: list[Collector]  # the calls of puppetdb_query
    warnings: list[ManifestWarning]
    _outlines: dict[str | None, Outlines] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.collectors.sort(key=attrgetter("path", "line"))
        self.exports.sort(key=attrgetter("path", "first_line"))
        self._by_type = grouped(self.collectors, attrgetter("type", "exported"))
        self.files = self._deployment.files
        self.environments = self._deployment.environments
        self.names = self._deployment.names  # of the modules, and "" if there are main manifests

    def collectors_of(self, type: str, *, exported: bool = True) -> Sequence[Collector]:
        return self._by_type.get((type, exported), ())

    @cached_property
    def _exports_by_line(self) -> dict[tuple[str | None, int], ExportDeclaration]:
        found: dict[tuple[str | None, int], ExportDeclaration] = {}
        for export in self.exports:
            for line in range(export.first_line, export.last_line + 1):
                found.setdefault((export.path, line), export)
        return found

    @cached_property
    def references(self) -> References:
        return References(self._deployment)

    @cached_property
    def automatic_tags(self) -> dict[str, set[str]]:
        return automatic_tags(self.exports)

    @cached_property
    def queried_names(self) -> set[str]:
        """Every word in the readers' queries: what is read so that they can be answered."""
        return set().union(*(reader.inputs.words for reader in self.readers))

    def sees(self, collector: Collector, environment: str | None) -> bool:
        """Whether it is in this environment. One that is in no file is in every one."""
        module = collector.module
        return module is None or module in self._deployment.autoloader(environment).seen

    def parse(self, text: str, container: Container, environment: str | None = None) -> Collector:
        """A collector that is in no file, as if it stood at the end of a container."""
        body = Body(container)
        if container.kind in ("class", "define"):
            body = self._deployment.autoloader(environment).definition(container.name) or body
        return parse_collector(text, body=body, deployment=self._deployment)

    def changed(
        self, removed: Collection[Collector | ExportDeclaration], added: Sequence[Collector]
    ) -> "Manifests":
        gone = set(removed)
        collectors = [each for each in self.collectors if each not in gone]
        exports = [each for each in self.exports if each not in gone]
        return replace(self, collectors=[*collectors, *added], exports=exports)

    def declaration(
        self, server_path: str | None, line: int | None, environment: str | None
    ) -> ExportDeclaration | None:
        """The declaration behind an export that PuppetDB stores with this file and line."""
        if not server_path or not line:
            return None
        return self._exports_by_line.get((self.locate(server_path, environment), line))

    def parameters_of(self, environment: str | None, name: str) -> dict[str, Parameter] | None:
        """The parameters of a define, if its manifest is here."""
        found = self._deployment.autoloader(environment).definition(name.lower())
        return found.parameters if found else None

    def define(self, environment: str | None, type_: str) -> Define | None:
        return Define.find(self.autoloader(environment), type_) if self.files else None

    def reads_its_tag(self, define: str) -> bool:
        """Whether a define uses `$tag`, so that one more tag may change what it declares."""
        using = rf"(?ms)^\s*define\s+{re.escape(define.lower())}[\s({{].*^[^#\n]*\$\{{?tag\b"
        return bool(self._deployment.holding(define.lower(), using))

    def untagged_titles(self, environment: str | None, inside: str, define: str) -> list[str]:
        """The constant titles with which a class or define declares another, giving no `tag`."""
        autoloader, titles = self.autoloader(environment), []
        if (body := autoloader.definition(inside)) is None:
            return []
        evaluation = Evaluation(Scope(), autoloader, body, "")
        for declaration in body.declarations:
            is_tagged = any(each.name in ("tag", "*") for each in declaration.attributes)
            if (declaration.type or "").lower() == define and not is_tagged:
                titles += strings([evaluation.value(title) for title in declaration.titles])
        return titles

    def title_template(
        self, server_path: str | None, line: int | None, environment: str | None
    ) -> TitleTemplate | None:
        """How the title of an export that PuppetDB stores with this file and line is written."""
        declaration = self.declaration(server_path, line, environment)
        if declaration is None or declaration.title is None:
            return None
        return TitleTemplate(declaration.title, self.autoloader(environment))

    def outlines(self, environment: str | None) -> Outlines:
        if environment not in self._outlines:
            self._outlines[environment] = Outlines(self._deployment.autoloader(environment))
        return self._outlines[environment]

    def defines(self, environment: str | None, name: str) -> bool:
        """Whether the manifest of a class or define is here, readable or not."""
        return self._deployment.autoloader(environment).has(code_name(name))

    def shows(self, environment: str | None, name: str) -> bool:
        """Tell whether the code of a class, a define, a node block or top scope is here."""
        if name == "main" or name.startswith("node "):
            return self.has_main_manifest(environment)
        return bool(name) and self.defines(environment, name)

    def autoloader(self, environment: str | None) -> Autoloader:
        return self._deployment.autoloader(environment)

    def has_main_manifest(self, environment: str | None) -> bool:
        """Whether node blocks and top-scope code are here for this environment."""
        return bool(self._deployment.autoloader(environment).main)

    def locate(self, server_path: str, environment: str | None) -> str | None:
        """The path here of a manifest that PuppetDB names by its path on the server."""
        autoloader = self._deployment.autoloader(environment)
        parts = server_path.replace("\\", "/").split("/")
        cuts = [index for index in range(1, len(parts)) if parts[index] == "manifests"]
        for cut in cuts:
            module = autoloader.modules.get(parts[cut - 1].rpartition("-")[2])
            if module and (path := module.files.get("/".join(parts[cut + 1 :]))):
                return path
        if cuts and _is_module(parts[: cuts[-1]]):
            return None
        for start in range(len(parts)):
            for module in autoloader.main:
                if path := module.files.get("/".join(parts[start:])):
                    return path
        return None

    def is_installed(self, path: str, environment: str | None) -> bool:
        """Whether a Puppetfile installs the manifest at this path. If not, the site owns it."""
        holders = self._deployment.modules_by_path.get(path)
        if not holders:
            return False
        seen = self._deployment.autoloader(environment).seen
        module = next((each for each in holders if each in seen), holders[0])
        puppetfiles = self._deployment.autoloader(module.environment or environment).puppetfiles
        return any(puppetfile.installs(module) for puppetfile in puppetfiles)

    def names_of(self, real_paths: Collection[Path]) -> dict[Path, Path]:
        """Each path by which the folders reach one of these files, with that file."""
        found = {}
        for module in self._deployment.modules:
            for path in map(module.root.resolve().joinpath, module.files.values()):
                if (real := path.resolve()) in real_paths:
                    found[path] = real
        return found

    def uninstalled_modules(self) -> list[str]:
        """Those that a Puppetfile names, and the folders lack."""
        absent: set[str] = set()
        for autoloader in map(self.autoloader, self._deployment.by_environment):
            module_paths = {module.home.parent for module in autoloader.modules.values()}
            for puppetfile in autoloader.puppetfiles:
                absent.update(set(puppetfile.uninstalled(module_paths)) - autoloader.modules.keys())
        return sorted(absent)

    def code_name_of(self, warning: ManifestWarning) -> str:
        """The class or define in an unreadable file; nothing for a folder or a main manifest."""
        for module in self._deployment.modules_by_path.get(warning.path, ()):
            inside = warning.path.removeprefix(f"{module.folder}manifests/").removesuffix(".pp")
            if module.name:
                return f"{module.name}/{inside}".removesuffix("/init").replace("/", "::")
        return ""

    def unreadable_in(
        self, environments: Collection[str | None], code_names: Collection[str]
    ) -> list[ManifestWarning]:
        """The warnings about what nodes in these environments, running this code, may load."""
        found = []
        for warning in self.warnings:
            name = self.code_name_of(warning)
            above = [m for m in self._deployment.modules if warning.path.startswith(m.folder)]
            nearest = max(above, key=lambda module: len(module.folder), default=None)
            if nearest and nearest.environment not in (None, *environments):
                continue
            if not name or name in code_names:
                found.append(warning)
        return found

    def facts_used(self, collectors: Sequence[Collector] | None = None) -> set[str]:
        """The top-level facts that these collectors may read; or any, and the exports' titles."""
        chosen = self.collectors if collectors is None else collectors
        used: set[str] = set()
        for collector in chosen:
            used |= collector.inputs.facts
        if collectors is not None:
            return used
        # A fix may ask a collector for what an export is tagged with.
        for export in self.exports:
            if export.tag:
                autoloader = self._deployment.autoloader(export.environment)
                used |= Inputs([export.tag.expression], [autoloader]).facts
            if export.title:
                used |= TitleTemplate(export.title, self.autoloader(export.environment)).facts
        return used

    def classes_used(self, collector: Collector) -> set[str]:
        """The classes, in lower case, whose parameters resolving the collector may read."""
        return set(collector.inputs.classes)


def _is_module(folder: list[str]) -> bool:
    """Whether the server's folder above `manifests` is a module, rather than an environment."""
    parent = folder[-2] if len(folder) > 1 else ""
    if parent == "environments":
        return False
    return "environments" in folder or parent.endswith("modules") or parent == "site"
