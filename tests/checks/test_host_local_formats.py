"""host-local in each syntax, in known programs, and in resources that are no fragments."""

import pytest

LEAK = [("host-local", "n1", "n1", "n2"), ("host-local", "n2", "n2", "n1")]


def texts(template):
    return [template.replace("@", number) for number in "12"]


def share(fleet, path, template, head="", foot=""):
    for host in fleet.sharing(texts(template), path=path, local=head):
        host.declare("Concat::Fragment", "foot", target=path, content=foot, order="99")


def swap(fleet, type_, title, **parameters):
    """Two hosts export a resource, with their number for `@`, and collect both."""
    hosts, exports = [fleet.host("n1"), fleet.host("n2")], []
    for host, number in zip(hosts, "12", strict=True):
        given = {key: value.replace("@", number) for key, value in parameters.items()}
        exports.append(host.export(type_, title.replace("@", number)))
        exports[-1]["parameters"].update(given)
    for host in hosts:
        host.collect(exports)


def leaks(fleet, policy=None):
    return [alarm[2:] for alarm in fleet.alarms(policy=policy) if alarm[0] == "host-local"]


LEAKING = [
    ("/etc/app.yml", "zone: z@\n"),
    ("/etc/app.yml", "  zone: z@\n", "agent:\n"),
    ("/etc/app.yml", "    zone: z@\n", "agent:\n  labels:\n", "other: 1\n"),
    ("/etc/app.yml", "agent: {zone: z@}\n"),
    ("/etc/app.yml", "  - n@\nzone: z@\n", "seeds:\n"),
    ("/etc/cassandra/cassandra.yaml", "---\nrpc_address: 192.0.2.@\n"),
    ("/etc/app.toml", "[raft]\nid = @\n"),
    ("/etc/app.toml", "raft.id = @\n"),
    ("/etc/app.json", '"zone": "z@",\n', "{\n", '"end": true}\n'),
    ("/etc/app.json", '"raft": {"id": @},\n', "{\n", '"end": true}\n'),
    ("/etc/app.xml", "<nodeId>@</nodeId>", '<?xml version="1.0"?>\n<app>', "</app>"),
    (
        "/etc/hdfs-site.xml",
        "<property><name>a.b</name><value>@</value></property>",
        "<configuration>",
    ),
    ("/etc/app.properties", "zone z@\n"),
    ("/etc/default/app", "APP_OPTS='--name n@'\n"),
    ("/opt/app/vars", "export ZONE=z@\n"),
    ("/opt/app/vars", "APP_NODE_NAME=n@\n"),
    ("/etc/app.conf", "global {\n  zone z@;\n}\n"),
    ("/etc/app.conf", "global\n  node_id @\n"),
    ("/etc/app.conf", "  node_id @;\n", "agent {\n", "}\n"),
    ("/etc/app.conf", 'ring "main" { advertise_addr = "192.0.2.@" }\n'),
    ("/etc/app.conf", "[output]\nhost = n@\n"),
    ("/etc/app.conf", "[Address]\nip = 192.0.2.@\n"),
    ("/etc/app.conf", "[B]\nincluded_rack = r@\n"),
    ("/etc/bind/named.conf", 'options\n{\n  hostname "n@";\n};\n'),
    ("/etc/app.conf", "network {\n  bind_address 192.0.2.@\n}\n"),
    ("/etc/app/vm.args", "-name app@n@\n"),
    ("/etc/dhcp/dhcpd.conf", 'failover peer "a" {\n  address 192.0.2.@;\n}\n'),
    ("/etc/bird.conf", "router id 192.0.2.@;\n"),
    ("/etc/keepalived/keepalived.conf", "  priority 10@\n", "vrrp_instance A {\n", "}\n"),
    ("/etc/nomad.d/nomad.hcl", 'name = "n@"\n'),
    ("/etc/haproxy/haproxy.cfg", "  localpeer n@\n", "global\n  daemon\n"),
    ("/etc/redis/redis.conf", "bind 127.0.0.1 192.0.2.@\n"),
    ("/etc/zabbix/zabbix_agentd.conf", "Hostname=n@\n"),
    ("/etc/postfix/main.cf", "smtp_helo_name = n@\n"),
]
MEANT = [
    ("/etc/app.yml", "  - name: n@\n    node_id: @\n", "members:\n"),
    ("/etc/app.yml", "- name: n@\n", "members:\n", "zone: a\n"),
    ("/etc/app.yml", "  n@:\n    node_id: @\n    labels:\n      zone: z@\n", "members:\n"),
    ("/etc/app.yml", "---\nnode_id: @\n"),
    ("/etc/app.yml", "node_id: @\n---\n"),
    ("/etc/app.yml", "node_id: @\n...\n"),
    ("/etc/app.yml", "    server n@\n", "config: |\n"),
    ("/etc/app.yml", "    node_id: @\n", "config: |\n"),
    ("/etc/app.toml", "[[peer]]\nnode_id = @\n[peer.tls]\nname = 'n@'\n"),
    ("/etc/app.toml", "  { node_id = @ },\n", "peers = [\n", "]\n"),
    ("/etc/app.toml", "  {\n node_id = @\n },\n", "peers = [\n", "]\n"),
    ("/etc/app.json", '{"node_id": @},\n', '{"peers": [\n', "{}]}\n"),
    ("/etc/app.json", '{"node_id": @}\n'),
    ("/etc/app.json", '"n@": {"node_id": @},\n', "{", '"end": 1}'),
    ("/etc/app.xml", "<server><node_id>@</node_id></server>", "<app>", "</app>"),
    ("/etc/app.xml", "<nodeName>n@</nodeName>", "<app><members>", "</members></app>"),
    ("/etc/app.xml", '<server nodeId="@"/>', "<app>", "</app>"),
    (
        "/etc/hdfs-site.xml",
        "<property><name>a.n@</name><value>@</value></property>",
        "<configuration>",
    ),
    ("/etc/app.properties", "  n@:9092,\\\n", "brokers=\\\n"),
    ("/etc/app.properties", "  n@=https://n@,\\\n", "brokers=\\\n"),
    ("/etc/default/app", 'PEERS="$PEERS n@"\n'),
    ("/etc/default/app", "PEERS+=(n@)\n"),
    ("/etc/default/app", "id=@,\\\n", 'PEERS="\\\n', '"\n'),
    ("/usr/bin/sync.sh", "HOST=n@\nsync_one\n"),
    ("/etc/cron.d/sync", "MAILTO=n@\n* * * * * root true\n"),
    ("/etc/app.conf", "node n@\nnode_id @\n"),
    ("/etc/app.conf", "cluster {\n  member n@\n}\n"),
    ("/etc/app.conf", "[peer]\naddress = n@\n"),
    ("/etc/app.conf", "virtual_router_id @\n"),
    ("/etc/app.conf", "peer_node_id = @\n"),
    ("/etc/app.conf", "node_name n@ 192.0.2.@\n"),
    ("/etc/app.conf", "  node_id @;\n", "members {\n", "}\n"),
    ("/etc/app.conf", "peer {\n  options {\n    node_id @\n  }\n}\n"),
    ("/etc/app.conf", "<Node>\n  NodeId @\n</Node>\n"),
    ("/etc/app.conf", "[OUTPUT]\n    Name forward\n    Host n@\n"),
    ("/etc/systemd/network/a.network", "[Address]\nAddress=192.0.2.@\n"),
    ("/etc/nginx/nginx.conf", "server {\n  listen 192.0.2.@:80;\n  location / { root /n@; }\n}\n"),
    ("/etc/nginx/nginx.conf", "  server n@:80;\n", "upstream app {\n", "}\n"),
    ("/etc/haproxy/haproxy.cfg", "  bind 192.0.2.@:80\n", "frontend web\n"),
    ("/etc/haproxy/haproxy.cfg", "backend web\n  server n@ 192.0.2.@:80\n"),
    (
        "/etc/keepalived/keepalived.conf",
        "  192.0.2.@\n",
        "vrrp_instance A {\nunicast_peer {\n",
        "}\n}\n",
    ),
    ("/etc/bacula/bacula-fd.conf", "Director {\n  Name = n@\n}\n"),
    ("/etc/zookeeper/zoo.cfg", "server.@=n@:2888:3888\n"),
    ("/etc/postgresql/postgresql.conf", "include 'n@.conf'\n"),
    ("/etc/postfix/main.cf", "  relay=n@\n", "list =\n"),
    ("/etc/default/peers", "n@ 192.0.2.@\n"),
]


