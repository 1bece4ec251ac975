"""A proven fix, as advice to read and as edits to apply."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import asdict, replace
from itertools import chain, filterfalse
from typing import Any, NamedTuple

from pdbaudit.change.candidates import Candidate
from pdbaudit.change.leak import Leak, places_of
from pdbaudit.change.proofs import ProvenEffect, Prover
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.exports import Family
from pdbaudit.model.findings import Finding
from pdbaudit.model.location import Location, with_environments
from pdbaudit.puppet import pql
from pdbaudit.puppet.manifests import Collector, ExportDeclaration
from pdbaudit.puppet.matching import AnyOf

Edit = dict[str, Any]
_LONGEST_LINE = 60


class Remedy(NamedTuple):
    fix: str
    data: dict[str, Any]
    edited: tuple[Location, ...]


def _remedy(
    fix: str,
    edited: Iterable[Location],
    kind: str,
    edits: list[Edit],
    effect: ProvenEffect | None,
    wait: str = "",
) -> Remedy:
    data = {"kind": kind, "proven": bool(effect), "edits": edits, "wait_for": wait or None}
    return Remedy(fix, data | {"effect": asdict(effect) if effect else None}, tuple(edited))


def split_first(mixed: Finding, for_the_rest: Remedy | None) -> Remedy:
    advice, edited = mixed.fix, mixed.edited
    if for_the_rest:
        advice, edited = f"{advice}\n{for_the_rest.fix}", edited + for_the_rest.edited
    return _remedy(advice, edited, "split", [], None)


def unproven(prover: Prover, leak: Leak, why_not_local: str) -> Remedy:
    advice = leak.finding.fix
    if why_not_local:
        advice = (
            f"Removing @@ at {places_of(leak.families)} would {why_not_local}. Declare the host's "
            "own text in a resource of its own, without @@."
        )
    found = "Not proven: no collector that was tried can separate these flows from the rest."
    if not prover.old.collectors:
        found += " With the collector's code in --manifests, more can be tried."
    return _remedy(f"{advice}\n{found}", leak.finding.edited, "none", [], None)


def made_local(prover: Prover, leak: Leak, effect: ProvenEffect) -> Remedy:
    families, edits = prover.declared_with(leak), []
    for file, line in _declarations(prover.fleet, families):
        edits.append({"step": 1, "action": "remove-@@", "file": file, "line": line})
    parts = [_ends(effect)]
    if effect.flows_kept:
        origins: dict[str, None] = {}
        for kept in filterfalse(set(families).__contains__, prover.old.families):
            is_beside = kept.declared_in == leak.families[0].declared_in
            origins[str(kept.location) if is_beside else kept.declared_in] = None
        parts.append(f"keeps the {effect.flows_kept:,} from {some(origins)}")
    if effect.own_gained:
        parts.append(
            f"applies {count(effect.own_gained, 'export')} on a host that now only exports it"
        )
    elif effect.own_presumed:
        parts.append("leaves each host its own, which it is presumed to apply")
    else:
        parts.append("leaves each host its own")
    fix = f"Remove @@ at {places_of(leak.families)}. That {_listed(parts)}."
    if effect.own_kept and prover.meant_flow(leak):
        fix += " Do not just narrow the collector: it is also how each host gets its own."
    if effect.own_kept and any(each.overrides or each.chain for each in prover.old.collectors):
        fix += " The collector's overrides and arrows will no longer apply to it."
    return _remedy(fix, (family.location for family in leak.families), "make-local", edits, effect)


def narrowed(
    prover: Prover, leak: Leak, candidate: Candidate, effect: ProvenEffect, why_not_local: str
) -> Remedy:
    narrow, edits = _narrowing(prover, leak.collecting, candidate)
    lines, wait = [narrow], ""
    edited = list(map(prover.fleet.locate.collector, prover.old.collectors))
    if candidate.tag:
        families = sorted({export.family for export in candidate.retagged})
        edited += (family.location for family in families)
        wait = _untagged(prover.fleet, families, candidate)
        edits = [*_tagging(prover.fleet, families, candidate), *edits]
        nodes = len({export.node for export in candidate.retagged})
        exports = "export" if len(families) == 1 else "exports"
        exporters = "the exporter has" if nodes == 1 else f"all {nodes:,} exporters have"
        lines = [
            f"1. Tag the {exports} at {places_of(families)} with {candidate.tag}, and deploy "
            "that alone.",
            f"2. Wait until {exporters} run, or the receivers will lose what they should keep. "
            "This lists those still to run:",
            f"   pdbaudit query {shlex.quote(wait)}",
            f"3. {narrow}",
        ]
    parts = [_ends(effect)]
    if effect.flows_kept:
        parts.append(f"keeps the other {effect.flows_kept:,}")
    if effect.own_kept:
        parts.append("leaves each node the exports of its own that it takes today")
    lines.append(f"That {_listed(parts)}.")
    if why_not_local:
        lines.append(f"Removing the @@ instead would {why_not_local}.")
    kind = "tag-then-narrow" if candidate.tag else "narrow"
    return _remedy("\n".join(lines), edited, kind, edits, effect, wait)


def _narrowing(prover: Prover, collecting: str, candidate: Candidate) -> tuple[str, list[Edit]]:
    step = 3 if candidate.tag else 1
    common = {"step": step, "action": "narrow", "in": collecting, "add": candidate.query}
    if not prover.old.collectors:
        inside = f" in {collecting}" if collecting else ""
        text = (
            f"Join this with `and` to the query of the collector{inside}, which --manifests would "
            f"find:\n   {candidate.query}"
        )
        return text, [common | dict.fromkeys(("file", "line", "old", "new"))]
    edits: list[Edit] = []
    for old in prover.old.collectors:
        new = _with(old, candidate)
        edits.append(common | {"file": old.path, "line": old.line, "old": old.text, "new": new})
    places = some(with_environments(map(prover.fleet.locate.collector, prover.old.collectors)))
    if all(edit["new"] == new for edit in edits):
        return f"Change the collector at {places} to:\n   {_folded(new, candidate)}", edits
    return f"Join this with `and` to the queries at {places}:\n   {candidate.query}", edits


def _ends(effect: ProvenEffect) -> str:
    text = f"ends {count(effect.flows_ended, 'leaked flow')}"
    others = effect.other_leaks_ended
    return f"{text} (and {others:,} of other findings)" if others else text


def _listed(parts: list[str]) -> str:
    return " and ".join(parts) if len(parts) < 3 else f"{', '.join(parts[:-1])}, and {parts[-1]}"


def _with(old: Collector, candidate: Candidate) -> str:
    query = f"({old.query_text})" if isinstance(old.query, AnyOf) else old.query_text
    joined = f"{query} and {candidate.query}" if query else candidate.query
    return f"{old.text.partition('<<|')[0].rstrip()} <<| {joined} |>>"


def _folded(collector: str, candidate: Candidate) -> str:
    """Broken before the addition if it is long, so that wrapping does not split a string."""
    old, joint, rest = collector.rpartition(f" and {candidate.query}")
    return f"{old}\n    {joint}{rest}" if old and len(collector) > _LONGEST_LINE else collector


def _declarations(
    fleet: Fleet, families: list[Family]
) -> dict[tuple[str, int], ExportDeclaration | None]:
    """Where the families are declared: below --manifests if they are found there."""
    exports = chain(*map(fleet.exports.of_family, families))
    places = {}
    for file, location in {(each.file, each.location) for each in exports if each.active}:
        found = fleet.collectors.manifests.declaration(file, location.line, location.environment)
        places[(found.path, found.first_line) if found else (location.file, location.line or 0)] = (
            found
        )
    return dict(sorted(places.items()))


def _tagging(fleet: Fleet, families: list[Family], candidate: Candidate) -> list[Edit]:
    edits = []
    for (file, line), declared in _declarations(fleet, families).items():
        old = declared.tag_text if declared else None
        new = candidate.tag if declared else None
        if old:
            is_array = old.startswith("[") and old.endswith("]")
            items = old[1:-1].strip(" ,") if is_array else old
            new = f"[{', '.join(filter(None, (items, candidate.tag)))}]"
        place = {"step": 1, "action": "add-tag", "file": file, "line": line}
        edits.append(place | {"tag": candidate.tag, "old": old, "new": new})
    return edits


def _untagged(fleet: Fleet, families: list[Family], candidate: Candidate) -> str:
    """PQL for the exporters whose exports lack the new tag."""
    type_, files = families[0].type, sorted({family.location.file for family in families})
    pattern = _regex(files[0]) if len(files) == 1 else f"({'|'.join(map(_regex, files))})"
    which = pql.clause("type = $type and file ~ $file", type=type_, file=f"{pattern}$")
    tagged = {str(family.location) for family in families}
    in_files = chain.from_iterable(fleet.exports.declared_in_file(type_, file) for file in files)
    if any(str(family.location) not in tagged for family in in_files):
        lines = sorted({export.line or 0 for export in candidate.retagged})
        which = replace(which, text=f"{which.text} and line in {lines}")
    template = "resources[certname] { exported = true and $which and !(tag ~ $tag) }"
    return pql.clause(template, which=which, tag=f"^{candidate.prefix}").text


def _regex(text: str) -> str:
    """A pattern without spaces or backslashes, which survives wrapping and quoting."""
    return re.sub(r"[^\w/.-]", ".", text)
