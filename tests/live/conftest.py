import pytest

from tests.lab import running_lab


@pytest.fixture(scope="session")
def lab():
    """One lab for the whole run. It holds what the last test left: begin with reset() or load()."""
    with running_lab() as lab:
        yield lab
