"""Works out what an audit could not check.

Most of it is only listed under "Not checked". Some of it is so serious that finding nothing would
prove nothing, and forbids exit code 0: a source that was cut off, manifests that could not be read,
and checks that had nothing to test.
"""

from collections.abc import Iterator, Sequence

from pdbaudit.checks import BY_NAME
from pdbaudit.checks.contract import RowKind
from pdbaudit.checks.findings import Occurrence
from pdbaudit.checks.policy import Policy
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet, SelectedFleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.locations import Location, with_environments
from pdbaudit.fleet.not_checked import (
    UNSEEN_QUERIES,
    NotChecked,
    find_incomplete_source,
    find_uncompiled,
)
from pdbaudit.manifests import Manifests
from pdbaudit.manifests.layout import ManifestWarning


def find_not_checked(
    selected: SelectedFleet,
    policy: Policy,
    checks: Sequence[str],
    checks_are_named: bool,
    from_checks: list[NotChecked],
    causes: list[Occurrence],
) -> list[NotChecked]:
    """Return all that the audit could not check, given what the checks themselves reported."""
    fleet = selected.fleet
    blocked: set[Export] = set()
    for cause in causes:
        if cause.stops_compiling:
            blocked.update(cause.rows.exports)
    from_checks = [item for item in from_checks if _is_relevant(item, selected, blocked)]
    not_checked = [*_find_missing_data(selected, checks), *from_checks]
    not_checked += find_incomplete_source(fleet.catalogs)
    not_checked += find_unseen_queries(fleet.manifests, fleet)
    if any(BY_NAME[check].requires_manifests for check in checks):
        not_checked += find_unreadable_code(fleet)
        not_checked += _find_uninstalled_in_use(fleet, forbids_exit_0=checks_are_named)
    not_checked += _find_untested(selected, policy, checks, checks_are_named, from_checks)
    return not_checked


def _is_relevant(item: NotChecked, selected: SelectedFleet, blocked: set[Export]) -> bool:
    """Return whether an item is selected, and is worth listing.

    "Its receivers have yet to run" is not, for the `blocked` exports: an error says that they stop
    those very runs.
    """
    if item.exports:
        return not (selected.exports.isdisjoint(item.exports) or blocked.issuperset(item.exports))
    return item.family is None or item.family in selected.families


def _find_missing_data(selected: SelectedFleet, checks: Sequence[str]) -> Iterator[NotChecked]:
    """Yield what the source lacks for any check: catalogs, facts, edges, and copies' exports."""
    fleet = selected.fleet
    nodes = [node for node in fleet.nodes if node.active and selected.has_node(node)]
    if fleet.catalogs.doubt:
        yield NotChecked("doubt", fleet.catalogs.doubt)
    if fleet.catalogs.masked_with:
        reason = "the snapshot's secrets are masked, so a fault in a secret's own text is not seen"
        yield NotChecked("masked-secrets", reason, routine=True)
    if names := certnames(node for node in nodes if node.compiled is None):
        yield NotChecked("no-catalog", "PuppetDB holds no catalog for them", nodes=names)
    if names := certnames(node for node in nodes if node.audited and node.facts is None):
        yield NotChecked("no-facts", "PuppetDB holds no facts for them", nodes=names)

    yield from find_uncompiled(fleet.catalogs.recordings, certnames(nodes))

    effect = "so collecting classes and the fragments inside exported defines are unknown"
    if not fleet.catalogs.has_edges:
        yield NotChecked("no-edges", f"PuppetDB stores no edges (include_catalog_edges), {effect}")
    elif edgeless := selected.traced.unless(collected_at=lambda place: place.container):
        reason = f"their catalogs have no edges, {effect}"
        yield NotChecked("edgeless-catalogs", reason, nodes=certnames(edgeless.receivers))

    if undecided := selected.untraced.where(copy=lambda copy: copy.candidates):
        yield _untraced_copies("undecided-copies", undecided, "cannot be told from another's")
    gone = selected.untraced.unless(copy=lambda copy: copy.candidates)
    if gone and not any(BY_NAME[check].rows is RowKind.GONE for check in checks):
        yield _untraced_copies("gone-exports", gone, "is gone")


def _untraced_copies(kind: str, rows: Flows, why: str) -> NotChecked:
    reason = f"they hold {count(len(rows), 'copy', 'copies')} whose export {why}"
    return NotChecked(kind, reason, nodes=certnames(rows.receivers))


def find_unreadable_code(fleet: Fleet) -> list[NotChecked]:
    """Return one NotChecked if a manifest that some node runs could not be read, and else none."""
    environments = {node.environment for node in fleet.nodes if node.audited}
    return _unreadable(fleet.manifests.unreadable_in(environments, fleet.catalogs.code_names))


