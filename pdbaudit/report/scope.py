"""Decides whether an audit could have seen an earlier finding. Only then may it be called resolved.

With each finding the state keeps the conditions under which it was last seen: the selection, the
inputs and settings that it needed, and the blind spots that did not hide it.
"""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cache

from msgspec.structs import replace

from pdbaudit.audit.result import Audit
from pdbaudit.checks import BY_NAME
from pdbaudit.checks.contract import Data
from pdbaudit.checks.findings import Finding
from pdbaudit.checks.policy import Prerequisite
from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.not_checked import UNSEEN_QUERIES, NotChecked
from pdbaudit.fleet.selection import Selection
from pdbaudit.report.state import Conditions, RemarkName, RememberedFinding

# PuppetDB itself waits this long, by default, before it expires a silent node.
_RETIRED_AFTER = timedelta(days=7)

_PREREQUISITE_WORDING = {
    "catalog-edges": "catalog edges",
    "node-states": "node states",
    "module": "the module {} in --manifests",
    "main-manifests": "the main manifests in --manifests",
    "restrict": "[[restrict]] {}",
    "require": "[[require]] {}",
    "boundary-rule": "[[boundary]] {}",
}


def covers(wide: Selection, narrow: Selection) -> bool:
    """Return whether `wide` is sure to select all that `narrow` does."""
    for wide_values, values in zip(vars(wide).values(), vars(narrow).values(), strict=True):
        if wide_values and not (values and set(values) <= set(wide_values)):
            return False
    return True


def name_of(skipped: NotChecked) -> RemarkName:
    family = skipped.family.key if skipped.family else None
    return RemarkName(skipped.kind, skipped.subject, skipped.check, family)


