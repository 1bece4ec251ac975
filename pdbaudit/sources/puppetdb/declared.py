"""The nodes' own resources, as far as a command needs them."""

from array import array
from collections import defaultdict
from collections.abc import Iterable
from functools import partial

import numpy as np

from pdbaudit.model.catalogs import Export, Holdings
from pdbaudit.model.codes import NONE, Codes, codes, pair_keys
from pdbaudit.puppet import pql
from pdbaudit.puppet.names import capitalised
from pdbaudit.puppet.resources import (
    CONCAT_FILE,
    FRAGMENTS,
    Resource,
    plain_name,
    reference_names,
    references,
)
from pdbaudit.sources.puppetdb.reading import LONGEST_LIST, Reading, all_of, among, batches
from pdbaudit.sources.records import (
    NAMING_PARAMETERS,
    Record,
    keeps_parameters,
    required,
    resource_from,
)

_CONCAT_TYPES = (*FRAGMENTS, CONCAT_FILE)


class DeclaredReader:
    def __init__(self, reading: Reading, scope: pql.Clause | None) -> None:
        self._reading, self._scope = reading, scope
        self._parts: list[tuple[Codes, Codes]] = []
        self._code_names: set[str] = set()

    def holdings(self) -> Holdings:
        """All that has been read, each resource once."""
        if not self._parts:
            return Holdings()
        keys = np.concatenate([pair_keys(*part) for part in self._parts])
        keys.sort()
        keys = keys[np.diff(keys, prepend=NONE) != 0]
        return Holdings(codes(keys >> 32), codes(keys & 0xFFFFFFFF))

    def read_concats(self, *, shared: bool) -> None:
        self.read_types(_CONCAT_TYPES, shared=shared)

    def read_types(
        self, types: Iterable[str], narrowed: pql.Clause | None = None, *, shared: bool = False
    ) -> None:
        """`shared`: many nodes are likely to declare the same resources."""
        by_query = defaultdict(list)
        for type_ in types:
            by_query["declared" if keeps_parameters(type_) else "declared-names"].append(type_)
        for query, listed in by_query.items():
            for batch in batches(sorted(listed)):
                which = all_of(among("type", batch), narrowed, self._scope)
                if shared and query == "declared" and not self._scope:
                    self._read_shared(which)
                else:
                    self._read(query, which)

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
                hashes.add(required(row, "resource", str))
                found_types.add(row["type"])
        few = len(hashes) <= LONGEST_LIST
        self.read_types(found_types, among("resource", hashes) if few and hashes else None)

    def _read(self, query: str, which: pql.Clause) -> None:
        reading = self._reading
        nodes, resources = array("i"), array("i")
        for row in reading.ask(query, which=which):
            if (node := reading.node(row)) != NONE:
                key = required(row, "resource", str), row["file"], row["line"]
                nodes.append(node)
                resources.append(reading.resources.code(key, partial(_resource, row)))
        self._parts.append((np.frombuffer(nodes, np.int32), np.frombuffer(resources, np.int32)))

    def _read_shared(self, which: pql.Clause) -> None:
        """Parameters are read once for each resource, not once for each node that has it."""
        reading = self._reading
        by_hash = {
            required(row, "resource", str): row
            for row in reading.ask("declared-distinct", which=which)
        }
        nodes, resources, changed = array("i"), array("i"), set()
        for row in reading.ask("declared-holders", which=which):
            if (node := reading.node(row)) == NONE:
                continue
            key = required(row, "resource", str), row["file"], row["line"]
            if (code := reading.resources.get(key)) is None:
                if key[0] not in by_hash:
                    changed.add(node)
                    continue
                code = reading.resources.code(key, partial(_resource, {**by_hash[key[0]], **row}))
            nodes.append(node)
            resources.append(code)
        held = np.frombuffer(nodes, np.int32)
        kept = ~np.isin(held, list(changed))
        self._parts.append((held[kept], np.frombuffer(resources, np.int32)[kept]))
        for batch in batches(sorted(changed)):
            self._read("declared", all_of(which, reading.on(batch)))


def _resource(row: Record) -> Resource:
    if "parameters" in row:
        return resource_from(row)
    names = {name: row[f"parameters.{name}"] for name in NAMING_PARAMETERS}
    return resource_from({**row, "parameters": {k: v for k, v in names.items() if v is not None}})
