"""empty-collector: a collector that takes nothing, and look-alikes that are meant to be empty."""

import json
from dataclasses import replace

import pytest

from pdbaudit.audit.run import audit_fleet
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.fleet.catalogs import Question, Recording
from pdbaudit.fleet.fleet import build_fleet
from pdbaudit.fleet.selection import Needs
from pdbaudit.manifests import read_manifests
from pdbaudit.puppet.resources import Ref
from pdbaudit.sources.files import SavedFile
from tests.support.fleet_builder import FleetBuilder
from tests.support.machine import pdbaudit

BY_FACT = "Notify <<| tag == $facts['pool'] |>>"
BY_HIERA = "$pool = lookup('pool') Notify <<| tag == $pool |>>"


def write_classes(fleet, taker, sender="@@notify { $title: }"):
    """Write the bodies of the class that collects and of the class that exports."""
    fleet.manifest("sender", f"class sender {{ {sender} }}")
    fleet.manifest("taker", f"class taker {{ {taker} }}")


def add_pool(fleet, name, asked=None, environment="production", minute=None):
    """Add a member, and a balancer that asks for it unless it is told to ask for something else."""
    export = fleet.host(f"{name}-member", environment, minute).export("Notify", name, tag=name)
    balancer = fleet.host(f"{name}-lb", environment, facts={"pool": asked or name})
    balancer.include("taker")
    balancer.collect([] if asked else [export])


def warned_nodes(fleet):
    """Return the nodes on which empty-collector warns."""
    return [receiver for check, _, _, receiver in fleet.alarms() if check == "empty-collector"]


def only_alarm(fleet):
    (finding,) = [each for each in fleet.json("audit")["findings"] if each["severity"] != "info"]
    return finding


@pytest.mark.parametrize("collector", [BY_FACT, BY_HIERA])
def test_one_node_gets_nothing_beside_another_that_is_served(fleet, collector):
    write_classes(fleet, collector)
    add_pool(fleet, "shop")
    assert warned_nodes(fleet) == []
    fleet.host("odd", minute=-5, facts={"pool": "other"}).include("taker")
    assert warned_nodes(fleet) == ["odd"]
    assert "works elsewhere" in only_alarm(fleet)["fix"]


def test_a_new_export_may_be_what_an_unknown_query_waits_for(fleet):
    write_classes(fleet, BY_HIERA)
    add_pool(fleet, "shop")
    add_pool(fleet, "new", asked="new", minute=60)
    assert fleet.alarms() == []


def test_stagings_members_do_not_excuse_productions_empty_pool(fleet):
    write_classes(fleet, BY_FACT)
    add_pool(fleet, "trial", environment="staging")
    add_pool(fleet, "store", asked="bazaar")
    assert fleet.alarms() == [("empty-collector", "", "", "store-lb")]


def test_an_environment_with_nothing_to_collect_is_no_fault(fleet):
    write_classes(fleet, BY_FACT)
    add_pool(fleet, "shop")
    fleet.host("trial-lb", "staging", facts={"pool": "trial"}).include("taker")
    assert fleet.alarms() == []


@pytest.mark.parametrize(
    ("collector", "is_pool"),
    [
        ("Haproxy::Balancermember <<| listening_service == 'shop' |>>", True),
        ("Concat::Fragment <<| target == '/etc/haproxy/haproxy.cfg' |>>", True),
        ("Concat::Fragment <<| target == 'balancer' |>>", True),
        ("Concat::Fragment <<| target == '/etc/motd' |>>", False),
        ("Sshkey <<| |>>", False),
    ],
)
def test_an_empty_pool_is_info_where_no_pool_has_members(fleet, collector, is_pool):
    write_classes(fleet, collector)
    fleet.host("a").export("Notify", "unrelated", ensure="absent")
    balancer = fleet.host("lb")
    balancer.include("taker")
    balancer.declare("Concat_file", "balancer", path="/etc/haproxy/haproxy.cfg")
    assert fleet.alarms() == []
    reasons = ["no export seems meant for it, so the pool may have no members yet"]
    assert fleet.guesses("empty-collector") == (reasons if is_pool else [])


def test_an_empty_pool_is_known_by_its_members_in_another_environment(fleet):
    write_classes(fleet, "File <<| tag == $facts['pool'] |>>")
    text = "server 10.0.0.1:8080;\n"
    member = fleet.host("app").export("File", "/etc/nginx/members/app", tag="shop", content=text)
    fleet.host("lb", facts={"pool": "shop"}).collect([member])
    fleet.host("trial-lb", "staging", facts={"pool": "trial"}).include("taker")
    assert fleet.alarms() == []
    assert len(fleet.guesses("empty-collector")) == 1


