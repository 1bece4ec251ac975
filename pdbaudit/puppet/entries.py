"""The resource types that write one entry of a file, such as Host and Sshkey.

For a resource of such a type, this module tells which file it writes, and roughly what text.
"""

import re
from enum import Enum, auto
from typing import NamedTuple

from pdbaudit.puppet.resources import Resource, file_path, known_text, strings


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
