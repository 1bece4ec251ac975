"""`collectors --fail-on --policy`."""

import pytest

from tests.support.machine import pdbaudit


@pytest.mark.parametrize(
    ("rule", "exit_code"),
    [
        ('check = "broad-collector"\ntype = "Sshkey"', 0),
        ('id = "{id}"', 0),
        ('check = "broad-collector"\ntype = "Host"', 1),
        ('check = "cross-environment"\ntype = "Sshkey"', 1),
        ('type = "Sshkey"\ntitle = "other"', 1),
        ('type = "Sshkey"\nreceiver = "a"', 1),
        ('type = "Sshkey"\nuntil = 2020-01-01', 1),
    ],
)
def test_a_rule_accepts_what_it_does_in_an_audit(fleet, rule, exit_code):
    fleet.host("a").collect([fleet.host("b").export("Sshkey", "b")])
    fleet.manifest("taker", "class taker { Sshkey <<| |>> }")
    audit = "audit", "--check", "broad-collector"
    (finding,) = fleet.json(*audit)["findings"]
    policy = f'[[allow]]\nreason = "vendor code"\n{rule.format(id=finding["id"])}\n'
    assert len(fleet.json(*audit, policy=policy)["findings"]) == exit_code
    args = "collectors", "--fail-on", "broad"
    assert fleet.run(*args, policy=policy).exit_code == exit_code
    alone = pdbaudit(*args, "--manifests", fleet.code(), "--policy", fleet.folder / "policy.toml")
    assert alone.exit_code == exit_code
    assert (finding["id"] in alone.stderr) == bool(exit_code)
