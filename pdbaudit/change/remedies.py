"""A proven fix, as advice to read and as edits to apply."""

import re
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from pdbaudit.change.candidates import Candidate
from pdbaudit.change.proofs import Numbers, Prover
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.families import Family
from pdbaudit.puppet import pql
from pdbaudit.puppet.manifests import Collector, ExportDeclaration
from pdbaudit.puppet.matching import AnyOf
from pdbaudit.puppet.names import short_path

Edit = dict[str, Any]
_LONGEST_LINE = 60


class Remedy(NamedTuple):
    fix: str
    data: dict[str, Any]


def _remedy(
    fix: str, kind: str, edits: list[Edit], numbers: Numbers | None, wait: str = ""
) -> Remedy:
    effect = asdict(numbers) if numbers else None
    data = {"kind": kind, "proven": bool(numbers), "edits": edits, "wait_for": wait or None}
    return Remedy(fix, data | {"effect": effect})


def split_first(advice: str) -> Remedy:
    return _remedy(advice, "split", [], None)


def unproven(prover: Prover, why_not_local: str) -> Remedy:
    if why_not_local:
        advice = (
            f"Removing @@ at {prover.family.at} would {why_not_local}. Declare the host's own "
            "text in a resource of its own, without @@."
        )
    else:
        advice = prover.finding.fix
    found = "Not proven: no collector that was tried can separate these flows from the rest."
    if not prover.old.collectors:
        found += " With the collector's code in --manifests, more can be tried."
    return _remedy(f"{advice}\n{found}", "none", [], None)


def made_local(prover: Prover, numbers: Numbers) -> Remedy:
    places = _places(prover, prover.declared_together)
    edits: list[Edit] = [
        {"step": 1, "action": "remove-@@", "file": file, "line": line} for file, line in places
    ]
    kept = [each for each in prover.old.families if each not in prover.declared_together]
    named = (e.at if e.declared_in == prover.family.declared_in else e.declared_in for e in kept)
    origin = f" from {some(dict.fromkeys(named))}" if kept else ""
    own = "leaves each host its own" + (
        ", which it is presumed to apply" * bool(numbers.own_presumed)
    )
    if numbers.own_gained:
        own = f"applies {count(numbers.own_gained, 'export')} on a host that now only exports it"
    parts = [
        _ends(numbers),
        *[f"keeps the {numbers.flows_kept:,}{origin}"] * bool(numbers.flows_kept),
        own,
    ]
    fix = f"Remove @@ at {prover.family.at}. That {_listed(parts)}."
    if numbers.own_kept and prover.meant:
        fix += " Do not just narrow the collector: it is also how each host gets its own."
    if any(each.overrides or each.chain for each in prover.old.collectors) and numbers.own_kept:
        fix += " The collector's overrides and arrows will no longer apply to it."
    return _remedy(fix, "make-local", edits, numbers)


