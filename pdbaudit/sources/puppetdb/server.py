"""The source behind --urls: a running PuppetDB."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.patterns import matches_any
from pdbaudit.fleet.choosing import require_nodes, tag_test
from pdbaudit.model.catalogs import Catalogs, Export, Holdings, Node
from pdbaudit.model.codes import NONE, distinct_pairs
from pdbaudit.model.needs import Needs
from pdbaudit.puppet import pql
from pdbaudit.puppet.resources import FRAGMENT, FRAGMENTS, NATIVE_FRAGMENT, may_wrap
from pdbaudit.sources.puppetdb.connection.client import PuppetDB
from pdbaudit.sources.puppetdb.connection.settings import ConnectionOptions, load_settings
from pdbaudit.sources.puppetdb.containment import Containment
from pdbaudit.sources.puppetdb.copies import CopyReader
from pdbaudit.sources.puppetdb.declared import DeclaredReader
from pdbaudit.sources.puppetdb.edges import Edges
from pdbaudit.sources.puppetdb.expansions import read_expansions
from pdbaudit.sources.puppetdb.hashes import Copies, Hashes
from pdbaudit.sources.puppetdb.reading import LONGEST_LIST, ChangedError, Reading, all_of, batches
from pdbaudit.sources.records import (
    Record,
    export_from,
    moment,
    optional,
    required,
    shallow,
    shaped,
)

ATTEMPTS = 3
# The client sends two requests at a time. More threads only keep the next ones ready.
_THREADS = 8


@dataclass
class Server:
    """Its --timeout covers both reads of an audit that has to read twice."""

    connection: ConnectionOptions = field(default_factory=ConnectionOptions)
    progress: Callable[[int], None] = lambda rows: None
    _spent: float = field(default=0.0, init=False)

    def read(self, needs: Needs) -> Catalogs:
        settings = load_settings(self.connection)
        if needs.again:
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
                self._spent = (datetime.now(UTC) - started).total_seconds()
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
    before = {required(row, "certname", str): row["hash"] for row in stored}
    nodes = _nodes(states.result(), stored)
    reading.names += (node.name for node in nodes)
    reading.node_codes.update({node.name: code for code, node in enumerate(nodes)})
    reading.environments += (node.environment for node in nodes)
    code_rows, facts = pool.submit(fetch, "classes"), pool.submit(_read_facts, reading, needs)

    catalogs = Catalogs("", clock, nodes)
    audited = any(node.audited for node in nodes)
    by_hash, only = _read_exports(reading, nodes, needs.only_node if audited else None)
    catalogs.exports = [each for alike in by_hash.values() for each in alike]
    for row in code_rows.result():
        if required(row, "type", str) == "Node":
            reading.node_blocks += 1
        else:
            reading.classes.add(required(row, "title", str).lower())
    catalogs.code_names.update(reading.classes)
    if audited:
        _read_resources(Hashes(reading, by_hash), needs, pool, catalogs, only)

    values, catalogs.fact_names = facts.result()
    catalogs.nodes = [
        node if node.facts is None else replace(node, facts=values.get(node.name, {}))
        for node in nodes
    ]
    if needs.namesakes or needs.everything:
        after = {reading.node(row): row["hash"] for row in reading.ask("catalogs")}
        catalogs.unsettled = {
            code for code, node in enumerate(nodes) if before.get(node.name) != after.get(code)
        }
    return catalogs


def _read_exports(
    reading: Reading, nodes: list[Node], only_node: str | None
) -> tuple[dict[str, list[Export]], set[int]]:
    """The exports by hash, and the nodes whose catalogs are enough: none if all are needed."""
    only = set() if only_node is None else set(require_nodes(nodes, only_node))
    which = pql.clause("exported = true")
    if 0 < len(only) <= LONGEST_LIST:
        held = "[type, title] in resources[type, title] { $which }"
        by_hash = _exports(reading, all_of(which, pql.clause(held, which=reading.on(only))))
        own = (each for alike in by_hash.values() for each in alike if each.node in only)
        # Only other nodes' catalogs suggest whether a node collects its own native fragments.
        if all(each.type != NATIVE_FRAGMENT for each in own):
            return by_hash, only
    return _exports(reading, which), set()


def _exports(reading: Reading, which: pql.Clause) -> dict[str, list[Export]]:
    by_hash: dict[str, list[Export]] = defaultdict(list)
    for row in reading.ask("exports", which=which):
        if (node := reading.node(row)) != NONE:
            by_hash[required(row, "resource", str)].append(export_from(row, node))
    return dict(by_hash)


def _read_resources(
    hashes: Hashes, needs: Needs, pool: Executor, catalogs: Catalogs, only: set[int]
) -> None:
    reading = hashes.reading
    types = _types_wanted(catalogs.exports, needs)
    exports = [
        export
        for export in catalogs.exports
        if (types is None or export.type in types) and (not only or export.node in only)
    ]
    scope = reading.on(only) if only else None
    edges = Edges(reading)
    declared, containment = DeclaredReader(reading, scope), Containment(edges)
    reader, contexts = CopyReader(hashes), hashes.contexts.values

    tasks = [
        pool.submit(containment.name_containers, exports),
        pool.submit(_read_declared, reading, needs, declared, catalogs, types),
        pool.submit(_mark_applied_fragments, reading, exports, scope),
    ]
    copies = Copies() if types == set() else reader.read(types, scope)
    expansions = pool.submit(read_expansions, edges, exports, copies, scope)
    containers = containment.collectors_of(copies, contexts)
    if corrected := reader.corrected(copies, containers):
        copies, containers = corrected, containment.collectors_of(corrected, contexts)
    for task in tasks:
        task.result()
    if not needs.everything:
        # To presume that a node collects its own export, see whether it runs the collecting code.
        # Of a Concat::Fragment that is known, and no leak check asks who else runs the code.
        declared.read_code(
            reading.containers.values[container].code_name
            for context, container in distinct_pairs(copies.context, containers)
            if container != NONE and (needs.namesakes or contexts[context].type != FRAGMENT)
        )

    catalogs.expansions = expansions.result()
    catalogs.copies = Holdings(copies.node, copies.resource, containers)
    catalogs.declared = declared.holdings()
    catalogs.resources, catalogs.containers = reading.resources.values, reading.containers.values
    catalogs.has_edges = edges.saw_any or not (exports or len(containers))


def _read_declared(
    reading: Reading,
    needs: Needs,
    declared: DeclaredReader,
    catalogs: Catalogs,
    types: set[str] | None,
) -> None:
    exported = {export.type for export in catalogs.exports}
    wanted = needs.code_names.union(*(needs.code_by_type.get(each, ()) for each in exported))
    if needs.everything or not wanted <= reading.classes:
        catalogs.code_names.update(reading.code_names())
    if needs.everything:
        declared.read_types(reading.types(), shared=True)
        return
    if needs.fragments and (types is None or types.issuperset(FRAGMENTS)):
        # The fragments inside an exported define count as declared by every node that collects it.
        declared.read_concats(shared=any(map(may_wrap, exported)))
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
            values[required(row, "certname", str)] = shallow(required(row, "facts", dict))
        return values, {name for facts in values.values() for name in facts}
    if not needs.facts:
        return values, set()
    names = {required(row, "name", str) for row in reading.ask("fact-names")}
    for batch in batches(sorted(names & needs.facts)):
        for row in reading.ask("facts", names=batch):
            facts = values[required(row, "certname", str)]
            facts[required(row, "name", str)] = shallow(row["value"])
    return values, names


def _types_wanted(exports: list[Export], needs: Needs) -> set[str] | None:
    """The types whose copies bear on the selection. None is all, with no export left or not."""
    selection = needs.selection
    if needs.everything or needs.namesakes or not (selection.narrows_exports or needs.only_node):
        return None
    bearing = {*FRAGMENTS, *(export.type for export in exports if may_wrap(export.type))}
    if needs.only_node:
        return bearing | {"Concat_file"}
    takes_tags = tag_test(selection, exports)
    types = {
        export.type
        for export in exports
        if selection.takes_type(export.type)
        and (export.type in bearing or not selection.targets)
        and takes_tags(export.tags)
    }
    # Any fragment in a file is evidence on the others.
    return types | bearing | {"Concat_file"} if needs.fragments and types & bearing else types


def _mark_applied_fragments(
    reading: Reading, exports: list[Export], scope: pql.Clause | None
) -> None:
    fragments = {(each.node, each.title): each for each in exports if each.type == FRAGMENT}
    if fragments:
        which = all_of(pql.clause("exported = false"), scope)
        for row in reading.ask("applied-fragments", which=which):
            if export := fragments.get((reading.node(row), required(row, "title", str))):
                export.expanded = True
