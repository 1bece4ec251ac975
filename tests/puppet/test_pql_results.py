import pytest

from pdbaudit.puppet.pql_results import results
from pdbaudit.puppet.pql_syntax import RefusedQueryError, parse_query

ROWS = [
    {"certname": "a", "line": 10, "file": "x", "facts": {"rack": 10, "side": "east"}},
    {"certname": "b", "line": None, "file": "y", "facts": {"side": "west"}},
    {"certname": "c", "line": 9, "file": "x", "facts": {"rack": 9, "side": "east"}},
]


def answer(query, rows=ROWS):
    return results(parse_query(query), rows)


@pytest.mark.parametrize(
    ("clauses", "certnames"),
    [
        ("", "abc"),
        ("order by line", "cab"),
        ("order by line desc", "bac"),
        ("order by file, certname desc", "cab"),
        ("order by certname limit 1 offset 1", "b"),
    ],
)
def test_order_and_paging(clauses, certnames):
    assert answer(f"inventory[certname] {{ {clauses} }}") == [{"certname": c} for c in certnames]


def test_a_dotted_field_is_one_column():
    assert answer("inventory[facts.rack] {}") == [{"facts.rack": n} for n in (10, None, 9)]


def test_counting():
    assert answer("inventory[count(line)] {}") == [{"count": 2}]
    assert answer("inventory[count()] {}", []) == [{"count": 0}]
    assert answer("inventory[facts.side, count()] { group by facts.side }") == [
        {"facts.side": "east", "count": 2},
        {"facts.side": "west", "count": 1},
    ]


@pytest.mark.parametrize(
    "query",
    [
        "inventory { limit 1 }",
        "inventory[max(facts.rack)] {}",
        "inventory[certname, count()] {}",
        "inventory { order by facts }",
        "inventory { order by facts.side }",
        "inventory[timestamp] {}",
    ],
)
def test_what_cannot_be_known_is_refused(query):
    with pytest.raises(RefusedQueryError):
        answer(query)
