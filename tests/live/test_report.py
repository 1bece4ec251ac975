"""`report` through a whole life, with real Puppet and PuppetDB, under cron's conditions."""

import csv
import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from playwright.sync_api import expect as expect_that

from tests.support.browser import chromium
from tests.support.machine import pdbaudit
from tests.support.reports import contents
from tests.support.site_case import SITES

pytestmark = pytest.mark.live

NEWCOMER = "- {certname: hostname4.example.com, facts: {role: new, rack: RE, address: 192.0.2.5}}\n"
NOBODY = 65534


def cron(*args):
    command = [Path(sys.executable).with_name("pdbaudit"), *args]
    environment = {"LC_ALL": "C", "PATH": "/usr/bin:/bin"}
    return subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8"
    )


def read_in_a_browser(folder):
    """The page of the first leak, whose data came straight from the server."""
    complaints = []
    with chromium() as browser:
        page = browser.new_page()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.goto((folder / "latest.html").as_uri())
        expect_that(page.locator("h1")).to_have_text("1 error needs attention; 1 sender is new")
        expect_that(page.locator("#age")).to_have_class("faint")
        expect_that(page.get_by_label("By class", exact=True)).to_be_checked()
        page.locator(".leak rect:visible").first.click(position={"x": 340, "y": 10})
        leak = page.locator(".finding[open]")
        expect_that(leak.locator(".fix")).to_contain_text("Remove @@")
        page.get_by_label("Host").fill("hostname2")
        rows = page.locator(".finding.error .exports tbody tr:visible")
        expect_that(rows).to_contain_text(["hostname2.example.com"] * 3)
    assert complaints == []


@pytest.mark.thorough
def test_a_whole_life(lab, tmp_path):
    site, folder = tmp_path / "site", tmp_path / "reports"
    shutil.copytree(SITES / "daemon-correct" / "site", site)
    manifest = site / "environments/production/modules/daemon/manifests/conf/b.pp"
    correct = manifest.read_text()
    successes = []

    def report():
        return cron("report", "--dir", folder, "--manifests", site, *lab.connection_args)

    def expect(exit_code, change, leaks):
        result = report()
        assert (result.returncode, result.stderr) == (exit_code, "")
        if change:
            assert result.stdout.splitlines()[0].endswith(f": {change}.")
            assert "host-local  Fragments of daemon::conf::b" in result.stdout
        else:
            assert result.stdout == ""
        written = contents(folder)
        del written[".pdbaudit-key"]
        files = {name: content.decode() for name, content in written.items()}
        rows = csv.DictReader(io.StringIO(files["latest.csv"]))
        assert sum(row["check"] == "host-local" for row in rows) == leaks
        assert ('"check": "host-local"' in files["latest.json"]) == bool(leaks)
        assert ("1 error needs attention" in files["latest.html"]) == bool(leaks)
        metrics = files["metrics.prom"]
        assert f'{{check="host-local",severity="error"}} {int(bool(leaks))}\n' in metrics
        subprocess.run(["promtool", "check", "metrics"], input=metrics, text=True, check=True)
        successes.append(float(re.search(r"(?m)^pdbaudit_last_success\w+ (.*)", metrics)[1]))
        assert sum(name.startswith("history/") for name in files) == 3 * len(successes)
        return result.stdout

    lab.reset()
    lab.compile(site)
    expect(0, None, leaks=0)

    manifest.write_text(correct.replace("concat::fragment {", "@@concat::fragment {"))
    lab.compile(site)
    assert "Remove @@" in expect(1, "1 new, 1 new sender", leaks=9)
    read_in_a_browser(folder)

    lab.compile(site, passes=1)
    expect(0, None, leaks=9)

    with (site / "nodes.yaml").open("a") as nodes:
        nodes.write(NEWCOMER)
    lab.compile(site)
    assert "on 1 more node: hostname4.example.com" in expect(1, "1 grown", leaks=16)
    assert b"By role" in contents(folder)["latest.html"], "the newcomer's fact is read unasked"

    before = contents(folder)
    lab.stop()
    try:
        down = report()
        plugin = pdbaudit("audit", "--format", "nagios", *lab.connection_args)
    finally:
        lab.start()
    assert (down.returncode, down.stdout, contents(folder)) == (3, "", before)
    assert lab.tls_url in down.stderr and "Traceback" not in down.stderr
    assert plugin.exit_code == 3 and re.fullmatch("PDBAUDIT UNKNOWN - .*\n", plugin.stdout)

    manifest.write_text(correct)
    lab.compile(site)
    expect(0, "1 resolved", leaks=0)
    expect(0, None, leaks=0)
    assert successes == sorted(set(successes))


def test_a_user_who_cannot_read_the_key_is_told_what_to_do(lab):
    # Root can read any key. It steps down after the imports, since its Python may be private.
    code = (
        "import importlib, os, pkgutil, pdbaudit, encodings.utf_8_sig, encodings.idna\n"
        "for module in pkgutil.walk_packages(pdbaudit.__path__, 'pdbaudit.'):\n"
        "    if module.name != 'pdbaudit.__main__': importlib.import_module(module.name)\n"
        "from pdbaudit.cli.main import main\n"
        f"if os.geteuid() == 0: os.setuid({NOBODY})\n"
        "main()"
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, mode in ("ca.pem", 0o644), ("client.pem", 0o644), ("client.key", 0):
            Path(shutil.copy(lab.ssl / file, folder)).chmod(mode)
        if os.geteuid() == 0:
            os.chown(folder, NOBODY, NOBODY)
        args = [arg.replace(str(lab.ssl), name) for arg in lab.connection_args]
        result = subprocess.run(
            [sys.executable, "-c", code, "report", "--dir", folder / "reports", *args],
            env={"LC_ALL": "C", "HOME": name},
            capture_output=True,
            text=True,
        )
    assert (result.returncode, result.stdout) == (3, ""), result.stderr
    assert "Cannot read the private key" in result.stderr
    assert "puppetserver ca generate" in result.stderr
