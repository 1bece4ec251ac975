"""The certificates and the token, loaded before any request so that a bad one is named."""

import re
import ssl
from pathlib import Path

from pdbaudit.common.errors import CannotAuditError, UsageError
from pdbaudit.common.files_read import note_read
from pdbaudit.common.text_files import read_text
from pdbaudit.sources.puppetdb.connection.settings import Settings

OWN_CERTIFICATE = (
    "Run pdbaudit as a user who can read it, or give this user a certificate of its own: run "
    "`puppetserver ca generate --certname pdbaudit`, add that name to PuppetDB's "
    "certificate-allowlist if it has one, and pass --cert and --key. On Puppet Enterprise, "
    "--token FILE works too."
)


def read_token(path: Path) -> str:
    token = read_text(path).strip()
    if not re.fullmatch("[!-~]+", token):
        raise UsageError(
            f"{path} must hold the token alone, on one line. `puppet access login` writes it anew."
        )
    return token


def tls_context(settings: Settings) -> ssl.SSLContext:
    """Trusts the CA file alone, or the system's CAs when there is none."""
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
    path: Path | None = getattr(settings, name)
    if path is None:
        return
    note_read(path)
    try:
        path.open("rb").close()
    except OSError as error:
        denied = isinstance(error, PermissionError)
        advice = OWN_CERTIFICATE if denied else f"Give the right file with --{name}."
        raise CannotAuditError(
            f"Cannot read the {noun} {path} (from {settings.origin(name)}): {error.strerror}. "
            f"{advice}"
        ) from None
