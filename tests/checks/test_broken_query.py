"""Names in a query that do not exist, and the line at which a wrong value is written."""

import pytest

from tests.manifests.helpers import write_files
from tests.support.catalog import manifest_path

NEVER, BRANCH = "can never match", "has a branch that can never match"
HIERARCHY = "version: 5\nhierarchy: [{name: a, paths: ['%{trusted.certname}.yaml', common.yaml]}]"


def running(title):
    return f'resources {{ type = "Class" and title = "{title}" }}'


def class_or_type(name):
    return f'resources {{ (type = "Class" and title = "{name}") or type = "{name}" }}'


def add_site(fleet, code, files=None):
    """Add a whole site, in which the class `reader` has this code. Return the node that runs it."""
    fleet.main_manifest("node default {}")
    fleet.manifest("role::web", "class role::web {}")
    fleet.manifest("role::standby", "class role::standby { class inner {} }")
    fleet.manifest("role::site", "define role::site {}")
    fleet.manifest("reader", f"class reader ($wanted = undef) {{\n{code}\n}}")
    fleet.host("web").include("role::web")
    reader = fleet.host("db")
    reader.include("reader")
    write_files(fleet.folder / "code/environments/production", files or {})
    return reader


def audit(fleet):
    return fleet.json("audit", "--check", "broken-query")


def ask(query):
    return f"puppetdb_query('{query}')"


@pytest.mark.parametrize(
    ("query", "what", "fix"),
    [
        (running("Role::Standby"), None, None),
        (running("Role::Standby::Inner"), None, None),
        (running("Settings"), None, None),
        (running("Poller"), NEVER, "name a class that exists"),
        (running("poller"), NEVER, "name a class that exists"),
        (running("Role::Site"), NEVER, "name a class that exists"),
        (running("Role::Wbe"), NEVER, 'name a class that exists, such as "Role::Web"'),
        (running("Role:Web"), NEVER, 'name a class that exists, such as "Role::Web"'),
        (running("::role::web"), NEVER, 'write "Role::Web"'),
        (
            'resources { type = "Role::Sites" }',
            NEVER,
            'name a type that exists, such as "Role::Site"',
        ),
        ('resources { type = "Some_ruby_type" }', None, None),
        (
            f"nodes {{ {running('Role::Web')} or {running('Old')} }}",
            BRANCH,
            "name a class that exists",
        ),
        (
            'resources { type = "Class" and title in ["Role::Web", "Old"] }',
            BRANCH,
            "name a class that exists",
        ),
        ('resources { type = "Class" and title in ["Role::Web", "role::web"] }', None, None),
        (f"nodes {{ !({running('Old')}) }}", None, None),
        (class_or_type("Role::Web"), None, None),
        (class_or_type("Role::Site"), None, None),
        (class_or_type("Some_ruby_type"), None, None),
        (class_or_type("Gone::Away"), NEVER, "name a class or type that exists"),
    ],
)
def test_a_name_must_exist_and_so_must_what_is_suggested(fleet, query, what, fix):
    add_site(fleet, ask(query))
    found = [(finding["message"], finding["fix"]) for finding in audit(fleet)["findings"]]
    expected = (f"A query in reader {what}", f"At reader/manifests/init.pp:2, {fix}.")
    assert found == ([expected] if what else [])


def test_a_query_as_puppetdbquery_writes_it_is_judged_too(fleet):
    def having(title):
        test = ["and", ["=", "type", "Class"], ["=", "title", title], ["=", "exported", "FALSE"]]
        return ["in", "certname", ["extract", "certname", ["select_resources", test]]]

    ast = ["from", "nodes", ["extract", ["certname"], ["or", having("Role::Web"), having("Old")]]]
    add_site(fleet, f"puppetdb_query({ast})".replace("'FALSE'", "false"))
    assert [finding["message"] for finding in audit(fleet)["findings"]] == [
        f"A query in reader {BRANCH}"
    ]


@pytest.mark.parametrize(
    ("files", "why"),
    [
        ({"Puppetfile": "mod 'acme-poller'"}, "the Puppetfile's module poller"),
        ({"manifests/more.pp": "File <<| "}, "could not be read"),
    ],
)
def test_a_class_that_may_be_in_missing_code_is_not_checked(fleet, files, why):
    add_site(fleet, ask(running("Poller")), files)
    result = fleet.run("audit", "--check", "broken-query")
    assert "can never match" not in result.stdout
    assert why in " ".join((result.stdout + result.stderr).split())


def test_nor_is_one_where_the_nodes_run_code_that_the_folders_lack(fleet):
    add_site(fleet, f"{ask(running('Poller'))}\n{ask(running('Role::Gone'))}").include("ntp")
    answer = audit(fleet)
    assert ["Role::Gone" in finding["evidence"][0] for finding in answer["findings"]] == [True]
    assert any(
        "lack some of the code, such as ntp" in gap["reason"] for gap in answer["not_checked"]
    )


