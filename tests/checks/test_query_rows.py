"""A query's rows about other nodes are flows: for the listings, the policy and a change."""

import pytest

from tests.support.machine import pdbaudit

SCRAPERS = 'resources { type = "Class" and title = "Scraper" }'
EVERY_NODE = "nodes[certname] { }"


def site(fleet, *queries, scrapers=("ops1",)):
    """`app` sends each query from a line of its own. `ops2` is in another site."""
    calls = [f"$rows{n} = puppetdb_query('{query}')" for n, query in enumerate(queries)]
    fleet.manifest("app", "class app {\n" + "\n".join(calls) + "\n}")
    fleet.manifest("scraper", "class scraper {}")
    fleet.host("app", facts={"site": "north", "address": "10.0.0.1"}).include("app")
    for name, where in (("ops1", "north"), ("ops2", "south")):
        host = fleet.host(name, facts={"site": where, "address": f"{name}.lan"})
        host.include("scraper" if name in scrapers else "other")
    return fleet


def flows(fleet, *options):
    rows = fleet.rows("flows", "--via", "query", *options)
    return [(row["type"], row["title"], row["exporter"], row["receiver"]) for row in rows]


@pytest.mark.parametrize(
    ("query", "row"),
    [
        (f"nodes[certname] {{ {SCRAPERS} }}", ("Node", "ops1")),
        (f"inventory[facts.address] {{ {SCRAPERS} }}", ("Node", "ops1")),
        (f'facts[value] {{ name in ["site", "address"] and {SCRAPERS} }}', ("Node", "ops1")),
        (f"nodes[certname] {{ {SCRAPERS} order by certname limit 1 }}", ("Node", "ops1")),
        (SCRAPERS, ("Class", "Scraper")),
        (
            SCRAPERS.replace(" {", "[certname] {").replace("}", "group by certname }"),
            ("Class", "Scraper"),
        ),
    ],
)
def test_a_row_about_another_node_is_one_flow(fleet, query, row):
    assert flows(site(fleet, query)) == [(*row, "ops1", "app")]
    assert flows(fleet, "--type", row[0]) == [(*row, "ops1", "app")]
    assert fleet.alarms() == []


@pytest.mark.parametrize("query", ["nodes[count()] { }", 'nodes { certname = "app" }'])
def test_a_count_or_the_nodes_own_row_is_no_flow(fleet, query):
    assert flows(site(fleet, query)) == []


def test_a_flow_has_the_values_that_came_back(fleet):
    site(fleet, f'facts[value] {{ name = "address" and {SCRAPERS} }}')
    (row,) = fleet.json("flows", "--via", "query", "--show-values")
    assert row["parameters"] == {"address": "ops1.lan"}


@pytest.mark.parametrize(("scrapers", "crossing"), [(["ops1"], []), (["ops1", "ops2"], ["ops2"])])
def test_a_boundary_holds_for_rows(fleet, scrapers, crossing):
    site(fleet, f"nodes {{ {SCRAPERS} }}", scrapers=scrapers)
    alarms = [("cross-boundary", name, name, "app") for name in crossing]
    assert fleet.alarms("--boundary", "site") == alarms
    allow = '[[allow]]\ntype = "Node"\nreason = "meant"'
    assert fleet.alarms("--boundary", "site", policy=allow) == []
    for output_format in ("table", "markdown", "sarif", "json", "summary-csv"):
        result = fleet.run("audit", "--boundary", "site", "--format", output_format)
        assert result.exit_code == len(crossing)


@pytest.mark.parametrize(
    ("rule", "alarms"),
    [
        ('[[restrict]]\ntype = "Node"\nto_class = "app"', []),
        ('[[restrict]]\ntype = "Node"\nto_class = "other"', [("wrong-role", "ops1")]),
        ('[[restrict]]\ntype = "Node"\nfrom_class = "other"', [("wrong-source", "ops1")]),
        ('[[require]]\ntype = "Node"\nexported_by = "scraper"\nto_class = "app"', []),
        (
            '[[require]]\ntype = "Node"\ntitle = "ops*"\nto_class = "app"',
            [("missing-flow", "ops2")],
        ),
        # A rule that names no type is about exports alone, as it always was.
        ('[[restrict]]\nexported_by = "scraper"\nto_class = "other"', []),
    ],
)
def test_a_rule_that_names_their_type_holds_for_rows(fleet, rule, alarms):
    site(fleet, f"nodes {{ {SCRAPERS} }}")
    assert fleet.alarms(policy=rule) == [(check, name, name, "app") for check, name in alarms]
    assert fleet.run("audit", policy=rule).exit_code == len(alarms)


def test_the_graph_draws_a_row_from_the_class_that_was_asked_for(fleet):
    site(fleet, f"nodes {{ {SCRAPERS} }}")
    (edge,) = fleet.json("graph")["edges"]
    assert (edge["source"], edge["target"], edge["via"]) == ("scraper", "app", "query")
    assert fleet.json("graph", "--via", "collector")["edges"] == []


def test_collectors_counts_the_rows(fleet):
    (row,) = site(fleet, EVERY_NODE).rows("collectors", "--via", "query")
    assert (row["flows"], row["own"]) == ("2", "1")


ASKS = f"nodes[certname] {{ {SCRAPERS} }}"
LOST = [("left with nothing", ""), ("loses", "ops1")]


@pytest.mark.parametrize(
    ("queries", "scrapers", "changes"),
    [
        ([EVERY_NODE, ASKS], ["ops1"], []),
        # The query of every node still returns ops1, but for another purpose.
        ([EVERY_NODE, ASKS], [], LOST),
        ([EVERY_NODE, ASKS], ["ops2"], [("gains", "ops2"), ("loses", "ops1")]),
        # An edited query takes the place of the old one, wherever it stands.
        ([ASKS.replace("} }", "} order by certname }"), EVERY_NODE], ["ops1"], []),
        (
            [EVERY_NODE, ASKS.replace("Scraper", "Other")],
            ["ops1"],
            [("gains", "ops2"), ("loses", "ops1")],
        ),
        ([EVERY_NODE, ASKS.replace("Scraper", "Main")], ["ops1"], LOST),
    ],
)
def test_each_query_is_compared_by_itself(fleet, tmp_path, queries, scrapers, changes):
    before = type(fleet)(tmp_path / "before")
    before.folder.mkdir()
    site(before, EVERY_NODE, ASKS)
    old = before.archive(), "--old-manifests", before.code()
    rows = site(fleet, *queries, scrapers=scrapers).rows("diff", *old)
    assert [(row["change"], row["title"]) for row in rows if row["node"]] == changes


def test_a_peer_that_still_finds_itself_is_not_left_with_nothing(fleet):
    site(fleet, 'nodes { certname in ["app", "ops1"] }')
    result = pdbaudit("simulate", "--retire", "ops1", *fleet.write())
    assert (result.exit_code, "1 flow lost" in result.stdout) == (0, True)


@pytest.mark.parametrize("title", ["Scraper", "scraper"])
def test_a_rule_names_a_class_in_any_case(fleet, title):
    site(fleet, 'resources { type = "Class" and title = "Scraper" }')
    policy = f'[[restrict]]\ntype = "Class"\ntitle = "{title}"\nto_class = "scraper"'
    assert {check for check, *_ in fleet.alarms(policy=policy)} == {"wrong-role"}


def test_a_boundary_that_no_query_row_could_be_held_to_is_not_clean(fleet):
    site(fleet, 'resources { type = "Class" and title = "Scraper" }')
    fleet.host("apart", facts={"rack": "1"})
    assert fleet.run("audit", "--boundary", "rack").exit_code == 3