def test_each_instance_of_a_define_is_judged(fleet):
    write_classes(fleet, "")
    fleet.manifest("section", "define section { Notify <<| tag == $title |>> }")
    export = fleet.host("member").export("Notify", "x", tag="shop")
    balancer = fleet.host("lb")
    balancer.add(balancer.declare("Section", "shop"), "Notify", "x", export["parameters"])
    assert warned_nodes(fleet) == []
    balancer.declare("Section", "admin")
    assert "nothing for admin on lb" in only_alarm(fleet)["evidence"][0]


def add_balancer(fleet, title, own_member="shop"):
    """Add a balancer whose section `shop` is served, and whose other section takes nothing."""
    write_classes(fleet, "")
    fleet.manifest("section", "define section { Member <<| tag == $title |>> }")
    export = fleet.host("member").export("Member", "x", tag="shop")
    balancer = fleet.host("lb")
    balancer.add(balancer.declare("Section", "shop"), "Member", "x", export["parameters"])
    balancer.declare("Section", title)
    balancer.declare("Member", "local", tag=own_member)


def test_an_instance_whose_members_are_local_needs_no_exports(fleet):
    add_balancer(fleet, "static", own_member="static")
    assert fleet.rows("audit", "--check", "empty-collector") == []


@pytest.mark.parametrize("title", ["billing", "customs", "custom", "extra", "health-records"])
def test_an_empty_pool_warns_whatever_its_name(fleet, title):
    add_balancer(fleet, title)
    assert warned_nodes(fleet) == ["lb"]


@pytest.mark.parametrize("title", ["lb-stats", "redirect-https", "health_check", "metrics-9101"])
def test_a_proxys_own_listener_is_info_even_beside_an_uncollected_member(fleet, title):
    add_balancer(fleet, title)
    fleet.host("stray", minute=-5).export("Member", "y", tag="blog")
    assert fleet.alarms() == [("uncollected-export", "y", "stray", "")]
    assert fleet.guesses("empty-collector") == [
        "it is named like a listener that the proxy answers by itself"
    ]


def add_one_served_node(fleet, asked, empty):
    """Add a node that is served, and `empty` others that get nothing. Return the exporter."""
    write_classes(fleet, f'Notify <<| tag == "for_${{{asked}}}" |>>')
    sender = fleet.host("a", facts={"pool": "other"})
    fleet.host("b", facts={"pool": "b"}).collect([sender.export("Notify", "x", tag="for_b")])
    for number in range(empty):
        fleet.host(f"n{number}", facts={"pool": "other"}).include("taker")
    return sender


@pytest.mark.parametrize("empty", [2, 3, 10])
def test_empty_pools_warn_however_many_they_are(fleet, empty):
    add_one_served_node(fleet, "facts['pool']", empty)
    assert len(warned_nodes(fleet)) == empty


def test_a_query_for_its_own_node_is_info(fleet):
    add_one_served_node(fleet, "trusted['certname']", 1)
    assert warned_nodes(fleet) == []
    assert "addressed to its own node" in fleet.guesses("empty-collector")[0]


@pytest.mark.parametrize("empty", [0, 10])
def test_a_collector_in_a_base_profile_is_info(fleet, empty):
    add_one_served_node(fleet, "facts['pool']", empty).include("taker")
    assert warned_nodes(fleet) == []
    assert "base profile" in fleet.guesses("empty-collector")[0]


def test_peers_are_no_base_profile(fleet):
    write_classes(fleet, "@@notify { $title: } " + BY_FACT)
    hosts = [fleet.host(name, facts={"pool": "ring"}) for name in "ab"]
    hosts.append(fleet.host("odd", facts={"pool": "other"}))
    exports = [host.export("Notify", host.name, "taker", tag="ring") for host in hosts]
    for host in hosts[:2]:
        host.collect(exports)
    assert warned_nodes(fleet) == ["odd"]


def test_a_lone_peer_that_excludes_itself_is_no_fault(fleet):
    write_classes(fleet, "Notify <<| tag == $facts['pool'] and title != $trusted['certname'] |>>")
    hosts = [fleet.host(name, facts={"pool": name[0]}) for name in ("c1", "a1", "a2")]
    _, first, second = (host.export("Notify", host.name, tag=host.name[0]) for host in hosts)
    hosts[0].include("taker")
    hosts[1].collect([second])
    hosts[2].collect([first])
    assert fleet.alarms() == []


