"""Puppet's resources: their names, the references between them, and facts about their types.

A "code name" is the name of a class or a define as a manifest spells it, such as `role::web`.
PuppetDB stores the same name capitalised, as `Role::Web`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

FRAGMENT = "Concat::Fragment"
NATIVE_FRAGMENT = "Concat_fragment"
CONCAT_FILE = "Concat_file"
FRAGMENTS = (FRAGMENT, NATIVE_FRAGMENT)
# The types that structure a catalog. Like collected resources, they are stored without a `file`.
SCAFFOLDING = ("Class", "Node", "Stage")
LINE_EDITS = ("File_line", "Ini_setting")
RELATIONSHIPS = ("require", "before", "notify", "subscribe")

REFERENCE = re.compile(r"([A-Z][\w:]*)\[(.*)\]", re.DOTALL)
VALID_TAG = re.compile(r"\w[\w:.-]*")
WINDOWS_PATH = re.compile(r"[A-Za-z]:[\\/]|\\[\\/]")

_NATIVE_TYPES = frozenset(
    """Anchor Augeas Concat_file Concat_fragment Cron Exec File File_line Filebucket Firewall Group
    Host Ini_setting Mailalias Mount Notify Package Resources Schedule Selboolean Selmodule Service
    Ssh_authorized_key Sshkey Stage Tidy User Yumrepo""".split()  # noqa: SIM905
)
_DEFERRED = re.compile(r"""Deferred\(\{['"]name['"] => """)
_MODULE_FILE = re.compile(r"(?:^|/)([^/]+/manifests/.*)")
_MODULE_CODE = re.compile(r"/([^/]+/(?:functions|templates|lib/(?:puppet|puppet_x|hiera))/.*)")
_ENVIRONMENT_ROOT = re.compile(r".*/environments/[^/]+/(?=manifests/)")
_REGEX_NODE = re.compile(
    r"Node\[__node_regexp__[^\]]*\]|(?:node )?__node_regexp__(?:[\w:.-]*[\w-])?"
)


class Ref(NamedTuple):
    """A reference to a resource, such as `File[/etc/motd]`."""

    type: str
    title: str

    def __str__(self) -> str:
        return f"{self.type}[{self.title}]"

    @property
    def code_name(self) -> str:
        """Return the name of the class, define or node block whose code this resource runs."""
        if self.type == "Node":
            return f"node {self.title}"
        return (self.title if self.type == "Class" else self.type).lower()


@dataclass(frozen=True, eq=False, slots=True)
class Resource:
    """A resource of a catalog. Nodes that have the same resource may share one object."""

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
        """Return where the resource is declared, as "file:line", or as much of that as is known."""
        if self.file and self.line:
            return f"{self.file}:{self.line}"
        return self.file or ""

    @property
    def explicit_tags(self) -> frozenset[str]:
        return frozenset(tag.lower() for tag in strings(self.parameters.get("tag")))

    @property
    def names(self) -> set[str]:
        """Return the title and aliases, which must be unique for this type in a catalog."""
        return {self.title, *strings(self.parameters.get("alias"))}


# Names of hosts, classes and manifests.


def host_name(certname: str) -> str:
    return certname.partition(".")[0]


def code_name(typed_by_user: str) -> str:
    return typed_by_user.strip().removeprefix("::").lower()


def capitalised(name: str) -> str:
    return "::".join(part.capitalize() for part in name.removeprefix("::").split("::"))


def hide_regex_node_titles(text: str) -> str:
    """Reword the titles that Puppet makes up for `node /regex/`, which stand in no manifest."""
    return _REGEX_NODE.sub("a regex node block", text) if "__node_regexp__" in text else text


@lru_cache(maxsize=4096)
def code_name_of_manifest(path: str) -> str:
    """Return the class or define that Puppet loads from a manifest, or "" if it is in no module."""
    parts = re.fullmatch(r"([a-z]\w*)/manifests/([\w/]+)\.pp", short_path(path))
    return autoloaded_name(parts[1], parts[2]) if parts else ""


def autoloaded_name(module: str, stem: str) -> str:
    """Return the class or define in `MODULE/manifests/STEM.pp`. Only the top init.pp is special."""
    return module if stem == "init" else f"{module}::{stem.replace('/', '::')}"


def short_path(path: str, environment: str | None = None) -> str:
    """Return the path of a manifest, function or template from its module or environment down."""
    if root := _ENVIRONMENT_ROOT.match(path):
        return path[root.end() :]
    in_module = _MODULE_FILE.search(path) or _MODULE_CODE.search(path)
    return in_module[1].removeprefix(f"{environment}/") if in_module else path


# Types and parameters.


@lru_cache(maxsize=4096)
def may_be_define(type_: str) -> bool:
    return type_ not in _NATIVE_TYPES and not re.fullmatch(r"Nagios_[a-z]+", type_)


def may_wrap(type_: str) -> bool:
    """Return whether a type may be a define whose contents only the catalog's edges can tell."""
    return may_be_define(type_) and type_ not in (FRAGMENT, "Concat", *SCAFFOLDING)


def strings(value: Any) -> list[str]:
    """Return the strings in a parameter, which may be one string or nested lists of them."""
    if not isinstance(value, list):
        return [value] if isinstance(value, str) else []
    flattened = []
    for item in value:
        flattened += strings(item)
    return flattened


def is_deferred(value: Any) -> bool:
    """Return whether a value is a Deferred, which PuppetDB stores as the text of the call."""
    return isinstance(value, str) and _DEFERRED.match(value) is not None


def known_text(value: Any) -> str | None:
    """Return a parameter's text, or None if it is no string or only the agent works it out."""
    return value if isinstance(value, str) and not is_deferred(value) else None


def file_path(file: Resource) -> str:
    """Return the path of a File. Where `path` was not kept, the terminus's alias still has it."""
    get = file.parameters.get
    names = strings([get("path"), get("name"), file.title, get("alias")])
    return next((name for name in names if name.startswith("/")), names[0])


def is_absolute(path: str) -> bool:
    return path.startswith("/") or WINDOWS_PATH.match(path) is not None


def has_relative_path(resource: Resource) -> bool:
    """Return whether a resource is a File whose relative path makes the agent refuse to run."""
    path = resource.parameters.get("path") or resource.parameters.get("name") or resource.title
    return resource.type == "File" and isinstance(path, str) and not is_absolute(path)


def has_invalid_tag(resource: Resource) -> bool:
    """Return whether the `tag` parameter fails the compile. An odd title never does."""
    tags = strings(resource.parameters.get("tag"))
    # Puppet's pattern lets a last newline through.
    return not all(VALID_TAG.fullmatch(tag.removesuffix("\n")) for tag in tags if tag)


# Relationships.


def relationship_targets(resource: Resource) -> Iterator[tuple[str, Ref]]:
    """Yield each reference in `require`, `before` and the like, after its parameter's name."""
    for parameter in RELATIONSHIPS:
        for text in strings(resource.parameters.get(parameter)):
            if reference := REFERENCE.fullmatch(text):
                type_, title = capitalised(reference[1]), reference[2]
                yield parameter, Ref(type_, capitalised(title) if type_ == "Class" else title)


def refs_to(resource: Resource) -> set[Ref]:
    """Return every normalised reference by which a relationship finds a resource."""
    names = resource.names.union(strings(resource.parameters.get("name")))
    return {normalise_ref(Ref(resource.type, name)) for name in names}


def normalise_ref(ref: Ref) -> Ref:
    """Remove what Puppet ignores in a reference: a File's last slashes, and a Class's case."""
    if ref.type == "File":
        return Ref("File", ref.title.rstrip("/") or ref.title)
    return Ref("Class", ref.title.lower()) if ref.type == "Class" else ref
