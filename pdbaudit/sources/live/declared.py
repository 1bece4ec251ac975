"""The nodes' own resources, as far as a command needs them."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

import numpy as np

from pdbaudit.fleet.catalogs import NONE, Export, Holdings, Resource
from pdbaudit.fleet.flows import codes, distinct_pairs
from pdbaudit.fleet.puppet import (
    CONCAT_FILE,
    FRAGMENTS,
    capitalised,
    plain_name,
    reference_names,
    references,
)
from pdbaudit.sources import pql
from pdbaudit.sources.live.reading import LONGEST_LIST, Reading, all_of, among, batches
from pdbaudit.sources.records import NAMING_PARAMETERS, Record, keeps_parameters, resource_from

_CONCAT_TYPES = (*FRAGMENTS, CONCAT_FILE)


class DeclaredReader:
    def __init__(self, reading: Reading, scope: pql.Clause | None) -> None:
        self._reading, self._scope = reading, scope
        self._parts: list[tuple[np.ndarray, np.ndarray]] = []
        self._code_names: set[str] = set()

    def holdings(self) -> Holdings:
        """All that has been read, each resource once."""
        if not self._parts:
            return Holdings()
        pairs = distinct_pairs(*map(np.concatenate, zip(*self._parts, strict=True)))
        return Holdings(codes(node for node, _ in pairs), codes(code for _, code in pairs))

    def read_concats(self) -> None:
        self.read_types(_CONCAT_TYPES)

    def read_types(self, types: Iterable[str], narrowed: pql.Clause | None = None) -> None:
        by_query = defaultdict(list)
        for type_ in types:
            by_query["declared" if keeps_parameters(type_) else "declared-names"].append(type_)
        for query, listed in by_query.items():
            for batch in batches(sorted(listed)):
                self._read(query, all_of(among("type", batch), narrowed))

    def read_code(self, code_names: Iterable[str]) -> None:
        """These classes, defines and node blocks, on every node that runs them."""
        names = {"node" if name.startswith("node ") else name for name in code_names}
        names -= self._code_names
        self._code_names |= names
        classes = sorted(names & self._reading.classes)
        for batch in batches([name if name == "main" else capitalised(name) for name in classes]):
            self.read_types(["Class"], among("title", batch))
        self.read_types(capitalised(name) for name in names.difference(classes))

    def read_namesakes(self, exports: Iterable[Export]) -> None:
        """The resources that have an export's name, or a name that an export depends on."""
        names: dict[str, set[str]] = defaultdict(set)
        for export in exports:
            names[export.type] |= reference_names(export)
            for _, ref in references(export):
                names[ref.type].add(plain_name(ref.type, ref.title))
        self.read_code({name.lower() for name in names.pop("Class", ())} & self._reading.classes)
        types = sorted(filter(pql.fits, names.keys() - _CONCAT_TYPES))
        if not types:
            return
        hashes, found_types = set(), set()
        for row in self._reading.ask("distinct-names", which=among("type", types)):
            if not names[row["type"]].isdisjoint(reference_names(_resource(row))):
                hashes.add(row["resource"])
                found_types.add(row["type"])
        few = len(hashes) <= LONGEST_LIST
        self.read_types(found_types, among("resource", hashes) if few and hashes else None)

    def _read(self, query: str, which: pql.Clause) -> None:
        reading = self._reading
        nodes, resources = [], []
        for row in reading.ask(query, which=all_of(which, self._scope)):
            if (node := reading.node(row)) != NONE:
                key = row["resource"], row["file"], row["line"]
                nodes.append(node)
                resources.append(reading.resources.code(key, partial(_resource, row)))
        self._parts.append((codes(nodes), codes(resources)))


def _resource(row: Record) -> Resource:
    if "parameters" in row:
        return resource_from(row)
    names = {name: row[f"parameters.{name}"] for name in NAMING_PARAMETERS}
    return resource_from({**row, "parameters": {k: v for k, v in names.items() if v is not None}})
