"""The ways in which a site can grow. Each axis builds a fleet of a size, and says what it planted.

Most are made of modules m0, m1..., in which the class `send` exports and the class `take` collects.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, isqrt

from tests.support.catalog import FRAGMENT

EXPORT_LINE, COLLECTOR_LINE = 2, 3
REMOVE_FIRST_COLLECTOR = "--remove", f"m0/manifests/take.pp:{COLLECTOR_LINE}"
REMOVE_JOB_COLLECTOR = "--remove", f"m0/manifests/job.pp:{COLLECTOR_LINE}"
CLUSTER_SIZE = 5
OWN_CLUSTER = "tag == \"cluster_${facts['cluster']}\""
FIXED_NODES = 100  # where something else grows


@dataclass(frozen=True)
class Planted:
    """The right answers. No error or warning is expected but those of `check`."""

    flows: int
    moved: int  # the flows that `change` gains or loses
    check: str = ""
    findings: int = 0
    rows: int = 0
    change: tuple[str, ...] = REMOVE_FIRST_COLLECTOR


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
    return Planted(flows=6 * size, moved=6, check="host-local", findings=size, rows=6 * size)


@axis(size=100)
def families(fleet, size):
    """Families on three nodes, each with its own file and collector, and nothing wrong."""
    hosts = _hosts(fleet, 3)
    for number in range(size):
        _swap_fragments(fleet, hosts, f"m{number}", _meant_to_be_shared)
    return Planted(flows=6 * size, moved=6)


@axis(size=300)
def lost(fleet, size):
    """Nodes that each export a file with a tag of their own. Ten share a collector that misses."""
    for number, host in enumerate(_hosts(fleet, size)):
        module = f"m{number // 10}"
        if number % 10 == 0:
            _write_module(fleet, module, "File", f"tag == 'want_{number // 10}'")
        host.include(f"{module}::take")
        _export(host, module, "File", f"/x/{host.name}", tag=f"backup_{host.name}", content="x")
    return Planted(flows=0, moved=0, check="empty-collector", findings=ceil(size / 10), rows=size)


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
    return Planted(flows=size + 2, moved=size + 2)


@axis(size=1_000)
def content(fleet, size):
    """Lines in each of three leaking fragments."""

    def text(host):
        lines = [f"key{number} = value {number} {host.name}\n" for number in range(size)]
        return "[B]\n" + "".join(lines)

    _swap_fragments(fleet, _hosts(fleet, 3), "m0", text)
    return Planted(flows=6, moved=6, check="host-local", findings=1, rows=6)


@axis(size=200)
def nodes(fleet, size):
    """Nodes in clusters of five, with one leak that stays within each cluster."""
    _write_fragment_module(fleet, "m0", OWN_CLUSTER)
    return _leak_within_clusters(_hosts(fleet, size))


@axis(size=2_000)
def exports(fleet, size):
    """Monitoring checks, twenty to a node, that one server collects."""
    _write_module(fleet, "m0", "Nagios_service")
    checks = []
    for host in _hosts(fleet, size // 20):
        for number in range(20):
            check = {"host_name": host.certname, "check_command": f"c{number}"}
            checks.append(_export(host, "m0", "Nagios_service", f"s{number}_{host.name}", **check))
    _server(fleet).collect(checks, "m0::take")
    return Planted(flows=len(checks), moved=len(checks))


@axis(size=100)
def spread(fleet, size):
    """Leaking families, each on three nodes of its own."""
    for number in range(size):
        _swap_fragments(fleet, _hosts(fleet, 3), f"m{number}", _about_one_host)
    return Planted(flows=6 * size, moved=6, check="host-local", findings=size, rows=6 * size)


@axis(size=300)
def targets(fleet, size):
    """Nodes that each send a fragment to a file of their own on one server, by one collector."""
    _write_module(fleet, "m0", FRAGMENT, "tag == 'job'")
    jobs = [_export_job(host, "job") for host in _hosts(fleet, size)]
    server = _server(fleet)
    for job in jobs:
        server.concat(job["parameters"]["target"], "m0::take")
    server.collect(jobs, "m0::take")
    return Planted(flows=size, moved=size)


@axis(size=300)
def defines(fleet, size):
    """Nodes that each have an instance of a collecting define on one server."""
    _collect_jobs_in_defines(fleet, size, collected=size)
    return Planted(flows=size, moved=size, change=REMOVE_JOB_COLLECTOR)


@axis(size=300)
def uncollected(fleet, size):
    """As `defines`, but the server has an instance for only half of the nodes."""
    half = size // 2
    _collect_jobs_in_defines(fleet, size, collected=half)
    return Planted(flows=half, moved=half, change=REMOVE_JOB_COLLECTOR)


@axis(size=300)
def starved(fleet, size):
    """Nodes whose collector takes its tag from Hiera. One in ten gets nothing."""
    _write_module(fleet, "m0", "File", 'tag == "${lookup(pool)}"')
    senders, takers = _hosts(fleet, size), _hosts(fleet, size)
    for number, (sender, taker) in enumerate(zip(senders, takers, strict=True)):
        taker.include("m0::take")
        if number % 10:
            taker.collect(
                [_export(sender, "m0", "File", f"/x/{number}", tag=f"p{number}")], "m0::take"
            )
    rows = ceil(size / 10)
    return Planted(size - rows, size - rows, "empty-collector", findings=1, rows=rows)


@axis(size=300)
def readers(fleet, size):
    """Nodes that each read their cluster's exports with `puppetdb_query`."""
    _write_module(fleet, "m0", "File", "tag == 'none'")
    query = "resources { type = 'File' and exported = true and tag = 'c${facts['cluster']}' }"
    fleet.manifest("m0::read", f'class m0::read {{ puppetdb_query("{query}") }}')
    for number, host in enumerate(_hosts(fleet, size)):
        _export(host, "m0", "File", f"/x/{host.name}", tag=f"c{number // CLUSTER_SIZE}")
        host.include("m0::read")
    _server(fleet).include("m0::take")
    return Planted(flows=0, moved=0)


