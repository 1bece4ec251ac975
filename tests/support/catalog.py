"""Catalogs built without Puppet, tagged and contained as it would, and ways to store them."""

import re
import tarfile
import uuid
from datetime import UTC, datetime

import requests

from tests.support.files import add_member

FRAGMENT = "Concat::Fragment"
_VALID_TAG = re.compile(r"\w[\w:.-]*")
_VERSIONS = {"replace_catalog": 9, "replace_facts": 5}


class Catalog:
    """One node. Set `facts` or `compiled` to None if PuppetDB is to lack its facts or catalog.

    `declare`, `export`, `concat` and `collect` do what a statement in the class `inside` does.
    The `add` methods place a resource in any container, such as a define.
    """

    def __init__(self, certname, environment="production", facts=None):
        self.certname, self.environment = certname, environment
        self.name = certname.partition(".")[0]
        self.facts = {"hostname": self.name, **(facts or {})}
        self.compiled = datetime.now(UTC)
        self.resources, self.edges, self._by_name = [], [], {}
        self._stage = self.add(None, "Stage", "main")
        self._stage["tags"] = ["stage"]

    def declare(self, type_, title, inside="local", line=1, **parameters):
        return self._place(self.include(inside), type_, title, parameters, _at(inside, line))

    def export(self, type_, title, inside="sender", line=1, **parameters):
        parent = self.include(inside)
        return self.add(parent, type_, title, parameters, _at(inside, line), exported=True)

    def concat(self, path, inside="local", line=1, **parameters):
        self.add_concat(self.include(inside), path, _at(inside, line), **parameters)

    def collect(self, exports, inside="taker", **overrides):
        """Take a copy of each export. One of its own stays a single row, and only expands."""
        parent = self.include(inside)
        for export in exports:
            if self.find(export["type"], export["title"]) is export:
                self._expand(export)
            else:
                parameters = export["parameters"] | overrides
                self._place(parent, export["type"], export["title"], parameters)

    def find(self, type_, title):
        return self._by_name.get((type_, title))

    def remove(self, type_, title):
        self.resources.remove(self._by_name.pop((type_, title)))
        gone = {"type": type_, "title": title}
        self.edges = [edge for edge in self.edges if gone not in (edge["source"], edge["target"])]

    def include(self, name, by=None):
        """A class takes the tags of whatever first includes it, yet is contained by the stage."""
        title = name if name == "main" else "::".join(map(str.capitalize, name.split("::")))
        if included := self.find("Class", title):
            return included
        resource = self.add(self._stage, "Class", title)
        resource["tags"] = sorted({*resource["tags"], *(by["tags"] if by else ())} - {"stage"})
        return resource

    def add(self, parent, type_, title, parameters=None, at=None, exported=False):
        """Add a resource inside `parent`. `at` is (file, line); a collected copy has none."""
        parameters = parameters or {}
        tags = _tags(type_, title, parameters).union(parent["tags"] if parent else [])
        ref = {"type": type_, "title": title}
        resource = {**ref, "exported": exported, "tags": sorted(tags), "parameters": parameters}
        if at:
            modules = f"/etc/puppetlabs/code/environments/{self.environment}/modules"
            resource.update(file=f"{modules}/{at[0]}", line=at[1])
        self.resources.append(resource)
        self._by_name[type_, title] = resource
        if parent:
            source = {"type": parent["type"], "title": parent["title"]}
            self.edges.append({"source": source, "target": ref, "relationship": "contains"})
        return resource

    def add_concat(self, parent, path, at, **parameters):
        concat = self.add(parent, "Concat", path, {"path": path, **parameters}, at)
        inner = parameters | _file_tag(path)
        self.add(concat, "Concat_file", path, inner, ("concat/manifests/init.pp", 122))

    def add_fragment(self, parent, title, parameters, at=None, exported=False):
        """Add a Concat::Fragment and the Concat_fragment that it expands to."""
        self._expand(self.add(parent, FRAGMENT, title, parameters, at, exported))

    def _place(self, parent, type_, title, parameters, at=None):
        resource = self.add(parent, type_, title, parameters, at)
        self._expand(resource)
        return resource

    def _expand(self, resource):
        if resource["type"] != FRAGMENT:
            return
        parameters = resource["parameters"] | _file_tag(resource["parameters"]["target"])
        at = "concat/manifests/fragment.pp", 50
        self.add(resource, "Concat_fragment", resource["title"], parameters, at)

    def records(self):
        """Its facts and its catalog, by the PuppetDB command that stores each."""
        common = {
            "certname": self.certname,
            "environment": self.environment,
            "producer": "generator",
            "producer_timestamp": (self.compiled or datetime.now(UTC)).isoformat(
                timespec="milliseconds"
            ),
        }
        records = {}
        if self.facts is not None:
            records["replace_facts"] = common | {"values": self.facts}
        if self.compiled is not None:
            run = str(uuid.uuid5(uuid.NAMESPACE_DNS, f"{self.certname} {self.compiled}"))
            ids = {"version": "1", "transaction_uuid": run, "catalog_uuid": run, "code_id": None}
            content = {"resources": self.resources, "edges": self.edges}
            records["replace_catalog"] = common | ids | content
        return records


def manifest_path(name):
    """Where Puppet looks for a class or define, below `modules`."""
    module, *rest = name.lower().split("::")
    return f"{module}/manifests/{'/'.join(rest) or 'init'}.pp"


def _at(name, line):
    return manifest_path(name), line


def _tags(type_, title, parameters):
    """The type, the title if it is a valid tag, the explicit tags, and the parts of each."""
    explicit = parameters.get("tag", [])
    names = [type_, explicit] if isinstance(explicit, str) else [type_, *explicit]
    if _VALID_TAG.fullmatch(title):
        names.append(title)
    tags = set()
    for name in names:
        tags.update([name.lower(), *name.lower().split("::")])
    return tags


def _file_tag(path):
    return {"tag": [path.replace("/", "_")]}


def store(lab, catalogs):
    """Send catalogs to a lab, on top of what it holds, and wait until they are stored."""
    with requests.Session() as session:
        session.trust_env = False
        for number, catalog in enumerate(catalogs, 1):
            for command, record in catalog.records().items():
                query = {"command": command, "version": _VERSIONS[command]}
                query["certname"] = catalog.certname
                url = f"{lab.url}/pdb/cmd/v1"
                session.post(url, params=query, json=record, timeout=600).raise_for_status()
            if not number % 100:
                lab.settle()
    lab.settle()


def write_archive(path, catalogs, exported_at=None):
    """Write catalogs as `puppet db export` would."""
    folders = {"replace_catalog": "catalogs", "replace_facts": "facts"}
    timestamp = (exported_at or datetime.now(UTC)).isoformat()
    with tarfile.open(path, "w:gz", compresslevel=1) as tar:
        metadata = {"timestamp": timestamp, "command_versions": _VERSIONS}
        add_member(tar, "puppetdb-bak/export-metadata.json", metadata)
        for catalog in catalogs:
            for command, record in catalog.records().items():
                add_member(tar, f"puppetdb-bak/{folders[command]}/{catalog.certname}.json", record)
    return path
