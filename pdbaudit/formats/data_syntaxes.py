"""Readers for the data formats: JSON, TOML, XML and YAML.

Each `read_` function turns the text of one fragment or file into steps, or raises UnreadableError.
A step is that a block opens, a block closes, a key is set, or a bare word stands alone. A block
with a level needs no closing: it ends at the next step of its own level or a lower one.

A fragment is seldom a whole document, and a loader would hide repeated keys, so each reader gives
its library a piece at a time, or follows the parser's events.
"""

import json
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from xml.parsers import expat

from pdbaudit.formats.config_syntaxes import read_lines
from pdbaudit.formats.steps import (
    DOCUMENT,
    MAX_DEPTH,
    BareWord,
    BlockKind,
    CloseBlock,
    KeyValue,
    OpenBlock,
    Step,
    UnreadableError,
)

_JSON_FILLER = re.compile(r"[\s,]++|(?://|#)[^\n]*+")
_JSON_COLON = re.compile(r"\s*+:")
_JSON_DECODER = json.JSONDecoder(strict=False)
_TOML_HEADER = re.compile(r"^[ \t]*+(\[\[?)([^\[\],\n]++)\]\]?[ \t\r]*+(?:#.*)?$", re.MULTILINE)
# tomllib's time and memory grow with the square of a dotted key's length.
LONG_DOTTED_KEY = re.compile(
    r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){100}"""
)
# Without a DOCTYPE no entity can be declared, so none can expand or name another file.
_XML_PROLOGUE = re.compile(r"<\?xml[^<>]*+>|<!DOCTYPE[^<>\[]*+>")
_XML_TAG = re.compile(r"<!--.*?(?:-->|\Z)|<(?P<slash>/?)(?P<name>[\w:.-]++)[^<>]*+>", re.DOTALL)


def read_json(text: str) -> Iterator[Step]:
    """Read JSON one bracket or scalar at a time. Commas and comments are skipped."""
    key: str | None = None  # the key that awaits its value
    position = 0
    while position < len(text):
        character = text[position]
        if filler := _JSON_FILLER.match(text, position):
            position = filler.end()
        elif character in "{[]}":
            if character in "]}":
                yield CloseBlock()
            elif key is None:
                yield OpenBlock(DOCUMENT if character == "{" else "", BlockKind.ITEM)
            else:
                yield OpenBlock(key, BlockKind.SECTION if character == "{" else BlockKind.ITEM)
            key, position = None, position + 1
        else:
            try:
                value, position = _JSON_DECODER.raw_decode(text, position)
            except ValueError:
                raise UnreadableError from None
            scalar = value if isinstance(value, str) else json.dumps(value)
            if colon := _JSON_COLON.match(text, position):
                key, position = scalar, colon.end()
            else:
                yield BareWord(scalar) if key is None else KeyValue(key, scalar)
                key = None


def read_toml(text: str) -> Iterator[Step]:
    """Read TOML one table at a time, since tomllib does not say which headers a text has."""
    top, *parts = _TOML_HEADER.split(text)
    yield from _read_toml_table(top)
    for brackets, name, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        yield OpenBlock(name.strip(), BlockKind.ITEM if brackets == "[[" else BlockKind.SECTION, 0)
        yield from _read_toml_table(body)


def _read_toml_table(body: str) -> list[Step]:
    if not LONG_DOTTED_KEY.search(body):
        with suppress(ValueError, RecursionError):
            return list(_flatten_toml(tomllib.loads(body), ()))
    # What tomllib refuses, such as a part of an array that spans fragments, is read by line.
    unclosed = body.count("[") - body.count("]")
    steps: list[Step] = [CloseBlock()] if unclosed < 0 else []
    if "{" not in body:  # Read by line, the keys of inline tables would pass for the table's own.
        steps += [step for step in read_lines(body) if isinstance(step, KeyValue | BareWord)]
    if unclosed > 0:
        steps.append(OpenBlock("", BlockKind.TEXT))
    return steps


def _flatten_toml(table: dict[str, Any], outer_keys: tuple[str, ...]) -> Iterator[Step]:
    """Yield each value of nested tables under its dotted key."""
    for key, value in table.items():
        if isinstance(value, dict) and len(outer_keys) < MAX_DEPTH:
            yield from _flatten_toml(value, (*outer_keys, key))
        else:
            yield KeyValue(".".join((*outer_keys, key)), str(value))


def read_xml(text: str) -> Iterator[Step]:
    """Read XML. An attribute or an element with only text is a setting, and the rest are blocks."""
    text = _XML_PROLOGUE.sub("", text)
    # Expat must first be given the start tags that stand in earlier fragments.
    start_tags = "".join(f"<{name}>" for name in reversed(_unopened_elements(text)))
    handler, parser = _XmlHandler(), expat.ParserCreate()
    try:
        parser.Parse(f"<fragment>{start_tags}", False)
        parser.StartElementHandler = handler.start
        parser.EndElementHandler = handler.end
        parser.CharacterDataHandler = handler.text.append
        parser.Parse(text, False)
    except (expat.ExpatError, ValueError):
        raise UnreadableError from None
    yield from handler.steps


def _unopened_elements(text: str) -> list[str]:
    """Return the elements that the text closes without having opened them, innermost first."""
    names, depth = [], 0
    for tag in _XML_TAG.finditer(text):
        if not tag["name"] or tag[0].endswith("/>"):
            continue
        if not tag["slash"]:
            depth += 1
        elif depth:
            depth -= 1
        else:
            names.append(tag["name"])
    return names


class _XmlHandler:
    """Turns expat's calls into steps."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.text: list[str] = []
        # The index in `steps` and the name of the open element, as long as it has no children.
        self._leaf: tuple[int, str] | None = None

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        labels = [attributes[name] for name in ("id", "name", "key") if name in attributes]
        name = " ".join([tag, *labels])
        self._leaf = len(self.steps), name
        self.text.clear()
        self.steps.append(OpenBlock(name, BlockKind.BLOCK))
        self.steps += [KeyValue(key, value) for key, value in attributes.items()]

    def end(self, tag: str) -> None:
        value = "".join(self.text).strip()
        self.text.clear()
        if self._leaf and value:
            start, name = self._leaf
            self.steps[start:] = [KeyValue(name, value)]
        else:
            self.steps.append(CloseBlock())
            if tag == "property":
                self._collapse_property()
        self._leaf = None

    def _collapse_property(self) -> None:
        """Make one setting of a <property> with a name and a value, as Hadoop and Spring write."""
        # The element is an OpenBlock, two to four settings, and a CloseBlock.
        for size in range(4, min(6, len(self.steps)) + 1):
            first, *inside, _ = self.steps[-size:]
            values = {step.key: step.value for step in inside if isinstance(step, KeyValue)}
            if isinstance(first, OpenBlock) and len(values) == len(inside):
                if "name" in values and "value" in values:
                    self.steps[-size:] = [KeyValue(values["name"], values["value"])]
                return


