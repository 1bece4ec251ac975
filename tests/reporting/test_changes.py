"""What `report` says from one run to the next."""

import shutil
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from pdbaudit.audit.running import run_audit
from pdbaudit.checks import LEAK_CHECKS
from pdbaudit.compare.comparison import compare
from pdbaudit.compare.sight import gap_key
from pdbaudit.compare.state import State
from pdbaudit.model.findings import Unchecked
from pdbaudit.model.policy import Policy
from pdbaudit.sources.files import SavedFile
from tests.reporting.helpers import SILENT, Keys, headline
from tests.support.site_case import SITES

LEAK, FIXED = (SITES / name / "puppetdb.tgz" for name in ("daemon-leak", "daemon-correct"))
STAGED = Keys(staging=(0,))
SPLIT = Keys(dc={0: "west"})
NOW = datetime(2026, 1, 1, tzinfo=UTC)
ALLOW = '[[allow]]\ncheck = "cross-environment"\nreason = "keys are fleet-wide"\n'
RESTRICT = '[[restrict]]\ntype = "Sshkey"\nto_facts = { dc = "east" }\n'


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
    reports.run(STAGED, "--type", "Sshkey")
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
    assert headline(blind) in [(0, "1 blind spot"), (0, "2 blind spots")]
    assert "Not checked" in blind.stdout
    assert reports.run(replace(SPLIT, **blinded), "--boundary", "dc").output == ""
    assert headline(reports.run(SPLIT, "--boundary", "dc")) == SILENT


def test_a_blind_spot_that_never_hid_a_finding_does_not_keep_it_open(reports):
    reports.run(Keys(staging=(0,), no_facts=(1,)))
    assert headline(reports.run(Keys(no_facts=(1,)))) == (0, "1 resolved")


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
    args += "--check", "broad-collector,cross-boundary"
    assert "broad-collector" not in reports.run(*args).stdout
    assert "broad-collector" in reports.run(*args, "--all", "--info").stdout
    assert "resolved" not in headline(reports.run(args[0], *args[3:], "--info"))[1]


def test_a_longer_stale_after_resolves_nothing(reports):
    args = SITES / "silent-failures" / "puppetdb.tgz", "--check", "stale-export,stale-receiver"
    assert reports.run(*args).exit_code == 1
    assert headline(reports.run(*args, "--stale-after", "9000d")) == SILENT
    assert headline(reports.run(*args)) == SILENT


@pytest.mark.parametrize("change", [{"collecting": 0}, {"exporting": False}], ids=str)
def test_a_collapse_is_said_once_and_so_is_the_recovery(reports, change):
    reports.run(Keys())
    fallen = reports.run(Keys(**change))
    assert headline(fallen) == (1, "1 collapsed")
    assert "Sshkey exports of keys fell from 12 flows to 0" in fallen.stdout
    assert headline(reports.run(Keys(**change))) == SILENT
    assert headline(reports.run(Keys(**change), "--all")) == (0, "1 collapsed")
    assert headline(reports.run(Keys())) == (0, "1 recovered")


def test_a_collapse_is_a_warning(reports):
    reports.run(Keys())
    assert headline(reports.run(Keys(collecting=0), "--fail-on", "error")) == (0, "1 collapsed")


def test_a_collapse_is_seen_however_slowly_it_comes(reports):
    said = [headline(reports.run(Keys(6, collecting=left))) for left in range(6, -1, -1)]
    assert said == [*[SILENT] * 5, (1, "1 collapsed"), SILENT]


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


def audit_of(fleet, tmp_path):
    source = SavedFile(fleet.save(tmp_path / "fleet.tgz"))
    return run_audit(source, checks=LEAK_CHECKS, policy=Policy())


def test_a_change_of_severity_is_a_change(tmp_path):
    audit = audit_of(STAGED, tmp_path)
    worse = replace(audit, findings=[replace(audit.findings[0], severity="error")])
    risen = compare(worse, compare(audit, State(), NOW).state, NOW)
    assert [(each.change, each.was) for each in risen.open] == [("grown", "warning")]
    assert risen.fails("error")
    fallen = compare(audit, risen.state, NOW)
    assert [each.change for each in fallen.open] == ["eased"]
    assert not fallen.fails("warning")


def test_a_source_without_edges_resolves_nothing(tmp_path):
    before = compare(audit_of(STAGED, tmp_path), State(), NOW).state
    audit = audit_of(Keys(), tmp_path)
    audit.fleet.catalogs.has_edges = False
    assert [why for _, why in compare(audit, before, NOW).unseen] == [
        "it was found with catalog edges, which this run lacked"
    ]


def test_only_a_blind_spot_that_bears_on_a_finding_keeps_it_open(tmp_path):
    before = compare(audit_of(STAGED, tmp_path), State(), NOW).state
    audit = audit_of(Keys(), tmp_path)
    family = audit.fleet.families[0]

    def is_resolved(**gap):
        blind = replace(audit, unchecked=[Unchecked(reason="why", **gap)])
        return bool(compare(blind, before, NOW).resolved)

    assert not is_resolved()
    assert not is_resolved(check="cross-environment", family=family)
    assert is_resolved(check="host-local", family=family)
    assert is_resolved(family=replace(family, declared_in="other"))
    assert is_resolved(nodes=("elsewhere",))


def test_a_family_that_was_retired_is_forgotten_but_an_uncollected_one_is_not(tmp_path):
    for fleet, remembered in (Keys(exporting=False), 0), (Keys(collecting=0), 1):
        state = compare(audit_of(Keys(), tmp_path), State(), NOW).state
        audit = audit_of(fleet, tmp_path)
        state = compare(audit, state, NOW).state
        assert len(compare(audit, state, NOW + timedelta(days=600)).collapsed) == remembered


def test_a_blind_spot_keeps_its_name_when_its_count_changes():
    keys = {gap_key(Unchecked(reason=f"they hold {n} of it")) for n in ("1 copy", "1,200 copies")}
    assert len(keys) == 1


def test_a_finding_that_takes_over_its_namesakes_id_has_not_grown(tmp_path):
    audit = audit_of(STAGED, tmp_path)
    (whole,) = audit.findings
    first = replace(whole, rows=whole.rows[:1], severity="error")
    second = replace(whole, rows=whole.rows[1:2], id=f"{whole.id}-2")
    before = compare(replace(audit, findings=[first, second]), State(), NOW).state
    after = compare(replace(audit, findings=[replace(second, id=whole.id)]), before, NOW)
    assert [each.change for each in after.open] == [""]
    assert [known.severity for known in after.resolved] == ["error"]
