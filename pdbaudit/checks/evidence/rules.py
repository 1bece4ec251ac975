"""The policy's rules, applied to a fleet."""

from collections.abc import Iterable, Iterator, Sequence

from pdbaudit.checks.policy import NodeKind, Rule, fact_texts
from pdbaudit.common.patterns import matches_any
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.caveats import NotChecked, Notice
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.records import Copy, Export


def is_inside(export: Export, code_names: Iterable[str]) -> bool:
    """Whether one of these classes or defines contains the export."""
    # Where no edges are stored, the automatic tags are the nearest thing.
    return any(matches_any(name, code_names) for name in export.containers or export.tags)


def selects(fleet: Fleet, rule: Rule, origin: Export | Copy) -> bool:
    """Of a copy that cannot be traced, only what it says of itself is known."""
    if rule.type and not matches_any(origin.type.lower(), rule.type):
        return False
    if rule.title and not matches_any(origin.title, rule.title):
        return False
    tags = origin.tags if isinstance(origin, Export) else origin.explicit_tags
    if rule.tag and not any(matches_any(tag, rule.tag) for tag in tags):
        return False
    if rule.target and not any(matches_any(t, rule.target) for t in fleet.concats.targets(origin)):
        return False
    if rule.exported_by:
        return isinstance(origin, Export) and is_inside(origin, rule.exported_by)
    return True


def why_idle(fleet: Fleet, rules: Sequence[Rule], table: str) -> str:
    for rule in rules:
        if any(selects(fleet, rule, export) for export in fleet.exports):
            return ""
    return f"no {table} selects an export" if rules else f"no --policy has a {table}"


class RuleEnd:
    """The exports that a rule selects, and the nodes that may send or must receive them."""

    def __init__(self, fleet: Fleet, rule: Rule, kind: NodeKind) -> None:
        self._rule, self._kind = rule, kind
        self.exports = {export for export in fleet.exports if selects(fleet, rule, export)}
        nodes = {node for node in fleet.nodes if node.audited}
        if kind.classes:
            names = [name for name in fleet.catalogs.code_names if matches_any(name, kind.classes)]
            nodes &= set().union(*map(fleet.instances.of, names))
        self.unknown = {node for node in nodes if kind.facts and node.facts is None}
        self.nodes = set(filter(self._has_facts, nodes))

    def _has_facts(self, node: Node) -> bool:
        for fact, patterns in self._kind.facts.items():
            if not any(matches_any(text, patterns) for text in fact_texts(node.fact(fact))):
                return False
        return True

    def caveats(self, unknown: Iterable[Node]) -> Iterator[NotChecked | Notice]:
        name = self._rule.name
        if nodes := certnames(unknown):
            reason = f"{name} needs facts, and they have none stored"
            yield NotChecked("rule-needs-facts", reason, nodes=nodes)
        if not self.exports:
            yield idle_notice(self._rule)


def idle_notice(rule: Rule) -> Notice:
    text = f"The policy's {rule.name} selects no export, so it checks nothing."
    return Notice("idle-rule", text, (rule.name,))
