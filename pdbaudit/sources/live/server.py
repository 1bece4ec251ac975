"""The source behind --urls: a running PuppetDB."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from pdbaudit.errors import CannotAuditError
from pdbaudit.fleet.catalogs import NONE, Catalogs, Export, Holdings, Node
from pdbaudit.fleet.choosing import require_nodes
from pdbaudit.fleet.puppet import FRAGMENT, FRAGMENTS, NATIVE_FRAGMENT, may_wrap
from pdbaudit.selection import matches_any
from pdbaudit.sources import pql
from pdbaudit.sources.client import PuppetDB
from pdbaudit.sources.live.containment import Containment
from pdbaudit.sources.live.copies import Copies, CopyReader
from pdbaudit.sources.live.declared import DeclaredReader
from pdbaudit.sources.live.reading import (
    LONGEST_LIST,
    ChangedError,
    Reading,
    all_of,
    among,
    batches,
)
from pdbaudit.sources.needs import Needs
from pdbaudit.sources.records import (
    Record,
    export_from,
    moment,
    optional,
    required,
    shallow,
    shaped,
)
from pdbaudit.sources.settings import ConnectionOptions, load_settings

ATTEMPTS = 3
# The client sends two requests at a time. More threads only keep the next ones ready.
_THREADS = 8


@dataclass
class Server:
    """Its --timeout covers every read that is made of it."""

    connection: ConnectionOptions = field(default_factory=ConnectionOptions)
    progress: Callable[[int], None] = lambda rows: None
    _spent: float = field(default=0.0, init=False)

    def read(self, needs: Needs) -> Catalogs:
        settings = load_settings(self.connection)
        settings = replace(settings, timeout=max(settings.timeout - self._spent, 0.001))
        started = datetime.now(UTC)
        # The client closes first, which ends the threads' requests.
        with ThreadPoolExecutor(_THREADS) as pool, PuppetDB(settings) as client:

            def rows(query: str) -> Iterator[Record]:
                for number, row in enumerate(client.rows(query), 1):
                    if not number % 1000:
                        self.progress(1000)
                    yield row
                self.progress(0)

            for _ in range(ATTEMPTS):
                try:
                    with shaped("PuppetDB's answer"):
                        catalogs = _read(Reading(rows), needs, pool)
                except ChangedError:
                    continue
                catalogs.origin = client.url
                self._spent += (datetime.now(UTC) - started).total_seconds()
                return catalogs
        raise CannotAuditError(
            f"Catalogs were replaced during each of {ATTEMPTS} reads, and the answers did not fit "
            "together. Try again."
        )


def _read(reading: Reading, needs: Needs, pool: Executor) -> Catalogs:
    def fetch(query: str) -> list[Record]:
        return list(reading.ask(query))

    clock = datetime.now(UTC)
    # First, so that any change after it shows in the hashes.
    states = pool.submit(fetch, "nodes")
    stored = fetch("catalogs")
    export_rows, class_rows = pool.submit(fetch, "exports"), pool.submit(fetch, "classes")
    facts = pool.submit(_read_facts, reading, needs)
    nodes = _nodes(states.result(), stored)
    reading.names += (node.name for node in nodes)
    reading.node_codes.update({node.name: code for code, node in enumerate(nodes)})
    reading.environments += (node.environment for node in nodes)
    reading.classes.update(required(row, "title", str).lower() for row in class_rows.result())
    by_hash: dict[str, list[Export]] = defaultdict(list)
    for row in export_rows.result():
        if (node := reading.node(row)) != NONE:
            by_hash[row["resource"]].append(export_from(row, node))
    del export_rows

    catalogs = Catalogs("", clock, nodes, [each for alike in by_hash.values() for each in alike])
    catalogs.code_names.update(reading.classes)
    if any(node.audited for node in nodes):
        _read_resources(reading, needs, pool, catalogs, dict(by_hash))

    values, catalogs.fact_names = facts.result()
    catalogs.nodes = [
        node if node.facts is None else replace(node, facts=values.get(node.name, {}))
        for node in nodes
    ]
    if needs.namesakes or needs.everything:
        before = {row["certname"]: row["hash"] for row in stored}
        changed = (row for row in fetch("catalogs") if before.get(row["certname"]) != row["hash"])
        catalogs.unsettled = set(map(reading.node, changed)) - {NONE}
    return catalogs


def _read_resources(
    reading: Reading,
    needs: Needs,
    pool: Executor,
    catalogs: Catalogs,
    by_hash: dict[str, list[Export]],
) -> None:
    types = _types_wanted(catalogs.exports, needs)
    exports = [export for export in catalogs.exports if types is None or export.type in types]
    scope = None
    if nodes := _only_nodes(catalogs.nodes, exports, needs.only_node):
        scope = among("certname", reading.certnames(nodes))
        exports = [export for export in exports if export.node in nodes]
    declared, containment = DeclaredReader(reading, scope), Containment(reading)

    tasks = [
        pool.submit(containment.name_containers, exports),
        pool.submit(_mark_applied_fragments, reading, exports, scope),
        pool.submit(_read_declared, reading, needs, declared, catalogs, types),
    ]
    copies = CopyReader(reading, by_hash, pool).read(types, scope) if types != set() else Copies()
    expansions = pool.submit(containment.expansions, exports, copies)
    containers = containment.collectors_of(copies)
    for task in tasks:
        task.result()
    if not needs.everything:
        # To presume that a node collects its own export, see whether it runs the collecting code.
        declared.read_code(ref.code_name for ref in reading.containers.values)

    catalogs.expansions = expansions.result()
    catalogs.copies = Holdings(copies.node, copies.resource, containers)
    catalogs.declared = declared.holdings()
    catalogs.resources, catalogs.containers = reading.resources.values, reading.containers.values
    catalogs.has_edges = containment.saw_edges or not (exports or len(containers))


def _read_declared(
    reading: Reading,
    needs: Needs,
    declared: DeclaredReader,
    catalogs: Catalogs,
    types: set[str] | None,
) -> None:
    in_use: list[str] = []
    exported = {export.type for export in catalogs.exports}
    wanted = needs.code_names.union(*(needs.code_by_type.get(each, ()) for each in exported))
    if needs.everything or not wanted <= reading.classes:
        in_use = [required(row, "type", str) for row in reading.ask("types")]
        catalogs.code_names.update(map(str.lower, in_use))
    if needs.everything:
        declared.read_types(in_use)
        return
    if needs.fragments and (types is None or types.issuperset(FRAGMENTS)):
        declared.read_concats()
    declared.read_code(name for name in catalogs.code_names if matches_any(name, wanted))
    if needs.node_blocks:
        declared.read_code(["node"])
    if needs.namesakes:
        declared.read_namesakes(catalogs.exports)


def _nodes(states: list[Record], stored: list[Record]) -> list[Node]:
    catalogs = {required(row, "certname", str): row for row in stored}
    nodes = []
    for row in states:
        node = Node(
            required(row, "certname", str),
            optional(row, "facts_environment", str),
            active=row["deactivated"] is None and row["expired"] is None,
            facts={} if row["facts_timestamp"] else None,
        )
        if catalog := catalogs.get(node.name):
            compiled = moment(catalog, "producer_timestamp")
            node = replace(
                node, environment=optional(catalog, "environment", str), compiled=compiled
            )
        if catalog or node.facts is not None:
            nodes.append(node)
    return sorted(nodes, key=lambda node: node.name)


def _read_facts(reading: Reading, needs: Needs) -> tuple[dict[str, dict[str, Any]], set[str]]:
    """The wanted facts by certname, and the names of all facts if any is wanted."""
    values: dict[str, dict[str, Any]] = defaultdict(dict)
    if needs.everything or needs.facts is None:
        for row in reading.ask("inventory"):
            values[row["certname"]] = shallow(required(row, "facts", dict))
        return values, {name for facts in values.values() for name in facts}
    if not needs.facts:
        return values, set()
    names = {required(row, "name", str) for row in reading.ask("fact-names")}
    for batch in batches(sorted(names & needs.facts)):
        for row in reading.ask("facts", names=batch):
            values[row["certname"]][row["name"]] = shallow(row["value"])
    return values, names


def _types_wanted(exports: list[Export], needs: Needs) -> set[str] | None:
    """The types whose copies bear on the selection. None is all, with no export left or not."""
    selection = needs.selection
    if needs.everything or needs.namesakes or not (selection.narrows_exports or needs.only_node):
        return None
    bearing = {*FRAGMENTS, *(export.type for export in exports if may_wrap(export.type))}
    if needs.only_node:
        return bearing | {"Concat_file"}
    types = {
        export.type
        for export in exports
        if selection.takes_type(export.type)
        and (export.type in bearing or not selection.targets)
        and selection.takes_tags(export.tags)
    }
    # Any fragment in a file is evidence on the others.
    return types | bearing | {"Concat_file"} if needs.fragments and types & bearing else types


def _only_nodes(nodes: list[Node], exports: list[Export], name: str | None) -> set[int]:
    """The nodes whose catalogs are enough; none if the whole fleet's are needed."""
    found = set() if name is None else set(require_nodes(nodes, name))
    # Only other nodes' catalogs suggest whether a node collects its own native fragments.
    presuming = any(each.node in found and each.type == NATIVE_FRAGMENT for each in exports)
    return set() if presuming or len(found) > LONGEST_LIST else found


def _mark_applied_fragments(
    reading: Reading, exports: list[Export], scope: pql.Clause | None
) -> None:
    fragments = {(each.node, each.title): each for each in exports if each.type == FRAGMENT}
    if fragments:
        which = all_of(pql.clause("exported = false"), scope)
        for row in reading.ask("applied-fragments", which=which):
            if export := fragments.get((reading.node(row), row["title"])):
                export.expanded = True
