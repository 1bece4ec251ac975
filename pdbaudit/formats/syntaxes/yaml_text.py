"""YAML, from the parser's events: they keep repeated keys and columns, and expand no alias."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pdbaudit.formats.steps import (
    DEEPEST,
    DOCUMENT,
    Entry,
    Kind,
    Open,
    Setting,
    Step,
    UnreadableError,
)


@dataclass
class _Collection:
    level: int
    is_list: bool
    key: str | None = None  # that awaits its value


def read(text: str) -> Iterator[Step]:
    import yaml

    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        for run in _runs(text):
            yield from _steps(yaml.parse(run, loader))
    except (yaml.YAMLError, ValueError):
        raise UnreadableError from None


def _runs(text: str) -> Iterator[str]:
    """A fragment may finish an inner block and go on further out. Each part is YAML alone."""
    run: list[str] = []
    start: tuple[int, bool] | None = None
    for line in text.split("\n"):
        words = line.lstrip(" ")
        if words.strip() and not words.startswith(("#", "%")):
            # A list may stand in the column of its key, and is then the inner of the two.
            depth = len(line) - len(words), words.split()[0] == "-"
            if start and depth < start:
                yield "\n".join(run)
                run = []
            start = min(start or depth, depth)
        run.append(line)
    yield "\n".join(run)


def _steps(events: Iterator[Any]) -> Iterator[Step]:
    inside: list[_Collection] = []
    for event in events:
        name = type(event).__name__.removesuffix("Event")
        if name in ("DocumentStart", "DocumentEnd") and event.explicit:
            yield Open(DOCUMENT, Kind.ITEM, -1)
        elif name in ("MappingEnd", "SequenceEnd"):
            inside.pop()
        elif name == "Scalar" and inside and event.style in ("|", ">"):
            if event.value:
                yield from _scalar(inside[-1], event.value)
            inside[-1].key = None
            yield Open("", Kind.TEXT, inside[-1].level)
        elif name in ("Scalar", "Alias") and inside:
            yield from _scalar(inside[-1], event.value if name == "Scalar" else f"*{event.anchor}")
        elif name in ("MappingStart", "SequenceStart"):
            if len(inside) > DEEPEST:
                raise UnreadableError
            is_list = name == "SequenceStart"
            # The event ends at the first key or dash, even where it starts at an anchor.
            column = event.start_mark.column
            if event.anchor or event.tag:
                column = event.end_mark.column
            level = 2 * column + is_list
            if inside:
                level = max(level, inside[-1].level + 1)
                yield _opened(inside[-1])
            inside.append(_Collection(level, is_list))


def _scalar(parent: _Collection, value: str) -> Iterator[Step]:
    if parent.is_list:
        yield Entry(value)
    elif parent.key is None:
        parent.key = value
    elif not value:
        yield _opened(parent)  # the next fragment may fill it
    else:
        if parent.key != "<<":
            yield Setting(parent.key, value, parent.level)
        parent.key = None


def _opened(parent: _Collection) -> Open:
    key, parent.key = parent.key, None
    if key is None:
        return Open("", Kind.ITEM, parent.level)
    return Open(key, Kind.SECTION, parent.level)
