"""The policy's rules, applied to a fleet."""

from collections.abc import Iterable

import numpy as np

from pdbaudit.common.patterns import matches_any
from pdbaudit.fleet.choosing import mask_of
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.catalogs import Export
from pdbaudit.model.codes import Mask
from pdbaudit.model.policy import Rule, fact_text
from pdbaudit.puppet.resources import Resource


def is_inside(export: Export, code_names: Iterable[str]) -> bool:
    """Whether one of these classes or defines contains the export."""
    # Where no edges are stored, the automatic tags are the nearest thing.
    return any(matches_any(name, code_names) for name in export.containers or export.tags)


def selects(rule: Rule, resource: Resource, tags: Iterable[str], targets: Iterable[str]) -> bool:
    """Whether the rule's type, title, tag and target fit."""
    return (
        (not rule.type or matches_any(resource.type.lower(), rule.type))
        and (not rule.title or matches_any(resource.title, rule.title))
        and (not rule.tag or any(matches_any(tag, rule.tag) for tag in tags))
        and (not rule.target or any(matches_any(target, rule.target) for target in targets))
    )


def selected_exports(fleet: Fleet, rule: Rule) -> Mask:
    return mask_of(
        selects(rule, export, export.tags, fleet.concats.targets(code) if rule.target else ())
        and (not rule.exported_by or is_inside(export, rule.exported_by))
        for code, export in enumerate(fleet.exports)
    )


def destinations(fleet: Fleet, rule: Rule) -> tuple[Mask, Mask]:
    """The nodes that have the rule's class and facts, and those of which that is unknown."""
    fitting = mask_of(node.audited for node in fleet.nodes)
    if rule.to_class:
        names = [name for name in fleet.catalogs.code_names if matches_any(name, rule.to_class)]
        holders = set().union(*map(fleet.nodes_with, names))
        fitting &= mask_of(code in holders for code in range(len(fleet.nodes)))
    unknown = np.zeros_like(fitting)
    if rule.to_facts:
        unknown = fitting & mask_of(node.facts is None for node in fleet.nodes)
    for fact, patterns in rule.to_facts.items():
        values = (node.fact(fact) for node in fleet.nodes)
        fitting &= mask_of(_has_value(value, patterns) for value in values)
    return fitting, unknown


def _has_value(value: object, patterns: Iterable[str]) -> bool:
    items = value if isinstance(value, list) else [value]
    return any(item is not None and matches_any(fact_text(item), patterns) for item in items)
