"""What a check is: a function that yields what it finds, and a few facts about that function."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, Flag, auto

from pdbaudit.checks.findings import Occurrence
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flow, Flows
from pdbaudit.fleet.not_checked import NotChecked, Notice

Results = Iterator[Occurrence | NotChecked | Notice]


@dataclass(frozen=True)
class CheckInputs:
    """What every check is given."""

    fleet: Fleet
    policy: Policy
    next_run: NextRun


def lowered(occurrence: Occurrence, guess: str) -> Occurrence:
    """Return the occurrence as info if there is a guess that it is meant, and show that guess.

    A guess from a name, a word or a proportion may do this much. It may never remove a finding.
    """
    if not guess:
        return occurrence
    evidence = (*occurrence.evidence, f"this may be meant: {guess}")
    return replace(occurrence, severity="info", evidence=evidence, explains=frozenset())


class Data(Flag):
    """The kinds of data that a check uses besides the flows, if the source has them."""

    NONE = 0
    RELATED_RESOURCES = auto()  # the nodes' own resources that exports collide with or depend on
    NODE_STATES = auto()  # which nodes are deactivated or expired
    MANIFESTS = auto()
    USUAL = RELATED_RESOURCES | NODE_STATES | MANIFESTS
    FILE_TEXTS = auto()  # what the nodes' own resources write into the files that exports write
    NETWORK_FACTS = auto()  # of the nodes that export a suspect address


class RowKind(Enum):
    """What the rows of a check's findings are."""

    OTHER = auto()
    # The next three are flows that should end, so a change that ends them loses nothing.
    LEAKS = auto()  # they reach the wrong node; `pdbaudit leaks` reports these
    FORBIDDEN = auto()  # they come from the wrong node; a graph marks these as it does leaks
    UNWANTED = auto()  # they arrive by accident, or to no effect
    MISSING = auto()  # flows that should exist, and do not
    RECEIVERS = auto()  # they are selected as flows, but shown as one row for each receiver
    GONE = auto()  # copies whose export no longer exists
    UNCOLLECTED = auto()  # exports that no node collects


@dataclass
class Consequences:
    """The effects of some findings. Other checks see them too, and do not report them again."""

    stopped: set[Node] = field(default_factory=set)  # nodes that are predicted not to compile
    failing: set[Node] = field(default_factory=set)  # nodes that --compile saw fail
    uncollected: set[Export] = field(default_factory=set)
    # Exports for which a finding names the `<| |>` that acts on them.
    with_virtual_collector: set[Export] = field(default_factory=set)
    # Each pair is a resource type, and a node that gets no export of that type.
    lacking_exports: set[tuple[str, Node]] = field(default_factory=set)
    # Each pair is the file:line of a query that cannot work, and a node that sends it.
    broken_queries: set[tuple[str, Node]] = field(default_factory=set)

    def add(self, other: "Consequences") -> None:
        for name, members in vars(other).items():
            getattr(self, name).update(members)


def consequences_of_failure(error: Occurrence) -> Consequences:
    """Return the effects of exports that stop their receivers compiling, and so never arrive."""
    return Consequences(stopped=set(error.stops_compiling), uncollected=set(error.rows.exports))


def without_stopped_receivers(occurrence: Occurrence, known: Consequences) -> Flows:
    """Return the rows, but for the receivers that another finding stops from compiling."""
    return occurrence.rows.unless(
        receiver=lambda node: node in known.stopped or node in known.failing
    )


def without_uncollected(occurrence: Occurrence, known: Consequences) -> Flows:
    """Return the rows, but for the exports that go uncollected because of another finding."""
    return occurrence.rows.unless(export=lambda export: export in known.uncollected)


@dataclass(frozen=True)
class Check:
    """All that the rest of the program knows about a check. Its name is that of its file."""

    find: Callable[[CheckInputs], Results]
    rows: RowKind = RowKind.OTHER

    # What it needs.
    reads: Data = Data.USUAL
    requires_manifests: bool = False
    # Returns why the policy gives the check nothing to test, or "" if it has something.
    lacks: Callable[[Fleet, Policy], str] = lambda fleet, policy: ""
    # It compares two answers of PuppetDB, so a catalog replaced between them can mislead it.
    compares_answers: bool = False

    # Returns the effects of one of its occurrences.
    explains: Callable[[Occurrence], Consequences] | None = None
    # Returns the rows of one of its occurrences that are not the effects of another finding.
    unexplained: Callable[[Occurrence, Consequences], Flows] | None = None

    # Another value, as from Hiera, can end its findings. Those of other checks need other code.
    cured_by_a_value: bool = False

    # Returns all the collectors and queries that get nothing, whether or not that is a fault.
    # When two audits are compared, a finding that is gone has not ended if it is among these.
    still_empty: Callable[[Fleet], Sequence[Flow]] = lambda fleet: ()

    # These two are for `report`.
    excused_by: tuple[str, ...] = ()  # the fields of Policy that can call its findings intended
    fixed_by_retiring: bool = False  # retiring a node is a proper fix for its findings

    @property
    def flows_should_end(self) -> bool:
        return self.rows in (RowKind.LEAKS, RowKind.FORBIDDEN, RowKind.UNWANTED)


@dataclass(frozen=True)
class CheckResults:
    """All that the checks yielded for one fleet, before any [[allow]] rule or selection."""

    next_run: NextRun
    occurrences: list[Occurrence]
    not_checked: list[NotChecked]
    notices: list[Notice]
