"""Compares a compile of the deployed code with a node's stored catalog.

Unless the two have the same resources, exports and copies, a difference under the proposed code
says nothing about the change. Their values may differ: this machine lacks the server's secrets,
and a snapshot may have them masked. So the edit between the two compiles is applied to the stored
values, and other nodes go on collecting those.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Set
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from pdbaudit.changes.preview.resources import ComparedCatalog
from pdbaudit.common.masking import masker
from pdbaudit.common.secrets import MASK, PASSWORD, Secret
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.classifier import Role, keeps_parameters, role_of
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.puppet.resources import Ref, Resource, normalise_ref
from pdbaudit.sources.compiler.pool import Compilers
from pdbaudit.sources.compiler.worker import Compiled, Job, KeyOrder
from pdbaudit.sources.whole_catalogs import WireCatalog, WireResource

Parameter = tuple[Ref, str]  # a resource, and the name of one of its parameters

# What eyaml.rb puts in the place of a value that it cannot decrypt. In a tag it is in lower case.
ENCRYPTED = re.compile(r"(?i:ENC)_[0-9a-f]{28}")
_UNKNOWN_SECRET = re.compile(f"{ENCRYPTED.pattern}|{re.escape(MASK)}")
# In a name, any text may stand for these: also for the hash in a masked snapshot, and for what the
# worker puts in the place of the server's own folders and name.
_UNKNOWN_PART = re.compile(
    rf"{_UNKNOWN_SECRET.pattern}|masked[a-z]{{0,8}}[0-9a-f]{{20}}|/unknown/\w+|unknown\.invalid"
)
_WORD = re.compile(rf"{_UNKNOWN_SECRET.pattern}|[^\W_]+|.", re.DOTALL)
_BETWEEN_QUOTES = re.compile(r"""[^"'\\]+""")
_KEY_ORDER = "the order of keys in a hash of facts, which PuppetDB does not keep"


class StandIn(NamedTuple):
    """A value of a compile on this machine, in whose place the stored catalog has another."""

    parameter: str
    compiled: Any
    stored: Any
    is_in_copy: bool = False


