"""Finding nodes' names in titles and tags."""

import re
from collections import defaultdict
from collections.abc import Sequence

from pdbaudit.model.catalogs import Export, Node
from pdbaudit.puppet.names import host_name

_WORD = re.compile(r"[a-z0-9]+")


class HostNames:
    def __init__(self, nodes: Sequence[Node]) -> None:
        # By words, because tags and titles often hold a certname with `_` for its dots.
        self._nodes: dict[tuple[str, ...], set[int]] = defaultdict(set)
        for code, node in enumerate(nodes):
            for name in (node.name, host_name(node.name)):
                self._nodes[tuple(_WORD.findall(name.lower()))].add(code)
        self._first_words = {words[0] for words in self._nodes if words}
        self._longest = max(map(len, self._nodes), default=0)
        self._named: dict[str, list[set[int]]] = {}

    def named(self, text: str) -> list[set[int]]:
        """For each name in the text, the nodes that go by it. The longest name wins."""
        if text not in self._named:
            self._named[text] = self._search(text)
        return self._named[text]

    def _search(self, text: str) -> list[set[int]]:
        words, found, start = tuple(_WORD.findall(text.lower())), [], 0
        while start < len(words):
            longest = self._longest if words[start] in self._first_words else 0
            lengths = range(min(longest, len(words) - start), 0, -1)
            length = next((n for n in lengths if words[start : start + n] in self._nodes), 0)
            if length:
                found.append(self._nodes[words[start : start + length]])
            start += length or 1
        return found

    def shared_tags(self, export: Export) -> frozenset[str]:
        """Its explicit tags, without those that name its own host."""
        return frozenset(
            tag
            for tag in export.explicit_tags
            if not any(export.node in nodes for nodes in self.named(tag))
        )
