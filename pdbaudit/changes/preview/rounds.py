"""Compiling the fleet with the proposed code, again and again, until no answer changes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pdbaudit.changes.preview.answers import Answers, Withholding
from pdbaudit.changes.preview.baseline import Baseline, find_baselines, name_parameters
from pdbaudit.changes.preview.bystanders import moved_exports, who_may_notice
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import Catalogs, Node
from pdbaudit.fleet.fleet import Fleet, build_fleet
from pdbaudit.fleet.selection import Needs
from pdbaudit.sources.compiler.code import Environment
from pdbaudit.sources.compiler.pool import Compilers, Job
from pdbaudit.sources.compiler.worker import Answerer, Compiled
from pdbaudit.sources.whole_catalogs import CatalogsBuilder

MOST_ROUNDS = 10
_UNSTEADY = "no two compiles agree on {}, even with the same clock and seed; the rest is compared"


@dataclass
class Outcome:
    before: Catalogs
    after: Catalogs
    baselines: dict[Node, Baseline]  # of the nodes that the deployed code reproduces
    first_run: Catalogs | None = None  # each node has run once, before its exporters did
    stops: dict[Node, str] = field(default_factory=dict)  # with Puppet's error
    pauses: dict[Node, str] = field(default_factory=dict)  # they fail until the exporters have run
    unchecked: dict[Node, str] = field(default_factory=dict)  # with the reason
    # These nodes are compared, but for the values that the reason names.
    partly_checked: dict[Node, str] = field(default_factory=dict)
    denied: dict[Node, str] = field(default_factory=dict)  # what the sandbox kept from a compile
    stranded: set[str] = field(default_factory=set)  # the exports that stopped nodes ask for
    moving: list[str] = field(default_factory=list)  # the exports, if the fleet does not settle


class Rounds:
    """In a round every node sees the same fleet, as if no other had run yet."""

    def __init__(
        self,
        stored: Catalogs,
        fleet: Fleet,
        deployed: Mapping[str, Environment],
        proposed: Mapping[str, Environment],
        compilers: Compilers,
    ) -> None:
        """`fleet` is the stored one, with the deployed manifests."""
        self._stored, self._fleet, self._compilers = stored, fleet, compilers
        self._deployed, self._proposed = deployed, proposed
        self._as_today = Answers(fleet)
        self._before, self._after = (CatalogsBuilder(Needs(everything=True)) for _ in range(2))
        self._latest: dict[Node, Compiled] = {}
        self._outcome = Outcome(stored, stored, {})

    def settle(self, changed: Sequence[Node], eligible: Collection[Node]) -> Outcome:
        """`changed` nodes have new code. Other `eligible` ones are compiled if they may notice."""
        outcome, answers = self._outcome, self._as_today
        self._begin(changed)
        outcome.first_run = replace(self._after.over(self._stored), exports=self._stored.exports)
        for number in range(1, MOST_ROUNDS + 1):
            earlier, answers = answers, Answers(build_fleet(self._after.over(self._stored)))
            moved = moved_exports(earlier.fleet, answers.fleet)
            known = outcome.baselines.keys() | outcome.unchecked.keys()
            if strangers := set(eligible) - known:
                if not self._has_unseen_queries():
                    strangers &= who_may_notice(self._fleet, moved, earlier, answers)
                self._begin(sorted(strangers))
            due = [n for n, last in self._latest.items() if answers.would_surprise(n.name, last)]
            if not due:
                break
            if number == MOST_ROUNDS:
                outcome.moving = sorted({str(each) for each in moved} or map(_name, due))
                break
            jobs = [self._proposed_job(node, answers) for node in due]
            for node, compiled in zip(due, self._compilers.run(jobs), strict=True):
                self._record(node, compiled)
        self._doubt_stops(answers)
        return self._finished(answers)

    def _has_unseen_queries(self) -> bool:
        """Return whether Ruby code sends queries, so that no manifest shows who else may ask."""
        seen = {read.node for read in self._fleet.queries.runs}
        return any(last.has_queried and node not in seen for node, last in self._latest.items())

    def _begin(self, nodes: Sequence[Node]) -> None:
        """Both versions compile side by side, so that two cores need only two Rubies."""
        old, new = {}, {}
        for node in nodes:
            name = node.environment or ""
            if node.facts is None:
                self._outcome.unchecked[node] = "PuppetDB holds no facts for it"
            elif name not in self._deployed:
                self._outcome.unchecked[node] = f"--manifests lacks its environment, {name}"
            else:
                old[node] = Job(self._deployed[name], node, self._as_today)
                if name in self._proposed:
                    new[node] = Job(self._proposed[name], node, self._as_today)
        # Where the code is the same, so is the job.
        jobs = list(dict.fromkeys([*old.values(), *new.values()]))
        results = dict(zip(jobs, self._compilers.run(jobs), strict=True))
        deployed = {job: results[job] for job in old.values()}
        baselines = find_baselines(self._fleet, self._compilers, deployed)
        # The proposed code gets the facts in the order that reproduced the node.
        for node in new:
            new[node] = new[node]._replace(key_order=baselines[node].job.key_order)
        jobs = [job for job in new.values() if job not in results]
        results |= zip(jobs, self._compilers.run(jobs), strict=True)
        for node, baseline in baselines.items():
            if baseline.objection:
                self._outcome.unchecked[node] = baseline.objection
                continue
            self._outcome.baselines[node] = baseline
            catalog = baseline.steadied(baseline.compiled)
            self._before.add_catalog(catalog)
            gone = Compiled(error=f"The proposed code has no environment {node.environment}")
            first = results[new[node]] if node in new else gone
            if not first.packed:
                self._after.add_catalog(catalog)
            self._record(node, first)

    def _proposed_job(self, node: Node, answerer: Answerer) -> Job:
        key_order = self._outcome.baselines[node].job.key_order
        return Job(self._proposed[node.environment or ""], node, answerer, key_order=key_order)

    def _record(self, node: Node, compiled: Compiled) -> None:
        """A node that fails keeps its last good catalog."""
        self._latest[node] = compiled
        if compiled.packed:
            self._after.add_catalog(self._outcome.baselines[node].steadied(compiled))
        elif compiled.error:
            self._outcome.pauses.setdefault(node, compiled.error)

    def _doubt_stops(self, answers: Answers) -> None:
        """A node may fail on an old export that would be mended, had its exporter been compiled."""
        known = {node.name for node, compiled in self._latest.items() if not compiled.unknown}
        doubts = {}
        for node, compiled in self._latest.items():
            if not compiled.error:
                continue
            senders = {export.node for export in answers.offered(compiled)}
            if behind := frozenset(n.name for n in senders if self._has_new_code(n)) - known:
                doubts[self._proposed_job(node, Withholding(answers, behind))] = behind
        for job, without in zip(doubts, self._compilers.run(list(doubts)), strict=True):
            if without.error != (error := self._latest[job.node].error):
                exporters = some(sorted(doubts[job]))
                why = f"it fails on exports that were not compiled anew, of {exporters}: {error}"
                self._latest[job.node] = Compiled(unknown=why)

    def _has_new_code(self, node: Node) -> bool:
        name = node.environment or ""
        return self._proposed.get(name) != self._deployed.get(name)

    def _finished(self, answers: Answers) -> Outcome:
        outcome = self._outcome
        # A query can read any parameter. Without one, only exports and copies reach other nodes.
        has_queries = any(compiled.has_queried for compiled in self._latest.values())
        for node, compiled in self._latest.items():
            baseline = outcome.baselines[node]
            unsteady = {
                each for each in baseline.unsteady if has_queries or each[0] in baseline.shared
            }
            if unsteady and compiled.packed:
                outcome.partly_checked[node] = _UNSTEADY.format(name_parameters(unsteady))
            if denied := compiled.denied or baseline.compiled.denied:
                outcome.denied[node] = denied
            if compiled.error:
                outcome.stops[node] = compiled.error
                outcome.stranded.update(map(str, answers.offered(compiled)))
            elif compiled.unknown:
                outcome.unchecked[node] = f"with the proposed code, {compiled.unknown}"
            if not compiled.packed:
                outcome.pauses.pop(node, None)
        settled = {node.name for node, compiled in self._latest.items() if compiled.packed}
        reproduced = {node.name for node in outcome.baselines}
        outcome.before = self._before.over(self._stored, settled=reproduced)
        outcome.after = self._after.over(self._stored, settled=settled)
        return outcome


def _name(node: Node) -> str:
    return f"the catalog of {node.name}"
