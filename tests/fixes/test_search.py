"""Which fix the search finds for each kind of leak."""

import json

import pytest

from tests.support.site_case import SiteCase

APART = "--boundary", "environment"
CODE = ("--manifests", "site")
FRAGMENT = "Concat::Fragment"
LOCAL = 'local = ["source"]\n'


def findings(site, check, *args):
    outcome = SiteCase(site).run("leaks", "--check", check, *args, "--format", "json")
    return json.loads(outcome.stdout)["findings"]


def only_finding(fleet, policy=None):
    (finding,) = fleet.json("leaks", policy=policy)["findings"]
    return finding


def additions(remedy):
    """Return what a fix adds to each collector's query."""
    return [edit["add"] for edit in remedy["edits"] if edit["action"] == "narrow"]


def effect_of(remedy):
    """Return the numbers of a fix's effect that are not zero."""
    return {name: number for name, number in remedy["effect"].items() if number}


@pytest.mark.parametrize("args", [(), CODE, ("--node", "only-a")])
def test_a_host_local_export_loses_its_at_signs(args):
    (finding,) = findings("daemon-leak", "host-local", *args)
    (edit,) = finding["remedy"]["edits"]
    assert (edit["action"], edit["file"][-9:], edit["line"]) == ("remove-@@", "conf/b.pp", 5)
    assert effect_of(finding["remedy"]) == {"flows_ended": 9, "flows_kept": 12, "own_kept": 3}
    assert finding["fix"].startswith("Remove @@ at daemon/manifests/conf/b.pp:5. ")


def test_a_mixed_fragment_is_split_and_never_dropped():
    (finding,) = findings("daemon-template", "host-local", *CODE)
    assert (finding["remedy"]["kind"], finding["remedy"]["edits"]) == ("split", [])
    assert finding["fix"].startswith("Split the text")


def test_the_rings_ask_for_the_tag_that_they_have():
    (finding,) = findings("clusters", "ignored-tag", *CODE)
    (edit,) = finding["remedy"]["edits"]
    assert edit["new"] == "Concat::Fragment <<| target == $peers and tag == $cluster |>>"
    assert effect_of(finding["remedy"]) == {"flows_ended": 8, "flows_kept": 4, "own_kept": 4}


def test_without_manifests_it_says_that_the_collector_is_unknown():
    (finding,) = findings("clusters", "ignored-tag")
    assert additions(finding["remedy"]) == ["tag == $cluster"]
    assert finding["remedy"]["edits"][0]["file"] is None
    assert "--manifests" in finding["fix"]


def test_a_new_tag_is_deployed_before_the_collector_asks_for_it():
    (finding,) = findings("demo", "cross-environment", *CODE)
    tagging, narrowing = finding["remedy"]["edits"]
    assert (tagging["step"], tagging["new"]) == (1, '[$pool, "env_${::environment}"]')
    assert (narrowing["step"], narrowing["add"]) == (3, 'tag == "env_${::environment}"')
    assert "deploy that alone" in finding["fix"] and "Once every exporter has run" in finding["fix"]
    assert '!(tag ~ "^env_")' in finding["remedy"]["wait_for"]


def test_manifests_that_lack_the_collector_are_not_asked_for_again():
    (finding,) = findings("clusters", "cross-environment", *CODE)
    assert finding["fix"].endswith("Not proven: --manifests lacks the collector's code.")


def test_five_declarations_get_one_fix_that_is_proven_as_a_whole():
    (finding,) = findings("five-keys", "cross-environment", *CODE, *APART)
    lines = [place["location"]["line"] for place in finding["places"]]
    *tagging, narrowing = finding["remedy"]["edits"]
    assert lines == [edit["line"] for edit in tagging] == [5, 9, 13, 17, 21]
    assert narrowing["new"] == 'Sshkey <<| tag == "env_${::environment}" |>>'
    assert effect_of(finding["remedy"]) == {"flows_ended": 40, "flows_kept": 20, "own_kept": 20}


def test_an_addressee_in_the_title_and_a_role():
    policy = "--policy", "policy.toml"
    (addressed,) = findings("backups", "misaddressed", *CODE, *policy)
    (confined,) = findings("backups", "wrong-role", *CODE, *policy)
    assert additions(addressed["remedy"]) == [
        """title == "allow backup of ${trusted['certname']}\""""
    ]
    assert confined["remedy"]["edits"][0]["new"] == "File <<| tag != 'job' |>>"


