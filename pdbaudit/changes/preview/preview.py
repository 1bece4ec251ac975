"""The command `preview`: what would proposed Puppet code do to the stored fleet?

It finds the environments whose code differs, has `Rounds` compile their nodes with both versions,
and compares the two fleets that result. A node that was left out, could not be checked or would
stop compiling is "frozen": it keeps its catalog, and nothing about it is blamed on the change.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, product
from pathlib import Path

from pdbaudit.audit.coverage import find_unreadable_code
from pdbaudit.audit.loading import learn_secrets, read_catalogs
from pdbaudit.audit.policy_file import require_known_names
from pdbaudit.audit.result import Audit
from pdbaudit.audit.run import audit_fleet
from pdbaudit.changes.difference import UNCHECKED_NODE, FleetDifference, Stop, Work, compare_fleets
from pdbaudit.changes.findings import FindingShift
from pdbaudit.changes.losses import Loss, SharingDifference
from pdbaudit.changes.preview.baseline import find_stored_secrets, name_parameters
from pdbaudit.changes.preview.resources import Detail, compare_catalogs
from pdbaudit.changes.preview.rounds import MOST_ROUNDS, Outcome, Rounds
from pdbaudit.changes.sharing import OWN
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.grouping import grouped
from pdbaudit.common.masking import masker
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.catalogs import Catalogs, Node
from pdbaudit.fleet.fleet import Fleet, build_fleet
from pdbaudit.fleet.not_checked import NotChecked, find_incomplete_source, require_complete
from pdbaudit.fleet.selection import Needs, Selection, Source, selected_nodes
from pdbaudit.manifests import read_manifests
from pdbaudit.sources.compiler import code, settings
from pdbaudit.sources.compiler.pool import Compilers
from pdbaudit.sources.compiler.source import prepare_environments
from pdbaudit.sources.compiler.worker import PuppetSetup, without_node_name

SAME_CODE = "The deployed and the proposed code are the same."
_PARTIAL = (
    "This is partial: --node or --sample leaves out {}. What they export is taken to stay as it "
    "is, and what they would receive is not shown."
)
_UNREAD_DATA = (
    "the change to {}/ in {} is not checked, since no hiera.yaml here leads into it (give "
    "--setting hiera_config=FILE, with a datadir inside --manifests)"
)
_OTHER_VALUES = (
    "Some values here are not the server's, as where its secrets are missing. Only an edit to "
    "them counts as a change: {}."
)
_UNREAD = (
    "The code of {} was not given, so what its nodes would begin to collect is not shown. Name it "
    "with --as too if it gets this same code, or else give --manifests and --proposed a code "
    "directory each."
)
_FACTS = "The code of facts changes ({}), but the compiles use the stored facts."
_FOLDERS_OF_FACTS = "lib/facter", "facts.d"  # in a module
_NO_SOURCE = "The source of {} is not in the proposed code, so the agent would fail on it on {}."
_NOT_COMPILED = {
    "untouched": "whose last compile used nothing that changes",
    "same_code": "in other environments, with no collector or query that is affected",
    "left_out": "left out by --node or --sample",
    "not_checked": "that could not be checked",
}


@dataclass(frozen=True)
class Proposal:
    """The two folders of code, and the nodes on which to try them."""

    deployed: Path
    proposed: Path
    environments: Sequence[str] = ()  # those that two checkouts stand for
    nodes: tuple[str, ...] = ()  # compile only these; shell patterns
    sample: bool = False  # compile only one node for each set of classes
    all_nodes: bool = False  # compile those whose code is the same, too


@dataclass(frozen=True)
class _Environments:
    """The deployed and the proposed environments by name, and the names of some of them."""

    deployed: dict[str, code.Environment]
    proposed: dict[str, code.Environment]
    changed: set[str]
    in_use: set[str]  # by some audited node


def read_for_preview(source: Source, proposal: Proposal) -> Catalogs:
    """Read the whole stored fleet. A mistyped folder is refused first, since the read is long."""
    code.environments_in(proposal.deployed, "--manifests", proposal.environments)
    code.environments_in(proposal.proposed, "--proposed", proposal.environments)
    stored = read_catalogs(source, Needs(everything=True))
    require_complete(find_incomplete_source(stored))
    return stored


def preview(
    stored: Catalogs, proposal: Proposal, compilers: Compilers, policy: Policy, detail: Detail
) -> FleetDifference:
    """Compile the fleet with both versions of the code, and return how the results differ."""
    environments = _find_environments(stored, proposal, compilers.setup)
    old_manifests = read_manifests([proposal.deployed])
    new_manifests = read_manifests([proposal.proposed], "--proposed")
    fleet = build_fleet(stored, old_manifests)
    require_known_names(fleet, policy)
    audited = [node for node in fleet.nodes if node.audited]
    eligible = _find_eligible_nodes(fleet, audited, proposal)
    left_out = set(audited).difference(eligible)
    edited = [node for node in eligible if node.environment in environments.changed]
    if proposal.all_nodes:
        edited = [node for node in eligible if node.environment in environments.deployed]
    if not edited and left_out and environments.changed & environments.in_use:
        raise CannotAuditError(
            f"--node names no node in {some(sorted(environments.changed))}, where the code differs."
        )

    with compilers:
        rounds = Rounds(stored, fleet, environments.deployed, environments.proposed, compilers)
        outcome = rounds.settle(edited, eligible)
    learn_secrets(outcome.before)
    learn_secrets(outcome.after)
    masker().learn(find_stored_secrets(chain(*outcome.stand_ins.values())))

    before = audit_fleet(NextRun.of(build_fleet(outcome.before, old_manifests)), policy)
    after = audit_fleet(NextRun.of(build_fleet(outcome.after, new_manifests)), policy)
    frozen = {node.name for node in (*left_out, *outcome.unchecked, *outcome.stops)}
    work = _count_work(audited, left_out, outcome, compilers)
    description = _describe(environments.changed, work)
    difference = compare_fleets(description, before, after, detail.diffs, frozen)
    losses = list(difference.left_with_nothing)
    if outcome.baselines:
        # A node whose first compile fails keeps what it has.
        waiting = frozen | {node.name for node in outcome.pauses}
        first_run = build_fleet(outcome.first_run, new_manifests)
        losses += _find_passing_losses(difference, first_run, waiting)

    resources = compare_catalogs(outcome.compiles, difference, detail)
    caveats = [_NO_SOURCE.format(ref, some(on)) for ref, on in resources.without_source.items()]
    caveats += [*_compile_notices(outcome), *difference.caveats]
    caveats += _environment_notices(environments, compilers.setup)
    if left_out:
        caveats.insert(0, _PARTIAL.format(f"{len(left_out):,} of {count(len(audited), 'node')}"))
    not_checked = [*_find_newly_unchecked(before, after), *_find_unchecked_nodes(outcome)]
    not_checked += [*find_unreadable_code(after.fleet), *_find_unread_data(environments)]
    not_checked += [item for item in difference.not_checked if item.forbids_exit_0]
    return replace(
        difference,
        shifts=[s for s in difference.shifts if not _is_due_to_old_catalogs(s, frozen, outcome)],
        left_with_nothing=losses,
        caveats=caveats,
        not_checked=not_checked,
        stops=_as_stops(outcome.stops),
        pauses=_as_stops(outcome.pauses),
        work=work,
        is_partial=bool(left_out),
        resources=resources,
    )


def _find_environments(stored: Catalogs, proposal: Proposal, setup: PuppetSetup) -> _Environments:
    """Find both versions' environments and check them, before any of their manifests is read."""
    folders = proposal.deployed, proposal.proposed
    deployed, proposed = prepare_environments(stored, *folders, proposal.environments, setup)
    in_use = {node.environment or "" for node in stored.nodes if node.audited}
    changed = code.changed_environments(deployed, proposed)
    # Where the code is the same, one Ruby serves both versions.
    proposed |= {name: deployed[name] for name in deployed.keys() - changed}
    return _Environments(deployed, proposed, changed, in_use)


