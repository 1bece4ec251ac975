"""Gathers the resources that write to the same file, and finds the conflicts among them.

For the check host-local, `FragmentConflicts` covers concat fragments, and `find_resource_conflicts`
covers drop-in Files, File_lines and Ini_settings. `conflicting_values.py` compares their texts. A
suspect is a text, fragment or export that could conflict, judging by its text alone.

A text on a node is "foreign" if it was collected from another node, alone or inside a define. It is
the node's "own" if the node declares it, or exports it and collects it too. PuppetDB does not
always show the latter, and the text is then "presumed" to be there.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import cache, cached_property, partial
from typing import TypeVar

from pdbaudit.checks.policy import Policy
from pdbaudit.checks.shared.conflicting_values import (
    Conflict,
    Contribution,
    GivenValue,
    SettingOnNode,
    SharedFile,
    find_conflicts,
    find_peers,
    is_among_peers,
)
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import MAYBE, NO
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.formats.dialect import KeyPath, normal_key
from pdbaudit.formats.programs import drop_in_folder
from pdbaudit.puppet.concat import Address, Fragment
from pdbaudit.puppet.resources import FRAGMENTS, Resource, file_path, known_text

Place = TypeVar("Place")
_Setting = tuple[str, str, str]  # a path, a section and a key
_Target = tuple[str, str]  # a concat file's path and format
# In a regular expression, this skips escapes, classes and counts, and captures words and numbers.
_LITERAL_WORD = re.compile(r"\\.|\[[^\]]{0,200}\]|\{[\d,]*\}|([A-Za-z]{2,}|\d+)")


def copied_fragments(fleet: Fleet, flows: Flows) -> set[Fragment]:
    """Return the fragments that the flows' copies are, or that they expand to."""
    fragments: set[Fragment] = set()
    for copy in flows.copy.distinct:
        fragments.update(map(fleet.concats.fragment, fleet.concats.fragments_in(copy)))
    return fragments


