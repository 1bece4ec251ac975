"""Answers a PQL query without a server, by turning the fleet back into PuppetDB's rows.

A source reads only part of the catalogs. So a row may have UNKNOWN values, or a `PartialHash`,
and a filter's verdict on it may be MAYBE. A query whose answer depends on what was not read
raises UnanswerableQueryError. Besides its columns, a row has its `Node` under "node", and a
resource's row has its `Resource` under "source".
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict
from pdbaudit.fleet.catalogs import Catalogs, Node
from pdbaudit.fleet.classifier import keeps_parameters
from pdbaudit.fleet.collectors import CollectorIndex
from pdbaudit.fleet.copies import CopyIndex
from pdbaudit.fleet.declared import DeclaredResources
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.flows import Copy
from pdbaudit.puppet.matching import AllOf, Comparison
from pdbaudit.puppet.pql_answering import (
    ABSENT,
    PartialHash,
    Row,
    RowMatcher,
    is_known,
    order_and_limit,
    resource_hash,
    value_at,
)
from pdbaudit.puppet.pql_checking import COLUMNS
from pdbaudit.puppet.pql_syntax import FieldTest, Select, UnanswerableQueryError
from pdbaudit.puppet.resources import (
    FRAGMENT,
    NATIVE_FRAGMENT,
    SCAFFOLDING,
    Resource,
    capitalised,
    may_be_define,
)
from pdbaudit.puppet.values import UNKNOWN, Value

_ROW_ORDER = ("certname", "type", "title", "name")
# The parameters that a Concat::Fragment hands on to the Concat_fragment inside it.
_HANDED_ON = ("target", "order", "content", "source")
# A row with this key is a placeholder for all the resources of an inactive node.
_UNREAD = "unread"
_RESOURCES_NOT_READ = "is about resources that the audit does not read"


def is_read_for_queries(name: str) -> bool:
    """Return whether a source reads the resources that a query names so: no native type's."""
    return may_be_define(capitalised(name)) and capitalised(name) not in SCAFFOLDING


