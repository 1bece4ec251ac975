from hypothesis import given, settings
from hypothesis import strategies as st

from pdbaudit.fleet.codes import NONE, codes, distinct_pairs, each_once

seeded = settings(derandomize=True, max_examples=50, deadline=None, database=None)
code = st.integers(NONE, 4) | st.just(2**31 - 2)


@seeded
@given(st.lists(code))
def test_each_once_gives_the_values_in_order(values):
    assert each_once(codes(values)).tolist() == sorted(set(values))


@seeded
@given(st.lists(st.tuples(code, code)))
def test_distinct_pairs_come_in_order(pairs):
    first, second = codes(pair[0] for pair in pairs), codes(pair[1] for pair in pairs)
    assert distinct_pairs(first, second) == sorted(set(pairs))
