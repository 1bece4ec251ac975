"""Bundled programs: what their documentation lets repeat, and what it gives to one host."""

import pytest

from tests.support.two_hosts import (
    BOTH_WAYS,
    FRAGMENTS_LEAK,
    exchange_fragments,
    exchange_resources,
    host_local_leaks,
)

UNIT = "/etc/systemd/system/a.service.d/n@.conf"
NETWORK = "/etc/systemd/network/a.network.d/n@.conf"
CLICKHOUSE = "/etc/clickhouse-server/config.d/n@.xml"
GERRIT = "/var/gerrit/etc/gerrit.config"
REPLICATION = "/var/gerrit/etc/replication.config"

JOINED = [
    ("/etc/repmgr.conf", "tablespace_mapping='/n@=/mnt/n@'\n"),
    ("/etc/mysql/my.cnf", "[mysqld]\nreplicate-do-db = n@\n"),
    ("/etc/mysql/my.cnf", "[mysqldump]\nignore-table = n@.a\nignore-table-data = n@.b\n"),
    ("/etc/mysql/my.cnf", "[mysqldump]\nignore-database = n@\n"),
    ("/etc/mysql/my.cnf", "[mysql]\ninit-command-add = DO @\n"),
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
    ("/etc/ldap/slapd.conf", "serverID @ ldap://n@\nsyncrepl rid=@\n  provider=ldap://n@\n"),
    ("/etc/ldap/slapd.conf", "database ldap\nuri ldap://n@\nsuffix dc=n@\n"),
    ("/etc/ocfs2/cluster.conf", "node:\n\tnumber = @\n\tname = n@\n\tcluster = a\n"),
    ("/etc/ocfs2/cluster.conf", "heartbeat:\n\tregion = A@\n\tcluster = a\n"),
    ("/etc/ganglia/gmond.conf", "udp_send_channel {\n host = n@\n}\n"),
    ("/etc/booth/booth.conf", 'site="192.0.2.@"\narbitrator="198.51.100.@"\n'),
    ("/etc/booth/booth.conf", 'ticket="n@"\n  expire = 60@\n'),
    ("/etc/csync2.cfg", "host n@;\nexclude /n@;\n", "group a {\n", "}\n"),
    ("/etc/ha.d/ha.cf", "node n@\nucast eth0 192.0.2.@\n"),
    ("/var/lib/mysql-cluster/config.ini", "[mgm]\nNodeId=@\nHostName=n@\n"),
    ("/var/lib/mysql-cluster/config.ini", "[DB]\nNodeId=@\nHostName=n@\n"),
    ("/etc/ceph/ceph.conf", "[mon.n@]\nhost = n@\npublic addr = 192.0.2.@\n", "[global]\n"),
    ("/etc/bookkeeper/bk_server.conf", "zkServers=n@:2181\n"),
    ("/opt/pulsar/conf/bookkeeper.conf", "zkServers=n@:2181\n"),
    ("/etc/neo4j/neo4j.conf", "server.jvm.additional=-Dn@\n"),
    ("/etc/mongodb.conf", "setParameter = n@=1\n"),
    ("/etc/mongod.conf", "    - 192.0.2.@\n", "security:\n  clusterIpSourceAllowlist:\n"),
    ("/etc/collectd/conf.d/postgresql.conf", "Query n@\n", "<Database a>\n", "</Database>\n"),
    ("/etc/telegraf/telegraf.d/postgresql.conf", '[[inputs.postgresql]]\naddress = "n@"\n'),
    ("/etc/icinga2/conf.d/redis.conf", 'object Endpoint "n@" {\n  port = 566@\n}\n'),
    ("/etc/nagios4/conf.d/haproxy.cfg", "define host {\nhost_name n@\n}\n"),
    ("/etc/ldap/slapd.conf", "database mdb\nrootdn cn=n@\ndirectory /n@\n"),
    ("/etc/powerdns/recursor.conf", "forward-zones+=n@=192.0.2.@\n"),
    ("/etc/redis/redis.conf", "user n@ on\nsave 60@ 1\ninclude /n@.conf\n"),
    ("/etc/dovecot/dovecot.conf", "director_servers = $director_servers n@\n"),
    ("/etc/dovecot/dovecot.conf", "login_trusted_networks = $SET:login_trusted_networks n@\n"),
    ("/etc/dovecot/dovecot.conf", "remote 192.0.2.@ {\n  ssl = n@\n}\n"),
    ("/etc/zabbix/zabbix_agentd.conf", "Alias=n@:a\nAllowKey=system.run[n@]\nInclude=/n@\n"),
    ("/etc/keydb/keydb.conf", "replicaof n@ 6379\n"),
    ("/etc/proxysql.cnf", '{ address="n@", port=3306 },\n', "mysql_servers =\n(\n", ")\n"),
    ("/etc/nats/nats.conf", '"nats://n@:6222"\n', "cluster {\nroutes = [\n", "]\n}\n"),
    ("/etc/nats/nats.conf", '{name: n@, url: "nats://n@"}\n', "gateway {\ngateways: [\n", "]\n}\n"),
    ("/etc/nomad.d/nomad.hcl", 'host_volume "n@" {\n path = "/n@"\n}\n', "client {\n", "}\n"),
    ("/etc/rancher/k3s/config.yaml", "  - n@\n", "tls-san:\n"),
    ("/etc/squid/squid.conf", "cache_peer n@ sibling 3128 3130\n"),
    ("/etc/openvpn/a.conf", "<connection>\nremote n@\nlocal 192.0.2.@\n</connection>\n"),
    ("/etc/ipsec.conf", "conn n@\n  right=n@\n"),
    ("/etc/bird/bird.conf", "protocol bgp {\n router id 192.0.2.@;\n}\n"),
    ("/etc/bird/bird.conf", "protocol rpki {\n remote 192.0.2.@;\n}\n"),
    ("/etc/bird/bird.conf", "protocol kernel {\n kernel table @;\n}\n"),
    ("/etc/frr/frr.conf", "router bgp 1\n neighbor 192.0.2.@ remote-as @\n"),
    ("/etc/bind/named.conf", "server 192.0.2.@ {\n transfer-source-v6 2001:db8::@;\n};\n"),
    ("/etc/bind/named.conf", "192.0.2.@;\n", "options {\nalso-notify {\n", "};\n};\n"),
    ("/etc/unbound/unbound.conf", 'server:\n  local-data: "n@. A 192.0.2.@"\n'),
    ("/etc/knot/knot.conf", "remote:\n  - id: n@\n    address: 192.0.2.@\n"),
    ("/etc/nsd/nsd.conf", "zone:\n  name: n@\n  notify: 192.0.2.@ NOKEY\n"),
    ("/etc/chrony/chrony.conf", "peer n@\nallow 192.0.2.@\n"),
    ("/etc/dnsmasq.conf", "host-record=n@,192.0.2.@\n"),
    ("/etc/ssh/ssh_config", "Host n@\nHostName 192.0.2.@\nBindAddress 198.51.100.@\n"),
    ("/etc/samba/smb.conf", "[n@]\npath = /n@\n"),
    ("/etc/samba/smb.conf", "idmap config A : option@ = n@\n", "[global]\n"),
    ("/etc/samba/smb.conf", "server services = +s@\ndcerpc endpoint servers = -e@\n", "[global]\n"),
    ("/etc/gitconfig", "[core]\ngitProxy = p for n@\n[notes]\ndisplayRef = n@\n"),
    ("/etc/gitconfig", "[credential]\nhelper = n@\n[push]\npushOption = n@\n"),
    ("/etc/apache2/conf-enabled/a.conf", "<VirtualHost *:80>\nServerName n@\n</VirtualHost>\n"),
    ("/etc/nginx/conf.d/a.conf", "server n@;\n", "upstream a {\n", "}\n"),
    ("/etc/icinga2/zones.conf", 'object Endpoint "n@" {\n host = "n@"\n}\n'),
    ("/etc/collectd/collectd.conf", '<Plugin network>\nServer "n@"\n</Plugin>\n'),
    ("/etc/rsyslog.conf", 'action(type="omfwd" target="n@")\n'),
    ("/etc/bacula/bacula-dir.conf", "Client {\n Name = n@\n}\n"),
    ("/etc/telegraf/telegraf.conf", '[[inputs.ping]]\nurls = ["n@"]\n'),
    ("/etc/fluent-bit/upstream.conf", "[NODE]\n  name n@\n  host n@\n", "[UPSTREAM]\n  name a\n"),
    (REPLICATION, '[remote "a"]\nurl = n@:a.git\nauthGroup = n@\n'),
    (REPLICATION, '[remote "a"]\nexcludeProjects = n@\nexcludedRefsPattern = n@\n'),
    ("/var/gerrit/etc/replication/a.config", "[remote]\nurl = n@:a.git\n"),
    (GERRIT, "[container]\njavaOptions = -Dn@\n[sendemail]\nallowrcpt = n@\n"),
    (GERRIT, "[auth]\nallowedOpenID = https://n@\ntrustedOpenID = https://n@\n"),
    (GERRIT, "[download]\nscheme = s@\ncommand = c@\n[sshd]\ncipher = c@\nmac = m@\n"),
    (GERRIT, '[repository "*"]\nownerGroup = n@\n'),
    ("/etc/quagga/zebra.conf", "router-id 192.0.2.@ vrf @\n"),
    ("/etc/quagga/bgpd.conf", "router bgp 1 view n@\n bgp router-id 192.0.2.@\n"),
    ("/etc/naemon/conf.d/a.cfg", "define host {\n  host_name n@ ; a peer\n  address n@\n}\n"),
    ("/etc/naemon/naemon.cfg", "cfg_file=/n@.cfg\ncfg_dir=/n@\ninclude_dir=/n@\n"),
    ("/etc/naemon/naemon.cfg", "broker_module=/n@.so\nresource_file=/n@.cfg\n"),
    ("/etc/heartbeat/heartbeat.yml", "- type: icmp\n  name: n@\n", "heartbeat.monitors:\n"),
    ("/etc/named/zones.conf", 'zone "n@" {\n transfer-source 192.0.2.@;\n};\n'),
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
    ("/etc/zabbix/zabbix_proxy.conf.d/n@.conf", "LoadModule=n@.so\n"),
    ("/etc/bareos/bareos-dir.d/client/n@.conf", "Client {\n Name = n@\n}\n"),
    ("/etc/bareos/bareos-dir.d/storage/n@.conf", "Storage {\n Name = n@\n}\n"),
    ("/etc/bareos/bareos-sd.d/director/n@.conf", "Director {\n Name = n@\n}\n"),
    ("/etc/unbound/unbound.conf.d/n@.conf", 'server:\n  local-data: "n@. A 192.0.2.@"\n'),
    ("/etc/rancher/k3s/config.yaml.d/n@.yaml", "tls-san+: n@\n"),
    ("/etc/dnsmasq.d/n@", "dhcp-host=n@,192.0.2.@\naddress=/n@/192.0.2.@\n"),
    ("/etc/nsd/nsd.conf.d/n@.conf", "zone:\n  name: n@\n"),
    ("/etc/dovecot/conf.d/n@.conf", "passdb {\n args = n@\n}\n"),
    ("/opt/couchdb/etc/default.d/n@.ini", "[admins]\nn@ = a\n"),
    ("/etc/haproxy/conf.d/n@.cfg", "backend n@\n  server n@ 192.0.2.@:80\n"),
    ("/etc/haproxy/conf.d/n@.cfg", "defaults\n  timeout server @s\nlisten n@\n  bind :800@\n"),
    ("/etc/haproxy/conf.d/n@.cfg", "global\n  lua-load /n@.lua\n  log n@:514 local0\n"),
    ("/etc/unbound/conf.d/n@.conf", "server:\n  access-control: 192.0.2.@/32 allow\n"),
    ("/etc/haproxy/conf.d/n@.cfg", "global\n  presetenv N@ @\n  set-var proc.n@ int(@)\n"),
    ("/etc/unbound/conf.d/n@.conf", "stub-zone:\n  name: n@\n  stub-addr: 192.0.2.@\n"),
    ("/etc/unbound/local.d/n@.conf", 'local-data: "n@. A 192.0.2.@"\n'),
    ("/etc/nsd/conf.d/n@.conf", "zone:\n  name: n@\n  outgoing-interface: 192.0.2.@\n"),
]
LEAKING = [
    ("/etc/conntrackd/conntrackd.conf", "IPv6_address 2001:db8::@\n", "Sync {\nUDP {\n", "}\n}\n"),
    ("/etc/dhcp/dhcpd.conf", "  address 192.0.2.@;\n", 'failover peer "a" {\n', "}\n"),
    ("/etc/zabbix/zabbix_agentd.conf", "HostnameItem=system.run[n@]\n"),
    ("/etc/zabbix/zabbix_agentd.conf", "Server=n@\n"),
    ("/etc/redis/redis.conf", "replicaof 192.0.2.@ 6379\n"),
    ("/etc/dovecot/dovecot.conf", "plugin {\n  mail_replica = tcp:n@\n}\n"),
    ("/etc/redis/sentinel.conf", "sentinel announce-ip 192.0.2.@\n"),
    ("/etc/redis/redis.conf", "cluster-announce-hostname n@\n"),
    ("/etc/zookeeper/zoo.cfg", "secureClientPortAddress=n@\n"),
    ("/etc/patroni.yml", "  self_addr: n@:2222\n", "raft:\n"),
    ("/etc/samba/smb.conf", "idmap config A : range = @-9\n", "[global]\n"),
    ("/etc/memcached.conf", "-l 192.0.2.@\n"),
    ("/etc/ldap/slapd.conf", "serverID @\n"),
    ("/etc/ocfs2/cluster.conf", "\tnode_count = @\n", "cluster:\n"),
    ("/etc/ganglia/gmond.conf", 'override_hostname = "n@"\n', "globals {\n", "}\n"),
    ("/etc/sysctl.d/redis.conf", "net.core.somaxconn = @\n"),
    ("/etc/gitconfig", "[user]\nname = n@\n"),
    ("/etc/booth/booth.conf", "port=992@\n"),
    ("/var/lib/mysql-cluster/config.ini", "[ndbd default]\nDataDir=/n@\n"),
    ("/etc/bookkeeper/bk_server.conf", "listeningInterface=eth@\n"),
    ("/etc/mongod.conf", "net:\n  bindIp: 192.0.2.@\n"),
    ("/etc/mongod.conf", "bind_ip = 192.0.2.@\n"),
    ("/etc/mongodb.conf", "bind_ip = 192.0.2.@\n"),
    ("/etc/nats/nats.conf", "cluster_advertise: n@\n", "cluster {\n", "}\n"),
    ("/etc/nats/nats.conf", "host: n@\n", "gateway {\n", "}\n"),
    ("/etc/nats/nats.conf", "host: n@\n", "leafnodes {\n", "}\n"),
    ("/etc/nomad.d/nomad.hcl", 'serf = "192.0.2.@"\n', "advertise {\n", "}\n"),
    ("/etc/aerospike/aerospike.conf", "tls-address n@\n", "network {\nfabric {\n", "}\n}\n"),
    ("/etc/bird/bird.conf", 'hostname "n@";\n'),
    ("/etc/bind/named.conf", "transfer-source-v6 2001:db8::@;\n", "options {\n", "};\n"),
    ("/etc/unbound/unbound.conf", "server:\n  interface: 192.0.2.@\n"),
    ("/etc/knot/knot.conf", "server:\n  listen: 192.0.2.@\n"),
    ("/etc/nsd/nsd.conf", "server:\n  ip-address: 192.0.2.@\n"),
    ("/etc/rsyslog.conf", "$LocalHostName n@\n"),
    ("/etc/icinga2/constants.conf", 'const NodeName = "n@"\n'),
    (GERRIT, "listenUrl = http://n@:8080/\n", "[httpd]\n"),
    (GERRIT, "instanceId = n@\n", "[gerrit]\n"),
    ("/etc/quagga/bgpd.conf", " bgp router-id 192.0.2.@\n", "router bgp 1\n"),
    ("/etc/quagga/zebra.conf", "hostname n@\n"),
    ("/etc/naemon/naemon.cfg", "log_file=/var/log/n@.log\n"),
    ("/etc/filebeat/filebeat.yml", "---\nname: n@\n"),
    ("/etc/datadog-agent/datadog.yaml", "---\nhostname: n@\n"),
    ("/etc/named/options.conf", 'hostname "n@";\n'),
    ("/etc/named/options.conf", "transfer-source 192.0.2.@;\n"),
    ("/opt/app/patroni/etc/postgresql.yml", "---\nname: n@\n"),
]
LEAKING_FILES = [
    ("/etc/zabbix/zabbix_proxy.conf.d/n@.conf", "Hostname=n@\n"),
    ("/etc/bareos/bareos-sd.d/storage/n@.conf", "Storage {\n Name = n@\n}\n"),
    ("/etc/bareos/bareos-dir.d/director/n@.conf", "Director {\n Name = n@\n}\n"),
    ("/etc/unbound/unbound.conf.d/n@.conf", "server:\n  identity: n@\n"),
    ("/etc/nsd/nsd.conf.d/n@.conf", "server:\n  identity: n@\n"),
    ("/etc/dnsmasq.d/n@", "listen-address=192.0.2.@\n"),
    ("/opt/couchdb/etc/default.d/n@.ini", "[chttpd]\nbind_address = 192.0.2.@\n"),
    ("/etc/haproxy/conf.d/n@.cfg", "global\n  localpeer n@\n"),
    ("/etc/haproxy/conf.d/n@.cfg", "global\n  lua-load /n@.lua\n  maxconn @000\n"),
    ("/etc/unbound/conf.d/n@.conf", "server:\n  identity: n@\n"),
    ("/etc/unbound/local.d/n@.conf", "interface: 192.0.2.@\n"),
    ("/etc/nsd/conf.d/n@.conf", "server:\n  identity: n@\n"),
    ("/etc/nsd/server.d/n@.conf", "ip-address: 192.0.2.@\n"),
]


