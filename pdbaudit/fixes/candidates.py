"""What to try adding to a collector's query, the smallest and most natural first.

Only what states a reason is tried: never a list of hosts, or a fact that nobody named.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, filterfalse
from typing import Any, NamedTuple

from pdbaudit.changes.swap import ReplacedCollectors
from pdbaudit.checks.findings import Intent
from pdbaudit.checks.policy import Policy, fact_text
from pdbaudit.fixes.declarations import declarations_of, has_tag
from pdbaudit.fixes.leak import Leak
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.manifests.lexer import ManifestError, tokenize
from pdbaudit.puppet.matching import Comparison
from pdbaudit.puppet.names import host_name
from pdbaudit.puppet.resources import NATIVE_FRAGMENT
from pdbaudit.puppet.values import for_double_quotes, shown

_NOT_IN_TAG = "[^A-Za-z0-9_.:-]"
_NAME = re.compile(r"[a-z_]\w*", re.ASCII)
_MOST_PARAMETERS = 100


@dataclass(frozen=True)
class Candidate:
    query: str
    tag: str = ""  # the expression with which the exports must be tagged first
    prefix: str = ""  # how each such tag begins
    retagged: Mapping[Export, Export] = field(default_factory=dict)
    spares_others: bool = False  # it is true of every other family, by a tag that they lack


class NodeTrait(NamedTuple):
    """Something that a manifest can say of its node."""

    name: str
    variable: str  # without the `$`
    value: Callable[[Node], Any]


# No parameter or local variable can hide `$::environment`, `$facts` or `$trusted`.
ENVIRONMENT = NodeTrait("env", "::environment", lambda node: node.environment)
CERTNAME = NodeTrait("host", "trusted['certname']", lambda node: node.name)
HOSTNAME = NodeTrait("host", "trusted['hostname']", lambda node: host_name(node.name))


def _fact_trait(fleet: Fleet, dotted: str) -> NodeTrait:
    steps = (
        [dotted]
        if dotted in fleet.catalogs.fact_names
        else dotted.removeprefix("facts.").split(".")
    )
    root, keys = ("trusted", steps[1:]) if steps[0] == "trusted" else ("facts", steps)
    variable = root + "".join(f"[{key if key.isdecimal() else shown(key)}]" for key in keys)
    name = re.sub(r"[^a-z0-9_]", "_", steps[-1].lower()) or "side"
    return NodeTrait(name, variable, lambda node: node.fact(dotted))


def candidates(
    old: ReplacedCollectors, leak: Leak, meant: tuple[Export, Node] | None, policy: Policy
) -> Iterator[Candidate]:
    """`meant` is one flow, or own export, that has to stay: an export and its receiver."""
    exports = _SharedCollector(old, leak.families)
    yield from exports.also_sparing(_as_they_are(exports, leak, meant, policy))
    yield from exports.also_sparing(_with_a_new_tag(exports, leak.intent))
    # Declarations beside these, which do not leak today, may need the new tag to stay.
    kin = set(filter(old.bears_on, old.fleet.exports.with_same_key(leak.families[0])))
    if not kin.issubset(leak.families):
        exports = _SharedCollector(old, sorted(kin.union(leak.families)))
        yield from exports.also_sparing(_with_a_new_tag(exports, leak.intent))


class _SharedCollector:
    """Some families, among all that one collector takes."""

    def __init__(self, old: ReplacedCollectors, families: list[Family]) -> None:
        self.old, self.fleet, self.families = old, old.fleet, families
        self.exports = list(chain(*map(old.fleet.exports.of_family, families)))
        self._tried: set[tuple[str, str]] = set()

    def others(self) -> Iterator[Export]:
        families = filterfalse(set(self.families).__contains__, self.old.families)
        return chain.from_iterable(map(self.fleet.exports.of_family, families))

    def also_sparing(self, found: Iterable[Candidate]) -> Iterator[Candidate]:
        """Each query once, and then the same asked only of these families."""
        for candidate in found:
            if (candidate.query, candidate.tag) in self._tried:
                continue
            self._tried.add((candidate.query, candidate.tag))
            yield candidate
            if any(self.others()) and self.marks and "!=" not in candidate.query:
                query = f"(tag != {shown(self.marks[0])} or {candidate.query})"
                yield replace(candidate, query=query, spares_others=True)

    @cached_property
    def marks(self) -> list[str]:
        """The tags that all these exports have and no other, explicit ones first."""
        index, own = self.fleet.collectors.export_index(self.old.type), set(self.families)
        marks = []
        for tag in (*sorted(self.exports[0].explicit_tags), self.families[0].declared_in):
            if not all(tag in export.tags for export in self.exports):
                continue
            # One exporter's tags may be about that host.
            names_a_host = any(host_name(export.node.name) in tag for export in self.exports)
            if names_a_host and tag != self.families[0].declared_in:
                continue
            bearers = index.matching((Comparison("tag", "==", tag),))
            if not any(
                self.old.bears_on(export.family)
                for export, _ in bearers
                if export.family not in own
            ):
                marks.append(tag)
        return marks

    def marks_of_others(self) -> list[str]:
        """The explicit tags that none of these has, and all the others do, from several nodes."""
        first = next(self.others(), None)
        if first is None or all(other.node is first.node for other in self.others()):
            return []
        tags = first.explicit_tags.difference(*(export.tags for export in self.exports))
        return [tag for tag in sorted(tags) if all(tag in e.explicit_tags for e in self.others())]


def _as_they_are(
    shared: _SharedCollector, leak: Leak, meant: tuple[Export, Node] | None, policy: Policy
) -> Iterator[Candidate]:
    fleet = shared.fleet
    for term in _written_tags(fleet, shared.exports[0]):
        yield Candidate(f"tag == {term}")
    if meant:
        export, node = meant
        boundaries = [_fact_trait(fleet, fact) for fact in policy.boundary_facts]
        parameters = _parameters(fleet, leak.collecting, node)
        for trait in (*parameters, ENVIRONMENT, *boundaries, CERTNAME, HOSTNAME):
            yield from map(Candidate, _named_in(export, trait, node))
    # Otherwise, that no flow of the family is meant may hold for today's nodes only.
    if leak.intent.own_host or leak.intent.other_roles:
        for tag in shared.marks_of_others():
            yield Candidate(f"tag == {shown(tag)}")
        for tag in shared.marks:
            yield Candidate(f"tag != {shown(tag)}", spares_others=True)


def _written_tags(fleet: Fleet, export: Export) -> list[str]:
    """The parts of the export's `tag` attribute that depend on the node."""
    manifests = fleet.manifests
    declared = manifests.declaration(export.file, export.line, export.node.environment)
    terms = _items(declared.tag_text) if declared and declared.tag_text else []
    return [term for term in terms if "$" in term and term[0] in '$"']


