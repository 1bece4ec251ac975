"""Every site in tests/sites, from the archive that real Puppet and PuppetDB made of it."""

import json

import pytest

from tests.support.site_case import SITE_NAMES, SiteCase

CASES = [SiteCase(name) for name in SITE_NAMES]


def each_site(has_something_to_compare):
    cases = [case for case in CASES if has_something_to_compare(case)]
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.folder.name)


@each_site(lambda case: case.record)
def test_just_the_expected_nodes_failed_to_compile(case):
    assert case.compile_faults() == []


@each_site(lambda case: case.record)
def test_just_the_nodes_that_failed_are_predicted_to(case):
    report = json.loads(case.run("audit", "--manifests", "site", "--format", "json").stdout)
    predicted = {node for finding in report["findings"] for node in finding["stops_compiling"]}
    assert predicted == {node for node, known in case.record.items() if "error" in known}


@each_site(lambda case: case.record)
def test_flows_are_those_that_the_compiler_saw(case):
    assert case.flow_faults() == []


@each_site(SiteCase.true_flows)
def test_collectors_are_those_that_the_compiler_used(case):
    assert case.collector_faults() == []


@each_site(SiteCase.true_files)
def test_files_are_assembled_as_concat_does(case):
    assert case.file_faults() == []


@pytest.mark.parametrize(
    ("case", "run"),
    [
        pytest.param(case, run, id=f"{case.folder.name}: {' '.join(run['args'])}")
        for case in CASES
        for run in case.runs
        # An archive does not say which nodes are inactive, so the live tests cover these.
        if not case.inactive
    ],
)
def test_findings_are_the_expected_ones(case, run):
    assert case.finding_faults(run) == []
