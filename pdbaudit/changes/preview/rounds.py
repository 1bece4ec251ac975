"""Compiles the fleet with the proposed code, round after round, until nothing changes any more.

First the nodes that the change touches compile against today's exports. Their new exports may
change what others collect or query. So each round compiles again the nodes that would get another
answer from PuppetDB. Within a round every node sees the same fleet, as if no other had run yet.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import msgspec

from pdbaudit.changes.preview.baseline import (
    ENCRYPTED,
    Baseline,
    StandIn,
    find_baselines,
    find_nodes_that_ask_by_stand_ins,
    name_parameters,
    stored_resources,
)
from pdbaudit.changes.preview.resources import NodeCompiles
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import NO
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import Catalogs, Node, Recording
from pdbaudit.fleet.classifier import Role, keeps_parameters
from pdbaudit.fleet.export_index import match
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet, build_fleet
from pdbaudit.fleet.selection import Needs
from pdbaudit.puppet.pql_syntax import Select, UnanswerableQueryError
from pdbaudit.sources.compiler.answers import Answers
from pdbaudit.sources.compiler.pool import NODES_AT_A_TIME, Compilers
from pdbaudit.sources.compiler.settings import Version
from pdbaudit.sources.compiler.source import why_not_compilable
from pdbaudit.sources.compiler.store import digest_of
from pdbaudit.sources.compiler.worker import Compiled, Job, KeyOrder
from pdbaudit.sources.whole_catalogs import CatalogsBuilder

MOST_ROUNDS = 10
_UNSTEADY = "no two compiles agree on {}, even with the same clock and seed; the rest is compared"


@dataclass
class Outcome:
    """The fleet's catalogs under the deployed and the proposed code, and what went wrong."""

    before: Catalogs
    after: Catalogs
    first_run: Catalogs  # each node with new code has run once, before its exporters did
    baselines: dict[Node, Baseline] = field(default_factory=dict)  # of the reproduced nodes
    untouched: set[Node] = field(default_factory=set)  # known from the cache to stay as they are
    stand_ins: dict[Node, list[StandIn]] = field(default_factory=dict)  # of baselines and untouched
    stops: dict[Node, str] = field(default_factory=dict)  # with Puppet's error
    pauses: dict[Node, str] = field(default_factory=dict)  # they fail until the exporters have run
    unchecked: dict[Node, str] = field(default_factory=dict)  # with the reason
    # These nodes are compared, but for the values that the reason names.
    partly_checked: dict[Node, str] = field(default_factory=dict)
    denied: dict[Node, str] = field(default_factory=dict)  # what the sandbox kept from a compile
    asked_for_by_stopped: set[str] = field(default_factory=set)  # the names of exports
    compiles: list[NodeCompiles] = field(default_factory=list)  # of the nodes that are compared
    moving: list[str] = field(default_factory=list)  # what still changes in the last round


