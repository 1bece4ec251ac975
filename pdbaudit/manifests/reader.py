"""Reads the folders given with --manifests, and answers questions about the code in them.

`read_manifests` returns a `Manifests`: the list of all collectors, exports and `puppetdb_query`
calls, and the way in to the rest of this package.
"""

import re
from collections.abc import Collection, Iterator, Sequence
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
from pdbaudit.manifests.collectors import (
    Collector,
    ExportDeclaration,
    find_automatic_tags,
    parse_collector,
    why_broad,
)
from pdbaudit.manifests.defines import Define
from pdbaudit.manifests.evaluation import Evaluation, Scope
from pdbaudit.manifests.inputs import ExpressionInputs, TitleTemplate
from pdbaudit.manifests.layout import Layout, ManifestWarning, Module
from pdbaudit.manifests.outline import Outlines
from pdbaudit.manifests.references import References
from pdbaudit.manifests.syntax import Body, Container, Declaration, Parameter
from pdbaudit.manifests.unseen_queries import (
    SourceFile,
    UnseenQuery,
    find_unseen_queries,
    read_source_files,
)
from pdbaudit.puppet.resources import autoloaded_name, code_name, strings


def read_manifests(
    folders: Sequence[Path | str] | Path | str, flag: str = "--manifests"
) -> "Manifests":
    """Read the manifests in these folders. A UsageError names the `flag` that gave them."""
    modules: list[Module] = []
    without_manifests: list[Module] = []
    warnings: list[ManifestWarning] = []
    for folder in dict.fromkeys(Path(path) for path in as_paths(folders, "manifests")):
        layout = _read_layout(folder, flag)
        modules += layout.modules
        without_manifests += layout.modules_without_manifests
        warnings += dict.fromkeys(layout.warnings)

    deployment = Deployment(modules)
    collectors, exports, query_calls = [], [], []
    for module in modules:
        for path in module.files.values():
            parsed = deployment.read(module, path, only_if_sharing=True)
            if isinstance(parsed, ManifestWarning):
                warnings.append(parsed)
                continue
            for collector in parsed.collectors:
                collectors.append(Collector(path, module, deployment, **vars(collector)))
            for export in parsed.exports:
                exports.append(ExportDeclaration(path, module, **vars(export)))
            for call in parsed.query_calls:
                query_calls.append(Collector(path, module, deployment, **vars(call)))
    return Manifests(deployment, collectors, exports, query_calls, warnings, without_manifests)


def no_manifests() -> "Manifests":
    """Return an empty Manifests, in which a typed collector can still be resolved."""
    return read_manifests([])


def _read_layout(folder: Path, flag: str) -> Layout:
    """Find the modules in a folder, or raise UsageError if it is no folder of manifests."""
    try:
        if not S_ISDIR(folder.stat().st_mode):
            raise UsageError(f"{flag} {folder} is not a folder.")
        layout = Layout(folder)
    except (FileNotFoundError, ValueError):
        raise UsageError(f"{flag} {folder} does not exist.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {flag} {folder}: {error.strerror}.") from None
    note_code_folder(folder)
    if not any(module.files for module in layout.modules):
        cause = f" ({layout.warnings[0].reason})" if layout.warnings else ""
        raise UsageError(
            f"{flag} {folder} holds no .pp file{cause}. Name a code directory, "
            "a control repository, a module path or a module."
        )
    return layout


