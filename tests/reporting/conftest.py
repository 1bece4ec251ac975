import pytest

from tests.reporting.helpers import Reports


@pytest.fixture
def reports(tmp_path):
    return Reports(tmp_path)
