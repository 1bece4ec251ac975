"""The HTML report's content. tests/live/test_report_readers.py tries it in a browser."""

import io
import json
import re
from datetime import timedelta
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pdbaudit import api
from pdbaudit.report.comparison import Report
from pdbaudit.report.page import write_page
from pdbaudit.report.state import State
from tests.support.fleet_builder import FleetBuilder
from tests.support.machine import pdbaudit
from tests.support.reports import Keys, Reports, headline, text_of
from tests.support.site_case import SITE_NAMES, SITES

LEAK = SITES / "daemon-leak" / "puppetdb.tgz"
HEADING, BOX = 16, 32  # their heights in the drawing


def page_of(reports, source, *args):
    assert reports.run(source, *args).exit_code in (0, 1)
    return reports.files()["latest.html"].decode()


def drawing(page, by):
    return re.search(f'(?s)<svg [^>]*"Flows by {by}">.*?</svg>', page)[0]


def routes(page, by):
    return re.findall(r"<title>(.* sends .*)</title>", drawing(page, by))


def tile(page, label):
    return int(re.search(rf"<b>(\d+)</b>{label}<", page)[1])


def demo(reports, *args):
    result = pdbaudit("report", "--demo", "--dir", reports.folder, *args)
    return result, reports.files()["latest.html"].decode()


def first_id(reports):
    return json.loads(reports.files()["latest.json"])["findings"][0]["id"]


def test_routes_are_by_class_with_the_leaks_first(reports):
    page = page_of(reports, LEAK)
    what = "sends Concat::Fragment /etc/daemon/config to daemon::conf"
    assert routes(page, "class") == [
        f"daemon::conf::b {what}: 9 flows; leak: host-local",
        f"daemon::a {what}: 12 flows",
    ]
    assert " of 9 flows" not in page, "all 9 leak"


@settings(derandomize=True, max_examples=50, deadline=None)
@given(
    st.lists(
        st.tuples(st.sampled_from("abcdefgh"), st.sampled_from("stuvwxyz")), min_size=1, max_size=40
    )
)
def test_boxes_never_overlap_or_leave_the_drawing(tmp_path_factory, pairs):
    fleet = FleetBuilder(tmp_path_factory.mktemp("drawing"))
    sender, receiver = fleet.host("sender"), fleet.host("receiver")
    for number, (exporting, collecting) in enumerate(pairs):
        export = sender.export("Host", f"h{number}", inside=exporting, line=number + 1)
        receiver.collect([export], inside=collecting)
    page = drawing(page_of(Reports(fleet.folder), fleet.archive()), "class")
    height = float(re.search(r'<svg viewBox="0 0 \d+ ([\d.]+)"', page)[1])
    columns = {}
    for x, y in re.findall(r'class="code" transform="translate\((\S+) (\S+)\)"', page):
        columns.setdefault(x, []).append(float(y))
    assert len(columns) == 2
    for centres in columns.values():
        heights = [HEADING - BOX / 2, *sorted(centres), height + BOX / 2]
        assert all(lower - upper > BOX for upper, lower in pairwise(heights))


def test_values_are_written_only_on_request(reports):
    result = reports.run(LEAK)
    assert not any(b"rack RA" in each for each in (result.stdout_bytes, *reports.files().values()))
    reports.run(LEAK, "--show-values")
    assert b"rack RA" in reports.files()["latest.html"]
    assert b"rack RA" not in reports.files()["state.json"]


def test_a_secret_in_a_message_never_reaches_the_state(reports):
    fleet = Keys(staging=(0,), module="amqp://me:s3cret@mq/x")
    assert "s3cret" in reports.run(fleet, "--show-values").stdout
    assert "me:********@mq" in reports.state()["findings"][0]["message"]


def test_markup_and_broken_text_stay_text(reports):
    reports.run(Keys(staging=(0,), titles={0: "<script>alert(1)</script>\x1b\ud800"}))
    page = reports.files()["latest.html"].decode()
    assert r"&lt;script&gt;alert(1)&lt;/script&gt;\x1b\ud800" in page
    assert page.count("<script") == 1


