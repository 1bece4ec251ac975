"""A node's compile of the deployed code, held against its stored catalog.

Unless the two agree, a difference under the proposed code says nothing about the change.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any

from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.classifier import Role, keeps_parameters, role_of
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.puppet.resources import Ref, Resource, comparable
from pdbaudit.sources.compiler.pool import Compilers, Job
from pdbaudit.sources.compiler.worker import Compiled, KeyOrder
from pdbaudit.sources.whole_catalogs import WireCatalog, WireResource

Parameter = tuple[Ref, str]

# A random value can come out the same twice, so it gets this many chances to differ.
_MOST_CHANCES = 4
_WORD = re.compile(r"\w+\W?|\W")
_KEY_ORDER = "the order of keys in a hash of facts, which PuppetDB does not keep"


class Baseline:
    def __init__(self, fleet: Fleet, job: Job, compiled: Compiled) -> None:
        self._fleet, self._node = fleet, job.node
        self.job, self.compiled = job, compiled
        self.depends_on_key_order = False
        # The compiled and the stored value, wherever they differ. None is no value.
        self._differences: dict[Parameter, tuple[Any, Any]] = {}
        # The differences that must be explained: by the time, chance or the server's name.
        self.unexplained: set[Parameter] = set()
        self.unsteady: set[Parameter] = set()  # they differ even with the same clock and seed
        self.shared: set[Ref] = set()  # its exports and copies
        self._stored_only: list[Ref] = []  # the classes, exports and copies that it lacks
        self._objection = compiled.unknown
        if compiled.error:
            self._objection = f"the deployed code fails here: {compiled.error}"
        if not self._objection:
            self._objection = self._compare(compiled.catalog(job.node))
        if self._objection:
            self._differences, self.unexplained = {}, set()

    def _compare(self, catalog: WireCatalog) -> str:
        fleet, node = self._fleet, self._node
        copies = (
            fleet.copies.traced.to(node).copy.distinct
            + fleet.copies.untraced.to(node).copy.distinct
        )
        stored: dict[Role, dict[Ref, Resource]] = {
            Role.EXPORT: {each.ref: each for each in fleet.exports.of_node(node)},
            Role.COPY: {each.ref: each for each in copies},
            Role.OWN: {each.ref: each for each in fleet.declared.on(node)},
        }
        made: dict[Role, dict[Ref, WireResource]] = {role: {} for role in Role}
        for each in catalog.resources:
            made[role_of(each.type, each.exported, each.file, each.tags or ())][each.ref] = each

        self.shared = {*made[Role.EXPORT], *made[Role.COPY]}
        # What a query returned when the node last ran is not known.
        has_queried = self.compiled.has_queried
        for role, by_ref in stored.items():
            self._stored_only += sorted(by_ref.keys() - made[role].keys())
            for ref in by_ref.keys() & made[role].keys():
                if role is not Role.OWN or keeps_parameters(ref.type):
                    matters = role is Role.EXPORT or (ref.type == "Class" and not has_queried)
                    self._note(ref, made[role][ref].parameters, by_ref[ref].parameters, matters)

        odd = {role: sorted(stored[role].keys() ^ made[role].keys()) for role in stored}
        if classes := [ref.title.lower() for ref in odd[Role.OWN] if ref.type == "Class"]:
            return f"its stored catalog differs in the classes {some(classes)} (see --enc)"
        for export in fleet.exports.of_node(node):
            twin = made[Role.EXPORT].get(export.ref)
            if twin and export.tags != set(map(str.lower, twin.tags or ())):
                odd[Role.EXPORT].append(export.ref)
        if odd[Role.EXPORT]:
            return f"its stored catalog differs in the exports {some(odd[Role.EXPORT], 2)}"
        if unexplained := [ref for ref in odd[Role.COPY] if not self._is_on_its_way(ref)]:
            return f"its stored catalog differs in the copies {some(unexplained, 2)}"
        return ""

    def _note(self, ref: Ref, made: dict[str, Any], stored: dict[str, Any], matters: bool) -> None:
        if made == stored:
            return
        for name in made.keys() | stored.keys():
            if made.get(name) != stored.get(name):
                self._differences[ref, name] = made.get(name), stored.get(name)
                if matters:
                    self.unexplained.add((ref, name))

    def _is_on_its_way(self, copy: Ref) -> bool:
        """Whether the node's next run would bring or drop this copy, with no change to the code."""
        exporters = [export.node for export in self._fleet.exports.known_as(comparable(copy))]
        return not exporters or not all(map(self._node.compiled_after, exporters))

    @property
    def has_other_values(self) -> bool:
        return bool(self._differences)

    def values_that_vary(self, again: Compiled) -> set[Parameter]:
        """Return the parameters that differ from the stored ones, and from `again` too."""
        varying = set()
        if again.packed:
            for parameter, values in self._parameters(again.catalog(self._node)):
                if values.get(parameter[1]) != self._differences[parameter][0]:
                    varying.add(parameter)
        return varying

    def differs_from(self, other: Compiled) -> bool:
        """Return whether what keeps the node from being reproduced is not the same in `other`."""
        if self._objection != Baseline(self._fleet, self.job, other)._objection:
            return True
        return bool(self.unexplained & self.values_that_vary(other))

    def stored_text(self) -> str:
        """Return the stored titles and values that the compile did not reproduce."""
        texts = [ref.title for ref in self._stored_only]
        texts += (str(self._differences[each][1]) for each in sorted(self.unexplained))
        return " ".join(texts).replace("\\n", " ").replace("\\t", " ")

    @property
    def objection(self) -> str:
        """Why the deployed code does not reproduce the node, or nothing."""
        why = self._objection
        if self.unexplained:
            why = f"its stored catalog has another value for {name_parameters(self.unexplained)}"
        if why and self.depends_on_key_order:
            why += f"; that depends on {_KEY_ORDER}"
        if why and self.compiled.denied:
            why += f"; {self.compiled.denied}"
        return why

    def steadied(self, compiled: Compiled) -> WireCatalog:
        """The catalog, with the stored value wherever the code did not cause the difference."""
        catalog = compiled.catalog(self._node)
        for parameter, values in self._parameters(catalog):
            (_, name), (deployed, stored) = parameter, self._differences[parameter]
            is_unsteady = name in values and parameter in self.unsteady
            value = stored if is_unsteady else apply_edit(deployed, values.get(name), stored)
            values.pop(name, None)
            if value is not None:
                values[name] = value
        return catalog

    def _parameters(self, catalog: WireCatalog) -> Iterator[tuple[Parameter, dict[str, Any]]]:
        """Each parameter that differed, with all the parameters of its resource here."""
        if self._differences:
            by_ref = {each.ref: each.parameters for each in catalog.resources}
            for parameter in self._differences:
                if parameter[0] in by_ref:
                    yield parameter, by_ref[parameter[0]]