def _find_eligible_nodes(fleet: Fleet, audited: Sequence[Node], proposal: Proposal) -> list[Node]:
    """Return the nodes that --node and --sample allow to be compiled."""
    named = selected_nodes(fleet.nodes, Selection(nodes=proposal.nodes))
    nodes = [node for node in audited if node in named]
    if not proposal.sample:
        return nodes
    classes = fleet.declared.by_node(["Class"])
    samples: dict[object, Node] = {}
    for node in nodes:
        class_names = frozenset(resource.title for resource in classes[node])
        samples.setdefault((node.environment, class_names), node)
    return list(samples.values())


def _count_work(
    audited: Sequence[Node], left_out: set[Node], outcome: Outcome, compilers: Compilers
) -> Work:
    """Return on how many nodes the code was tried, and on how many it was not, for each reason."""
    # Puppet need not have run: the cache may hold a different compile for each version.
    tried = {each.certname for each in outcome.compiles if each.old.key != each.new.key}
    tried |= compilers.compiled_nodes
    others: Counter[str] = Counter()
    for node in audited:
        if node.name in tried:
            continue
        if node in left_out:
            others["left_out"] += 1
        elif node in outcome.unchecked:
            others["not_checked"] += 1
        elif node in outcome.untouched or node in outcome.baselines:
            others["untouched"] += 1
        else:
            others["same_code"] += 1
    by_reason = {reason: others[reason] for reason in _NOT_COMPILED}
    return Work(len(tried), compilers.done, by_reason)


