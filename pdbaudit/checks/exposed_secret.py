"""An export holds a private key, a password or a token in clear text.

Severity: warning.

## Evidence

A parameter of the export, or an override on one of its copies, holds a PEM
private key, a URL with a password, a well-known kind of token, or a value under
a name such as `password`, `secret`, `token` or `api_key`. Any client of
PuppetDB can read it, and any node with a collector can take it.

The value is never printed, not even with `--show-values`. Public keys, password
hashes, paths and placeholders do not count.

## Before

    @@backup::client { $name: password => $password }

## After

    @@backup::client { $name: password_key => "backup::password::${name}" }

Look the secret up in the define, on the receiver, and wrap it in `Sensitive`
there. Wrapping it in the export would lose it. Then change the secret.

## How to accept it

    [[allow]]
    check = "exposed-secret"
    type = "Backup::Client"
    reason = "only the Puppet servers may query PuppetDB"

## What it cannot see

A secret under an innocent name, or after a one-letter flag. It goes by
names and shapes, so a clean result is no proof.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from pdbaudit.checks.contract import Check, Result
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.formats.secrets import secrets_in
from pdbaudit.model.exports import Copy, Export
from pdbaudit.model.findings import Fault
from pdbaudit.model.flows import Flows
from pdbaudit.model.policy import Policy
from pdbaudit.predict.next_run import NextRun


def find(fleet: Fleet, policy: Policy, next_run: NextRun) -> Iterator[Result]:
    exposed = {}
    for export in fleet.exports.active:
        if secret := _secret(export.parameters):
            exposed[export] = f"holds {secret}"
    for copy in fleet.trail.flows.copy.distinct + fleet.trail.untraced.copy.distinct:
        for export in copy.candidates:
            added = {k: v for k, v in copy.parameters.items() if export.parameters.get(k) != v}
            if export not in exposed and (secret := _secret(added)):
                exposed[export] = f"has a copy {_place(fleet, export, copy)} that holds {secret}"
    for family, rows in Flows.of_exports(exposed).by_family():
        yield Fault(
            severity="warning",
            message=f"{family.heading} put a secret in PuppetDB in clear text",
            fix=(
                "Look the secret up on the receiver and wrap it in Sensitive there; wrapped in an "
                "export, it would be lost. Then change the secret."
            ),
            rows=rows,
            family=family,
            evidence=(f"{rows.exports[0]} {exposed[rows.exports[0]]}",),
        )


def _place(fleet: Fleet, export: Export, copy: Copy) -> str:
    for flows in (fleet.trail.of_export(export), fleet.trail.untraced):
        if holding := flows.where(copy=lambda held: held is copy):
            node, site = holding.receivers[0], holding.first.site
            where = f"at {site.location}" if site.location else f"in {site.container}"
            return f"on {node.name}" + (f", collected {where}," if site.container else "")
    return "elsewhere"


def _secret(parameters: Mapping[str, Any]) -> str:
    for name, value in sorted(parameters.items()):
        if kind := min(secrets_in(value, name), default=""):
            return f"{kind} in its parameter {name}"
    return ""


CHECK = Check(find, unwanted_flows=lambda fleet, rows: len(fleet.trail.of_exports(rows.exports)))
