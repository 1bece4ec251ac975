"""An audit, or a difference between two fleets, as SARIF 2.1.0."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from importlib.metadata import version
from typing import Any, TextIO
from urllib.parse import quote

from pdbaudit.audit.result import Audit
from pdbaudit.changes.fleets import FleetDifference
from pdbaudit.changes.senders import senders_of
from pdbaudit.checks import CHECKS
from pdbaudit.checks.findings import Finding
from pdbaudit.common.escaping import printable
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.locations import Location
from pdbaudit.output import differences
from pdbaudit.output.differences import worse_findings
from pdbaudit.output.findings import describe_not_checked
from pdbaudit.output.manual import manual
from pdbaudit.output.repository import Repository
from pdbaudit.puppet.names import readable

MOST_RELATED = 100
MOST_EVIDENCE = 10
_LEVELS = {"error": "error", "warning": "warning", "info": "note"}
STOP, LOSS, SENDER = "compile-stops", "lost-flow", "new-sender"
_MANUALS_OF_CHANGES = {
    STOP: "A node's compile would fail.\n\nThe node keeps its last catalog until that is mended.",
    LOSS: "Nodes no longer receive an export.\n\nIf that is not meant, look for a changed tag, a "
    "narrowed collector, or a class that its exporters no longer have.",
    SENDER: "A class begins to export into a pool that only other classes did.\n\nThat is how a "
    "host joins a pool that it has no business in.",
}


def write_audit(stream: TextIO, audit: Audit, show_info: bool, show_values: bool) -> None:
    run = _Run(audit.fleet, {check: manual(check) for check in audit.checks})
    for finding in audit.findings:
        if show_info or finding.severity != "info":
            run.finding(finding, show_values)
    run.notify("error", audit.blind_spots, "Could not see: ")
    run.notify("warning", describe_not_checked(audit.unchecked), "Not checked: ")
    run.notify("note", audit.notices)
    run.write(stream, is_whole=not audit.blind_spots)


def write_difference(stream: TextIO, difference: FleetDifference, show_values: bool) -> None:
    run = _Run(difference.after, {check: manual(check) for check in CHECKS} | _MANUALS_OF_CHANGES)
    names = differences.names_in(difference)
    _add_stops(run, difference, names)
    for finding in worse_findings(difference):
        run.finding(finding, show_values)
    _add_losses(run, difference)
    for loss in difference.left_with_nothing:
        (text,) = differences.left_with_nothing([loss], names)
        # The line is one of the earlier code, which only a simulation leaves as it is.
        places = [loss.location] if loss.location else []
        if difference.is_observed:
            places = [replace(place, line=None) for place in places]
        run.result(LOSS, "warning", text, places, _digest(loss.reason))
    _add_senders(run, difference, names)
    run.notify("error", difference.blind_spots, "Could not see: ")
    gaps = differences.not_checked(difference, names) + describe_not_checked(difference.unchecked)
    run.notify("warning", gaps, "Not checked: ")
    pauses = differences.failures(difference.pauses, names)
    run.notify("warning", pauses, "Until the exporters have run: ")
    run.notify("warning" if difference.is_partial else "note", difference.caveats)
    run.write(stream, is_whole=not (difference.blind_spots or difference.is_partial))


def _add_stops(run: "_Run", difference: FleetDifference, names: differences.Names) -> None:
    for (certain, reason), stops in grouped(
        difference.stops, lambda s: (s.certain, s.reason)
    ).items():
        places = run.repository.named_in(reason, stops[0].node.environment)
        places += (stop.export.location for stop in stops if stop.export)
        (text,) = differences.failures(stops, names)
        # Not the error itself, which has lines and may have values.
        name = _digest(*sorted({place.file for place in places}))
        run.result(STOP, "error" if certain else "warning", text, places, name)


def _add_losses(run: "_Run", difference: FleetDifference) -> None:
    lost = difference.wanted_lost.between_nodes()
    standing = {family.key: family.location for family in difference.after.exports.families}
    causes = lost.origin.mapped(lambda o: o.family.key if isinstance(o, Export) else (o.type,))
    for key, rows in lost.grouped(causes):
        family = rows.exports[0].family if rows.exports else None
        # A line of the old code may be any line of the new.
        places = [standing.get(family.key) or replace(family.location, line=None)] if family else []
        places += (replace(s.location, line=None) for s in rows.collected_at.distinct if s.location)
        what = family or f"{key[0]} copies whose export is unknown"
        text = f"Lost on {some(certnames(rows.receivers))}: {count(len(rows), 'flow')} of {what}."
        run.result(LOSS, "warning", text, places, _digest(*key))


def _add_senders(run: "_Run", difference: FleetDifference, names: differences.Names) -> None:
    senders = senders_of(difference.after) if difference.new_senders else {}
    texts = differences.new_senders(difference, names)
    for (pool, name, _), text in zip(difference.new_senders, texts, strict=True):
        places = sorted({export.location for export in senders[pool][name]})
        run.result(SENDER, "warning", text, places, _digest(*pool, name))


class _Run:
    def __init__(self, fleet: Fleet, manuals: dict[str, str]) -> None:
        self.repository, self._manuals = Repository(fleet), manuals
        self._results: list[dict[str, Any]] = []
        self._notifications: list[dict[str, Any]] = []
        self._taken: Counter[tuple[str, str]] = Counter()

    def finding(self, finding: Finding, show_values: bool) -> None:
        evidence = list(finding.all_evidence(show_values))
        if (more := len(evidence) - MOST_EVIDENCE) > 0:
            evidence[MOST_EVIDENCE:] = [f"and {more:,} more"]
        lines = [f"{finding.message}.", *(f"Evidence: {line}" for line in evidence)]
        if finding.nodes:
            lines.append(f"Nodes: {some(certnames(finding.nodes))}")
        lines += [f"Fix: {finding.fix}", f"Id: {finding.id}"]
        places = [*finding.advice.start_at, *finding.locations]
        self.result(finding.check, _LEVELS[finding.severity], "\n".join(lines), places, finding.id)

    def result(self, rule: str, level: str, text: str, at: Iterable[Location], name: str) -> None:
        """`name` tells it from the rule's other results, whichever line it is on."""
        places = self.repository.placed(at)
        if not places:
            places = [self.repository.anchor()]
            text += "\nNo line of code is known for this, so it is shown at the top of this file."
        self._taken[rule, name] += 1
        result = {
            "ruleId": rule,
            "ruleIndex": list(self._manuals).index(rule),
            "level": level,
            "message": _message(text),
            "locations": [_location(places[0])],
            "relatedLocations": [
                {"id": number, **_location(place)}
                for number, place in enumerate(places[1 : MOST_RELATED + 1], 1)
            ],
            "partialFingerprints": {"pdbaudit/v1": f"{name}:{self._taken[rule, name]}"},
        }
        self._results.append(result)

    def notify(self, level: str, texts: Iterable[str], label: str = "") -> None:
        self._notifications += ({"level": level, "message": _message(label + t)} for t in texts)

    def write(self, stream: TextIO, is_whole: bool) -> None:
        rules = [_rule(name, text) for name, text in self._manuals.items()]
        run = {
            "tool": {
                "driver": {"name": "pdbaudit", "version": version("pdbaudit"), "rules": rules}
            },
            "invocations": [
                {"executionSuccessful": is_whole, "toolExecutionNotifications": self._notifications}
            ],
            "results": self._results,
        }
        json.dump({"version": "2.1.0", "runs": [run]}, stream, indent=1)
        stream.write("\n")


def _rule(name: str, text: str) -> dict[str, Any]:
    meaning = {"text": text.partition("\n")[0]}
    return {
        "id": name,
        "shortDescription": meaning,
        "fullDescription": meaning,
        "help": {"text": text, "markdown": text},
    }


def _message(text: str) -> dict[str, str]:
    """Even in SARIF's plain text, `[words](target)` is a link."""
    return {"text": printable(readable(text), keep="\n").replace("](", "] (")}


def _location(place: Location) -> dict[str, Any]:
    file = {"uri": quote(place.file, errors="surrogateescape"), "uriBaseId": "%SRCROOT%"}
    return {
        "physicalLocation": {"artifactLocation": file, "region": {"startLine": place.line or 1}}
    }


def _digest(*names: str) -> str:
    return hashlib.sha256("\0".join(names).encode(errors="backslashreplace")).hexdigest()[:12]
