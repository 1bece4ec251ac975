"""The lab is the version that PUPPET asks for, with nothing of the other mixed in."""

import json
import os
from pathlib import Path

import pytest

from tests.lab.programs import run
from tests.support.machine import pdbaudit
from tests.support.site_case import SITES

pytestmark = pytest.mark.live

WANTED = os.environ.get("PUPPET") or "7"


def test_the_server_and_the_compiler_are_the_version_asked_for(lab):
    lab.reset()
    lab.compile(SITES / "daemon-leak/site", passes=1)

    assert f"PuppetDB {WANTED}." in pdbaudit("status", *lab.connection_args).stdout
    compilers = lab.query('facts[value] { name = "puppetversion" }')
    assert {row["value"].split(".")[0] for row in compilers} == {WANTED}


def test_its_ruby_sees_that_puppet_and_no_other(lab):
    script = "puts [Puppet.version, $LOAD_PATH].to_json"
    version, load_path = json.loads(run(lab.ruby, "-rpuppet", "-rjson", "-e", script))

    assert version.startswith(f"{WANTED}.")
    assert len([folder for folder in load_path if Path(folder, "puppet.rb").exists()]) == 1
