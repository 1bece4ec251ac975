"""Compiles many nodes on several cores, with a pool of Ruby workers.

A worker serves one environment and is slow to start. So each thread prefers an idle worker whose
environment has nodes waiting, and starts a new one only where that saves time. No worker starts
for a job whose result is in the cache.
"""

import threading
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Self

from pdbaudit.common.masking import masker
from pdbaudit.common.secrets import Secret
from pdbaudit.sources.compiler.cache import CompileCache
from pdbaudit.sources.compiler.classifier import Classifier
from pdbaudit.sources.compiler.code import Environment
from pdbaudit.sources.compiler.worker import Compiled, Job, PuppetSetup, Worker

# Starting Ruby and loading the code cost about as much as this many compiles.
_WORTH_A_WORKER = 6
_SPARE_WORKERS = 2
# Callers that keep no catalog have those of no more nodes than this in memory at once.
NODES_AT_A_TIME = 200


class Compilers:
    """The pool of workers. They stay between runs, and all end when the `with` block does."""

    def __init__(self, setup: PuppetSetup, jobs: int, progress: Callable[[int, int], None]) -> None:
        self.setup, self._jobs, self._progress = setup, jobs, progress
        self._lock, self._is_closing = threading.Lock(), False
        self._threads = ThreadPoolExecutor(jobs)
        self._idle: dict[Worker, Environment] = {}  # the longest idle first
        self._busy: dict[Worker, Environment] = {}
        self._waiting: dict[Environment, deque[Job]] = {}
        self._secrets: set[Secret] = set()
        self._classifier = Classifier(setup.enc, setup.time_limit) if setup.enc else None
        self._cache = CompileCache(setup, setup.store, self._classifier) if setup.store else None
        self.expected = self.done = 0  # numbers of compiles
        self.compiled_nodes: set[str] = set()  # those for which Puppet ran, by certname

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._is_closing = True
            for worker in self._busy:
                worker.kill()
        if self._classifier:
            self._classifier.kill()
        self._threads.shutdown(cancel_futures=True)
        for worker in (*self._busy, *self._idle):
            worker.close()
        if self._cache:
            self._cache.close()
        masker().learn(self._secrets)

    def find(self, jobs: Sequence[Job]) -> dict[Job, Compiled]:
        """Return the results that the cache has, and compile nothing."""
        found: dict[Job, Compiled] = {}
        if self._cache:
            # Only the classifier gains from threads.
            each = self._threads.map if self._classifier else map
            for job, compiled in zip(jobs, each(self._cache.find, jobs), strict=True):
                if compiled:
                    found[job] = compiled
                    self._secrets.update(compiled.secrets)
        return found

    def run(self, jobs: Sequence[Job], more_to_come: int = 0) -> list[Compiled]:
        """Compile the jobs, and return their results in the same order.

        `more_to_come` is the number of jobs in later calls, which the progress shown includes.
        """
        results = self.find(jobs)
        missing = [job for job in jobs if job not in results]
        for job in missing:
            self._waiting.setdefault(job.environment, deque()).append(job)
        self.expected = self.done + len(missing) + more_to_come
        self._progress(self.done, self.expected)
        threads = [self._threads.submit(self._work, results) for _ in range(self._jobs)]
        for thread in wait(threads, return_when=FIRST_EXCEPTION).done:
            thread.result()
        return [results[job] for job in jobs]

    def _work(self, results: dict[Job, Compiled]) -> None:
        """Compile waiting jobs in this thread, until none is left for it."""
        while taken := self._take():
            worker, job = taken
            compiled = worker.compile(job)
            if self._cache and worker.trace:
                compiled = self._cache.keep(job, compiled, worker.trace)
            results[job] = compiled
            with self._lock:
                del self._busy[worker]
                self._secrets.update(compiled.secrets)
                self.compiled_nodes.add(job.node.name)
                if worker.is_alive:
                    self._idle[worker] = job.environment
                self.done += 1
                self._progress(self.done, self.expected)

    def _take(self) -> tuple[Worker, Job] | None:
        """Return the next job and a worker for it, or None if this thread should stop."""
        with self._lock:
            if self._is_closing:
                return None
            worker = self._idle_worker() or self._new_worker()
            if worker is None:
                return None
            environment = self._busy[worker] = self._idle.pop(worker)
            job = self._waiting[environment].popleft()
            if not self._waiting[environment]:
                del self._waiting[environment]
            return worker, job

    def _idle_worker(self) -> Worker | None:
        """Return the most recently used idle worker whose environment has jobs waiting."""
        for worker, environment in reversed(self._idle.items()):
            if environment in self._waiting:
                return worker
        return None

    def _new_worker(self) -> Worker | None:
        """Start a worker where it is needed most. Return None if the busy ones will soon finish."""
        at_work = Counter(self._busy.values())
        needy = []
        for environment, jobs in self._waiting.items():
            if len(jobs) > _WORTH_A_WORKER * at_work[environment]:
                needy.append(environment)
        if not needy:
            return None
        environment = min(needy, key=lambda env: (at_work[env], -len(self._waiting[env])))
        if len(self._idle) + len(self._busy) >= self._jobs + _SPARE_WORKERS:
            oldest = next(iter(self._idle))
            del self._idle[oldest]
            oldest.close()
        worker = Worker(self.setup, environment, self._classifier)
        self._idle[worker] = environment
        return worker
