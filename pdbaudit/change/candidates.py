"""What to try adding to a collector's query, the smallest and most natural first.

Only what states a reason is tried: never a list of hosts, or a fact that nobody named.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pdbaudit.fleet.families import Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.catalogs import Export, Node
from pdbaudit.model.codes import distinct
from pdbaudit.model.findings import Finding
from pdbaudit.model.policy import Policy
from pdbaudit.puppet.manifests import Manifests
from pdbaudit.puppet.manifests.lexer import ManifestError, tokenize
from pdbaudit.puppet.names import host_name
from pdbaudit.puppet.resources import NATIVE_FRAGMENT
from pdbaudit.puppet.values import shown

_NOT_IN_TAG = "[^A-Za-z0-9_.:-]"
_NAME = re.compile(r"[a-z_]\w*", re.ASCII)
_MOST_PARAMETERS = 100


@dataclass(frozen=True)
class Candidate:
    query: str
    tag: str = ""  # the expression with which the exports must be tagged first
    prefix: str = ""  # how each such tag begins
    retagged: Mapping[int, Export] = field(default_factory=dict)


class Side(NamedTuple):
    """Something that a manifest can say of its node."""

    name: str
    variable: str  # without the `$`
    value: Callable[[Node], Any]


ENVIRONMENT = Side("env", "environment", lambda node: node.environment)
CERTNAME = Side("host", "trusted['certname']", lambda node: node.name)
HOSTNAME = Side("host", "trusted['hostname']", lambda node: host_name(node.name))


def fact_side(fleet: Fleet, dotted: str) -> Side:
    steps = (
        [dotted]
        if dotted in fleet.catalogs.fact_names
        else dotted.removeprefix("facts.").split(".")
    )
    root, keys = ("trusted", steps[1:]) if steps[0] == "trusted" else ("facts", steps)
    variable = root + "".join(f"[{key if key.isdecimal() else shown(key)}]" for key in keys)
    name = re.sub(r"[^a-z0-9_]", "_", steps[-1].lower()) or "side"
    return Side(name, variable, lambda node: node.fact(dotted))


class Candidates:
    """`meant` is one flow, or own export, that has to stay: an export and its receiver."""

    def __init__(
        self,
        fleet: Fleet,
        policy: Policy,
        manifests: Manifests,
        finding: Finding,
        family: Family,
        meant: tuple[int, int] | None,
    ) -> None:
        self._fleet, self._manifests = fleet, manifests
        self._finding, self._family, self._meant = finding, family, meant
        self._boundaries = [fact_side(fleet, fact) for fact in dict.fromkeys(policy.boundaries)]
        self._exports = fleet.exports[family.exports.start : family.exports.stop]

    def in_order(self, others: Sequence[Export]) -> Iterator[Candidate]:
        """`others` are the exports of the other families that the collector takes."""
        seen = set()
        for kind in (self._as_they_are(others), self._with_a_new_tag()):
            for candidate in kind:
                for each in (candidate, *self._sparing(candidate, others)):
                    if each.query not in seen:
                        seen.add(each.query)
                        yield each

    def _sparing(self, candidate: Candidate, others: Sequence[Export]) -> Iterator[Candidate]:
        """The same, asked only of this family."""
        marks = self._marks(others) if others else []
        if marks and "!=" not in candidate.query:
            yield replace(candidate, query=f"(tag != {shown(marks[0])} or {candidate.query})")

    def _marks(self, others: Sequence[Export]) -> list[str]:
        """The tags that the whole family has and no other export, explicit ones first."""
        common = frozenset.intersection(*(export.tags for export in self._exports))
        common = common.difference(*(export.tags for export in others))
        # One exporter's tags may be about that host.
        hosts = {host_name(self._fleet.nodes[export.node].name) for export in self._exports}
        explicit = (t for t in self._exports[0].explicit_tags if not any(h in t for h in hosts))
        return [tag for tag in (*sorted(explicit), self._family.declared_in) if tag in common]

    def _as_they_are(self, others: Sequence[Export]) -> Iterator[Candidate]:
        yield from (Candidate(f"tag == {term}") for term in self._written_tags())
        if self._meant:
            export, node = self._fleet.exports[self._meant[0]], self._meant[1]
            for side in (
                *self._parameters(node),
                ENVIRONMENT,
                *self._boundaries,
                CERTNAME,
                HOSTNAME,
            ):
                yield from map(Candidate, _named_in(export, side, self._fleet.nodes[node]))
        if self._finding.check not in ("host-local", "wrong-role"):
            # That no flow of the family is meant may hold for today's nodes only.
            return
        if others:
            wanted = frozenset.intersection(*(export.explicit_tags for export in others))
            wanted = wanted.difference(*(export.tags for export in self._exports))
            if len({export.node for export in others}) > 1:
                yield from (Candidate(f"tag == {shown(tag)}") for tag in sorted(wanted))
        yield from (Candidate(f"tag != {shown(tag)}") for tag in self._marks(others))

    def _written_tags(self) -> list[str]:
        """The parts of the export's `tag` attribute that depend on the node."""
        export = self._exports[0]
        environment = self._fleet.nodes[export.node].environment
        declared = self._manifests.declaration(export.file, export.line, environment)
        terms = _items(declared.tag_text) if declared and declared.tag_text else []
        return [term for term in terms if "$" in term and term[0] in '$"']

    def _parameters(self, node: int) -> list[Side]:
        instances = self._fleet.instances(self._finding.collecting)
        given = next((each.parameters for holder, each in instances if holder == node), {})
        names = [name for name in sorted(given) if _NAME.fullmatch(name)][:_MOST_PARAMETERS]
        return [Side(name, name, _always(given[name])) for name in names]

    def _with_a_new_tag(self) -> Iterator[Candidate]:
        # That type finds its file by its tag.
        if self._family.type == NATIVE_FRAGMENT:
            return
        check, subject = self._finding.check, self._finding.subject
        sides = {"cross-environment": [ENVIRONMENT], "host-local": [CERTNAME]}
        sides["ignored-tag"] = self._boundaries
        sides["cross-boundary"] = [fact_side(self._fleet, subject)] if subject else []
        yield from filter(None, map(self._tagged_by, sides.get(check, [])))

    def _tagged_by(self, side: Side) -> Candidate | None:
        fleet, exports = self._fleet, self._fleet.active_exports(self._family)
        involved = {fleet.exports[export].node for export in exports}
        involved.update(distinct(fleet.flows_of(self._family).receiver))
        values = {node: side.value(fleet.nodes[node]) for node in involved}
        if not all(isinstance(value, str | int) for value in values.values()):
            return None
        texts = {node: _text(value) for node, value in values.items()}
        inner = side.variable
        if any(re.search(_NOT_IN_TAG, text) for text in set(texts.values())):
            # Puppet refuses a tag with other characters.
            inner = f"regsubst(${inner}, '{_NOT_IN_TAG}', '_', 'G')"
            texts = {node: re.sub(_NOT_IN_TAG, "_", text) for node, text in texts.items()}
        prefix = self._free_prefix(f"{side.name}_")
        retagged = {}
        for code in exports:
            export = fleet.exports[code]
            tag = prefix + texts[export.node]
            parameters = export.parameters | {"tag": [export.parameters.get("tag"), tag]}
            retagged[code] = replace(
                export, tags=export.tags | {tag.lower()}, parameters=parameters
            )
        expression = f'"{prefix}${{{inner}}}"'
        return Candidate(f"tag == {expression}", expression, prefix, retagged)

    def _free_prefix(self, prefix: str) -> str:
        """One that the family's tags do not have yet, and that no collector asks for."""
        taken = set().union(*(export.tags for export in self._exports))
        asked = [c.query_text for c in self._manifests.collectors if c.type == self._family.type]
        while any(tag.startswith(prefix) for tag in taken) or any(prefix in q for q in asked):
            prefix = f"for_{prefix}"
        return prefix


def _always(value: Any) -> Callable[[Node], Any]:
    return lambda node: value


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _named_in(export: Export, side: Side, receiver: Node) -> Iterator[str]:
    """Queries that hold for this export because it names the receiver's side."""
    value = side.value(receiver)
    if not isinstance(value, str | int) or isinstance(value, bool) or value == "":
        return
    word = re.compile(rf"(?<![a-z0-9]){re.escape(str(value))}(?![a-z0-9])", re.IGNORECASE)
    texts = [("tag", tag) for tag in sorted(export.explicit_tags)]
    texts += [("title", export.title)] if side in (CERTNAME, HOSTNAME) else []
    for name, text in texts:
        if found := word.search(text):
            before, after = (
                re.sub(r'(["\\$])', r"\\\1", part)
                for part in (text[: found.start()], text[found.end() :])
            )
            plain = not (before or after) and isinstance(value, str)
            wanted = f"${side.variable}" if plain else f'"{before}${{{side.variable}}}{after}"'
            yield f"{name} == {wanted}"
    for name, given in sorted(export.parameters.items()):
        if given == value and name != "tag" and _NAME.fullmatch(name):
            yield f"{name} == ${side.variable}"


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
