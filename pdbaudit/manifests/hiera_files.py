"""Which of an environment's data files sets a key for a node.

This is no Hiera: it merges nothing and calls no backend. Where it cannot tell, it names no file.
"""

import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import yaml

from pdbaudit.manifests.hiera_validity import ConfigLoader
from pdbaudit.manifests.layout import text_if_any

# A variable's text on one node, or None if that is not known.
Variables = Callable[[str], str | None]

INTERPOLATION = re.compile(r"%\{([^}]*)\}")
_FILE_BACKENDS = ("yaml", "json", "eyaml", "hocon")  # and `yaml_data`, `eyaml_lookup_key` ...
_BACKEND_KEYS = ("data_hash", "lookup_key", "data_dig", "hiera3_backend", "backend")
_DEFAULT_HIERARCHY = yaml.compose("- path: common.yaml")
_VERSION_3_DATADIR = "/etc/puppetlabs/code/environments/%{::environment}/hieradata"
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
    datadir: str = ""
    path: str = ""  # empty: a backend that reads no file answers here
    is_glob: bool = False

    @property
    def pattern(self) -> str | None:
        """Return the path from the folder of hiera.yaml, or None if it is no file below that."""
        pattern = posixpath.normpath(posixpath.join(self.datadir, self.path))
        return pattern if self.path and not pattern.startswith(("/", "..")) else None


class HieraFiles:
    """The hierarchy of the hiera.yaml in a folder, or else Hiera's default one."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._text = cache(lambda file: text_if_any(folder / file))
        self._keys = cache(lambda file: _entries(_document(self._text(file))))
        self._matching = cache(self._glob)
        self._any_sets = cache(self._is_set_in)

    @cached_property
    def _config(self) -> dict[str, yaml.Node]:
        return _values(_document(self._text("hiera.yaml")))

    @cached_property
    def _levels(self) -> list[_Level]:
        config = self._config
        if config and _texts(config.get("version")) in ([], ["3"]):
            return _levels_in_version_3(config)
        # Version 4 has its datadir at the top.
        defaults, levels = config | _values(config.get("defaults")), []
        for entry in _items(config.get("hierarchy")) or _items(_DEFAULT_HIERARCHY):
            levels += _levels_of(_values(entry), defaults)
        for entry in _items(config.get("default_hierarchy")):
            levels += _levels_of(_values(entry), defaults)
        return levels

    @property
    def has_settings(self) -> bool:
        """Tell whether hiera.yaml is there, parses, and holds a hash."""
        return bool(self._config)

    @property
    def paths(self) -> list[tuple[str, str]]:
        """Return the datadir and the path of each level that is a file."""
        return [(level.datadir, level.path) for level in self._levels if level.path]

    @property
    def variables(self) -> set[str]:
        """Those that the hierarchy's paths are made of."""
        found: set[str] = set()
        for level in self._levels:
            found.update(INTERPOLATION.findall(level.pattern or ""))
        return {name.strip() for name in found}

    def settings(self, key: str, variables: Variables) -> Iterator[Setting | None]:
        """The highest first. None stands for a level that may set the key, unseen."""
        for number, level in enumerate(self._levels):
            if level.pattern is None:
                yield None
                continue
            path = interpolated(level.pattern, variables)
            if path is None:
                if self._any_sets(key, INTERPOLATION.sub("*", level.pattern)):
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
    parts = INTERPOLATION.split(text)
    for index in range(1, len(parts), 2):
        value = variables(parts[index].strip())
        if value is None:
            return None
        parts[index] = value
    return "".join(parts)


def _levels_of(entry: dict[str, yaml.Node], defaults: dict[str, yaml.Node]) -> list[_Level]:
    with_backend = entry if entry.keys() & _BACKEND_KEYS else defaults
    backends = [name for key in _BACKEND_KEYS for name in _texts(with_backend.get(key))]
    if any(name.partition("_")[0] not in _FILE_BACKENDS for name in backends):
        return [_Level()]
    paths = _texts(entry.get("path")) + _texts(entry.get("paths"))
    paths += _texts(entry.get("mapped_paths"))[2:]
    # In version 4 the backend adds the extension, and the name is the path if there is no other.
    for backend in _texts(entry.get("backend") or entry.get("hiera3_backend")):
        stems = paths or _texts(entry.get("name"))
        paths = [f"{stem.removesuffix(f'.{backend}')}.{backend}" for stem in stems]
    folder, *_ = *_texts(entry.get("datadir") or defaults.get("datadir")), "data"
    levels = [_Level(folder, path) for path in paths]
    for glob in _texts(entry.get("glob")) + _texts(entry.get("globs")):
        levels.append(_Level(folder, glob, is_glob=True))
    return levels or [_Level()]


def _levels_in_version_3(config: dict[str, yaml.Node]) -> list[_Level]:
    """Return the levels of the older format, in which each backend goes through the hierarchy."""
    levels = []
    for backend in _texts(config.get("backends")) or ["yaml"]:
        if backend not in _FILE_BACKENDS:
            levels.append(_Level())
            continue
        options = _values(config.get(backend))
        folder, *_ = *_texts(options.get("datadir")), _VERSION_3_DATADIR
        extension, *_ = *_texts(options.get("extension")), backend
        for name in _texts(config.get("hierarchy")) or ["nodes/%{::trusted.certname}", "common"]:
            levels.append(_Level(folder, f"{name}.{extension}"))
    return levels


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
    """Return a hash of hiera.yaml, where a key may be written as a Ruby symbol."""
    if isinstance(node, yaml.MappingNode):
        with suppress(yaml.YAMLError, RecursionError):
            ConfigLoader("").flatten_mapping(node)  # follows `<<`
    return {name.removeprefix(":"): value for name, (_, value) in _entries(node).items()}


def _items(node: yaml.Node | None) -> list[yaml.Node]:
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _texts(node: yaml.Node | None) -> list[str]:
    items = node.value if isinstance(node, yaml.SequenceNode) else [node]
    return [item.value for item in items if isinstance(item, yaml.ScalarNode)]