@axis(size=300)
def dups(fleet, size):
    """Nodes that have all come to export one title, of a type that a server collects."""
    _write_module(fleet, "m0", "Host")
    server = fleet.host("server.example.com", minute=-1)
    for number, host in enumerate(_hosts(fleet, size)):
        _export(host, "m0", "Host", "same", ip=str(number))
        own = host.export("Host", host.certname, "m0::send", EXPORT_LINE + 1, ip=str(number))
        server.collect([own], "m0::take")
    return Planted(flows=size, moved=size, check="duplicate-export", findings=1, rows=size)


@axis(size=100_000)
def line(fleet, size):
    """Characters in one line, like base64, of three leaking fragments."""

    def text(host):
        return f"{_about_one_host(host)}{'Ab3x' * (size // 4)}\n"

    _swap_fragments(fleet, _hosts(fleet, 3), "m0", text)
    return Planted(flows=6, moved=6, check="host-local", findings=1, rows=6)


@axis(size=100_000)
def secretline(fleet, size):
    """Characters in a value that must be searched for a secret."""

    def text(host):
        return f"[A/{host.name}]\nkeystore = {'Ab3x' * (size // 4)}\n"

    _swap_fragments(fleet, _hosts(fleet, 3), "m0", text)
    return Planted(flows=6, moved=6)


@axis(size=100)
def catalog(fleet, size):
    """Ordinary resources on each node, which no audit needs."""
    planted = nodes(fleet, FIXED_NODES)
    for host in fleet.hosts:
        for number in range(size):
            place = {"inside": f"base::c{number // 20}", "line": number + 1}
            if number % 5:
                text = f"{host.certname} {number} " * 10
                host.declare("File", f"/etc/f{number}", **place, content=text, owner="root")
            else:
                host.declare("Apt::Thing", f"t{number}", **place, host=host.certname, x=number)
    return planted


