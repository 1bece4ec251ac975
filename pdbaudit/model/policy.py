"""The policy: what the operator says is intended, and what is not."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any, NamedTuple

from pdbaudit.common.arguments import as_duration, as_list, as_names
from pdbaudit.formats.programs import Program
from pdbaudit.puppet.names import code_name

DEFAULT_STALE_AFTER = timedelta(days=3)

SELECTORS = ("type", "tag", "target", "title", "exported_by")


class Premise(NamedTuple):
    """A setting or a kind of data without which a finding could not have been seen."""

    kind: str
    subject: str = ""


@dataclass(frozen=True)
class Rule:
    """One [[restrict]], [[require]] or [[allow]]. A list is of alternatives, as shell patterns."""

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

    @property
    def selects_exports(self) -> bool:
        return any(getattr(self, key) for key in SELECTORS)

    @property
    def destination(self) -> str:
        wants = [f"class {' or '.join(self.to_class)}"] if self.to_class else []
        wants += (f"{fact} = {' or '.join(values)}" for fact, values in self.to_facts.items())
        return " and ".join(wants)

    @property
    def premise(self) -> Premise:
        """What it asks, whatever its place in the file and its reason."""
        terms = {key: value for key, value in vars(self).items() if value}
        terms.pop("reason", None)
        return Premise(terms.pop("name").split()[0].strip("[]"), json.dumps(terms, sort_keys=True))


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

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, _setting(name, value))

    @property
    def facts(self) -> list[str]:
        """The dotted names of the facts that it reads."""
        named = (fact for rule in self.restrict + self.require for fact in rule.to_facts)
        return list(dict.fromkeys([*self.boundaries, *named]))

    @property
    def classes(self) -> list[str]:
        return [name for rule in self.restrict + self.require for name in rule.to_class]

    @property
    def premises(self) -> set[Premise]:
        found = {rule.premise for rule in self.restrict + self.require}
        found.update(Premise("boundary", fact) for fact in self.boundaries)
        return found.union(self.local_premises)

    @property
    def local_premises(self) -> tuple[Premise, ...]:
        return tuple(Premise("local", code_name(name)) for name in self.local)

    @property
    def age_premise(self) -> Premise:
        return Premise("stale-after", str(int(self.stale_after.total_seconds())))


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
    if name in ("restrict", "require", "allow"):
        return as_list(value, Rule, name, "the rules that load_policy() reads from a file")
    return as_names(value, name)


def fact_text(value: Any) -> str:
    """A fact's value as it is compared: `12` and `"12"` are alike."""
    return str(value).lower() if isinstance(value, bool) else str(value)
