"""The roles of resources, and what the containment edges of a catalog say."""

from itertools import pairwise

import pytest

from pdbaudit.fleet.classifier import Containment, Role, role_of
from pdbaudit.puppet.resources import Ref

STAGE, MAIN, BLOCK = Ref("Stage", "main"), Ref("Class", "main"), Ref("Node", "default")
WEB, VHOST, MEMBER = Ref("Class", "Web"), Ref("Web::Vhost", "a"), Ref("Pool::Member", "a")
FRAGMENT, NATIVE = Ref("Concat::Fragment", "a"), Ref("Concat_fragment", "a")


def containment(*chains):
    """Return the edges of these chains, in which each resource contains the next."""
    edges = Containment()
    for chain in chains:
        for outer, inner in pairwise(chain):
            edges.add(outer, inner)
    return edges


@pytest.mark.parametrize(
    ("type_", "exported", "file", "tags", "role"),
    [
        ("Host", True, "a.pp", [], Role.EXPORT),
        ("Host", True, None, [], Role.EXPORT),
        ("Host", False, None, [], Role.COPY),
        ("Host", False, "a.pp", [], Role.OWN),
        ("Class", False, None, [], Role.OWN),
        ("Concat_fragment", False, "a.pp", ["concat::fragment"], Role.INNER_FRAGMENT),
        ("Concat_fragment", False, "a.pp", ["concat_fragment"], Role.OWN),
        ("Concat_fragment", False, None, ["concat::fragment"], Role.COPY),
    ],
)
def test_roles(type_, exported, file, tags, role):
    assert role_of(type_, exported, file, tags) is role


def test_a_node_block_names_the_code_only_where_it_holds_the_export_itself():
    edges = containment([STAGE, MAIN, BLOCK, VHOST, MEMBER])
    assert edges.code_around(VHOST) == ("node default", "main")
    assert edges.code_around(MEMBER) == ("web::vhost", "main")


def test_an_expansion_stops_at_fragments_and_leaves_classes_out():
    edges = containment([VHOST, MEMBER, FRAGMENT, NATIVE], [VHOST, WEB])
    assert edges.expansion(VHOST) == {VHOST: {MEMBER}, MEMBER: {FRAGMENT}}


def test_an_export_is_expanded_where_it_has_children_or_an_inner_fragment():
    edges = containment([WEB, VHOST, WEB], [MEMBER, FRAGMENT])
    assert [edges.is_expanded(ref, []) for ref in (MEMBER, VHOST, FRAGMENT)] == [True, False, False]
    assert edges.is_expanded(FRAGMENT, ["a"])


def test_a_circle_of_edges_ends():
    edges = containment([VHOST, MEMBER, VHOST])
    assert edges.code_around(VHOST) == ("pool::member",)
    assert edges.expansion(VHOST) == {VHOST: {MEMBER}, MEMBER: {VHOST}}
