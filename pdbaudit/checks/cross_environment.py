"""An export reaches a node in another environment.

Severity: warning, where there is evidence that it should not. Otherwise info.

## Evidence

A collector takes exports from every environment unless its query says
otherwise. A crossing is a warning if one of these holds:

- You pass `--boundary environment`, or name that boundary in the policy. Then
  what a `puppetdb_query` returns counts too.
- The export joins a pool or grants access, by its type, file or text: a
  balancer's member, an authorized key, a firewall or `pg_hba` rule. A grant
  whose tags name its receiver, as a backup client's may, needs other evidence.
- The exporter's environment has a receiver of its own: a node there collects
  exports of the same declaration, or runs the same collector.

So the site's only monitor, backup or DNS server is info. Public host keys are
info too, unless you name the boundary.

## Before

    @@haproxy::balancermember { $trusted['certname']: ... }
    Haproxy::Balancermember <<| listening_service == 'shop' |>>

## After

    @@haproxy::balancermember { $trusted['certname']:
      tag => "env_${::environment}", ...
    }
    Haproxy::Balancermember <<|
      listening_service == 'shop' and tag == "env_${::environment}"
    |>>

Deploy the tag first, and narrow the collector once every exporter has run.

## How to accept it

    same_environment = [["production", "feature_*"]]

    [[allow]]
    check = "cross-environment"
    exporter = "canary.*"
    reason = "the canary takes live traffic"

## What it cannot see

Nodes whose catalog has no environment. Whether a type or file of your own is a
pool. It compares environments as they are now, so a node that has just moved
shows until its receivers have run.
"""

from dataclasses import replace
from functools import cache

from pdbaudit.checks.contract import Check, CheckInputs, Data, Results, RowKind
from pdbaudit.checks.findings import BOTH_ENDS, Intent, Occurrence
from pdbaudit.checks.policy import ENVIRONMENT, Policy, Prerequisite
from pdbaudit.checks.shared.crossings import ASK_FOR_TAG, Sides, purpose_of_export, reword_for_query
from pdbaudit.checks.shared.rules import selects
from pdbaudit.common.grouping import matches_any
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export, Family, HostNames
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.not_checked import NotChecked
from pdbaudit.formats.programs import Purpose

_ENVIRONMENTS = Sides(lambda node: node.environment)
_BOUNDARY = "--boundary or the policy makes the environment a boundary"


def find(inputs: CheckInputs) -> Results:
    fleet, policy, next_run = inputs.fleet, inputs.policy, inputs.next_run
    evidence = _LeakEvidence(fleet, policy, next_run.receivers.hosts)
    info_beside_warnings = []
    for family, collecting, rows in _crossing(fleet.copies.traced, policy).by_route():
        reasons = {export: evidence.why_a_leak(export, collecting) for export in rows.exports}
        leaked, harmless = rows.where(export=reasons.get), rows.unless(export=reasons.get)
        if not leaked:
            yield _info(fleet, family, collecting, harmless)
            continue
        first = leaked.exports[0]
        boundaries = evidence.boundaries_of(first) if reasons[first] == _BOUNDARY else ()
        yield _warning(family, collecting, leaked, reasons[first], boundaries)
        if harmless:
            info_beside_warnings.append(_info(fleet, family, collecting, harmless))
    # These come last, so that the other occurrences keep the numbers in their ids.
    yield from info_beside_warnings

    if ENVIRONMENT in policy.boundary_facts:
        queried = _crossing(fleet.queries.flows, policy).where(export=evidence.boundaries_of)
        for family, collecting, rows in queried.by_route():
            boundaries = evidence.boundaries_of(rows.exports[0])
            yield reword_for_query(_warning(family, collecting, rows, _BOUNDARY, boundaries))
    if nodes := _ENVIRONMENTS.nodes_without_value(fleet.copies.traced):
        yield NotChecked("no-environment", "their catalogs name no environment", nodes=nodes)


def _crossing(flows: Flows, policy: Policy) -> Flows:
    """Return the flows between environments, except those that the policy calls the same."""

    def are_different(one: str, other: str) -> bool:
        for group in policy.same_environment:
            if matches_any(one, group) and matches_any(other, group):
                return False
        return one != other

    return flows.where_ends(_ENVIRONMENTS.of_exporter, _ENVIRONMENTS.of, are_different)


