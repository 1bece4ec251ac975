"""What `preview` must not take for a change, and what the code that it runs must not get or do."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.lab.programs import wait_until
from tests.live.previewing import Preview, edited, puppet_options, write_files
from tests.support.machine import pdbaudit

pytestmark = pytest.mark.live

MAIN = "environments/production/manifests/site.pp"
STAGING = "environments/staging/manifests/site.pp"
VARYING = {
    "time": "Timestamp().strftime('%s.%N')",
    "shuffle": "inline_template('<%= (1..20).to_a.shuffle %>')",
    "rand": "inline_template('<%= rand(10**9) %>')",
    "generate": "generate('/bin/date', '+%N')",
    "sensitive": "{ 'password' => Sensitive('hunter2') }",
    "server": "\"on ${getvar('servername')}\"",
    "folder": "module_directory('extra')",
}
NODES = "varied", "taker", "classified", "keyless", "curious", "noisy", "typed", "ping", "pong"
GADGET = "Puppet::Type.newtype(:gadget) {{ newparam(:name); newparam(:{}) }}"
# The server's code. It has a classifier and a key, which the deployed copy lacks.
SERVER = {
    "nodes.yaml": json.dumps(
        [*({"certname": name} for name in NODES), {"certname": "trial", "environment": "staging"}]
    ),
    MAIN: """
        case $trusted['certname'] {
          'varied': { include varied }
          'taker': { Notify <<| tag == 'varied' |>> }
          'classified': { include extra }
          'keyless': { notify { 'key': message => lookup('key', undef, undef, 'decrypted') } }
          'curious': { puppetdb_query('fact_contents { name = "kernel" }') }
          'typed': { gadget { 'one': size => 1 } }
          'noisy': {
            # noise
          }
          default: {
            # echo
          }
        }
        # everywhere
    """,
    STAGING: "gadget { 'one': colour => 'red' } # staging",
    "environments/production/modules/gadget/lib/puppet/type/gadget.rb": GADGET.format("size"),
    "environments/staging/modules/gadget/lib/puppet/type/gadget.rb": GADGET.format("colour"),
    "modules/extra/manifests/init.pp": "class extra { @@notify { 'extra': } }",
    "modules/varied/manifests/init.pp": "class varied { Notify { tag => 'varied' }\n"
    + "".join(f"@@notify {{ '{name}': message => {code} }}\n" for name, code in VARYING.items())
    + "}",
}
CLASSIFIER = """#!/bin/sh
if [ "$1" = classified ]; then echo 'classes: [extra]'; else echo 'classes: []'; fi
"""
NOISE = """
    inline_template('<% puts "catalog {}"; STDOUT.flush; system("echo error; cat"); STDIN.read %>')
    @@notify { 'news': tag => 'varied' }
"""
ECHO = """
    $heard = puppetdb_query('resources { type = "Notify" and exported = true and tag = "echo" }')
    $loudest = max(0, *$heard.map |$row| { $row['parameters']['message'] })
    @@notify { "echo of ${trusted['certname']}": message => $loudest + 1, tag => 'echo' }
"""
RECORD = """
    inline_template('<%% File.write("%s", JSON.generate(
      arguments: File.read("/proc/self/cmdline"), variables: ENV.to_h,
      settings: Puppet.settings.map { |name, _| [name, Puppet[name].to_s] }.to_h,
      files: Dir.glob("**/*.{conf,pem,key}", base: Dir.home))) %%>')
