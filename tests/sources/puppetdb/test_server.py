"""The live reader, against a real PuppetDB's recorded answers."""

import json
from collections import Counter
from dataclasses import FrozenInstanceError, astuple
from itertools import count

import pytest

from pdbaudit.api import ConnectionOptions, SavedFile, Server
from pdbaudit.common.files import QUERIES
from pdbaudit.fleet.selection import Needs
from pdbaudit.puppet import pql
from pdbaudit.sources.puppetdb import collected_in, counting, edges, server
from pdbaudit.sources.puppetdb.session import Session
from tests.sources.puppetdb.irregular import PEERS, as_if_large, as_if_too_large_to_prove, certname
from tests.sources.puppetdb.replay import COMPILED, IRREGULAR, URL, irregular_fleet
from tests.support.files import csv_rows
from tests.support.machine import pdbaudit
from tests.support.site_case import SITES, SiteCase

CSV = ("--format", "csv")
EVERYTHING = Needs(everything=True)
COUNTED = "group by resource, environment"
small_and_large = pytest.mark.parametrize("large", [False, True], ids=["small", "as if large"])


def as_if_huge(monkeypatch):
    """Prove only the containers on unusual nodes, as on a fleet of thousands."""
    as_if_too_large_to_prove(monkeypatch, unusual=collected_in.MOST_UNUSUAL)


def read_server():
    return Server(ConnectionOptions(URL)).read(EVERYTHING)


def by_name(catalogs):
    """Return all that a source says of a fleet, in a form that no numbering or order changes."""
    names = [node.name for node in catalogs.nodes]
    texts = [json.dumps(astuple(each), sort_keys=True) for each in catalogs.resources]
    containers = [*catalogs.containers, None]
    exports, held, declared = Counter(), Counter(), Counter()
    for export in catalogs.exports:
        content = json.dumps(export.parameters, sort_keys=True), export.at, export.tags
        exports[names[export.node], export.ref, content, export.containers, export.expanded] += 1
    for node, resource, container in zip(*astuple(catalogs.copies), strict=True):
        held[names[node], texts[resource], containers[container]] += 1
    for node, resource in zip(catalogs.declared.node, catalogs.declared.resource, strict=True):
        declared[names[node], texts[resource]] += 1
    described = {"exports": exports, "copies": held, "declared": declared}
    described["nodes"] = list(map(astuple, catalogs.nodes))
    for field in ("expansions", "code_names", "fact_names", "has_edges", "unsettled", "doubt"):
        described[field] = getattr(catalogs, field)
    return described


def assert_same_output(commands, source, archive):
    for command in commands:
        found, expected = pdbaudit(*command, *source), pdbaudit(*command, "--from", archive)
        assert found.exit_code in (0, 1), found.stderr
        assert found.stdout.splitlines() == expected.stdout.splitlines(), command
        assert found.exit_code == expected.exit_code, command


@pytest.mark.parametrize("shortcuts", [None, as_if_large, as_if_huge])
@pytest.mark.parametrize("name", [*COMPILED, *IRREGULAR])
def test_the_server_and_its_archive_give_the_same_catalogs(replay, monkeypatch, name, shortcuts):
    recording = replay(name)
    if shortcuts:
        shortcuts(monkeypatch)
    assert by_name(read_server()) == by_name(SavedFile(recording.archive).read(EVERYTHING))


@small_and_large
@pytest.mark.parametrize("name", COMPILED)
def test_commands_print_the_same_of_a_compiled_site(replay, monkeypatch, tmp_path, name, large):
    recording = replay(name)
    if large:
        as_if_large(monkeypatch)
    manifests = "--manifests", SITES / name / "site"
    commands = [("audit", *CSV), ("audit", *manifests, *CSV), ("flows", *manifests, *CSV)]
    commands += [("blame", *place, *CSV) for place in list(SiteCase(name).true_files())[:2]]
    if name == "daemon-leak":
        commands.append(("leaks", "--tag", "daemon.conf", *CSV))
    assert_same_output(commands, recording.source, recording.archive)
    assert pdbaudit("snapshot", tmp_path / "saved", *recording.source).exit_code == 0
    assert_same_output(commands, ("--from", tmp_path / "saved"), recording.archive)


