"""Words the error for a failed request to PuppetDB: what went wrong, and what to change."""

import json
import socket
import ssl
from http.client import HTTPException

from pdbaudit.sources.puppetdb.connection.settings import DEFAULT, Endpoint, Settings

# OpenSSL's X509_V_ERR codes.
_OUT_OF_DATE = (9, 10)
_UNKNOWN_CA = (2, 7, 18, 19, 20, 21)
_WRONG_NAME = (62, 64)
_LONGEST_EXPLANATION = 4000
_TOO_MUCH = "found the request too slow or too large", "Check the limits of any proxy in front."
# By HTTP status: what the server did, and what to do about it.
_REFUSALS = {
    400: ("refused the query", ""),
    408: _TOO_MUCH,
    413: _TOO_MUCH,
    429: ("is limiting requests", "Try again later, or raise the rate limit for this client."),
    500: ("failed to run the query", "PuppetDB's log has the details."),
}


def _causes(error: BaseException) -> list[BaseException]:
    """Return the error and those that it wraps, from the outside in."""
    for inner in (*error.args, getattr(error, "reason", None), error.__cause__):
        if isinstance(inner, BaseException):
            return [error, *_causes(inner)]
    return [error]


def tls_failure(error: BaseException, endpoint: Endpoint, settings: Settings) -> str | None:
    """Return the message for a TLS error, or None if TLS is not to blame and a retry may help."""
    cause = next((inner for inner in _causes(error) if isinstance(inner, ssl.SSLError)), None)
    if cause is None or isinstance(cause, ssl.SSLEOFError | ssl.SSLZeroReturnError):
        return None
    if isinstance(cause, ssl.SSLCertVerificationError):
        return _untrusted_server(cause, endpoint, settings)
    reason = (cause.reason or "unknown error").lower().replace("_", " ")
    if "alert" in reason and any(word in reason for word in ("certificate", " ca", "decrypt")):
        return f"{endpoint.url} refused the connection ({reason}). {_client_advice(settings)}"
    return (
        f"TLS with {endpoint.url} failed ({reason}). Check the port: PuppetDB usually speaks "
        "https on 8081, and plain http on 8080."
    )


def _untrusted_server(
    error: ssl.SSLCertVerificationError, endpoint: Endpoint, settings: Settings
) -> str:
    """Return the message for a server's certificate that this client refused."""
    subject = f"The certificate of {endpoint.url}"
    if error.verify_code in _WRONG_NAME:
        return (
            f"{subject} is not for the name '{endpoint.host}'. Put the certname of PuppetDB's host "
            "in --urls. If that is it, the certificate may be too old to list its names: "
            "renew it, or add --legacy-certs."
        )
    if error.verify_code in _OUT_OF_DATE:
        return (
            f"{subject}, or its CA's, is out of date ({error.verify_message}). Check this "
            "machine's clock; then renew it, and run `puppetdb ssl-setup -f` on PuppetDB's host."
        )
    if error.verify_code in _UNKNOWN_CA:
        return (
            f"{subject} is not signed by {settings.cacert or 'a CA that this system trusts'}. "
            "Point --cacert at the ca.pem of the Puppet CA that signed it."
        )
    return (
        f"{subject} was refused ({error.verify_message}). If it comes from an old or hand-made "
        "CA, add --legacy-certs."
    )


def _client_advice(settings: Settings) -> str:
    """Return the advice for a server that seems to refuse the client's certificate."""
    if settings.cert is None:
        return (
            "It wants a client certificate: give --cert and --key, or run pdbaudit as a user "
            "who can read the Puppet agent's key."
        )
    return (
        f"The client certificate {settings.cert} may be expired, revoked or from another CA: "
        "see `openssl x509 -noout -dates -issuer -in FILE`, and renew it or change --cert."
    )


def connection_failure(error: BaseException, endpoint: Endpoint, settings: Settings) -> str:
    """Return a few words on why a server gave no answer."""
    cause = _causes(error)[-1]
    if isinstance(cause, socket.gaierror):
        return f"the name '{endpoint.host}' does not resolve."
    if isinstance(cause, TimeoutError):
        return "the connection timed out. A firewall may be in the way."
    if isinstance(cause, ConnectionResetError | BrokenPipeError | ssl.SSLError):
        # TLS 1.3 refuses a client after the handshake, and the reset can overtake the alert.
        if endpoint.uses_tls:
            return f"it hung up. {_client_advice(settings)}"
        return "it hung up. If that port speaks TLS, write https://."
    if isinstance(cause, OSError) and cause.strerror:
        return f"{cause.strerror.lower()}."
    if isinstance(cause, HTTPException):
        return "it does not speak HTTP. If that port speaks TLS, write https://."
    return "no connection could be made."


def unreachable(failures: dict[Endpoint, str], settings: Settings) -> str:
    """Return the message for servers that gave no answer, given the reason for each."""
    lines = [f"  {endpoint.url}: {why}" for endpoint, why in failures.items()]
    origin = settings.origin("urls")
    if origin == DEFAULT:
        advice = "No server is configured, so this is the default. Give --urls, or try --demo."
    else:
        advice = f"Check that it is running, and that the URL from {origin} is right."
    return "\n".join(["Cannot reach PuppetDB.", *lines, advice])


def refusal(status: int, body: str, endpoint: Endpoint, settings: Settings) -> str:
    """Return the message for any status but 200, with PuppetDB's own explanation."""
    if 300 <= status < 400:
        return (
            f"{endpoint.url} answered with a redirect (HTTP {status}), which PuppetDB never does "
            "and pdbaudit does not follow. Point --urls at PuppetDB itself."
        )
    if status in _REFUSALS:
        what, advice = _REFUSALS[status]
    elif status in (401, 403):
        what, advice = "refused access", _access_advice(status, endpoint, settings)
    elif status > 500:
        what, advice = "is a proxy that got no answer", "Check that PuppetDB is running behind it."
    else:
        what, advice = "does not serve PuppetDB's API", "Check the port and path in --urls."
    parts = [f"{endpoint.url} {what} (HTTP {status}).", _explanation(body), advice]
    return "\n".join(part for part in parts if part)


def _access_advice(status: int, endpoint: Endpoint, settings: Settings) -> str:
    """Return the advice for HTTP 401 or 403."""
    if not endpoint.uses_tls:
        return "Certificates and tokens are never sent over plain HTTP. Use an https:// URL."
    if settings.token and (status == 401 or not settings.cert):
        return (
            f"Renew the token in {settings.token} with `puppet access login`, and check that "
            "its user has the permission nodes:view_data."
        )
    if settings.cert:
        return (
            f"Add the certname of {settings.cert} to PuppetDB's certificate-allowlist file and "
            "restart PuppetDB, or give --cert and --key of a name that is listed."
        )
    return "Give --cert and --key, or on Puppet Enterprise --token FILE."


def _explanation(body: str) -> str:
    """Return PuppetDB's own words from the body of an error, or "" if the body is a web page."""
    if body.lstrip().startswith("<"):
        return ""
    try:
        body = str(json.loads(body)["msg"])
    except (ValueError, LookupError, TypeError, RecursionError):
        body = body.replace("\r\n", "\n")
    return body[:_LONGEST_EXPLANATION].strip()
