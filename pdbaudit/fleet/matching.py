"""One collector query against all the exports of a type at once."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from pdbaudit.model.catalogs import Export
from pdbaudit.puppet.matching import AllOf, Comparison, Perhaps, Query, matches

# In this order, `and` is the minimum and `or` the maximum.
NO, MAYBE, YES = 0, 1, 2
Verdicts = NDArray[np.int8]
_MOST_DOUBTFUL = 5


def match(queries: Iterable[Query], export: Export, *, own: bool) -> int:
    answers = (
        matches(query, title=export.title, tags=export.tags, parameters=export.parameters, own=own)
        for query in queries
    )
    return int(max(answers, default=NO))


def match_own(queries: Sequence[Query], export: Export, given: Mapping[str, bool | None]) -> int:
    """Matches as the compiler does, before a define has its defaults.

    `given` tells, of stored parameters, whether the declaration gave them. None is unknown.
    """
    if all(given.values()):
        return match(queries, export, own=True)
    doubtful = [name for name, is_given in given.items() if is_given is None]
    if len(doubtful) > _MOST_DOUBTFUL:
        return MAYBE
    sure = {name: value for name, value in export.parameters.items() if given.get(name, True)}
    answers = {
        match(
            queries,
            replace(export, parameters=sure | {n: export.parameters[n] for n in names}),
            own=True,
        )
        for size in range(len(doubtful) + 1)
        for names in combinations(doubtful, size)
    }
    return answers.pop() if len(answers) == 1 else MAYBE


class Matcher:
    """Matches as PuppetDB does for a node that asks for other nodes' exports."""

    def __init__(self, exports: Sequence[Export]) -> None:
        self._exports = exports
        self._compared: dict[Comparison, Verdicts] = {}

    def any_of(self, queries: Iterable[Query]) -> Verdicts:
        result = np.full(len(self._exports), NO, np.int8)
        for query in queries:
            np.maximum(result, self._verdicts(query), out=result)
        return result

    def _verdicts(self, query: Query) -> Verdicts:
        if isinstance(query, Comparison):
            return self._comparison(query)
        if isinstance(query, Perhaps):
            return np.minimum(self._verdicts(query.query), MAYBE)
        if not isinstance(query, AllOf):
            return self.any_of(query.parts)
        result = np.full(len(self._exports), YES, np.int8)
        for part in query.parts:
            np.minimum(result, self._verdicts(part), out=result)
        return result

    def _comparison(self, query: Comparison) -> Verdicts:
        if query in self._compared:
            return self._compared[query]
        if isinstance(query.value, str) and query.field.isidentifier():
            # Per-node queries abound, so those for plain text are looked up, not kept.
            equal = query.operator == "=="
            value = query.value.lower() if query.field == "tag" else query.value
            result = np.full(len(self._exports), NO if equal else YES, np.int8)
            result[self._by_text.get((query.field, value), [])] = YES if equal else NO
            return result
        each = [match([query], export, own=False) for export in self._exports]
        return self._compared.setdefault(query, np.array(each, np.int8))

    @cached_property
    def _by_text(self) -> dict[tuple[str, str], list[int]]:
        positions = defaultdict(list)
        for position, export in enumerate(self._exports):
            for name, value in {**export.parameters, "title": export.title}.items():
                if isinstance(value, str) and name != "tag":
                    positions[name, value].append(position)
            for tag in export.tags:
                positions["tag", tag].append(position)
        return dict(positions)
