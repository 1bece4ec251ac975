"""The PuppetDB client. It only reads, and gives a whole answer or an error."""

import json
import math
import re
import ssl
import sys
import threading
import time
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Self

import requests
from requests.adapters import HTTPAdapter
from requests.utils import get_environ_proxies

from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.escaping import printable, without_passwords
from pdbaudit.common.wording import count
from pdbaudit.sources.puppetdb.connection import diagnosis, json_rows
from pdbaudit.sources.puppetdb.connection.credentials import read_token, tls_context
from pdbaudit.sources.puppetdb.connection.deadline import Deadline
from pdbaudit.sources.puppetdb.connection.json_rows import BadAnswerError, parse_rows
from pdbaudit.sources.puppetdb.connection.settings import Endpoint, Settings

MOST_REQUESTS = 2
CONNECT_TIMEOUT = 10.0
RETRY_PAUSES: tuple[float, ...] = (0.5, 1.5)
_CHUNK = 1 << 16
_UNSUPPORTED = re.compile(r"Unsupported query parameter '(origin|timeout)'")


class _UnavailableError(Exception):
    """This server gave no answer, but another may."""


class _ServerError(Exception):
    """This server answered with a failure that asking again would repeat, but another may not."""


class _TlsAdapter(HTTPAdapter):
    """Uses our context as it is: requests would add its bundle of public CAs."""

    def __init__(self, context: ssl.SSLContext) -> None:
        self._context = context
        super().__init__()

    def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> Any:
        host, _ = super().build_connection_pool_key_attributes(*args, **kwargs)
        return host, {"ssl_context": self._context}

    def cert_verify(self, *args: Any, **kwargs: Any) -> None:
        """The context holds the CA and the certificate already."""


def _proxy_for(endpoint: Endpoint) -> str | None:
    """As `puppet query` does, honour http_proxy, https_proxy and no_proxy beyond loopback."""
    if endpoint.is_loopback:
        return None
    return get_environ_proxies(endpoint.url).get("https" if endpoint.uses_tls else "http")


def _fails_over(status: int, body: str) -> bool:
    """As Puppet's terminus decides: only a 404 in JSON comes from a PuppetDB that is up."""
    return status >= 500 or (status == 404 and not body.startswith("{"))


