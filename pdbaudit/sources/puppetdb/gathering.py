"""The catalogs that a command needs, gathered from a server: what is asked, and in what order."""

from collections import defaultdict
from concurrent.futures import Future
from dataclasses import replace
from itertools import chain
from typing import Any

from pdbaudit.fleet.catalogs import Catalogs, Node, StoredExport
from pdbaudit.fleet.selection import Needs, require_nodes
from pdbaudit.puppet import pql
from pdbaudit.puppet.entries import ENTRY_TYPES
from pdbaudit.puppet.resources import (
    CONCAT_FILE,
    FRAGMENTS,
    LINE_EDITS,
    NATIVE_FRAGMENT,
    may_wrap,
)
from pdbaudit.sources.puppetdb.assembling import Assembler, Reconnect
from pdbaudit.sources.puppetdb.containment import CollectorFinder, code_around
from pdbaudit.sources.puppetdb.copies import CopyReader, count_by_node
from pdbaudit.sources.puppetdb.declared import DeclaredReader
from pdbaudit.sources.puppetdb.downloading import CopyDownloader
from pdbaudit.sources.puppetdb.expansions import read_expansions, read_inner_fragments
from pdbaudit.sources.puppetdb.reading import (
    LONGEST_LIST,
    Filter,
    Reading,
    among,
    batches,
)
from pdbaudit.sources.puppetdb.verifying import verify


def gather(
    origin: str, reading: Reading, needs: Needs, reconnect: Reconnect
) -> tuple[Catalogs | None, Future[Catalogs]]:
    """The catalogs as samples suggest them, if any did; and as they turn out to be."""
    # The longest chain of queries begins with this one.
    counts = reading.begin(count_by_node, reading, None) if _wants_every_copy(needs) else None
    facts = reading.begin(_read_facts, reading, needs)
    exports_by_hash, only_nodes = _read_exports(reading, needs.only_node)
    exports = list(chain.from_iterable(exports_by_hash.values()))
    reading.note_exported(each.type for each in exports if reading.nodes[each.node].active)
    scope = reading.on(only_nodes) if only_nodes else None
    types = _types_wanted(exports, needs)
    wanted = _exports_wanted(exports, types, only_nodes)
    with_concats = needs.fragments and (types is None or types.issuperset(FRAGMENTS))

    declared = DeclaredReader(reading, scope)
    around = reading.begin(code_around, reading, wanted)
    declared_read = reading.begin(declared.read, needs, exports, with_concats)
    inner_fragments = reading.begin(read_inner_fragments, reading, wanted, scope)

    downloader = CopyDownloader(reading, exports_by_hash)
    copy_reader, finder = CopyReader(downloader), CollectorFinder(downloader)
    copies = copy_reader.read(types, scope, counts)
    expansions_read = reading.begin(read_expansions, downloader, wanted, copies, scope)
    collected_in, is_inferred = finder.collected_in(copies)
    if is_inferred.any():
        # The proof by tags needs them, and PuppetDB can list them while it counts.
        reading.begin(reading.types)
    verifying = reading.begin(verify, copy_reader, finder, copies, collected_in, is_inferred, needs)

    assembler = Assembler(needs, downloader, finder, declared, reconnect)
    code_names = declared_read.result()
    assembler.read_collecting_code(copies, collected_in)
    expansions, below = expansions_read.result()
    if needs.related_resources and not needs.everything:
        declared.read_namesakes(exports)
        declared.read_relative_files(expansions)
    if needs.file_texts or needs.everything:
        declared.read_file_texts(needs, wanted, expansions)
    completed = {}
    for export, names in around.result().items():
        expanded = below[export.node].is_expanded(export.ref, inner_fragments.result()[export.node])
        completed[export] = replace(export, containers=names, expanded=expanded)
    if not needs.everything:
        declared.read_for_masking(needs, completed.values())
    nodes, fact_names = facts.result()
    without_copies = Catalogs(
        origin,
        reading.clock,
        nodes,
        [completed.get(export, export) for export in exports],
        expansions=expansions,
        code_names=code_names,
        classes_on_server=reading.classes,
        fact_names=fact_names,
        has_edges=reading.saw_edges or not (wanted or len(collected_in)),
    )
    supposed = assembler.with_copies(without_copies, copies, collected_in)
    verified = reading.begin(lambda: assembler.finished(supposed, copies, verifying.result()))
    return (supposed if is_inferred.any() else None), verified