@pytest.mark.parametrize("name", IRREGULAR)
def test_the_shortcuts_change_nothing_that_commands_print(replay, monkeypatch, name):
    recording = replay(name)
    as_if_large(monkeypatch)
    # So few sets of tags would not be merged.
    monkeypatch.setattr(edges, "MOST_SAMPLES", 4)
    commands = [
        ("audit", *CSV),
        ("flows", *CSV),
        ("leaks", "--target", PEERS, "--boundary", "rack", *CSV),
        ("blame", certname(irregular_fleet(name).odd), PEERS, *CSV),
    ]
    assert_same_output(commands, recording.source, recording.archive)
    assert any(COUNTED in query for query in recording.queries)


def test_an_all_to_all_exchange_is_counted_and_its_edges_are_sampled(replay, monkeypatch):
    recording = replay("two-classes")
    as_if_too_large_to_prove(monkeypatch)
    rows_sent = {}

    def count_rows(query, body):
        rows_sent[query] = len(json.loads(body))
        return body

    recording.change = count_rows
    flows = csv_rows(pdbaudit("flows", "--type", "sshkey", *CSV, *recording.source).stdout)
    assert len(flows) == 16 * 15
    for query, rows in rows_sent.items():
        assert rows < len(flows) / 3, query


@pytest.mark.parametrize(("name", "searched"), [("broken-exports", True), ("two-classes", False)])
def test_resources_with_an_exports_name_are_looked_for_only_in_declared_types(
    replay, name, searched
):
    recording = replay(name)
    assert_same_output([("audit", *CSV)], recording.source, recording.archive)
    of_names = "group by resource, type, title, parameters.alias"
    assert any(of_names in query for query in recording.queries) == searched


def test_a_deactivated_node_leaves_ghosts(replay):
    case = SiteCase("retired-node", replay("retired-node").source)
    assert case.inactive and case.runs
    for run in case.runs:
        assert case.finding_faults(run) == []


def test_what_is_read_cannot_be_changed(replay):
    replay("daemon-leak")
    catalogs = read_server()
    values = {"doubt": catalogs, "node": catalogs.copies, "expanded": catalogs.exports[0]}
    for field, value in values.items():
        with pytest.raises(FrozenInstanceError):
            setattr(value, field, None)


def with_values(value):
    """Return a function that puts this value in every column of an answer."""

    def damage(body):
        rows = json.loads(body) or [{"certname": None}]
        return json.dumps([dict.fromkeys(row, value) for row in rows])

    return damage


DAMAGE = {
    "cut short": lambda body: body[:-1],
    "empty": lambda body: "",
    "other keys": lambda body: '[{"error": "hunter2"}]',
    "other types": with_values({"password": "hunter2"}),
}


def test_any_damaged_answer_ends_in_exit_3_and_is_not_quoted(replay, monkeypatch, tmp_path):
    recording = replay("defines")
    as_if_too_large_to_prove(monkeypatch, for_findings=16)
    # So that the names of declared resources are asked for too.
    real_types = Session.declared_types
    monkeypatch.setattr(Session, "declared_types", lambda self: real_types(self) | {"Sshkey"})
    names, render = {}, pql.render

    def noting_the_name(name, /, **values):
        names[render(name, **values)] = name
        return render(name, **values)

    monkeypatch.setattr(pql, "render", noting_the_name)
    output = tmp_path / "output"
    commands = [("audit", "--boundary", "rack", "--output", output), ("snapshot", output)]
    tried = set()
    for worth_counting, command in zip((0, 10**6), commands, strict=True):
        monkeypatch.setattr(counting, "WORTH_COUNTING", worth_counting)
        recording.change = lambda query, body: body
        assert pdbaudit(*command, *recording.source).exit_code in (0, 1)
        output.unlink()
        for name in sorted(set(names.values()) - tried):
            tried.add(name)
            for kind, damage in DAMAGE.items():
                recording.change = lambda query, body, name=name, damage=damage: (
                    damage(body) if names[query] == name else body
                )
                result = pdbaudit(*command, *recording.source)
                assert (result.exit_code, result.stdout) == (3, ""), (name, kind)
                assert "answer" in result.stderr and "hunter2" not in result.stderr, (name, kind)
                assert list(tmp_path.iterdir()) == []
    # `status` and `simulate` ask the first two, and the others need a class that collects.
    left = {"fleet-catalog-count", "fleet-relationships"}
    left |= {"fleet-classes-by-node", "fleet-tag-carriers"}
    assert {path.stem for path in QUERIES.glob("fleet-*")} - tried == left


