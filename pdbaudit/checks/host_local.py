"""A family describes only its own host, yet reaches others.

Severity: error. A clash only on nodes with no value of their own is info.

## Evidence

In a node's assembled concat file, another host's fragment opens the same
section as the node's own text and gives one key a different value. With no
repeated header, only keys that name one host count: `server_id`, `myid`,
`broker.id`, `node.name` and the like. Or you declare it, with `--local` or
`local` in the policy. Every flow of the family is then a leak.

Sections and keys that repeat by design never count: `[Peer]`, `[[table]]` and
its sub-tables, systemd's lists, and whatever one host's own fragment repeats.

## Before

    @@concat::fragment { $facts['networking']['hostname']:
      target  => '/etc/daemon/config',
      content => "[B]\\nloc = ${rack}\\n",
    }
    Concat::Fragment <<| target == '/etc/daemon/config' |>>

## After

    concat::fragment { $facts['networking']['hostname']:
      target  => '/etc/daemon/config',
      content => "[B]\\nloc = ${rack}\\n",
    }

If the fragment also holds text that is meant to be shared, split it in two
first, and keep `@@` on the shared part.

## How to accept it

If the file's format repeats the section or key on purpose, say so:

    repeatable_sections = ["upstream"]
    repeatable_keys = ["seed"]

## What it cannot see

Text behind `source =>`, merged YAML and JSON, settings inside braces, and
types other than fragments. Declare those with `--local`.
"""

from collections.abc import Iterator

import numpy as np

from pdbaudit.checks.evidence.clashes import Clash, find_clashes
from pdbaudit.checks.evidence.rules import is_inside
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.choosing import mask_of
from pdbaudit.fleet.families import Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.codes import NONE, Mask, distinct
from pdbaudit.model.findings import Finding, Result, Unchecked, by_collecting_code
from pdbaudit.model.flows import Flows
from pdbaudit.model.policy import Policy
from pdbaudit.puppet.names import code_name


def check(fleet: Fleet, policy: Policy) -> Iterator[Result]:
    local = [code_name(name) for name in policy.local]
    declared = mask_of(bool(local) and is_inside(export, local) for export in fleet.exports)
    clashes = find_clashes(fleet, policy)
    for family, flows in fleet.flowing():
        clash = clashes.get(int(fleet.family_of[family.exports.start]))
        chosen = declared | _like_the_clashing(fleet, family, clash) if clash else declared
        if chosen[family.exports.start : family.exports.stop].any():
            for collecting, rows in by_collecting_code(fleet, flows[chosen[flows.export]]):
                is_declared = bool(declared[rows.export].any())
                yield _finding(fleet, family, collecting, rows, clash, is_declared)
        elif unseen := _unseen(fleet, flows):
            yield Unchecked(reason=unseen, family=family)


def _like_the_clashing(fleet: Fleet, family: Family, clash: Clash) -> Mask:
    """The family, but for what a general-purpose define exports on behalf of other classes."""
    chosen = np.zeros(len(fleet.exports) + 1, np.bool_)
    callers = {fleet.exports[export].containers for export in family.exports}
    if len(callers) > 1:
        callers = {
            fleet.exports[export].containers
            for export in family.exports
            if _mentions(fleet, export, clash)
        }
    chosen[[e for e in family.exports if fleet.exports[e].containers in callers]] = True
    return chosen


def _mentions(fleet: Fleet, export: int, clash: Clash) -> bool:
    if any(claim.piece.export == export for claim in clash.claims):
        return True
    texts = (fleet.concats.fragment(f).text for f in fleet.concats.carried(fleet.exports[export]))
    mark = f"[{clash.section}]" if clash.openings > 1 else clash.key
    return any(mark in text for text in texts if text)


def _finding(
    fleet: Fleet, family: Family, collecting: str, rows: Flows, clash: Clash | None, declared: bool
) -> Finding:
    evidence = ["--local or the policy declares it host-local"] if declared else []
    fix = f"Remove @@ at {family.at}, so that each host applies only its own."
    mixed = bool(clash and clash.mixed and clash.with_own and not declared)
    if clash:
        evidence.append(_described(fleet, clash))
    if clash and mixed:
        part = f"[{clash.section}]" if clash.openings > 1 else f'"{clash.key}"'
        fix = (
            f"Split the text at {family.at}: move {part} into a fragment of its own that is not "
            "exported, and go on exporting the rest, which other hosts need. No collector can "
            "separate the two while they share a fragment."
        )
    return Finding(
        severity="error" if declared or (clash and clash.with_own) else "info",
        message=f"{family.heading} describe one host, but reach others",
        fix=fix,
        rows=rows,
        family=family,
        collecting=collecting,
        evidence=tuple(evidence),
        values=(_values(fleet, clash),) if clash else (),
        inferred=not declared,
        separable=not mixed,
    )


def _described(fleet: Fleet, clash: Clash) -> str:
    values = count(len({claim.value for claim in clash.claims}), "value")
    place = f"{clash.path} on {fleet.nodes[clash.node].name}"
    if clash.openings > 1:
        opened = f"opens [{clash.section}] {clash.openings:,} times"
        text = f'{place} {opened}, with {values} of "{clash.key}"'
    else:
        text = f'{place} has {values} of "{clash.key}", which names one host'
    if not clash.with_own:
        return f"{text}; none is the node's own"
    presumed = all(claim.piece.presumed for claim in clash.claims if not claim.piece.foreign)
    return f"{text}; its own is presumed to be collected" if presumed else text


def _values(fleet: Fleet, clash: Clash) -> str:
    def origin(export: int) -> str:
        return fleet.nodes[clash.node if export == NONE else fleet.exports[export].node].name

    return some(f"{clash.key} = {c.value} (from {origin(c.piece.export)})" for c in clash.claims)


def _unseen(fleet: Fleet, flows: Flows) -> str:
    """Why the family's text could not be read for clashes, if it could not."""
    concats = fleet.concats
    if not concats.carried(fleet.resources[flows.copy[0]]):
        return ""
    carried = (each for c in distinct(flows.copy) for each in concats.carried(fleet.resources[c]))
    fragments = list(map(concats.fragment, carried))
    if any(fragment.sources for fragment in fragments):
        return "text behind `source =>` is not in PuppetDB"
    if any(concats.merged.intersection(concats.file_names(each)) for each in fragments):
        return "merged YAML or JSON is not read for clashes"
    return ""
