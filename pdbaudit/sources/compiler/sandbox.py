"""Finds a Ruby that has Puppet, and builds the bubblewrap sandbox in which that compiles.

The sandbox shows the system's programs, Ruby, the code, and what the deployed code's links and
settings lead to. The proposed code is not trusted, so it can add nothing outside its own folder.
"""

import os
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from pdbaudit.common.errors import CannotAuditError, UsageError
from pdbaudit.sources.compiler.code import SHARED, Environment, entries_below
from pdbaudit.sources.compiler.settings import Version
from pdbaudit.sources.compiler.store import Store, cache_folder, digest_of
from pdbaudit.sources.puppetdb.connection.puppet_files import exists, expand

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"),
    *("/etc/passwd", "/etc/group", "/etc/localtime", "/etc/os-release", "/etc/protocols"),
    *("/etc/services", "/etc/ssl/openssl.cnf", "/etc/crypto-policies"),
    *("/opt/puppetlabs/puppet/modules", "/opt/puppetlabs/puppet/vendor_modules"),
)
_NETWORK = (
    *("/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf", "/etc/ssl/certs"),
    *("/etc/pki/tls/certs", "/etc/pki/ca-trust", "/opt/puppetlabs/puppet/ssl/cert.pem"),
)
_ISOLATION = (
    *("--die-with-parent", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--cap-drop", "ALL"),
    # Root needs no capability to write to /proc/sys.
    *("--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev", "--dir", "/tmp"),
)
_WAY_OUT = "--no-sandbox runs the code without one, where it can read and send whatever you can."

# Puppet's and OpenVox's packages share the first. Debian's use the system's Ruby.
_USUAL_RUBIES = ("/opt/puppetlabs/puppet/bin/ruby", "/usr/bin/ruby", "ruby")
# Only what Ruby needs. The rest may hold PuppetDB's address, or a CI job's secrets.
_PASSED_ON = ("PATH", "TZ", "RUBYLIB", "GEM_HOME", "GEM_PATH", "BUNDLE_GEMFILE", "LD_LIBRARY_PATH")
_DESCRIBE_ITSELF = r"""
require 'json'
puppet = Gem.find_files('puppet.rb').first or exit 1
number = Gem.find_files('puppet/version.rb').first
gems = Gem.path.map { |folder| "#{folder}/specifications" }
installed = [RbConfig.ruby, puppet, *number, *gems, *$LOAD_PATH.map(&:to_s)]
version = [RUBY_DESCRIPTION, puppet, number && File.read(number)[/VERSION = .*/], ENV['TZ']]
version += installed.select { |path| File.directory?(path) }.map { |path| Dir.children(path).sort }
command, paths = [], []
if File.exist?('/proc/self/exe')
  command = [File.readlink('/proc/self/exe'), *File.read('/proc/self/cmdline').split("\0")[1...-2]]
  libraries = File.read('/proc/self/maps').scan(%r{ (/.*)/[^/\n]*\.so[.\d]*$}).flatten
  gemfiles = [*ENV['BUNDLE_GEMFILE']].flat_map { |file| [file, "#{file}.lock"] }
  paths = [command[0], *RbConfig::CONFIG.values_at('bindir', 'libdir'), *libraries, *gemfiles]
  paths += $LOAD_PATH.map(&:to_s) + $LOADED_FEATURES + Gem.path
  paths.select! { |path| path.start_with?('/') && File.exist?(path) }
end
described = { command: command, variables: ENV.to_h, files: paths.uniq, installed: installed }
puts "", JSON.generate(described.merge(version: version.inspect))
"""
_WHAT_TO_INSTALL = (
    "Install puppet-agent or openvox-agent, in the major version of your Puppet server, or name "
    "a Ruby that has Puppet with --ruby."
)


class Ruby(msgspec.Struct):
    """A Ruby that has Puppet, and how it really runs once any wrapper, such as rbenv's, has."""

    program: str = ""  # as it is started without a sandbox
    command: list[str] = []
    variables: dict[str, str] = {}
    files: list[str] = []  # those that a sandbox must show
    version: str = ""  # names Ruby, Puppet and the libraries beside them
    installed: list[str] = []  # the paths that an upgrade would touch
    is_remembered: bool = False  # from an earlier run

    def stamp(self) -> bytes:
        """Return a digest that changes when Ruby, Puppet or a gem is installed anew."""
        paths = [Path(path) for path in (self.program, *self.installed)]
        return digest_of([exists(path) and path.stat().st_ctime_ns for path in paths])


def find_ruby(given: Path | None, store: Store | None = None) -> Ruby:
    """Return a Ruby that can load Puppet. `given` is --ruby."""
    if given:
        # A Path drops the `./` of ./ruby8, so a file here goes before one on PATH.
        program = shutil.which(given.absolute()) or shutil.which(given)
        if not program:
            raise UsageError(f"--ruby {given} is not a program. {_WHAT_TO_INSTALL}")
        if ruby := _inspect_ruby(str(Path(program).absolute()), store):
            return ruby
        raise UsageError(f"--ruby {given} cannot load Puppet. {_WHAT_TO_INSTALL}")
    for name in _USUAL_RUBIES:
        if (program := shutil.which(name)) and (ruby := _inspect_ruby(program, store)):
            return ruby
    raise UsageError(f"This compiles your code, and so needs Puppet. {_WHAT_TO_INSTALL}")


def _inspect_ruby(program: str, store: Store | None) -> Ruby | None:
    """Return what a Ruby says of itself now or has said before, or None if it lacks Puppet."""
    key = digest_of("ruby", *map(os.fsencode, (program, str(variables_for_ruby(Path())))))
    if store and (record := store.get(key, tuple[Ruby, bytes])) and record[0].stamp() == record[1]:
        return msgspec.structs.replace(record[0], is_remembered=True)
    output = _run(program, _DESCRIBE_ITSELF)
    if output is None:
        return None
    try:
        ruby = msgspec.json.decode(output.strip().rpartition(b"\n")[2], type=Ruby)
    except msgspec.DecodeError:
        ruby = Ruby()
    ruby.program = program
    # A wrapper may start another Ruby tomorrow.
    if store and ruby.command[:1] == [os.path.realpath(program)]:
        store.put(key, (ruby, ruby.stamp()))
    return ruby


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


@dataclass(frozen=True)
class Sandbox:
    """A way to start Ruby under bubblewrap that is known to work on this machine."""

    bubblewrap: Sequence[str]  # the command, with its options for isolation
    ruby: Ruby
    system: Sequence[Path]  # what it shows whatever the code
    allowed: Sequence[Path]  # with --allow-read
    has_network: bool

    def command(self, environment: Environment, scratch: Path) -> list[str]:
        """Return the command that starts Ruby. Whatever Ruby writes stays in the sandbox."""
        shown = [*self.system, *environment.visible, scratch / "environments"]
        command = [*self.bubblewrap, *_mounts([*shown, *self.allowed])]
        for path in sorted(environment.covered - _resolved(self.allowed)):
            cover = ["--tmpfs"] if path.is_dir() else ["--ro-bind", os.devnull]
            command += [*cover, str(path)]
        # The cache holds every node's catalog, and in CI it may lie inside the code.
        if cache_folder().is_dir() and not cache_folder().is_symlink():
            command += ["--tmpfs", str(cache_folder())]
        return [*command, "--chdir", str(scratch), "--", *self.ruby.command]

    def hides(self, path: Path, environment: Environment) -> bool:
        """Return whether this machine has the path, and the environment's sandbox does not."""
        if not exists(path):
            return False
        real, allowed = path.resolve(), _resolved(self.allowed)
        if _is_within(real, environment.covered - allowed):
            return True
        return not _is_within(real, _resolved([*self.system, *environment.visible]) | allowed)

    def confine(
        self, deployed: Version, proposed: Version, private: Sequence[Path]
    ) -> tuple[dict[str, Environment], dict[str, Environment]]:
        """Return both versions, with what each environment may see.

        No link or setting opens the user's whole home, or anything `private`.
        """
        system, secrets = _resolved(self.system), _resolved(private)
        guarded = secrets | _resolved([expand("~")])

        def is_harmless(path: Path) -> bool:
            return not any(inner.is_relative_to(path) for inner in guarded)

        old, permitted, closed = {}, system | _resolved(self.allowed), set()
        for name, environment in deployed.items():
            old[name], refused = _explore(environment, is_harmless, system, secrets)
            permitted |= _resolved(old[name].visible)
            closed |= _resolved(refused)
        for environment in proposed.values():
            permitted.add(environment.tree)
            if environment.code_directory:
                permitted.update(environment.code_directory / part for part in SHARED)
                permitted.add(environment.code_directory / "environments")

        def is_permitted(path: Path) -> bool:
            return _is_within(path, permitted) and ".git" not in path.parts

        new = {}
        for name, environment in proposed.items():
            if not is_permitted(environment.folder):
                raise _leads_out(environment.tree, environment.folder)
            new[name], refused = _explore(environment, is_permitted, system, secrets)
            for path in refused:
                if path.resolve() not in closed:
                    raise _leads_out(path, path.resolve())
        return old, new


def open_sandbox(ruby: Ruby, allowed: Sequence[Path], has_network: bool) -> Sandbox:
    """Return a sandbox that is known to start, or raise UsageError."""
    for path in allowed:
        if not exists(path):
            raise UsageError(f"--allow-read {path} does not exist.")
    program = shutil.which("bwrap")
    if not program:
        raise UsageError(f"The code is compiled in a sandbox: install bubblewrap. {_WAY_OUT}")
    if not ruby.command:
        raise UsageError(
            f"{ruby.program} does not say which files it needs, so it cannot run in a sandbox. "
            "Name another with --ruby, or give --no-sandbox."
        )
    system = [*map(Path, [*_SYSTEM, *ruby.files]), Path(__file__).parent]
    if has_network:
        system += map(Path, _NETWORK)

    # In a user namespace root cannot read what other users own, such as the code that r10k
    # deployed. So root takes one only if it must, as in some containers.
    ways = [["--cap-add", "CAP_DAC_OVERRIDE"], ["--unshare-user"]] if os.geteuid() == 0 else [[]]
    inside = ["true"] if ruby.is_remembered else [*ruby.command, "-e", ""]
    for way in ways:
        command = [program, *_ISOLATION, *way, *([] if has_network else ["--unshare-net"])]
        trial = [*command, *_mounts(system), "--", *inside]
        tried = subprocess.run(trial, input=b"", capture_output=True, env=ruby.variables)
        if tried.returncode == 0:
            paths = [path.absolute() for path in allowed]
            return Sandbox(command, ruby, system, paths, has_network)
    said = tried.stderr.decode(errors="replace").strip().partition("\n")[0][:300]
    raise UsageError(f"Ruby does not start in bubblewrap's sandbox here: {said}", _WAY_OUT)


def _leads_out(path: Path, target: Path) -> CannotAuditError:
    """Return the error for proposed code that leads to a path which the sandbox would hide."""
    how = "names" if path == target else f"has a link in {path} to"
    return CannotAuditError(
        f"The proposed code {how} {target}, which the deployed code does not lead to. The sandbox "
        f"would hide it. If the proposed code may read it, give --allow-read {target}."
    )


def _explore(
    environment: Environment,
    may_follow: Callable[[Path], bool],
    system: Set[Path],
    secrets: Set[Path],
) -> tuple[Environment, list[Path]]:
    """Return the environment with all that it leads to, and the paths that were not followed."""
    waiting = [environment.own_path(path) for path in environment.named_paths]
    if environment.code_directory:
        waiting += [environment.own_path(environment.code_directory / part) for part in SHARED]
    # The links come first, since a hiera.yaml that is a link out must not be quoted.
    waiting.append(environment.folder)
    visible, covered, refused, walked = set(), set(), [], set(system)
    while waiting:
        path = waiting.pop()
        if not exists(path):
            continue
        real = path.resolve()
        if _is_within(real, secrets):
            continue
        if real != environment.folder and not may_follow(real):
            refused.append(path)
            continue
        visible.add(path)
        if not _is_within(real, walked):
            walked.add(real)
            for entry in entries_below(real):
                if entry.name == ".git":
                    # A clone's history may hold old secrets, and its settings a token.
                    if entry.is_dir(follow_symlinks=False):
                        covered.add(Path(entry))
                elif entry.is_symlink():
                    waiting.append(Path(entry))
    # Some sites keep their code in Puppet's own folder, beside its keys.
    covered.update(path for path in secrets if exists(path) and _is_within(path, walked))
    return replace(environment, visible=visible, covered=covered), refused


def _mounts(paths: Iterable[Path]) -> list[str]:
    """Return bubblewrap's options that show each path where it is, and the links on the way."""
    present = [path for path in paths if exists(path)]
    real = _resolved(present)
    options = []
    for path in sorted(real):
        if real.isdisjoint(path.parents):
            options += ["--ro-bind", str(path), str(path)]
    links: set[Path] = set()
    for path in present:
        links.update(_links_to(path))
    for link in sorted(links):
        if not _is_within(link, real):
            options += ["--symlink", str(link.readlink()), str(link)]
    return options


def _links_to(path: Path) -> Iterator[Path]:
    """Yield every symbolic link that is followed on the way to the path."""
    for step in (path, *path.parents):
        if step.is_symlink():
            link = step.parent.resolve() / step.name
            yield link
            yield from _links_to(link.parent / link.readlink())


def _resolved(paths: Iterable[Path]) -> set[Path]:
    return {Path(os.path.realpath(path)) for path in paths}


def _is_within(path: Path, folders: Set[Path]) -> bool:
    return path in folders or not folders.isdisjoint(path.parents)