def test_a_class_of_another_environment_exists(fleet):
    add_site(fleet, ask(running("Poller")))
    fleet.manifest("poller", "class poller {}", environment="staging")
    assert audit(fleet)["findings"] == []


def test_an_installed_module_may_look_for_a_class_of_other_sites(fleet):
    add_site(fleet, ask(running("Poller")), {"Puppetfile": "mod 'reader'"})
    assert fleet.alarms() == []
    assert len(fleet.guesses("broken-query")) == 1


def places(fleet):
    """Return the main line of each finding, and then its related lines."""
    lines = []
    for finding in audit(fleet)["findings"]:
        for place in finding["places"]:
            lines.append(
                [f"{at['file']}:{at['line']}" for at in (place["location"], *place["related"])]
            )
    return lines


ASK_FOR_WANTED = """puppetdb_query("resources { type = 'Class' and title = '${wanted}' }")"""


def test_the_finding_points_into_a_heredoc(fleet):
    add_site(
        fleet, f"# 'Old'\n$q = @(PQL)\n  {running('Old')}\n  | PQL\npuppetdb_query($q)\n$a = 'Old'"
    )
    assert places(fleet) == [["reader/manifests/init.pp:4", "reader/manifests/init.pp:6"]]


def test_the_finding_points_at_the_caller_of_a_define(fleet):
    code = "peers { 'a':\n  wanted => 'Role::Web',\n}\npeers { 'b':\n  wanted => 'Old',\n}"
    node = add_site(fleet, code)
    fleet.manifest("peers", f"define peers ($wanted) {{\n{ASK_FOR_WANTED} }}")
    for title, wanted, line in (("a", "Role::Web", 2), ("b", "Old", 5)):
        at = manifest_path("reader"), line
        node.add(node.include("reader"), "Peers", title, {"wanted": wanted}, at)
    assert places(fleet) == [["reader/manifests/init.pp:6", "peers/manifests/init.pp:2"]]


def test_the_finding_points_at_the_node_s_own_hiera_file(fleet):
    files = {
        "hiera.yaml": HIERARCHY,
        "data/another.yaml": "reader::wanted: Old",
        "data/common.yaml": "unrelated: Old\nreader::wanted: Role::Web",
        "data/db.yaml": "---\nreader::wanted: Old",
    }
    add_site(fleet, ASK_FOR_WANTED, files).include("reader")["parameters"] = {"wanted": "Old"}
    assert places(fleet) == [["data/db.yaml:2", "reader/manifests/init.pp:2"]]


def test_each_wrong_name_is_one_finding_whoever_asks_for_it(fleet):
    gone, other = (ask(running(name)) for name in ("Role::Gone", "Role::Other"))
    add_site(fleet, f"{gone}\n{other}")
    fleet.manifest("second", f"class second {{ {gone} }}")
    fleet.host("cache").include("second")
    rows = fleet.rows("audit", "--check", "broken-query")
    receivers = {}
    for row in rows:
        receivers.setdefault(row["id"], []).append(row["receiver"])
    assert sorted(map(sorted, receivers.values())) == [["cache", "db"], ["db"]]


@pytest.mark.parametrize(
    ("code", "finding"),
    [
        (ask('inventory { facts.os.famly = "Debian" }'), ("warning", 'write "os.family"')),
        (ask('facts { name = "datacentre" }'), ("warning", 'write "datacenter"')),
        (ask('nodes { inventory { facts.datacentre = "a" } }'), ("warning", 'write "datacenter"')),
        (ask("inventory { facts.in_maintenance = true }"), ("info", "name a fact")),
        (ask('inventory { facts.os.family = "RedHat" }'), None),
        (ask("inventory { facts.os.famly is null }"), None),
        (ask('inventory { facts.primary = "true" }'), ("warning", "without quotes")),
        (ask("inventory { facts.rack = 7 }"), ("warning", "in quotes")),
        (ask("inventory { facts.primary = false }"), None),
        (ask('nodes { certname ~ "w*b.x" }'), None),
        (ask('inventory { facts.os.family ~ "De*an" }'), ("warning", "write .*")),
        (ask('inventory { facts.primary = "true" and certname = "web" }'), None),
        (ask("nodes[certname] {}") + ".map |$r| { $r['name'] }", ("warning", "return name too")),
        (ask("nodes[certname] {}") + ".map |$r| { $r['certname'] }", None),
        (ask("inventory[facts.rack] {}") + ".map |$r| { \"${r['facts.rack']}\" }", None),
        (ask("inventory {}") + ".map |$r| { $r['facts']['rack'] }", None),
    ],
)
def test_facts_data_types_and_columns(fleet, code, finding):
    add_site(fleet, code)
    facts = {"os": {"family": "Debian"}, "datacenter": "a", "primary": True, "rack": "7"}
    fleet.host("pg", facts=facts)
    findings = audit(fleet)["findings"]
    assert [each["severity"] for each in findings] == ([finding[0]] if finding else [])
    assert all(finding[1] in each["fix"] for each in findings)