class FragmentConflicts:
    """Groups the fleet's fragments by the file that each is meant for, and finds the conflicts."""

    def __init__(self, fleet: Fleet, policy: Policy) -> None:
        self._fleet, self._concats = fleet, fleet.concats
        self._target_at = cache(self._find_target)
        self._exported = [export for export in fleet.exports if export.type in FRAGMENTS]
        self._collected = copied_fragments(fleet, fleet.concats.flows)
        self._files: dict[_Target, SharedFile] = {}
        self._suspects: dict[Fragment, frozenset[KeyPath]] = {}

        declared = map(self._concats.fragment, self._concats.local + self._exported)
        siblings, from_peers = self._sibling_texts(), self._peers_texts()
        for target, fragments in grouped(self._collected.union(declared), self._target).items():
            path, concat_format = target
            # Each fragment of a JSON array is an item, and items never conflict.
            if self._collected.isdisjoint(fragments) or "array" in concat_format:
                continue
            by_text = grouped(fragments, lambda fragment: fragment.text or "")
            merged_as = next((name for name in ("json", "yaml") if name in concat_format), "")
            file = SharedFile(
                path, by_text, siblings[target], from_peers[target], policy, merged_as=merged_as
            )
            self._files[target] = file
            for text, settings in file.find_suspects(partial(self._may_meet, by_text)).items():
                self._suspects |= dict.fromkeys(by_text[text], settings)

    def find(self) -> dict[Export, Conflict]:
        """Return a conflict for each exported fragment or define that has one."""
        flows = self._concats.flows.where(copy=self._suspect_settings)
        suspects = {}
        for export, copy in flows.export.paired_with(flows.copy):
            suspects[export] = self._suspect_settings(copy)
        conflicts = find_conflicts(flows, suspects, self._conflicts_on, self._has_own_suspect)
        return _with_same_setting(self._fleet, conflicts, self._settings_of)

    def _settings_of(self, export: Export) -> set[KeyPath]:
        settings: set[KeyPath] = set()
        for fragment in map(self._concats.fragment, self._concats.fragments_in(export)):
            if file := self._files.get(self._target(fragment)):
                settings |= file.settings_in(fragment.text or "")
        return settings

    def why_not_checked(self, fragment: Fragment) -> str:
        """Return why it cannot be told whether the fragment is about one host, or "" if it can."""
        file = self._files.get(self._target(fragment))
        return file.why_not_checked(fragment.text) if file and fragment.text else ""

    def _suspect_settings(self, copy: Resource) -> frozenset[KeyPath]:
        """Return the settings in which the copy's fragments could conflict."""
        settings: set[KeyPath] = set()
        for resource in self._concats.fragments_in(copy):
            settings.update(self._suspects.get(self._concats.fragment(resource), ()))
        return frozenset(settings)

    def _has_own_suspect(self, node: Node) -> bool:
        pieces = self._concats.uncopied_pieces(node)
        return any(piece.fragment in self._suspects for piece in pieces)

    def _conflicts_on(self, node: Node) -> Iterator[tuple[Export, Conflict]]:
        for concat, pieces in self._concats.assembled(node).items():
            suspect = next((p for p in pieces if p.foreign and p.fragment in self._suspects), None)
            if suspect is None or not concat.present:
                continue
            texts = [Contribution(p.fragment.text, p.export, p.foreign, p.presumed) for p in pieces]
            file = self._files[self._target(suspect.fragment)]
            yield from file.conflicts_on(node, concat.path, texts)

    def _find_target(self, addresses: tuple[Address, ...]) -> _Target:
        files = self._concats.all_files.with_address(addresses)
        return min(((file.path, file.format) for file in files), default=(str(addresses[0]), ""))

    def _target(self, fragment: Fragment) -> _Target:
        return self._target_at(fragment.addresses)

    def _sibling_texts(self) -> dict[_Target, list[list[str | None]]]:
        """Return, for each file, the lists of texts that one declaration exports from one host."""
        siblings = defaultdict(list)
        for exports in grouped(self._exported, _declaration_and_host).values():
            if len(exports) > 1:
                fragments = sorted(map(self._concats.fragment, exports), key=lambda f: f.alpha_key)
                siblings[self._target(fragments[0])].append([f.text for f in fragments])
        return siblings

    def _peers_texts(self) -> dict[_Target, dict[str, Node]]:
        """Return, for each file, the texts that peers exchange, each with its exporter."""
        texts: dict[_Target, dict[str, Node]] = defaultdict(dict)
        for _, flows in self._concats.flows.by_family():
            for export in flows.exports if is_among_peers(flows) else ():
                for fragment in map(self._concats.fragment, self._concats.fragments_in(export)):
                    texts[self._target(fragment)][fragment.text or ""] = export.node
        return texts

    def _may_meet(self, by_text: dict[str, list[Fragment]], texts: set[str]) -> bool:
        """Return whether one node may hold two of the fragments that have these texts."""
        fragments = []
        for text in texts:
            fragments += by_text[text]
        if len({fragment.name for fragment in fragments}) < 2:
            return False
        if not self._collected.isdisjoint(fragments):
            return True
        nodes = []
        for fragment in fragments:
            nodes += self._declaring_nodes[fragment]
        return len(set(nodes)) < len(nodes)

    @cached_property
    def _declaring_nodes(self) -> dict[Fragment, list[Node]]:
        nodes = defaultdict(list)
        for export in self._exported:
            nodes[self._concats.fragment(export)].append(export.node)
        for resource in self._concats.local:
            fragment = self._concats.fragment(resource)
            if fragment not in self._collected:
                nodes[fragment] += self._fleet.declared.nodes_with(resource)
        return nodes


def _with_same_setting(
    fleet: Fleet, conflicts: dict[Export, Conflict], settings_of: Callable[[Export], set[KeyPath]]
) -> dict[Export, Conflict]:
    """Return the conflicts, extended to the other exports of the same line and setting.

    Once `server_id` has clashed in one cluster, it is known to describe one host. So every export
    of that line with a `server_id` is a leak, even in a cluster where it is the only one.
    A define's callers count as declarations of their own, as each may give it any text.
    """
    proven: dict[tuple[object, ...], Conflict] = {}
    families = set()
    for export, conflict in conflicts.items():
        if not conflict.is_about_one_host:
            continue
        families.add(export.family)
        key = normal_key(conflict.setting.key)
        for path in settings_of(export):
            if path[-1] == key and conflict.setting.section.endswith(" > ".join(path[:-1])):
                proven.setdefault((_declaration(export), path), conflict)

    same_line: set[Family] = set()
    for family in families:
        if family not in same_line:
            same_line.update(fleet.exports.declared_with(family))
    widened = dict(conflicts)
    for family in sorted(same_line):
        for export in fleet.exports.of_family(family):
            if export in conflicts and conflicts[export].is_about_one_host:
                continue
            for path in sorted(settings_of(export)):
                if example := proven.get((_declaration(export), path)):
                    widened[export] = example
    return widened


def _declaration(export: Export) -> tuple[object, ...]:
    """Return the line that declares an export, and the classes and defines that lead there."""
    location = export.family.location
    return location.file, location.line, export.containers


