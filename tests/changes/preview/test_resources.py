"""The comparison of whole catalogs, with a stand-in for Puppet's Ruby."""

import copy
import json

import pytest

from tests.changes.preview.test_command import Site

WEBS = "web1", "web2"
KEY = "-----BEGIN PRIVATE KEY-----\n{}-----END PRIVATE KEY-----\n"


@pytest.fixture
def site(fleet):
    """Both webs have the file /etc/app."""
    site = Site(fleet)
    for host in fleet.hosts[:2]:
        host.declare("File", "/etc/app", content=f"host {host.name}\nport 80\n", mode="0644")
        for plans in (site.deployed, site.proposed):
            plans[host.name] = copy.deepcopy({"resources": host.resources, "edges": host.edges})
    site.code["new"] += "# a comment"
    return site


def file_of(plan):
    return next(each for each in plan["resources"] if each["type"] == "File")


def listed(site, *options):
    return json.loads(site.run("--format=json", "--resources", *options).stdout)["resources"]


def words(result):
    return " ".join(result.stdout.split())


def test_resources_are_counted_unless_they_are_asked_for(site):
    for web in WEBS:
        file_of(site.proposed[web])["parameters"]["mode"] = "0600"
    assert site.preview() == (0, [], {})
    assert "2 resources differ on 2 nodes; --resources lists them." in words(site.run())
    rows = [(web, "resource changed", "/etc/app") for web in WEBS]
    assert site.preview("--resources") == (0, rows, {})
    for output in ("table", "markdown"):
        said = words(site.run("--resources", f"--format={output}"))
        assert "File[/etc/app] changes on 2 nodes (web1, web2) mode" in said
        assert "0600" not in said
    assert 'mode: "0644" -> "0600"' in words(site.run("--resources", "--show-values"))


def test_nodes_share_a_diff_where_the_same_lines_change(site):
    for web in WEBS:
        file_of(site.proposed[web])["parameters"]["content"] = f"host {web}\nport 81\n"
    (change,) = listed(site, "--diff")
    assert change["nodes"] == list(WEBS)
    assert change["parameters"][0]["diff"].endswith("-port 80\n+port 81\n")
    file_of(site.proposed["web2"])["parameters"]["content"] = "host web2\nport 82\n"
    assert [change["nodes"] for change in listed(site, "--diff")] == [["web1"], ["web2"]]


def test_a_renamed_resource_is_removed_and_added(site):
    file_of(site.proposed["web1"])["title"] = "/etc/new"
    changes = [(change["change"], change["title"]) for change in listed(site)]
    assert changes == [("removed", "/etc/app"), ("added", "/etc/new")]


def test_lines_tags_and_the_spelling_of_a_relationship_are_no_change(site):
    file_of(site.deployed["web1"])["parameters"]["require"] = "Notify[a]"
    file = file_of(site.proposed["web1"])
    file |= {"line": 99, "file": "/moved.pp", "tags": ["renamed"]}
    file["parameters"]["require"] = ["Notify[a]"]
    assert listed(site) == []
    file["parameters"]["require"].append("Notify[b]")
    assert [each["name"] for each in listed(site)[0]["parameters"]] == ["require"]


def test_a_diff_masks_the_middle_of_a_key_and_heeds_show_diff(site):
    for plans, word in ((site.deployed, "Old"), (site.proposed, "New")):
        lines = [f"invented{word if number == 5 else ''}Line{number}\n" for number in range(10)]
        file_of(plans["web1"])["parameters"]["content"] = KEY.format("".join(lines))
        file_of(plans["web2"])["parameters"] |= {"content": f"invented {word}", "show_diff": False}
    said = site.run("--resources", "--diff").stdout
    assert "+********" in said
    assert "invented" not in said


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        (
            'nodes[certname] { resources { type = "Class" and title = "Local" } }',
            "alone no longer has Class[Local]",
        ),
        (
            'resources[title] { type = "Class" and title = "Local" }',
            "alone no longer has Class[Local]",
        ),
        (
            'resources[title] { type = "Notify" and exported = true }',
            "web1 no longer exports Notify[web1]",
        ),
        (
            'nodes[certname] { resources { type = "Notify" and exported = true } }',
            "web1 is no longer in the query's answer",
        ),
    ],
)
def test_what_follows_from_a_querys_answer_is_listed_with_its_cause(site, query, cause):
    site.fleet.hosts[3].declare("File", "/etc/rule")
    for plans in (site.deployed, site.proposed):
        plans["lb"]["resources"] = [
            each for each in site.fleet.hosts[3].resources if each["type"] not in ("File", "Notify")
        ]
        plans["lb"] |= {"queries": query, "writes": "/etc/rule"}
    for node, title in (("alone", "Local"), ("web1", "web1")):
        plan = site.proposed[node]
        plan["resources"] = [each for each in plan["resources"] if each["title"] != title]
    site.proposed["lb"]["resources"].append(file_of(site.proposed["web1"]))

    said = words(site.run())
    assert f"File[/etc/rule] changes on lb, because {cause} content" in said
    # The code adds the one, and a collector loses the other.
    assert "File[/etc/app] is added on lb Notify[web1] is removed on lb " in said
    assert said.count("because") == 1


def test_the_tags_of_an_export_are_compared(site):
    export = next(each for each in site.proposed["web1"]["resources"] if each["exported"])
    export["tags"] = [*export["tags"], "more"]
    (change,) = listed(site)
    assert [each["name"] for each in change["parameters"]] == ["all tags"]


def test_diff_alone_lists_the_resources_whose_text_changes(site):
    file_of(site.proposed["web2"])["parameters"]["mode"] = "0600"
    assert "--diff has no text to show." in words(site.run("--diff"))
    file_of(site.proposed["web1"])["parameters"]["content"] = "host web1\nport 81\n"
    said = words(site.run("--diff"))
    assert "-port 80 +port 81" in said
    assert "web2" not in said


def test_a_source_that_goes_missing_fails_the_change(site):
    for plan in (site.deployed["web2"], site.proposed["web2"], site.proposed["web1"]):
        file_of(plan)["missing"] = ["puppet:///modules/app/gone"]
    result = site.run()
    assert result.exit_code == site.run("--fail-on=error").exit_code == 1
    said = words(result)
    assert "File[/etc/app] is not in the proposed code" in said
    assert "would fail on it on web1." in said
    assert "1 missing source" in words(site.run("--format=markdown"))


def test_a_source_that_was_missing_already_does_not_fail_under_a_new_title(site):
    for plan in (site.deployed["web2"], site.proposed["web2"]):
        file_of(plan)["missing"] = ["puppet:///modules/private/key"]
    file_of(site.proposed["web2"])["title"] = "/etc/renamed"
    result = site.run()
    assert "2 resources differ" in words(result)
    assert result.exit_code == 0


@pytest.mark.parametrize("output", ["table", "markdown"])
def test_what_no_audit_of_this_source_can_check_is_not_laid_to_the_change(site, output):
    assert "Not checked" not in site.run(f"--format={output}").stdout


@pytest.mark.parametrize("modules", ["environments/production/modules", "modules"])
def test_edited_facts_get_a_notice(site, modules):
    for version, name in (("old", "same"), ("new", "same"), ("new", "added")):
        folder = site.folder / version / modules / name / "lib/facter"
        folder.mkdir(parents=True)
        (folder / "fact.rb").write_text("")
    notices = json.loads(site.run("--format=json").stdout)["notices"]
    assert "facts changes (modules/added/lib/facter in production)" in " ".join(notices)
