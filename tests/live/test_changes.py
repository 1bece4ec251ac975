"""What `diff`, `report` and `simulate` must ask of a server, since an audit does not read it."""

import pytest

from tests.changes.test_losses import pool_in_define
from tests.changes.test_retire import SUBSCRIBES, hub_with_computed_reference
from tests.support.catalog import store
from tests.support.fleet_builder import FleetBuilder
from tests.support.machine import pdbaudit

pytestmark = pytest.mark.live


@pytest.mark.parametrize(
    ("afterwards", "is_loss"), [({"collects": False}, True), ({"listens": []}, False)]
)
def test_the_class_around_a_collecting_define_is_read(lab, tmp_path, afterwards, is_loss):
    old, new = FleetBuilder(tmp_path), FleetBuilder(tmp_path)
    pool_in_define(old)
    pool_in_define(new, **afterwards)
    for fleet in (old, new):
        lab.reset()
        store(lab, fleet.hosts)
        report = pdbaudit("report", "--dir", tmp_path / "reports", "--urls", lab.url)
    assert ("Collapsed" in report.stdout) == is_loss
    assert ("left with nothing" in pdbaudit("diff", old.archive(), "-u", lab.url).stdout) == is_loss


def test_the_relationships_of_a_lost_copy_are_read(lab, fleet):
    hub_with_computed_reference(fleet, SUBSCRIBES, "/a subscription-of sync")
    lab.reset()
    store(lab, fleet.hosts)
    retire = "simulate", "--urls", lab.url, "--manifests", fleet.code(), "--retire"
    assert "hub would stop: Exec[sync] names File[/a]" in pdbaudit(*retire, "a").stdout
    assert pdbaudit(*retire, "b").exit_code == 0
