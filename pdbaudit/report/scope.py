"""Whether an audit could have seen a finding. If it could not, its absence proves nothing."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta

from msgspec.structs import replace

from pdbaudit.audit.result import Audit
from pdbaudit.checks import BY_NAME
from pdbaudit.checks.contract import Data
from pdbaudit.checks.findings import Finding
from pdbaudit.checks.policy import Prerequisite
from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.not_checked import NotChecked
from pdbaudit.fleet.selection import Selection
from pdbaudit.report.state import CaveatName, Conditions, RememberedFinding

# PuppetDB itself waits this long, by default, before it expires a silent node.
RETIRED_AFTER = timedelta(days=7)

_EDGES, _NODE_STATES, _MANIFESTS = map(Prerequisite, ("catalog-edges", "node-states", "manifests"))
_WORDING = {
    "catalog-edges": "catalog edges",
    "node-states": "node states",
    "module": "the module {} in --manifests",
    "main-manifests": "the main manifests in --manifests",
    "restrict": "[[restrict]] {}",
    "require": "[[require]] {}",
    "boundary-rule": "[[boundary]] {}",
}


def covers(now: Selection, then: Selection) -> bool:
    """Whether `now` is sure to select all that `then` did."""
    pairs = zip(vars(now).values(), vars(then).values(), strict=True)
    return all(not wide or (narrow and set(narrow) <= set(wide)) for wide, narrow in pairs)


def name_of(gap: NotChecked) -> CaveatName:
    return CaveatName(gap.kind, gap.subject, gap.check, gap.family.key if gap.family else None)


class AuditScope:
    """What one audit was able to see."""

    def __init__(self, audit: Audit, now: datetime) -> None:
        self._now = now
        self._audit, fleet = audit, audit.fleet
        self.certnames = set(certnames(fleet.nodes))
        self._modules = fleet.manifests.names
        self._modules_in_use = {name.partition("::")[0] for name in fleet.catalogs.code_names}
        self._gaps: dict[tuple[str, ...], list[NotChecked]] = grouped(
            audit.unchecked, lambda gap: gap.family.key if gap.family else ()
        )
        held = {
            _EDGES: fleet.catalogs.has_edges,
            _NODE_STATES: fleet.catalogs.has_node_states,
            _MANIFESTS: fleet.has_manifests,
            Prerequisite("main-manifests"): "" in self._modules,
        }
        self._premises = audit.policy.prerequisites.union(filter(held.get, held))

    def conditions_of(self, finding: Finding, nodes: frozenset[str]) -> Conditions:
        despite: dict[CaveatName, set[str]] = defaultdict(set)
        for gap in self._gaps_of(finding.check, ()):
            shared = nodes.intersection(gap.nodes)
            # The same words about a family may come to cover the very part that is at fault.
            if not gap.family and (shared or not gap.nodes):
                despite[name_of(gap)] |= shared
        return Conditions(
            selection=self._audit.selected.selection,
            premises=tuple(dict.fromkeys(self._premises_of(finding))),
            despite=tuple((name, tuple(sorted(on))) for name, on in despite.items()),
        )

    def _premises_of(self, finding: Finding) -> Iterator[Prerequisite]:
        reads, data = BY_NAME[finding.check].reads, [_EDGES]
        if Data.NODE_STATES in reads:
            data.append(_NODE_STATES)
        if Data.MANIFESTS in reads:
            data.append(_MANIFESTS)
        yield from filter(self._premises.__contains__, data)
        if Data.MANIFESTS in reads:
            # By name, so that it does not matter where the folders stand.
            for module in sorted({each.module for each in finding.locations} & self._modules):
                yield Prerequisite("module", module) if module else Prerequisite("main-manifests")
        for fault in finding.occurrences:
            yield from fault.prerequisites

    def why_unseen(self, known: RememberedFinding) -> str:
        """Why the finding may still hold although the audit does not list it, or nothing."""
        audit = self._audit
        if known.check not in audit.checks:
            return f"{known.check} was left out"
        if not covers(audit.selected.selection, known.conditions.selection):
            return "the selection has changed"
        if known.finding_id in audit.withheld:
            return "it still holds, outside the selection or as part of another finding"
        for premise in known.conditions.premises:
            if why := self._why_lacking(premise):
                return why
        return audit.fleet.catalogs.doubt or self._blind_spot(known) or self._missing_nodes(known)

    def with_missing_nodes_dated(self, known: RememberedFinding) -> RememberedFinding:
        return replace(known, nodes_missing_since=self._nodes_missing_since(known))

    def _why_lacking(self, premise: Prerequisite) -> str:
        kind, subject = premise
        if kind == self._audit.policy.age_prerequisite.kind:
            limit = int(self._audit.policy.age_prerequisite.subject)
            is_longer = subject.isdecimal() and limit > int(subject)
            return "it was found with a shorter --stale-after" if is_longer else ""
        # Deleting a module that no node uses any more is a fix, and no loss of sight.
        has_module = subject in self._modules or subject not in self._modules_in_use
        if premise in self._premises or (kind == "module" and has_module):
            return ""
        setting = _WORDING.get(kind, f"--{kind} {{}}").format(subject).strip()
        return f"it was found with {setting}, which this run lacked"

    def _blind_spot(self, known: RememberedFinding) -> str:
        despite = dict(known.conditions.despite)
        for gap in self._gaps_of(known.check, known.family):
            harmless = despite.get(name_of(gap))
            if not gap.nodes and harmless is None:
                return gap.reason
            if hidden := set(known.nodes).intersection(gap.nodes).difference(harmless or ()):
                return f"some nodes, such as {min(hidden)}, were not checked: {gap.reason}"
        return ""

    def _missing_nodes(self, known: RememberedFinding) -> str:
        """A PuppetDB that is being refilled has forgotten the nodes, not seen them fixed."""
        since = self._nodes_missing_since(known)
        if since and self._now - since < RETIRED_AFTER:
            return "half or more of its nodes are missing from the source"
        return ""

    def _nodes_missing_since(self, known: RememberedFinding) -> datetime | None:
        missing = len(set(known.nodes) - self.certnames)
        if not BY_NAME[known.check].fixed_by_retiring and 2 * missing >= len(known.nodes) > 0:
            return known.nodes_missing_since or self._now
        return None

    def _gaps_of(self, check: str, family: tuple[str, ...]) -> Iterator[NotChecked]:
        """The general ones, and those about the family."""
        for key in dict.fromkeys([(), family]):
            yield from (gap for gap in self._gaps.get(key, ()) if gap.check in ("", check))
        if BY_NAME[check].requires_manifests:
            for notice in self._audit.fleet.notices:
                for subject in notice.subjects:
                    yield NotChecked(notice.kind, notice.text.rstrip("."), subject)
