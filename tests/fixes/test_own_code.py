"""Advice points at what the site owns, and names a Hiera file only when it is sure."""

import pytest

from tests.fixes.helpers import write_files
from tests.support.catalog import manifest_path

HIERARCHY = """
version: 5
hierarchy:
  - {name: node, path: "nodes/%{trusted.certname}.yaml"}
  - {name: dc, path: "dc/%{facts.dc}.yaml"}
  - {name: common, path: common.yaml}
"""
MEMBER = """class pool::member (String $group, String $note = '') {
  @@host { $trusted['certname']: tag => $group, comment => $note }
}"""
ODD_FILE = "data/nodes/trial2.yaml"


def write_everywhere(fleet, files):
    """Write the files into every environment of the fleet."""
    for environment in {host.environment for host in fleet.hosts}:
        write_files(fleet.folder / "code/environments" / environment, files)


def only_finding(fleet, check, *args, policy=None):
    """Return the one finding of a check."""
    (finding,) = [
        f for f in fleet.json("audit", *args, policy=policy)["findings"] if f["check"] == check
    ]
    return finding


def start_lines(finding):
    """Return the lines that lead a finding's advice."""
    return [f"{place['file']}:{place['line']}" for place in finding["start_at"]]


def leak_of_trial2(fleet, files=(), profile="include pool::member"):
    """Return the finding of a fleet where trial2, in staging, is tagged for production's pool."""
    exports = []
    for name, group in (("trial1", "trial"), ("trial2", "live")):
        host = fleet.host(name, environment="staging", facts={"dc": name[-1]})
        host.include("profile::app")
        host.include("pool::member")["parameters"] = {"group": group}
        exports.append(host.export("Host", name, inside="pool::member", line=2, tag=group))
    fleet.host("front").collect(exports[1:], inside="profile::front")
    fleet.manifest("pool::member", MEMBER)
    fleet.manifest("profile::app", f"class profile::app {{\n  {profile}\n}}")
    fleet.manifest("profile::front", "class profile::front { Host <<| tag == 'live' |>> }")
    usual = {"hiera.yaml": HIERARCHY, "data/common.yaml": "pool::member::group: trial"}
    write_everywhere(fleet, usual | dict(files))
    boundary = ("--boundary", "environment") * ("Puppetfile" in files)
    return only_finding(fleet, "cross-environment", *boundary)


@pytest.mark.parametrize("file", [ODD_FILE, "data/dc/2.yaml"])
def test_the_file_of_the_odd_node_leads(fleet, file):
    finding = leak_of_trial2(fleet, {file: "---\npool::member::group: live"})
    assert start_lines(finding) == [f"{file}:2"]
    assert finding["fix"] == (
        f"Correct pool::member::group in {file}:2 (staging). "
        "That value sets trial2 apart from the others."
    )


def test_a_setting_that_explains_only_some_rows_is_not_the_fix(fleet):
    finding = leak_of_trial2(fleet, {ODD_FILE: "pool::member::group: live"})
    trial1, _, front = fleet.hosts
    trial1.export("Host", "second", inside="pool::member", line=2, tag="live")
    front.collect([trial1.find("Host", "second")], inside="profile::front")
    assert start_lines(finding) and not start_lines(only_finding(fleet, "cross-environment"))


@pytest.mark.parametrize(
    ("value", "is_named"),
    [
        ("lookup('key')", True),
        ("lookup('key') ? { default => 'Tr0mbone-invented-71' }", False),
        ("{ user => lookup('key'), password => 'Tr0mbone-invented-71' }", False),
    ],
)
def test_a_key_is_named_only_if_it_reaches_the_value(fleet, value, is_named):
    fleet.host("n1").export("Watch", "n1", "client", line=1, password="Tr0mbone-invented-71")
    fleet.manifest("client", f"class client {{ @@watch {{ 'n1': password => {value} }} }}")
    write_everywhere(fleet, {"hiera.yaml": HIERARCHY, "data/nodes/n1.yaml": "key: x"})
    fix = only_finding(fleet, "exposed-secret")["fix"]
    assert fix.startswith("Look the secret up")
    assert ("comes from key in data/nodes/n1.yaml:1" in fix) is is_named


