"""Reads the relationships that stored catalogs have with a few given resources.

A catalog holds each `require`, `before`, `notify` and `subscribe` as an edge, with its title worked
out. Audits do not need these edges, so they are read only on request, and snapshots lack them.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from typing import Any

import msgspec
from msgspec import Struct

from pdbaudit.fleet.selection import Relationship
from pdbaudit.puppet import pql
from pdbaudit.puppet.resources import Ref
from pdbaudit.sources.records import decode
from pdbaudit.sources.snapshot import TarMember
from pdbaudit.sources.whole_catalogs import WireCatalog

_PARAMETER_OF_EDGE = {
    "required-by": "require",
    "subscription-of": "subscribe",
    "before": "before",
    "notifies": "notify",
}
_NODES_PER_QUERY = 50
_MOST_TITLES_IN_A_QUERY = 200


class _EdgeRow(Struct):
    certname: str
    source_type: str
    source_title: str
    target_type: str
    target_title: str
    relationship: str


def relationships_in_archive(
    members: Iterable[TarMember], wanted: Mapping[str, Set[Ref]]
) -> set[Relationship]:
    """Return the relationships in an export archive that have a wanted resource at either end."""
    relationships: set[Relationship] = set()
    for name, content in members:
        if name.parent.name != "catalogs" or name.suffix != ".json" or name.name.startswith("._"):
            continue
        catalog = decode(content, WireCatalog, name)
        for edge in catalog.edges or ():
            ends = edge.source.ref, edge.target.ref
            relationships.update(_if_wanted(wanted, catalog.certname, edge.relationship, *ends))
    return relationships


def relationships_on_server(
    send: Callable[[str], Iterator[dict[str, Any]]], wanted: Mapping[str, Set[Ref]]
) -> set[Relationship]:
    """Return the relationships in PuppetDB that have a wanted resource at either end."""
    relationships: set[Relationship] = set()
    for query in _queries(wanted):
        for answer in send(query):
            row = msgspec.convert(answer, _EdgeRow)
            ends = Ref(row.source_type, row.source_title), Ref(row.target_type, row.target_title)
            relationships.update(_if_wanted(wanted, row.certname, row.relationship, *ends))
    return relationships


def _queries(wanted: Mapping[str, Set[Ref]]) -> Iterator[str]:
    """Yield queries for the edges of the wanted resources. They may return a few more."""
    certnames = sorted(wanted)
    for start in range(0, len(certnames), _NODES_PER_QUERY):
        nodes = certnames[start : start + _NODES_PER_QUERY]
        refs: set[Ref] = set()
        for certname in nodes:
            refs.update(wanted[certname])
        types, titles = sorted({ref.type for ref in refs}), sorted({ref.title for ref in refs})
        can_list_titles = len(titles) <= _MOST_TITLES_IN_A_QUERY and all(map(pql.fits, titles))
        for end in ("source", "target"):
            template = f"certname in $nodes and {end}_type in $types"
            if can_list_titles:
                template += f" and {end}_title in $titles"
            which = pql.clause(template, nodes=nodes, types=types, titles=titles)
            yield pql.render("fleet-relationships", which=which)


def _if_wanted(
    wanted: Mapping[str, Set[Ref]], certname: str, kind: str, source: Ref, target: Ref
) -> Iterator[Relationship]:
    """Yield the relationship behind an edge, if it is one and either end is wanted."""
    parameter, refs = _PARAMETER_OF_EDGE.get(kind), wanted.get(certname, ())
    if parameter is None or not (source in refs or target in refs):
        return
    # An edge leads from the resource that is applied first.
    if parameter in ("require", "subscribe"):
        yield Relationship(certname, target, parameter, source)
    else:
        yield Relationship(certname, source, parameter, target)
