"""Finding a Ruby that has Puppet."""

import shutil
import subprocess
from pathlib import Path

from pdbaudit.common.errors import UsageError

# Puppet's and OpenVox's packages share the first. Debian's use the system's Ruby.
_USUAL_RUBIES = ("/opt/puppetlabs/puppet/bin/ruby", "/usr/bin/ruby", "ruby")
_HAS_PUPPET = "exit(Gem.find_files('puppet.rb').any?)"
_WHAT_TO_INSTALL = (
    "Install puppet-agent or openvox-agent, in the major version of your Puppet server, or name "
    "a Ruby that has Puppet with --ruby."
)


def find_ruby(given: Path | None) -> str:
    if given:
        if not (ruby := shutil.which(given)):
            raise UsageError(f"--ruby {given} is not a program. {_WHAT_TO_INSTALL}")
        if not _has_puppet(ruby):
            raise UsageError(f"--ruby {given} cannot load Puppet. {_WHAT_TO_INSTALL}")
        return str(Path(ruby).absolute())
    for ruby in filter(None, map(shutil.which, _USUAL_RUBIES)):
        if _has_puppet(ruby):
            return ruby
    raise UsageError(f"This compiles your code, and so needs Puppet. {_WHAT_TO_INSTALL}")


def _has_puppet(ruby: str) -> bool:
    try:
        tried = subprocess.run(
            [ruby, "-e", _HAS_PUPPET], input=b"", capture_output=True, timeout=60, check=False
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return tried.returncode == 0
