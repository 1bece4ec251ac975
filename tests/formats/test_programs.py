"""Bundled programs: what their documentation lets repeat, and what it gives to one host."""

import pytest

from tests.checks.test_host_local_formats import LEAK, leaks, share, swap

UNIT = "/etc/systemd/system/a.service.d/n@.conf"
NETWORK = "/etc/systemd/network/a.network.d/n@.conf"
CLICKHOUSE = "/etc/clickhouse-server/config.d/n@.xml"

JOINED = [
    ("/etc/repmgr.conf", "tablespace_mapping='/n@=/mnt/n@'\n"),
    ("/etc/mysql/my.cnf", "[mysqld]\nreplicate-do-db = n@\n"),
    ("/etc/pgbouncer/pgbouncer.ini", "[databases]\nn@ = host=n@\n"),
    ("/etc/pgbouncer/pgbouncer.ini", "%include /etc/n@.ini\n"),
    ("/etc/pgpool2/pgpool.conf", "backend_hostname@ = 'n@'\nhostname@ = 'n@'\n"),
    ("/etc/redis/sentinel.conf", "sentinel monitor n@ 192.0.2.@ 6379 2\n"),
    ("/etc/redis/sentinel.conf", "sentinel auth-pass announcer p@\n"),
    (
        "/etc/corosync/corosync.conf",
        "node {\n nodeid: @\n ring0_addr: n@\n}\n",
        "nodelist {\n",
        "}\n",
    ),
    ("/etc/drbd.d/a.res", "on n@ {\n node-id @;\n}\n", "resource a {\n", "}\n"),
    ("/etc/slurm/slurm.conf", "NodeName=n@\nFrontendName=n@\n"),
    ("/etc/haproxy/haproxy.cfg", "global\n  log n@ local0\n"),
    ("/etc/haproxy/haproxy.cfg", "program n@\n  command /bin/n@\n", "global\n"),
    (
        "/etc/conntrackd/conntrackd.conf",
        "IPv4_address 192.0.2.@\n",
        "General {\nFilter From Userspace {\nAddress Ignore {\n",
        "}\n}\n}\n",
    ),
    (
        "/etc/vault.d/vault.hcl",
        'retry_join {\n leader_api_addr = "https://n@"\n}\n',
        'storage "raft" {\n',
        "}\n",
    ),
    ("/etc/wireguard/wg0.conf", "AllowedIPs = 192.0.2.@/32\n", "[Peer]\n"),
    ("/etc/krb5.conf", "  kdc = n@\n  auth_to_local = RULE:n@\n", "[realms]\nA = {\n", "}\n"),
    ("/etc/krb5.conf", "[libdefaults]\npkinit_anchors = FILE:/n@\n"),
    ("/etc/tinc/a/tinc.conf", "ConnectTo = n@\n"),
    ("/etc/mosquitto/mosquitto.conf", "connection n@\naddress n@\nlocal_clientid n@\n"),
    ("/etc/powerdns/pdns.conf", "also-notify+=192.0.2.@\n"),
    (
        "/etc/aerospike/aerospike.conf",
        "mesh-seed-address-port n@ 3002\n",
        "network {\nheartbeat {\n",
        "}\n}\n",
    ),
    (
        "/etc/keepalived/keepalived.conf",
        "real_server 192.0.2.@ 80 {\n weight @\n}\n",
        "virtual_server 192.0.2.9 80 {\n",
        "}\n",
    ),
]
JOINED_FILES = [
    (UNIT, "[Service]\nSocketBindAllow=800@\n"),
    (UNIT, "[Service]\nSuccessExitStatus=@\n"),
    (UNIT, "[Service]\nTemporaryFileSystem=/n@\n"),
    (UNIT, "[Service]\nIOReadBandwidthMax=/dev/n@ 1M\n"),
    (NETWORK, "[Network]\nIPv6ProxyNDPAddress=2001:db8::@\n"),
    (NETWORK, "[Network]\nXfrm=n@\n"),
    (NETWORK, "[DHCPServer]\nSendOption=@:string:n@\n"),
    ("/etc/mysql/conf.d/n@.cnf", "[mysqld]\nreplicate-do-db = n@\n"),
    ("/etc/mysql/conf.d/n@.cnf", "[mysqld]\nloose-plugin-load-add = n@\n"),
    ("/etc/mysql/conf.d/n@.cnf", "[mysqld]\nn@.replicate_do_db = n@\n"),
    ("/etc/consul.d/n@.json", '{"retry_join": ["n@"]}'),
    ("/etc/consul.d/n@.hcl", 'retry_join = ["n@"]\n'),
    ("/etc/consul.d/n@.json", '{"node_meta": {"n@": "a"}}'),
    ("/etc/consul.d/n@.hcl", 'service {\n name = "a"\n address = "n@"\n}\n'),
    (CLICKHOUSE, "<clickhouse><shard><replica><host>n@</host></replica></shard></clickhouse>"),
    (CLICKHOUSE, "<yandex><zookeeper><node><host>n@</host></node></zookeeper></yandex>"),
    ("/etc/zabbix/zabbix_agentd.d/n@.conf", "UserParameter=n@,true\n"),
]
LEAKING = [
    ("/etc/conntrackd/conntrackd.conf", "IPv6_address 2001:db8::@\n", "Sync {\nUDP {\n", "}\n}\n"),
    ("/etc/dhcp/dhcpd.conf", "  address 192.0.2.@;\n", 'failover peer "a" {\n', "}\n"),
    ("/etc/zabbix/zabbix_agentd.conf", "HostnameItem=system.run[n@]\n"),
    ("/etc/redis/sentinel.conf", "sentinel announce-ip 192.0.2.@\n"),
    ("/etc/redis/redis.conf", "cluster-announce-hostname n@\n"),
    ("/etc/zookeeper/zoo.cfg", "secureClientPortAddress=n@\n"),
    ("/etc/patroni.yml", "  self_addr: n@:2222\n", "raft:\n"),
    ("/etc/memcached.conf", "-l 192.0.2.@\n"),
]


@pytest.mark.parametrize("case", JOINED, ids=str)
def test_what_repeats_by_design_is_no_leak(fleet, case):
    share(fleet, *case)
    assert fleet.alarms() == []


@pytest.mark.parametrize(("path", "content"), JOINED_FILES)
def test_drop_ins_that_add_to_a_list_are_no_leak(fleet, path, content):
    swap(fleet, "File", path, content=content)
    assert leaks(fleet) == []


@pytest.mark.parametrize("case", LEAKING, ids=str)
def test_a_setting_of_one_host_is_a_leak(fleet, case):
    share(fleet, *case)
    assert fleet.alarms() == LEAK
