"""Which of an environment's data files sets a key for a node.

This is no Hiera: it merges nothing and calls no backend. Where it cannot tell, it names no file.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import yaml

from pdbaudit.puppet.manifests.layout import text_if_any
from pdbaudit.puppet.values import Unknown

# A variable's text on one node, or None if that is not known.
Variables = Callable[[str], str | None]

_INTERPOLATION = re.compile(r"%\{([^}]*)\}")
_FILE_BACKENDS = ("yaml_data", "json_data", "eyaml_lookup_key")
_BACKEND_KEYS = ("data_hash", "lookup_key", "data_dig", "hiera3_backend")
_SPELT_REFERENCE = re.compile(r"""\b([A-Z][\w:]{0,200})\[['"]*(.{1,300}?)['"]*\]""")
_OWN_NAME = re.compile(r"\b(?:certname|clientcert|fqdn|hostname)\}")


@dataclass(frozen=True)
class Setting:
    """A key in one data file."""

    file: str  # from the environment down
    line: int
    level: int
    is_for_one_node: bool
    written: str  # the value's text
    text: str | None  # the value, if it is a string that is not encrypted
    members: tuple[str, ...]  # the keys of a hash, or the strings of an array


@dataclass(frozen=True)
class _Level:
    pattern: str | None  # None: it is no file that can be read here
    is_glob: bool = False


class HieraFiles:
    def __init__(self, environment_folder: Path) -> None:
        self._folder = environment_folder
        self._text = cache(lambda file: text_if_any(environment_folder / file))
        self._keys = cache(lambda file: _entries(_document(self._text(file))))
        self._matching = cache(self._glob)
        self._any_sets = cache(self._is_set_in)

    @cached_property
    def _levels(self) -> list[_Level]:
        config = _values(_document(self._text("hiera.yaml")))
        defaults, hierarchy = _values(config.get("defaults")), config.get("hierarchy")
        levels: list[_Level] = []
        if isinstance(hierarchy, yaml.SequenceNode):
            for entry in hierarchy.value:
                levels += _levels_of(_values(entry), defaults)
        return levels

    @property
    def variables(self) -> set[str]:
        """Those that the hierarchy's paths are made of."""
        found: set[str] = set()
        for level in self._levels:
            found.update(_INTERPOLATION.findall(level.pattern or ""))
        return {name.strip() for name in found}

    @cached_property
    def references(self) -> list[tuple[str, str, Unknown | str]]:
        """The file, type and title of each text such as `Host[db]`, at any level."""
        found: list[tuple[str, str, Unknown | str]] = []
        for pattern in filter(None, (level.pattern for level in self._levels)):
            for file in self._matching(re.sub(r"(?:%\{[^}]*\})+", "*", pattern)):
                for type_, title in _SPELT_REFERENCE.findall(self._text(file)):
                    pieces = tuple(_INTERPOLATION.split(title)[::2])
                    found.append((file, type_, Unknown(pieces) if pieces[1:] else title))
        return found

    def settings(self, key: str, variables: Variables) -> Iterator[Setting | None]:
        """The highest first. None stands for a level that may set the key, unseen."""
        for number, level in enumerate(self._levels):
            if level.pattern is None:
                yield None
                continue
            path = interpolated(level.pattern, variables)
            if path is None:
                if self._any_sets(key, _INTERPOLATION.sub("*", level.pattern)):
                    yield None
                continue
            for file in self._matching(path) if level.is_glob else [path]:
                if entry := self._entry(key, file):
                    is_own = bool(_OWN_NAME.search(level.pattern))
                    yield self._setting(file, entry, number, is_own)

    def _entry(self, key: str, file: str) -> tuple[yaml.Node, yaml.Node] | None:
        # A node's facts are part of the path, and must not lead out of the environment.
        if file.startswith("/") or "\0" in file or ".." in file.split("/"):
            return None
        return self._keys(file).get(key) if key in self._text(file) else None

    def _is_set_in(self, key: str, pattern: str) -> bool:
        return any(self._entry(key, file) for file in self._matching(pattern))

    def _glob(self, pattern: str) -> list[str]:
        try:
            paths = sorted(self._folder.glob(pattern))
        except (OSError, ValueError, NotImplementedError):
            return []
        return [path.relative_to(self._folder).as_posix() for path in paths]

    def _setting(
        self, file: str, entry: tuple[yaml.Node, yaml.Node], level: int, is_own: bool
    ) -> Setting:
        key, value = entry
        written = self._text(file)[value.start_mark.index : value.end_mark.index]
        text = value.value if value.tag.endswith(":str") and "ENC[" not in written else None
        members = [] if isinstance(value, yaml.ScalarNode) else [*_entries(value), *_texts(value)]
        line = key.start_mark.line + 1
        return Setting(file, line, level, is_own, text or written, text, tuple(members))


def interpolated(text: str, variables: Variables) -> str | None:
    """None if a `%{...}` in it is not known."""
    parts = _INTERPOLATION.split(text)
    for index in range(1, len(parts), 2):
        value = variables(parts[index].strip())
        if value is None:
            return None
        parts[index] = value
    return "".join(parts)


def _levels_of(entry: dict[str, yaml.Node], defaults: dict[str, yaml.Node]) -> list[_Level]:
    with_backend = entry if entry.keys() & _BACKEND_KEYS else defaults
    backends = [name for key in _BACKEND_KEYS for name in _texts(with_backend.get(key))]
    folder, *_ = *_texts(entry.get("datadir") or defaults.get("datadir")), "data"
    if any(name not in _FILE_BACKENDS for name in backends) or folder.startswith(("/", "..")):
        return [_Level(None)]
    levels = []
    for key in ("path", "paths", "glob", "globs"):
        for path in _texts(entry.get(key)):
            pattern = f"{folder.rstrip('/')}/{path}".removeprefix("./")
            levels.append(_Level(pattern, key.startswith("glob")))
    return levels or [_Level(None)]


def _document(text: str) -> yaml.Node | None:
    """Nodes and not values: they keep their lines, and aliases are not expanded."""
    try:
        document: yaml.Node | None = yaml.compose(text, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError, ValueError):
        return None
    return document


def _entries(node: yaml.Node | None) -> dict[str, tuple[yaml.Node, yaml.Node]]:
    entries: dict[str, tuple[yaml.Node, yaml.Node]] = {}
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode):
                entries[key.value] = key, value
    return entries


def _values(node: yaml.Node | None) -> dict[str, yaml.Node]:
    return {name: value for name, (_, value) in _entries(node).items()}


def _texts(node: yaml.Node | None) -> list[str]:
    items = node.value if isinstance(node, yaml.SequenceNode) else [node]
    return [item.value for item in items if isinstance(item, yaml.ScalarNode)]
