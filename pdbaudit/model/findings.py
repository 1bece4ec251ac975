"""What checks return: findings, and what they could not check."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pdbaudit.fleet.families import Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.flows import Flows

Severity = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")


@dataclass(frozen=True, eq=False, kw_only=True)
class Finding:
    """One cause. Its texts hold no counts of rows, which a selection or a policy may narrow."""

    severity: Severity
    message: str
    fix: str
    rows: Flows
    family: Family | None = None
    type: str = ""  # for a finding that has no family
    collecting: str = ""  # the class, define or node block that collects
    subject: str = ""  # what else tells it from the check's other findings
    evidence: tuple[str, ...] = ()
    values: tuple[str, ...] = ()  # evidence that quotes parameter values, shown only on request
    inferred: bool = True  # False: it follows from declared intent, or from the data as it stands
    separable: bool = True  # False: what leaks shares its resource with what is meant
    per_receiver: bool = False  # the rows are flows, to be selected and then listed by receiver
    concerns: tuple[int, ...] = ()  # where the rows name no export, those that it is about
    explains: tuple[int, ...] = ()  # exports that go uncollected because of it
    stops: tuple[int, ...] = ()  # nodes that will not compile
    remedy: Mapping[str, Any] | None = None  # the proven fix, as data
    check: str = ""  # the audit fills in these two
    id: str = ""

    @property
    def export_type(self) -> str:
        return self.family.type if self.family else self.type

    def name_hash(self) -> str:
        """The same whichever lines and hosts are involved."""
        family = self.family.key if self.family else (self.type, "", "")
        names = "\0".join((self.check, *family, self.collecting, self.subject))
        return hashlib.sha256(names.encode(errors="backslashreplace")).hexdigest()[:12]


@dataclass(frozen=True, kw_only=True)
class Unchecked:
    """Something that the audit could not see. With no nodes and no family, it is general."""

    reason: str
    nodes: tuple[str, ...] = ()
    family: Family | None = None
    exports: tuple[int, ...] = ()  # if it is about only these of the family
    routine: bool = False  # it follows from the command line, or passes by itself: no news
    check: str = ""  # empty: every check


Result = Finding | Unchecked


def needs_manifests() -> Unchecked:
    return Unchecked(reason="no --manifests were given", routine=True)


def by_collecting_code(fleet: Fleet, flows: Flows) -> Iterator[tuple[str, Flows]]:
    """The flows of each collecting class, define or node block."""
    if flows:
        names, by_site = fleet.collecting_code()
        for code, group in flows.grouped(by_site[flows.site]):
            yield names[code], group
