"""A blamed file without the secrets that exposed-secret would withhold."""

from dataclasses import replace

from pdbaudit.fleet.concats import Piece
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.formats.secrets import masked
from pdbaudit.model.catalogs import Node
from pdbaudit.views.blame import BlamedFile
from pdbaudit.views.blame_entries import entries_by_path


def without_secrets(fleet: Fleet, node: Node, file: BlamedFile) -> BlamedFile:
    """Every line keeps its number."""
    pieces: dict[str, Piece] = {}
    for concat, in_concat in fleet.concats.assembled(node).items():
        if concat.path == file.path:
            pieces.update((piece.fragment.name, piece) for piece in in_concat)
    exports = {name: piece.export for name, piece in pieces.items()}
    if not pieces:
        entries = entries_by_path(fleet, node).get(file.path, ())
        exports = {str(entry.resource.ref): entry.export for entry in entries}
    parts = []
    for part in file.parts:
        # A define's template may write its password where nothing in the text marks it as one.
        export = exports.get(part.fragment)
        parameters = export.parameters if export else {}
        text = part.text and masked(part.text, parameters)
        parts.append(replace(part, text=text, note=masked(part.note, parameters)))
    return replace(file, parts=parts)