def test_a_level_may_be_named_by_a_top_scope_variable(fleet):
    fleet.main_manifest("$place = \"dc${facts['dc']}\"")
    files = {"hiera.yaml": HIERARCHY.replace("facts.dc", "::place")}
    files["data/dc/dc2.yaml"] = "pool::member::group: live"
    assert start_lines(leak_of_trial2(fleet, files)) == ["data/dc/dc2.yaml:1"]


@pytest.mark.parametrize("glob", ["dc/%{facts.dc}.{yml,yaml}", "dc/{all,%{facts.dc}}.y{,a}ml"])
def test_a_glob_may_have_choices_in_braces(fleet, glob):
    files = {"hiera.yaml": HIERARCHY.replace('path: "dc/%{facts.dc}.yaml"', f'glob: "{glob}"')}
    files["data/dc/2.yaml"] = "pool::member::group: live"
    assert start_lines(leak_of_trial2(fleet, files)) == ["data/dc/2.yaml:1"]


def test_among_files_of_one_level_the_odd_value_leads(fleet):
    files = {"data/dc/1.yaml": "pool::member::group: trial"}
    files["data/dc/2.yaml"] = "pool::member::group: live"
    assert start_lines(leak_of_trial2(fleet, files)) == ["data/dc/2.yaml:1"]


@pytest.mark.parametrize(
    "files",
    [
        {ODD_FILE: "pool::member::note: has no say in who takes it"},
        {ODD_FILE: "pool::member::group: not what the catalog holds"},
        {ODD_FILE: "# pool::member::group: live"},
        {ODD_FILE: "other:\n  pool::member::group: live"},
        {ODD_FILE: "pool::member::group: [live"},
        {ODD_FILE: "pool::member::group: " + "[" * 5000},
        {"data/unused/trial2.yaml": "pool::member::group: live"},
        {ODD_FILE: "pool::member::group: live", "hiera.yaml": "- not a hierarchy"},
        {
            "hiera.yaml": HIERARCHY.replace("trusted.certname", "::set_by_classifier"),
            "data/nodes/unknown.yaml": "pool::member::group: live",
            "data/dc/2.yaml": "pool::member::group: \"%{lookup('x')}\"",
        },
    ],
)
def test_no_file_is_named_on_a_guess(fleet, files):
    assert start_lines(leak_of_trial2(fleet, files)) == []


def test_an_installed_module_is_not_edited_if_a_value_will_do(fleet):
    finding = leak_of_trial2(fleet, {"Puppetfile": "mod 'acme/pool'", "data/common.yaml": ""})
    assert start_lines(finding) == ["profile/manifests/app.pp:2"]
    assert finding["fix"].startswith("Change pool::member::group in Hiera, so that")
    assert "fork" not in finding["fix"]


def test_a_profile_that_the_node_lacks_is_not_named(fleet):
    fleet.manifest("profile::aaa", "class profile::aaa { include pool::member }")
    finding = leak_of_trial2(fleet, {"Puppetfile": "mod 'acme/pool'", "data/common.yaml": ""})
    assert start_lines(finding) == ["profile/manifests/app.pp:2"]


def test_the_odd_file_of_a_receiver_leads(fleet):
    export = fleet.host("trial", environment="staging").export("Host", "trial", tag="trial")
    fleet.host("front1").include("front")
    fleet.host("front2").collect([export], inside="front")
    fleet.manifest("front", "class front {\n $g = lookup('group')\n Host <<| tag == $g |>> }")
    data = {"data/common.yaml": "group: live", "data/nodes/front2.yaml": "group: trial"}
    write_everywhere(fleet, {"hiera.yaml": HIERARCHY, **data})
    assert start_lines(only_finding(fleet, "cross-environment")) == ["data/nodes/front2.yaml:1"]


