"""`pdbaudit blame`: one file on one node, with the host and manifest that each line came from.

The file is rebuilt from the node's catalog as a list of parts. For a concat, each part is a
fragment, in the order in which the agent joins them. For any other file, such as /etc/hosts, each
part is an entry that a collected resource writes, and the rest of the file is unknown.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple, TextIO

from pdbaudit.common.errors import CannotAuditError, UsageError
from pdbaudit.common.escaping import printable
from pdbaudit.common.grouping import grouped
from pdbaudit.common.masking import mask
from pdbaudit.common.verdict import MAYBE, NO
from pdbaudit.common.wording import did_you_mean, some
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.concats import Piece
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import UNKNOWN_COLLECTOR, CollectedAt
from pdbaudit.fleet.selection import require_nodes
from pdbaudit.formats.merging import NO_ORIGIN, MergeError, merge_fragments
from pdbaudit.output.terminal import Terminal
from pdbaudit.output.writer import Listing, write_listing
from pdbaudit.puppet.concat import ConcatFile
from pdbaudit.puppet.core_types import ENTRY_TYPES, Purging, entry_text, written_path
from pdbaudit.puppet.resources import (
    Ref,
    Resource,
    hide_regex_node_titles,
    host_name,
    normalise_ref,
    short_path,
    strings,
)

_COLUMNS = (
    *("line", "text", "host", "declared_at", "fragment"),
    *("inside", "collected", "note", "order", "collector"),
)
_UNTRACED = "collected, but its export is gone or cannot be told from another's"
_NO_CONTENT = "no content is stored"
_PRESUMED = "presumed: the node exports it, and seems to collect it too"
_ONLY_ENTRIES = (
    "these are the entries that exported resources write, and the rest of the file is unknown"
)


@dataclass(frozen=True)
class FilePart:
    """A FilePart is the text that one fragment or resource adds to the file, and its source."""

    text: str | None  # None: PuppetDB does not hold it
    fragment: str = ""  # the name of the fragment or resource
    inside: str = ""  # the exported define that declares it, if any
    host: str = ""  # the node that declares it; empty if the export cannot be found
    declared_at: str = ""
    collected: bool = False  # it comes from another node
    presumed: bool = False  # it is the node's own export, which the node seems to collect
    note: str = ""
    order: str = ""
    collector: str = ""  # the collector's place or, if that is unknown, the class around it


@dataclass(frozen=True)
class BlamedFile:
    """A BlamedFile is a file on a node, as far as the node's catalog shows it."""

    node: str
    path: str
    parts: list[FilePart]
    not_joined: str  # why the real file is not simply these parts joined; empty if it is
    why_removed: str = ""  # why the agent removes the file; empty if it writes it
    is_whole: bool = True  # False: the parts are only some entries of the file
    info: str = ""  # a remark on the whole file, such as that nothing purges its entries

    @property
    def text(self) -> str:
        """Return the file's text, with a line in brackets wherever that cannot be known."""
        texts = [f"[pdbaudit: {self.not_joined}]\n"] if self.not_joined else []
        for part in self.parts:
            texts.append(f"[pdbaudit: {part.note}]\n" if part.text is None else part.text)
        return "".join(texts)

    @property
    def why_inexact(self) -> str:
        """Return why `text` is not what the agent writes, or an empty string if it is."""
        if self.why_removed:
            return f"{self.why_removed}, so the agent removes it"
        reasons = [self.not_joined] if self.not_joined else []
        if unknown := [f"'{part.fragment}'" for part in self.parts if part.text is None]:
            reasons.append(f"the text of {some(unknown)} is not in PuppetDB")
        return ", and ".join(reasons)

    def lines(self) -> Iterator[tuple[int | None, str, FilePart]]:
        """Yield the number, the masked text and the part of each line.

        A line that two parts share comes twice. Unknown text and entries have no number.
        """
        number = 1
        for part in self.parts:
            # A private key can be recognised only before it is split into lines.
            text = mask(part.text or "")
            if part.text is None or not self.is_whole:
                yield None, text, part
                continue
            *whole_lines, rest = text.split("\n")
            for line in whole_lines:
                yield number, line + "\n", part
                number += 1
            if rest:
                yield number, rest, part


