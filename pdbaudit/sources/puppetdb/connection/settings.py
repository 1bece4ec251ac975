"""Which PuppetDB to ask and with what credentials, and where each answer came from."""

import ipaddress
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pdbaudit.common.errors import UsageError
from pdbaudit.sources.puppetdb.connection import puppet_files
from pdbaudit.sources.puppetdb.connection.puppet_files import Install, exists, expand

DEFAULT = "default"
DEFAULT_URL = "http://127.0.0.1:8080"
DEFAULT_TIMEOUT = 600
LONGEST_TIMEOUT = 86_400
_SWITCHES = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


@dataclass(frozen=True)
class ConnectionOptions:
    """What the user gave as flags. `urls` is comma-separated, and `token` is a file."""

    urls: str | None = field(default=None, repr=False)
    cacert: str | Path | None = None
    cert: str | Path | None = None
    key: str | Path | None = None
    token: str | Path | None = field(default=None, repr=False)
    config: str | Path | None = None
    timeout: float | None = None
    debug: bool = False
    legacy_certs: bool = False

    @property
    def given(self) -> bool:
        """Whether a flag chose a server or credentials."""
        chosen = (self.urls, self.cacert, self.cert, self.key, self.token, self.config)
        return any(value is not None for value in chosen)


@dataclass(frozen=True)
class Endpoint:
    """The address of one PuppetDB. A user and password in it are kept out of `url`."""

    url: str
    login: tuple[str, str] | None = field(default=None, repr=False)

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def uses_tls(self) -> bool:
        return self.url.startswith("https:")

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


@dataclass(frozen=True)
class Settings:
    endpoints: tuple[Endpoint, ...]
    cacert: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    token: Path | None = None
    config: Path | None = None
    timeout: float = DEFAULT_TIMEOUT
    debug: bool = False
    legacy_certs: bool = False
    # By setting: the flag, variable or file that gave it.
    origins: Mapping[str, str] = field(default_factory=dict)

    @property
    def uses_tls(self) -> bool:
        return any(endpoint.uses_tls for endpoint in self.endpoints)

    def origin(self, name: str) -> str:
        return self.origins.get(name, DEFAULT)


class _GivenSettings:
    """Settings as text. The first source to offer one wins."""

    def __init__(self) -> None:
        self.values: dict[str, str] = {}
        self.origins: dict[str, str] = {}

    def offer(self, name: str, value: object, origin: object) -> None:
        if name not in self.values and (text := str(value).strip()):
            if "-----BEGIN" in text:
                raise UsageError(f"{origin} must give the path of a file, not its contents.")
            self.values[name], self.origins[name] = text, str(origin)

    def path(self, name: str) -> Path | None:
        return expand(self.values[name]) if name in self.values else None

    def switch(self, name: str) -> bool:
        value = _SWITCHES.get(self.values.get(name, "no").lower())
        if value is None:
            raise UsageError(f"{self.origins[name]} must be 1 or 0.")
        return value


def load_settings(options: ConnectionOptions) -> Settings:
    """Flags, then variables, the JSON puppetdb.conf files, Puppet's own files, and defaults."""
    found = _from_user(options)
    for path in puppet_files.client_configs(found.path("config")):
        for name, value in puppet_files.read_client_config(path).items():
            found.offer(name, value, path)

    server_install = None
    if "urls" not in found.values:
        server_install = next((i for i in puppet_files.installs() if exists(i.server_config)), None)
        if server_install:
            found.offer("urls", server_install.server_urls(), server_install.server_config)
    found.offer("urls", DEFAULT_URL, DEFAULT)

    endpoints = _endpoints(found.values["urls"], found.origins["urls"])
    uses_tls = any(endpoint.uses_tls for endpoint in endpoints)
    _check_token(found, needed=uses_tls and "cert" not in found.values)
    if uses_tls:
        _add_credentials(found, server_install)
    return Settings(
        endpoints=endpoints,
        cacert=found.path("cacert"),
        cert=found.path("cert"),
        key=found.path("key"),
        token=found.path("token"),
        config=found.path("config"),
        timeout=_timeout(found),
        debug=found.switch("debug"),
        legacy_certs=found.switch("legacy_certs"),
        origins=found.origins,
    )


def _from_user(options: ConnectionOptions) -> _GivenSettings:
    found = _GivenSettings()
    for name, value in vars(options).items():
        flag = f"--{name.replace('_', '-')}"
        if value is not None and value is not False:
            # An unset shell variable must not quietly choose another server.
            if not str(value).strip():
                raise UsageError(f"{flag} is empty.")
            found.offer(name, value, flag)
        variable = f"PDBAUDIT_{name.upper()}"
        found.offer(name, os.environ.get(variable, ""), variable)
    return found


def _check_token(found: _GivenSettings, needed: bool) -> None:
    token = found.path("token")
    if token is None or exists(token):
        return
    if not needed and found.origins["token"] not in ("--token", "PDBAUDIT_TOKEN"):
        del found.values["token"], found.origins["token"]
        return
    # The value is left out, since it may be the token itself.
    raise UsageError(
        f"The token file given by {found.origins['token']} does not exist. Give the path of a "
        "file that holds the token; `puppet access login` writes one."
    )


def _add_credentials(found: _GivenSettings, server_install: Install | None) -> None:
    """Fill the gaps from the default token and the agent's files."""
    for name, other in (("cert", "key"), ("key", "cert")):
        if name in found.values and other not in found.values:
            raise UsageError(f"{found.origins[name]} gives a {name} but no {other}. Add --{other}.")
    if "cert" not in found.values and exists(token := expand("~/.puppetlabs/token")):
        found.offer("token", token, DEFAULT)
    for install in [server_install] if server_install else puppet_files.installs():
        anonymous = not found.values.keys() & {"cert", "token"}
        if "cacert" in found.values and not anonymous:
            return
        cacert, cert, key = install.agent_files()
        origin = f"Puppet agent, {install.confdir}"
        if server_install or exists(cacert):
            found.offer("cacert", cacert, origin)
        # On a Puppet server nothing else can work, so an unreadable key is worth its error.
        if anonymous and (server_install or os.access(key, os.R_OK)):
            found.offer("cert", cert, origin)
            found.offer("key", key, origin)


def _endpoints(urls: str, origin: str) -> tuple[Endpoint, ...]:
    # An empty list is one empty URL, which is refused like any other bad one.
    listed = [url.strip() for url in urls.split(",") if url.strip()] or [""]
    return tuple(dict.fromkeys(_endpoint(url, origin) for url in listed))


def _endpoint(text: str, origin: str) -> Endpoint:
    try:
        parts = urlsplit(text)
        (parts.hostname or "").encode("idna")
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or parts.query or parts.fragment or "@" in parts.path or re.search(r"\s", text):
        # The value is left out, since it may hold a password.
        raise UsageError(
            f"A URL given by {origin} is not valid. Write it like "
            "https://puppetdb.example.com:8081, with commas between several."
        )
    login = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
    # People paste the URL that they give to curl.
    prefix = re.sub(r"/pdb(/query(/v4)?)?$", "", parts.path.rstrip("/"))
    return Endpoint(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{prefix}", login)


def _timeout(found: _GivenSettings) -> float:
    try:
        seconds = float(found.values.get("timeout", DEFAULT_TIMEOUT))
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= LONGEST_TIMEOUT:
        raise UsageError(
            f"{found.origins['timeout']} must be a number of seconds, above 0 and at most "
            f"{LONGEST_TIMEOUT}."
        )
    return seconds