@pytest.mark.parametrize(("listed", "is_named"), [("web", True), ("other", False)])
def test_the_key_that_lists_the_instances_of_a_define_is_named(fleet, listed, is_named):
    host = fleet.host("n1")
    watch = host.declare("Watch", "web", inside="client", line=3)
    at = manifest_path("watch"), 2
    host.add(watch, "Probe", "web", {"password": "Tr0mbone-invented-71"}, at, exported=True)
    fleet.manifest("watch", "define watch ($secret) {\n@@probe { $title: password => $secret } }")
    fleet.manifest(
        "client", "class client {\n$all = lookup('watches')\ncreate_resources('watch', $all) }"
    )
    data = f"watches: {{{listed}: {{secret: x}}}}"
    write_everywhere(fleet, {"hiera.yaml": HIERARCHY, "data/nodes/n1.yaml": data})
    fix = only_finding(fleet, "exposed-secret")["fix"]
    assert ("comes from watches in data/nodes/n1.yaml:1" in fix) is is_named


def add_jobs(fleet, inner_title=None):
    """Add two nodes that declare the same job, and one of their own. Each job makes two exports."""
    director = fleet.host("director")
    held = []
    for name in ("db1", "db2"):
        host = fleet.host(name)
        for title, line in ((f"{name}-files", 2), ("wal", 3)):
            at = manifest_path("profile::db"), line
            job = host.add(host.include("profile::db"), "Backup::Job", title, {}, at)
            for inner, type_ in enumerate(("Backup::Set", "Backup::Run"), 2):
                at = manifest_path("backup::job"), inner
                named = inner_title if inner_title and title == "wal" else title
                held.append(host.add(job, type_, named, {}, at, exported=True))
    director.collect(held[:2], inside="backup")
    fleet.manifest("backup", "class backup { Backup::Set <<| |>> Backup::Run <<| |>> }")
    fleet.manifest(
        "backup::job", "define backup::job {\n@@backup::set { $name: }\n@@backup::run { $name: } }"
    )
    fleet.manifest(
        "profile::db", "class profile::db {\nbackup::job { $own: }\nbackup::job { 'wal': } }"
    )
    write_everywhere(fleet, {"Puppetfile": "mod 'backup'"})


def duplicates(document):
    return [each for each in document["findings"] if each["check"] == "duplicate-export"]


def test_a_duplicated_define_is_one_finding_at_the_line_that_declares_it(fleet):
    add_jobs(fleet)
    finding = only_finding(fleet, "duplicate-export")
    assert len(finding["rows"]) == 4
    assert finding["fix"].startswith(
        "Make the title of Backup::Job[wal] unique at profile/manifests/db.pp:3:"
    )
    assert "fork" not in finding["fix"]


def test_titles_that_the_define_chooses_are_its_own_fault(fleet):
    add_jobs(fleet, inner_title="fixed")
    found = duplicates(fleet.json("audit"))
    assert len(found) == 2
    assert all("fork" in each["fix"] and "db.pp" not in each["fix"] for each in found)


def test_the_id_of_a_merged_finding_still_accepts_its_rows(fleet):
    add_jobs(fleet)
    manifests, fleet._manifests = fleet._manifests, []
    apart = {each["type"]: each["id"] for each in duplicates(fleet.json("audit"))}
    fleet._manifests = manifests
    assert only_finding(fleet, "duplicate-export")["id"] == apart["Backup::Run"]
    allow = '[[allow]]\nid = "{}"\nreason = "known"'
    left = only_finding(fleet, "duplicate-export", policy=allow.format(apart["Backup::Set"]))
    assert {row["type"] for row in left["rows"]} == {"Backup::Run"}
    assert not duplicates(fleet.json("audit", policy=allow.format(apart["Backup::Run"])))


