"""How the concat module finds each fragment's file, and puts the fragments in order."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from pdbaudit.puppet.resources import FRAGMENT, Resource, strings

# A file's title or path, or its tags.
Address = str | tuple[str, ...]
_UNSAFE_IN_TAG = re.compile(r"[\\/:~\s+*()@]")


@lru_cache(maxsize=1024)
def _tag_of(target: str) -> tuple[str, ...]:
    return (_UNSAFE_IN_TAG.sub("_", target),)


@dataclass(frozen=True)
class Fragment:
    name: str
    target: str
    tag: tuple[str, ...]
    order: str
    text: str | None  # None: it has a source, or its content was not stored
    sources: tuple[str, ...]

    @classmethod
    def of(cls, resource: Resource) -> "Fragment":
        given = resource.parameters
        target = str(given.get("target", ""))
        defined = resource.type == FRAGMENT
        content = given.get("content")
        return cls(
            name=str(given.get("name", resource.title)),
            target=target,
            tag=_tag_of(target) if defined else tuple(strings(given.get("tag"))),
            order=str(given.get("order", "10")),
            text=content if isinstance(content, str) else None,
            sources=tuple(strings(given.get("source"))),
        )

    def __hash__(self) -> int:
        return hash((self.name, self.text))

    @property
    def addresses(self) -> tuple[Address, ...]:
        return (self.target, self.tag) if self.tag else (self.target,)

    @cached_property
    def alpha_key(self) -> tuple[str, ...]:
        return tuple(f"{self.order}___{self.name}".split("__", 1))

    @cached_property
    def numeric_key(self) -> tuple[tuple[int, int, str], ...]:
        # Ruby refuses to compare a number with text, so any order will do for such a mixture.
        key = []
        for part in f"{self.order}___{self.name}".split("___", 1):
            key.append((0, int(part), "") if re.fullmatch("[0-9]{1,4000}", part) else (1, 0, part))
        return tuple(key)


@dataclass(frozen=True)
class ConcatFile:
    title: str
    path: str
    tag: tuple[str, ...]
    numeric: bool
    ensure_newline: bool
    format: str
    present: bool
    force: bool  # in a merge, the first of two values is kept

    @classmethod
    def of(cls, resource: Resource) -> "ConcatFile":
        given = resource.parameters
        return cls(
            title=resource.title,
            path=str(given.get("path", resource.title)),
            tag=tuple(strings(given.get("tag"))),
            numeric=given.get("order", "numeric") == "numeric",
            ensure_newline=given.get("ensure_newline") in (True, "true", "yes"),
            format=str(given.get("format", "plain")),
            present=given.get("ensure") != "absent",
            force=given.get("force") in (True, "true", "yes"),
        )

    def order_of(self, fragment: Fragment) -> tuple[Any, ...]:
        return fragment.numeric_key if self.numeric else fragment.alpha_key

    def text_of(self, fragment: Fragment) -> str | None:
        if fragment.text is not None and self.ensure_newline and not fragment.text.endswith("\n"):
            return fragment.text + "\n"
        return fragment.text


class ConcatFiles:
    """Some files, in order of path."""

    def __init__(self, resources: Iterable[Resource]) -> None:
        self._files = sorted(map(ConcatFile.of, resources), key=lambda file: file.path)
        self._by_address: dict[Address, dict[ConcatFile, None]] = defaultdict(dict)
        for file in self._files:
            for address in (file.title, file.path, file.tag):
                self._by_address[address][file] = None

    def __iter__(self) -> Iterator[ConcatFile]:
        return iter(self._files)

    def taking(self, fragment: Fragment) -> list[ConcatFile]:
        return self.at(fragment.addresses)

    def at(self, addresses: Iterable[Address]) -> list[ConcatFile]:
        files: dict[ConcatFile, None] = {}
        for address in addresses:
            files |= self._by_address.get(address, {})
        return list(files)
