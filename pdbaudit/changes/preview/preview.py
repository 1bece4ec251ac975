"""From two versions of the code and a stored fleet, to how the fleet would differ."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pdbaudit.audit.coverage import find_incomplete_source, find_unreadable_code
from pdbaudit.audit.loading import learn_secrets, read_catalogs
from pdbaudit.audit.policy_file import require_known_names
from pdbaudit.audit.run import audit_fleet
from pdbaudit.changes.difference import UNCHECKED_NODE, FleetDifference, Stop, compare_fleets
from pdbaudit.changes.findings import FindingShift
from pdbaudit.changes.losses import Loss, left_with_nothing
from pdbaudit.changes.preview.baseline import name_parameters
from pdbaudit.changes.preview.rounds import MOST_ROUNDS, Outcome, Rounds
from pdbaudit.changes.sharing import OWN
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.catalogs import Catalogs, Node
from pdbaudit.fleet.fleet import Fleet, build_fleet
from pdbaudit.fleet.not_checked import NotChecked, require_complete
from pdbaudit.fleet.selection import Needs, Selection, Source, selected_nodes
from pdbaudit.manifests import read_manifests
from pdbaudit.sources.compiler import code, locations
from pdbaudit.sources.compiler.pool import Compilers
from pdbaudit.sources.compiler.worker import PuppetSetup

_PARTIAL = (
    "This is partial: --node or --sample leaves out {}. What they export is taken to stay as it "
    "is, and what they would receive is not shown."
)
_UNREAD_DATA = (
    "the change to {}/ in {} is not checked, since no hiera.yaml here leads into it (give "
    "--setting hiera_config=FILE, with a datadir inside --manifests)"
)
_UNREAD = "The folders lack the code of {}, so what its nodes would begin to collect is not shown."


@dataclass(frozen=True)
class Proposal:
    deployed: Path
    proposed: Path
    environments: Sequence[str] = ()  # those that two checkouts stand for
    nodes: tuple[str, ...] = ()  # compile only these; shell patterns
    sample: bool = False  # compile only one node for each set of classes


@dataclass(frozen=True)
class Compiling:
    setup: PuppetSetup
    jobs: int
    progress: Callable[[int, int], None] = lambda done, begun: None


def read_for_preview(source: Source, proposal: Proposal) -> Catalogs:
    """A mistyped folder is named before a long read."""
    code.environments_in(proposal.deployed, "--manifests", proposal.environments)
    code.environments_in(proposal.proposed, "--proposed", proposal.environments)
    stored = read_catalogs(source, Needs(everything=True))
    require_complete(find_incomplete_source(stored))
    return stored


def preview(
    stored: Catalogs, proposal: Proposal, compiling: Compiling, policy: Policy, with_diffs: bool
) -> FleetDifference:
    deployed, proposed = _both_versions(proposal, compiling.setup, _code_directory(stored))
    old_manifests = read_manifests([proposal.deployed])
    new_manifests = read_manifests([proposal.proposed], "--proposed")
    fleet = build_fleet(stored, old_manifests)
    require_known_names(fleet, policy)
    audited = [node for node in fleet.nodes if node.audited]
    in_use = {node.environment or "" for node in audited}
    if in_use.isdisjoint(deployed):
        raise CannotAuditError(
            f"No node is in the environment {some(list(deployed)) or 'of --manifests'}. They are "
            f"in {some(sorted(in_use))}; --as says which of those a checkout is."
        )
    changed = code.changed_environments(deployed, proposed)
    # Where the code is the same, one Ruby serves both versions.
    proposed |= {name: deployed[name] for name in deployed.keys() - changed}
    eligible = _eligible(fleet, audited, proposal)
    edited = [node for node in eligible if node.environment in changed]
    if not edited and len(eligible) < len(audited) and changed & in_use:
        raise CannotAuditError(
            f"--node names no node in {some(sorted(changed))}, where the code differs."
        )

    with Compilers(compiling.setup, compiling.jobs, compiling.progress) as compilers:
        outcome = Rounds(stored, fleet, deployed, proposed, compilers).settle(edited, eligible)
    learn_secrets(outcome.before)
    learn_secrets(outcome.after)
    before = audit_fleet(NextRun.of(build_fleet(outcome.before, old_manifests)), policy)
    after = audit_fleet(NextRun.of(build_fleet(outcome.after, new_manifests)), policy)
    left_out = set(audited).difference(eligible)
    frozen = {node.name for node in (*left_out, *outcome.unchecked, *outcome.stops)}
    description = _description(changed, len(outcome.baselines), compilers.done)
    difference = compare_fleets(description, before, after, with_diffs, frozen)
    losses = list(difference.left_with_nothing)
    if outcome.first_run and outcome.baselines:
        # A node whose first compile fails keeps what it has.
        waiting = frozen | {node.name for node in outcome.pauses}
        losses += _passing_losses(
            difference, build_fleet(outcome.first_run, new_manifests), waiting
        )

    caveats = [*_unsteady(outcome), *_denials(outcome), *difference.caveats]
    if changed:
        caveats += _server_notices(deployed, compiling.setup)
    not_checked = [
        *difference.not_checked,
        *_not_checked(outcome),
        *find_unreadable_code(after.fleet),
    ]
    for name in sorted(changed & in_use & proposed.keys()):
        for folder in locations.unread_data(deployed[name], proposed[name]):
            reason = _UNREAD_DATA.format(folder, name)
            not_checked.append(NotChecked("unread-data", reason, forbids_exit_0=True))
    if left_out:
        caveats.insert(0, _PARTIAL.format(f"{len(left_out):,} of {count(len(audited), 'node')}"))
    if idle := sorted((changed | proposed.keys() - deployed.keys()) - in_use):
        caveats.append(f"No node is in {some(idle)}, so its code was not compiled.")
    if changed and (unread := sorted(in_use - deployed.keys())):
        caveats.append(_UNREAD.format(some(unread)))
    return replace(
        difference,
        shifts=[each for each in difference.shifts if not _is_unfounded(each, frozen, outcome)],
        left_with_nothing=losses,
        caveats=caveats,
        not_checked=not_checked,
        stops=_stops(outcome.stops),
        pauses=_stops(outcome.pauses),
        is_partial=bool(left_out),
    )


def _passing_losses(difference: FleetDifference, first_run: Fleet, frozen: set[str]) -> list[Loss]:
    """Return the losses of nodes that run before their exporters, and recover afterwards."""
    lasting = {loss.route: loss.nodes for loss in difference.left_with_nothing}
    passing = []
    for loss in left_with_nothing(difference.before, difference.leaks, first_run, frozen):
        nodes = sorted(set(loss.nodes).difference(lasting.get(loss.route, ())))
        # A node takes its own exports from the compile itself, and never waits for them.
        if nodes and loss.route.via != OWN:
            passing.append(loss._replace(nodes=tuple(nodes), is_passing=True))
    return passing


def _both_versions(
    proposal: Proposal, setup: PuppetSetup, on_server: str
) -> tuple[dict[str, code.Environment], dict[str, code.Environment]]:
    """Return the deployed and the proposed environments, before any manifest of theirs is read."""
    names = proposal.environments
    deployed = code.environments_in(proposal.deployed, "--manifests", names, on_server)
    proposed = code.environments_in(proposal.proposed, "--proposed", names, on_server)
    deployed, proposed = locations.configure(deployed, proposed, setup.settings)
    if setup.sandbox:
        return setup.sandbox.confine(deployed, proposed, setup.settings.private)
    return deployed, proposed


def _code_directory(stored: Catalogs) -> str:
    """The server's, going by where it says that the exports are declared."""
    files = (export.file or "" for export in stored.exports)
    found = Counter(
        file.partition("/environments/")[0] for file in files if "/environments/" in file
    )
    return max(found, key=found.__getitem__, default=code.USUAL_CODE_DIRECTORY)


