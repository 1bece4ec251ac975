"""The policy: what the operator says is intended, and what is not.

audit/policy_file.py reads one from TOML. Flags such as --boundary and --local add to it.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any, NamedTuple

from pdbaudit.common.arguments import as_duration, as_list, as_names
from pdbaudit.formats.programs import Program
from pdbaudit.puppet.resources import code_name

DEFAULT_STALE_AFTER = timedelta(days=3)

# A boundary of this name means the catalog's environment, which need not be a fact.
ENVIRONMENT = "environment"

# The keys by which a rule chooses exports.
SELECTORS = ("type", "tag", "target", "title", "exported_by")


class Prerequisite(NamedTuple):
    """A setting or an input that a finding needs, such as Prerequisite("boundary", "rack").

    `report` stores these, so that a finding does not count as fixed when one of them is dropped.
    """

    kind: str
    subject: str = ""


@dataclass(frozen=True)
class NodeKind:
    """The classes and facts that a rule asks of a node. It is falsy if the rule asks nothing."""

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
    """One [[allow]], [[restrict]], [[require]] or [[boundary]] table. Its keys are the fields.

    Each tuple holds alternatives, which may be shell patterns.
    """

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
    fact: tuple[str, ...] = ()  # of a [[boundary]]; every one of these facts is a boundary

    @property
    def table(self) -> str:
        """Return "allow", "restrict", "require" or "boundary"."""
        return self.name.split()[0].strip("[]")

    @property
    def selects_exports(self) -> bool:
        """Return whether the rule is limited to certain exports."""
        return any(getattr(self, key) for key in SELECTORS)

    @property
    def destination(self) -> NodeKind:
        return NodeKind(self.to_class, self.to_facts)

    @property
    def source(self) -> NodeKind:
        return NodeKind(self.from_class, self.from_facts)

    @property
    def prerequisite(self) -> Prerequisite:
        """Return the rule in a form that depends on neither its position nor its reason."""
        terms = {key: value for key, value in vars(self).items() if value}
        terms.pop("reason", None)
        del terms["name"]
        kind = "boundary-rule" if self.fact else self.table
        return Prerequisite(kind, json.dumps(terms, sort_keys=True))


@dataclass(frozen=True)
class Policy:
    """The settings and rules of a policy. The fields are named as the keys of the file are."""

    boundaries: tuple[str, ...] = ()  # facts that must be equal at both ends of every flow
    same_environment: tuple[tuple[str, ...], ...] = ()  # groups of environments that count as one
    local: tuple[str, ...] = ()  # classes and defines whose exports describe only their own host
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
            object.__setattr__(self, name, _convert_field(name, value))

    @property
    def boundary_facts(self) -> list[str]:
        """Return every fact that is a boundary, for all exports or for some."""
        facts = list(self.boundaries)
        for rule in self.boundary:
            facts += rule.fact
        return list(dict.fromkeys(facts))

    @property
    def facts(self) -> list[str]:
        """Return the dotted name of every fact that the policy mentions."""
        return list(dict.fromkeys([*self.boundary_facts, *self.node_facts]))

    @property
    def node_facts(self) -> list[str]:
        """Return the facts by which the rules choose nodes."""
        facts: list[str] = []
        for kind in self._node_kinds:
            facts += kind.facts
        return facts

    @property
    def classes(self) -> list[str]:
        """Return the classes by which the rules choose nodes."""
        classes: list[str] = []
        for kind in self._node_kinds:
            classes += kind.classes
        return classes

    @property
    def _node_kinds(self) -> Iterator[NodeKind]:
        for rule in self.restrict + self.require:
            yield from (rule.source, rule.destination)

    @property
    def prerequisites(self) -> set[Prerequisite]:
        """Return the prerequisites that this policy's rules and settings provide."""
        rules = {rule.prerequisite for rule in self.restrict + self.require + self.boundary}
        boundaries = {Prerequisite("boundary", fact) for fact in self.boundaries}
        return rules.union(boundaries, self.local_prerequisites)

    @property
    def local_prerequisites(self) -> tuple[Prerequisite, ...]:
        return tuple(Prerequisite("local", code_name(name)) for name in self.local)

    @property
    def age_prerequisite(self) -> Prerequisite:
        return Prerequisite("stale-after", str(int(self.stale_after.total_seconds())))


def _convert_field(name: str, value: object) -> object:
    """Return a caller's value as the type of that field of Policy, or raise UsageError."""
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
    """Return a fact's value as the text that rules compare, so that 12 equals "12"."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def fact_texts(value: Any) -> list[str]:
    """Return the texts by which a rule may match a fact: one for each item, if it is a list."""
    items = value if isinstance(value, list) else [value]
    return [fact_text(item) for item in items if item is not None]
