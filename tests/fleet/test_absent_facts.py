"""A fact that PuppetDB holds for no node may be on its blocklist, or may be a mistake."""

import pytest

TAKER = "class taker { Host <<| tag == \"zone_${facts['%s']}\" |>> }"


def zone(fleet, facts, collected):
    exports = [fleet.host(name, facts=facts).export("Host", name, tag="zone_red") for name in "ab"]
    receiver = fleet.host("c")
    receiver.collect(exports if collected else [])
    return receiver


def test_a_blocked_fact_does_not_make_the_manifests_wrong(fleet):
    zone(fleet, {}, collected=True)
    fleet.manifest("taker", TAKER % "zone")
    assert "cannot be the ones" not in " ".join(fleet.run("audit").stdout.split())
    assert {row["collector_at"][-9:] for row in fleet.rows("flows")} == {"init.pp:1"}
    assert fleet.alarms() == []


@pytest.mark.parametrize("fact", ["zone", "zoen"])
def test_a_collector_that_lacks_its_fact_is_still_found_empty(fleet, fact):
    zone(fleet, {"zone": "red"}, collected=False)
    fleet.manifest("taker", TAKER % fact)
    assert ("empty-collector", "", "", "c") in fleet.alarms()
