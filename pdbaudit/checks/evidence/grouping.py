"""Findings that have one row for each export."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import TypeVar

from pdbaudit.fleet.families import Family
from pdbaudit.fleet.fleet import Fleet

T = TypeVar("T")


def by_family(fleet: Fleet, faults: Mapping[int, T]) -> Iterator[tuple[Family, dict[int, T]]]:
    """The faults, which are by export, sorted into the exports' families."""
    grouped: dict[int, dict[int, T]] = defaultdict(dict)
    for export in sorted(faults):
        grouped[int(fleet.family_of[export])][export] = faults[export]
    return ((fleet.families[code], members) for code, members in grouped.items())


def labelled(fleet: Fleet, export: int) -> str:
    resource = fleet.exports[export]
    return f"{resource.ref} from {fleet.nodes[resource.node].name}"
