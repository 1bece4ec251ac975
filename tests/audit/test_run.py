"""An audit refuses mistyped names, and reports a cause without its consequences."""

import pytest

from tests.support.machine import pdbaudit

ALLOW = '[[allow]]\ncheck = "duplicate-export"\nreason = "known"\n'


def stopped_long_ago(fleet):
    """Add a receiver that has not compiled since two hosts began to export the same title."""
    first = fleet.host("a", minute=10_000).export("Notify", "leader", tag="t", message="a")
    fleet.host("b", minute=10_000).export("Notify", "leader", tag="t", message="b")
    fleet.host("r", minute=0).collect([first])


def test_an_accepted_finding_hides_no_other(fleet):
    stopped_long_ago(fleet)
    assert fleet.alarms(policy=ALLOW) == [("stale-receiver", "", "", "r")]


def test_a_finding_that_is_partly_accepted_still_explains(fleet):
    stopped_long_ago(fleet)
    assert fleet.alarms(policy=ALLOW + 'exporter = "a"') == [
        ("duplicate-export", "leader", "b", "")
    ]


@pytest.mark.parametrize(
    ("args", "suggestion"),
    [
        (["--tag", "deamon.conf"], "daemon.conf"),
        (["--tag", "daemon.conf", "--tag", "shoop"], "shop"),
        (["--type", "sshkeys"], "Sshkey"),
        (["--target", "/etc/daemon/conf"], "/etc/daemon/config"),
        (["--node", "only_a"], "only-a"),
        (["--environment", "stagin"], "staging"),
        (["--boundary", "hostgruop"], "hostgroup"),
        (["--boundary", "os.familly"], "os.family"),
        (["--local", "daemon::cnof::b"], "daemon::conf::b"),
    ],
)
def test_a_typo_exits_3_with_the_nearest_name(args, suggestion):
    result = pdbaudit("leaks", "--demo", *args)
    assert (result.exit_code, result.stdout) == (3, "")
    assert f"Did you mean '{suggestion}'?" in result.stderr