class _LeakEvidence:
    """Looks for evidence that an export should have stayed in its environment."""

    def __init__(self, fleet: Fleet, policy: Policy, hosts: HostNames) -> None:
        self._fleet, self._policy, self._hosts = fleet, policy, hosts
        self._family_receivers = cache(self._find_family_receivers)
        self._collecting_nodes = cache(self._find_collecting_nodes)

    def why_a_leak(self, export: Export, collecting: str) -> str:
        """Return why the export should not cross to this collecting class, or "" if it may."""
        purpose = purpose_of_export(self._fleet, export)
        if purpose is Purpose.ACCESS and self._tags_name_its_receivers(export):
            purpose = None
        if purpose in (Purpose.POOL, Purpose.ACCESS):
            return f"{export.ref} {purpose.value}"
        if purpose is not Purpose.HOST_KEY:
            environment = export.node.environment
            receiver = self._family_receivers(export.family).get(environment)
            if not receiver:
                receiver = self._collecting_nodes(export.type).get((collecting, environment))
            if receiver:
                return f"{environment} has a receiver of its own, {receiver.name}"
        return _BOUNDARY if self.boundaries_of(export) else ""

    def boundaries_of(self, export: Export) -> tuple[Prerequisite, ...]:
        """Return the settings of the policy that hold the export to its environment."""
        if ENVIRONMENT in self._policy.boundaries:
            return (Prerequisite("boundary", ENVIRONMENT),)
        prerequisites = []
        for rule in self._policy.boundary:
            if ENVIRONMENT in rule.fact and selects(self._fleet, rule, export):
                prerequisites.append(rule.prerequisite)
        return tuple(prerequisites)

    def _tags_name_its_receivers(self, export: Export) -> bool:
        named: set[Node] = set()
        for tag in export.explicit_tags:
            named.update(*self._hosts.named_in(tag))
        return named.issuperset(self._fleet.copies.of_export(export).receiver.distinct)

    def _find_family_receivers(self, family: Family) -> dict[str | None, Node]:
        """Return the first receiver of the family in each environment that has any."""
        receivers = self._fleet.copies.of_family(family).receivers
        return {node.environment: node for node in reversed(receivers)}

    def _find_collecting_nodes(self, type_: str) -> dict[tuple[str, str | None], Node]:
        """Return one node that collects the type, for each collecting class and environment."""
        flows = self._fleet.copies.of_type(type_)
        classes = flows.collected_at.mapped(lambda collected_at: collected_at.code_name)
        pairs = set(classes.paired_with(flows.receiver))
        # The manifests also show the collectors that get nothing.
        for node, runs in self._fleet.collectors.by_node(type_).items():
            pairs.update((run.collected_at.code_name, node) for run in runs if run.is_certain)
        nodes: dict[tuple[str, str | None], Node] = {}
        for collecting, node in sorted(pairs):
            if collecting:
                nodes.setdefault((collecting, node.environment), node)
        return nodes


def _warning(
    family: Family, collecting: str, rows: Flows, why: str, boundaries: tuple[Prerequisite, ...]
) -> Occurrence:
    """Return the warning. `boundaries` are the policy's settings, if it rests on those alone."""
    return Occurrence(
        severity="warning",
        message=f"{family.heading} reach other environments",
        fix=f'Tag the export at {family.location} with "env_${{::environment}}". {ASK_FOR_TAG}',
        edits=BOTH_ENDS,
        rows=rows,
        family=family,
        collecting=collecting,
        evidence=(f"environment goes {_ENVIRONMENTS.describe_directions(rows)}", why),
        prerequisites=boundaries,
        inferred=not boundaries,
        intent=Intent(own_environment=True),
    )


def _info(fleet: Fleet, family: Family, collecting: str, rows: Flows) -> Occurrence:
    first = rows.exports[0]
    guess = f"{first.node.environment} has no receiver of its own for them"
    if purpose_of_export(fleet, first) is Purpose.HOST_KEY:
        guess = "they are public host keys"
    warning = _warning(family, collecting, rows, f"this may be meant: {guess}", ())
    fix = "If environments must share nothing, pass --boundary environment."
    return replace(warning, severity="info", fix=fix, edits=())


CHECK = Check(
    find, RowKind.LEAKS, reads=Data.NONE, excused_by=("same_environment",), cured_by_a_value=True
)
