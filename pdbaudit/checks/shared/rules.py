"""Applies the policy's rules, such as [[restrict]] and [[require]], to a fleet.

A rule selects exports by type, title, tag, target or declaring class. It may also ask that the
nodes which send or receive them have some classes or facts.

A rule selects the rows of queries too, if it names their type. With `type = "Node"` and
`exported_by = "profile::db"`, it selects every row about a node that has that class.
"""

from collections.abc import Iterable, Iterator, Sequence

from pdbaudit.checks.policy import NodeKind, Rule, fact_texts
from pdbaudit.common.grouping import matches_any
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.exports import Export, NodeRow
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Copy
from pdbaudit.fleet.not_checked import NotChecked, Notice
from pdbaudit.puppet.resources import Ref, Resource, code_name


def is_inside(export: Export, code_names: Iterable[str]) -> bool:
    """Return whether one of these classes or defines contains the export."""
    # Where no edges are stored, the automatic tags are the nearest thing.
    return _any_matches(export.containers or export.tags, code_names)


def selects(fleet: Fleet, rule: Rule, resource: Export | Copy) -> bool:
    """Return whether the rule selects an export, or a copy whose export is unknown.

    Such a copy shows only its explicit tags, and not the class that exported it.
    """
    if rule.type and not matches_any(resource.type.lower(), rule.type):
        return False
    if rule.title and not _has_title(resource, rule):
        return False
    tags = resource.tags if isinstance(resource, Export) else resource.explicit_tags
    if rule.tag and not _any_matches(tags, rule.tag):
        return False
    if rule.target and not _any_matches(fleet.concats.targets(resource), rule.target):
        return False
    if rule.exported_by and isinstance(resource, NodeRow):
        names = [name for name in fleet.catalogs.code_names if matches_any(name, rule.exported_by)]
        return any(resource.node in fleet.instances.of(name) for name in names)
    if rule.exported_by:
        return isinstance(resource, Export) and is_inside(resource, rule.exported_by)
    return True


def _has_title(resource: Resource, rule: Rule) -> bool:
    """Return whether a resource has one of the rule's titles. A class's may be in any case."""
    if resource.type == "Class":
        return matches_any(resource.title.lower(), map(code_name, rule.title))
    return matches_any(resource.title, rule.title)


def selected_exports(fleet: Fleet, rule: Rule) -> set[Export]:
    """Return the exports that a rule selects and, if it names their type, the rows of queries."""
    candidates = list(fleet.exports)
    if rule.table == "require":
        candidates += _rows_to_require(fleet, rule)
    elif rule.type:
        candidates += fleet.queries.node_rows
    return {export for export in candidates if selects(fleet, rule, export)}


def _rows_to_require(fleet: Fleet, rule: Rule) -> Iterator[NodeRow]:
    """Yield the nodes or classes that a [[require]] names, whether or not a query returns them."""
    if "node" in rule.type:
        for node in fleet.nodes:
            if node.audited:
                yield fleet.queries.node_row(node, Ref("Node", node.name))
    if "class" in rule.type:
        for resource in fleet.declared.of_type("Class"):
            if _has_title(resource, rule):
                for node in fleet.declared.nodes_with(resource):
                    yield fleet.queries.node_row(node, resource.ref)


def why_nothing_is_selected(fleet: Fleet, rules: Sequence[Rule], table: str) -> str:
    """Return why the rules of this policy table leave nothing to check, or "" if they do not."""
    if any(selected_exports(fleet, rule) for rule in rules):
        return ""
    return f"no {table} selects an export" if rules else f"no --policy has a {table}"


def idle_rule_notice(rule: Rule) -> Notice:
    """Return the notice that a rule selects no export."""
    text = f"The policy's {rule.name} selects no export, so it checks nothing."
    return Notice("idle-rule", text, (rule.name,))


class AppliedRule:
    """The exports that a rule selects, and the nodes that fit its source or its destination.

    `nodes` have the classes and facts that `wanted` asks for. `without_facts` have the classes,
    but no stored facts to judge them by.
    """

    def __init__(self, fleet: Fleet, rule: Rule, wanted: NodeKind) -> None:
        self._rule = rule
        self.exports = selected_exports(fleet, rule)
        nodes = {node for node in fleet.nodes if node.audited}
        if wanted.classes:
            nodes &= _nodes_with_class(fleet, wanted.classes)
        self.without_facts = {node for node in nodes if wanted.facts and node.facts is None}
        for fact, patterns in wanted.facts.items():
            nodes = {node for node in nodes if _any_matches(fact_texts(node.fact(fact)), patterns)}
        self.nodes = nodes

    def forbids(self, node: Node) -> bool:
        """Return whether the node surely lacks a class or fact that the rule asks for."""
        return node not in self.nodes and node not in self.without_facts

    def not_checked(self, involved: Iterable[Node]) -> Iterator[NotChecked | Notice]:
        """Yield which of these nodes could not be judged, and a notice if no export is selected."""
        if names := certnames(self.without_facts.intersection(involved)):
            reason = f"{self._rule.name} needs facts, and they have none stored"
            yield NotChecked("rule-needs-facts", reason, nodes=names)
        if not self.exports:
            yield idle_rule_notice(self._rule)


def _nodes_with_class(fleet: Fleet, patterns: Sequence[str]) -> set[Node]:
    nodes: set[Node] = set()
    for name in fleet.catalogs.code_names:
        if matches_any(name, patterns):
            nodes.update(fleet.instances.of(name))
    return nodes


def _any_matches(names: Iterable[str], patterns: Iterable[str]) -> bool:
    return any(matches_any(name, patterns) for name in names)
