"""Compiling the fleet with the proposed code, again and again, until no answer changes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pdbaudit.change.preview.answers import Answers, Withholding
from pdbaudit.change.preview.baseline import Baseline
from pdbaudit.change.preview.bystanders import moved_exports, who_may_notice
from pdbaudit.common.wording import some
from pdbaudit.fleet.fleet import Fleet, build_fleet
from pdbaudit.model.catalogs import Catalogs, Node
from pdbaudit.model.needs import Needs
from pdbaudit.sources.compiler.code import Environment
from pdbaudit.sources.compiler.pool import Compilers, Job
from pdbaudit.sources.compiler.worker import Compiled
from pdbaudit.sources.whole_catalogs import CatalogsBuilder

MOST_ROUNDS = 10
_MOST_TRIES = 4


@dataclass
class Outcome:
    before: Catalogs
    after: Catalogs
    baselines: dict[Node, Baseline]  # of the nodes that the deployed code reproduces
    first_run: Catalogs | None = None  # each node has run once, before its exporters did
    stops: dict[Node, str] = field(default_factory=dict)  # with Puppet's error
    pauses: dict[Node, str] = field(default_factory=dict)  # they fail until the exporters have run
    unchecked: dict[Node, str] = field(default_factory=dict)  # with the reason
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
                noticing = who_may_notice(self._fleet, moved, earlier, answers)
                self._begin(sorted(noticing & strangers))
            due = [n for n, last in self._latest.items() if answers.would_surprise(n.name, last)]
            if not due:
                break
            if number == MOST_ROUNDS:
                outcome.moving = sorted({str(each) for each in moved} or map(_name, due))
                break
            jobs = [Job(self._proposed[node.environment or ""], node, answers) for node in due]
            for node, compiled in zip(due, self._compilers.run(jobs), strict=True):
                self._record(node, compiled)
        self._doubt_stops(answers)
        return self._finished(answers)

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
        baselines = {node: Baseline(self._fleet, node, results[job]) for node, job in old.items()}
        self._find_unsteady_values(baselines, old)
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

    def _find_unsteady_values(self, baselines: dict[Node, Baseline], jobs: dict[Node, Job]) -> None:
        for tries in range(_MOST_TRIES):
            nodes = [node for node in baselines if baselines[node].needs_another_compile(tries)]
            again = [jobs[node]._replace(chance=tries + 1) for node in nodes]
            for node, compiled in zip(nodes, self._compilers.run(again), strict=True):
                baselines[node].learn_from(compiled)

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
                environment = self._proposed[node.environment or ""]
                doubts[Job(environment, node, Withholding(answers, behind))] = behind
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
        for node, compiled in self._latest.items():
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
