"""Fragments that sort into another instance's section."""

import pytest

from tests.support.catalog import FRAGMENT

PATH = "/etc/pools"
MISPLACED = [("misplaced-fragment", "shop member", "shop-host", "")]


def audit_pools(
    fleet, header, member, order, footer=None, between=None, title="{} {}", **parameters
):
    """Return the alarms for a server with the pools shop and wiki, and one member for each.

    In the texts and in the members' `order`, {} is the pool. The headers' orders are 1-{}.
    """
    exports = {}
    for pool in ("shop", "wiki"):
        exported = {"content": member.format(pool), "order": order.format(pool), **parameters}
        host = fleet.host(f"{pool}-host")
        exports[pool] = host.export(FRAGMENT, f"{pool} member", target=PATH, **exported)
    server = fleet.host("server")
    server.concat(PATH)
    if between:
        server.declare(FRAGMENT, "members", target=PATH, content=between, order="2-all")
    for pool, export in exports.items():
        instance = server.declare("Pool", pool)
        own = [("head", header, f"1-{pool}"), ("foot", footer, f"1-{pool}-z")]
        for line, (part, text, place) in enumerate(own):
            if text:
                local = {"target": PATH, "content": text.format(pool), "order": place}
                at = "pool.pp", line + 1
                server.add_fragment(instance, title.format(pool, part), local, at)
        server.add_fragment(instance, export["title"], export["parameters"])
    return fleet.alarms("--check", "misplaced-fragment")


@pytest.mark.parametrize(
    ("header", "member", "order", "alarms"),
    [
        ("listen {}\n", "  server {}\n", "3-{}", MISPLACED),
        ("[{}]\n", "host_{} = 1\n", "3-{}", MISPLACED),
        ("upstream {} {{ # a pool\n", "server {};\n", "3-{}", MISPLACED),
        ("listen {}\n", "  server {}\n", "1-{}-m", []),
        ("pool {}\n", "member of {}\n", "3-{}", []),
        ("# {}\n", "  server {}\n", "3-{}", []),
        ("[{}]\n", "[{}/member]\nx = 1\n", "3-{}", []),
        ("pool {} {{\n}}\n", "  member of {}\n", "3-{}", []),
    ],
)
def test_only_a_file_with_sections_can_misplace(fleet, header, member, order, alarms):
    assert audit_pools(fleet, header, member, order) == alarms


def test_a_member_that_names_where_it_lands_is_info(fleet):
    assert audit_pools(fleet, "listen {}\n", "  server {}\n", "3-{}", tag="wiki") == []
    assert fleet.guesses("misplaced-fragment") == ["its parameters or tags name wiki"]


def test_members_may_have_a_section_of_their_own(fleet):
    assert audit_pools(fleet, "[{}]\n", "{} = 1\n", "3-{}", between="[members]\n") == []


def test_members_may_follow_all_the_closed_blocks(fleet):
    assert audit_pools(fleet, "pool {} {{\n", "  member of {}\n", "3-{}", footer="}}\n") == []


@pytest.mark.parametrize("title", ["{0}", "cfg-{0}_{1}", "{1} of {0} on {0}.example.com"])
def test_a_header_is_known_by_the_name_in_its_title(fleet, title):
    assert audit_pools(fleet, "listen {}\n", "  server {}\n", "3-{}", title=title) == MISPLACED


@pytest.mark.parametrize(
    ("order", "member", "own_member", "is_misplaced"),
    [
        ("5", "  192.0.2.1\n", "", True),
        ("20", "  192.0.2.1\n", "", False),
        ("5", "server other { }\n", "", False),
        ("5", "  192.0.2.1\n", "  192.0.2.2\n", False),
    ],
)
def test_a_fragment_outside_an_empty_block(fleet, order, member, own_member, is_misplaced):
    export = fleet.host("a").export(FRAGMENT, "peer", target=PATH, content=member, order=order)
    receiver = fleet.host("b")
    receiver.concat(PATH)
    receiver.declare(FRAGMENT, "head", target=PATH, content="peers {\n" + own_member, order="10")
    receiver.declare(FRAGMENT, "tail", target=PATH, content="}\n", order="30")
    receiver.collect([export])
    assert fleet.alarms() == [("misplaced-fragment", "peer", "a", "")] * is_misplaced