def _eligible(fleet: Fleet, audited: Sequence[Node], proposal: Proposal) -> list[Node]:
    named = selected_nodes(fleet.nodes, Selection(nodes=proposal.nodes))
    nodes = [node for node in audited if node in named]
    if not proposal.sample:
        return nodes
    classes = fleet.declared.by_node(["Class"])
    samples: dict[object, Node] = {}
    for node in nodes:
        kind = node.environment, frozenset(each.title for each in classes[node])
        samples.setdefault(kind, node)
    return list(samples.values())


def _description(changed: Collection[str], nodes: int, compiles: int) -> str:
    if not changed:
        return "The deployed and the proposed code are the same."
    work = f"{count(nodes, 'node')} in {count(compiles, 'compile')}"
    return f"The proposed code of {some(sorted(changed))}, tried on {work}."


def _is_unfounded(shift: FindingShift, frozen: set[str], outcome: Outcome) -> bool:
    """A node that keeps its old catalog has old copies and lacks new ones, which is no news."""
    rows = shift.finding.rows
    if stopping := {node.name for node in shift.finding.stops} & frozen:
        # Old exports need not suit new code, where neither end was compiled with it.
        unknown = frozen - {node.name for node in outcome.stops}
        exporters = {export.node.name for export in rows.exports}
        return bool(exporters) and unknown >= stopping | exporters
    if rows.receivers:
        return frozen.issuperset(node.name for node in rows.receivers)
    return bool(rows.exports) and outcome.stranded.issuperset(map(str, rows.exports))


def _stops(errors: dict[Node, str]) -> list[Stop]:
    return [
        Stop(node, None, errors[node].removesuffix(f" on node {node.name}"))
        for node in sorted(errors)
    ]


def _unsteady(outcome: Outcome) -> list[str]:
    """Return the notice of values that cannot be compared, on nodes that share none of them."""
    unsteady = set()
    for node, baseline in outcome.baselines.items():
        if node not in outcome.partly_checked:
            unsteady |= baseline.unsteady
    if not unsteady:
        return []
    named = name_parameters(unsteady)
    return [f"Not checked, since no two compiles agree on them, and in no flow: {named}."]


def _denials(outcome: Outcome) -> list[str]:
    notices = []
    for denied, nodes in grouped(sorted(outcome.denied), outcome.denied.__getitem__).items():
        names = some([node.name for node in nodes])
        notices.append(f"The compile of {names} went on, though {denied}. The server's may differ.")
    return notices


def _server_notices(deployed: locations.Version, setup: PuppetSetup) -> list[str]:
    notices = locations.describe_what_was_taken(deployed, setup.settings)
    if setup.settings.classifier and not setup.enc:
        notices.append("puppet.conf names a classifier, which was not run. Give it with --enc.")
    return notices


def _not_checked(outcome: Outcome) -> list[NotChecked]:
    """Return one item for each node that could not be checked, and what forbids exit code 0."""
    reasons = outcome.partly_checked | outcome.unchecked
    items = [NotChecked(UNCHECKED_NODE, reasons[n], nodes=(n.name,)) for n in sorted(reasons)]
    if names := sorted(node.name for node in reasons):
        reason = f"{count(len(names), 'node')} could not be checked ({some(names)})"
        items.append(NotChecked("unchecked-nodes", reason, forbids_exit_0=True))
    if outcome.moving:
        reason = f"after {MOST_ROUNDS} rounds these keep moving: {some(outcome.moving, 5)}"
        items.append(NotChecked("still-moving", reason, forbids_exit_0=True))
    return items
