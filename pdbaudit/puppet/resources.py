"""Puppet's resources, and what pdbaudit knows of their types."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from pdbaudit.puppet.names import capitalised

FRAGMENT = "Concat::Fragment"
NATIVE_FRAGMENT = "Concat_fragment"
CONCAT_FILE = "Concat_file"
FRAGMENTS = (FRAGMENT, NATIVE_FRAGMENT)
# These have no file, like copies, yet are never collected.
SCAFFOLDING = ("Class", "Node", "Stage")
LINE_EDITS = ("File_line", "Ini_setting")
RELATIONSHIPS = ("require", "before", "notify", "subscribe")

_CORE_TYPES = frozenset(
    """Anchor Augeas Concat_file Concat_fragment Cron Exec File File_line Filebucket Firewall Group
    Host Ini_setting Mailalias Mount Notify Package Resources Schedule Selboolean Selmodule Service
    Ssh_authorized_key Sshkey Stage Tidy User Yumrepo""".split()  # noqa: SIM905
)
_REFERENCE = re.compile(r"([A-Z][\w:]*)\[(.*)\]", re.DOTALL)
_DEFERRED = re.compile(r"""Deferred\(\{['"]name['"] => """)


class Ref(NamedTuple):
    type: str
    title: str

    def __str__(self) -> str:
        return f"{self.type}[{self.title}]"

    @property
    def code_name(self) -> str:
        """The class, define or node block whose code this container runs."""
        if self.type == "Node":
            return f"node {self.title}"
        return (self.title if self.type == "Class" else self.type).lower()


def strings(value: Any) -> list[str]:
    """The strings in a parameter that may be one string or nested lists of them."""
    if isinstance(value, list):
        return list(chain.from_iterable(map(strings, value)))
    return [value] if isinstance(value, str) else []


def is_deferred(value: Any) -> bool:
    """Whether it is a Deferred, which PuppetDB stores as the source text of the call."""
    return isinstance(value, str) and _DEFERRED.match(value) is not None


def known_text(content: Any) -> str | None:
    """The text that a `content` parameter writes, if PuppetDB holds it."""
    return content if isinstance(content, str) and not is_deferred(content) else None


@dataclass(frozen=True, eq=False, slots=True)
class Resource:
    """A resource as any number of nodes hold it."""

    type: str
    title: str
    parameters: dict[str, Any]
    file: str | None = None
    line: int | None = None

    @property
    def ref(self) -> Ref:
        return Ref(self.type, self.title)

    @property
    def at(self) -> str:
        return f"{self.file}:{self.line}" if self.file and self.line else self.file or ""

    @property
    def explicit_tags(self) -> frozenset[str]:
        return frozenset(tag.lower() for tag in strings(self.parameters.get("tag")))

    @property
    def names(self) -> set[str]:
        """The title and aliases: no other resource of this type in a catalog may have one."""
        return {self.title, *strings(self.parameters.get("alias"))}


@lru_cache(maxsize=4096)
def may_be_define(type_: str) -> bool:
    """False for the well-known native types, which hold no code and have no children."""
    return type_ not in _CORE_TYPES and not re.fullmatch(r"Nagios_[a-z]+", type_)


def may_wrap(type_: str) -> bool:
    """Whether only the edges can tell what a resource of this type expands to."""
    return may_be_define(type_) and type_ not in (FRAGMENT, "Concat", *SCAFFOLDING)


def file_path(file: Resource) -> str:
    """Where a File is. Of one whose `path` is not kept, the alias that the terminus adds says."""
    given = [file.parameters.get("path"), file.parameters.get("name"), file.title]
    names = strings([*given, file.parameters.get("alias")])
    return next((name for name in names if name.startswith("/")), names[0])


def relationship_targets(resource: Resource) -> Iterator[tuple[str, Ref]]:
    """Each relationship parameter, with a resource that it names."""
    for parameter in RELATIONSHIPS:
        for text in strings(resource.parameters.get(parameter)):
            if found := _REFERENCE.fullmatch(text):
                type_, title = capitalised(found[1]), found[2]
                yield parameter, Ref(type_, capitalised(title) if type_ == "Class" else title)


def refs_to(resource: Resource) -> set[Ref]:
    """Every reference by which a relationship finds this resource."""
    names = resource.names.union(strings(resource.parameters.get("name")))
    return {normalise_ref(Ref(resource.type, name)) for name in names}


def normalise_ref(ref: Ref) -> Ref:
    """A reference in the form in which `reference_refs` has it."""
    if ref.type == "File":
        return Ref("File", ref.title.rstrip("/") or ref.title)
    return Ref("Class", ref.title.lower()) if ref.type == "Class" else ref
