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

## How to accept it

Widen the rule, as in `from_class = ["profile::app", "profile::reports"]`, or:

    [[allow]]
    check = "wrong-source"
    exporter = "migration01.*"
    reason = "it reads the database until the move is done"

## What it cannot see

A node chooses its own facts, all but `trusted`. With `from_facts`, exporters
that have no stored facts are listed as not checked.
"""

from collections.abc import Iterator

from pdbaudit.checks.contract import Check, Data, Result
from pdbaudit.checks.findings import Occurrence
from pdbaudit.checks.policy import Policy, Rule
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.checks.shared.rules import AppliedRule, why_nothing_is_selected
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows


def find(fleet: Fleet, policy: Policy, next_run: NextRun) -> Iterator[Result]:
    for rule in _rules(policy):
        source = AppliedRule(fleet, rule, rule.source)
        exporters = {export.node for export in source.exports if export.active}
        strangers = exporters - source.nodes - source.without_facts
        unwanted = Flows.of_exports(each for each in source.exports if each.node in strangers)
        for family, rows in unwanted.by_family():
            yield _fault(fleet, rule, family, rows.exports)
        yield from source.not_checked(source.without_facts & exporters)


def _rules(policy: Policy) -> list[Rule]:
    return [rule for rule in policy.restrict if rule.source]


def _fault(fleet: Fleet, rule: Rule, family: Family, exports: list[Export]) -> Occurrence:
    read = fleet.queries.flows.where(export=set(exports).__contains__)
    flows = Flows.joined([fleet.copies.of_exports(exports), read])
    waiting = Flows.of_exports(set(exports).difference(flows.exports))
    exporters = some(certnames(export.node for export in exports))
    return Occurrence(
        severity="error",
        message=f"{family.heading} come from nodes without {rule.source}",
        fix=(
            f"Remove the export at {family.location}, or take it off these nodes. What receivers "
            "have applied stays there unless something purges it."
        ),
        rows=Flows.joined([flows, waiting]),
        family=family,
        subject=str(rule.source),
        evidence=(f"the policy's {rule.name} asks for {rule.source}, which is not on {exporters}",),
        prerequisites=(rule.prerequisite,),
        inferred=False,
    )


CHECK = Check(
    find,
    reads=Data.NONE,
    lacks=lambda fleet, policy: why_nothing_is_selected(
        fleet, _rules(policy), "[[restrict]] with a from_ key"
    ),
    marks_routes=True,
    fixed_by_retiring=True,
    flows_should_end=True,
)