def test_a_page_with_blind_spots_does_not_say_clean(reports):
    reports.run(Keys(no_facts=(0,)))
    assert b"<h1>No errors or warnings in what was checked</h1>" in reports.files()["latest.html"]


def test_the_page_is_bounded_and_says_what_it_left_out(reports, fleet):
    sender, receiver = fleet.host("sender"), fleet.host("receiver")
    for number in range(2_000):
        receiver.collect([sender.export("User", f"u{number}", f"c{number}", password="hunter2")])
    page = page_of(reports, fleet.archive(), "--check", "exposed-secret")
    assert "And 1,500 more findings, in the CSV." in page
    assert len(page) < 1_500_000


@pytest.mark.parametrize("name", [n for n in SITE_NAMES if (SITES / n / "site").is_dir()])
def test_every_site_has_each_finding_on_its_page_and_then_is_silent(reports, name):
    site = SITES / name
    args = "report", "--dir", reports.folder, "--from", site / "puppetdb.tgz"
    args += "--manifests", site / "site"
    assert pdbaudit(*args).exit_code in (0, 1)
    files = reports.files()
    for finding in json.loads(files["latest.json"])["findings"]:
        assert f'id="finding-{finding["id"]}"'.encode() in files["latest.html"]
    again = pdbaudit(*args, "--info")
    assert (again.exit_code, again.output) == (0, "")


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ('repeatable_sections = ["B"]', 'repeatable_sections = ["B"]'),
        (
            'same_environment = [["production", "st*"]]',
            'same_environment = [["production", "st*"]]',
        ),
        ('[[program]]\npaths = ["/etc/daemon/*"]\nrepeatable_blocks = ["B"]', "[[program]]"),
    ],
)
def test_what_a_setting_excuses_stays_listed_as_accepted(reports, setting, named):
    demo(reports)
    result, page = demo(reports, *reports.policy(setting))
    assert headline(result) == (0, "1 accepted by the policy")
    _, later = demo(reports, *reports.policy(setting))
    for each in page, later:
        assert f"the policy's {named}, with no expiry" in text_of(each, "accepted")
    result, page = demo(reports)
    assert headline(result) == (1, "1 new") and 'id="accepted"' not in page


def test_what_a_setting_excuses_is_listed_on_a_first_run(reports):
    _, page = demo(reports, *reports.policy('repeatable_sections = ["B"]'))
    assert tile(page, "Accepted") == 1 and "ac4e3f4e525c" in text_of(page, "accepted")


@pytest.mark.parametrize("group", [["qa", "dev"], ["production", "staging"]])
def test_a_fix_is_resolved_though_a_setting_came_with_it(reports, group):
    reports.run(Keys(staging=(0,)))
    page = page_of(reports, Keys(), *reports.policy(f"same_environment = [{group}]"))
    assert tile(page, "Resolved") == 1 and 'id="accepted"' not in page


def test_a_setting_that_excuses_a_part_says_which(reports, fleet):
    receiver = fleet.host("receiver")
    for environment in "qa", "dev":
        receiver.collect(
            [fleet.host(environment, environment).export("Host", environment, "hosts")]
        )
    policy = reports.policy('same_environment = [["production", "qa"]]')
    page = page_of(reports, fleet.archive(), *policy)
    assert "partly accepted" in text_of(page, "findings")
    assert text_of(page, "accepted").endswith(" qa, receiver")


def test_a_setting_does_not_accept_what_could_not_be_looked_for(reports):
    demo(reports)
    policy = reports.policy('repeatable_sections = ["B"]')
    _, page = demo(reports, *policy, "--skip", "host-local")
    assert "earlier finding still holds: host-local was left out" in text_of(page, "gaps")
    assert 'id="accepted"' not in page
    assert "attention; 1 earlier finding was not rechecked</h1>" in page


ALLOW = '[[allow]]\ncheck = "cross-environment"\nreason = "on purpose"\nuntil = 2999-01-01\n'


