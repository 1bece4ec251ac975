"""What a collector asks for on one node."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from pdbaudit.puppet.manifests.evaluation import Evaluation, Scope, agreed
from pdbaudit.puppet.manifests.model import Collector, filled
from pdbaudit.puppet.manifests.syntax import Branch, Condition, Loop
from pdbaudit.puppet.matching import Perhaps, Query
from pdbaudit.puppet.values import Value, all_true, any_true, is_array

MAX_TURNS = 1000


@dataclass(frozen=True, slots=True)
class Resolved:
    """A collector on one node.

    `runs` speaks of its conditions, not of whether the node has its container. There is one query
    for each turn of an enclosing loop, and none if it does not run. `overrides` holds what all the
    turns agree on.
    """

    collector: Collector
    runs: bool | None
    queries: tuple[Query, ...]
    overrides: Mapping[str, Value]

    def as_run(self) -> "Resolved":
        """The same where the collector is known to have run."""
        return self if self.runs else replace(self, runs=True)

    @property
    def text(self) -> str:
        """The collector with its values filled in; a gap reads `<unknown>`."""
        opener, closer = ("<<|", "|>>") if self.collector.exported else ("<|", "|>")
        written = (
            " ".join(filter(None, (self.collector.type, opener, str(query), closer)))
            for query in self.queries
        )
        return "; ".join(dict.fromkeys(written)) or self.collector.text


def resolve(collector: Collector, scope: Scope) -> Resolved:
    conditions = collector.conditions
    turns = list(islice(_turns(conditions, collector.evaluation(scope), True), MAX_TURNS + 1))
    if len(turns) > MAX_TURNS:
        turns = [(collector.evaluation(scope), None)]
    turns = [(turn, reached) for turn, reached in turns if reached is not False]
    runs = any_true(reached for _, reached in turns)
    queries, overrides = [], []
    for turn, reached in turns:
        query = filled(collector.syntax.query, turn)
        queries.append(Perhaps(query) if runs and not reached else query)
        overrides.append({each.name: turn.value(each.expression) for each in collector.overrides})
    names = overrides[0] if overrides else ()
    common = {name: agreed(each[name] for each in overrides) for name in names}
    return Resolved(collector, runs, tuple(queries), common)


def _turns(
    conditions: Sequence[Condition], evaluation: Evaluation, reached: bool | None
) -> Iterator[tuple[Evaluation, bool | None]]:
    """Each way through the conditions, with whether it gets to the collector."""
    for position, condition in enumerate(conditions):
        if isinstance(condition, Loop):
            calls = _calls(condition, evaluation)
            if calls is None or condition.block.breaks:
                reached = None
            if calls == []:
                yield evaluation, False
            for arguments in [[]] if calls is None else calls:
                turn = evaluation.inside(condition.block, arguments)
                yield from _turns(conditions[position + 1 :], turn, reached)
            return
        holds = evaluation.holds(condition)
        reached = all_true((reached, holds))
        if holds is False:
            break
        if holds is None and isinstance(condition, Branch):
            evaluation.assume(condition)
    yield evaluation, reached


def _calls(loop: Loop, evaluation: Evaluation) -> list[list[Value]] | None:
    """The arguments of each call of the lambda, if they are known."""
    over: Value = evaluation.value(loop.over) if loop.function in ("each", "map") else None
    takes_two = len(loop.block.parameters) == 2
    if isinstance(over, Mapping):
        return [[key, value] if takes_two else [[key, value]] for key, value in over.items()]
    if is_array(over):
        return [[index, item] if takes_two else [item] for index, item in enumerate(over)]
    return None
