"""This module writes the policy file of `pdbaudit policy init`, from the fleet as it is today.

The whole file is comments, so it accepts nothing until it is edited. Lines with `##` explain.
Lines with one `#` are rules that hold today: a fact that no flow crosses, and for each type
of export, or each file that fragments go into, the classes that export and that collect.
"""

import glob
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from os.path import commonprefix
from typing import Any, NamedTuple

from pdbaudit.checks.policy import Rule
from pdbaudit.checks.shared.crossings import Sides
from pdbaudit.checks.shared.rules import selects
from pdbaudit.common.escaping import paragraph, printable
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows

_BOUNDARIES_SHOWN = 8
_TARGETS_NAMED = 3  # if one declaration has more targets, a pattern stands for them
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
_RESTRICTIONS = (
    "Any node can export anything, and any node can collect it. Each rule below keeps some "
    "exports to the nodes with the classes that export them (from_class) and that take them "
    "(to_class) today. `pdbaudit flows --type TYPE` shows who they are."
)
_CLOSING = (
    "To accept a finding, write an [[allow]]: `pdbaudit explain CHECK` has examples. To "
    "demand that exports reach every such node, write a [[require]] like a [[restrict]]."
)


def starter_policy(fleet: Fleet) -> str:
    """Return the text of the file."""
    sections = [_OPENING, _boundaries_section(fleet), _environments_section(fleet), _OTHER_SETTINGS]
    pools = _find_pools(fleet)
    if pools:
        sections.append(_comment(_RESTRICTIONS))
    sections += [_restrict_pool(fleet, *pool) for pool in pools]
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
            # The best fact keeps the most flows within one value, less the share that would stay
            # within one if exporters and receivers were paired at random.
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


def _find_pools(fleet: Fleet) -> list[tuple[str, str]]:
    """Return each type that is exported, with a pattern for each target, or "" if it has none."""
    families = list(dict.fromkeys(export.family for export in fleet.exports.active))
    patterns = {family.target: glob.escape(family.target) for family in families}
    for declared in grouped(families, lambda family: str(family.location)).values():
        targets = {family.target for family in declared}
        if len(targets) > _TARGETS_NAMED:
            # So many targets usually mean a file for each host. A pattern covers new hosts too.
            pattern = _pattern_for(targets)
            if not any(fnmatchcase(other, pattern) for other in patterns.keys() - targets):
                patterns |= dict.fromkeys(targets, pattern)
    return sorted({(family.type, patterns[family.target]) for family in families})


def _pattern_for(targets: set[str]) -> str:
    """Return a pattern such as /etc/*.cfg: the targets' common start, a star, and common end."""
    start = commonprefix(list(targets))  # noqa: RUF071 (part of a file's name is meant)
    backwards = [target.removeprefix(start)[::-1] for target in targets]
    end = commonprefix(backwards)[::-1]  # noqa: RUF071
    return f"{glob.escape(start)}*{glob.escape(end)}"


def _restrict_pool(fleet: Fleet, type_: str, target: str) -> str:
    """Return a comment that counts these exports, and the rules that hold for them today."""
    rule = Rule("", type=(type_.lower(),), target=(target,) if target else ())
    candidates = [*fleet.exports.of_type(type_), *fleet.queries.node_rows]
    exports = {export for export in candidates if selects(fleet, rule, export)}
    flows = Flows.joined([fleet.copies.of_type(type_), fleet.queries.flows])
    flows = flows.where(export=lambda export: export in exports)
    active = [export for export in exports if export.active]
    exporters = count(len({export.node for export in active}), "node")
    receivers = count(len(flows.receivers), "node") if flows else "no other node"
    summary = f"{type_}: {len(active):,} from {exporters}, taken by {receivers}."

    selector = {"type": [type_], "target": list(rule.target)}
    senders = {export.containers[-1] if export.containers else "main" for export in active}
    from_class = _as_classes(senders)
    to_class = _as_classes({at.code_name for at in flows.collected_at.distinct if at.container})
    by_receivers = _declarations_by_receivers(flows)
    # If some declarations reach only some of those classes, each group gets a narrower rule.
    if by_receivers.keys() <= {to_class}:
        rules = [_format_rule(selector, from_class=from_class, to_class=to_class)]
    else:
        rules = [_format_rule(selector, from_class=from_class)]
        for classes, declared_in in by_receivers.items():
            rules.append(_format_rule(selector | {"exported_by": declared_in}, to_class=classes))
    return "\n".join([_comment(summary), *filter(None, rules)])


def _declarations_by_receivers(flows: Flows) -> dict[tuple[str, ...], list[str]]:
    """Return the classes and defines that export, by the classes that take their exports."""
    receiving: dict[str, set[str]] = defaultdict(set)
    for export, collected_at in flows.export.paired_with(flows.collected_at):
        # A rule's `exported_by` selects what is declared at any depth within the class.
        for name in export.containers if collected_at.container else ():
            receiving[name].add(collected_at.code_name)
    declarations = defaultdict(list)
    for name in sorted(receiving.keys() & {export.family.declared_in for export in flows.exports}):
        declarations[_as_classes(receiving[name])].append(name)
    return declarations


def _format_rule(selector: Mapping[str, Sequence[str]], **demands: Sequence[str]) -> str:
    """Return a [[restrict]] with the keys that have values, or "" if it would demand nothing."""
    if not any(demands.values()):
        return ""
    lines = ["# [[restrict]]"]
    for key, values in {**selector, **demands}.items():
        if len(values) == 1:
            lines.append(f"# {key} = {_as_toml(values[0])}")
        elif values:
            items = ", ".join(_as_toml(value) for value in values)
            lines.append(paragraph(items, 79, f"# {key} = [", "#   ") + "]")
    return "\n".join(lines)


def _as_classes(names: set[str]) -> tuple[str, ...]:
    """Return the names in order, or () if one is top scope or a node block: neither is a class."""
    if any(name == "main" or name.startswith("node ") for name in names):
        return ()
    return tuple(sorted(names))
