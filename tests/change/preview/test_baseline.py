import copy
import json
import zlib

import pytest

from pdbaudit.change.preview.baseline import Baseline
from pdbaudit.sources.compiler.worker import Compiled


@pytest.fixture
def web(fleet):
    host = fleet.host("web")
    host.export("Notify", "hello", message="stored", loglevel="info")
    return host


def compiled(host, edit=None, **values):
    """The host's stored catalog, after `edit`, with other values in its export."""
    host = copy.deepcopy(host)
    host.find("Notify", "hello")["parameters"].update(values)
    if edit:
        edit(host)
    made = {"resources": host.resources, "edges": host.edges}
    return Compiled(packed=zlib.compress(json.dumps(made).encode()))


def baseline_of(fleet, first):
    whole = fleet.whole()
    return Baseline(whole, next(node for node in whole.nodes if node.name == "web"), first)


def test_the_same_catalog_needs_one_compile(fleet, web):
    baseline = baseline_of(fleet, compiled(web))
    assert (baseline.objection, baseline.needs_another_compile(0)) == ("", False)


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (lambda host: host.include("extra"), "the classes extra"),
        (lambda host: host.export("Notify", "more"), "the exports Notify[more]"),
        (lambda host: host.remove("Notify", "hello"), "the exports Notify[hello]"),
        (
            lambda host: host.find("Notify", "hello")["tags"].append("x"),
            "the exports Notify[hello]",
        ),
    ],
)
def test_another_catalog_is_no_baseline(fleet, web, edit, named):
    assert named in baseline_of(fleet, compiled(web, edit)).objection


def test_a_value_that_is_steadily_wrong_is_named_and_not_shown(fleet, web):
    baseline = baseline_of(fleet, compiled(web, message="other"))
    baseline.learn_from(compiled(web, message="other"))
    assert baseline.objection == "its stored catalog has another value for message of Notify[hello]"


def test_a_value_that_varies_stays_as_stored_while_the_others_change(fleet, web):
    baseline = baseline_of(fleet, compiled(web, message="one"))
    baseline.learn_from(compiled(web, message="two"))
    assert baseline.objection == ""
    catalog = baseline.steadied(compiled(web, message="three", loglevel="err"))
    assert catalog.resources[-1].parameters == {"message": "stored", "loglevel": "err"}


@pytest.mark.parametrize(("minute", "is_reproduced"), [(-5, False), (5, True)])
def test_a_copy_may_be_missing_only_if_its_export_is_newer(fleet, web, minute, is_reproduced):
    export = fleet.host("db", minute=minute).export("Notify", "db")
    baseline = baseline_of(fleet, compiled(web, lambda host: host.collect([export], "sender")))
    assert (not baseline.objection) == is_reproduced
