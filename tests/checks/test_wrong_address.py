"""wrong-address: bridges, clones and copied data, and the shared addresses that are meant."""

import itertools

import pytest

BRIDGE, FLOATING = "172.17.0.1", "192.0.2.100"


def network(main, **interfaces):
    interfaces = {name: {"ip": ip} for name, ip in {"eth0": main, **interfaces}.items()}
    return {"networking": {"ip": main, "interfaces": interfaces}}


def add_site(fleet, odd_hosts, siblings=3, parameters=lambda address: {"address": address}):
    """Add web hosts that export their own address, and others with these facts and addresses."""
    hosts = {f"web{n}": (network(f"192.0.2.1{n}"), f"192.0.2.1{n}") for n in range(siblings)}
    exports = []
    for name, (facts, address) in (hosts | odd_hosts).items():
        exports.append(fleet.host(name, facts=facts).export("Watch", name, **parameters(address)))
    fleet.host("monitor").collect(exports)


def reported(fleet):
    return [alarm[2] for alarm in fleet.alarms("--check", "wrong-address")]


def on_bridge(number, name="docker0", address=BRIDGE):
    return network(f"192.0.2.2{number}", **{name: address}), address


@pytest.mark.parametrize(
    "parameters",
    [
        lambda address: {"address": address},
        lambda address: {"text": f"gateway 192.0.2.254\nserver {address}:80 check\n"},
        lambda address: {"vars": {"urls": [f"http://{address}/"]}},
    ],
)
def test_two_hosts_give_their_bridge(fleet, parameters):
    add_site(fleet, {"a": on_bridge(1), "b": on_bridge(2)}, parameters=parameters)
    assert reported(fleet) == ["a", "b"]
    assert "on the bridge docker0" in fleet.rows("audit", "--check", "wrong-address")[0]["evidence"]


def test_one_host_gives_its_bridge_by_legacy_facts(fleet):
    facts = {"ipaddress": "192.168.122.1", "ipaddress_virbr0": "192.168.122.1"}
    add_site(fleet, {"a": (facts, "192.168.122.1")})
    assert reported(fleet) == ["a"]


def test_many_hosts_give_their_bridge(fleet):
    add_site(fleet, {f"a{number}": on_bridge(number) for number in range(8)})
    assert len(reported(fleet)) == 8


@pytest.mark.parametrize(("main", "alarms"), [(BRIDGE, ["a", "b"]), ("192.0.2.9", [])])
def test_a_bridge_that_all_give_is_a_fault_only_as_the_main_address(fleet, main, alarms):
    host = network("192.0.2.9", docker0=BRIDGE) | {"ipaddress": main}, BRIDGE
    add_site(fleet, {"a": host, "b": host}, siblings=0)
    assert reported(fleet) == alarms


@pytest.mark.parametrize("address", ["192.0.2.50", "2001:db8::50"])
def test_a_clone_has_the_address_of_its_original(fleet, address):
    add_site(fleet, {"a": (network(address), address), "b": (network(address), address)})
    assert reported(fleet) == ["a", "b"]


def test_an_interface_may_have_braces_in_its_name(fleet):
    def tunnel(address):
        return {"networking": {"interfaces": {"isatap.{4D3F}": {"ip": address}}}}, address

    hosts = {"a": "192.0.2.50", "b": "192.0.2.50", "c": "192.0.2.51", "d": "192.0.2.52"}
    add_site(fleet, {name: tunnel(address) for name, address in hosts.items()}, siblings=0)
    assert reported(fleet) == ["a", "b"]


@pytest.mark.parametrize(("siblings", "alarms"), [(3, ["copy"]), (1, [])])
def test_a_host_gives_the_address_of_another(fleet, siblings, alarms):
    add_site(fleet, {"copy": (network("192.0.2.50"), "192.0.2.10")}, siblings + 1)
    assert reported(fleet) == alarms
    assert bool(fleet.guesses("wrong-address")) == (not alarms)


@pytest.mark.parametrize(
    ("on_a", "on_b"),
    [({}, {}), ({"eth0:1": FLOATING}, {}), ({"lo:0": FLOATING}, {"lo:0": FLOATING})],
)
def test_a_floating_address_is_no_fault(fleet, on_a, on_b):
    a, b = network("192.0.2.21", **on_a), network("192.0.2.22", **on_b)
    add_site(fleet, {"a": (a, FLOATING), "b": (b, FLOATING)})
    assert fleet.rows("audit", "--check", "wrong-address") == []


def test_a_host_behind_a_gateway_gives_its_address_and_another_port(fleet):
    inner = network("10.0.0.5"), "192.0.2.10:2201"
    add_site(fleet, {"inner": inner}, siblings=4)
    assert reported(fleet) == []


@pytest.mark.parametrize(
    ("name", "prefix", "alarms"), [("port", "22", []), ("exported_by", "app", ["copy"])]
)
def test_only_a_number_is_a_port_of_its_own(fleet, name, prefix, alarms):
    numbers = itertools.count()

    def parameters(address):
        return {"address": address, name: f"{prefix}{next(numbers)}"}

    add_site(fleet, {"copy": (network("192.0.2.50"), "192.0.2.10")}, 4, parameters)
    assert reported(fleet) == alarms


def test_a_list_of_all_a_hosts_addresses_may_hold_its_bridge(fleet):
    hosts = {name: (on_bridge(n)[0], [BRIDGE, f"192.0.2.2{n}"]) for n, name in enumerate("ab")}
    add_site(fleet, hosts)
    assert reported(fleet) == []


def test_hosts_without_network_facts_are_not_checked(fleet):
    add_site(fleet, {"a": ({}, BRIDGE), "b": ({}, BRIDGE)})
    assert "no fact shows their interfaces" in " ".join(fleet.run("audit").stdout.split())


@pytest.mark.parametrize(
    ("hosts", "parameters", "is_wrong"),
    [
        (2, lambda n: {"ipaddresses": "127.0.0.1", "ports": "3306"}, True),
        (1, lambda n: {"ipaddresses": "127.0.0.1", "ports": "3306"}, False),
        (2, lambda n: {"ipaddresses": "127.0.0.1", "ports": f"330{n}"}, False),
        (2, lambda n: {"ipaddresses": f"192.0.2.{n}", "options": "check addr 127.0.0.1"}, False),
    ],
)
def test_members_of_a_pool_on_one_loopback_address(fleet, hosts, parameters, is_wrong):
    exports = []
    for n in range(hosts):
        host = fleet.host(f"db{n}")
        exports.append(host.export("Haproxy::Balancermember", host.name, **parameters(n)))
    fleet.host("lb").collect(exports)
    assert reported(fleet) == (["db0", "db1"] if is_wrong else [])


@pytest.mark.parametrize(("port", "wrong"), [(8080, ["odd"]), (18080, [])])
def test_one_member_on_loopback_among_others(fleet, port, wrong):
    exports = []
    for name, address, ports in (("web", "192.0.2.1", 8080), ("odd", "127.0.0.1", port)):
        member = {"ipaddresses": address, "ports": ports}
        exports.append(fleet.host(name).export("Haproxy::Balancermember", name, **member))
    fleet.host("lb").collect(exports)
    assert reported(fleet) == wrong