def find_node(fleet: Fleet, name: str) -> Node:
    """Return the one active node with this certname or host name, or raise an error."""
    nodes = [node for node in require_nodes(fleet.nodes, name) if node.audited]
    if not nodes:
        raise CannotAuditError(f"{name} is deactivated or expired.")
    if len(nodes) > 1:
        raise UsageError(f"'{name}' could be {some(certnames(nodes))}. Give the whole certname.")
    return nodes[0]


def blame_file(fleet: Fleet, node: Node, name: str) -> BlamedFile:
    """Rebuild the node's file that has this path, or its concat that has this title."""
    concats = fleet.concats.assembled(node)
    for concat, pieces in concats.items():
        if name in (concat.path, concat.title):
            return _blame_concat(fleet, node, concat, pieces)
    entries = _entries_by_path(fleet, node)
    if name in entries:
        return _blame_entries(fleet, node, name, entries[name])
    hint = _suggest_path(name, [*(concat.path for concat in concats), *entries])
    raise CannotAuditError(
        f"{node.name} has no concat file '{name}', and collects nothing into it.{hint}"
    )


def _suggest_path(name: str, paths: list[str]) -> str:
    """Return a sentence on which of the paths the user may have meant, or an empty string."""
    folder = name.rstrip("/") + "/"
    if in_folder := [path.removeprefix(folder) for path in paths if path.startswith(folder)]:
        return f" In that folder it has {some(in_folder, 8)}."
    return did_you_mean(name, paths) or (f" It has {some(paths, 8)}." if paths else "")


class _Applied(NamedTuple):
    """A resource that the node applies. `export` is its export, or the exported define above it."""

    resource: Resource
    export: Export | None
    is_collected: bool  # from another node
    presumed: bool = False  # it is the node's own export, which the node seems to collect
    collected_at: CollectedAt = UNKNOWN_COLLECTOR


def _file_part(
    node: Node, applied: _Applied, name: str, text: str | None, notes: list[str]
) -> FilePart:
    """Return the part that has this text, with where it comes from."""
    resource, export, is_collected, presumed, at = applied
    host, declared_at = node.name, resource.at
    if export:
        host, declared_at = export.node.name, export.at
    elif is_collected:
        host, declared_at, notes = "", "", [_UNTRACED, *notes]
    return FilePart(
        text=text,
        fragment=name,
        inside=str(export.ref) if export and export.ref != resource.ref else "",
        host=host,
        declared_at=declared_at,
        collected=is_collected,
        presumed=presumed,
        note="; ".join([_PRESUMED, *notes] if presumed else notes),
        collector=str(at.location) if at.location else hide_regex_node_titles(at.code_name),
    )


# Concat files


def _blame_concat(fleet: Fleet, node: Node, concat: ConcatFile, pieces: list[Piece]) -> BlamedFile:
    if not concat.present:
        raise CannotAuditError(f"{concat.path} on {node.name} has ensure => absent.")
    collected_at = {flow.export: flow.collected_at for flow in fleet.concats.flows.to(node)}
    parts = []
    for piece in pieces:
        at = collected_at[piece.export] if piece.export and piece.foreign else UNKNOWN_COLLECTOR
        parts.append(_fragment_part(fleet, node, concat, piece, at))
    not_joined = ""
    # `numeric_key[0][0]` is 0 for an order that is a number, and 1 for a word.
    if concat.numeric and len({piece.fragment.numeric_key[0][0] for piece in pieces}) > 1:
        not_joined = "the agent fails on a numeric order that mixes numbers and words"
    elif concat.format != "plain":
        try:
            parts = _merge_parts(concat, parts)
        except MergeError as error:
            not_joined = f"the fragments are to be merged as {concat.format}, but {error}"
    why_removed = ""
    if concat.is_removed_with(piece.fragment for piece in pieces):
        why_removed = "it is empty and has create_empty_file => false"
    return BlamedFile(node.name, concat.path, parts, not_joined, why_removed)


