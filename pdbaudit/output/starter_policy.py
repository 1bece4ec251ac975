"""A commented starting policy, from the fleet as it is. It accepts nothing."""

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
from pdbaudit.common.escaping import printable
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import count, some
from pdbaudit.common.wrapping import paragraph
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows

MOST_CANDIDATES = 8
MOST_FAMILIES = 200
# Facts are ranked on about this many flows, and the best are then counted on all.
_SAMPLE = 20_000
_DEEPEST_FACT = 3
# Facter's own facts about the machine, which agree within a cluster only by chance.
_INCIDENTAL = re.compile(
    r"(os|kernel\w*|memory\w*|swap\w*|processor\w*|physicalprocessorcount|disks|partitions|dmi|ssh\w*"
    r"|mountpoints|block\w+|ruby\w*|\w*uptime\w*|load_averages|\w*version|lsb\w+|operatingsystem\w*"
    r"|osfamily|architecture|hardware\w+|bios\w+|board\w+|identity|path|filesystems|augeas|mtu\w*"
    r"|is_virtual|virtual|hypervisors|interfaces|networking\.(interfaces|mtu|primary)|selinux\w*"
    r"|clientnoop|trusted\.authenticated)(\..*)?"
)


class Boundary(NamedTuple):
    fact: str
    sides: int
    bounded: int  # flows whose ends agree
    crossing: int


def starter_policy(fleet: Fleet) -> str:
    lines = [
        *_comment(
            "A pdbaudit policy. Everything here is a comment. The lines with one # are rules that "
            "hold in the fleet as it is, which is not proof of what was meant. Uncomment those "
            "that you intend, and pass this file with --policy."
        ),
        "",
        *_boundaries(fleet),
        "",
        *_environments(fleet),
        "",
        *_comment("Classes and defines whose exports describe only their own host."),
        _example('local = ["daemon::conf::b"]'),
        "",
        *_comment("Sections and keys that your files repeat by design."),
        _example('repeatable_sections = ["upstream"]'),
        _example('repeatable_keys = ["seed"]'),
    ]
    active = grouped(fleet.exports.active, lambda export: export.family)
    families = list(active)
    for (type_, code), alike in groupby(families[:MOST_FAMILIES], lambda each: each.key[:2]):
        lines.append("")
        for family in alike:
            lines += _family(fleet, family, active[family])
        lines += _restriction(fleet, type_, code)
    lines += _sources(fleet, families[:MOST_FAMILIES])
    if len(families) > MOST_FAMILIES:
        lines += ["", *_comment(f"`pdbaudit exports` lists all {len(families):,} families.")]
    lines += [
        "",
        *_comment(
            "To accept a finding, write an [[allow]]: `pdbaudit explain CHECK` has examples. To "
            "demand that exports reach every such node, write a [[require]] like a [[restrict]]."
        ),
    ]
    return "\n".join(lines) + "\n"


def _comment(text: str) -> list[str]:
    return paragraph(printable(text), 80, "## ", "## ").split("\n")


def _example(setting: str) -> str:
    return f"## For example: {setting}"