@pytest.mark.parametrize(
    ("collector", "sender", "cause"),
    [
        ("Notify <<| tag == 'graphs' |>>", "", "no export has the tag"),
        ("Notify <<| withpath == 'shop' |>>", "", 'is in message of "x"'),
        ("Exec <<| message == 'shop' |>>", "", "of the type Notify"),
        (
            "Notify <<| tag == 'graphs' |>>",
            "\nNotify { tag => 'graphs' }",
            "init.pp:2 stands after",
        ),
    ],
)
def test_the_cause_is_named(fleet, collector, sender, cause):
    write_classes(fleet, collector, "@@notify { 'x': }" + sender)
    fleet.host("a").export("Notify", "x", message="shop")
    fleet.host("b").include("taker")
    finding = only_alarm(fleet)
    assert finding["check"] == "empty-collector"
    assert cause in finding["evidence"][-1]


def test_an_idle_collector_is_not_blamed_for_an_unrelated_uncollected_export(fleet):
    write_classes(fleet, "Notify <<| tag == 'shop' |>>")
    fleet.manifest(
        "idle", "class idle { Notify <<| tag == 'overrides' |>> Exec <<| tag == 'shop' |>> }"
    )
    add_pool(fleet, "shop")
    fleet.host("stray").export("Notify", "stray", tag="blog")
    fleet.host("spare").include("idle")
    assert fleet.alarms() == [("uncollected-export", "stray", "stray", "")]


def add_zones(fleet, prefix, more=""):
    """Add two edge nodes, and an export for the eastern one only."""
    write_classes(fleet, f"Notify <<| tag == \"{prefix}-${{facts['zone']}}\" {more} |>>")
    export = fleet.host("app").export("Notify", "rule", tag=f"{prefix}-east")
    fleet.host("a", facts={"zone": "east"}).collect([export])
    fleet.host("b", facts={"zone": "west"}).include("taker")


@pytest.mark.parametrize(
    ("prefix", "more", "nodes"),
    [
        ("extra-rules", "", []),
        ("acl_overrides", "and title != 'old'", []),
        ("pool", "", ["b"]),
        ("extranet", "", ["b"]),
        ("customs", "", ["b"]),
        ("pool", "or tag == 'extra'", ["b"]),
        ("pool", "and tag != 'custom'", ["b"]),
    ],
)
def test_a_query_may_say_that_it_is_optional(fleet, prefix, more, nodes):
    add_zones(fleet, prefix, more)
    assert warned_nodes(fleet) == nodes
    assert len(fleet.guesses("empty-collector")) == (0 if nodes else 1)


@pytest.mark.parametrize(
    ("tag", "inside", "nodes"),
    [
        ("extra-rules-wset", "other", ["b"]),
        ("extra-rules-zone2", "sender", ["b"]),
        ("backup", "other", []),
    ],
)
def test_an_optional_collector_is_blamed_only_for_exports_meant_for_it(fleet, tag, inside, nodes):
    add_zones(fleet, "extra-rules")
    fleet.host("stray", minute=-5).export("Notify", "stray", inside, tag=tag)
    assert warned_nodes(fleet) == nodes


@pytest.mark.parametrize(("tag", "is_cited"), [("shop_fr", False), ("shop_frankfrut", True)])
def test_a_typo_for_another_pool_is_no_near_miss(fleet, tag, is_cited):
    write_classes(fleet, BY_FACT)
    fleet.host("stray").export("Notify", "stray", tag=tag)
    add_pool(fleet, "shop_fra")
    fleet.host("odd", facts={"pool": "shop_frankfurt"}).include("taker")
    (finding,) = fleet.json("audit", "--check", "empty-collector")["findings"]
    assert ("stray" in str(finding["evidence"])) == is_cited


MEMBERS = "inventory[certname] { facts.member_of = '${facts['pool']}' }"


def add_askers(fleet, code, asked="blog"):
    """Add a member of the pool `shop`, a node that asks for it, and `odd`, which does not."""
    fleet.manifest("taker", f"class taker {{ {code} }}")
    fleet.host("member", facts={"member_of": "shop"}).include("shop")
    fleet.host("lb", facts={"pool": "shop"}).include("taker")
    odd = fleet.host("odd", facts={"pool": asked})
    odd.include("taker")
    return odd


def test_a_query_that_is_empty_here_and_not_there(fleet):
    odd = add_askers(fleet, f'puppetdb_query("{MEMBERS}")')
    assert fleet.alarms() == [("empty-collector", "", "", "odd")]
    assert only_alarm(fleet)["message"] == "A query in taker returns nothing"
    odd.environment = "staging"
    assert fleet.rows("audit") == []


def test_a_query_that_is_empty_everywhere_is_no_fault(fleet):
    add_askers(fleet, f'puppetdb_query("{MEMBERS}")')
    del fleet.hosts[0].facts["member_of"]
    assert fleet.rows("audit", "--check", "empty-collector") == fleet.alarms() == []