def _describe(changed: Collection[str], work: Work) -> str:
    if not changed:
        return SAME_CODE
    tried = f"{count(work.nodes, 'node')} in {count(work.compiles, 'compile')}"
    if work.compiles < work.nodes:
        tried = f"{count(work.nodes, 'node')}, with compiles from the cache"
    description = f"The proposed code of {some(sorted(changed))}, tried on {tried}."
    reasons = []
    for reason, number in work.not_compiled.items():
        if number:
            reasons.append(f"{count(number, 'node')} {_NOT_COMPILED[reason]}")
    return f"{description} Not compiled: {'; '.join(reasons)}." if reasons else description


def _find_passing_losses(
    difference: FleetDifference, first_run: Fleet, frozen: set[str]
) -> Iterator[Loss]:
    """Yield the losses of nodes that run before their exporters, and recover afterwards."""
    lasting = {loss.route: loss.nodes for loss in difference.left_with_nothing}
    meanwhile = SharingDifference.of_fleets(difference.before, first_run, difference.leaks, frozen)
    for loss in meanwhile.left_with_nothing:
        nodes = sorted(set(loss.nodes).difference(lasting.get(loss.route, ())))
        # A node takes its own exports from the compile itself, and never waits for them.
        if nodes and loss.route.via != OWN:
            yield loss._replace(nodes=tuple(nodes), is_passing=True)


def _is_due_to_old_catalogs(shift: FindingShift, frozen: set[str], outcome: Outcome) -> bool:
    """Tell whether a finding shifts only because frozen nodes keep old copies and lack new ones."""
    rows = shift.finding.rows
    if stopping := {node.name for node in shift.finding.stops} & frozen:
        # The finding holds stored exports against the proposed manifests. It means nothing if
        # neither the exporters nor the receivers were compiled with those.
        not_compiled = frozen - {node.name for node in outcome.stops}
        exporters = {export.node.name for export in rows.exports}
        return bool(exporters) and not_compiled >= stopping | exporters
    if rows.receivers:
        return frozen.issuperset(node.name for node in rows.receivers)
    export_names = {str(export) for export in rows.exports}
    return bool(export_names) and export_names <= outcome.asked_for_by_stopped


def _as_stops(errors: dict[Node, str]) -> list[Stop]:
    stops = []
    for node in sorted(errors):
        stops.append(Stop(node, None, without_node_name(errors[node], node)))
    return stops


