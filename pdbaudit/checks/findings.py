"""Findings, each of one cause, and the faults at one place each that checks make them of."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any, Literal

from pdbaudit.checks.policy import Premise
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.location import Location
from pdbaudit.fleet.records import CollectedAt, Export, Family
from pdbaudit.puppet.names import readable

Severity = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")
MOST_PLACES_NAMED = 10


class End(Enum):
    """The lines at one end of a fault's rows, whichever rows a policy leaves it."""

    EXPORT = auto()
    COLLECTOR = auto()  # or the query that reads


Edits = tuple[End | Location | None, ...]  # None: a line that is not known
BOTH_ENDS: Edits = (End.EXPORT, End.COLLECTOR)


@dataclass(frozen=True, kw_only=True)
class Intent:
    """What the flows of a leaking family are meant to keep to. A fix is sought accordingly."""

    own_host: bool = False
    own_environment: bool = False
    same_facts: tuple[str, ...] = ()
    other_roles: bool = False  # these receivers are meant to have none of the family, ever
    separable: bool = True  # False: what leaks shares its resource with what is meant


@dataclass(frozen=True, eq=False, kw_only=True)
class Occurrence:
    """What a check finds at one place. Its texts count no rows, since a policy may narrow them."""

    severity: Severity
    message: str
    fix: str
    edits: Edits = (End.EXPORT,)  # the code that the fix would change
    rows: Flows
    family: Family | None = None
    type: str = ""  # for a fault that has no family
    collecting: str = ""  # the class, define or node block that collects
    subject: str = ""  # what else tells its finding from the check's others
    evidence: tuple[str, ...] = ()
    values: tuple[str, ...] = ()  # evidence that quotes parameter values, shown only on request
    related: tuple[Location, ...] = ()  # code that it names, besides that of its rows
    premises: tuple[Premise, ...] = ()
    intent: Intent | None = None  # of a leak
    inferred: bool = True  # False: it follows from declared intent, or from the data as it stands
    missing: bool = False  # the rows are flows that should exist, and do not
    per_receiver: bool = False  # the rows are flows, to be selected and then listed by receiver
    concerns: frozenset[Export] = frozenset()  # where the rows name no export, what it is about
    explains: frozenset[Export] = frozenset()  # what goes uncollected because of it
    stops: frozenset[Node] = frozenset()  # nodes whose next run will fail
    compiles: bool = False  # they fail only when the agent refuses the catalog
    parameters: tuple[str, ...] = ()  # the export's at fault, if not those that address it
    of_collector: tuple[CollectedAt, ...] = ()  # the collectors at fault, where the exports are not
    cause: Hashable = None  # faults of one check that share it are one finding, whatever their ids
    # The audit fills in these three.
    joins: str = ""  # the id of the finding that has its cause
    check: str = ""
    place: str = ""  # what tells it from the finding's other faults, whichever line it is on

    def __post_init__(self) -> None:
        # Here, so that no check has to think of it.
        object.__setattr__(self, "message", readable(self.message))
        # In a finding's fix a line break parts two steps, so one in a name must not stand as it is.
        object.__setattr__(self, "fix", readable(self.fix).replace("\n", "\\n"))
        object.__setattr__(self, "evidence", tuple(map(readable, self.evidence)))

    @property
    def export_type(self) -> str:
        return self.family.type if self.family else self.type

    @property
    def stops_compiling(self) -> frozenset[Node]:
        return frozenset() if self.compiles else self.stops

    @property
    def is_about_a_collector(self) -> bool:
        """Its rows then name no export."""
        return bool(self.rows) and self.rows.first.origin is None

    @cached_property
    def id(self) -> str:
        """Its finding's. It is made of names, so lines, hosts and other faults do not change it."""
        if self.joins:
            return self.joins
        family = self.family.key if self.family else (self.type, "", "")
        names = "\0".join((self.check, *family, self.collecting, self.subject))
        return hashlib.sha256(names.encode(errors="backslashreplace")).hexdigest()[:12]

    @cached_property
    def locations(self) -> list[Location]:
        """The main one first: the declaration, or else the collector."""
        exported = sorted({export.location for export in self.rows.exports})
        collected = sorted({site.location for site in self.rows.site.distinct if site.location})
        own = [each for each in exported if self.family and str(each) == str(self.family.location)]
        blamed = [site.location for site in self.of_collector if site.location]
        found = dict.fromkeys([*blamed, *own, *exported, *collected, *self.related])
        return [location for location in found if location.file]

    @property
    def edited(self) -> list[Location]:
        found: list[Location | None] = []
        for edit in self.edits:
            if edit is End.EXPORT:
                found += sorted({export.location for export in self.rows.exports})
            elif edit is End.COLLECTOR:
                found += (site.location for site in self.of_collector or self.rows.site.distinct)
            else:
                found.append(edit)
        return [location for location in found if location and location.file]


