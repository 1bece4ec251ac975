"""Containers that tags prove, for one short query a class and no edges.

A copy inherits its container's tags, the container's name among them. So a copy that inherited
the tag of a class is in that class, if nothing else on its node could have handed the tag on.
"""

from collections.abc import Sequence

import numpy as np

from pdbaudit.fleet.codes import Codes, Mask, codes, distinct, marked, tally
from pdbaudit.puppet import pql
from pdbaudit.puppet.resources import Ref, may_wrap
from pdbaudit.sources.puppetdb.copies import CopyReader
from pdbaudit.sources.puppetdb.downloading import Copies, CopyDownloader, own_tags
from pdbaudit.sources.puppetdb.reading import Reading, all_of, among

MOST_CLASSES_ASKED = 20


def proven_by_tags(
    reader: CopyReader, copies: Copies, supposed: Codes, containers: Sequence[Ref], doubted: Mask
) -> Mask:
    """Those of the doubted copies that can only be in the class that they are supposed to be in."""
    downloader = reader.downloader
    reading = downloader.reading
    inheriting, rivalled = np.zeros(len(supposed), np.bool_), {}
    for code in largest_classes(supposed[doubted], containers)[:MOST_CLASSES_ASKED]:
        class_ = containers[code]
        rows = doubted & (supposed == code) & reader.known_to_inherit(copies, class_.code_name)
        if not rows.any():
            continue
        tags = None if reader.are_deduced(copies, rows) else _tags_of(downloader, copies, rows)
        inheriting |= rows
        rivalled[code] = reading.begin(_nodes_with_rivals, reading, class_, tags)
    for code, nodes in rivalled.items():
        inheriting &= (supposed != code) | ~nodes.result()[copies.node]
    return inheriting


def largest_classes(collected_in: Codes, containers: Sequence[Ref]) -> list[int]:
    """The codes of the classes among these containers; first the one that holds the most."""
    sizes = tally(collected_in, len(containers)).tolist()
    classes = [code for code, size in enumerate(sizes) if size and containers[code].type == "Class"]
    return sorted(classes, key=lambda code: -sizes[code])


def _tags_of(downloader: CopyDownloader, copies: Copies, rows: Mask) -> set[str]:
    # What stands at top scope does not get the name of its class as a tag.
    tags = {"main"}
    for code in distinct(copies.tagging[rows]):
        tags |= downloader.taggings.values[code].inherited
    for code in distinct(copies.resource[rows]):
        tags |= own_tags(downloader.resources.values[code])
    return tags


def _nodes_with_rivals(reading: Reading, class_: Ref, tags: set[str] | None) -> Mask:
    """Where something else has the tag of the class, and could hold copies with these tags."""

    def may_hold(name: str) -> bool:
        return tags is None or reading.without_hosts([name.lower()]) <= tags

    defines = [type_ for type_ in reading.types() if may_wrap(type_) and may_hold(type_)]
    others = pql.clause("title != $title", title=class_.title)
    if tags is not None:
        others = all_of(others, among("title", filter(may_hold, reading.class_titles)))
    carriers = pql.clause(
        'tag = $tag and type in $types and (type != "Class" or ($others))',
        tag=class_.code_name,
        types=["Class", "Node", *sorted(defines)],
        others=others,
    )
    rows = reading.ask_by_node("tag-carriers", carriers)
    return marked(codes(node for node, _ in rows), len(reading.nodes))