def _parameters(fleet: Fleet, code_name: str, node: Node) -> list[NodeTrait]:
    instances = fleet.instances.of(code_name).get(node)
    given = instances[0].parameters if instances else {}
    names = list(filter(_NAME.fullmatch, sorted(given)))[:_MOST_PARAMETERS]
    return [NodeTrait(name, name, _always(given[name])) for name in names]


def _with_a_new_tag(shared: _SharedCollector, intent: Intent) -> Iterator[Candidate]:
    # That type finds its file by its tag.
    if shared.old.type == NATIVE_FRAGMENT:
        return
    traits = [_fact_trait(shared.fleet, fact) for fact in intent.same_facts]
    if intent.own_environment or intent.own_host:
        traits.append(CERTNAME if intent.own_host else ENVIRONMENT)
    for trait in traits:
        if candidate := _tagged_by(shared, trait):
            yield candidate


def _tagged_by(shared: _SharedCollector, trait: NodeTrait) -> Candidate | None:
    exports = [export for export in shared.exports if export.active]
    involved = {export.node for export in exports}
    for family in shared.families:
        involved.update(shared.fleet.copies.of_family(family).receivers)
    if not all(isinstance(trait.value(node), str | int) for node in involved):
        return None
    inner = trait.variable
    if any(re.search(_NOT_IN_TAG, fact_text(trait.value(node))) for node in involved):
        # Puppet refuses a tag with other characters.
        inner = f"regsubst(${inner}, '{_NOT_IN_TAG}', '_', 'G')"
    prefix, retagged = _prefix(shared, exports, f"{trait.name}_", inner), {}
    for export in exports:
        tag = prefix + re.sub(_NOT_IN_TAG, "_", fact_text(trait.value(export.node)))
        parameters = export.parameters | {"tag": [export.parameters.get("tag"), tag]}
        retagged[export] = replace(export, tags=export.tags | {tag.lower()}, parameters=parameters)
    expression = _tag_text(prefix, inner)
    return Candidate(f"tag == {expression}", expression, prefix, retagged)


def _tag_text(prefix: str, inner: str) -> str:
    return f'"{prefix}${{{inner}}}"'


def _prefix(shared: _SharedCollector, exports: list[Export], prefix: str, inner: str) -> str:
    """That of a rollout under way, or one that no tag has yet and no collector asks for."""
    declarations = declarations_of(shared.fleet, exports)
    taken = set().union(*(export.tags for export in shared.exports))
    asked = shared.fleet.collectors.query_texts(shared.old.type)
    while prefix in asked or any(tag.startswith(prefix) for tag in taken):
        if any(has_tag(each, _tag_text(prefix, inner)) for each in declarations):
            break
        prefix = f"for_{prefix}"
    return prefix


def _always(value: Any) -> Callable[[Node], Any]:
    return lambda node: value


def _named_in(export: Export, trait: NodeTrait, receiver: Node) -> Iterator[str]:
    """Queries that hold for this export because it names the receiver's trait."""
    value = trait.value(receiver)
    if not isinstance(value, str | int) or isinstance(value, bool) or value == "":
        return
    word = re.compile(rf"(?<![a-z0-9]){re.escape(str(value))}(?![a-z0-9])", re.IGNORECASE)
    texts = [("tag", tag) for tag in sorted(export.explicit_tags)]
    texts += [("title", export.title)] if trait in (CERTNAME, HOSTNAME) else []
    for name, text in texts:
        if found := word.search(text):
            before, after = map(for_double_quotes, (text[: found.start()], text[found.end() :]))
            plain = not (before or after) and isinstance(value, str)
            wanted = f"${trait.variable}" if plain else f'"{before}${{{trait.variable}}}{after}"'
            yield f"{name} == {wanted}"
    for name, given in sorted(export.parameters.items()):
        if given == value and name != "tag" and _NAME.fullmatch(name):
            yield f"{name} == ${trait.variable}"


def _items(expression: str) -> list[str]:
    """The items of an array as they are written, or else the one expression."""
    try:
        tokens = tokenize(expression)
    except ManifestError:
        return []
    if not (expression.startswith("[") and expression.endswith("]")):
        return [expression]
    items, depth, first = [], 0, 1
    for index, kind in enumerate(tokens.kinds):
        depth += (kind[-1] in "[({") - (kind in ("]", ")", "}"))
        if (kind, depth) in ((",", 1), ("]", 0)):
            items.append(tokens.folded(first, index))
            first = index + 1
    return list(filter(None, items))