def test_a_collector_that_would_take_over_the_leak_is_narrowed_too():
    found = findings("two-collectors", "cross-environment", *CODE, *APART)
    by_code = {f["collected_by"]: f for f in found}
    assert [edit["line"] for edit in by_code["left_half"]["remedy"]["edits"][1:]] == [2, 7]


def pool(fleet, **templates):
    """Add a balancer and three members, two in staging. In a template, `{}` is the environment."""
    exports = []
    for name, environment in ("a", "production"), ("b", "staging"), ("c", "staging"):
        parameters = {key: text.format(environment) for key, text in templates.items()}
        exports.append(fleet.host(name, environment).export("Host", name, "source", **parameters))
    fleet.host("lb").collect(exports, inside="sink")
    return fleet


@pytest.mark.parametrize(
    ("templates", "query"),
    [
        ({"tag": "pool_{}"}, 'tag == "pool_${::environment}"'),
        ({"comment": "{}"}, "comment == $::environment"),
    ],
)
def test_what_the_exports_have_comes_before_a_new_tag(fleet, templates, query):
    remedy = only_finding(pool(fleet, **templates))["remedy"]
    assert (remedy["kind"], additions(remedy)) == ("narrow", [query])


def test_a_new_tag_does_not_begin_like_an_old_one(fleet):
    remedy = only_finding(pool(fleet, tag="env_any"))["remedy"]
    assert additions(remedy) == ['tag == "for_env_${::environment}"']


def test_an_or_is_bracketed(fleet):
    fleet.manifest("sink", "class sink { Host <<| tag == 'p' or tag == 'q' |>> }")
    remedy = only_finding(pool(fleet, tag="p", comment="{}"))["remedy"]
    assert (
        remedy["edits"][0]["new"]
        == "Host <<| (tag == 'p' or tag == 'q') and comment == $::environment |>>"
    )


def test_another_family_in_the_same_collector_is_spared(fleet):
    member, *_, balancer = pool(fleet).hosts
    balancer.collect([member.export("Host", "other", inside="other", line=2)], inside="sink")
    remedy = only_finding(fleet)["remedy"]
    assert additions(remedy) == ["""(tag != 'source' or tag == "env_${::environment}")"""]
    assert effect_of(remedy) == {"flows_ended": 2, "flows_kept": 2}


def test_an_accepted_flow_is_kept_so_no_fix_is_found(fleet):
    finding = only_finding(pool(fleet), '[[allow]]\nexporter = "b"\nreason = "canary"')
    assert (finding["remedy"]["kind"], finding["remedy"]["proven"]) == ("none", False)
    assert "--manifests" in finding["remedy"]["not_proven_because"]


def test_a_fact_that_a_node_lacks_is_not_asked_for(fleet):
    facts = {"a": {"dc": "x"}, "b": {"dc": "y"}, "c": {}}
    exports = [fleet.host(name, facts=facts[name]).export("Host", name) for name in facts]
    fleet.host("lb", facts={"dc": "x"}).collect(exports)
    assert only_finding(fleet, 'boundaries = ["dc"]')["remedy"]["kind"] == "none"


def one_fragment(fleet, with_concat, **more):
    """Add a fragment of a that only b collects. `with_concat` names the hosts with its concat."""
    export = fleet.host("a").export(FRAGMENT, "of a", "source", target="/f", content="x", **more)
    fleet.host("b").collect([export])
    for host in fleet.hosts:
        if host.name in with_concat:
            host.concat("/f")
    return fleet


def test_made_local_the_exporter_may_gain_its_own(fleet):
    finding = only_finding(one_fragment(fleet, "ab"), LOCAL)
    assert effect_of(finding["remedy"]) == {"flows_ended": 1, "own_gained": 1}


def test_the_at_signs_stay_if_the_exporter_has_no_such_concat(fleet):
    finding = only_finding(one_fragment(fleet, "b"), LOCAL)
    assert finding["remedy"]["kind"] == "narrow"


def test_the_at_signs_stay_if_the_exporter_may_lack_a_dependency(fleet):
    finding = only_finding(one_fragment(fleet, "ab", require="Package[daemon]"), LOCAL)
    assert finding["remedy"]["kind"] == "narrow"


def test_the_at_signs_stay_if_an_accepted_flow_needs_them(fleet):
    hosts = [fleet.host(name) for name in "abc"]
    export = hosts[0].export("File", "/f", inside="source")
    for host in hosts:
        host.collect([export])
    finding = only_finding(fleet, f'{LOCAL}[[allow]]\nreceiver = "c"\nreason = "it needs it"')
    assert finding["remedy"]["kind"] == "none"
    assert "also end 1 of its flows" in finding["fix"]
