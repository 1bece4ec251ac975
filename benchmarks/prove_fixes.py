"""Times the search for a fix, on nodes in two environments that all swap host keys.

Usage: python benchmarks/prove_fixes.py [NODES]
"""

import sys
import time
import tracemalloc
from datetime import UTC, datetime

import numpy as np

from pdbaudit.audit.running import audit_fleet
from pdbaudit.change.fixes import with_proven_fixes
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.catalogs import Catalogs, Export, Holdings, Node
from pdbaudit.model.policy import Policy
from pdbaudit.puppet.resources import Ref, Resource


def all_to_all(size: int) -> Fleet:
    now, codes = datetime.now(UTC), np.arange(size, dtype=np.int32)
    nodes = [
        Node(f"node{code:05}.example.com", "production" if code % 4 else "staging", True, now, {})
        for code in range(size)
    ]
    origin = {"file": "ssh/manifests/init.pp", "line": 2, "containers": ("ssh",)}
    exports = [
        Export("Sshkey", node.name, {}, node=code, tags=frozenset(["ssh"]), **origin)
        for code, node in enumerate(nodes)
    ]
    resources = [
        *(Resource("Sshkey", node.name, {}) for node in nodes),
        Resource("Class", "Ssh", {}),
    ]
    receivers, held = np.repeat(codes, size), np.tile(codes, size)
    others = receivers != held
    copies = Holdings(receivers[others], held[others], np.zeros(size * (size - 1), np.int32))
    declared = Holdings(codes, np.full(size, size, np.int32))
    containers = [Ref("Class", "Ssh")]
    return Fleet(
        Catalogs("benchmark", now, nodes, exports, resources, containers, copies, declared)
    )


def main() -> None:
    fleet = all_to_all(int(sys.argv[1]) if len(sys.argv) > 1 else 720)
    findings = audit_fleet(fleet, checks=["cross-environment"], prove=False).findings
    started = time.process_time()
    (fixed,) = with_proven_fixes(fleet, Policy(), findings, findings)
    seconds = time.process_time() - started
    tracemalloc.start()
    with_proven_fixes(fleet, Policy(), findings, findings)
    megabytes = tracemalloc.get_traced_memory()[1] / 1e6
    print(fixed.fix)
    print(f"{len(fleet.flows):,} flows: {seconds:.2f} s of CPU, {megabytes:.0f} MB at most")


if __name__ == "__main__":
    main()
