"""Small seeded fleets that exchange all-to-all, but for the irregularities that are asked for."""

import random
from datetime import UTC, datetime, timedelta

from pdbaudit.audit import rechecks
from pdbaudit.sources.puppetdb import collected_in, counting, edges
from tests.support.catalog import Catalog

PEERS = "/etc/mesh/peers"
QUIRKS = (
    "stale-receiver",  # it lacks the newest exports, and holds one that is gone
    "subset",  # one node takes a few
    "collect-only",  # one node exports nothing
    "per-environment",
    "overrides",  # some receivers change a parameter of every copy
    "one-override",
    "roles",  # the collecting class is included by different classes
    "class-by-node",  # some nodes collect in another class
    "class-by-export",  # every node collects some exports in another class
    "class-by-cluster",  # some nodes collect their neighbours' exports in another class
    "hiding-tag",  # exports are tagged with the name of a collecting class
    "define",
    "two-defines",
    "node-blocks",
    "callers",  # one define exports for different callers
    "receiver-titles",  # what an exported define declares is named after the receiver
    "not-self-collected",
    "duplicate",
    "no-edges",
)


def as_if_large(monkeypatch):
    """Take the shortcuts that are meant for large fleets."""
    monkeypatch.setattr(counting, "WORTH_COUNTING", 0)
    monkeypatch.setattr(counting, "WIDELY_SHARED", 1)
    monkeypatch.setattr(edges, "FEW_RESOURCES", 0)


def as_if_too_large_to_prove(monkeypatch, for_findings=0, unusual=0, by_tags=0):
    """Infer the containers of copies, and prove them only on demand."""
    as_if_large(monkeypatch)
    monkeypatch.setattr(collected_in, "MOST_NODES_PROVEN", 0)
    monkeypatch.setattr(collected_in, "MOST_PROVEN_FOR_A_SNAPSHOT", 0)
    monkeypatch.setattr(collected_in, "MOST_UNUSUAL", unusual)
    monkeypatch.setattr(collected_in, "MOST_PROVEN_BY_TAGS", by_tags)
    monkeypatch.setattr(rechecks, "MOST_NODES_PROVEN", for_findings)


def certname(node):
    return f"n{node:02d}.example.com"


