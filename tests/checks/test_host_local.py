"""host-local, in fragments, drop-in files, edited lines and Host entries."""

import pytest

from tests.support.two_hosts import (
    BOTH_WAYS,
    FRAGMENTS_LEAK,
    exchange_resources,
    host_local_leaks,
    numbered,
)


@pytest.mark.parametrize(
    "template",
    [
        "[B]\nloc = r@\n",
        "[B]\r\nloc = r@\r\n",
        "  [ B ]  ; this host\n\tloc=r@",
        "[client]\nname: host@\n",
        "server_id = @\n",
        "server-id=@\n",
        "[local]\nbind 192.0.2.@\n",
        '[a.b]\n"key" = "@"\n',
        "export SERVER_ID=@\n",
        "broker.id=@\n",
        "node.name: host@\n",
        "router_id host@\n",
    ],
)
def test_text_about_one_host_is_a_leak(fleet, template):
    fleet.sharing(numbered(template))
    assert fleet.alarms() == FRAGMENTS_LEAK


@pytest.mark.parametrize(
    "template",
    [
        "[A/@]\nport = @\n",
        "[B]\nloc = the same\n",
        "[B]\n# loc = r@\n",
        "[hosts]\nhost@ = 192.0.2.@\n",
        "[Peer]\nEndpoint = host@\n",
        "[[probe]]\nhost = 'host@'\n",
        "[[inputs.ping]]\n[inputs.ping.tags]\nhost = '@'\n",
        "[Unit]\nAfter=host@.service\n",
        "[pool]\nserver = a@\nserver = b@\n",
        "[pool]\nserver[] = a@\n",
        "server = host@\n",
        "server.@=host@:2888\n",
        "node {\n  nodeid: @\n}\n",
        "- name: host@\n  node_id: @\n",
        "[server@]\nserver_id = @\n",
        "[realms]\nR@ = {\n kdc = host@\n}\n",
        "NodeName=host@ CPUs=4\n",
    ],
)
def test_text_that_is_meant_to_be_joined_is_not(fleet, template):
    fleet.sharing(numbered(template))
    assert fleet.alarms() == []


def test_keys_below_one_shared_header_are_a_list(fleet):
    fleet.sharing(numbered("seed = host@\n"), local="[cluster]\n")
    assert fleet.alarms() == []


def test_an_id_below_its_own_hosts_header_is_no_conflict(fleet):
    hosts = fleet.sharing(numbered("server_id = @\n"))
    for host in hosts:
        host.find("Concat::Fragment", host.name)["parameters"]["order"] = "10"
    headers = [
        host.export(
            "Concat::Fragment",
            f"n{number - 1}~header",
            line=9,
            target="/etc/app.conf",
            content=f"[{host.name}]\n",
        )
        for number, host in enumerate(hosts, 1)
    ]
    for host in hosts:
        host.collect(headers)
    assert fleet.alarms() == []


def test_a_myid_file_holds_the_value_alone(fleet):
    fleet.sharing(["1\n", "2\n"], path="/var/lib/zookeeper/myid")
    assert fleet.alarms() == FRAGMENTS_LEAK


@pytest.mark.parametrize("policy", ['repeatable_sections = ["b"]', 'repeatable_keys = ["lo*"]'])
def test_the_policy_can_say_what_repeats(fleet, policy):
    fleet.sharing(numbered("[B]\nloc = r@\n"))
    assert fleet.alarms(policy=policy) == []


def test_a_conflict_among_other_hosts_alone_is_info(fleet):
    exports = [
        fleet.host(name).export("Concat::Fragment", name, target="/f", content=f"[B]\nloc={name}\n")
        for name in ("a", "b")
    ]
    receiver = fleet.host("receiver")
    receiver.concat("/f")
    receiver.collect(exports)
    assert {(row["check"], row["severity"]) for row in fleet.rows("leaks")} == {
        ("host-local", "info")
    }


def test_mixed_text_is_split_and_its_export_kept(fleet):
    fleet.sharing(numbered("[B]\nloc = r@\n[A/@]\nport = 1\n"))
    fix = fleet.rows("leaks")[0]["fix"]
    assert fix.startswith("Split")
    assert "@@" not in fix


def test_values_appear_only_on_request(fleet):
    fleet.sharing(numbered("[B]\nloc = rack-@\n"))
    for output_format in ("table", "csv", "json"):
        assert "rack-1" not in fleet.run("leaks", "--format", output_format).output
        assert "rack-1" in fleet.run("leaks", "--format", output_format, "--show-values").stdout


