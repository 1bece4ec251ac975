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

A `Binary` arrives as its base64 text, and a `Regexp`, a `Timestamp`, `default`
or a hash's integer key as a string. None can be told from a string that was
meant, so none is reported. Export the base64 on purpose, in a define that
calls `Binary()` on the receiver.

A dropped `Sensitive` parameter of any other type leaves no trace. Where an
exported define's fragment has no content, the define may have made it
`Sensitive` itself, which is fine. So that is info, unless `--manifests` show
that the define does no such thing.
"""

import re
from collections.abc import Iterator

from pdbaudit.checks.contract import Check, Result
from pdbaudit.checks.findings import Occurrence, Severity
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.puppet.resources import FRAGMENTS, Resource

_BLANK = "has neither content nor source, as happens to Sensitive content"
_REMNANTS = {
    "a redaction where a Sensitive value was": re.compile(r"Sensitive \[value redacted\]"),
    "the source text of a Deferred": re.compile(r"Deferred\(\{\\?['\"]name\\?['\"] => "),
}


def find(fleet: Fleet, policy: Policy, next_run: NextRun) -> Iterator[Result]:
    lost: dict[Export, str] = {}
    perhaps_lost: dict[Export, str] = {}
    for export in fleet.exports.active:
        if (loss := _loss(export)) and not _is_put_back(fleet, export):
            lost[export] = loss
        elif fleet.copies.is_received(export) and _wraps_a_blank(fleet, export):
            found = lost if _only_passes_values_on(fleet, export) else perhaps_lost
            found[export] = f"expands to a fragment that {_BLANK}"
    yield from _faults(lost, "error")
    yield from _faults(perhaps_lost, "info")


def _is_put_back(fleet: Fleet, export: Export) -> bool:
    """Whether a collector's override supplies the value on every receiver."""
    copies = fleet.copies.of_export(export).copy.distinct
    return bool(copies) and not any(map(_loss, copies))


def _wraps_a_blank(fleet: Fleet, export: Export) -> bool:
    return export.type not in FRAGMENTS and any(map(_is_blank, fleet.concats.fragments_in(export)))


def _only_passes_values_on(fleet: Fleet, export: Export) -> bool:
    outlines = fleet.manifests.outlines(export.node.environment)
    define = outlines.definition(export.type.lower())
    if define is None or define.makes_values:
        return False
    return define.uses <= set(map(str.lower, FRAGMENTS))


def _faults(lost: dict[Export, str], severity: Severity) -> Iterator[Occurrence]:
    for family, rows in Flows.of_exports(lost).by_family():
        verb = "lose" if severity == "error" else "may lose"
        yield Occurrence(
            severity=severity,
            message=f"{family.heading} {verb} a value on the way",
            fix=(
                f"At {family.location}, export a define that takes the name of the value and looks "
                "it up, or defers it, on the receiver."
            ),
            rows=rows,
            family=family,
            evidence=(f"{rows.exports[0]} {lost[rows.exports[0]]}",),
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


CHECK = Check(find)