def narrowed(prover: Prover, candidate: Candidate, numbers: Numbers, why_not_local: str) -> Remedy:
    step = 3 if candidate.tag else 1
    common = {
        "step": step,
        "action": "narrow",
        "in": prover.finding.collecting,
        "add": candidate.query,
    }
    edits: list[Edit] = [
        common | {"file": old.path, "line": old.line, "old": old.text, "new": _with(old, candidate)}
        for old in prover.old.collectors
    ]
    if len({edit["new"] for edit in edits}) == 1:
        places = some(f"{edit['file']}:{edit['line']}" for edit in edits)
        narrow = f"Change the collector at {places} to:\n   {_folded(edits[0]['new'], candidate)}"
    elif edits:
        places = some(each.at for each in prover.old.collectors)
        narrow = f"Join this with `and` to the queries at {places}:\n   {candidate.query}"
    else:
        edits = [common | dict.fromkeys(("file", "line", "old", "new"))]
        code = f" in {prover.finding.collecting}" if prover.finding.collecting else ""
        narrow = (
            f"Join this with `and` to the query of the collector{code}, which --manifests would "
            f"find:\n   {candidate.query}"
        )
    lines, wait = [narrow], ""
    if candidate.tag:
        wait = _untagged(prover, candidate)
        edits = [*_tagging(prover, candidate), *edits]
        nodes = len({export.node for export in candidate.retagged.values()})
        exporters = "the exporter has" if nodes == 1 else f"all {nodes:,} exporters have"
        lines = [
            f"1. Tag the export at {prover.family.at} with {candidate.tag}, and deploy that alone.",
            f"2. Wait until {exporters} run, or the receivers will lose what they should keep. "
            "This lists those still to run:",
            f"   pdbaudit query {_for_shell(wait)}",
            f"3. {narrow}",
        ]
    parts = [_ends(numbers)]
    if numbers.flows_kept:
        parts.append(f"keeps the other {numbers.flows_kept:,}")
    if numbers.own_kept:
        parts.append("leaves each node the exports of its own that it takes today")
    lines.append(f"That {_listed(parts)}.")
    if why_not_local:
        lines.append(f"Removing the @@ instead would {why_not_local}.")
    kind = "tag-then-narrow" if candidate.tag else "narrow"
    return _remedy("\n".join(lines), kind, edits, numbers, wait)


def _ends(numbers: Numbers) -> str:
    text = f"ends {count(numbers.flows_ended, 'leaked flow')}"
    return text + f" (and {numbers.other_leaks_ended:,} of other findings)" * bool(
        numbers.other_leaks_ended
    )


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


def _places(
    prover: Prover, families: list[Family]
) -> dict[tuple[str, int], ExportDeclaration | None]:
    """Where the families are declared: below --manifests if they are found there."""
    fleet, places = prover.fleet, {}
    exports = (fleet.exports[code] for each in families for code in fleet.active_exports(each))
    for file, line, environment in {
        (e.file, e.line, fleet.nodes[e.node].environment) for e in exports
    }:
        found = prover.old.collecting.manifests.declaration(file, line, environment)
        place = (
            (found.path, found.first_line)
            if found
            else (short_path(file or "", environment), line or 0)
        )
        places[place] = found
    return dict(sorted(places.items()))


def _tagging(prover: Prover, candidate: Candidate) -> list[Edit]:
    edits = []
    for (file, line), declared in _places(prover, [prover.family]).items():
        old = declared.tag_text if declared else None
        new = candidate.tag if declared else None
        if old:
            is_array = old.startswith("[") and old.endswith("]")
            items = old[1:-1].strip(" ,") if is_array else old
            new = f"[{', '.join(filter(None, (items, candidate.tag)))}]"
        place = {"step": 1, "action": "add-tag", "file": file, "line": line}
        edits.append(place | {"tag": candidate.tag, "old": old, "new": new})
    return edits


def _untagged(prover: Prover, candidate: Candidate) -> str:
    """PQL for the exporters whose exports lack the new tag."""
    family = prover.family
    path = family.at.rpartition(":")[0] or family.at
    which = pql.clause("type = $type and file ~ $file", type=family.type, file=_regex(path) + "$")
    neighbours = (each for each in prover.old.of_type if each.at.startswith(f"{path}:"))
    if any(each.at != family.at for each in neighbours):
        lines = sorted({export.line or 0 for export in candidate.retagged.values()})
        which = replace(which, text=f"{which.text} and line in {lines}")
    template = "resources[certname] { exported = true and $which and !(tag ~ $tag) }"
    return pql.clause(template, which=which, tag=f"^{candidate.prefix}").text


def _regex(text: str) -> str:
    """A pattern without spaces or backslashes, which survives wrapping and quoting."""
    return re.sub(r"[^\w/.-]", ".", text)


def _for_shell(text: str) -> str:
    return "'" + text.replace("'", "'\\''") + "'"
