"""Merges YAML or JSON fragments as concat's `format` does, so that `blame` can show the result.

Each value keeps the number of the fragment that it came from, which is called its origin. The
merged data is written as Ruby would write it, in chunks of text that each have one origin.
PyYAML is slow to load, so it is imported only where it is used.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pdbaudit.formats.steps import MAX_DEPTH

Chunk = tuple[str, int]  # some of the merged text, and its origin
NO_ORIGIN = -1  # the chunk goes with the one before it

# Ruby quotes a string that would be read back as null, a boolean, a number or a date.
_NOT_A_STRING = re.compile(
    r"""(?ix) null|yes|no|true|false|on|off|
      | \d[\d_,]*+(?:\.\d*+(?:e[-+]\d++)?)? | 0x[\da-f_,]++ | 0b[01_,]++
      | \d[\d_]*+(?::[0-5]?\d){1,2}(?:\.[\d_]*+)?
      | \d{4}-\d\d?-\d\d?(?:[t\s]++\d\d?:\d\d:\d\d.*)?"""
)


class MergeError(Exception):
    """There is no merged file to show. The message says why, and quotes no value."""


@dataclass
class _Traced:
    """A scalar, or a list or dict of `_Traced`, with the first fragment that gave it."""

    value: Any
    origin: int = field(compare=False)
    merged_items: set[object] = field(default_factory=set, compare=False)  # keys of a list's items


def merge_fragments(texts: Sequence[str], concat_format: str, *, force: bool) -> list[Chunk]:
    """Return the merged text in chunks. With `force`, the first of two values for a key stays."""
    documents = []
    for origin, text in enumerate(texts):
        try:
            data = _load_yaml(text) if concat_format == "yaml" else json.loads(text)
            documents.append(_trace(data, origin, depth=0))
        except (ValueError, RecursionError):
            raise MergeError(f"a fragment cannot be read as {concat_format}") from None
    if "array" in concat_format:
        merged = _Traced(documents, 0)
    else:
        merged = _Traced({}, 0)
        for document in documents:
            merged = _merge(merged, document, force)
    if concat_format == "yaml":
        return _write_yaml(merged)
    return list(_write_json(merged, "\n" if "pretty" in concat_format else ""))


def _load_yaml(text: str) -> Any:
    """Return the first document, or raise ValueError. Like Ruby's safe_load, refuse aliases."""
    import yaml

    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    depth = 0
    try:
        for event in yaml.parse(text, loader):
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            if depth > MAX_DEPTH or isinstance(event, yaml.AliasEvent):
                raise ValueError
        return next(yaml.load_all(text, loader), None)
    except (yaml.YAMLError, LookupError, AttributeError):
        raise ValueError from None


def _trace(data: Any, origin: int, depth: int) -> _Traced:
    """Give each value of the data this origin. Raise ValueError on a date, as safe_load does."""
    if depth > MAX_DEPTH:
        raise MergeError("a fragment is nested too deep to merge here")
    if isinstance(data, list):
        return _Traced([_trace(item, origin, depth + 1) for item in data], origin)
    if isinstance(data, dict):
        members = {}
        for key, value in data.items():
            members[_require_scalar(key)] = _trace(value, origin, depth + 1)
        return _Traced(members, origin)
    return _Traced(_require_scalar(data), origin)


def _require_scalar(value: object) -> object:
    if not isinstance(value, str | int | float | None):
        raise ValueError
    return value


def _merge(first: _Traced, second: _Traced, force: bool) -> _Traced:
    """Return the two merged. `first` is changed in place, so that nothing is copied."""
    if second.value in (None, {}, []):
        return first
    if first.value in (None, {}, []):
        return second
    if isinstance(first.value, list) and isinstance(second.value, list):
        _add_new_items(first, second.value)
        return first
    if not (isinstance(first.value, dict) and isinstance(second.value, dict)):
        raise MergeError("the agent fails on fragments that are not all hashes or all arrays")
    for key, later in second.value.items():
        earlier = first.value.get(key)
        if earlier is None:
            first.value[key] = later
        elif isinstance(earlier.value, dict | list) and type(earlier.value) is type(later.value):
            first.value[key] = _merge(earlier, later, force)
        elif not force and earlier.value != later.value:
            raise MergeError(f"the agent fails on two values of '{key}', without force => true")
    return first


