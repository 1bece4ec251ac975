"""The client against a real PuppetDB and PostgreSQL."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import trustme

from pdbaudit.sources.puppetdb.connection.client import PuppetDB
from tests.support.machine import Machine, pdbaudit

pytestmark = pytest.mark.live
SITE = Path(__file__).parents[1] / "sites/daemon-leak/puppetdb.tgz"


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    return Machine(tmp_path, monkeypatch)


@pytest.fixture(scope="module", autouse=True)
def site(lab):
    lab.load(SITE)


def status(lab, *overrides):
    return pdbaudit("status", *lab.connection_args, *overrides)


def refusal(result):
    assert result.exit_code == 3
    return result.stderr


def test_mutual_tls(lab):
    result = status(lab)
    assert result.exit_code == 0
    assert f"answers at {lab.tls_url}, and holds 4 active catalogs" in result.stdout


def test_a_long_timeout_works_where_the_server_has_no_such_option(lab):
    assert status(lab, "--timeout=3600").exit_code == 0


def test_a_dead_first_url(lab):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        result = status(lab, f"--urls=https://127.0.0.1:{deaf.getsockname()[1]},{lab.tls_url}")
    assert f"answers at {lab.tls_url}" in result.stdout


def test_a_certname_outside_the_allowlist(lab):
    stranger = (f"--cert={lab.ssl / 'stranger.pem'}", f"--key={lab.ssl / 'stranger.key'}")
    message = refusal(status(lab, *stranger))
    assert "Permission denied" in message
    assert "stranger.pem to PuppetDB's certificate-allowlist" in message


def test_a_wrong_ca(lab, machine):
    other = machine.write("other.pem", trustme.CA().cert_pem.bytes())
    assert f"is not signed by {other}" in refusal(status(lab, f"--cacert={other}"))


def test_a_name_that_does_not_match(lab):
    by_address = lab.tls_url.replace("localhost", "127.0.0.1")
    assert "not for the name '127.0.0.1'" in refusal(status(lab, f"--urls={by_address}"))


def test_a_client_certificate_from_another_ca(lab, machine):
    leaf = trustme.CA().issue_cert("client")
    both = machine.write("foreign.pem", leaf.private_key_and_cert_chain_pem.bytes())
    assert "from another CA" in refusal(status(lab, f"--cert={both}", f"--key={both}"))


def test_no_client_certificate(lab):
    result = pdbaudit("status", f"--urls={lab.tls_url}", f"--cacert={lab.ssl / 'ca.pem'}")
    assert "give --cert and --key" in refusal(result)


def test_the_wrong_scheme(lab):
    assert "write https://" in refusal(status(lab, "-u", lab.tls_url.replace("https", "http")))
    assert "Check the port" in refusal(status(lab, "-u", lab.url.replace("http", "https")))


def test_crons_user_who_cannot_read_the_key(lab):
    # Not below pytest's own folder, which other users cannot enter.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        for file, mode in {"ca.pem": 0o644, "client.pem": 0o644, "client.key": 0}.items():
            Path(shutil.copy(lab.ssl / file, folder)).chmod(mode)
        # Root's rights go after the imports, since the checkout may be root's alone.
        program = (
            "import os, tabulate, encodings.idna\n"
            "import pdbaudit.sources.puppetdb.connection.client\n"
            "from pdbaudit.cli.main import main\n"
            "if os.geteuid() == 0: os.setuid(65534)\n"
            "main()"
        )
        files = ["--cacert=ca.pem", "--cert=client.pem", "--key=client.key"]
        done = subprocess.run(
            [sys.executable, "-c", program, "status", f"--urls={lab.tls_url}", *files],
            cwd=folder,
            env={"PATH": os.defpath, "LC_ALL": "C", "HOME": name},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
    assert done.returncode == 3
    assert "Permission denied. Run pdbaudit as a user who can read it" in done.stderr


def test_a_database_backend_killed_mid_answer(lab, machine, monkeypatch):
    # More than the sockets can buffer, so that the query is still open when the first row comes.
    lab.psql(
        "insert into catalog_resources (certname_id, resource, type, title, tags, exported) "
        "select certname_id, resource, 'Filler', n::text, array[repeat('x', 2000)], false "
        "from (select * from catalog_resources limit 1) one, generate_series(1, 20000) n"
    )
    real_rows = PuppetDB.rows

    def rows_with_a_kill(puppetdb, pql):
        rows = real_rows(puppetdb, pql)
        yield next(rows)
        backend = lab.psql(
            "select pid from pg_stat_activity where xact_start is not null "
            "and backend_type = 'client backend' and pid <> pg_backend_pid() "
            "and query ilike '%catalog_resources%'"
        )
        assert lab.psql(f"select pg_terminate_backend({int(backend)})") == "t"
        yield from rows

    monkeypatch.setattr(PuppetDB, "rows", rows_with_a_kill)
    pql = 'resources[title, tags] { type = "Filler" }'
    try:
        result = pdbaudit("query", pql, *lab.connection_args, "-o", machine.root / "rows")
    finally:
        lab.psql("delete from catalog_resources where type = 'Filler'")
    assert "was cut off" in refusal(result)
    assert list(machine.root.iterdir()) == []
