"""Finds and reads the settings files of Puppet and its client tools on this machine.

Two files are called puppetdb.conf: the client tools' is JSON, and the Puppet server's is INI.
"""

import configparser
import json
import os
import re
import socket
from dataclasses import dataclass
from glob import glob
from pathlib import Path
from string import Template

from pdbaudit.common.errors import UsageError
from pdbaudit.common.files import read_text
from pdbaudit.common.wording import did_you_mean

# Every system path starts here, so that tests can use a folder in the machine's place.
ROOT = Path("/")
# The keys of the JSON file, and the settings that they give.
_JSON_KEYS = {
    "server_urls": "urls",
    "cacert": "cacert",
    "cert": "cert",
    "key": "key",
    "token-file": "token",
}


def expand(path: str | Path) -> Path:
    """Return the path with `~` expanded. Path.expanduser would fail for a user with no home."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def exists(path: Path) -> bool:
    """Return whether the path exists. Path.exists would fail in a folder that is closed to us."""
    return os.access(path, os.F_OK)


def interpolate(text: str, settings: dict[str, str]) -> str:
    """Return the text with each `$setting` replaced by its value, as puppet.conf does."""
    # Settings refer to one another. The limits on rounds and length end a cycle.
    for _ in range(6):
        text = Template(text[:4096]).safe_substitute(settings)
    return text


def client_configs(chosen: Path | None) -> list[Path]:
    """Return the JSON puppetdb.conf files in force, the strongest first. `chosen` is --config."""
    own = expand("~/.puppetlabs/client-tools/puppetdb.conf")
    shared = ROOT / "etc/puppetlabs/client-tools/puppetdb.conf"
    return [path for path in (chosen or own, shared) if path == chosen or exists(path)]


def read_client_config(path: Path) -> dict[str, str]:
    """Return the settings in a JSON puppetdb.conf, by the names of their flags."""
    text = read_text(path)
    if not text.strip():
        raise UsageError(f"{path} is empty. Restore it, or remove it.")
    if re.search(r"^[ \t]*\[main\]", text, re.MULTILINE):
        raise UsageError(
            f"{path} is the Puppet server's INI puppetdb.conf, but the client tools' JSON one "
            "belongs here. Give its server_urls with --urls instead."
        )
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}.") from None
    section = document.get("puppetdb") if isinstance(document, dict) else None
    if document == {}:
        return {}
    if not isinstance(section, dict):
        raise UsageError(f'{path} must hold an object like {{"puppetdb": {{"server_urls": ...}}}}.')
    settings = {}
    for key, value in section.items():
        if key not in _JSON_KEYS:
            # Other tools share the file, so only a likely misspelling is an error.
            if hint := did_you_mean(key, _JSON_KEYS.keys() - section.keys()):
                raise UsageError(f"{path} has the unknown key '{key}'.{hint}")
            continue
        parts = value if key == "server_urls" and isinstance(value, list) else [value or ""]
        if not all(isinstance(part, str) and "\0" not in part for part in parts):
            raise UsageError(f"In {path}, '{key}' must be text in double quotes.")
        settings[_JSON_KEYS[key]] = ",".join(parts).strip()
    return settings


def _read_ini(path: Path) -> configparser.ConfigParser:
    """Parse one of Puppet's INI files. Lines before the first section belong to [main]."""
    parser = configparser.ConfigParser(
        interpolation=None, strict=False, delimiters="=", inline_comment_prefixes=("#", ";")
    )
    # Puppet allows indentation, which configparser reads as a continued value.
    lines = [line.strip() for line in read_text(path).split("\n")]
    try:
        parser.read_file(["[main]", *lines])
    except configparser.ParsingError as error:
        line = error.errors[0][0] - 1
        raise UsageError(f"{path}, line {line}: expected [section] or name = value.") from None
    return parser


@dataclass(frozen=True)
class Install:
    """The folders of one installation of Puppet."""

    confdir: Path
    vardir: Path
    ssldir: str = "$confdir/ssl"

    @property
    def server_config(self) -> Path:
        """The INI puppetdb.conf, which exists only on a Puppet server."""
        return self.confdir / "puppetdb.conf"

    def server_urls(self) -> str:
        """Return the URLs that the Puppet server queries, with commas between them."""
        main = _read_ini(self.server_config)["main"]
        if "server_urls" not in main and ("server" in main or "port" in main):
            raise UsageError(
                f"{self.server_config} has the retired settings 'server' and 'port'. "
                "Replace them with server_urls, or use --urls."
            )
        return re.sub("[\"']", "", main.get("server_urls", "https://puppetdb:8081"))

    def agent_files(self) -> tuple[Path, Path, Path]:
        """Return the paths of the CA's certificate, the agent's certificate, and its key."""
        values = {
            "certdir": "$ssldir/certs",
            "privatekeydir": "$ssldir/private_keys",
            "localcacert": "$certdir/ca.pem",
            "hostcert": "$certdir/$certname.pem",
            "hostprivkey": "$privatekeydir/$certname.pem",
        } | self.settings("agent")

        def path(name: str) -> Path:
            return expand(interpolate(values[name], values))

        if "certname" not in values:
            # Unlike Path.glob, it passes over a folder that this user may not enter.
            files = glob("*.pem", root_dir=path("certdir"))  # noqa: PTH207
            names = {Path(file).stem for file in files} - {"ca"}
            values["certname"] = names.pop() if len(names) == 1 else socket.getfqdn().lower()
        return path("localcacert"), path("hostcert"), path("hostprivkey")

    def settings(self, *sections: str) -> dict[str, str]:
        """Return the folders, and what puppet.conf sets in [main] and then in these sections."""
        settings = {"confdir": str(self.confdir), "vardir": str(self.vardir), "ssldir": self.ssldir}
        path = self.confdir / "puppet.conf"
        if not os.access(path, os.R_OK):
            return settings
        parser = _read_ini(path)
        for section in ("main", *sections):
            if not parser.has_section(section):
                continue
            for name, value in parser.items(section):
                if value:
                    # A path may be followed by its permissions: `/ssl {owner = service}`.
                    settings[name] = re.sub(r"\s\{[^{}]*\}$", "", value).strip().strip("\"'")
        return settings


def installs() -> list[Install]:
    """Return the installations here: the machine's before the user's, AIO's before Debian's."""
    known = [
        Install(ROOT / "etc/puppetlabs/puppet", ROOT / "opt/puppetlabs/puppet/cache"),
        Install(ROOT / "etc/puppet", ROOT / "var/cache/puppet", str(ROOT / "var/lib/puppet/ssl")),
        Install(expand("~/.puppetlabs/etc/puppet"), expand("~/.puppetlabs/opt/puppet/cache")),
        Install(expand("~/.puppet/etc"), expand("~/.puppet/cache")),
    ]
    return [install for install in known if exists(install.confdir)]
