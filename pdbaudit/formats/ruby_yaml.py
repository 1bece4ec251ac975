"""YAML as Ruby's Psych reads and writes it. Import this late: PyYAML is slow to load."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from pdbaudit.formats.steps import DEEPEST
from pdbaudit.formats.traced import Chunk, Traced

# Psych is built on libyaml too, which so breaks and quotes lines alike.
_LOADER: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_DUMPER: Any = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
_NOT_A_STRING = re.compile(
    r"""(?ix) null|yes|no|true|false|on|off|
      | \d[\d_,]*+(?:\.\d*+(?:e[-+]\d++)?)? | 0x[\da-f_,]++ | 0b[01_,]++
      | \d[\d_]*+(?::[0-5]?\d){1,2}(?:\.[\d_]*+)?
      | \d{4}-\d\d?-\d\d?(?:[t\s]++\d\d?:\d\d:\d\d.*)?"""
)


def load(text: str) -> Any:
    """The first document. Like `YAML.safe_load`, it refuses aliases, and dates."""
    try:
        depth = 0
        for event in yaml.parse(text, _LOADER):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > DEEPEST or isinstance(event, yaml.AliasEvent):
                raise ValueError
        value = next(yaml.load_all(text, _LOADER), None)
    except (yaml.YAMLError, LookupError, AttributeError):
        raise ValueError from None
    _require_plain(value)
    return value


def _require_plain(value: Any) -> None:
    if isinstance(value, dict | list):
        for inner in [*value, *value.values()] if isinstance(value, dict) else value:
            _require_plain(inner)
    elif not isinstance(value, str | int | float | None):
        raise ValueError


def yaml_chunks(document: Traced) -> Iterator[Chunk]:
    """The lines of `to_yaml`, each with the fragment of the last value that starts on it."""
    traced = list(_events(document))
    start = [yaml.StreamStartEvent(), yaml.DocumentStartEvent(explicit=True)]
    end = [yaml.DocumentEndEvent(explicit=False), yaml.StreamEndEvent()]
    text = yaml.emit(
        [*start, *(event for event, _ in traced), *end], Dumper=_DUMPER, allow_unicode=True
    )
    origins = {0: document.origin}
    written = list(yaml.parse(text, _LOADER))[len(start) :]
    for event, (_, origin) in zip(written, traced, strict=False):
        if origin >= 0 and event.start_mark:
            origins[event.start_mark.line] = origin
    for number, line in enumerate(text.split("\n")[:-1]):
        yield line + "\n", origins.get(number, -1)


def _events(node: Traced) -> Iterator[tuple[yaml.Event, int]]:
    if isinstance(node.value, dict):
        yield yaml.MappingStartEvent(None, None, True, flow_style=False), node.origin
        for key, inner in node.value.items():
            yield _scalar(key), inner.origin
            yield from _events(inner)
        yield yaml.MappingEndEvent(), -1
    elif isinstance(node.value, list):
        yield yaml.SequenceStartEvent(None, None, True, flow_style=False), node.origin
        for inner in node.value:
            yield from _events(inner)
        yield yaml.SequenceEndEvent(), -1
    else:
        yield _scalar(node.value), node.origin


def _scalar(value: Any) -> yaml.ScalarEvent:
    style = None
    if not isinstance(value, str):
        value = "" if value is None else str(value).lower()
    elif "\n" in value[:-1]:
        style = "|"
    elif value in ("y", "n") or re.fullmatch(r'\W[^"]*+', value):
        style = '"'
    elif _NOT_A_STRING.fullmatch(value):
        style = "'"
    return yaml.ScalarEvent(None, None, (True, True), value, style=style)
