"""Proves from tags in which class a copy was collected, with one short query for each class.

A copy inherits its container's tags, the container's name among them. So a copy that inherited the
tag of a class is in that class, unless something else on its node could have handed the tag on.
The same proof from edges takes about as long for 50 nodes as this does for a whole fleet.
"""

import numpy as np

from pdbaudit.fleet.codes import Codes, Mask, codes, distinct, marked
from pdbaudit.puppet import pql
from pdbaudit.puppet.resources import Ref, may_wrap
from pdbaudit.sources.puppetdb.copies import Copies, CopyDownloader, own_tags
from pdbaudit.sources.puppetdb.session import Session, all_of, among

MOST_CLASSES_ASKED = 20


def proven_by_tags(
    downloader: CopyDownloader,
    copies: Copies,
    container: Codes,
    classes: dict[int, Ref],
    counted: dict[str, set[str]],
) -> Mask:
    """Return the rows of `copies` that can only be in the class that `container` gives them.

    `classes` are the containers to try, by code. `counted` has each type whose copies' tags were
    only sampled, with the tags that have since been counted on all of them.
    """
    session = downloader.session
    proven = np.zeros(len(container), np.bool_)
    doubtful_nodes = {}
    for code, class_ in list(classes.items())[:MOST_CLASSES_ASKED]:
        rows = (container == code) & _known_to_have(downloader, copies, class_.code_name, counted)
        if not rows.any():
            continue
        proven |= rows
        tags = _all_tags(downloader, copies.where(rows), counted)
        doubtful_nodes[code] = session.pool.submit(_find_other_carriers, session, class_, tags)
    for code, nodes in doubtful_nodes.items():
        proven &= (container != code) | ~nodes.result()[copies.node]
    return proven


def _known_to_have(
    downloader: CopyDownloader, copies: Copies, tag: str, counted: dict[str, set[str]]
) -> Mask:
    """Return the rows of which it was read, or counted, that they inherited the tag."""
    by_group = []
    for group in downloader.tag_groups.values:
        # A resource has the tags of its own type wherever it is.
        type_tags = (group.type.lower(), *group.type.lower().split("::"))
        by_group.append(tag in group.inherited and tag not in type_tags)
    known: Mask = np.array(by_group)[copies.tag_group]
    for type_, counted_tags in counted.items():
        unknown = downloader.is_of_type(copies, type_)
        if tag in counted_tags:
            # A count says how many of a node's copies lack the tag, but not which.
            some_lack_it = marked(copies.node[unknown & ~known], len(downloader.session.nodes))
            unknown &= some_lack_it[copies.node]
        known &= ~unknown
    return known


def _all_tags(
    downloader: CopyDownloader, copies: Copies, counted: dict[str, set[str]]
) -> set[str] | None:
    """Return every tag that the copies have, or None if some were not read."""
    # What stands at top scope does not get the name of its class as a tag.
    tags = {"main"}
    for code in distinct(copies.tag_group):
        group = downloader.tag_groups.values[code]
        if group.type in counted:
            return None
        tags |= group.inherited
    for code in distinct(copies.resource):
        tags |= own_tags(downloader.resources.values[code])
    return tags


def _find_other_carriers(session: Session, class_: Ref, tags: set[str] | None) -> Mask:
    """Return the nodes where another container has the class's tag, and could hold the copies.

    A container cannot hold them if its own name is not among their `tags`.
    """

    def may_hold(name: str) -> bool:
        return tags is None or session.without_host_tags([name.lower()]) <= tags

    defines = [type_ for type_ in session.types() if may_wrap(type_) and may_hold(type_)]
    other_classes = pql.clause("title != $title", title=class_.title)
    if tags is not None:
        titles = [title for title in session.class_titles if may_hold(title)]
        other_classes = all_of(other_classes, among("title", titles))
    carriers = pql.clause(
        'tag = $tag and type in $types and (type != "Class" or ($others))',
        tag=class_.code_name,
        types=["Class", "Node", *sorted(defines)],
        others=other_classes,
    )
    nodes = [node for node, _ in session.ask_by_node("tag-carriers", carriers)]
    return marked(codes(nodes), len(session.nodes))
