"""An export describes only its own host, yet reaches others.

Severity: error. It is a warning where several hosts write a setting of which
their receiver keeps only one value, and info where the clash may be meant, as
when a single value follows the node's own default.

## Evidence

On one node, two hosts give one setting different values, at the same place in
a file. It counts where the format lets the setting or its block stand once, or
where the key names one host, as `server_id` and `bind_addr` do. INI, TOML,
YAML, JSON, XML, properties, shell, brace blocks and `keyword value` lines are
read. Lists never count, nor do blocks that repeat by design, such as
WireGuard's `[Peer]`.

That holds for concat fragments, the `File`s of one drop-in folder, `file_line`s
and `ini_setting`s, also inside an exported define. A `Host` entry that puts its
exporter's name on a loopback address counts too. So do all the exports of a
class that you declare host-local, with `--local` or `local` in the policy.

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

Do not just narrow the collector: it is also how each host gets its own text.
Only where a query reads the exports must the `@@` stay.
If the fragment also holds text that is meant to be shared, split it in two
first, and keep `@@` on the shared part.

Some programs keep only the last line of a setting that lists hosts, as with
Zabbix's `Server` and Dovecot's `director_servers`. Those values are wanted, so
join them on the receiver: export a define that adds only the value to one line,
or get the hosts with `puppetdb_query`. So are those of a numbered key, such as
ZooKeeper's `server.1`: each host needs a number of its own.

## How to accept it

If the file's format repeats the section or key on purpose, say so:

    repeatable_sections = ["upstream"]
    repeatable_keys = ["seed"]

A `[[program]]` in the policy says so for some paths only, and can also say
what stands once.

## What it cannot see

Text behind `source =>`. Whether a key of an unknown program is a list, and text
in no known syntax: where peers exchange these, they are listed as not checked.
Other types, such as firewall rules. Declare those with `--local`.
"""

from collections import defaultdict
from collections.abc import Iterator

from pdbaudit.checks.contract import Check, CheckInputs, Data, Results, RowKind, lowered
from pdbaudit.checks.findings import Intent, Occurrence
from pdbaudit.checks.shared.conflicting_values import (
    Conflict,
    GivenValue,
    SettingOnNode,
    find_peers,
)
from pdbaudit.checks.shared.file_conflicts import (
    FragmentConflicts,
    copied_fragments,
    find_resource_conflicts,
)
from pdbaudit.checks.shared.rules import is_inside
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.not_checked import NotChecked
from pdbaudit.puppet.resources import code_name, host_name, strings

_USUAL_LOOPBACKS = ("127.0.0.1", "127.0.1.1", "::1")
_ON_LOOPBACK = "each puts its exporter's name on a loopback address, which is the receiver itself"


