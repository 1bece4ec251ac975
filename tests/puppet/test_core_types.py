"""The values that core types refuse."""

from pdbaudit.puppet.core_types import find_refused_value
from pdbaudit.puppet.resources import Resource
from tests.support.core_values import core_resources


def test_each_example_is_judged_as_puppet_does():
    for type_, title, parameters, is_refused in core_resources():
        found = find_refused_value(Resource(type_, title, parameters))
        assert bool(found) == is_refused, (type_, title, parameters)
