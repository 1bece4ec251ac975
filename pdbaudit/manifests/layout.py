"""Finds the manifests in a --manifests folder, and the module and environment of each.

The folder may be a code directory, a folder of environments, a control repository, a module path or
one module. `Layout` tells which from the names in it. `Puppetfile` tells which modules the site
installs from elsewhere, and so does not own. No manifest is parsed here.
"""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from pdbaudit.common.files import note_read

MAX_BYTES = 4 * 2**20

_USUAL_MODULE_PATH = ("site-modules", "site", "modules")
_NOT_CODE = frozenset({"examples", "files", "lib", "plans", "spec", "templates", "tests"})
_SEARCH_DEPTH = 3  # how far down to look for modules, if no modulepath says where they are
_BROKEN_LINK = "a broken symbolic link"
_MODULE_NAME = re.compile(r"[a-z][a-z0-9_]*")
_DEFINITION = re.compile(r"^[ \t]*(?:class|define)\s+(?:::)?(\w+)[\w:]*\s*(?:[({#]|inherits)", re.M)

_STRING_OR_COMMENT = re.compile(r"""('[^'\n]*'|"[^"\n]*")|#.*|^=begin(?s:.*?)(?:^=end|\Z)""", re.M)
_STATEMENT = re.compile(r"""(?:^|;)[ \t]*(mod|moduledir)[\s(]*['"]([^'"\n]*)['"]""", re.M)
# A module's options go on for as long as each line ends in a comma or an arrow.
_OPTIONS = re.compile(r"(?:[^\n;]*(?:,|=>)\s*\n)*[^\n;]*")
_LOCAL = re.compile(r"\blocal(?::|\s*=>)\s*true\b")
_INSTALL_PATH = re.compile(r"""\binstall_path(?::|\s*=>)\s*['"]([^'"\n]*)['"]""")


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
        """Return the absolute path of the module's or the environment's folder."""
        return absolute(self.root / self.folder)

    def short_path(self, path: str) -> str:
        """Return the path of one of its manifests from the module or environment down."""
        inside = path.removeprefix(self.folder)
        return f"{self.name}/{inside}" if self.name else inside


def absolute(path: Path) -> Path:
    """Return the path as an absolute one without `..`, leaving symbolic links as they are."""
    return Path(os.path.normpath(path.absolute()))


def read_text_or_empty(path: Path) -> str:
    """Return a file's text, or "" if it is missing or cannot be read."""
    try:
        return read_text(path)
    except OSError:
        return ""


def read_text(path: Path) -> str:
    """Return a file's text, or raise OSError. Bytes that are not UTF-8 are replaced."""
    if not path.is_file():
        raise OSError("not a regular file" if path.exists() else _BROKEN_LINK)
    note_read(path)
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_size > MAX_BYTES:
            raise OSError(f"larger than the limit of {MAX_BYTES // 2**20} MiB")
        return file.read().decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


