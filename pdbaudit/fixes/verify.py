"""For `fix --verify`: a patched copy of the code for Puppet to compile, and the verdict on it.

The copy is temporary. All that the patch does not edit is a symbolic link to the original.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from pdbaudit.changes.difference import FleetDifference
from pdbaudit.common.errors import UsageError
from pdbaudit.fixes.patch import FIRST_STEP, LAST_STEP, Files, last_step_of
from pdbaudit.fixes.proof import Fix
from pdbaudit.fixes.safety import describe_harm, name_flows
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.flows import Copy, Flows
from pdbaudit.manifests import Manifests, read_manifests
from pdbaudit.manifests.layout import read_setting, read_text_or_empty
from pdbaudit.sources.compiler.code import environments_in

# The folder in each environment for the modules of the other --manifests.
_MORE_MODULES = "more-modules"


def steps_to_verify(fixes: Sequence[Fix], step: int) -> list[int]:
    """Return the steps to compile. A new tag is of no use unless the last step holds too."""
    return [FIRST_STEP, LAST_STEP] if any(fix.tagged for fix in fixes) else [step]


def find_objections(difference: FleetDifference, fixes: Sequence[Fix], step: int) -> list[str]:
    """Return the harm that a patch does, or else what still leaks, as words that follow "would".

    The `difference` is between the deployed code, and the code with this step and those before.
    An empty list means that Puppet bears the patch out.
    """
    if step == LAST_STEP and any(fix.tagged for fix in fixes):
        # Both steps were compiled as one change. Deployed apart, no node waits for the exporters.
        lasting = [loss for loss in difference.left_with_nothing if not loss.is_passing]
        difference = replace(difference, left_with_nothing=lasting)
    else:
        difference = replace(difference, stops=[*difference.stops, *difference.pauses])
    if harm := describe_harm(difference):
        return harm

    should_end = Flows.joined(fix.leak.flows for fix in fixes if last_step_of(fix) <= step)
    staying = should_end.also_in(difference.after.copies.where(), _name_in_any_fleet)
    staying = staying.unless(either_end=lambda node: node.name in difference.unchecked_nodes)
    return [f"still leak {name_flows(staying)}"] if staying else []


def _name_in_any_fleet(origin: Export | Copy) -> Hashable:
    return origin.ref, origin.node.name if isinstance(origin, Export) else None


@contextmanager
def patched_copy(
    folders: Sequence[Path], names: Sequence[str], manifests: Manifests, files: Files
) -> Iterator[Path]:
    """Yield a copy of the first folder, with the environments and modules of the others in it.

    `names` are the environments that a checkout stands for, and `files` has the patched texts.
    """
    first = folders[0].resolve()
    environments = environments_in(folders[0], "--manifests", names)
    code_directories = [env.code_directory for env in environments.values() if env.code_directory]
    with TemporaryDirectory(prefix="pdbaudit-") as scratch:
        # An environment may use the modules of its code directory, so all of that is copied.
        original = code_directories[0] if code_directories else first
        copy = _LinkedCopy(Path(scratch).resolve(), original)
        root = copy.top / first.relative_to(original)
        homes = dict.fromkeys(environments, root)
        if code_directories:
            homes = {name: copy.top / "environments" / name for name in environments}
            for name in sorted(set(manifests.environments) - environments.keys()):
                homes[name] = copy.top / "environments" / name
                elsewhere = manifests.autoloader(name).repositories[0].home
                copy.make_room(homes[name]).symlink_to(elsewhere)
                if root.parent.name == "environments":
                    root = root.parent
        for name, home in homes.items():
            if modules := _modules_from_other_folders(manifests, name, folders[0]):
                _add_modules(copy, home, modules)

        # A file may have several paths, through links, and is patched under each.
        real_paths = read_manifests([copy.open_folder(root)]).names_of(files) if files else {}
        if outside := sorted(files.keys() - real_paths.values()):
            raise UsageError(
                f"--verify compiles the environments of the first --manifests, {folders[0]}, and "
                f"none of them holds {outside[0]}, which the patch edits."
            )
        for path, real_path in real_paths.items():
            copy.make_room(path).write_bytes(files[real_path])
        yield root


class _LinkedCopy:
    """A copy that begins as one link, and gets real folders only where something is written."""

    def __init__(self, scratch: Path, original: Path) -> None:
        self.top = scratch / "code"
        self.top.symlink_to(original)
        self.open_folder(self.top)

    def open_folder(self, folder: Path) -> Path:
        """Make a folder and those above it real, so no write reaches the original. Return it."""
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
        """Remove the link at a path, so that it is safe to write there. Return the path."""
        self.open_folder(path.parent)
        path.unlink(missing_ok=True)
        return path


def _modules_from_other_folders(
    manifests: Manifests, environment: str, first_folder: Path
) -> dict[str, Path]:
    """Return, by name, the modules that an environment has from another folder than its own."""
    autoloader = manifests.autoloader(environment)
    own_roots = {first_folder, *(repository.root for repository in autoloader.repositories[:1])}
    modules, own_module_paths, other_module_paths = {}, set(), set()
    for name, module in autoloader.modules.items():
        if module.root in own_roots:
            own_module_paths.add(module.home.parent)
            continue
        modules[name] = module.home
        if module.folder:
            other_module_paths.add(module.home.parent)
    # A module that has only functions or types has no manifest, and so was not read.
    for module_path in sorted(other_module_paths):
        for library in module_path.glob("*/lib"):
            name = library.parent.name.rpartition("-")[2]
            if not any((own / name).exists() for own in own_module_paths):
                modules.setdefault(name, library.parent)
    return modules


def _add_modules(copy: _LinkedCopy, environment: Path, modules: Mapping[str, Path]) -> None:
    """Link the modules into an environment, and put them on its module path."""
    for name, home in modules.items():
        copy.make_room(environment / _MORE_MODULES / name).symlink_to(home)
    conf = read_text_or_empty(environment / "environment.conf")
    module_path = read_setting(conf, "modulepath") or "modules:$basemodulepath"
    lines = [line for line in conf.splitlines() if line.partition("=")[0].strip() != "modulepath"]
    lines.insert(0, f"modulepath = {_MORE_MODULES}:{module_path}")
    copy.make_room(environment / "environment.conf").write_text("\n".join([*lines, ""]), "utf-8")
