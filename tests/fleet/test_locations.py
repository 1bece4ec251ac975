"""Where a finding says that its code is."""

import pytest

from tests.support.patching import MAY_GO_UNCOLLECTED


def leak_from_staging(fleet, environment="production"):
    """Make a pool member in staging reach a balancer in another environment."""
    export = fleet.host("a", "staging").export("Host", "a", inside="pool::member", line=2)
    fleet.host("b", environment).collect([export], inside="profile::balancer")
    fleet.manifest("pool::member", "class pool::member {\n  @@host { 'a': }\n}")
    fleet.manifest("profile::balancer", "class profile::balancer {\n\n  Host <<| |>>\n}")


def test_a_place_has_its_declaration_and_its_collector_with_who_owns_each(fleet):
    leak_from_staging(fleet)
    for environment in (fleet.code() / "environments").iterdir():
        (environment / "Puppetfile").write_text("mod 'acme-pool', '1.0.0'\n")
    (place,) = fleet.json("leaks")["findings"][0]["places"]
    assert [tuple(each.values()) for each in (place["location"], *place["related"])] == [
        ("pool/manifests/member.pp", 2, "staging", True),
        ("profile/manifests/balancer.pp", 3, "production", False),
    ]


@pytest.mark.parametrize(("environment", "said"), [("production", ""), ("canary", " (canary)")])
def test_a_finding_writes_every_path_from_the_module_down(fleet, environment, said):
    leak_from_staging(fleet, environment)
    result = fleet.run("leaks", "--boundary", "environment", policy=MAY_GO_UNCOLLECTED)
    text = " ".join(result.stdout.split())
    assert "exported at pool/manifests/member.pp:2 on 1 node" in text
    assert f"collected at profile/manifests/balancer.pp:3{said} Host" in text
    assert f"change the query at profile/manifests/balancer.pp:3{said} to" in text
    assert "environments/" not in text
    assert fleet.rows("leaks")[0]["collector_at"].startswith(f"environments/{environment}/modules/")