def find_unseen_queries(manifests: Manifests, fleet: Fleet | None) -> list[NotChecked]:
    """Return one NotChecked for all the queries that only --compile can follow, or else none."""
    if fleet and not fleet.has_manifests and not fleet.exports.types:
        reason = "no node exports anything, and what nodes read with queries takes --manifests"
        return [NotChecked(UNSEEN_QUERIES, reason, routine=True)]
    if fleet and fleet.catalogs.recordings:
        return []  # `find_uncompiled` lists the nodes whose queries are still unknown.
    queries = manifests.unseen_queries
    if fleet:
        queries = [query for query in queries if query.environment in (None, *fleet.environments)]
    if not queries:
        return []
    lines, uses = [], []
    for query in queries:
        lines.append(Location(query.file, query.line, query.environment))
        uses += [use.at for use in query.uses if use.at != query.at]
    places, uses = with_environments(lines), list(dict.fromkeys(uses))
    reason = f"it is not known what nodes read with the PuppetDB queries at {some(places)}"
    if uses:
        reason += f", which are used at {some(uses, 1)}"
    reason += ". Only --compile can follow these"
    return [NotChecked(UNSEEN_QUERIES, reason, places=(*places, *uses))]


def find_missing_code(manifests: Manifests) -> list[NotChecked]:
    """Return the unreadable manifests and the uninstalled modules, whether or not they are used."""
    return _unreadable(manifests.warnings) + find_uninstalled_modules(manifests)


def find_uninstalled_modules(manifests: Manifests) -> list[NotChecked]:
    """Return one NotChecked if the folders lack modules that a Puppetfile names, and else none."""
    if not (absent := manifests.uninstalled_modules()):
        return []
    reason = (
        f"the Puppetfile names {count(len(absent), 'module')} that the folders lack "
        f"({some(absent)}). Install them, or name only your own modules' folder"
    )
    return [NotChecked("uninstalled-modules", reason, forbids_exit_0=True)]


def _find_uninstalled_in_use(fleet: Fleet, forbids_exit_0: bool) -> list[NotChecked]:
    """Return one NotChecked if nodes run modules of a Puppetfile that the folders lack."""
    in_use = {name.partition("::")[0] for name in fleet.catalogs.code_names}
    if not (absent := sorted(in_use.intersection(fleet.manifests.uninstalled_modules()))):
        return []
    reason = f"the collectors in {some(absent)} are not seen. Install the Puppetfile's modules"
    return [NotChecked("uninstalled-modules", reason, forbids_exit_0=forbids_exit_0)]


def _unreadable(warnings: Sequence[ManifestWarning]) -> list[NotChecked]:
    if not warnings:
        return []
    reason = f"{count(len(warnings), 'manifest')} could not be read ({some(warnings, 2)})"
    return [NotChecked("unreadable-manifests", reason, forbids_exit_0=True)]


def _find_untested(
    selected: SelectedFleet,
    policy: Policy,
    checks: Sequence[str],
    checks_are_named: bool,
    from_checks: list[NotChecked],
) -> Iterator[NotChecked]:
    """Yield the boundaries and the checks that could judge no flow at all.

    An idle check is normal, unless the user named it or all the checks are idle.
    """
    idle = dict(idle_checks(selected.fleet, policy, checks))
    by_subject = grouped(from_checks, lambda item: (item.check, item.subject))
    for (check, subject), items in by_subject.items():
        is_boundary = subject in policy.boundary_facts
        tables = [selected.traced, selected.flows("query")] if is_boundary else [selected.traced]
        if not (check and _leave_no_flow_checked(items, tables)):
            continue
        if is_boundary:
            reason = f"no flow has the boundary's fact {subject} at both ends"
            yield NotChecked("untested-boundary", reason, subject, check=check, forbids_exit_0=True)
        else:
            idle.setdefault(check, items[0].reason)
    if checks_are_named or len(idle) == len(checks):
        for check, why in idle.items():
            reason = f"{check} could judge nothing, since {why}"
            yield NotChecked("idle-check", reason, check=check, forbids_exit_0=True)


def idle_checks(fleet: Fleet, policy: Policy, checks: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield the name of each check that has nothing to test, with the reason."""
    for name in checks:
        check = BY_NAME[name]
        if why := check.lacks(fleet, policy):
            yield name, why
        elif check.requires_manifests and not fleet.has_manifests:
            yield name, "no --manifests were given"
        elif check.requires_manifests and not _manifests_fit_fleet(fleet):
            yield name, "the manifests hold none of the code that exports or collects"


def _manifests_fit_fleet(fleet: Fleet) -> bool:
    """Return whether the manifests hold any export or collector that the nodes run."""
    exports, manifests = fleet.exports.active, fleet.manifests
    if not exports:
        return True
    for file, environment in {(export.file, export.node.environment) for export in exports}:
        if file and manifests.locate(file, environment):
            return True
    return any(fleet.collectors.runs_on(collector, None) for collector in manifests.collectors)


def _leave_no_flow_checked(items: Sequence[NotChecked], tables: list[Flows]) -> bool:
    """Return whether these tables have flows, and every one of them is listed as not checked."""
    # A routine item, such as "the receivers have yet to run", passes by itself.
    lasting = [item for item in items if not item.routine]
    if not lasting:
        return False
    families = {item.family for item in lasting if not item.nodes}
    nodes: set[str] = set()
    exports: set[Export] = set()
    for item in lasting:
        if not item.family:
            nodes.update(item.nodes)
            exports.update(item.exports)

    if exports:
        # The items come from a rule about these exports alone, so other flows do not count.
        tables = [flows.where(export=exports.__contains__) for flows in tables]
    for flows in tables:
        checked = flows.unless(export=lambda export: export.family in families)
        if checked.unless(either_end=lambda node: node.name in nodes):
            return False
    return any(tables)
