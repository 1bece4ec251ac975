import json
from dataclasses import replace

import pytest

from pdbaudit.audit.running import audit_fleet
from pdbaudit.checks import LEAK_CHECKS
from pdbaudit.model.policy import Policy, Rule
from tests.manifests.helpers import read
from tests.support.site_case import SiteCase
from tests.tiny_fleet import TinyFleet

CODE = ("--manifests", "site")
FRAGMENT = "Concat::Fragment"
LOCAL = Policy(local=("source",))
STAGING = {"environment": "staging"}


def findings(site, check, *args):
    outcome = SiteCase(site).run("leaks", "--check", check, *args, "--format", "json")
    return json.loads(outcome.stdout)["findings"]


def only_finding(source, policy=None, manifests=None):
    (finding,) = audit_fleet(source.load(manifests), checks=LEAK_CHECKS, policy=policy).findings
    return finding


def added(remedy):
    return [edit["add"] for edit in remedy["edits"] if edit["action"] == "narrow"]


def numbers(remedy):
    return {name: number for name, number in remedy["effect"].items() if number}


@pytest.mark.parametrize("args", [(), CODE, ("--node", "only-a")])
def test_a_host_local_export_loses_its_marks(args):
    (finding,) = findings("daemon-leak", "host-local", *args)
    (edit,) = finding["remedy"]["edits"]
    assert (edit["action"], edit["file"][-9:], edit["line"]) == ("remove-@@", "conf/b.pp", 5)
    assert numbers(finding["remedy"]) == {"flows_ended": 9, "flows_kept": 12, "own_kept": 3}
    assert "Do not just narrow the collector" in finding["fix"]


def test_a_mixed_fragment_is_split_and_never_dropped():
    (finding,) = findings("daemon-template", "host-local", *CODE)
    assert (finding["remedy"]["kind"], finding["remedy"]["edits"]) == ("split", [])
    assert finding["fix"].startswith("Split the text")


def test_the_rings_ask_for_the_tag_that_they_have():
    (finding,) = findings("clusters", "ignored-tag", *CODE)
    (edit,) = finding["remedy"]["edits"]
    assert edit["new"] == "Concat::Fragment <<| target == $peers and tag == $cluster |>>"
    assert numbers(finding["remedy"]) == {"flows_ended": 8, "flows_kept": 4, "own_kept": 4}


def test_without_manifests_it_says_that_the_collector_is_unknown():
    (finding,) = findings("clusters", "ignored-tag")
    assert added(finding["remedy"]) == ["tag == $cluster"]
    assert finding["remedy"]["edits"][0]["file"] is None
    assert "--manifests" in finding["fix"]


def test_a_new_tag_is_deployed_before_the_collector_asks_for_it():
    (finding,) = findings("demo", "cross-environment", *CODE)
    tagging, narrowing = finding["remedy"]["edits"]
    assert (tagging["step"], tagging["new"]) == (1, '[$pool, "env_${environment}"]')
    assert (narrowing["step"], narrowing["add"]) == (3, 'tag == "env_${environment}"')
    assert f"pdbaudit query '{finding['remedy']['wait_for']}'" in finding["fix"]


def test_an_addressee_in_the_title_and_a_role():
    policy = "--policy", "policy.toml"
    (addressed,) = findings("backups", "misaddressed", *CODE, *policy)
    (confined,) = findings("backups", "wrong-role", *CODE, *policy)
    assert added(addressed["remedy"]) == ["""title == "allow backup of ${trusted['certname']}\""""]
    assert confined["remedy"]["edits"][0]["new"] == "File <<| tag != 'job' |>>"


def test_a_collector_that_would_take_over_the_leak_is_narrowed_too():
    by_code = {f["collected_by"]: f for f in findings("two-collectors", "cross-environment", *CODE)}
    assert [edit["line"] for edit in by_code["left_half"]["remedy"]["edits"][1:]] == [2, 7]


def pool(**given):
    source = TinyFleet(a={}, b=STAGING, c=STAGING, lb={})
    for node in "abc":
        value = source.nodes[source.code[node]].environment
        parameters = {name: text.format(value) for name, text in given.items()}
        source.export(node, "Host", node, to=["lb"], **parameters)
    return source


@pytest.mark.parametrize(
    ("given", "query"),
    [
        ({"tag": "pool_{}"}, 'tag == "pool_${environment}"'),
        ({"comment": "{}"}, "comment == $environment"),
    ],
)
def test_what_the_exports_have_comes_before_a_new_tag(given, query):
    remedy = only_finding(pool(**given)).remedy
    assert (remedy["kind"], added(remedy)) == ("narrow", [query])


def test_a_new_tag_does_not_begin_like_an_old_one():
    assert added(only_finding(pool(tag="env_any")).remedy) == ['tag == "for_env_${environment}"']


def test_an_or_is_bracketed(tmp_path):
    manifests = read(tmp_path, "class sink { Host <<| tag == 'p' or tag == 'q' |>> }")
    remedy = only_finding(pool(tag="p", comment="{}"), manifests=manifests).remedy
    assert (
        remedy["edits"][0]["new"]
        == "Host <<| (tag == 'p' or tag == 'q') and comment == $environment |>>"
    )


def test_another_family_in_the_same_collector_is_spared():
    source = pool()
    source.export("a", "Host", "other", to=["lb"], inside="other", line=2)
    remedy = only_finding(source).remedy
    assert added(remedy) == ["""(tag != 'source' or tag == "env_${environment}")"""]
    assert numbers(remedy) == {"flows_ended": 2, "flows_kept": 2}


def test_an_accepted_flow_is_kept_so_no_fix_is_found():
    finding = only_finding(pool(), Policy(allow=(Rule("[[allow]] 1", exporter=("b",)),)))
    assert (finding.remedy["kind"], finding.remedy["proven"]) == ("none", False)
    assert "Not proven: no collector" in finding.fix


def test_a_fact_that_a_node_lacks_is_not_asked_for():
    source = TinyFleet(a={"dc": "x"}, b={"dc": "y"}, c={}, lb={"dc": "x"})
    for node in "abc":
        source.export(node, "Host", node, to=["lb"])
    assert only_finding(source, Policy(boundaries=("dc",))).remedy["kind"] == "none"


def fragments(with_concat):
    source = TinyFleet(a={}, b={})
    source.export("a", FRAGMENT, "of a", to=["b"], target="/f", content="x")
    for node in with_concat:
        source.declare(node, "Concat_file", "/f")
    return source


def test_made_local_the_exporter_may_gain_its_own():
    finding = only_finding(fragments("ab"), LOCAL)
    assert numbers(finding.remedy) == {"flows_ended": 1, "own_gained": 1}
    assert "now only exports it" in finding.fix


def test_the_marks_stay_if_the_exporter_has_no_such_concat():
    finding = only_finding(fragments("b"), LOCAL)
    assert finding.remedy["kind"] == "narrow"
    assert "without its concat on a" in finding.fix


def test_the_marks_stay_if_the_exporter_may_lack_a_dependency():
    source = fragments("ab")
    source.exports[0].parameters["require"] = "Package[daemon]"
    assert "on a, where what it depends on may be missing" in only_finding(source, LOCAL).fix


def test_the_marks_stay_if_an_accepted_flow_needs_them():
    source = TinyFleet(a={}, b={}, c={})
    source.export("a", "File", "/f", to=["a", "b", "c"])
    finding = only_finding(source, replace(LOCAL, allow=(Rule("[[allow]] 1", receiver=("c",)),)))
    assert finding.remedy["kind"] == "none"
    assert "also end 1 of its flows" in finding.fix