@pytest.mark.parametrize(("misfits", "exit_code"), [(server.ATTEMPTS - 1, 0), (server.ATTEMPTS, 3)])
def test_answers_that_do_not_fit_together_are_read_again(replay, misfits, exit_code):
    recording = replay("provenance")
    reads = []

    def lose_the_copies(query, body):
        if query.startswith("nodes"):
            reads.append(query)
        asks_parameters = query.startswith("resources[resource, type, title, parameters]")
        return "[]" if asks_parameters and len(reads) <= misfits else body

    recording.change = lose_the_copies
    result = pdbaudit("flows", *recording.source)
    assert (result.exit_code, len(reads)) == (exit_code, server.ATTEMPTS)


def test_a_catalog_that_is_replaced_during_the_read_is_unsettled(replay):
    recording = replay("daemon-leak")

    def replace_one(query, body):
        if not query.startswith("catalogs") or recording.queries.count(query) == 1:
            return body
        rows = sorted(json.loads(body), key=lambda row: row["certname"])
        rows[1]["hash"] = "another"
        return json.dumps(rows)

    recording.change = replace_one
    assert read_server().unsettled == {1}


def test_a_finding_on_a_catalog_that_changed_during_the_read_is_read_again(replay, monkeypatch):
    recording = replay("exceptions")
    as_if_large(monkeypatch)

    def replace_all_once(query, body):
        if not query.startswith("catalogs") or recording.queries.count(query) == 1:
            return body
        return json.dumps([row | {"hash": "another"} for row in json.loads(body)])

    recording.change = replace_all_once
    assert_same_output([("audit", *CSV)], recording.source, recording.archive)
    assert len([query for query in recording.queries if query.startswith("nodes")]) == 2


def test_the_reads_of_one_audit_share_the_timeout(replay, monkeypatch):
    replay("daemon-leak")
    clock, timeouts, connect = count(step=40), [], server.PuppetDB

    def noting_the_timeout(settings, progress):
        timeouts.append(settings.timeout)
        return connect(settings)

    monkeypatch.setattr(server, "monotonic", lambda: next(clock))
    monkeypatch.setattr(server, "PuppetDB", noting_the_timeout)
    source = Server(ConnectionOptions(URL, timeout=100))
    for again in (False, True, False):
        source.read(Needs(everything=True, again=again))
    assert timeouts == [100, 60, 100]


def test_a_node_that_declares_something_new_during_the_read_is_read_again(replay):
    recording = replay("daemon-leak")
    expected = by_name(read_server())

    def lose_one(query, body):
        if "group by resource, type, title, parameters" not in query or "is not null" not in query:
            return body
        return json.dumps(sorted(json.loads(body), key=lambda row: row["resource"])[1:])

    recording.change = lose_one
    already_asked = set(recording.queries)
    assert by_name(read_server()) == expected
    assert set(recording.queries) > already_asked


def test_a_server_with_no_catalogs_is_never_clean(replay):
    recording = replay("daemon-leak")
    recording.change = lambda query, body: "[]"
    result = pdbaudit("audit", *recording.source)
    assert (result.exit_code, "holds no catalogs" in result.stderr) == (3, True)


def test_an_unrecorded_query_is_named(replay, recorder):
    if recorder:
        pytest.skip("every query is being recorded")
    recording = replay("daemon-leak")
    with pytest.raises(AssertionError, match=r"reports \{\}\nRecord anew with"):
        pdbaudit("query", "reports {}", *recording.source)
