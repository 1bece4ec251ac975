"""What the commands say, and do not say, while a query is sent from a function or a template."""

import pytest

from tests.manifests.helpers import write_files

REQUIRE = '[[require]]\ntype = "Watch"\nto_class = "monitor"'
WATCHES = 'resources { type = "Watch" and exported = true }'
ASK = "fleet/functions/ask.pp:2"


def add_site(fleet, query=WATCHES, caller="monitor"):
    """Add a node that exports a Watch, a node with the class `monitor`, and a wrapper's caller."""
    fleet.host("app").export("Watch", "app")
    fleet.host("mon").include("monitor")
    fleet.manifest("sender", "class sender { @@watch { $name: } }")
    fleet.manifest(caller, f"class {caller} {{ fleet::ask('{query}') }}")
    add_wrapper(fleet)


def add_wrapper(fleet):
    function = {"modules/fleet/functions/ask.pp": "function fleet::ask($q) {\npuppetdb_query($q) }"}
    write_files(fleet.folder / "code/environments/production", function)


def checks_found(fleet, policy=None):
    return [finding["check"] for finding in fleet.json("audit", policy=policy)["findings"]]


def test_an_export_that_may_be_read_is_not_checked(fleet):
    add_site(fleet)
    assert checks_found(fleet) == []
    answer = fleet.json("audit", policy=REQUIRE)
    assert answer["findings"] == []
    checks = {gap["check"] for gap in answer["not_checked"] if ASK in gap["reason"]}
    assert checks == {"", "missing-flow", "uncollected-export"}


@pytest.mark.parametrize(
    ("query", "caller"),
    [(WATCHES, "unused"), ('resources { type = "Host" }', "monitor"), ("facts {}", "monitor")],
)
def test_a_query_that_cannot_read_it_silences_nothing(fleet, query, caller):
    add_site(fleet, query, caller)
    assert checks_found(fleet) == ["uncollected-export"]
    assert checks_found(fleet, REQUIRE) == ["missing-flow"]


def test_another_node_s_query_does_not_meet_a_require(fleet):
    add_site(fleet, caller="inventory")
    fleet.host("cmdb").include("inventory")
    assert fleet.alarms(policy=REQUIRE) == [("missing-flow", "app", "app", "mon")]


def test_many_lines_make_one_sentence_and_are_all_in_json(fleet):
    add_site(fleet)
    fleet.manifest("many", "class many {\n" + "query_nodes('')\n" * 100 + "}")
    assert fleet.run("audit").stdout.count("many/manifests/init.pp") == 2
    (gap,) = [gap for gap in fleet.json("audit")["not_checked"] if gap["places"]]
    assert len(gap["places"]) == 102
    assert "--compile" in gap["reason"]


@pytest.mark.parametrize(
    "command",
    [
        "leaks",
        "flows --via query",
        "flows --via all --format csv",
        "collectors --via query",
        "graph",
        "simulate --retire app",
    ],
)
def test_other_commands_say_what_they_did_not_see(fleet, command):
    add_site(fleet)
    result = fleet.run(*command.split())
    assert ASK in result.stdout + result.stderr


def test_no_advice_removes_the_at_signs_of_an_export_that_may_be_read(fleet):
    fleet.sharing([f"[B]\nloc = {number}\n" for number in range(3)])
    policy = 'local = ["sender"]'
    fleet.manifest("sender", "class sender { }")
    assert "Remove @@" in fleet.json("leaks", policy=policy)["findings"][0]["fix"]
    fleet.manifest("sender", "class sender { fleet::ask($query) }")
    add_wrapper(fleet)
    for command in ("leaks", "audit"):
        assert "Remove @@" not in fleet.json(command, policy=policy)["findings"][0]["fix"]


def test_collectors_says_that_the_puppetfile_s_modules_are_absent(fleet):
    add_site(fleet)
    write_files(fleet.folder / "code/environments/production", {"Puppetfile": "mod 'acme-ssh'"})
    result = fleet.run("collectors")
    assert result.exit_code == 0
    assert "1 module that the folders lack (ssh)" in " ".join(result.stderr.split())
