"""The code with a patch applied, in a temporary folder. All that is not edited is a link."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from pdbaudit.common.errors import UsageError
from pdbaudit.puppet.manifests import Manifests
from pdbaudit.sources.compiler.code import environments_in


@contextmanager
def patched_copy(
    folder: Path, environments: Sequence[str], manifests: Manifests, files: Mapping[Path, bytes]
) -> Iterator[Path]:
    """What stands for `folder` in the copy, which has the code directory around it too."""
    root = folder.resolve()
    found = environments_in(folder, "--manifests", environments).values()
    top = next((each.code_directory for each in found if each.code_directory), root)
    names = {
        name: real for name, real in manifests.names_of(files).items() if name.is_relative_to(top)
    }
    if outside := sorted(files.keys() - names.values()):
        raise UsageError(
            f"--verify compiles the first --manifests, {folder}, and the patch edits "
            f"{outside[0]}, which is not in it."
        )
    opened = {root, *root.parents, *(parent for name in names for parent in name.parents)}

    def copy(source: Path, target: Path) -> None:
        if source in names:
            target.write_bytes(files[names[source]])
        elif source in opened:
            target.mkdir()
            for entry in source.iterdir():
                copy(entry, target / entry.name)
        else:
            target.symlink_to(source)

    with TemporaryDirectory(prefix="pdbaudit-") as scratch:
        copy(top, Path(scratch, "code"))
        yield Path(scratch, "code", root.relative_to(top))
