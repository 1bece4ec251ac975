"""What to try adding to a collector's query to end a leak, the smallest and most natural first.

First come queries for something that the exports have already, then queries for a new tag. Only
what states a reason is tried: never a list of hosts, or a fact that nobody named. Whether a
candidate works is for `proof` to say.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from pdbaudit.changes.prediction import ReplacedCollectors
from pdbaudit.checks.findings import Finding, Intent
from pdbaudit.checks.policy import Policy, fact_text
from pdbaudit.common.grouping import grouped
from pdbaudit.fixes.edits import group_by_declaration, has_tag
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.manifests.lexer import ManifestError, tokenize
from pdbaudit.puppet.matching import Comparison
from pdbaudit.puppet.resources import NATIVE_FRAGMENT, host_name
from pdbaudit.puppet.values import as_puppet_code, escape_for_double_quotes

_NOT_IN_TAG = "[^A-Za-z0-9_.:-]"
_NAME = re.compile(r"[a-z_]\w*", re.ASCII)

WantedFlow = tuple[Export, Node]  # an export and a node that must keep it, perhaps its own


class Leak:
    """A finding as the search sees it: flows that one fix must end, from one or more families."""

    def __init__(self, finding: Finding) -> None:
        assert finding.main.intent
        self.finding, self.flows, self.intent = finding, finding.rows, finding.main.intent
        self.collecting = finding.main.collecting  # the class, define or node block
        self.occurrences = grouped(finding.occurrences, lambda occurrence: occurrence.family)
        self.families = sorted(family for family in self.occurrences if family)
        self.type = self.families[0].type


@dataclass(frozen=True)
class Candidate:
    """An addition to a collector's query, and any new tag that the exports need for it."""

    query: str
    tag: str = ""  # the new tag as Puppet code, such as "env_${::environment}"
    tag_prefix: str = ""  # its fixed beginning, such as env_
    retagged: Mapping[Export, Export] = field(default_factory=dict)  # each export, with that tag
    spares_others: bool = False  # the query is sure to hold for the exports of all other families


class _Trait(NamedTuple):
    """A variable by which a manifest can tell nodes apart, such as the environment or a fact."""

    name: str  # to begin a new tag with
    variable: str  # without the `$`
    value_on: Callable[[Node], Any]


# No parameter or local variable can hide `$::environment`, `$facts` or `$trusted`.
_ENVIRONMENT = _Trait("env", "::environment", lambda node: node.environment)
_CERTNAME = _Trait("host", "trusted['certname']", lambda node: node.name)
_HOSTNAME = _Trait("host", "trusted['hostname']", lambda node: host_name(node.name))


def exports_of(fleet: Fleet, families: Iterable[Family]) -> Iterator[Export]:
    """Yield the exports of these families, those of inactive nodes too."""
    for family in families:
        yield from fleet.exports.of_family(family)


def propose_candidates(
    replaced: ReplacedCollectors, leak: Leak, wanted: WantedFlow | None, policy: Policy
) -> Iterator[Candidate]:
    """Yield the candidates for a leak through these collectors, in the order to try them."""
    proposer = _Proposer(replaced, leak.families)
    yield from proposer.with_sparing_forms(proposer.for_existing_values(leak, wanted, policy))
    yield from proposer.with_sparing_forms(proposer.for_new_tags(leak.intent))

    # Other declarations of the class, which do not leak, may need the new tag to stay collected.
    siblings = replaced.fleet.exports.with_same_key(leak.families[0])
    families = {family for family in siblings if replaced.bears_on(family)}.union(leak.families)
    if len(families) > len(leak.families):
        proposer = _Proposer(replaced, sorted(families))
        yield from proposer.with_sparing_forms(proposer.for_new_tags(leak.intent))


