"""Works out which PuppetDB to ask and with what credentials, and loads those credentials.

A setting comes from the first of these that has it: a flag, a PDBAUDIT_ variable, the client tools'
puppetdb.conf, Puppet's own files, the default. Its origin is kept, so that errors can name it.
"""

import ipaddress
import os
import re
import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pdbaudit.common.arguments import as_names, as_path
from pdbaudit.common.errors import CannotAuditError, UsageError
from pdbaudit.common.files import note_read, read_text
from pdbaudit.sources.puppetdb.connection import puppet_files
from pdbaudit.sources.puppetdb.connection.puppet_files import Install, exists, expand

DEFAULT = "default"
DEFAULT_URL = "http://127.0.0.1:8080"
DEFAULT_TIMEOUT = 600
LONGEST_TIMEOUT = 86_400
_SWITCHES = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_UNREADABLE_ADVICE = (
    "Run pdbaudit as a user who can read it, or give this user a certificate of its own: run "
    "`puppetserver ca generate --certname pdbaudit`, add that name to PuppetDB's "
    "certificate-allowlist if it has one, and pass --cert and --key. On Puppet Enterprise, "
    "--token FILE works too."
)


@dataclass(frozen=True)
class ConnectionOptions:
    """The flags that choose a PuppetDB. `urls` is comma-separated, and `token` is a file."""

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
            path = getattr(self, name)
            if path not in (None, ""):
                object.__setattr__(self, name, as_path(path, name))

    @property
    def given(self) -> bool:
        """This is true if a flag chose a server or credentials."""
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
    """The settings of a connection, gathered from all the places that can give them."""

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
        """Return the flag, variable or file that gave a setting, or "default"."""
        return self.origins.get(name, DEFAULT)

    def offer(self, name: str, value: object, origin: object) -> None:
        """Set a setting from its text, unless the text is empty or an earlier offer set it."""
        text = str(value).strip()
        if name in self.origins or not text:
            return
        if "-----BEGIN" in text:
            raise UsageError(f"{origin} must give the path of a file, not its contents.")
        self.origins[name] = str(origin)
        if name == "urls":
            self.endpoints = _parse_urls(text, str(origin))
        elif name == "timeout":
            self.timeout = _parse_timeout(text, str(origin))
        elif name in ("debug", "legacy_certs"):
            if text.lower() not in _SWITCHES:
                raise UsageError(f"{origin} must be 1 or 0.")
            setattr(self, name, _SWITCHES[text.lower()])
        else:
            setattr(self, name, expand(text))


def load_settings(options: ConnectionOptions) -> Settings:
    """Return the settings in force, given the flags."""
    settings = _from_flags_and_variables(options)
    for path in puppet_files.client_configs(settings.config):
        for name, value in puppet_files.read_client_config(path).items():
            settings.offer(name, value, path)

    server_install = None
    if "urls" not in settings.origins:
        for install in puppet_files.installs():
            if exists(install.server_config):
                server_install = install
                settings.offer("urls", install.server_urls(), install.server_config)
                break
    if settings.token and not exists(settings.token):
        _drop_missing_token(settings)
    if settings.uses_tls:
        _add_credentials(settings, server_install)
    return settings


def _from_flags_and_variables(options: ConnectionOptions) -> Settings:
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
    """Forget a token file that does not exist. Raise if it is needed, or the user named it."""
    settings.token, origin = None, settings.origins.pop("token")
    is_needed = settings.uses_tls and not settings.cert
    if is_needed or origin in ("--token", "PDBAUDIT_TOKEN"):
        # The value is left out, since it may be the token itself.
        raise UsageError(
            f"The token file given by {origin} does not exist. Give the path of a "
            "file that holds the token; `puppet access login` writes one."
        )


