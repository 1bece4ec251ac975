import pytest

from tests.support.fleet_builder import FleetBuilder
from tests.support.machine import Machine
from tests.support.reports import Reports


@pytest.fixture(autouse=True)
def _no_real_settings(tmp_path_factory, monkeypatch):
    """No test may find the PuppetDB that this machine is set up for."""
    Machine(tmp_path_factory.mktemp("machine"), monkeypatch)


@pytest.fixture
def fleet(tmp_path):
    return FleetBuilder(tmp_path)


@pytest.fixture
def reports(tmp_path):
    return Reports(tmp_path)
