"""What a collector asks for on one node."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict, any_of
from pdbaudit.manifests.evaluation import Evaluation, Scope, agreed
from pdbaudit.manifests.model import Collector, filled
from pdbaudit.manifests.syntax import Branch, Condition, Loop
from pdbaudit.puppet.matching import Perhaps, Query
from pdbaudit.puppet.values import Value, is_array

MAX_TURNS = 1000


@dataclass(frozen=True, slots=True)
class Resolved:
    """A collector on one node.

    `runs` speaks of its conditions, not of whether the node has its container. There is one query
    for each turn of an enclosing loop, and none if it does not run. `overrides` holds what all the
    turns agree on.
    """

    collector: Collector
    runs: Verdict
    queries: tuple[Query, ...]
    overrides: Mapping[str, Value]

    def as_run(self) -> "Resolved":
        """The same where the collector is known to have run."""
        return self if self.runs is YES else replace(self, runs=YES)

    @property
    def text(self) -> str:
        """The collector with its values filled in; a gap reads `<unknown>`."""
        opener, closer = ("<<|", "|>>") if self.collector.exported else ("<|", "|>")
        written = []
        for query in self.queries:
            words = self.collector.type, opener, str(query), closer
            written.append(" ".join(filter(None, words)))
        return "; ".join(dict.fromkeys(written)) or self.collector.text


def queries_sent(reader: Collector, scope: Scope) -> Iterator[tuple[Value, Verdict]]:
    """What a call of `puppetdb_query` is given on one node, each with whether it is reached."""
    for turn, reached in _some_turns(reader, scope):
        if reached is not NO and reader.query_expression:
            yield turn.value(reader.query_expression), reached


def _some_turns(collector: Collector, scope: Scope) -> list[tuple[Evaluation, Verdict]]:
    every_turn = _turns(collector.conditions, collector.evaluation(scope), YES)
    turns = list(islice(every_turn, MAX_TURNS + 1))
    return turns if len(turns) <= MAX_TURNS else [(collector.evaluation(scope), MAYBE)]


def resolve(collector: Collector, scope: Scope) -> Resolved:
    turns = _some_turns(collector, scope)
    runs = any_of(reached for _, reached in turns)
    queries = []
    overrides: dict[str, Value] = {}
    for turn, reached in turns:
        if reached is NO:
            continue
        query = filled(collector.query_expression, turn)
        queries.append(Perhaps(query) if reached < runs else query)
        for override in collector.overrides:
            value = turn.value(override.expression)
            overrides[override.name] = agreed([overrides.get(override.name, value), value])
    return Resolved(collector, runs, tuple(queries), overrides)


def _turns(
    conditions: Sequence[Condition], evaluation: Evaluation, reached: Verdict
) -> Iterator[tuple[Evaluation, Verdict]]:
    """Each way through the conditions, with whether it gets to the collector."""
    for position, condition in enumerate(conditions):
        if isinstance(condition, Loop):
            calls = _calls(condition, evaluation)
            if calls is None or condition.body.breaks:
                reached = MAYBE
            if calls is None:
                calls = [[]]  # One turn, with unknown arguments, stands for them all.
            if not calls:
                yield evaluation, NO
            for arguments in calls:
                turn = evaluation.inside(condition.body, arguments)
                yield from _turns(conditions[position + 1 :], turn, reached)
            return
        holds = evaluation.holds(condition)
        reached = min(reached, holds)
        if holds is NO:
            break
        if holds is MAYBE and isinstance(condition, Branch):
            evaluation.assume(condition)
    yield evaluation, reached


def _calls(loop: Loop, evaluation: Evaluation) -> list[list[Value]] | None:
    """The arguments of each call of the lambda, if they are known."""
    over: Value = evaluation.value(loop.over) if loop.function in ("each", "map") else None
    if not (isinstance(over, Mapping) or is_array(over)):
        return None
    entries = over.items() if isinstance(over, Mapping) else enumerate(over)
    calls = []
    for key, value in entries:
        if len(loop.body.parameters) == 2:
            calls.append([key, value])
        else:
            calls.append([value] if is_array(over) else [[key, value]])
    return calls