class Layout:
    """Searches one folder, and lists its `modules` in order of precedence.

    The methods take a folder as a path from `root` that is empty or ends in "/".
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.modules: list[Module] = []
        self.modules_without_manifests: list[Module] = []  # they may hold functions or templates
        self.warnings: list[ManifestWarning] = []
        self._listings: dict[str, tuple[list[str], list[str]]] = {}
        named = absolute(root)
        if self._holds_environments("", named.name):
            self._add_environments("")
        elif named.parent.name == "environments":
            self._add_environment("", named.name)
        elif "manifests" in self._folders("") and not self._is_environment(""):
            self._add_module(self._root_module_name(), None, "")
        else:
            if "environments" in self._folders(""):
                self._add_environments("environments/")
            self._add_environment("", None)
        if not any(module.files for module in self.modules):
            self.modules.append(Module("", None, root, "", self._find_manifests("", _NOT_CODE)))

    def _listing(self, folder: str) -> tuple[list[str], list[str]]:
        """Return the names of the folders and of the files in a folder, or warn if unreadable."""
        if folder not in self._listings:
            folders: list[str] = []
            files: list[str] = []
            try:
                with os.scandir(f"{self.root}/{folder}") as entries:
                    for entry in entries:
                        if entry.name.startswith("."):
                            continue
                        if _is_folder(entry):
                            folders.append(entry.name)
                        else:
                            files.append(entry.name)
            except (FileNotFoundError, NotADirectoryError, ValueError):
                pass
            except OSError as error:
                self.warnings.append(ManifestWarning(folder or ".", 1, error.strerror or ""))
            self._listings[folder] = sorted(folders), sorted(files)
        return self._listings[folder]

    def _folders(self, folder: str) -> list[str]:
        return self._listing(folder)[0]

    def _warn_if_broken_link(self, folder: str) -> None:
        """Warn of a link that leads nowhere, in a place where Puppet would look for code."""
        path = self.root / folder
        if os.path.islink(path) and not os.path.exists(path):  # noqa: PTH110, PTH114
            self.warnings.append(ManifestWarning(folder, 1, _BROKEN_LINK))

    def _is_environment(self, folder: str) -> bool:
        """Tell whether a folder looks like an environment, rather than a module."""
        folders, files = self._listing(folder)
        if "environment.conf" in files:
            return True
        manifests = self._listing(f"{folder}manifests/")[1]
        if "metadata.json" in files or "init.pp" in manifests:
            return False
        if "site.pp" in manifests:
            site = read_text_or_empty(self.root / f"{folder}manifests/site.pp")
            return not re.search(r"^(class|define) +\w+::site\b", site, re.MULTILINE)
        return any(name in folders for name in (*_USUAL_MODULE_PATH, "environments"))

    def _holds_environments(self, folder: str, name: str) -> bool:
        """Tell whether the folders inside this one are environments."""
        if name == "environments":
            return True
        if self._is_environment(folder) or "manifests" in self._folders(folder):
            return False
        children = self._folders(folder)
        environments = [child for child in children if self._is_environment(f"{folder}{child}/")]
        return "production" in environments or len(environments) > max(1, len(children) // 2)

    def _root_module_name(self) -> str:
        """Return the name of the module that the root folder is, or "" if it defines nothing.

        The name comes from its first class or define: a checkout is seldom named after it.
        """
        for path in self._find_manifests("manifests/").values():
            if match := _DEFINITION.search(read_text_or_empty(self.root / path)):
                return match[1]
        return ""

    def _add_environments(self, folder: str) -> None:
        self._warn_if_broken_link(folder)
        for name in self._folders(folder):
            self._warn_if_broken_link(f"{folder}{name}/")
            self._add_environment(f"{folder}{name}/", name)

    def _add_environment(self, folder: str, environment: str | None) -> None:
        """Add an environment's main manifests and modules, as its environment.conf places them."""
        conf = read_text_or_empty(self.root / f"{folder}environment.conf")
        main = read_setting(conf, "manifest")
        main = os.path.normpath(main) if _is_inside(main) else "manifests"
        if main.endswith(".pp"):
            files = {main: folder + main}
        else:
            files = self._find_manifests(f"{folder}{main}/")
        self.modules.append(Module("", environment, self.root, folder, files))

        entries = [entry.strip() for entry in read_setting(conf, "modulepath").split(":")]
        module_path = [entry for entry in entries if _is_inside(entry)]
        for entry in module_path or _USUAL_MODULE_PATH:
            for parent in self._module_path_folders(folder, entry):
                self._warn_if_broken_link(parent)
                self._add_modules(parent, environment, 0 if module_path else 1, is_module_path=True)
        if not module_path:
            searched = frozenset({*_USUAL_MODULE_PATH, "environments", "manifests"})
            self._add_modules(folder, environment, _SEARCH_DEPTH, searched)

    def _module_path_folders(self, folder: str, entry: str) -> list[str]:
        """Return the folders that an entry of a modulepath names. It may end in `*`."""
        path = f"{os.path.normpath(folder + entry)}/".removeprefix("./")
        if path.endswith("*/"):
            return [f"{path[:-2]}{name}/" for name in self._folders(path[:-2])]
        return [path]

    def _add_modules(
        self,
        folder: str,
        environment: str | None,
        depth: int,
        skip: frozenset[str] = frozenset(),
        is_module_path: bool = False,
    ) -> None:
        """Add the modules in a folder, and those up to `depth` folders further down."""
        names = [name for name in self._folders(folder) if name not in skip]
        if not self._is_environment(folder):
            is_module_path |= any("manifests" in self._folders(f"{folder}{n}/") for n in names)
        # A checkout such as `puppetlabs-ntp` counts as `ntp`, but must not hide the real `ntp`.
        for name in sorted(names, key=lambda name: "-" in name):
            child, module_name = f"{folder}{name}/", name.rpartition("-")[2]
            if is_module_path and _MODULE_NAME.fullmatch(module_name):
                self._warn_if_broken_link(child)
            searching = depth > 1 and name not in _NOT_CODE
            if searching and self._is_environment(child) and not folder:
                self._add_environment(child, environment)
            elif "manifests" in self._folders(child):
                self._add_module(module_name, environment, child)
            else:
                if is_module_path or (
                    "functions" in self._folders(child) and name not in _NOT_CODE
                ):
                    module = Module(module_name, environment, self.root, child, {})
                    self.modules_without_manifests.append(module)
                if depth and name not in _NOT_CODE:
                    self._add_modules(child, environment, depth - 1)

    def _add_module(self, name: str, environment: str | None, folder: str) -> None:
        files = self._find_manifests(f"{folder}manifests/")
        self.modules.append(Module(name, environment, self.root, folder, files))

    def _find_manifests(self, top: str, skip: frozenset[str] = frozenset()) -> dict[str, str]:
        """Return the .pp files below `top`: the path from `root`, by the path from `top`."""
        manifests = {}
        pending, seen = [top], set()
        while pending:
            folder = pending.pop()
            folders, files = self._listing(folder)
            if not (folders or files):
                self._warn_if_broken_link(folder)
                continue
            real_path = os.path.realpath(self.root / folder)
            if real_path in seen:  # Symbolic links may lead in a circle.
                continue
            seen.add(real_path)
            for name in files:
                if name.endswith(".pp"):
                    manifests[(folder + name).removeprefix(top)] = folder + name
            pending += [f"{folder}{name}/" for name in reversed(folders) if name not in skip]
        return manifests


