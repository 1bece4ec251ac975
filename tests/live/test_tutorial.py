"""The whole tutorial, with the step that compiles. It needs Debian's Puppet, and no lab."""

import pytest

from tests.support.transcript import follow, tutorial

pytestmark = pytest.mark.live


def test_the_tutorial_prints_what_it_quotes(tmp_path):
    follow(tutorial(tmp_path), tmp_path)
