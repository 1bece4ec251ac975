"""What a compile used, as trace.rb reports it, and the present state of those things.

While their state is the same, Puppet would do the same again. Paths into the code are kept from
the environment or the code directory down, so that all copies and versions of the code share them.
"""

import base64
import hashlib
import os
import re
import subprocess
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import msgspec

from pdbaudit.sources.compiler.code import SHARED, Environment, paths_below
from pdbaudit.sources.compiler.sandbox import variables_for_ruby
from pdbaudit.sources.compiler.store import Store, digest_of
from pdbaudit.sources.puppetdb.connection.puppet_files import exists

# Of a path, a compile may use whether it `exists`, the content of a `file`, the `list` of a folder,
# all `names` below it, the whole `tree` with its content, or some keys of Hiera's `yaml` or `json`.
Kind = Literal["exists", "file", "list", "names", "tree", "yaml", "json"]
_ENVIRONMENT, _CODE_DIRECTORY = "$environment", "$codedir"
_NO_WORD = re.compile(r"\W", re.ASCII)


class Trace(msgspec.Struct, frozen=True):
    """All that one compile used, but for PuppetDB's answers."""

    paths: dict[Kind, list[str]] = {}
    keys: list[str] = []  # that Hiera looked for, in any of its files
    # Each fact is a name and the keys below it. [] is every fact, and ["*"] all their names.
    facts: list[list[str]] = []
    clock: bool = False  # it read the time, or something else that changes by itself
    everything: bool = False  # it may have read any of the code

    def relative_to(self, environment: Environment, scratch: Path) -> "Trace":
        """Return the trace without the folders of one worker and one copy of the code."""
        linked = scratch / "environments" / environment.name
        folders = {f"{linked}/": _ENVIRONMENT, f"{environment.folder}/": _ENVIRONMENT}
        folders[f"{scratch}/"] = ""  # The rest of it is empty at first.
        if environment.code_directory:
            folders.setdefault(f"{environment.code_directory}/", _CODE_DIRECTORY)
        renamed: dict[Kind, list[str]] = {}
        for kind, paths in self.paths.items():
            names = set()
            for path in paths:
                folder = next((each for each in folders if f"{path}/".startswith(each)), None)
                if folder is None:
                    names.add(path)
                elif folders[folder]:
                    names.add(f"{folders[folder]}/{path[len(folder) :]}")
            renamed[kind] = sorted(names)
        return msgspec.structs.replace(self, paths=renamed)


def state_of_facts(trace: Trace, facts: Mapping[str, Any]) -> list[Any]:
    """Return the values of the facts that a compile read or looked for."""
    # In a template, @a_b is also the fact a-b. And $a::b may be a fact, which is not traced.
    odd = [name for name in sorted(facts) if _NO_WORD.search(name)]
    state: list[Any] = [{name: facts[name] for name in odd if "::" in name}]
    if ["*"] in trace.facts:
        state.append(sorted(facts))
    for path in trace.facts:
        value, depth = facts, 0
        while depth < len(path) and isinstance(value, Mapping) and path[depth] in value:
            value, depth = value[path[depth]], depth + 1
        is_missing = depth < len(path) and isinstance(value, Mapping)
        state.append((depth, None if is_missing else [value]))
        state += [(name, facts[name]) for name in odd if [_NO_WORD.sub("_", name)] == path[:1]]
    return state


