"""How the puppetlabs-concat module finds the file of each fragment, and orders the fragments.

A fragment goes into every file whose title or path is its `target`, or that has its tags.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pdbaudit.puppet.resources import (
    FRAGMENT,
    VALID_TAG,
    WINDOWS_PATH,
    Resource,
    is_deferred,
    known_text,
    strings,
)

# What a fragment finds a file by: the file's title or path, or a tuple of its tags.
Address = str | tuple[str, ...]
_UNSAFE_IN_TAG = re.compile(r"[\\/:~\s+*()@]")


def fragment_tags(fragment: Resource) -> tuple[str, ...]:
    """Return the `tag` of a Concat_fragment, or of the one that a Concat::Fragment declares."""
    if fragment.type != FRAGMENT:
        return tuple(strings(fragment.parameters.get("tag")))
    if tagging := fragment.parameters.get("tagging"):
        return tuple(strings(tagging))
    return (_UNSAFE_IN_TAG.sub("_", str(fragment.parameters.get("target", ""))),)


def makes_invalid_tag(resource: Resource) -> bool:
    """Return whether a resource is a fragment whose `tagging` or target makes an invalid tag."""
    if resource.type != FRAGMENT or not isinstance(resource.parameters.get("target"), str):
        return False
    return not all(VALID_TAG.fullmatch(tag) for tag in fragment_tags(resource))


@dataclass(frozen=True)
class Fragment:
    """The parameters of a Concat::Fragment or a Concat_fragment, with concat's defaults."""

    name: str
    target: str
    tag: tuple[str, ...]
    order: str
    text: str | None  # None if it has a source, or its content is Deferred or was not stored
    sources: tuple[str, ...]
    deferred: bool

    @classmethod
    def of(cls, resource: Resource) -> "Fragment":
        parameters = resource.parameters
        return cls(
            name=str(parameters.get("name", resource.title)),
            target=str(parameters.get("target", "")),
            tag=fragment_tags(resource),
            order=str(parameters.get("order", "10")),
            text=known_text(parameters.get("content")),
            sources=tuple(strings(parameters.get("source"))),
            deferred=is_deferred(parameters.get("content")),
        )

    def __hash__(self) -> int:
        return hash((self.name, self.text))

    @property
    def addresses(self) -> tuple[Address, ...]:
        return (self.target, self.tag) if self.tag else (self.target,)

    @cached_property
    def alpha_key(self) -> tuple[str, ...]:
        """Return the sort key for `order => alpha`. Concat splits at only two underscores here."""
        return tuple(f"{self.order}___{self.name}".split("__", 1))

    @cached_property
    def numeric_key(self) -> tuple[tuple[int, int, str], ...]:
        """Return the sort key for `order => numeric`, by order and then by name."""
        # Ruby refuses to compare a number with text. Here numbers come first.
        key = []
        for part in f"{self.order}___{self.name}".split("___", 1):
            key.append((0, int(part), "") if re.fullmatch("[0-9]{1,4000}", part) else (1, 0, part))
        return tuple(key)


@dataclass(frozen=True)
class ConcatFile:
    """The parameters of a Concat_file, with concat's defaults."""

    title: str
    path: str
    tag: tuple[str, ...]
    numeric: bool
    ensure_newline: bool
    format: str
    present: bool
    force: bool  # when fragments of JSON or YAML are merged, the first of two values is kept
    create_empty_file: bool

    @classmethod
    def of(cls, resource: Resource) -> "ConcatFile":
        parameters = resource.parameters
        return cls(
            title=resource.title,
            path=str(parameters.get("path", resource.title)),
            tag=tuple(strings(parameters.get("tag"))),
            numeric=parameters.get("order", "numeric") == "numeric",
            ensure_newline=parameters.get("ensure_newline") in (True, "true", "yes"),
            format=str(parameters.get("format", "plain")),
            present=parameters.get("ensure") != "absent",
            force=parameters.get("force") in (True, "true", "yes"),
            create_empty_file=parameters.get("create_empty_file") not in (False, "false", "no"),
        )

    def sort_key(self, fragment: Fragment) -> tuple[Any, ...]:
        return fragment.numeric_key if self.numeric else fragment.alpha_key

    def text_of(self, fragment: Fragment) -> str | None:
        """Return the text that a fragment adds to this file, or None if that is not known."""
        text = fragment.text
        if text is None or not self.ensure_newline:
            return text
        newline = "\r\n" if WINDOWS_PATH.match(self.path) else "\n"
        # Concat tests with Ruby's \Z, which also matches before a last line feed.
        return text if text.endswith((newline, newline + "\n")) else text + newline

    def is_removed_with(self, fragments: Iterable[Fragment]) -> bool:
        """Return whether the agent removes this file because these fragments leave it empty."""
        if self.create_empty_file or self.format != "plain":
            return False
        return all(self.text_of(fragment) == "" for fragment in fragments)


class ConcatFiles:
    """Concat files in order of path, which can be looked up as a fragment would."""

    def __init__(self, resources: Iterable[Resource], *, by_any_tag: bool) -> None:
        """Pass `by_any_tag` for concat 10 or later, where one of a file's tags is enough."""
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
        files: dict[ConcatFile, None] = {}  # an ordered set
        for address in addresses:
            files |= self._by_address.get(address, {})
        return list(files)
