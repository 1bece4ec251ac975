"""Gathers a compile's settings from --setting and puppet.conf, and the paths that they lead to.

A server's settings often name the deployed Hiera data and modules by their absolute paths. The
deployed and the proposed code must each read its own files in place of those. So each gets
*redirects*, such as from /etc/puppetlabs/code/environments/production to /home/me/branch.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from string import Template
from typing import Any

import yaml

from pdbaudit.common.errors import UsageError
from pdbaudit.manifests.layout import absolute, read_text_or_empty
from pdbaudit.sources.compiler.code import SHARED, Environment, differ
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
_MODULE_PATHS = ("basemodulepath", "vendormoduledir")
Version = Mapping[str, Environment]  # the deployed or the proposed code: environments by name

_ENVIRONMENT_CONF_PATHS = re.compile(r"^[ \t]*(?:modulepath|manifest)[ \t]*=(.*)$", re.MULTILINE)
_HIERA_VARIABLE = re.compile(r"%\{(?:::)?(?:server_facts\.|settings::)?(\w+)\}")
_VARYING_PART = re.compile(r"[^/]*(%\{|[$*?\[{]).*", re.DOTALL)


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

    @property
    def unreadable_file(self) -> Path | None:
        """The puppet.conf whose settings were not taken, since the user may not read it."""
        conf = self.confdir and self.confdir / "puppet.conf"
        return conf if conf and exists(conf) and not os.access(conf, os.R_OK) else None


def read_settings(options: Sequence[str]) -> PuppetSettings:
    """Return the settings, given the NAME=VALUE of each --setting."""
    given = {}
    for option in options:
        name, equals, value = option.partition("=")
        if not equals:
            raise UsageError(f"--setting takes NAME=VALUE, and not '{option}'.")
        given[name] = value
    for name in given.keys() & {"confdir", "hiera_config", *_MODULE_PATHS}:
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
    values = {"environmentpath": "$codedir/environments"} | install.settings("master", "server")
    variables = values | {"codedir": "$codedir", "environment": "$environment"}
    return {name: interpolate(value, variables) for name, value in values.items()}


def configure(
    deployed: Version, proposed: Version, settings: PuppetSettings
) -> tuple[dict[str, Environment], dict[str, Environment]]:
    """Return the deployed and the proposed environments, ready to be compiled.

    Each gains its Puppet `settings`, the `redirects` that lead it to its own files, and the
    `named_paths` of its modules and Hiera data, which the sandbox must let it read.
    """
    # A checkout that stands alone borrows the code directory around the deployed code.
    borrowed = _code_directory(deployed) or settings.code_directory
    configured = []
    for version in (deployed, proposed):
        code_directory = _code_directory(version) or borrowed
        redirects = _find_redirects(version, deployed, proposed, settings)
        environments = {}
        for name, environment in version.items():
            environment = replace(environment, code_directory=code_directory, redirects=redirects)
            environment = replace(environment, settings=_settings_of(environment, settings))
            environments[name] = replace(environment, named_paths=_named_paths(environment))
        configured.append(environments)
    return configured[0], configured[1]


def unread_data(deployed: Environment, proposed: Environment) -> list[str]:
    """Return the folders of Hiera data that differ, and that no known hiera.yaml leads into.

    The server may read them all the same: its global Hiera is unknown, or names another copy.
    """
    config = proposed.settings.get("hiera_config")
    global_paths = _data_paths(proposed, config) if config else []
    read = []
    for path in (*global_paths, *_data_paths(proposed, "hiera.yaml")):
        read.append(proposed.own_path(path).resolve())

    unread = []
    for name in sorted({path.name for path in global_paths} or {"data", "hieradata"}):
        folder = (proposed.folder / name).resolve()
        if any(path.is_relative_to(folder) or folder.is_relative_to(path) for path in read):
            continue
        has_data = any(folder.rglob("*.*yaml"))
        if has_data and differ(deployed.folder / name, folder):
            unread.append(name)
    return unread


def fixed_part(pattern: Path) -> Path:
    """Return the path up to its first part that has a variable or a wildcard."""
    return Path(_VARYING_PART.sub("", str(pattern)))


def _code_directory(version: Version) -> Path | None:
    """Return the code directory that all of a version's environments share, if it has one."""
    return next((environment.code_directory for environment in version.values()), None)


def _find_redirects(
    version: Version, deployed: Version, proposed: Version, settings: PuppetSettings
) -> dict[Path, Path]:
    """Return, for each path under which the deployed code may be named, the path in `version`."""
    own = _code_directory(version)
    # The deployed code directory has one path on the server, and may have others on this machine.
    directories = {Path(environment.on_server) for environment in deployed.values()}
    directories.update(filter(None, [settings.code_directory, _code_directory(deployed)]))

    redirects = {}
    # What the environments share, such as modules/ and the global hiera.yaml.
    if own:
        for name in _shared_names(deployed) | _shared_names(proposed):
            for directory in directories:
                redirects[directory / name] = own / name
    # Each environment, by its path and by where that leads if it is a link.
    parents = [*settings.environment_path, *(path / "environments" for path in directories)]
    for name, environment in version.items():
        for parent in parents:
            redirects[parent / name] = environment.folder
            redirects[(parent / name).resolve()] = environment.folder
        if name in deployed:
            redirects[deployed[name].folder] = environment.folder
    # One version may lie inside the other, and its own paths must stay as they are.
    for target in list(redirects.values()):
        redirects[target] = target
    return redirects


