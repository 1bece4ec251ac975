"""Finds the resources that have lost their `@@`, for the check uncollected-export.

Puppet does not complain of these. The evidence is that a resource does nothing on its own node,
and fits a collector on another.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

from pdbaudit.checks.findings import Occurrence
from pdbaudit.checks.shared.uncollected import tags_compared
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import YES
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.collectors import CollectorRun
from pdbaudit.fleet.export_index import Queries, match
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.locations import Location
from pdbaudit.manifests.evaluation import Evaluation
from pdbaudit.puppet.concat import Fragment
from pdbaudit.puppet.resources import (
    FRAGMENTS,
    Resource,
    code_name_of_manifest,
    host_name,
    may_wrap,
)
from pdbaudit.puppet.values import UNKNOWN


class _LostExport(NamedTuple):
    """A node's own resource that other nodes would collect, if it were exported."""

    resource: Export
    runs: list[CollectorRun]  # the collectors that would take it
    why: str


def find_lost_exports(fleet: Fleet) -> Iterator[Occurrence]:
    """Yield an occurrence for each declaration that seems to have lost its `@@`."""
    types = {collector.type for collector in fleet.manifests.collectors if collector.exported}
    search = _LostExportSearch(fleet)
    for type_ in sorted(types):
        by_line = grouped(search.find(type_), lambda lost: str(lost.resource.location))
        for same_line in by_line.values():
            yield _describe_lost_exports(same_line)


