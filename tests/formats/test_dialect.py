"""Which texts are about one host, in each syntax and in some known programs."""

import pytest

from tests.support.two_hosts import (
    FRAGMENTS_LEAK,
    exchange_fragments,
    numbered,
)

# Each case is a path and a template, and perhaps the text before and after the fragments.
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
    # What a host has once, in syntaxes that have no reader of their own.
    ("/etc/network/interfaces", "auto eth1\niface eth1 inet static\n  address 192.0.2.@/24\n"),
    ("/etc/network/interfaces", "iface eth1 inet6 static\naddress 2001:db8::@\nnetmask 64\n"),
    ("/etc/network/interfaces", "  address 192.0.2.@\n", "iface eth1 inet static\n"),
    ("/etc/network/interfaces", "  up ip addr add 192.0.2.@/24 dev eth1\n", "iface eth1 inet\n"),
    ("/etc/router.cfg", "interface Gi0/1\n description n@\n ip address 192.0.2.@ 255.0.0.0\n!\n"),
    ("/etc/router.cfg", "set system host-name n@\n"),
    ("/etc/router.cfg", "set interfaces ethernet eth1 address 192.0.2.@/24\n"),
    ("/etc/router.cfg", "interfaces {\n eth1 {\n  address 192.0.2.@;\n }\n}\n"),
    ("/etc/dhcpcd.conf", "interface eth1\n  static ip_address=192.0.2.@/24\n"),
    ("/etc/config/network", "config interface 'lan'\n\toption ipaddr '192.0.2.@'\n"),
    ("/etc/rc.conf", 'ifconfig_em0="inet 192.0.2.@/24"\n'),
    ("/etc/rc.local", "/sbin/ifconfig eth1 192.0.2.@ up\n"),
    ("/usr/local/bin/up.sh", "ip addr add 192.0.2.@/24 dev eth1\nip link set eth1 up\n"),
    ("/etc/hosts", "127.0.1.1 n@.example.com n@\n"),
    ("/etc/hostname", "n@\n"),
    ("/etc/app.args", "--node-name=n@\n"),
    ("/etc/app.conf", "bind 192.0.2.@ 694\n"),
    ("/etc/app.conf", "hostname n@\nlisten 192.0.2.@:25\nworkers 4\n"),
    ("/etc/app.conf", "  hostname n@\n", "global\n"),
    ("/etc/app.config", '  {node_name, "n@"},\n', "[\n {app, [\n", " ]}\n].\n"),
    ("/etc/app.config", '{hostname, "n@"}.\n'),
    ("/etc/app.el", '(setq node-name "n@")\n'),
    ("/etc/app.php", "define('NODE_ID', @);\n", "<?php\n"),
    ("/etc/app.php", "$config['hostname'] = 'n@';\n", "<?php\n"),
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
    ("/etc/network/interfaces", "iface tun@ inet static\n  address 192.0.2.@\n"),
    ("/etc/network/interfaces", "  up ip route add 10.@.0.0/16 via 192.0.2.@\n", "iface eth1\n"),
    ("/etc/router.cfg", "interface eth1\n neighbor 192.0.2.@\n"),
    ("/etc/router.cfg", "set firewall group peers address 192.0.2.@\n"),
    ("/usr/local/bin/up.sh", "ip route add 10.@.0.0/16 via 192.0.2.@\nping n@\n"),
    ("/etc/hosts", "192.0.2.@ n@\n"),
    ("/etc/hosts", "127.0.0.1 ads@.example.com\n"),
    ("/etc/app.conf", "address 192.0.2.@\n"),
    ("/etc/app.conf", "listen 800@\n"),
    ("/etc/app.conf", "source_address 192.0.2.@\n"),
    ("/etc/app.args", "--join=n@\n"),
    ("/etc/app.conf", "hostname n@\naddress 192.0.2.@\n"),
    ("/etc/app.conf", "machine\nhostname n@\nend\n"),
    ("/etc/app.conf", "probe icmp\n  hostname n@\n  address 192.0.2.@\n"),
    ("/etc/app.conf", "  hostname n@\n", "inventory {\n", "}\n"),
    ("/etc/app.config", '  {node_name, "n@"},\n', "[\n {peers, [\n", " ]}\n].\n"),
    ("/etc/app.config", '{machine, [\n  {node_name, "n@"}\n]}.\n'),
    ("/etc/app.el", '(add-peer "n@")\n'),
    ("/etc/app.php", "$peers[]['node_id'] = @;\n$hosts['n@']['hostname'] = 'n@';\n"),
]


@pytest.mark.parametrize("case", LEAKING, ids=str)
def test_text_about_one_host_is_a_leak(fleet, case):
    exchange_fragments(fleet, *case)
    assert fleet.alarms() == FRAGMENTS_LEAK


@pytest.mark.parametrize("case", MEANT, ids=str)
def test_text_that_is_meant_to_be_joined_is_not(fleet, case):
    exchange_fragments(fleet, *case)
    assert fleet.alarms() == []


@pytest.mark.parametrize(
    ("concat_format", "template", "expected"),
    [
        ("yaml", "---\nagent:\n  zone: z@\n", FRAGMENTS_LEAK),
        ("json-pretty", '{"agent": {"zone": "z@"}}', FRAGMENTS_LEAK),
        ("yaml", "---\nseeds:\n- n@\n", []),
        ("json", '{"peers": {"n@": {"node_id": @}}, "seeds": ["n@"]}', []),
        ("json-array", '{"node_id": @}', []),
    ],
)
def test_merged_fragments(fleet, concat_format, template, expected):
    for host in fleet.sharing(numbered(template), path="/f"):
        host.find("Concat_file", "/f")["parameters"]["format"] = concat_format
    assert fleet.alarms() == expected
