"""Reading the folders given with --manifests."""

import copy
from collections.abc import Collection, Sequence
from pathlib import Path

from pdbaudit.common.errors import UsageError
from pdbaudit.puppet.manifests.code import Code, View
from pdbaudit.puppet.manifests.layout import Layout, ManifestWarning, Unit
from pdbaudit.puppet.manifests.model import Collector, ExportDeclaration, parse_collector
from pdbaudit.puppet.manifests.needs import Needs
from pdbaudit.puppet.manifests.syntax import Block, Container, Export, Parameter


def read_manifests(folders: Sequence[Path | str]) -> "Manifests":
    units: list[Unit] = []
    warnings: list[ManifestWarning] = []
    for folder in dict.fromkeys(map(Path, folders)):
        try:
            problem = "is not a folder" if folder.exists() else "does not exist"
            layout = Layout(folder) if folder.is_dir() else None
        except OSError as error:
            raise UsageError(f"Cannot read --manifests {folder}: {error.strerror}.") from None
        if layout is None:
            raise UsageError(f"--manifests {folder} {problem}.")
        if not any(unit.files for unit in layout.units):
            cause = f" ({layout.warnings[0].reason})" if layout.warnings else ""
            raise UsageError(
                f"--manifests {folder} holds no .pp file{cause}. Name a code directory, "
                "a control repository, a module path or a module."
            )
        units += layout.units
        warnings += dict.fromkeys(layout.warnings)
    return Manifests(Code(units), warnings)


def no_manifests() -> "Manifests":
    """No code at all: a collector typed on the command line can still be resolved in it."""
    return Manifests(Code([]), [])


class Manifests:
    """Every collector and export in the folders, hidden ones included, in order of path."""

    def __init__(self, code: Code, warnings: list[ManifestWarning]) -> None:
        self._code = code
        self._needs: dict[Collector, list[Needs]] = {}
        self._declarations: dict[tuple[object, ...], ExportDeclaration | None] = {}
        self.collectors: list[Collector] = []
        self.exports: list[ExportDeclaration] = []
        self.warnings = warnings
        self.files = sum(len(unit.files) for unit in code.units)
        self.environments = sorted({unit.environment for unit in code.units if unit.environment})
        for unit in code.units:
            for path in unit.files.values():
                parsed = code.read(unit, path, only_marked=True)
                if isinstance(parsed, ManifestWarning):
                    self.warnings.append(parsed)
                    continue
                self.collectors += [
                    Collector.placed(c, path, unit, code) for c in parsed.collectors
                ]
                self.exports += [_declaration(export, path, unit) for export in parsed.exports]
        self.collectors.sort(key=lambda each: (each.path, each.line))
        self.exports.sort(key=lambda each: (each.path, each.line))

    def sees(self, collector: Collector, environment: str | None) -> bool:
        """Whether it is in this environment's code. One that is in no file is in every one."""
        return collector.unit is None or self._code.view(environment).sees(collector.unit)

    def parse(self, text: str, container: Container, environment: str | None = None) -> Collector:
        """A collector that is in no file, as if it stood at the end of a container."""
        named = container.kind in ("class", "define")
        found = self._code.view(environment).definition(container.name) if named else None
        return parse_collector(text, block=found[0] if found else Block(container), code=self._code)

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
        found = self._code.view(environment).definition(name.lower())
        return found[0].parameters if found else None

    def view(self, environment: str | None) -> View:
        return self._code.view(environment)

    def defines(self, environment: str | None, name: str) -> bool:
        """Whether the code of a class or define is here, readable or not."""
        view, name = self._code.view(environment), name.removeprefix("::").lower()
        own_file = f"{'/'.join(name.split('::')[1:]) or 'init'}.pp"
        unit = view.modules.get(name.partition("::")[0])
        return bool(unit and own_file in unit.files) or view.definition(name) is not None

    def has_main_manifest(self, environment: str | None) -> bool:
        """Whether node blocks and top-scope code are here for this environment."""
        return bool(self._code.view(environment).main)

    def locate(self, server_path: str, environment: str | None) -> str | None:
        """The path here of a manifest that PuppetDB names by its path on the server."""
        view = self._code.view(environment)
        parts = server_path.replace("\\", "/").split("/")
        cuts = [index for index in range(1, len(parts)) if parts[index] == "manifests"]
        for cut in cuts:
            unit = view.modules.get(parts[cut - 1].rpartition("-")[2])
            if unit and (path := unit.files.get("/".join(parts[cut + 1 :]))):
                return path
        if cuts and _is_module(parts[: cuts[-1]]):
            return None
        for start in range(len(parts)):
            for unit in view.main:
                if path := unit.files.get("/".join(parts[start:])):
                    return path
        return None

    def facts_used(self, collectors: Sequence[Collector] | None = None) -> set[str]:
        """The top-level facts that resolving these collectors, or any, may read."""
        chosen = self.collectors if collectors is None else collectors
        used = {name for each in chosen for needs in self._needs_of(each) for name in needs.facts}
        if collectors is None:
            # A fix may ask a collector for what an export is tagged with.
            for export in self.exports:
                if export.tag:
                    used |= Needs(
                        [export.tag.expression], self._code.view(export.environment)
                    ).facts
        return used

    def classes_used(self, collector: Collector) -> set[str]:
        """The classes, in lower case, whose parameters resolving the collector may read."""
        return {name for needs in self._needs_of(collector) for name in needs.classes}

    def _needs_of(self, collector: Collector) -> list[Needs]:
        if collector not in self._needs:
            own = collector.environment
            views = map(self._code.view, [own] if own else [None, *self.environments])
            overrides = (each.expression for each in collector.overrides)
            start = [collector.syntax.query, *collector.syntax.conditions, *overrides]
            self._needs[collector] = [Needs(start, view) for view in views]
        return self._needs[collector]


def _is_module(folder: list[str]) -> bool:
    """Whether the server's folder above `manifests` is a module, rather than an environment."""
    parent = folder[-2] if len(folder) > 1 else ""
    if parent == "environments":
        return False
    return "environments" in folder or parent.endswith("modules") or parent == "site"


def _declaration(export: Export, path: str, unit: Unit) -> ExportDeclaration:
    return ExportDeclaration(
        type=export.type,
        path=path,
        line=export.line,
        first_line=export.first_line,
        last_line=export.last_line,
        environment=unit.environment,
        container=export.container,
        conditions=export.conditions,
        tag=export.tag,
        attributes=export.attributes,
        unit=unit,
    )
