"""The fleet is turned into PuppetDB's rows here, so that a query can be answered from a file."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, lru_cache
from itertools import chain

from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict
from pdbaudit.fleet.catalogs import Catalogs, Node
from pdbaudit.fleet.classifier import keeps_parameters
from pdbaudit.fleet.collectors import CollectorIndex
from pdbaudit.fleet.copies import CopyIndex
from pdbaudit.fleet.declared import DeclaredResources
from pdbaudit.fleet.exports import Copy, Export, Exports
from pdbaudit.puppet.matching import AllOf, Comparison
from pdbaudit.puppet.names import capitalised
from pdbaudit.puppet.pql_ast import COLUMNS
from pdbaudit.puppet.pql_matching import RowMatcher
from pdbaudit.puppet.pql_results import page
from pdbaudit.puppet.pql_syntax import Select, Test, UnanswerableQueryError
from pdbaudit.puppet.pql_values import ABSENT, Partly, Row, is_known, resource_hash, value_at
from pdbaudit.puppet.resources import (
    FRAGMENT,
    NATIVE_FRAGMENT,
    SCAFFOLDING,
    Resource,
    may_be_define,
)
from pdbaudit.puppet.values import UNKNOWN, Value

_ROW_ORDER = ("certname", "type", "title", "name")
# What a Concat::Fragment hands on to the Concat_fragment inside it.
_HANDED_ON = ("target", "order", "content", "source")
# The key that marks a row which stands for any rows that were not read.
_UNREAD = "unread"


def is_read_for_queries(name: str) -> bool:
    """Return whether it can name a class or a define. Native resources are too many to read."""
    return may_be_define(capitalised(name)) and capitalised(name) not in SCAFFOLDING


class StoredRows:
    """Each method raises UnanswerableQueryError for a query about what was not read."""

    def __init__(
        self,
        catalogs: Catalogs,
        exports: Exports,
        declared: DeclaredResources,
        trail: CopyIndex,
        collectors: CollectorIndex,
        *,
        read_whole: bool = False,
    ) -> None:
        """Unless the source was `read_whole`, only what the manifests' queries name is known."""
        self._read_whole = read_whole
        self._nodes, self._resources = catalogs.nodes, catalogs.resources
        self._code_names = catalogs.code_names
        self._exports, self._declared, self._trail = exports, declared, trail
        self._collectors, self._names = collectors, collectors.manifests.queried_names
        # Rows come in order of node, so one catalog at a time is enough.
        self._whole_catalog = lru_cache(maxsize=1)(catalogs.whole_catalog)
        self._matcher = RowMatcher(self._subquery_rows)
        self.exports = cache(self._find_exports)
        self.unexported = cache(self._find_unexported)

    def passing(self, select: Select) -> list[Row]:
        """Return the rows that pass a query's filter, in a stable order."""
        needed = [*select.fields, *(column for _, column in select.functions if column)]
        if not (select.fields or select.functions):
            needed += COLUMNS.get(select.entity, ())
        needed += [*select.group_by, *dict(select.order_by)]
        found = []
        for row, verdict in self._matching(select, self._rows_for(select)):
            if verdict is MAYBE:
                raise UnanswerableQueryError(self._why_undecided(select, row))
            is_enough = all(is_known(row, field) for field in needed)
            found.append(row if is_enough else self._completed(row))
        return sorted(found, key=lambda row: [row.get(key) for key in _ROW_ORDER])

    def _why_undecided(self, select: Select, row: Row) -> str:
        if _UNREAD in row:
            return "may return resources of inactive nodes, which are not read"
        for test in select.tests:
            if self._matcher.matches(test, row) is MAYBE:
                return f"tests {test.field} in a way that cannot be decided from what is read"
        return "has a subquery that cannot be decided from what is read"

    def may_tell_of(self, select: Select, certnames: Collection[str]) -> bool:
        """Return whether a query may return these nodes, their facts or their own resources."""
        if select.wanted("exported") == (True,):
            return False
        try:
            theirs = (row for row in self._rows_for(select) if row["certname"] in certnames)
            return any(not row.get("exported") for row, _ in self._matching(select, theirs))
        except UnanswerableQueryError:
            return True

    def _find_exports(self, select: Select) -> dict[Export, Verdict]:
        """Return the exports that pass a query's filter, or may."""
        if select.entity != "resources" or select.wanted("exported") == (False,):
            return {}
        _require_rows(select)
        rows = map(_export_row, self._candidates(select))
        return {row["source"]: verdict for row, verdict in self._matching(select, rows)}

    def exports_on_page(self, select: Select) -> list[Export]:
        """Return the exports that a query's limit and offset leave."""
        rows = page(replace(select, fields=()), self.passing(select))
        return [row["source"] for row in rows if row["exported"]]

    def _find_unexported(self, select: Select) -> list[tuple[Resource, Verdict]]:
        """Return the other resources that pass, or may, once for each node that has them."""
        matching = self._matching(select, self._unexported_rows(select))
        return [(row["source"], verdict) for row, verdict in matching if _UNREAD not in row]

    def _matching(self, select: Select, rows: Iterable[Row]) -> Iterator[tuple[Row, Verdict]]:
        """Yield the rows that pass the filter, or may."""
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
            return [(row, YES) for row in page(select, self.passing(select))]
        return self._matching(select, self._rows_for(select))

    def _completed(self, row: Row) -> Row:
        """Return a resource's row with all that its node's whole catalog has, if that was kept."""
        if "source" not in row:
            return row
        if self._read_whole and not row["exported"]:
            row = {**row, **self._whole_catalog(row["certname"]).get(row["source"].ref, {})}
        if isinstance(row["parameters"], Partly):
            return row
        return {**row, "resource": resource_hash(row["type"], row["title"], row["parameters"])}

    def _rows_for(self, select: Select) -> Iterable[Row]:
        """Return at least the rows that could pass the filter."""
        _require_rows(select)
        if select.entity == "resources":
            return [*map(_export_row, self._candidates(select)), *self._unexported_rows(select)]
        if select.entity == "nodes":
            return map(_node_row, self._nodes)
        if select.entity == "inventory":
            return [self._inventory_row(node) for node in self._nodes if node.facts is not None]
        if select.entity == "facts":
            return self._fact_rows(select.wanted("name"))
        return self._fact_content_rows(select)

    def _candidates(self, select: Select) -> Iterator[Export]:
        """Yield at least the exports that could pass, using the collectors' index to find them."""
        terms = []
        for test in select.required:
            if isinstance(test, Test) and test.operator == "=" and isinstance(test.value, str):
                name = test.field.removeprefix("parameters.")
                is_parameter = name != test.field and name.isidentifier()
                # To the index, "tag" and "title" are never the parameters of those names.
                if is_parameter != (name in ("tag", "title")):
                    terms.append(Comparison(name, "==", test.value))
        for type_ in select.wanted("type") or self._exports.types:
            for export, _ in self._collectors.export_index(type_).matching((AllOf(tuple(terms)),)):
                yield export

    def _unexported_rows(self, select: Select) -> list[Row]:
        if select.wanted("exported") == (True,):
            return []
        types: Collection[str] | None = select.wanted("type")
        if types is None and not self._read_whole:
            raise _not_read()
        if types is None:
            types = {NATIVE_FRAGMENT, *(resource.type for resource in self._resources)}
        rows: list[Row] = []
        for type_ in sorted(types):
            for node, resource in self._held(type_, select.wanted("title", of_type=type_)):
                rows.append(_resource_row(resource, node))
            if type_ == NATIVE_FRAGMENT and type_.lower() in self._code_names:
                rows += self._inner_fragment_rows()
        rows = [row for row in rows if row["node_state"] == "active"]
        for node in self._nodes:
            if node.compiled and not node.active:
                rows.append(_about(node) | {"exported": False, _UNREAD: True})
        return sorted(rows, key=lambda row: row["certname"])

    def _held(self, type_: str, titles: Collection[str] | None) -> list[tuple[Node, Resource]]:
        """Return the resources of a type that nodes declare or collect, each with its node."""
        if not (self._read_whole or type_ == "Node"):
            names = titles if type_ == "Class" else [type_]
            if names is None or not all(map(self._was_read, names)):
                raise _not_read()
        declared = self._declared.of_type(type_)
        if type_ == "Class" and titles is not None:
            instances = (self._declared.instances_of(name) for name in set(map(str.lower, titles)))
            declared = [each for each in chain(*instances) if each.type == "Class"]
        held: list[tuple[Node, Resource]] = []
        for resource in declared:
            held += [(node, resource) for node in self._declared.nodes_with(resource)]
        untraced = self._trail.untraced.where(copy=lambda copy: copy.type == type_)
        for flows in (self._trail.of_type(type_), untraced):
            held += flows.receiver.paired_with(flows.copy)
        return held

    def _was_read(self, code_name: str) -> bool:
        return code_name.lower() in self._names and is_read_for_queries(code_name)

    def _inner_fragment_rows(self) -> Iterator[Row]:
        """No source keeps the Concat_fragment inside a Concat::Fragment, so it is made anew."""
        applied = [(each.node, each) for each in self._exports.of_type(FRAGMENT) if each.expanded]
        for node, outer in [*self._held(FRAGMENT, None), *applied]:
            given = {name: outer.parameters.get(name, ABSENT) for name in _HANDED_ON}
            row = _resource_row(Resource(NATIVE_FRAGMENT, outer.title, {}), node)
            yield {**row, "file": UNKNOWN, "line": UNKNOWN, "parameters": Partly(given)}

    def _facts(self, node: Node) -> Mapping[str, Value]:
        facts = node.facts or {}
        if self._read_whole:
            return facts
        return Partly({name: facts.get(name, ABSENT) for name in self._names})

    def _inventory_row(self, node: Node) -> Row:
        facts = self._facts(node)
        trusted = value_at({"facts": facts}, "facts.trusted")
        return _about(node) | {"facts": facts, "trusted": None if trusted is ABSENT else trusted}

    def _fact_rows(self, names: Collection[str] | None) -> Iterator[Row]:
        if not self._read_whole and (names is None or not self._names.issuperset(names)):
            raise UnanswerableQueryError("is about facts that the audit does not read")
        for node in self._nodes:
            facts = node.facts or {}
            for name in facts if names is None else facts.keys() & names:
                yield _about(node) | {"name": name, "value": facts[name]}

    def _fact_content_rows(self, select: Select) -> Iterator[Row]:
        names = select.wanted("name")
        for test in select.required:
            if isinstance(test, Test) and (test.field, test.operator) == ("path", "="):
                names = tuple(map(str, test.value[:1]))
        for row in self._fact_rows(names):
            for path, value in _leaves([row["name"]], row["value"]):
                yield {**row, "path": path, "value": value}