def test_accepted_and_resolved_entries_say_which_where_and_why(reports):
    reports.run(Keys(staging=(0,)))
    id_ = first_id(reports)
    accepted = page_of(reports, Keys(staging=(0,)), *reports.policy(ALLOW))
    assert '[[allow]] 1 ("on purpose"), until 2999-01-01' in text_of(accepted, "accepted")
    reports.run(Keys(staging=(0,)))
    resolved = page_of(reports, Keys())
    for page, section in (accepted, "accepted"), (resolved, "ended"):
        assert page.count(f'id="finding-{id_}"') == 1
        assert all(each in text_of(page, section) for each in (id_, "n0.example.com", ".pp:2"))


def test_a_partly_accepted_finding_says_so(reports):
    assert "partly accepted" not in page_of(reports, Keys(staging=(0,)))
    page = page_of(reports, Keys(staging=(0,)), *reports.policy(ALLOW + 'exporter = "n1*"'))
    assert "partly accepted" in text_of(page, "findings")
    assert 'Accepted: [[allow]] 1 ("on purpose")' in text_of(page, "accepted")
    assert text_of(page, "accepted").endswith(" n0.example.com, n1.example.com")
    assert "The rest of it is open" in text_of(page, "accepted")


def test_closed_findings_are_told_apart(reports, fleet):
    sender, receiver = fleet.host("sender", "staging"), fleet.host("receiver")
    for name in "one", "other":
        receiver.collect([sender.export("Host", name, "hosts")], inside=name)
    text = text_of(page_of(reports, fleet.archive()), "findings")
    assert "collected in one" in text and "collected in other" in text


def test_the_drawing_counts_every_finding_on_a_route_and_each_flow_once(reports):
    page = page_of(reports, Keys(staging=(0,), dc={1: "west"}), "--boundary", "dc")
    assert routes(page, "class") == [
        "keys sends Ssh_authorized_key to keys: 10 of 12 flows; "
        "leak: cross-boundary, cross-environment"
    ]


@pytest.mark.parametrize(
    "facts_of",
    [lambda role: {"role": role}, lambda role: {"trusted": {"extensions": {"pp_role": role}}}],
)
def test_the_drawing_is_by_role_and_what_all_share_takes_one_row(reports, fleet, facts_of):
    roles = ["web", "web", "db", "lb"]
    hosts = [fleet.host(f"n{n}", "production", 0, facts_of(role)) for n, role in enumerate(roles)]
    keys = [host.export("Sshkey", f"key {n}", "keys") for n, host in enumerate(hosts)]
    for host in hosts:
        host.collect(keys, inside="keys")
    hosts[3].collect([hosts[0].export("Host", "web", "pool")], inside="pool")
    assert routes(page_of(reports, fleet.archive()), "role") == [
        "every role sends Sshkey to every role: 12 flows",
        "web sends Host to lb: 1 flow",
    ]


def test_an_intruder_is_in_the_headline_and_with_a_rule_in_the_drawing(reports, fleet):
    balancer = fleet.host("lb")
    balancer.collect([fleet.host("web").export("Host", "web", "web")], inside="pool")
    assert 'id="senders"' not in page_of(reports, fleet.archive())
    balancer.collect([fleet.host("jump").export("Host", "jump", "bastion")], inside="pool")
    page = page_of(reports, fleet.archive())
    assert "<h1>1 sender is new</h1>" in page and "jump" in text_of(page, "senders")
    policy = reports.policy('[[restrict]]\ntype = "Host"\nfrom_class = "web"')
    page = page_of(reports, fleet.archive(), *policy, "--check", "wrong-source")
    assert routes(page, "class") == [
        "bastion sends Host to pool: 1 flow; leak: wrong-source",
        "web sends Host to pool: 1 flow",
    ]


