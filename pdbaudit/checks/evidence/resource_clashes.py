"""Clashes between resources that are no fragments: drop-in files and edited lines."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeVar

from pdbaudit.checks.evidence.contests import Claim, Clash, ContestedSetting, peers_among, search
from pdbaudit.checks.evidence.shared_text import SharedText
from pdbaudit.checks.evidence.writers import Writers, present
from pdbaudit.checks.policy import Policy
from pdbaudit.common.grouping import grouped
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.formats.programs import drop_in_folder
from pdbaudit.puppet.resources import Resource, file_path, known_text

Place = TypeVar("Place")
_LITERAL_WORD = re.compile(r"\\.|\[[^\]]{0,200}\]|([A-Za-z]{2,})")


class _Edit(NamedTuple):
    """The one place in a file that a resource overwrites."""

    path: str
    section: str
    key: str


def resource_clashes(fleet: Fleet, policy: Policy) -> tuple[dict[Export, Clash], dict[Family, str]]:
    """The clashes, and why some families' files could not be judged."""
    found: dict[Export, Clash] = {}
    doubts: dict[Family, str] = {}
    for folder, files in _shared(fleet, _drop_in_folders(fleet, policy)):
        shared = _shared_text(policy, folder, files)
        found |= _text_clashes(shared, folder, files)
        for export, texts in files.by_export.items():
            doubts[export.family] = doubts.get(export.family) or shared.doubt(texts[0])
    edits: dict[_Edit, dict[Resource, str]] = defaultdict(dict)
    appended: dict[str, dict[Resource, str]] = defaultdict(dict)
    for each in present(fleet, "File_line"):
        path, line = _text(each, "path"), _text(each, "line")
        if _replaces_its_like(each):
            edits[_Edit(path, "", _text(each, "match"))][each] = line
        elif line and not _text(each, "after"):
            appended[path][each] = line
    for each in present(fleet, "Ini_setting"):
        edit = _Edit(_text(each, "path"), _text(each, "section"), _text(each, "setting"))
        if edit.key:
            edits[edit][each] = _text(each, "value")
    for path, lines in _shared(fleet, appended):
        found |= _text_clashes(_shared_text(policy, path, lines), path, lines)
    for edit, values in _shared(fleet, edits):
        found |= _edit_clashes(edit, values)
    return found, doubts


def _shared(
    fleet: Fleet, by_place: Mapping[Place, Mapping[Resource, str]]
) -> Iterator[tuple[Place, Writers]]:
    """The places that get different texts, some of them from exports."""
    for place, texts in by_place.items():
        if len(set(texts.values())) > 1 and (writers := Writers(fleet, texts)).by_export:
            yield place, writers


def _text(resource: Resource, parameter: str) -> str:
    value = resource.parameters.get(parameter)
    return "" if value is None else str(value)


def _replaces_its_like(resource: Resource) -> bool:
    """A `match` for a placeholder or a comment leaves the other hosts' lines alone.

    The pattern is another's text, and so is compared by its words and never run.
    """
    pattern, line = _text(resource, "match"), _text(resource, "line")
    if not pattern or (re.match(r"\^[#;](?![?*])", pattern) and not line.startswith(pattern[1])):
        return False
    words = [word in line for word in _LITERAL_WORD.findall(pattern[:500]) if word]
    return any(words) if "|" in pattern or "?" in pattern else all(words)


def _drop_in_folders(fleet: Fleet, policy: Policy) -> dict[str, dict[Resource, str]]:
    folders: dict[str, dict[Resource, str]] = defaultdict(dict)
    for file in present(fleet, "File"):
        content = known_text(file.parameters.get("content"))
        if content is not None and (folder := drop_in_folder(file_path(file), policy.program)):
            folders[folder][file] = content
    return folders


def _shared_text(policy: Policy, path: str, writers: Writers) -> SharedText:
    siblings = []
    for exports in grouped(writers.by_export, lambda each: (each.family, each.node)).values():
        if len(exports) > 1:
            siblings.append([writers.by_export[each][0] for each in exports])
    texts = set(writers.texts.values())
    defaults = writers.unexported.difference(*writers.by_export.values())
    return SharedText(path, texts, siblings, policy, drop_in=True, defaults=defaults)


def _text_clashes(shared: SharedText, path: str, writers: Writers) -> dict[Export, Clash]:
    names = shared.suspects(lambda openers: len(openers) > 1)
    suspects = {}
    for export, texts in writers.by_export.items():
        if settings := frozenset().union(*(names.get(text, ()) for text in texts)):
            suspects[export] = settings
    if not suspects:
        return {}
    # An unknown program on a server, with a file from each client, may read each file alone.
    peers, exporters = len(peers_among(writers.flows)), len(writers.flows.exporters)
    guess = ""
    if not shared.is_known and 2 * peers <= exporters:
        guess = (
            f"the program may read each file alone, and {peers:,} of {exporters:,} exporters "
            "receive them"
        )

    def clashes_on(node: Node) -> Iterator[tuple[Export, Clash]]:
        for export, clash in shared.clashes(node, path, writers.on(node)):
            yield export, clash._replace(guess=guess)

    return search(writers.flows, suspects, clashes_on, writers.may_have_own)


def _edit_clashes(edit: _Edit, writers: Writers) -> dict[Export, Clash]:
    def clashes_on(node: Node) -> Iterator[tuple[Export, Clash]]:
        claims = [Claim(s.text or "", s.export, s.foreign, s.presumed) for s in writers.on(node)]
        setting = ContestedSetting(node, *edit, claims, "each resource overwrites")
        for export in setting.contradicted():
            yield export, Clash(setting)

    suspects = dict.fromkeys(writers.by_export, edit)
    return search(writers.flows, suspects, clashes_on, writers.may_have_own)