def apply_edit(deployed: Any, proposed: Any, stored: Any) -> Any:
    """Return the stored value, with the edit that leads from `deployed` to `proposed`.

    This is a three-way merge, of text word by word. So a timestamp that the edit does not touch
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
    if all(isinstance(value, list) and len(value) == len(deployed) for value in versions):
        return [apply_edit(*items) for items in zip(*versions, strict=True)]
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
    return some([f"{name} of {ref}" for ref, name in sorted(parameters)], 2)


def find_baselines(
    fleet: Fleet, compilers: Compilers, first: Mapping[Job, Compiled]
) -> dict[Node, Baseline]:
    """Return each node's baseline. Where its `first` compile is not as stored, more show why."""
    baselines = {job.node: Baseline(fleet, job, first[job]) for job in first}
    suspects = [job for job in first if first[job].packed and baselines[job.node].objection]
    reversals = [job._replace(key_order=KeyOrder(is_reversed=True)) for job in suspects]
    backwards = dict(zip((job.node for job in reversals), compilers.run(reversals), strict=True))

    # The order of the facts may matter. A guess at the agent's counts only if it reproduces a node.
    reversals = [job for job in reversals if baselines[job.node].differs_from(backwards[job.node])]
    like_stored = []
    for job in reversals:
        like_stored.append(job._replace(key_order=KeyOrder(like=baselines[job.node].stored_text())))
    reproduced: dict[Node, Baseline] = {}
    for guesses in (like_stored, reversals):
        jobs = [job for job in guesses if job.node not in reproduced]
        tried = [Baseline(fleet, *each) for each in zip(jobs, compilers.run(jobs), strict=True)]
        _find_varying_values(compilers, tried)
        reproduced |= {each.job.node: each for each in tried if not each.objection}

    others = [baselines[node] for node in baselines if node not in reproduced]
    _find_varying_values(compilers, others)
    for job in reversals:
        baseline = baselines[job.node]
        baseline.depends_on_key_order = baseline.differs_from(backwards[job.node])
    return baselines | reproduced


def _find_varying_values(compilers: Compilers, baselines: Sequence[Baseline]) -> None:
    """Tell each baseline which of its values vary by chance, and which cannot be repeated."""
    baselines = [each for each in baselines if each.has_other_values]
    for chance in range(_MOST_CHANCES + 1):
        results = compilers.run([each.job._replace(chance=chance) for each in baselines])
        for baseline, again in zip(baselines, results, strict=True):
            varying = baseline.values_that_vary(again)
            baseline.unexplained -= varying
            if chance == 0:
                baseline.unsteady = varying
        baselines = [each for each in baselines if each.unexplained]
