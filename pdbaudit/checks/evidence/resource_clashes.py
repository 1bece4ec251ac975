"""Clashes between resources that are no fragments: drop-in files and edited lines."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from pdbaudit.checks.evidence.contests import Claim, Clash, ContestedSetting, are_peers, search
from pdbaudit.checks.evidence.shared_text import Share, SharedText
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import MAYBE, NO
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.formats.programs import is_drop_in
from pdbaudit.model.catalogs import Node
from pdbaudit.model.exports import Export, Family
from pdbaudit.model.flows import Flows
from pdbaudit.model.policy import Policy
from pdbaudit.puppet.resources import Resource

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
    for folder, texts in _drop_in_folders(fleet, policy).items():
        shared = _shared_text(policy, folder, texts)
        found |= _text_clashes(fleet, shared, folder, texts)
        for export, text in texts.items():
            doubts[export.family] = doubts.get(export.family) or shared.doubt(text)
    edits: dict[_Edit, dict[Export, str]] = defaultdict(dict)
    appended: dict[str, dict[Export, str]] = defaultdict(dict)
    for export in _present(fleet, "File_line"):
        path, line = _text(export, "path"), _text(export, "line")
        if _replaces_its_like(export):
            edits[_Edit(path, "", _text(export, "match"))][export] = line
        elif not _text(export, "after"):
            appended[path][export] = line
    for export in _present(fleet, "Ini_setting"):
        edit = _Edit(_text(export, "path"), _text(export, "section"), _text(export, "setting"))
        if edit.key:
            edits[edit][export] = _text(export, "value")
    for path, texts in appended.items():
        if len(texts) > 1:
            found |= _text_clashes(fleet, _shared_text(policy, path, texts), path, texts)
    for edit, values in edits.items():
        found |= _edit_clashes(fleet, edit, values)
    return found, doubts


def _present(fleet: Fleet, type_: str) -> Iterator[Export]:
    for export in fleet.exports.of_type(type_):
        if export.parameters.get("ensure") != "absent":
            yield export


def _text(resource: Resource, parameter: str) -> str:
    value = resource.parameters.get(parameter)
    return "" if value is None else str(value)


def _replaces_its_like(export: Export) -> bool:
    """A `match` for a placeholder or a comment leaves the other hosts' lines alone.

    The pattern is another's text, and so is compared by its words and never run.
    """
    pattern, line = _text(export, "match"), _text(export, "line")
    if not pattern or (re.match(r"\^[#;](?![?*])", pattern) and not line.startswith(pattern[1])):
        return False
    words = [word in line for word in _LITERAL_WORD.findall(pattern[:500]) if word]
    return any(words) if "|" in pattern or "?" in pattern else all(words)


def _drop_in_folders(fleet: Fleet, policy: Policy) -> dict[str, dict[Export, str]]:
    """The files' contents, by a pattern such as `/etc/mysql/conf.d/*.cnf`."""
    folders: dict[str, dict[Export, str]] = defaultdict(dict)
    for export in _present(fleet, "File"):
        path, content = _text(export, "path") or export.title, export.parameters.get("content")
        if isinstance(content, str):
            folder, _, name = path.rpartition("/")
            suffix = name[name.rfind(".") :] if "." in name else ""
            folders[f"{folder}/*{suffix}"][export] = content
    found = {}
    for name, texts in folders.items():
        if len(texts) > 1 and is_drop_in(name, policy.program):
            found[name] = texts
    return found


def _shared_text(policy: Policy, path: str, texts: dict[Export, str]) -> SharedText:
    siblings = []
    for exports in grouped(texts, lambda each: (each.family, each.node)).values():
        if len(exports) > 1:
            siblings.append([texts[each] for each in exports])
    return SharedText(path, set(texts.values()), siblings, policy, drop_in=True)


def _text_clashes(
    fleet: Fleet, shared: SharedText, path: str, texts: dict[Export, str]
) -> dict[Export, Clash]:
    names = shared.suspects(lambda openers: len(openers) > 1)
    suspects = {export: names[text] for export, text in texts.items() if text in names}
    if not suspects:
        return {}
    held = _Held(fleet, texts)
    # A server that gathers a file from each client, itself among them, reads each alone.
    if not shared.is_known and not are_peers(held.flows):
        return {}

    def clashes_on(node: Node) -> Iterator[tuple[Export, Clash]]:
        return shared.clashes(node, path, held.on(node))

    return search(held.flows, suspects, clashes_on, held.has_own)


def _edit_clashes(fleet: Fleet, edit: _Edit, values: dict[Export, str]) -> dict[Export, Clash]:
    if len(set(values.values())) < 2:
        return {}
    held = _Held(fleet, values)

    def clashes_on(node: Node) -> Iterator[tuple[Export, Clash]]:
        claims = [Claim(s.text or "", s.export, s.foreign, s.presumed) for s in held.on(node)]
        setting = ContestedSetting(node, *edit, claims, "each resource overwrites")
        for export in setting.contradicted():
            yield export, Clash(setting)

    return search(held.flows, dict.fromkeys(values, edit), clashes_on, held.has_own)


class _Held:
    """Which of some exports each node applies."""

    def __init__(self, fleet: Fleet, texts: dict[Export, str]) -> None:
        self._fleet, self._texts = fleet, texts
        self._by_node = grouped(texts, lambda export: export.node)
        # A collector that overrides the path moves a file away from the others.
        flows: Flows = fleet.trail.of_exports(sorted(texts))
        paths = {_text(export, "path") for export in texts}
        self.flows = flows.where(copy=lambda copy: _text(copy, "path") in paths)

    def on(self, node: Node) -> list[Share]:
        shares = self._own(node)
        for export in self.flows.to(node).exports:
            shares.append(Share(self._texts[export], export, foreign=True))
        return shares

    def has_own(self, node: Node) -> bool:
        return bool(self._own(node))

    def _own(self, node: Node) -> list[Share]:
        shares = []
        for export in self._by_node.get(node, ()):
            if (applied := self._fleet.self_collection(export)) is not NO:
                shares.append(Share(self._texts[export], export, False, applied is MAYBE))
        return shares
