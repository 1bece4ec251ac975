"""The code as one folder that `preview` can compile, with a patch applied.

The copy is temporary, and all that is not edited is a link.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from pdbaudit.common.errors import UsageError
from pdbaudit.manifests import Manifests, read_manifests
from pdbaudit.manifests.layout import setting_in, text_if_any
from pdbaudit.sources.compiler.code import environments_in

# The folder in each environment for the modules of the other --manifests.
_MORE_MODULES = "more-modules"


@contextmanager
def patched_copy(
    folders: Sequence[Path], names: Sequence[str], manifests: Manifests, files: Mapping[Path, bytes]
) -> Iterator[Path]:
    """Yield the copy of the first folder, with the environments and modules of the others in it.

    `names` are the environments that a checkout stands for, and `files` has the patched texts.
    """
    first = folders[0].resolve()
    found = environments_in(folders[0], "--manifests", names)
    top = next((each.code_directory for each in found.values() if each.code_directory), None)
    with TemporaryDirectory(prefix="pdbaudit-") as scratch:
        copy = _Copy(Path(scratch).resolve(), top or first)
        root = copy.top / first.relative_to(top or first)
        homes = {name: copy.top / "environments" / name if top else root for name in found}
        for name in sorted(set(manifests.environments) - found.keys()) if top else ():
            homes[name] = copy.top / "environments" / name
            copy.make_room(homes[name]).symlink_to(manifests.autoloader(name).repositories[0].home)
            root = root.parent if root.parent.name == "environments" else root
        for name, home in homes.items():
            if modules := _modules_to_add(manifests, name, folders[0]):
                _add_modules(copy, home, modules)

        # A file may have several paths, through links, and is patched under each.
        paths = read_manifests([copy.open_folder(root)]).names_of(files) if files else {}
        if outside := sorted(files.keys() - paths.values()):
            raise UsageError(
                f"--verify compiles the environments of the first --manifests, {folders[0]}, and "
                f"none of them holds {outside[0]}, which the patch edits."
            )
        for path, real in paths.items():
            copy.make_room(path).write_bytes(files[real])
        yield root


class _Copy:
    """A copy that begins as one link, and gets real folders only where something is written."""

    def __init__(self, scratch: Path, original: Path) -> None:
        self.top = scratch / "code"
        self.top.symlink_to(original)
        self.open_folder(self.top)

    def open_folder(self, folder: Path) -> Path:
        """Make a folder and those above it real, so that no write reaches the original."""
        if folder != self.top:
            assert folder.is_relative_to(self.top) and folder.name != ".."
            self.open_folder(folder.parent)
        if folder.is_symlink():
            entries = list(folder.resolve().iterdir())
            folder.unlink()
            folder.mkdir()
            for entry in entries:
                if entry.name != ".git":
                    (folder / entry.name).symlink_to(entry)
        folder.mkdir(exist_ok=True)
        return folder

    def make_room(self, path: Path) -> Path:
        """Return the path, with nothing at it."""
        self.open_folder(path.parent)
        path.unlink(missing_ok=True)
        return path


def _modules_to_add(manifests: Manifests, environment: str, first: Path) -> dict[str, Path]:
    """Return, by name, the modules that an environment has from another folder than its own."""
    autoloader = manifests.autoloader(environment)
    own_roots = {first, *(repository.root for repository in autoloader.repositories[:1])}
    added, module_paths, own_module_paths = {}, set(), set()
    for name, module in autoloader.modules.items():
        if module.root in own_roots:
            own_module_paths.add(module.home.parent)
            continue
        added[name] = module.home
        if module.folder:
            module_paths.add(module.home.parent)
    # A module that has only functions or types has no manifest, and so was not read.
    for module_path in sorted(module_paths):
        for library in module_path.glob("*/lib"):
            name = library.parent.name.rpartition("-")[2]
            if not any((own / name).exists() for own in own_module_paths):
                added.setdefault(name, library.parent)
    return added


def _add_modules(copy: _Copy, environment: Path, modules: Mapping[str, Path]) -> None:
    """Link the modules into an environment, and put them on its module path."""
    for name, home in modules.items():
        copy.make_room(environment / _MORE_MODULES / name).symlink_to(home)
    conf = text_if_any(environment / "environment.conf")
    module_path = setting_in(conf, "modulepath") or "modules:$basemodulepath"
    lines = [line for line in conf.splitlines() if line.partition("=")[0].strip() != "modulepath"]
    lines.insert(0, f"modulepath = {_MORE_MODULES}:{module_path}")
    copy.make_room(environment / "environment.conf").write_text("\n".join([*lines, ""]), "utf-8")
