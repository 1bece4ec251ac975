"""Gathers the Puppet settings for a compile, from --setting and this machine's puppet.conf."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pdbaudit.common.errors import UsageError
from pdbaudit.manifests.layout import absolute
from pdbaudit.sources.puppetdb.connection.puppet_files import (
    Install,
    exists,
    expand,
    installs,
    interpolate,
)

# Only these are taken from puppet.conf. None names a key, a certificate or a server.
_COMPILE_SETTINGS = (
    "basemodulepath",
    "data_binding_terminus",
    "default_manifest",
    "disable_per_environment_manifest",
    "environment_data_provider",
    "hiera_config",
    "rich_data",
    "strict",
    "strict_variables",
    "vendormoduledir",
)
MODULE_PATHS = ("basemodulepath", "vendormoduledir")


@dataclass(frozen=True)
class PuppetSettings:
    """The settings of all compiles. `$codedir` stays in a value, as each version has its own."""

    given: Mapping[str, str] = field(default_factory=dict)  # with --setting
    taken: Mapping[str, str] = field(default_factory=dict)  # from puppet.conf, unless given
    confdir: Path | None = None
    code_directory: Path | None = None
    environment_path: Sequence[Path] = ()
    classifier: str = ""  # the server's external node classifier, which is never run unasked
    private: Sequence[Path] = ()  # each ssldir and puppetdb.conf, which the sandbox must hide


def read_settings(options: Sequence[str]) -> PuppetSettings:
    """Return the settings, given the NAME=VALUE of each --setting."""
    given = {}
    for option in options:
        name, equals, value = option.partition("=")
        if not equals:
            raise UsageError(f"--setting takes NAME=VALUE, and not '{option}'.")
        given[name] = value
    for name in given.keys() & {"confdir", "hiera_config", *MODULE_PATHS}:
        given[name] = ":".join(_from_current_folder(path) for path in given[name].split(":"))
    for name in given.keys() & {"confdir", "hiera_config"}:
        if given[name].startswith("/") and not exists(Path(given[name])):
            raise UsageError(f"--setting {name}: {given[name]} does not exist.")

    # A server that stores exported resources has a puppetdb.conf, and an agent has none.
    candidates = sorted(installs(), key=lambda install: not exists(install.server_config))
    if "confdir" in given:
        confdir = Path(given.pop("confdir"))
        candidates.insert(0, Install(confdir, confdir / "cache"))
    if not candidates:
        return PuppetSettings(given)
    private = []
    for install in candidates:
        private += [install.server_config, Path(_server_values(install)["ssldir"])]

    confdir, values = candidates[0].confdir, _server_values(candidates[0])
    taken = {name: values[name] for name in _COMPILE_SETTINGS if name in values.keys() - given}
    usual = [path for path in (confdir / "code", confdir.parent / "code") if exists(path)]
    codedir = Path(values["codedir"]) if "codedir" in values else next(iter(usual), None)
    environment_path = values["environmentpath"].replace("$codedir", str(codedir)).split(":")
    return PuppetSettings(
        {name: value.replace("$confdir", str(confdir)) for name, value in given.items()},
        taken,
        confdir,
        codedir if codedir and exists(codedir) else None,
        [Path(path) for path in environment_path if path.startswith("/")],
        values.get("external_nodes", "") if values.get("node_terminus") == "exec" else "",
        private,
    )


def _from_current_folder(path: str) -> str:
    """Make a path absolute, since Ruby runs in a folder of its own."""
    if not path or path.startswith("$"):
        return path
    return str(absolute(expand(path)))


def _server_values(install: Install) -> dict[str, str]:
    """Return puppet.conf as the server reads it, with every variable but `$codedir` filled in."""
    values = {
        "confdir": str(install.confdir),
        "vardir": str(install.vardir),
        "ssldir": install.ssldir,
        "environmentpath": "$codedir/environments",
    }
    values |= install.settings("master", "server")
    variables = values | {"codedir": "$codedir", "environment": "$environment"}
    return {name: interpolate(value, variables) for name, value in values.items()}