def _is_folder(entry: os.DirEntry[str]) -> bool:
    """Tell whether an entry is a folder. A broken link with no suffix may have been one."""
    if entry.is_symlink() and not Path(entry).exists():
        return "." not in entry.name
    return entry.is_dir()


def read_setting(conf: str, name: str) -> str:
    """Return the value of a setting in the text of an environment.conf, or ""."""
    for line in conf.splitlines():
        key, _, value = line.partition("=")
        if key.strip() == name:
            return value.partition("#")[0].strip().strip("'\"")
    return ""


def _is_inside(entry: str) -> bool:
    """Tell whether a path is in the checkout. `/...` and `$basemodulepath` are the server's."""
    return bool(entry) and not entry.startswith(("/", "$"))


class Puppetfile:
    """The modules that a control repository's Puppetfile installs, and their folders.

    A Puppetfile is Ruby, but is never run here: only names and folders that are written out count.
    """

    def __init__(self, repository: Path) -> None:
        self._repository = repository
        self.folders: dict[str, Path] = {}
        text = _STRING_OR_COMMENT.sub(r"\1", read_text_or_empty(repository / "Puppetfile"))
        pieces = _STATEMENT.split(text)
        self.declarations: dict[str, str] = {}  # by module: its full name and its options
        self.other_code = re.sub(r"(?m)^[ \t]*forge\b.*", "", pieces[0]).split()  # as words
        moduledir = "modules"
        for keyword, argument, rest in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
            self.other_code += _OPTIONS.sub("", rest, count=1).split()
            if keyword == "moduledir":
                moduledir = argument
                self.other_code.append(argument)
            elif not _LOCAL.search(rest):
                name = re.split("[-/]", argument)[-1]
                install_path = _INSTALL_PATH.search(rest)
                parent = install_path[1] if install_path else moduledir
                self.folders[name] = absolute(repository / parent / name)
                options = _OPTIONS.findall(rest)[0].replace('"', "'")
                self.declarations[name] = " ".join(f"'{argument}'{options}".split())

    def uninstalled(self, module_paths: Collection[Path]) -> list[str]:
        """Return the modules that are neither in their folder nor in one of `module_paths`."""
        absent = []
        for name, folder in self.folders.items():
            if not any((parent / name).is_dir() for parent in (folder.parent, *module_paths)):
                absent.append(name)
        return absent

    def installs(self, module: Module) -> bool:
        """Tell whether this module is one that the Puppetfile installs."""
        folder = self.folders.get(module.name)
        if folder is None:
            return False
        if module.home.parent == folder.parent:
            return True
        # Modules may have been installed apart from a checkout that lacks them.
        return not module.home.is_relative_to(self._repository) and not os.path.isdir(folder)  # noqa: PTH112
