"""The advice on a control repository that real Puppet compiled."""

import json

from tests.support.site_case import SiteCase


def test_each_fix_starts_in_what_the_site_owns():
    output = SiteCase("control-repo").run("audit", "--manifests", "site", "--format", "json").stdout
    starts, fixes = {}, {}
    for finding in json.loads(output)["findings"]:
        if finding["severity"] != "info":
            assert finding["check"] not in starts
            starts[finding["check"]] = [place["file"] for place in finding["start_at"]]
            fixes[finding["check"]] = finding["fix"]
    assert starts["uncollected-export"][0] == "hieradata/hosts/web3.example.com.yaml"
    assert starts["empty-collector"][0] == "hieradata/hosts/front2.example.com.yaml"
    assert starts["exposed-secret"] == ["profile/manifests/web.pp", "hieradata/role/web.yaml"]
    assert "Archive::Job[logs] unique at profile/manifests/web.pp:4" in fixes["duplicate-export"]
    assert not any("web2.example.com.yaml" in fix for fix in fixes.values())