def _add_new_items(array: _Traced, items: list[_Traced]) -> None:
    """Append items without repeats, as Ruby's `(a + b).uniq` does."""
    if not array.merged_items:
        # The first merge also drops the array's own repeats.
        items, array.value = array.value + items, []
    for item in items:
        key = _hashable(item)
        if key not in array.merged_items:
            array.merged_items.add(key)
            array.value.append(item)


def _hashable(data: _Traced) -> object:
    if isinstance(data.value, dict):
        return frozenset((key, _hashable(value)) for key, value in data.value.items())
    if isinstance(data.value, list):
        return tuple(_hashable(item) for item in data.value)
    return repr(data.value)


def _write_json(data: _Traced, newline: str) -> Iterator[Chunk]:
    """Yield the JSON text. `newline` is a line break and this depth's indentation, or is ""."""
    if not isinstance(data.value, dict | list):
        yield json.dumps(data.value, ensure_ascii=False), data.origin
        return
    line_break, indent = newline[:1], newline[1:]
    if isinstance(data.value, list):
        opener, closer, members = "[", "]", [("", item) for item in data.value]
    else:
        opener, closer, members = "{", "}", []
        for key, value in data.value.items():
            label = json.dumps(key, ensure_ascii=False) + (": " if newline else ":")
            members.append((label, value))
    inner_newline = newline + "  " if newline else ""
    yield opener, data.origin
    for number, (label, value) in enumerate(members):
        yield ("," if number else "") + line_break, NO_ORIGIN
        yield inner_newline[1:] + label, value.origin
        yield from _write_json(value, inner_newline)
    # Ruby 3.1 leaves a blank line in an empty array.
    yield line_break * (2 if data.value == [] else 1), NO_ORIGIN
    yield indent + closer, data.origin


def _write_yaml(data: _Traced) -> list[Chunk]:
    """Return the lines of Ruby's `to_yaml`, each with the origin of the last value that it starts.

    Ruby's emitter is libyaml, as PyYAML's is. The text is parsed again to learn the line numbers.
    """
    import yaml

    traced_events = list(_yaml_events(data))
    start = [yaml.StreamStartEvent(), yaml.DocumentStartEvent(explicit=True)]
    end = [yaml.DocumentEndEvent(explicit=False), yaml.StreamEndEvent()]
    events = start + [event for event, _ in traced_events] + end
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    text = yaml.emit(events, Dumper=dumper, allow_unicode=True)

    parsed = list(yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
    origins = {0: data.origin}
    for event, (_, origin) in zip(parsed[len(start) :], traced_events, strict=False):
        if origin != NO_ORIGIN and event.start_mark:
            origins[event.start_mark.line] = origin
    lines = text.split("\n")[:-1]
    return [(line + "\n", origins.get(number, NO_ORIGIN)) for number, line in enumerate(lines)]


def _yaml_events(data: _Traced) -> Iterator[tuple[Any, int]]:
    """Yield the emitter's events for the data, each with its origin."""
    import yaml

    if isinstance(data.value, dict):
        yield yaml.MappingStartEvent(None, None, True, flow_style=False), data.origin
        for key, value in data.value.items():
            yield from _yaml_events(_Traced(key, value.origin))
            yield from _yaml_events(value)
        yield yaml.MappingEndEvent(), NO_ORIGIN
    elif isinstance(data.value, list):
        yield yaml.SequenceStartEvent(None, None, True, flow_style=False), data.origin
        for item in data.value:
            yield from _yaml_events(item)
        yield yaml.SequenceEndEvent(), NO_ORIGIN
    else:
        text, style = _ruby_scalar(data.value)
        yield yaml.ScalarEvent(None, None, (True, True), text, style=style), data.origin


def _ruby_scalar(value: object) -> tuple[str, str | None]:
    """Return a scalar's text, and the YAML style that Ruby picks for it. None is no quotes."""
    if not isinstance(value, str):
        return ("" if value is None else str(value).lower()), None
    if "\n" in value[:-1]:
        return value, "|"
    if value in ("y", "n") or re.fullmatch(r'\W[^"]*+', value):
        return value, '"'
    return value, ("'" if _NOT_A_STRING.fullmatch(value) else None)