@pytest.mark.parametrize("case", LEAKING, ids=str)
def test_text_about_one_host_is_a_leak(fleet, case):
    share(fleet, *case)
    assert fleet.alarms() == LEAK


@pytest.mark.parametrize("case", MEANT, ids=str)
def test_text_that_is_meant_to_be_joined_is_not(fleet, case):
    share(fleet, *case)
    assert fleet.alarms() == []


@pytest.mark.parametrize(
    ("concat_format", "template", "expected"),
    [
        ("yaml", "---\nagent:\n  zone: z@\n", LEAK),
        ("json-pretty", '{"agent": {"zone": "z@"}}', LEAK),
        ("yaml", "---\nseeds:\n- n@\n", []),
        ("json", '{"peers": {"n@": {"node_id": @}}, "seeds": ["n@"]}', []),
        ("json-array", '{"node_id": @}', []),
    ],
)
def test_merged_fragments(fleet, concat_format, template, expected):
    for host in fleet.sharing(texts(template), path="/f"):
        host.find("Concat_file", "/f")["parameters"]["format"] = concat_format
    assert fleet.alarms() == expected


@pytest.mark.parametrize(
    ("path", "content", "leak"),
    [
        ("/etc/mysql/conf.d/n@.cnf", "[mysqld]\nserver-id = @\n", True),
        ("/etc/consul.d/n@.json", '{"node_name": "n@"}', True),
        ("/etc/app/conf.d/n@.conf", "node_id = @\n", True),
        ("/etc/app/conf.d/n@.conf", "[main]\nzone = z@\n", True),
        ("/etc/systemd/system/a.service.d/n@.conf", "[Service]\nUser=n@\n", True),
        ("/etc/consul.d/n@.json", '{"service": {"name": "n@"}}', False),
        ("/etc/systemd/system/a.service.d/n@.conf", "[Unit]\nAfter=n@.mount\n", False),
        ("/etc/app/conf.d/n@.conf", "[peer]\nnode_id = @\n", False),
        ("/etc/app/conf.d/n@.xml", "<app><node_id>@</node_id></app>", True),
        ("/etc/app/conf.d/n@.xml", "<node><node_id>@</node_id></node>", False),
        ("/etc/app/conf.d/n@.yaml", "url: http://n@\n", False),
        ("/etc/app/conf.d/n@/app.conf", "node_id = @\n", False),
        ("/etc/app/peers.d/n@.conf", "node_id = @\n", False),
        ("/etc/peers.d/n@.conf", "node_id = @\n", False),
        ("/etc/cron.d/n@", "NODE_ID=@\n* * * * * root true\n", False),
        ("/etc/mysql/conf.d/n@.txt", "[mysqld]\nserver-id = @\n", False),
    ],
)
def test_files_in_one_folder(fleet, path, content, leak):
    swap(fleet, "File", path, content=content)
    assert leaks(fleet) == ([("n1", "n2"), ("n2", "n1")] if leak else [])