def _read_exports(
    reading: Reading, only_node: str | None
) -> tuple[dict[str, list[StoredExport]], set[int]]:
    """The exports by hash, and the nodes whose catalogs are enough: none if all are needed."""
    named = [] if only_node is None else require_nodes(reading.nodes, only_node)
    only = {reading.node_codes[node.name] for node in named}
    if 0 < len(only) <= LONGEST_LIST:
        held = "[type, title] in resources[type, title] { $which }"
        by_hash = _exports_by_hash(reading, pql.clause(held, which=reading.on(only)))
        exports = chain.from_iterable(by_hash.values())
        # Only other nodes' catalogs suggest whether a node collects its own native fragments.
        if not any(each.node in only and each.type == NATIVE_FRAGMENT for each in exports):
            return by_hash, only
    return _exports_by_hash(reading, None), set()


def _exports_by_hash(reading: Reading, which: Filter) -> dict[str, list[StoredExport]]:
    by_hash: dict[str, list[StoredExport]] = {}
    for node, row in reading.ask_by_node("exports", which):
        tags = frozenset(map(str.lower, row.tags))
        export = StoredExport(
            row.type, row.title, row.parameters, row.file, row.line, node=node, tags=tags
        )
        by_hash.setdefault(row.resource, []).append(export)
    return by_hash


def _read_facts(reading: Reading, needs: Needs) -> tuple[list[Node], frozenset[str]]:
    """The nodes with the wanted facts, and the names of all facts if any is wanted."""
    facts: dict[int, dict[str, Any]] = defaultdict(dict)
    names: set[str] = set()
    if needs.everything or needs.facts is None:
        for node, row in reading.ask_by_node("inventory"):
            facts[node] = row.facts
            names.update(row.facts)
    elif needs.facts:
        names = {row.name for row in reading.ask("fact-names")}
        for batch in batches(sorted(names & needs.facts)):
            for node, row in reading.ask_by_node("facts", among("name", batch)):
                facts[node][row.name] = row.value
    nodes = list(reading.nodes)
    for node, values in facts.items():
        nodes[node] = replace(nodes[node], facts=values)
    return nodes, frozenset(names)


def _exports_wanted(
    exports: list[StoredExport], types: set[str] | None, only_nodes: set[int]
) -> list[StoredExport]:
    wanted = []
    for export in exports:
        # That a node collects its own entry is presumed from its peers', of the same class.
        is_in_scope = not only_nodes or export.node in only_nodes or export.type in ENTRY_TYPES
        if (types is None or export.type in types) and is_in_scope:
            wanted.append(export)
    return wanted


def _wants_every_copy(needs: Needs) -> bool:
    return not needs.only_node and _wants_every_type(needs)


def _wants_every_type(needs: Needs) -> bool:
    is_narrowed = needs.selection.narrows_exports or needs.only_node
    return needs.everything or needs.related_resources or not is_narrowed


def _types_wanted(exports: list[StoredExport], needs: Needs) -> set[str] | None:
    """The types whose copies bear on the selection. None is all, with no export left or not."""
    if _wants_every_type(needs):
        return None
    selection = needs.selection
    in_files = {*FRAGMENTS, *(export.type for export in exports if may_wrap(export.type))}
    if needs.only_node:
        return in_files | {CONCAT_FILE} | (ENTRY_TYPES.keys() & {each.type for each in exports})
    selects_tags = selection.tag_test(export.tags for export in exports)
    types = set()
    for export in exports:
        if selection.selects_type(export.type) and selects_tags(export.tags):
            types.add(export.type)
    if selection.targets:
        types &= in_files
    # Any fragment in a file, or file in a folder, is evidence on the others.
    writers = {"File", *LINE_EDITS, *in_files} - set(FRAGMENTS)
    if needs.file_texts and types & writers:
        types |= writers.intersection(export.type for export in exports)
    return types | in_files | {CONCAT_FILE} if needs.fragments and types & in_files else types
