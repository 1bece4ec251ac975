"""Finds the values that Puppet's core types refuse, going by `core_types.toml`.

The compiler lets any value through. It is the agent that tests them, before it applies anything.
"""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from pdbaudit.common.wording import nearest, some
from pdbaudit.puppet.resources import Resource, is_deferred, may_be_define


@dataclass(frozen=True)
class AllowedValues:
    """What one parameter accepts. The head of `core_types.toml` describes the fields."""

    values: tuple[str, ...] = ()
    pattern: str = ""
    must_be: str = ""
    no_number: bool = False
    private: bool = False

    def refuses(self, value: object) -> bool:
        """Return whether the value is surely refused. One that is not known never is."""
        if not isinstance(value, str | int) or is_deferred(value):
            return False
        if isinstance(value, int) and self.no_number:
            return True
        text = str(value).lower() if isinstance(value, bool) else str(value)
        if text in self.values:
            return False
        return not (self.pattern and re.search(self.pattern, text, re.MULTILINE | re.ASCII))

    def instead_of(self, value: object) -> str:
        """Return, in words, what to give in place of a refused value."""
        if self.must_be:
            return self.must_be
        closest = nearest(str(value), self.values)
        similar = [word for word in self.values if str(value).lower() in word or word == closest]
        return f"one that Puppet knows, such as {some((similar or self.values)[:3])}"


class RefusedValue(NamedTuple):
    parameter: str
    shown: str  # the value as it may be printed, or ""
    must_be: str


@cache
def _load_types() -> dict[str, dict[str, AllowedValues]]:
    text = Path(__file__).with_suffix(".toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text), dict[str, dict[str, AllowedValues]])


def checked_parameters(type_: str) -> dict[str, AllowedValues]:
    """Return the parameters of a type that accept only some values. Most types have none."""
    if may_be_define(type_):
        return {}
    return _load_types().get("nagios" if type_.startswith("Nagios_") else type_.lower(), {})


def find_refused_value(resource: Resource) -> RefusedValue | None:
    """Return the first value of the resource that its type refuses, if there is one."""
    from_title = {"name": resource.title}
    if resource.type == "Sshkey" and "@" in resource.title:
        from_title["name"], _, from_title["type"] = resource.title.partition("@")
    for parameter, allowed in checked_parameters(resource.type).items():
        given = resource.parameters.get(parameter)
        if given is None:
            given = from_title.get(parameter)
        for value in given if isinstance(given, list) else [given]:
            if allowed.refuses(value):
                shown = "" if allowed.private else repr(value)
                return RefusedValue(parameter, shown, allowed.instead_of(value))
    return None
