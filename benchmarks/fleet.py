"""A generated fleet with a known number of leaks.

Nodes stand in clusters of 20, and every fourth cluster is in staging. Each node exports an
[A/host] fragment that its cluster collects. Every 25th cluster also exchanges a [B] fragment that
should have stayed on its host. The first nodes form a mesh: each exports one resource and collects
all of them, whatever their environment.
"""

import uuid
from dataclasses import dataclass

from tests.support.catalog import Catalog

CONFIG, PEERS = "/etc/daemon/config", "/etc/mesh/peers"
CLUSTER_SIZE = 20
MESH_TYPES = {
    "keys": "Sshkey",
    "fragments": "Concat::Fragment",
    "fragments-and-local": "Concat::Fragment",
    "wrapped-fragments": "Mesh::Peer",
}


def host(node):
    """Return the host name of a node. Nodes are numbers, from 0."""
    return f"node{node:05d}"


def certname(node):
    return f"{host(node)}.example.com"


def environment(node):
    return "staging" if node // CLUSTER_SIZE % 4 == 3 else "production"


def is_leaking(node):
    """Return whether the node's cluster exchanges the [B] fragment."""
    return node // CLUSTER_SIZE % 25 == 1


@dataclass(frozen=True)
class Fleet:
    """The size and shape of a generated fleet. The defaults are the reference fleet."""

    nodes: int = 2000
    mesh: int = 720  # how many of them exchange all-to-all
    shape: str = "keys"  # what the mesh exchanges
    files: int = 100  # on each node, which no audit needs

    @property
    def mesh_class(self):
        return "Ssh::Knownhosts" if self.shape == "keys" else "Mesh"

    @property
    def copies(self):
        """The number of collected resources in all catalogs."""
        in_clusters = sum(len(self._peers(node)) for node in range(self.nodes))
        return in_clusters + self.planted["host-local"] + self.mesh * (self.mesh - 1)

    @property
    def planted(self):
        """The number of rows that `leaks` must report, by check."""
        staging = sum(environment(node) == "staging" for node in range(self.mesh))
        leaking = filter(is_leaking, range(self.nodes))
        return {
            "host-local": sum(len(self._peers(node)) for node in leaking),
            "cross-environment": 2 * staging * (self.mesh - staging),
        }

    def catalogs(self, with_mesh_copies=True):
        """Yield the catalog of each node."""
        for node in range(self.nodes):
            facts = {f"fact{n:02d}": f"value{node % (n + 1)}" for n in range(50)}
            facts |= {
                "fqdn": certname(node),
                "hostgroup": f"mysystem/cluster{node // CLUSTER_SIZE}",
            }
            catalog = Catalog(certname(node), environment(node), facts)
            self._add_daemon(catalog, node)
            if node < self.mesh:
                self._add_mesh(catalog, node, range(self.mesh) if with_mesh_copies else [node])
            base = catalog.include("Base")
            for number in range(self.files):
                at = "base/manifests/init.pp", number + 1
                catalog.add(base, "File", f"/etc/base/{number}", {"mode": "0644"}, at)
            yield catalog

    def _peers(self, node):
        """Return the other nodes of this node's cluster."""
        first = node - node % CLUSTER_SIZE
        return [p for p in range(first, min(first + CLUSTER_SIZE, self.nodes)) if p != node]

    def _add_daemon(self, catalog, node):
        """Add the daemon's file, with the node's own fragments and those of its cluster."""

        def fragment(order, content):
            tags = ["daemon.conf", f"cluster{node // CLUSTER_SIZE}"]
            return {"tag": tags, "target": CONFIG, "order": order, "content": content}

        def section_a(of):
            return f"{host(of)}.daemon.conf", fragment("20", f"[A/{host(of)}]\nport=6789\n")

        def section_b(of):
            return host(of), fragment("10", f"[B]\nloc = rack{of % 8} {host(of)}\n")

        conf, a, b = map(catalog.include, ("Daemon::Conf", "Daemon::A", "Daemon::Conf::B"))
        catalog.add_concat(conf, CONFIG, ("daemon/manifests/conf.pp", 2))
        header = fragment("01", "[Global]\n")
        catalog.add_fragment(conf, "daemon.conf", header, ("daemon/manifests/conf.pp", 4))
        define = catalog.add(a, "Daemon::Conf::A", host(node), {}, ("daemon/manifests/a.pp", 1))
        catalog.add_fragment(define, *section_a(node), ("daemon/manifests/conf/a.pp", 3), True)
        at = "daemon/manifests/conf/b.pp", 3
        catalog.add_fragment(b, *section_b(node), at, is_leaking(node))
        for peer in self._peers(node):
            catalog.add_fragment(conf, *section_a(peer))
            if is_leaking(node):
                catalog.add_fragment(conf, *section_b(peer))

    def _add_mesh(self, catalog, node, peers):
        """Add the mesh's resource of each peer: an export for the node itself, or else a copy."""
        mesh = catalog.include(self.mesh_class)
        manifest = (
            "ssh/manifests/knownhosts.pp" if self.shape == "keys" else "mesh/manifests/init.pp"
        )
        if self.shape != "keys":
            catalog.add_concat(mesh, PEERS, (manifest, 3))
        if self.shape == "fragments-and-local":
            content = f"[self]\nname = {host(node)}\n[peers]\n"
            local = {"target": PEERS, "order": "01", "content": content}
            catalog.add_fragment(mesh, f"self {host(node)}", local, (manifest, 4))
        for peer in peers:
            origin = ((manifest, 2), True) if peer == node else ()
            line = {"target": PEERS, "order": "10", "content": f"peer = {host(peer)}\n"}
            if self.shape == "keys":
                key = "AAAA" + uuid.uuid5(uuid.NAMESPACE_DNS, certname(peer)).hex * 2
                given = {"type": "ssh-ed25519", "key": key, "host_aliases": [host(peer)]}
                catalog.add(mesh, "Sshkey", certname(peer), given, *origin)
            elif self.shape == "wrapped-fragments":
                wrapper = catalog.add(mesh, "Mesh::Peer", host(peer), {"port": 7000}, *origin)
                catalog.add_fragment(
                    wrapper, f"peer {host(peer)}", line, ("mesh/manifests/peer.pp", 2)
                )
            else:
                catalog.add_fragment(mesh, f"peer {host(peer)}", line, *origin)
