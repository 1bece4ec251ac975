"""Reads a hiera.yaml and its data files. Unlike Hiera, it merges nothing and runs no backend.

`HieraFiles` tells which data file sets a key for a node, and names no file where it cannot tell. It
reads YAML as nodes and not as values, since nodes keep their line numbers.

`read_data_files` finds the files that could make a fix unsafe. Data may refer to a resource, as in
`require: Host[db]`, which a node would lose with a narrower collector. So a file matters if it
holds such a reference, or if it cannot be read.
"""

import glob
import json
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import yaml

from pdbaudit.manifests.hiera_validity import (
    ConfigLoader,
    why_config_is_refused,
    why_data_is_refused,
    without_tabs,
)
from pdbaudit.manifests.layout import absolute, read_text, read_text_or_empty
from pdbaudit.puppet.values import Unknown

# A variable's text on one node, or None if that is not known.
Variables = Callable[[str], str | None]

INTERPOLATION = re.compile(r"%\{([^}]*)\}")
_FILE_BACKENDS = ("yaml", "json", "eyaml", "hocon")  # and `yaml_data`, `eyaml_lookup_key` ...
_BACKEND_KEYS = ("data_hash", "lookup_key", "data_dig", "hiera3_backend", "backend")
_DEFAULT_HIERARCHY = yaml.compose("- path: common.yaml")
_VERSION_3_DATADIR = "/etc/puppetlabs/code/environments/%{::environment}/hieradata"

_REFERENCE = re.compile(r"""\b([A-Z][\w:]{0,200})\[\\?['"]*(.{1,300}?)\\?['"]*\]""")
_ENVIRONMENT_FOLDER = re.compile(r"^(?:.*/)?environments/%\{[^}]*environment\}/")
_CODE_DIRECTORY = re.compile(r"^/etc/puppet(?:labs)?/code/")
_VARYING = re.compile(r"[%*?\[{]")
_CHOICES = re.compile(r"(?<!%)\{((?:%\{[^{}]*\}|[^{}])*)\}")


@dataclass(frozen=True)
class HieraSetting:
    """The place in one data file that sets a key, and the value there."""

    file: str  # from the environment down
    line: int
    level: int  # its position in the hierarchy, from 0 at the top
    written: str  # the value's text
    is_text: bool  # the value is a string that is not encrypted
    members: tuple[str, ...]  # the keys of a hash, or the strings of an array


@dataclass(frozen=True)
class _Level:
    """One path or glob of the hierarchy. It may hold `%{variables}`."""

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
        self._text = cache(lambda file: read_text_or_empty(folder / file))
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
        """Return the names of the variables in the hierarchy's paths."""
        names: set[str] = set()
        for level in self._levels:
            names.update(INTERPOLATION.findall(level.pattern or ""))
        return {name.strip() for name in names}

    def settings(self, key: str, variables: Variables) -> Iterator[HieraSetting | None]:
        """Yield the places that set a key for a node, from the top of the hierarchy down.

        None stands for a level that may set the key, but whose file cannot be told.
        """
        for number, level in enumerate(self._levels):
            if level.pattern is None:
                yield None
                continue
            path = fill_in_variables(level.pattern, variables)
            if path is None:
                if self._any_sets(key, INTERPOLATION.sub("*", level.pattern)):
                    yield None
                continue
            for file in self._matching(path) if level.is_glob else [path]:
                if entry := self._entry(key, file):
                    yield self._setting(file, *entry, number)

    def _entry(self, key: str, file: str) -> tuple[yaml.Node, yaml.Node] | None:
        """Return the YAML nodes of a key and its value in a data file, or None."""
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

    def _setting(self, file: str, key: yaml.Node, value: yaml.Node, level: int) -> HieraSetting:
        written = self._text(file)[value.start_mark.index : value.end_mark.index]
        if is_text := value.tag.endswith(":str") and "ENC[" not in written:
            written = value.value
        members = [] if isinstance(value, yaml.ScalarNode) else [*_entries(value), *_texts(value)]
        return HieraSetting(file, key.start_mark.line + 1, level, written, is_text, tuple(members))