class _LostExportSearch:
    """Tries the nodes' own resources on the other nodes' collectors."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._exporters = cache(self._find_exporters)
        self._local_lines = cache(self._find_local_lines)

    def find(self, type_: str) -> Iterator[_LostExport]:
        fleet = self._fleet
        if not fleet.collectors.by_node(type_):
            return
        has_parameters = may_wrap(type_) or type_ in FRAGMENTS
        resources = list(self._in_catalogs(type_) if has_parameters else self._in_manifests(type_))
        times_declared = Counter(resource.title for resource in resources)
        for resource in resources:
            # One title on several nodes was never exported: its copies would be duplicates.
            is_common = times_declared[resource.title] > 1 and str(UNKNOWN) not in resource.title
            if not is_common and (lost := self._judge(resource)):
                yield lost

    def _in_catalogs(self, type_: str) -> Iterator[Export]:
        """Yield the nodes' own fragments, or instances of a define."""
        fleet = self._fleet
        for resource in fleet.declared.of_type(type_):
            if not fleet.exports.defines_containing(resource.ref):
                for node in fleet.declared.nodes_with(resource):
                    yield _as_export(resource, node, fleet.locate(resource, node))

    def _in_manifests(self, type_: str) -> Iterator[Export]:
        """Yield the tagged resources of a native type, whose stored parameters are not read."""
        fleet = self._fleet
        for module, path, body, declaration in fleet.manifests.tagged_declarations(type_):
            for node, (instance, *_) in fleet.instances.of(body.container.name).items():
                autoloader = fleet.manifests.autoloader(node.environment)
                if module not in autoloader.visible:
                    continue
                scope = fleet.collectors.scope_of(node, {body.container.name: instance.parameters})
                value = Evaluation(scope, autoloader, body, module.name).value
                parameters = {item.name: value(item.expression) for item in declaration.attributes}
                title = str(value(declaration.titles[0]))
                resource = Resource(type_, title, parameters, path, declaration.line)
                installed = fleet.manifests.is_installed(path, node.environment)
                at = Location(
                    module.short_path(path), declaration.line, node.environment, installed
                )
                yield _as_export(resource, node, at)

    def _judge(self, resource: Export) -> _LostExport | None:
        """Return who would collect a local resource, which is given as the export it would be."""
        inner = resource if resource.type in FRAGMENTS else self._fragment_of(resource)
        if inner:
            return self._judge_by_target(resource, Fragment.of(inner))
        # A module from a Puppetfile may give its local resources and its exports the same tag.
        return None if resource.location.installed else self._judge_by_tag_and_title(resource)

    def _judge_by_target(self, resource: Export, fragment: Fragment) -> _LostExport | None:
        """Return the resource as lost if only other nodes have the file for its fragment."""
        files_on, node = self._fleet.concats.files, resource.node
        if files_on(node).targeted_by(fragment):
            return None
        runs = self._collectors(resource)
        runs = [run for run in runs if files_on(run.node).targeted_by(fragment)]
        why = f"its fragment ends up in no file: {node.name} has no concat {fragment.target}"
        return _LostExport(resource, runs, why) if runs else None

    def _judge_by_tag_and_title(self, resource: Export) -> _LostExport | None:
        """Return the resource as lost if a collector asks for its tag, or its title fits."""
        is_only_local_one = self._is_the_only_local_one(resource)
        if not (is_only_local_one or self._has_idle_tag(resource)):
            return None
        runs = self._collectors(resource)
        by_tag = [run for run in runs if tags_compared(run.queries) & resource.explicit_tags]
        if not by_tag:
            why = "like the others it is named after its host, and they are all exported"
            return _LostExport(resource, runs, why) if runs and is_only_local_one else None

        # A node that collects the type is expected to export it only if the exporters are peers.
        collecting = self._fleet.collectors.by_node(resource.type).keys()
        exporters = self._exporters(resource.type, by_tag[0].queries)
        if resource.node in collecting and not exporters <= collecting:
            return None
        tag = min(tags_compared(by_tag[0].queries) & resource.explicit_tags)
        why = f"it has the tag '{tag}', which that collector asks for"
        return _LostExport(resource, by_tag, why)

    def _collectors(self, resource: Export) -> list[CollectorRun]:
        """Return the other nodes' collectors that would take the resource, if it were exported.

        There are none if its own node realizes it with `<| |>`, or exports the same beside it.
        """
        fleet, node = self._fleet, resource.node
        if fleet.collectors.self_collectors(resource, exported=False):
            return []
        for export in fleet.exports.of_node(node):
            if (export.type, export.parameters) == (resource.type, resource.parameters):
                return []
        runs = []
        for other, candidates in fleet.collectors.that_may_collect([resource]).items():
            if other is not node:
                runs += [run for run in candidates if match(run.queries, resource) is YES]
        return runs

    def _is_the_only_local_one(self, define: Export) -> bool:
        """Return whether it is named after its host, and all other uses are exported."""
        if not may_wrap(define.type) or host_name(define.node.name) not in define.title:
            return False
        if define.node in self._fleet.collectors.by_node(define.type):
            return False
        return self._local_lines(define.type) == {str(define.location)}

    def _find_local_lines(self, type_: str) -> set[str]:
        """Return the lines at which nodes that do not collect a define apply it.

        The set is empty unless the define has exports, which are all named after their hosts.
        """
        fleet, lines = self._fleet, set[str]()
        exports, collecting = fleet.exports.of_type(type_), fleet.collectors.by_node(type_)
        if not exports or any(host_name(e.node.name) not in e.title for e in exports):
            return set()
        for node, instances in fleet.instances.of(type_.lower()).items():
            if node not in collecting:
                lines.update(str(fleet.locate(instance, node)) for instance in instances)
        return lines

    def _has_idle_tag(self, resource: Export) -> bool:
        """Return whether the resource has a tag that its own node may have no use for.

        A monitor may tag its own checks like those that it collects, so that tag has a use. The
        exception is a resource that is named after its node, where the node exports none like it.
        """
        fleet, node = self._fleet, resource.node
        if not resource.explicit_tags or node not in fleet.collectors.by_node(resource.type):
            return bool(resource.explicit_tags)
        for export in fleet.exports.of_node(node):
            if export.type == resource.type and export.explicit_tags & resource.explicit_tags:
                return False
        return host_name(node.name) in resource.title

    def _find_exporters(self, type_: str, queries: Queries) -> set[Node]:
        verdicts = self._fleet.collectors.export_index(type_).matching(queries)
        return {export.node for export, _ in verdicts}

    def _fragment_of(self, define: Export) -> Resource | None:
        """Return a fragment that an instance of a define seems to declare on its node, if any.

        The edges of a node's own defines are not read, so this goes by title and by manifest.
        """
        if not may_wrap(define.type):
            return None
        in_its_file = self._fragments.get((define.node, define.type.lower()), [])
        # A define in a main manifest is not known by its file.
        fragments = in_its_file or self._fragments.get((define.node, ""), [])
        named = next((item for item in fragments if define.title in item.title), None)
        return named or next(iter(in_its_file), None)

    @cached_property
    def _fragments(self) -> dict[tuple[Node, str], list[Resource]]:
        """The nodes' own fragments, by node and by the class or define of their manifest."""
        fragments = defaultdict(list)
        for fragment in self._fleet.concats.local:
            if not self._fleet.exports.defines_containing(fragment.ref):
                code_name = code_name_of_manifest(fragment.file or "")
                for node in self._fleet.declared.nodes_with(fragment):
                    fragments[node, code_name].append(fragment)
        return fragments


def _as_export(resource: Resource, node: Node, at: Location) -> Export:
    """Return the export that a node's own resource would be. It is in no fleet's exports."""
    return Export(
        *(resource.type, resource.title, resource.parameters, resource.file, resource.line),
        node=node,
        tags=resource.explicit_tags,
        containers=(),
        expanded=False,
        location=at,
        family=Family(resource.type, "", "", at, range(0)),
        position=-1,
    )


def _describe_lost_exports(lost: list[_LostExport]) -> Occurrence:
    first, runs, why = lost[0]
    at, collector = first.location, runs[0].collected_at
    return Occurrence(
        severity="warning",
        message=f"{first.type} resources at {at} seem meant for other nodes, but are not exported",
        fix=f"Write @@ before {first.type.lower()} at {at}.",
        edits=(at,),
        rows=Flows.of_exports(item.resource for item in lost),
        type=first.type,
        collecting=collector.code_name,
        subject=f"not exported in {at.file}",
        evidence=(
            f"{first.ref} stays on {first.node.name}, and the collector at {collector.location} "
            f"would take it to {some(certnames(run.node for run in runs))}",
            why,
        ),
        related=(at, collector.location) if collector.location else (at,),
    )
