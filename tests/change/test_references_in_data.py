"""A relationship may be spelt in Hiera, where no manifest shows it."""

import pytest

HIERARCHY = "version: 5\nhierarchy: [{name: nodes, path: 'nodes/%{trusted.certname}.yaml'}]"


@pytest.mark.parametrize(
    ("reference", "in_doubt"),
    [
        ("Host[a1]", True),
        ("Host['a1']", True),
        ("Host[a%{facts.rack}]", True),
        ("Host[gateway]", False),
        ("Host[db%{facts.rack}]", False),
        ("Service[a1]", False),
    ],
)
def test_a_fix_is_not_proven_if_data_names_a_copy(fleet, reference, in_doubt):
    hosts = [
        fleet.host("a1"),
        fleet.host("a2"),
        fleet.host("b1", "staging"),
        fleet.host("b2", "staging"),
    ]
    exports = [host.export("Host", host.name) for host in hosts]
    for host in hosts:
        host.collect(exports)
    fleet.manifest("sender", "class sender { @@host { $trusted['certname']: } }")
    fleet.manifest("taker", "class taker { Host <<| |>> }")
    staging = fleet.code() / "environments/staging"
    (staging / "hiera.yaml").write_text(HIERARCHY)
    (staging / "data/nodes").mkdir(parents=True)
    (staging / "data/nodes/b1.yaml").write_text(f'app::needs: "{reference}"')
    fix = fleet.rows("leaks")[0]["fix"]
    assert "That ends 8 leaked flows" in fix
    assert ("Not proven" in fix) is in_doubt
    assert ("data/nodes/b1.yaml" in fix) is in_doubt
