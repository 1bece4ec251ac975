"""What an audit could not check, and what is amiss in its policy or its manifests.

A report remembers these by kind and subject, so their wording is free to change.
"""

from dataclasses import dataclass

from pdbaudit.fleet.exports import Export, Family


@dataclass(frozen=True)
class NotChecked:
    """Something that the audit could not see. With no nodes and no family, it is general."""

    kind: str
    reason: str
    subject: str = ""
    nodes: tuple[str, ...] = ()
    family: Family | None = None
    exports: tuple[Export, ...] = ()  # if it is about only these of the family
    routine: bool = False  # it follows from the command line, or passes by itself: no news
    check: str = ""  # empty: every check


@dataclass(frozen=True)
class Notice:
    kind: str
    text: str
    subjects: tuple[str, ...]
