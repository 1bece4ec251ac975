"""Reads the catalogs that a command needs from a running PuppetDB: the source behind --urls.

`Server` connects, and starts over if catalogs change during the read. `_FleetReader.read` has the
steps, which read facts, exports, the nodes' own resources, and the copies with the class that
collected each. Steps that do not wait for each other run in threads.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Set
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from time import monotonic
from typing import Any

import numpy as np

from pdbaudit.common.arguments import as_instance, wrong
from pdbaudit.common.errors import CannotAuditError
from pdbaudit.fleet.addresses import NETWORK_FACTS, addresses_in, find_suspect_addresses
from pdbaudit.fleet.catalogs import Catalogs, CopyGroup, Node, NodeResources, StoredExport
from pdbaudit.fleet.codes import distinct_pairs
from pdbaudit.fleet.selection import Needs, Relationship, require_nodes
from pdbaudit.puppet import pql
from pdbaudit.puppet.core_types import ENTRY_TYPES
from pdbaudit.puppet.resources import (
    CONCAT_FILE,
    FRAGMENT,
    FRAGMENTS,
    LINE_EDITS,
    NATIVE_FRAGMENT,
    Ref,
    may_wrap,
)
from pdbaudit.sources.puppetdb import edges
from pdbaudit.sources.puppetdb.collected_in import CollectedIn, find_collected_in
from pdbaudit.sources.puppetdb.connection.client import PuppetDB
from pdbaudit.sources.puppetdb.connection.settings import ConnectionOptions, load_settings
from pdbaudit.sources.puppetdb.copies import CopyDownloader
from pdbaudit.sources.puppetdb.counting import count_by_node, read_copies
from pdbaudit.sources.puppetdb.declared import DeclaredReader
from pdbaudit.sources.puppetdb.session import (
    LONGEST_LIST,
    CatalogChangedError,
    Filter,
    Session,
    among,
    batches,
)
from pdbaudit.sources.records import reporting_bad_records
from pdbaudit.sources.whole_catalogs import find_relationships

ATTEMPTS = 3
# The client sends two requests at a time. More threads only keep the next ones ready.
_THREADS = 8

_Connect = Callable[[], AbstractContextManager[tuple[PuppetDB, Executor]]]


@dataclass
class Server:
    """A running PuppetDB, as a source of catalogs. Its timeout covers all reads of one audit."""

    connection: ConnectionOptions = field(default_factory=ConnectionOptions)
    progress: Callable[[int], None] = lambda rows: None  # is told how many more rows have come
    _seconds_spent: float = field(default=0.0, init=False)

    def __post_init__(self) -> None:
        as_instance(self.connection, ConnectionOptions, "Server", "ConnectionOptions(urls=...)")
        if not callable(self.progress):
            raise wrong("progress", "a function", self.progress)

    def read(self, needs: Needs) -> Catalogs:
        if not needs.again:
            self._seconds_spent = 0.0
        for _ in range(ATTEMPTS):
            with suppress(CatalogChangedError), self._connect() as (client, pool):
                session = Session(client, pool)
                if not any(node.audited for node in session.nodes):
                    return Catalogs(client.url, session.clock, session.nodes)
                return _FleetReader(session, needs, self._connect).read()
        raise CannotAuditError(
            f"Catalogs were replaced during each of {ATTEMPTS} reads, and the answers did not fit "
            "together. Try again."
        )

    def read_relationships(self, wanted: Mapping[str, Set[Ref]]) -> set[Relationship]:
        """Return the relationships of some resources, which are given by certname."""
        with self._connect() as (client, _):
            return find_relationships(edges.read_relationship_edges(client, wanted), wanted)

    @contextmanager
    def _connect(self) -> Iterator[tuple[PuppetDB, Executor]]:
        """Open a client that has what is left of the timeout, and threads to use it from."""
        settings = load_settings(self.connection)
        settings.timeout = max(settings.timeout - self._seconds_spent, 0.001)
        started = monotonic()
        try:
            # The client closes before the pool, which ends the threads' requests.
            with (
                ThreadPoolExecutor(_THREADS) as pool,
                PuppetDB(settings, self.progress) as client,
                reporting_bad_records("PuppetDB's answer"),
            ):
                yield client, pool
        finally:
            self._seconds_spent += monotonic() - started


class _FleetReader:
    """Reads a fleet, and can later prove the collecting classes that it only inferred."""

    _declared: DeclaredReader
    _collected: CollectedIn
    _catalogs: Catalogs

    def __init__(self, session: Session, needs: Needs, connect: _Connect) -> None:
        self._session, self._needs, self._connect = session, needs, connect

    def read(self) -> Catalogs:
        session, needs, in_background = self._session, self._needs, self._session.pool.submit

        # 1. The nodes' facts. Counting the copies is the slowest query, so it starts now too.
        counts = None
        if _wants_every_type(needs) and not needs.only_node:
            counts = in_background(count_by_node, session, None)
        facts = in_background(_read_facts, session, needs)

        # 2. The exports, and the code around those that the command is about.
        exports_by_hash, only_nodes = _read_exports(session, needs.only_node)
        exports = list(chain.from_iterable(exports_by_hash.values()))
        active_exports = [export for export in exports if session.nodes[export.node].active]
        session.note_exported_types(export.type for export in active_exports)
        node_filter = session.on_nodes(only_nodes) if only_nodes else None
        types = _wanted_types(exports, needs)
        wanted = _wanted_exports(exports, types, only_nodes)
        code_around = in_background(edges.read_code_around, session, wanted)
        inner_fragments = in_background(edges.read_inner_fragments, session, wanted, node_filter)

        # 3. What the nodes declare, as far as that does not depend on the copies.
        declared = self._declared = DeclaredReader(session, needs, node_filter)
        with_concats = needs.fragments and (types is None or types.issuperset(FRAGMENTS))
        declared_first = in_background(declared.read_needed, exports, with_concats)

        # 4. The copies, what collected defines expand to, and where each copy was collected.
        downloader = CopyDownloader(session, exports_by_hash)
        copies, counted_types = read_copies(downloader, types, node_filter, counts)
        expanding = in_background(edges.read_expansions, downloader, wanted, copies, node_filter)
        self._collected = find_collected_in(downloader, copies, counted_types, needs.everything)

        # 5. The rest of what the nodes declare.
        code_names = declared_first.result()
        expansions, below_exports = expanding.result()
        completed = {}
        for export, containers in code_around.result().items():
            applied_titles = inner_fragments.result()[export.node]
            expanded = below_exports[export.node].is_expanded(export.ref, applied_titles)
            completed[export] = replace(export, containers=containers, expanded=expanded)
        self._read_collecting_code()
        declared.read_files(wanted, expansions)
        declared.read_for_masking(completed.values())

        nodes, fact_names = facts.result()
        if needs.network_facts and needs.facts is not None and not needs.everything:
            receivers = _receivers_adding_addresses(self._collected, active_exports)
            _add_network_facts(session, nodes, active_exports, receivers)
        unsettled: frozenset[int] = frozenset()
        if needs.related_resources or needs.everything:
            # This comes last, so that it covers every other query.
            unsettled = session.find_replaced_catalogs()
        self._catalogs = Catalogs(
            session.client.url,
            session.clock,
            nodes,
            [completed.get(export, export) for export in exports],
            expansions=expansions,
            code_names=code_names,
            classes_on_server=session.classes,
            fact_names=fact_names,
            has_edges=session.saw_edges or not (wanted or len(copies.node)),
            unsettled=unsettled,
        )
        return self._with_resources()

    def read_edges(self, wanted: Set[CopyGroup]) -> tuple[Catalogs, bool]:
        """Return the catalogs with these containers proven, and whether any was wrong before."""
        with self._connect() as connection:
            self._session.client, self._session.pool = connection
            is_corrected = self._collected.prove(wanted)
            if is_corrected:
                self._read_collecting_code()
        return self._with_resources(), is_corrected

    def _read_collecting_code(self) -> None:
        """Read which nodes run the collecting code, which shows who collects its own export."""
        if self._needs.everything:
            return
        names = set()
        for type_, container in self._collected.count_copies():
            # A Concat::Fragment shows by itself whether its exporter applies it.
            if self._needs.related_resources or type_ != FRAGMENT:
                names.add(container.code_name)
        self._declared.read_code_outwards(names)

    def _with_resources(self) -> Catalogs:
        """Return the catalogs with the copies and the declared resources, as now known."""
        collected = self._collected
        copied = collected.downloader.resources.values
        return replace(
            self._catalogs,
            resources=[*copied, *self._declared.resources.values],
            containers=list(collected.containers.values),
            copies=NodeResources(
                collected.copies.node, collected.copies.resource, collected.container
            ),
            declared=self._declared.placements(first_code=len(copied)),
            inferred=collected.inferred,
            edge_source=self if collected.inferred else None,
        )


def _read_facts(session: Session, needs: Needs) -> tuple[list[Node], frozenset[str]]:
    """Return the nodes with the needed facts, and the names of all facts if any is needed."""
    facts: dict[int, dict[str, Any]] = defaultdict(dict)
    names: set[str] = set()
    if needs.everything or needs.facts is None:
        for node, row in session.ask_by_node("inventory"):
            facts[node] = row.facts
            names.update(row.facts)
    elif needs.facts:
        names = {row.name for row in session.ask("fact-names")}
        for batch in batches(sorted(names & needs.facts)):
            for node, row in session.ask_by_node("facts", among("name", batch)):
                facts[node][row.name] = row.value
    nodes = list(session.nodes)
    for node, values in facts.items():
        nodes[node] = replace(nodes[node], facts=values)
    return nodes, frozenset(names)


def _receivers_adding_addresses(collected: CollectedIn, exports: list[StoredExport]) -> set[int]:
    """Return the first receiver of each define whose copies hold an address that it does not.

    A default may have put the receiver's own address there.
    """
    given = {export.ref: export.parameters for export in exports if may_wrap(export.type)}
    resources, suspects = collected.downloader.resources.values, []
    for code, copy in enumerate(resources):
        added = copy.parameters.keys() - given.get(copy.ref, copy.parameters).keys()
        if addresses_in([copy.parameters[name] for name in added]):
            suspects.append(code)
    copies, first = collected.copies, dict[Ref, int]()
    rows = np.isin(copies.resource, suspects)
    for node, code in distinct_pairs(copies.node[rows], copies.resource[rows]):
        first.setdefault(resources[code].ref, node)
    return set(first.values())


def _add_network_facts(
    session: Session, nodes: list[Node], exports: list[StoredExport], receivers: set[int]
) -> None:
    """Give their network facts to these receivers, and to the nodes around a suspect address."""
    certnames = {nodes[receiver].name for receiver in receivers}
    for suspect in find_suspect_addresses((nodes[export.node].name, export) for export in exports):
        certnames.update(suspect.sampled, suspect.siblings)
    is_network_fact = pql.clause("name ~ $pattern", pattern=NETWORK_FACTS)
    for batch in batches(sorted(certnames)):
        for node, row in session.ask_by_node("facts", among("certname", batch), is_network_fact):
            facts = {**(nodes[node].facts or {}), row.name: row.value}
            nodes[node] = replace(nodes[node], facts=facts)


def _read_exports(
    session: Session, only_node: str | None
) -> tuple[dict[str, list[StoredExport]], set[int]]:
    """Return the exports by hash, and the only nodes that need reading: none means all do."""
    only_nodes = set()
    if only_node is not None:
        named = require_nodes(session.nodes, only_node)
        only_nodes = {session.node_codes[node.name] for node in named}
    if 0 < len(only_nodes) <= LONGEST_LIST:
        template = "[type, title] in resources[type, title] { $which }"
        by_hash = _ask_exports(session, pql.clause(template, which=session.on_nodes(only_nodes)))
        exports = chain.from_iterable(by_hash.values())
        own_types = {export.type for export in exports if export.node in only_nodes}
        # Only other nodes' catalogs suggest whether a node collects its own native fragments.
        if NATIVE_FRAGMENT not in own_types:
            return by_hash, only_nodes
    return _ask_exports(session, None), set()


def _ask_exports(session: Session, which: Filter) -> dict[str, list[StoredExport]]:
    """Return the exports that pass the filter, by their hash."""
    by_hash: dict[str, list[StoredExport]] = {}
    for node, row in session.ask_by_node("exports", which):
        tags = frozenset(tag.lower() for tag in row.tags)
        export = StoredExport(
            row.type, row.title, row.parameters, row.file, row.line, node=node, tags=tags
        )
        by_hash.setdefault(row.resource, []).append(export)
    return by_hash


def _wants_every_type(needs: Needs) -> bool:
    is_narrowed = needs.selection.narrows_exports or needs.only_node
    return needs.everything or needs.related_resources or not is_narrowed


def _wanted_types(exports: list[StoredExport], needs: Needs) -> set[str] | None:
    """Return the types whose copies the command needs. None means all, exported now or not."""
    if _wants_every_type(needs):
        return None
    exported = {export.type for export in exports}
    # An exported define may declare fragments.
    concat_parts = {*FRAGMENTS, *(type_ for type_ in exported if may_wrap(type_))}
    if needs.only_node:
        return concat_parts | {CONCAT_FILE} | exported.intersection(ENTRY_TYPES)

    selection = needs.selection
    types = set()
    for export in exports:
        if selection.selects_type(export.type) and selection.selects_tags(export.tags):
            types.add(export.type)
    if selection.targets:
        types &= concat_parts
    # Any file in a folder, or fragment in a file, is evidence on the others.
    file_writers = {"File", *LINE_EDITS, *concat_parts} - set(FRAGMENTS)
    if needs.file_texts and types & file_writers:
        types |= file_writers & exported
    if needs.fragments and types & concat_parts:
        types |= concat_parts | {CONCAT_FILE}
    return types


def _wanted_exports(
    exports: list[StoredExport], types: set[str] | None, only_nodes: set[int]
) -> list[StoredExport]:
    """Return the exports of these types and nodes, whose containers the command needs."""
    wanted = []
    for export in exports:
        if types is not None and export.type not in types:
            continue
        # That a node collects its own entry is presumed from its peers' entries.
        if not only_nodes or export.node in only_nodes or export.type in ENTRY_TYPES:
            wanted.append(export)
    return wanted
