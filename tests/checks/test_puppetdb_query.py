"""Exports that a puppetdb_query reads, and queries that cannot work."""

import pytest

from tests.support.files import csv_rows

CHECKS = 'type = "Watch" and exported = true'
MAIN = f'resources {{ {CHECKS} and tag = "main" }}'
REPORTS = 'reports[certname] { status = "failed" }'


def add_querying_node(fleet, call, **facts):
    """Add two nodes that export a Watch each, and return `monitor`, which makes the call."""
    fleet.manifest("sender", "class sender { @@watch { $name: } }")
    fleet.manifest("watch", "define watch ($port = 80) {}")
    fleet.manifest("reader", f"class reader {{\n{call}\n}}")
    for name, side in (("a", "east"), ("b", "west")):
        host = fleet.host(name, facts={"side": side})
        host.export("Watch", name, tag="main", port=443)
        host.include(side)
    monitor = fleet.host("monitor", facts={"side": "east", **facts})
    monitor.include("reader")
    return monitor


def query_flows(fleet):
    return [(row["exporter"], row["receiver"]) for row in fleet.rows("flows", "--via", "query")]


@pytest.mark.parametrize(
    "call",
    [
        f"$found = puppetdb_query('{MAIN}')",
        f"$query = '{MAIN}' $query.puppetdb_query.each |$row| {{ }}",
        """puppetdb_query("resources { type = 'Watch' and tag = '${facts['pool']}' }")""",
        f"""puppetdb_query(sprintf('resources {{ {CHECKS} and tag = "%s" }}', $facts['pool']))""",
        f'$q = @("END"/L)\n  resources {{ {CHECKS} \\\n  and tag = "${{facts[\'pool\']}}" }}\n'
        "  |-END\npuppetdb_query($q)",
        f"puppetdb_query(@(END))\n  {MAIN}\n  END",
        "puppetdb_query(['from', 'resources', ['extract', ['title'],"
        " ['and', ['=', 'type', 'Watch'], ['=', ['parameter', 'port'], 443]]]])",
    ],
)
def test_a_read_is_a_flow_however_the_query_is_written(fleet, call):
    add_querying_node(fleet, call, pool="main")
    assert query_flows(fleet) == [("a", "monitor"), ("b", "monitor")]
    assert fleet.rows("flows") == fleet.rows("audit") == []


@pytest.mark.parametrize(
    "narrowing",
    [
        'certname in inventory[certname] { facts.side = "east" }',
        'certname in facts[certname] { name = "side" and value = "east" }',
        'certname in resources[certname] { type = "Class" and title = "East" }',
        'nodes { certname ~ "^a" and deactivated is null }',
        '!(title in ["b"])',
        'node_state = "any" and certname ~ "^[[:lower:]]$" order by certname limit 1',
        r'certname ~ "^\\\\ya\\\\y"',
        'certname in fact_contents[certname] { path = ["side"] and value = "east" }',
        'certname in resources[certname] { (type = "Class" and title = "East") or '
        '(type = "Watch" and title = "a") }',
    ],
)
def test_a_sibling_that_the_query_leaves_out_is_uncollected(fleet, narrowing):
    add_querying_node(fleet, f"puppetdb_query('resources {{ {CHECKS} and {narrowing} }}')")
    assert query_flows(fleet) == [("a", "monitor")]
    assert fleet.alarms() == [("uncollected-export", "b", "b", "")]


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ("""puppetdb_query("resources { type = 'Watch' and ${lookup('x')} }")""", "not show"),
        (f"puppetdb_query('resources {{ {CHECKS} limit 1 }}')", "has a limit"),
        (f"puppetdb_query('resources {{ {CHECKS} and certname in {REPORTS} }}')", "of reports"),
        (f"if lookup('x') {{ puppetdb_query('resources {{ {CHECKS} and ') }}", "ends where"),
    ],
)
def test_a_query_that_cannot_be_answered_is_not_checked(fleet, call, reason):
    add_querying_node(fleet, call)
    answer = fleet.json("audit", policy='[[require]]\ntype = "Watch"\nto_class = "reader"')
    assert answer["findings"] == query_flows(fleet) == []
    assert [reason in gap["reason"] for gap in answer["not_checked"] if gap["nodes"]] == [True]


