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

from pdbaudit.checks.evidence.grouping import by_family, labelled
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.formats.secrets import secrets_in
from pdbaudit.model.codes import NONE
from pdbaudit.model.findings import Finding, Result
from pdbaudit.model.flows import Flows
from pdbaudit.model.policy import Policy


def check(fleet: Fleet, policy: Policy) -> Iterator[Result]:
    exposed = {}
    for export in fleet.active_exports():
        if secret := _secret(fleet.exports[export].parameters):
            exposed[export] = f"holds {secret}"
    for copy, origins in fleet.candidates.items():
        for export in origins:
            exported = fleet.exports[export].parameters
            added = {
                k: v for k, v in fleet.resources[copy].parameters.items() if exported.get(k) != v
            }
            if export not in exposed and (secret := _secret(added)):
                exposed[export] = f"has a copy {_place(fleet, export, copy)} that holds {secret}"
    for family, members in by_family(fleet, exposed):
        export, what = next(iter(members.items()))
        yield Finding(
            severity="warning",
            message=f"{family.heading} put a secret in PuppetDB in clear text",
            fix=(
                "Look the secret up on the receiver and wrap it in Sensitive there; wrapped in an "
                "export, it would be lost. Then change the secret."
            ),
            rows=Flows.of(export=list(members)),
            family=family,
            evidence=(f"{labelled(fleet, export)} {what}",),
        )


def _place(fleet: Fleet, export: int, copy: int) -> str:
    rows = Flows.joined([fleet.flows.of_exports(export, export + 1), fleet.untraced])
    _, node, _, code = next(iter(rows[rows.copy == copy]), (NONE,) * 4)
    if node == NONE:
        return "elsewhere"
    site = fleet.site(code)
    where = f"at {site.collector_at}" if site.collector_at else f"in {site.container}"
    return f"on {fleet.nodes[node].name}" + (f", collected {where}," if site.container else "")


def _secret(parameters: Mapping[str, Any]) -> str:
    for name, value in sorted(parameters.items()):
        if kind := min(secrets_in(value, name), default=""):
            return f"{kind} in its parameter {name}"
    return ""
