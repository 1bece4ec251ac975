"""The HTTP client for PuppetDB. It only reads, and gives a whole answer or an error.

It tries each configured server in turn, and then keeps to the first that answers. At most two
requests are open at once, and one time limit covers them all.
"""

import json
import math
import re
import ssl
import sys
import threading
import time
from base64 import b64encode
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, InvalidStateError, wait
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
from pdbaudit.sources.puppetdb.connection.json_rows import BadAnswerError, parse_rows
from pdbaudit.sources.puppetdb.connection.settings import (
    Endpoint,
    Settings,
    read_token,
    tls_context,
)

MOST_REQUESTS = 2
CONNECT_TIMEOUT = 10.0
RETRY_PAUSES: tuple[float, ...] = (0.5, 1.5)
_CHUNK = 1 << 16
_UNSUPPORTED = re.compile(r"Unsupported query parameter '(origin|timeout)'")


class _UnavailableError(Exception):
    """This server gave no answer, but another may."""


class _ServerError(Exception):
    """This server failed in a way that a retry would repeat, but another server may answer."""


class _TlsAdapter(HTTPAdapter):
    """An adapter that uses our TLS context as it is. requests would add its public CAs."""

    def __init__(self, context: ssl.SSLContext) -> None:
        self._context = context
        super().__init__()

    def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> Any:
        host, _ = super().build_connection_pool_key_attributes(*args, **kwargs)
        return host, {"ssl_context": self._context}

    def cert_verify(self, *args: Any, **kwargs: Any) -> None:
        """Do nothing, since the context holds the CA and the certificate already."""


def _proxy_for(endpoint: Endpoint) -> str | None:
    """Return the proxy that the environment sets for a server beyond loopback, if any."""
    if endpoint.is_loopback:
        return None
    return get_environ_proxies(endpoint.url).get("https" if endpoint.uses_tls else "http")


def _fails_over(status: int, body: str) -> bool:
    """Return whether to try the next server after this answer, as Puppet's terminus would."""
    # Only a 404 in JSON comes from a PuppetDB that is up.
    return status >= 500 or (status == 404 and not body.startswith("{"))