class Rounds:
    """The compiles of one preview. `fleet` is the `stored` one, with the deployed manifests."""

    def __init__(
        self,
        stored: Catalogs,
        fleet: Fleet,
        deployed: Version,
        proposed: Version,
        compilers: Compilers,
    ) -> None:
        self._stored, self._fleet, self._compilers = stored, fleet, compilers
        self._deployed, self._proposed = deployed, proposed
        self._todays_answers = Answers(fleet)
        self._before = CatalogsBuilder(Needs(everything=True))
        self._after = CatalogsBuilder(Needs(everything=True))
        self._latest: dict[Node, Compiled] = {}  # each node's last compile of the proposed code
        self._first: dict[Node, Compiled] = {}  # and its first
        self._cached = _UntouchedNodes(fleet, compilers)
        self._untouched: dict[Node, Compiled] = {}  # one compile for both; no catalog is kept
        self._outcome = Outcome(stored, stored, stored)

    def settle(self, edited: Sequence[Node], eligible: Collection[Node]) -> Outcome:
        """Compile the `edited` nodes and any other `eligible` one, where they may be affected."""
        outcome, answers = self._outcome, self._todays_answers
        if edited:
            self._find_untouched(eligible)
        self._compile_first([node for node in edited if node not in self._untouched])
        first_run = self._with_questions(self._after.over(self._stored), self._latest)
        outcome.first_run = replace(first_run, exports=self._stored.exports)
        for number in range(1, MOST_ROUNDS + 1):
            if not outcome.baselines:
                break
            earlier, answers = answers, Answers(build_fleet(self._after.over(self._stored)))
            changed_exports = _find_changed_exports(earlier.fleet, answers.fleet)
            # A node that has not been compiled yet joins in once its answers may have changed.
            untried = set(eligible) - outcome.baselines.keys() - outcome.unchecked.keys()
            untried -= self._untouched.keys()
            if untried:
                untried &= _find_affected_nodes(self._fleet, changed_exports, earlier, answers)
            for node, compiled in list(self._untouched.items()):
                if answers.differ_from_those_of(node.name, compiled):
                    untried.add(node)
                    del self._untouched[node]
            self._compile_first(sorted(untried))

            due = []
            for node, compiled in self._latest.items():
                if answers.differ_from_those_of(node.name, compiled):
                    due.append(node)
            if not due:
                break
            if number == MOST_ROUNDS:
                catalogs = [f"the catalog of {node.name}" for node in due]
                outcome.moving = sorted({str(export) for export in changed_exports} or catalogs)
                break
            jobs = [self._proposed_job(node, answers) for node in due]
            for node, compiled in zip(due, self._compilers.run(jobs), strict=True):
                self._record(node, compiled)
        self._excuse_failures_on_old_exports(answers)
        return self._finish(answers)

    def _find_untouched(self, nodes: Collection[Node]) -> None:
        """Note the nodes that need no compile, since the cache shows that they use nothing new."""
        jobs = []
        for node in nodes:
            if not why_not_compilable(node, self._deployed):
                jobs.append(Job(self._deployed[node.environment or ""], node, self._todays_answers))
        for node, compiled, stand_ins in self._cached.find(jobs, self._proposed):
            self._untouched[node], self._outcome.stand_ins[node] = compiled, stand_ins

    def _compile_first(self, nodes: Sequence[Node]) -> None:
        """Compile nodes with both versions of the code, against today's exports."""
        jobs = []
        for node in nodes:
            if why := why_not_compilable(node, self._deployed):
                self._outcome.unchecked[node] = why
            else:
                jobs.append(Job(self._deployed[node.environment or ""], node, self._todays_answers))
        deployed = dict(zip(jobs, self._compilers.run(jobs), strict=True))
        baselines = find_baselines(self._fleet, self._compilers, deployed)

        # The proposed code gets the facts in the order that reproduced the node. Where the code is
        # the same, so is the job.
        results = {baseline.job: baseline.compiled for baseline in baselines.values()}
        new_jobs = {}
        for node, baseline in baselines.items():
            environment = self._proposed.get(node.environment or "")
            if environment and not baseline.why_not_reproduced:
                new_jobs[node] = baseline.job._replace(environment=environment)
        jobs = [job for job in new_jobs.values() if job not in results]
        results |= zip(jobs, self._compilers.run(jobs), strict=True)

        for node, baseline in baselines.items():
            if baseline.why_not_reproduced:
                self._outcome.unchecked[node] = baseline.why_not_reproduced
                continue
            self._outcome.baselines[node] = baseline
            catalog = baseline.with_stored_values(baseline.compiled)
            self._before.add_catalog(catalog)
            proposed = Compiled(error=f"The proposed code has no environment {node.environment}")
            if node in new_jobs:
                proposed = results[new_jobs[node]]
            if not proposed.packed:
                self._after.add_catalog(catalog)
            self._record(node, proposed)

    def _proposed_job(self, node: Node, answers: Answers) -> Job:
        key_order = self._outcome.baselines[node].job.key_order
        return Job(self._proposed[node.environment or ""], node, answers, key_order=key_order)

    def _record(self, node: Node, compiled: Compiled) -> None:
        """Take in a compile of the proposed code. A node that fails keeps its last good catalog."""
        if ENCRYPTED.search(compiled.whole_error):
            why = f"it fails on an eyaml value that cannot be decrypted here: {compiled.error}"
            compiled = replace(compiled, error="", unknown=why)
        self._first.setdefault(node, compiled)
        self._latest[node] = compiled
        if compiled.packed:
            self._after.add_catalog(self._outcome.baselines[node].with_stored_values(compiled))
        elif compiled.error:
            self._outcome.pauses.setdefault(node, compiled.error)

    def _excuse_failures_on_old_exports(self, answers: Answers) -> None:
        """Call a node not checked if it fails on exports whose nodes were not compiled anew.

        The new code might mend those exports. One more compile, without them, shows whether they
        are the cause.
        """
        recompiled = {node.name for node, compiled in self._latest.items() if not compiled.unknown}
        recompiled.update(node.name for node in self._untouched)
        jobs = []
        for node, compiled in self._latest.items():
            if not compiled.error:
                continue
            exporters = {export.node for export in answers.exports_asked_for(compiled)}
            edited = {exporter.name for exporter in exporters if self._has_new_code(exporter)}
            if outdated := frozenset(edited - recompiled):
                jobs.append(self._proposed_job(node, answers)._replace(withheld=outdated))
        for job, without in zip(jobs, self._compilers.run(jobs), strict=True):
            failed = self._latest[job.node]
            if without.whole_error != failed.whole_error:
                names = some(sorted(job.withheld))
                why = f"it fails on exports that were not compiled anew, of {names}: {failed.error}"
                self._latest[job.node] = Compiled(unknown=why)

    def _has_new_code(self, node: Node) -> bool:
        name = node.environment or ""
        return self._proposed.get(name) != self._deployed.get(name)

    def _finish(self, answers: Answers) -> Outcome:
        """Return the outcome, with each node's last compile in it."""
        outcome = self._outcome
        deployed = {node: baseline.compiled for node, baseline in outcome.baselines.items()}
        self._drop_nodes_that_ask_by_stand_ins(deployed)
        self._note_last_compiles(answers)
        outcome.untouched = set(self._untouched)
        untouched = {node.name for node in self._untouched}
        settled = {node.name for node, compiled in self._latest.items() if compiled.packed}
        reproduced = {node.name for node in outcome.baselines}
        before = self._before.over(self._stored, reproduced | untouched)
        after = self._after.over(self._stored, settled | untouched)
        outcome.before = self._with_questions(before, deployed)
        outcome.after = self._with_questions(after, self._latest)
        return outcome

    def _drop_nodes_that_ask_by_stand_ins(self, deployed: Mapping[Node, Compiled]) -> None:
        """Call a node not checked if it collects or queries by a value that is not the server's."""
        outcome = self._outcome
        outcome.stand_ins |= {node: each.stand_ins() for node, each in outcome.baselines.items()}
        compiles = *self._untouched.items(), *deployed.items(), *self._latest.items()
        for node, why in find_nodes_that_ask_by_stand_ins(outcome.stand_ins, compiles).items():
            outcome.unchecked[node] = why
            outcome.pauses.pop(node, None)
            if self._untouched.pop(node, None):
                continue
            baseline = outcome.baselines[node]
            self._after.add_catalog(baseline.with_stored_values(baseline.compiled))
            del self._latest[node]

    def _note_last_compiles(self, answers: Answers) -> None:
        """Note of each node whether it stops compiling, is not checked, or is to be compared."""
        outcome = self._outcome
        # A value that varies from compile to compile matters where it can reach another node: in an
        # export or a copy, or in a class or define if some node's query could return that.
        has_queries = any(each.has_queried for each in (self._untouched | self._latest).values())
        for node, compiled in self._latest.items():
            baseline = outcome.baselines[node]
            shared, unsteady = baseline.exports | baseline.copies, set()
            for ref, name in baseline.unsteady:
                if ref in shared or (has_queries and keeps_parameters(ref.type)):
                    unsteady.add((ref, name))
            if unsteady and compiled.packed:
                outcome.partly_checked[node] = _UNSTEADY.format(name_parameters(unsteady))
            # A node that is remembered may be skipped next time, and would then lose these notices.
            if not (unsteady or baseline.compiled.denied):
                self._cached.remember(baseline)
            if denied := compiled.denied or baseline.compiled.denied:
                outcome.denied[node] = denied
            if compiled.error:
                outcome.stops[node] = compiled.error
                exports = answers.exports_asked_for(compiled)
                outcome.asked_for_by_stopped.update(str(export) for export in exports)
            elif compiled.unknown:
                outcome.unchecked[node] = f"with the proposed code, {compiled.unknown}"
            if compiled.packed:
                environments = baseline.job.environment, self._proposed[node.environment or ""]
                versions = baseline.compiled, self._first[node], compiled
                outcome.compiles.append(
                    NodeCompiles(node.name, *versions, environments, baseline.is_unsteady)
                )
            else:
                outcome.pauses.pop(node, None)

    def _with_questions(self, catalogs: Catalogs, compiles: Mapping[Node, Compiled]) -> Catalogs:
        """Return the catalogs with the questions of the untouched nodes and the good compiles."""
        recordings = {}
        for node, compiled in (*self._untouched.items(), *compiles.items()):
            if compiled.packed or node not in compiles:
                recordings[node.name] = Recording(compiled.questions)
        return replace(catalogs, recordings=recordings)