def test_text_behind_a_source_is_listed_as_not_checked(fleet):
    export = fleet.host("a").export("Concat::Fragment", "a", target="/f", source="/srv/a")
    receiver = fleet.host("receiver")
    receiver.concat("/f")
    receiver.collect([export])
    assert "source =>" in fleet.run("leaks").stdout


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
    exchange_resources(fleet, "File", path, content=content)
    assert host_local_leaks(fleet) == (BOTH_WAYS if leak else [])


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
    exchange_resources(fleet, type_, "entry @", **parameters)
    assert host_local_leaks(fleet) == (BOTH_WAYS if leak else [])


def test_a_server_that_gathers_its_clients_files_and_its_own_is_no_peer(fleet):
    hosts, exports = [fleet.host(name) for name in ("server", "a", "b")], []
    for host in hosts:
        path = f"/etc/app/conf.d/{host.name}.conf"
        exports.append(host.export("File", path, content=f"node_name = {host.name}\n"))
    hosts[0].collect(exports)
    assert fleet.alarms() == []
    assert "may read each file alone" in fleet.guesses("host-local")[0]


def test_a_loopback_address_for_each_peer_is_info(fleet):
    exchange_resources(fleet, "Host", "entry @", name="n@.lan", ip="127.0.9.@")
    assert fleet.alarms() == []
    assert "tunnel" in fleet.guesses("host-local")[0]


def test_a_key_that_is_named_like_a_list_is_still_not_checked(fleet):
    fleet.sharing(numbered("upstream_zone z@\n"))
    assert "--local sender" in " ".join(fleet.run("leaks").stdout.split())


def test_only_the_exports_that_carry_the_conflict_leak(fleet):
    hosts = fleet.sharing(numbered("[self]\nname = n@\n"))
    peers = []
    for host in hosts:
        text = f"[peer.{host.name}]\nname = {host.name}\n"
        given = {"target": "/etc/app.conf", "content": text}
        peers.append(host.export("Concat::Fragment", f"peer {host.name}", **given))
    for host in hosts:
        host.collect(peers)
    assert fleet.alarms() == FRAGMENTS_LEAK


def test_undecided_text_is_not_checked_until_the_policy_knows_the_program(fleet):
    fleet.sharing(numbered("zone z@\n"))
    assert "--local sender" in " ".join(fleet.run("leaks").stdout.split())
    policy = '[[program]]\npaths = ["/etc/app.conf"]\n'
    assert "--local" not in fleet.run("leaks", policy=policy).stdout
    assert fleet.alarms(policy=policy + 'single_keys = ["zone"]\n') == FRAGMENTS_LEAK


def test_an_unknown_programs_drop_ins_are_not_checked(fleet):
    exchange_resources(fleet, "File", "/etc/app/conf.d/n@.conf", content="zone = z@\n")
    assert "--local sender" in " ".join(fleet.run("leaks").stdout.split())


def exchange_defines(fleet, type_, title, **parameters):
    """Two hosts export a define, which makes one resource wherever it is collected."""
    exchange_resources(fleet, "Db::Conf", "n@")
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
    exchange_defines(fleet, type_, title, **parameters)
    assert host_local_leaks(fleet) == (BOTH_WAYS if leaking else [])


@pytest.mark.parametrize(
    ("key", "leaking"), [("server_id", [("primary", "replica")]), ("max_connections", [])]
)
def test_an_export_may_override_a_nodes_own_file_but_not_its_identity(fleet, key, leaking):
    primary, replica = fleet.host("primary"), fleet.host("replica")
    sent = primary.export("File", "/etc/mysql/conf.d/z.cnf", content=f"[mysqld]\n{key} = 1\n")
    replica.declare("File", "/etc/mysql/conf.d/base.cnf", content=f"[mysqld]\n{key} = 2\n")
    replica.collect([sent])
    assert host_local_leaks(fleet) == leaking


@pytest.mark.parametrize(("own", "leaking"), [("bind 2", [("a", "b")]), ("bind 1", [])])
def test_an_exported_line_overwrites_a_nodes_own(fleet, own, leaking):
    sender, receiver = fleet.host("a"), fleet.host("b")
    sent = sender.export("File_line", "bind a", path="/etc/f", match="^bind")
    mine = receiver.declare("File_line", "bind", path="/etc/f", match="^bind")
    sent["parameters"]["line"], mine["parameters"]["line"] = "bind 1", own
    receiver.collect([sent])
    assert host_local_leaks(fleet) == leaking


def test_a_plain_list_of_members_counts_as_checked(fleet):
    fleet.sharing(numbered("peer n@\n"))
    assert "Not checked" not in fleet.run("leaks").stdout


