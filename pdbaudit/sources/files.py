"""The source behind --from and --demo."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from pdbaudit.common.arguments import as_instance, as_path
from pdbaudit.common.bundled import SAMPLE_DATA
from pdbaudit.common.files_read import note_read
from pdbaudit.fleet.catalogs import Catalogs
from pdbaudit.fleet.selection import Needs, Relationship
from pdbaudit.puppet.resources import Ref
from pdbaudit.sources import snapshot, tarball
from pdbaudit.sources.archive import read_archive
from pdbaudit.sources.records import shaped
from pdbaudit.sources.relationships import relationships_in_archive


@dataclass(frozen=True)
class SavedFile:
    """A snapshot, or an archive that PuppetDB exported."""

    path: Path | str
    label: str = ""  # what reports call it, if not by its path

    def __post_init__(self) -> None:
        as_path(self.path, "SavedFile")
        as_instance(self.label or "", str, "label", "a string")

    def read(self, needs: Needs) -> Catalogs:
        path = Path(self.path)
        note_read(path)
        with shaped(str(path)):
            members = tarball.members(path)
            first = next(members, None)
            if first is None:
                raise tarball.foreign(path)
            if first.path.parts == (snapshot.FOLDER, "header.json"):
                catalogs = snapshot.read_snapshot(path, first, members)
            else:
                catalogs = read_archive(path, chain([first], members), needs)
        return replace(catalogs, origin=self.label or catalogs.origin)

    def read_relationships(self, wanted: Mapping[str, Set[Ref]]) -> set[Relationship] | None:
        """Read the file once more, for its edges. Return None for a snapshot, or for a pipe."""
        path = Path(self.path)
        if not path.is_file():
            return None
        with shaped(str(path)):
            members = tarball.members(path)
            first = next(members)
            if first.path.parts == (snapshot.FOLDER, "header.json"):
                return None
            return relationships_in_archive(chain([first], members), wanted)


def demo_site() -> SavedFile:
    return SavedFile(SAMPLE_DATA / "puppetdb.tgz", "the demo site")
