"""What the common resource types do on the agent: the values they refuse, and the files they write.

The compiler lets any value through. The agent tests them, before it applies anything, as
`core_types.toml` describes. Types such as Host and Sshkey each write one entry of a file.
"""

import re
import tomllib
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from pdbaudit.common.wording import nearest, some
from pdbaudit.puppet.resources import (
    Resource,
    file_path,
    is_deferred,
    known_text,
    may_be_define,
    strings,
)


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


class Purging(Enum):
    """The ways in which Puppet can remove an entry once its resource is gone."""

    BY_TYPE = auto()  # resources { TYPE: purge => true }
    BY_OWNER = auto()  # a parameter of the entry's directory or user, which pdbaudit does not read
    NEVER = auto()


class EntryType(NamedTuple):
    """Where a resource type writes its entry, and in what form."""

    path_parameter: str
    usual_path: str  # on Linux, if the parameter is not given
    form: str  # parameters are in braces, and several in one pair of braces are joined as a list
    purging: Purging = Purging.BY_TYPE
    separator: str = ","  # between the items of a list


_NAGIOS_OBJECTS = """command contact contactgroup host hostdependency hostescalation hostextinfo
    hostgroup service servicedependency serviceescalation serviceextinfo servicegroup timeperiod"""
ENTRY_TYPES = {
    "Host": EntryType("target", "/etc/hosts", "{ip} {name host_aliases}", separator=" "),
    "Sshkey": EntryType("target", "/etc/ssh/ssh_known_hosts", "{name host_aliases} {type} {key}"),
    "Ssh_authorized_key": EntryType(
        "target", "", "{options} {type} {key} {name}", Purging.BY_OWNER
    ),
    "Mailalias": EntryType("target", "/etc/aliases", "{name}: {recipient}"),
    "Mount": EntryType("target", "/etc/fstab", "{device} {name} {fstype} {options}"),
    "File_line": EntryType("path", "", "{line}", Purging.NEVER),
    "Ini_setting": EntryType("path", "", "[{section}] {setting} = {value}", Purging.NEVER),
    "File": EntryType("path", "", "{content}", Purging.BY_OWNER),
    **{
        f"Nagios_{name}": EntryType(
            "target", f"/etc/nagios/nagios_{name}.cfg", "{name} {host_name}"
        )
        for name in _NAGIOS_OBJECTS.split()
    },
}


def written_path(resource: Resource) -> str:
    """Return the path of the file that a resource writes, or "" if no such file is known."""
    if resource.type not in ENTRY_TYPES:
        return ""
    if resource.type == "File":
        return file_path(resource)
    entry_type = ENTRY_TYPES[resource.type]
    if path := known_text(resource.parameters.get(entry_type.path_parameter)):
        return path
    user = known_text(resource.parameters.get("user"))
    if resource.type == "Ssh_authorized_key" and user:
        home = "/root" if user == "root" else f"/home/{user}"
        return f"{home}/.ssh/authorized_keys"
    return entry_type.usual_path


def entry_text(resource: Resource) -> str | None:
    """Return roughly the text that a resource writes, or None for a File of unknown content."""
    if resource.type == "File":
        return known_text(resource.parameters.get("content"))
    entry_type = ENTRY_TYPES[resource.type]
    parameters = {"name": resource.title} | resource.parameters

    def fill_in(braces: re.Match[str]) -> str:
        words = []
        for name in braces[1].split():
            value = parameters.get(name)
            words += strings(value) if isinstance(value, list | None) else [str(value)]
        return entry_type.separator.join(words)

    return re.sub(r"\{(.*?)\}", fill_in, entry_type.form).strip(" ") + "\n"
