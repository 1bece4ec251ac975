"""Runs the checks while a server is still verifying the containers that it inferred.

Without manifests, neither the trail nor a check depends on whether a container is proven. So the
results stand unless the server corrects something, and then the checks run again.
"""

import gc
from collections.abc import Callable
from dataclasses import replace

from pdbaudit.audit.checking import Results
from pdbaudit.audit.loading import read_catalogs
from pdbaudit.fleet.catalogs import Catalogs, Holdings
from pdbaudit.fleet.fleet import Fleet, build_fleet
from pdbaudit.fleet.needs import Needs, Source


def read_and_check(source: Source, needs: Needs, check: Callable[[Fleet], Results]) -> Results:
    early: dict[Holdings, Results] = {}

    def discard_early() -> None:
        if early:
            early.clear()
            # A fleet refers to itself, and would stay in memory beside the next.
            gc.collect()

    def check_early(supposed: Catalogs) -> None:
        discard_early()
        early[supposed.copies] = check(build_fleet(supposed))

    catalogs = read_catalogs(source, replace(needs, meanwhile=check_early))
    if results := early.get(catalogs.copies):
        return _with_marks_of(catalogs, results)
    discard_early()
    fleet = build_fleet(catalogs)
    # Its arrays grow with the copies, and the checks do not need them.
    del catalogs
    return check(fleet)


def _with_marks_of(verified: Catalogs, results: Results) -> Results:
    supposed = results.next_run.fleet
    marked = replace(
        supposed.catalogs,
        inferred=verified.inferred,
        edge_source=verified.edge_source,
        unsettled=verified.unsettled,
    )
    next_run = replace(results.next_run, fleet=replace(supposed, catalogs=marked))
    return replace(results, next_run=next_run)