class _Writers:
    """The resources that write to one place, each with its text.

    Such a resource is an export, or is inside an exported define, or is a node's own.
    """

    def __init__(self, fleet: Fleet, texts: Mapping[Resource, str]) -> None:
        self._fleet, self.texts = fleet, texts
        self.texts_by_export: dict[Export, list[str]] = {}
        self.unexported_texts: set[str] = set()
        for resource, text in texts.items():
            exports = self._exports_bringing(resource)
            for export in exports:
                self.texts_by_export.setdefault(export, []).append(text)
            if not exports:
                self.unexported_texts.add(text)

    @cached_property
    def flows(self) -> Flows:
        """Return the exports' flows, less those that an override sends to some other file."""
        paths = {export.parameters.get("path") for export in self.texts_by_export}
        flows = self._fleet.copies.of_exports(sorted(self.texts_by_export))
        return flows.where(copy=lambda copy: copy.parameters.get("path") in paths)

    def contributions_on(self, node: Node) -> list[Contribution]:
        """Return the texts that the node applies. Files come in order of path, as they are read."""
        received = self.flows.to(node).exports
        contributions: dict[Resource, Contribution] = self._own_exports(node)
        for export in received:
            if export in self.texts:
                contributions[export] = Contribution(self.texts[export], export, foreign=True)
        received_by_ref = {export.ref: export for export in received}
        for resource in self._by_node.get(node, ()):
            if isinstance(resource, Export):
                continue
            # What a collected define expands to looks like one of the node's own resources.
            refs = [e.ref for e in self._exports_bringing(resource) if e.ref in received_by_ref]
            define = received_by_ref[refs[0]] if refs else None
            contributions[resource] = Contribution(self.texts[resource], define, bool(define))
        in_order = sorted(contributions, key=lambda r: file_path(r) if r.type == "File" else "")
        return [contributions[resource] for resource in in_order]

    def may_have_own_value(self, node: Node) -> bool:
        declares = any(not isinstance(resource, Export) for resource in self._by_node.get(node, ()))
        return declares or bool(self._own_exports(node))

    def _own_exports(self, node: Node) -> dict[Resource, Contribution]:
        """Return the texts of the node's exports that it collects itself, or may."""
        contributions: dict[Resource, Contribution] = {}
        for export in self._by_node.get(node, ()):
            if not isinstance(export, Export):
                continue
            collects_it = self._fleet.self_collection(export)
            if collects_it is not NO:
                presumed = collects_it is MAYBE
                contributions[export] = Contribution(self.texts[export], export, False, presumed)
        return contributions

    def _exports_bringing(self, resource: Resource) -> list[Export]:
        """Return the resource itself if it is an export, or else the exported defines around it."""
        if isinstance(resource, Export):
            return [resource]
        return list(self._fleet.exports.defines_containing(resource.ref))

    @cached_property
    def _by_node(self) -> dict[Node, list[Resource]]:
        """Return the resources that each node exports or declares."""
        by_node: dict[Node, list[Resource]] = defaultdict(list)
        for resource in self.texts:
            if isinstance(resource, Export):
                by_node[resource.node].append(resource)
                continue
            for node in self._fleet.declared.nodes_with(resource):
                by_node[node].append(resource)
        return by_node


def find_resource_conflicts(
    fleet: Fleet, policy: Policy
) -> tuple[dict[Export, Conflict], dict[Family, str]]:
    """Return the conflicts among drop-in Files, File_lines and Ini_settings.

    A drop-in folder, or the lines that File_lines append to a file, are read as one file. Also
    return, by family, why its Files could not be checked, or "" if they could.
    """
    drop_ins: dict[str, dict[Resource, str]] = defaultdict(dict)  # by folder
    appended: dict[str, dict[Resource, str]] = defaultdict(dict)  # by file
    overwritten: dict[_Setting, dict[Resource, str]] = defaultdict(dict)
    for resource in _present_resources(fleet, "File"):
        content = known_text(resource.parameters.get("content"))
        if content is not None and (folder := drop_in_folder(file_path(resource), policy.program)):
            drop_ins[folder][resource] = content
    for resource in _present_resources(fleet, "File_line"):
        path, line, pattern, after = _parameters(resource, "path", "line", "match", "after")
        if _matches_own_line(pattern, line):
            overwritten[path, "", pattern][resource] = line
        elif line and not after:
            appended[path][resource] = line
    for resource in _present_resources(fleet, "Ini_setting"):
        path, section, key, value = _parameters(resource, "path", "section", "setting", "value")
        if key:
            overwritten[path, section, key][resource] = value

    conflicts: dict[Export, Conflict] = {}
    not_checked: dict[Family, str] = {}
    settings: dict[Export, set[KeyPath]] = defaultdict(set)
    for path, writers in _places_with_exports(fleet, drop_ins | appended):
        file = _read_as_one_file(policy, path, writers)
        conflicts |= _text_conflicts(file, path, writers)
        for export, texts in writers.texts_by_export.items():
            settings[export].update(*map(file.settings_in, texts))
            if path in drop_ins and not not_checked.get(export.family):
                not_checked[export.family] = file.why_not_checked(texts[0])
    for place, writers in _places_with_exports(fleet, overwritten):
        conflicts |= _overwrite_conflicts(place, writers)
        for export in writers.texts_by_export:
            settings[export].add((place[1], normal_key(place[2])))
    return _with_same_setting(fleet, conflicts, settings.__getitem__), not_checked


