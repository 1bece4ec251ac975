"""What ae09e6b offered, and the files that it wrote, still work.

The snapshot is of the site broken-exports. The state and audit.json come from one `report` of it,
with policy.toml and the site's manifests in /srv/puppet/code. Never write these files anew.
"""

import inspect
import json
import shutil
from datetime import datetime
from pathlib import Path

import click
import pytest

from pdbaudit import api
from pdbaudit.cli.main import main
from tests.released.blind_fleet import blind_fleet
from tests.support.fleet_builder import FleetBuilder
from tests.support.machine import pdbaudit
from tests.support.site_case import SITES

STORED = Path(__file__).parent / "ae09e6b"
INTERFACE = json.loads((STORED / "interface.json").read_text())
AS_THEN = (
    *("--from", STORED / "fleet.snapshot", "--policy", STORED / "policy.toml"),
    *("--manifests", SITES / "broken-exports/site"),
)


@pytest.mark.parametrize("name", INTERFACE["flags"])
def test_every_command_keeps_its_flags(name):
    command = main
    for word in name.split():
        command = command.get_command(None, word)
    options = [each for each in command.params if isinstance(each, click.Option)]
    flags = {flag for option in options for flag in option.opts}
    assert set(INTERFACE["flags"][name].split()) <= flags


def key_paths(value, prefix=""):
    paths = set()
    if isinstance(value, list):
        for item in value:
            paths |= key_paths(item, prefix)
    elif isinstance(value, dict):
        for key, item in value.items():
            paths |= {prefix + key} | key_paths(item, f"{prefix}{key}.")
    return paths


@pytest.mark.parametrize("command", INTERFACE["formats"])
def test_columns_keep_their_places_and_keys_their_names(command):
    released = INTERFACE["formats"][command]
    as_csv = pdbaudit(*command.split(), "--demo", "--format", "csv").stdout
    assert as_csv.startswith(released["csv"])
    as_json = json.loads(pdbaudit(*command.split(), "--demo", "--format", "json").stdout)
    assert set(released["json"].split()) <= key_paths(as_json)


@pytest.mark.parametrize("name", INTERFACE["api"])
def test_public_names_keep_their_arguments(name):
    public, released = getattr(api, name), INTERFACE["api"][name].split()
    if released:
        assert list(inspect.signature(public).parameters)[: len(released)] == released


def test_checks_keep_their_names():
    assert set(INTERFACE["checks"]) <= set(api.CHECKS)
    assert set(INTERFACE["leak_checks"]) <= set(api.LEAK_CHECKS)


def rows_of(report):
    keys = ("type", "title", "exporter", "receiver", "exported_at", "collected_in", "collector_at")
    rows = set()
    for finding in report["findings"]:
        for row in finding["rows"]:
            rows.add((finding["id"].partition("-")[0], finding["check"], *map(row.get, keys)))
    return rows


def test_the_snapshot_and_the_policy_give_the_same_rows():
    then = json.loads((STORED / "audit.json").read_text())
    now = json.loads(pdbaudit("audit", *AS_THEN, "--format", "json").stdout)
    assert rows_of(now) == rows_of(then)
    assert (now["audited"], now["notices"]) == (then["audited"], then["notices"])


def test_the_starting_policy_still_says_nothing():
    assert api.load_policy(STORED / "starter.toml") == api.Policy()


def test_the_state_makes_nothing_new_and_resolves_nothing(tmp_path):
    shutil.copy(STORED / "state.json", tmp_path)
    for _ in range(2):
        result = pdbaudit("report", "--dir", tmp_path, "--info", *AS_THEN)
        assert (result.exit_code, result.output) == (0, "")


def test_a_state_with_blind_spots_says_none_of_them_again(fleet, reports):
    reports.folder.mkdir()
    shutil.copy(STORED / "blind-spots.state.json", reports.folder / "state.json")
    then = reports.state()
    # That release warned of every crossing of environments.
    options = "--info", "--boundary", "environment", *blind_fleet(fleet)
    assert pdbaudit("report", "--dir", reports.folder, *options).output == ""
    now = reports.state()
    assert (then["version"], now["version"]) == (1, 3)
    assert first_seen(now) == first_seen(then)


def first_seen(state):
    """Return when each id was first seen. A finding's places begin with the ids of its parts."""
    times = {}
    for finding in state["findings"]:
        for name in finding["places"] if state["version"] >= 3 else [finding["id"]]:
            times[name[:12]] = datetime.fromisoformat(finding["first_seen"])
    return times


def test_what_a_state_rested_on_is_still_needed_to_resolve_it(fleet, reports):
    reports.folder.mkdir()
    shutil.copy(STORED / "blind-spots.state.json", reports.folder / "state.json")
    source = blind_fleet(fleet)[:4]
    digest = " ".join(pdbaudit("report", "--dir", reports.folder, "--all", *source).stdout.split())
    assert "Resolved" not in digest
    for setting in ("--boundary dc", "--local sender", "[[restrict]]", "a shorter --stale-after"):
        assert f"it was found with {setting}" in digest


def test_a_place_that_the_state_knew_by_a_suffix_is_resolved_by_that_name(reports):
    reports.folder.mkdir()
    shutil.copy(STORED / "state.json", reports.folder)
    fleet = FleetBuilder(reports.scratch)
    fleet.host("keys.example.com").export("Notify", "fine")
    fleet.main_manifest("node default {}")
    arguments = "--check", "lost-value", "--dir", reports.folder, *fleet.write()
    assert "051cfd47eb49-a706" in pdbaudit("report", *arguments).stdout.partition("Resolved")[2]