def fill_in_variables(text: str, variables: Variables) -> str | None:
    """Return the text with each `%{variable}` filled in, or None if one is not known."""
    parts = INTERPOLATION.split(text)
    for index in range(1, len(parts), 2):
        value = variables(parts[index].strip())
        if value is None:
            return None
        parts[index] = value
    return "".join(parts)


def _levels_of(entry: dict[str, yaml.Node], defaults: dict[str, yaml.Node]) -> list[_Level]:
    """Return a level for each path and glob of one hierarchy entry, in version 4 or 5."""
    with_backend = entry if entry.keys() & _BACKEND_KEYS else defaults
    backends = []
    for key in _BACKEND_KEYS:
        backends += _texts(with_backend.get(key))
    if any(name.partition("_")[0] not in _FILE_BACKENDS for name in backends):
        return [_Level()]
    paths = _texts(entry.get("path")) + _texts(entry.get("paths"))
    paths += _texts(entry.get("mapped_paths"))[2:]
    # In version 4 the backend adds the extension, and the name is the path if there is no other.
    for backend in _texts(entry.get("backend") or entry.get("hiera3_backend")):
        stems = paths or _texts(entry.get("name"))
        paths = [f"{stem.removesuffix(f'.{backend}')}.{backend}" for stem in stems]
    folder = _first_text(entry.get("datadir") or defaults.get("datadir"), "data")
    levels = [_Level(folder, path) for path in paths]
    for pattern in _texts(entry.get("glob")) + _texts(entry.get("globs")):
        levels += [_Level(folder, path, is_glob=True) for path in _without_braces(pattern)]
    return levels or [_Level()]


def _without_braces(pattern: str) -> list[str]:
    """Return a glob for each choice in braces such as `*.{yaml,yml}`, in Ruby's order."""
    braces = _CHOICES.search(pattern)
    if not braces:
        return [pattern]
    patterns = []
    for choice in braces[1].split(","):
        patterns += _without_braces(pattern[: braces.start()] + choice + pattern[braces.end() :])
    return list(dict.fromkeys(patterns))


def _levels_in_version_3(config: dict[str, yaml.Node]) -> list[_Level]:
    """Return the levels of the older format, in which each backend goes through the hierarchy."""
    levels = []
    for backend in _texts(config.get("backends")) or ["yaml"]:
        if backend not in _FILE_BACKENDS:
            levels.append(_Level())
            continue
        options = _values(config.get(backend))
        folder = _first_text(options.get("datadir"), _VERSION_3_DATADIR)
        extension = _first_text(options.get("extension"), backend)
        for name in _texts(config.get("hierarchy")) or ["nodes/%{::trusted.certname}", "common"]:
            levels.append(_Level(folder, f"{name}.{extension}"))
    return levels


def _document(text: str) -> yaml.Node | None:
    """Return the root node of the first YAML document, or None. Aliases are not expanded."""
    documents = yaml.compose_all(without_tabs(text), yaml.SafeLoader)
    try:
        document: yaml.Node | None = next(documents, None)
    except (yaml.YAMLError, RecursionError, ValueError):
        return None
    return document


def _entries(node: yaml.Node | None) -> dict[str, tuple[yaml.Node, yaml.Node]]:
    """Return the key node and value node of each entry in a hash, by the key's text."""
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
    """Return the text of a scalar, or of each scalar in an array."""
    items = node.value if isinstance(node, yaml.SequenceNode) else [node]
    return [item.value for item in items if isinstance(item, yaml.ScalarNode)]


def _first_text(node: yaml.Node | None, default: str) -> str:
    texts = _texts(node)
    return texts[0] if texts else default


class HierarchyPath(NamedTuple):
    """One path of a hierarchy: a fixed folder, and a pattern for the files below it."""

    folder: Path
    pattern: str

    def may_name(self, path: Path, variables: Variables = lambda name: None) -> bool:
        """Tell whether this level may lead to a file on a node with these variables."""
        parts = INTERPOLATION.split(self.pattern)
        for index, part in enumerate(parts):
            if index % 2 == 0:
                parts[index] = part.replace("**/", "*")
            else:
                value = variables(part.strip())
                parts[index] = "*" if value is None else glob.escape(value)
        return fnmatchcase(path.relative_to(self.folder).as_posix(), "".join(parts))


