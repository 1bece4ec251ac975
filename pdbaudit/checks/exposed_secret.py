"""An export holds a private key, a password or a token in clear text.

Severity: warning.

## Evidence

The export's title, one of its parameters, or an override on one of its copies
holds a PEM private key, a well-known kind of token, a URL or a command with a
password, a value under a name such as `password`, `secret` or `api_key`, or a
`user:password` under a name such as `http_auth_pair`. Any client of PuppetDB
can read it, and any node with a collector can take it. The evidence says on
which nodes, and in which files, it lands today.

The evidence never quotes the value. Public keys, password hashes, paths,
comments and placeholders do not count.

## Before

    @@backup::client { $name: password => $password }

## After

    @@backup::client { $name: password_key => "backup::password::${name}" }

Look the secret up in the define, on the receiver, and wrap it in `Sensitive`
there. Wrapping it in the export would lose it. Then change the secret.
Where a collector's override adds the secret, the finding leads with that
collector: wrap the value in `Sensitive` in the override.

## What it cannot see

A secret under an innocent name, or after the one-letter flag of a program that
it does not know. It goes by names and shapes, so a clean result is no proof.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from pdbaudit.checks.contract import Check, CheckInputs, Results
from pdbaudit.checks.findings import End, Occurrence
from pdbaudit.common.secrets import secrets_in, secrets_in_text
from pdbaudit.common.verdict import YES
from pdbaudit.common.wording import some
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import CollectedAt, Copy, Flows
from pdbaudit.puppet.core_types import written_path


class _Secret(NamedTuple):
    kind: str
    parameter: str  # empty if the title holds it

    def __str__(self) -> str:
        where = f"parameter {self.parameter}" if self.parameter else "title"
        return f"{self.kind} in its {where}"


def find(inputs: CheckInputs) -> Results:
    fleet = inputs.fleet
    own = {}  # the secrets in exports
    for export in fleet.exports.active:
        if secret := _find_secret(export.title, export.parameters):
            own[export] = secret
    added: dict[Export, dict[Copy, _Secret]] = defaultdict(dict)  # those only in copies
    for copy in fleet.copies.traced.copy.distinct + fleet.copies.untraced.copy.distinct:
        for export in copy.candidates:
            changed = {k: v for k, v in copy.parameters.items() if export.parameters.get(k) != v}
            if export not in own and (secret := _find_secret("", changed)):
                added[export][copy] = secret
    for family, rows in Flows.of_exports([*own, *added]).by_family():
        if holding := [export for export in rows.exports if export in own]:
            yield _describe_in_exports(fleet, family, rows, holding[0], own[holding[0]])
        else:
            yield _describe_in_copies(fleet, family, rows, added)


def _describe_in_exports(
    fleet: Fleet, family: Family, rows: Flows, example: Export, secret: _Secret
) -> Occurrence:
    look_up = "Look the secret up" if secret.parameter else "Take it out of the title, look it up"
    fix = (
        f"{look_up} on the receiver and wrap it in Sensitive there; wrapped in an export, it "
        "would be lost."
    )
    if is_installed := family.location.installed:
        fix = (
            f"Let only the Puppet servers query PuppetDB, since {family.location.module} exports "
            "this and is not yours to edit."
        )
    return Occurrence(
        severity="warning",
        message=f"{family.heading} put a secret in PuppetDB in clear text",
        fix=f"{fix} Then change the secret.",
        edits=() if is_installed else (End.EXPORT,),
        rows=rows,
        family=family,
        evidence=(f"{example} holds {secret}", _describe_landing(fleet, rows.exports)),
        parameters=(secret.parameter,) if secret.parameter else (),
    )


def _describe_landing(fleet: Fleet, exports: list[Export]) -> str:
    """Return the evidence that says which nodes and files the exports reach."""
    own = [export.node for export in exports if fleet.self_collection(export) is YES]
    receivers = certnames(fleet.flows_of(exports).receivers + own)
    if not receivers and any(fleet.queries.is_read(export) for export in exports):
        return "a query may take them to other nodes, and any client of PuppetDB can read them"
    if not receivers:
        return "no other node takes them, but any client of PuppetDB can read them"
    files: set[str] = set()
    for export in exports:
        for fragment in map(fleet.concats.fragment, fleet.concats.fragments_in(export)):
            files.update(file.path for file in fleet.concats.all_files.targeted_by(fragment))
        if path := written_path(export):
            files.add(path)
    where = f", which writes {some(sorted(files), 2)}" if files else ""
    return f"they land in the catalog of {some(receivers)}{where}"


def _describe_in_copies(
    fleet: Fleet, family: Family, rows: Flows, added: Mapping[Export, Mapping[Copy, _Secret]]
) -> Occurrence:
    secrets: dict[Copy, _Secret] = {}
    for export in rows.exports:
        secrets |= added[export]
    holding = fleet.copies.of_exports(rows.exports).where(copy=secrets.__contains__)
    holding = holding or fleet.copies.untraced.where(copy=secrets.__contains__)
    first = holding.first
    assert first.copy and first.receiver
    secret, at = secrets[first.copy], first.collected_at
    where = f" in {at.code_name}" if at.container else ""
    where = f" at {at.location}" if at.location else where
    cause = f"The collector{where}"
    fix = f"Wrap {secret.parameter} in Sensitive in the override of the collector{where}."
    if not _overrides(fleet, family, at, secret.parameter):
        cause = f"The receiver's code{where}"
        fix = (
            f"Wrap {secret.parameter} in Sensitive where the receiver sets it: in an override on "
            f"the collector{where}, or in a default for {family.type}."
        )
    return Occurrence(
        severity="warning",
        message=f"{cause} adds a secret to {family}, which PuppetDB stores in clear text",
        fix=f"{fix} Then change the secret.",
        edits=(End.COLLECTOR,),
        rows=rows,
        family=family,
        evidence=(
            f"{first.copy.ref} on {first.receiver.name} holds {secret}; its export does not",
        ),
        blamed_collectors=tuple(holding.collected_at.distinct),
    )


def _overrides(fleet: Fleet, family: Family, at: CollectedAt, parameter: str) -> bool:
    """Return whether the manifests show that this collector overrides the parameter."""
    for collector in fleet.manifests.collectors_of(family.type):
        names = {override.name for override in collector.overrides}
        if collector.at == at.collector_at and names & {parameter, "*"}:
            return True
    return False


def _find_secret(title: str, parameters: Mapping[str, Any]) -> _Secret | None:
    """Return the first sure secret in the title, or else in a parameter."""
    for secret in secrets_in_text(title):
        if secret.is_certain:
            return _Secret(secret.kind, "")
    for name, value in sorted(parameters.items()):
        if kinds := [secret.kind for secret in secrets_in(value, name) if secret.is_certain]:
            return _Secret(min(kinds), name)
    return None


CHECK = Check(find)