def _fragment_part(
    fleet: Fleet, node: Node, concat: ConcatFile, piece: Piece, collected_at: CollectedAt
) -> FilePart:
    fragment, notes = piece.fragment, []
    if not (piece.export or piece.foreign):
        query_at = fleet.queries.call_in_same_manifest(node, fleet.locate(piece.resource, node))
        if not fleet.catalogs.has_edges:
            notes.append("no edges are stored, so it may be inside a collected define")
        elif query_at:
            notes.append(
                f"may be other nodes' text, read by the puppetdb_query at {query_at}; "
                "`pdbaudit flows --via query` says whose"
            )
    if fragment.text is None:
        notes.append(f"unknown text: {_why_text_is_unknown(piece)}")
    applied = _Applied(piece.resource, piece.export, piece.foreign, piece.presumed, collected_at)
    part = _file_part(node, applied, fragment.name, concat.text_of(fragment), notes)
    return replace(part, order=fragment.order)


def _why_text_is_unknown(piece: Piece) -> str:
    fragment, export = piece.fragment, piece.export
    if not fragment.deferred:
        return f"source => {fragment.sources[0]}" if fragment.sources else _NO_CONTENT
    content = piece.resource.parameters["content"]
    if piece.foreign and export and content in export.parameters.values():
        return "an exported Deferred, which is never called: the agent writes the call itself"
    return "a Deferred, which the agent works out"


def _merge_parts(concat: ConcatFile, parts: list[FilePart]) -> list[FilePart]:
    """Merge JSON or YAML fragments as concat does. Return a part for each stretch of the result."""
    texts = [part.text for part in parts if part.text is not None]
    if len(texts) < len(parts):
        raise MergeError("not all of them are known")
    stretches: list[tuple[int, list[str]]] = []
    for text, source in merge_fragments(texts, concat.format, force=concat.force):
        # Punctuation has no origin, and stays with the text before it.
        if not stretches or source not in (NO_ORIGIN, stretches[-1][0]):
            stretches.append((source, []))
        stretches[-1][1].append(text)
    # With no fragment, concat still writes an empty document.
    parts = parts or [FilePart("")]
    return [replace(parts[source], text="".join(stretch)) for source, stretch in stretches]


# Files that collected resources write entries into


def _entries_by_path(fleet: Fleet, node: Node) -> dict[str, list[_Applied]]:
    """Return the exported resources that the node applies, by the file that each one writes."""
    applied = []
    for flow in [*fleet.copies.traced.to(node), *fleet.copies.untraced.to(node)]:
        if flow.copy:
            applied.append(_Applied(flow.copy, flow.export, True, collected_at=flow.collected_at))
    for export in fleet.exports.of_node(node):
        if (collects_own := fleet.self_collection(export)) is not NO:
            presumed = collects_own is MAYBE
            applied.append(_Applied(export, export, is_collected=False, presumed=presumed))
    entries = []
    for entry in applied:
        for resource in (entry.resource, *_resources_inside(fleet, node, entry.resource.ref)):
            entries.append(entry._replace(resource=resource))
    entries.sort(key=lambda entry: entry.resource.ref)
    by_path = grouped(entries, lambda entry: written_path(entry.resource))
    return {path: writers for path, writers in by_path.items() if path}


def _resources_inside(fleet: Fleet, node: Node, define: Ref) -> Iterator[Resource]:
    """Yield the resources that write entries, which this exported define declares on the node."""
    for ref in fleet.exports.expansion_of(define):
        if ref.type not in ENTRY_TYPES:
            continue
        same_name = fleet.declared.known_as(normalise_ref(ref))
        versions = [other for other in same_name if other.ref == ref]
        if not versions:
            # An older snapshot may hold only the title.
            yield Resource(ref.type, ref.title, {})
        for resource in versions:
            if node in fleet.declared.nodes_with(resource):
                yield resource


