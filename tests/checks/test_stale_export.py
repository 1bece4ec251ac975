"""stale-export: copies from a node that has gone silent."""

import pytest


@pytest.mark.parametrize(("limit", "rows"), [("3d", 0), ("90m", 1), ("1.5 hours", 1), ("1", 0)])
def test_stale_after_takes_a_duration(fleet, limit, rows):
    export = fleet.host("old", minute=0).export("Notify", "old")
    fleet.host("r", minute=120).collect([export])
    assert fleet.alarms("--stale-after", limit) == [("stale-export", "old", "old", "r")] * rows


def test_exports_of_several_types_are_not_all_called_fragments(fleet):
    old = fleet.host("old", minute=0)
    fragment = old.export("Concat::Fragment", "old", inside="a", target="/etc/pool")
    fleet.host("r", minute=120).collect([fragment, old.export("Sshkey", "old", inside="b")])
    table = fleet.run("audit", "--check", "stale-export", "--stale-after", "1h").stdout
    assert ["export", "from", "reaches"] in [line.split() for line in table.splitlines()]
