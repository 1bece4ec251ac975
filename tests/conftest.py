import pytest

from tests.support.fleet_builder import FleetBuilder
from tests.support.machine import Machine
from tests.support.reports import Reports


def pytest_addoption(parser):
    parser.addoption(
        "--with-lab-only", action="store_true", help="leave out the tests that use no lab"
    )


def pytest_collection_modifyitems(config, items):
    if config.getoption("--with-lab-only"):
        config.hook.pytest_deselected(items=[i for i in items if "lab" not in i.fixturenames])
        items[:] = [item for item in items if "lab" in item.fixturenames]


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
