"""The whole tutorial, with the step that compiles. It needs Debian's Puppet, and no lab."""

import pytest

from tests.support.transcript import follow_tutorial

pytestmark = pytest.mark.live


def test_the_tutorial_and_the_readme_quote_what_is_printed(tmp_path):
    follow_tutorial(tmp_path, has_puppet=True)