@pytest.mark.parametrize(
    ("type_", "parameters", "leak"),
    [
        ("File_line", {"path": "/f", "match": r"^zone\s*=", "line": "zone = z@"}, True),
        ("File_line", {"path": "/f", "line": "server_id = @"}, True),
        ("File_line", {"path": "/f", "match": "^n@ ", "line": "n@ 192.0.2.@"}, False),
        ("File_line", {"path": "/f@", "match": "^zone", "line": "zone = z@"}, False),
        ("File_line", {"path": "/f", "match": "^# peer", "line": "peer n@"}, False),
        ("File_line", {"path": "/f", "match": "^a", "line": "a@", "ensure": "absent"}, False),
        ("File_line", {"path": "/f", "line": "peer = n@"}, False),
        ("Ini_setting", {"path": "/f", "section": "a", "setting": "b", "value": "@"}, True),
        ("Ini_setting", {"path": "/f", "section": "n@", "setting": "b", "value": "@"}, False),
        ("Host", {"name": "n@.lan", "ip": "127.0.1.1"}, True),
        ("Host", {"name": "n@.lan", "ip": "192.0.2.@"}, False),
        ("Host", {"name": "n@.lan", "ip": "127.0.9.@"}, False),
        ("Host", {"name": "ads@.example.com", "ip": "127.0.0.1"}, False),
    ],
)
def test_other_resources(fleet, type_, parameters, leak):
    swap(fleet, type_, "entry @", **parameters)
    assert leaks(fleet) == ([("n1", "n2"), ("n2", "n1")] if leak else [])


def test_a_server_that_gathers_its_clients_files_and_its_own_is_no_peer(fleet):
    hosts, exports = [fleet.host(name) for name in ("server", "a", "b")], []
    for host in hosts:
        path = f"/etc/app/conf.d/{host.name}.conf"
        exports.append(host.export("File", path, content=f"node_name = {host.name}\n"))
    hosts[0].collect(exports)
    assert fleet.alarms() == []
    assert "may read each file alone" in fleet.guesses("host-local")[0]


def test_a_loopback_address_for_each_peer_is_info(fleet):
    swap(fleet, "Host", "entry @", name="n@.lan", ip="127.0.9.@")
    assert fleet.alarms() == []
    assert "tunnel" in fleet.guesses("host-local")[0]


def test_a_key_that_is_named_like_a_list_is_still_not_checked(fleet):
    fleet.sharing(texts("upstream_zone z@\n"))
    assert "--local sender" in " ".join(fleet.run("leaks").stdout.split())