def test_no_role_is_no_error_but_a_mistyped_fact_is(reports):
    assert re.findall('"Flows by (.*?)"', page_of(reports, Keys())) == ["class", "environment"]
    result = reports.run(Keys(), "--by", "kernal")
    assert result.exit_code == 3 and "Did you mean 'kernel'?" in result.stderr


def test_checks_that_were_left_out_or_had_nothing_to_test_are_named(reports):
    _, page = demo(reports, "--check", "exposed-secret")
    assert "<h1>No errors or warnings in what was checked</h1>" in page
    assert "yet reaches others (host-local): this check was left out" in text_of(page, "gaps")
    gaps = text_of(demo(reports)[1], "gaps")
    assert "named as a boundary (cross-boundary): no " in gaps and "left out" not in gaps
    assert "cross-boundary" not in text_of(demo(reports, "--boundary", "hostgroup")[1], "gaps")


def test_info_notes_are_not_news(reports):
    _, page = demo(reports)
    assert 'class="finding info"' in page
    assert tile(page, "New or grown") == tile(page, "Errors?") + tile(page, "Warnings?")


def test_a_collapse_is_in_the_headline_beside_the_findings(reports):
    reports.run(Keys(12))
    page = page_of(reports, Keys(12, staging=(0,), collecting=1))
    assert "<h1>1 warning needs attention; sharing has collapsed in 1 place</h1>" in page


@pytest.mark.parametrize(
    ("hours", "said", "look"), [(3, "3 hours", "faint"), (50, "2 days", "old")]
)
def test_the_age_of_the_data_is_always_said(hours, said, look):
    audit = api.run_audit(api.SavedFile(LEAK))
    now = audit.fleet.catalogs.clock + timedelta(hours=hours)
    page = io.StringIO()
    write_page(page, Report(audit, State(None, [], [], []), now, b"key"), show_values=False)
    assert re.search(f'id="age" class="{look}">[^<]*, {said} before this report', page.getvalue())


@pytest.mark.parametrize("args", [[], ["--skip", "host-local"], ["--check", "ghost-copy"]])
def test_the_counts_of_what_was_not_checked_agree(reports, args):
    pdbaudit("report", "--dir", reports.folder, "--from", LEAK, *args)
    page = reports.files()["latest.html"].decode()
    run, in_all = map(int, re.search(r"with (\d+) of (\d+) checks", page).groups())
    others, not_run = text_of(page, "gaps").split(f"{in_all - run} of the {in_all} checks")
    assert tile(page, "Checks not run") == not_run.count("Could not tell") == in_all - run
    assert tile(page, "Other things not checked") == others.count("Could ") > 0


def test_the_role_is_offered_whatever_the_drawing_starts_with(reports):
    _, page = demo(reports, "--by", "environment")
    assert re.findall('"Flows by (.*?)"', page) == ["environment", "role", "class"]


def test_a_box_names_only_files_that_have_the_finding_it_opens(reports, fleet):
    sender, receiver = fleet.host("sender"), fleet.host("receiver")
    for name in "abc":
        export = sender.export("Concat::Fragment", name, f"conf::{name}", target=f"/etc/{name}")
        receiver.concat(f"/etc/{name}")
        receiver.collect([export])
    page = page_of(reports, fleet.archive(), "--local", "conf::b", "--local", "conf::c")
    findings = json.loads(reports.files()["latest.json"])["findings"]
    links = re.findall(r'#finding-(\w+)">\s*<title>.*Fragment (\S+)', drawing(page, "environment"))
    assert sorted(links) == sorted((each["id"], each["target"]) for each in findings)
    assert len(links) == 2 and "/etc/a to production: 1 flow" in routes(page, "environment")[2]
    assert all(each["message"] in text_of(page, "routes") for each in findings)


def test_info_is_no_leak_in_the_drawing_or_the_graph(reports, fleet):
    fleet.host("live").collect([fleet.host("trial", "staging").export("Sshkey", "trial")])
    page = page_of(reports, fleet.archive())
    assert 'class="finding info"' in page and "leak" not in drawing(page, "class")
    assert "color" not in fleet.run("graph").stdout
