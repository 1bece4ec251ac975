"""A node with many collectors looks them up. It must find what trying each would."""

import pytest


@pytest.mark.parametrize(
    ("query", "self_collected"),
    [
        ("comment == 'RACK'", "certain"),
        ("host_aliases == 'www'", "certain"),
        ("tag == 'WEB' and title == 'a'", "certain"),
        ("title != 'b'", "certain"),
        ("comment == lookup('x')", "presumed"),
        ("comment == 'other'", "no"),
    ],
)
@pytest.mark.parametrize("others", [0, 10])
def test_a_node_matches_its_own_export_as_the_compiler_does(fleet, others, query, self_collected):
    host = fleet.host("a")
    host.export("Host", "a", comment="Rack", host_aliases=["www", "ftp"], tag="web")
    host.include("taker")
    collectors = [f"Host <<| tag == 'unused{number}' |>>" for number in range(others)]
    fleet.manifest("taker", f"class taker {{ {' '.join(collectors)} Host <<| {query} |>> }}")
    assert [row["self_collected"] for row in fleet.rows("exports")] == [self_collected]