def read_yaml(text: str) -> Iterator[Step]:
    """Read YAML from the parser's events, which keep repeated keys and expand no alias."""
    import yaml  # It is slow to load, and most runs need none.

    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        for part in _split_at_outdents(text):
            yield from _read_yaml_events(yaml.parse(part, loader))
    except (yaml.YAMLError, ValueError):
        raise UnreadableError from None


def _split_at_outdents(text: str) -> Iterator[str]:
    """Split a fragment before each line that is indented less than all the lines before it.

    A fragment may finish an inner block and go on further out. Only its parts are valid YAML.
    """
    part: list[str] = []
    outermost: tuple[int, bool] | None = None
    for line in text.split("\n"):
        content = line.lstrip(" ")
        if content.strip() and not content.startswith(("#", "%")):
            # A list may stand in the column of its key, and is then the inner of the two.
            indent, is_list_item = len(line) - len(content), content.split()[0] == "-"
            depth = (indent, is_list_item)
            if outermost and depth < outermost:
                yield "\n".join(part)
                part = []
            outermost = min(outermost or depth, depth)
        part.append(line)
    yield "\n".join(part)


@dataclass
class _YamlCollection:
    """A mapping or a list that the parser has not yet come to the end of."""

    level: int
    is_list: bool
    key: str | None = None  # the key that awaits its value

    def add_scalar(self, value: str) -> Iterator[Step]:
        """Take the next item, key or value, and yield the step that it completes, if any."""
        if self.is_list:
            yield BareWord(value)
        elif self.key is None:
            self.key = value
        elif not value:
            yield self.open_child()  # The next fragment may fill it.
        else:
            if self.key != "<<":
                yield KeyValue(self.key, value, self.level)
            self.key = None

    def open_child(self) -> OpenBlock:
        """Return the step that opens the waiting key's block, or else an item of this list."""
        key, self.key = self.key, None
        if key is None:
            return OpenBlock("", BlockKind.ITEM, self.level)
        return OpenBlock(key, BlockKind.SECTION, self.level)


def _read_yaml_events(events: Iterator[Any]) -> Iterator[Step]:
    stack: list[_YamlCollection] = []
    for event in events:
        name = type(event).__name__.removesuffix("Event")
        if name in ("DocumentStart", "DocumentEnd") and event.explicit:
            yield OpenBlock(DOCUMENT, BlockKind.ITEM, -1)
        elif name in ("MappingStart", "SequenceStart"):
            if len(stack) > MAX_DEPTH:
                raise UnreadableError
            is_list = name == "SequenceStart"
            # After an anchor or a tag, it is the event's end that marks the first key or dash.
            mark = event.end_mark if event.anchor or event.tag else event.start_mark
            # A list in the column of its key is one level deeper than the key.
            level = 2 * mark.column + (1 if is_list else 0)
            if stack:
                level = max(level, stack[-1].level + 1)
                yield stack[-1].open_child()
            stack.append(_YamlCollection(level, is_list))
        elif name in ("MappingEnd", "SequenceEnd"):
            stack.pop()
        elif name == "Alias" and stack:
            yield from stack[-1].add_scalar(f"*{event.anchor}")
        elif name == "Scalar" and stack and event.style in ("|", ">"):
            if event.value:
                yield from stack[-1].add_scalar(event.value)
            stack[-1].key = None
            # The next fragment may continue a block scalar.
            yield OpenBlock("", BlockKind.TEXT, stack[-1].level)
        elif name == "Scalar" and stack:
            yield from stack[-1].add_scalar(event.value)
