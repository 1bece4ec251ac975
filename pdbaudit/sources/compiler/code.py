"""Lists the environments in a folder of Puppet code, and finds those that a change alters.

A preview has two versions of the code: the deployed one and the proposed one.
"""

import filecmp
import os
import re
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import msgspec

from pdbaudit.common.errors import UsageError
from pdbaudit.sources.compiler.store import cache_folder

USUAL_CODE_DIRECTORY = "/etc/puppetlabs/code"
# What every environment of a code directory shares.
SHARED = ("modules", "hiera.yaml", "hieradata", "data")
# r10k stamps each deployment, so its record always differs.
_NO_CODE = frozenset({".git", ".r10k-deploy.json"})


@dataclass(frozen=True, eq=False)
class Environment:
    """One environment of one version of the code, and where its files are on this machine."""

    name: str
    folder: Path
    tree: Path  # the folder that the user named
    code_directory: Path | None  # None: it is a checkout that stands alone
    on_server: str = USUAL_CODE_DIRECTORY  # where the server keeps its code directory
    is_proposed: bool = False
    # `settings.configure` fills these in.
    settings: Mapping[str, str] = field(default_factory=dict)
    redirects: Mapping[Path, Path] = field(default_factory=dict)  # from deployed paths to its own
    named_paths: Sequence[Path] = ()  # of its modules and Hiera data, before any redirect
    # `Sandbox.confine` fills these in.
    visible: Set[Path] = frozenset()
    covered: Set[Path] = frozenset()  # inside the visible folders, and hidden all the same

    def lay_out(self, scratch: Path) -> dict[str, str]:
        """Link it into `scratch` under its name, and return the settings that lead Puppet there."""
        environments = scratch / "environments"
        environments.mkdir()
        (environments / self.name).symlink_to(self.folder)
        code_directory = self.code_directory or scratch
        return {"codedir": str(code_directory), "environmentpath": str(environments)}

    def own_path(self, path: Path) -> Path:
        """Return this version's counterpart of a path into the deployed code, or else the path."""
        for spelling in (path, Path(os.path.realpath(path))):
            for folder in (spelling, *spelling.parents):
                if folder in self.redirects:
                    return self.redirects[folder] / spelling.relative_to(folder)
        return path

    def as_on_the_server(self, json: bytes, scratch: Path) -> bytes:
        """Return the JSON with paths into the code as the server has them, so versions compare."""
        there = f"{self.on_server}/environments/{self.name}"
        places = {scratch / "environments" / self.name: there, self.folder: there}
        if self.code_directory:
            places[self.code_directory] = self.on_server
        for here, path in places.items():
            whole_name = re.compile(re.escape(_escaped(str(here))) + rb"(?![\w.-])")
            json = _escaped(path).join(whole_name.split(json))
        return json

    def on_this_machine(self, path: Path) -> Path:
        """Return where this version has a file that `as_on_the_server` has renamed."""
        there = Path(self.on_server, "environments", self.name)
        if path.is_relative_to(there):
            return self.folder / path.relative_to(there)
        if self.code_directory and path.is_relative_to(self.on_server):
            return self.code_directory / path.relative_to(self.on_server)
        return path


def _escaped(text: str) -> bytes:
    return msgspec.json.encode(text)[1:-1]


def environments_in(
    folder: Path, flag: str, names: Sequence[str], on_server: str = USUAL_CODE_DIRECTORY
) -> dict[str, Environment]:
    """Return by name the environments in the folder that the user gave with `flag`.

    It is a code directory, or a checkout that stands for the environments in `names`.
    """
    if not folder.is_dir():
        problem = "is not a folder" if folder.exists() else "does not exist"
        raise UsageError(f"{flag} {folder} {problem}.")
    root = folder.resolve()
    envdir = root if root.name == "environments" else root / "environments"
    is_code_directory = envdir.is_dir() and not (root / "environment.conf").exists()
    if is_code_directory and names:
        raise UsageError(f"--as is for a checkout of one environment, and {folder} has several.")
    if is_code_directory:
        environments = {}
        for path in sorted(envdir.iterdir()):
            if path.is_dir():
                name = path.name
                environments[name] = Environment(
                    name, path.resolve(), root, envdir.parent, on_server
                )
        return environments
    is_deployed = root.parent.name == "environments"
    if not (names or is_deployed):
        raise UsageError(
            f"{flag} {folder} has no environments/ folder. If it is a checkout of a control "
            "repository, say which environment it is, as in --as production."
        )
    above = root.parent.parent if is_deployed else None
    return {name: Environment(name, root, root, above, on_server) for name in names or [root.name]}


def changed_environments(
    deployed: Mapping[str, Environment], proposed: Mapping[str, Environment]
) -> set[str]:
    """Return the deployed environments that the proposed code removes, or gives other files."""
    cached_differ = cache(differ)  # environments share folders
    changed = deployed.keys() - proposed.keys()
    for name in deployed.keys() & proposed.keys():
        old, new = deployed[name], proposed[name]
        pairs = [(old.folder, new.folder)]
        if old.code_directory and new.code_directory:
            pairs += [(old.code_directory / part, new.code_directory / part) for part in SHARED]
        for path in old.named_paths:
            if not old.own_path(path).is_relative_to(old.folder):
                pairs.append((old.own_path(path), new.own_path(path)))
        if any(one != other and cached_differ(one, other) for one, other in pairs):
            changed.add(name)
    return changed


def differ(old: Path, new: Path) -> bool:
    """Return whether two files, or two folders, differ in text or in what is executable."""
    files = [_files(old), _files(new)]
    if files[0] != files[1]:
        return True
    return not all(_is_same(old / name, new / name) for name, same_as in files[0] if not same_as)


def _is_same(old: Path, new: Path) -> bool:
    is_same_mode = os.access(old, os.X_OK) == os.access(new, os.X_OK)
    return is_same_mode and filecmp.cmp(old, new, shallow=False)


def _files(top: Path) -> list[tuple[Path, str]]:
    if top.is_file():
        return [(Path(), "")]
    return [(name, same) for name, same in paths_below(top) if same or (top / name).is_file()]


def paths_below(top: Path) -> Iterator[tuple[Path, str]]:
    """Yield the relative path of each file and folder of code below `top`, through links.

    A folder that was already walked under another path comes with that path, and nothing below it.
    """
    seen: dict[str, str] = {}
    cache_of_compiles = str(cache_folder())
    for folder, folders, files in os.walk(top, followlinks=True):
        real, name = os.path.realpath(folder), Path(folder).relative_to(top)
        if real in seen or real == cache_of_compiles:
            folders.clear()
            yield name, seen.get(real, "")
            continue
        seen[real] = str(name)
        folders[:] = sorted(set(folders) - _NO_CODE)
        yield name, ""
        for file in sorted(set(files) - _NO_CODE):
            yield name / file, ""


def entries_below(top: Path) -> Iterator[os.DirEntry[str]]:
    """Yield all that a folder holds, without going into links or into `.git`."""
    folders = [str(top)]
    while folders:
        try:
            entries = list(os.scandir(folders.pop()))
        except OSError:
            continue
        for entry in entries:
            yield entry
            if entry.name != ".git" and entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
