"""The ways in which a site can grow. Each axis builds a fleet of a size, and says what it planted.

Most are made of modules m0, m1..., in which the class `send` exports and the class `take` collects.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, isqrt

from tests.support.catalog import FRAGMENT

EXPORT_LINE, COLLECTOR_LINE = 2, 3
REMOVE_FIRST_COLLECTOR = "--remove", f"m0/manifests/take.pp:{COLLECTOR_LINE}"
CLUSTER_SIZE = 5
OWN_CLUSTER = "tag == \"cluster_${facts['cluster']}\""


@dataclass(frozen=True)
class Planted:
    """The right answers. No error or warning is expected but those of `check`."""

    flows: int
    lost: int  # the flows that are lost without the first collector
    check: str = ""
    findings: int = 0
    rows: int = 0


@dataclass(frozen=True)
class Axis:
    name: str
    size: int  # the smaller of the two that are timed
    build: Callable[..., Planted]


AXES = {}


def axis(size):
    def register(build):
        AXES[build.__name__] = Axis(build.__name__, size, build)
        return build

    return register


@axis(size=100)
def findings(fleet, size):
    """Families on three nodes, each with its own file, collector and host-local leak."""
    hosts = _hosts(fleet, 3)
    for number in range(size):
        _swap_fragments(fleet, hosts, f"m{number}", _about_one_host)
    return Planted(flows=6 * size, lost=6, check="host-local", findings=size, rows=6 * size)


@axis(size=100)
def families(fleet, size):
    """Families on three nodes, each with its own file and collector, and nothing wrong."""
    hosts = _hosts(fleet, 3)
    for number in range(size):
        _swap_fragments(fleet, hosts, f"m{number}", _meant_to_be_shared)
    return Planted(flows=6 * size, lost=6)


@axis(size=300)
def lost(fleet, size):
    """Nodes that each export a file with a tag of their own. Ten share a collector that misses."""
    for number, host in enumerate(_hosts(fleet, size)):
        module = f"m{number // 10}"
        if number % 10 == 0:
            _write_module(fleet, module, "File", f"tag == 'want_{number // 10}'")
        host.include(f"{module}::take")
        _export(host, module, "File", f"/x/{host.name}", tag=f"backup_{host.name}", content="x")
    return Planted(flows=0, lost=0, check="empty-collector", findings=ceil(size / 10), rows=size)


@axis(size=300)
def members(fleet, size):
    """Nodes that each add a line to one server's file, in which two more repeat a section."""
    _write_fragment_module(fleet, "m0")
    hosts, exports = _hosts(fleet, size), []
    for host in hosts:
        line = f"member = {host.name}\n"
        exports.append(_export(host, "m0", FRAGMENT, host.name, target="/etc/m0", content=line))
    for host in hosts[:2]:
        section = {"target": "/etc/m0", "order": "90", "content": _about_one_host(host)}
        exports.append(host.export(FRAGMENT, f"more of {host.name}", "m0::more", **section))
    server = _server(fleet)
    server.concat("/etc/m0", "m0::take")
    server.collect(exports, "m0::take")
    return Planted(flows=size + 2, lost=size + 2)


@axis(size=1_000)
def content(fleet, size):
    """Lines in each of three leaking fragments."""

    def text(host):
        lines = [f"key{number} = value {number} {host.name}\n" for number in range(size)]
        return "[B]\n" + "".join(lines)

    _swap_fragments(fleet, _hosts(fleet, 3), "m0", text)
    return Planted(flows=6, lost=6, check="host-local", findings=1, rows=6)


@axis(size=200)
def nodes(fleet, size):
    """Nodes in clusters of five, with one leak that stays within each cluster."""
    _write_fragment_module(fleet, "m0", OWN_CLUSTER)
    return _leak_within_clusters(_hosts(fleet, size))


@axis(size=10_000)
def copies(fleet, size):
    """Copies among nodes that swap keys, where each node's query leaves out its own."""
    _write_module(fleet, "m0", "Sshkey", "title != $trusted['certname']")
    hosts = _hosts(fleet, isqrt(size) + 1)
    keys = [_export(host, "m0", "Sshkey", host.certname, type="ssh-ed25519") for host in hosts]
    for host in hosts:
        host.collect([key for key in keys if key["title"] != host.certname], "m0::take")
    flows = len(hosts) * (len(hosts) - 1)
    return Planted(flows, lost=flows)


def _hosts(fleet, count):
    """More hosts, numbered on from the last. They compile together, so that none is stale."""
    hosts = []
    for number in range(len(fleet.hosts), len(fleet.hosts) + count):
        facts = {"cluster": str(number // CLUSTER_SIZE)}
        hosts.append(fleet.host(f"n{number:05}.example.com", minute=0, facts=facts))
    return hosts


def _server(fleet):
    return fleet.host("server.example.com", minute=1)


def _export(host, module, type_, title, **parameters):
    return host.export(type_, title, f"{module}::send", EXPORT_LINE, **parameters)


def _about_one_host(host):
    return f"[B]\nloc = host {host.name}\n"


def _meant_to_be_shared(host):
    return f"[A/{host.name}]\naddr = {host.name}\n"


def _swap_fragments(fleet, hosts, module, text_of):
    _write_fragment_module(fleet, module)
    _exchange(hosts, module, text_of, tag="shared")


def _exchange(hosts, module, text_of, tag):
    path, fragments = f"/etc/{module}", []
    for host in hosts:
        parameters = {"target": path, "tag": tag, "order": "10", "content": text_of(host)}
        fragments.append(_export(host, module, FRAGMENT, f"{module}-{host.name}", **parameters))
    for host in hosts:
        host.concat(path, f"{module}::take", line=2)
        host.collect(fragments, f"{module}::take")


def _leak_within_clusters(hosts):
    flows = 0
    for first in range(0, len(hosts), CLUSTER_SIZE):
        cluster = hosts[first : first + CLUSTER_SIZE]
        _exchange(cluster, "m0", _about_one_host, tag=f"cluster_{cluster[0].facts['cluster']}")
        flows += len(cluster) * (len(cluster) - 1)
    return Planted(flows, lost=flows, check="host-local", findings=1, rows=flows)


def _write_fragment_module(fleet, module, query=None):
    path = f"/etc/{module}"
    title = f"\"{module}-${{facts['hostname']}}\""
    export = f"@@concat::fragment {{ {title}: target => '{path}', tag => $tags, content => $text }}"
    fleet.manifest(f"{module}::send", f"class {module}::send {{\n  {export}\n}}\n")
    query = query or f"target == '{path}'"
    _write_collector(fleet, module, FRAGMENT, query, f"concat {{ '{path}': }}")


def _write_module(fleet, module, type_, query=""):
    _write_sender(fleet, module, type_)
    _write_collector(fleet, module, type_, query)


def _write_sender(fleet, module, type_):
    text = f"class {module}::send {{\n  @@{type_.lower()} {{ $titles: }}\n}}\n"
    fleet.manifest(f"{module}::send", text)


def _write_collector(fleet, module, type_, query="", before=""):
    text = f"class {module}::take {{\n  {before}\n  {type_} <<| {query} |>>\n}}\n"
    fleet.manifest(f"{module}::take", text)