def _compile_notices(outcome: Outcome) -> Iterator[str]:
    """Yield notices of values that are not the server's, and of what the sandbox denied."""
    unsteady, unlike_stored = set(), set()
    for node, baseline in outcome.baselines.items():
        if node not in outcome.partly_checked:
            unsteady |= baseline.unsteady
        for ref, name in baseline.other_values.keys() - baseline.unsteady:
            if ref.type == "Class" or ref in baseline.exports:
                unlike_stored.add((ref, name))
    if unsteady:
        named = name_parameters(unsteady)
        yield f"Not checked, since no two compiles agree on them, and in no flow: {named}."
    if unlike_stored:
        yield _OTHER_VALUES.format(name_parameters(unlike_stored))
    for denied, nodes in grouped(sorted(outcome.denied), lambda n: outcome.denied[n]).items():
        names = some([node.name for node in nodes])
        yield f"The compile of {names} went on, though {denied}. The server's may differ."


def _environment_notices(environments: _Environments, setup: PuppetSetup) -> Iterator[str]:
    """Yield notices of settings that were not used, and of code that was not compiled."""
    deployed, changed = environments.deployed, environments.changed
    if changed:
        if conf := setup.settings.unreadable_file:
            yield f"{conf} cannot be read, so none of its settings were taken."
        if setup.settings.classifier and not setup.enc:
            yield "puppet.conf names a classifier, which was not run. Give it with --enc."
    for name in sorted(changed & environments.in_use & environments.proposed.keys()):
        if edited := _find_edited_facts(deployed[name], environments.proposed[name]):
            yield _FACTS.format(f"{some(edited)} in {name}")
    added = environments.proposed.keys() - deployed.keys()
    if unused := sorted((changed | added) - environments.in_use):
        yield f"No node is in {some(unused)}, so its code was not compiled."
    if changed and (lacking := sorted(environments.in_use - deployed.keys())):
        yield _UNREAD.format(some(lacking))


def _find_edited_facts(deployed: code.Environment, proposed: code.Environment) -> list[str]:
    """Return the modules' folders of facts that differ between two versions of an environment."""
    places = [(deployed.folder, proposed.folder, "*/*")]
    if deployed.code_directory and proposed.code_directory:
        places.append((deployed.code_directory, proposed.code_directory, "modules/*"))
    edited = set()
    for old, new, modules in places:
        folders = set()
        for top, inner in product((old, new), _FOLDERS_OF_FACTS):
            folders |= {str(path.relative_to(top)) for path in top.glob(f"{modules}/{inner}")}
        edited |= {folder for folder in folders if code.differ(old / folder, new / folder)}
    return sorted(edited)


def _find_newly_unchecked(before: Audit, after: Audit) -> list[NotChecked]:
    """Return what the checks can judge with the deployed code, and not with the proposed."""

    def name(item: NotChecked) -> object:
        return item.kind, item.check, item.subject, item.family and item.family.key, item.nodes

    earlier = set(map(name, before.unchecked))
    return [item for item in after.unchecked if name(item) not in earlier]


def _find_unchecked_nodes(outcome: Outcome) -> Iterator[NotChecked]:
    """Yield one item for each node that could not be checked, and what forbids exit code 0."""
    reasons = outcome.partly_checked | outcome.unchecked
    for node in sorted(reasons):
        yield NotChecked(UNCHECKED_NODE, reasons[node], nodes=(node.name,))
    if names := sorted(node.name for node in reasons):
        reason = f"{count(len(names), 'node')} could not be checked ({some(names)})"
        yield NotChecked("unchecked-nodes", reason, forbids_exit_0=True)
    if outcome.moving:
        reason = f"after {MOST_ROUNDS} rounds these keep moving: {some(outcome.moving, 5)}"
        yield NotChecked("still-moving", reason, forbids_exit_0=True)


def _find_unread_data(environments: _Environments) -> Iterator[NotChecked]:
    """Yield the changed folders of Hiera data that no compile on this machine would read."""
    deployed, proposed = environments.deployed, environments.proposed
    for name in sorted(environments.changed & environments.in_use & proposed.keys()):
        for folder in settings.unread_data(deployed[name], proposed[name]):
            yield NotChecked("unread-data", _UNREAD_DATA.format(folder, name), forbids_exit_0=True)
