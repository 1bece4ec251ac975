"""How the concat module finds each fragment's file, and puts the fragments in order."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from pdbaudit.puppet.resources import FRAGMENT, Resource, is_deferred, known_text, strings

# A file's title or path, or its tags.
Address = str | tuple[str, ...]
_UNSAFE_IN_TAG = re.compile(r"[\\/:~\s+*()@]")
# Only a Windows agent accepts such a path, and it accepts no other.
_WINDOWS_PATH = re.compile(r"[A-Za-z]:[\\/]|\\[\\/]")


@lru_cache(maxsize=1024)
def _tag_of(target: str) -> tuple[str, ...]:
    return (_UNSAFE_IN_TAG.sub("_", target),)


def fragment_tags(fragment: Resource) -> tuple[str, ...]:
    """The `tag` of the Concat_fragment that it is, or that it declares."""
    if fragment.type != FRAGMENT:
        return tuple(strings(fragment.parameters.get("tag")))
    if tagging := fragment.parameters.get("tagging"):
        return tuple(strings(tagging))
    return _tag_of(str(fragment.parameters.get("target", "")))


@dataclass(frozen=True)
class Fragment:
    name: str
    target: str
    tag: tuple[str, ...]
    order: str
    text: str | None  # None: it has a source, or its content is Deferred or was not stored
    sources: tuple[str, ...]
    deferred: bool

    @classmethod
    def of(cls, resource: Resource) -> "Fragment":
        given = resource.parameters
        content = given.get("content")
        return cls(
            name=str(given.get("name", resource.title)),
            target=str(given.get("target", "")),
            tag=fragment_tags(resource),
            order=str(given.get("order", "10")),
            text=known_text(content),
            sources=tuple(strings(given.get("source"))),
            deferred=is_deferred(content),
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
    create_empty_file: bool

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
            create_empty_file=given.get("create_empty_file") not in (False, "false", "no"),
        )

    def sort_key(self, fragment: Fragment) -> tuple[Any, ...]:
        return fragment.numeric_key if self.numeric else fragment.alpha_key

    def text_of(self, fragment: Fragment) -> str | None:
        text = fragment.text
        if text is None or not self.ensure_newline:
            return text
        newline = "\r\n" if _WINDOWS_PATH.match(self.path) else "\n"
        # Ruby's \Z also matches before a last line feed.
        return text if text.endswith((newline, newline + "\n")) else text + newline

    def is_removed_with(self, fragments: Iterable[Fragment]) -> bool:
        """Whether these leave it empty, and the agent is to keep no empty file."""
        if self.create_empty_file or self.format != "plain":
            return False
        return all(self.text_of(fragment) == "" for fragment in fragments)


class ConcatFiles:
    """Some files, in order of path."""

    def __init__(self, resources: Iterable[Resource], *, by_any_tag: bool) -> None:
        """From concat 10 one of a file's tags is enough. Before, a fragment needs them all."""
        self._files = sorted(map(ConcatFile.of, resources), key=lambda file: file.path)
        self._by_address: dict[Address, dict[ConcatFile, None]] = defaultdict(dict)
        for file in self._files:
            addresses: list[Address] = [file.title, file.path, file.tag]
            if by_any_tag:
                addresses += [(tag,) for tag in file.tag]
            for address in addresses:
                self._by_address[address][file] = None

    def __iter__(self) -> Iterator[ConcatFile]:
        return iter(self._files)

    def targeted_by(self, fragment: Fragment) -> list[ConcatFile]:
        return self.with_address(fragment.addresses)

    def with_address(self, addresses: Iterable[Address]) -> list[ConcatFile]:
        files: dict[ConcatFile, None] = {}
        for address in addresses:
            files |= self._by_address.get(address, {})
        return list(files)
