"""A table of flows gives the same answers as a plain list of them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pdbaudit.fleet import columns
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.codes import NONE, codes, distinct_pairs, each_once
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.flows import CollectedAt, Copy, Flow, Flows
from pdbaudit.fleet.locations import Location
from pdbaudit.puppet.resources import Ref

NODES = [Node(f"n{number}", "staging" if number % 2 else "production") for number in range(4)]
PLACE = Location("a/manifests/init.pp", 1)
FAMILIES = [Family("Host", name, "", PLACE, range(3 * n, 3 * n + 3)) for n, name in enumerate("ab")]
SAME = {"tags": frozenset(), "containers": (), "expanded": False, "location": PLACE}
EXPORTS = [
    Export("Host", f"e{n}", {}, node=NODES[n % 4], family=FAMILIES[n // 3], position=n, **SAME)
    for n in range(6)
]
ROWS = st.lists(
    st.builds(
        Flow,
        st.sampled_from([None, *EXPORTS]),
        st.sampled_from([None, *NODES]),
        st.sampled_from([None, Copy("Host", "x", {}), Copy("Host", "y", {})]),
        st.sampled_from(
            [CollectedAt(), CollectedAt(Ref("Class", "A")), CollectedAt(Ref("Class", "B"))]
        ),
    ),
    max_size=25,
)
CODES = st.integers(NONE, 4) | st.just(2**31 - 2)
QUICK = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@pytest.fixture(
    scope="module", params=[0, 256], ids=["as for many rows", "as for few"], autouse=True
)
def _with_numpy_and_without(request):
    """Run each test twice, since a column handles few rows in plain Python."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(columns, "_FEW_ROWS", request.param)
        yield


def in_staging(node):
    return node is not None and node.environment == "staging"


@QUICK
@given(ROWS)
def test_where_and_unless_part_the_rows(rows):
    def touches_staging(row):
        return in_staging(row.receiver) or in_staging(row.export and row.export.node)

    flows = Flows.of(rows)
    assert list(flows.where(either_end=in_staging)) == list(filter(touches_staging, rows))
    assert list(flows.unless(either_end=in_staging)) == [r for r in rows if not touches_staging(r)]


@QUICK
@given(ROWS, ROWS)
def test_flows_from_different_tables_join_and_subtract(rows, others):
    assert list(Flows.joined([Flows.of(rows), Flows.of(others)])) == rows + others
    ends = {row[:2] for row in others}
    assert list(Flows.of(rows).without(Flows.of(others))) == [r for r in rows if r[:2] not in ends]


@QUICK
@given(ROWS)
def test_a_row_without_both_ends_never_crosses(rows):
    crossing = Flows.of(rows).where_ends_differ(
        lambda e: e.node.environment, lambda n: n.environment
    )
    whole = [row for row in rows if row.export and row.receiver]
    assert list(crossing) == [
        r for r in whole if in_staging(r.export.node) != in_staging(r.receiver)
    ]


@QUICK
@given(ROWS)
def test_routes_hold_every_traced_row_once(rows):
    expected = {}
    for row in rows:
        if row.export:
            expected.setdefault((row.export.family, row.collected_at.code_name), []).append(row)
    routes = {(family, code): list(flows) for family, code, flows in Flows.of(rows).by_route()}
    assert routes == expected


@QUICK
@given(ROWS)
def test_runs_spell_out_the_rows(rows):
    spelled = []
    for first, receivers in Flows.of(rows).runs():
        spelled += [(first.origin, receiver, first.collected_at) for receiver in receivers]
    assert spelled == [(row.origin, row.receiver, row.collected_at) for row in rows]


@QUICK
@given(st.lists(CODES))
def test_each_once_gives_the_values_in_order(values):
    assert each_once(codes(values)).tolist() == sorted(set(values))


@QUICK
@given(st.lists(st.tuples(CODES, CODES)))
def test_distinct_pairs_come_in_order(pairs):
    first, second = codes(pair[0] for pair in pairs), codes(pair[1] for pair in pairs)
    assert distinct_pairs(first, second) == sorted(set(pairs))
