"""Compares each node's two compiled catalogs, resource by resource.

What counts is what the agent would act on: parameters, relationships, containment, and the files
that `source` leads to. Lines of manifests do not, and automatic tags only on an export. One node's
catalogs are in memory at a time, and of a difference only as much is kept as will be shown.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from pdbaudit.changes.difference import (
    Cause,
    FleetDifference,
    ParameterChange,
    ResourceChange,
    ResourceChanges,
    diff_texts,
)
from pdbaudit.changes.sharing import CHANGES, LOSES
from pdbaudit.common.masking import masker
from pdbaudit.common.secrets import Secret, secrets_in
from pdbaudit.common.wording import some
from pdbaudit.fleet.classifier import Containment, Role, role_of
from pdbaudit.fleet.exports import Export, NodeRow
from pdbaudit.fleet.queries import ReturnedRow
from pdbaudit.puppet.resources import (
    FRAGMENT,
    FRAGMENTS,
    RELATIONSHIPS,
    Ref,
    Resource,
    capitalised,
    strings,
)
from pdbaudit.sources.compiler.code import Environment
from pdbaudit.sources.compiler.worker import Compiled
from pdbaudit.sources.whole_catalogs import WireResource

# These stand beside a resource's parameters, and no parameter can have such a name.
_CONTAINERS, _EXPORTED, _SERVED = "contained in", "is exported", "file at source"
_TAGS, _MISSING = "all tags", "missing source"
_LONGEST_FILE_SHOWN = 1 << 20


class Detail(NamedTuple):
    """What is to be shown of the resources that differ."""

    all_resources: bool = False  # and not only those of nodes whose query has another answer
    values: bool = False
    diffs: bool = False


@dataclass(frozen=True)
class Sensitive:
    """A value that is Sensitive or holds one. Only its digest leaves the compiler."""

    digest: str


@dataclass(frozen=True)
class _ServedFile:
    """A file of a module, which the agent fetches."""

    digest: str
    path: str = field(compare=False)  # as the server has it

    def read(self, environment: Environment) -> str | None:
        """Return its text, or None if it is binary or long.

        The digest proves that this is the file which the compile saw inside the sandbox.
        """
        path = environment.on_this_machine(Path(self.path))
        try:
            if not path.is_file() or path.stat().st_size > _LONGEST_FILE_SHOWN:
                return None
            content = path.read_bytes()
            is_text = hashlib.sha256(content).hexdigest() == self.digest and b"\0" not in content
            return content.decode() if is_text else None
        except (OSError, ValueError):
            return None


class _Resource(WireResource):
    """A resource with what unstored.rb adds to it."""

    sensitive: dict[str, str] = {}  # noqa: RUF012
    served: dict[str, tuple[str, str]] = {}  # noqa: RUF012
    missing: list[str] = []  # noqa: RUF012


class ComparedCatalog:
    """A compiled catalog, in the form in which two are compared."""

    def __init__(self, compiled: Compiled) -> None:
        parts = compiled.unpack(_Resource)
        self.values: dict[Ref, dict[str, Any]] = {}
        self.containers: dict[Ref, set[Ref]] = defaultdict(set)
        self.export_tags: dict[Ref, list[str]] = {}
        self.inner_fragments: set[Ref] = set()
        self.collected: set[Ref] = set()  # the copies, and what is inside them
        containment = Containment()
        for edge in parts.edges:
            self.containers[edge.target.ref].add(edge.source.ref)
            containment.add(edge.source.ref, edge.target.ref)
        for resource in parts.resources:
            ref = resource.ref
            self.values[ref] = _values_of(resource)
            if resource.exported:
                self.export_tags[ref] = sorted(resource.tags or ())
            role = role_of(resource.type, resource.exported, resource.file, resource.tags or ())
            if role is Role.INNER_FRAGMENT:
                self.inner_fragments.add(ref)
            elif role is Role.COPY:
                self.collected.update([ref], *containment.expansion(ref).values())


def _values_of(resource: _Resource) -> dict[str, Any]:
    values = resource.parameters
    for name in values.keys() & {*RELATIONSHIPS, "tag"}:
        values[name] = sorted(set(strings(values[name]))) or None
    for name, digest in resource.sensitive.items():
        values[name] = Sensitive(digest)
    for name, (digest, path) in resource.served.items():
        values[f"{_SERVED}/{name}" if name else _SERVED] = _ServedFile(digest, path)
    if resource.missing:
        values[_MISSING] = resource.missing
    if resource.exported:
        values[_EXPORTED] = True
    return values


def _is_same(old: Any, new: Any) -> bool:
    if old != new or isinstance(old, str | Sensitive | _ServedFile):
        return bool(old == new)
    # As JSON, 1, 1.0 and true differ, as they do to a template.
    return json.dumps(old, sort_keys=True) == json.dumps(new, sort_keys=True)


class NodeCompiles(NamedTuple):
    """The compiles of one node that are compared."""

    certname: str
    old: Compiled
    first: Compiled  # of the proposed code, with the answers that `old` got
    new: Compiled  # of the proposed code, once the fleet has settled
    environments: tuple[Environment, Environment]  # the deployed and the proposed one
    is_unsteady: Callable[[Ref, str], bool]  # of a parameter that no two compiles agree on


def compare_catalogs(
    nodes: list[NodeCompiles], difference: FleetDifference, detail: Detail
) -> ResourceChanges:
    """Return the resources that differ. Nodes on which one changes alike share an entry."""
    causes = _find_causes(difference)
    secrets: set[Secret] = set()
    listed: dict[object, ResourceChange] = {}
    counts = {}
    without_source = defaultdict(list)
    for node in sorted(nodes, key=lambda node: node.certname):
        if node.old.packed == node.new.packed:
            continue
        differing = dict(_find_differences(node))
        if differing:
            counts[node.certname] = len(differing)
        for ref in _find_lost_sources(node, differing):
            without_source[ref].append(node.certname)
        has_new_answer = _has_new_answer(node)
        lists_all = has_new_answer or detail.all_resources
        if not (lists_all or detail.diffs):
            continue
        due_to_answers = _due_to_answers(node, differing) if has_new_answer else set()
        for ref, each in differing.items():
            parameters = []
            for name, values in each.values.items():
                texts = _texts(node, name, values) if detail.diffs and each.shows_diff else ()
                secrets.update(secrets_in(list(texts), name))
                parameters.append(_describe(ref, name, values, texts, detail))
            # A fragment's content is in the diff of its concat file.
            is_in_concat = ref.type in FRAGMENTS and _SERVED not in each.values
            if not lists_all and (is_in_concat or not any(shown.diff for shown in parameters)):
                continue
            because = None
            if ref in due_to_answers:
                because = tuple(causes.get(node.certname, ()))
            change = ResourceChange(each.kind, ref, parameters, has_new_answer, because, [])
            listed.setdefault(_likeness(change), change).nodes.append(node.certname)
    # A diff may show the middle of a key, without the line by which that is known for one.
    masker().learn(secrets)
    changes = sorted(listed.values(), key=lambda c: (c.because is None, -len(c.nodes), c.ref))
    return ResourceChanges(changes, counts, detail.all_resources, without_source)


class _Difference(NamedTuple):
    """How one resource differs on one node."""

    kind: str  # "added", "removed" or "changed"
    values: dict[str, tuple[Any, Any]]  # the old and the new one, by name. None is no value
    is_collected: bool
    shows_diff: bool  # False: the code says show_diff => false


def _find_differences(node: NodeCompiles) -> Iterator[tuple[Ref, _Difference]]:
    old, new = ComparedCatalog(node.old), ComparedCatalog(node.new)
    in_both = old.values.keys() & new.values.keys()
    found = {}
    for ref in old.values | new.values:
        was, now = old.values.get(ref, {}), new.values.get(ref, {})
        values = {}
        for name in sorted(was.keys() | now.keys()):
            if not (_is_same(was.get(name), now.get(name)) or node.is_unsteady(ref, name)):
                values[name] = was.get(name), now.get(name)
        kind = "changed" if ref in in_both else "added" if ref in new.values else "removed"
        # A container that is only renamed moves nothing.
        containers = old.containers[ref], new.containers[ref]
        if kind == "changed" and (containers[0] ^ containers[1]) & in_both:
            values[_CONTAINERS] = sorted(map(str, containers[0])), sorted(map(str, containers[1]))
        tags = old.export_tags.get(ref), new.export_tags.get(ref)
        # Where the parameter `tag` differs, that says it better.
        if all(tags) and tags[0] != tags[1] and was.get("tag") == now.get("tag"):
            values[_TAGS] = tags
        if values or kind != "changed":
            is_collected = ref in old.collected or ref in new.collected
            switches = {str(version.get("show_diff")).lower() for version in (was, now)}
            found[ref] = _Difference(kind, values, is_collected, not switches & {"false", "no"})

    for ref, difference in found.items():
        # The Concat_fragment inside a Concat::Fragment repeats it, but for the file at `source`.
        is_inner = ref in old.inner_fragments or ref in new.inner_fragments
        is_of_source = difference.values.keys() & {_SERVED, _MISSING}
        if is_of_source or not (is_inner and Ref(FRAGMENT, ref.title) in found):
            yield ref, difference


def _find_lost_sources(node: NodeCompiles, differing: Mapping[Ref, _Difference]) -> list[Ref]:
    """Return the resources whose `source` comes to lead to no file.

    A file that the deployed code lacks too is not the change's doing. Only the server may have it.
    """
    missing = {}
    for ref, difference in differing.items():
        if sources := difference.values.get(_MISSING, (None, None))[1]:
            missing[ref] = sources
    if not missing:
        return []
    missing_before = set()
    for resource in node.old.unpack(_Resource).resources:
        missing_before.update(resource.missing)
    return [ref for ref, sources in missing.items() if not missing_before.issuperset(sources)]


def _describe(
    ref: Ref, name: str, values: tuple[Any, Any], texts: tuple[str | None, ...], detail: Detail
) -> ParameterChange:
    """Return what is shown of one parameter. With its two `texts`, that includes their diff."""
    if any(isinstance(value, Sensitive) for value in values):
        return ParameterChange(name, is_sensitive=True)
    path = ref.title + name.removeprefix(_SERVED) if name.startswith(_SERVED) else ref.title
    diff = diff_texts(path, texts[0], texts[1]) if texts else ""
    old, new = (f"sha256:{v.digest}" if isinstance(v, _ServedFile) else v for v in values)
    return ParameterChange(name, (old, new) if detail.values else None, diff)


def _texts(node: NodeCompiles, name: str, values: tuple[Any, Any]) -> tuple[str | None, ...]:
    """Return the old and the new text of a file or of some lines, or nothing for another value."""
    texts = []
    for value, environment in zip(values, node.environments, strict=True):
        text = value.read(environment) if isinstance(value, _ServedFile) else value
        if value is not None and not isinstance(text, str):
            return ()
        texts.append(text)
    is_file = name == "content" or name.startswith(_SERVED)
    return tuple(texts) if is_file or any(text and "\n" in text for text in texts) else ()


def _likeness(change: ResourceChange) -> object:
    """Return what nodes must have in common to share an entry. The context of a diff may differ."""
    parameters = []
    for parameter in change.parameters:
        edited = [line for line in parameter.diff.split("\n") if line.startswith(("+", "-"))]
        parameters.append(parameter._replace(diff="\n".join(edited)))
    text = json.dumps(parameters, sort_keys=True)
    return change.kind, change.ref, text, change.has_new_answer, change.because


# Why a query has another answer


def _has_new_answer(node: NodeCompiles) -> bool:
    """Tell whether a query has another answer. One that is only reworded has not."""
    old, new = (
        {line: digest for line, digest in compiled.asked.items() if line.startswith(b"query")}
        for compiled in (node.old, node.new)
    )
    if any(old[line] != new[line] for line in old.keys() & new.keys()):
        return True
    return set(old.values()) != set(new.values())


def _due_to_answers(node: NodeCompiles, differing: Mapping[Ref, _Difference]) -> set[Ref]:
    """Return the resources that differ because of a query's answer.

    Those are not what the node collects, nor what the code changes even with today's answers.
    """
    refs = {ref for ref, difference in differing.items() if not difference.is_collected}
    if node.first.packed and node.first is not node.new:
        return refs & dict(_find_differences(node._replace(old=node.first))).keys()
    # The code asks another query, so its edits cannot be told from what follows from the answer.
    return set()


def _find_causes(difference: FleetDifference) -> dict[str, list[Cause]]:
    """Return, by certname, why rows come into the answers of its queries, leave them or change."""
    before = lru_cache(maxsize=1)(difference.before.catalogs.whole_catalog)
    after = lru_cache(maxsize=1)(difference.after.catalogs.whole_catalog)
    causes = defaultdict(list)
    for kind, moved in difference.moves:
        flows = moved.where(collected_at=lambda at: at.via == "query")
        rows = flows.export.combined(flows.received, lambda export, row: (export, row))
        for export, row in sorted(rows.distinct, key=lambda pair: pair[0].node):
            name = export.node.name
            cause = Cause(name, _explain(kind, export, row, before(name), after(name)))
            for receiver in flows[rows.groups[export, row]].receivers:
                causes[receiver.name].append(cause)
    return {certname: list(dict.fromkeys(listed)) for certname, listed in causes.items()}


def _explain(
    kind: str, export: Export, row: Resource, before: Mapping[Ref, Any], after: Mapping[Ref, Any]
) -> str:
    """Return what happened to a row's node, as the rest of a sentence that starts with its name."""
    is_about_node = export.ref == Ref("Node", export.node.name)
    if kind == CHANGES:
        where = "the query's answer" if is_about_node else str(export.ref)
        return f"has other values in {where}"
    when, having, lacking = (
        ("no longer", before, after) if kind == LOSES else ("now", after, before)
    )
    refs = [] if is_about_node else [export.ref]
    if isinstance(row, ReturnedRow):
        refs += [Ref("Class", capitalised(name)) for name in row.classes]
    if moved := [ref for ref in dict.fromkeys(refs) if ref in having and ref not in lacking]:
        return f"{when} {'has' if isinstance(export, NodeRow) else 'exports'} {some(moved)}"
    what = "" if is_about_node else f" with {export.ref}"
    return f"is {when} in the query's answer{what}"
