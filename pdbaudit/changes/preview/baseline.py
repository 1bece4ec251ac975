"""Checks that a compile of the deployed code reproduces a node's stored catalog.

Unless the two agree, a difference under the proposed code says nothing about the change. They must
have the same classes, exports and copies. A value may differ if further compiles show that it
varies with the clock, the random seed or the server's name (a `Job`'s "chance"). If the order of
keys in the facts matters, which PuppetDB does not keep, other orders are tried.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any

from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.classifier import Role, keeps_parameters, role_of
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.puppet.resources import Ref, Resource, normalise_ref
from pdbaudit.sources.compiler.pool import Compilers
from pdbaudit.sources.compiler.worker import Compiled, Job, KeyOrder
from pdbaudit.sources.whole_catalogs import WireCatalog, WireResource

Parameter = tuple[Ref, str]  # a resource, and the name of one of its parameters

# A random value can come out the same twice, so it gets this many chances to differ.
_MOST_CHANCES = 4
_WORD = re.compile(r"\w+\W?|\W")
_KEY_ORDER = "the order of keys in a hash of facts, which PuppetDB does not keep"


class Baseline:
    """One node's compile of the deployed code, compared with its stored catalog."""

    def __init__(self, fleet: Fleet, job: Job, compiled: Compiled) -> None:
        self._fleet, self._node = fleet, job.node
        self.job, self.compiled = job, compiled
        self.depends_on_key_order = False
        # The compiled and the stored value, wherever they differ. None is no value.
        self.other_values: dict[Parameter, tuple[Any, Any]] = {}
        # Those of them that matter, and that the time, chance or the server's name must explain.
        self.unexplained: set[Parameter] = set()
        self.unsteady: set[Parameter] = set()  # they differ even with the same clock and seed
        self.shared: set[Ref] = set()  # the node's exports and copies
        self._stored_only: list[Ref] = []  # the resources that the compile lacks

        # Why the compile is unlike the stored catalog in more than its values.
        if compiled.error:
            self._mismatch = f"the deployed code fails here: {compiled.error}"
        else:
            self._mismatch = compiled.unknown or self._compare(compiled.catalog(job.node))
        if self._mismatch:
            self.other_values, self.unexplained = {}, set()

    @property
    def why_not_reproduced(self) -> str:
        """Return why the deployed code does not reproduce the node, or "" if it does."""
        why = self._mismatch
        if self.unexplained:
            why = f"its stored catalog has another value for {name_parameters(self.unexplained)}"
        if why and self.depends_on_key_order:
            why += f"; that depends on {_KEY_ORDER}"
        if why and self.compiled.denied:
            why += f"; {self.compiled.denied}"
        return why

    def _compare(self, catalog: WireCatalog) -> str:
        """Note the values that differ. Return how the resources differ, or "" if they do not."""
        fleet, node = self._fleet, self._node
        copies = fleet.copies.traced.to(node).copy.distinct
        copies += fleet.copies.untraced.to(node).copy.distinct
        stored: dict[Role, dict[Ref, Resource]] = {
            Role.EXPORT: {export.ref: export for export in fleet.exports.of_node(node)},
            Role.COPY: {copy.ref: copy for copy in copies},
            Role.OWN: {resource.ref: resource for resource in fleet.declared.on(node)},
        }
        compiled: dict[Role, dict[Ref, WireResource]] = {role: {} for role in Role}
        for resource in catalog.resources:
            role = role_of(resource.type, resource.exported, resource.file, resource.tags or ())
            compiled[role][resource.ref] = resource
        self.shared = {*compiled[Role.EXPORT], *compiled[Role.COPY]}

        unmatched = {}
        for role in stored:
            self._note_other_values(role, compiled[role], stored[role])
            self._stored_only += sorted(stored[role].keys() - compiled[role].keys())
            unmatched[role] = sorted(stored[role].keys() ^ compiled[role].keys())
        for export in fleet.exports.of_node(node):
            same = compiled[Role.EXPORT].get(export.ref)
            if same and export.tags != {tag.lower() for tag in same.tags or ()}:
                unmatched[Role.EXPORT].append(export.ref)

        if classes := [ref.title.lower() for ref in unmatched[Role.OWN] if ref.type == "Class"]:
            return f"its stored catalog differs in the classes {some(classes)} (see --enc)"
        if unmatched[Role.EXPORT]:
            return f"its stored catalog differs in the exports {some(unmatched[Role.EXPORT], 2)}"
        if odd_copies := [ref for ref in unmatched[Role.COPY] if not self._is_due_anyway(ref)]:
            return f"its stored catalog differs in the copies {some(odd_copies, 2)}"
        return ""

    def _note_other_values(
        self, role: Role, compiled: Mapping[Ref, WireResource], stored: Mapping[Ref, Resource]
    ) -> None:
        # A class's parameter may come from a query, whose answer at the node's last run is unknown.
        classes_matter = not self.compiled.has_queried
        for ref in stored.keys() & compiled.keys():
            ours, theirs = compiled[ref].parameters, stored[ref].parameters
            if ours == theirs or (role is Role.OWN and not keeps_parameters(ref.type)):
                continue
            for name in ours.keys() | theirs.keys():
                if ours.get(name) == theirs.get(name):
                    continue
                self.other_values[ref, name] = ours.get(name), theirs.get(name)
                if role is Role.EXPORT or (ref.type == "Class" and classes_matter):
                    self.unexplained.add((ref, name))

    def _is_due_anyway(self, copy: Ref) -> bool:
        """Tell whether the node's next run would bring or drop a copy, with the code unchanged."""
        exports = self._fleet.exports.known_as(normalise_ref(copy))
        return not exports or not all(self._node.compiled_after(e.node) for e in exports)

    def values_that_vary(self, again: Compiled) -> set[Parameter]:
        """Return those of `other_values` that come out differently in another compile."""
        varying = set()
        if again.packed:
            for (ref, name), parameters in self._find_other_values(again.catalog(self._node)):
                compiled_value, _ = self.other_values[ref, name]
                if parameters.get(name) != compiled_value:
                    varying.add((ref, name))
        return varying

    def differs_from(self, other: Compiled) -> bool:
        """Tell whether another compile fails to reproduce the node in another way, or succeeds."""
        if self._mismatch != Baseline(self._fleet, self.job, other)._mismatch:
            return True
        return bool(self.unexplained & self.values_that_vary(other))

    def stored_text(self) -> str:
        """Return the stored titles and values that the compile did not reproduce, as one text."""
        texts = [ref.title for ref in self._stored_only]
        for parameter in sorted(self.unexplained):
            _, stored_value = self.other_values[parameter]
            texts.append(str(stored_value))
        return " ".join(texts).replace("\\n", " ").replace("\\t", " ")

    def with_stored_values(self, compiled: Compiled) -> WireCatalog:
        """Return a compile's catalog, with the stored values wherever the code made no change."""
        catalog = compiled.catalog(self._node)
        for (ref, name), parameters in self._find_other_values(catalog):
            deployed, stored = self.other_values[ref, name]
            is_unsteady = name in parameters and (ref, name) in self.unsteady
            value = stored if is_unsteady else apply_edit(deployed, parameters.get(name), stored)
            parameters.pop(name, None)
            if value is not None:
                parameters[name] = value
        return catalog

    def _find_other_values(
        self, catalog: WireCatalog
    ) -> Iterator[tuple[Parameter, dict[str, Any]]]:
        """Yield each key of `other_values`, with its resource's parameters in this catalog."""
        by_ref = {resource.ref: resource.parameters for resource in catalog.resources}
        for ref, name in self.other_values:
            if ref in by_ref:
                yield (ref, name), by_ref[ref]


