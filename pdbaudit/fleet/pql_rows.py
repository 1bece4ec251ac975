"""The fleet as the rows that PuppetDB holds, so that a query can be answered from a file too."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache

from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict
from pdbaudit.fleet.collectors import CollectorIndex
from pdbaudit.fleet.declared import DeclaredResources
from pdbaudit.fleet.exports import Exports
from pdbaudit.fleet.trail import Trail
from pdbaudit.model.catalogs import Node
from pdbaudit.model.exports import Copy, Export
from pdbaudit.puppet.matching import AllOf, Comparison
from pdbaudit.puppet.names import capitalised
from pdbaudit.puppet.pql_matching import Partly, Row, RowMatcher
from pdbaudit.puppet.pql_syntax import RefusedQueryError, Select, Test
from pdbaudit.puppet.resources import SCAFFOLDING, Resource, may_be_define
from pdbaudit.puppet.values import UNKNOWN, Value
from pdbaudit.sources.classifier import keeps_parameters

_ROW_ORDER = ("certname", "type", "title", "name")


def is_read_for_queries(name: str) -> bool:
    """Classes and defines are. Resources of native types are too many, and lose their values."""
    return may_be_define(capitalised(name)) and capitalised(name) not in SCAFFOLDING


class StoredRows:
    """Only active nodes' rows are here, as in PuppetDB's answers."""

    def __init__(
        self,
        nodes: Sequence[Node],
        exports: Exports,
        declared: DeclaredResources,
        trail: Trail,
        collectors: CollectorIndex,
        *,
        read_whole: bool = False,
    ) -> None:
        """Unless the source was `read_whole`, only what the manifests' queries name is known."""
        self._read_whole = read_whole
        self._nodes = [node for node in nodes if node.active]
        self._exports, self._declared, self._trail = exports, declared, trail
        self._collectors, self._names = collectors, collectors.manifests.queried_names
        self._matcher = RowMatcher(self._rows_for)
        self.exports = cache(self._find_exports)
        self.unexported = cache(self._find_unexported)

    def passing(self, select: Select) -> list[Row]:
        """The rows that pass a query's filter, in a stable order. Raises RefusedQueryError."""
        found = []
        for row in self._rows_for(select):
            if (verdict := self._matcher.matches(select.filter, row)) is MAYBE:
                raise RefusedQueryError("tests what pdbaudit does not know")
            if verdict is YES:
                found.append(row)
        return sorted(found, key=lambda row: [row.get(key) for key in _ROW_ORDER])

    def may_tell_of(self, select: Select, certnames: Collection[str]) -> bool:
        """Whether a query may return these nodes, their facts or their unexported resources."""
        if select.wanted("exported") == (True,):
            return False
        try:
            for row in self._rows_for(select):
                is_theirs = row["certname"] in certnames and not row.get("exported")
                if is_theirs and self._matcher.matches(select.filter, row) is not NO:
                    return True
        except RefusedQueryError:
            return True
        return False

    def _find_exports(self, select: Select) -> dict[Export, Verdict]:
        """The exports that a query returns, or may. Raises RefusedQueryError."""
        if select.entity != "resources" or select.wanted("exported") == (False,):
            return {}
        found = {}
        for export in self._candidates(select):
            verdict = self._matcher.matches(select.filter, _export_row(export))
            if verdict is not NO:
                found[export] = verdict
        return found

    def _find_unexported(self, select: Select) -> list[tuple[Resource, Verdict]]:
        """The same of the other resources, once for each node that has them."""
        found = []
        for resource, row in self._unexported_rows(select):
            if (verdict := self._matcher.matches(select.filter, row)) is not NO:
                found.append((resource, verdict))
        return found

    def _candidates(self, select: Select) -> Iterator[Export]:
        terms = []
        for test in select.required:
            if isinstance(test, Test) and test.operator == "=" and isinstance(test.value, str):
                name = test.field.removeprefix("parameters.")
                is_parameter = name != test.field and name.isidentifier()
                if is_parameter != (name in ("tag", "title")):
                    terms.append(Comparison(name, "==", test.value))
        for type_ in select.wanted("type") or self._exports.types:
            matching = self._collectors.export_index(str(type_)).matching((AllOf(tuple(terms)),))
            yield from (export for export, _ in matching if export.active)

    def _rows_for(self, select: Select) -> Iterable[Row]:
        if select.entity == "resources":
            others = (row for _, row in self._unexported_rows(select))
            return [*map(_export_row, self._candidates(select)), *others]
        if select.entity == "nodes":
            return map(_node_row, self._nodes)
        if select.entity == "inventory":
            return map(self._inventory_row, (n for n in self._nodes if n.facts is not None))
        if select.entity == "facts" and ((names := select.wanted("name")) or self._read_whole):
            return self._fact_rows(list(map(str, names or ())))
        raise RefusedQueryError(f"needs rows of {select.entity} that are not read")

    def _unexported_rows(self, select: Select) -> Iterator[tuple[Resource, Row]]:
        if select.wanted("exported") == (True,):
            return
        types = select.wanted("type")
        is_class = types == ("Class",)
        names = select.wanted("title") if is_class else types
        if is_class and not names and self._read_whole:
            names = tuple({each.title for each in self._declared.of_type("Class")})
        for name in map(str, names or [""]):
            was_read = name.lower() in self._names and is_read_for_queries(name)
            if not (was_read or (self._read_whole and name)):
                raise RefusedQueryError("is about resources that the audit does not read")
            held: list[tuple[Node, Resource]] = []
            for resource in self._declared.running(name.lower()):
                held += ((node, resource) for node in self._declared.holders(resource))
            flows = self._trail.of_type(name)
            held += flows.receiver.paired_with(flows.copy)
            for node, resource in held:
                if node.active:
                    yield resource, _resource_row(resource, node, [UNKNOWN], exported=False)

    def _facts(self, node: Node) -> Mapping[str, Value]:
        facts = node.facts or {}
        return (
            facts if self._read_whole else Partly({name: facts.get(name) for name in self._names})
        )

    def _inventory_row(self, node: Node) -> Row:
        facts = self._facts(node)
        row = {"certname": node.name, "environment": node.environment}
        return row | {"facts": facts, "trusted": _fact(facts, "trusted")}

    def _fact_rows(self, names: list[str]) -> Iterator[Row]:
        for node in self._nodes:
            row = {"certname": node.name, "environment": node.environment}
            facts = self._facts(node)
            for name in names or facts:
                if (value := _fact(facts, name)) is not None:
                    yield row | {"name": name, "value": value}


def _fact(facts: Mapping[str, Value], name: str) -> Value:
    return facts[name] if isinstance(facts, Partly) else facts.get(name)


def _node_row(node: Node) -> Row:
    row = {"certname": node.name, "deactivated": None, "expired": None}
    return row | dict.fromkeys(("catalog_environment", "facts_environment"), node.environment)


def _export_row(export: Export) -> Row:
    return _resource_row(export, export.node, export.tags, exported=True)


def _resource_row(resource: Resource, node: Node, tags: Collection[object], exported: bool) -> Row:
    is_whole = isinstance(resource, Export | Copy) or keeps_parameters(resource.type)
    return {
        "certname": node.name,
        "environment": node.environment,
        "type": resource.type,
        "title": resource.title,
        "exported": exported,
        "tags": [*resource.explicit_tags, *tags],
        "file": resource.file,
        "line": resource.line,
        "parameters": resource.parameters if is_whole else Partly(resource.parameters),
    }
