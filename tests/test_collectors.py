import csv
import io
import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from pdbaudit.cli.main import main
from pdbaudit.puppet.manifests.breadth import breadth
from tests.manifests.helpers import read, write
from tests.support.site_case import SiteCase
from tests.tiny_fleet import TinyFleet

EXPORTER = "class app::web { @@file { 'a': tag => ['web', 'page'] } }\n"


def run(*args):
    return CliRunner().invoke(main, ["collectors", *map(str, args)], catch_exceptions=False)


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
def test_breadth_from_the_manifests(tmp_path, query, expected):
    manifests = read(tmp_path, f"{EXPORTER}File <<| {query} |>>")
    assert breadth(manifests.collectors[0], manifests) == expected


def test_the_exports_overrule_the_manifests_on_what_is_automatic(tmp_path):
    manifests = read(tmp_path, f"{EXPORTER}File <<| tag == 'app' |>> File <<| tag == 'source' |>>")
    fleet = TinyFleet(a={})
    fleet.export("a", "File", "a", tag="app")
    found = [breadth(each, manifests, fleet.exports) for each in manifests.collectors]
    assert found == ["", "automatic-tag"]


def test_manifests_alone_need_no_server_and_no_pandas(tmp_path):
    read(tmp_path, "class a { if $x { Host <<| |>> { ip => 1 } } File <| |> }")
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
        }
    ]


def test_with_a_source_it_says_what_each_takes():
    outcome = SiteCase("daemon-leak").run("collectors", "--manifests", "site", "--format", "csv")
    (row,) = csv.DictReader(io.StringIO(outcome.stdout))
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
    write(tmp_path, {"a.pp": "Host <<| tag == 'a' |>>", "b.pp": "\nFile <<| 'open"})
    listed = run("--manifests", tmp_path)
    assert (listed.exit_code, "a.pp:1" in listed.stdout) == (0, True)
    assert "b.pp:2" in listed.stderr
    assert run("--manifests", tmp_path, "--fail-on", "empty").exit_code == 3


def test_it_asks_for_manifests():
    result = run()
    assert (result.exit_code, "--manifests" in result.stderr) == (2, True)
