"""This module chooses the cases that CI runs. `make test-full` runs the others too."""

import pytest

# Between them they have concats, defines, queries, two environments and failing compiles.
SITES_IN_CI = ("daemon-leak", "broken-exports", "repeating-query", "retired-node", "wrapped-leak")


def with_some_in_ci(cases, in_ci):
    """Return the cases as parameters for pytest, all marked `thorough` but those `in_ci`."""
    assert all(case in cases for case in in_ci)
    parameters = []
    for case in cases:
        marks = [] if case in in_ci else [pytest.mark.thorough]
        parameters.append(pytest.param(case, marks=marks))
    return parameters
