"""The source behind --urls: a running PuppetDB."""

from collections.abc import Callable, Iterator, Mapping, Set
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import Any

from pdbaudit.common.arguments import as_instance, wrong
from pdbaudit.common.errors import CannotAuditError
from pdbaudit.fleet.catalogs import Catalogs
from pdbaudit.fleet.selection import Needs, Relationship
from pdbaudit.puppet.resources import Ref
from pdbaudit.sources.puppetdb.connection.client import PuppetDB
from pdbaudit.sources.puppetdb.connection.settings import ConnectionOptions, load_settings
from pdbaudit.sources.puppetdb.gathering import gather
from pdbaudit.sources.puppetdb.reading import ChangedError, Reading
from pdbaudit.sources.records import shaped
from pdbaudit.sources.relationships import relationships_on_server

ATTEMPTS = 3
# The client sends two requests at a time. More threads only keep the next ones ready.
_THREADS = 8
_ANSWER = "PuppetDB's answer"


@dataclass
class Server:
    """Its --timeout covers all the reads of one audit."""

    connection: ConnectionOptions = field(default_factory=ConnectionOptions)
    progress: Callable[[int], None] = lambda rows: None
    _spent: float = field(default=0.0, init=False)
    _last_answered: float = field(default=0.0, init=False)

    def __post_init__(self) -> None:
        as_instance(self.connection, ConnectionOptions, "Server", "ConnectionOptions(urls=...)")
        if not callable(self.progress):
            raise wrong("progress", "a function", self.progress)

    def read(self, needs: Needs) -> Catalogs:
        if not needs.again:
            self._spent = 0.0
        for _ in range(ATTEMPTS):
            with suppress(ChangedError), self._connected() as (client, pool):
                return self._read_once(client, pool, needs)
        raise CannotAuditError(
            f"Catalogs were replaced during each of {ATTEMPTS} reads, and the answers did not fit "
            "together. Try again."
        )

    def read_relationships(self, wanted: Mapping[str, Set[Ref]]) -> set[Relationship]:
        """Return the relationships of some resources, which are given by certname."""
        with self._connected() as (client, _), shaped(_ANSWER):
            return relationships_on_server(partial(self._rows, client), wanted)

    def _read_once(self, client: PuppetDB, pool: Executor, needs: Needs) -> Catalogs:
        with shaped(_ANSWER):
            reading = Reading(partial(self._rows, client), pool)
            if not any(node.audited for node in reading.nodes):
                return Catalogs(client.url, reading.clock, reading.nodes)
            reconnect = partial(self._resumed, reading)
            _, verified = gather(client.url, reading, needs, reconnect)
            return verified.result()

    @contextmanager
    def _connected(self) -> Iterator[tuple[PuppetDB, Executor]]:
        settings = load_settings(self.connection)
        settings.timeout = max(settings.timeout - self._spent, 0.001)
        started = self._last_answered = monotonic()
        try:
            # The client closes first, which ends the threads' requests.
            with ThreadPoolExecutor(_THREADS) as pool, PuppetDB(settings) as client:
                yield client, pool
        finally:
            # What the caller did after the last answer is not the server's time.
            self._spent += self._last_answered - started

    @contextmanager
    def _resumed(self, reading: Reading) -> Iterator[None]:
        with self._connected() as (client, pool), shaped(_ANSWER):
            reading.resume(partial(self._rows, client), pool)
            yield

    def _rows(self, client: PuppetDB, query: str) -> Iterator[dict[str, Any]]:
        for number, row in enumerate(client.rows(query), 1):
            if not number % 1000:
                self.progress(1000)
            yield row
        self.progress(0)
        self._last_answered = monotonic()