class Baseline:
    """One node's compile of the deployed code, compared with its stored catalog."""

    def __init__(self, fleet: Fleet, job: Job, compiled: Compiled) -> None:
        self._fleet, self._node = fleet, job.node
        self.job, self.compiled = job, compiled
        self.depends_on_key_order = False
        self.has_stored_resources = False  # the compile has exactly the stored resources
        # The compiled and the stored value, wherever they differ. None is no value.
        self.other_values: dict[Parameter, tuple[Any, Any]] = {}
        self.unsteady: set[Parameter] = set()  # they differ between two like compiles
        self.exports: set[Ref] = set()
        self.copies: set[Ref] = set()
        # The stored spelling of each compiled title and tag that has a secret in it.
        self._stored_names: dict[str, str] = {}
        self._stored_only: list[str] = []  # the titles and tags that the compile lacks

        # Why the compile is unlike the stored catalog in more than its values.
        if compiled.error:
            self.mismatch = f"the deployed code fails here: {compiled.error}"
        else:
            self.mismatch = compiled.unknown or self._compare(compiled.catalog(job.node))

    @property
    def why_not_reproduced(self) -> str:
        """Return why the deployed code does not reproduce the node, or "" if it does."""
        why = self.mismatch
        if why and self.depends_on_key_order:
            why += f"; that depends on {_KEY_ORDER}"
        if why and self.compiled.denied:
            why += f"; {self.compiled.denied}"
        return why

    def _compare(self, catalog: WireCatalog) -> str:
        """Note the values that differ. Return how the resources differ, or "" if they do not."""
        stored = stored_resources(self._fleet, self._node)
        stored_titles, titles = defaultdict(set), defaultdict(set)
        for resources in stored.values():
            for ref in resources:
                stored_titles[ref.type].add(ref.title)
        for resource in catalog.resources:
            titles[resource.type].add(resource.title)
        for type_ in titles:
            self._stored_names |= _pair_by_secrets(titles[type_], stored_titles[type_])

        compiled: dict[Role, dict[Ref, WireResource]] = {role: {} for role in Role}
        for resource in catalog.resources:
            role = role_of(resource.type, resource.exported, resource.file, resource.tags or ())
            compiled[role][self._stored_ref(resource.ref)] = resource
        self.exports, self.copies = set(compiled[Role.EXPORT]), set(compiled[Role.COPY])
        unmatched = {}
        for role in stored:
            self._note_other_values(role, compiled[role], stored[role])
            lacking = sorted(stored[role].keys() - compiled[role].keys())
            unmatched[role] = lacking + [ref for ref in compiled[role] if ref not in stored[role]]
            self._stored_only += [ref.title for ref in lacking]

        self.has_stored_resources = not any(unmatched.values())
        odd_own = unmatched[Role.OWN]
        if classes := [ref for ref in odd_own if ref.type == "Class"]:
            return f"{_describe_mismatch('classes', classes, stored[Role.OWN])} (see --enc)"
        if unmatched[Role.EXPORT]:
            return _describe_mismatch("exports", unmatched[Role.EXPORT], stored[Role.EXPORT])
        if retagged := self._find_other_tags(compiled[Role.EXPORT]):
            return f"its stored catalog has other tags on the exports {some(retagged, 2)}"
        if odd_copies := [ref for ref in unmatched[Role.COPY] if not self._is_due_anyway(ref)]:
            return _describe_mismatch("copies", odd_copies, stored[Role.COPY])
        # Resources also follow from what a node collects and queries, which may have changed since
        # its last run.
        has_new_copies = unmatched[Role.COPY] or any(
            ref in self.copies and self._is_due_anyway(ref) for ref, _ in self.other_values
        )
        if odd_own and not (has_new_copies or self.compiled.has_queried):
            return _describe_mismatch("resources", odd_own, stored[Role.OWN])
        return ""

    def _stored_ref(self, ref: Ref) -> Ref:
        return Ref(ref.type, self._stored_names.get(ref.title, ref.title))

    def _note_other_values(
        self, role: Role, compiled: Mapping[Ref, WireResource], stored: Mapping[Ref, Resource]
    ) -> None:
        for ref in stored.keys() & compiled.keys():
            ours, theirs = compiled[ref].parameters, stored[ref].parameters
            if ours == theirs or (role is Role.OWN and not keeps_parameters(ref.type)):
                continue
            for name in ours.keys() | theirs.keys():
                if ours.get(name) != theirs.get(name):
                    self.other_values[ref, name] = ours.get(name), theirs.get(name)

    def _find_other_tags(self, compiled: Mapping[Ref, WireResource]) -> list[Ref]:
        """Return the exports whose tags differ from the stored ones, in more than a secret."""
        retagged = []
        for export in self._fleet.exports.of_node(self._node):
            tags = {tag.lower() for tag in compiled[export.ref].tags or ()}
            self._stored_names |= _pair_by_secrets(tags, export.tags)
            if export.tags != {self._stored_names.get(tag, tag).lower() for tag in tags}:
                retagged.append(export.ref)
                self._stored_only += sorted(export.tags - tags)
        return retagged

    def _is_due_anyway(self, copy: Ref) -> bool:
        """Tell whether the node's next run would bring or drop a copy, with the code unchanged."""
        exports = self._fleet.exports.known_as(normalise_ref(copy))
        return not exports or not all(self._node.compiled_after(e.node) for e in exports)

    def stored_text(self) -> str:
        """Return the stored titles and values that the compile did not reproduce, as one text."""
        texts = list(self._stored_only)
        for parameter in sorted(self.other_values):
            _, stored_value = self.other_values[parameter]
            texts.append(str(stored_value))
        return " ".join(texts).replace("\\n", " ").replace("\\t", " ")

    def note_unsteady_values(self, again: Compiled) -> None:
        """Note the values that come out differently in a second compile of the same."""
        first, second = ComparedCatalog(self.compiled).values, ComparedCatalog(again).values
        for ref in first.keys() & second.keys():
            for name, value in first[ref].items():
                if second[ref].get(name) != value:
                    self.unsteady.add((self._stored_ref(ref), name))
        # An unsteady value that equals the stored one does so by luck, so it is noted as another.
        for resource in self.compiled.catalog(self._node).resources:
            for name, value in resource.parameters.items():
                if self.is_unsteady(resource.ref, name):
                    parameter = self._stored_ref(resource.ref), name
                    self.other_values.setdefault(parameter, (value, value))

    def is_unsteady(self, compiled: Ref, name: str) -> bool:
        return (self._stored_ref(compiled), name) in self.unsteady

    def with_stored_values(self, compiled: Compiled) -> WireCatalog:
        """Return a compile's catalog, with the stored values wherever the code made no change."""
        catalog = compiled.catalog(self._node)
        if names := self._stored_names:
            for resource in catalog.resources:
                resource.title = names.get(resource.title, resource.title)
                resource.tags = [names.get(tag.lower(), tag) for tag in resource.tags or ()]
            for edge in catalog.edges or ():
                for end in (edge.source, edge.target):
                    end.title = names.get(end.title, end.title)
        by_ref = {resource.ref: resource.parameters for resource in catalog.resources}
        for (ref, name), (deployed, stored) in self.other_values.items():
            parameters = by_ref.get(ref, {})
            is_unsteady = name in parameters and (ref, name) in self.unsteady
            value = stored if is_unsteady else apply_edit(deployed, parameters.get(name), stored)
            parameters.pop(name, None)
            if value is not None:
                parameters[name] = value
        return catalog

    def stand_ins(self) -> list[StandIn]:
        """Return the titles, tags and values that the server compiles as others."""
        found = []
        for names in self._stored_names.items():
            found += [StandIn("title", *names), StandIn("tag", *names)]
        for (ref, name), values in self.other_values.items():
            found.append(StandIn(name, *values, is_in_copy=ref in self.copies))
        return found