def _places_with_exports(
    fleet: Fleet, texts_by_place: Mapping[Place, Mapping[Resource, str]]
) -> Iterator[tuple[Place, _Writers]]:
    """Yield the places to which an export writes."""
    for place, texts in texts_by_place.items():
        writers = _Writers(fleet, texts)
        if writers.texts_by_export:
            yield place, writers


def _present_resources(fleet: Fleet, type_: str) -> list[Resource]:
    """Return the exports and the nodes' own resources of a type, without the absent ones."""
    resources = (*fleet.exports.of_type(type_), *fleet.declared.of_type(type_))
    return [resource for resource in resources if resource.parameters.get("ensure") != "absent"]


def _parameters(resource: Resource, *names: str) -> list[str]:
    """Return these parameters as text, with "" for one that is not set."""
    values = [resource.parameters.get(name) for name in names]
    return ["" if value is None else str(value) for value in values]


def _matches_own_line(pattern: str, line: str) -> bool:
    """Return whether a File_line's `match` fits its `line`, and so replaces other hosts' lines.

    A match for a placeholder or a comment does not. The pattern is a stranger's regular expression,
    so it is never run, and only its words are compared.
    """
    matches_a_comment = re.match(r"\^[#;](?![?*])", pattern)
    if not pattern or (matches_a_comment and not line.startswith(pattern[1])):
        return False
    in_line = [word in line for word in _LITERAL_WORD.findall(pattern[:500]) if word]
    return any(in_line) if "|" in pattern or "?" in pattern else all(in_line)


def _declaration_and_host(export: Export) -> tuple[Family, Node]:
    return export.family, export.node


def _read_as_one_file(policy: Policy, path: str, writers: _Writers) -> SharedFile:
    siblings = []
    for exports in grouped(writers.texts_by_export, _declaration_and_host).values():
        if len(exports) > 1:
            siblings.append([writers.texts_by_export[export][0] for export in exports])
    texts = set(writers.texts.values())
    defaults = writers.unexported_texts.difference(*writers.texts_by_export.values())
    from_peers: dict[str, Node] = {}
    if len(texts) > 1 and is_among_peers(writers.flows):
        for export, its_texts in writers.texts_by_export.items():
            from_peers |= dict.fromkeys(its_texts, export.node)
    return SharedFile(path, texts, siblings, from_peers, policy, drop_in=True, defaults=defaults)


def _text_conflicts(file: SharedFile, path: str, writers: _Writers) -> dict[Export, Conflict]:
    """Return the conflicts among texts that a program reads together."""
    settings_by_text = file.find_suspects(may_meet=lambda texts: len(texts) > 1)
    suspects = {}
    for export, texts in writers.texts_by_export.items():
        settings: set[KeyPath] = set()
        for text in texts:
            settings.update(settings_by_text.get(text, ()))
        if settings:
            suspects[export] = frozenset(settings)
    if not suspects:
        return {}

    def conflicts_on(node: Node) -> Iterator[tuple[Export, Conflict]]:
        return file.conflicts_on(node, path, writers.contributions_on(node))

    conflicts = find_conflicts(writers.flows, suspects, conflicts_on, writers.may_have_own_value)
    if file.has_known_program or is_among_peers(writers.flows):
        return conflicts
    peers, exporters = len(find_peers(writers.flows)), len(writers.flows.exporters)
    # This looks like a server with one file from each client.
    guess = (
        f"the program may read each file alone, and {peers:,} of {exporters:,} exporters "
        "receive them"
    )
    return {export: conflict._replace(guess=guess) for export, conflict in conflicts.items()}


def _overwrite_conflicts(place: _Setting, writers: _Writers) -> dict[Export, Conflict]:
    """Return the conflicts among resources that each overwrite the same setting."""

    def conflicts_on(node: Node) -> Iterator[tuple[Export, Conflict]]:
        values = [GivenValue(c.text or "", c) for c in writers.contributions_on(node)]
        setting = SettingOnNode(
            node, *place, values, "each resource overwrites", one_value_wins=True
        )
        for export in setting.conflicting_exports():
            yield export, Conflict(setting)

    if len(set(writers.texts.values())) < 2:
        return {}
    suspects = dict.fromkeys(writers.texts_by_export, place)
    return find_conflicts(writers.flows, suspects, conflicts_on, writers.may_have_own_value)
