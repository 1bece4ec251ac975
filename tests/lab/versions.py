"""Where each version of Puppet and PuppetDB lies, and which one is asked for."""

import os
from pathlib import Path
from typing import NamedTuple

from tests.lab.programs import LabError


class Version(NamedTuple):
    major: int
    root: Path  # Debian's packages lie below it
    ruby: Path
    java: Path


UNPACKED = Path.home() / ".cache/pdbaudit-lab/puppet8"
VERSIONS = {
    # Debian's Ruby is the one that has Puppet, whatever comes first on PATH.
    "7": Version(7, Path("/"), Path("/usr/bin/ruby"), Path("/usr/bin/java")),
    "8": Version(8, UNPACKED, UNPACKED / "ruby", UNPACKED / "java"),
}


def wanted_version():
    name = os.environ.get("PUPPET") or "7"
    if name not in VERSIONS:
        raise LabError(f"PUPPET is {name!r}. The lab has {' and '.join(VERSIONS)}.")
    return VERSIONS[name]
