"""Compiling many nodes on several cores."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import NamedTuple, Self

from pdbaudit.common.masking import masker
from pdbaudit.common.secrets import Secret
from pdbaudit.fleet.catalogs import Node
from pdbaudit.sources.compiler.code import Environment
from pdbaudit.sources.compiler.key_order import KeyOrder
from pdbaudit.sources.compiler.worker import Compiled, Oracle, PuppetSetup, Worker

# Starting Ruby and loading the code cost about as much as this many compiles.
_WORTH_A_WORKER = 6
_SPARE_WORKERS = 2


class Job(NamedTuple):
    environment: Environment
    node: Node
    oracle: Oracle
    chance: int = 0  # compiles with one number see the same time and random values
    key_order: KeyOrder = KeyOrder()


class Compilers:
    """Workers stay between runs, and all end when the `with` block does."""

    def __init__(self, setup: PuppetSetup, jobs: int, progress: Callable[[int, int], None]) -> None:
        self._setup, self._jobs, self._progress = setup, jobs, progress
        self._lock, self._is_closing = threading.Lock(), False
        self._threads = ThreadPoolExecutor(jobs)
        self._idle: dict[Worker, Environment] = {}  # the longest idle first
        self._busy: dict[Worker, Environment] = {}
        self._waiting: dict[Environment, deque[Job]] = {}
        self._secrets: set[Secret] = set()
        self.begun = self.done = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._is_closing = True
            for worker in self._busy:
                worker.kill()
        self._threads.shutdown()
        for worker in (*self._busy, *self._idle):
            worker.close()
        masker().learn(self._secrets)

    def run(self, jobs: Sequence[Job]) -> list[Compiled]:
        results: dict[Job, Compiled] = {}
        for job in jobs:
            self._waiting.setdefault(job.environment, deque()).append(job)
        self.begun += len(jobs)
        self._progress(self.done, self.begun)
        threads = [self._threads.submit(self._work, results) for _ in range(self._jobs)]
        for thread in wait(threads, return_when=FIRST_EXCEPTION).done:
            thread.result()
        return [results[job] for job in jobs]

    def _work(self, results: dict[Job, Compiled]) -> None:
        while taken := self._take():
            worker, job = taken
            results[job] = worker.compile(job.node, job.oracle, job.chance, job.key_order)
            with self._lock:
                del self._busy[worker]
                self._secrets.update(worker.secrets)
                worker.secrets.clear()
                if worker.is_alive:
                    self._idle[worker] = job.environment
                self.done += 1
                self._progress(self.done, self.begun)

    def _take(self) -> tuple[Worker, Job] | None:
        with self._lock:
            if self._is_closing or not (worker := self._idle_worker() or self._new_worker()):
                return None
            environment = self._busy[worker] = self._idle.pop(worker)
            job = self._waiting[environment].popleft()
            if not self._waiting[environment]:
                del self._waiting[environment]
            return worker, job

    def _idle_worker(self) -> Worker | None:
        return next((w for w in reversed(self._idle) if self._idle[w] in self._waiting), None)

    def _new_worker(self) -> Worker | None:
        """For the environment that needs one most, unless those at work will soon be through."""
        at_work = Counter(self._busy.values())
        needy = []
        for environment, jobs in self._waiting.items():
            if len(jobs) > _WORTH_A_WORKER * at_work[environment]:
                needy.append(environment)
        if not needy:
            return None
        environment = min(needy, key=lambda each: (at_work[each], -len(self._waiting[each])))
        if len(self._idle) + len(self._busy) >= self._jobs + _SPARE_WORKERS:
            oldest = next(iter(self._idle))
            del self._idle[oldest]
            oldest.close()
        worker = Worker(self._setup, environment)
        self._idle[worker] = environment
        return worker