@axis(size=3)
def envs(fleet, size):
    """Environments of 200 manifests, twenty with collectors. Each is in use by one cluster."""
    hosts = []
    for number in range(size):
        hosts += _hosts(fleet, CLUSTER_SIZE, f"branch{number}")
    hosts += _hosts(fleet, FIXED_NODES)
    _write_fragment_module(fleet, "m0", OWN_CLUSTER)
    for number in range(1, 20):
        _write_fragment_module(fleet, f"m{number}")
    files = "".join(f"  file {{ '/x{number}': ensure => present }}\n" for number in range(50))
    for number in range(160):
        fleet.manifest(f"other{number}", f"class other{number} {{\n{files}}}\n")
    return _leak_within_clusters(hosts)


@axis(size=10)
def branches(fleet, size):
    """Copies on disk of an environment with thirty leaks, which no node uses."""
    for branch in range(1, size):
        for number in range(30):
            _write_fragment_module(fleet, f"m{number}", environment=f"branch{branch}")
    return findings(fleet, 30)


@axis(size=15)
def ors(fleet, size):
    """Alternatives in one collector's query."""
    terms = [f"tag == 'x{number}'" for number in range(size)]
    _write_fragment_module(fleet, "m0", " or ".join([*terms, OWN_CLUSTER]))
    return _leak_within_clusters(_hosts(fleet, FIXED_NODES))


@axis(size=100)
def one_collector(fleet, size):
    """A family for each node, all taken by one collector. Half cross from another environment."""
    _write_module(fleet, "m0", "User")
    crossing = size // 2
    hosts = _hosts(fleet, crossing, "staging") + _hosts(fleet, size - crossing)
    server = _server(fleet)
    for number, host in enumerate(hosts, 1):
        _write_sender(fleet, f"m{number}", "User", host.environment)
        server.collect([_export(host, f"m{number}", "User", host.name)], "m0::take")
    return Planted(size, moved=size, check="cross-environment", findings=crossing, rows=crossing)


@axis(size=10_000)
def all_to_all(fleet, size):
    """Flows among nodes that swap keys, where each node's query leaves out its own."""
    _write_module(fleet, "m0", "Sshkey", "title != $trusted['certname']")
    hosts = _hosts(fleet, isqrt(size) + 1)
    keys = [_export(host, "m0", "Sshkey", host.certname, type="ssh-ed25519") for host in hosts]
    for host in hosts:
        host.collect([key for key in keys if key["title"] != host.certname], "m0::take")
    flows = len(hosts) * (len(hosts) - 1)
    return Planted(flows, moved=flows)


@axis(size=100)
def declarations(fleet, size):
    """Declarations in one class, which leak into another environment together."""
    _write_collector(fleet, "m0", "User")
    lines = [f"  @@user {{ \"h{number}-${{facts['hostname']}}\": }}\n" for number in range(size)]
    fleet.manifest("m0::send", f"class m0::send {{\n{''.join(lines)}}}\n")
    hosts = _hosts(fleet, 1, "staging") + _hosts(fleet, 1)
    server = _server(fleet)
    for host in hosts:
        for number in range(size):
            export = host.export("User", f"h{number}-{host.name}", "m0::send", EXPORT_LINE + number)
            server.collect([export], "m0::take")
    return Planted(2 * size, moved=2 * size, check="cross-environment", findings=1, rows=size)


@axis(size=300)
def requires(fleet, size):
    """Nodes that each export a folder, and a file that requires it. A spare server takes all."""
    _write_module(fleet, "m0", "File")
    files = []
    for host in _hosts(fleet, size):
        folder = f"/srv/{host.name}"
        files.append(_export(host, "m0", "File", folder, ensure="directory"))
        files.append(host.export("File", f"{folder}/job", "m0::more", require=f"File[{folder}]"))
    _server(fleet).collect(files, "m0::take")
    fleet.host("spare.example.com")
    change = "--add", "File <<| |>>", "--node", "spare.example.com"
    return Planted(flows=2 * size, moved=2 * size, change=change)


@axis(size=300)
def rejected(fleet, size):
    """Nodes that each export a define with a parameter that it has lost. One server holds all."""
    _write_module(fleet, "m0", "M0::Check")
    fleet.manifest("m0::check", 'define m0::check { file { "/etc/${title}": } }\n')
    checks = []
    for host in _hosts(fleet, size):
        checks.append(_export(host, "m0", "M0::Check", host.name, retention=7))
    _server(fleet).collect(checks, "m0::take")
    return Planted(size, moved=size, check="rejected-export", findings=1, rows=size)