class PuppetDB:
    """Safe to share between threads. The time limit runs from the moment that it is made."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # Sessions are passed over: they follow redirects, which would take the token along,
        # and they read ~/.netrc and REQUESTS_CA_BUNDLE, which are meant for other servers.
        self._plain = self._tls = HTTPAdapter()
        self._token = None
        if settings.uses_tls:
            self._tls = _TlsAdapter(tls_context(settings))
            self._token = read_token(settings.token) if settings.token else None
        self._chosen: Endpoint | None = None
        self._choosing = threading.Lock()
        self._unsupported: set[tuple[Endpoint, str]] = set()
        self._deadline = Deadline(settings.timeout)
        self._turns = threading.Semaphore(MOST_REQUESTS)
        # A thread that waits for a turn must learn of the stop, even if no turn is ever given up.
        self._deadline.on_stop(self._turns.release)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Calls in other threads end at once, with CannotAuditError."""
        self._deadline.stop("The connection to PuppetDB was closed.")
        self._plain.close()
        self._tls.close()

    @property
    def url(self) -> str:
        """The server that answered; before any has, the first."""
        return (self._chosen or self._settings.endpoints[0]).url

    def version(self) -> str:
        with self._turns, self._open("/pdb/meta/v1/version") as response:
            body = self._start_of(response)
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            return self._without_secrets(str(json.loads(body)["version"]))
        raise CannotAuditError(f"The answer from {self.url} {json_rows.not_puppetdb(body)}")

    def rows(self, pql: str) -> Iterator[dict[str, Any]]:
        """The rows as they arrive. They count only if the iteration ends without an error."""
        with self._turns:
            started, total, outcome = time.monotonic(), 0, "unfinished after "
            try:
                with self._open("/pdb/query/v4", pql) as response:
                    for row in parse_rows(self._chunks(response)):
                        total += 1
                        yield row
                outcome = ""
            except BadAnswerError as error:
                raise CannotAuditError(f"The answer from {self.url} {error}") from None
            finally:
                seconds = time.monotonic() - started
                query = re.sub(r"\n\s*", " ", pql)
                self._log(f"{seconds:.2f} s, {outcome}{count(total, 'row')}: {query}")

    def _open(self, path: str, pql: str | None = None) -> requests.Response:
        """A 200 from the first server that answers. Servers can differ, so it is then kept."""
        failures, refusals = {}, []
        for endpoint in [self._chosen] if self._chosen else self._settings.endpoints:
            try:
                response = self._with_retries(endpoint, path, pql)
            except _UnavailableError as failure:
                failures[endpoint] = str(failure)
                continue
            except _ServerError as refusal:
                self._log(str(refusal))
                refusals.append(str(refusal))
                continue
            with self._choosing:
                self._chosen = self._chosen or endpoint
            if self._chosen == endpoint:
                return response
            # Another thread was answered first, by another server.
            response.close()
            return self._open(path, pql)
        unreachable = [diagnosis.unreachable(failures, self._settings)] if failures else []
        raise CannotAuditError(*"\n".join([*refusals, *unreachable]).split("\n"))

    def _with_retries(self, endpoint: Endpoint, path: str, pql: str | None) -> requests.Response:
        pauses = iter(RETRY_PAUSES)
        while True:
            try:
                return self._ask(endpoint, path, pql)
            except _UnavailableError as failure:
                self._log(f"{endpoint.url}: {failure}")
                pause = next(pauses, None)
                # A connection that timed out has had its wait.
                if pause is None or isinstance(failure.__cause__, requests.Timeout):
                    raise
                self._deadline.sleep(pause)

    def _ask(self, endpoint: Endpoint, path: str, pql: str | None) -> requests.Response:
        body = None if pql is None else self._query_body(endpoint, pql)
        response = self._send(endpoint, path, body)
        if response.status_code == 200:
            return response
        with response:
            text = self._start_of(response).decode(errors="replace")
        if response.status_code == 503:
            raise _UnavailableError("it is starting, stopping or in maintenance (HTTP 503).")
        unsupported = _UNSUPPORTED.match(text)
        if response.status_code == 400 and body and unsupported and unsupported[1] in body:
            self._unsupported.add((endpoint, unsupported[1]))
            return self._ask(endpoint, path, pql)
        text = self._without_secrets(text)
        refusal = diagnosis.refusal(response.status_code, text, endpoint, self._settings)
        if _fails_over(response.status_code, text):
            raise _ServerError(refusal)
        raise CannotAuditError(*refusal.split("\n"))

    def _query_body(self, endpoint: Endpoint, pql: str) -> dict[str, object]:
        # A server that is set to pretty-print fails on some projections.
        body: dict[str, object] = {"query": pql, "pretty": False, "origin": "pdbaudit"}
        # Without it the server's own default applies, which may be shorter than ours or longer.
        body["timeout"] = max(math.ceil(self._deadline.remaining), 1)
        return {key: body[key] for key in body if (endpoint, key) not in self._unsupported}

    def _send(
        self, endpoint: Endpoint, path: str, body: dict[str, object] | None
    ) -> requests.Response:
        headers = {
            "Accept": "application/json",
            # On loopback, compressing costs more time than it saves.
            "Accept-Encoding": "identity" if endpoint.is_loopback else "gzip",
            "User-Agent": "pdbaudit",
        }
        if self._token and endpoint.uses_tls:
            headers["X-Authentication"] = self._token
        proxy = _proxy_for(endpoint)
        try:
            request = requests.Request(
                "POST" if body else "GET",
                endpoint.url + path,
                headers,
                json=body,
                auth=endpoint.login and (endpoint.login[0].encode(), endpoint.login[1].encode()),
            ).prepare()
            send = partial(
                (self._tls if endpoint.uses_tls else self._plain).send,
                request,
                stream=True,
                proxies={"all": proxy} if proxy else {},
                timeout=(CONNECT_TIMEOUT, max(self._deadline.remaining, 0) + 1),
            )
            return self._deadline.call(send, discard=requests.Response.close)
        except (OSError, ValueError) as error:
            if message := diagnosis.tls_failure(error, endpoint, self._settings):
                raise CannotAuditError(message) from None
            why = diagnosis.connection_failure(error, endpoint, self._settings)
            if proxy:
                why += " A proxy variable is in force: to go direct, add the host to no_proxy."
            raise _UnavailableError(why) from error

    def _chunks(self, response: requests.Response) -> Iterator[bytes]:
        def interrupt() -> None:
            # It complains if the answer has ended, which is as good.
            with suppress(OSError, ValueError, RuntimeError):
                response.raw.shutdown()

        self._deadline.on_stop(interrupt)
        try:
            for chunk in response.iter_content(_CHUNK):
                self._deadline.check()
                yield chunk
        except (OSError, ValueError):
            self._deadline.check()
            raise BadAnswerError(json_rows.CUT_OFF) from None
        self._deadline.check()

    def _start_of(self, response: requests.Response) -> bytes:
        """As much of a body as an explanation could need."""
        body = b""
        with suppress(BadAnswerError):
            for chunk in self._chunks(response):
                body += chunk
                if len(body) >= _CHUNK:
                    break
        return body

    def _without_secrets(self, text: str) -> str:
        """A proxy may repeat what it was sent."""
        secrets = [self._token or ""]
        for endpoint in self._settings.endpoints:
            if login := endpoint.login:
                secrets += [login[1], b64encode(":".join(login).encode(errors="replace")).decode()]
        return without_passwords(text, secrets)

    def _log(self, message: str) -> None:
        if self._settings.debug:
            sys.stderr.write(f"debug: {printable(self._without_secrets(message))}\n")
