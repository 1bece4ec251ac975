"""What exported defines expand to.

Two nodes that apply an export show what it becomes. If they differ, the define names its
resources after the node, and every node that applies it is asked.
"""

from collections import defaultdict
from collections.abc import Sequence

from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.catalogs import StoredExport
from pdbaudit.fleet.classifier import Expansions, add_expansion
from pdbaudit.fleet.codes import codes, distinct, marked
from pdbaudit.puppet import pql
from pdbaudit.puppet.resources import FRAGMENT, Ref, may_wrap
from pdbaudit.sources.puppetdb.downloading import Copies, CopyDownloader, first_and_last
from pdbaudit.sources.puppetdb.edges import ContainmentByNode, NodeResource, descendants
from pdbaudit.sources.puppetdb.reading import Filter, Reading


def read_inner_fragments(
    reading: Reading, exports: Sequence[StoredExport], scope: Filter
) -> dict[int, set[str]]:
    """By node, the titles of its exported fragments that it applies too."""
    titles: dict[int, set[str]] = defaultdict(set)
    if any(export.type == FRAGMENT for export in exports):
        for node, row in reading.ask_by_node("applied-fragments", scope):
            titles[node].add(row.title)
    return titles


def read_expansions(
    downloader: CopyDownloader, exports: Sequence[StoredExport], copies: Copies, scope: Filter
) -> tuple[Expansions, ContainmentByNode]:
    """The fleet's expansions, and the edges below the exports on their own exporters."""
    reading, resources = downloader.reading, downloader.resources.values
    wrapping = [code for code in distinct(copies.resource) if may_wrap(resources[code].type)]
    wrappers = _holding(copies, wrapping, len(resources))
    samples = _expanding_exports(reading, exports, scope)
    for rows in first_and_last(wrappers.resource, wrappers.node):
        samples.update(downloader.located(wrappers.where(rows)))
    below = descendants(reading, samples)

    expansions: Expansions = {}
    first_seen: dict[Ref, Expansions] = {}
    varying_types = set()
    for node, top in samples:
        found = below[node].expansion(top)
        add_expansion(expansions, found)
        if found and first_seen.setdefault(top, found) != found:
            varying_types.add(top.type)

    varying = [code for code in wrapping if resources[code].type in varying_types]
    rest = set(downloader.located(_holding(wrappers, varying, len(resources)))) - samples
    below_rest = descendants(reading, rest)
    for node, top in rest:
        add_expansion(expansions, below_rest[node].expansion(top))
    return expansions, below


def _holding(copies: Copies, resources: list[int], size: int) -> Copies:
    return copies.where(marked(codes(resources), size)[copies.resource])


def _expanding_exports(
    reading: Reading, exports: Sequence[StoredExport], scope: Filter
) -> set[NodeResource]:
    """The exported defines that may have children on their exporters, going by tags."""
    expanding: set[NodeResource] = set()
    for type_, alike in grouped(exports, lambda export: export.type).items():
        if may_wrap(type_):
            inside = pql.clause("tag = $name and type != $type", name=type_.lower(), type=type_)
            nodes = dict(reading.ask_by_node("expanding-nodes", inside, scope))
            expanding.update((each.node, each.ref) for each in alike if each.node in nodes)
    return expanding
