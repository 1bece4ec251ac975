import pytest

from pdbaudit.puppet.manifests import Scope, compile_error, matches, parse_collector, resolve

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
        ("", True, True),
        ("tag == 'SHOP'", True, True),
        ("tag == 'role::web'", True, True),
        ("tag != 'shop'", False, True),
        ("title == 'Web1'", True, True),
        ("title == 'web1'", False, True),
        ("name == 'Web1'", False, False),
        ("owner == 'WWW'", False, True),
        ("owner != 'WWW'", True, False),
        ("port == 80", True, True),
        ("port == '80'", False, False),
        ("on == 1", False, False),
        ("names == 'a'", False, True),
        ("names != 'a'", True, True),
        ("names == $facts['names']", True, False),
        ("require == Class['base']", False, True),
        ("require == 'Class[Base]'", True, None),
        ("title == undef", False, False),
        ("absent == undef", False, True),
        ("absent != 'x'", True, True),
        ("tag == 'eu' or tag == 'x' and tag == 'y'", True, True),
        ("(tag == 'eu' or tag == 'x') and tag == 'y'", False, False),
        ("tag == $unknown", None, None),
        ('tag == "SH${unknown}"', None, None),
        ('tag == "zone_${unknown}"', False, False),
        ('owner == "ww${unknown}ww"', False, False),
        ("tag == $unknown or port == 80", True, True),
        ("tag == $unknown and port == 81", False, False),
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