class _Proposer:
    """Makes candidates for some families. "Other" exports are the rest of what is collected."""

    def __init__(self, replaced: ReplacedCollectors, families: list[Family]) -> None:
        self._replaced, self._fleet, self._families = replaced, replaced.fleet, families
        self._family_set = set(families)
        self._exports = list(exports_of(self._fleet, families))
        self._proposed: set[tuple[str, str]] = set()

    def with_sparing_forms(self, candidates: Iterable[Candidate]) -> Iterator[Candidate]:
        """Yield each new candidate, and then a form of it that lets all other exports through.

        For exports that alone have the tag `web`, that form is `(tag != 'web' or CANDIDATE)`.
        """
        for candidate in candidates:
            if (candidate.query, candidate.tag) in self._proposed:
                continue
            self._proposed.add((candidate.query, candidate.tag))
            yield candidate
            if any(self._other_exports()) and self._own_tags and "!=" not in candidate.query:
                query = f"(tag != {as_puppet_code(self._own_tags[0])} or {candidate.query})"
                yield replace(candidate, query=query, spares_others=True)

    def for_existing_values(
        self, leak: Leak, wanted: WantedFlow | None, policy: Policy
    ) -> Iterator[Candidate]:
        """Yield the candidates that need no edit to the exports."""
        for expression in _variable_tags(self._fleet, self._exports[0]):
            yield Candidate(f"tag == {expression}")
        if wanted:
            export, receiver = wanted
            parameters = _parameter_traits(self._fleet, leak.collecting, receiver)
            boundaries = [_fact_trait(self._fleet, fact) for fact in policy.boundary_facts]
            for trait in (*parameters, _ENVIRONMENT, *boundaries, _CERTNAME, _HOSTNAME):
                for query in _queries_naming(trait, export, receiver):
                    yield Candidate(query)
        # These queries refuse the families on every node, for good. That is wrong for a leak across
        # a boundary: a node that is added later on the exporters' side would want them.
        if leak.intent.own_host or leak.intent.other_roles:
            for tag in self._tags_of_others():
                yield Candidate(f"tag == {as_puppet_code(tag)}")
            for tag in self._own_tags:
                yield Candidate(f"tag != {as_puppet_code(tag)}", spares_others=True)

    def for_new_tags(self, intent: Intent) -> Iterator[Candidate]:
        """Yield the candidates that first tag each export with its host, environment or fact."""
        # A concat_fragment may find its file by its `tag`, and would not with a second one.
        if self._replaced.type == NATIVE_FRAGMENT:
            return
        traits = [_fact_trait(self._fleet, fact) for fact in intent.same_facts]
        if intent.own_environment or intent.own_host:
            traits.append(_CERTNAME if intent.own_host else _ENVIRONMENT)
        for trait in traits:
            if candidate := self._tag_with(trait):
                yield candidate

    def _tag_with(self, trait: _Trait) -> Candidate | None:
        """Return the candidate that tags with a trait, or None if a node has no value for it."""
        exports = [export for export in self._exports if export.active]
        nodes = {export.node for export in exports}
        for family in self._families:
            nodes.update(self._fleet.copies.of_family(family).receivers)
        values = [trait.value_on(node) for node in nodes]
        if not all(isinstance(value, str | int) for value in values):
            return None
        code = trait.variable
        if any(re.search(_NOT_IN_TAG, fact_text(value)) for value in values):
            # Puppet refuses a tag with other characters.
            code = f"regsubst(${code}, '{_NOT_IN_TAG}', '_', 'G')"

        prefix, retagged = self._free_prefix(f"{trait.name}_", code, exports), {}
        for export in exports:
            tag = prefix + re.sub(_NOT_IN_TAG, "_", fact_text(trait.value_on(export.node)))
            tags = export.tags | {tag.lower()}
            parameters = export.parameters | {"tag": [export.parameters.get("tag"), tag]}
            retagged[export] = replace(export, tags=tags, parameters=parameters)
        expression = _interpolation(prefix, code)
        return Candidate(f"tag == {expression}", expression, prefix, retagged)

    def _free_prefix(self, prefix: str, code: str, exports: list[Export]) -> str:
        """Return a prefix that no tag or query has yet, or else that of a rollout under way."""
        declarations = group_by_declaration(self._fleet, exports)
        tags_in_use: set[str] = set()
        for export in self._exports:
            tags_in_use.update(export.tags)
        queries = self._fleet.collectors.query_texts(self._replaced.type)
        while prefix in queries or any(tag.startswith(prefix) for tag in tags_in_use):
            if any(has_tag(declared, _interpolation(prefix, code)) for declared in declarations):
                break
            prefix = f"for_{prefix}"
        return prefix

    def _other_exports(self) -> Iterator[Export]:
        others = (family for family in self._replaced.families if family not in self._family_set)
        return exports_of(self._fleet, others)

    @cached_property
    def _own_tags(self) -> list[str]:
        """The tags that all these exports have and no other export, explicit ones first."""
        index = self._fleet.collectors.export_index(self._replaced.type)
        class_tag, own_tags = self._families[0].declared_in, []
        for tag in (*sorted(self._exports[0].explicit_tags), class_tag):
            if not all(tag in export.tags for export in self._exports):
                continue
            # With a single exporter, a tag that all have may yet be about that host.
            if tag != class_tag and any(host_name(e.node.name) in tag for e in self._exports):
                continue
            tagged = index.matching((Comparison("tag", "==", tag),))
            others = (e.family for e, _ in tagged if e.family not in self._family_set)
            if not any(self._replaced.bears_on(family) for family in others):
                own_tags.append(tag)
        return own_tags

    def _tags_of_others(self) -> list[str]:
        """Return the explicit tags that all other exports have and these lack.

        There are none if all the others are from one node, since its tags may be about that host.
        """
        first = next(self._other_exports(), None)
        if first is None or all(other.node is first.node for other in self._other_exports()):
            return []
        shared = []
        for tag in sorted(first.explicit_tags.difference(*(e.tags for e in self._exports))):
            if all(tag in other.explicit_tags for other in self._other_exports()):
                shared.append(tag)
        return shared


