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

from collections.abc import Iterator, Sequence

from pdbaudit.checks.contract import Check, Data, Result
from pdbaudit.checks.evidence.clashes import Claim, Clash, ContestedSetting, find_clashes
from pdbaudit.checks.evidence.rules import is_inside
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.caveats import Unchecked
from pdbaudit.model.exports import Export, Family
from pdbaudit.model.findings import Fault, Intent
from pdbaudit.model.flows import Flows
from pdbaudit.model.policy import Policy, Premise
from pdbaudit.predict.next_run import NextRun
from pdbaudit.puppet.concat import Fragment
from pdbaudit.puppet.names import code_name


def find(fleet: Fleet, policy: Policy, next_run: NextRun) -> Iterator[Result]:
    local = [code_name(name) for name in policy.local]
    declared = {export for export in fleet.exports if local and is_inside(export, local)}
    clashes = find_clashes(fleet, policy)
    merged = {file.path for file in fleet.concats.all_files if file.format != "plain"}
    for family, flows in fleet.trail.by_family():
        exports, clash = fleet.exports.of_family(family), clashes.get(family)
        leaking = declared.intersection(exports)
        if clash:
            leaking.update(_like_the_clashing(fleet, exports, clash.setting))
        if not leaking:
            yield from _unreadable_text(fleet, family, flows, merged)
            continue
        for collecting, rows in flows.where(export=leaking.__contains__).by_collecting_code():
            premises = () if declared.isdisjoint(rows.exports) else policy.local_premises
            yield _fault(family, collecting, rows, clash, premises)


def _like_the_clashing(
    fleet: Fleet, exports: Sequence[Export], setting: ContestedSetting
) -> Iterator[Export]:
    """The family, but for what a general-purpose define exports on behalf of other classes."""
    by_caller = grouped(exports, lambda export: export.containers)
    for siblings in by_caller.values():
        if len(by_caller) == 1 or any(_mentions(fleet, export, setting) for export in siblings):
            yield from siblings


def _mentions(fleet: Fleet, export: Export, setting: ContestedSetting) -> bool:
    mark = f"[{setting.section}]" if setting.openings > 1 else setting.key
    fragments = map(fleet.concats.fragment, fleet.concats.carried(export))
    return export in setting.exports or any(mark in (each.text or "") for each in fragments)


def _fault(
    family: Family, collecting: str, rows: Flows, clash: Clash | None, declared: tuple[Premise, ...]
) -> Fault:
    evidence = ["--local or the policy declares it host-local"] if declared else []
    fix = f"Remove @@ at {family.location}, so that each host applies only its own."
    mixed = bool(clash and clash.mixed and clash.with_own and not declared)
    if clash:
        evidence.append(_described(clash.setting))
    if clash and mixed:
        setting = clash.setting
        part = f"[{setting.section}]" if setting.openings > 1 else f'"{setting.key}"'
        fix = (
            f"Split the text at {family.location}: move {part} into a fragment of its own that is "
            "not exported, and go on exporting the rest, which other hosts need. No collector can "
            "separate the two while they share a fragment."
        )
    return Fault(
        severity="error" if declared or (clash and clash.with_own) else "info",
        message=f"{family.heading} describe one host, but reach others",
        fix=fix,
        rows=rows,
        family=family,
        collecting=collecting,
        evidence=tuple(evidence),
        values=(_values(clash.setting),) if clash else (),
        premises=declared,
        intent=Intent(own_host=True, separable=not mixed),
        inferred=not declared,
    )


def _described(setting: ContestedSetting) -> str:
    values = count(setting.distinct_values, "value")
    place = f"{setting.path} on {setting.node.name}"
    if setting.openings > 1:
        opened = f"opens [{setting.section}] {setting.openings:,} times"
        text = f'{place} {opened}, with {values} of "{setting.key}"'
    else:
        text = f'{place} has {values} of "{setting.key}", which names one host'
    if not setting.own_claims:
        return f"{text}; none is the node's own"
    presumed = all(claim.piece.presumed for claim in setting.own_claims)
    return f"{text}; its own is presumed to be collected" if presumed else text


def _values(setting: ContestedSetting) -> str:
    def quoted(claim: Claim) -> str:
        origin = claim.piece.export.node if claim.piece.export else setting.node
        return f"{setting.key} = {claim.value} (from {origin.name})"

    return some(setting.claims, shown=quoted)


def _unreadable_text(
    fleet: Fleet, family: Family, flows: Flows, merged: set[str]
) -> Iterator[Unchecked]:
    concats = fleet.concats
    fragments: set[Fragment] = set()
    for copy in flows.copy.distinct:
        fragments.update(map(concats.fragment, concats.carried(copy)))
    if any(fragment.sources for fragment in fragments):
        yield Unchecked("sourced-text", "text behind `source =>` is not in PuppetDB", family=family)
    elif any(merged & concats.file_names(fragment) for fragment in fragments):
        yield Unchecked("merged-text", "merged YAML or JSON is not read for clashes", family=family)


def _excuses(policy: Policy) -> tuple[str, ...]:
    return (*(f"[{name}]" for name in policy.repeatable_sections), *policy.repeatable_keys)


CHECK = Check(find, leak=True, reads=Data.MANIFESTS, excuses=_excuses)