class PuppetDB:
    """A client that threads may share. Its time limit runs from the moment that it is made."""

    def __init__(
        self, settings: Settings, progress: Callable[[int], None] = lambda rows: None
    ) -> None:
        self._settings, self._progress = settings, progress
        # No requests.Session: it follows redirects, which would take the token along,
        # and it reads ~/.netrc and REQUESTS_CA_BUNDLE, which are meant for other servers.
        self._plain = self._tls = HTTPAdapter()
        self._token = None
        if settings.uses_tls:
            self._tls = _TlsAdapter(tls_context(settings))
            self._token = read_token(settings.token) if settings.token else None
        self._chosen: Endpoint | None = None  # the first server that answered
        self._choosing = threading.Lock()
        # The options of a query that each server has refused, being too old for them.
        self._unsupported: set[tuple[Endpoint, str]] = set()
        self._deadline = _Deadline(settings.timeout)
        self._request_slots = threading.Semaphore(MOST_REQUESTS)
        # On a timeout or a close, wake a thread that waits here. As it fails, it wakes the next.
        self._deadline.on_stop(self._request_slots.release)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Close the client. Calls in other threads end at once, with CannotAuditError."""
        self._deadline.stop("The connection to PuppetDB was closed.")
        self._plain.close()
        self._tls.close()

    @property
    def url(self) -> str:
        """The URL of the server that answered, or of the first if none has yet."""
        return (self._chosen or self._settings.endpoints[0]).url

    def version(self) -> str:
        """Return the version that the server reports."""
        with self._request_slots, self._open("/pdb/meta/v1/version") as response:
            body = self._read_start(response)
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            return self._without_secrets(str(json.loads(body)["version"]))
        raise CannotAuditError(f"The answer from {self.url} {json_rows.not_puppetdb(body)}")

    def rows(self, pql: str) -> Iterator[dict[str, Any]]:
        """Yield a query's rows as they arrive. They count only if this ends without an error."""
        with self._request_slots:
            started, total, outcome = time.monotonic(), 0, "unfinished after "
            try:
                with self._open("/pdb/query/v4", pql) as response:
                    for total, row in enumerate(parse_rows(self._chunks(response)), 1):
                        if total % 1000 == 0:
                            self._progress(1000)
                        yield row
                self._progress(0)
                outcome = ""
            except BadAnswerError as error:
                raise CannotAuditError(f"The answer from {self.url} {error}") from None
            finally:
                seconds = time.monotonic() - started
                query = re.sub(r"\n\s*", " ", pql)
                self._log(f"{seconds:.2f} s, {outcome}{count(total, 'row')}: {query}")

    def _open(self, path: str, pql: str | None = None) -> requests.Response:
        """Return the response of the first server that answers with 200, its body still unread.

        Servers can hold different data, so all later requests go to that one.
        """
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
        if failures:
            refusals.append(diagnosis.unreachable(failures, self._settings))
        raise CannotAuditError(*"\n".join(refusals).split("\n"))

    def _with_retries(self, endpoint: Endpoint, path: str, pql: str | None) -> requests.Response:
        """Ask one server, and ask again after a pause while it is unavailable."""
        pauses = iter(RETRY_PAUSES)
        while True:
            try:
                return self._ask(endpoint, path, pql)
            except _UnavailableError as failure:
                self._log(f"{endpoint.url}: {failure}")
                pause = next(pauses, None)
                # A timeout is not retried, since it has already taken CONNECT_TIMEOUT.
                if pause is None or isinstance(failure.__cause__, requests.Timeout):
                    raise
                self._deadline.sleep(pause)

    def _ask(self, endpoint: Endpoint, path: str, pql: str | None) -> requests.Response:
        """Return a response with status 200, or raise the error that explains another status."""
        body = None if pql is None else self._query_body(endpoint, pql)
        response = self._send(endpoint, path, body)
        if response.status_code == 200:
            return response
        with response:
            text = self._read_start(response).decode(errors="replace")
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
        # Without a timeout the server's default applies, which may be shorter or longer than ours.
        body["timeout"] = max(math.ceil(self._deadline.remaining), 1)
        return {key: body[key] for key in body if (endpoint, key) not in self._unsupported}

    def _send(
        self, endpoint: Endpoint, path: str, body: dict[str, object] | None
    ) -> requests.Response:
        """Send one request, and return when the headers of its response have come."""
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
            return self._deadline.call(send)
        except (OSError, ValueError) as error:
            if message := diagnosis.tls_failure(error, endpoint, self._settings):
                raise _ServerError(message) from None
            why = diagnosis.connection_failure(error, endpoint, self._settings)
            if proxy:
                why += " A proxy variable is in force: to go direct, add the host to no_proxy."
            raise _UnavailableError(why) from error

    def _chunks(self, response: requests.Response) -> Iterator[bytes]:
        """Yield the body in pieces, until it ends or the deadline passes."""

        def interrupt() -> None:
            # `shutdown` raises if the answer has already ended, and then there is nothing to stop.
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

    def _read_start(self, response: requests.Response) -> bytes:
        """Return as much of a body as an error message could need."""
        body = b""
        with suppress(BadAnswerError):
            for chunk in self._chunks(response):
                body += chunk
                if len(body) >= _CHUNK:
                    break
        return body

    def _without_secrets(self, text: str) -> str:
        """Return the text with our token and passwords masked. A proxy may repeat them."""
        secrets = [self._token or ""]
        for endpoint in self._settings.endpoints:
            if login := endpoint.login:
                secrets += [login[1], b64encode(":".join(login).encode(errors="replace")).decode()]
        return without_passwords(text, secrets)

    def _log(self, message: str) -> None:
        if self._settings.debug:
            sys.stderr.write(f"debug: {printable(self._without_secrets(message))}\n")


class _Deadline:
    """One time limit for all of a client's requests. Closing the client ends it early.

    A socket's own timeout restarts with every byte, so it cannot stop a server that drips.
    """

    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds
        self._too_late = (
            f"PuppetDB did not finish answering within {seconds:g} s. "
            "Raise --timeout, or try again when it is less busy."
        )
        self._stopped: Future[Any] = Future()  # its result is the reason for the stop
        self._timer = threading.Timer(seconds, self.stop, [self._too_late])
        self._timer.daemon = True
        self._timer.start()

    @property
    def remaining(self) -> float:
        return self._end - time.monotonic()

    def stop(self, reason: str) -> None:
        """Make every wait, in any thread, end with the first reason given."""
        self._timer.cancel()
        with suppress(InvalidStateError):
            self._stopped.set_result(reason)

    def on_stop(self, interrupt: Callable[[], object]) -> None:
        self._stopped.add_done_callback(lambda _: interrupt())

    def check(self) -> None:
        """Raise CannotAuditError if the time is up or the client is closed."""
        if self._stopped.done() or self.remaining <= 0:
            self.stop(self._too_late)
            raise CannotAuditError(self._stopped.result())

    def sleep(self, seconds: float) -> None:
        wait([self._stopped], seconds)
        self.check()

    def call(self, blocking: Callable[[], requests.Response]) -> requests.Response:
        """Return `blocking()`, run in a thread so that even a DNS look-up can be abandoned."""
        self.check()
        outcome: Future[requests.Response] = Future()

        def run() -> None:
            try:
                outcome.set_result(blocking())
            except Exception as error:
                outcome.set_exception(error)

        def close_if_answered(late: Future[requests.Response]) -> None:
            if not late.exception():
                late.result().close()

        # Not an executor's thread, which the process would wait for at its exit.
        threading.Thread(target=run, daemon=True).start()
        try:
            wait([outcome, self._stopped], return_when=FIRST_COMPLETED)
            self.check()
        except BaseException:
            outcome.add_done_callback(close_if_answered)
            raise
        return outcome.result()
