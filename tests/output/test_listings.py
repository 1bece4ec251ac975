"""What `flows` and `exports` list."""

import pytest


def ends(fleet, *args):
    """Run a command, and return the exporter and the receiver of each row."""
    return [(row["exporter"], row["receiver"]) for row in fleet.rows(*args)]


def test_one_end_of_a_flow(hosts):
    assert ends(hosts, "flows", "--exporter", "a") == [("a", "c"), ("a", "d")]
    assert ends(hosts, "flows", "--receiver", "c") == [("a", "c"), ("b", "c")]
    assert ends(hosts, "flows", "--exporter", "c") == []
    assert ends(hosts, "leaks", "--exporter", "b", "--receiver", "d") == [("b", "d")]
    assert ends(hosts, "leaks", "--receiver", "c") == []
    assert hosts.run("flows", "--receiver", "nobody").exit_code == 3


@pytest.mark.parametrize(
    ("option", "name", "titles"),
    [
        ("--exporter", "a", ["a"]),
        ("--exporter", "c", []),
        ("--receiver", "c", ["a", "b"]),
        ("--receiver", "a", []),
    ],
)
def test_the_exports_of_one_end(hosts, option, name, titles):
    assert [row["title"] for row in hosts.rows("exports", option, name)] == titles


@pytest.mark.parametrize("output_format", ["table", "csv", "json"])
def test_flows_show_the_copies_values_on_request(hosts, output_format):
    assert "invented" not in hosts.run("flows", "--format", output_format).stdout
    assert "invented" in hosts.run("flows", "--format", output_format, "--show-values").stdout


def test_lists_do_not_hide_that_a_query_reads_an_export(hosts):
    assert [row["readers"] for row in hosts.rows("exports")] == ["", ""]
    hosts.hosts[2].include("reader")
    query = 'resources { type = "Host" and exported = true and title = "a" }'
    hosts.manifest("reader", f"class reader {{ $rows = puppetdb_query('{query}') }}")
    assert [row["readers"] for row in hosts.rows("exports")] == ["1", "0"]
    assert "2; 1 by query" in hosts.run("exports").stdout
    assert "--via all" in hosts.run("flows").stderr
    assert "--via all" not in hosts.run("flows", "--format", "csv").stderr
