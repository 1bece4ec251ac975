"""What pdbaudit knows of Puppet's own types and conventions."""

import re
from collections.abc import Iterator
from functools import lru_cache

from pdbaudit.fleet.catalogs import Ref, Resource, strings
from pdbaudit.selection import capitalised

FRAGMENT = "Concat::Fragment"
NATIVE_FRAGMENT = "Concat_fragment"
CONCAT_FILE = "Concat_file"
FRAGMENTS = (FRAGMENT, NATIVE_FRAGMENT)
# These have no file, like copies, yet are never collected.
SCAFFOLDING = ("Class", "Node", "Stage")
RELATIONSHIPS = ("require", "before", "notify", "subscribe")

_CORE_TYPES = frozenset(
    """Anchor Augeas Concat_file Concat_fragment Cron Exec File File_line Filebucket Firewall Group
    Host Ini_setting Mailalias Mount Notify Package Resources Schedule Selboolean Selmodule Service
    Ssh_authorized_key Sshkey Stage Tidy User Yumrepo""".split()  # noqa: SIM905
)
_REFERENCE = re.compile(r"([A-Z][\w:]*)\[(.*)\]", re.DOTALL)
_MODULE_FILE = re.compile(r"(?:^|/)([^/]+/manifests/.*)")
_ENVIRONMENT_ROOT = re.compile(r".*/environments/[^/]+/(?=manifests/)")


@lru_cache(maxsize=4096)
def may_be_define(type_: str) -> bool:
    """False for the well-known native types, which hold no code and have no children."""
    return type_ not in _CORE_TYPES and not re.fullmatch(r"Nagios_[a-z]+", type_)


def may_wrap(type_: str) -> bool:
    """Whether only the edges can tell what a resource of this type expands to."""
    return may_be_define(type_) and type_ not in (FRAGMENT, "Concat", *SCAFFOLDING)


@lru_cache(maxsize=4096)
def short_path(path: str, environment: str | None = None) -> str:
    """A manifest's path from its module or environment down, as it is in every environment."""
    if root := _ENVIRONMENT_ROOT.match(path):
        return path[root.end() :]
    found = _MODULE_FILE.search(path)
    return found[1].removeprefix(f"{environment}/") if found else path


def references(resource: Resource) -> Iterator[tuple[str, Ref]]:
    """Each relationship parameter, with a resource that it names."""
    for parameter in RELATIONSHIPS:
        for text in strings(resource.parameters.get(parameter)):
            if found := _REFERENCE.fullmatch(text):
                type_, title = capitalised(found[1]), found[2]
                yield parameter, Ref(type_, capitalised(title) if type_ == "Class" else title)


def reference_names(resource: Resource) -> set[str]:
    """Every name by which a relationship finds this resource."""
    names = resource.names | set(strings(resource.parameters.get("name")))
    return {plain_name(resource.type, name) for name in names}


def plain_name(type_: str, name: str) -> str:
    return name.rstrip("/") or name if type_ == "File" else name