@pytest.mark.parametrize("table", ['name = "a"', 'paths = "/f"\nsyntax = "lisp"', 'path = "/f"'])
def test_a_mistaken_program_is_refused(fleet, table):
    fleet.sharing(numbered("a\n"))
    assert fleet.run("leaks", policy=f"[[program]]\n{table}\n").exit_code == 2


@pytest.mark.parametrize(
    ("template", "leak"),
    [
        ("iface eth1 inet static\n  address 192.0.2.@/24\n", True),
        ("iface tun@ inet static\n  address 192.0.2.@/24\n", False),
    ],
)
def test_stanzas_in_a_folder_of_interfaces(fleet, template, leak):
    exchange_resources(fleet, "File", "/etc/network/interfaces.d/n@", content=template)
    assert host_local_leaks(fleet) == (BOTH_WAYS if leak else [])


def test_a_server_may_list_its_clients_names_and_its_own(fleet):
    hosts, exports = [fleet.host(name) for name in ("server", "a1", "b1")], []
    for host in hosts:
        text = f"hostname {host.name}\n"
        exports.append(host.export("Concat::Fragment", host.name, target="/f", content=text))
    hosts[0].concat("/f")
    hosts[0].collect(exports)
    assert fleet.alarms() == []


@pytest.mark.parametrize(("template", "listed"), [("%% <n@>\n", True), ("192.0.2.@ n@\n", False)])
def test_text_in_no_known_syntax_is_not_checked_but_a_plain_list_is(fleet, template, listed):
    fleet.sharing(numbered(template))
    assert ("--local sender" in " ".join(fleet.run("leaks").stdout.split())) == listed


def add_clusters(fleet, export_from, lone_path):
    """Hosts a1 and a2 exchange their exports. In another cluster, only b1 exports."""
    for names, path in ((["a1", "a2"], "a"), (["b1", "b2"], lone_path)):
        hosts = [fleet.host(name) for name in names]
        exports = [export_from(host, path) for host in hosts if host.name != "b2"]
        for host in hosts:
            host.concat(f"/etc/{path}.conf")
            host.collect(exports)


def fragment_from(host, path, text="[B]\nloc = @\n", **more):
    given = {"target": f"/etc/{path}.conf", "content": text.replace("@", host.name)}
    return host.export("Concat::Fragment", host.name, **given, **more)


def drop_in_from(host, path):
    text = f"node_id = {host.name}\n"
    return host.export("File", f"/etc/{path}/conf.d/{host.name}.conf", content=text)


def setting_from(host, path):
    given = {"path": f"/etc/{path}.ini", "setting": "Zone", "value": host.name}
    return host.export("Ini_setting", host.name, **given)


@pytest.mark.parametrize("export_from", [fragment_from, drop_in_from, setting_from])
@pytest.mark.parametrize("lone_path", ["a", "b"])
def test_a_setting_of_one_host_leaks_also_where_it_has_no_rival(fleet, export_from, lone_path):
    add_clusters(fleet, export_from, lone_path)
    assert host_local_leaks(fleet) == [("a1", "a2"), ("a2", "a1"), ("b1", "b2")]


@pytest.mark.parametrize("difference", [{"text": "[C]\nloc = @\n"}, {"line": 9}])
def test_another_setting_or_declaration_with_no_rival_is_no_leak(fleet, difference):
    def export_from(host, path):
        return fragment_from(host, path, **(difference if path == "b" else {}))

    add_clusters(fleet, export_from, "b")
    assert host_local_leaks(fleet) == [("a1", "a2"), ("a2", "a1")]


def send_to_agent(fleet, path, texts, agent="agent", default="", order="01"):
    """Have a host for each text send it to one node, which has a default at this order."""
    exports = []
    for text in texts:
        host = fleet.host(f"s{len(fleet.hosts)}")
        exports.append(host.export("Concat::Fragment", host.name, target=path, content=text))
    receiver = fleet.host(agent)
    receiver.concat(path)
    receiver.declare("Concat::Fragment", "head", target=path, content=default, order=order)
    receiver.collect(exports)


