"""Keeps compiles between runs, and finds the one that a job would only repeat.

There are two kinds of record. Under a job's fixed inputs, such as its node and Puppet's settings,
stand the traces of its last few compiles. Under the state of all that a trace names stands the
result. So a result is found only while every file, fact and answer that led to it is the same.

Only compiles of the deployed code are kept. The proposed code is not trusted, and as it runs in
the process that writes the trace, it could claim to depend on nothing.
"""

import time
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from pdbaudit.sources.compiler.classifier import Classifier
from pdbaudit.sources.compiler.code import Environment
from pdbaudit.sources.compiler.store import Store, digest_of
from pdbaudit.sources.compiler.trace import CodeState, HieraReader, Trace, state_of_facts
from pdbaudit.sources.compiler.worker import Compiled, Job, PuppetSetup, request_for

# Branches with different merge bases take turns, and so do a node's old and new answers.
_MOST_TRACES = 4


class _Inputs(NamedTuple):
    """What one compile used and asked."""

    trace: Trace
    asked: list[bytes]


class CompileCache:
    """The cache of one run. Threads may share it."""

    def __init__(self, setup: PuppetSetup, store: Store, classifier: Classifier | None) -> None:
        self._setup, self._store, self._classifier = setup, store, classifier
        self._hiera = HieraReader(setup.ruby.program, setup.ruby.version, store)
        self._code = cache(lambda environment: CodeState(environment, self._hiera))
        self._opened = time.time_ns()
        self._written: list[tuple[Environment, bytes]] = []

    def find(self, job: Job) -> Compiled | None:
        """Return what the job would give, if that is known."""
        if job.is_repeat:
            return None
        job_key = self._key_of(job)
        for inputs in self._store.get(job_key, list[_Inputs]) or ():
            answers = []
            for question in inputs.asked:
                answers.append(job.answerer.answer(job.node.name, question, job.withheld).digest)
            key = self._key_of_result(job, job_key, inputs, answers)
            if compiled := self._store.get(key, Compiled):
                return compiled
        return None

    def keep(self, job: Job, compiled: Compiled, trace: Trace) -> Compiled:
        """Store a compile if it can be reused, and return it with its key."""
        # A failure may be this machine's, and its trace ends where it failed.
        if not compiled.packed or job.is_repeat or job.environment.is_proposed:
            return compiled
        job_key, inputs = self._key_of(job), _Inputs(trace, list(compiled.asked))
        key = self._key_of_result(job, job_key, inputs, list(compiled.asked.values()))
        self._written.append((job.environment, key))
        compiled = replace(compiled, key=key)
        self._store.put(key, compiled)
        others = [each for each in self._store.get(job_key, list[_Inputs]) or () if each != inputs]
        self._store.put(job_key, [inputs, *others][:_MOST_TRACES])
        return compiled

    def _key_of(self, job: Job) -> bytes:
        """Return a digest of what any compile of the job depends on, whatever its code."""
        environment, sandbox = job.environment, self._setup.sandbox
        request = request_for(job.node)
        del request["time"]
        settings = dict(environment.settings)
        if environment.code_directory:
            for name, value in settings.items():
                settings[name] = value.replace(str(environment.code_directory), "$codedir")
        return digest_of(
            self._setup.ruby.version,
            sandbox and (list(map(bytes, sandbox.allowed)), sandbox.has_network),
            (environment.name, environment.on_server, bool(environment.code_directory), settings),
            (request, job.key_order, job.withheld),
        )

    def _key_of_result(
        self, job: Job, job_key: bytes, inputs: _Inputs, answers: list[bytes]
    ) -> bytes:
        """Return a digest of the present state of a compile's inputs."""
        node, trace = job.node, inputs.trace
        return digest_of(
            (job_key, inputs, answers),
            self._code(job.environment).of(trace),
            state_of_facts(trace, node.facts or {}),
            node.compile_time if trace.clock else None,
            self._classifier and self._classifier.classify(node.name),
        )

    def close(self) -> None:
        """Take back the compiles of code that was edited meanwhile, and keep the size in bounds."""
        has_changed = cache(lambda environment: self._code(environment).has_changed(self._opened))
        for environment, key in self._written:
            if has_changed(environment):
                self._store.remove(key)
        self._hiera.close()
        self._store.trim()
