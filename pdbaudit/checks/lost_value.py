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

## What it cannot see

A `Binary` arrives as its base64 text, and a `Regexp`, a `Timestamp`, `default`
or a hash's integer key as a string. None can be told from a string that was
meant, so none is reported. Export the base64 on purpose, in a define that
calls `Binary()` on the receiver.

A dropped `Sensitive` parameter leaves no trace, except in a fragment. Where an
exported define's fragment has no content, the define may have made it
`Sensitive` itself, which is fine. So that is info, unless `--manifests` show
that the define does no such thing.
"""

import re

from pdbaudit.checks.contract import Check, CheckInputs, Results
from pdbaudit.checks.findings import Occurrence, Severity
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.puppet.resources import FRAGMENTS, Resource

_BLANK = "has neither content nor source, as happens to Sensitive content"
# What PuppetDB stores in place of a value that it cannot keep.
_REMNANTS = {
    "a redaction where a Sensitive value was": re.compile(r"Sensitive \[value redacted\]"),
    "the source text of a Deferred": re.compile(r"Deferred\(\{\\?['\"]name\\?['\"] => "),
}


def find(inputs: CheckInputs) -> Results:
    fleet = inputs.fleet
    lost: dict[Export, str] = {}
    perhaps_lost: dict[Export, str] = {}
    for export in fleet.exports.active:
        loss = _describe_loss(export)
        if loss and not _is_overridden(fleet, export):
            lost[export] = loss
            continue
        is_collected_define = export.type not in FRAGMENTS and fleet.copies.is_received(export)
        if is_collected_define and any(map(_is_blank, fleet.concats.fragments_in(export))):
            losses = lost if _only_passes_values_on(fleet, export) else perhaps_lost
            losses[export] = f"expands to a fragment that {_BLANK}"
    yield from _occurrences(lost, "error")
    yield from _occurrences(perhaps_lost, "info")


def _describe_loss(resource: Resource) -> str:
    """Return the sign that an export or a copy has lost a value, or "" if there is none."""
    if resource.type in FRAGMENTS and _is_blank(resource):
        return _BLANK
    for name, value in sorted(resource.parameters.items()):
        text = str(value)
        for remnant, pattern in _REMNANTS.items():
            if pattern.search(text):
                return f"has, in {name}, {remnant}"
    return ""


def _is_blank(fragment: Resource) -> bool:
    return "content" not in fragment.parameters and "source" not in fragment.parameters


def _is_overridden(fleet: Fleet, export: Export) -> bool:
    """Return whether a collector's override supplies the lost value on every receiver."""
    copies = fleet.copies.of_export(export).copy.distinct
    return bool(copies) and not any(_describe_loss(copy) for copy in copies)


def _only_passes_values_on(fleet: Fleet, export: Export) -> bool:
    """Return whether the manifests show that the exported define makes no value Sensitive."""
    define = fleet.manifests.outlines(export.node.environment).definition(export.type.lower())
    if define is None or define.makes_values:
        return False
    return define.uses <= {type_.lower() for type_ in FRAGMENTS}


def _occurrences(losses: dict[Export, str], severity: Severity) -> Results:
    verb = "lose" if severity == "error" else "may lose"
    for family, rows in Flows.of_exports(losses).by_family():
        first = rows.exports[0]
        yield Occurrence(
            severity=severity,
            message=f"{family.heading} {verb} a value on the way",
            fix=(
                f"At {family.location}, export a define that takes the name of the value and looks "
                "it up, or defers it, on the receiver."
            ),
            rows=rows,
            family=family,
            evidence=(f"{first} {losses[first]}",),
            inferred=severity == "info",
        )


CHECK = Check(find)
