"""A value does not survive being exported.

Severity: error.

## Evidence

PuppetDB stores no `Sensitive` or `Deferred` value. A `Sensitive` parameter is
dropped, one inside a hash or an array becomes "Sensitive [value redacted]", and
a `Deferred` reaches the receiver as its own source text. This is reported when
an export holds such a remnant, or a fragment has neither content nor source.

## Before

    @@concat::fragment { $name: content => Sensitive($token), ... }

## After

Export a name for the secret, and look it up where it is collected:

    define keys::entry (String $key) {
      concat::fragment { $name: content => Sensitive(lookup($key)), ... }
    }
    @@keys::entry { $name: key => 'keys::token' }

## How to accept it

    [[allow]]
    check = "lost-value"
    tag = "keys"
    reason = "only its own node collects it"

## What it cannot see

A dropped `Sensitive` parameter of any other type leaves no trace. Where an
exported define's fragment has no content, the define may have made it
`Sensitive` itself, which is fine. So that is info, unless `--manifests` show
that the define does no such thing.
"""

import re
from collections.abc import Iterator

from pdbaudit.checks.evidence.grouping import by_family, labelled
from pdbaudit.fleet.collecting import Collecting
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.codes import distinct
from pdbaudit.model.findings import Finding, Result, Severity
from pdbaudit.model.flows import Flows
from pdbaudit.model.policy import Policy
from pdbaudit.puppet.resources import FRAGMENTS, Resource

_BLANK = "has neither content nor source, as happens to Sensitive content"
_REMNANTS = {
    "a redaction where a Sensitive value was": re.compile(r"Sensitive \[value redacted\]"),
    "the source text of a Deferred": re.compile(r"Deferred\(\{\\?['\"]name\\?['\"] => "),
}


def check(fleet: Fleet, policy: Policy) -> Iterator[Result]:
    lost = {}
    for export in fleet.active_exports():
        if loss := _loss(fleet.exports[export]):
            copies = distinct(fleet.flows.of_exports(export, export + 1).copy)
            # A collector's override may put the value back.
            if not copies or any(_loss(fleet.resources[copy]) for copy in copies):
                lost[export] = loss
    perhaps_lost: dict[int, str] = {}
    for export in sorted(fleet.received.difference(lost)):
        resource = fleet.exports[export]
        inner = fleet.concats.carried(resource) if resource.type not in FRAGMENTS else []
        if fleet.is_active(export) and any(map(_is_blank, inner)):
            sure = fleet.collecting and _only_passes_values_on(fleet, fleet.collecting, export)
            (lost if sure else perhaps_lost)[export] = f"expands to a fragment that {_BLANK}"
    yield from _findings(fleet, lost, "error")
    yield from _findings(fleet, perhaps_lost, "info")


def _only_passes_values_on(fleet: Fleet, collecting: Collecting, export: int) -> bool:
    resource = fleet.exports[export]
    outlines = collecting.outlines(fleet.nodes[resource.node].environment)
    code = outlines.definition(resource.type.lower())
    return (
        code is not None and not code.makes_values and code.uses <= {t.lower() for t in FRAGMENTS}
    )


def _findings(fleet: Fleet, lost: dict[int, str], severity: Severity) -> Iterator[Finding]:
    for family, members in by_family(fleet, lost):
        export, loss = next(iter(members.items()))
        verb = "lose" if severity == "error" else "may lose"
        yield Finding(
            severity=severity,
            message=f"{family.heading} {verb} a value on the way",
            fix=(
                f"At {family.at}, export a define that takes the name of the value and looks it "
                "up, or defers it, on the receiver."
            ),
            rows=Flows.of(export=list(members)),
            family=family,
            evidence=(f"{labelled(fleet, export)} {loss}",),
            inferred=severity == "info",
        )


def _is_blank(fragment: Resource) -> bool:
    return fragment.parameters.keys().isdisjoint(("content", "source"))


def _loss(resource: Resource) -> str:
    if resource.type in FRAGMENTS and _is_blank(resource):
        return _BLANK
    for name, value in sorted(resource.parameters.items()):
        text = str(value)
        for remnant, pattern in _REMNANTS.items():
            if pattern.search(text):
                return f"has, in {name}, {remnant}"
    return ""
