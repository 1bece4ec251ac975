"""What `report` says from one run to the next."""

import shutil
from dataclasses import replace

import pytest

from tests.support.catalog import FRAGMENT
from tests.support.reports import SILENT, Keys, headline
from tests.support.site_case import SITES

LEAK, FIXED = (SITES / name / "puppetdb.tgz" for name in ("daemon-leak", "daemon-correct"))
STAGED = Keys(staging=(0,))
SPLIT = Keys(dc={0: "west"})
ALLOW = '[[allow]]\ncheck = "cross-environment"\nreason = "keys are fleet-wide"\n'
RESTRICT = '[[restrict]]\ntype = "Ssh_authorized_key"\nto_facts = { dc = "east" }\n'


def test_a_finding_is_said_when_it_begins_grows_and_ends(reports):
    assert headline(reports.run(Keys())) == SILENT
    assert headline(reports.run(STAGED)) == (1, "1 new")
    assert reports.run(STAGED).output == ""
    grown = reports.run(Keys(5, staging=(0,)))
    assert headline(grown) == (1, "1 grown")
    assert "on 1 more node: n4.example.com" in grown.stdout
    assert headline(reports.run(Keys(5))) == (0, "1 resolved")
    assert headline(reports.run(Keys(5))) == SILENT
    assert headline(reports.run(STAGED)) == (1, "1 new")


def test_a_node_that_comes_and_goes_is_growth_once(reports):
    fleets = [Keys(n, staging=(0,)) for n in (5, 4, 5)]
    assert [headline(reports.run(each)) for each in fleets] == [(1, "1 new"), SILENT, SILENT]


@pytest.mark.parametrize(("fail_on", "exit_code"), [("warning", 1), ("error", 0), ("never", 0)])
def test_fail_on_sets_the_exit_code_but_not_what_is_said(reports, fail_on, exit_code):
    assert headline(reports.run(STAGED, "--fail-on", fail_on)) == (exit_code, "1 new")


def test_the_digest_lists_what_is_open_since_it_was_first_seen(reports):
    reports.folder.mkdir()
    shutil.copy(
        SITES.parent / "released/ae09e6b/daemon-leak.state.json", reports.folder / "state.json"
    )
    digest = reports.run(LEAK, "--all")
    assert headline(digest) == (0, "1 still open")
    assert "first seen    2026-01-01 00:00 UTC" in digest.stdout
    assert headline(reports.run(FIXED)) == (0, "1 resolved")
    assert headline(reports.run(FIXED, "--all")) == (0, "nothing is open")


@pytest.mark.parametrize(
    ("fleet", "first", "then"),
    [
        (STAGED, [], ["--skip", "cross-environment"]),
        (Keys(staging=(0,), collecting=1), ["--node", "n1"], ["--node", "n2"]),
        (SPLIT, ["--boundary", "dc"], []),
        (SPLIT, ["--boundary", "dc"], ["--boundary", "kernel"]),
        (Keys(), ["--local", "keys"], []),
        (SPLIT, [RESTRICT], []),
        (SPLIT, [RESTRICT], [RESTRICT.replace('"east"', '"*"')]),
    ],
)
def test_what_a_run_did_not_look_for_is_neither_resolved_nor_new_again(reports, fleet, first, then):
    def run(args, *more):
        written = (reports.policy(arg) if "[[" in arg else [arg] for arg in args)
        return headline(reports.run(fleet, *(word for words in written for word in words), *more))

    assert run(first) == (1, "1 new")
    first_seen = reports.state()["findings"][0]["first_seen"]
    assert "resolved" not in run(then)[1]
    assert run(first) == SILENT
    assert [each["first_seen"] for each in reports.state()["findings"]] == [first_seen]


def test_only_a_selection_as_wide_as_the_last_can_resolve(reports):
    reports.run(STAGED, "--type", "Ssh_authorized_key")
    assert headline(reports.run(Keys(), "--node", "n1")) == SILENT
    digest = reports.run(Keys(), "--node", "n1", "--all")
    assert headline(digest) == (0, "1 not rechecked")
    assert "the selection has changed" in digest.stdout
    assert headline(reports.run(Keys())) == (0, "1 resolved")


@pytest.mark.parametrize(
    "blinded", [{"no_facts": (0,)}, {"no_catalog": (0,)}, {"dc": {0: None}}], ids=str
)
def test_a_blind_spot_is_said_once_and_resolves_nothing(reports, blinded):
    reports.run(SPLIT, "--boundary", "dc")
    blind = reports.run(replace(SPLIT, **blinded), "--boundary", "dc")
    assert headline(blind) in [(0, "1 thing not checked"), (0, "2 things not checked")]
    assert "Not checked" in blind.stdout
    assert reports.run(replace(SPLIT, **blinded), "--boundary", "dc").output == ""
    assert headline(reports.run(SPLIT, "--boundary", "dc")) == SILENT


