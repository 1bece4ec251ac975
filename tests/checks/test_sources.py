"""Who may write to whom: wrong-source, limited boundaries, and the rules that are proposed."""

import pytest

RULE = '[[restrict]]\ntype = "Access"\n'


@pytest.fixture
def database(fleet):
    """It collects the rule of an application server, and that of a bastion."""
    app = fleet.host("app", facts={"role": "app", "dc": "east"})
    bastion = fleet.host("bastion", facts={"role": "bastion", "dc": "west"})
    exports = [app.export("Access", "app", inside="app"), bastion.export("Access", "x", "bastion")]
    database = fleet.host("db", facts={"role": "db", "dc": "east"})
    database.collect(exports)
    return database


@pytest.mark.parametrize("source", ['from_class = "app"', 'from_facts = { role = "ap*" }'])
def test_an_exporter_of_another_kind(fleet, database, source):
    assert fleet.alarms(policy=RULE + source) == [("wrong-source", "x", "bastion", "db")]


@pytest.mark.parametrize(
    "policy",
    [
        "",
        RULE + 'from_class = ["app", "bastion"]',
        RULE + 'title = "app"\nfrom_class = "app"',
        RULE + 'to_class = "taker"',
    ],
)
def test_exporters_that_no_rule_forbids(fleet, database, policy):
    assert fleet.alarms(policy=policy) == []


def test_it_is_reported_before_it_is_collected(fleet, database):
    database.remove("Access", "x")
    found = fleet.alarms("--check", "wrong-source", policy=RULE + 'from_class = "app"')
    assert found == [("wrong-source", "x", "bastion", "")]


def test_an_exporter_without_facts_is_not_cleared(fleet, database):
    fleet.hosts[1].facts = None
    gaps = fleet.json("audit", policy=RULE + 'from_facts = { role = "app" }')["not_checked"]
    assert [gap["nodes"] for gap in gaps if gap["check"] == "wrong-source"] == [["bastion"]]


def test_a_mistyped_class_is_refused(fleet, database):
    result = fleet.run("audit", policy=RULE + 'from_class = "ap"')
    assert (result.exit_code, "Did you mean 'app'" in result.stderr) == (3, True)


def test_the_proposed_rules_hold_today_and_catch_a_newcomer(fleet, database):
    lines = fleet.run("policy", "init", "-").stdout.split("Any node can export")[1].split("\n\n")[0]
    policy = "\n".join(line[2:] for line in lines.splitlines() if line.startswith("# "))
    assert fleet.alarms(policy=policy) == []
    database.collect([fleet.host("web").export("Access", "web", inside="web")])
    assert fleet.alarms(policy=policy) == [("wrong-source", "web", "web", "db")]


def test_a_boundary_for_some_exports(fleet, database):
    database.collect([fleet.hosts[1].export("Sshkey", "bastion")])
    crossing = ("cross-boundary", "x", "bastion", "db")
    assert fleet.alarms(policy='[[boundary]]\nfact = "dc"\ntype = "Access"') == [crossing]
    assert len(fleet.alarms(policy='boundaries = ["dc"]')) == 2


def test_a_boundary_that_none_of_its_exports_can_be_held_to(fleet, database):
    del fleet.hosts[1].facts["dc"]
    rule = '[[boundary]]\nfact = "dc"\ntitle = "{}"'
    assert fleet.run("leaks", policy=rule.format("x")).exit_code == 3
    assert fleet.run("leaks", policy=rule.format("app")).exit_code == 0


@pytest.mark.parametrize("table", ['[[boundary]]\ntype = "A"', '[[boundary]]\nfact = "dc"', RULE])
def test_an_incomplete_rule_is_refused(fleet, database, table):
    assert fleet.run("leaks", policy=table).exit_code == 2


@pytest.mark.parametrize(
    ("line", "is_secret"),
    [('dbpassword = "Invented-4711x";', True), ("nopassword = localhost", False)],
)
def test_a_password_under_a_name_in_one_word(fleet, line, is_secret):
    fleet.host("a").export("File", "/etc/login", content=line)
    assert bool(fleet.rows("audit", "--check", "exposed-secret")) == is_secret


def test_a_secret_is_said_to_land(fleet):
    sent = fleet.host("a").export("File", "/etc/login", content="password = Invented-4711x\n")
    assert "no other node takes them" in fleet.json("audit")["findings"][0]["evidence"][1]
    fleet.host("b").collect([sent])
    evidence = fleet.json("audit")["findings"][0]["evidence"]
    assert evidence[1] == "they land in the catalog of b, which writes /etc/login"
