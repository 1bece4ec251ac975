"""A change tried on a fleet from end to end."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from pdbaudit.audit.coverage import require_known_names
from pdbaudit.audit.loading import load_fleet
from pdbaudit.audit.running import Audit, audit_fleet, needs_for, reaches
from pdbaudit.change import effects, stops
from pdbaudit.change.aftermath import Aftermath
from pdbaudit.change.caveats import caveats_of
from pdbaudit.change.changes import Change, CollectorChange, MadeLocal
from pdbaudit.change.effects import Effect
from pdbaudit.change.stops import Stop
from pdbaudit.change.swap import Replaced, Swap, by_node, collecting_of
from pdbaudit.checks import CHECKS
from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.wording import did_you_mean
from pdbaudit.compare.concat_files import FileDiff, file_diffs
from pdbaudit.fleet.attribution import attach_manifests
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.codes import distinct
from pdbaudit.model.findings import Finding
from pdbaudit.model.needs import Source
from pdbaudit.model.policy import Policy
from pdbaudit.model.selection import Selection
from pdbaudit.puppet.manifests import Manifests


@dataclass(frozen=True, eq=False)
class Prediction:
    change: Change
    fleet: Fleet
    effect: Effect
    stops: list[Stop]
    swap: Swap | None = None

    @property
    def stopped(self) -> set[int]:
        return {stop.node for stop in self.stops if stop.certain}


class Shift(NamedTuple):
    """A finding that the change bears on, with how many rows it has before and after."""

    finding: Finding
    before: int
    after: int

    @property
    def verb(self) -> str:
        if not (self.before and self.after):
            return "ends" if self.before else "begins"
        return "grows" if self.after > self.before else "shrinks"


@dataclass(frozen=True, eq=False)
class Simulation:
    prediction: Prediction
    shifts: list[Shift]
    caveats: list[str]
    diffs: list[FileDiff] | None  # None: they were not asked for

    def fails(self, fail_on: str) -> bool:
        worse = (each.finding for each in self.shifts if each.after > each.before)
        stopping = bool(self.prediction.stops) and fail_on != "never"
        return stopping or any(reaches(finding.severity, fail_on) for finding in worse)


def simulate(
    source: Source,
    change: Change,
    *,
    manifests: Manifests | None = None,
    policy: Policy | None = None,
    with_diffs: bool = False,
) -> Simulation:
    policy = policy or Policy()
    fleet = load_fleet(source, change.needs(needs_for(policy, Selection(), CHECKS)), manifests)
    require_known_names(fleet, policy)
    prediction = predict(fleet, change)
    changed = changed_fleet(prediction)
    audits = (audit_fleet(each, policy=policy, prove=False) for each in (fleet, changed))
    diffs = None
    if with_diffs:
        touched = (
            node for rows in prediction.effect.rows.values() for node in distinct(rows.receiver)
        )
        diffs = file_diffs(fleet, changed, {*touched, *prediction.effect.nodes})
    caveats = [*fleet.notices, *caveats_of(fleet, prediction.effect, prediction.swap)]
    return Simulation(prediction, list(_shifts(*audits)), caveats, diffs)


def predict(fleet: Fleet, change: Change) -> Prediction:
    """What each node would gain and lose, against the catalog that it has now."""
    if isinstance(change, MadeLocal):
        effect = effects.of_made_local(fleet, change.exports(fleet))
        return Prediction(change, fleet, effect, stops.of_effect(fleet, effect))
    collecting, chosen = collecting_of(fleet), change.chosen_nodes(fleet)
    new = by_node(
        each for collector in change.new for each in collecting.runs_on(collector, chosen)
    )
    swap = Swap(Replaced(fleet, collecting, change.type, change.old), new)
    _require_something_to_try(fleet, change, swap)
    effect = effects.of_swap(swap)
    return Prediction(change, fleet, effect, stops.of_swap(swap, effect), swap)


def _require_something_to_try(fleet: Fleet, change: CollectorChange, swap: Swap) -> None:
    """A slip of the keyboard must not pass as a harmless change."""
    if not len(swap.nodes):
        container = (change.old or change.new)[0].container
        known = container.name in fleet.catalogs.code_names
        hint = "" if known else did_you_mean(container.name, fleet.catalogs.code_names)
        raise CannotAuditError(f"That collector, in {container}, would run on no node.{hint}")
    if not (change.old or fleet.of_type(change.type)):
        hint = did_you_mean(change.type, {family.type for family in fleet.families})
        raise CannotAuditError(f"No export has the type '{change.type}'.{hint}")


def changed_fleet(prediction: Prediction) -> Fleet:
    fleet, change, swap = prediction.fleet, prediction.change, prediction.swap
    aftermath = Aftermath(fleet, prediction.effect, prediction.stopped)
    if isinstance(change, MadeLocal):
        changed = Fleet(aftermath.catalogs({}, change.exports(fleet)))
        if fleet.collecting:
            attach_manifests(changed, change.manifests)
    else:
        assert swap is not None
        written = {tuple((o.name, o.text) for o in c.overrides) for c in change.old + change.new}
        overridden = swap.old.sites if len(written) > 1 else None
        changed = Fleet(aftermath.catalogs(swap.new, overridden=overridden))
        if fleet.collecting:
            only_on = dict.fromkeys(change.new, swap.new.keys())
            attach_manifests(changed, change.manifests.changed(change.old, change.new), only_on)
    aftermath.settle(changed)
    return changed


def _shifts(before: Audit, after: Audit) -> Iterator[Shift]:
    old, new = ({finding.id: finding for finding in each.findings} for each in (before, after))
    for key in {**old, **new}:
        sizes = [len(each[key].rows) if key in each else 0 for each in (old, new)]
        if key in old and key in new and old[key].severity != new[key].severity:
            yield from (Shift(old[key], sizes[0], 0), Shift(new[key], 0, sizes[1]))
        elif sizes[0] != sizes[1]:
            yield Shift(new.get(key) or old[key], *sizes)
