import pytest
import responses

from pdbaudit.sources.puppetdb.connection import client
from tests.support.machine import Machine


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "RETRY_PAUSES", (0, 0))
    return Machine(tmp_path, monkeypatch)


@pytest.fixture
def mock():
    with responses.RequestsMock() as mock:
        yield mock
