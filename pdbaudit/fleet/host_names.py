"""Finding nodes' names in titles and tags."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export
from pdbaudit.puppet.names import host_name

_WORD = re.compile(r"[a-z0-9]+")


class HostNames:
    def __init__(self, nodes: Sequence[Node]) -> None:
        # By words, because tags and titles often hold a certname with `_` for its dots.
        self._nodes: dict[tuple[str, ...], set[Node]] = defaultdict(set)
        for node in nodes:
            for name in (node.name, host_name(node.name)):
                self._nodes[tuple(_WORD.findall(name.lower()))].add(node)
        self._first_words = {words[0] for words in self._nodes if words}
        self._longest = max(map(len, self._nodes), default=0)
        self.named_in = cache(self._search)

    def _search(self, text: str) -> list[set[Node]]:
        """For each name in the text, the nodes that go by it. The longest name wins."""
        words, found, start = tuple(_WORD.findall(text.lower())), [], 0
        while start < len(words):
            name = words[start : start + self._longest] if words[start] in self._first_words else ()
            while name and name not in self._nodes:
                name = name[:-1]
            if name:
                found.append(self._nodes[name])
            start += len(name) or 1
        return found

    def shared_tags(self, export: Export) -> frozenset[str]:
        """Its explicit tags, without those that name its own host."""
        shared = set()
        for tag in export.explicit_tags:
            if not any(export.node in nodes for nodes in self.named_in(tag)):
                shared.add(tag)
        return frozenset(shared)
