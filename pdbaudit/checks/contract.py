"""What a check is given, and what it declares of itself. It is named after its file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import Flag, auto

from pdbaudit.checks.findings import Occurrence
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.caveats import NotChecked, Notice
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.records import Export

Result = Occurrence | NotChecked | Notice


def lowered(fault: Occurrence, guess: str) -> Occurrence:
    """Return the fault as info if there is a guess that it is meant, and show that guess.

    A name, a word or a proportion may do this much. It may never remove a finding.
    """
    if not guess:
        return fault
    evidence = (*fault.evidence, f"this may be meant: {guess}")
    return replace(fault, severity="info", evidence=evidence, explains=frozenset())


class Data(Flag):
    """What a check reads where there is any, besides the flows."""

    NONE = 0
    NAMESAKES = auto()  # the nodes' own resources that exports collide with or depend on
    NODE_STATES = auto()
    MANIFESTS = auto()
    ALL = NAMESAKES | NODE_STATES | MANIFESTS
    FILE_TEXTS = auto()  # what the nodes' own resources write beside exports


@dataclass
class Consequences:
    """What follows from faults, and so is not reported beside them."""

    stopped: set[Node] = field(default_factory=set)
    uncollected: set[Export] = field(default_factory=set)
    with_stray_relationship: set[Export] = field(default_factory=set)
    starved: set[tuple[str, Node]] = field(default_factory=set)  # of the exports of a type

    def add(self, other: "Consequences") -> None:
        for name, found in vars(other).items():
            getattr(self, name).update(found)


@dataclass(frozen=True)
class Check:
    find: Callable[[Fleet, Policy, NextRun], Iterator[Result]]
    leak: bool = False
    reads: Data = Data.ALL
    requires_manifests: bool = False
    # Why it has nothing to test, if the policy gives it nothing.
    lacks: Callable[[Fleet, Policy], str] = lambda fleet, policy: ""
    # It sets one answer of PuppetDB against another, so a replaced catalog can fake its fault.
    compares_answers: bool = False
    # What one of its faults explains, and which rows of one are left once others are explained.
    explains: Callable[[Occurrence], Consequences] | None = None
    unexplained: Callable[[Occurrence, Consequences], Flows] | None = None
    reports_gone_exports: bool = False
    marks_routes: bool = False  # it is no leak, but a drawing marks its flows like one
    flows_should_end: bool = False  # it is no leak, but the end of its flows is no loss either
    # For `report`: the policy's fields that call what it finds intended, and whether retiring a
    # node is a fix.
    excused_by: tuple[str, ...] = ()
    fixed_by_retiring: bool = False
