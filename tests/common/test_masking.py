"""No command prints a secret, in any format, unless it is asked to."""

import pytest

from pdbaudit import api
from pdbaudit.common.masking import mask
from tests.support.catalog import FRAGMENT
from tests.support.machine import pdbaudit

BEGIN, END = (f"-----{word} RSA PRIVATE KEY-----" for word in ("BEGIN", "END"))
PASSWORD = "Ob0e-\"invented'-4"
IN_TITLE = "Tub4-invented-9"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (
            "user = a\r\n  password = s3cret # old\r\n",
            "user = a\r\n  password = ******** # old\r\n",
        ),
        ("# password = s3cret\n", "# password = ********\n"),
        ('{"token": "two words", "port": "1"}', '{"token": "********", "port": "1"}'),
        ('password: "abc\\"def"', 'password: "********"'),
        ("password=abc,def;", "password=********;"),
        ("password = $6$salt$hash\n", "password = ********\n"),
        ("requirepass s3cret\n", "requirepass ********\n"),
        (
            "-requirepass old1\n+requirepass new2\n",
            "-requirepass ********\n+requirepass ********\n",
        ),
        ("run --password=s3cret --now", "run --password=******** --now"),
        ("<password>s3cret</password>", "<password>********</password>"),
        ("amqp://me:s3c@ret@mq/x", "amqp://me:********@mq/x"),
        ("auth_pair = me:s3cret", "auth_pair = me:********"),
        (f"{BEGIN}\nAAAA\nBBBB\n{END}\nrest", f"{BEGIN}\n********\n********\n{END}\nrest"),
        (f"x ghp_{'a' * 36} y", "x ******** y"),
        (f"hooks.slack.com/services/T1/B2/{'a' * 24}", "hooks.slack.com/services/T1/B2/********"),
        ("Db <<| password == 's3cret' |>>", "Db <<| password == '********' |>>"),
    ],
)
def test_only_the_secret_is_masked(text, shown):
    assert mask(text) == shown
    assert mask(shown) == shown


@pytest.mark.parametrize(
    "text",
    [
        "password = /etc/secret\nuse_token = abc\n",
        "  password => $db_password,\n",
        "  password => lookup('db::password'),\n",
        "password reset",
        "Give --cert and --key, or on Puppet Enterprise --token FILE.",
        "exposed-secret: accepted",
    ],
)
def test_a_look_alike_is_not_masked(text):
    assert mask(text) == text


@pytest.fixture
def leaky(fleet):
    """Two sites share a file and two commands. Only a class's parameter marks one password."""
    exports = []
    for name in ("east", "west"):
        host = fleet.host(name, facts={"dc": name})
        host.declare("Class", "App", db_password=PASSWORD)
        host.concat("/etc/app.conf")
        text = f"server {name} check {PASSWORD}\nport 1\n"
        exports += [
            host.export(FRAGMENT, f"{name} {PASSWORD}", target="/etc/app.conf", content=text),
            host.export("Exec", f"join {name} --password={IN_TITLE}"),
            host.export("Notify", f"postgres://app:{IN_TITLE}@{name}/app"),
        ]
    for host in fleet.hosts:
        host.collect(exports)
    return fleet


def _has_secret(text):
    return "invented" in text


def _each_format(command, *formats):
    return [(*command, "--format", each) for each in ("table", "csv", "json", *formats)]


COMMANDS = [
    *_each_format(("audit", "--boundary", "dc"), "summary-csv", "markdown", "sarif", "nagios"),
    *_each_format(("exports",)),
    *_each_format(("flows",)),
    *_each_format(("blame", "east", "/etc/app.conf")),
    *_each_format(("simulate", "--retire", "west"), "markdown", "sarif"),
    ("simulate", "--retire", "west", "--diff"),
    ("simulate", "--retire", "west", "--diff", "--format", "json"),
    ("simulate", "--retire", "west", "--diff", "--format", "markdown"),
    ("graph",),
    ("policy", "init", "-o", "-"),
]