def find(inputs: CheckInputs) -> Results:
    fleet, policy = inputs.fleet, inputs.policy
    local_classes = [code_name(name) for name in policy.local]
    declared_local = {e for e in fleet.exports if local_classes and is_inside(e, local_classes)}
    fragments = FragmentConflicts(fleet, policy)
    conflicts, unchecked_files = find_resource_conflicts(fleet, policy)
    conflicts |= fragments.find()
    loopbacks = _find_loopback_entries(fleet)
    lost = {}
    for export in conflicts.keys() - declared_local:
        if conflicts[export].setting.loses_values and not conflicts[export].guess:
            lost[export] = conflicts.pop(export)
    yield from _report_overwrites(fleet, lost)

    # Each export that seems to describe one host has a guess that this is meant, or "".
    guesses = {export: conflict.guess for export, conflict in conflicts.items()} | loopbacks
    errors = declared_local | {export for export, guess in loopbacks.items() if not guess}
    errors.update(export for export, conflict in conflicts.items() if conflict.is_about_one_host)

    for family, flows in fleet.copies.by_family():
        exports = fleet.exports.of_family(family)
        # A finding has one severity, so exports that are only info stay out of one with errors.
        leaking = errors.intersection(exports) or guesses.keys() & exports
        if not leaking:
            reason = unchecked_files.get(family, "")
            yield from _not_checked(fleet, fragments, family, flows, reason)
            continue
        is_read = any(fleet.queries.is_read(export) for export in flows.exports)
        for collecting, rows in fleet.copies.of_exports(sorted(leaking)).by_collecting_code():
            is_declared = not declared_local.isdisjoint(rows.exports)
            evidence = ["--local or the policy declares it host-local"] if is_declared else []
            if not loopbacks.keys().isdisjoint(rows.exports):
                evidence.append(_ON_LOOPBACK)
            is_error, to_split = bool(evidence), None
            conflict = next((conflicts[e] for e in rows.exports if e in conflicts), None)
            if conflict and not is_error and _go_to_another_file(fleet, rows, conflict):
                continue
            if conflict:
                evidence.append(_describe_conflict(conflict.setting))
                is_error = is_error or conflict.with_own_value
                if conflict.with_own_value and conflict.has_shared_text and not is_declared:
                    to_split = conflict.setting
            occurrence = Occurrence(
                severity="error" if is_error else "info",
                message=f"{family.heading} describe one host, but reach others",
                fix=_advise(family, to_split, leaking.issuperset(flows.exports), is_read),
                rows=rows,
                family=family,
                collecting=collecting,
                evidence=tuple(evidence),
                values=(_quote_values(conflict.setting),) if conflict else (),
                prerequisites=policy.local_prerequisites if is_declared else (),
                intent=Intent(own_host=True, separable=not to_split),
                inferred=not is_declared,
            )
            first = rows.exports[0]
            yield lowered(occurrence, "" if first in errors else guesses[first])


def _go_to_another_file(fleet: Fleet, flows: Flows, conflict: Conflict) -> bool:
    """Return whether a collector's override sends all these copies away from the conflict's file.

    A monitor may so gather every host's text into an inventory, and that is no leak.
    """
    for export, copy in flows.export.paired_with(flows.copy):
        address = "path" if export.type == "File" else "target"
        if copy.parameters.get(address) == export.parameters.get(address):
            return False
        if conflict.setting.path in fleet.concats.targets(copy):
            return False
    return True


def _report_overwrites(fleet: Fleet, conflicts: dict[Export, Conflict]) -> Iterator[Occurrence]:
    """Yield an occurrence where several hosts write a setting of which a node keeps one value."""
    by_setting = grouped(
        sorted(conflicts), lambda e: (conflicts[e].setting.path, conflicts[e].setting.key)
    )
    for exports in by_setting.values():
        setting = conflicts[exports[0]].setting
        flows = fleet.copies.of_exports(exports)
        # A node that has no value of its own, and is sent just one, loses nothing.
        if all(given.source.export for given in setting.values):
            with_several = find_peers(flows)
            with_several.update(node for node in flows.receivers if len(flows.to(node)) > 1)
            flows = flows.where(receiver=with_several.__contains__)
        for family, collecting, rows in flows.by_route():
            if setting.is_numbered:
                fix = f'At {family.location}, give each host its own number in "{setting.key}".'
            elif setting.holds_a_list:
                fix = (
                    f"At {family.location}, export only the host's value, and have the receiver "
                    f'join all the values into one "{setting.key}" line.'
                )
            else:
                fix = f"See that each receiver gets the export at {family.location} from one host."
            yield Occurrence(
                severity="error" if setting.own_values else "warning",
                message=f"{family.heading} each write one setting, and only one value counts",
                fix=fix,
                rows=rows,
                family=family,
                collecting=collecting,
                evidence=(_describe_conflict(setting),),
                values=(_quote_values(setting),),
            )