def test_a_blind_spot_that_never_hid_a_finding_does_not_keep_it_open(reports):
    reports.run(Keys(staging=(0,), no_facts=(1,)))
    assert headline(reports.run(Keys(no_facts=(1,)))) == (0, "1 resolved")


def test_nodes_that_stay_missing_for_a_week_are_retired(reports):
    others = Keys(prefix="other")
    reports.run(STAGED)
    # The week starts when they are first missed, however long ago they were last seen.
    for days in (30, 6):
        reports.let_pass(days)
        assert headline(reports.run(others)) == SILENT
    reports.let_pass(1)
    assert headline(reports.run(others)) == (0, "1 resolved")
    assert reports.state()["findings"] == []


def test_nodes_that_came_back_have_their_whole_week_again(reports):
    reports.run(STAGED)
    reports.run(Keys(prefix="other"))
    reports.run(STAGED, "--skip", "cross-environment")
    reports.let_pass(8)
    assert headline(reports.run(Keys(prefix="other"))) == SILENT


def test_nodes_that_the_source_has_lost_are_not_fixed(reports):
    reports.run(STAGED)
    assert headline(reports.run(Keys(prefix="other"))) == SILENT
    assert headline(reports.run(STAGED)) == SILENT


@pytest.mark.parametrize("policy", [ALLOW, 'same_environment = [["production", "staging"]]'])
def test_what_the_policy_comes_to_allow_is_accepted_and_returns_as_new(reports, policy):
    reports.run(STAGED)
    assert headline(reports.run(STAGED, *reports.policy(policy))) == (0, "1 accepted by the policy")
    assert headline(reports.run(STAGED, *reports.policy(policy))) == SILENT
    assert headline(reports.run(STAGED)) == (1, "1 new")


def test_a_notice_is_said_once(reports):
    policy = reports.policy(ALLOW)
    assert "matches nothing" in reports.run(Keys(), *policy).stdout
    assert reports.run(Keys(), *policy).output == ""


def test_info_is_said_only_on_request(reports):
    args = SITES / "two-collectors" / "puppetdb.tgz", "--manifests", SITES / "two-collectors/site"
    args += "--check", "broad-collector,cross-environment"
    assert "broad-collector" not in reports.run(*args).stdout
    assert "broad-collector" in reports.run(*args, "--all", "--info").stdout
    assert "resolved" not in headline(reports.run(args[0], "--skip", "host-local", "--info"))[1]


def test_a_longer_stale_after_resolves_nothing(reports):
    args = SITES / "silent-failures" / "puppetdb.tgz", "--check", "stale-export,stale-receiver"
    assert reports.run(*args).exit_code == 1
    assert headline(reports.run(*args, "--stale-after", "9000d")) == SILENT
    assert headline(reports.run(*args)) == SILENT


@pytest.mark.parametrize("change", [{"collecting": 0}, {"exporting": False}], ids=str)
def test_a_collapse_is_said_once_and_so_is_the_recovery(reports, change):
    reports.run(Keys())
    fallen = reports.run(Keys(**change))
    # Where no node exports anything, it says that queries were not looked at.
    collapsed = "1 collapsed" + ", 1 thing not checked" * ("exporting" in change)
    assert headline(fallen) == (1, collapsed)
    assert "the collector in Class[Keys] gets no Ssh_authorized_key from keys" in said(fallen)
    assert headline(reports.run(Keys(**change))) == SILENT
    assert headline(reports.run(Keys(**change), "--all")) == (0, collapsed)
    assert headline(reports.run(Keys())) == (0, "1 recovered")


def test_a_collapse_is_a_warning(reports):
    reports.run(Keys())
    assert headline(reports.run(Keys(collecting=0), "--fail-on", "error")) == (0, "1 collapsed")


def test_a_collapse_is_said_again_when_another_node_is_left_with_nothing(reports):
    said = [headline(reports.run(Keys(collecting=left))) for left in (4, 3, 3, 2)]
    assert said == [SILENT, (1, "1 collapsed"), SILENT, (1, "1 collapsed")]


def test_a_pool_that_drains_collapses_with_its_last_member(reports, fleet):
    def run(members, *args):
        fleet.hosts.clear()
        hosts = [fleet.host(name) for name in "abc"]
        exports = [host.export("Host", host.name) for host in hosts[:members]]
        fleet.host("lb").collect(exports)
        fleet.host("other").collect([hosts[0].export("Notify", "stays")])
        return headline(reports.run(fleet.archive(), *args))

    assert [run(3), run(2), run(1, "--fail-on", "loss")] == [SILENT, SILENT, (1, "1 loss")]
    assert [run(0), run(0, "--fail-on", "loss")] == [(1, "1 collapsed"), SILENT]