def test_a_query_that_puppetdb_refuses_is_one_error(fleet):
    add_querying_node(fleet, f"puppetdb_query('resources {{ {CHECKS} and certname in [] }}')")
    answer = fleet.json("audit")
    assert [(f["check"], f["severity"]) for f in answer["findings"]] == [("broken-query", "error")]
    assert not any(gap["nodes"] for gap in answer["not_checked"])
    assert "Left out" in fleet.run("flows", "--via", "query").stderr


def test_reads_satisfy_a_require_and_are_held_to_boundaries_and_roles(fleet):
    add_querying_node(fleet, f"puppetdb_query('{MAIN}')")
    assert fleet.alarms(policy='[[require]]\ntype = "Watch"\nto_class = "reader"') == []
    assert fleet.alarms("--boundary", "side") == [("cross-boundary", "b", "b", "monitor")]
    (finding,) = fleet.json("leaks", policy='[[restrict]]\ntitle = "a"\nto_class = "west"')[
        "findings"
    ]
    assert (finding["check"], finding["remedy"]) == ("wrong-role", None)
    assert "Narrow the query at reader/manifests/init.pp:2" in finding["fix"]


def test_a_query_does_not_make_up_for_a_collector_that_misses(fleet):
    add_querying_node(fleet, f"puppetdb_query('{MAIN}')")
    fleet.manifest("taker", "class taker { Watch <<| title == 'a' |>> }")
    fleet.host("lb").collect([fleet.hosts[0].find("Watch", "a")])
    assert fleet.alarms() == [("uncollected-export", "b", "b", "")]


@pytest.mark.parametrize(
    ("query", "evidence"),
    [
        ('resources { type = "watch" }', 'PuppetDB stores "Watch"'),
        ('resources { type = "Class" and title = "a::b" }', "first letters in capitals"),
        ('nodes { resources { type = "Class" and title = "east" } }', 'stores "East"'),
        ('nodes { certname = "${facts[fqdn]}" }', "single quotes"),
        (f"resources[parameters.prot] {{ {CHECKS} }}", "Did you mean 'port'"),
        ('resources[title] { type = "Watch" }', "repeats Watch[a]"),
        ('resources[certname, title] { type = "Watch" }', None),
        ('resources { type = "Class" and title = "Absent" }', None),
        ('resources { type = "Class" and (title = "east" or title = "East") }', None),
        ('resources { type = "Class" and (title = "east" or title = "west") }', 'stores "West"'),
        ('resources { type = "watch" or (type = "Class" and title = "east") }', 'stores "East"'),
        ('resources { type = "Watch" and exported = true or type = "host" }', '"Host"'),
        ('resources { type = "Class" and title in ["east", "west"] }', 'stores "West"'),
        ('resources { type = "Class" and title in ["east", "West"] }', 'stores "East"'),
        ('resources { type = "Class" and title in [] }', "lacks a value at character 42"),
        ('resources { exported = "true" }', "compares exported with a string"),
        (r'nodes { certname ~ "^a\d" }', "a backslash must be doubled"),
        (r'nodes { certname ~ "^a\\\\d" }', None),
        (r'nodes { certname ~ "^a\\\\z" }', r"the escape \z"),
        ('resources { type = "Class" and title = "main" }', None),
        ('resources { type = "Class" and title ~ "^ma" }', None),
        ('resources { type = "Class" and title != "east" }', None),
        ('resources { type = "Class" and !(title != "east") }', 'stores "East"'),
        ('resources { type in ["Class", "Watch"] and title = "b" and exported = true }', None),
        ('resources { type = "Class" or title = "east" }', None),
        ('resources { type = "Class" and title ~ "^(east|west)$" }', 'names like "East"'),
        ('resources { type = "Class" and title ~ "^(east|West)$" }', None),
        ('resources { type = "Class" and title ~ "(?i)^east" }', None),
        ('resources { type = "Class" and title ~ "^Role::" }', None),
        ('resources { type ~ "^watch" }', "no type matches"),
        ('nodes { resources { type = "watch" } or resources { type = "host" } }', '"Host"'),
        ('nodes { resources { type = "watch" } or certname = "a" }', 'stores "Watch"'),
        ('nodes { !(resources { type = "watch" }) }', None),
        ('nodes { certname = "$one" or certname = "$two" }', "single quotes"),
        ('nodes { certname in ["$one", "a"] }', "single quotes"),
        ('nodes { certname ~ "^a$" }', None),
        ('resources { tag = "pool_$pool" }', "single quotes"),
        ('resources { parameters.command = "echo ${HOME}" }', None),
        (f"resources[parameters.port, parameters.tag] {{ {CHECKS} }}", None),
    ],
)
def test_a_broken_query_is_told_from_one_that_is_right(fleet, query, evidence):
    add_querying_node(fleet, f"puppetdb_query('{query}')").declare("Watch", "a")
    found = fleet.json("audit", "--check", "broken-query")["findings"]
    assert [evidence in " ".join(each["evidence"]) for each in found] == (
        [True] if evidence else []
    )


