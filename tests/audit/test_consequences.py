"""A cause hides what follows from it, but only while it is open."""

ALLOW = '[[allow]]\ncheck = "duplicate-export"\nreason = "known"\n'


def stopped_long_ago(fleet):
    first = fleet.host("a", minute=10_000).export("Notify", "leader", tag="t", message="a")
    fleet.host("b", minute=10_000).export("Notify", "leader", tag="t", message="b")
    fleet.host("r", minute=0).collect([first])


def test_an_accepted_finding_hides_no_other(fleet):
    stopped_long_ago(fleet)
    assert fleet.alarms(policy=ALLOW) == [("stale-receiver", "", "", "r")]


def test_one_that_is_partly_accepted_still_explains(fleet):
    stopped_long_ago(fleet)
    assert fleet.alarms(policy=ALLOW + 'exporter = "a"') == [
        ("duplicate-export", "leader", "b", "")
    ]
