"""The nodes' own resources, as far as a command needs them."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import PurePosixPath

import numpy as np

from pdbaudit.common.patterns import matches_any
from pdbaudit.fleet.catalogs import NodeResources, StoredExport
from pdbaudit.fleet.classifier import (
    Expansions,
    drop_in_of,
    keeps_parameters,
    naming_parameters,
    wrapped_files,
)
from pdbaudit.fleet.codes import Codes, codes, each_once, no_codes, pair_keys
from pdbaudit.fleet.selection import Needs
from pdbaudit.puppet import pql
from pdbaudit.puppet.entries import ENTRY_TYPES
from pdbaudit.puppet.names import capitalised, code_name_of_manifest
from pdbaudit.puppet.resources import (
    CONCAT_FILE,
    FRAGMENTS,
    LINE_EDITS,
    Ref,
    Resource,
    comparable,
    may_wrap,
    reference_refs,
    references,
)
from pdbaudit.puppet.validation import is_absolute
from pdbaudit.sources.numbering import Numbering
from pdbaudit.sources.puppetdb.reading import LONGEST_LIST, Filter, Reading, all_of, among, batches
from pdbaudit.sources.puppetdb.rows import Row

_CONCAT_TYPES = (*FRAGMENTS, CONCAT_FILE)
_RELATIVE_TITLE = pql.Clause('title ~ "^[^/]"')
_FOLDERS_IN_A_PATTERN = 10
_WILDCARD = re.compile(r"[*?\[]")


class DeclaredReader:
    def __init__(self, reading: Reading, scope: Filter) -> None:
        self._reading, self._scope = reading, scope
        self.resources: Numbering[Resource] = Numbering()
        self._parts: list[tuple[Codes, Codes]] = [(no_codes(), no_codes())]
        self._code_read: set[str] = set()

    def holdings(self, first_code: int) -> NodeResources:
        """All that has been read, each resource once, with their codes counted from this one."""
        keys = each_once(np.concatenate([pair_keys(*part) for part in self._parts])) + first_code
        return NodeResources(codes(keys >> 32), codes(keys & 0xFFFFFFFF))

    def read(self, needs: Needs, exports: Sequence[StoredExport], concats: bool) -> frozenset[str]:
        """It returns the names of the classes, and of the types too if it had to ask for them."""
        reading = self._reading
        if needs.everything:
            self._read_types(reading.types(), shared=True)
            return reading.code_names
        exported_types = {export.type for export in exports}
        wanted = set(needs.code_names)
        for type_ in exported_types:
            wanted.update(needs.code_by_type.get(type_, ()))
        known = reading.classes if wanted <= reading.classes else reading.code_names
        if concats:
            # The fragments inside an exported define are declared by every node that collects it.
            self._read_types(_CONCAT_TYPES, shared=any(map(may_wrap, exported_types)))
        # Manifests can name thousands of classes, and only a policy names a few patterns.
        patterns = list(filter(_WILDCARD.search, wanted))
        self.read_code(name for name in known if name in wanted or matches_any(name, patterns))
        if needs.only_node and exported_types & ENTRY_TYPES.keys():
            self._read_types(["Resources"])
        if needs.node_blocks or any(name.startswith("node ") for name in wanted):
            self.read_code(["node"])
        return known

    def read_code(self, code_names: Iterable[str]) -> None:
        """These classes, defines and node blocks, on every node that runs them."""
        names = {"node" if name.startswith("node ") else name for name in code_names}
        names -= self._code_read
        self._code_read |= names
        classes = sorted(names & self._reading.classes)
        for batch in batches([name if name == "main" else capitalised(name) for name in classes]):
            self._read_types(["Class"], among("title", batch))
        self._read_types(map(capitalised, names - self._reading.classes))

    def read_code_outwards(self, code_names: set[str]) -> None:
        """Read this code, then what declares its defines' instances, and so on out to a class.

        A change is judged by whether a node still runs the class around a define that collected.
        """
        seen: set[str] = set()
        while code_names := code_names - seen:
            self.read_code(code_names)
            seen |= code_names
            manifests = set()
            for resource in self.resources.values:
                if resource.file and resource.type.lower() in code_names:
                    manifests.add(resource.file)
            # A manifest outside the modules holds the node blocks.
            code_names = {code_name_of_manifest(path) or "node" for path in manifests}

    def read_relative_files(self, expansions: Expansions) -> None:
        """The Files inside exported defines whose titles do not show their paths."""
        titles = set()
        for ref in chain.from_iterable(expansions.values()):
            if ref.type == "File" and not is_absolute(ref.title):
                titles.add(ref.title)
        if titles:
            is_few = len(titles) <= LONGEST_LIST and all(map(pql.fits, titles))
            self._read_types(["File"], among("title", titles) if is_few else _RELATIVE_TITLE)

    def read_file_texts(
        self, needs: Needs, exports: Iterable[StoredExport], expansions: Expansions
    ) -> None:
        """What nodes write beside the exports, and what exported defines write."""
        inside = set(chain.from_iterable(expansions.values()))
        written = [*exports, *(Resource(*ref, {}) for ref in inside)]
        if not needs.everything:
            self._read_types({each.type for each in written}.intersection(LINE_EDITS))
        if any(ref.type == "File" and not is_absolute(ref.title) for ref in inside):
            self._read_types(["File"], _RELATIVE_TITLE)
            written += [each for each in self.resources.values if each.ref in inside]
        titles = sorted(ref.title for ref in wrapped_files(expansions, needs))
        for batch in batches(list(filter(pql.fits, titles))):
            named = among("title", batch)
            self._read("declared", all_of(among("type", ["File"]), named, self._scope))
        drop_ins = filter(None, (drop_in_of(each, needs) for each in written))
        folder_names = {re.escape(PurePosixPath(each).parent.name) for each in drop_ins}
        for batch in batches(sorted(filter(pql.fits, folder_names)), _FOLDERS_IN_A_PATTERN):
            pattern = f"/({'|'.join(batch)})/[^/]+$"
            within = pql.clause("(title ~ $pattern or parameters.path ~ $pattern)", pattern=pattern)
            self._read("declared", all_of(among("type", ["File"]), within, self._scope))

    def read_namesakes(self, exports: Iterable[StoredExport]) -> None:
        """The resources that have an export's name, or a name that an export depends on."""
        reading = self._reading
        names: set[Ref] = set()
        for export in exports:
            names |= reference_refs(export)
            names.update(comparable(ref) for _, ref in references(export))
        self.read_code(reading.classes & {ref.title for ref in names if ref.type == "Class"})
        named_types = {ref.type for ref in names} - {"Class", *_CONCAT_TYPES}
        types = [each for each in named_types if pql.fits(each) and reading.may_be_declared(each)]
        if not types:
            return
        type_by_hash = {}
        for row in reading.ask("distinct-names", among("type", types)):
            if not names.isdisjoint(reference_refs(_resource(row, None, None))):
                type_by_hash[row.resource] = row.type
        few = among("resource", type_by_hash) if len(type_by_hash) <= LONGEST_LIST else None
        self._read_types(set(type_by_hash.values()), few)

    def read_for_masking(self, needs: Needs, exports: Iterable[StoredExport]) -> None:
        """Read the parameters whose passwords may be in the text that the command prints.

        They are those of the code that led to the exports, and where whole files are printed, of
        every class. Which node has them does not matter, so each is read once.
        """
        classes = self._reading.classes
        code: set[str] = set(classes) if needs.with_diffs or needs.only_node else set()
        for export in exports:
            code.update(classes & export.tags, export.containers)
        code -= self._code_read | {"main"}
        filters = []
        for batch in batches(sorted(map(capitalised, code & classes))):
            filters.append(all_of(among("type", ["Class"]), among("title", batch), self._scope))
        defines = [name for name in code - classes if not name.startswith("node ")]
        for batch in batches(sorted(map(capitalised, defines))):
            filters.append(among("type", batch))
        for which in filters:
            for row in self._reading.ask("declared-distinct", which):
                self.resources.code((row.resource, None, None), _resource(row, None, None))

    def _read_types(self, types: Iterable[str], which: Filter = None, shared: bool = False) -> None:
        """`shared`: many nodes are likely to declare the same resources."""
        by_query = defaultdict(list)
        for type_ in sorted(types):
            by_query["declared" if keeps_parameters(type_) else "declared-names"].append(type_)
        for query, listed in by_query.items():
            for batch in batches(listed):
                narrowed = all_of(among("type", batch), which, self._scope)
                if shared and query == "declared" and not self._scope:
                    # Parameters are read once for each resource, not for each node that has it.
                    rows = self._reading.ask("declared-distinct", narrowed)
                    self._read("declared-holders", narrowed, {row.resource: row for row in rows})
                else:
                    self._read(query, narrowed)

    def _read(self, query: str, which: Filter, by_hash: dict[str, Row] | None = None) -> None:
        nodes, resources, replaced = array("i"), array("i"), set()
        for node, row in self._reading.ask_by_node(query, which):
            content = row if by_hash is None else by_hash.get(row.resource)
            if content is None:
                replaced.add(node)
                continue
            key = row.resource, row.file, row.line
            if key not in self.resources.codes:
                self.resources.code(key, _resource(content, row.file, row.line))
            elif hasattr(content, "parameters") and content.type == "File":
                # It may have been read with its names alone.
                self.resources.values[self.resources.codes[key]].parameters.update(
                    content.parameters
                )
            nodes.append(node)
            resources.append(self.resources.codes[key])
        kept = ~np.isin(nodes, list(replaced))
        self._parts.append((np.asarray(nodes)[kept], np.asarray(resources)[kept]))
        # These nodes' catalogs were replaced between the two queries.
        for batch in batches(sorted(replaced)):
            self._read("declared", all_of(which, self._reading.on(batch)))


def _resource(row: Row, file: str | None, line: int | None) -> Resource:
    if hasattr(row, "parameters"):
        return Resource(row.type, row.title, row.parameters, file, line)
    names = naming_parameters(row.parameters_alias, row.parameters_name)
    return Resource(row.type, row.title, names, file, line)