@dataclass(eq=False, repr=False)
class Manifests:
    """The Puppet code in the --manifests folders.

    `collectors` and `exports` are in order of file and line, and include those in modules that
    another module of the same name hides. An `environment` of None means the code that is in no
    particular environment.
    """

    _deployment: Deployment
    collectors: list[Collector]
    exports: list[ExportDeclaration]
    query_calls: list[Collector]  # the calls of puppetdb_query
    warnings: list[ManifestWarning]
    _modules_without_manifests: list[Module]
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
        exports: dict[tuple[str | None, int], ExportDeclaration] = {}
        for export in self.exports:
            for line in range(export.first_line, export.last_line + 1):
                exports.setdefault((export.path, line), export)
        return exports

    @cached_property
    def references(self) -> References:
        return References(self._deployment)

    @cached_property
    def _automatic_tags(self) -> dict[str, set[str]]:
        return find_automatic_tags(self.exports)

    def breadth(self, collector: Collector) -> str:
        """Return why a collector is broad, judged by the manifests alone, or "" if it is not."""
        return why_broad(collector, self._automatic_tags.get(collector.type, set()))

    @cached_property
    def queried_names(self) -> set[str]:
        """Return every word in the `puppetdb_query` calls: the types and facts they may ask for."""
        words: set[str] = set()
        for call in self.query_calls:
            words |= call.inputs.words
        return words

    @cached_property
    def source_files(self) -> list[SourceFile]:
        """Return the text of every manifest, function, template and file of Hiera data."""
        return read_source_files([*self._deployment.modules, *self._modules_without_manifests])

    @cached_property
    def unseen_queries(self) -> list[UnseenQuery]:
        """Return the lines that send a query, other than `query_calls`, by file and line."""
        return find_unseen_queries(self.source_files, self.query_calls)

    def sees(self, collector: Collector, environment: str | None) -> bool:
        """Tell whether Puppet would load this collector's code in an environment."""
        module, container = collector.module, collector.container
        if module is None:
            return True  # It was typed on the command line, or the compiler reported it.
        autoloader = self.autoloader(environment)
        if module not in autoloader.visible:
            return False
        if not container.is_class_or_define:
            return True
        return not autoloader.is_unused_copy(container.name, module, collector.path)

    def parse(self, text: str, container: Container, environment: str | None = None) -> Collector:
        """Parse a collector that is in no file, as if it stood at the end of a container."""
        body = Body(container)
        if container.is_class_or_define:
            body = self.autoloader(environment).definition(container.name) or body
        return parse_collector(text, body=body, deployment=self._deployment)

    def changed(
        self, removed: Collection[Collector | ExportDeclaration], added: Sequence[Collector]
    ) -> "Manifests":
        """Return a copy without the `removed` statements, and with the `added` collectors."""
        gone = set(removed)
        collectors = [code for code in self.collectors if code not in gone]
        exports = [code for code in self.exports if code not in gone]
        return replace(self, collectors=[*collectors, *added], exports=exports)

    def declaration(
        self, server_path: str | None, line: int | None, environment: str | None
    ) -> ExportDeclaration | None:
        """Return the statement behind an export that PuppetDB stores with this file and line."""
        if not server_path or not line:
            return None
        return self._exports_by_line.get((self.locate(server_path, environment), line))

    def parameters_of(self, environment: str | None, name: str) -> dict[str, Parameter] | None:
        """Return the parameters of a class or define, or None if its manifest is not here."""
        body = self.autoloader(environment).definition(name.lower())
        return body.parameters if body else None

    def define(self, environment: str | None, type_: str) -> Define | None:
        return Define.find(self.autoloader(environment), type_) if self.files else None

    def reads_its_tag(self, define: str) -> bool:
        """Tell whether a define uses `$tag`, so that one more tag may change what it declares."""
        using = rf"(?ms)^\s*define\s+{re.escape(define.lower())}[\s({{].*^[^#\n]*\$\{{?tag\b"
        return bool(self._deployment.search(define.lower(), using))

    def may_declare(self, type_: str, *, only_virtual: bool) -> bool:
        """Tell whether a manifest seems to declare a virtual, or any unexported, such resource."""
        name = re.escape(type_.lower())
        prefix = "@" if only_virtual else "@?"
        declaring = rf"""(?<![@\w:$]){prefix}(::)?{name}\s*\{{|\(\s*['"]?{prefix}{name}['"]?\s*,"""
        return bool(self._deployment.search(type_.lower(), declaring))

    def tagged_declarations(self, type_: str) -> Iterator[tuple[Module, str, Body, Declaration]]:
        """Yield the module, path, class and statement that declare a type with a tag and no `@`."""
        declaring = rf"(?s)(?<![@\w:]){re.escape(type_.lower())}\s*\{{.*\btag\s*=>"
        for module, path in self._deployment.search(type_.lower(), declaring):
            parsed = self._deployment.read(module, path)
            if isinstance(parsed, ManifestWarning):
                continue
            for body in parsed.definitions.values():
                for declaration in body.declarations if body.container.kind == "class" else ():
                    is_tagged = any(item.name == "tag" for item in declaration.attributes)
                    is_single = declaration.always and len(declaration.titles) == 1
                    if declaration.type == type_ and is_tagged and is_single:
                        yield module, path, body, declaration

    def untagged_titles(self, environment: str | None, inside: str, define: str) -> list[str]:
        """Return the constant titles with which the code `inside` declares `define` untagged."""
        autoloader, titles = self.autoloader(environment), []
        if (body := autoloader.definition(inside)) is None:
            return []
        evaluation = Evaluation(Scope(), autoloader, body, "")
        for declaration in body.declarations:
            is_tagged = any(item.name in ("tag", "*") for item in declaration.attributes)
            if (declaration.type or "").lower() == define and not is_tagged:
                titles += strings([evaluation.value(title) for title in declaration.titles])
        return titles

    def title_template(
        self, server_path: str | None, line: int | None, environment: str | None
    ) -> TitleTemplate | None:
        """Return how the title of the export at this file and line is written, if known."""
        declaration = self.declaration(server_path, line, environment)
        if declaration is None or declaration.title is None:
            return None
        return TitleTemplate(declaration.title, self.autoloader(environment))

    def outlines(self, environment: str | None) -> Outlines:
        if environment not in self._outlines:
            self._outlines[environment] = Outlines(self.autoloader(environment))
        return self._outlines[environment]

    def defines(self, environment: str | None, name: str) -> bool:
        """Tell whether the manifest of a class or define is here, readable or not."""
        return self.autoloader(environment).has(code_name(name))

    def shows(self, environment: str | None, name: str) -> bool:
        """Tell whether the code of a class, a define, a node block or top scope is here."""
        if name == "main" or name.startswith("node "):
            return self.has_main_manifest(environment)
        return bool(name) and self.defines(environment, name)

    def autoloader(self, environment: str | None) -> Autoloader:
        return self._deployment.autoloader(environment)

    def has_main_manifest(self, environment: str | None) -> bool:
        """Tell whether node blocks and top-scope code are here for this environment."""
        return bool(self.autoloader(environment).main_modules)

    def locate(self, server_path: str, environment: str | None) -> str | None:
        """Return the path here of a manifest that PuppetDB names by its path on the server."""
        autoloader = self.autoloader(environment)
        parts = server_path.replace("\\", "/").split("/")
        # Try each `manifests` in the path as that of a module.
        cuts = [index for index in range(1, len(parts)) if parts[index] == "manifests"]
        for cut in cuts:
            module = autoloader.modules.get(parts[cut - 1].rpartition("-")[2])
            inside = "/".join(parts[cut + 1 :])
            if module and inside in module.files:
                return module.files[inside]
        if cuts and _is_module(parts[: cuts[-1]]):
            return None
        # Otherwise it is a main manifest: take the one that shares the longest end of the path.
        for start in range(len(parts)):
            for module in autoloader.main_modules:
                if path := module.files.get("/".join(parts[start:])):
                    return path
        return None

    def is_installed(self, path: str, environment: str | None) -> bool:
        """Tell whether a Puppetfile installs the manifest at a path. If not, the site owns it."""
        modules = self._deployment.modules_by_path.get(path)
        if not modules:
            return False
        visible = self.autoloader(environment).visible
        module = next((module for module in modules if module in visible), modules[0])
        return self.autoloader(module.environment or environment).installs(module)

    def names_of(self, real_paths: Collection[Path]) -> dict[Path, Path]:
        """Map each manifest that is, or links to, one of these files to that file."""
        real_by_path = {}
        for module in self._deployment.modules:
            root = module.root.resolve()
            for path in module.files.values():
                real_path = (root / path).resolve()
                if real_path in real_paths:
                    real_by_path[root / path] = real_path
        return real_by_path

    def uninstalled_modules(self) -> list[str]:
        """Return the modules that a Puppetfile names, and that the folders lack."""
        absent: set[str] = set()
        for environment in self._deployment.by_environment:
            autoloader = self.autoloader(environment)
            module_paths = {module.home.parent for module in autoloader.modules.values()}
            for puppetfile in autoloader.puppetfiles:
                absent.update(set(puppetfile.uninstalled(module_paths)) - autoloader.modules.keys())
        return sorted(absent)

    def code_name_of(self, warning: ManifestWarning) -> str:
        """Return the class or define of an unreadable file; "" for a folder or main manifest."""
        for module in self._deployment.modules_by_path.get(warning.path, ()):
            inside = warning.path.removeprefix(f"{module.folder}manifests/").removesuffix(".pp")
            if module.name:
                return autoloaded_name(module.name, inside)
        return ""

    def unreadable_in(
        self, environments: Collection[str | None], code_names: Collection[str]
    ) -> list[ManifestWarning]:
        """Return the warnings about code that nodes in these environments may load.

        `code_names` are the classes and defines that those nodes have.
        """
        warnings = []
        for warning in self.warnings:
            name = self.code_name_of(warning)
            above = [m for m in self._deployment.modules if warning.path.startswith(m.folder)]
            nearest = max(above, key=lambda module: len(module.folder), default=None)
            if nearest and nearest.environment not in (None, *environments):
                continue
            if not name or name in code_names:
                warnings.append(warning)
        return warnings

    def facts_used(self, collectors: Sequence[Collector] | None = None) -> set[str]:
        """Return the top-level facts that these collectors may read.

        By default, return those of all collectors, and those in the titles and tags of the exports.
        """
        chosen = self.collectors if collectors is None else collectors
        used: set[str] = set()
        for collector in chosen:
            used |= collector.inputs.facts
        if collectors is not None:
            return used
        # A fix may ask a collector for what an export is tagged with.
        for export in self.exports:
            if export.tag:
                autoloader = self.autoloader(export.environment)
                used |= ExpressionInputs([export.tag.expression], [autoloader]).facts
            if export.title:
                used |= TitleTemplate(export.title, self.autoloader(export.environment)).facts
        return used

    def classes_used(self, collector: Collector) -> set[str]:
        """Return the lower-case classes whose parameters resolving the collector may read."""
        return set(collector.inputs.classes)


def _is_module(folder: list[str]) -> bool:
    """Tell whether the server's folder above `manifests` is a module, not an environment."""
    parent = folder[-2] if len(folder) > 1 else ""
    if parent == "environments":
        return False
    return "environments" in folder or parent.endswith("modules") or parent == "site"