def _require_rows(select: Select) -> None:
    if lacking := select.entities - COLUMNS.keys():
        raise UnanswerableQueryError(f"needs rows of {min(lacking)}, which are not read")


def _not_read() -> UnanswerableQueryError:
    return UnanswerableQueryError("is about resources that the audit does not read")


def _leaves(path: list[str | int], value: Value) -> Iterator[tuple[list[str | int], Value]]:
    """Yield each scalar inside a fact, with its path."""
    if not isinstance(value, list | dict):
        yield path, value
        return
    for step, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _leaves([*path, step], item)


def _about(node: Node) -> dict[str, Value]:
    state = "active" if node.active else "inactive"
    return {"certname": node.name, "environment": node.environment, "node_state": state}


def _node_row(node: Node) -> Row:
    row = _about(node)
    row["catalog_environment"] = node.environment if node.compiled else None
    row["facts_environment"] = None if node.facts is None else node.environment
    if node.active:
        row["deactivated"] = row["expired"] = None
    return row


def _export_row(export: Export) -> Row:
    return _resource_row(export, export.node) | {"exported": True, "tags": sorted(export.tags)}


def _resource_row(resource: Resource, node: Node) -> dict[str, Value]:
    is_whole = isinstance(resource, Export | Copy) or keeps_parameters(resource.type)
    return _about(node) | {
        "source": resource,
        "type": resource.type,
        "title": resource.title,
        "exported": False,
        "tags": [resource.type.lower(), *resource.explicit_tags, UNKNOWN],
        "file": resource.file,
        "line": resource.line,
        "parameters": resource.parameters if is_whole else Partly(resource.parameters),
    }
