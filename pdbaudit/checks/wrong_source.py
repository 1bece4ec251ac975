"""An export comes from a node that the policy does not allow to send it.

Severity: error.

## Evidence

Any node can export into any collector. A `[[restrict]]` in the policy selects
the export, and the exporter lacks its `from_class` or `from_facts`:

    [[restrict]]
    type = "Postgresql::Server::Pg_hba_rule"
    from_class = "profile::app"

It is reported even before a receiver has collected it. `pdbaudit policy init`
proposes such rules from who exports today.

## Before

    class role::bastion {
      @@postgresql::server::pg_hba_rule { 'debug': auth_method => 'trust' }
    }

## After

    class role::bastion {
    }

Or widen the rule, as in `from_class = ["profile::app", "profile::reports"]`.

## What it cannot see

A node chooses its own facts, all but `trusted`. With `from_facts`, exporters
that have no stored facts are listed as not checked.
"""

from pdbaudit.checks.contract import Check, CheckInputs, Data, Results, RowKind
from pdbaudit.checks.findings import Occurrence
from pdbaudit.checks.policy import Policy, Rule
from pdbaudit.checks.shared.crossings import reword_for_query
from pdbaudit.checks.shared.rules import AppliedRule, why_nothing_is_selected
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.exports import Export, Family, NodeRow
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows


def find(inputs: CheckInputs) -> Results:
    for rule in inputs.policy.restrict:
        if not rule.source:
            continue
        applied = AppliedRule(inputs.fleet, rule, rule.source)
        exporters = {export.node for export in applied.exports if export.active}
        not_allowed = {node for node in exporters if applied.forbids(node)}
        unwanted = [export for export in applied.exports if export.node in not_allowed]
        for family, rows in Flows.of_exports(unwanted).by_family():
            yield _occurrence(inputs.fleet, rule, family, set(rows.exports))
        yield from applied.not_checked(exporters)


def _occurrence(fleet: Fleet, rule: Rule, family: Family, exports: set[Export]) -> Occurrence:
    """Return the occurrence for unwanted exports: a row for each flow, or one if there is none."""
    flows = fleet.flows_of(exports)
    uncollected = Flows.of_exports(exports.difference(flows.exports))
    exporters = some(certnames(export.node for export in exports))
    occurrence = Occurrence(
        severity="error",
        message=f"{family.heading} come from nodes without {rule.source}",
        fix=(
            f"Take the export at {family.location} off these nodes. What receivers have applied "
            "stays there unless something purges it."
        ),
        rows=Flows.joined([flows, uncollected]),
        family=family,
        subject=str(rule.source),
        evidence=(f"the policy's {rule.name} asks for {rule.source}, which is not on {exporters}",),
        prerequisites=(rule.prerequisite,),
        inferred=False,
    )
    # A row about a node has no `@@` to take away, so its query is what must change.
    return reword_for_query(occurrence) if isinstance(min(exports), NodeRow) else occurrence


def _why_nothing_to_check(fleet: Fleet, policy: Policy) -> str:
    rules = [rule for rule in policy.restrict if rule.source]
    return why_nothing_is_selected(fleet, rules, "[[restrict]] with a from_ key")


CHECK = Check(
    find, RowKind.FORBIDDEN, reads=Data.NONE, lacks=_why_nothing_to_check, fixed_by_retiring=True
)
