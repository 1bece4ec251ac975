"""What `preview` must not take for a change, and what the code that it runs must not get or do."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.lab.programs import wait_until
from tests.live.previewing import Preview, edited, puppet_options, write_files
from tests.support.machine import Machine, pdbaudit

pytestmark = pytest.mark.live

MAIN = "environments/production/manifests/site.pp"
STAGING = "environments/staging/manifests/site.pp"
VARYING = {
    "time": "Timestamp().strftime('%s.%N old')",
    "day": "inline_template('<%= DateTime.now.strftime(\"%s %N\") %> old')",
    "shuffle": "inline_template('<%= (1..20).to_a.shuffle %> old')",
    "rand": "inline_template('<%= rand(10**9) %> <%= Random.new.rand %> old')",
    "sensitive": "{ 'password' => Sensitive('hunter2'), 'user' => 'an old' }",
    "address": "\"on ${getvar('serverip')} old\"",
    "folder": "\"${module_directory('extra')} old\"",
}
NODES = (
    *("varied", "taker", "classified", "keyless", "curious", "noisy", "typed", "ping", "pong"),
    *("commanding", "ordered", "digested", "lucky"),
)
# In neither the alphabet's order nor PostgreSQL's, forwards or backwards.
FACTS = {"disks": {"sdb": 1, "a": 2, "nvme10": 3, "zz": 4}}
GADGET = "Puppet::Type.newtype(:gadget) {{ newparam(:name); newparam(:{}) }}"
# The server's code. It has a classifier and a key, which the deployed copy lacks.
SERVER = {
    "nodes.yaml": json.dumps(
        [{"certname": name, "facts": FACTS} for name in NODES]
        + [{"certname": "trial", "environment": "staging"}]
    ),
    MAIN: """
        case $trusted['certname'] {
          'varied': { include varied }
          'taker': { Notify <<| tag == 'varied' |>> }
          'classified': { include extra }
          'keyless': {
            @@notify { 'key': message => lookup('key', undef, undef, 'decrypted'), tag => 'varied' }
          }
          'commanding': { @@notify { 'ns': message => generate('/bin/date', '+%N') } }
          'ordered': {
            @@notify { "${facts['disks'].keys[0]} by ${server_facts['servername']}":
              message => $facts['disks'].keys.join(','), tag => 'varied',
            }
          }
          'digested': { @@notify { md5($facts['disks'].keys.join): } }
          'lucky': { @@notify { 'id': message => inline_template('<%= SecureRandom.hex %>') } }
          'curious': { puppetdb_query('reports { status = "failed" }') }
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
cat "$(dirname "$0")/$1" || echo 'classes: []'
"""
GLOBAL_HIERA = """
version: 5
defaults: {datadir: "/etc/puppetlabs/code/environments/%{environment}/hieradata"}
hierarchy: [{name: common, path: common.yaml, data_hash: yaml_data}]
"""
WISHES = """
    case $trusted['certname'] {
      'ping': { inline_template('<% TCPSocket.new("127.0.0.1", PORT).close %>') }
      'pong': { fail(inline_template('<%= File.read("FILE") %>')) }
      'noisy': { find_file('FILE') }
      'taker': { inline_template('<%= File.exist?("FILE") %>') }
      'typed': {
        $file = "${settings::environmentpath}/production/written"
        inline_template('<% File.write(@file, "") rescue nil %>')
      }
    }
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
    (deployed / "environments/production/environment.conf").write_text(
        "config_version = /bin/false"
    )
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
    assert "not the server's" in said.json["notices"][0]


def test_an_edit_beside_a_varying_value_is_shown(lab, site, tmp_path):
    edits = (
        ("modules/varied/manifests/init.pp", " old", " new"),
        (MAIN, "keys.join(", "keys.sort.join("),
    )
    proposed = edited(site.deployed, tmp_path / "proposed", *edits)
    nodes = "--node=varied", "--node=ordered", "--node=taker"
    said = Preview(lab, site.deployed, proposed, "--from", site.archive, *nodes)
    assert said.unchecked == {}
    changed = {move[2] for move in said.moves if move[0] == "changes"}
    assert changed == {f"Notify[{title}]" for title in (*VARYING, "sdb by client")}


@pytest.mark.parametrize(
    ("setting", "message"),
    [("strcit=warning", "no setting 'strcit'"), ("strict_variables=no", "true or false")],
)
def test_a_mistyped_setting_is_named(lab, site, tmp_path, setting, message):
    proposed = edited(site.deployed, tmp_path / "proposed", (STAGING, "# staging", ""))
    folders = "--manifests", site.deployed, "--proposed", proposed
    options = *puppet_options(lab), "--setting", setting
    result = pdbaudit("preview", "--from", site.archive, *folders, *options)
    assert (result.exit_code, message in result.stderr) == (3, True)


def test_a_node_that_is_not_reproduced_is_neither_clean_nor_blamed(said):
    assert (said.exit_code, said.stops, said.json["findings"]) == (3, {}, [])
    assert (
        " ".join(sorted(said.unchecked)) == "classified commanding curious digested keyless lucky"
    )
    assert "no two compiles agree on message of Notify[ns]" in said.unchecked["commanding"]
    assert "the order of keys in a hash of facts" in said.unchecked["digested"]
    assert "--enc" in said.unchecked["classified"]
    assert "rows of reports" in said.unchecked["curious"]
    assert "the deployed code fails" in said.unchecked["keyless"]


def test_each_environment_has_its_own_ruby_type(said):
    assert {"typed", "trial"}.isdisjoint([*said.unchecked, *said.stops])
    assert "production, staging" in said.json["change"].replace(" and", ",")


def test_the_settings_and_the_global_hiera_of_the_server_are_taken(
    lab, site, tmp_path, monkeypatch
):
    """The hiera.yaml names the server's own path, where each version must find its data."""
    machine = Machine(tmp_path / "machine", monkeypatch)
    conf = "[server]\nstrict_variables = false\nstrict = warning"
    machine.write("etc/puppetlabs/puppet/puppet.conf", conf)
    machine.write("etc/puppetlabs/puppet/hiera.yaml", GLOBAL_HIERA)
    data = "environments/production/hieradata/common.yaml"
    deployed = write_files(edited(site.deployed, tmp_path / "old"), {data: "key: decrypted"})
    edits = (data, "decrypted", "new"), (MAIN, "# everywhere", "notice($unset)")
    proposed = edited(deployed, tmp_path / "new", *edits)
    nodes = "--node=keyless", "--node=taker"
    said = Preview(lab, deployed, proposed, "--from", site.archive, *nodes)
    assert (said.unchecked, said.stops) == ({}, {})
    assert said.moves == {("changes", "taker", "Notify[key]", "keyless", "message")}


def test_the_sandbox_withholds_files_and_the_network_until_they_are_allowed(lab, site, tmp_path):
    outside = write_files(tmp_path / "outside", {"file": "a private text"})
    with socket.create_server(("127.0.0.1", 0)) as server:
        wishes = WISHES.replace("FILE", f"{outside}/file")
        wishes = wishes.replace("PORT", str(server.getsockname()[1]))
        proposed = edited(site.deployed, tmp_path / "new", (MAIN, "# everywhere", wishes))
        nodes = "ping", "pong", "noisy", "typed", "taker"
        options = "--from", site.archive, "--show-values", *(f"--node={name}" for name in nodes)
        closed = Preview(lab, site.deployed, proposed, *options)
        allowed = "--allow-network", "--allow-read", outside
        opened = Preview(lab, site.deployed, proposed, *options, *allowed)

    assert "a private text" not in str(closed.json)
    assert (closed.exit_code, closed.stops) == (3, {})
    flags = {node: re.findall(r"--allow-\w+", why) for node, why in closed.unchecked.items()}
    assert flags == {
        "ping": ["--allow-network"],
        "pong": ["--allow-read"],
        "noisy": ["--allow-read"],
    }
    assert f"taker went on, though the sandbox hides {outside}/file" in str(closed.json["notices"])
    assert (opened.unchecked, list(opened.stops)) == ({}, ["pong"])
    assert "a private text" in opened.stops["pong"]
    assert not (proposed / "environments/production/written").exists()


def test_a_classifier_is_asked_outside_the_sandbox(lab, site, tmp_path):
    write_files(tmp_path, {"my classifier": CLASSIFIER, "classified": "classes: [extra]"})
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
    options = "--node=noisy", "--no-sandbox"  # so that it can write its record
    said = Preview(lab, site.deployed, proposed, *lab.connection_args, *options)
    assert (said.unchecked, said.stops) == ({}, {})
    assert state() == before
    assert before[2] > 0

    seen = json.loads(record.read_text())
    assert (seen["settings"]["environment"], seen["files"]) == ("production", [])
    for secret in (f":{lab.port}", f":{lab.port + 1}", str(lab.ssl), "a-job-token"):
        assert secret not in record.read_text()
    for name in ("confdir", "ssldir", "hostprivkey", "localcacert"):
        assert seen["settings"][name].startswith(seen["variables"]["HOME"])


@pytest.mark.parametrize(
    ("number", "options"),
    [(signal.SIGINT, []), (signal.SIGKILL, []), (signal.SIGTERM, ["--no-sandbox"])],
)
def test_a_signal_leaves_no_process_and_no_folder(lab, site, tmp_path, number, options):
    """The compile is waiting for a command, which Puppet starts in a session of its own."""
    scratch, seconds = tmp_path / "scratch", f"120.{os.getpid()}{number:d}"
    scratch.mkdir()
    hang = MAIN, "# noise", f"generate('/bin/sleep', '{seconds}')"
    proposed = edited(site.deployed, tmp_path / "new", hang)
    command = [sys.executable, "-m", "pdbaudit", "preview", *puppet_options(lab), "--node=noisy"]
    command += ["--manifests", site.deployed, "--proposed", proposed, "--from", site.archive]
    with subprocess.Popen(
        [*command, *options, "--setting", f"confdir={scratch}"],
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        # A test run in the background would pass on that Ctrl-C is ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: is_running(seconds) or process.poll(), "the compile to hang", 120)
        process.send_signal(number)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    wait_until(lambda: not (is_running(seconds) or is_running(scratch)), "them to end", seconds=10)
    if number != signal.SIGKILL:
        assert (process.returncode, list(scratch.iterdir())) == (128 + number, [])


def is_running(argument):
    for command_line in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if str(argument).encode() in command_line.read_bytes():
                return True
    return False