"""


@pytest.fixture(scope="module")
def site(lab, tmp_path_factory):
    folder = tmp_path_factory.mktemp("traps")
    server = write_files(folder / "server", SERVER)
    lab.reset()
    # In one process, the lab's compiler too would take the first `gadget` for both.
    for nodes in (NODES, ["trial"]):
        assert "error" not in str(lab.compile(server, passes=1, only=nodes))
    lab.export(folder / "fleet.tgz")
    lacking = (MAIN, "include extra", ""), (MAIN, ", undef, undef, 'decrypted'", "")
    deployed = edited(server, folder / "deployed", *lacking)
    return SimpleNamespace(deployed=deployed, archive=folder / "fleet.tgz")


@pytest.fixture(scope="module")
def said(lab, site, tmp_path_factory):
    """The change adds one export. It also breaks the nodes that cannot be reproduced."""
    breaking = "if $trusted['certname'] in [classified, keyless, curious] { fail('broken') }"
    edits = (MAIN, "# noise", NOISE), (MAIN, "# everywhere", breaking), (STAGING, "# staging", "")
    proposed = edited(site.deployed, tmp_path_factory.mktemp("traps") / "proposed", *edits)
    return Preview(lab, site.deployed, proposed, "--from", site.archive, "--jobs=1")


def test_values_that_vary_are_no_changes_and_noise_disturbs_nothing(said):
    assert said.moves == {("gains", "taker", "Notify[news]", "noisy", "")}
    assert "varied" not in said.unchecked
    assert any(notice.startswith("Not compared") for notice in said.json["notices"])


def test_a_mistyped_setting_is_named(lab, site, tmp_path):
    proposed = edited(site.deployed, tmp_path / "proposed", (STAGING, "# staging", ""))
    folders = "--manifests", site.deployed, "--proposed", proposed
    options = *puppet_options(lab), "--setting", "strcit=warning"
    result = pdbaudit("preview", "--from", site.archive, *folders, *options)
    assert (result.exit_code, "no setting 'strcit'" in result.stderr) == (3, True)


def test_a_node_that_is_not_reproduced_is_neither_clean_nor_blamed(said):
    assert (said.exit_code, said.stops, said.json["findings"]) == (3, {}, [])
    assert sorted(said.unchecked) == ["classified", "curious", "keyless"]
    assert "--enc" in said.unchecked["classified"]
    assert "puppetdb_query" in said.unchecked["curious"]
    assert "the deployed code fails" in said.unchecked["keyless"]


def test_each_environment_has_its_own_ruby_type(said):
    assert {"typed", "trial"}.isdisjoint([*said.unchecked, *said.stops])
    assert "production, staging" in said.json["change"].replace(" and", ",")


def test_a_classifier_is_asked(lab, site, tmp_path):
    write_files(tmp_path, {"my classifier": CLASSIFIER})
    retagged = "modules/extra/manifests/init.pp", "'extra':", "'extra': tag => 'varied'"
    proposed = edited(site.deployed, tmp_path / "proposed", retagged)
    options = "--enc", tmp_path / "my classifier", "--node=classified", "--node=taker"
    said = Preview(lab, site.deployed, proposed, "--from", site.archive, *options)
    assert (said.unchecked, said.stops) == ({}, {})
    assert said.moves == {("gains", "taker", "Notify[extra]", "classified", "")}


def test_a_fleet_that_does_not_settle_names_the_exports(lab, site, tmp_path):
    proposed = edited(site.deployed, tmp_path / "proposed", (MAIN, "# echo", ECHO))
    options = "--node=p?ng", "--fail-on=never"
    said = Preview(lab, site.deployed, proposed, "--from", site.archive, *options)
    assert (said.exit_code, said.unchecked) == (3, {})
    moving = said.stderr.partition("keep moving")[2]
    assert "echo of ping" in moving
    assert "echo of pong" in moving


def test_puppetdb_is_not_written_and_the_code_learns_nothing_of_it(
    lab, site, tmp_path, monkeypatch
):
    def state():
        lab.settle()
        hashes = lab.query("catalogs[certname, hash, producer_timestamp] { order by certname }")
        facts = lab.query("factsets[certname, hash, timestamp] { order by certname }")
        return hashes, facts, lab.commands_received()

    lab.load(site.archive)
    monkeypatch.setenv("PDBAUDIT_URLS", lab.tls_url)
    monkeypatch.setenv("CI_JOB_TOKEN", "a-job-token")
    record, before = tmp_path / "record.json", state()
    proposed = edited(site.deployed, tmp_path / "new", (MAIN, "# noise", NOISE + RECORD % record))
    said = Preview(lab, site.deployed, proposed, *lab.connection_args, "--node=noisy")
    assert (said.unchecked, said.stops) == ({}, {})
    assert state() == before
    assert before[2] > 0

    seen = json.loads(record.read_text())
    assert (seen["settings"]["environment"], seen["files"]) == ("production", [])
    for secret in (f":{lab.port}", f":{lab.port + 1}", str(lab.ssl), "a-job-token"):
        assert secret not in record.read_text()
    for name in ("confdir", "ssldir", "hostprivkey", "localcacert"):
        assert seen["settings"][name].startswith(seen["variables"]["HOME"])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_process_and_no_folder(lab, site, tmp_path, number):
    """The compile is waiting for a command, which Puppet starts in a session of its own."""
    ids, scratch = tmp_path / "ids", tmp_path / "scratch"
    scratch.mkdir()
    script = f"#!/bin/sh\necho $$ $PPID > {ids}.new\nmv {ids}.new {ids}\nexec sleep 120\n"
    write_files(tmp_path, {"hang": script})
    proposed = edited(
        site.deployed, tmp_path / "new", (MAIN, "# noise", f"generate('{tmp_path}/hang')")
    )
    command = [sys.executable, "-m", "pdbaudit", "preview", *puppet_options(lab), "--node=noisy"]
    command += ["--manifests", site.deployed, "--proposed", proposed, "--from", site.archive]
    with subprocess.Popen(
        command,
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        # A test run in the background would pass on that Ctrl-C is ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: ids.exists() or process.poll(), "the compile to hang", seconds=120)
        process.send_signal(number)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 128 + number
    wait_until(lambda: not any(map(is_running, ids.read_text().split())), "them to end", seconds=10)
    assert list(scratch.iterdir()) == []


def is_running(process_id):
    try:
        return bool(Path(f"/proc/{process_id}/cmdline").read_bytes())
    except (FileNotFoundError, ProcessLookupError):
        return False
