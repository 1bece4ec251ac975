"""What the checks find.

A check yields an Occurrence for each place in the code where it finds something wrong. The audit
gives each one an id, and the occurrences that share an id make one Finding.

Occurrences with different ids may have one cause, and are then joined in one of two ways:

- One wrong line makes several exports collide. They have a `same_mistake`, and take one id.
- A node has gone silent, and its exports come from three classes. They are shown under a new, joint
  id, but each keeps its own too: a policy that accepts one class's must not accept the others'.
"""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any, Literal

from pdbaudit.checks.policy import Prerequisite
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.flows import CollectedAt, Flows
from pdbaudit.fleet.locations import Location
from pdbaudit.puppet.resources import hide_regex_node_titles

Severity = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")
MOST_PLACES_NAMED = 10


class End(Enum):
    """One end of an occurrence's flows. It stands for all the manifest lines at that end."""

    EXPORT = auto()
    COLLECTOR = auto()  # or the puppetdb_query call


Edits = tuple[End | Location | None, ...]  # None is a line that is not known
BOTH_ENDS: Edits = (End.EXPORT, End.COLLECTOR)


@dataclass(frozen=True, kw_only=True)
class Intent:
    """Where some exports that reach the wrong nodes (a leak) are meant to go."""

    own_host: bool = False  # only to the node that exports them
    own_environment: bool = False  # only to nodes of the exporter's environment
    same_facts: tuple[str, ...] = ()  # only to nodes that share these facts with the exporter
    other_roles: bool = False  # never to these receivers, whoever exports them
    separable: bool = True  # False: one resource holds both what leaks and what is meant


@dataclass(frozen=True)
class Label:
    """The names by which the output and a policy refer to an occurrence."""

    check: str = ""
    id: str = ""  # of the finding
    suffix: str = ""  # tells the occurrence from the finding's others, as in a593d70ed438-6848
    joint_id: str = ""  # of all the occurrences with its cause, if that can span several ids
    own_id: str = ""  # what `id` was, if the audit has replaced that with `joint_id`


def hashed_id(*names: str) -> str:
    """Return an id made of names alone, which stays when lines move or nodes come and go."""
    return hashlib.sha256("\0".join(names).encode(errors="backslashreplace")).hexdigest()[:12]


