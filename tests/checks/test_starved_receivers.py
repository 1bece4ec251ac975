"""empty-collector and uncollected-export, with manifests: a receiver that gets nothing."""

import pytest

BY_FACT = "Notify <<| tag == $facts['pool'] |>>"
BY_HIERA = "$pool = lookup('pool') Notify <<| tag == $pool |>>"


def code(fleet, taker, sender="@@notify { $title: }"):
    fleet.manifest("sender", f"class sender {{ {sender} }}")
    fleet.manifest("taker", f"class taker {{ {taker} }}")


def pool(fleet, name, asked=None, environment="production", minute=None):
    """A member, and a balancer that asks for it unless it is told to ask for something else."""
    export = fleet.host(f"{name}-member", environment, minute).export("Notify", name, tag=name)
    balancer = fleet.host(f"{name}-lb", environment, facts={"pool": asked or name})
    balancer.include("taker")
    balancer.collect([] if asked else [export])


def starved(fleet):
    return [receiver for check, _, _, receiver in fleet.alarms() if check == "empty-collector"]


def only_finding(fleet):
    (finding,) = [each for each in fleet.json("audit")["findings"] if each["severity"] != "info"]
    return finding


@pytest.mark.parametrize("collector", [BY_FACT, BY_HIERA])
def test_one_node_starves_beside_another_that_is_served(fleet, collector):
    code(fleet, collector)
    pool(fleet, "shop")
    assert starved(fleet) == []
    fleet.host("odd", minute=-5, facts={"pool": "other"}).include("taker")
    assert starved(fleet) == ["odd"]
    assert "works elsewhere" in only_finding(fleet)["fix"]


def test_a_new_export_may_be_what_an_unknown_query_waits_for(fleet):
    code(fleet, BY_HIERA)
    pool(fleet, "shop")
    pool(fleet, "new", asked="new", minute=60)
    assert fleet.alarms() == []


def test_stagings_members_do_not_excuse_productions_empty_pool(fleet):
    code(fleet, BY_FACT)
    pool(fleet, "trial", environment="staging")
    pool(fleet, "store", asked="bazaar")
    assert fleet.alarms() == [("empty-collector", "", "", "store-lb")]


def test_an_environment_with_nothing_to_collect_is_no_fault(fleet):
    code(fleet, BY_FACT)
    pool(fleet, "shop")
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
    code(fleet, collector)
    fleet.host("a").export("Notify", "unrelated", ensure="absent")
    balancer = fleet.host("lb")
    balancer.include("taker")
    balancer.declare("Concat_file", "balancer", path="/etc/haproxy/haproxy.cfg")
    assert fleet.alarms() == []
    reasons = ["no export seems meant for it, so the pool may have no members yet"]
    assert fleet.guesses("empty-collector") == (reasons if is_pool else [])


def test_each_instance_of_a_define_is_judged(fleet):
    code(fleet, "")
    fleet.manifest("section", "define section { Notify <<| tag == $title |>> }")
    export = fleet.host("member").export("Notify", "x", tag="shop")
    balancer = fleet.host("lb")
    balancer.add(balancer.declare("Section", "shop"), "Notify", "x", export["parameters"])
    assert starved(fleet) == []
    balancer.declare("Section", "admin")
    assert "nothing for admin on lb" in only_finding(fleet)["evidence"][0]


def sections(fleet, title, own_member="shop"):
    """A balancer whose section `shop` is served, and whose other section takes nothing."""
    code(fleet, "")
    fleet.manifest("section", "define section { Member <<| tag == $title |>> }")
    export = fleet.host("member").export("Member", "x", tag="shop")
    balancer = fleet.host("lb")
    balancer.add(balancer.declare("Section", "shop"), "Member", "x", export["parameters"])
    balancer.declare("Section", title)
    balancer.declare("Member", "local", tag=own_member)


def test_an_instance_whose_members_are_local_needs_no_exports(fleet):
    sections(fleet, "static", own_member="static")
    assert fleet.rows("audit", "--check", "empty-collector") == []


@pytest.mark.parametrize("title", ["billing", "customs", "custom", "extra", "health-records"])
def test_an_empty_pool_warns_whatever_its_name(fleet, title):
    sections(fleet, title)
    assert starved(fleet) == ["lb"]


@pytest.mark.parametrize("title", ["lb-stats", "redirect-https", "health_check", "metrics-9101"])
def test_a_proxys_own_listener_is_info_even_beside_a_stray_member(fleet, title):
    sections(fleet, title)
    fleet.host("stray", minute=-5).export("Member", "y", tag="blog")
    assert fleet.alarms() == [("uncollected-export", "y", "stray", "")]
    assert fleet.guesses("empty-collector") == [
        "it is named like a listener that the proxy answers by itself"
    ]


def one_served(fleet, asked, empty):
    """The node b is served, and some others ask in vain. Return the exporter."""
    code(fleet, f'Notify <<| tag == "for_${{{asked}}}" |>>')
    sender = fleet.host("a", facts={"pool": "other"})
    fleet.host("b", facts={"pool": "b"}).collect([sender.export("Notify", "x", tag="for_b")])
    for number in range(empty):
        fleet.host(f"n{number}", facts={"pool": "other"}).include("taker")
    return sender


