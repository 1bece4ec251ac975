"""The source behind --compile: it reads a fleet, compiles each node, and records its questions.

The stored catalogs stay as they are. A failed compile counts as the node's own only if another
answer of PuppetDB would have taken it further. Any other failure may be this machine's.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import Catalogs, Node, Question, Recording
from pdbaudit.fleet.fleet import Fleet, build_fleet
from pdbaudit.fleet.selection import Needs, Relationship, Source
from pdbaudit.puppet.matching import parse_search
from pdbaudit.puppet.resources import Ref
from pdbaudit.sources.compiler import code, settings
from pdbaudit.sources.compiler.answers import NO_ROWS, Answers
from pdbaudit.sources.compiler.pool import NODES_AT_A_TIME, Compilers
from pdbaudit.sources.compiler.worker import (
    Answer,
    Compiled,
    Job,
    PuppetSetup,
    as_asked,
    without_node_name,
)

# Each costs one more compile of a node that fails.
_MOST_EMPTY_ANSWERS_TRIED = 5


def prepare_environments(
    stored: Catalogs,
    deployed: Path,
    proposed: Path | None,
    names: Sequence[str],
    setup: PuppetSetup,
) -> tuple[dict[str, code.Environment], dict[str, code.Environment]]:
    """Return the environments of one or two folders by name, with their settings and sandbox."""
    on_server = _servers_code_directory(stored)
    old = code.environments_in(deployed, "--manifests", names, on_server)
    new = code.environments_in(proposed, "--proposed", names, on_server) if proposed else {}
    new = {name: replace(environment, is_proposed=True) for name, environment in new.items()}
    old, new = settings.configure(old, new, setup.settings)
    if setup.sandbox:
        old, new = setup.sandbox.confine(old, new, setup.settings.private)
    in_use = {node.environment or "" for node in stored.nodes if node.audited}
    if in_use and in_use.isdisjoint(old):
        raise CannotAuditError(
            f"No node is in the environment {some(list(old)) or 'of --manifests'}. They are "
            f"in {some(sorted(in_use))}; --as says which of those a checkout is."
        )
    return old, new


def _servers_code_directory(stored: Catalogs) -> str:
    """Return the Puppet server's code directory, going by the paths at which resources stand."""
    directories: Counter[str] = Counter()
    for resource in stored.exports or stored.resources:
        directory, separator, _ = (resource.file or "").partition("/environments/")
        if separator:
            directories[directory] += 1
    return directories.most_common(1)[0][0] if directories else code.USUAL_CODE_DIRECTORY


