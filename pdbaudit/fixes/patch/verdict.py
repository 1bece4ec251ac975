"""What `fix --verify` makes of the preview of a patch."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from pdbaudit.changes.fleets import FleetDifference
from pdbaudit.fixes.harm import harm_in, name_flows
from pdbaudit.fixes.patch.edits import LAST_STEP, comes_in_steps
from pdbaudit.fixes.remedies import Fix
from pdbaudit.fleet.exports import Copy, Export
from pdbaudit.fleet.flows import Flows


def objections(difference: FleetDifference, fixes: Sequence[Fix], step: int) -> list[str]:
    """Return why `preview --fail-on loss` fails the patch, or else what still leaks with it.

    The `difference` is between the deployed code, and the code with this step and those before.
    """
    if step == LAST_STEP and any(fix.tagged for fix in fixes):
        # Both steps were compiled as one change. Deployed apart, no node waits for the exporters.
        lasting = [loss for loss in difference.left_with_nothing if not loss.is_passing]
        difference = replace(difference, left_with_nothing=lasting)
    else:
        difference = replace(difference, stops=[*difference.stops, *difference.pauses])
    if harm := harm_in(difference):
        return harm

    done = [fix for fix in fixes if step == LAST_STEP or not comes_in_steps(fix)]
    leaked = Flows.joined(fix.leak.finding.rows for fix in done)
    staying = leaked.paired_by_name(difference.after.copies.where(), _name)[0]
    staying = staying.unless(either_end=lambda node: node.name in difference.unchecked_nodes)
    return [f"still leak {name_flows(staying)}"] if staying else []


def _name(origin: Export | Copy) -> Hashable:
    return origin.ref, origin.node.name if isinstance(origin, Export) else None
