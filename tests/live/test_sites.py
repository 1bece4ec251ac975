"""Every site in tests/sites, compiled afresh by real Puppet and read over mutual TLS."""

import pytest
import requests

from tests.live.choosing import SITES_IN_CI, with_some_in_ci
from tests.live.previewing import Preview, with_a_new_comment
from tests.support.machine import pdbaudit
from tests.support.site_case import DEBIAN_MODULES, SITE_NAMES, SITES, SiteCase

pytestmark = pytest.mark.live

COMPILABLE = [name for name in SITE_NAMES if (SITES / name / "site").is_dir()]


@pytest.mark.parametrize("name", with_some_in_ci(COMPILABLE, SITES_IN_CI))
def test_site(lab, name, tmp_path):
    lab.reset()
    record = lab.compile(SITES / name / "site")
    case = SiteCase(name, lab.connection_args, record)
    assert case.compile_faults() == []
    if lab.version == 7 or not uses_debian_modules(case):
        assert_stored_data_is_current(case, SiteCase(name))
    else:
        # Newer modules have other lines and write other text, but the same copies must flow.
        assert case.true_flows().keys() == SiteCase(name).true_flows().keys()

    # Before any node is deactivated: from then on PuppetDB exports no catalogs.
    archive = tmp_path / "export.tgz"
    lab.export(archive)
    assert_same_csv(case, SiteCase(name, ["--from", str(archive)]))
    assert_a_comment_changes_nothing(lab, SITES / name / "site", record, archive)

    for certname in case.inactive:
        lab.deactivate(certname)
    faults = [
        *case.flow_faults(),
        *case.collector_faults(lab.modules),
        *case.file_faults(),
        *(fault for run in case.runs for fault in case.finding_faults(run)),
    ]
    assert faults == []


def test_an_empty_server_is_never_clean(lab):
    lab.reset()
    case = SiteCase("no-catalogs", lab.connection_args)
    assert [fault for run in case.runs for fault in case.finding_faults(run)] == []


def uses_debian_modules(case):
    return any(place.startswith(DEBIAN_MODULES) for place in case.true_flows().values())


def assert_stored_data_is_current(fresh, stored):
    advice = f"Run: python -m tests.lab build {fresh.folder.name}"
    assert fresh.true_flows() == stored.true_flows(), advice
    assert fresh.true_files() == stored.true_files(), advice


def assert_a_comment_changes_nothing(lab, site, record, archive):
    """`preview` reproduces every node, but for those that real Puppet cannot compile either."""
    proposed = with_a_new_comment(site, archive.with_name("proposed"))
    said = Preview(lab, site, proposed, "--from", archive)
    assert (said.json["rows"], said.json["findings"], said.pauses) == ([], [], {})
    assert [node for node in said.unchecked if "error" not in record[node]] == [], said.unchecked


def assert_same_csv(server, archive):
    for command in ("exports", "flows", "audit"):
        live, saved = (case.run(command, "--format", "csv") for case in (server, archive))
        assert live.exit_code in (0, 1), live.stderr
        assert (live.exit_code, live.stdout) == (saved.exit_code, saved.stdout), command


@pytest.mark.parametrize("profile", ["low", "moderate", "full"])
def test_an_anonymized_archive_is_refused(lab, tmp_path, profile):
    lab.load(SITES / "daemon-leak/puppetdb.tgz")
    address = f"{lab.url}/pdb/admin/v1/archive?anonymization_profile={profile}"
    (tmp_path / "export.tgz").write_bytes(requests.get(address, timeout=60).content)
    result = pdbaudit("leaks", "--from", tmp_path / "export.tgz")
    assert (result.exit_code, "is anonymized" in result.stderr) == (3, True)
