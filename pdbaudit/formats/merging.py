"""Merging YAML or JSON fragments as concat does, keeping the fragment that each value came from."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from pdbaudit.formats.steps import DEEPEST
from pdbaudit.formats.traced import Chunk, Traced


class MergeError(Exception):
    """Why there is no merged file to show. It quotes no value."""


def merged(texts: Sequence[str], concat_format: str, *, force: bool) -> list[Chunk]:
    documents = []
    for number, text in enumerate(texts):
        documents.append(_traced(_loaded(text, concat_format), number, 0))
    whole = Traced(documents, 0)
    if "array" not in concat_format:
        whole = Traced({}, 0)
        for document in documents:
            whole = _merge(whole, document, force)
    if concat_format == "yaml":
        from pdbaudit.formats.ruby_yaml import yaml_chunks

        return list(yaml_chunks(whole))
    return list(_json_chunks(whole, "\n" if "pretty" in concat_format else ""))


def _loaded(text: str, concat_format: str) -> Any:
    try:
        if concat_format != "yaml":
            return json.loads(text)
        from pdbaudit.formats.ruby_yaml import load

        return load(text)
    except (ValueError, RecursionError):
        raise MergeError(f"a fragment cannot be read as {concat_format}") from None


def _traced(value: Any, origin: int, depth: int) -> Traced:
    if depth > DEEPEST:
        raise MergeError("a fragment is nested too deep to merge here")
    if isinstance(value, dict):
        value = {key: _traced(inner, origin, depth + 1) for key, inner in value.items()}
    elif isinstance(value, list):
        value = [_traced(inner, origin, depth + 1) for inner in value]
    return Traced(value, origin)


def _merge(first: Traced, second: Traced, force: bool) -> Traced:
    """It uses up `first`, so that a thousand fragments are not copied a thousand times."""
    if second.value in (None, {}, []):
        return first
    if first.value in (None, {}, []):
        return second
    if isinstance(first.value, list) and isinstance(second.value, list):
        items = first.value if isinstance(first.value, _UniqueItems) else _UniqueItems(first.value)
        items.add(second.value)
        return Traced(items, first.origin)
    if not (isinstance(first.value, dict) and isinstance(second.value, dict)):
        raise MergeError("the agent fails on fragments that are not all hashes or all arrays")
    for key, later in second.value.items():
        first.value.setdefault(key, later)
        earlier = first.value[key]
        if earlier is later:
            continue
        if any(isinstance(earlier.value, t) and isinstance(later.value, t) for t in (dict, list)):
            first.value[key] = _merge(earlier, later, force)
        elif not force and earlier.plain != later.plain:
            raise MergeError(f"the agent fails on two values of '{key}', without force => true")
    return first


class _UniqueItems(list[Traced]):
    def __init__(self, items: list[Traced]) -> None:
        self._seen: set[object] = set()
        self.add(items)

    def add(self, items: list[Traced]) -> None:
        for item in items:
            if (identity := _identity(item)) not in self._seen:
                self._seen.add(identity)
                self.append(item)


def _identity(node: Traced) -> object:
    if isinstance(node.value, dict):
        return frozenset((key, _identity(inner)) for key, inner in node.value.items())
    if isinstance(node.value, list):
        return tuple(map(_identity, node.value))
    return repr(node.value)


def _json_chunks(node: Traced, newline: str) -> Iterator[Chunk]:
    """`newline` starts a line at this depth, and is empty in compact JSON."""
    if not isinstance(node.value, dict | list):
        yield json.dumps(node.value, ensure_ascii=False), node.origin
        return
    is_list = isinstance(node.value, list)
    members = enumerate(node.value) if isinstance(node.value, list) else node.value.items()
    inner_newline = newline and newline + "  "
    yield "[" if is_list else "{", node.origin
    for number, (key, inner) in enumerate(members):
        # The comma and the line break end the line before, and so go with it.
        yield ("," if number else "") + newline[:1], -1
        label = "" if is_list else json.dumps(key, ensure_ascii=False) + (": " if newline else ":")
        yield inner_newline[1:] + label, inner.origin
        yield from _json_chunks(inner, inner_newline)
    # Ruby 3.1 leaves a blank line in an empty array.
    yield newline[:1] * (2 if node.value == [] else 1), -1
    yield newline[1:] + ("]" if is_list else "}"), node.origin
