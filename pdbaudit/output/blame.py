"""One file on one node, line by line, with where each line came from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from pdbaudit.common.errors import CannotAuditError, UsageError
from pdbaudit.common.masking import mask
from pdbaudit.common.wording import did_you_mean, some
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.concats import Piece
from pdbaudit.fleet.exports import UNKNOWN_COLLECTOR, CollectedAt
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.selection import require_nodes
from pdbaudit.formats.merging import MergeError, merged
from pdbaudit.output.blame_entries import Entry, entries_by_path, unpurged_types
from pdbaudit.puppet.concat import ConcatFile
from pdbaudit.puppet.entries import entry_text
from pdbaudit.puppet.names import readable
from pdbaudit.puppet.resources import strings

_UNTRACED = "collected, but its export is gone or cannot be told from another's"
_NO_CONTENT = "no content is stored"
_PRESUMED = "presumed: the node exports it, and seems to collect it too"


@dataclass(frozen=True)
class Part:
    """One fragment's or resource's share of the file."""

    text: str | None  # None: it cannot be known
    fragment: str
    inside: str  # the exported define that it is part of
    host: str  # empty if the copy cannot be traced
    declared_at: str
    collected: bool
    presumed: bool
    note: str
    order: str = ""
    collector: str = ""  # its place or, if that is unknown, the code around it


@dataclass(frozen=True)
class BlamedFile:
    node: str
    path: str
    parts: list[Part]
    not_joined: str  # why the agent does not simply join the parts, if it does not
    removed: bool = False  # it is empty, and has create_empty_file => false
    is_whole: bool = True  # False: these are some entries of it
    info: str = ""

    @property
    def text(self) -> str:
        """The file's text, with a line in brackets wherever that cannot be known."""
        texts = (
            f"[pdbaudit: {part.note}]\n" if part.text is None else part.text for part in self.parts
        )
        return (f"[pdbaudit: {self.not_joined}]\n" if self.not_joined else "") + "".join(texts)

    @property
    def caveat(self) -> str:
        """Why the parts do not add up to the file, if they do not."""
        if self.removed:
            return "it is empty and has create_empty_file => false, so the agent removes it"
        unknown = [f"'{part.fragment}'" for part in self.parts if part.text is None]
        missing = f"the text of {some(unknown)} is not in PuppetDB" if unknown else ""
        return ", and ".join(filter(None, (self.not_joined, missing)))

    def lines(self) -> Iterator[tuple[int | None, str, Part]]:
        """Each line or part of a line, with its number. Unknown text and entries have none."""
        number = 1
        for part in self.parts:
            if part.text is None:
                yield None, "", part
                continue
            # A private key can be recognised only before it is split into lines.
            text = mask(part.text)
            if not self.is_whole:
                yield None, text, part
                continue
            *whole, rest = text.split("\n")
            for line in whole:
                yield number, line + "\n", part
                number += 1
            if rest:
                yield number, rest, part


def find_node(fleet: Fleet, name: str) -> Node:
    found = [node for node in require_nodes(fleet.nodes, name) if node.audited]
    if not found:
        raise CannotAuditError(f"{name} is deactivated or expired.")
    if len(found) > 1:
        raise UsageError(f"'{name}' could be {some(certnames(found))}. Give the whole certname.")
    return found[0]


def blame_file(fleet: Fleet, node: Node, name: str) -> BlamedFile:
    certname, files = node.name, fleet.concats.assembled(node)
    file = next((each for each in files if name in (each.path, each.title)), None)
    if file is None:
        entries = entries_by_path(fleet, node)
        if name in entries:
            return _blame_entries(fleet, node, name, entries[name])
        hint = _suggestion(name, [*(each.path for each in files), *entries])
        raise CannotAuditError(
            f"{certname} has no concat file '{name}', and collects nothing into it.{hint}"
        )
    if not file.present:
        raise CannotAuditError(f"{file.path} on {certname} has ensure => absent.")
    pieces = files[file]
    sites = {export: site for export, _, _, site in fleet.concats.flows.to(node)}
    parts = []
    for piece in pieces:
        site = sites[piece.export] if piece.export and piece.foreign else UNKNOWN_COLLECTOR
        part = _part(fleet, node, file, piece)
        parts.append(replace(part, order=piece.fragment.order, collector=_collector(site)))
    not_joined = ""
    if file.numeric and len({piece.fragment.numeric_key[0][0] for piece in pieces}) > 1:
        not_joined = "the agent fails on a numeric order that mixes numbers and words"
    elif file.format != "plain":
        try:
            parts = _merged_parts(file, parts)
        except MergeError as error:
            not_joined = f"the fragments are to be merged as {file.format}, but {error}"
    removed = file.is_removed_with(piece.fragment for piece in pieces)
    return BlamedFile(certname, file.path, parts, not_joined, removed)


