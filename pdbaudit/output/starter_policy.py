"""This module writes the policy file of `pdbaudit policy init`, from the fleet as it is today.

The whole file is comments, so it accepts nothing until it is edited. Lines with `##` explain.
Lines with one `#` are rules that hold today: a fact that no flow crosses, the classes that
collect each family of exports, and the classes that export each type.
"""

import glob
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any, NamedTuple

from pdbaudit.checks.policy import Rule
from pdbaudit.checks.shared.crossings import Sides
from pdbaudit.checks.shared.rules import selects
from pdbaudit.common.escaping import paragraph, printable
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows

_BOUNDARIES_SHOWN = 8
_FAMILIES_SHOWN = 200
# Facts are ranked on about this many flows, and only the best are then counted on all.
_SAMPLE_SIZE = 20_000
_DEEPEST_FACT = 3
# Facter's own facts about the machine, which agree within a cluster only by chance.
_MACHINE_FACTS = re.compile(
    r"(os|kernel\w*|memory\w*|swap\w*|processor\w*|physicalprocessorcount|disks|partitions|dmi|ssh\w*"
    r"|mountpoints|block\w+|ruby\w*|\w*uptime\w*|load_averages|\w*version|lsb\w+|operatingsystem\w*"
    r"|osfamily|architecture|hardware\w+|bios\w+|board\w+|identity|path|filesystems|augeas|mtu\w*"
    r"|is_virtual|virtual|hypervisors|interfaces|networking\.(interfaces|mtu|primary)|selinux\w*"
    r"|clientnoop|trusted\.authenticated)(\..*)?"
)
_OPENING = """\
## A pdbaudit policy. Everything here is a comment. The lines with one # are
## rules that hold in the fleet as it is, which is not proof of what was meant.
## Uncomment those that you intend, and pass this file with --policy."""
_OTHER_SETTINGS = """\
## Classes and defines whose exports describe only their own host.
## For example: local = ["daemon::conf::b"]

## Sections and keys that your files repeat by design.
## For example: repeatable_sections = ["upstream"]
## For example: repeatable_keys = ["seed"]"""
_CLOSING = (
    "To accept a finding, write an [[allow]]: `pdbaudit explain CHECK` has examples. To "
    "demand that exports reach every such node, write a [[require]] like a [[restrict]]."
)


def starter_policy(fleet: Fleet) -> str:
    """Return the text of the file."""
    sections = [_OPENING, _boundaries_section(fleet), _environments_section(fleet), _OTHER_SETTINGS]
    exports = grouped(fleet.exports.active, lambda export: export.family)
    families = list(exports)[:_FAMILIES_SHOWN]
    for (type_, declared_in), group in groupby(families, lambda f: (f.type, f.declared_in)):
        lines = [_describe_family(fleet, family, exports[family]) for family in group]
        sections.append("\n".join(lines + _restrict_receivers(fleet, type_, declared_in)))
    for type_, target in dict.fromkeys((family.type, family.target) for family in families):
        if lines := _restrict_exporters(fleet, type_, target):
            sections.append("\n".join(lines))
    if len(exports) > _FAMILIES_SHOWN:
        sections.append(_comment(f"`pdbaudit exports` lists all {len(exports):,} families."))
    sections.append(_comment(_CLOSING))
    return "\n\n".join(sections) + "\n"


def _comment(text: str) -> str:
    return paragraph(printable(text), 80, "## ", "## ")