def test_a_node_without_a_catalog_is_judged_when_it_has_one_again(reports):
    reports.run(Keys())
    assert "collapsed" not in headline(reports.run(Keys(no_catalog=(3,))))[1]
    assert headline(reports.run(Keys(collecting=3))) == (1, "1 collapsed")


def test_a_lost_key_hides_no_collapse(reports):
    reports.run(Keys())
    (reports.folder / ".pdbaudit-key").unlink()
    assert headline(reports.run(Keys(), "--fail-on", "loss")) == SILENT
    (reports.folder / ".pdbaudit-key").unlink()
    assert headline(reports.run(Keys(collecting=0))) == (1, "1 collapsed")


def test_an_accepted_leak_that_is_fixed_is_resolved_and_no_collapse(reports):
    policy = reports.policy('[[allow]]\nid = "ac4e3f4e525c"\nreason = "next sprint"\n')
    assert headline(reports.run(LEAK, *policy)) == SILENT
    skipped = reports.run(LEAK, *policy, "--skip", "host-local", "--all")
    assert headline(skipped) == (0, "1 not rechecked")
    fixed = reports.run(FIXED, *policy, "--fail-on", "loss")
    assert headline(fixed) == (0, "1 resolved")
    assert headline(reports.run(FIXED, "--all")) == (0, "nothing is open")


def test_a_leak_is_still_one_when_its_check_no_longer_sees_it(reports):
    reports.run(LEAK)
    reports.run(LEAK, "--skip", "host-local")
    assert headline(reports.run(FIXED)) == (0, "1 resolved")


def test_a_renamed_class_or_a_narrower_selection_is_no_collapse(reports):
    reports.run(Keys(12))
    assert headline(reports.run(Keys(12), "--node", "n1")) == SILENT
    assert headline(reports.run(Keys(12, module="ssh"))) == SILENT


def test_a_leak_whose_exports_were_removed_is_resolved_and_no_collapse(reports):
    said = [headline(reports.run(each)) for each in (LEAK, FIXED, FIXED)]
    assert said == [(1, "1 new"), (0, "1 resolved"), SILENT]


def test_losing_the_intended_flows_with_the_leak_is_a_collapse(reports):
    reports.run(STAGED)
    assert headline(reports.run(Keys(collecting=0))) == (1, "1 collapsed, 1 resolved")


def said(result):
    return " ".join(result.stdout.split())


def send_fragments(fleet, parameters, inside="sender", path="/f"):
    """The hosts a and b each send the third host a fragment. `{}` stands for the sender."""
    *senders, receiver = fleet.hosts[:3]
    receiver.concat(path)
    for host in senders:
        values = {key: text.format(host.name) for key, text in parameters.items()}
        export = host.export(FRAGMENT, f"{inside} {host.name}", inside, target=path, **values)
        receiver.collect([export])


def three_hosts(fleet, first_in="production"):
    fleet.hosts.clear()
    fleet.host("a", first_in)
    fleet.host("b")
    fleet.host("receiver")
    return fleet


def test_a_change_of_severity_is_a_change(reports, fleet):
    send_fragments(three_hosts(fleet), {"content": "[B]\nloc = {}\n"})
    reports.run(fleet.archive(), "--info")
    risen = reports.run(fleet.archive(), "--info", "--local", "sender", "--fail-on", "error")
    assert headline(risen) == (1, "1 grown")
    assert "from info" in said(risen)
    assert headline(reports.run(fleet.archive(), "--info")) == (0, "1 eased")


def test_a_source_without_edges_resolves_nothing(reports):
    reports.run(STAGED)
    digest = reports.run(Keys(edges=False), "--all")
    assert "1 not rechecked" in headline(digest)[1]
    assert "it was found with catalog edges, which this run lacked" in said(digest)


def hide_all_facts(fleet):
    send_fragments(fleet, {"content": "{}\n"})
    # Such an archive is refused outright unless something is found in it.
    fleet.hosts[-1].collect([fleet.host("tester", "testing").export("User", "another leak")])
    for host in fleet.hosts:
        host.facts = None


def hide_its_text(fleet):
    send_fragments(fleet, {"source": "/srv/{}"})


def hide_another_familys_text(fleet):
    send_fragments(fleet, {"content": "{}\n"})
    send_fragments(fleet, {"source": "/srv/{}"}, inside="other", path="/other")


def hide_another_node(fleet):
    send_fragments(fleet, {"content": "{}\n"})
    fleet.host("elsewhere").facts = None


