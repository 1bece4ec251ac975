"""A collected fragment sorts under the header of another section.

Severity: warning. It is info if the export names the section where it lands.

## Evidence

Each instance of a define writes a header into one concat file, and collects
the fragments that are to follow it. A fragment that one instance collected
sorts after another instance's header, so the program reads it as part of that
section. Both order strings are shown. As a rule one name begins with the
other: `20-shop-willow` sorts after `20-shop-admin-00`.

The file must have sections: the header opens a block, or the fragment is
indented below it, or other fragments stand between their own header and the
next. A header that is only a comment opens nothing.

## Before

    order => "20-${pool}-00"          # the header
    order => "20-${pool}-${title}"    # a member

## After

End the name with a mark that sorts before anything in a name:

    order => "20-${pool} 0"
    order => "20-${pool} 1 ${title}"

## How to accept it

    [[allow]]
    check = "misplaced-fragment"
    target = "/etc/balancer.cfg"
    reason = "each line names its own pool"

## What it cannot see

A header whose title holds neither the title nor a parameter of the instance
that collects, a node's own export, and a fragment that no node has collected
yet.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pdbaudit.checks.contract import Check, Result, lowered
from pdbaudit.checks.evidence.sections import Stray, section_names, strays
from pdbaudit.checks.findings import Occurrence
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.concats import Piece
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import CollectedAt, Flow, Flows
from pdbaudit.puppet.resources import SCAFFOLDING, Ref


class _Misplaced(NamedTuple):
    stray: Stray
    node: Node
    path: str
    collected_at: CollectedAt
    other: str  # the instance under whose header it stands


def find(fleet: Fleet, policy: Policy, next_run: NextRun) -> Iterator[Result]:
    found: dict[tuple[bool, Family, str], dict[Export, _Misplaced]] = defaultdict(dict)
    in_defines = fleet.copies.traced.where(collected_at=_is_in_a_define).where(
        copy=fleet.concats.fragments_in
    )
    for collecting, flows in in_defines.by_collecting_code():
        for node in flows.receivers:
            for export, misplaced in _on_node(fleet, node, collecting, flows.to(node)):
                is_excused = bool(misplaced.stray.guess)
                found[is_excused, export.family, collecting].setdefault(export, misplaced)
    for (_, family, collecting), by_export in sorted(found.items(), key=lambda each: each[0][0]):
        yield _fault(fleet, family, collecting, by_export)


def _is_in_a_define(site: CollectedAt) -> bool:
    return site.container is not None and site.container.type not in SCAFFOLDING


def _on_node(
    fleet: Fleet, node: Node, collecting: str, flows: Flows
) -> Iterator[tuple[Export, _Misplaced]]:
    local = [piece for piece in fleet.concats.uncopied_pieces(node) if piece.export is None]
    containers = {site.container for site in flows.collected_at.distinct if site.container}
    names = _names_of_instances(fleet, node, collecting, containers, local)
    if not names:
        return
    sites, members = {}, {}
    for export, _, _, site in flows:
        if export and site.container and site.container in names:
            sites[export], members[export] = site, names[site.container]
    instances = {name: str(instance) for instance, name in names.items()}
    for file, pieces in fleet.concats.assembled(node).items():
        # In the other formats concat merges data, and order makes no sections.
        if not file.present or file.format != "plain":
            continue
        own = [piece for piece in pieces if piece.export is None and not piece.foreign]
        for stray in strays(pieces, section_names(own, instances), members):
            assert stray.piece.export
            other = instances.get(stray.lands_in, stray.lands_in)
            site = sites[stray.piece.export]
            yield stray.piece.export, _Misplaced(stray, node, file.path, site, other)


def _names_of_instances(
    fleet: Fleet, node: Node, collecting: str, containers: set[Ref], local: list[Piece]
) -> Mapping[Ref, str]:
    """What the headers call each instance: its title, or else one of its parameters."""
    titles = {container: container.title for container in containers}
    by_parameter: dict[str, dict[Ref, str]] = defaultdict(dict)
    for instance in fleet.instances.of(collecting).get(node, ()):
        titles[instance.ref] = instance.title
        for parameter, value in sorted(instance.parameters.items()):
            if isinstance(value, str):
                by_parameter[parameter][instance.ref] = value
    for names in (titles, *by_parameter.values()):
        distinct = set(names.values())
        if len(distinct) == len(names) and section_names(local, distinct):
            return names
    return {}


def _fault(
    fleet: Fleet, family: Family, collecting: str, by_export: dict[Export, _Misplaced]
) -> Occurrence:
    exports = sorted(by_export)
    stray, node, path, site, other = by_export[exports[0]]
    order, header_at = stray.piece.fragment.order, fleet.locate(stray.header.resource, node)
    order_at = family.location
    if stray.piece.resource.file:
        order_at = fleet.locate(stray.piece.resource, node)
    fix = (
        f"Start the order at {order_at} as that of its section's header, at {header_at}, and have "
        "it sort after that."
    )
    if stray.lands_in.startswith(stray.section) or stray.section.startswith(stray.lands_in):
        fix = (
            f"Rename {stray.section} or {stray.lands_in}, so that neither begins with the other. "
            f"Or put a space after the name in the orders at {header_at} and {order_at}."
        )
    fault = Occurrence(
        severity="warning",
        message=f"{family.heading} sort under the header of another section",
        fix=fix,
        edits=(header_at, order_at),
        rows=Flows.of(
            Flow(export, collected_at=by_export[export].collected_at) for export in exports
        ),
        family=family,
        collecting=collecting,
        evidence=(
            f"{exports[0]} is collected by {site.container}, but in {path} on {node.name} it "
            f"lands after the header of {other}",
            f"its order '{order}' sorts after that header's '{stray.follows.fragment.order}'; "
            f"its own header has '{stray.header.fragment.order}'",
        ),
        related=(header_at, order_at),
    )
    return lowered(fault, stray.guess)


CHECK = Check(find)
