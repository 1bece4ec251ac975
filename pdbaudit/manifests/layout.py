"""Which manifests a folder holds, and to which module and environment each belongs."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from pdbaudit.common.files import note_read

MAX_BYTES = 4 * 2**20
MAX_FOLDER_DEPTH = 40

_USUAL_MODULE_PATH = ("site-modules", "site", "modules")
_NOT_CODE = frozenset({"examples", "files", "lib", "plans", "spec", "templates", "tests"})
_SEARCH_DEPTH = 3
_BROKEN_LINK = "a broken symbolic link"
_DEFINITION = re.compile(r"^[ \t]*(?:class|define)\s+(?:::)?(\w+)[\w:]*\s*(?:[({#]|inherits)", re.M)


@dataclass(frozen=True, slots=True)
class ManifestWarning:
    """A manifest, or a folder of them, that could not be read."""

    path: str
    line: int
    reason: str

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.reason}"


@dataclass(slots=True, eq=False)
class Module:
    """A module or, with no name, an environment's main manifests."""

    name: str
    environment: str | None
    root: Path  # as given with --manifests
    folder: str  # the module's or the environment's own, from `root`
    files: dict[str, str]  # from a path inside `manifests/` to one from `root`

    @property
    def home(self) -> Path:
        return absolute(self.root / self.folder)

    def short_path(self, path: str) -> str:
        """One of its manifests from the module or environment down."""
        inside = path.removeprefix(self.folder)
        return f"{self.name}/{inside}" if self.name else inside


def absolute(path: Path) -> Path:
    """Without `..`, and with symbolic links left as they are."""
    return Path(os.path.normpath(path.absolute()))


def text_if_any(path: Path) -> str:
    """A file that only hints at the layout, so that it may be missing."""
    try:
        return read_text(path)
    except OSError:
        return ""


def read_text(path: Path) -> str:
    """Raises OSError. Bytes that are not UTF-8 are replaced: they are mostly in comments."""
    if not path.is_file():
        raise OSError("not a regular file" if path.exists() else _BROKEN_LINK)
    note_read(path)
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size > MAX_BYTES:
            raise OSError(f"larger than the limit of {MAX_BYTES // 2**20} MiB")
        return file.read().decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