@pytest.mark.parametrize("empty", [2, 3, 10])
def test_empty_pools_warn_however_many_they_are(fleet, empty):
    one_served(fleet, "facts['pool']", empty)
    assert len(starved(fleet)) == empty


def test_a_query_for_its_own_node_is_info(fleet):
    one_served(fleet, "trusted['certname']", 1)
    assert starved(fleet) == []
    assert "addressed to its own node" in fleet.guesses("empty-collector")[0]


@pytest.mark.parametrize("empty", [0, 10])
def test_a_collector_in_a_base_profile_is_info(fleet, empty):
    one_served(fleet, "facts['pool']", empty).include("taker")
    assert starved(fleet) == []
    assert "base profile" in fleet.guesses("empty-collector")[0]


def test_peers_are_no_base_profile(fleet):
    code(fleet, "@@notify { $title: } " + BY_FACT)
    hosts = [fleet.host(name, facts={"pool": "ring"}) for name in "ab"]
    hosts.append(fleet.host("odd", facts={"pool": "other"}))
    exports = [host.export("Notify", host.name, "taker", tag="ring") for host in hosts]
    for host in hosts[:2]:
        host.collect(exports)
    assert starved(fleet) == ["odd"]


def test_a_lone_peer_that_excludes_itself_is_no_fault(fleet):
    code(fleet, "Notify <<| tag == $facts['pool'] and title != $trusted['certname'] |>>")
    hosts = [fleet.host(name, facts={"pool": name[0]}) for name in ("c1", "a1", "a2")]
    _, first, second = (host.export("Notify", host.name, tag=host.name[0]) for host in hosts)
    hosts[0].include("taker")
    hosts[1].collect([second])
    hosts[2].collect([first])
    assert fleet.alarms() == []


@pytest.mark.parametrize("minute", [-5, 60])
def test_an_export_that_no_collector_matches_is_found_whoever_ran_last(fleet, minute):
    code(fleet, "Notify <<| message == 'shop' |>>")
    export = fleet.host("good").export("Notify", "good", message="shop")
    fleet.host("lb").collect([export])
    fleet.host("new", minute=60).export("Notify", "new", message="shop")
    fleet.host("typo", minute=minute).export("Notify", "typo", message="shpo")
    assert fleet.alarms() == [("uncollected-export", "typo", "typo", "")]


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
    code(fleet, collector, "@@notify { 'x': }" + sender)
    fleet.host("a").export("Notify", "x", message="shop")
    fleet.host("b").include("taker")
    finding = only_finding(fleet)
    assert finding["check"] == "empty-collector"
    assert cause in finding["evidence"][-1]


def test_an_idle_collector_is_not_blamed_for_anothers_stray(fleet):
    code(fleet, "Notify <<| tag == 'shop' |>>")
    fleet.manifest(
        "idle", "class idle { Notify <<| tag == 'overrides' |>> Exec <<| tag == 'shop' |>> }"
    )
    pool(fleet, "shop")
    fleet.host("stray").export("Notify", "stray", tag="blog")
    fleet.host("spare").include("idle")
    assert fleet.alarms() == [("uncollected-export", "stray", "stray", "")]


@pytest.mark.parametrize(
    ("collector", "has_class", "cause"),
    [
        ("Notify <<| tag == 'graphs' |>>", False, "class taker is on no node"),
        ("if $facts['on'] { Notify <<| tag == 'graphs' |>> }", True, "holds on no node"),
        ("Notify <<| tag == 'other' |>>", False, None),
        ("Notify <<| |>>", False, None),
    ],
)
def test_a_collector_that_runs_nowhere_is_named(fleet, collector, has_class, cause):
    code(fleet, collector)
    fleet.host("a").export("Notify", "x", tag="graphs")
    fleet.host("b", facts={"on": False}).include("taker" if has_class else "local")
    (finding,) = fleet.json("audit")["findings"]
    assert finding["severity"] == ("warning" if cause else "info")
    assert (cause or "no node holds") in finding["evidence"][-1]


@pytest.mark.parametrize(("ensure", "notes"), [("absent", 0), ("present", 1)])
def test_what_only_removes_something_need_reach_nobody(fleet, ensure, notes):
    fleet.host("a").export("Sshkey", "a_dsa", ensure=ensure)
    assert len(fleet.json("audit")["findings"]) == notes


def zones(fleet, prefix, more=""):
    """Two edges, and an export for the eastern one only."""
    code(fleet, f"Notify <<| tag == \"{prefix}-${{facts['zone']}}\" {more} |>>")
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
    zones(fleet, prefix, more)
    assert starved(fleet) == nodes
    assert len(fleet.guesses("empty-collector")) == (0 if nodes else 1)


@pytest.mark.parametrize(
    ("tag", "inside", "nodes"),
    [
        ("extra-rules-wset", "other", ["b"]),
        ("extra-rules-zone2", "sender", ["b"]),
        ("backup", "other", []),
    ],
)
def test_an_optional_collector_is_blamed_only_for_its_own_strays(fleet, tag, inside, nodes):
    zones(fleet, "extra-rules")
    fleet.host("stray", minute=-5).export("Notify", "stray", inside, tag=tag)
    assert starved(fleet) == nodes
