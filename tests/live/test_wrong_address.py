"""A server is asked for the network facts that show a wrong address."""

import pytest

from tests.checks.test_wrong_address import add_site, on_bridge
from tests.support.catalog import store
from tests.support.files import csv_rows
from tests.support.machine import pdbaudit

pytestmark = pytest.mark.live


def test_a_server_shows_a_bridge_as_its_archive_does(lab, fleet):
    add_site(fleet, {f"a{number}": on_bridge(number) for number in range(8)}, siblings=8)
    lab.reset()
    store(lab, fleet.hosts)
    arguments = "audit", "--check", "wrong-address"

    rows = csv_rows(pdbaudit(*arguments, "--format", "csv", *lab.connection_args).stdout)

    assert len(rows) == 8
    assert rows == fleet.rows(*arguments)
