import os

import pytest
import responses

from tests.lab import running_lab
from tests.sources.puppetdb.replay import URL, Recorder, stored


@pytest.fixture(scope="session")
def recorder(tmp_path_factory):
    if not os.environ.get("RECORD_PUPPETDB"):
        yield None
        return
    with running_lab() as lab:
        recorder = Recorder(lab, tmp_path_factory.mktemp("exports"))
        yield recorder
        recorder.save()


@pytest.fixture
def replay(recorder, tmp_path_factory):
    """`replay(name)` makes the recording of that site answer, for the rest of the test."""
    mock = responses.RequestsMock(assert_all_requests_are_fired=False)

    def start(name):
        if recorder:
            recording = recorder.recording(name)
        else:
            recording = stored(name, tmp_path_factory.mktemp("export"))
        mock.add_callback("POST", f"{URL}/pdb/query/v4", recording.respond)
        mock.start()
        return recording

    yield start
    mock.stop()
