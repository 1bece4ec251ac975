"""From a source to a fleet that is fit to be audited."""

from collections import defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING

from pdbaudit.common.errors import CannotAuditError
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.catalogs import Catalogs
from pdbaudit.model.needs import Needs, Source

if TYPE_CHECKING:
    from pdbaudit.puppet.manifests import Manifests


def read_catalogs(source: Source, needs: Needs) -> Catalogs:
    catalogs = source.read(needs)
    if not any(node.audited for node in catalogs.nodes):
        raise CannotAuditError(
            f"{catalogs.origin} holds no catalogs of active nodes. Puppet stores them only with "
            "storeconfigs = true and storeconfigs_backend = puppetdb."
        )
    return catalogs


def load_fleet(source: Source, needs: Needs, manifests: "Manifests | None" = None) -> Fleet:
    """With manifests, every flow names its collector where that can be decided."""
    fleet = Fleet(read_catalogs(source, _with_collectors(needs, manifests) if manifests else needs))
    if manifests:
        from pdbaudit.fleet.attribution import attach_manifests

        attach_manifests(fleet, manifests)
    return fleet


def _with_collectors(needs: Needs, manifests: "Manifests") -> Needs:
    from pdbaudit.fleet.collecting import code_needed

    always: set[str] = set()
    by_type: dict[str, frozenset[str]] = defaultdict(frozenset)
    for collector in manifests.collectors:
        if collector.exported:
            always |= code_needed(manifests, collector)
        else:
            by_type[collector.type] |= code_needed(manifests, collector)
    return replace(
        needs,
        facts=None if needs.facts is None else needs.facts | manifests.facts_used(),
        code_names=needs.code_names | always,
        code_by_type=dict(by_type),
        node_blocks=True,
    )