@pytest.mark.parametrize(
    ("values", "said", "unsaid"),
    [
        ((["one"], ["two"]), "only its own part of members", "put the certname"),
        (("one", "two"), "put the certname", "from one node"),
        ((["one"], ["one"]), "put the certname", "differ"),
    ],
)
def test_advice_on_duplicates_drops_no_member(fleet, values, said, unsaid):
    fleet.host("master").include("taker")
    for number, value in enumerate(values):
        fleet.host(f"n{number}").export("Zone", "north", members=value, parent="top")
    fleet.manifest("taker", "class taker { Zone <<| |>> }")
    finding = only_finding(fleet, "duplicate-export")
    text = " ".join([*finding["evidence"], finding["fix"]])
    assert said in text and unsaid not in text and "two" not in text
    assert ("which differ in members" in text) == (values[0] != values[1])


def test_a_secret_that_an_override_adds_leads_with_the_collector(fleet):
    export = fleet.host("n1").export("Watch", "n1")
    fleet.host("server").collect([export], password="Tr0mbone-invented-71")
    fleet.manifest(
        "taker", "class taker {\n Watch <<| |>> { password => 'Tr0mbone-invented-71' } }"
    )
    finding = only_finding(fleet, "exposed-secret")
    assert finding["message"].startswith("The collector at taker/manifests/init.pp:2 adds")
    assert finding["places"][0]["location"]["file"] == "taker/manifests/init.pp"
    assert "Tr0mbone" not in fleet.run("audit", "--show-values").stdout


def test_a_node_block_is_not_called_by_its_internal_name(fleet):
    host = fleet.host("n1")
    block = host.add(host.include("main"), "Node", "__node_regexp__nd")
    export = host.add(block, "Host", "n1", {}, ("../manifests/site.pp", 2), exported=True)
    other = fleet.host("n2", environment="staging")
    other.add(
        other.add(other.include("main"), "Node", "__node_regexp__nd"), "Host", export["title"]
    )
    for command in ("audit", "flows", "exports"):
        assert "__node_regexp__" not in fleet.run(command).stdout
    fleet.run("report", "--dir", fleet.folder / "reports")
    assert "__node_regexp__" not in (fleet.folder / "reports/latest.html").read_text()
    finding = only_finding(fleet, "cross-environment")
    assert "__node_regexp__" not in finding["message"] + finding["fix"]
    assert finding["declared_in"] == finding["collected_by"] == "node __node_regexp__nd"


def test_a_node_that_has_stopped_running_is_sent_to_no_code(fleet):
    host = fleet.host("old", minute=-100_000)
    host.include("profile::app")
    export = host.export("Host", "old", inside="pool::member", line=2)
    fleet.host("front").collect([export])
    fleet.manifest("pool::member", MEMBER)
    fleet.manifest("profile::app", "class profile::app { include pool::member }")
    write_everywhere(fleet, {"Puppetfile": "mod 'acme/pool'"})
    finding = only_finding(fleet, "stale-export")
    assert not start_lines(finding) and "fork" not in finding["fix"]


def test_advice_that_edits_no_module_is_left_alone(fleet):
    host = fleet.host("n1")
    host.include("profile::app")
    host.export("Host", "n1", inside="pool::member", line=2, tag="live")
    fleet.manifest("pool::member", MEMBER)
    fleet.manifest("pool::front", "class pool::front { Host <<| tag == 'live' |>> }")
    fleet.manifest("profile::app", "class profile::app { include pool::member }")
    write_everywhere(fleet, {"Puppetfile": "mod 'acme/pool'"})
    finding = only_finding(fleet, "uncollected-export")
    assert "pool::front" in finding["fix"] and "fork" not in finding["fix"]


