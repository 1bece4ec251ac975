"""An audit, or a difference between two fleets, as SARIF 2.1.0 for code scanning.

Each finding becomes a result, which GitHub shows on a line of a pull request. For that, the
places that catalogs name must become paths in the repository, and a preview's results must stand on
lines that the change edits. What could not be checked becomes a notification.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import quote

from pdbaudit.audit.result import Audit
from pdbaudit.changes.difference import FleetDifference
from pdbaudit.changes.preview.edited_lines import Hunk
from pdbaudit.checks import CHECKS
from pdbaudit.checks.findings import Finding
from pdbaudit.common.escaping import printable
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Copy
from pdbaudit.fleet.locations import Location
from pdbaudit.output.difference_text import (
    LOSSES,
    PAUSES,
    SENDERS,
    STOPS,
    DifferenceText,
    group_stops,
    worse_findings,
)
from pdbaudit.output.findings import describe_not_checked, shown_findings
from pdbaudit.output.manual import manual
from pdbaudit.puppet.resources import hide_regex_node_titles

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
_RELATED_PLACES_SHOWN = 100
_EVIDENCE_SHOWN = 10
_LEVELS = {"error": "error", "warning": "warning", "info": "note"}
# A difference has these three rules besides the checks.
_STOP, _LOSS, _SENDER = "compile-stops", "lost-flow", "new-sender"
_MANUALS_OF_CHANGES = {
    _STOP: "A node's compile would fail.\n\nThe node keeps its last catalog until that is mended.",
    _LOSS: "Nodes no longer receive an export.\n\nIf that is not meant, look for a changed tag, a "
    "narrowed collector, or a class that its exporters no longer have.",
    _SENDER: "A class begins to export into a pool that only other classes did.\n\nThat is how a "
    "host joins a pool that it has no business in.",
}
_ENVIRONMENT_FOLDER = re.compile(r".*?/environments/[^/]+/")
# A path and perhaps a line, as Puppet, Ruby and the YAML parser each write them in an error.
_PLACE_IN_ERROR = re.compile(r"(/[^\s,():'\"]+)(?:(?:, line: |:|\): [^()]* at line )(\d+))?")
_FALLBACK_FILES = ("manifests/site.pp", "environment.conf", "Puppetfile")
_CODE_OR_DATA = (".pp", "yaml", ".yml", ".json", ".epp", ".erb", ".rb", ".conf", "Puppetfile")


def write_audit(stream: TextIO, audit: Audit, show_info: bool, show_values: bool) -> None:
    log = _SarifLog(audit.fleet, {check: manual(check) for check in audit.checks})
    for finding in shown_findings(audit, show_info):
        log.add_finding(finding, show_values)
    log.notify("error", audit.blind_spots, "Could not see: ")
    log.notify("warning", describe_not_checked(audit.unchecked), "Not checked: ")
    log.notify("note", audit.notices)
    log.write(stream)


def write_difference(
    stream: TextIO,
    described: DifferenceText,
    hunks: Sequence[Hunk] = (),
    code_folder: Path = Path(),
) -> None:
    """Write the difference. `code_folder` is where the repository has the manifests."""
    difference, lists = described.difference, described.lists
    manuals = {check: manual(check) for check in CHECKS} | _MANUALS_OF_CHANGES
    log = _SarifLog(difference.after, manuals, hunks, code_folder)
    for stops, text in zip(group_stops(difference.stops), lists[STOPS], strict=True):
        places = _places_in_error(difference.after, stops[0].reason, stops[0].node.environment)
        places += [stop.export.location for stop in stops if stop.export]
        # The error itself would make a poor fingerprint: it has line numbers, and may have values.
        fingerprint = _digest(*sorted({place.file for place in places}))
        log.add_result(_STOP, "error" if stops[0].certain else "warning", text, places, fingerprint)
    for finding in worse_findings(difference):
        log.add_finding(finding, described.show_values)
    _add_lost_flows(log, difference)
    for loss, text in zip(difference.left_with_nothing, lists[LOSSES], strict=True):
        places = [loss.location] if loss.location else []
        # A loss has a line number of the old code. Only in a simulation is that still the code.
        if difference.is_observed:
            places = [replace(place, line=None) for place in places]
        log.add_result(_LOSS, "warning", text, places, _digest(loss.reason))
    for sender, text in zip(difference.new_senders, lists[SENDERS], strict=True):
        places = sorted({export.location for export in sender.exports})
        log.add_result(_SENDER, "warning", text, places, _digest(*sender.pool[:3], sender.name))

    log.notify("error", difference.blind_spots, "Could not see: ")
    log.notify("warning", described.all_not_checked, "Not checked: ")
    log.notify("warning", lists[PAUSES], "Until the exporters have run: ")
    log.notify("warning" if difference.is_partial else "note", difference.caveats)
    log.write(stream)


def _add_lost_flows(log: "_SarifLog", difference: FleetDifference) -> None:
    """Add a result for each family that loses flows which were not leaks."""

    def family_or_type(origin: Export | Copy) -> tuple[str, ...]:
        return origin.family.key if isinstance(origin, Export) else (origin.type,)

    lost = difference.wanted_lost.between_nodes()
    declared_now = {family.key: family.location for family in difference.after.exports.families}
    for key, flows in lost.grouped(lost.origin.mapped(family_or_type)):
        # A line number of the old code means nothing in the new, so only its file is given.
        places = []
        subject = f"{key[0]} copies whose export is unknown"
        if flows.exports:
            family = flows.exports[0].family
            subject = str(family)
            places.append(declared_now.get(family.key) or replace(family.location, line=None))
        for at in flows.collected_at.distinct:
            if at.location:
                places.append(replace(at.location, line=None))
        nodes = some(certnames(flows.receivers))
        text = f"Lost on {nodes}: {count(len(flows), 'flow')} of {subject}."
        log.add_result(_LOSS, "warning", text, places, _digest(*key))


def _digest(*names: str) -> str:
    return hashlib.sha256("\0".join(names).encode(errors="backslashreplace")).hexdigest()[:12]


class _SarifLog:
    """A _SarifLog collects results and notifications. Each of the `manuals` becomes a rule."""

    def __init__(
        self,
        fleet: Fleet,
        manuals: dict[str, str],
        hunks: Sequence[Hunk] = (),
        code_folder: Path = Path(),
    ) -> None:
        self._fleet = fleet
        self._manuals = manuals
        self._hunks = [(hunk, _words(f"{hunk.file} {hunk.text}")) for hunk in hunks]
        self._code_folder = code_folder
        self._results: list[dict[str, Any]] = []
        self._notifications: list[dict[str, Any]] = []
        self._times_used: Counter[tuple[str, str]] = Counter()

    def add_finding(self, finding: Finding, show_values: bool) -> None:
        evidence = finding.all_evidence(show_values)
        lines = [f"{finding.message}."]
        lines += [f"Evidence: {line}" for line in evidence[:_EVIDENCE_SHOWN]]
        if len(evidence) > _EVIDENCE_SHOWN:
            lines.append(f"Evidence: and {len(evidence) - _EVIDENCE_SHOWN:,} more")
        if finding.nodes:
            lines.append(f"Nodes: {some(certnames(finding.nodes))}")
        lines += [f"Fix: {finding.fix}", f"Id: {finding.id}"]
        places = [*finding.advice.start_at, *finding.locations]
        level = _LEVELS[finding.severity]
        self.add_result(finding.check, level, "\n".join(lines), places, finding.id)

    def add_result(
        self, rule: str, level: str, text: str, places: list[Location], fingerprint: str
    ) -> None:
        """Add a result. By its fingerprint, GitHub knows it again after its line has moved."""
        places = _places_in_repository(self._fleet, places)
        if not (places or self._hunks):
            places = [Location(_fallback_file(self._fleet), None)]
            text += "\nNo line of code is known for this, so it is shown at the top of this file."
        places = [replace(place, file=str(self._code_folder / place.file)) for place in places]
        if self._hunks:
            edited = self._edited_line(places, text)
            if edited not in places:
                text += "\nThis is shown on the edited line that seems nearest to its cause."
            places = [edited, *(place for place in places if place != edited)]
        related = places[1 : _RELATED_PLACES_SHOWN + 1]
        self._times_used[rule, fingerprint] += 1
        unique_fingerprint = f"{fingerprint}:{self._times_used[rule, fingerprint]}"
        result = {
            "ruleId": rule,
            "ruleIndex": list(self._manuals).index(rule),
            "level": level,
            "message": _message_object(text),
            "locations": [_location_object(places[0])],
            "relatedLocations": [
                {"id": number, **_location_object(place)} for number, place in enumerate(related, 1)
            ],
            # GitHub reads only primaryLocationLineHash.
            "partialFingerprints": {
                "primaryLocationLineHash": unique_fingerprint,
                "pdbaudit/v1": unique_fingerprint,
            },
        }
        self._results.append(result)

    def _edited_line(self, places: list[Location], text: str) -> Location:
        """Return the first of the places that the change edits, or else the likeliest edit."""
        for place in places:
            for hunk, _ in self._hunks:
                if hunk.file == place.file and place.line in hunk.lines:
                    return place
        for place in places:
            lines = [hunk.lines[0] for hunk, _ in self._hunks if hunk.file == place.file]
            if lines and (wanted := place.line):
                return Location(place.file, min((abs(line - wanted), line) for line in lines)[1])

        # No edit is in these files, so the cause is most often in Hiera data. Its keys are named
        # after classes, so take the edit that shares the most words with the result.
        files = {place.file for place in places}
        words = _words(" ".join([text, *files]))

        def likelihood(candidate: tuple[Hunk, set[str]]) -> tuple[bool, bool, int]:
            hunk, its_words = candidate
            return hunk.file in files, hunk.file.endswith(_CODE_OR_DATA), len(words & its_words)

        hunk, _ = max(self._hunks, key=likelihood)
        return Location(hunk.file, hunk.lines[0])

    def notify(self, level: str, texts: Iterable[str], prefix: str = "") -> None:
        for text in texts:
            self._notifications.append({"level": level, "message": _message_object(prefix + text)})

    def write(self, stream: TextIO) -> None:
        rules = [_rule_object(name, text) for name, text in self._manuals.items()]
        driver = {"name": "pdbaudit", "version": version("pdbaudit"), "rules": rules}
        # GitHub may refuse an upload whose execution failed, so only notifications tell of gaps.
        invocation = {
            "executionSuccessful": True,
            "toolExecutionNotifications": self._notifications,
        }
        run = {"tool": {"driver": driver}, "invocations": [invocation], "results": self._results}
        json.dump({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, stream, indent=1)
        stream.write("\n")


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", text.lower()))


def _rule_object(name: str, manual_text: str) -> dict[str, Any]:
    first_line = {"text": manual_text.partition("\n")[0]}
    return {
        "id": name,
        "shortDescription": first_line,
        "fullDescription": first_line,
        "help": {"text": manual_text, "markdown": manual_text},
    }


def _message_object(text: str) -> dict[str, str]:
    # Even in SARIF's plain text, `[words](target)` is a link.
    return {"text": printable(hide_regex_node_titles(text), keep="\n").replace("](", "] (")}


def _location_object(place: Location) -> dict[str, Any]:
    file = {"uri": quote(place.file, errors="surrogateescape"), "uriBaseId": "%SRCROOT%"}
    region = {"startLine": place.line or 1}
    return {"physicalLocation": {"artifactLocation": file, "region": region}}


# Paths in the repository


def _path_in_repository(fleet: Fleet, place: Location) -> str | None:
    """Return the path of the place's file in the repository, or None if it is not there."""
    autoloader = fleet.manifests.autoloader(place.environment)
    if module := autoloader.modules.get(place.module.rpartition("-")[2]):
        return module.files.get(place.file.partition("/manifests/")[2])
    if place.file.startswith("/") or ".." in place.file.split("/"):
        return None
    for code in autoloader.visible:
        # Code without a module name is the environment's own folder.
        if not code.name and (code.home / place.file).is_file():
            return code.folder + place.file
    return None


