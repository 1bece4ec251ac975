"""The checks begin while the server verifies its inferences, and that changes no result."""

import json
import threading
import time
import weakref

import pytest

from pdbaudit.api import ConnectionOptions, Server
from pdbaudit.audit import head_start
from pdbaudit.fleet.needs import Needs
from pdbaudit.sources.puppetdb import gathering, server
from pdbaudit.sources.puppetdb.reading import ChangedError, Reading
from tests.sources.puppetdb.irregular import as_if_large, as_if_too_large_to_prove
from tests.sources.puppetdb.replay import URL
from tests.support.machine import pdbaudit

JSON = ("--format", "json")
# Long enough never to pass in a working test, short enough to end a broken one.
PATIENCE = 20


@pytest.fixture
def built(monkeypatch):
    """The catalogs of which a fleet was built."""
    catalogs, build_fleet = [], head_start.build_fleet

    def noting(given):
        catalogs.append(given)
        return build_fleet(given)

    monkeypatch.setattr(head_start, "build_fleet", noting)
    return catalogs


def findings(*args):
    result = pdbaudit(*args, *JSON)
    assert result.exit_code == 1, result.stderr
    return json.loads(result.stdout)["findings"]


@pytest.mark.parametrize(
    ("name", "fact", "runs"), [("exceptions", "rack", 1), ("same-tags", "dc", 2)]
)
def test_the_checks_run_again_only_after_a_correction(replay, monkeypatch, built, name, fact, runs):
    site, command = replay(name), ("audit", "--boundary", fact)
    as_if_large(monkeypatch)
    found = findings(*command, *site.source)
    assert len(built) == runs
    assert found == findings(*command, "--from", site.archive)


def test_what_is_left_inferred_is_marked_though_the_checks_ran_before(replay, monkeypatch, built):
    site = replay("exceptions")
    as_if_too_large_to_prove(monkeypatch)
    (crossing, *_) = findings("leaks", "--type", "sshkey", "--boundary", "rack", *site.source)
    assert [catalogs.inferred for catalogs in built] == [frozenset()]
    assert {row["containment"] for row in crossing["rows"]} == {"inferred"}


def test_a_fault_on_a_catalog_that_changed_meanwhile_is_read_again(replay, monkeypatch, built):
    site = replay("exceptions")
    as_if_large(monkeypatch)

    def replace_all_once(query, body):
        if not query.startswith("catalogs") or site.queries.count(query) == 1:
            return body
        return json.dumps([row | {"hash": "another"} for row in json.loads(body)])

    site.change = replace_all_once
    assert findings("audit", *site.source) == findings("audit", "--from", site.archive)
    assert len([query for query in site.queries if query.startswith("nodes")]) == 2


def test_an_answer_that_fails_after_the_checks_began_is_no_audit(replay, monkeypatch, built):
    site = replay("exceptions")
    as_if_large(monkeypatch)
    site.change = lambda query, body: (
        body[:-1] if "target_type, count()" in query or "!(tag" in query else body
    )
    result = pdbaudit("audit", *site.source)
    assert (result.exit_code, result.stdout, len(built)) == (3, "", 1)
    assert "cut off" in result.stderr


def test_slow_checks_hold_up_no_query_and_use_none_of_the_timeout(replay, monkeypatch):
    site, clock, is_answered = replay("exceptions"), [0], threading.Event()
    as_if_large(monkeypatch)
    monkeypatch.setattr(server, "monotonic", lambda: clock[0])
    replaced_catalogs = Reading.replaced_catalogs

    def last_query(reading):
        replaced = replaced_catalogs(reading)
        is_answered.set()
        return replaced

    def slow_checks(supposed):
        assert is_answered.wait(PATIENCE)
        clock[0] += 10 * PATIENCE
        asked.extend(site.queries)

    monkeypatch.setattr(Reading, "replaced_catalogs", last_query)
    source, asked = Server(ConnectionOptions(URL, timeout=PATIENCE)), []
    first = source.read(Needs(namesakes=True, meanwhile=slow_checks))
    assert asked == site.queries
    assert len(source.read(Needs(namesakes=True, again=True)).exports) == len(first.exports)


def test_a_read_that_must_start_over_has_the_time_that_the_checks_took(replay, monkeypatch):
    replay("exceptions")
    as_if_large(monkeypatch)
    verify, connect, attempts, clients = gathering.verify, server.PuppetDB, [], []

    def changed_once(*args):
        attempts.append(args)
        if len(attempts) == 1:
            raise ChangedError
        return verify(*args)

    def noting(settings):
        clients.append(connect(settings))
        return clients[-1]

    def outlast_the_first_deadline(supposed):
        clients[0].__exit__()

    monkeypatch.setattr(gathering, "verify", changed_once)
    monkeypatch.setattr(server, "PuppetDB", noting)
    catalogs = Server(ConnectionOptions(URL)).read(Needs(meanwhile=outlast_the_first_deadline))
    assert len(attempts) == 2 and catalogs.exports


def test_a_corrected_fleet_takes_the_place_of_the_first_in_memory(replay, monkeypatch):
    site, build_fleet, trails = replay("same-tags"), head_start.build_fleet, []
    as_if_large(monkeypatch)

    def alone(catalogs):
        assert not any(trail() for trail in trails)
        fleet = build_fleet(catalogs)
        trails.append(weakref.ref(fleet.trail))
        return fleet

    monkeypatch.setattr(head_start, "build_fleet", alone)
    assert findings("audit", "--boundary", "dc", *site.source)
    assert len(trails) == 2


def test_no_download_waits_for_the_classes_while_it_holds_a_turn(replay, monkeypatch):
    site, ask_ahead = replay("exceptions"), Reading.ask_ahead
    as_if_large(monkeypatch)
    asked_before = []

    def classes_late(reading, query, *filters):
        if query != "classes":
            return ask_ahead(reading, query, *filters)
        return reading.begin(classes_at_last, reading)

    def classes_at_last(reading):
        # Let the other threads get as far as they can.
        time.sleep(0.3)
        asked_before.extend(site.queries)
        return list(reading.ask("classes"))

    monkeypatch.setattr(Reading, "ask_ahead", classes_late)
    assert pdbaudit("audit", "--timeout", str(PATIENCE), *site.source).exit_code in (0, 1)
    assert asked_before
    assert not any("tags]" in query for query in asked_before)