def find_baselines(
    fleet: Fleet, compilers: Compilers, first: Mapping[Job, Compiled]
) -> dict[Node, Baseline]:
    """Return each node's baseline. Where its `first` compile is not as stored, more show why."""
    baselines = {job.node: Baseline(fleet, job, compiled) for job, compiled in first.items()}

    # A compile with the facts' keys reversed shows whether their order matters.
    reversed_jobs = []
    for baseline in baselines.values():
        if baseline.compiled.packed and baseline.why_not_reproduced:
            reversed_jobs.append(baseline.job._replace(key_order=KeyOrder(is_reversed=True)))
    order_matters = {}
    for job, compiled in zip(reversed_jobs, compilers.run(reversed_jobs), strict=True):
        if baselines[job.node].differs_from(compiled):
            order_matters[job] = compiled

    # A guess at the agent's order counts only if it reproduces the node.
    like_stored = []
    for job in order_matters:
        like_stored.append(job._replace(key_order=KeyOrder(like=baselines[job.node].stored_text())))
    reproduced: dict[Node, Baseline] = {}
    for guesses in (like_stored, list(order_matters)):
        jobs = [job for job in guesses if job.node not in reproduced]
        tried = [Baseline(fleet, *pair) for pair in zip(jobs, compilers.run(jobs), strict=True)]
        _find_varying_values(compilers, tried)
        reproduced |= {guess.job.node: guess for guess in tried if not guess.why_not_reproduced}

    others = [baseline for node, baseline in baselines.items() if node not in reproduced]
    _find_varying_values(compilers, others)
    # Chance may by now have explained what seemed to depend on the order.
    for job, compiled in order_matters.items():
        baselines[job.node].depends_on_key_order = baselines[job.node].differs_from(compiled)
    return baselines | reproduced


def _find_varying_values(compilers: Compilers, baselines: Sequence[Baseline]) -> None:
    """Tell each baseline which of its values vary by chance, and which cannot be repeated."""
    baselines = [baseline for baseline in baselines if baseline.other_values]
    # Chance 0 repeats the first compile's clock and seed.
    for chance in range(_MOST_CHANCES + 1):
        results = compilers.run([baseline.job._replace(chance=chance) for baseline in baselines])
        for baseline, again in zip(baselines, results, strict=True):
            varying = baseline.values_that_vary(again)
            baseline.unexplained -= varying
            if chance == 0:
                baseline.unsteady = varying
        baselines = [baseline for baseline in baselines if baseline.unexplained]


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
    """Return the first few parameters, as in "content of File[/etc/motd]"."""
    return some([f"{name} of {ref}" for ref, name in sorted(parameters)], 2)
