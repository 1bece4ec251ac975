"""stale-export: copies from a node that has gone silent."""

import pytest


@pytest.mark.parametrize(("limit", "rows"), [("3d", 0), ("90m", 1), ("1.5 hours", 1), ("1", 0)])
def test_stale_after_takes_a_duration(fleet, limit, rows):
    export = fleet.host("old", minute=0).export("Notify", "old")
    fleet.host("r", minute=120).collect([export])
    assert fleet.alarms("--stale-after", limit) == [("stale-export", "old", "old", "r")] * rows
