"""The names of hosts, classes, types and manifests, in the forms that Puppet gives them."""

import re
from functools import lru_cache

_MODULE_FILE = re.compile(r"(?:^|/)([^/]+/manifests/.*)")


_ENVIRONMENT_ROOT = re.compile(r".*/environments/[^/]+/(?=manifests/)")

_REGEX_NODE = re.compile(
    r"Node\[__node_regexp__[^\]]*\]|(?:node )?__node_regexp__(?:[\w:.-]*[\w-])?"
)


def hide_regex_node_titles(text: str) -> str:
    """Without the titles that Puppet makes up for `node /regex/`, which stand in no manifest."""
    return _REGEX_NODE.sub("a regex node block", text) if "__node_regexp__" in text else text


def host_name(certname: str) -> str:
    return certname.partition(".")[0]


def code_name(typed: str) -> str:
    """A class or type name as people type it, in the form that it is compared in."""
    return typed.strip().removeprefix("::").lower()


def capitalised(name: str) -> str:
    """The same name as PuppetDB writes it."""
    return "::".join(part.capitalize() for part in name.removeprefix("::").split("::"))


@lru_cache(maxsize=4096)
def code_name_of_manifest(path: str) -> str:
    """Return the class or define that Puppet loads from a manifest, or "" if it is in no module."""
    parts = re.fullmatch(r"([a-z]\w*)/manifests/([\w/]+)\.pp", short_path(path))
    if not parts:
        return ""
    return f"{parts[1]}/{parts[2]}".removesuffix("/init").replace("/", "::")


def short_path(path: str, environment: str | None = None) -> str:
    """A manifest's path from its module or environment down, as it is in every environment."""
    if root := _ENVIRONMENT_ROOT.match(path):
        return path[root.end() :]
    found = _MODULE_FILE.search(path)
    return found[1].removeprefix(f"{environment}/") if found else path