@dataclass(eq=False)
class CompilingSource:
    """Another source, whose catalogs gain a recording of each node's compile."""

    source: Source
    folder: Path
    names: Sequence[str]  # the environments that a checkout stands for
    compilers: Compilers

    def __post_init__(self) -> None:
        # A mistyped folder is refused before the long read.
        code.environments_in(self.folder, "--manifests", self.names)
        self._compiled: dict[Job, Compiled] = {}  # those that succeeded, less their catalogs

    def read_relationships(self, wanted: Mapping[str, Set[Ref]]) -> set[Relationship] | None:
        return self.source.read_relationships(wanted)

    def read(self, needs: Needs) -> Catalogs:
        # A query may ask for anything.
        stored = self.source.read(Needs(everything=True, programs=needs.programs))
        setup = self.compilers.setup
        environments, _ = prepare_environments(stored, self.folder, None, self.names, setup)
        answers = Answers(build_fleet(stored))
        recordings, jobs = {}, []
        for node in stored.nodes:
            if not node.audited:
                continue
            if why := why_not_compilable(node, environments):
                recordings[node.name] = Recording(why_unchecked=why, was_tried=False)
            else:
                jobs.append(Job(environments[node.environment or ""], node, answers))

        self._compiled.clear()
        for job, compiled in self._compile(jobs):
            recording = recordings[job.node.name] = self._record(job, compiled, answers)
            if recording.is_whole:
                self._compiled[job] = replace(compiled, packed=b"")
        return replace(stored, recordings=recordings)

    def compile_again(self, changed: Fleet) -> Iterator[tuple[Node, Compiled]]:
        """Compile the nodes that a changed fleet gives other answers, and yield the results."""
        answers, jobs = Answers(changed), []
        active = {node.name for node in changed.nodes if node.active}
        for job, compiled in self._compiled.items():
            if job.node.name in active and answers.differ_from_those_of(job.node.name, compiled):
                jobs.append(job._replace(answerer=answers))
        for job, compiled in self._compile(jobs):
            yield job.node, compiled

    def _compile(self, jobs: Sequence[Job]) -> Iterator[tuple[Job, Compiled]]:
        jobs = sorted(jobs, key=lambda job: job.environment.name)
        for start in range(0, len(jobs), NODES_AT_A_TIME):
            batch = jobs[start : start + NODES_AT_A_TIME]
            results = self.compilers.run(batch, more_to_come=len(jobs) - start - len(batch))
            yield from zip(batch, results, strict=True)

    def _record(self, job: Job, compiled: Compiled, answers: Answers) -> Recording:
        """Return what a compile says of its node."""
        recording = Recording(compiled.questions, why_unchecked=compiled.unknown)
        if compiled.error:
            return self._blame_failure(job, compiled, answers)
        if compiled.unknown:
            return recording
        # Without its classifier a node may compile well, and run none of its code.
        resources = compiled.catalog(job.node).resources
        lacking = {own.title for own in answers.fleet.declared.on(job.node) if own.type == "Class"}
        lacking -= {resource.title for resource in resources if resource.type == "Class"}
        if lacking:
            classes = some(sorted(name.lower() for name in lacking))
            why = f"its compile here lacks the stored catalog's classes {classes} (see --enc)"
            return replace(recording, why_unchecked=why)
        return recording

    def _blame_failure(self, job: Job, failed: Compiled, answers: Answers) -> Recording:
        """Return the recording of a failed compile, with the answer that causes it, if one does."""
        error = without_node_name(failed.error, job.node)
        blamed = Recording(failed.questions, error)

        def gets_further(other: Job) -> bool:
            [again] = self.compilers.run([other])
            if again.error and again.whole_error != failed.whole_error:
                return again.containers_begun >= failed.containers_begun
            return bool(again.packed)

        empty = []
        for question in reversed(failed.questions):
            if failed.asked.get(as_asked(question)) == NO_ROWS.digest:
                empty.append(question)
        # An error that names a type, as in `Host[db]`, is laid to an empty collector of that type.
        for question in empty:
            if (
                question.via == "collector"
                and f"{parse_search(question.asks)[0]}[" in failed.whole_error
            ):
                return replace(blamed, empty=question)
        queries = [question for question in empty if question.via == "query"]
        for question in queries[:_MOST_EMPTY_ANSWERS_TRIED]:
            if gets_further(job._replace(answerer=_WithAnyRow(answers, question))):
                return replace(blamed, empty=question)

        suspects = _suspect_exporters(job.node, failed, answers)
        if suspects and gets_further(job._replace(withheld=suspects)):
            return blamed
        # Without the certname, the nodes that fail alike are listed together.
        why = f"the compile fails here: {error.replace(job.node.name, 'the node')}"
        return Recording(failed.questions, why_unchecked=why)


def _suspect_exporters(node: Node, failed: Compiled, answers: Answers) -> frozenset[str]:
    """Return the nodes whose exports a failing node collects, and that may be the cause.

    The server has compiled the stored catalog's copies, so one counts only if the error names it.
    """
    stored = {flow.export: flow.copy for flow in answers.fleet.copies.traced.to(node)}
    suspects = set()
    for export in answers.exports_asked_for(failed):
        copy = stored.get(export)
        is_held = copy and export.parameters.items() <= copy.parameters.items()
        if export.node is not node and (not is_held or str(export.ref) in failed.whole_error):
            suspects.add(export.node.name)
    return frozenset(suspects)


class _WithAnyRow(NamedTuple):
    """Answers as the fleet does, but gives a row to one query that has none."""

    answers: Answers
    query: Question

    def answer(self, certname: str, question: bytes, withheld: frozenset[str]) -> Answer:
        if question == as_asked(self.query):
            return self.answers.any_row(self.query.asks.encode())
        return self.answers.answer(certname, question, withheld)


def why_not_compilable(node: Node, environments: Mapping[str, code.Environment]) -> str:
    """Return why a node cannot be compiled with these environments, or "" if it can."""
    if node.facts is None:
        return "PuppetDB holds no facts for it"
    if (node.environment or "") not in environments:
        return f"the code of its environment, {node.environment or ''}, was not given"
    return ""
