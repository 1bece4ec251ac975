"""The source behind --from and --demo."""

from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from pdbaudit.common.arguments import as_instance, as_path
from pdbaudit.common.bundled import SAMPLE_DATA
from pdbaudit.common.files_read import note_read
from pdbaudit.fleet.catalogs import Catalogs
from pdbaudit.fleet.selection import Needs
from pdbaudit.sources import snapshot, tarball
from pdbaudit.sources.archive import read_archive
from pdbaudit.sources.records import shaped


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


def demo_site() -> SavedFile:
    return SavedFile(SAMPLE_DATA / "puppetdb.tgz", "the demo site")
