"""Unpacks Debian 13's Puppet 8 and PuppetDB 8, so that they run beside the machine's own.

The machine's packages and apt settings stay as they are, and root is not needed.
"""

import re
import shutil
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path

from tests.lab.programs import LabError, run
from tests.lab.versions import VERSIONS

EIGHT = VERSIONS["8"]
MODULES = (
    *("puppetlabs-stdlib", "puppetlabs-concat", "puppetlabs-haproxy", "saz-ssh"),
    *("puppetlabs-host-core", "puppetlabs-sshkeys-core"),
)
PACKAGES = (
    *("dbconfig-no-thanks", "puppetdb", "puppet-agent", "puppet-terminus-puppetdb"),
    *(f"puppet-module-{module}" for module in MODULES),
    # PuppetDB loads these, though its package does not depend on them.
    *("libcamel-snake-kebab-clojure", "libjava-data-clojure"),
)
MANIFEST = "META-INF/MANIFEST.MF"

APT_SOURCE = "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] {mirror} trixie main\n"
APT_SETTINGS = """\
Dir::Etc::sourcelist "{folder}/sources.list";
Dir::Etc::sourceparts "-";
Dir::State "{folder}";
Dir::State::status "{folder}/status";
Dir::Cache "{folder}";
APT::Install-Recommends "false";
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""

# Ruby and Java need a newer C library than the machine has, so that library's loader starts them.
JAVA = """\
#!/bin/sh
exec '{bin}/loader' --library-path '{lib}' '{bin}/java' "$@"
"""
RUBY = """\
#!/bin/sh
root='{root}'
lib='{lib}'
export RUBYLIB="$root/usr/lib/ruby/vendor_ruby:$root/usr/lib/ruby/3.3.0:$lib/ruby/3.3.0"
export GEM_HOME="$root/usr/lib/ruby/gems/3.3.0"
export GEM_PATH="$root/usr/share/rubygems-integration/all:$lib/rubygems-integration/3.3.0"
export DEBIAN_DISABLE_RUBYGEMS_INTEGRATION=1
exec '{loader}' --library-path "$lib" "$root/usr/bin/ruby" -r "$root/apart.rb" "$@"
"""
APART = """\
# Ruby's built-in load path leads to the machine's Puppet 7, whose plugins Puppet 8 would load.
$LOAD_PATH.reject! { |folder| folder.start_with?('/usr/lib/', '/usr/local/lib/') }
"""


def unpack():
    root = EIGHT.root
    # The copy of this file is written last, so a tree that is cut short or outdated is made again.
    stamp, recipe = root / "unpacked-by", Path(__file__).read_bytes()
    if stamp.exists() and stamp.read_bytes() == recipe:
        return
    print(f"Unpacking Puppet 8 into {root}", flush=True)
    shutil.rmtree(root, ignore_errors=True)
    root.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as folder:
        for package in _download(Path(folder)):
            run("dpkg-deb", "--extract", package, root)
    _make_links(root)
    for jar in (root / "usr/share").rglob("*.jar"):
        if not jar.is_symlink():
            _move_class_path(jar, root)
    _write_launchers(root)
    stamp.write_bytes(recipe)


def _download(folder):
    """The packages and all that they depend on, since apt takes this machine to have none."""
    (folder / "lists/partial").mkdir(parents=True)
    (folder / "archives/partial").mkdir(parents=True)
    (folder / "status").touch()
    (folder / "sources.list").write_text(APT_SOURCE.format(mirror=_mirror()))
    (folder / "settings").write_text(APT_SETTINGS.format(folder=folder))
    apt = ("apt-get", "--config-file", folder / "settings", "-qq")
    run(*apt, "update", "--error-on=any")
    run(*apt, "install", "--download-only", *PACKAGES)
    return sorted(folder.glob("archives/*.deb"))


def _mirror():
    """Where this machine gets Debian 12."""
    listing = ("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
    if mirrors := run(*listing, "Release: bookworm", "Component: main").split():
        return mirrors[0]
    raise LabError("This machine's apt sources name no mirror of Debian 12.")


def _make_links(root):
    """Keep absolute links inside the tree, and add those that install scripts would make."""
    for link in list(root.rglob("*")):
        if link.is_symlink() and (target := link.readlink()).is_absolute():
            link.unlink()
            link.symlink_to(root / target.relative_to("/"))
    (root / "usr/share/java/clojure.jar").symlink_to("clojure-1.12.jar")
    modules = root / "usr/share/puppet/modules"
    modules.mkdir(exist_ok=True)
    for module in MODULES:
        _author, name = module.split("-", 1)
        (modules / name.replace("-", "_")).symlink_to(f"../modules.available/{module}")


def _move_class_path(jar, root):
    """Debian's jars name each other by absolute paths, which lead to PuppetDB 7's libraries."""
    with zipfile.ZipFile(jar) as archive:
        if MANIFEST not in archive.namelist():
            return
        # Java wants short lines; one that starts with a space continues the one before.
        manifest = re.sub(rb"\r?\n ", b"", archive.read(MANIFEST))
        if b" /usr/share/" not in manifest:
            return
        members = {member: archive.read(member) for member in archive.infolist()}
        manifest = manifest.replace(b" /usr/share/", f" {root.as_uri()}/usr/share/".encode())
        members[archive.getinfo(MANIFEST)] = re.sub(
            rb"[^\r\n]{70}(?=[^\r\n])", rb"\g<0>\n ", manifest
        )
    # The members keep their dates: Clojure recompiles a source that is as new as its class.
    with zipfile.ZipFile(jar, "w") as archive:
        for member, content in members.items():
            archive.writestr(member, content, zipfile.ZIP_STORED)


def _write_launchers(root):
    lib = root / "usr/lib" / sysconfig.get_config_var("MULTIARCH")
    (loader,) = lib.glob("ld-linux*")
    (java_bin,) = root.glob("usr/lib/jvm/java-21-openjdk-*/bin")
    # Java looks for its files beside the running program, which is the loader.
    shutil.copy(loader, java_bin / "loader")
    (root / "apart.rb").write_text(APART)
    for launcher, script in ((EIGHT.ruby, RUBY), (EIGHT.java, JAVA)):
        launcher.write_text(script.format(root=root, lib=lib, loader=loader, bin=java_bin))
        launcher.chmod(0o755)


if __name__ == "__main__":
    try:
        unpack()
    except LabError as error:
        sys.exit(str(error))