class _UntouchedNodes:
    """Finds the nodes that a change cannot touch, without compiling them.

    A node is untouched if the cache has one and the same compile for both versions of the code, and
    that compile has reproduced its stored catalog. A compile that has not may have taken other
    branches of the code than the server did, so the list of files that it used proves nothing.
    """

    def __init__(self, fleet: Fleet, compilers: Compilers) -> None:
        self._fleet, self._compilers, self._store = fleet, compilers, compilers.setup.store

    def find(
        self, jobs: Sequence[Job], proposed: Version
    ) -> Iterator[tuple[Node, Compiled, list[StandIn]]]:
        """Yield the untouched nodes of the deployed code's jobs, less their compiles' catalogs."""
        if not self._store:
            return
        for start in range(0, len(jobs), NODES_AT_A_TIME):
            old_jobs = []
            for job in jobs[start : start + NODES_AT_A_TIME]:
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
        stored = stored_resources(self._fleet, node)
        return digest_of(
            compiled.key,
            {str(ref): own.parameters for ref, own in stored[Role.OWN].items()},
            {str(e.ref): (e.parameters, e.tags) for e in self._fleet.exports.of_node(node)},
            sorted(stored[Role.COPY]),
        )


def _find_changed_exports(before: Fleet, after: Fleet) -> list[Export]:
    """Return the exports of either fleet that the other lacks, or has with other values or tags."""
    changed = []
    for fleet, other_fleet in ((before, after), (after, before)):
        others = {(export.node.name, export.ref): export for export in other_fleet.exports.active}
        for export in fleet.exports.active:
            other = others.get((export.node.name, export.ref))
            if not other or (other.parameters, other.tags) != (export.parameters, export.tags):
                changed.append(export)
    return changed