@pytest.mark.parametrize("args", COMMANDS, ids=" ".join)
def test_no_command_prints_a_secret(leaky, args):
    result = leaky.run(*args)
    assert result.exit_code in (0, 1) or "nagios" in args, result.stderr
    assert result.stdout
    assert not _has_secret(result.stdout + result.stderr)


@pytest.mark.parametrize(
    "args",
    [
        ("flows", "--show-values"),
        ("blame", "east", "/etc/app.conf", "--show-values", "--format", "csv"),
        ("blame", "east", "/etc/app.conf", "--plain"),
        ("simulate", "--retire", "west", "--diff", "--show-values"),
    ],
)
def test_secrets_are_printed_on_request(leaky, args):
    result = leaky.run(*args)
    assert _has_secret(result.stdout)
    assert "are masked" not in result.stderr


def test_blame_keeps_the_rest_of_each_line_and_says_that_it_masks(leaky):
    result = leaky.run("blame", "east", "/etc/app.conf")
    assert "3| server west check ********\n" in result.stdout
    assert "are masked" in result.stderr


def test_a_title_keeps_all_but_its_secret(leaky):
    titles = {row["title"] for row in leaky.rows("exports", "--node", "east")}
    assert titles >= {
        "east ********",
        "join east --password=********",
        "postgres://app:********@east/app",
    }


def test_a_secret_in_a_title_is_a_finding_and_two_words_are_not(leaky):
    leaky.hosts[0].export("Cron", "password reset")
    rows = leaky.rows("audit", "--check", "exposed-secret")
    assert {row["type"] for row in rows} == {"Exec", "Notify"}


@pytest.mark.parametrize(("args", "shown_in"), [((), set()), (("--show-values",), {"csv", "json"})])
def test_report_files_hold_no_secret_and_the_state_never_does(leaky, tmp_path, args, shown_in):
    folder = tmp_path / "reports"
    result = leaky.run("report", "--dir", folder, "--boundary", "dc", "--keep", "0", *args)
    holding = set()
    for file in folder.iterdir():
        if file.is_file() and _has_secret(file.read_text(errors="replace")):
            holding.add(file.name)
    assert holding >= {f"latest.{kind}" for kind in shown_in}
    assert "state.json" not in holding
    assert bool(holding) == _has_secret(result.stdout) == bool(shown_in)


@pytest.mark.parametrize("table", [api.findings_table, api.flows_table, api.exports_table])
def test_the_python_tables_are_masked_too(leaky, table):
    audit = api.run_audit(leaky.archive())
    assert not _has_secret(table(audit).to_csv())
    assert _has_secret(table(audit, show_values=True).to_csv())


def test_a_changed_password_is_still_a_changed_line(fleet, tmp_path):
    fleet.sharing(["password = old-invented\n", "port = 1\n"])
    old = fleet.archive().rename(tmp_path / "old.tgz")
    fleet.hosts.clear()
    fleet.sharing(["password = new-invented\n", "port = 1\n"])
    printed = pdbaudit("diff", old, fleet.archive(), "--diff").stdout
    assert "-password = ********\n+password = ********\n" in printed
    assert not _has_secret(printed)


@pytest.mark.parametrize("password", ["secret", "production", "concat"])
def test_a_password_that_is_also_a_public_name_is_masked_only_by_its_shape(fleet, password):
    fleet.sharing([f"password = {password}\n", "port = 1\n"])
    for command in ("audit", "exports"):
        assert "********" not in fleet.run(command, "--format", "csv").stdout
    assert "password = ********" in fleet.run("blame", "n2", "/etc/app.conf").stdout


def test_a_short_password_is_not_masked_inside_another_word(fleet):
    fleet.sharing(["use tuba\n", "use tubas\n"], password="tuba")
    printed = fleet.run("blame", "n2", "/etc/app.conf").stdout
    assert "use ********\n" in printed
    assert "use tubas\n" in printed


def test_one_command_does_not_mask_the_secrets_of_another(fleet):
    fleet.sharing(["use tuba\n", "port 1\n"], password="tuba")
    fleet.run("audit")
    assert mask("use tuba") == "use tuba"