@pytest.mark.parametrize(
    ("check", "hide", "is_resolved"),
    [
        ("cross-environment", hide_all_facts, False),
        ("host-local", hide_its_text, False),
        ("cross-environment", hide_its_text, True),
        ("host-local", hide_another_familys_text, True),
        ("cross-environment", hide_another_node, True),
    ],
)
def test_only_a_blind_spot_that_bears_on_a_finding_keeps_it_open(
    reports, fleet, check, hide, is_resolved
):
    if check == "host-local":
        send_fragments(three_hosts(fleet), {"content": "[B]\nloc = {}\n"})
    else:
        send_fragments(three_hosts(fleet, first_in="staging"), {"content": "{}\n"})
    assert check in reports.run(fleet.archive(), "--info").stdout
    hide(three_hosts(fleet))
    _, changes = headline(reports.run(fleet.archive(), "--info", "--all"))
    assert "not checked" in changes
    assert ("1 resolved" in changes, "1 not rechecked" in changes) == (is_resolved, not is_resolved)


@pytest.mark.parametrize(
    ("change", "digest"),
    [({"exporting": False}, "1 thing not checked"), ({"collecting": 0}, "1 collapsed")],
)
def test_a_family_that_was_retired_is_forgotten_but_an_uncollected_one_is_not(
    reports, change, digest
):
    reports.run(Keys())
    reports.run(Keys(**change))
    reports.let_pass(days=600)
    assert headline(reports.run(Keys(**change), "--all")) == (0, digest)


def test_a_blind_spot_keeps_its_name_when_its_count_changes(reports, fleet):
    first, second, receiver = three_hosts(fleet).hosts

    def add_untraceable_copies(numbers):
        for number in numbers:
            second.export("Notify", f"leader {number}")
            receiver.collect([first.export("Notify", f"leader {number}")])

    receiver.compiled = first.compiled = second.compiled
    add_untraceable_copies([0])
    assert "they hold 1 copy" in said(reports.run(fleet.archive()))
    add_untraceable_copies(range(1, 1_200))
    assert reports.run(fleet.archive()).output == ""
    assert b"they hold 1,200 copies" in reports.files()["latest.json"]


def test_a_leak_has_not_grown_when_its_sibling_in_the_class_is_fixed(reports, fleet):
    sender = fleet.host("a", "staging")
    for line, receiver in enumerate([fleet.host("b"), fleet.host("c")], 1):
        receiver.collect([sender.export("User", f"key {line}", line=line)])
    assert reports.run(fleet.archive()).exit_code == 1
    for host in fleet.hosts[:2]:
        host.remove("User", "key 1")
    exit_code, changes = headline(reports.run(fleet.archive(), "--all"))
    assert (exit_code, "grown" in changes, "new" in changes) == (0, False, False)
    assert "1 still open" in changes


def test_a_collapsed_node_that_drops_the_class_has_not_recovered(reports, fleet):
    def run(*taken):
        fleet.hosts.clear()
        export = fleet.host("a").export("Host", "a")
        fleet.host("lb1").collect([export])
        balancer = fleet.host("lb2")
        for number in taken:
            balancer.collect([export] * number)
        return headline(reports.run(fleet.archive()))

    assert [run(1), run(0), run()] == [SILENT, (1, "1 collapsed"), SILENT]


def test_a_node_that_tried_another_environment_can_still_collapse(reports, fleet):
    def run(environment, taken=2):
        fleet.hosts.clear()
        members = [fleet.host(name).export("Haproxy::Balancermember", name) for name in "ab"]
        fleet.host("lb1").collect(members)
        fleet.host("lb2", environment).collect(members[:taken])
        return headline(reports.run(fleet.archive()))

    assert [run("feature"), run("production")] == [(1, "1 new"), (0, "1 resolved")]
    assert run("production", taken=0) == (1, "1 collapsed")


def test_a_warning_grows_only_with_its_part_that_is_more_than_info(reports, fleet):
    def run(hosts, own_monitors):
        """A check that reaches production is a warning only if its environment has a monitor."""
        fleet.hosts.clear()
        checks = {n: fleet.host(n, n[:-1]).export("Nagios_service", n) for n in hosts.split()}
        fleet.host("monitor").collect(checks.values())
        for environment in own_monitors.split():
            own = [check for name, check in checks.items() if name.startswith(environment)]
            fleet.host(f"{environment}-monitor", environment).collect(own)
        return headline(reports.run(fleet.archive()))

    assert run("qa1 dev1", "") == SILENT
    assert run("qa1 dev1", "qa") == (1, "1 grown")
    assert run("qa1 dev1 dev2", "qa") == SILENT
    assert run("qa1 dev1", "qa dev") == (1, "1 grown")
    assert run("qa1 dev1 dev2", "") == (0, "1 eased")
