"""A policy file is read as it is meant, and one with a mistake is refused."""

import json
import re

import pytest

from pdbaudit.api import Policy, UsageError, load_policy

POLICY = """\
boundaries = ["dc"]  # où

[[allow]]
check = "cross-environment"
type = "Sshkey"
reason = "les clés sont partagées"
until = 2999-06-30
"""


def load_text(folder, content):
    path = folder / "policy.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_policy(path)


@pytest.mark.parametrize(
    "saved",
    [
        POLICY.replace("\n", "\r\n"),
        "\ufeff" + POLICY,
        POLICY.rstrip(),
        POLICY.replace("\n", "  \n  "),
        POLICY.replace('["dc"]', '" dc "'),
        POLICY.replace("2999-06-30", '"2999-06-30"'),
        POLICY.replace("Sshkey", "::sshkey"),
    ],
)
def test_a_policy_reads_the_same_however_it_was_saved(tmp_path, saved):
    assert load_text(tmp_path, saved) == load_text(tmp_path, POLICY) != Policy()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('boundries = ["dc"]', "unknown key 'boundries' at the top. Did you mean 'boundaries'?"),
        (POLICY + 'reciever = "a"', "unknown key 'reciever' in [[allow]] 1"),
        (POLICY + 'local = ["a"]', "belongs above the first"),
        ('[[allow]]\ncheck = "host-local"', "needs a reason"),
        ('[[allow]]\ncheck = "host-local"\nreason = ""', "needs a reason"),
        ('[[allow]]\nreason = "all of it"', "would accept every finding"),
        ('[[allow]]\ncheck = "hostlocal"\nreason = "r"', "Did you mean 'host-local'?"),
        ('[allow]\nreason = "r"', "double brackets"),
        (POLICY.replace("2999-06-30", '"30/06/2999"'), "must be a date"),
        ('[[restrict]]\ntag = "a"', "needs to_class or to_facts"),
        ('[[require]]\nto_class = "a"', "needs one of"),
        ('same_environment = ["a", "b"]', "list of lists"),
        ("boundaries = [1]", "must be text"),
        ("boundaries = [\n'a'\n'b']", "line 3"),
        (POLICY.encode("utf-16"), "not UTF-8"),
        ("a = " + "[" * 5000, "nested too deep"),
        ("a" + ".a" * 100_000 + " = 1", "nested too deep"),
        ("a = {a" + '."a"' * 100_000 + " = 1}", "nested too deep"),
        ("#" * (2**20 + 1), "over the limit of 1 MiB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_wrong_policy_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        load_text(tmp_path, content)


@pytest.fixture
def crossing(fleet):
    exports = [fleet.host(name, "staging").export("User", name) for name in ("s1", "s2")]
    fleet.host("lb", facts={"os": {"major": 12}}).collect(exports)
    return fleet


def test_an_allow_accepts_only_the_rows_that_it_matches(crossing):
    policy = '[[allow]]\nexporter = "s1"\nreason = "canary"'
    assert crossing.alarms(policy=policy) == [("cross-environment", "s2", "s2", "lb")]


def test_a_finding_can_be_accepted_by_its_id(crossing):
    policy = f'[[allow]]\nid = "{crossing.rows("leaks")[0]["id"]}"\nreason = "canary"'
    result = crossing.run("leaks", policy=policy)
    assert result.exit_code == 0
    assert "1 accepted" in result.stdout


@pytest.mark.parametrize(
    ("rule", "notice"),
    [("until = 2020-01-01", "expired on 2020-01-01"), ('type = "Host"', "matches nothing")],
)
def test_an_allow_that_does_nothing_is_reported(crossing, rule, notice):
    policy = f'[[allow]]\ncheck = "cross-environment"\nreason = "canary"\n{rule}'
    report = json.loads(crossing.run("leaks", "--format", "json", policy=policy).stdout)
    assert len(report["findings"]) == 1
    assert [notice in text for text in report["notices"]] == [True]
    assert notice in crossing.run("leaks", "--format", "csv", policy=policy).stderr


def test_an_allow_for_a_check_that_did_not_run_is_not_called_unused(crossing):
    policy = '[[allow]]\ncheck = "stale-export"\nreason = "laptops"'
    assert "matches nothing" not in crossing.run("leaks", policy=policy).output


@pytest.mark.parametrize(("facts", "rows"), [("os.major = 12", 0), ('"os.major" = "11"', 2)])
def test_to_facts_takes_dotted_names_and_numbers(crossing, facts, rows):
    policy = f'[[restrict]]\ntype = "user"\nto_facts = {{ {facts} }}'
    assert len(crossing.alarms("--check", "wrong-role", policy=policy)) == rows


def test_a_mistyped_class_in_the_policy_is_not_clean(crossing):
    result = crossing.run("audit", policy='[[require]]\ntype = "User"\nto_class = "takre"')
    assert result.exit_code == 3
    assert "Did you mean 'taker'?" in result.stderr


@pytest.fixture
def jobs(fleet):
    client = fleet.host("client")
    exports = [
        client.export("File", "/etc/jobs/nightly", "backup::client", tag=["backups", "rack1"]),
        client.export("Nagios_hostgroup", "all"),
        client.export("Concat::Fragment", "job", target="/etc/jobs.conf", content="job"),
    ]
    server = fleet.host("server", facts={"role": "director"})
    server.concat("/etc/jobs.conf")
    server.collect(exports)
    return fleet


RESTRICT = '[[restrict]]\nto_class = "taker"\n'


@pytest.mark.parametrize(
    ("policy", "meant"),
    [
        (RESTRICT + 'type = "Fiel"', "File"),
        (RESTRICT + 'type = ["File", "Concat::Fragmnet"]', "Concat::Fragment"),
        (RESTRICT + 'type = "Fragment"', "Concat::Fragment"),
        (RESTRICT + 'tag = "bakcups"', "backups"),
        (RESTRICT + 'title = "/etc/jobs/nigthly"', "/etc/jobs/nightly"),
        (RESTRICT + 'target = "/etc/job.conf"', "/etc/jobs.conf"),
        (RESTRICT + 'exported_by = "backup::clinet"', "backup::client"),
        ('[[require]]\ntype = "File"\nto_facts = { role = "directer" }', "director"),
        ('[[boundary]]\nfact = "role"\ntype = "Fiel"', "File"),
        ('[[allow]]\nreason = "known"\ntype = "Fiel"', "File"),
    ],
)
def test_a_name_that_is_nearly_one_in_the_fleet_is_refused(jobs, policy, meant):
    result = jobs.run("leaks", policy=policy)
    assert result.exit_code == 3
    assert f"Did you mean '{meant}'?" in " ".join(result.stderr.split())


@pytest.mark.parametrize(
    "selector",
    [
        'type = "Sshkey"',
        'type = "Nagios_host"',
        'type = "File_line"',
        'type = "Fie[l]"',
        'tag = "rack2"',
        'title = "/etc/jobs/weekly"',
        'exported_by = "backup::server"',
    ],
)
def test_a_rule_may_guard_against_exports_that_do_not_exist_yet(jobs, selector):
    policy = f'{RESTRICT}type = "File"\n{RESTRICT}{selector}'
    notices = jobs.json("leaks", policy=policy)["notices"]
    assert notices == ["The policy's [[restrict]] 2 selects no export, so it checks nothing."]