def _blame_entries(fleet: Fleet, node: Node, path: str, entries: list[_Applied]) -> BlamedFile:
    parts = [_entry_part(node, entry) for entry in entries]
    is_whole = [entry.resource.type for entry in entries] == ["File"]
    not_joined = "" if is_whole else _ONLY_ENTRIES
    why_removed = info = ""
    if is_whole and entries[0].resource.parameters.get("ensure") == "absent":
        why_removed = "it has ensure => absent"
    if types := _unpurged_types(fleet, node, entries):
        info = f"nothing here purges {some(types)} entries, so one stays when its export is gone"
    return BlamedFile(node.name, path, parts, not_joined, why_removed, is_whole, info)


def _entry_part(node: Node, entry: _Applied) -> FilePart:
    resource, text, notes = entry.resource, entry_text(entry.resource), []
    if resource.parameters.get("ensure") == "absent":
        notes.append("removed: it has ensure => absent")
    if text is None:
        sources = strings(resource.parameters.get("source"))
        reason = f"source => {sources[0]}" if sources else _NO_CONTENT
        notes.append(f"unknown text: {reason}")
    return _file_part(node, entry, str(resource.ref), text, notes)


def _unpurged_types(fleet: Fleet, node: Node, entries: list[_Applied]) -> list[str]:
    """Return the types whose entries surely stay in the file once their exports are gone."""
    purged = set()
    for resources in fleet.declared.of_type("Resources"):
        # An older snapshot does not hold the parameter, so a missing one may be true.
        may_purge = resources.parameters.get("purge") not in (False, "false")
        if may_purge and node in fleet.declared.nodes_with(resources):
            purged.add(resources.title.lower())
    types = []
    for type_ in sorted({entry.resource.type for entry in entries}):
        purging = ENTRY_TYPES[type_].purging
        if purging is Purging.NEVER or (purging is Purging.BY_TYPE and type_.lower() not in purged):
            types.append(type_)
    return types


# Output


def write_blame(stream: TextIO, file: BlamedFile, output_format: str) -> None:
    """Write the file's lines with their sources, or in the format "plain" only its text."""
    if output_format == "plain":
        stream.write(printable(file.text, keep="\n\t") if stream.isatty() else file.text)
    elif output_format == "table":
        for line in _table_lines(Terminal(stream), file):
            stream.write(line + "\n")
    else:
        rows = (vars(part) | {"line": number, "text": text} for number, text, part in file.lines())
        write_listing(stream, Listing(_COLUMNS, rows), output_format)


def _table_lines(terminal: Terminal, file: BlamedFile) -> Iterator[str]:
    """Yield a heading, each line behind its host, manifest, order and number, and then notes."""
    yield terminal.paint(printable(f"{file.path} on {file.node}"), "bold")
    if file.not_joined:
        yield terminal.paragraph(f"Note: {file.not_joined}.")

    hosts = {part.host: printable(host_name(part.host) or "?") for part in file.parts}
    if len(set(hosts.values())) < len(hosts):
        hosts = {certname: printable(certname or "?") for certname in hosts}
    places = {part.declared_at: printable(short_path(part.declared_at)) for part in file.parts}
    host_width = max(map(len, hosts.values()), default=0)
    place_width = max(map(len, places.values()), default=0)
    order_width = max((len(printable(part.order)) for part in file.parts), default=0)
    number_width = len(str(file.text.count("\n") + 1))

    for part, lines in groupby(file.lines(), key=lambda line: line[2]):
        margin = f"{hosts[part.host]:{host_width}}  {places[part.declared_at]:{place_width}}"
        if order_width:
            margin += f"  {printable(part.order):{order_width}}"
        margin = terminal.paint(margin, "warning" if part.collected else "faint")
        for number, text, _ in lines:
            shown = printable(text.removesuffix("\n"), keep="\t")
            yield f"{margin}  {number or '?':>{number_width}}| {shown}".rstrip(" ")
        if part.note:
            yield terminal.paragraph(part.note, "  ^ ")

    for collector, parts in grouped(file.parts, lambda part: part.collector).items():
        if collector:
            exporters = some(sorted({hosts[part.host] for part in parts}))
            yield terminal.paragraph(f"The text from {exporters} is collected by {collector}.")
    if file.info:
        yield terminal.paragraph(f"{file.info}.", "info  ")
