"""Puppet's own errors quote values, and `preview` must not pass a secret on."""

import json

import pytest

from tests.live.previewing import edited, puppet_options, write_files
from tests.support.machine import pdbaudit

pytestmark = pytest.mark.live

MAIN = "environments/production/manifests/site.pp"
FAULTS = {
    "typed": "class { 'app::strict': }",
    "typo": "$word = lookup('plain')  inline_template('<%= @word.stirp %>')",
    "quoting": "fail(\"cannot log in with ${lookup('accounts')['app']['password']}\")",
    "unwrapping": "fail(\"cannot log in with ${lookup('wrapped').unwrap}\")",
    "harmless": "fail(\"no such mode as ${lookup('mode')}\")",
}
SITE = {
    "nodes.yaml": json.dumps([{"certname": name} for name in FAULTS]),
    MAIN: "class app::strict (Pattern[/\\A\\w+\\z/] $db_password) {}\n# faults\n",
    "environments/production/hiera.yaml": "version: 5",
    "environments/production/data/common.yaml": """
        lookup_options: {wrapped: {convert_to: Sensitive}}
        app::strict::db_password: first-invented-1
        plain: second-invented-2
        accounts: {app: {password: third-invented-3}}
        wrapped: fourth-invented-4
        mode: sideways
    """,
}


def test_no_error_quotes_a_secret_unless_values_are_asked_for(lab, tmp_path):
    deployed = write_files(tmp_path / "deployed", SITE)
    lab.reset()
    lab.compile(deployed, passes=1)
    lab.export(tmp_path / "fleet.tgz")
    faults = "\n".join(f"node '{name}' {{ {code} }}" for name, code in FAULTS.items())
    proposed = edited(deployed, tmp_path / "proposed", (MAIN, "# faults", faults))
    folders = "--manifests", deployed, "--proposed", proposed
    preview = "preview", "--from", tmp_path / "fleet.tgz", *folders, *puppet_options(lab)

    result = pdbaudit(*preview, "--format=json")
    reasons = {row["node"]: row["reason"] for row in json.loads(result.stdout)["rows"]}
    assert reasons.keys() == FAULTS.keys()
    assert "invented" not in result.output
    assert "no such mode as sideways" in reasons["harmless"]
    shown = pdbaudit(*preview, "--format=json", "--show-values").stdout
    assert all(f"{word}-invented" in shown for word in ("first", "third", "fourth"))
