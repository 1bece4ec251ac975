"""wrong-source, and the [[restrict]] rules that `policy init` proposes for it."""

import pytest

RULE = '[[restrict]]\ntype = "Access"\n'


@pytest.fixture
def database(fleet):
    """Return a host that collects one Access from an application server and one from a bastion."""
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
    not_checked = fleet.json("audit", policy=RULE + 'from_facts = { role = "app" }')["not_checked"]
    assert [entry["nodes"] for entry in not_checked if entry["check"] == "wrong-source"] == [
        ["bastion"]
    ]


def test_a_mistyped_class_is_refused(fleet, database):
    result = fleet.run("audit", policy=RULE + 'from_class = "ap"')
    assert (result.exit_code, "Did you mean 'app'" in result.stderr) == (3, True)


def test_the_proposed_rules_hold_today_and_catch_a_newcomer(fleet, database):
    lines = fleet.run("policy", "init", "-").stdout.split("Any node can export")[1]
    policy = "\n".join(line[2:] for line in lines.splitlines() if line.startswith("# "))
    assert fleet.alarms(policy=policy) == []
    database.collect([fleet.host("web").export("Access", "web", inside="web")])
    assert fleet.alarms(policy=policy) == [("wrong-source", "web", "web", "db")]


@pytest.mark.parametrize("table", ['[[boundary]]\ntype = "A"', '[[boundary]]\nfact = "dc"', RULE])
def test_an_incomplete_rule_is_refused(fleet, database, table):
    assert fleet.run("leaks", policy=table).exit_code == 2