class HieraReader:
    """Finds a digest for each key of Hiera data. Ruby parses it, as Python's YAML is another."""

    def __init__(self, ruby: str, version: str, store: Store) -> None:
        self._ruby, self._version, self._store = ruby, version, store
        self._lock, self._cleanup = threading.Lock(), ExitStack()
        self._process: subprocess.Popen[bytes] | None = None

    def digests(self, kind: Kind, content: bytes) -> dict[str, str] | None:
        """Return a file's digests by key, or None if only its whole content can be compared."""
        key = digest_of("hiera", self._version, kind, hashlib.sha256(content).digest())
        line = self._store.get(key, bytes)
        with suppress(OSError, msgspec.DecodeError):
            if line is None:
                with self._lock:
                    line = self._ask(b"%b %b\n" % (kind.encode(), base64.b64encode(content)))
                if line.endswith(b"\n"):
                    self._store.put(key, line)
            digests: dict[str, str] | None = msgspec.json.decode(line, type=dict[str, str] | None)
            return digests
        return None

    def _ask(self, line: bytes) -> bytes:
        if not self._process:
            home = self._cleanup.enter_context(TemporaryDirectory(prefix="pdbaudit-"))
            process = subprocess.Popen(
                [self._ruby, Path(__file__).with_name("hiera_keys.rb")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                cwd=home,
                env=variables_for_ruby(Path(home)),
            )
            self._process = self._cleanup.enter_context(process)
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(line)
        self._process.stdin.flush()
        # A wrapper around Ruby may print lines of its own.
        answers = (line for line in self._process.stdout if line.startswith(b"keys "))
        return next(answers, b"").removeprefix(b"keys ")

    def close(self) -> None:
        with suppress(BrokenPipeError):
            self._cleanup.close()
        self._process = None


class CodeState:
    """The files of one version of one environment, each as it was when first asked for."""

    def __init__(self, environment: Environment, hiera: HieraReader) -> None:
        self._environment, self._hiera = environment, hiera
        self._state = cache(self._find_state)
        self._keys = cache(self._find_keys)
        self._looked_for: dict[Path, bool] = {}
        self._read: set[Path] = set()

    def of(self, trace: Trace) -> list[Any]:
        """Return the state of all the files that a compile used."""
        state: list[Any] = [self._whole if trace.everything else None]
        keys = set(trace.keys)
        for kind, names in trace.paths.items():
            for name in names:
                digests = self._keys(kind, name) if kind in ("yaml", "json") else None
                if digests is None:
                    state.append(self._state(kind, name))
                else:
                    state.append({key: digests[key] for key in keys.intersection(digests)})
        return state

    def has_changed(self, since: int) -> bool:
        """Tell whether any path that was asked for has changed since a time, in nanoseconds.

        If so, Ruby and this class may have seen different files.
        """
        for path, was_there in self._looked_for.items():
            if exists(path) != was_there:
                return True
        return any(exists(path) and path.stat().st_ctime_ns >= since for path in self._read)

    def _places(self, name: str) -> list[Path]:
        """Return where this version has a path. A redirect may make that either of two places."""
        environment = self._environment
        if name.startswith(_ENVIRONMENT):
            return [Path(f"{environment.folder}{name.removeprefix(_ENVIRONMENT)}")]
        if name.startswith(_CODE_DIRECTORY):
            name = f"{environment.code_directory}{name.removeprefix(_CODE_DIRECTORY)}"
        return list({Path(name), environment.own_path(Path(name))})

    def _find_state(self, kind: Kind, name: str) -> bytes:
        return digest_of(sorted({self._digest(kind, place) for place in self._places(name)}))

    def _find_keys(self, kind: Kind, name: str) -> dict[str, str] | None:
        place, *others = self._places(name)
        with suppress(OSError):
            if place.is_file() and not others:
                self._looked_for[place] = True
                self._read.add(place)
                return self._hiera.digests(kind, place.read_bytes())
        return None

    @cached_property
    def _whole(self) -> list[bytes]:
        """The state of all the folders and files that the environment is known to be made of."""
        environment = self._environment
        paths = list(environment.named_paths)
        if environment.code_directory:
            paths += [environment.code_directory / part for part in SHARED]
        state = [self._digest("tree", environment.folder)]
        for path in map(environment.own_path, paths):
            if not path.is_relative_to(environment.folder):
                state.append(self._digest("tree", path))
        return state

    def _digest(self, kind: Kind, path: Path) -> bytes:
        """Return a digest of as much of a path as this kind of use can see."""
        if not self._looked_for.setdefault(path, exists(path)):
            return b"missing"
        try:
            if path.is_dir():
                return b"folder" if kind in ("exists", "file") else self._digest_folder(kind, path)
            if kind in ("exists", "list", "names") or not path.is_file():
                return b"file"
            self._read.add(path)
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").digest()
        except OSError:
            return b"unreadable"
        return content + (b"program" if os.access(path, os.X_OK) else b"")

    def _digest_folder(self, kind: Kind, folder: Path) -> bytes:
        if kind == "list":
            self._read.add(folder)
            inner = [(Path(path.name), "") for path in sorted(folder.iterdir())]
        else:
            inner = list(paths_below(folder))
        state = []
        for name, same_as in inner:
            digest = self._digest("file" if kind == "tree" else "exists", folder / name)
            # git keeps no empty folder.
            if kind != "tree" or digest != b"folder" or same_as:
                state.append((bytes(name), os.fsencode(same_as), digest))
        return digest_of(state)
