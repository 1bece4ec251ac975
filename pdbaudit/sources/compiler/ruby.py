"""Finds a Ruby that has Puppet, and lists the files that a sandbox must show for it to run."""

import os
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from pdbaudit.common.errors import UsageError

# Puppet's and OpenVox's packages share the first. Debian's use the system's Ruby.
_USUAL_RUBIES = ("/opt/puppetlabs/puppet/bin/ruby", "/usr/bin/ruby", "ruby")
# Only what Ruby needs. The rest may hold PuppetDB's address, or a CI job's secrets.
_PASSED_ON = ("PATH", "TZ", "RUBYLIB", "GEM_HOME", "GEM_PATH", "BUNDLE_GEMFILE", "LD_LIBRARY_PATH")
_HAS_PUPPET = "exit(Gem.find_files('puppet.rb').any?)"
_DESCRIBE_ITSELF = r"""
require 'json'
command = [File.readlink('/proc/self/exe'), *File.read('/proc/self/cmdline').split("\0")[1...-2]]
libraries = File.read('/proc/self/maps').scan(%r{ (/.*)/[^/\n]*\.so[.\d]*$}).flatten
gemfiles = [*ENV['BUNDLE_GEMFILE']].flat_map { |file| [file, "#{file}.lock"] }
paths = [command[0], *RbConfig::CONFIG.values_at('bindir', 'libdir'), *libraries, *gemfiles]
paths += $LOAD_PATH.map(&:to_s) + $LOADED_FEATURES + Gem.path
paths.select! { |path| path.start_with?('/') && File.exist?(path) }
puts "", JSON.generate(command: command, variables: ENV.to_h, files: paths.uniq)
"""
_WHAT_TO_INSTALL = (
    "Install puppet-agent or openvox-agent, in the major version of your Puppet server, or name "
    "a Ruby that has Puppet with --ruby."
)


class RubyProcess(msgspec.Struct):
    """How Ruby really runs, once any wrapper script, such as rbenv's, has started it."""

    command: list[str]
    variables: dict[str, str]
    files: list[str]

    @property
    def paths(self) -> list[Path]:
        return [Path(file) for file in self.files]


def find_ruby(given: Path | None) -> str:
    """Return the path of a Ruby that can load Puppet. `given` is --ruby."""
    if given:
        # A Path drops the `./` of ./ruby8, so a file here goes before one on PATH.
        ruby = shutil.which(given.absolute()) or shutil.which(given)
        if not ruby:
            raise UsageError(f"--ruby {given} is not a program. {_WHAT_TO_INSTALL}")
        ruby = str(Path(ruby).absolute())
        if _run(ruby, _HAS_PUPPET) is None:
            raise UsageError(f"--ruby {given} cannot load Puppet. {_WHAT_TO_INSTALL}")
        return ruby
    for name in _USUAL_RUBIES:
        ruby = shutil.which(name)
        if ruby and _run(ruby, _HAS_PUPPET) is not None:
            return ruby
    raise UsageError(f"This compiles your code, and so needs Puppet. {_WHAT_TO_INSTALL}")


def inspect_ruby(ruby: str) -> RubyProcess:
    """Run a Ruby once, and return the command, variables and files that it uses."""
    output = (_run(ruby, _DESCRIBE_ITSELF) or b"").strip()
    try:
        return msgspec.json.decode(output.rpartition(b"\n")[2], type=RubyProcess)
    except msgspec.DecodeError:
        raise UsageError(
            f"{ruby} does not say which files it needs, so it cannot run in a sandbox. Name "
            "another with --ruby, or give --no-sandbox."
        ) from None


def variables_for_ruby(home: Path, from_wrapper: dict[str, str] | None = None) -> dict[str, str]:
    """Return the environment variables for a Ruby that runs in the scratch folder `home`."""
    passed_on = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    folders = dict.fromkeys(("HOME", "TMPDIR", "PWD"), str(home))
    return passed_on | (from_wrapper or {}) | folders | {"LANG": "C.UTF-8"}


def _run(ruby: str, script: str) -> bytes | None:
    """Return what the script prints, or None if it fails.

    It runs in an empty folder: the current one may be the proposed code, with a Gemfile of its own.
    """
    with TemporaryDirectory(prefix="pdbaudit-") as home:
        try:
            return subprocess.run(
                [ruby, "-e", script],
                input=b"",
                capture_output=True,
                cwd=home,
                env=variables_for_ruby(Path(home)),
                timeout=60,
                check=True,
            ).stdout
        except (OSError, subprocess.SubprocessError):
            return None