@dataclass(frozen=True, eq=False)
class Finding:
    """The faults that share an id, the gravest first."""

    faults: tuple[Occurrence, ...]
    proven_fix: str = ""
    remedy: Mapping[str, Any] | None = None  # that fix as data
    proven_edits: tuple[Location, ...] = ()  # the lines that it changes
    whole_fix: str = ""  # the advice, led by what the site owns
    start_at: tuple[Location, ...] = ()  # the site's own lines and Hiera files that lead it

    @property
    def main(self) -> Occurrence:
        return self.faults[0]

    @property
    def id(self) -> str:
        return self.main.id

    @property
    def check(self) -> str:
        return self.main.check

    @property
    def severity(self) -> Severity:
        return self.main.severity

    @property
    def message(self) -> str:
        return self.main.message

    def by_severity(self) -> list["Finding"]:
        """The gravest part has the proven fix."""
        gravest, *others = grouped(self.faults, lambda fault: fault.severity).values()
        return [replace(self, faults=tuple(gravest)), *(Finding(tuple(each)) for each in others)]

    @property
    def evidence(self) -> tuple[str, ...]:
        return self.all_evidence(with_values=False)

    def all_evidence(self, with_values: bool) -> tuple[str, ...]:
        """Where the places differ in their evidence, each line says which it is about."""
        places: dict[str, list[Occurrence]] = defaultdict(list)
        for fault in self.faults:
            for line in fault.evidence + (fault.values if with_values else ()):
                places[line].append(fault)
        lines = []
        for line, faults in places.items():
            at = "" if len(faults) >= len(self.faults) else _places(faults)
            lines.append(f"at {at}: {line}" if at else line)
        return tuple(lines)

    @property
    def fix(self) -> str:
        """Advice that differs only in its place is given once, for all the places."""
        if self.whole_fix or self.proven_fix:
            return readable(self.whole_fix or self.proven_fix)
        alike: dict[tuple[str, ...], list[Occurrence]] = defaultdict(list)
        for fault in self.faults:
            place = _places([fault])
            alike[tuple(fault.fix.split(place) if place else [fault.fix])].append(fault)
        return "\n".join(_places(faults).join(around) for around, faults in alike.items())

    @property
    def edited(self) -> tuple[Location, ...]:
        """The lines that its advice would change."""
        if self.proven_fix:
            return self.proven_edits
        return tuple(location for fault in self.faults for location in fault.edited)

    @cached_property
    def rows(self) -> Flows:
        return Flows.joined(fault.rows for fault in self.faults)

    @property
    def stops(self) -> frozenset[Node]:
        return frozenset().union(*(fault.stops for fault in self.faults))

    @property
    def stops_compiling(self) -> frozenset[Node]:
        return frozenset().union(*(fault.stops_compiling for fault in self.faults))

    @property
    def nodes(self) -> set[Node]:
        """Those at either end of its rows, and those that it stops."""
        return {*self.rows.exporters, *self.rows.receivers, *self.stops}

    @property
    def locations(self) -> list[Location]:
        """The main one, and then the related ones."""
        found: list[Location] = []
        for fault in self.faults:
            found += fault.locations
        return list(dict.fromkeys(found))


def findings_of(faults: Iterable[Occurrence]) -> list[Finding]:
    """The gravest first. Faults without rows are left out."""
    gravest_first = sorted(faults, key=lambda fault: SEVERITIES.index(fault.severity))
    findings = []
    for alike in grouped(gravest_first, lambda fault: fault.id).values():
        if kept := tuple(fault for fault in _without_repeats(alike) if fault.rows):
            findings.append(Finding(kept))
    return findings


def _without_repeats(faults: list[Occurrence]) -> Iterator[Occurrence]:
    """Two rules, or two collisions, can both be about one row."""
    seen: set[Export] = set()
    for number, fault in enumerate(faults):
        if not seen.isdisjoint(fault.rows.exports):
            earlier = Flows.joined(each.rows for each in faults[:number])
            fault = replace(fault, rows=fault.rows.without(earlier))
        seen.update(fault.rows.exports)
        yield fault


def _places(faults: Iterable[Occurrence]) -> str:
    places = []
    for fault in faults:
        if fault.family and not fault.of_collector:
            places.append(fault.family.location)
        else:
            places += fault.locations[:1]
    return some(dict.fromkeys(map(str, places)), MOST_PLACES_NAMED)