def _suggestion(name: str, paths: list[str]) -> str:
    folder = name.rstrip("/") + "/"
    if inside := [path.removeprefix(folder) for path in paths if path.startswith(folder)]:
        return f" In that folder it has {some(inside, 8)}."
    namesakes = [path for path in paths if path.endswith(f"/{name}")]
    if len(namesakes) == 1:
        return f" Did you mean '{namesakes[0]}'?"
    return did_you_mean(name, paths) or (f" It has {some(paths, 8)}." if paths else "")


def _collector(site: CollectedAt) -> str:
    return str(site.location) if site.location else readable(site.code_name)


def _blame_entries(fleet: Fleet, node: Node, path: str, entries: list[Entry]) -> BlamedFile:
    parts = [_entry_part(node, entry) for entry in entries]
    is_whole = [entry.resource.type for entry in entries] == ["File"]
    rest = (
        "these are the entries that exported resources write, and the rest of the file is unknown"
    )
    info = ""
    if types := unpurged_types(fleet, node, entries):
        info = f"nothing here purges {some(types)} entries, so one stays when its export is gone"
    return BlamedFile(
        node.name, path, parts, "" if is_whole else rest, is_whole=is_whole, info=info
    )


def _entry_part(node: Node, entry: Entry) -> Part:
    resource, export, site, presumed = entry
    text, notes = entry_text(resource), []
    if export is None:
        notes.append(_UNTRACED)
    if presumed:
        notes.append(_PRESUMED)
    if resource.parameters.get("ensure") == "absent":
        notes.append("removed: it has ensure => absent")
    if text is None:
        source = strings(resource.parameters.get("source"))
        notes.append(f"unknown text: {f'source => {source[0]}' if source else _NO_CONTENT}")
    return Part(
        text,
        str(resource.ref),
        str(export.ref) if export and export.ref != resource.ref else "",
        export.node.name if export else "",
        export.at if export else "",
        collected=not export or export.node is not node,
        presumed=presumed,
        note="; ".join(notes),
        collector=_collector(site),
    )


def _merged_parts(file: ConcatFile, parts: list[Part]) -> list[Part]:
    """Each stretch of the merged text, as a part of the fragment that gave it."""
    texts = [part.text for part in parts if part.text is not None]
    if len(texts) < len(parts):
        raise MergeError("not all of them are known")
    stretches: list[tuple[int, list[str]]] = []
    for text, origin in merged(texts, file.format, force=file.force):
        if not stretches or origin not in (-1, stretches[-1][0]):
            stretches.append((origin, []))
        stretches[-1][1].append(text)
    # With no fragment, concat still writes an empty document.
    parts = parts or [Part("", "", "", "", "", collected=False, presumed=False, note="")]
    return [replace(parts[origin], text="".join(texts)) for origin, texts in stretches]


def _part(fleet: Fleet, node: Node, file: ConcatFile, piece: Piece) -> Part:
    fragment, inside, notes = piece.fragment, "", []
    host, declared_at = node.name, piece.resource.at
    if export := piece.export:
        host, declared_at = export.node.name, export.at
        inside = "" if export.ref == piece.resource.ref else str(export.ref)
    elif piece.foreign:
        host, declared_at = "", ""
        notes.append(_UNTRACED)
    elif not fleet.catalogs.has_edges:
        notes.append("no edges are stored, so it may be inside a collected define")
    elif reader := fleet.queries.call_in_same_manifest(node, fleet.locate(piece.resource, node)):
        notes.append(
            f"may be other nodes' text, read by the puppetdb_query at {reader}; "
            "`pdbaudit flows --via query` says whose"
        )
    if piece.presumed:
        notes.append(_PRESUMED)
    if fragment.text is None:
        notes.append(f"unknown text: {_why_unknown(piece)}")
    text = file.text_of(fragment)
    return Part(
        text,
        fragment.name,
        inside,
        host,
        declared_at,
        piece.foreign,
        piece.presumed,
        "; ".join(notes),
    )


def _why_unknown(piece: Piece) -> str:
    fragment, export = piece.fragment, piece.export
    if not fragment.deferred:
        return f"source => {fragment.sources[0]}" if fragment.sources else _NO_CONTENT
    if (
        piece.foreign
        and export
        and piece.resource.parameters["content"] in export.parameters.values()
    ):
        return "an exported Deferred, which is never called: the agent writes the call itself"
    return "a Deferred, which the agent works out"
