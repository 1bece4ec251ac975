"""The index gives the verdicts that matching each export in turn does."""

from hypothesis import given, settings
from hypothesis import strategies as st

from pdbaudit.common.verdict import NO
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.export_index import ExportIndex, match
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.locations import Location
from pdbaudit.puppet.matching import AllOf, AnyOf, Comparison, Perhaps
from pdbaudit.puppet.values import UNKNOWN, Unknown

PLAIN = ["a", "A", "b", "1", 1, 1.0, True]
COMPARISONS = st.builds(
    Comparison,
    st.sampled_from(["tag", "title", "port"]),
    st.sampled_from(["==", "!="]),
    st.sampled_from([*PLAIN, None, ("a",), UNKNOWN, Unknown(("a", ""))]),
)


def compound_queries(parts):
    """Return a strategy for the `and`, the `or` and the Perhaps of smaller queries."""
    several = st.lists(parts, max_size=3).map(tuple)
    return st.one_of(several.map(AllOf), several.map(AnyOf), parts.map(Perhaps))


def varied_exports():
    """Yield exports with many kinds of title, tags and port."""
    place = Location("a/manifests/init.pp", 1)
    same = {"node": Node("a"), "containers": (), "expanded": False, "location": place}
    same["family"] = Family("Host", "a", "", place, range(0))
    for number, port in enumerate([*PLAIN, ["a"], None]):
        parameters = {} if port is None else {"port": port}
        tags = frozenset("ab1"[number % 4 :])
        yield Export("Host", "aAb"[number % 3], parameters, tags=tags, position=2 * number, **same)


EXPORTS = list(varied_exports())


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.recursive(COMPARISONS, compound_queries, max_leaves=5), max_size=3).map(tuple))
def test_it_agrees_with_matching_one_by_one(queries):
    verdicts = {export: match(queries, export) for export in EXPORTS}
    expected = {export: verdict for export, verdict in verdicts.items() if verdict is not NO}
    assert dict(ExportIndex(EXPORTS).matching(queries)) == expected
