"""A regex is said to fail by its case only if no capitalised name can match it."""

import random
import re

import pytest

from pdbaudit.puppet.regexes import fails_by_case


@pytest.mark.parametrize(
    "pattern",
    [
        *("^role", "role::web", "^Role::(web|db)$", "^(?:web|db)", "^web|::db", "^[a-z]+$"),
        *("^[Rr]ole::web.*", "WebServer", r"^Role::\w+::web"),
    ],
)
def test_a_pattern_in_the_wrong_case_fails(pattern):
    assert fails_by_case(pattern)


@pytest.mark.parametrize(
    "pattern",
    [
        *("web", "^Role::(web|Db)$", "^web|Db", "(?i)^role", "^[Rr]ole::[Ww]eb", "^r?Ole", "^.ole"),
        *("^(role::)?Web", r"^web|\bDb", "^[[:alpha:]]", "^(web", "", "^$", "^w{0,1}Eb", "^[^a]b"),
    ],
)
def test_a_pattern_that_may_match_or_is_not_understood_does_not_fail(pattern):
    assert not fails_by_case(pattern)


def test_no_name_matches_a_pattern_that_is_said_to_fail():
    chance, failing = random.Random(10), 0
    words = ["A", "Aa", "Ab", "B", "Ba", "Bab"]
    names = words + [f"{first}::{second}" for first in words for second in words]
    pieces = [*"aAbB^$.|?*+:", "::", "(a|B)", "(::b)", "[ab]", "[^a]", r"\w", "{2}"]
    for _ in range(3000):
        pattern = "".join(chance.choices(pieces, k=chance.randint(1, 6)))
        if fails_by_case(pattern):
            failing += 1
            assert not any(re.search(pattern, name) for name in names), pattern
    assert failing > 100