class IrregularFleet:
    """A fleet in which each node exports a key, a fragment and a define, and collects them all."""

    def __init__(self, quirks, seed=0, size=24):
        assert set(quirks) <= set(QUIRKS)
        self.quirks, self.size = set(quirks), size
        chance = random.Random(seed)
        self._staging = set(chance.sample(range(size), size // 3))
        self._some = set(chance.sample(range(size), size // 4))
        self._stale, self._subset, self._mute, self.odd = chance.sample(range(size), 4)
        self._newest = set(chance.sample(range(size), 3))

    def catalogs(self):
        return [self.catalog(node) for node in range(self.size)]

    def _is(self, quirk, condition=True):
        """Return whether the fleet has this quirk, and the condition holds too."""
        return quirk in self.quirks and condition

    def catalog(self, node):
        environment = "staging" if node in self._staging else "production"
        catalog = Catalog(certname(node), environment, {"rack": f"rack{node % 2}"})
        if self._is("stale-receiver", node == self._stale):
            catalog.compiled = datetime.now(UTC) - timedelta(days=9)
        main = catalog.include("main")
        main["tags"] = ["class"]
        top = main
        if self._is("node-blocks"):
            top = catalog.add(main, "Node", certname(node) if node % 3 else "default")
        role = catalog.include(f"Role::R{node % 3 if self._is('roles') else 0}", top)
        mesh = catalog.include("Mesh", role)
        other = catalog.include("Other", mesh if self._is("hiding-tag") else role)
        catalog.add_concat(mesh, PEERS, ("mesh/manifests/init.pp", 1))
        local = {"target": PEERS, "order": "01", "content": f"[self]\nname = n{node}\n"}
        catalog.add_fragment(mesh, f"self {node}", local, ("mesh/manifests/init.pp", 2))

        collecting = [mesh]
        if self._is("node-blocks", node in self._some):
            collecting = [top]
        elif self._is("class-by-node", node in self._some):
            collecting = [other]
        elif self._is("define") or self._is("two-defines"):
            titles = [f"pool_of_n{node}", "/spare"][: 2 if self._is("two-defines") else 1]
            at = "mesh/manifests/init.pp", 3
            collecting = [catalog.add(mesh, "Mesh::Pool", title, {}, at) for title in titles]
        for peer in self._senders(node):
            elsewhere = (
                self._is("class-by-export", peer % 5 == 0)
                or self._is("hiding-tag", peer % 2 == 0)
                or self._is("class-by-cluster", 4 * peer // self.size == 4 * node // self.size)
            )
            self._add(
                catalog, other if elsewhere else collecting[peer % len(collecting)], node, peer
            )

        if not self._is("collect-only", node == self._mute):
            exporter = top if self._is("node-blocks") else mesh
            if self._is("callers"):
                caller = "Outer" if node in self._some else "Wrapper"
                outer = catalog.add(mesh, caller, f"of_{node}", {}, ("mesh/manifests/init.pp", 4))
                exporter = catalog.add(outer, "Announce", f"n_{node}", {}, ("x/manifests/x.pp", 1))
            self._add(catalog, exporter, node, node)
        if self._is("duplicate", node in (self._stale, self._subset)):
            at = "other/manifests/init.pp", 1
            catalog.add(other, "Host", "twice", {"ip": f"192.0.2.{node}"}, at, True)
        elif self._is("duplicate", node == self.odd):
            catalog.add(other, "Host", "twice", {"ip": f"192.0.2.{self._stale}"})
        if self._is("no-edges"):
            catalog.edges = []
        return catalog

    def _senders(self, node):
        """Return the nodes whose exports this node collects."""
        peers = set(range(self.size)) - {node}
        if self._is("collect-only"):
            peers -= {self._mute}
        if self._is("per-environment"):
            peers = {p for p in peers if (p in self._staging) == (node in self._staging)}
        if self._is("stale-receiver", node == self._stale):
            peers = peers - self._newest | {self.size}
        if self._is("subset", node == self._subset):
            peers = {peer for peer in peers if peer % 6 == 0}
        return sorted(peers)

    def _add(self, catalog, parent, node, peer):
        """Add the three exports of `peer`: as exports if it is `node`, or else as copies."""
        common = {"tag": ["other" if self._is("hiding-tag") else "ring"]}
        if peer != node and (
            self._is("overrides", node in self._some)
            or self._is("one-override", node == self.odd and peer in self._newest)
        ):
            common["loglevel"] = "debug"

        def origin(line):
            return (("mesh/manifests/export.pp", line), True) if peer == node else ()

        catalog.add(parent, "Sshkey", certname(peer), common | {"key": f"A{peer}"}, *origin(1))
        text = common | {"target": PEERS, "content": f"[peer/{peer}]\nport = 1\n"}
        applied = not self._is("not-self-collected", peer == node and node in self._some)
        if applied:
            catalog.add_fragment(parent, f"peer {peer}", text, *origin(2))
        else:
            catalog.add(parent, "Concat::Fragment", f"peer {peer}", text, *origin(2))
        # The receiver fills in a define's defaults, so the copy's hash is not the export's.
        given = common | ({} if peer == node else {"weight": 1})
        member = catalog.add(parent, "Mesh::Member", f"member{peer}", given, *origin(3))
        if applied:
            title = f"member {peer}" + (f" on {node}" if self._is("receiver-titles") else "")
            leak = {"target": PEERS, "content": f"[member]\nid = {peer}\n"}
            catalog.add_fragment(member, title, leak, ("mesh/manifests/member.pp", 2))