@pytest.mark.parametrize(
    ("path", "template", "advice"),
    [
        ("/etc/zabbix/zabbix_agentd.conf", "Server=@\n", "join all the values"),
        ("/etc/dovecot/conf.d/10-director.conf", "director_servers = @\n", "join all the values"),
        ("/etc/ceph/ceph.conf", "[global]\nmon host = @\n", "join all the values"),
        ("/etc/mysql/my.cnf", "[galera]\nwsrep_cluster_address = @\n", "join all the values"),
        ("/etc/samba/smb.conf", "[global]\nhosts allow = @\n", "join all the values"),
        ("/etc/redis/redis.conf", "replicaof @ 6379\n", "from one host"),
    ],
)
def test_a_program_keeps_only_the_last_of_two_values(fleet, path, template, advice):
    send_to_agent(fleet, path, [template.replace("@", name) for name in ("ash", "elm")])
    send_to_agent(fleet, path, [template.replace("@", "oak")], agent="agent of one server")
    assert host_local_leaks(fleet) == [("s0", "agent"), ("s1", "agent")]
    assert advice in fleet.rows("leaks")[0]["fix"]


def test_one_export_may_override_a_default(fleet):
    send_to_agent(fleet, "/etc/zabbix_agentd.conf", ["Server=ash\n"], default="Server=127.0.0.1\n")
    assert fleet.alarms() == []
    assert "overrides" in fleet.guesses("host-local")[0]


@pytest.mark.parametrize(("order", "overrides"), [("01", False), ("99", True)])
def test_puppet_keeps_the_first_of_two_values(fleet, order, overrides):
    path, default = "/etc/puppetlabs/puppet/puppet.conf", "[main]\nserver = puppet\n"
    send_to_agent(fleet, path, ["[main]\nserver = ash\n"], default=default, order=order)
    assert host_local_leaks(fleet) == ([] if overrides else [("s0", "agent")])
    assert bool(fleet.guesses("host-local")) is overrides


def test_peers_that_must_all_be_in_one_line_are_not_told_to_stop_exporting(fleet):
    fleet.sharing(numbered("director_servers = n@\n"), path="/etc/dovecot/dovecot.conf")
    assert fleet.alarms() == FRAGMENTS_LEAK
    assert "@@" not in fleet.rows("leaks")[0]["fix"]


@pytest.mark.parametrize(("own_file", "is_leak"), [("00-defaults", False), ("99-local", True)])
def test_drop_in_files_are_read_in_order_of_name(fleet, own_file, is_leak):
    text = "[mysqld]\nmax_connections = {}\n"
    for cluster, limit in (("a", 500), ("b", 800)):
        path = f"/etc/mysql/conf.d/50-{cluster}.cnf"
        sent = fleet.host(f"primary-{cluster}").export("File", path, content=text.format(limit))
        replica = fleet.host(f"replica-{cluster}")
        replica.declare("File", f"/etc/mysql/conf.d/{own_file}.cnf", content=text.format(100))
        replica.collect([sent])
    assert bool(fleet.alarms()) is is_leak


@pytest.mark.parametrize(
    ("match", "overwrites"),
    [(r"^server\s+127\.0\.0\.1", False), (r"^server\s+\d{1,3}", True), (r"^server 10\.", True)],
)
def test_a_line_that_replaces_a_placeholder_overwrites_no_other(fleet, match, overwrites):
    exports = []
    for number in (5, 6):
        export = fleet.host(f"n{number}").export("File_line", f"n{number}", path="/etc/app/servers")
        export["parameters"] |= {"line": f"server 10.3.3.{number}", "match": match}
        exports.append(export)
    fleet.host("client").collect(exports)
    assert bool(fleet.alarms()) is overwrites


@pytest.mark.parametrize(("numbers", "alarms"), [((1, 1), 2), ((1, 2), 0)])
def test_hosts_that_take_one_place_in_a_numbered_list_keep_their_exports(fleet, numbers, alarms):
    texts = [f"server.{number}=zk{n}:2888:3888\n" for n, number in enumerate(numbers)]
    fleet.sharing(texts, "/etc/zookeeper/zoo.cfg")
    assert len(fleet.alarms()) == alarms
    for finding in fleet.json("audit")["findings"]:
        assert 'its own number in "server.1"' in finding["fix"]


@pytest.mark.parametrize(("target", "is_leak"), [("/srv/inventory", False), (None, True)])
def test_a_collector_may_gather_the_leaked_text_into_another_file(fleet, target, is_leak):
    path = "/etc/postfix/main.cf"
    hosts = fleet.sharing(["myhostname = one\n", "myhostname = two\n"], path)
    monitor = fleet.host("monitor")
    monitor.concat(target or path)
    exports = [host.find("Concat::Fragment", host.name) for host in hosts]
    monitor.collect(exports, inside="monitor", target=target or path)
    assert {alarm[3] for alarm in fleet.alarms()} == {"n1", "n2", *["monitor"] * is_leak}