def _toml(value: str | list[str]) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return printable(json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f"))


def _boundaries(fleet: Fleet) -> Iterator[str]:
    candidates = boundary_candidates(fleet)
    if not candidates:
        yield from _comment("Facts that no flow may cross. None bounds most flows today.")
        yield _example('boundaries = ["hostgroup"]')
        return
    yield from _comment("Facts that no flow may cross. These bound most flows already:")
    for fact, sides, bounded, crossing in candidates:
        within = f"{count(bounded, 'flow')} within one, {crossing:,} across"
        yield f"##   {printable(fact)}: {sides:,} values; {within}"
    if uncrossed := [each.fact for each in candidates if not each.crossing]:
        yield f"# boundaries = {_toml(uncrossed[:1])}"
    else:
        yield _example(f"boundaries = {_toml([candidates[0].fact])}")
    yield from _comment(
        "For some exports only, write a [[boundary]]: `pdbaudit explain cross-boundary`."
    )


def boundary_candidates(fleet: Fleet) -> list[Boundary]:
    """The facts that split the fleet, and on which the ends of most flows agree."""
    values: dict[str, dict[Node, Any]] = defaultdict(dict)
    for node in filter(lambda each: each.audited, fleet.nodes):
        for fact, value in _leaves(node.facts or {}):
            values[fact][node] = value
    flows = fleet.copies.traced
    sample = flows[:: max(1, len(flows) // _SAMPLE) | 1]
    involved = {*sample.receivers, *sample.exporters}
    ranked = []
    for fact, by_node in values.items():
        sizes = Counter(map(Sides(by_node.get).of, involved & by_node.keys()))
        if len(sizes) > 1 and 2 * sizes.total() > len(involved):
            found = _measured(fact, by_node, sample)
            if 2 * found.bounded > len(sample):
                # A fact that nearly every node agrees on bounds flows without meaning to.
                by_chance = sum(size * size for size in sizes.values()) / sizes.total() ** 2
                ranked.append((by_chance - found.bounded / len(sample), fact))
    return [_measured(fact, values[fact], flows) for _, fact in sorted(ranked)[:MOST_CANDIDATES]]


def _measured(fact: str, values: Mapping[Node, Any], flows: Flows) -> Boundary:
    sides = Sides(values.get)
    placed = flows.where(exporter=values.__contains__, receiver=values.__contains__)
    crossing = len(sides.crossing(flows))
    return Boundary(fact, len(set(map(sides.of, values))), len(placed) - crossing, crossing)


def _leaves(facts: Any, prefix: str = "", depth: int = 1) -> Iterator[tuple[str, Any]]:
    for key, value in facts.items():
        if "." in key or _INCIDENTAL.fullmatch(prefix + key):
            continue
        if isinstance(value, dict) and depth < _DEEPEST_FACT:
            yield from _leaves(value, f"{prefix}{key}.", depth + 1)
        elif isinstance(value, str | int):
            yield prefix + key, value


def _environments(fleet: Fleet) -> Iterator[str]:
    nodes = Counter(node.environment for node in fleet.nodes if node.audited and node.environment)
    listed = some((f"{name} ({count(n, 'node')})" for name, n in nodes.most_common()), 10)
    yield from _comment(f"Environments that may share exports. In use: {listed or 'none'}.")
    yield _example('same_environment = [["production", "feature_*"]]')


def _family(fleet: Fleet, family: Family, exports: list[Export]) -> list[str]:
    reached = []
    for code, flows in fleet.copies.of_family(family).by_collecting_code():
        reached.append(f"{code or 'unknown code'} on {some(certnames(flows.receivers))}")
    for code, flows in fleet.queries.flows.where(
        export=set(exports).__contains__
    ).by_collecting_code():
        reached.append(f"a query in {code} on {some(certnames(flows.receivers))}")
    target = f" for {family.target}" if family.target else ""
    senders = count(len({export.node for export in exports}), "node")
    return _comment(
        f"{family.heading}{target}: {len(exports):,} from {senders}, at {family.location}. "
        + (f"Collected by {'; '.join(reached)}." if reached else "No other node collects them.")
    )


def _restriction(fleet: Fleet, type_: str, code: str) -> Iterator[str]:
    """A rule that confines these exports to the classes that take them today."""
    flows = Flows.joined([fleet.copies.of_type(type_), fleet.queries.flows])
    flows = flows.where(export=lambda export: export.type == type_ and code in export.containers)
    takers = sorted({site.code_name for site in flows.collected_at.distinct if site.container})
    if _are_classes(takers):
        yield "# [[restrict]]"
        yield f"# type = {_toml(type_)}"
        yield f"# exported_by = {_toml(code)}"
        yield f"# to_class = {_toml(takers)}"


def _sources(fleet: Fleet, families: list[Family]) -> Iterator[str]:
    """Rules that let only the classes which export something today go on doing so."""
    for type_, target in dict.fromkeys((family.type, family.target) for family in families):
        selecting = Rule("", type=(type_.lower(),), target=(glob.escape(target),) if target else ())
        exports = fleet.exports.of_type(type_)
        senders = set()
        for export in exports:
            if export.active and selects(fleet, selecting, export):
                senders.add(export.containers[-1] if export.containers else "main")
        if _are_classes(sorted(senders)):
            yield ""
            yield from _comment(f"Any node can export {type_} resources. Today these classes do.")
            yield from ("# [[restrict]]", f"# type = {_toml(type_)}")
            yield from (f"# target = {_toml(each)}" for each in selecting.target)
            yield f"# from_class = {_toml(sorted(senders))}"


def _are_classes(names: list[str]) -> bool:
    """Top scope and node blocks say nothing of a node's role."""
    return bool(names) and not any(name == "main" or name.startswith("node ") for name in names)
