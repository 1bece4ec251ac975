import pytest

from tests.support.machine import Machine
from tests.support.made_up import MadeUpFleet


@pytest.fixture(autouse=True)
def _no_real_settings(tmp_path_factory, monkeypatch):
    """No test may find the PuppetDB that this machine is set up for."""
    Machine(tmp_path_factory.mktemp("machine"), monkeypatch)


@pytest.fixture
def fleet(tmp_path):
    return MadeUpFleet(tmp_path)
