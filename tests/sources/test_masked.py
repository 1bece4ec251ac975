"""`snapshot --mask-secrets`: what the file holds, and what audits and `diff` make of it."""

import json
from pathlib import Path

import pytest

from pdbaudit.fleet.selection import Needs
from pdbaudit.sources.files import SavedFile
from tests.changes.preview.test_command import Site, exported
from tests.support.files import csv_rows, read_tar
from tests.support.machine import pdbaudit

SECRET = "Tr0ub4dor3x"
TOKEN = "ghp_" + "a1B2" * 9
KEY = f"-----BEGIN RSA PRIVATE KEY-----\n{SECRET}\n-----END RSA PRIVATE KEY-----\n"


def masked(fleet, name="masked"):
    result = pdbaudit("snapshot", fleet.folder / name, "--mask-secrets", "--from", fleet.archive())
    assert (result.exit_code, "still holds" in result.stderr) == (0, True), result.stderr
    return fleet.folder / name


def text_of(snapshot):
    return b"".join(read_tar(snapshot).values()).decode("latin-1")


def findings(file, *options):
    rows = csv_rows(pdbaudit("audit", "--from", file, "--format=csv", *options).stdout)
    return [(row["id"], row["check"], row["severity"], row["receiver"]) for row in rows]


def test_a_secret_is_gone_from_every_place(fleet):
    facts = {"db": {"password": "0nly-a-Fact"}, "user_data": f"run {SECRET}", "role": "web"}
    web = fleet.host("web", facts=facts)
    web.include("app")
    web.find("Class", "App")["parameters"] = {"password": f" {SECRET}\n", "pin_password": 987654}
    exports = [
        web.export("Notify", f"as-{SECRET}", message={SECRET: [SECRET]}, copied="0nly-a-Fact"),
        web.export("Concat::Fragment", "login", target="/etc/a", content=f"pwd = x9Z\n{KEY}"),
    ]
    keeper = fleet.host("keeper")
    keeper.concat("/etc/a")
    keeper.collect(exports, token="0nly-an-Override")
    text = text_of(masked(fleet)).lower()
    secrets = SECRET, "0nly-a-Fact", "0nly-an-Override", "987654", "x9Z"
    assert [secret for secret in secrets if secret.lower() in text] == []
    assert '"role": "web"' in text
    assert findings(fleet.folder / "masked") == findings(fleet.archive())


@pytest.mark.parametrize(
    ("parameters", "is_exposed"),
    [
        ({"password": SECRET}, True),
        ({"password": 12345678}, True),
        ({"message": TOKEN}, True),
        ({"message": KEY}, True),
        ({"secret_blob": KEY}, True),
        ({"secret_blob": f"https://me:{SECRET}@db/"}, True),
        ({"http_auth_pair": f"me:{SECRET}"}, True),
        ({"password": f"$6$salt${SECRET}"}, False),
        ({"message": f"password = {{SSHA}}{SECRET}\n"}, False),
        ({"message": f"# password = {SECRET}\n"}, False),
        ({"salt": SECRET}, False),
    ],
)
def test_exposed_secret_judges_a_stand_in_as_it_did_the_secret(fleet, parameters, is_exposed):
    export = fleet.host("a").export("Notify", "a", **parameters)
    fleet.host("b").collect([export])
    snapshot = masked(fleet)
    assert not any(secret in text_of(snapshot) for secret in (SECRET, TOKEN, "12345678"))
    assert findings(snapshot) == findings(fleet.archive())
    assert bool(findings(snapshot)) is is_exposed


def test_a_reference_still_names_its_resource(fleet):
    title = f"login --password={SECRET}"
    export = fleet.host("a").export("Notify", "a", require=[f"Exec[{title}]"])
    taker = fleet.host("b")
    taker.declare("Exec", title)
    taker.collect([export])
    catalogs = SavedFile(masked(fleet)).read(Needs())
    (needed,) = (str(each.ref) for each in catalogs.resources if each.type == "Exec")
    assert (catalogs.exports[0].parameters["require"], SECRET in needed) == ([needed], False)


def test_a_password_that_is_also_a_name_is_not_given_away(fleet):
    fleet.host("a").export("Notify", "for guest", user="guest", password="guest", tag="guest")
    (export,) = SavedFile(masked(fleet)).read(Needs()).exports
    assert (export.title, export.parameters["user"]) == ("for guest", "guest")
    assert "guest" in export.tags
    assert export.parameters["password"].startswith("masked")


def test_an_audit_says_that_the_file_is_masked_even_when_saved_again(fleet):
    fleet.host("a").export("Notify", "a")
    pdbaudit("snapshot", fleet.folder / "again", "--from", masked(fleet))
    assert "secrets are masked" in pdbaudit("audit", "--from", fleet.folder / "again").stdout


def test_diff_sees_a_changed_secret_and_no_other(fleet):
    exports = [fleet.host(name).export("Notify", name, salt=SECRET) for name in "ab"]
    keeper = fleet.host("keeper")
    keeper.collect(exports)
    old = masked(fleet, "old")
    for host in (fleet.hosts[0], keeper):
        host.find("Notify", "a")["parameters"]["salt"] = SECRET.upper()
    rows = csv_rows(pdbaudit("diff", old, masked(fleet), "--format=csv").stdout)
    assert [(row["change"], row["title"]) for row in rows] == [("changes", "a")]


def test_another_key_gives_other_stand_ins_which_diff_refuses(fleet, monkeypatch):
    fleet.host("a").export("Notify", "a", password=SECRET)
    ours = masked(fleet, "ours")
    monkeypatch.setenv("XDG_STATE_HOME", str(fleet.folder / "state"))
    theirs = masked(fleet, "theirs")
    one, other = (SavedFile(file).read(Needs()).exports[0].parameters for file in (ours, theirs))
    assert one != other
    for pair in ((ours, theirs), (ours, fleet.archive()), (fleet.archive(), ours)):
        result = pdbaudit("diff", *pair)
        assert (result.exit_code, result.stdout, "masked alike" in result.stderr) == (3, "", True)


def test_the_key_is_private_and_a_bad_one_is_refused(fleet, monkeypatch):
    fleet.host("a").export("Notify", "a")
    masked(fleet)
    key = Path.home() / ".local/state/pdbaudit/mask.key"
    assert key.stat().st_mode & 0o777 == 0o600
    command = "snapshot", "--mask-secrets", "--from", fleet.archive()
    assert "would replace" in pdbaudit(*command, key).stderr
    key.write_text("")
    assert "is not a key" in pdbaudit(*command, fleet.folder / "out").stderr
    monkeypatch.setenv("XDG_STATE_HOME", str(key))
    assert "Set XDG_STATE_HOME" in pdbaudit(*command, fleet.folder / "out").stderr


def test_a_preview_works_from_it(fleet):
    site = Site(fleet)
    for host in (fleet.hosts[0], fleet.hosts[-1]):
        host.find("Notify", "web1")["parameters"]["password"] = SECRET
    for plans in (site.deployed, site.proposed):
        exported(plans["web1"])["password"] = "dummy"
    exported(site.proposed["web1"])["message"] = "b"
    result = site.run("--from", masked(fleet), "--format=json")
    (row,) = json.loads(result.stdout)["rows"]
    assert (result.exit_code, row["title"], row["reason"]) == (0, "web1", "message")