class Layout:
    """The modules under one folder, in the order in which they hide each other."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.modules: list[Module] = []
        self.warnings: list[ManifestWarning] = []
        self._listings: dict[str, tuple[list[str], list[str]]] = {}
        named = absolute(root)
        if self._holds_environments("", named.name):
            self._add_environments("")
        elif named.parent.name == "environments":
            self._add_environment("", named.name)
        elif "manifests" in self._folders("") and not self._is_environment(""):
            self._add_module(self._own_name(), None, "")
        else:
            if "environments" in self._folders(""):
                self._add_environments("environments/")
            self._add_environment("", None)
        if not any(module.files for module in self.modules):
            self.modules.append(Module("", None, root, "", self._manifests("", _NOT_CODE)))

    def _listing(self, folder: str) -> tuple[list[str], list[str]]:
        """The folders and the other entries in a folder, whose path is empty or ends in '/'."""
        if folder not in self._listings:
            folders: list[str] = []
            files: list[str] = []
            try:
                with os.scandir(f"{self.root}/{folder}") as entries:
                    for entry in entries:
                        if not entry.name.startswith("."):
                            (folders if _is_folder(entry) else files).append(entry.name)
            except FileNotFoundError:
                if (self.root / folder).is_symlink():
                    self.warnings.append(ManifestWarning(folder, 1, _BROKEN_LINK))
            except (NotADirectoryError, ValueError):
                pass
            except OSError as error:
                self.warnings.append(ManifestWarning(folder or ".", 1, error.strerror or ""))
            self._listings[folder] = sorted(folders), sorted(files)
        return self._listings[folder]

    def _folders(self, folder: str) -> list[str]:
        return self._listing(folder)[0]

    def _is_environment(self, folder: str) -> bool:
        folders, files = self._listing(folder)
        if "environment.conf" in files:
            return True
        manifests = self._listing(f"{folder}manifests/")[1]
        if "metadata.json" in files or "init.pp" in manifests:
            return False
        if "site.pp" in manifests:
            site = text_if_any(self.root / f"{folder}manifests/site.pp")
            return not re.search(r"^(class|define) +\w+::site\b", site, re.MULTILINE)
        return any(name in folders for name in (*_USUAL_MODULE_PATH, "environments"))

    def _holds_environments(self, folder: str, name: str) -> bool:
        if name == "environments":
            return True
        if self._is_environment(folder) or "manifests" in self._folders(folder):
            return False
        children = self._folders(folder)
        found = [child for child in children if self._is_environment(f"{folder}{child}/")]
        return "production" in found or len(found) > max(1, len(children) // 2)

    def _own_name(self) -> str:
        """A checkout of one module is seldom named after it. Without a class it is no module."""
        for path in self._manifests("manifests/").values():
            if found := _DEFINITION.search(text_if_any(self.root / path)):
                return found[1]
        return ""

    def _add_environments(self, folder: str) -> None:
        for name in self._folders(folder):
            self._add_environment(f"{folder}{name}/", name)

    def _add_environment(self, folder: str, environment: str | None) -> None:
        conf = text_if_any(self.root / f"{folder}environment.conf")
        main = setting_in(conf, "manifest")
        main = os.path.normpath(main) if _is_inside(main) else "manifests"
        files = (
            {main: folder + main} if main.endswith(".pp") else self._manifests(f"{folder}{main}/")
        )
        self.modules.append(Module("", environment, self.root, folder, files))
        entries = map(str.strip, setting_in(conf, "modulepath").split(":"))
        module_path = list(filter(_is_inside, entries))
        for entry in module_path or _USUAL_MODULE_PATH:
            for parent in self._expanded(folder, entry):
                self._add_modules(parent, environment, 0 if module_path else 1)
        if not module_path:
            taken = frozenset({*_USUAL_MODULE_PATH, "environments", "manifests"})
            self._add_modules(folder, environment, _SEARCH_DEPTH, taken)

    def _expanded(self, folder: str, entry: str) -> list[str]:
        path = f"{os.path.normpath(folder + entry)}/".removeprefix("./")
        if path.endswith("*/"):
            return [f"{path[:-2]}{name}/" for name in self._folders(path[:-2])]
        return [path]

    def _add_modules(
        self, folder: str, environment: str | None, depth: int, skip: frozenset[str] = frozenset()
    ) -> None:
        """The modules in a folder, and those up to `depth` folders further down."""
        for name in self._folders(folder):
            child = f"{folder}{name}/"
            if name in skip:
                continue
            searching = depth > 1 and name not in _NOT_CODE
            if searching and self._is_environment(child) and not folder:
                self._add_environment(child, environment)
            elif "manifests" in self._folders(child):
                self._add_module(name.rpartition("-")[2], environment, child)
            elif depth and name not in _NOT_CODE:
                self._add_modules(child, environment, depth - 1)

    def _add_module(self, name: str, environment: str | None, folder: str) -> None:
        files = self._manifests(f"{folder}manifests/")
        self.modules.append(Module(name, environment, self.root, folder, files))

    def _manifests(self, top: str, skip: frozenset[str] = frozenset()) -> dict[str, str]:
        found = {}
        pending, seen = [top], set()
        while pending:
            folder = pending.pop()
            folders, files = self._listing(folder)
            if not (folders or files):
                continue
            try:
                status = (self.root / folder).stat()
            except OSError as error:
                self.warnings.append(ManifestWarning(folder, 1, error.strerror or ""))
                continue
            if (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            if folder.count("/") > MAX_FOLDER_DEPTH:
                reason = f"more than {MAX_FOLDER_DEPTH} folders deep"
                self.warnings.append(ManifestWarning(folder, 1, reason))
                continue
            for name in files:
                if name.endswith(".pp"):
                    found[(folder + name).removeprefix(top)] = folder + name
            pending += [f"{folder}{name}/" for name in reversed(folders) if name not in skip]
        return found


def _is_folder(entry: os.DirEntry[str]) -> bool:
    """A broken link with no suffix may have been one, and is reported if it is opened."""
    if entry.is_symlink() and not Path(entry).exists():
        return "." not in entry.name
    return entry.is_dir()


def setting_in(conf: str, name: str) -> str:
    for line in conf.splitlines():
        key, _, value = line.partition("=")
        if key.strip() == name:
            return value.partition("#")[0].strip().strip("'\"")
    return ""


def _is_inside(entry: str) -> bool:
    """Absolute paths and `$basemodulepath` are the server's, not the checkout's."""
    return bool(entry) and not entry.startswith(("/", "$"))