def _find_affected_nodes(
    stored: Fleet, changed: Sequence[Export], before: Answers, after: Answers
) -> set[Node]:
    """Return the nodes that may collect a changed export, or whose query has another answer."""
    nodes: set[Node] = set()
    if stored.manifests.unseen_queries:
        environments = stored.manifests.environments
        nodes.update(node for node in stored.nodes if node.environment in environments)
    for exports in grouped(changed, lambda export: export.type).values():
        runs = []
        for runs_on_node in stored.collectors.that_may_collect(exports).values():
            runs += runs_on_node
        for queries, same_queries in grouped(runs, lambda run: run.queries).items():
            if any(match(queries, export) is not NO for export in exports):
                nodes.update(run.node for run in same_queries)

    # The manifests may be incomplete, so today's copies count too where no collector explains them.
    changed_families = {export.family.key for export in changed}
    for family, flows in stored.copies.by_family():
        if family.key in changed_families:
            unexplained = flows.unless(
                collected_at=lambda collected_at: collected_at.collector,
                receiver=lambda node: node.environment in stored.manifests.environments,
            )
            nodes.update(unexplained.receivers)

    for answer, query_runs in grouped(stored.queries.runs, lambda run: run.answer).items():
        if not (answer.select and _is_answered_alike(answer.select, before, after)):
            nodes.update(run.node for run in query_runs)
    return nodes


def _is_answered_alike(select: Select, before: Answers, after: Answers) -> bool:
    try:
        return after.selected(select) == before.selected(select)
    except UnanswerableQueryError:
        return False