def stored_resources(fleet: Fleet, node: Node) -> dict[Role, dict[Ref, Resource]]:
    """Return the exports, the copies and the node's own resources in its stored catalog."""
    copies = fleet.copies.traced.to(node).copy.distinct
    copies += fleet.copies.untraced.to(node).copy.distinct
    return {
        Role.EXPORT: {export.ref: export for export in fleet.exports.of_node(node)},
        Role.COPY: {copy.ref: copy for copy in copies},
        Role.OWN: {resource.ref: resource for resource in fleet.declared.on(node)},
    }


def find_stored_secrets(stand_ins: Iterable[StandIn]) -> Iterator[Secret]:
    """Yield what the stored catalogs have where a compile has a secret, or a stand-in for one.

    No name or shape need give the stored one away, and other nodes' compiles are handed it.
    """
    for stand_in in stand_ins:
        for text in _text_in_place_of_secrets(stand_in.compiled, stand_in.stored):
            yield Secret(PASSWORD, text, 0)


def _describe_mismatch(noun: str, refs: list[Ref], stored: Collection[Ref]) -> str:
    def describe(ref: Ref) -> str:
        return f"{ref} ({'only stored' if ref in stored else 'only compiled here'})"

    return f"its stored catalog differs in the {noun} {some(refs, 2, describe)}"


def _pair_by_secrets(compiled: Set[str], stored: Set[str]) -> dict[str, str]:
    """Return the stored name for each compiled title or tag that differs only in a secret."""
    ours, theirs = compiled - stored, stored - compiled
    pairs: set[tuple[str, str]] = set()
    for name in ours:
        pairs.update((name, other) for other in _same_but_for_secrets(name, theirs))
    for name in theirs:
        pairs.update((other, name) for other in _same_but_for_secrets(name, ours))
    # A name that fits several is paired with none.
    uses = Counter(name for pair in pairs for name in pair)
    return {here: there for here, there in pairs if uses[here] == uses[there] == 1}


def _same_but_for_secrets(name: str, others: Set[str]) -> list[str]:
    parts = _UNKNOWN_PART.split(masker().mask(name))
    if len(parts) == 1:
        return []
    pattern = re.compile(".+".join(map(re.escape, parts)), re.DOTALL)
    return [other for other in others if pattern.fullmatch(other)]