def _add_credentials(settings: Settings, server_install: Install | None) -> None:
    """Take the credentials that nobody gave from the default token and the agent's files."""
    origins = settings.origins
    for name, other in (("cert", "key"), ("key", "cert")):
        if name in origins and other not in origins:
            raise UsageError(f"{origins[name]} gives a {name} but no {other}. Add --{other}.")
    default_token = expand("~/.puppetlabs/token")
    if not settings.cert and exists(default_token):
        settings.offer("token", default_token, DEFAULT)
    for install in [server_install] if server_install else puppet_files.installs():
        lacks_credentials = not (settings.cert or settings.token)
        if settings.cacert and not lacks_credentials:
            return
        cacert, cert, key = install.agent_files()
        origin = f"Puppet agent, {install.confdir}"
        if server_install or exists(cacert):
            settings.offer("cacert", cacert, origin)
        # A Puppet server has no other credentials, so take even an unreadable key: the error
        # about it then says what to do.
        if lacks_credentials and (server_install or os.access(key, os.R_OK)):
            settings.offer("cert", cert, origin)
            settings.offer("key", key, origin)


def _parse_urls(urls: str, origin: str) -> tuple[Endpoint, ...]:
    # An empty list is one empty URL, which is refused like any other bad one.
    listed = [url.strip() for url in urls.split(",") if url.strip()] or [""]
    return tuple(dict.fromkeys(_parse_url(url, origin) for url in listed))


def _parse_url(text: str, origin: str) -> Endpoint:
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


def _parse_timeout(text: str, origin: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) <= LONGEST_TIMEOUT:
            return float(text)
    raise UsageError(
        f"{origin} must be a number of seconds, above 0 and at most {LONGEST_TIMEOUT}."
    )


def read_token(path: Path) -> str:
    """Return the Puppet Enterprise token that a file holds."""
    token = read_text(path).strip()
    if not re.fullmatch("[!-~]+", token):
        raise UsageError(
            f"{path} must hold the token alone, on one line. `puppet access login` writes it anew."
        )
    return token


def tls_context(settings: Settings) -> ssl.SSLContext:
    """Return a context with the client certificate, which trusts only the CA file if one is set.

    The files are loaded before any request, so that the error can name the one that is bad.
    """
    _require_readable(settings, "cacert", "CA certificate")
    try:
        context = ssl.create_default_context(cafile=settings.cacert)
    except ssl.SSLError:
        raise CannotAuditError(
            f"{settings.cacert} holds no PEM certificate. Point --cacert at Puppet's ca.pem; "
            "`puppet config print localcacert` shows where it is."
        ) from None
    context.hostname_checks_common_name = settings.legacy_certs
    if settings.legacy_certs:
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if settings.cert:
        _load_certificate(context, settings, settings.cert)
    return context


def _load_certificate(context: ssl.SSLContext, settings: Settings, cert: Path) -> None:
    def refuse_to_prompt() -> str:
        raise CannotAuditError(
            f"The private key {settings.key} needs a passphrase. Point --key at a copy without "
            "one, readable by this user alone."
        )

    _require_readable(settings, "cert", "certificate")
    _require_readable(settings, "key", "private key")
    try:
        context.load_cert_chain(cert, settings.key, refuse_to_prompt)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            problem = f"The key {settings.key} does not belong to the certificate {cert}."
        else:
            problem = f"Cannot use {cert} as a PEM certificate with {settings.key} as its key."
        raise CannotAuditError(
            f"{problem} Give --cert a file from Puppet's ssl/certs, and --key the file of the "
            "same name from ssl/private_keys."
        ) from None


def _require_readable(settings: Settings, name: str, noun: str) -> None:
    """Raise an error with advice if the file of the setting `name` cannot be opened."""
    path: Path | None = getattr(settings, name)
    if path is None:
        return
    note_read(path)
    try:
        path.open("rb").close()
    except OSError as error:
        denied = isinstance(error, PermissionError)
        advice = _UNREADABLE_ADVICE if denied else f"Give the right file with --{name}."
        raise CannotAuditError(
            f"Cannot read the {noun} {path} (from {settings.origin(name)}): {error.strerror}. "
            f"{advice}"
        ) from None
