"""Whether a command saw enough to exit 0. Every command and format asks here."""

from collections.abc import Collection, Iterator, Sequence

from pdbaudit.checks import BY_NAME
from pdbaudit.checks.policy import Policy
from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.catalogs import Catalogs
from pdbaudit.fleet.caveats import NotChecked
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.selected import SelectedFleet
from pdbaudit.manifests import Manifests
from pdbaudit.manifests.layout import ManifestWarning


def exit_code(fails: bool, blind_spots: Sequence[str]) -> int:
    """A finding stands whatever else went unseen. That there is none proves nothing."""
    if fails:
        return 1
    require_sight(blind_spots)
    return 0


def require_sight(blind_spots: Sequence[str]) -> None:
    if blind_spots:
        raise CannotAuditError(f"The result cannot be trusted: {'; and '.join(blind_spots)}.")


def of_source(catalogs: Catalogs) -> list[str]:
    return [catalogs.doubt] if catalogs.doubt else []


def of_code_in_use(fleet: Fleet) -> list[str]:
    """A broken file that no node runs hides nothing."""
    environments = {node.environment for node in fleet.nodes if node.audited}
    manifests = fleet.manifests
    return _unreadable(manifests.unreadable_in(environments, fleet.catalogs.code_names))


def of_all_code(manifests: Manifests) -> list[str]:
    """With no fleet to say what runs, all of it counts."""
    spots = _unreadable(manifests.warnings)
    if absent := manifests.uninstalled_modules():
        modules = count(len(absent), "module")
        spots.append(
            f"the Puppetfile names {modules} that the folders lack ({some(absent)}). Install "
            "them, or name only your own modules' folder"
        )
    return spots


def _unreadable(warnings: Sequence[ManifestWarning]) -> list[str]:
    if not warnings:
        return []
    return [f"{count(len(warnings), 'manifest')} could not be read ({some(warnings, 2)})"]


def of_audit(
    selected: SelectedFleet,
    policy: Policy,
    checks: Sequence[str],
    named: Collection[str],
    gaps: Sequence[NotChecked],
) -> list[str]:
    """A check may lack its input, unless it was `named`, or no other check had any."""
    fleet = selected.fleet
    spots = of_source(fleet.catalogs)
    if any(BY_NAME[check].requires_manifests for check in checks):
        spots += of_code_in_use(fleet)
    idle = dict(idle_checks(fleet, policy, checks))
    for (check, subject), alike in grouped(gaps, lambda gap: (gap.check, gap.subject)).items():
        if not (check and _cover(alike, selected)):
            continue
        if subject in policy.boundary_facts:
            spots.append(f"no flow has the boundary's fact {subject} at both ends")
        else:
            idle.setdefault(check, alike[0].reason)
    for check, why in idle.items():
        if check in named or len(idle) == len(checks):
            spots.append(f"{check} could judge nothing, since {why}")
    return spots


def idle_checks(fleet: Fleet, policy: Policy, checks: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Those that have nothing to test, and why."""
    for name in checks:
        check = BY_NAME[name]
        if why := check.lacks(fleet, policy):
            yield name, why
        elif check.requires_manifests and not fleet.has_manifests:
            yield name, "no --manifests were given"
        elif check.requires_manifests and not _holds_any_code(fleet):
            yield name, "the manifests hold none of the code that exports or collects"


def _holds_any_code(fleet: Fleet) -> bool:
    manifests = fleet.manifests
    for file, environment in {(each.file, each.node.environment) for each in fleet.exports.active}:
        if file and manifests.locate(file, environment):
            return True
    runs = (fleet.collectors.runs_on(each, None) for each in manifests.collectors)
    return not fleet.exports.active or any(runs)


def _cover(gaps: Sequence[NotChecked], selected: SelectedFleet) -> bool:
    """Whether there are flows, and each is in one of the gaps."""
    lasting = [gap for gap in gaps if not gap.routine]
    if not (lasting and (flows := selected.traced)):
        return False
    families = {gap.family for gap in lasting if not gap.nodes}
    certnames = set().union(*(gap.nodes for gap in lasting if not gap.family))
    # A gap that names exports comes from a rule about those alone.
    exports = set().union(*(gap.exports for gap in lasting if not gap.family))
    if exports and not (flows := flows.where(export=exports.__contains__)):
        return False
    judged = flows.unless(export=lambda export: export.family in families)
    return not judged.unless(either_end=lambda node: node.name in certnames)
