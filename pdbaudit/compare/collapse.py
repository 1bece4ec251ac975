"""Families whose flows have all but stopped. No single audit can tell: nothing in it is wrong."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from pdbaudit.audit.result import Audit
from pdbaudit.compare.state import Baseline, RememberedFinding
from pdbaudit.model.exports import FamilyKey

COLLAPSED_AT_MOST = 0.2
RECOVERED_ABOVE = 0.5
FEWEST_FLOWS = 2
# Measured from a peak, since flows drain away one agent run at a time.
MEMORY = timedelta(days=30)


@dataclass(frozen=True)
class Collapse:
    name: str
    peak: int
    flows: int
    exports: int
    since: datetime
    is_new: bool

    @property
    def message(self) -> str:
        return f"{self.name} fell from {self.peak:,} flows to {self.flows:,}"

    @property
    def advice(self) -> str:
        if self.exports:
            return "They are still exported. Look for a collector that was removed or narrowed."
        return "No active node exports them now. Look for a class or an @@ that was removed."


class FlowLevels:
    """Each family's flows, held against its baseline."""

    def __init__(
        self,
        audit: Audit,
        before: Sequence[Baseline],
        findings: Iterable[RememberedFinding],
        resolved: Sequence[RememberedFinding],
        now: datetime,
    ) -> None:
        self._now, selection = now, audit.selected.selection
        self._flows, self._exports, names = _measured(audit)
        self._unwanted: Counter[tuple[str, ...]] = Counter()
        for known in (*findings, *resolved):
            self._unwanted[known.family] += 0 if known.accepted else known.unwanted_flows
        self._fixed = {known.family for known in resolved if known.unwanted_flows}
        self.collapsed: list[Collapse] = []
        self.recovered: list[str] = []

        comparable = {each.family: each for each in before if each.selection == selection}
        self._alike: dict[tuple[str, str], list[Baseline]] = defaultdict(list)
        for key, name in names.items():
            fresh = Baseline(
                family=key, name=name, selection=selection, first_seen=now, peak=0, peak_at=now
            )
            self._alike[key[0], key[2]].append(comparable.setdefault(key, fresh))
        self.baselines = [each for each in before if each.selection != selection]
        self.baselines += (each for each in map(self._advanced, comparable.values()) if each.peak)

    def _advanced(self, old: Baseline) -> Baseline:
        flows, exports = self._flows[old.family], self._exports[old.family]
        level = replace(old, peak=flows, peak_at=self._now, collapsed_at=None)
        if old.collapsed_at:
            if flows > (old.peak - self._unwanted[old.family]) * RECOVERED_ABOVE and flows:
                self.recovered.append(f"{old.name} have {flows:,} flows again")
                return level
            if not exports and self._now - old.collapsed_at > MEMORY:
                return level
        else:
            # The end of a leak is no loss.
            meant = old.peak - self._unwanted[old.family]
            if meant < FEWEST_FLOWS or flows > meant * COLLAPSED_AT_MOST:
                dated = self._now - old.peak_at > MEMORY
                return level if flows >= old.peak or dated or old.family in self._fixed else old
            if flows + self._taken_over(old) > meant * COLLAPSED_AT_MOST:
                return level
        since, is_new = old.collapsed_at or self._now, old.collapsed_at is None
        self.collapsed.append(Collapse(old.name, old.peak, flows, exports, since, is_new))
        return replace(old, collapsed_at=since)

    def _taken_over(self, old: Baseline) -> int:
        """The flows of like families that began as this one fell: its class was renamed."""
        alike = self._alike[old.family[0], old.family[2]]
        return sum(self._flows[each.family] for each in alike if each.first_seen > old.peak_at)


def _measured(audit: Audit) -> tuple[Counter[FamilyKey], Counter[FamilyKey], dict[FamilyKey, str]]:
    """Flows, active exports and a name, by family. Two declarations in a class count as one."""
    selected = audit.selected
    flows = selected.traced.export.mapped(lambda export: export.family.key).counts()
    exports = Counter(export.family.key for export in selected.exports if export.active)
    names = {}
    for family in audit.fleet.exports.families:
        names[family.key] = family.heading + (f" for {family.target}" if family.target else "")
    return flows, exports, names
