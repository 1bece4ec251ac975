"""XML. An element that holds only text is a setting, and any other is a block."""

import re
from collections.abc import Iterator

from pdbaudit.formats.steps import Close, Kind, Open, Setting, Step, UnreadableError

# Without a DOCTYPE no entity can be declared, so none can expand or name another file.
_PROLOGUE = re.compile(r"<\?xml[^<>]*+>|<!DOCTYPE[^<>\[]*+>")
_TAG = re.compile(r"<!--.*?(?:-->|\Z)|<(/?)([\w:.-]++)[^<>]*+>", re.DOTALL)
_NAMING_ATTRIBUTES = ("id", "name", "key")


def read(text: str) -> Iterator[Step]:
    from xml.parsers import expat

    text = _PROLOGUE.sub("", text)
    builder, parser = _Builder(), expat.ParserCreate()
    try:
        opening = "".join(f"<{name}>" for name in reversed(_closed_but_not_opened(text)))
        parser.Parse(f"<fragment>{opening}", False)
        parser.StartElementHandler = builder.start
        parser.EndElementHandler = builder.end
        parser.CharacterDataHandler = builder.text.append
        parser.Parse(text, False)
    except (expat.ExpatError, ValueError):
        raise UnreadableError from None
    return iter(builder.steps)


def _closed_but_not_opened(text: str) -> list[str]:
    names, depth = [], 0
    for tag in _TAG.finditer(text):
        if not tag[2] or tag[0].endswith("/>"):
            continue
        if not tag[1]:
            depth += 1
        elif depth:
            depth -= 1
        else:
            names.append(tag[2])
    return names


class _Builder:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.text: list[str] = []
        self._leaf: tuple[int, str] | None = None  # where the childless element starts; its name

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        labels = [attributes[each] for each in _NAMING_ATTRIBUTES if each in attributes]
        name = " ".join([tag, *labels])
        self._leaf = len(self.steps), name
        self.text.clear()
        self.steps.append(Open(name, Kind.BLOCK))
        for key, value in attributes.items():
            self.steps.append(Setting(key, value))

    def end(self, tag: str) -> None:
        value = "".join(self.text).strip()
        self.text.clear()
        if self._leaf and value:
            start, name = self._leaf
            self.steps[start:] = [Setting(name, value)]
        else:
            self.steps.append(Close())
            self._name_a_property(tag)
        self._leaf = None

    def _name_a_property(self, tag: str) -> None:
        """Hadoop and Spring write a setting as an element with a name and a value."""
        for size in (4, 5, 6):
            if len(self.steps) < size or tag != "property":
                return
            first, *inside, _ = self.steps[-size:]
            given = {each.key: each.value for each in inside if isinstance(each, Setting)}
            if isinstance(first, Open) and len(given) == len(inside):
                if {"name", "value"} <= given.keys():
                    self.steps[-size:] = [Setting(given["name"], given["value"])]
                return
