"""An export arrives, but means something else to its receiver.

Severity: warning, or info where it may be meant.

## Evidence

- It omits a parameter whose default is the node's name or address. A define's
  defaults are worked out where it is collected, so the export describes the
  receiver. That is info if another parameter names the exporter. Unless other
  exporters put their own name in the parameter, it is also info if that is
  named like `local_address`, `poller` or `db_host`, or if the name is only a
  part of a text, or if the title is the exporter's name. A parameter named like
  `host` or `url` has none of these three excuses.
- An array in it holds an undef, as a rule from a fact that the exporter lacks.
  The receiver writes it as an empty item. A define whose type allows for undef
  there is left alone. It is info if the define seems to filter the array, or
  its code is not at hand.
- Its title uses a fact that the exporter lacks, and has a gap in its place.

Titles need `--manifests`. Without the define's code, a default is found only
where a copy holds its receiver's name. With no manifests at all, that is info
unless other exporters put their own name in that parameter.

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

from pdbaudit.checks.contract import Check, Consequences, Result, lowered
from pdbaudit.checks.evidence.receiver_defaults import ReceiverDefaults
from pdbaudit.checks.findings import Occurrence
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.next_run import NextRun, ReceiverOverrides
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.manifests.defines import METAPARAMETERS
from pdbaudit.manifests.weeding import seems_to_drop_undef, type_allows_undef
from pdbaudit.puppet.values import Value

Names = dict[Export, list[str]]  # the parameters, or facts, at fault in each export


def find(fleet: Fleet, policy: Policy, next_run: NextRun) -> Iterator[Result]:
    amendments = next_run.overrides
    yield from _undefs(fleet, next_run, amendments)
    yield from _defaults(fleet, next_run, amendments)
    if fleet.has_manifests:
        yield from _titles(fleet, next_run)


def _defaults(
    fleet: Fleet, next_run: NextRun, amendments: ReceiverOverrides
) -> Iterator[Occurrence]:
    defaults = ReceiverDefaults(next_run, amendments)
    omitted = {export: defaults.of(export) for export in fleet.exports.active}
    for family, rows, names, guess in _by_family_and_guess(omitted):
        first, listed = rows.exports[0], _listed(names, rows)
        fault = Occurrence(
            severity="warning",
            message=f"{family.heading} omit {listed}, and so describe their receiver",
            fix=f"Set {listed} in the export at {family.location}.",
            rows=rows,
            family=family,
            subject="default",
            evidence=(
                f"{first} does not set {some(names[first])}",
                f"the default in {family.type.lower()} is the name or address of the node that "
                f"collects it: {some(certnames(next_run.nodes_collecting(first)))}",
            ),
        )
        yield lowered(fault, guess)


def _undefs(fleet: Fleet, next_run: NextRun, amendments: ReceiverOverrides) -> Iterator[Occurrence]:
    holding: dict[Export, dict[str, str]] = defaultdict(dict)
    drops_undef = cache(seems_to_drop_undef)
    for export in fleet.exports.active:
        for name, value in export.parameters.items():
            if name in METAPARAMETERS or not _holds_undef(value):
                continue
            receivers = _taking_as_it_is(next_run, amendments, export, name)
            environments = {node.environment for node in receivers}
            defines = [fleet.manifests.define(env, export.type) for env in environments]
            strict = [each for each in defines if not (each and type_allows_undef(each, name))]
            if not strict:
                continue
            guess = ""
            if not any(defines) and fleet.exports.expands(export.type):
                guess = "the define, whose code is not at hand, may drop the undef"
            elif all(each and drops_undef(each, name) for each in strict):
                guess = f"the define, or its template, seems to filter {name}"
            holding[export][name] = guess
    for family, rows, names, guess in _by_family_and_guess(holding):
        first, listed = rows.exports[0], _listed(names, rows)
        fault = Occurrence(
            severity="warning",
            message=f"{family.heading} hold an undef inside the array {listed}",
            fix=(
                f"At {family.location}, leave it out of {listed}: "
                "[...].filter |$item| { $item != undef }"
            ),
            rows=rows,
            family=family,
            subject="undef",
            evidence=(f"{first} has an undef in {some(names[first])}: an empty item",),
        )
        yield lowered(fault, guess)


def _by_family_and_guess(
    found: dict[Export, dict[str, str]],
) -> Iterator[tuple[Family, Flows, Names, str]]:
    """Yield each family's exports that are surely at fault, and then those that have an excuse.

    `found` has each export's parameters at fault, each with a guess that it is meant, or "".
    """
    sure: Names = {}
    excused: Names = {}
    for export, guesses in found.items():
        if names := [name for name, guess in guesses.items() if not guess]:
            sure[export] = names
        elif guesses:
            excused[export] = list(guesses)
    for part in (sure, excused):
        for family, rows in Flows.of_exports(part).by_family():
            first = rows.exports[0]
            yield family, rows, part, found[first][part[first][0]]


def _holds_undef(value: Value) -> bool:
    if isinstance(value, list):
        return None in value or any(map(_holds_undef, value))
    return isinstance(value, dict) and any(map(_holds_undef, value.values()))


def _taking_as_it_is(
    next_run: NextRun, amendments: ReceiverOverrides, export: Export, name: str
) -> Iterator[Node]:
    """The receivers that do not replace the array."""
    flows = next_run.fleet.copies.of_export(export)
    # A copy without the undef shows an override, also where no manifests do.
    mended = flows.unless(copy=lambda copy: _holds_undef(copy.parameters.get(name))).receivers
    overriding = {node for node in mended if node.compiled_after(export.node)}
    for node in next_run.nodes_collecting(export) - overriding:
        if amendments.set_on(node, export).isdisjoint((name, "*")):
            yield node


def _titles(fleet: Fleet, next_run: NextRun) -> Iterator[Occurrence]:
    template_at, lacking = cache(fleet.manifests.title_template), {}
    for export in fleet.exports.active:
        node = export.node
        template = template_at(export.file, export.line, node.environment)
        if template is None or node.facts is None:
            continue
        facts = template.gaps(export.title, node.name, node.fact)
        if facts and next_run.nodes_collecting(export):
            lacking[export] = facts
    for family, rows in Flows.of_exports(lacking).by_family():
        first, listed = rows.exports[0], _listed(lacking, rows)
        yield Occurrence(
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


def _unexplained(fault: Occurrence, known: Consequences) -> Flows:
    """What is refused, or collides, does not arrive at all."""
    return fault.rows.unless(export=known.uncollected.__contains__)


CHECK = Check(find, unexplained=_unexplained)
