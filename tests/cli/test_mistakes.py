"""Ordinary mistakes on the command line lose nothing and reveal nothing."""

import base64
import re
import shutil
from pathlib import Path

import pytest
import responses

from pdbaudit.common.escaping import for_message
from tests.support.machine import pdbaudit
from tests.support.site_case import SITES

NOWHERE = "http://127.0.0.1:1"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("link", [None, Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize(
    "args",
    [
        ["flows", "--from", "input", "-o"],
        ["leaks", "--demo", "--policy", "input", "-o"],
        ["query", "input", "-u", NOWHERE, "-o"],
        ["exports", "-u", NOWHERE, "--key", "input", "-o"],
        ["snapshot", "--from", "input"],
    ],
)
def test_an_input_is_never_written_over(args, link):
    Path("input").write_text("# mine")
    if link:
        link(Path("alias"), "input")
    result = pdbaudit(*args, "alias" if link else "./input")
    assert (result.exit_code, Path("input").read_text()) == (2, "# mine")
    assert "would replace" in result.stderr


def test_a_file_that_a_variable_names_is_an_input_too(monkeypatch):
    settings = f'{{"puppetdb": {{"server_urls": "{NOWHERE}"}}}}'
    Path("mine.conf").write_text(settings)
    monkeypatch.setenv("PDBAUDIT_CONFIG", "mine.conf")
    with responses.RequestsMock():  # It is refused before any request.
        result = pdbaudit("query", "nodes {}", "-o", "mine.conf")
    assert (result.exit_code, Path("mine.conf").read_text()) == (2, settings)


@pytest.mark.parametrize("name", ["site.pp", "Puppetfile", "hiera.yaml", "environment.conf"])
def test_the_code_is_never_written_over(name):
    shutil.copytree(SITES / "control-repo/site", "site")
    path = min(Path("site").rglob(name))
    before, source = path.read_bytes(), SITES / "control-repo/puppetdb.tgz"
    result = pdbaudit("audit", "--from", source, "--manifests", "site", "-o", path)
    assert (result.exit_code, path.read_bytes()) == (2, before)
    assert not list(Path("site").rglob("*.tmp"))


@pytest.mark.parametrize("by_link", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        "Puppetfile",
        "data/nodes/gone.yaml",
        "hieradata/common.json",
        "modules/app/templates/motd",
        "modules/app/files/hosts.csv",
        "modules/app/examples/init.pp",
    ],
)
def test_code_and_data_that_were_not_opened_are_spared_too(fleet, name, by_link):
    fleet.sharing(["a\n", "b\n"])
    fleet.main_manifest("")
    path = fleet.code() / "environments/production" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("# mine")
    Path("alias").symlink_to(path)
    result = fleet.run("flows", "-o", "alias" if by_link else path)
    assert (result.exit_code, path.read_text()) == (2, "# mine")


@pytest.mark.parametrize("name", ["flows.csv", "flows.json", "flows", "../flows.yaml"])
def test_an_earlier_result_among_the_manifests_is_replaced(fleet, name):
    fleet.sharing(["a\n", "b\n"])
    fleet.main_manifest("")
    (path := fleet.code() / name).write_text("old")
    assert pdbaudit("flows", *fleet.write(), "-o", path).exit_code == 0
    assert path.read_text() != "old"


@pytest.mark.parametrize("path", ["loop", "loop/out"])
@pytest.mark.parametrize("args", [["flows", "-o"], ["snapshot"], ["report", "--dir"]])
def test_a_link_loop_is_named(args, path):
    Path("loop").symlink_to("loop")
    result = pdbaudit(*args, path, "--demo")
    assert result.exit_code == 3
    assert f"Cannot write {path}: Too many levels of symbolic links" in result.stderr


def test_a_link_loop_is_not_called_missing():
    Path("loop").symlink_to("loop")
    assert "levels of symbolic links" in pdbaudit("collectors", "--manifests", "loop").stderr
    assert "does not exist" in pdbaudit("collectors", "--manifests", "none").stderr


@pytest.mark.parametrize(
    ("args", "repeated"),
    [
        (["flows", "--from", "a", "--from=b"], ["--from"]),
        (["flows", "--demo", "-o", "a", "--output", "b"], ["--output"]),
        (["policy", "init", "--from", "a", "--from", "b"], ["--from"]),
        (["flows", "--demo", "--demo", "--tag", "shop", "--tag", "daemon.conf"], []),
        (["flows", "--from", "a", "--tag", "--from"], []),
    ],
)
def test_an_option_with_one_value_is_not_silently_overridden(args, repeated):
    assert re.findall(r"(\S+) is given 2 times", pdbaudit(*args).stderr) == repeated


@pytest.mark.parametrize(
    "url",
    [
        "https://me:hunter2@localhost:8081/pdb",
        "http://me@example.com:x/hunter2@y@localhost",
        "http://:hunter2@[::1]",
        "me:hunter2@localhost:8081",
        "https://me:hunter2 and hunter2@localhost",
        "me:hunter2 hunter2@localhost:8081",
    ],
)
@pytest.mark.parametrize(
    "line",
    [
        "{}",
        "leaks {}",
        "leaks {} --format nagios",
        "leaks --from {}",
        "leaks --demo --format={}",
        "leaks --demo --policy {}",
        "leaks --demo --manifests {}",
        "leaks --demo --check {}",
        "flows --demo --node {}",
        "explain {}",
        f"status -u {NOWHERE} --timeout 0.001 --cacert {{}}",
    ],
)
def test_a_url_in_the_wrong_place_does_not_show_its_password(line, url):
    result = pdbaudit(*(word.format(url) for word in line.split()))
    assert result.exit_code in (2, 3)
    assert "hunter2" not in result.output


@pytest.mark.parametrize(
    "text",
    [
        "https://localhost:8081 refused me@example.com",
        "https://localhost: no access for me@example.com",
        "site.pp:4 has root@localhost:22",
        "C:/app/a.pp:x has @@file",
    ],
)
def test_a_sentence_is_not_taken_for_a_password(text):
    assert for_message(text) == text


def test_a_password_that_the_server_repeats_is_not_shown():
    header = base64.b64encode("me:hunter2é/".encode()).decode()
    with responses.RequestsMock() as server:
        said = f"hunter2é/ is wrong, in Basic {header} and hunter2%C3%A9%2F"
        server.post(f"{NOWHERE}/pdb/query/v4", status=401, json={"msg": said})
        url = NOWHERE.replace("//", "//me:hunter2%C3%A9%2F@")
        result = pdbaudit("query", "nodes {}", "-u", url, "--debug")
    assert "******** is wrong, in Basic ******** and ********" in result.stderr


@pytest.mark.parametrize(
    "args", [["leaks"], ["leaks", "--from"], ["flows", "--demo", "--node"], ["leaks", "--format"]]
)
def test_a_name_cannot_start_a_line_of_its_own(args):
    said = pdbaudit(*args, "a\nforged\x1b[2J").stderr
    assert "a\\nforged\\x1b[2J" in said


def test_a_stored_name_cannot_start_a_line_of_its_own(fleet):
    name = "a\nforged"
    key = fleet.host(name, minute=-10_000).export("Sshkey", name)
    fleet.host("b").collect([key])
    said = pdbaudit("audit", *fleet.write()).stdout
    assert "stale-export" in said
    assert said.count("forged") == said.count("a\\nforged")


def test_the_format_of_a_query_may_be_in_capitals():
    with responses.RequestsMock() as server:
        server.post(f"{NOWHERE}/pdb/query/v4", json=[{"a": 1}])
        assert pdbaudit("query", "nodes {}", "-u", NOWHERE, "--format", "CSV").stdout == "a\n1\n"


def test_a_proposed_collector_stays_on_one_line(fleet):
    hosts = [fleet.host(name) for name in ("a", "b")]
    exports = [host.export("Sshkey", f"my\nkey\x1b {host.name}") for host in hosts]
    for host in hosts:
        host.collect(exports, target="/etc/keys")
    fleet.manifest("sender", 'class sender { @@sshkey { "my\\nkey\\u001b ${name}": } }')
    fleet.manifest("taker", "class taker { Sshkey <<| |>> { target => '/etc/keys' } }")
    said = fleet.run("leaks", "--local", "sender").stdout
    assert r"""Sshkey <<| title == "my\nkey\u{1b} ${trusted['certname']}" |>>""" in said