def _as_toml(value: str | list[str]) -> str:
    if isinstance(value, list):
        return f"[{', '.join(_as_toml(item) for item in value)}]"
    return printable(json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f"))


class _FactSplit(NamedTuple):
    """A _FactSplit says how well one fact would serve as a boundary."""

    fact: str
    values: int  # how many different ones the nodes have
    within: int  # flows whose two ends have the same value
    across: int  # flows whose two ends have different values


def _boundaries_section(fleet: Fleet) -> str:
    splits = _find_boundaries(fleet)
    if not splits:
        explanation = _comment("Facts that no flow may cross. None bounds most flows today.")
        return f'{explanation}\n## For example: boundaries = ["hostgroup"]'
    lines = [_comment("Facts that no flow may cross. These bound most flows already:")]
    for split in splits:
        flows = f"{count(split.within, 'flow')} within one, {split.across:,} across"
        lines.append(f"##   {printable(split.fact)}: {split.values:,} values; {flows}")
    if uncrossed := [split.fact for split in splits if not split.across]:
        lines.append(f"# boundaries = {_as_toml(uncrossed[:1])}")
    else:
        lines.append(f"## For example: boundaries = {_as_toml([splits[0].fact])}")
    advice = "For some exports only, write a [[boundary]]: `pdbaudit explain cross-boundary`."
    return "\n".join([*lines, _comment(advice)])


def _find_boundaries(fleet: Fleet) -> list[_FactSplit]:
    """Return the facts that split the fleet and that most flows stay within, the best first."""
    values_by_fact: dict[str, dict[Node, Any]] = defaultdict(dict)
    for node in fleet.nodes:
        if node.audited:
            for fact, value in _simple_facts(node.facts or {}):
                values_by_fact[fact][node] = value
    flows = fleet.copies.traced
    # The step is odd, so that the sample does not keep to every second receiver.
    sample = flows[:: max(1, len(flows) // _SAMPLE_SIZE) | 1]
    involved = {*sample.receivers, *sample.exporters}
    ranked = []
    for fact, values in values_by_fact.items():
        sides = Sides(values.get)
        sizes = Counter(sides.of(node) for node in involved & values.keys())
        if len(sizes) < 2 or sizes.total() <= len(involved) / 2:
            continue
        within = _measure_split(fact, values, sample).within
        if within > len(sample) / 2:
            # The best fact keeps the most flows within one value, beyond what chance would.
            by_chance = sum(size * size for size in sizes.values()) / sizes.total() ** 2
            ranked.append((by_chance - within / len(sample), fact))
    best = sorted(ranked)[:_BOUNDARIES_SHOWN]
    return [_measure_split(fact, values_by_fact[fact], flows) for _, fact in best]


def _measure_split(fact: str, values: Mapping[Node, Any], flows: Flows) -> _FactSplit:
    def has_fact(node: Node) -> bool:
        return node in values

    sides = Sides(values.get)
    across = len(sides.crossing(flows))
    within = len(flows.where(exporter=has_fact, receiver=has_fact)) - across
    return _FactSplit(fact, len({sides.of(node) for node in values}), within, across)


def _simple_facts(facts: Any, prefix: str = "", depth: int = 1) -> Iterator[tuple[str, Any]]:
    """Yield the dotted name and value of each string, integer or boolean but machine facts."""
    for key, value in facts.items():
        if "." in key or _MACHINE_FACTS.fullmatch(prefix + key):
            continue
        if isinstance(value, dict) and depth < _DEEPEST_FACT:
            yield from _simple_facts(value, f"{prefix}{key}.", depth + 1)
        elif isinstance(value, str | int):
            yield prefix + key, value


def _environments_section(fleet: Fleet) -> str:
    sizes = Counter(node.environment for node in fleet.nodes if node.audited and node.environment)
    in_use = some([f"{name} ({count(size, 'node')})" for name, size in sizes.most_common()], 10)
    explanation = _comment(f"Environments that may share exports. In use: {in_use or 'none'}.")
    return f'{explanation}\n## For example: same_environment = [["production", "feature_*"]]'


def _describe_family(fleet: Fleet, family: Family, exports: list[Export]) -> str:
    """Return a comment that says who exports the family, and who collects or queries it."""
    receivers = []
    for code, flows in fleet.copies.of_family(family).by_collecting_code():
        receivers.append(f"{code or 'unknown code'} on {some(certnames(flows.receivers))}")
    queried = fleet.queries.flows.where(export=lambda e: e.family is family and e.active)
    for code, flows in queried.by_collecting_code():
        receivers.append(f"a query in {code} on {some(certnames(flows.receivers))}")
    target = f" for {family.target}" if family.target else ""
    exporters = count(len({export.node for export in exports}), "node")
    origin = f"{family.heading}{target}: {len(exports):,} from {exporters}, at {family.location}."
    if not receivers:
        return _comment(f"{origin} No other node collects them.")
    return _comment(f"{origin} Collected by {'; '.join(receivers)}.")


def _restrict_receivers(fleet: Fleet, type_: str, declared_in: str) -> list[str]:
    """Return the lines of a rule that keeps these exports to the classes that take them today."""

    def is_covered(export: Export) -> bool:
        return export.type == type_ and declared_in in export.containers

    flows = Flows.joined([fleet.copies.of_type(type_), fleet.queries.flows])
    collected_at = flows.where(export=is_covered).collected_at.distinct
    classes = {at.code_name for at in collected_at if at.container}
    if not _are_all_classes(classes):
        return []
    return [
        "# [[restrict]]",
        f"# type = {_as_toml(type_)}",
        f"# exported_by = {_as_toml(declared_in)}",
        f"# to_class = {_as_toml(sorted(classes))}",
    ]


def _restrict_exporters(fleet: Fleet, type_: str, target: str) -> list[str]:
    """Return the lines of a rule that lets only today's classes export this type to this target."""
    rule = Rule("", type=(type_.lower(),), target=(glob.escape(target),) if target else ())
    classes = set()
    for export in fleet.exports.of_type(type_):
        if export.active and selects(fleet, rule, export):
            classes.add(export.containers[-1] if export.containers else "main")
    if not _are_all_classes(classes):
        return []
    return [
        _comment(f"Any node can export {type_} resources. Today these classes do."),
        "# [[restrict]]",
        f"# type = {_as_toml(type_)}",
        *(f"# target = {_as_toml(pattern)}" for pattern in rule.target),
        f"# from_class = {_as_toml(sorted(classes))}",
    ]


def _are_all_classes(names: set[str]) -> bool:
    """Tell whether there are names, and none is top scope or a node block, which name no role."""
    return bool(names) and not any(name == "main" or name.startswith("node ") for name in names)