@pytest.mark.parametrize("case", JOINED, ids=str)
def test_what_repeats_by_design_is_no_leak(fleet, case):
    exchange_fragments(fleet, *case)
    assert fleet.alarms("--skip", "exposed-secret") == []


@pytest.mark.parametrize(("path", "content"), JOINED_FILES)
def test_drop_ins_that_add_to_a_list_are_no_leak(fleet, path, content):
    exchange_resources(fleet, "File", path, content=content)
    assert host_local_leaks(fleet) == []


@pytest.mark.parametrize("case", LEAKING, ids=str)
def test_a_setting_of_one_host_is_a_leak(fleet, case):
    exchange_fragments(fleet, *case)
    assert fleet.alarms() == FRAGMENTS_LEAK


@pytest.mark.parametrize(("path", "content"), LEAKING_FILES)
def test_a_drop_in_of_one_host_is_a_leak(fleet, path, content):
    exchange_resources(fleet, "File", path, content=content)
    assert host_local_leaks(fleet) == BOTH_WAYS


def test_datadog_reads_each_file_of_a_check_alone(fleet):
    path = "/etc/datadog-agent/conf.d/snmp.d/n@.yaml"
    exchange_resources(
        fleet, "File", path, content="init_config:\n  timeout: @\ninstances:\n  - port: 16@\n"
    )
    assert "Not checked" not in fleet.run("leaks").stdout
