"""Which PuppetDB to ask and with what credentials, and where each answer came from."""

import ipaddress
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pdbaudit.common.arguments import as_names, as_path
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

    def __post_init__(self) -> None:
        if self.urls is not None:
            object.__setattr__(self, "urls", ",".join(as_names(self.urls, "urls")))
        for name in ("cacert", "cert", "key", "token", "config"):
            if (path := getattr(self, name)) not in (None, ""):
                object.__setattr__(self, name, as_path(path, name))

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


@dataclass
class Settings:
    endpoints: tuple[Endpoint, ...] = (Endpoint(DEFAULT_URL),)
    cacert: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    token: Path | None = None
    config: Path | None = None
    timeout: float = DEFAULT_TIMEOUT
    debug: bool = False
    legacy_certs: bool = False
    # By setting: the flag, variable or file that gave it.
    origins: dict[str, str] = field(default_factory=dict)

    @property
    def uses_tls(self) -> bool:
        return any(endpoint.uses_tls for endpoint in self.endpoints)

    def origin(self, name: str) -> str:
        return self.origins.get(name, DEFAULT)

    def offer(self, name: str, value: object, origin: object) -> None:
        """The first source to offer a setting wins."""
        text = str(value).strip()
        if name in self.origins or not text:
            return
        if "-----BEGIN" in text:
            raise UsageError(f"{origin} must give the path of a file, not its contents.")
        self.origins[name] = str(origin)
        if name == "urls":
            self.endpoints = _endpoints(text, str(origin))
        elif name == "timeout":
            self.timeout = _timeout(text, str(origin))
        elif name not in ("debug", "legacy_certs"):
            setattr(self, name, expand(text))
        elif text.lower() in _SWITCHES:
            setattr(self, name, _SWITCHES[text.lower()])
        else:
            raise UsageError(f"{origin} must be 1 or 0.")


def load_settings(options: ConnectionOptions) -> Settings:
    """Flags, then variables, the JSON puppetdb.conf files, Puppet's own files, and defaults."""
    settings = _from_user(options)
    for path in puppet_files.client_configs(settings.config):
        for name, value in puppet_files.read_client_config(path).items():
            settings.offer(name, value, path)

    server_install = None
    if "urls" not in settings.origins:
        server_install = next((i for i in puppet_files.installs() if exists(i.server_config)), None)
        if server_install:
            settings.offer("urls", server_install.server_urls(), server_install.server_config)
    if settings.token and not exists(settings.token):
        _drop_missing_token(settings)
    if settings.uses_tls:
        _add_credentials(settings, server_install)
    return settings


def _from_user(options: ConnectionOptions) -> Settings:
    settings = Settings()
    for name, value in vars(options).items():
        flag = f"--{name.replace('_', '-')}"
        if value is not None and value is not False:
            # An unset shell variable must not quietly choose another server.
            if not str(value).strip():
                raise UsageError(f"{flag} is empty.")
            settings.offer(name, value, flag)
        variable = f"PDBAUDIT_{name.upper()}"
        settings.offer(name, os.environ.get(variable, ""), variable)
    return settings


def _drop_missing_token(settings: Settings) -> None:
    settings.token, origin = None, settings.origins.pop("token")
    is_needed = settings.uses_tls and not settings.cert
    if is_needed or origin in ("--token", "PDBAUDIT_TOKEN"):
        # The value is left out, since it may be the token itself.
        raise UsageError(
            f"The token file given by {origin} does not exist. Give the path of a "
            "file that holds the token; `puppet access login` writes one."
        )


def _add_credentials(settings: Settings, server_install: Install | None) -> None:
    """Fill the gaps from the default token and the agent's files."""
    origins = settings.origins
    for name, other in (("cert", "key"), ("key", "cert")):
        if name in origins and other not in origins:
            raise UsageError(f"{origins[name]} gives a {name} but no {other}. Add --{other}.")
    if not settings.cert and exists(token := expand("~/.puppetlabs/token")):
        settings.offer("token", token, DEFAULT)
    for install in [server_install] if server_install else puppet_files.installs():
        anonymous = not (settings.cert or settings.token)
        if settings.cacert and not anonymous:
            return
        cacert, cert, key = install.agent_files()
        origin = f"Puppet agent, {install.confdir}"
        if server_install or exists(cacert):
            settings.offer("cacert", cacert, origin)
        # On a Puppet server nothing else can work, so an unreadable key is worth its error.
        if anonymous and (server_install or os.access(key, os.R_OK)):
            settings.offer("cert", cert, origin)
            settings.offer("key", key, origin)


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


def _timeout(text: str, origin: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) <= LONGEST_TIMEOUT:
            return float(text)
    raise UsageError(
        f"{origin} must be a number of seconds, above 0 and at most {LONGEST_TIMEOUT}."
    )