def _shared_names(version: Version) -> set[str]:
    """Return what a version's code directory holds beside the environments."""
    environment = next(iter(version.values()), None)
    if not environment or not environment.code_directory:
        return set()
    names = {path.name for path in environment.code_directory.glob("*")}
    if environment.tree == environment.code_directory:
        return names - {"environments"}
    # The folder above an `environments/` may be anything, even a home.
    return names.intersection(SHARED)


def _settings_of(environment: Environment, settings: PuppetSettings) -> dict[str, str]:
    """Return the settings for one environment, with `$codedir` and the global Hiera filled in."""
    values = {**settings.taken, **settings.given}
    if environment.code_directory:
        for name, value in values.items():
            values[name] = Template(value).safe_substitute(codedir=environment.code_directory)
    for folder in filter(None, [environment.code_directory, settings.confdir]):
        if exists(environment.own_path(folder / "hiera.yaml")):
            values.setdefault("hiera_config", str(folder / "hiera.yaml"))
    return values


def _named_paths(environment: Environment) -> list[Path]:
    """Return the paths that the settings, environment.conf and Hiera name, as a server has them."""
    root, settings = _folder_on_server(environment), environment.settings
    lists = [settings.get(name, "") for name in (*_MODULE_PATHS, "default_manifest")]
    lists += _ENVIRONMENT_CONF_PATHS.findall(
        read_text_or_empty(environment.folder / "environment.conf")
    )
    paths = []
    for entry in ":".join(lists).split(":"):
        path = Template(entry.strip().strip("'\"")).safe_substitute(_variables(environment))
        paths.append(absolute(fixed_part(root / path)))
    for config in ("hiera.yaml", settings.get("hiera_config", "hiera.yaml")):
        paths += [absolute(root / config), *_data_paths(environment, config)]

    # A path such as environments/%{team}/data may lead into any of the environments.
    named = set(paths)
    paths += [old for old in environment.redirects if not named.isdisjoint(old.parents)]
    return list(dict.fromkeys(paths))


def _folder_on_server(environment: Environment) -> Path:
    """Return where a server has the environment."""
    codedir = environment.code_directory or Path(environment.on_server)
    return codedir / "environments" / environment.name


def _variables(environment: Environment) -> dict[str, object]:
    """Return the variables that a path in a setting or in hiera.yaml may use."""
    environments = _folder_on_server(environment).parent
    return {
        "environment": environment.name,
        "environmentpath": environments,
        "codedir": environments.parent,
    }


def _data_paths(environment: Environment, config: str) -> list[Path]:
    """Return where a hiera.yaml keeps its data, as a server has it."""
    file, variables = _folder_on_server(environment) / config, _variables(environment)
    paths = []
    for pattern in _hiera_paths(environment.own_path(file)):
        path = _HIERA_VARIABLE.sub(lambda match: str(variables.get(match[1], match[0])), pattern)
        paths.append(absolute(fixed_part(file.parent / path)))
    return paths


def _hiera_paths(config: Path) -> Iterator[str]:
    """Yield the data folders and files that a hiera.yaml names. Puppet reports a faulty one."""
    try:
        document = _mapping(yaml.safe_load(read_text_or_empty(config)))
    except (yaml.YAMLError, RecursionError, ValueError):
        return
    if document.get("version") != 5:
        # Version 3 has a datadir for each backend, and version 4 one for the file.
        for section in (document, *map(_mapping, document.values())):
            yield from _texts(section.get("datadir"))
        if "backends" in document:
            yield "%{settings::environmentpath}/%{environment}/hieradata"  # the default
        return
    levels = document.get("hierarchy", [{}])
    for level in levels if isinstance(levels, list) else ():
        level = {"datadir": "data"} | _mapping(document.get("defaults")) | _mapping(level)
        for datadir in _texts(level["datadir"]):
            yield datadir
            for key in ("path", "paths", "glob", "globs"):
                yield from (str(Path(datadir, path)) for path in _texts(level.get(key)))


def _mapping(value: Any) -> dict[str, Any]:
    """Return a YAML hash without the colons of Ruby's symbols, or nothing for another value."""
    if not isinstance(value, dict):
        return {}
    return {str(key).removeprefix(":"): item for key, item in value.items()}


def _texts(value: Any) -> list[str]:
    """Return the usable strings in a YAML value, which may be one string or a list."""
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, str) and "\0" not in item]
