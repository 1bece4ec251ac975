"""Finds the line at which a value in a query is written, by searching the text near the call.

The value may stand in the call, in a heredoc above it, where the class or define is declared, in a
Hiera file, or in a function that the query goes through. The search goes in that order.
"""

import re
from functools import cache, cached_property

from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.call_chains import CallChains, variables_of
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.locations import Location
from pdbaudit.fleet.queries import QueryRun
from pdbaudit.manifests.unseen_queries import SourceFile
from pdbaudit.puppet.resources import capitalised

_HIERA_KEY = re.compile(r"""^['"]?([\w:]+)['"]?:(?!\S)""", re.MULTILINE)


class WrittenValues:
    """Searches the code and the data that a node's query is made from."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._chains = CallChains(fleet)
        self._in_data = cache(self._find_in_data)

    def code_of(self, run: QueryRun) -> str:
        """Return the strings that a call's query is made of, or else the code of its files."""
        return run.call.inputs.literal_text if run.call else self._code_of_files(run)

    def _code_of_files(self, run: QueryRun) -> str:
        places = (run.collected_at.location, *run.wrappers)
        files = [self._file(place, run.node) for place in places if place]
        return "\n".join(file.code for file in files if file)

    def is_tested_for_empty(self, run: QueryRun) -> bool:
        """Return whether the answer goes into a variable, and the code asks if that is `empty`."""
        at = run.collected_at.location
        file = self._file(at, run.node) if at else None
        if not (file and at and at.line):
            return False
        start, end = file.statement_at(at.line)
        assigned = re.match(r"\s*(\$\w+)\s*=", file.code[start:end])
        variable = re.escape(assigned[1]) if assigned else ""
        test = rf"{variable}\.empty\b|\bempty\(\s*{variable}\s*\)"
        return bool(assigned and re.search(test, file.code[end:]))

    def find(self, run: QueryRun, value: str) -> Location:
        """Return where a value of a query is written, or else the query's own place."""
        # The value must stand whole, as in `'web'`, `[web]`, `=> web,`, `key: web` or `- web`.
        before, after = r"""(?:['"\[]|[:>,-] +|parameters\.)""", r"""(?=\\?['"\],]| *$| [=~])"""
        places, code_names = self._call_and_callers(run)
        spellings = [re.escape(value)] if value else []
        if value and value == capitalised(value):
            # puppetdbquery and some wrappers add the capitals.
            spellings.append(f"(?i:{re.escape(value)})")
        for spelling in spellings:
            pattern = re.compile(f"{before}(?:::)?{spelling}{after}", re.MULTILINE)
            if found := (
                self._find_near(places, run.node, pattern)
                or self._find_in_hiera(run, code_names, pattern)
                or self._find_near(list(run.wrappers), run.node, pattern)
            ):
                return found
        return places[0]

    def _call_and_callers(self, run: QueryRun) -> tuple[list[Location], list[str]]:
        """Return where the call and each declaration that leads to it stand, and in which code."""
        at, node = run.collected_at, run.node
        assert at.location
        places, code_names = [at.location], [at.code_name]
        title = at.container.title if at.container else ""
        instance = self._chains.instance(node, at.code_name, title)
        if instance is None and at.container and at.container.type not in ("Class", "Node"):
            # The stored catalog may be older than the code that was compiled.
            for caller in self._chains.callers(node.environment).of(at.code_name):
                line = caller.declaration.line
                places.append(Location(caller.file, line, node.environment, caller.installed))
        while instance and instance.file and self._fleet.locate(instance, node) not in places:
            places.append(self._fleet.locate(instance, node))
            declarations = self._chains.declarations(node, instance)
            code_names += [declared.caller.body.container.name for declared in declarations]
            instance = self._chains.outer(node, declarations[0]) if declarations else None
        return places, code_names

    def _find_near(
        self, places: list[Location], node: Node, pattern: re.Pattern[str]
    ) -> Location | None:
        """Try each place in turn: its statement first, then the lines above it in its class."""
        for place in places:
            file = self._file(place, node)
            if file is None or not place.line:
                continue
            start, end = file.statement_at(place.line)
            definition_start = file.definition_around(start).offset
            match = pattern.search(file.code, start, end)
            above = list(pattern.finditer(file.code, definition_start, start))
            if match := match or (above[-1] if above else None):
                line = file.line_of(match.end())
                return Location(place.file, line, place.environment, place.installed)
        return None

    def _find_in_hiera(
        self, run: QueryRun, code_names: list[str], pattern: re.Pattern[str]
    ) -> Location | None:
        """Return a match in Hiera data, under a parameter of these classes or a key in the code.

        Of several matches, only one in a file of the node's own hierarchy counts.
        """
        node, candidates = run.node, []
        for file, key, line in self._in_data(pattern):
            is_parameter = key.rpartition("::")[0] in code_names
            is_visible = file.module.environment in (None, node.environment)
            if is_visible and (is_parameter or key in self._code_of_files(run)):
                candidates.append((key, file.module.short_path(file.path), line))
        hiera = self._fleet.manifests.autoloader(node.environment).hiera
        for key, path, line in candidates:
            settings = hiera.settings(key, variables_of(self._fleet, node)) if hiera else ()
            if len(candidates) == 1 or any(each and each.file == path for each in settings):
                return Location(path, line, node.environment)
        return None

    def _find_in_data(self, pattern: re.Pattern[str]) -> list[tuple[SourceFile, str, int]]:
        """Return the file, the key and the line of each match in all Hiera data."""
        found = []
        for file in self._fleet.manifests.source_files:
            for match in pattern.finditer(file.code) if file.is_data else ():
                if keys := _HIERA_KEY.findall(file.code, 0, match.end()):
                    found.append((file, keys[-1], file.line_of(match.end())))
        return found

    def _file(self, place: Location, node: Node) -> SourceFile | None:
        for file in self._files_by_path.get(place.file, ()):
            if file.module.environment in (None, node.environment):
                return file
        return None

    @cached_property
    def _files_by_path(self) -> dict[str, list[SourceFile]]:
        files = self._fleet.manifests.source_files
        return grouped(files, lambda file: file.module.short_path(file.path))