def _places_in_repository(fleet: Fleet, places: list[Location]) -> list[Location]:
    """Return the places with paths in the repository.

    The site's own code comes first, then installed modules, and then files that are not there.
    """
    present, absent = [], []
    for place in places:
        if path := _path_in_repository(fleet, place):
            present.append(replace(place, file=path, environment=None))
        elif place.file and not place.file.endswith("/"):
            absent.append(replace(place, file=place.file.lstrip("/"), environment=None))
    present.sort(key=lambda place: place.installed)
    return list(dict.fromkeys(present + absent))


def _places_in_error(fleet: Fleet, error: str, environment: str | None) -> list[Location]:
    """Return the places in the repository that a compile error names, the one at fault first."""
    places = []
    for file, digits in reversed(_PLACE_IN_ERROR.findall(error)):
        line = int(digits) if digits else None
        place = fleet.locate.line(file, line, environment)
        if not _path_in_repository(fleet, place):
            place = Location(_ENVIRONMENT_FOLDER.sub("", file, count=1), line, environment)
        if _path_in_repository(fleet, place):
            places.append(place)
    if places:
        return places
    # Of a duplicate among collected exports, Puppet gives only the type and title.
    for type_ in fleet.exports.types:
        if f"{type_}[" in error:
            for export in fleet.exports.of_type(type_):
                if export.active and str(export.ref) in error:
                    places.append(export.location)
    return sorted(set(places))


def _fallback_file(fleet: Fleet) -> str:
    """Return a file on which to show a result that has no place, since SARIF demands one."""
    for environment in (None, "production", *fleet.manifests.environments):
        for file in _FALLBACK_FILES:
            if path := _path_in_repository(fleet, Location(file, None, environment)):
                return path
    collectors = fleet.manifests.collectors
    return collectors[0].path if collectors else _FALLBACK_FILES[0]