class DataFile(NamedTuple):
    """A file or folder of Hiera data, with the references in it or why it is unreadable."""

    path: Path
    level: HierarchyPath | None  # None: it is a hiera.yaml or a folder, and concerns every node
    problem: str = ""  # why it cannot be read
    references: tuple[tuple[str, Unknown | str], ...] = ()  # the type and title of `Host[db]`


def read_data_files(folder: Path, environment: Path, code_directory: Path) -> list[DataFile]:
    """Return the files of the hierarchy in `folder` that name a resource or cannot be read.

    A path into the server's code is read from `environment` or `code_directory` instead.
    """
    config, hiera = folder / "hiera.yaml", HieraFiles(folder)
    problem = _read_file(config, None).problem if os.path.lexists(config) else ""
    if problem:
        return [DataFile(config, None, problem)]
    paths = hiera.paths
    if not hiera.has_settings:
        # The server's own hiera.yaml is not here, and this is where it usually leads.
        paths.append(("hieradata", "*yaml"))

    data_files, list_files = [], cache(files_below)
    for datadir, pattern in paths:
        start, written = folder, posixpath.join(datadir, pattern)
        if _ENVIRONMENT_FOLDER.match(written):
            start, written = environment, _ENVIRONMENT_FOLDER.sub("", written)
        elif _CODE_DIRECTORY.match(written):
            start, written = code_directory, _CODE_DIRECTORY.sub("", written)
        elif datadir.startswith("/") and not os.path.isdir(_fixed_part(f"{datadir}/")):  # noqa: PTH112
            # Hiera passes over a missing folder, but this one may be only on the server.
            data_files.append(DataFile(Path(datadir), None, "it is not on this machine"))
        fixed = _fixed_part(written)
        level = HierarchyPath(absolute(start / fixed), written.removeprefix(fixed))
        files, unreadable = list_files(level.folder)
        data_files += unreadable
        data_files += [_read_file(path, level) for path in files if level.may_name(path)]
    return [file for file in data_files if file.problem or file.references]


def _fixed_part(pattern: str) -> str:
    """Return the folders of a path, up to the first that has a variable or a wildcard."""
    return pattern[: _VARYING.split(pattern)[0].rfind("/") + 1]


def files_below(top: Path) -> tuple[list[Path], list[DataFile]]:
    """Return the files below a folder, and the folders on the way that cannot be read."""
    files, unreadable, seen = [], [], set()

    def note_error(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            unreadable.append(DataFile(Path(error.filename), None, error.strerror or ""))

    may_be_folders = [top, *top.parents]
    for folder, folders, names in os.walk(top, onerror=note_error, followlinks=True):
        seen.add(os.path.realpath(folder))
        # Symbolic links may lead in a circle.
        folders[:] = [
            name
            for name in sorted(folders)
            if name != ".git" and os.path.realpath(Path(folder, name)) not in seen
        ]
        files += [Path(folder, name) for name in sorted(names)]
    may_be_folders += [path for path in files if not path.suffix]
    for path in may_be_folders:
        if os.path.islink(path) and not os.path.exists(path):  # noqa: PTH110, PTH114
            unreadable.append(DataFile(path, None, "a broken symbolic link"))
    return files, unreadable


def _read_file(path: Path, level: HierarchyPath | None) -> DataFile:
    """Read a data file, or a hiera.yaml if there is no level."""
    try:
        text, problem = read_text(path), ""
        if level is None:
            problem = why_config_is_refused(text)
        elif path.suffix == ".json":
            problem = "" if isinstance(json.loads(text), dict) else "it holds no hash"
        elif path.suffix != ".conf":
            problem = why_data_is_refused(text)
    except OSError as error:
        return DataFile(path, level, error.strerror or str(error))
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError):
        # The parser's own message would quote the data.
        return DataFile(path, level, "it does not parse")
    references = []
    for type_, title in _REFERENCE.findall(text):
        pieces = tuple(INTERPOLATION.split(title)[::2])
        references.append((type_.lower(), Unknown(pieces) if pieces[1:] else title))
    return DataFile(path, level, problem, tuple(references))