class StoredRows:
    """The fleet as the rows of PuppetDB's entities: resources, nodes, inventory and facts."""

    def __init__(
        self,
        catalogs: Catalogs,
        declared: DeclaredResources,
        copies: CopyIndex,
        collectors: CollectorIndex,
        *,
        read_whole: bool = False,
    ) -> None:
        """Without `read_whole`, we have only the facts and classes that queries name."""
        self._nodes = catalogs.nodes
        self._nodes_by_name = {node.name: node for node in catalogs.nodes}
        self._resources = catalogs.resources
        self._code_names = catalogs.code_names
        self._exports = collectors.exports
        self._declared = declared
        self._copies = copies
        self._collectors = collectors
        self._read_whole = read_whole
        self._queried_names = collectors.manifests.queried_names
        # Rows come in order of node, so one catalog at a time is enough.
        self._whole_catalog = lru_cache(maxsize=1)(catalogs.whole_catalog)
        self._matcher = RowMatcher(self._subquery_rows)

    # Answering a query.

    def passing(self, select: Select) -> list[Row]:
        """Return the rows that pass a query's filter, in a stable order."""
        fields = _fields_needed(select)
        rows = []
        for row, verdict in self._filter(select, self._candidate_rows(select)):
            if verdict is MAYBE:
                raise UnanswerableQueryError(self._why_undecided(select, row))
            has_fields = all(is_known(row, field) for field in fields)
            rows.append(row if has_fields else self._completed(row))
        return sorted(rows, key=lambda row: [row.get(key) for key in _ROW_ORDER])

    def _why_undecided(self, select: Select, row: Row) -> str:
        if _UNREAD in row:
            return "may return resources of inactive nodes, which are not read"
        for test in select.tests:
            if self._matcher.matches(test, row) is MAYBE:
                return f"tests {test.field} in a way that cannot be decided from what is read"
        return "has a subquery that cannot be decided from what is read"

    def exported(self, select: Select) -> list[tuple[Row, Verdict]]:
        """Return the rows of the exports that pass a query's filter (YES), or may (MAYBE)."""
        if not select.may_return_exports:
            return []
        _require_known_entities(select)
        return list(self._filter(select, self._export_rows(select)))

    def not_exported(self, select: Select) -> list[tuple[Row, Verdict]]:
        """Return all the other rows that pass a query's filter, or may."""
        _require_known_entities(select)
        find = self._unexported_rows if select.entity == "resources" else self._candidate_rows
        return [pair for pair in self._filter(select, find(select)) if _UNREAD not in pair[0]]

    def on_page(self, select: Select) -> list[tuple[Row, Verdict]]:
        """Return the rows that a query's limit and offset leave."""
        rows = order_and_limit(replace(select, fields=()), self.passing(select))
        return [(row, YES) for row in rows]

    def _filter(self, select: Select, rows: Iterable[Row]) -> Iterator[tuple[Row, Verdict]]:
        """Yield each row that passes a query's filter, or may, with YES or MAYBE."""
        for row in rows:
            if select.only_active and row["node_state"] != "active":
                continue
            verdict = self._matcher.matches(select.filter, row)
            if verdict is MAYBE:
                row = self._completed(row)
                verdict = self._matcher.matches(select.filter, row)
            if verdict is not NO:
                yield row, MAYBE if _UNREAD in row else verdict

    def _subquery_rows(self, select: Select) -> Iterable[tuple[Row, Verdict]]:
        if select.is_paged:
            return [(row, YES) for row in order_and_limit(select, self.passing(select))]
        return self._filter(select, self._candidate_rows(select))

    def _completed(self, row: Row) -> Row:
        """Return a resource's row with what is costly to add: its whole record, and its hash."""
        if "source" not in row:
            return row
        if self._read_whole and not row["exported"]:
            row = {**row, **self._whole_catalog(row["certname"]).get(row["source"].ref, {})}
        if isinstance(row["parameters"], PartialHash):
            return row
        return {**row, "resource": resource_hash(row["type"], row["title"], row["parameters"])}

    # Making the rows. Each method gives at least the rows that could pass the query's filter.

    def _candidate_rows(self, select: Select) -> Iterable[Row]:
        _require_known_entities(select)
        if select.entity == "resources":
            return [*self._export_rows(select), *self._unexported_rows(select)]
        if select.entity == "nodes":
            return [_node_row(node) for node in self._nodes_for(select)]
        if select.entity == "inventory":
            with_facts = [node for node in self._nodes_for(select) if node.facts is not None]
            return [self._inventory_row(node) for node in with_facts]
        if select.entity == "facts":
            return self._fact_rows(select, select.allowed_values("name"))
        return self._fact_content_rows(select)

    def _nodes_for(self, select: Select) -> Iterable[Node]:
        """Return the nodes that a query names, or else all. Each node may ask about itself."""
        certnames = select.allowed_values("certname")
        if certnames is None:
            return self._nodes
        return [
            self._nodes_by_name[name] for name in sorted(self._nodes_by_name.keys() & certnames)
        ]

    def candidate_exports(self, select: Select) -> Iterator[Export]:
        """Yield at least the exports that pass a query's filter, even if it cannot be answered."""
        query, types = _as_collector_query(select), select.allowed_values("type")
        for type_ in self._exports.types if select.may_return_exports else ():
            if types is None or type_ in types:
                for export, _ in self._collectors.export_index(type_).matching((query,)):
                    yield export

    def _export_rows(self, select: Select) -> Iterator[Row]:
        for export in self.candidate_exports(select):
            row = _resource_row(export, export.node)
            yield row | {"exported": True, "tags": sorted(export.tags)}

    def _unexported_rows(self, select: Select) -> list[Row]:
        if select.allowed_values("exported") == (True,):
            return []
        types: Collection[str] | None = select.allowed_values("type")
        if types is None:
            if not self._read_whole:
                raise UnanswerableQueryError(_RESOURCES_NOT_READ)
            types = {NATIVE_FRAGMENT, *(resource.type for resource in self._resources)}
        rows: list[Row] = []
        for type_ in sorted(types):
            titles = select.allowed_values("title", of_type=type_)
            for node, resource in self._unexported_resources(type_, titles):
                rows.append(_resource_row(resource, node))
            if type_ == NATIVE_FRAGMENT and type_.lower() in self._code_names:
                rows += self._inner_fragment_rows()
        rows = [row for row in rows if row["node_state"] == "active"]
        for node in self._nodes:
            if node.compiled and not node.active:
                rows.append(_node_columns(node) | {"exported": False, _UNREAD: True})
        return sorted(rows, key=lambda row: row["certname"])

    def _unexported_resources(
        self, type_: str, titles: Collection[str] | None
    ) -> list[tuple[Node, Resource]]:
        """Return the resources of a type that nodes declare or collect, each with its node."""
        if not self._was_read(type_, titles):
            raise UnanswerableQueryError(_RESOURCES_NOT_READ)
        declared = self._declared.of_type(type_)
        if type_ == "Class" and titles is not None:
            declared = []
            for name in {title.lower() for title in titles}:
                instances = self._declared.instances_of(name)
                declared += [instance for instance in instances if instance.type == "Class"]
        pairs: list[tuple[Node, Resource]] = []
        for resource in declared:
            pairs += [(node, resource) for node in self._declared.nodes_with(resource)]
        for flows in (self._copies.of_type(type_), self._copies.untraced):
            of_type = flows.where(copy=lambda copy: copy.type == type_)
            pairs += of_type.receiver.paired_with(of_type.copy)
        return pairs

    def _was_read(self, type_: str, titles: Collection[str] | None) -> bool:
        """Return whether the source read all resources of a type or, for Class, these titles."""
        if self._read_whole or type_ == "Node":
            return True
        names = titles if type_ == "Class" else [type_]
        if names is None:
            return False
        return all(n.lower() in self._queried_names and is_read_for_queries(n) for n in names)

    def _inner_fragment_rows(self) -> Iterator[Row]:
        """Yield a row for the Concat_fragment in each Concat::Fragment, as no source keeps it."""
        fragments = self._unexported_resources(FRAGMENT, None)
        for export in self._exports.of_type(FRAGMENT):
            if export.expanded:
                fragments.append((export.node, export))
        for node, outer in fragments:
            parameters = {name: outer.parameters.get(name, ABSENT) for name in _HANDED_ON}
            row = _resource_row(Resource(NATIVE_FRAGMENT, outer.title, {}), node)
            yield {**row, "file": UNKNOWN, "line": UNKNOWN, "parameters": PartialHash(parameters)}

    def _inventory_row(self, node: Node) -> Row:
        facts: Mapping[str, Value] = node.facts or {}
        if not self._read_whole:
            facts = PartialHash({name: facts.get(name, ABSENT) for name in self._queried_names})
        trusted = value_at({"facts": facts}, "facts.trusted")
        if trusted is ABSENT:
            trusted = None
        return _node_columns(node) | {"facts": facts, "trusted": trusted}

    def _fact_rows(self, select: Select, names: Collection[str] | None) -> Iterator[Row]:
        """Yield the rows of the facts with these names, or of all facts if `names` is None."""
        if not self._read_whole and (names is None or not self._queried_names.issuperset(names)):
            raise UnanswerableQueryError("is about facts that the audit does not read")
        for node in self._nodes_for(select):
            facts = node.facts or {}
            for name in facts if names is None else facts.keys() & names:
                yield _node_columns(node) | {"name": name, "value": facts[name]}

    def _fact_content_rows(self, select: Select) -> Iterator[Row]:
        names = select.allowed_values("name")
        for test in select.required:
            # A path starts with the name of its fact.
            if isinstance(test, FieldTest) and (test.field, test.operator) == ("path", "="):
                names = tuple(str(step) for step in test.value[:1])
        for row in self._fact_rows(select, names):
            for path, value in _leaves([row["name"]], row["value"]):
                yield {**row, "path": path, "value": value}