@dataclass(frozen=True, eq=False, kw_only=True)
class Occurrence:
    """What a check finds wrong at one place in the code.

    Its texts must not count its rows, because a policy or a selection may remove some of them.
    """

    severity: Severity
    message: str
    fix: str  # the advice, in words
    rows: Flows  # the flows, exports or collectors that are affected
    evidence: tuple[str, ...] = ()
    values: tuple[str, ...] = ()  # evidence that quotes parameters, shown with --show-values
    inferred: bool = True  # False: it follows from the policy, or directly from the data

    # The finding's id is made of these four and the name of the check.
    family: Family | None = None
    type: str = ""  # the resource type, if there is no family
    collecting: str = ""  # the class, define or node block that collects
    subject: str = ""  # anything else that sets it apart from the check's other findings

    # These say where the code is wrong, and guide the search for a fix.
    edits: Edits = (End.EXPORT,)  # the lines that the fix would change
    related: tuple[Location, ...] = ()  # other lines that the texts mention
    parameters: tuple[str, ...] = ()  # the export's parameters that hold the wrong value
    blamed_collectors: tuple[CollectedAt, ...] = ()  # if they are wrong, and not the exports
    intent: Intent | None = None  # only a leak has one

    # These say what follows from it.
    stops: frozenset[Node] = frozenset()  # the nodes whose next run will fail
    fails_in_agent: bool = False  # those nodes compile, but their agent refuses the catalog
    explains: frozenset[Export] = frozenset()  # the exports that go uncollected because of it

    concerns: frozenset[Export] = frozenset()  # the exports it is about, if its rows name none
    same_mistake: Hashable = None  # a check's occurrences that share this take the first one's id
    joint_name: str = ""  # the occurrences of any checks with this name share a joint id
    prerequisites: tuple[Prerequisite, ...] = ()  # the settings and inputs needed to find it

    label: Label = Label()  # The audit sets this. A check never does.

    def __post_init__(self) -> None:
        # Names from catalogs are made safe to print here, so that no check has to think of it.
        object.__setattr__(self, "message", hide_regex_node_titles(self.message))
        object.__setattr__(self, "evidence", tuple(map(hide_regex_node_titles, self.evidence)))
        # In a finding's fix, a line break separates two steps.
        object.__setattr__(self, "fix", hide_regex_node_titles(self.fix).replace("\n", "\\n"))

    def labelled(self, check: str) -> "Occurrence":
        """Return the occurrence with the name of its check, and with its id."""
        family = self.family.key if self.family else (self.type, "", "")
        id_ = hashed_id(check, *family, self.collecting, self.subject)
        return replace(self, label=Label(check, id_))

    @property
    def check(self) -> str:
        return self.label.check

    @property
    def id(self) -> str:
        return self.label.id

    @property
    def own_id(self) -> str:
        return self.label.own_id or self.label.id

    @property
    def export_type(self) -> str:
        return self.family.type if self.family else self.type

    @property
    def stops_compiling(self) -> frozenset[Node]:
        """Return the nodes whose next catalog will not compile."""
        return frozenset() if self.fails_in_agent else self.stops

    @property
    def is_about_a_collector(self) -> bool:
        """Return whether the rows name only collectors or receivers, and no export or copy."""
        return bool(self.rows) and self.rows.first.origin is None

    @cached_property
    def locations(self) -> list[Location]:
        """Return the manifest lines involved, starting with the one that is most to blame."""
        blamed = [at.location for at in self.blamed_collectors]
        if not self.export_type:  # A query's wrong value may be written far from the call.
            blamed += [edit for edit in self.edits[:1] if isinstance(edit, Location)]
        exported = sorted({export.location for export in self.rows.exports})
        if self.family:
            declaration = str(self.family.location)
            exported.sort(key=lambda location: str(location) != declaration)
        collected = _known(at.location for at in self.rows.collected_at.distinct)
        return list(dict.fromkeys(_known([*blamed, *exported, *sorted(collected), *self.related])))

    @property
    def edited(self) -> list[Location]:
        """Return the manifest lines that the fix would change."""
        locations: list[Location | None] = []
        for edit in self.edits:
            if edit is End.EXPORT:
                locations += sorted({export.location for export in self.rows.exports})
            elif edit is End.COLLECTOR:
                collectors = self.blamed_collectors or self.rows.collected_at.distinct
                locations += [collected_at.location for collected_at in collectors]
            else:
                locations.append(edit)
        return _known(locations)


@dataclass(frozen=True)
class Advice:
    """What the search for fixes adds to a finding. It replaces the check's own advice."""

    text: str = ""  # empty if the search had nothing to add
    edited: tuple[Location, ...] = ()  # the lines that it would change
    remedy: Mapping[str, Any] | None = None  # the fix of a leak, as the JSON output gives it
    start_at: tuple[Location, ...] = ()  # the site's own lines and Hiera files to look at first


