"""A real PuppetDB's recorded answers, given again to the queries that it was sent.

A recording holds PuppetDB's export archive of a site too, so that the two sources can be compared.
"""

import json
import lzma
from pathlib import Path

import urllib3

from tests.sources.puppetdb.irregular import IrregularFleet
from tests.support.catalog import store
from tests.support.files import read_tar, write_tar
from tests.support.site_case import SITES, SiteCase

RECORDINGS = Path(__file__).with_name("recordings")
RECORD = "RECORD_PUPPETDB=1 .venv/bin/pytest tests/sources/puppetdb"
URL = "http://puppetdb.test:8080"

# None of these may hold text of a third-party module, such as a template's output.
COMPILED = ("broken-exports", "daemon-leak", "provenance", "same-tags")
IRREGULAR = {
    "exceptions": ("stale-receiver", "subset", "collect-only", "one-override", "duplicate"),
    "environments": ("per-environment", "roles", "class-by-node", "not-self-collected"),
    "defines": ("overrides", "define", "callers"),
    "two-classes": ("class-by-export", "receiver-titles"),
    "neighbours": ("class-by-cluster",),
    "ambiguous-tags": ("hiding-tag", "two-defines"),
    "node-blocks": ("node-blocks",),
    "no-edges": ("no-edges",),
}


class Recording:
    """A mock server. `queries` lists what was asked; `change(query, body)` may alter an answer."""

    def __init__(self, answers, archive, ask_lab=None):
        self._answers, self.archive, self._ask_lab = answers, archive, ask_lab
        self.source = "--urls", URL
        self.queries = []
        self.change = lambda query, body: body

    def respond(self, request):
        query = json.loads(request.body)["query"]
        self.queries.append(query)
        if self._ask_lab and query not in self._answers:
            self._answers.setdefault(query, self._ask_lab(query))
        if query not in self._answers:
            raise AssertionError(f"No answer is recorded to:\n{query}\nRecord anew with: {RECORD}")
        return 200, {}, self.change(query, self._answers[query])


def stored(name, folder):
    """Return the saved recording of a site, with its archive unpacked into the folder."""
    content = json.loads(lzma.decompress((RECORDINGS / f"{name}.json.xz").read_bytes()))
    return Recording(content["answers"], write_tar(folder / "export.tgz", content["archive"]))


class Recorder:
    """Passes each new query on to a lab, which it loads with the site in question."""

    def __init__(self, lab, folder):
        self._lab, self._folder = lab, folder
        self._answers = {}
        self._loaded = None

    def recording(self, name):
        archive = self._folder / f"{name}.tgz"
        if self._loaded != name:
            self._load(name, archive)
        return Recording(self._answers.setdefault(name, {}), archive, self._ask)

    def save(self):
        for name, answers in self._answers.items():
            members = read_tar(self._folder / f"{name}.tgz")
            archive = {path: json.loads(content) for path, content in members.items()}
            text = json.dumps({"answers": answers, "archive": archive}, sort_keys=True, indent=0)
            (RECORDINGS / f"{name}.json.xz").write_bytes(lzma.compress(text.encode()))

    def _load(self, name, archive):
        if archive.exists():
            self._lab.load(archive)
        elif name in IRREGULAR:
            self._lab.reset()
            store(self._lab, irregular_fleet(name).catalogs())
        else:
            self._lab.load(SITES / name / "puppetdb.tgz")
        self._lab.psql("analyze")
        # First, since PuppetDB 7 exports no catalogs once a node is deactivated.
        self._lab.export(archive)
        if name not in IRREGULAR:
            for certname in SiteCase(name).inactive:
                self._lab.deactivate(certname)
        self._loaded = name

    def _ask(self, query):
        # Not through requests, which is mocked.
        body = {"query": query, "pretty": False}
        answer = urllib3.request("POST", f"{self._lab.url}/pdb/query/v4", json=body, timeout=60)
        assert answer.status == 200, answer.data
        return answer.data.decode()


def irregular_fleet(name):
    return IrregularFleet(IRREGULAR[name], size=16)