@axis(size=200)
def sections(fleet, size):
    """Sections in one file, each with its collector. All their members sort into the last."""
    _write_sender(fleet, "m0", FRAGMENT)
    fleet.manifest(
        "m0::job", 'define m0::job {\n\n  Concat::Fragment <<| tag == "${title}" |>>\n}\n'
    )
    hosts, server, path = _hosts(fleet, size), _server(fleet), "/etc/pools"
    server.concat(path, "m0::take")
    for host in hosts:
        pool = f"pool{host.name}"
        member = {"target": path, "tag": pool, "order": "20", "content": f"  server {host.name}\n"}
        _export(host, "m0", FRAGMENT, host.name, **member)
        instance = server.declare("M0::Job", pool, "m0::take", line=2)
        header = {"target": path, "order": "10", "content": f"listen {pool}\n"}
        server.add_fragment(instance, f"head {pool}", header, ("m0/manifests/job.pp", 2))
        server.add_fragment(instance, host.name, member)
    return Planted(size, size, "misplaced-fragment", 1, rows=size - 1, change=REMOVE_JOB_COLLECTOR)


def _hosts(fleet, count, environment="production"):
    """More hosts, numbered on from the last. They compile together, so that none is stale."""
    hosts = []
    for number in range(len(fleet.hosts), len(fleet.hosts) + count):
        facts = {"cluster": str(number // CLUSTER_SIZE)}
        hosts.append(fleet.host(f"n{number:05}.example.com", environment, minute=0, facts=facts))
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
    return Planted(flows, moved=flows, check="host-local", findings=1, rows=flows)


def _export_job(host, tag):
    job = {"target": f"/etc/jobs/{host.name}.conf", "tag": tag, "content": f"job {host.name}\n"}
    return _export(host, "m0", FRAGMENT, f"job-{host.name}", **job)


def _collect_jobs_in_defines(fleet, size, collected):
    _write_sender(fleet, "m0", FRAGMENT)
    fleet.manifest("m0::take", "class m0::take ($clients) {\n  m0::job { $clients: }\n}\n")
    fleet.manifest(
        "m0::job",
        "define m0::job {\n"
        '  concat { "/etc/jobs/${title}.conf": }\n'
        '  Concat::Fragment <<| tag == "job_${title}" |>>\n'
        "}\n",
    )
    jobs = {host.name: _export_job(host, f"job_{host.name}") for host in _hosts(fleet, size)}
    server = _server(fleet)
    for name, job in list(jobs.items())[:collected]:
        instance = server.declare("M0::Job", name, "m0::take", line=2)
        server.add_concat(instance, job["parameters"]["target"], ("m0/manifests/job.pp", 2))
        server.add_fragment(instance, job["title"], job["parameters"])


def _write_fragment_module(fleet, module, query=None, environment=None):
    path = f"/etc/{module}"
    title = f"\"{module}-${{facts['hostname']}}\""
    export = f"@@concat::fragment {{ {title}: target => '{path}', tag => $tags, content => $text }}"
    fleet.manifest(f"{module}::send", f"class {module}::send {{\n  {export}\n}}\n", environment)
    query = query or f"target == '{path}'"
    _write_collector(fleet, module, FRAGMENT, query, f"concat {{ '{path}': }}", environment)


def _write_module(fleet, module, type_, query=""):
    _write_sender(fleet, module, type_)
    _write_collector(fleet, module, type_, query)


def _write_sender(fleet, module, type_, environment=None):
    text = f"class {module}::send {{\n  @@{type_.lower()} {{ $titles: }}\n}}\n"
    fleet.manifest(f"{module}::send", text, environment)


def _write_collector(fleet, module, type_, query="", before="", environment=None):
    text = f"class {module}::take {{\n  {before}\n  {type_} <<| {query} |>>\n}}\n"
    fleet.manifest(f"{module}::take", text, environment)
