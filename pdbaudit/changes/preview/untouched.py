"""Finds the nodes that a change cannot touch, without compiling them or unpacking their catalogs.

A node is untouched if the cache has one and the same compile for both versions of the code, and
that compile is known to be like the server's. One that fails here, or gives other resources than
the stored catalog has, may have gone another way through the code. Its trace then proves nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec

from pdbaudit.changes.preview.baseline import Baseline, StandIn
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.sources.compiler.pool import Compilers
from pdbaudit.sources.compiler.settings import Version
from pdbaudit.sources.compiler.store import digest_of
from pdbaudit.sources.compiler.worker import Compiled, Job, KeyOrder

# The catalogs of no more nodes than this are in memory at once.
_NODES_AT_A_TIME = 200


class UntouchedNodes:
    """Remembers in the cache which compiles have reproduced a node's stored catalog."""

    def __init__(self, fleet: Fleet, compilers: Compilers) -> None:
        self._fleet, self._compilers, self._store = fleet, compilers, compilers.setup.store

    def find(
        self, jobs: Sequence[Job], proposed: Version
    ) -> Iterator[tuple[Node, Compiled, list[StandIn]]]:
        """Yield the untouched nodes of the deployed code's jobs, less their compiles' catalogs."""
        if not self._store:
            return
        for start in range(0, len(jobs), _NODES_AT_A_TIME):
            old_jobs = []
            for job in jobs[start : start + _NODES_AT_A_TIME]:
                order = self._store.get(digest_of("order", job.node.name), KeyOrder)
                if order and job.environment.name in proposed:
                    old_jobs.append(job._replace(key_order=order))
            old_keys = {}
            for job, old in self._compilers.find(old_jobs).items():
                old_keys[job._replace(environment=proposed[job.environment.name])] = old.key
            for job, new in self._compilers.find(list(old_keys)).items():
                if new.key != old_keys[job]:
                    continue
                if record := self._store.get(self._key_of(job.node, new), bytes):
                    stand_ins = msgspec.json.decode(record, type=list[StandIn])
                    yield job.node, replace(new, packed=b""), stand_ins

    def remember(self, baseline: Baseline) -> None:
        """Note a compile that reproduces its node, if the stored catalog can stand in for it."""
        compiled, job = baseline.compiled, baseline.job
        if self._store and compiled.key and baseline.has_stored_resources:
            self._store.put(digest_of("order", job.node.name), job.key_order)
            stand_ins = msgspec.json.encode(baseline.stand_ins())
            self._store.put(self._key_of(job.node, compiled), stand_ins)

    def _key_of(self, node: Node, compiled: Compiled) -> bytes:
        """Return a digest of a compile, and of the stored catalog that it is compared with."""
        fleet = self._fleet
        copies = fleet.copies.traced.to(node).copy.distinct
        copies += fleet.copies.untraced.to(node).copy.distinct
        exports = fleet.exports.of_node(node)
        return digest_of(
            compiled.key,
            {str(each.ref): each.parameters for each in fleet.declared.on(node)},
            {str(each.ref): (each.parameters, each.tags) for each in exports},
            sorted(each.ref for each in copies),
        )