def _strings_in(value: Any) -> set[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return set().union(*map(_strings_in, value))
    return {value} if isinstance(value, str) else set()


def _text_in_place_of_secrets(compiled: Any, stored: Any) -> Iterator[str]:
    """Yield the parts of a stored value that stand where the compiled one has a secret."""
    if isinstance(compiled, dict) and isinstance(stored, dict):
        for key in compiled.keys() & stored.keys():
            yield from _text_in_place_of_secrets(compiled[key], stored[key])
    elif isinstance(compiled, list) and isinstance(stored, list):
        for items in zip(compiled, stored, strict=False):
            yield from _text_in_place_of_secrets(*items)
    elif isinstance(compiled, str) and isinstance(stored, str):
        masked = masker().mask(compiled)
        if not _UNKNOWN_SECRET.search(masked):
            return
        ours, theirs = _WORD.findall(masked), _WORD.findall(stored)
        differences = SequenceMatcher(None, ours, theirs).get_opcodes()
        for kind, start, end, their_start, their_end in differences:
            if kind == "replace" and _UNKNOWN_SECRET.search("".join(ours[start:end])):
                yield "".join(theirs[their_start:their_end])


def find_baselines(
    fleet: Fleet, compilers: Compilers, first: Mapping[Job, Compiled]
) -> dict[Node, Baseline]:
    """Return each node's baseline. Few nodes need more than their `first` compile."""
    baselines = {job.node: Baseline(fleet, job, compiled) for job, compiled in first.items()}

    # Other resources may be due to the order of keys in the facts. A guess at the agent's order
    # counts only if it reproduces the node.
    for is_reversed in (False, True):
        jobs = []
        for baseline in baselines.values():
            if baseline.compiled.packed and baseline.mismatch:
                order = KeyOrder("" if is_reversed else baseline.stored_text(), is_reversed)
                jobs.append(baseline.job._replace(key_order=order))
        for job, compiled in zip(jobs, compilers.run(jobs), strict=True):
            guess = Baseline(fleet, job, compiled)
            if not guess.mismatch:
                baselines[job.node] = guess
            elif guess.mismatch != baselines[job.node].mismatch:
                baselines[job.node].depends_on_key_order = True

    jobs = []
    for baseline in baselines.values():
        if not baseline.mismatch and baseline.compiled.may_vary:
            jobs.append(baseline.job._replace(is_repeat=True))
    for job, again in zip(jobs, compilers.run(jobs), strict=True):
        if again.packed:
            baselines[job.node].note_unsteady_values(again)
    return baselines


def find_nodes_that_ask_by_stand_ins(
    stand_ins: Mapping[Node, list[StandIn]], compiles: Iterable[tuple[Node, Compiled]]
) -> dict[Node, str]:
    """Return why each node is not checked whose collector or query tests a stand-in for a secret.

    The stored fleet answers, and it has the real secret. So the server would get another answer.
    """
    # For each text that only compiles here have, the parameters that hold it; and by node, its own.
    parameters, own = defaultdict(set), defaultdict(set)
    for node, of_node in stand_ins.items():
        for name, here, stored, is_in_copy in of_node:
            for text in () if is_in_copy else _strings_in(here) - _strings_in(stored):
                parameters[text.lower()].add(name)
                own[node].add(text.lower())
    reasons = {}
    for node, compiled in compiles:
        for line in compiled.asked:
            question = line.decode(errors="replace").lower()
            for text in _BETWEEN_QUOTES.findall(question):
                is_tested = any(name in question for name in parameters.get(text, ()))
                if is_tested or text in own[node] or ENCRYPTED.search(text):
                    asker = "query" if question.startswith("query") else "collector"
                    reasons[node] = (
                        f"a {asker} tests a value that is not the server's, such as a secret "
                        "that this machine lacks"
                    )
    return reasons


def apply_edit(deployed: Any, proposed: Any, stored: Any) -> Any:
    """Return the stored value, with the edit that leads from `deployed` to `proposed`.

    This is a three-way merge, of text word by word. So a secret that the edit does not touch
    stays as it is stored. Where both differ from the deployed value, the proposed one wins.
    """
    if proposed == deployed:
        return stored
    versions = deployed, proposed, stored
    if all(isinstance(value, dict) for value in versions):
        merged = dict(proposed)
        for key in deployed.keys() & proposed.keys() & stored.keys():
            merged[key] = apply_edit(deployed[key], proposed[key], stored[key])
        return merged
    if all(isinstance(value, list) for value in versions):
        if len(deployed) == len(proposed) == len(stored):
            return [apply_edit(*items) for items in zip(*versions, strict=True)]
        as_words = [list(map(json.dumps, value)) for value in versions]
        return [json.loads(item) for item in _merge_words(*as_words)]
    if all(isinstance(value, str) for value in versions):
        return "".join(_merge_words(*(_WORD.findall(text) for text in versions)))
    return proposed


def _merge_words(deployed: list[str], proposed: list[str], stored: list[str]) -> list[str]:
    untouched = SequenceMatcher(None, deployed, proposed).get_matching_blocks()
    merged = list(proposed)
    differences = SequenceMatcher(None, deployed, stored).get_opcodes()
    # From the end, so that a replacement does not move the words that are still to be replaced.
    for kind, start, end, stored_start, stored_end in reversed(differences):
        if kind == "equal":
            continue
        for in_deployed, in_proposed, size in untouched:
            if size and in_deployed <= start and end <= in_deployed + size:
                shift = in_proposed - in_deployed
                merged[start + shift : end + shift] = stored[stored_start:stored_end]
                break
    return merged


def name_parameters(parameters: set[Parameter]) -> str:
    """Return the first few parameters, as in "content of File[/etc/motd]"."""
    return some([f"{name} of {ref}" for ref, name in sorted(parameters)], 2)
