"""Which file takes a fragment, and what text it adds, in each version of concat."""

import pytest

from tests.support.catalog import FRAGMENT

DEFERRED = "Deferred({'name' => 'f', 'arguments' => [\"%s\"]})"


def file_text(fleet, path="/f"):
    """Return the text of a concat file on the host lb, as `blame` assembles it."""
    result = fleet.run("blame", "lb", path, "--plain")
    assert result.exit_code == 0
    return result.stdout_bytes.decode()


def collect_fragment(fleet, type_, file_tags, **parameters):
    """Make the host lb collect one fragment, and declare the file /f with these tags."""
    export = fleet.host("a").export(type_, "a", content="a\n", **parameters)
    balancer = fleet.host("lb")
    balancer.declare("Concat_file", "/f", tag=file_tags)
    balancer.collect([export])


@pytest.mark.parametrize(
    ("type_", "parameters", "arrives"),
    [
        (FRAGMENT, {"target": "any thing!", "tagging": "pool"}, True),
        (FRAGMENT, {"target": "pool"}, True),
        (FRAGMENT, {"target": "/f", "tagging": "other"}, True),
        (FRAGMENT, {"target": "pool", "tagging": "other"}, False),
        (FRAGMENT, {"target": "other", "tag": "pool"}, False),
        ("Concat_fragment", {"target": "other", "tag": "pool"}, True),
        ("Concat_fragment", {"target": "other", "tag": ["_f", "pool"]}, True),
        ("Concat_fragment", {"target": "other", "tag": ["pool", "more"]}, False),
    ],
)
def test_one_of_a_files_tags_is_enough(fleet, type_, parameters, arrives):
    collect_fragment(fleet, type_, ["_f", "pool"], **parameters)
    assert file_text(fleet) == ("a\n" if arrives else "")
    assert fleet.alarms() == ([] if arrives else [("orphan-fragment", "a", "a", "lb")])


@pytest.mark.parametrize(("parameters", "expected"), [("$tagging = undef", "a\n"), ("", "")])
def test_it_is_not_enough_for_an_older_concat(fleet, parameters, expected):
    collect_fragment(fleet, "Concat_fragment", ["_f", "pool"], target="other", tag="pool")
    fleet.manifest("concat", f"define concat ({parameters}) {{ }}")
    fleet.manifest("taker", "class taker { Concat_fragment <<| |>> }")
    assert file_text(fleet) == expected
    assert bool(fleet.alarms("--check", "orphan-fragment")) == (not expected)


@pytest.mark.parametrize(
    ("path", "content", "expected"),
    [
        ("/f", "a", "a\n"),
        ("/f", "a\r\n", "a\r\n"),
        ("C:/f", "a", "a\r\n"),
        ("C:\\f", "a\n", "a\n\r\n"),
        ("C:/f", "a\r\n", "a\r\n"),
        ("\\\\server\\share\\f", "a\r\n\n", "a\r\n\n"),
    ],
)
def test_ensure_newline_is_crlf_on_windows(fleet, path, content, expected):
    host = fleet.host("lb")
    host.concat(path, ensure_newline=True)
    host.declare(FRAGMENT, "a", target=path, content=content)
    assert file_text(fleet, path) == expected


@pytest.mark.parametrize(
    ("create", "content", "removed"), [(False, "", True), (False, "a", False), (True, "", False)]
)
def test_an_empty_file_may_be_removed(fleet, create, content, removed):
    host = fleet.host("lb")
    host.concat("/f", create_empty_file=create)
    host.declare(FRAGMENT, "a", target="/f", content=content)
    assert ("create_empty_file" in fleet.run("blame", "lb", "/f").stderr) == removed


@pytest.mark.parametrize(("create", "header"), [(False, "+++ /dev/null"), (True, "+++ /f")])
def test_a_diff_shows_a_removed_file_and_no_deferred_source(fleet, create, header):
    export = fleet.host("a").export(FRAGMENT, "a", target="/f", content=DEFERRED % "x")
    balancer = fleet.host("lb")
    balancer.concat("/f", create_empty_file=create)
    balancer.collect([export])
    fleet.manifest("taker", "class taker { Concat::Fragment <<| |>> }")
    shown = fleet.run("simulate", "--remove", "taker/manifests/init.pp:1", "--diff").stdout
    assert header in shown
    assert "-<unknown text of 'a'>" in shown


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (DEFERRED % "x", "[pdbaudit: unknown text: a Deferred, which the agent works out]\n"),
        ("# see Deferred({'name' => 'f'})\n", "# see Deferred({'name' => 'f'})\n"),
    ],
)
def test_a_deferred_is_not_the_files_text(fleet, content, expected):
    host = fleet.host("lb")
    host.concat("/f")
    host.declare(FRAGMENT, "a", target="/f", content=content)
    assert file_text(fleet) == expected


@pytest.mark.parametrize(
    ("form", "checks"), [("%s", {"host-local", "exposed-secret"}), (DEFERRED, {"lost-value"})]
)
def test_a_deferreds_source_is_no_evidence(fleet, form, checks):
    fleet.sharing([form % f"\n[B]\nloc = n{n}\npassword = s3cr3t-{n}\n" for n in (1, 2, 3)])
    assert {row["check"] for row in fleet.rows("audit")} == checks
