"""Failures that are predicted for a node which only a node block shows."""

import pytest

NEVER_COMPILED = """
class monitor { Notify <<| tag == 't' |>> %s }
class unused { Notify <<| |>> }
node 'a', 'b' { @@notify { 'x': } }
%s
"""


def write_site(folder, monitor_has="", node_block="node 'mon' { include monitor }"):
    """Write the manifests, and return the option that gives them to pdbaudit."""
    manifests = folder / "site/manifests"
    manifests.mkdir(parents=True)
    (manifests / "site.pp").write_text(NEVER_COMPILED % (monitor_has, node_block))
    return "--manifests", folder / "site"


@pytest.mark.parametrize(
    ("node_block", "rows"),
    [
        ("node 'mon' { include monitor }", 2),
        ("node /^mon/ { class { 'monitor': } }", 2),
        ("node 'mon' { if $x { include monitor } }", 0),
        ("", 0),
    ],
)
def test_a_receiver_that_never_compiled_is_found_in_the_manifests(fleet, node_block, rows):
    for name in "ab":
        fleet.host(name).export("Notify", "x", tag="t", message=name)
    alarms = fleet.alarms(*write_site(fleet.folder, node_block=node_block))
    assert [check for check, *_ in alarms] == ["duplicate-export"] * rows


@pytest.mark.parametrize(
    ("monitor_has", "rows"),
    [
        ("", 1),
        ("package { 'other': }", 1),
        ("package { 'tools': }", 0),
        ("package { $list: }", 0),
        ("include some::module", 0),
    ],
)
def test_its_dependencies_are_looked_for_in_its_code(fleet, monitor_has, rows):
    fleet.host("a").export("Notify", "x", tag="t", require="Package[tools]")
    alarms = fleet.alarms(*write_site(fleet.folder, monitor_has))
    # If nothing stops the monitor, all that is wrong is that it does not exist yet.
    assert [check for check, *_ in alarms] == [
        "missing-dependency" if rows else "uncollected-export"
    ]


@pytest.mark.parametrize(("operator", "stops"), [("=>", False), ("+>", True)])
def test_its_collector_may_replace_the_relationship(fleet, operator, stops):
    fleet.host("a").export("Notify", "x", tag="t", require="Package[tools]")
    collector = f"Notify <<| |>> {{ require {operator} Class['main'] }}"
    fleet.main_manifest(f"node 'mon' {{ {collector} }}")
    assert bool(fleet.alarms("--check", "missing-dependency")) is stops


@pytest.mark.parametrize("has_facts", [True, False])
@pytest.mark.parametrize("broken_in", ["development", "production"])
def test_it_is_judged_by_the_code_of_its_own_environment(fleet, broken_in, has_facts):
    fleet.host("a").export("Notify", "x", tag="t", require="Package[tools]")
    fleet.host("d", "development")
    if has_facts:
        fleet.host("mon").compiled = None
    for environment in ("development", "production"):
        package = "" if environment == broken_in else "package { 'tools': }"
        fleet.main_manifest(f"node 'mon' {{ Notify <<| |>> {package} }}", environment)
    assert bool(fleet.alarms("--check", "missing-dependency")) is (broken_in == "production")
