import pytest

from tests.sources.puppetdb.connection.test_client import SENT, A, expect
from tests.support.machine import pdbaudit

VERSION = f"{A}/pdb/meta/v1/version"
COUNT = SENT | {"query": "nodes[count()] { catalog_timestamp is not null }"}


def test_status_shows_each_setting_with_its_origin(mock, machine, monkeypatch):
    mock.get(VERSION, json={"version": "8.8.1"})
    expect(mock, sent=COUNT, json=[{"count": 1200}])
    token = machine.write("token", "hunter2")
    monkeypatch.setenv("PDBAUDIT_TOKEN", str(token))
    result = pdbaudit("status", "--urls", A)
    assert result.exit_code == 0
    assert [" ".join(line.split()) for line in result.stdout.splitlines()[2:]] == [
        f"urls {A} --urls",
        "cacert this system's CAs default",
        "cert none default",
        "key none default",
        f"token {token} PDBAUDIT_TOKEN",
        "timeout 600 s default",
        "",
        f"PuppetDB 8.8.1 answers at {A}, and holds 1,200 active catalogs.",
    ]


@pytest.mark.parametrize(
    ("rows", "advice"), [([{"count": 0}], "storeconfigs"), ([{"other": 1}], "Check --urls")]
)
def test_status_fails_when_an_audit_would(mock, rows, advice):
    mock.get(VERSION, json={"version": "8.8.1"})
    expect(mock, sent=COUNT, json=rows)
    result = pdbaudit("status", "--urls", A)
    assert result.exit_code == 3
    assert advice in result.stderr


def test_status_shows_the_settings_even_when_they_fail(mock):
    mock.get(VERSION, body="<html>Sign in</html>")
    result = pdbaudit("status", "--urls", A)
    assert result.exit_code == 3
    assert A in result.stdout
    assert "a proxy's login" in result.stderr
