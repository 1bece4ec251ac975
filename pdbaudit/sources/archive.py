"""PuppetDB's own export archive."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from pdbaudit.common.errors import CannotAuditError
from pdbaudit.model.catalogs import Catalogs, Export, Holdings, Node
from pdbaudit.model.codes import NONE, Codes, codes
from pdbaudit.model.needs import Needs
from pdbaudit.puppet.resources import (
    FRAGMENT,
    NATIVE_FRAGMENT,
    SCAFFOLDING,
    Ref,
    Resource,
    may_wrap,
)
from pdbaudit.sources.records import (
    NAMING_PARAMETERS,
    Record,
    container_names,
    export_from,
    keeps_parameters,
    moment,
    optional,
    required,
    resource_from,
    shallow,
)
from pdbaudit.sources.tarball import Member, foreign

_NO_CATALOGS = (
    "holds no catalogs. PuppetDB 7 writes such an archive, without an error, once any node is "
    "deactivated. Use `pdbaudit snapshot` against the server instead."
)
_NO_FACTS = (
    "the archive ends before its facts, as an export that failed midway does, so catalogs may "
    "be missing too. Use `pdbaudit snapshot` against the server instead"
)


@dataclass
class _Catalog:
    environment: str | None
    compiled: datetime
    exports: list[Export] = field(default_factory=list)
    copies: Codes = field(init=False)
    containers: Codes = field(init=False)
    declared: Codes = field(init=False)


def read_archive(path: Path, members: Iterable[Member], needs: Needs) -> Catalogs:
    reader = _Reader(needs)
    clock = None
    for member in members:
        if member.path.suffix != ".json" or member.path.name.startswith("._"):
            continue
        if member.path.name == "export-metadata.json":
            clock = moment(member.json(), "timestamp")
        elif member.path.parent.name == "catalogs":
            reader.add_catalog(member.json())
        elif member.path.parent.name == "facts":
            reader.add_facts(member.json())
    if clock is None:
        raise foreign(path)
    if not reader.catalogs:
        raise CannotAuditError(f"{path} {_NO_CATALOGS}")
    return reader.finish(str(path), clock)


class _Reader:
    def __init__(self, needs: Needs) -> None:
        self._wanted_facts = None if needs.everything else needs.facts
        self.catalogs: dict[str, _Catalog] = {}
        self._facts: dict[str, dict[str, Any]] = {}
        self._fact_environments: dict[str, str | None] = {}
        self._fact_names: set[str] = set()
        self._code_names: set[str] = set()
        self._resources: list[Resource] = []
        self._resource_codes: dict[tuple[Any, ...], int] = {}
        self._containers: dict[Ref, int] = {}
        self._expansions: dict[Ref, set[Ref]] = defaultdict(set)
        self._has_edges = False

    def add_facts(self, record: Record) -> None:
        name, values = required(record, "certname", str), required(record, "values", dict)
        self._fact_names.update(values)
        wanted = values.keys() if self._wanted_facts is None else self._wanted_facts & set(values)
        self._facts[name] = shallow({key: values[key] for key in wanted})
        self._fact_environments[name] = optional(record, "environment", str)

    def add_catalog(self, record: Record) -> None:
        name = required(record, "certname", str)
        catalog = _Catalog(
            optional(record, "environment", str), moment(record, "producer_timestamp")
        )
        if name in self.catalogs and self.catalogs[name].compiled > catalog.compiled:
            return
        parents, children = self._containment(optional(record, "edges", list) or [])
        copies, containers, declared = [], [], []
        inner_fragments = set()
        for each in required(record, "resources", list):
            ref = Ref(required(each, "type", str), required(each, "title", str))
            if required(each, "exported", bool):
                export = export_from(each, NONE)
                export.containers = container_names(ref, parents)
                catalog.exports.append(export)
                self._follow(ref, children)
            elif each.get("file") is None and ref.type not in SCAFFOLDING:
                copies.append(self._code(each))
                containers.append(self._container(parents[ref]))
                self._follow(ref, children)
            elif ref.type == NATIVE_FRAGMENT and FRAGMENT.lower() in each["tags"]:
                inner_fragments.add(ref.title)
            else:
                declared.append(self._code(_trimmed(each)))
            self._code_names.add(ref.code_name if ref.type == "Class" else ref.type.lower())
        for export in catalog.exports:
            if export.type == FRAGMENT:
                export.expanded = export.title in inner_fragments
            else:
                export.expanded = may_wrap(export.type) and bool(children[export.ref])
        catalog.copies, catalog.containers = codes(copies), codes(containers)
        catalog.declared = codes(declared)
        self.catalogs[name] = catalog

    def _containment(
        self, edges: list[Record]
    ) -> tuple[dict[Ref, list[Ref]], dict[Ref, list[Ref]]]:
        parents, children = defaultdict(list), defaultdict(list)
        for edge in edges:
            self._has_edges = True
            if edge["relationship"] == "contains":
                outer = Ref(edge["source"]["type"], edge["source"]["title"])
                inner = Ref(edge["target"]["type"], edge["target"]["title"])
                parents[inner].append(outer)
                if inner.type != "Class":
                    children[outer].append(inner)
        return parents, children

    def _follow(self, ref: Ref, children: dict[Ref, list[Ref]]) -> None:
        """Record what `ref` expands to."""
        pending = [ref]
        for outer in pending:
            if may_wrap(outer.type) and children[outer]:
                self._expansions[outer].update(children[outer])
                pending += set(children[outer]).difference(pending)

    def _container(self, parents: list[Ref]) -> int:
        return self._containers.setdefault(min(parents), len(self._containers)) if parents else NONE

    def _code(self, record: Record) -> int:
        parameters = json.dumps(record.get("parameters"), sort_keys=True)
        key = record["type"], record["title"], record.get("file"), record.get("line"), parameters
        if key not in self._resource_codes:
            self._resource_codes[key] = len(self._resources)
            self._resources.append(resource_from(record))
        return self._resource_codes[key]

    def finish(self, origin: str, clock: datetime) -> Catalogs:
        nodes, held = [], {}
        for code, name in enumerate(sorted({*self.catalogs, *self._facts})):
            facts = self._facts.get(name)
            if catalog := self.catalogs.get(name):
                nodes.append(Node(name, catalog.environment, True, catalog.compiled, facts))
                held[code] = catalog
                for export in catalog.exports:
                    export.node = code
            else:
                nodes.append(Node(name, self._fact_environments[name], facts=facts))

        def holdings(resources: list[Codes]) -> Holdings:
            sizes = [len(each) for each in resources]
            return Holdings(np.repeat(codes(held), sizes), np.concatenate(resources))

        copies = holdings([catalog.copies for catalog in held.values()])
        copies.container = np.concatenate([catalog.containers for catalog in held.values()])
        return Catalogs(
            origin,
            clock,
            nodes,
            exports=[export for catalog in held.values() for export in catalog.exports],
            resources=self._resources,
            containers=list(self._containers),
            copies=copies,
            declared=holdings([catalog.declared for catalog in held.values()]),
            expansions=dict(self._expansions),
            code_names=self._code_names,
            fact_names=self._fact_names,
            has_edges=self._has_edges,
            has_node_states=False,
            doubt="" if self._facts else _NO_FACTS,
        )


def _trimmed(record: Record) -> Record:
    if keeps_parameters(record["type"]):
        return record
    given = required(record, "parameters", dict)
    return {**record, "parameters": {k: given[k] for k in NAMING_PARAMETERS if k in given}}
