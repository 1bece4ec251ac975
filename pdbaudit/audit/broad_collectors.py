"""The policy's [[allow]] rules, applied to a list of collectors as they are in an audit."""

from collections.abc import Mapping
from datetime import UTC, date, datetime

from pdbaudit.audit.acceptance import Acceptance
from pdbaudit.audit.places import Places
from pdbaudit.checks import BY_NAME, broad_collector
from pdbaudit.checks.policy import Policy
from pdbaudit.fleet.catalogs import Catalogs
from pdbaudit.fleet.caveats import Notice
from pdbaudit.fleet.exports import CollectedAt
from pdbaudit.fleet.fleet import Fleet, build_fleet
from pdbaudit.manifests import Collector, Manifests

_CHECK = next(name for name, check in BY_NAME.items() if check is broad_collector.CHECK)


def unaccepted(
    breadths: Mapping[Collector, str], policy: Policy, manifests: Manifests, fleet: Fleet | None
) -> tuple[dict[Collector, str], list[Notice]]:
    """The id of each collector that no rule accepts, and the rules that have expired."""
    fleet = fleet or build_fleet(Catalogs("", datetime.now(UTC), []), manifests)
    acceptance = Acceptance(fleet, policy.allow, Places(fleet, []), date.today())
    ids = {}
    for collector, breadth in breadths.items():
        runs = fleet.collectors.runs(collector)
        collecting = runs[0].collected_at.code_name if runs else _code_name(collector)
        concerns = frozenset(fleet.exports.of_type(collector.type))
        fault = broad_collector.fault_of(
            collector.type, collecting, breadth, [CollectedAt()], concerns
        )
        if (fault := acceptance.remainder(fault.labelled(_CHECK))).rows:
            ids[collector] = fault.id
    return ids, list(acceptance.notices(()))


def _code_name(collector: Collector) -> str:
    container = collector.container
    return f"node {container.node_titles[0]}" if container.node_titles else container.name or "main"