def test_only_the_exports_that_carry_the_clash_leak(fleet):
    hosts = fleet.sharing(texts("[self]\nname = n@\n"))
    peers = []
    for host in hosts:
        text = f"[peer.{host.name}]\nname = {host.name}\n"
        given = {"target": "/etc/app.conf", "content": text}
        peers.append(host.export("Concat::Fragment", f"peer {host.name}", **given))
    for host in hosts:
        host.collect(peers)
    assert fleet.alarms() == LEAK


def test_undecided_text_is_not_checked_until_the_policy_knows_the_program(fleet):
    fleet.sharing(texts("zone z@\n"))
    assert "--local sender" in " ".join(fleet.run("leaks").stdout.split())
    policy = '[[program]]\npaths = ["/etc/app.conf"]\n'
    assert "--local" not in fleet.run("leaks", policy=policy).stdout
    assert fleet.alarms(policy=policy + 'single_keys = ["zone"]\n') == LEAK


def test_an_unknown_programs_drop_ins_are_not_checked(fleet):
    swap(fleet, "File", "/etc/app/conf.d/n@.conf", content="zone = z@\n")
    assert "--local sender" in " ".join(fleet.run("leaks").stdout.split())


def wrap(fleet, type_, title, **parameters):
    """Two hosts export a define, which makes one resource wherever it is collected."""
    swap(fleet, "Db::Conf", "n@")
    for host in fleet.hosts:
        for number in "12":
            given = {key: value.replace("@", number) for key, value in parameters.items()}
            define, at = host.find("Db::Conf", f"n{number}"), ("db/manifests/conf.pp", 2)
            host.add(define, type_, title.replace("@", number), given, at)


@pytest.mark.parametrize(
    ("type_", "title", "parameters", "leaking"),
    [
        ("File", "/etc/mysql/conf.d/n@.cnf", {"content": "[mysqld]\nserver_id = @\n"}, True),
        ("File", "n@", {"path": "/etc/mysql/conf.d/@.cnf", "content": "server_id = @\n"}, True),
        ("File", "/etc/mysql/conf.d/n@.cnf", {"content": "[mysqld]\nport = 3306\n"}, False),
        ("File", "/srv/peers/n@.cnf", {"content": "[mysqld]\nserver_id = @\n"}, False),
        ("File_line", "n@", {"path": "/etc/f", "match": "^bind", "line": "bind @"}, True),
        ("File_line", "n@", {"path": "/etc/f", "match": "^peer@", "line": "peer@ up"}, False),
        ("Ini_setting", "n@", {"path": "/etc/f", "setting": "zone", "value": "@"}, True),
        ("Ini_setting", "n@", {"path": "/etc/f", "setting": "peer@", "value": "@"}, False),
    ],
)
def test_resources_inside_an_exported_define(fleet, type_, title, parameters, leaking):
    wrap(fleet, type_, title, **parameters)
    assert leaks(fleet) == ([("n1", "n2"), ("n2", "n1")] if leaking else [])


@pytest.mark.parametrize(
    ("key", "leaking"), [("server_id", [("primary", "replica")]), ("max_connections", [])]
)
def test_an_export_may_override_a_nodes_own_file_but_not_its_identity(fleet, key, leaking):
    primary, replica = fleet.host("primary"), fleet.host("replica")
    sent = primary.export("File", "/etc/mysql/conf.d/z.cnf", content=f"[mysqld]\n{key} = 1\n")
    replica.declare("File", "/etc/mysql/conf.d/base.cnf", content=f"[mysqld]\n{key} = 2\n")
    replica.collect([sent])
    assert leaks(fleet) == leaking


@pytest.mark.parametrize(("own", "leaking"), [("bind 2", [("a", "b")]), ("bind 1", [])])
def test_an_exported_line_overwrites_a_nodes_own(fleet, own, leaking):
    sender, receiver = fleet.host("a"), fleet.host("b")
    sent = sender.export("File_line", "bind a", path="/etc/f", match="^bind")
    mine = receiver.declare("File_line", "bind", path="/etc/f", match="^bind")
    sent["parameters"]["line"], mine["parameters"]["line"] = "bind 1", own
    receiver.collect([sent])
    assert leaks(fleet) == leaking


def test_a_plain_list_of_members_is_not_in_doubt(fleet):
    fleet.sharing(texts("peer n@\n"))
    assert "Not checked" not in fleet.run("leaks").stdout


@pytest.mark.parametrize("table", ['name = "a"', 'paths = "/f"\nsyntax = "lisp"', 'path = "/f"'])
def test_a_mistaken_program_is_refused(fleet, table):
    fleet.sharing(texts("a\n"))
    assert fleet.run("leaks", policy=f"[[program]]\n{table}\n").exit_code == 2
