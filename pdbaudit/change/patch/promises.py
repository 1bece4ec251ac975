"""What real Puppet made of the patched code, held against what the fixes promised."""

from collections.abc import Hashable, Iterator, Sequence

from pdbaudit.change.patch.edits import LAST_STEP, comes_in_steps
from pdbaudit.change.remedies import Fix
from pdbaudit.common.wording import count, some
from pdbaudit.compare.fleets import FleetDifference
from pdbaudit.compare.flows import CHANGES, LOSES, AlteredCopy
from pdbaudit.model.exports import Copy, Export
from pdbaudit.model.flows import Flow, Flows

_MOST_STOPS = 5


def broken_promises(difference: FleetDifference, fixes: Sequence[Fix], step: int) -> list[str]:
    """`difference` is between the deployed code, and the code with this step and those before."""
    done = [fix for fix in fixes if step == LAST_STEP or not comes_in_steps(fix)]
    # Only deploying the steps apart avoids a failure that lasts until the exporters have run.
    is_staged = any(map(comes_in_steps, done))
    stops = [*difference.stops, *(() if is_staged else difference.pauses)]
    faults = [f"{stop.node.name} does not compile: {stop.reason}" for stop in stops[:_MOST_STOPS]]
    if len(stops) > _MOST_STOPS:
        faults.append(f"{count(len(stops), 'node')} in all would not compile")
    # A node that fails keeps its old catalog, so its flows say nothing.
    if faults:
        return faults

    leaked = Flows.joined(fix.leak.finding.rows for fix in done)
    staying = leaked.paired_by_name(difference.after.trail.where(), _name)[0]
    if staying := staying.unless(either_end=lambda node: node.name in difference.unchecked):
        faults.append(f"still leaked: {_listed(staying)}")
    may_end = Flows.joined([leaked, *(fix.lost for fix in done)])
    return [*faults, *_other_moves(difference, fixes, may_end)]


def _other_moves(
    difference: FleetDifference, fixes: Sequence[Fix], may_end: Flows
) -> Iterator[str]:
    local = [each for fix in fixes for declared in fix.made_local for each in declared.exports]
    may_end = Flows.joined([may_end, Flows.of(Flow(each, each.node) for each in local)])
    tagged: set[Hashable] = set()
    for fix in fixes:
        tagged.update(map(_name, fix.candidate.retagged if fix.candidate else ()))
    for kind, rows in difference.moves:
        unpromised = rows
        if kind == LOSES:
            unpromised = rows.paired_by_name(may_end, _name)[2]
        elif kind == CHANGES:
            retagged = rows.where(copy=_only_its_tag, export=lambda each: _name(each) in tagged)
            unpromised = rows.without(retagged)
        if unpromised:
            yield f"a node {kind} what should stay as it is: {_listed(unpromised)}"


def _only_its_tag(copy: object) -> bool:
    return isinstance(copy, AlteredCopy) and copy.altered == ["tag"]


def _name(origin: Export | Copy) -> Hashable:
    return origin.ref, origin.node.name if isinstance(origin, Export) else None


def _listed(rows: Flows) -> str:
    def shown(number: int) -> str:
        flow = rows[number : number + 1].first
        assert flow.origin and flow.receiver
        return f"{flow.origin.ref} on {flow.receiver.name}"

    return some(range(len(rows)), shown=shown)
