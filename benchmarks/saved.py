"""A generated fleet as a snapshot, for sizes that would take a day to load into PuppetDB."""

import numpy as np

from pdbaudit.model.catalogs import Holdings
from pdbaudit.model.codes import codes
from pdbaudit.model.needs import Needs
from pdbaudit.puppet.resources import Ref, Resource
from pdbaudit.sources.files import SavedFile
from pdbaudit.sources.snapshot import write_snapshot
from tests.support.catalog import write_archive


def save(fleet, path):
    """All but the mesh's copies goes through an archive; those are added as arrays."""
    write_archive(path, fleet.catalogs(with_mesh_copies=False))
    catalogs = SavedFile(path).read(Needs(everything=True))
    exports = [each for each in catalogs.exports if each.containers == (fleet.mesh_class.lower(),)]
    first = len(catalogs.resources)
    catalogs.resources += (Resource(each.type, each.title, each.parameters) for each in exports)
    catalogs.containers.append(Ref("Class", fleet.mesh_class))

    receivers, senders = map(codes, np.nonzero(~np.eye(len(exports), dtype=bool)))
    held = catalogs.copies
    catalogs.copies = Holdings(
        np.append(held.node, receivers),
        np.append(held.resource, senders + first),
        np.append(held.container, np.full_like(senders, len(catalogs.containers) - 1)),
    )
    if catalogs.expansions:
        # What a collected define expands to counts as declared by the receiver.
        by_ref = {each.ref: code for code, each in enumerate(catalogs.resources) if each.file}
        inner = codes(by_ref[min(catalogs.expansions[each.ref])] for each in exports)
        own = catalogs.declared
        catalogs.declared = Holdings(
            np.append(own.node, receivers), np.append(own.resource, inner[senders])
        )
    with path.open("wb") as stream:
        write_snapshot(catalogs, stream)
