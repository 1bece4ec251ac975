"""Catalogs built without Puppet, tagged and contained as it would, and ways to store them."""

import io
import json
import re
import tarfile
import uuid
from datetime import UTC, datetime

import requests

_VALID_TAG = re.compile(r"\w[\w:.-]*")
_VERSIONS = {"replace_catalog": 9, "replace_facts": 5}


class Catalog:
    def __init__(self, certname, environment="production", facts=None):
        self.certname, self.environment = certname, environment
        self.facts = {"hostname": certname.split(".")[0], **(facts or {})}
        self.compiled = datetime.now(UTC)
        self.resources, self.edges = [], []
        self._stage = self.add(None, "Stage", "main")

    def include(self, name, by=None):
        """A class takes the tags of whatever first includes it, yet is contained by the stage."""
        resource = self.add(self._stage, "Class", name)
        resource["tags"] = sorted({*resource["tags"], *(by["tags"] if by else ())} - {"stage"})
        return resource

    def add(self, parent, type_, title, parameters=None, at=None, exported=False):
        """Add a resource inside `parent`. `at` is (file, line); a collected copy has none."""
        parameters = parameters or {}
        own = [type_, *parameters.get("tag", []), *filter(_VALID_TAG.fullmatch, [title])]
        tags = {part for tag in map(str.lower, own) for part in (tag, *tag.split("::"))}
        tags.update(parent["tags"] if parent else [])
        ref = {"type": type_, "title": title}
        resource = {**ref, "exported": exported, "tags": sorted(tags), "parameters": parameters}
        if at:
            modules = f"/etc/puppetlabs/code/environments/{self.environment}/modules"
            resource.update(file=f"{modules}/{at[0]}", line=at[1])
        self.resources.append(resource)
        if parent:
            source = {"type": parent["type"], "title": parent["title"]}
            self.edges.append({"source": source, "target": ref, "relationship": "contains"})
        return resource

    def add_concat(self, parent, path, at):
        concat = self.add(parent, "Concat", path, {"path": path}, at)
        self.add(concat, "Concat_file", path, _file_tag(path), ("concat/manifests/init.pp", 122))

    def add_fragment(self, parent, title, parameters, at=None, exported=False):
        """Add a Concat::Fragment and the Concat_fragment that it expands to."""
        outer = self.add(parent, "Concat::Fragment", title, parameters, at, exported)
        inner = parameters | _file_tag(parameters["target"])
        self.add(outer, "Concat_fragment", title, inner, ("concat/manifests/fragment.pp", 50))

    def records(self):
        """Its facts and its catalog, as PuppetDB's commands and archives hold them."""
        common = {
            "certname": self.certname,
            "environment": self.environment,
            "producer": "generator",
            "producer_timestamp": self.compiled.isoformat(timespec="milliseconds"),
        }
        run = str(uuid.uuid5(uuid.NAMESPACE_DNS, f"{self.certname} {self.compiled}"))
        catalog = {"version": "1", "transaction_uuid": run, "catalog_uuid": run, "code_id": None}
        catalog |= {"resources": self.resources, "edges": self.edges}
        return {
            "replace_facts": common | {"values": self.facts},
            "replace_catalog": common | catalog,
        }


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


def write_archive(path, catalogs):
    """Write catalogs as `puppet db export` would."""
    with tarfile.open(path, "w:gz", compresslevel=1) as tar:

        def add(name, record):
            content = json.dumps(record).encode()
            info = tarfile.TarInfo(f"puppetdb-bak/{name}.json")
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))

        now = datetime.now(UTC).isoformat()
        add("export-metadata", {"timestamp": now, "command_versions": _VERSIONS})
        for catalog in catalogs:
            records = catalog.records()
            add(f"catalogs/{catalog.certname}", records["replace_catalog"])
            add(f"facts/{catalog.certname}", records["replace_facts"])