class AuditScope:
    """What one audit was able to see."""

    def __init__(self, audit: Audit, now: datetime) -> None:
        self._audit, self._now, fleet = audit, now, audit.fleet
        self.certnames = set(certnames(fleet.nodes))
        self._modules = fleet.manifests.names  # "" stands for the main manifests
        self._modules_in_use = {name.partition("::")[0] for name in fleet.catalogs.code_names}
        self._skipped_by_family: dict[tuple[str, ...], list[NotChecked]] = grouped(
            audit.unchecked, lambda skipped: skipped.family.key if skipped.family else ()
        )
        self._still_empty = cache(lambda check: BY_NAME[check].still_empty(fleet))
        self._has_input = {
            "catalog-edges": fleet.catalogs.has_edges,
            "node-states": fleet.catalogs.has_node_states,
            "manifests": fleet.has_manifests,
            "compile": bool(fleet.catalogs.recordings),
            "main-manifests": "" in self._modules,
        }

    def conditions_of(self, finding: Finding, nodes: frozenset[str]) -> Conditions:
        # The finding was seen in spite of today's blind spots, so they cannot be hiding it once it
        # is gone. A blind spot of one family could, since it may spread to the faulty exports.
        harmless: dict[RemarkName, set[str]] = defaultdict(set)
        for skipped in self._blind_spots(finding.check, family=()):
            shared = nodes.intersection(skipped.nodes)
            if shared or not skipped.nodes:
                harmless[name_of(skipped)] |= shared
        return Conditions(
            selection=self._audit.selected.selection,
            premises=tuple(dict.fromkeys(self._prerequisites_of(finding))),
            despite=tuple((name, tuple(sorted(on))) for name, on in harmless.items()),
        )

    def _prerequisites_of(self, finding: Finding) -> Iterator[Prerequisite]:
        reads = BY_NAME[finding.check].reads
        if self._has_input["catalog-edges"]:
            yield Prerequisite("catalog-edges")
        if Data.NODE_STATES in reads and self._has_input["node-states"]:
            yield Prerequisite("node-states")
        is_of_a_query = any(at.via == "query" for at in finding.rows.collected_at.distinct)
        if (Data.MANIFESTS in reads or is_of_a_query) and self._has_input["manifests"]:
            yield Prerequisite("manifests")
            if self._has_input["compile"]:
                yield Prerequisite("compile")
            # Modules go by name, so that it does not matter where their folders stand.
            for module in sorted({at.module for at in finding.locations} & self._modules):
                yield Prerequisite("module", module) if module else Prerequisite("main-manifests")
        for occurrence in finding.occurrences:
            yield from occurrence.prerequisites

    def why_not_rechecked(self, known: RememberedFinding) -> str:
        """Return why this audit could have missed the finding, or "" if it could not."""
        audit = self._audit
        if known.check not in audit.checks:
            return f"{known.check} was left out"
        if not covers(audit.selected.selection, known.conditions.selection):
            return "the selection has changed"
        if known.finding_id in audit.withheld:
            return "it still holds, outside the selection or as part of another finding"
        for prerequisite in known.conditions.premises:
            if why := self._why_unmet(prerequisite):
                return why
        if why := audit.fleet.catalogs.doubt or self._why_hidden(known):
            return why
        for row in self._still_empty(known.check):
            is_same_line = str(row.collected_at.location) in known.locations
            if is_same_line and row.receiver and row.receiver.name in known.nodes:
                return f"it still gets nothing on {row.receiver.name}"
        # Nodes are also missing from a PuppetDB that was emptied, until they have run again.
        since = self._nodes_missing_since(known)
        if since and self._now - since < _RETIRED_AFTER:
            return "half or more of its nodes are missing from the source"
        return ""

    def with_missing_nodes_dated(self, known: RememberedFinding) -> RememberedFinding:
        return replace(known, nodes_missing_since=self._nodes_missing_since(known))

    def _why_unmet(self, prerequisite: Prerequisite) -> str:
        (kind, subject), policy = prerequisite, self._audit.policy
        if kind == policy.age_prerequisite.kind:
            is_longer = subject.isdecimal() and int(policy.age_prerequisite.subject) > int(subject)
            return "it was found with a shorter --stale-after" if is_longer else ""
        if self._has_input.get(kind) or prerequisite in policy.prerequisites:
            return ""
        # To delete a module that no node uses any more is a fix.
        if kind == "module" and (subject in self._modules or subject not in self._modules_in_use):
            return ""
        setting = _PREREQUISITE_WORDING.get(kind, f"--{kind} {{}}").format(subject).strip()
        return f"it was found with {setting}, which this run lacked"

    def _why_hidden(self, known: RememberedFinding) -> str:
        """Return the reason of a blind spot that has come to cover the finding, or ""."""
        harmless_on = dict(known.conditions.despite)
        for skipped in self._blind_spots(known.check, known.family):
            name = name_of(skipped)
            if not skipped.nodes and name not in harmless_on:
                return skipped.reason
            hidden = set(known.nodes).intersection(skipped.nodes) - set(harmless_on.get(name, ()))
            if hidden:
                return f"some nodes, such as {min(hidden)}, were not checked: {skipped.reason}"
        return ""

    def _nodes_missing_since(self, known: RememberedFinding) -> datetime | None:
        """Return since when the source has lacked half of the finding's nodes, if that matters."""
        missing = len(set(known.nodes) - self.certnames)
        if not BY_NAME[known.check].fixed_by_retiring and 2 * missing >= len(known.nodes) > 0:
            return known.nodes_missing_since or self._now
        return None

    def _blind_spots(self, check: str, family: tuple[str, ...]) -> Iterator[NotChecked]:
        """Yield what the check could not look at, in general or in this family."""
        for key in dict.fromkeys([(), family]):
            for skipped in self._skipped_by_family.get(key, ()):
                is_harmless = (
                    skipped.kind == UNSEEN_QUERIES and not BY_NAME[check].requires_manifests
                )
                if skipped.check in ("", check) and not is_harmless:
                    yield skipped
        if BY_NAME[check].requires_manifests:
            for notice in self._audit.fleet.notices:
                for subject in notice.subjects:
                    yield NotChecked(notice.kind, notice.text.rstrip("."), subject)