def returned_values(select: Select, row: Row) -> dict[str, Value]:
    """Return the known values that a query returns in a row, less those that only name the row.

    A fact's value goes by the fact's name, since several rows may be about one node.
    """
    values = {}
    for field in select.fields or ("parameters", "value"):
        if field in _ROW_ORDER or field == "path" or not is_known(row, field):
            continue
        value, name = value_at(row, field), field
        if field == "value":
            name = ".".join(map(str, row.get("path") or [row["name"]]))
        values[name] = None if value is ABSENT else value
    return values


def _fields_needed(select: Select) -> list[str]:
    """Return the fields that a query returns, sums up, groups by or sorts by."""
    fields = [*select.fields, *(column for _, column in select.functions if column)]
    if not (select.fields or select.functions):
        fields += COLUMNS.get(select.entity, ())
    return [*fields, *select.group_by, *dict(select.order_by)]


def _as_collector_query(select: Select) -> AllOf:
    """Return the tests of a query that a collector could make too, so that an index can be used."""
    comparisons = []
    for test in select.required:
        if not (
            isinstance(test, FieldTest) and test.operator == "=" and isinstance(test.value, str)
        ):
            continue
        name = test.field.removeprefix("parameters.")
        if name in ("tag", "title"):
            # To a collector these are never the parameters of the same names.
            is_usable = name == test.field
        else:
            is_usable = name != test.field and name.isidentifier()
        if is_usable:
            comparisons.append(Comparison(name, "==", test.value))
    return AllOf(tuple(comparisons))


def _require_known_entities(select: Select) -> None:
    if lacking := {query.entity for query in (select, *select.subqueries)} - COLUMNS.keys():
        raise UnanswerableQueryError(f"needs rows of {min(lacking)}, which are not read")


def _leaves(path: list[str | int], value: Value) -> Iterator[tuple[list[str | int], Value]]:
    """Yield each scalar inside a fact, with its path."""
    if not isinstance(value, list | dict):
        yield path, value
        return
    for step, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _leaves([*path, step], item)


def _node_columns(node: Node) -> dict[str, Value]:
    """Return the columns that the rows of every entity have."""
    state = "active" if node.active else "inactive"
    return {
        "node": node,
        "certname": node.name,
        "environment": node.environment,
        "node_state": state,
    }


def _node_row(node: Node) -> Row:
    row = _node_columns(node)
    row["catalog_environment"] = node.environment if node.compiled else None
    row["facts_environment"] = None if node.facts is None else node.environment
    if node.active:
        row["deactivated"] = row["expired"] = None
    return row


def _resource_row(resource: Resource, node: Node) -> dict[str, Value]:
    has_all_parameters = isinstance(resource, Export | Copy) or keeps_parameters(resource.type)
    parameters = resource.parameters if has_all_parameters else PartialHash(resource.parameters)
    return _node_columns(node) | {
        "source": resource,
        "type": resource.type,
        "title": resource.title,
        "exported": False,
        "tags": [resource.type.lower(), *resource.explicit_tags, UNKNOWN],
        "file": resource.file,
        "line": resource.line,
        "parameters": parameters,
    }
