"""The Hiera files that bear on a fix: those that name a resource, and those that cannot be read."""

import glob
import json
import os
import posixpath
import re
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import NamedTuple

import yaml

from pdbaudit.manifests.hiera_files import INTERPOLATION, HieraFiles, Variables
from pdbaudit.manifests.hiera_validity import why_config_is_refused, why_data_is_refused
from pdbaudit.manifests.layout import absolute, read_text
from pdbaudit.puppet.values import Unknown

_REFERENCE = re.compile(r"""\b([A-Z][\w:]{0,200})\[\\?['"]*(.{1,300}?)\\?['"]*\]""")
_ENVIRONMENT_FOLDER = re.compile(r"^(?:.*/)?environments/%\{[^}]*environment\}/")
_CODE_DIRECTORY = re.compile(r"^/etc/puppet(?:labs)?/code/")
_VARYING = re.compile(r"[%*?\[{]")
_NOT_IN_FNMATCH = re.compile(r"\*\*/|\{[^}]*\}")


class Level(NamedTuple):
    """One path of a hierarchy, from the folder that all its files are in."""

    folder: Path
    pattern: str

    def may_name(self, path: Path, variables: Variables = lambda name: None) -> bool:
        """Tell whether this level may lead to a file on a node with these variables."""
        parts = INTERPOLATION.split(self.pattern)
        for index, part in enumerate(parts):
            if index % 2 == 0:
                parts[index] = _NOT_IN_FNMATCH.sub("*", part)
            else:
                value = variables(part.strip())
                parts[index] = "*" if value is None else glob.escape(value)
        return fnmatchcase(path.relative_to(self.folder).as_posix(), "".join(parts))


class DataFile(NamedTuple):
    path: Path
    level: Level | None  # None: it is a hiera.yaml or a folder, and concerns every node
    problem: str = ""  # why it cannot be read
    references: tuple[tuple[str, Unknown | str], ...] = ()  # the type and title of `Host[db]`


def read_data_files(folder: Path, environment: Path, code_directory: Path) -> list[DataFile]:
    """Return the files of the hierarchy in `folder` that name a resource or cannot be read.

    A path into the server's code is read from `environment` or `code_directory` instead.
    """
    config, hiera = folder / "hiera.yaml", HieraFiles(folder)
    if os.path.lexists(config) and (problem := _read(config, None).problem):
        return [DataFile(config, None, problem)]
    paths = hiera.paths
    if not hiera.has_settings:
        # The server's own hiera.yaml is not here, and this is where it usually leads.
        paths.append(("hieradata", "*yaml"))

    found, files_below = [], cache(_files_below)
    for datadir, pattern in paths:
        start, written = folder, posixpath.join(datadir, pattern)
        if _ENVIRONMENT_FOLDER.match(written):
            start, written = environment, _ENVIRONMENT_FOLDER.sub("", written)
        elif _CODE_DIRECTORY.match(written):
            start, written = code_directory, _CODE_DIRECTORY.sub("", written)
        elif datadir.startswith("/") and not os.path.isdir(_fixed_part(f"{datadir}/")):  # noqa: PTH112
            # Hiera passes over a missing folder, but this one may be only on the server.
            found.append(DataFile(Path(datadir), None, "it is not on this machine"))
        fixed = _fixed_part(written)
        level = Level(absolute(start / fixed), written.removeprefix(fixed))
        files, unreadable = files_below(level.folder)
        found += unreadable
        found += [_read(path, level) for path in files if level.may_name(path)]
    return [file for file in found if file.problem or file.references]


def _fixed_part(pattern: str) -> str:
    """Return the folders of a path, up to the first that has a variable or a wildcard."""
    return pattern[: _VARYING.split(pattern)[0].rfind("/") + 1]


def _files_below(top: Path) -> tuple[list[Path], list[DataFile]]:
    """Return the files below a folder, and the folders on the way that cannot be read."""
    files, unreadable, seen = [], [], set()

    def note_error(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | NotADirectoryError):
            unreadable.append(DataFile(Path(error.filename), None, error.strerror or ""))

    may_be_folders = [top, *top.parents]
    for folder, folders, names in os.walk(top, onerror=note_error, followlinks=True):
        seen.add(os.path.realpath(folder))
        # Links are followed, but not round and round.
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


def _read(path: Path, level: Level | None) -> DataFile:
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
