"""An export arrives, but means something else to its receiver.

Severity: warning. An undef for a define whose code is not at hand is info.

## Evidence

- It omits a parameter whose default is the node's name or address, and no other
  parameter names the exporter. A define's defaults are worked out where it is
  collected, so the export describes the receiver. A parameter that is named for
  the receiving end, such as `local_address` or `poller`, is left alone. So is
  one named for a service, such as `db_host`, unless other exporters put their
  own name in it, or the title names the exporter and it seems to be that
  service.
- An array in it holds an undef, as a rule from a fact that the exporter lacks.
  The receiver writes it as an empty item. A define that weeds the array, or
  whose type allows for undef there, is left alone.
- Its title uses a fact that the exporter lacks, and has a gap in its place.

Titles need `--manifests`. Without the define's code, a default is found only
where a copy holds its receiver's name; with no manifests at all, only if other
exporters put their own name in that parameter.

## Before

    define watch::check (String $host = $facts['networking']['fqdn']) { ... }
    @@watch::check { "http_${trusted['hostname']}": }

## After

    @@watch::check { "http_${trusted['hostname']}":
      host => $facts['networking']['fqdn'],
    }

## How to accept it

    [[allow]]
    check = "misread-export"
    type = "Watch::Check"
    reason = "these checks are about the monitor itself"

## What it cannot see

A fact that a template reads on the receiver, a default that comes from
`lookup`, and an undef that was put into a string before it was exported.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from pdbaudit.checks.contract import Check, Consequences, Result
from pdbaudit.checks.evidence.receiver_defaults import ReceiverDefaults
from pdbaudit.common.wording import some
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.catalogs import Node, certnames
from pdbaudit.model.exports import Export
from pdbaudit.model.findings import Fault
from pdbaudit.model.flows import Flows
from pdbaudit.model.policy import Policy
from pdbaudit.predict.amendments import Amendments
from pdbaudit.predict.next_run import NextRun
from pdbaudit.puppet.manifests.defines import METAPARAMETERS
from pdbaudit.puppet.manifests.weeding import allows_for_undef
from pdbaudit.puppet.values import Value

Names = dict[Export, list[str]]  # the parameters, or facts, at fault in each export


def find(fleet: Fleet, policy: Policy, next_run: NextRun) -> Iterator[Result]:
    amendments = Amendments(next_run)
    yield from _undefs(fleet, next_run, amendments)
    yield from _defaults(fleet, next_run, amendments)
    if fleet.has_manifests:
        yield from _titles(fleet, next_run)


def _defaults(fleet: Fleet, next_run: NextRun, amendments: Amendments) -> Iterator[Fault]:
    defaults, omitted = ReceiverDefaults(next_run, amendments), {}
    for export in fleet.exports.active:
        if names := defaults.of(export):
            omitted[export] = names
    for family, rows in Flows.of_exports(omitted).by_family():
        first, listed = rows.exports[0], _listed(omitted, rows)
        yield Fault(
            severity="warning",
            message=f"{family.heading} omit {listed}, and so describe their receiver",
            fix=f"Set {listed} in the export at {family.location}.",
            rows=rows,
            family=family,
            subject="default",
            evidence=(
                f"{first} does not set {some(omitted[first])}, and no other parameter names it",
                f"the default in {family.type.lower()} is the name or address of the node that "
                f"collects it: {some(certnames(next_run.collecting(first)))}",
            ),
        )


def _undefs(fleet: Fleet, next_run: NextRun, amendments: Amendments) -> Iterator[Fault]:
    by_certainty: dict[bool, Names] = defaultdict(dict)
    allows = cache(allows_for_undef)
    for export in fleet.exports.active:
        for name, value in export.parameters.items():
            if name in METAPARAMETERS or not _holds_undef(value):
                continue
            receivers = _taking_as_it_is(next_run, amendments, export, name)
            environments = {node.environment for node in receivers}
            defines = [
                fleet.collectors.manifests.define(each, export.type) for each in environments
            ]
            if not all(define and allows(define, name) for define in defines):
                is_certain = any(defines) or not fleet.exports.expands(export.type)
                by_certainty[is_certain].setdefault(export, []).append(name)
    for is_certain, holding in by_certainty.items():
        for family, rows in Flows.of_exports(holding).by_family():
            first, listed = rows.exports[0], _listed(holding, rows)
            yield Fault(
                severity="warning" if is_certain else "info",
                message=f"{family.heading} hold an undef inside the array {listed}",
                fix=(
                    f"At {family.location}, leave it out of {listed}: "
                    "[...].filter |$item| { $item != undef }"
                ),
                rows=rows,
                family=family,
                subject="undef",
                evidence=(f"{first} has an undef in {some(holding[first])}: an empty item",),
            )


def _holds_undef(value: Value) -> bool:
    if isinstance(value, list):
        return None in value or any(map(_holds_undef, value))
    return isinstance(value, dict) and any(map(_holds_undef, value.values()))


def _taking_as_it_is(
    next_run: NextRun, amendments: Amendments, export: Export, name: str
) -> Iterator[Node]:
    """The receivers that do not replace the array."""
    flows = next_run.fleet.trail.of_export(export)
    # A copy without the undef shows an override, also where no manifests do.
    mended = flows.unless(copy=lambda copy: _holds_undef(copy.parameters.get(name))).receivers
    overriding = {node for node in mended if node.compiled_after(export.node)}
    for node in next_run.collecting(export) - overriding:
        if amendments.on(node, export).isdisjoint((name, "*")):
            yield node


def _titles(fleet: Fleet, next_run: NextRun) -> Iterator[Fault]:
    template_at, lacking = cache(fleet.collectors.manifests.title_template), {}
    for export in fleet.exports.active:
        node = export.node
        template = template_at(export.file, export.line, node.environment)
        if template is None or node.facts is None:
            continue
        facts = template.gaps(export.title, node.name, node.fact)
        if facts and next_run.collecting(export):
            lacking[export] = facts
    for family, rows in Flows.of_exports(lacking).by_family():
        first, listed = rows.exports[0], _listed(lacking, rows)
        yield Fault(
            severity="warning",
            message=f"{family.heading} have a gap in their title, for want of the fact {listed}",
            fix=(
                f"Give the exporters the fact {listed}, or make the title at {family.location} "
                "from what every node has, such as its certname."
            ),
            rows=rows,
            family=family,
            subject="title",
            evidence=(f"{first.node.name} has no {some(lacking[first])}, and exports {first.ref}",),
        )


def _listed(names: Names, rows: Flows) -> str:
    return some(sorted(set().union(*(names[export] for export in rows.exports))))


def _unexplained(fault: Fault, known: Consequences) -> Flows:
    """What is refused, or collides, does not arrive at all."""
    return fault.rows.unless(export=known.uncollected.__contains__)


CHECK = Check(find, unexplained=_unexplained)