def test_a_secret_that_no_override_adds_is_not_blamed_on_one(fleet):
    export = fleet.host("n1").export("Watch", "n1")
    fleet.host("server").collect([export], password="Tr0mbone-invented-71")
    fleet.manifest("taker", "class taker { Watch <<| |>> }")
    finding = only_finding(fleet, "exposed-secret")
    assert finding["message"].startswith("The receiver's code")
    assert "a default for Watch" in finding["fix"]


def test_a_report_does_not_call_a_merged_finding_fixed(fleet):
    add_jobs(fleet)
    manifests, fleet._manifests = fleet._manifests, []
    fleet.run("report", "--dir", fleet.folder / "reports")
    fleet._manifests = manifests
    assert "fixed" not in fleet.run("report", "--dir", fleet.folder / "reports").stdout.lower()


@pytest.mark.parametrize(("installed", "is_forked"), [("pool", False), ("front", True)])
def test_only_the_end_that_the_advice_edits_takes_a_fork(fleet, installed, is_forked):
    fleet.host("n1").export("Host", "n1", inside="pool::member", line=2, tag="live")
    fleet.host("lb").include("front")
    fleet.manifest("pool::member", MEMBER)
    fleet.manifest("front", "class front { $g = 'live'\n Host <<| tag == '${g}' |>> }")
    write_everywhere(fleet, {"Puppetfile": f"mod '{installed}'"})
    fix = only_finding(fleet, "empty-collector")["fix"]
    assert "double quotes" in fix and ("fork" in fix) == is_forked


@pytest.mark.parametrize(("installed", "is_forked"), [("pool", False), ("watch", True)])
def test_a_clash_inside_a_define_is_mended_in_the_module_of_the_define(fleet, installed, is_forked):
    for name in ("n1", "n2"):
        host = fleet.host(name)
        host.include("taker")
        export = host.export("Watch::Host", name, inside="pool::member", line=2)
        host.add(export, "File", "/etc/watch", {}, (manifest_path("watch::host"), 1))
    fleet.manifest("pool::member", "class pool::member {\n @@watch::host { $fqdn: } }")
    fleet.manifest("watch::host", "define watch::host { file { '/etc/watch': } }")
    fleet.manifest("taker", "class taker { Watch::Host <<| |>> }")
    write_everywhere(fleet, {"Puppetfile": f"mod '{installed}'"})
    fix = only_finding(fleet, "duplicate-export")["fix"]
    assert "In the define watch::host" in fix and ("fork" in fix) == is_forked


def broken_query(fleet, kind, files):
    """Return the broken-query finding of a fleet where monitor2 alone queries for this type."""
    for name in ("monitor1", "monitor2"):
        host = fleet.host(name)
        host.include("profile::monitor")
        host.include("watch")["parameters"] = {"kind": kind if name == "monitor2" else "Host"}
    query = """puppetdb_query("resources { type = '${kind}' and exported = true }")"""
    fleet.manifest("watch", f"class watch ($kind) {{\n{query} }}")
    fleet.manifest("profile::monitor", "class profile::monitor {\n include watch }")
    write_everywhere(
        fleet, {"hiera.yaml": HIERARCHY, "data/common.yaml": "watch::kind: Host", **files}
    )
    return only_finding(fleet, "broken-query")


def test_the_odd_file_of_a_querying_node_leads(fleet):
    finding = broken_query(fleet, "host", {"data/nodes/monitor2.yaml": "watch::kind: host"})
    assert start_lines(finding) == ["data/nodes/monitor2.yaml:1"]
    assert finding["fix"].startswith("At data/nodes/monitor2.yaml:1, write")
    assert "fork" not in finding["fix"]


def test_a_query_in_an_installed_module_is_traced_to_the_profile(fleet):
    finding = broken_query(fleet, "host", {"Puppetfile": "mod 'watch'"})
    assert start_lines(finding) == ["profile/manifests/monitor.pp:2"]
    assert "Do it through watch::kind" in finding["fix"]
    assert "fork" not in finding["fix"]
