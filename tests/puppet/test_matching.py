"""A collector matches other nodes' exports as PuppetDB does, and its own as the compiler does."""

import pytest

from pdbaudit.common.verdict import MAYBE, NO, YES
from pdbaudit.manifests import Scope, parse_collector, resolve
from pdbaudit.puppet.matching import compile_error, matches

EXPORT = {
    "title": "Web1",
    "tags": ["file", "shop", "eu", "role::web"],
    "parameters": {
        "tag": ["Shop", "eu"],
        "owner": "www",
        "port": 80,
        "names": ["a", "b"],
        "on": True,
        "require": "Class[Base]",
    },
}


def query(text):
    scope = Scope(facts={"names": ["a", "b"]})
    return resolve(parse_collector(f"File <<| {text} |>>"), scope).queries[0]


@pytest.mark.parametrize(
    ("text", "by_others", "by_exporter"),
    [
        ("", YES, YES),
        ("tag == 'SHOP'", YES, YES),
        ("tag == 'role::web'", YES, YES),
        ("tag != 'shop'", NO, YES),
        ("title == 'Web1'", YES, YES),
        ("title == 'web1'", NO, YES),
        ("name == 'Web1'", NO, NO),
        ("owner == 'WWW'", NO, YES),
        ("owner != 'WWW'", YES, NO),
        ("port == 80", YES, YES),
        ("port == '80'", NO, NO),
        ("on == 1", NO, NO),
        ("names == 'a'", NO, YES),
        ("names != 'a'", YES, YES),
        ("names == $facts['names']", YES, NO),
        ("require == Class['base']", NO, YES),
        ("require == 'Class[Base]'", YES, MAYBE),
        ("title == undef", NO, NO),
        ("absent == undef", NO, YES),
        ("absent != 'x'", YES, YES),
        ("tag == 'eu' or tag == 'x' and tag == 'y'", YES, YES),
        ("(tag == 'eu' or tag == 'x') and tag == 'y'", NO, NO),
        ("tag == $unknown", MAYBE, MAYBE),
        ('tag == "SH${unknown}"', MAYBE, MAYBE),
        ('tag == "zone_${unknown}"', NO, NO),
        ('owner == "ww${unknown}ww"', NO, NO),
        ("tag == $unknown or port == 80", YES, YES),
        ("tag == $unknown and port == 81", NO, NO),
    ],
)
def test_matching(text, by_others, by_exporter):
    assert matches(query(text), **EXPORT, own=False) is by_others
    assert matches(query(text), **EXPORT, own=True) is by_exporter


def test_a_tag_that_is_no_string_stops_the_compile():
    assert "must be a string" in compile_error(query("tag == $names"))
    assert compile_error(query("tag == 'a' or port == 80")) is None


def test_queries_can_key_a_cache():
    texts = ["p == 1", "p == 1", "p == true", "p == 1.0", "p == $names"]
    assert len({query(text) for text in texts}) == 4
