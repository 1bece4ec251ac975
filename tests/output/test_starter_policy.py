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
