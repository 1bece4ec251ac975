"""Finds the nodes that a title or a tag names, by certname or by host name.

Text is compared as a sequence of words, because a tag often has a certname with `_` for its dots.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export
from pdbaudit.puppet.resources import host_name


class HostNames:
    """An index of the fleet's nodes by the words of their names."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes: dict[tuple[str, ...], set[Node]] = defaultdict(set)
        for node in nodes:
            for name in (node.name, host_name(node.name)):
                self._nodes[_words(name)].add(node)
        self._most_words = max((len(words) for words in self._nodes), default=0)
        self.named_in = cache(self._find_names)

    def _find_names(self, text: str) -> list[set[Node]]:
        """Return, for each name in a text, the nodes that go by it. The longest name wins."""
        words = _words(text)
        named = []
        start = 0
        while start < len(words):
            name = words[start : start + self._most_words]
            while name and name not in self._nodes:
                name = name[:-1]
            if name:
                named.append(self._nodes[name])
            start += len(name) or 1
        return named

    def shared_tags(self, export: Export) -> frozenset[str]:
        """Return an export's explicit tags, without those that name its own node."""
        shared = set()
        for tag in export.explicit_tags:
            if not any(export.node in nodes for nodes in self.named_in(tag)):
                shared.add(tag)
        return frozenset(shared)


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[a-z0-9]+", text.lower()))
