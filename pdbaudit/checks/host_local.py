"""A family describes only its own host, yet reaches others.

Severity: error. These are info: a clash only on nodes with no value of their
own; an unknown program's drop-in files, if no more than half of their exporters
receive them; and an unusual loopback address that only one exporter uses.

## Evidence

On one node, two hosts give one setting different values, at the same place in
a file's structure. It counts where the format lets the setting or its block
stand once, or where the key names one host: `server_id`, `node.name`,
`bind_addr` and the like. INI, TOML, YAML, JSON, XML, properties, shell
variables, brace blocks and `keyword value` lines are read.

The same holds for the `File`s of one drop-in folder, for `file_line`s with one
`path` and `match`, and for `ini_setting`s of one setting, also inside an
exported define. A `Host` entry that puts its exporter's name on a loopback
address needs no rival. Only the exports that carry the setting are leaks. Or
you declare a class host-local, with `--local` or `local` in the policy, and all
its flows are.

List items never count. Nor do blocks and keys that repeat by design in that
program, such as WireGuard's `[Peer]`, or that one host's own text repeats.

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

A `[[program]]` in the policy says so for some paths only, and can also say
what stands once.

## What it cannot see

Text behind `source =>`. Whether a key of an unknown program is a list: where
peers exchange such text, it is listed as not checked. Other types, such as
firewall rules. Declare those with `--local`.
"""

from collections.abc import Iterator

from pdbaudit.checks.contract import Check, Data, Result, lowered
from pdbaudit.checks.evidence.clashes import FragmentClashes
from pdbaudit.checks.evidence.contests import Claim, Clash, ContestedSetting, peers_among
from pdbaudit.checks.evidence.loopbacks import loopback_entries
from pdbaudit.checks.evidence.resource_clashes import resource_clashes
from pdbaudit.checks.findings import Intent, Occurrence
from pdbaudit.checks.policy import Policy, Prerequisite
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.checks.shared.rules import is_inside
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.exports import Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.not_checked import NotChecked
from pdbaudit.puppet.concat import Fragment
from pdbaudit.puppet.names import code_name

_ON_LOOPBACK = "each puts its exporter's name on a loopback address, which is the receiver itself"


def find(fleet: Fleet, policy: Policy, next_run: NextRun) -> Iterator[Result]:
    local = [code_name(name) for name in policy.local]
    declared = {export for export in fleet.exports if local and is_inside(export, local)}
    fragments = FragmentClashes(fleet, policy)
    clashes, doubts = resource_clashes(fleet, policy)
    clashes |= fragments.find()
    loopbacks = loopback_entries(fleet)
    guesses = {export: clash.guess for export, clash in clashes.items()} | loopbacks
    errors = declared | {export for export, guess in loopbacks.items() if not guess}
    errors.update(export for export, clash in clashes.items() if clash.with_own and not clash.guess)
    for family, flows in fleet.copies.by_family():
        exports = fleet.exports.of_family(family)
        # An export that is only info must not ride on an error.
        leaking = errors.intersection(exports) or guesses.keys() & exports
        if not leaking:
            yield from _unjudged_text(fleet, fragments, family, flows, doubts.get(family, ""))
            continue
        for collecting, rows in flows.where(export=leaking.__contains__).by_collecting_code():
            prerequisites = () if declared.isdisjoint(rows.exports) else policy.local_prerequisites
            clash = next((clashes[each] for each in rows.exports if each in clashes), None)
            on_loopback = not loopbacks.keys().isdisjoint(rows.exports)
            whole = leaking.issuperset(flows.exports)
            fault = _fault(family, collecting, rows, clash, prerequisites, on_loopback, whole)
            first = rows.exports[0]
            yield lowered(fault, "" if first in errors else guesses[first])


def _fault(
    family: Family,
    collecting: str,
    rows: Flows,
    clash: Clash | None,
    declared: tuple[Prerequisite, ...],
    on_loopback: bool,
    whole: bool,
) -> Occurrence:
    evidence = ["--local or the policy declares it host-local"] if declared else []
    evidence += [_ON_LOOPBACK] if on_loopback else []
    fix = f"Remove @@ at {family.location}, so that each host applies only its own."
    if not whole:
        fix = (
            f"Declare these without @@, apart from the other exports at {family.location}, "
            "which other hosts need."
        )
    mixed = bool(clash and clash.mixed and clash.with_own and not declared)
    if clash:
        evidence.append(_described(clash.setting))
    if clash and mixed:
        setting = clash.setting
        part = f"[{setting.section}]" if setting.openings > 1 else f'"{setting.key}"'
        unit = "file" if family.type == "File" else "fragment"
        fix = (
            f"Split the text at {family.location}: move {part} into a {unit} of its own that is "
            "not exported, and go on exporting the rest, which other hosts need. No collector can "
            f"separate the two while they share a {unit}."
        )
    return Occurrence(
        severity="error" if declared or on_loopback or (clash and clash.with_own) else "info",
        message=f"{family.heading} describe one host, but reach others",
        fix=fix,
        rows=rows,
        family=family,
        collecting=collecting,
        evidence=tuple(evidence),
        values=(_values(clash.setting),) if clash else (),
        prerequisites=declared,
        intent=Intent(own_host=True, separable=not mixed),
        inferred=not declared,
    )


def _described(setting: ContestedSetting) -> str:
    values = count(setting.distinct_values, "value")
    place = f"{setting.path} on {setting.node.name}"
    if setting.openings > 1 and setting.section:
        opened = f"opens [{setting.section}] {setting.openings:,} times"
        text = f'{place} {opened}, with {values} of "{setting.key}"'
    else:
        text = f'{place} has {values} of "{setting.key}", which {setting.reason}'
    if not setting.own_claims:
        return f"{text}; none is the node's own"
    presumed = all(claim.presumed for claim in setting.own_claims)
    return f"{text}; its own is presumed to be collected" if presumed else text


def _values(setting: ContestedSetting) -> str:
    def quoted(claim: Claim) -> str:
        origin = claim.export.node if claim.export else setting.node
        return f"{setting.key} = {claim.value} (from {origin.name})"

    return some(setting.claims, shown=quoted)


def _unjudged_text(
    fleet: Fleet, clashes: FragmentClashes, family: Family, flows: Flows, doubt: str
) -> Iterator[NotChecked]:
    concats = fleet.concats
    fragments: set[Fragment] = set()
    for copy in flows.copy.distinct:
        fragments.update(map(concats.fragment, concats.fragments_in(copy)))
    if any(fragment.sources for fragment in fragments):
        yield NotChecked(
            "sourced-text", "text behind `source =>` is not in PuppetDB", family=family
        )
        return
    for fragment in sorted(fragments, key=lambda each: each.name):
        doubt = doubt or clashes.doubt(fragment)
    # Peers exchange text. A single server that gathers its clients' text is no peer.
    if doubt and len(peers_among(flows)) > 1:
        reason = f"{doubt}; if it is about one host, pass --local {family.declared_in}"
        yield NotChecked("unjudged-text", reason, family=family, routine=True)


CHECK = Check(
    find,
    leak=True,
    reads=Data.MANIFESTS | Data.FILE_TEXTS,
    excused_by=("repeatable_sections", "repeatable_keys", "program"),
)
