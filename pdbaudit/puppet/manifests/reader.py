"""Reading the folders given with --manifests."""

import copy
from collections.abc import Collection, Sequence
from pathlib import Path

from pdbaudit.common.errors import UsageError
from pdbaudit.puppet.manifests.autoloader import Deployment
from pdbaudit.puppet.manifests.inputs import Inputs
from pdbaudit.puppet.manifests.layout import Layout, ManifestWarning, Module
from pdbaudit.puppet.manifests.model import Collector, ExportDeclaration, parse_collector
from pdbaudit.puppet.manifests.outline import Outlines
from pdbaudit.puppet.manifests.syntax import Body, Container, ExportSyntax, Parameter
from pdbaudit.puppet.names import code_name


def read_manifests(folders: Sequence[Path | str]) -> "Manifests":
    modules: list[Module] = []
    warnings: list[ManifestWarning] = []
    for folder in dict.fromkeys(map(Path, folders)):
        try:
            problem = "is not a folder" if folder.exists() else "does not exist"
            layout = Layout(folder) if folder.is_dir() else None
        except OSError as error:
            raise UsageError(f"Cannot read --manifests {folder}: {error.strerror}.") from None
        if layout is None:
            raise UsageError(f"--manifests {folder} {problem}.")
        if not any(module.files for module in layout.modules):
            cause = f" ({layout.warnings[0].reason})" if layout.warnings else ""
            raise UsageError(
                f"--manifests {folder} holds no .pp file{cause}. Name a code directory, "
                "a control repository, a module path or a module."
            )
        modules += layout.modules
        warnings += dict.fromkeys(layout.warnings)
    return Manifests(Deployment(modules), warnings)


def no_manifests() -> "Manifests":
    """No code at all: a collector typed on the command line can still be resolved in it."""
    return Manifests(Deployment([]), [])


class Manifests:
    """Every collector and export in the folders, hidden ones included, in order of path."""

    def __init__(self, deployment: Deployment, warnings: list[ManifestWarning]) -> None:
        self._deployment = deployment
        self._inputs: dict[Collector, list[Inputs]] = {}
        self._declarations: dict[tuple[object, ...], ExportDeclaration | None] = {}
        self._outlines: dict[str | None, Outlines] = {}
        self.collectors: list[Collector] = []
        self.exports: list[ExportDeclaration] = []
        self.warnings = warnings
        self.files = sum(len(module.files) for module in deployment.modules)
        self.environments = sorted(
            {module.environment for module in deployment.modules if module.environment}
        )
        for module in deployment.modules:
            for path in module.files.values():
                parsed = deployment.read(module, path, only_marked=True)
                if isinstance(parsed, ManifestWarning):
                    self.warnings.append(parsed)
                    continue
                self.collectors += [
                    Collector.placed(c, path, module, deployment) for c in parsed.collectors
                ]
                self.exports += [_declaration(export, path, module) for export in parsed.exports]
        self.collectors.sort(key=lambda each: (each.path, each.line))
        self.exports.sort(key=lambda each: (each.path, each.line))

    def sees(self, collector: Collector, environment: str | None) -> bool:
        """Whether it is in this environment's code. One that is in no file is in every one."""
        return collector.module is None or self._deployment.autoloader(environment).sees(
            collector.module
        )

    def parse(self, text: str, container: Container, environment: str | None = None) -> Collector:
        """A collector that is in no file, as if it stood at the end of a container."""
        named = container.kind in ("class", "define")
        found = (
            self._deployment.autoloader(environment).definition(container.name) if named else None
        )
        return parse_collector(
            text, body=found[0] if found else Body(container), deployment=self._deployment
        )

    def changed(
        self, removed: Collection[Collector | ExportDeclaration], added: Sequence[Collector]
    ) -> "Manifests":
        changed = copy.copy(self)
        kept = [each for each in self.collectors if each not in removed]
        changed.collectors = sorted([*kept, *added], key=lambda each: (each.path, each.line))
        changed.exports = [each for each in self.exports if each not in removed]
        return changed

    def declaration(
        self, server_path: str | None, line: int | None, environment: str | None
    ) -> ExportDeclaration | None:
        """The declaration behind an export that PuppetDB stores with this file and line."""
        key = server_path, line, environment
        if key not in self._declarations:
            path = self.locate(server_path, environment) if server_path and line else None
            in_file = (each for each in self.exports if each.path == path)
            around = (each for each in in_file if each.first_line <= (line or 0) <= each.last_line)
            self._declarations[key] = next(around, None)
        return self._declarations[key]

    def parameters_of(self, environment: str | None, name: str) -> dict[str, Parameter] | None:
        """The parameters of a define, if its code is here."""
        found = self._deployment.autoloader(environment).definition(name.lower())
        return found[0].parameters if found else None

    def outlines(self, environment: str | None) -> Outlines:
        if environment not in self._outlines:
            self._outlines[environment] = Outlines(self._deployment.autoloader(environment))
        return self._outlines[environment]

    def defines(self, environment: str | None, name: str) -> bool:
        """Whether the manifest of a class or define is here, readable or not."""
        return self._deployment.autoloader(environment).has(code_name(name))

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

    def facts_used(self, collectors: Sequence[Collector] | None = None) -> set[str]:
        """The top-level facts that resolving these collectors, or any, may read."""
        chosen = self.collectors if collectors is None else collectors
        used = {name for each in chosen for needs in self._inputs_of(each) for name in needs.facts}
        if collectors is None:
            # A fix may ask a collector for what an export is tagged with.
            for export in self.exports:
                if export.tag:
                    used |= Inputs(
                        [export.tag.expression], self._deployment.autoloader(export.environment)
                    ).facts
        return used

    def classes_used(self, collector: Collector) -> set[str]:
        """The classes, in lower case, whose parameters resolving the collector may read."""
        return {name for needs in self._inputs_of(collector) for name in needs.classes}

    def _inputs_of(self, collector: Collector) -> list[Inputs]:
        if collector not in self._inputs:
            own = collector.environment
            autoloaders = map(
                self._deployment.autoloader, [own] if own else [None, *self.environments]
            )
            overrides = (each.expression for each in collector.overrides)
            start = [collector.syntax.query, *collector.syntax.conditions, *overrides]
            self._inputs[collector] = [Inputs(start, autoloader) for autoloader in autoloaders]
        return self._inputs[collector]


def _is_module(folder: list[str]) -> bool:
    """Whether the server's folder above `manifests` is a module, rather than an environment."""
    parent = folder[-2] if len(folder) > 1 else ""
    if parent == "environments":
        return False
    return "environments" in folder or parent.endswith("modules") or parent == "site"


def _declaration(export: ExportSyntax, path: str, module: Module) -> ExportDeclaration:
    return ExportDeclaration(
        type=export.type,
        path=path,
        line=export.line,
        first_line=export.first_line,
        last_line=export.last_line,
        environment=module.environment,
        container=export.container,
        conditions=export.conditions,
        tag=export.tag,
        attributes=export.attributes,
        module=module,
    )
