"""The growth benchmark's fleets hold what they say. Nothing here is timed."""

from dataclasses import replace

import pytest

from benchmarks.growth import COMMANDS, FailedRun, Trial
from benchmarks.growth_axes import AXES
from tests.support.machine import pdbaudit


def in_process(*args):
    result = pdbaudit(*args)
    return result.exit_code, result.stdout, result.stderr


def failures(axis, folder):
    trial, found = Trial(axis, 12, folder, in_process), {}
    for command in COMMANDS:
        try:
            getattr(trial, command)()
        except FailedRun as failure:
            found[command] = str(failure)
    return found


@pytest.mark.parametrize("name", AXES)
def test_each_axis_gives_what_it_planted(tmp_path, name):
    assert failures(AXES[name], tmp_path) == {}


@pytest.mark.parametrize(
    ("wrong", "commands"),
    [
        ({"findings": 2}, {"audit", "report"}),
        ({"findings": 0}, {"audit", "report"}),
        ({"rows": 5}, {"audit", "report"}),
        ({"flows": 5}, {"audit", "collectors", "report"}),
        ({"lost": 5}, {"simulate"}),
    ],
    ids=str,
)
def test_a_wrong_answer_fails_the_run(tmp_path, wrong, commands):
    def build(fleet, size):
        return replace(AXES["content"].build(fleet, size), **wrong)

    assert failures(replace(AXES["content"], build=build), tmp_path).keys() == commands


def test_a_report_that_is_tried_again_starts_with_no_state(tmp_path):
    exit_codes = []

    def run(*args):
        outcome = in_process(*args)
        exit_codes.append(outcome[0])
        return outcome

    trial = Trial(AXES["findings"], 2, tmp_path, run)
    trial.report()
    trial.report()
    assert exit_codes == [1, 0, 1, 0]