@dataclass(frozen=True, eq=False)
class Finding:
    """The occurrences that share an id, with the most severe one first."""

    occurrences: tuple[Occurrence, ...]
    advice: Advice = Advice()

    @property
    def main(self) -> Occurrence:
        return self.occurrences[0]

    @property
    def id(self) -> str:
        return self.main.id

    @property
    def ids(self) -> set[str]:
        """Return every id by which the finding, or a part of it, may have been shown before."""
        own_ids = {occurrence.own_id for occurrence in self.occurrences}
        return own_ids | {self.main.label.joint_id or self.id}

    @property
    def target(self) -> str:
        """Return the target of its fragments, or "" unless they all have the same one."""
        targets = {part.family.target if part.family else "" for part in self.occurrences}
        return targets.pop() if len(targets) == 1 else ""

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
        """Split the finding into one part for each severity. The first part keeps the advice."""
        worst, *others = grouped(self.occurrences, lambda occurrence: occurrence.severity).values()
        return [Finding(tuple(worst), self.advice), *(Finding(tuple(part)) for part in others)]

    @property
    def evidence(self) -> tuple[str, ...]:
        return self.all_evidence(with_values=False)

    @cached_property
    def _examples(self) -> list[Occurrence]:
        """Return the occurrences to describe. A declaration's first target stands for the rest."""
        examples = []
        first_targets: dict[tuple[str, Severity], str] = {}
        for occurrence in self.occurrences:
            target = occurrence.family.target if occurrence.family else ""
            place = _name_places([occurrence]), occurrence.severity
            if first_targets.setdefault(place, target) == target:
                examples.append(occurrence)
        return examples

    def all_evidence(self, with_values: bool) -> tuple[str, ...]:
        """Return each line of evidence once. One that holds for only some places names them."""
        by_line: dict[str, list[Occurrence]] = defaultdict(list)
        for occurrence in self._examples:
            for line in occurrence.evidence + (occurrence.values if with_values else ()):
                by_line[line].append(occurrence)
        lines = []
        for line, occurrences in by_line.items():
            places = _name_places(occurrences) if len(occurrences) < len(self._examples) else ""
            lines.append(f"at {places}: {line}" if places else line)
        return tuple(lines)

    @property
    def fix(self) -> str:
        """Return the advice. Texts that differ only in their place become one, with all places."""
        if self.advice.text:
            return hide_regex_node_titles(self.advice.text)
        by_wording: dict[tuple[str, ...], list[Occurrence]] = defaultdict(list)
        for occurrence in self._examples:
            place = _name_places([occurrence])
            around_the_place = occurrence.fix.split(place) if place else [occurrence.fix]
            by_wording[tuple(around_the_place)].append(occurrence)
        steps = [_name_places(group).join(wording) for wording, group in by_wording.items()]
        return "\n".join(steps)

    @property
    def edited(self) -> tuple[Location, ...]:
        """Return the manifest lines that the fix would change."""
        if self.advice.text:
            return self.advice.edited
        locations = []
        for occurrence in self.occurrences:
            locations += occurrence.edited
        return tuple(locations)

    @cached_property
    def rows(self) -> Flows:
        return Flows.joined(occurrence.rows for occurrence in self.occurrences)

    @property
    def stops(self) -> frozenset[Node]:
        """Return the nodes whose next run will fail, in the compiler or in the agent."""
        return frozenset().union(*(part.stops for part in self.occurrences))

    @property
    def stops_compiling(self) -> frozenset[Node]:
        """Return the nodes whose next catalog will not compile."""
        return frozenset().union(*(part.stops_compiling for part in self.occurrences))

    @property
    def nodes(self) -> set[Node]:
        """Return the exporters and receivers of the rows, and the nodes that will fail."""
        return {*self.rows.exporters, *self.rows.receivers, *self.stops}

    @property
    def locations(self) -> list[Location]:
        """Return the manifest lines involved, starting with the main one."""
        locations = []
        for occurrence in self.occurrences:
            locations += occurrence.locations
        return list(dict.fromkeys(locations))


def findings_of(occurrences: Iterable[Occurrence]) -> list[Finding]:
    """Group occurrences by id into findings, most severe first. Those without rows are dropped."""
    worst_first = sorted(occurrences, key=lambda occurrence: SEVERITIES.index(occurrence.severity))
    findings = []
    for same_id in grouped(worst_first, lambda occurrence: occurrence.id).values():
        if kept := _without_repeated_rows(same_id):
            findings.append(Finding(tuple(kept)))
    return findings


def _without_repeated_rows(occurrences: list[Occurrence]) -> list[Occurrence]:
    """Leave each row to the first occurrence that has it: two rules can be about the same flow."""
    kept: list[Occurrence] = []
    seen: set[Export] = set()
    for occurrence in occurrences:
        rows = occurrence.rows
        if not seen.isdisjoint(rows.exports):
            rows = rows.without(Flows.joined(earlier.rows for earlier in kept))
        if rows:
            seen.update(rows.exports)
            kept.append(occurrence if rows is occurrence.rows else replace(occurrence, rows=rows))
    return kept


def _known(locations: Iterable[Location | None]) -> list[Location]:
    """Return the locations whose file is known."""
    return [location for location in locations if location and location.file]


def _name_places(occurrences: Iterable[Occurrence]) -> str:
    """Return the main FILE:LINE of each occurrence, as a list in words."""
    places = []
    for occurrence in occurrences:
        if occurrence.family and not occurrence.blamed_collectors:
            places.append(occurrence.family.location)
        else:
            places += occurrence.locations[:1]
    return some(dict.fromkeys(str(place) for place in places), MOST_PLACES_NAMED)
