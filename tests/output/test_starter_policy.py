"""The file that `policy init` writes."""

import json
import re
import tomllib

import pytest

from tests.support.machine import pdbaudit
from tests.support.site_case import SITES


@pytest.mark.parametrize("site", ["healthy", "clusters", "provenance"])
def test_a_starting_policy_changes_nothing_until_it_is_edited(tmp_path, site):
    path, source = tmp_path / "policy.toml", ("--from", SITES / site / "puppetdb.tgz")
    assert pdbaudit("policy", "init", path, *source).exit_code == 0
    assert tomllib.loads(path.read_text()) == {}

    path.write_text(re.sub(r"(?m)^# ", "", path.read_text()))
    checks = "wrong-role", "wrong-source", "cross-boundary"
    result = pdbaudit("audit", "--policy", path, "--format", "json", *source)
    assert [f for f in json.loads(result.stdout)["findings"] if f["check"] in checks] == []
    assert tomllib.loads(path.read_text())["restrict"]


def test_a_starting_policy_proposes_the_fact_that_bounds_the_flows(fleet):
    for cluster in "ab":
        facts = ({"cluster": cluster, "rack": n, "kernel": cluster} for n in range(3))
        hosts = [fleet.host(f"{cluster}{each['rack']}", facts=each) for each in facts]
        exports = [host.export("Notify", host.name) for host in hosts]
        for host in hosts:
            host.collect(exports)
    text = fleet.run("policy", "init", "-").stdout
    assert '# boundaries = ["cluster"]' in text
    assert "rack" not in text
    assert "kernel" not in text


def test_a_starting_policy_never_replaces_a_file(tmp_path):
    (path := tmp_path / "policy.toml").write_text("mine")
    assert pdbaudit("policy", "init", path, "--demo").exit_code == 2
    assert path.read_text() == "mine"


def rules_of(fleet):
    """Return the proposed rules, which must hold in the fleet."""
    text = re.sub(r"(?m)^# ", "", fleet.run("policy", "init", "-").stdout)
    assert fleet.alarms("--check", "wrong-role", "--check", "wrong-source", policy=text) == []
    return tomllib.loads(text)["restrict"]


def test_a_file_for_each_host_takes_one_rule_unless_its_pattern_would_catch_another(fleet):
    server = fleet.host("server")
    for name in "abcd":
        host = fleet.host(name, "staging" if name == "d" else "production")
        key = host.export("Concat::Fragment", name, "keys", target=f"/etc/keys/{name}.pub")
        server.collect([key], inside="keyring")
    rule = {"type": "Concat::Fragment", "from_class": "keys", "to_class": "keyring"}
    assert rules_of(fleet) == [rule | {"target": "/etc/keys/*.pub"}]

    server.collect([host.export("Concat::Fragment", "ca", "ca", target="/etc/keys/ca.pub")], "pki")
    assert len(rules_of(fleet)) == 5


def test_exports_of_one_type_that_go_different_ways_keep_their_own_receivers(fleet):
    sender = fleet.host("sender")
    for name, role in ("jobs", "backup"), ("dumps", "backup"), ("checks", "monitor"):
        fleet.host(name).collect([sender.export("File", name, name)], inside=role)
    assert rules_of(fleet) == [
        {"type": "File", "from_class": ["checks", "dumps", "jobs"]},
        {"type": "File", "exported_by": "checks", "to_class": "monitor"},
        {"type": "File", "exported_by": ["dumps", "jobs"], "to_class": "backup"},
    ]
