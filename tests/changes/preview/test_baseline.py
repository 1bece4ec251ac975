"""Whether a compile reproduces a stored catalog, tested with a stand-in for Puppet."""

import copy
import json
import zlib

import pytest

from pdbaudit.changes.preview.baseline import apply_edit, find_baselines, find_stored_secrets
from pdbaudit.sources.compiler.worker import Compiled, Job


@pytest.fixture
def web(fleet):
    host = fleet.host("web")
    host.include("local")
    host.export("Notify", "hello", message="stored", loglevel="info")
    return host


def compiled(host, edit=None, may_vary=False, **values):
    """The host's stored catalog, after `edit`, with other values in its export."""
    host = copy.deepcopy(host)
    host.find("Notify", "hello")["parameters"].update(values)
    if edit:
        edit(host)
    made = {"resources": host.resources, "edges": host.edges}
    return Compiled(packed=zlib.compress(json.dumps(made).encode()), may_vary=may_vary)


class StandInCompilers:
    def __init__(self, compile_job):
        self.compile_job, self.jobs = compile_job, []

    def run(self, jobs):
        self.jobs += jobs
        return list(map(self.compile_job, jobs))


def baseline_of(fleet, first, compilers=None):
    """By default every further compile gives the same as the first."""
    whole = fleet.whole()
    node = next(node for node in whole.nodes if node.name == "web")
    compilers = compilers or StandInCompilers(lambda job: first)
    return find_baselines(whole, compilers, {Job(None, node, None): first})[node]


def test_the_same_catalog_needs_one_compile(fleet, web):
    compilers = StandInCompilers(None)
    assert (baseline_of(fleet, compiled(web), compilers).why_not_reproduced, compilers.jobs) == (
        "",
        [],
    )


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (lambda host: host.include("extra"), "the classes Class[Extra] (only compiled here)"),
        (lambda host: host.export("Notify", "more"), "the exports Notify[more]"),
        (lambda host: host.remove("Notify", "hello"), "the exports Notify[hello] (only stored)"),
        (lambda host: host.declare("File", "/a"), "the resources File[/a]"),
        (
            lambda host: host.find("Notify", "hello")["tags"].append("x"),
            "other tags on the exports Notify[hello]",
        ),
    ],
)
def test_another_catalog_is_no_baseline(fleet, web, edit, named):
    assert named in baseline_of(fleet, compiled(web, edit)).why_not_reproduced


def test_another_value_costs_no_compile_and_only_its_edit_counts(fleet, web):
    compilers = StandInCompilers(None)
    baseline = baseline_of(fleet, compiled(web, message="dummy"), compilers)
    assert (baseline.why_not_reproduced, compilers.jobs) == ("", [])
    for made, shown in (("dummy", "stored"), ("a dummy", "a stored"), ("other", "other")):
        catalog = baseline.with_stored_values(compiled(web, message=made))
        assert catalog.resources[-1].parameters["message"] == shown


@pytest.mark.parametrize(
    ("stored", "here", "is_reproduced"),
    [
        ("login --password=********", "login --password=dummy", True),
        ("login --password=invented-1", "login --password=dummy", True),
        ("user ann", f"user ENC_{'0' * 28}", True),
        ("login --password=********", "logout --password=dummy", False),
        (f"user masked{'a' * 20}", "user dummy", True),
        ("/etc/puppet/routes.yaml", "/unknown/confdir/routes.yaml", True),
        ("user ann", "user bob", False),
    ],
)
def test_a_title_may_differ_only_in_what_this_machine_cannot_know(
    fleet, web, stored, here, is_reproduced
):
    def retitle(host):
        host.find("Exec", stored)["title"] = here

    web.export("Exec", stored)
    baseline = baseline_of(fleet, compiled(web, retitle))
    assert (not baseline.why_not_reproduced) == is_reproduced
    if is_reproduced:
        assert baseline.with_stored_values(baseline.compiled).resources[-1].title == stored


def test_what_is_stored_in_the_place_of_a_stand_in_is_a_secret(fleet, web):
    web.find("Notify", "hello")["parameters"]["message"] = "at 12:00 say open se-same!, twice"
    baseline = baseline_of(fleet, compiled(web, message=f"at 13:00 say ENC_{'0' * 28}, twice"))
    secrets = find_stored_secrets(baseline.stand_ins())
    assert [secret.value for secret in secrets] == ["open se-same!"]


@pytest.mark.parametrize(
    ("deployed", "proposed", "stored", "merged"),
    [
        ("# 12:05\nweight 1", "# 12:05\nweight 2", "# 12:03\nweight 1", "# 12:03\nweight 2"),
        ("[1, 2] v1", "new [1, 2] v2", "[2, 1] v1", "new [2, 1] v2"),
        ("# 12:05\nport 80", "port 80", "# 12:03\nport 80", "port 80"),
        ("at 5", "at 6", "at 3", "at 6"),
        (
            {"at": 5, "port": 80},
            {"at": 5, "port": 81},
            {"at": 3, "port": 80},
            {"at": 3, "port": 81},
        ),
        ([5, 80], [5, 81], [3, 80], [3, 81]),
        (["dummy"], ["dummy", "b"], ["real"], ["real", "b"]),
        ("key=dummy;port=1", "key=dummy;port=2", "key=********;port=1", "key=********;port=2"),
        ("at 5", None, "at 3", None),
    ],
)
def test_an_edit_leaves_the_stored_time_beside_it_alone(deployed, proposed, stored, merged):
    assert apply_edit(deployed, proposed, stored) == merged


def test_a_value_that_cannot_be_repeated_stays_as_stored_while_the_others_change(fleet, web):
    compilers = StandInCompilers(lambda job: compiled(web, message="two"))
    baseline = baseline_of(fleet, compiled(web, may_vary=True, message="one"), compilers)
    assert (baseline.why_not_reproduced, baseline.unsteady) == (
        "",
        {(("Notify", "hello"), "message")},
    )
    catalog = baseline.with_stored_values(compiled(web, message="three", loglevel="err"))
    assert catalog.resources[-1].parameters == {"message": "stored", "loglevel": "err"}


@pytest.mark.parametrize(
    ("stored", "text_of", "is_reproduced"),
    [
        ("eth1\nlo\neth10", "\n".join, True),
        ("10.0.0.1 ::1 10.0.0.10", lambda hash_: " ".join(hash_.values()), True),
        ("1", lambda hash_: str(list(hash_).index("lo")), False),
    ],
)
def test_the_order_of_a_hash_of_facts_is_recovered_or_named(
    fleet, web, stored, text_of, is_reproduced
):
    def compile_job(job):
        addresses = {"lo": "::1", "eth1": "10.0.0.1", "eth10": "10.0.0.10"}
        title = text_of(job.key_order.applied_to(addresses))
        return compiled(web, lambda host: host.find("Exec", stored).update(title=title))

    web.export("Exec", stored)
    first = compile_job(Job(None, None, None))
    reason = baseline_of(fleet, first, StandInCompilers(compile_job)).why_not_reproduced
    assert (reason == "") if is_reproduced else ("the order of keys" in reason)


@pytest.mark.parametrize(("minute", "is_reproduced"), [(-5, False), (5, True)])
def test_a_copy_may_be_missing_only_if_its_export_is_newer(fleet, web, minute, is_reproduced):
    export = fleet.host("db", minute=minute).export("Notify", "db")
    baseline = baseline_of(fleet, compiled(web, lambda host: host.collect([export], "sender")))
    assert (not baseline.why_not_reproduced) == is_reproduced
