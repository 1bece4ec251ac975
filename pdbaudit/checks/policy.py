"""The policy: what the operator says is intended, and what is not."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any, NamedTuple

from pdbaudit.common.arguments import as_duration, as_list, as_names
from pdbaudit.formats.programs import Program
from pdbaudit.puppet.names import code_name

DEFAULT_STALE_AFTER = timedelta(days=3)

# As a boundary, this is the catalog's environment. It is a fact only where a site has made one.
ENVIRONMENT = "environment"

SELECTORS = ("type", "tag", "target", "title", "exported_by")


class Prerequisite(NamedTuple):
    """A setting or a kind of data without which a finding could not have been seen."""

    kind: str
    subject: str = ""


@dataclass(frozen=True)
class NodeKind:
    """What a rule asks of the nodes at one end of a flow. It is false if that is nothing."""

    classes: tuple[str, ...]
    facts: Mapping[str, tuple[str, ...]]

    def __bool__(self) -> bool:
        return bool(self.classes or self.facts)

    def __str__(self) -> str:
        wants = [f"class {' or '.join(self.classes)}"] if self.classes else []
        wants += (f"{fact} = {' or '.join(values)}" for fact, values in self.facts.items())
        return " and ".join(wants)


@dataclass(frozen=True)
class Rule:
    """One table, such as an [[allow]]. A list is of alternatives, as shell patterns."""

    name: str  # such as "[[allow]] 2"
    type: tuple[str, ...] = ()
    tag: tuple[str, ...] = ()
    target: tuple[str, ...] = ()
    title: tuple[str, ...] = ()
    exported_by: tuple[str, ...] = ()
    to_class: tuple[str, ...] = ()
    to_facts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    id: tuple[str, ...] = ()
    check: tuple[str, ...] = ()
    exporter: tuple[str, ...] = ()
    receiver: tuple[str, ...] = ()
    reason: str = ""
    until: date | None = None
    from_class: tuple[str, ...] = ()
    from_facts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    fact: tuple[str, ...] = ()  # of a [[boundary]]: each of them

    @property
    def selects_exports(self) -> bool:
        return any(getattr(self, key) for key in SELECTORS)

    @property
    def destination(self) -> NodeKind:
        return NodeKind(self.to_class, self.to_facts)

    @property
    def source(self) -> NodeKind:
        return NodeKind(self.from_class, self.from_facts)

    @property
    def prerequisite(self) -> Prerequisite:
        """What it asks, whatever its place in the file and its reason."""
        terms = {key: value for key, value in vars(self).items() if value}
        terms.pop("reason", None)
        table = terms.pop("name").split()[0].strip("[]")
        return Prerequisite(
            "boundary-rule" if self.fact else table, json.dumps(terms, sort_keys=True)
        )


@dataclass(frozen=True)
class Policy:
    boundaries: tuple[str, ...] = ()
    same_environment: tuple[tuple[str, ...], ...] = ()
    local: tuple[str, ...] = ()
    repeatable_sections: tuple[str, ...] = ()
    repeatable_keys: tuple[str, ...] = ()
    restrict: tuple[Rule, ...] = ()
    require: tuple[Rule, ...] = ()
    allow: tuple[Rule, ...] = ()
    stale_after: timedelta = DEFAULT_STALE_AFTER
    program: tuple[Program, ...] = ()
    boundary: tuple[Rule, ...] = ()  # like `boundaries`, but for some exports only

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, _setting(name, value))

    @property
    def boundary_facts(self) -> list[str]:
        limited = (fact for rule in self.boundary for fact in rule.fact)
        return list(dict.fromkeys([*self.boundaries, *limited]))

    @property
    def facts(self) -> list[str]:
        """The dotted names of the facts that it reads."""
        return list(dict.fromkeys([*self.boundary_facts, *self.node_facts]))

    @property
    def node_facts(self) -> list[str]:
        """Return the facts by which its rules choose nodes."""
        return [fact for kind in self._node_kinds for fact in kind.facts]

    @property
    def classes(self) -> list[str]:
        return [name for kind in self._node_kinds for name in kind.classes]

    @property
    def _node_kinds(self) -> Iterator[NodeKind]:
        for rule in self.restrict + self.require:
            yield from (rule.source, rule.destination)

    @property
    def prerequisites(self) -> set[Prerequisite]:
        found = {rule.prerequisite for rule in self.restrict + self.require + self.boundary}
        found.update(Prerequisite("boundary", fact) for fact in self.boundaries)
        return found.union(self.local_prerequisites)

    @property
    def local_prerequisites(self) -> tuple[Prerequisite, ...]:
        return tuple(Prerequisite("local", code_name(name)) for name in self.local)

    @property
    def age_prerequisite(self) -> Prerequisite:
        return Prerequisite("stale-after", str(int(self.stale_after.total_seconds())))


def _setting(name: str, value: object) -> object:
    """A field of a Policy, from what a caller gave for it."""
    if name == "stale_after":
        return as_duration(value, name)
    if name == "same_environment":
        wanted = "a list of lists of names, such as [['production', 'feature_*']]"
        groups = as_list(value, object, name, wanted)
        return tuple(as_list(group, str, name, wanted) for group in groups)
    if name == "program":
        return as_list(value, Program, name, "the programs that load_policy() reads from a file")
    if name in ("restrict", "require", "allow", "boundary"):
        return as_list(value, Rule, name, "the rules that load_policy() reads from a file")
    return as_names(value, name)


def fact_text(value: Any) -> str:
    """A fact's value as it is compared: `12` and `"12"` are alike."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def fact_texts(value: Any) -> list[str]:
    """Return the texts by which a rule may match a fact: one for each item, if it is a list."""
    items = value if isinstance(value, list) else [value]
    return [fact_text(item) for item in items if item is not None]