@pytest.mark.parametrize(
    ("use", "is_broken"),
    [
        ("$rows.each |$row| { notice($row['parameters']['prot']) }", True),
        ("$rows.map |$n, $row| { \"${row['parameters']['prot']}\" }", True),
        ("$rows.each |$row| { $given = $row['parameters'] notice($given['prot']) }", True),
        ("$rows.each |$row| { notice($row['parameters']['port']['prot']) }", False),
        ("$rows.each |$row| { if $row['parameters']['prot'] { notice(1) } }", False),
        ("$rows.each |$row| { notice(pick($row['parameters']['prot'], 80)) }", False),
        ("$others.each |$row| { notice($row['parameters']['prot']) }", False),
    ],
)
def test_a_parameter_that_is_read_from_the_rows_must_exist(fleet, use, is_broken):
    add_querying_node(fleet, f"$rows = puppetdb_query('{MAIN}')\n{use}")
    assert fleet.alarms() == [("broken-query", "", "", "monitor")] * is_broken


@pytest.mark.parametrize(
    ("use", "is_broken"),
    [
        ("each |$row| { notice($row['title']) }", True),
        ("each |$row| { notice($row['certname']) }", False),
        ("map |$row| { $row['title'] }.sort.unique", False),
    ],
)
def test_a_repeated_title_matters_only_if_the_code_minds(fleet, use, is_broken):
    call = """puppetdb_query('resources[certname, title] { type = "Watch" }')"""
    add_querying_node(fleet, f"{call}.{use}").declare("Watch", "a")
    assert fleet.alarms() == [("broken-query", "a", "", "monitor")] * is_broken


def test_a_repeated_title_is_shown_with_its_reader_and_no_exporter(fleet):
    add_querying_node(fleet, """puppetdb_query('resources[title] { type = "Watch" }')""").declare(
        "Watch", "a"
    )
    lines = [line.split() for line in fleet.run("audit").stdout.splitlines()]
    assert ["title", "read", "by"] in lines and ["a", "monitor"] in lines


def test_collectors_lists_readers_only_when_asked(fleet):
    add_querying_node(fleet, f"puppetdb_query('{MAIN}')")
    assert fleet.rows("collectors") == []
    (row,) = fleet.rows("collectors", "--via", "query", "--type", "watch")
    assert (row["via"], row["container"], row["flows"]) == ("query", "class reader", "2")


def test_blame_doubts_a_fragment_beside_a_query(fleet):
    monitor = add_querying_node(fleet, f"puppetdb_query('{MAIN}')")
    monitor.concat("/etc/checks")
    for inside in ("local", "reader"):
        monitor.declare("Concat::Fragment", inside, inside, target="/etc/checks", content="x\n")
    lines = csv_rows(fleet.run("blame", "monitor", "/etc/checks", "--format", "csv").stdout)
    assert ["puppetdb_query at reader/" in line["note"] for line in lines] == [False, True]


@pytest.mark.parametrize(
    "query",
    [
        f"resources[count()] {{ {CHECKS} }}",
        f"nodes[certname] {{ resources {{ {CHECKS} }} }}",
        f"nodes {{ resources {{ {CHECKS} }} and certname in {REPORTS} }}",
        f'resources {{ tag = "main" and certname in {REPORTS} }}',
    ],
)
@pytest.mark.parametrize("is_about_them", [True, False])
def test_an_export_that_an_answer_depends_on_is_in_use(fleet, query, is_about_them):
    if not is_about_them:
        query = query.replace("Watch", "Host").replace("main", "other")
    add_querying_node(fleet, f"puppetdb_query('{query}')")
    rows = fleet.rows("audit", "--check", "uncollected-export")
    assert [row["title"] for row in rows] == ([] if is_about_them else ["a", "b"])


def test_the_exports_of_a_receiver_include_those_that_it_reads(fleet):
    add_querying_node(fleet, f"puppetdb_query('{MAIN}')")
    assert [row["title"] for row in fleet.rows("exports", "--receiver", "monitor")] == ["a", "b"]
    assert fleet.rows("exports", "--receiver", "a") == []