def _interpolation(prefix: str, code: str) -> str:
    return f'"{prefix}${{{code}}}"'


def _fact_trait(fleet: Fleet, dotted_name: str) -> _Trait:
    path = dotted_name.removeprefix("facts.").split(".")
    if dotted_name in fleet.catalogs.fact_names:
        path = [dotted_name]
    variable, keys = ("trusted", path[1:]) if path[0] == "trusted" else ("facts", path)
    for key in keys:
        variable += f"[{key if key.isdecimal() else as_puppet_code(key)}]"
    name = re.sub(r"[^a-z0-9_]", "_", path[-1].lower()) or "side"
    return _Trait(name, variable, lambda node: node.fact(dotted_name))


def _parameter_traits(fleet: Fleet, code_name: str, receiver: Node) -> list[_Trait]:
    """Return the parameters of a class or define, with the values that they have on one node."""
    instances = fleet.instances.of(code_name).get(receiver)
    parameters = instances[0].parameters if instances else {}

    def trait(name: str) -> _Trait:
        return _Trait(name, name, lambda node: parameters[name])

    return [trait(name) for name in sorted(parameters) if _NAME.fullmatch(name)]


def _queries_naming(trait: _Trait, export: Export, receiver: Node) -> Iterator[str]:
    """Yield a query for each tag, title or parameter of an export that has the receiver's trait.

    For the tag `pool_staging` and a receiver in staging: `tag == "pool_${::environment}"`.
    """
    value = trait.value_on(receiver)
    if not isinstance(value, str | int) or isinstance(value, bool) or value == "":
        return
    whole_word = re.compile(rf"(?<![a-z0-9]){re.escape(str(value))}(?![a-z0-9])", re.IGNORECASE)
    texts = [("tag", tag) for tag in sorted(export.explicit_tags)]
    if trait in (_CERTNAME, _HOSTNAME):
        texts.append(("title", export.title))
    for name, text in texts:
        if not (match := whole_word.search(text)):
            continue
        before = escape_for_double_quotes(text[: match.start()])
        after = escape_for_double_quotes(text[match.end() :])
        if before or after or isinstance(value, int):
            yield f'{name} == "{before}${{{trait.variable}}}{after}"'
        else:
            yield f"{name} == ${trait.variable}"
    for name, parameter in sorted(export.parameters.items()):
        if parameter == value and name != "tag" and _NAME.fullmatch(name):
            yield f"{name} == ${trait.variable}"


def _variable_tags(fleet: Fleet, export: Export) -> list[str]:
    """Return, as written, the items of an export's `tag` attribute that hold a variable."""
    code = fleet.manifests.declaration(export.file, export.line, export.node.environment)
    items = _array_items(code.tag_text) if code and code.tag_text else []
    return [item for item in items if "$" in item and item[0] in '$"']


def _array_items(expression: str) -> list[str]:
    """Return the items of an array as they are written. Any other expression is one item."""
    try:
        tokens = tokenize(expression)
    except ManifestError:
        return []
    if not (expression.startswith("[") and expression.endswith("]")):
        return [expression]
    items, depth, item_start = [], 0, 1
    for index, kind in enumerate(tokens.kinds):
        if kind[-1] in "[({":
            depth += 1
        elif kind in ("]", ")", "}"):
            depth -= 1
        if (kind, depth) in ((",", 1), ("]", 0)):
            items.append(tokens.folded(item_start, index))
            item_start = index + 1
    return items
