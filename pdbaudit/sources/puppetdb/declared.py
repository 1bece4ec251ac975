"""Reads from PuppetDB the resources that nodes declare themselves: neither exports nor copies.

They are most of every catalog, so only those that the command needs are read, and of most types
only the names. The methods of `DeclaredReader` each add some, and `placements` returns them all.
"""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

import numpy as np

from pdbaudit.common.grouping import Numbering, matches_any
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
from pdbaudit.puppet.core_types import ENTRY_TYPES
from pdbaudit.puppet.resources import (
    CONCAT_FILE,
    FRAGMENTS,
    LINE_EDITS,
    Ref,
    Resource,
    capitalised,
    code_name_of_manifest,
    is_absolute,
    may_wrap,
    normalise_ref,
    refs_to,
    relationship_targets,
)
from pdbaudit.sources.puppetdb.session import (
    LONGEST_LIST,
    AnswerRow,
    Filter,
    Session,
    all_of,
    among,
    batches,
)

_CONCAT_TYPES = (*FRAGMENTS, CONCAT_FILE)
_RELATIVE_TITLE = pql.Clause('title ~ "^[^/]"')
_FOLDERS_IN_A_PATTERN = 10
_WILDCARD = re.compile(r"[*?\[]")


class DeclaredReader:
    """Gathers the declared resources of the nodes that pass `node_filter`."""

    def __init__(self, session: Session, needs: Needs, node_filter: Filter) -> None:
        self._session, self._needs, self._node_filter = session, needs, node_filter
        self.resources: Numbering[Resource] = Numbering()  # keyed by hash, file and line
        self._nodes_and_resources: list[tuple[Codes, Codes]] = [(no_codes(), no_codes())]
        self._code_read: set[str] = set()

    def placements(self, first_code: int) -> NodeResources:
        """Return which node declares which resource. The resources' codes start at `first_code`."""
        keys = np.concatenate([pair_keys(*columns) for columns in self._nodes_and_resources])
        # A key has the node in its high 32 bits, and the resource in its low ones.
        keys = each_once(keys) + first_code
        return NodeResources(codes(keys >> 32), codes(keys & 0xFFFFFFFF))

    def read_needed(self, exports: Sequence[StoredExport], with_concats: bool) -> frozenset[str]:
        """Read what the command needs whatever the copies are.

        Return the names of all classes, and of all types too if it had to list them.
        """
        session, needs = self._session, self._needs
        if needs.everything:
            self._read_types(session.types(), are_shared=True)
            return session.code_names
        exported_types = {export.type for export in exports}
        if with_concats:
            # The fragments inside an exported define are declared by every node that collects it.
            has_defines = any(may_wrap(type_) for type_ in exported_types)
            self._read_types(_CONCAT_TYPES, are_shared=has_defines)

        wanted = set(needs.code_names)
        for type_ in exported_types:
            wanted.update(needs.code_by_type.get(type_, ()))
        known = session.classes if wanted <= session.classes else session.code_names
        # Manifests can name thousands of classes, and only a policy names a few patterns.
        patterns = [name for name in wanted if _WILDCARD.search(name)]
        self.read_code(name for name in known if name in wanted or matches_any(name, patterns))
        if needs.only_node and not exported_types.isdisjoint(ENTRY_TYPES):
            self._read_types(["Resources"])  # they say which entries are purged
        if needs.node_blocks or any(name.startswith("node ") for name in wanted):
            self.read_code(["node"])
        if needs.related_resources:
            self._read_same_names(exports)
        return known

    def read_code(self, code_names: Iterable[str]) -> None:
        """Read these classes, defines and node blocks, on every node that runs them."""
        names = {"node" if name.startswith("node ") else name for name in code_names}
        names -= self._code_read
        self._code_read |= names
        classes = sorted(names & self._session.classes)
        titles = [name if name == "main" else capitalised(name) for name in classes]
        for batch in batches(titles):
            self._read_types(["Class"], among("title", batch))
        self._read_types(capitalised(name) for name in names - self._session.classes)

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

    def read_files(self, exports: Iterable[StoredExport], expansions: Expansions) -> None:
        """Read the Files and line edits that lie inside exported defines, or beside exports."""
        needs = self._needs
        inside_defines: set[Ref] = set()
        for refs in expansions.values():
            inside_defines |= refs
        file_titles = {ref.title for ref in inside_defines if ref.type == "File"}
        # The path of such a File is only among its parameters.
        relative_titles = {title for title in file_titles if not is_absolute(title)}

        if needs.file_texts or needs.everything:
            written = [*exports, *(Resource(*ref, {}) for ref in inside_defines)]
            if not needs.everything:
                self._read_types({resource.type for resource in written}.intersection(LINE_EDITS))
            if relative_titles:
                self._read_types(["File"], _RELATIVE_TITLE)
                written += [file for file in self.resources.values if file.ref in inside_defines]
            self._read_file_texts(written, expansions)
        elif needs.related_resources and relative_titles:
            is_short = len(relative_titles) <= LONGEST_LIST
            if is_short and all(pql.fits(title) for title in relative_titles):
                self._read_types(["File"], among("title", relative_titles))
            else:
                self._read_types(["File"], _RELATIVE_TITLE)

    def read_for_masking(self, exports: Iterable[StoredExport]) -> None:
        """Read the parameters whose passwords may be in the text that the command prints.

        They are those of the code that led to the exports, and where whole files are printed, of
        every class. Which node has them does not matter, so each is read once.
        """
        needs, classes = self._needs, self._session.classes
        if needs.everything:
            return
        names: set[str] = set(classes) if needs.with_diffs or needs.only_node else set()
        for export in exports:
            names.update(classes & export.tags, export.containers)
        names -= self._code_read | {"main"}

        filters = []
        for batch in batches(sorted(capitalised(name) for name in names & classes)):
            filters.append(
                all_of(among("type", ["Class"]), among("title", batch), self._node_filter)
            )
        defines = [capitalised(name) for name in names - classes if not name.startswith("node ")]
        for batch in batches(sorted(defines)):
            filters.append(among("type", batch))
        for which in filters:
            for row in self._session.ask("declared-distinct", which):
                self.resources.code((row.resource, None, None), _build_resource(row))

    def _read_same_names(self, exports: Iterable[StoredExport]) -> None:
        """Read the resources that have an export's name, or a name that an export depends on."""
        session = self._session
        names: set[Ref] = set()
        for export in exports:
            names |= refs_to(export)
            names.update(normalise_ref(ref) for _, ref in relationship_targets(export))
        self.read_code(session.classes & {ref.title for ref in names if ref.type == "Class"})

        named_types = {ref.type for ref in names} - {"Class", *_CONCAT_TYPES}
        types = [
            name for name in named_types if pql.fits(name) and name in session.declared_types()
        ]
        if not types:
            return
        type_by_hash = {}
        for row in session.ask("distinct-names", among("type", types)):
            if not names.isdisjoint(refs_to(_build_resource(row))):
                type_by_hash[row.resource] = row.type
        listed = among("resource", type_by_hash) if len(type_by_hash) <= LONGEST_LIST else None
        self._read_types(set(type_by_hash.values()), listed)

    def _read_file_texts(self, written: list[Resource], expansions: Expansions) -> None:
        """Read whole the Files inside exported defines, and in the drop-in folders of `written`."""
        is_file = among("type", ["File"])
        titles = [ref.title for ref in wrapped_files(expansions, self._needs)]
        for batch in batches(sorted(title for title in titles if pql.fits(title))):
            self._read("declared", all_of(is_file, among("title", batch), self._node_filter))

        folders = set()
        for resource in written:
            if drop_in := drop_in_of(resource, self._needs):
                folders.add(re.escape(PurePosixPath(drop_in).parent.name))
        usable = sorted(folder for folder in folders if pql.fits(folder))
        for batch in batches(usable, _FOLDERS_IN_A_PATTERN):
            pattern = f"/({'|'.join(batch)})/[^/]+$"
            within = pql.clause("(title ~ $pattern or parameters.path ~ $pattern)", pattern=pattern)
            self._read("declared", all_of(is_file, within, self._node_filter))

    def _read_types(
        self, types: Iterable[str], which: Filter = None, are_shared: bool = False
    ) -> None:
        """Read resources of these types. `are_shared`: many nodes likely declare the same ones."""
        types_by_query = defaultdict(list)
        for type_ in sorted(types):
            query = "declared" if keeps_parameters(type_) else "declared-names"
            types_by_query[query].append(type_)
        for query, its_types in types_by_query.items():
            for batch in batches(its_types):
                wanted = all_of(among("type", batch), which, self._node_filter)
                if are_shared and query == "declared" and not self._node_filter:
                    # Parameters are read once for each resource, not for each node that has it.
                    rows = self._session.ask("declared-distinct", wanted)
                    self._read("declared-holders", wanted, {row.resource: row for row in rows})
                else:
                    self._read(query, wanted)

    def _read(self, query: str, which: Filter, by_hash: dict[str, AnswerRow] | None = None) -> None:
        """Add the rows of a query. `by_hash` has their types and parameters, if they lack them."""
        nodes, resources, replaced_nodes = array("i"), array("i"), set()
        for node, row in self._session.ask_by_node(query, which):
            content = row if by_hash is None else by_hash.get(row.resource)
            if content is None:
                replaced_nodes.add(node)
                continue
            key = row.resource, row.file, row.line
            if key not in self.resources.codes:
                self.resources.code(key, _build_resource(content, row.file, row.line))
            elif content.type == "File" and hasattr(content, "parameters"):
                # It may have been read before with its names alone.
                known = self.resources.values[self.resources.codes[key]]
                known.parameters.update(content.parameters)
            nodes.append(node)
            resources.append(self.resources.codes[key])
        kept = ~np.isin(nodes, list(replaced_nodes))
        self._nodes_and_resources.append((np.asarray(nodes)[kept], np.asarray(resources)[kept]))
        # These nodes' catalogs were replaced after `by_hash` was read.
        for batch in batches(sorted(replaced_nodes)):
            self._read("declared", all_of(which, self._session.on_nodes(batch)))


def _build_resource(row: AnswerRow, file: str | None = None, line: int | None = None) -> Resource:
    """Return the resource in a row, which has all its parameters or only `alias` and `name`."""
    if hasattr(row, "parameters"):
        return Resource(row.type, row.title, row.parameters, file, line)
    names = naming_parameters(row.parameters_alias, row.parameters_name)
    return Resource(row.type, row.title, names, file, line)