def _find_loopback_entries(fleet: Fleet) -> dict[Export, str]:
    """Return the Host entries that put their exporter's name on a loopback address.

    Each comes with a guess that this is meant, or with "".
    """
    by_address: dict[str, list[Export]] = defaultdict(list)
    for export in fleet.exports.of_type("Host"):
        if export.parameters.get("ensure") == "absent":
            continue
        address = str(export.parameters.get("ip"))
        if (address.startswith("127.") or address == "::1") and _names_its_exporter(export):
            by_address[address].append(export)
    guesses: dict[Export, str] = {}
    for address, exports in by_address.items():
        guess = "a loopback address for each peer may be the near end of a tunnel"
        if address in _USUAL_LOOPBACKS or len({export.node for export in exports}) > 1:
            guess = ""
        guesses |= dict.fromkeys(exports, guess)
    return guesses


def _names_its_exporter(entry: Export) -> bool:
    """Return whether a Host entry has its exporter's host name as its name or as an alias."""
    parameters = entry.parameters
    names = strings([parameters.get("name", entry.title), parameters.get("host_aliases")])
    own_name = host_name(entry.node.name).lower()
    return any(name.lower().partition(".")[0] == own_name for name in names)


def _advise(
    family: Family, to_split: SettingOnNode | None, is_whole_family: bool, is_read: bool
) -> str:
    """Return the fix. `to_split` is the leaking setting, if it comes with text that is shared."""
    if to_split:
        part = f"[{to_split.section}]" if to_split.opening_count > 1 else f'"{to_split.key}"'
        unit = "file" if family.type == "File" else "fragment"
        return (
            f"Split the text at {family.location}: move {part} into a {unit} of its own that is "
            "not exported, and go on exporting the rest, which other hosts need."
        )
    if is_read:
        return (
            "Narrow the collector, so that each host takes only its own. Keep the @@ at "
            f"{family.location}, since a query may read these exports."
        )
    if is_whole_family:
        return f"Remove @@ at {family.location}, so that each host applies only its own."
    return (
        f"Declare these without @@, apart from the other exports at {family.location}, "
        "which other hosts need."
    )


def _describe_conflict(setting: SettingOnNode) -> str:
    values = count(setting.distinct_value_count, "value")
    file = f"{setting.path} on {setting.node.name}"
    if setting.opening_count > 1 and setting.section:
        opens = f"opens [{setting.section}] {setting.opening_count:,} times"
        text = f'{file} {opens}, with {values} of "{setting.key}"'
    else:
        text = f'{file} has {values} of "{setting.key}", which {setting.why_one_value}'
    if not setting.own_values:
        return f"{text}; none is the node's own"
    if all(given.source.presumed for given in setting.own_values):
        return f"{text}; its own is presumed to be collected"
    return text


def _quote_values(setting: SettingOnNode) -> str:
    """Return the first few values of the setting, each with the host that it came from."""

    def quote(given: GivenValue) -> str:
        host = given.source.export.node if given.source.export else setting.node
        return f"{setting.key} = {given.value} (from {host.name})"

    return some(setting.values, shown=quote)


def _not_checked(
    fleet: Fleet, conflicts: FragmentConflicts, family: Family, flows: Flows, reason: str
) -> Iterator[NotChecked]:
    """Yield why a family without conflicts may still describe one host, if it may.

    `reason` says why the family's Files could not be checked, or is "".
    """
    fragments = copied_fragments(fleet, flows)
    if any(fragment.sources for fragment in fragments):
        reason = "text behind `source =>` is not in PuppetDB"
        yield NotChecked("sourced-text", reason, family=family)
        return
    for fragment in sorted(fragments, key=lambda fragment: fragment.name):
        reason = reason or conflicts.why_not_checked(fragment)
    # Only peers are worth a mention. It is usual for one server to gather its clients' text.
    if reason and len(find_peers(flows)) > 1:
        reason = f"{reason}; if it is about one host, pass --local {family.declared_in}"
        yield NotChecked("unjudged-text", reason, family=family, routine=True)


CHECK = Check(
    find,
    RowKind.LEAKS,
    reads=Data.MANIFESTS | Data.FILE_TEXTS,
    excused_by=("repeatable_sections", "repeatable_keys", "program"),
)
