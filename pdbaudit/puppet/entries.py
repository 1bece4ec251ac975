"""The resource types that write one entry of a file, and where."""

import re
from enum import Enum, auto
from typing import NamedTuple

from pdbaudit.puppet.resources import Resource, file_path, known_text, strings


class Purging(Enum):
    """What removes an entry once its resource is gone."""

    BY_TYPE = auto()  # resources { TYPE: purge => true }
    BY_OWNER = auto()  # a parameter of its folder or its user, which is not read
    NEVER = auto()


class EntryType(NamedTuple):
    path_parameter: str
    usual_path: str  # on Linux, if the parameter is not given
    form: str  # the entry, with parameters in braces; those in one pair make one list
    purging: Purging = Purging.BY_TYPE
    separator: str = ","  # in a list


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
    """Nothing, if it writes no file that can be named."""
    if (kind := ENTRY_TYPES.get(resource.type)) is None:
        return ""
    given = resource.parameters
    if resource.type == "File":
        return file_path(resource)
    if path := known_text(given.get(kind.path_parameter)):
        return path
    if resource.type == "Ssh_authorized_key" and (user := known_text(given.get("user"))):
        return f"{'/root' if user == 'root' else f'/home/{user}'}/.ssh/authorized_keys"
    return kind.usual_path


def entry_text(resource: Resource) -> str | None:
    """Its values in the file's order, if not quite as the provider spells them. None: unknown."""
    if resource.type == "File":
        return known_text(resource.parameters.get("content"))
    kind, given = ENTRY_TYPES[resource.type], {"name": resource.title} | resource.parameters

    def listed(names: re.Match[str]) -> str:
        words = []
        for value in map(given.get, names[1].split()):
            words += strings(value) if isinstance(value, list) or value is None else [str(value)]
        return kind.separator.join(words)

    return re.sub(r"\{(.*?)\}", listed, kind.form).strip(" ") + "\n"
