"""Exports that arrive and mean something else."""

import pytest

MISREAD = [("misread-export", "http_web", "web", "")]


def audit_check(fleet, define, collector="Check <<| |>>", filled_in=None, **parameters):
    """Return the alarms when `web` exports a Check. The define may be None, for no code."""
    if define:
        fleet.manifest("check", f"define check {define}")
    fleet.manifest("taker", f"class taker {{ {collector} }}")
    export = fleet.host("web").export("Check", "http_web", **parameters)
    fleet.host("monitor").collect([export], **(filled_in or {}))
    return fleet.alarms()


@pytest.mark.parametrize(
    ("define", "parameters", "alarms"),
    [
        ("($host = $::fqdn) {}", {}, MISREAD),
        ("($box = $trusted['certname']) {}", {}, MISREAD),
        ("($server_ip = $facts['networking']['interfaces']['vlan7']['ip']) {}", {}, MISREAD),
        ("($ips = [fact('networking.ip')]) {}", {}, MISREAD),
        ("($url = \"http://${facts['fqdn']}/\") {}", {}, MISREAD),
        ("($host = undef) { $h = $host ? { undef => $::fqdn, default => $host } }", {}, MISREAD),
        ("($host = $::fqdn) {}", {"host": "shop"}, []),
        ("($host = $::fqdn, $peer = '') {}", {"peer": "web:80"}, []),
        ("($host = $::fqdn, $peer = '') {}", {"peer": "192.0.2.1"}, []),
        ("($local_address = $::ipaddress) {}", {}, []),
        ('($note = "written on ${::fqdn}") {}', {}, []),
        ("($host = $facts['networking']['domain']) {}", {}, []),
    ],
)
def test_a_default_that_names_the_receiver(fleet, define, parameters, alarms):
    assert audit_check(fleet, define, **parameters) == alarms


def test_a_collector_may_set_the_parameter_on_purpose(fleet):
    assert audit_check(fleet, "($host = $::fqdn) {}", "Check <<| |>> { host => $::fqdn }") == []


@pytest.mark.parametrize(
    ("filled_in", "alarms"),
    [({"server_names": "monitor"}, MISREAD), ({"poller": "monitor"}, []), ({"host": "any"}, [])],
)
def test_the_copy_shows_the_default_of_a_define_that_is_not_at_hand(fleet, filled_in, alarms):
    assert audit_check(fleet, None, filled_in=filled_in) == alarms


@pytest.mark.parametrize(
    ("define", "names", "alarms"),
    [
        ("(Array $names) {}", ["a", None], MISREAD),
        ("($names) {}", {"v6": [None]}, MISREAD),
        ("($names) {}", {"v6": None}, []),
        ("(Array[Optional[String]] $names) {}", ["a", None], []),
        ("($names) { $n = delete_undef_values($names) }", ["a", None], []),
        ("($names) { $names.each |$n| { if $n { notice($n) } } }", ["a", None], []),
    ],
)
def test_an_undef_inside_an_array(fleet, define, names, alarms):
    assert audit_check(fleet, define, names=names) == alarms


@pytest.mark.parametrize(
    ("written", "stored", "facts", "fires"),
    [
        ("${facts['hostname']}.${facts['dc']}", "web.", {}, True),
        ("${trusted['certname']}.${::dc}", "web.", {}, True),
        ("${lookup('x')}-${facts['net']['ip6']}", "a-", {"net": {"ip": "1"}}, True),
        ("${facts['dc']}-${facts['hostname']}", "ams-web", {"dc": "ams"}, False),
        # A node classifier set it, or PuppetDB does not store the fact.
        ("${::dc}-${facts['hostname']}", "ams-web", {}, False),
        ("${lookup('x')}${facts['dc']}", "web-ams", {}, False),
    ],
)
def test_a_title_with_a_gap(fleet, written, stored, facts, fires):
    fleet.manifest("sender", f'class sender {{ @@notify {{ "{written}": }} }}')
    export = fleet.host("web", facts=facts).export("Notify", stored)
    fleet.host("monitor").collect([export])
    assert fleet.alarms() == ([("misread-export", stored, "web", "")] if fires else [])


@pytest.mark.parametrize(("template", "alarms"), [("@names", MISREAD), ("@names.compact", [])])
def test_a_template_may_filter_the_array(fleet, template, alarms):
    file = fleet.folder / "code/environments/production/modules/check/templates/names.erb"
    file.parent.mkdir(parents=True)
    file.write_text(f"<%= {template}.join(',') %>")
    define = "($names) { $text = template('check/names.erb') } class other { $names.filter }"
    assert audit_check(fleet, define, names=["a", None]) == alarms


@pytest.mark.parametrize(
    ("define", "parameters", "reason"),
    [
        ("($db_host = $::fqdn) {}", {}, "the name db_host suggests the receiver"),
        ("($local_address = $::ipaddress) {}", {}, "the name local_address suggests"),
        ('($note = "written on ${::fqdn}") {}', {}, "only a part of note"),
        ("($host = $::fqdn, $peer = '') {}", {"peer": "web:80"}, "peer holds the exporter's name"),
        ("($names) { $n = $names.filter |$n| { $n } }", {"names": [None]}, "seems to filter names"),
    ],
)
def test_a_guess_only_lowers_the_finding(fleet, define, parameters, reason):
    assert audit_check(fleet, define, **parameters) == []
    assert [reason in guess for guess in fleet.guesses("misread-export")] == [True]


def test_other_exporters_show_that_the_service_is_their_own(fleet):
    fleet.manifest("entry", "define entry ($db_host = $::fqdn) {}")
    fleet.manifest("taker", "class taker { Entry <<| |>> }")
    forgetful = fleet.host("a").export("Entry", "shop")
    careful = fleet.host("b").export("Entry", "wiki", line=2, db_host="b")
    fleet.host("hub").collect([forgetful, careful])
    assert fleet.alarms() == [("misread-export", "shop", "a", "")]


@pytest.mark.parametrize(
    ("siblings", "parameters", "fires"),
    [
        ([{"server": "192.0.2.1"}, {"server": "192.0.2.2"}], {}, True),
        ([{"server": "192.0.2.1", "label": "n0"}, {"server": "192.0.2.2"}], {"label": "a"}, True),
        ([{"server": "192.0.2.1"}, {"server": "192.0.2.2"}], {"label": "a"}, False),
        ([{"server": "192.0.2.9"}, {"server": "192.0.2.9"}], {}, False),
    ],
)
def test_siblings_that_give_their_own_address_outweigh_a_title_that_names_the_exporter(
    fleet, siblings, parameters, fires
):
    fleet.manifest("entry", "define entry ($server = $::ipaddress, $host = $title, $label = '') {}")
    fleet.manifest("taker", "class taker { Entry <<| |>> }")
    exports = [fleet.host("a").export("Entry", "a", **parameters)]
    for number, given in enumerate(siblings):
        exports.append(fleet.host(f"n{number}").export("Entry", f"n{number}", line=2, **given))
    fleet.host("hub").collect(exports)
    assert fleet.alarms() == [("misread-export", "a", "a", "")] * fires


@pytest.mark.parametrize(("address", "alarms"), [("192.0.2.7", MISREAD), ("192.0.2.8", [])])
def test_the_copy_shows_that_a_default_is_the_receivers_address(fleet, address, alarms):
    fleet.manifest("taker", "class taker { Check <<| |>> }")
    export = fleet.host("web").export("Check", "http_web")
    fleet.host("monitor", facts={"ipaddress": "192.0.2.7"}).collect([export], address=address)
    assert fleet.alarms() == alarms
