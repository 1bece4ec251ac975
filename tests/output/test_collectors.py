"""What `collectors` lists, from the manifests alone and with a fleet."""

import json
import subprocess
import sys

import pytest

from tests.support.files import csv_rows
from tests.support.machine import pdbaudit
from tests.support.querying_site import MAIN_MANIFEST, QueryingSite
from tests.support.site_case import SiteCase

EXPORTER = "class app::web { @@file { 'a': tag => ['web', 'page'] } }\n"


def run(*args):
    return pdbaudit("collectors", *args)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", "empty"),
        ("target == $file", "target-only"),
        ("target == 'a' or tag == 'page'", "target-only"),
        ("target == 'a' and tag == 'page'", ""),
        ("target != 'a'", ""),
        ("tag == 'app'", "automatic-tag"),
        ("tag == 'App::Web' and target == 'a'", "automatic-tag"),
        ("tag == 'app' and owner == 'root'", ""),
        ("tag == 'web'", ""),
        ("tag == $unknown", ""),
    ],
)
def test_breadth_from_the_manifests(fleet, query, expected):
    fleet.main_manifest(f"{EXPORTER}File <<| {query} |>>")
    (collector,) = json.loads(run("--manifests", fleet.code(), "--format", "json").stdout)
    assert collector["breadth"] == expected


def test_the_exports_overrule_the_manifests_on_what_is_automatic(fleet):
    fleet.main_manifest(f"{EXPORTER}File <<| tag == 'app' |>>\nFile <<| tag == 'source' |>>")
    fleet.host("a").export("File", "a", inside="source", tag="app")
    assert [row["breadth"] for row in fleet.json("collectors")] == ["", "automatic-tag"]


def test_manifests_alone_need_no_server_and_no_pandas(tmp_path):
    (tmp_path / "environment.conf").touch()
    (tmp_path / "manifests").mkdir()
    code = "class a { if $x { Host <<| |>> { ip => 1 } } File <| |> }"
    (tmp_path / "manifests/site.pp").write_text(code)
    program = (
        "import sys; from pdbaudit.cli.main import main; main(standalone_mode=False);"
        "assert not {'requests', 'pandas'} & set(sys.modules)"
    )
    arguments = ["collectors", "--manifests", tmp_path, "--format", "json"]
    done = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, check=True
    )
    assert json.loads(done.stdout) == [
        {
            "collector_at": "manifests/site.pp:1",
            "type": "Host",
            "collector": "Host <<| |>>",
            "container": "class a",
            "environment": "",
            "conditions": ["if $x"],
            "overrides": ["ip"],
            "breadth": "empty",
            "via": "collector",
        }
    ]


def test_with_a_source_it_says_what_each_takes():
    outcome = SiteCase("daemon-leak").run("collectors", "--manifests", "site", "--format", "csv")
    (row,) = csv_rows(outcome.stdout)
    numbers = [row[name] for name in ("nodes", "receivers", "exports", "flows", "own")]
    assert numbers == ["4", "4", "7", "21", "7"]
    assert row["takes"] == "fragments of daemon::conf::a; fragments of daemon::conf::b"


def test_values_are_filled_in_only_on_request():
    assert "host_key_staging" not in run("--demo").stdout
    assert "host_key_staging" in run("--demo", "--type", "sshkey", "--show-values").stdout


@pytest.mark.parametrize(
    ("arguments", "exit_code"),
    [
        ([], 0),
        (["--fail-on", "empty"], 0),
        (["--fail-on", "target-only"], 1),
        (["--fail-on", "broad"], 1),
        (["--fail-on", "broad", "--type", "Sshkey"], 0),
        (["--type", "Sshkye"], 3),
        (["--live"], 2),
    ],
)
def test_exit_codes(arguments, exit_code):
    assert run("--demo", *arguments).exit_code == exit_code


def test_an_unreadable_manifest_warns_and_never_passes_a_gate(tmp_path):
    (tmp_path / "a.pp").write_text("Host <<| tag == 'a' |>>")
    (tmp_path / "b.pp").write_text("\nFile <<| 'open")
    listed = run("--manifests", tmp_path)
    assert (listed.exit_code, "a.pp:1" in listed.stdout) == (0, True)
    assert "b.pp:2" in listed.stderr
    assert run("--manifests", tmp_path, "--fail-on", "empty").exit_code == 3


def test_it_asks_for_manifests():
    result = run()
    assert (result.exit_code, "--manifests" in result.stderr) == (2, True)


def test_the_table_has_a_collector_once_for_all_environments(fleet):
    export = fleet.host("sender").export("Host", "a")
    for environment, padding in ("production", ""), ("staging", "\n"):
        fleet.host(environment, environment).collect([export], inside="hosts")
        fleet.manifest("hosts", padding + "class hosts { Host <<| |>> }", environment)
    table = " ".join(fleet.run("collectors").stdout.split())
    assert table.count("Host <<| |>>") == 1 and "environments production, staging" in table
    assert "runs on 2 nodes takes 1 export in 2 flows" in table
    assert table.endswith("1 exported collector, 1 of them broad.")
    assert [row["flows"] for row in fleet.json("collectors")] == [1, 1]


@pytest.mark.parametrize(
    ("code", "takes"),
    [
        ("puppetdb_query('nodes[certname] {}')", "1 row in 1 flow to 1 node, and 1 of the nodes'"),
        ("puppetdb_query('nodes[count()] {}')", "a count"),
        ("puppetdb_query('reports {}')", "perhaps rows"),
        ("if unknown() { puppetdb_query('nodes {}') }", "perhaps rows"),
        ("puppetdb_query('nodes { certname = \"none\" }')", "nothing"),
    ],
)
def test_only_a_query_that_returns_no_row_takes_nothing(fleet, code, takes):
    fleet.host("other").export("Host", "other")
    fleet.host("reader").include("reader")
    fleet.manifest("reader", f"class reader {{ {code} }}")
    assert f"takes {takes}" in " ".join(fleet.run("collectors", "--via", "query").stdout.split())


def test_a_query_that_only_the_compiler_saw_is_listed_at_its_place(fleet):
    site = QueryingSite(fleet)
    (row,) = json.loads(site.run("collectors", "--via=query", "--format=json", "--compile").stdout)
    assert (row["collector_at"], row["container"]) == (f"{MAIN_MANIFEST}:1", "class taker")
    assert (row["flows"], row["wrappers"]) == (2, ["lookups/functions/peers.pp:3"])
    table = site.run("collectors", "--via=query", "--type=Node", "--compile").stdout
    assert "through       lookups/functions/peers.pp:3" in table


def test_the_table_keeps_apart_environments_whose_overrides_differ(fleet):
    for environment, overrides in ("production", ""), ("staging", "{ target => '/tmp/hosts' }"):
        fleet.host(environment, environment).include("hosts")
        fleet.manifest("hosts", f"class hosts {{ Host <<| |>> {overrides} }}", environment)
    assert "overrides target" in " ".join(fleet.run("collectors").stdout.split())