@pytest.mark.parametrize(("own_pool", "nodes"), [("blog", []), ("other", ["odd"])])
def test_a_lone_node_whose_query_only_excludes_itself(fleet, own_pool, nodes):
    query = MEMBERS.removesuffix("}") + "and certname != '${trusted['certname']}' }"
    add_askers(fleet, f'puppetdb_query("{query}")').facts["member_of"] = own_pool
    assert warned_nodes(fleet) == nodes


def test_one_query_of_a_loop_may_be_empty(fleet):
    query = "inventory[certname] { facts.member_of = '${pool}' }"
    add_askers(fleet, f"['shop', 'spare'].each |$pool| {{ puppetdb_query(\"{query}\") }}")
    assert fleet.rows("audit") == []


def test_each_instance_of_a_wrapper_has_its_own_query(fleet):
    query = "inventory[certname] { facts.member_of = '${title}' }"
    fleet.manifest("job", f'define job {{ puppetdb_query("{query}") }}')
    add_askers(fleet, "").declare("Job", "spare")
    fleet.hosts[1].declare("Job", "shop")
    assert fleet.alarms() == []
    assert "each instance" in fleet.guesses("empty-collector")[0]


def test_a_broken_query_is_not_reported_as_empty_too(fleet):
    query = "resources[certname] { type = 'Class' and title = '${role}' }"
    role = "$role = $facts['pool'] ? { 'shop' => 'Shop', default => 'shop' }"
    add_askers(fleet, f'{role} puppetdb_query("{query}")')
    assert fleet.alarms() == [("broken-query", "", "", "odd")]
    assert fleet.alarms("--check", "empty-collector") == [("empty-collector", "", "", "odd")]


@pytest.mark.parametrize(
    ("code", "is_named"),
    [
        ('Notify <<| tag == "pool_${clustr}" |>>', True),
        ('$wanted = "pool_${::clustr}" Notify <<| tag == $wanted |>>', True),
        ("if $clustr { notice(1) } Notify <<| tag == 'pool_' |>>", False),
        ("$wanted = pick($clustr, 'pool_') Notify <<| tag == $wanted |>>", False),
    ],
)
def test_an_undefined_variable_that_the_compiler_recorded(fleet, code, is_named):
    write_classes(fleet, code)
    fleet.host("lb").include("taker")
    place = "/etc/puppetlabs/code/environments/production/modules/taker/manifests/init.pp", 1
    asks, container = '["Notify", ["tag", "==", "pool_"]]', Ref("Class", "Taker")
    question = Question("collector", asks, container, place, code, undefined=(("clustr", 1),))
    catalogs = SavedFile(fleet.archive()).read(Needs(everything=True))
    catalogs = replace(catalogs, recordings={"lb": Recording((question,))})
    whole = build_fleet(catalogs, read_manifests(fleet.code()))
    fixes = [finding.fix for finding in audit_fleet(NextRun.of(whole), Policy()).findings]
    assert ["$clustr at taker/manifests/init.pp:1" in fix for fix in fixes] == [True] * is_named


@pytest.mark.parametrize("is_mended", [False, True])
def test_a_finding_does_not_end_with_its_evidence(tmp_path, is_mended):
    states = []
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
        fleet = FleetBuilder(tmp_path / name)
        write_classes(fleet, BY_FACT)
        if name == "old":
            add_pool(fleet, "shop")
        if name == "new" and is_mended:
            add_pool(fleet, "store")
        else:
            fleet.host("store-lb", facts={"pool": "store"}).include("taker")
        states.append(fleet.archive())
    code = "--manifests", fleet.code()
    shifts = json.loads(pdbaudit("diff", *states, *code, "--format=json").stdout)["findings"]
    assert [shift["change"] for shift in shifts] == (["ends"] if is_mended else [])
    for state in states:
        said = pdbaudit("report", "--dir", tmp_path / "reports", "--from", state, *code).stdout
    assert ("Resolved" in said) == is_mended
    assert ("still gets nothing" in (tmp_path / "reports/latest.html").read_text()) != is_mended


@pytest.mark.parametrize(
    ("use", "is_expected"),
    [("if $peers.empty { }", True), ("if empty($peers) { }", True), ("if $rest.empty { }", False)],
)
def test_an_empty_answer_that_the_code_provides_for_is_info(fleet, use, is_expected):
    add_askers(fleet, f'\n$peers = puppetdb_query("{MEMBERS}")\n{use}\n')
    assert bool(fleet.alarms()) is not is_expected


def test_two_empty_queries_of_one_class_have_two_ids(fleet):
    other = MEMBERS.removesuffix("}") + "order by certname }"
    add_askers(fleet, f'\npuppetdb_query("{MEMBERS}")\npuppetdb_query("{other}")\n')
    assert len(fleet.json("audit", "--check", "empty-collector")["findings"]) == 2
