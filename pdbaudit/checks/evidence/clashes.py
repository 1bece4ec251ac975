"""Settings to which two hosts' fragments give different values in one assembled file."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property, partial

from pdbaudit.checks.evidence.contests import Clash, search
from pdbaudit.checks.evidence.shared_text import Share, SharedText
from pdbaudit.checks.policy import Policy
from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.formats.dialect import Names
from pdbaudit.puppet.concat import Address, Fragment
from pdbaudit.puppet.resources import FRAGMENTS, Resource

Target = tuple[str, str]  # a file's path, and its concat format


class FragmentClashes:
    """All the fleet's fragments, by the file that each is meant for."""

    def __init__(self, fleet: Fleet, policy: Policy) -> None:
        self._fleet, self._concats = fleet, fleet.concats
        concats = fleet.concats
        self._target_at = cache(self._find_target)
        self._exported = [export for export in fleet.exports if export.type in FRAGMENTS]
        self._travelling: set[Fragment] = set()
        for copy in concats.flows.copy.distinct:
            self._travelling.update(map(concats.fragment, concats.fragments_in(copy)))
        fragments = self._travelling.union(map(concats.fragment, concats.local + self._exported))

        siblings: dict[Target, list[list[str | None]]] = defaultdict(list)
        for exports in grouped(self._exported, lambda each: (each.family, each.node)).values():
            if len(exports) > 1:
                own = sorted(map(concats.fragment, exports), key=lambda each: each.alpha_key)
                siblings[self._target(own[0])].append([each.text for each in own])

        self._shared: dict[Target, SharedText] = {}
        self._suspects: dict[Fragment, frozenset[Names]] = {}
        for target, members in grouped(fragments, self._target).items():
            path, concat_format = target
            # Each fragment of a JSON array is an item.
            if self._travelling.isdisjoint(members) or "array" in concat_format:
                continue
            by_text = grouped(members, lambda each: each.text or "")
            merged_as = next((each for each in ("json", "yaml") if each in concat_format), "")
            shared = SharedText(path, by_text, siblings[target], policy, merged_as=merged_as)
            self._shared[target] = shared
            for text, names in shared.suspects(partial(self._may_meet, by_text)).items():
                self._suspects |= dict.fromkeys(by_text[text], names)

    def find(self) -> dict[Export, Clash]:
        concats, suspects = self._concats, self._suspects

        def names_in(copy: Resource) -> frozenset[Names]:
            fragments = map(concats.fragment, concats.fragments_in(copy))
            return frozenset().union(*(suspects.get(each, ()) for each in fragments))

        def may_have_own(node: Node) -> bool:
            return any(piece.fragment in suspects for piece in concats.uncopied_pieces(node))

        flows = concats.flows.where(copy=names_in)
        settings = {export: names_in(copy) for export, copy in flows.export.paired_with(flows.copy)}
        return search(flows, settings, self._clashes_on, may_have_own)

    def doubt(self, fragment: Fragment) -> str:
        shared = self._shared_text(fragment)
        return shared.doubt(fragment.text) if shared and fragment.text else ""

    def _shared_text(self, fragment: Fragment) -> SharedText | None:
        return self._shared.get(self._target(fragment))

    def _clashes_on(self, node: Node) -> Iterator[tuple[Export, Clash]]:
        for file, pieces in self._concats.assembled(node).items():
            suspect = next((p for p in pieces if p.foreign and p.fragment in self._suspects), None)
            if suspect and file.present and (shared := self._shared_text(suspect.fragment)):
                shares = [Share(p.fragment.text, p.export, p.foreign, p.presumed) for p in pieces]
                yield from shared.clashes(node, file.path, shares)

    def _target(self, fragment: Fragment) -> Target:
        return self._target_at(fragment.addresses)

    def _find_target(self, addresses: tuple[Address, ...]) -> Target:
        files = self._concats.all_files.at(addresses)
        return min(((file.path, file.format) for file in files), default=(str(addresses[0]), ""))

    def _may_meet(self, by_text: dict[str, list[Fragment]], texts: set[str]) -> bool:
        """Whether one node may hold two of these. Not if each stays on a node of its own."""
        fragments = [fragment for text in texts for fragment in by_text[text]]
        if len({fragment.name for fragment in fragments}) < 2:
            return False
        if not self._travelling.isdisjoint(fragments):
            return True
        nodes = []
        for fragment in fragments:
            nodes += self._homes[fragment]
        return len(set(nodes)) < len(nodes)

    @cached_property
    def _homes(self) -> dict[Fragment, list[Node]]:
        homes = defaultdict(list)
        for export in self._exported:
            homes[self._concats.fragment(export)].append(export.node)
        for resource in self._concats.local:
            if (fragment := self._concats.fragment(resource)) not in self._travelling:
                homes[fragment] += self._fleet.declared.nodes_with(resource)
        return homes
