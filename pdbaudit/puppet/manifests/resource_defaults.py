"""The attributes that `Type { ... }` and `Type[title] { ... }` set, anywhere in an environment."""

import re
from collections.abc import Iterator
from contextlib import suppress

from pdbaudit.puppet.manifests.autoloader import Autoloader
from pdbaudit.puppet.manifests.layout import read_text
from pdbaudit.puppet.manifests.lexer import ManifestError, Tokens, tokenize


def defaulted_attributes(autoloader: Autoloader, type_: str) -> frozenset[str]:
    """It reads every manifest, so ask only about a suspect. A splat is `*`."""
    mention = re.compile(rf"\b{re.escape(type_)}\s*[\[{{]", re.IGNORECASE)
    names: set[str] = set()
    for module in autoloader.seen:
        for path in module.files.values():
            with suppress(OSError, ManifestError):
                if mention.search(text := read_text(module.root / path)):
                    names.update(_set_in(tokenize(text), type_.lower()))
    return frozenset(names)


def _set_in(tokens: Tokens, type_: str) -> Iterator[str]:
    kinds = tokens.kinds
    for index, kind in enumerate(kinds):
        if kind != "type" or tokens.text(index).removeprefix("::").lower() != type_:
            continue
        start = _closer(kinds, index + 1) + 1 if kinds[index + 1] == "[" else index + 1
        if start < len(kinds) and kinds[start] == "{":
            for at in range(start, _closer(kinds, start)):
                if kinds[at + 1] in ("=>", "+>"):
                    yield tokens.text(at).strip("'\"")


def _closer(kinds: list[str], opener: int) -> int:
    depth = 0
    for index in range(opener, len(kinds)):
        depth += (kinds[index] in ("[", "{")) - (kinds[index] in ("]", "}"))
        if not depth:
            return index
    return len(kinds) - 1
