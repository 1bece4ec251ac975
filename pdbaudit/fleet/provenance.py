"""Which export a copy came from. PuppetDB does not record it, and the hashes often differ."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from pdbaudit.model.catalogs import Export, Node
from pdbaudit.model.codes import NONE
from pdbaudit.puppet.resources import RELATIONSHIPS, Ref, Resource, strings

_MOST_TWINS = 100
_REDACTION_ID = re.compile(r"(?<=\[value redacted\]):\d+")


@dataclass(frozen=True)
class Site:
    """Where a copy was collected: the container, and with manifests the collector in it."""

    container: Ref | None
    collector_at: str = ""
    collector: str = ""

    @property
    def code_name(self) -> str:
        return self.container.code_name if self.container else ""


class SelfCollection(StrEnum):
    NO = "no"
    PRESUMED = "presumed"
    CERTAIN = "certain"


def trace(
    copies: Iterable[tuple[int, Resource]], exports: Sequence[Export], nodes: Sequence[Node]
) -> dict[int, list[int]]:
    """For each copy, the exports that it may come from: one, none, or several alike."""
    by_ref: dict[Ref, list[int]] = defaultdict(list)
    for position, export in enumerate(exports):
        by_ref[export.ref].append(position)
    traced = {}
    for code, copy in copies:
        candidates = by_ref.get(copy.ref, [])
        if len(candidates) > 1:
            fits = [(_fit(exports[e], copy), nodes[exports[e].node].active) for e in candidates]
            best = max(fits)
            candidates = [e for e, fit in zip(candidates, fits, strict=True) if fit == best]
        traced[code] = candidates
    return traced


def earlier_twin(
    tied: Sequence[int], exports: Sequence[Export], nodes: Sequence[Node], receiver: int
) -> int:
    """Of exports that no collector could tell apart, the only one that the receiver has seen.

    Had the others been there when it compiled, it would have taken them too, and failed.
    """
    if not 1 < len(tied) <= _MOST_TWINS or len({exports[each].containers for each in tied}) > 1:
        return NONE
    tags = {exports[each].tags - {nodes[exports[each].node].name} for each in tied}
    then = nodes[receiver].compiled
    seen = [e for e in tied if then and (time := nodes[exports[e].node].compiled) and time < then]
    return seen[0] if len(seen) == len(tags) == 1 else NONE


def _fit(export: Export, copy: Resource) -> tuple[int, int]:
    """A receiver adds parameters freely but seldom changes one: fewest changed, then most kept."""
    kept = sum(
        same_value(name, value, copy.parameters.get(name))
        for name, value in export.parameters.items()
    )
    return kept - len(export.parameters), kept


def same_value(name: str, exported: Any, copied: Any) -> bool:
    if exported == copied:
        return True
    if name in (*RELATIONSHIPS, "tag", "alias"):
        # Chaining arrows and overrides append to these.
        return set(strings(exported)) <= set(strings(copied))
    return _comparable(exported) == _comparable(copied)


def _comparable(value: Any) -> str:
    # The receiver unwraps a list of one, and a redaction's number differs between compiles.
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return _REDACTION_ID.sub("", json.dumps(value, sort_keys=True))
