"""A proven fix, as advice to read and as edits to apply."""

import json
import re
import shlex
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain, filterfalse
from operator import attrgetter
from typing import Any, NamedTuple

from pdbaudit.checks.findings import Finding
from pdbaudit.common.wording import count, some
from pdbaudit.fixes import patches
from pdbaudit.fixes.candidates import Candidate
from pdbaudit.fixes.declarations import Declared, Tagging, declarations_of, has_tag, tagging
from pdbaudit.fixes.leak import Leak, places_of
from pdbaudit.fixes.patches import Patch
from pdbaudit.fixes.proofs import Narrowing, ProvenEffect, Prover
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.locations import Location, with_environments
from pdbaudit.manifests import Collector
from pdbaudit.puppet import pql
from pdbaudit.puppet.matching import AnyOf

Edit = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Fix:
    """What a remedy edits and what it promises, for a patch to be made of."""

    prover: Prover
    leak: Leak
    lost: Flows  # with those of other leaks
    made_local: Sequence[Declared] = ()
    candidate: Candidate | None = None
    tagged: Sequence[Declared] = ()
    narrowed: Sequence[Collector] = ()
    stranded: Sequence[Export] = ()


class Remedy(NamedTuple):
    fix: str
    data: dict[str, Any]
    edited: tuple[Location, ...]
    proven: Fix | None


def _remedy(
    fix: str,
    edited: Iterable[Location],
    kind: str,
    edits: Sequence[Edit] = (),
    effect: ProvenEffect | None = None,
    *,
    wait: str = "",
    doubt: str = "",
    made: Fix | None = None,
) -> Remedy:
    data = {
        "kind": kind,
        "proven": bool(effect),
        "edits": list(edits),
        "wait_for": wait or None,
        "effect": asdict(effect) if effect else None,
        "not_proven_because": None,
        "reach_nobody": [
            {"type": each.type, "title": each.title, "exporter": each.node.name}
            for each in (made.stranded if made else ())
        ],
    }
    remedy = Remedy(fix, data, tuple(edited), made)
    return not_proven(remedy, doubt) if doubt else remedy


def not_proven(remedy: Remedy, reason: str) -> Remedy:
    """Return the same advice, with the reason why it is not proven."""
    data = remedy.data | {"proven": False, "not_proven_because": reason}
    return Remedy(f"{remedy.fix}\nNot proven: {reason}.", data, remedy.edited, None)


def _unseen_code(prover: Prover, edits: list[Edit]) -> str:
    """The flows show neither overrides, nor how a tag is written, nor who needs a copy."""
    if not prover.fleet.has_manifests:
        return "the flows bear it out, but only --manifests can show what else the edit would do"
    if not prover.old.collectors:
        return "the collector is not in --manifests"
    if missing := [edit["file"] for edit in edits if edit["patch"] is None]:
        return f"--manifests does not show the declaration in {some(missing)}"
    return ""


def split_first(mixed: Finding, for_the_rest: Remedy | None) -> Remedy:
    advice, edited = mixed.fix, mixed.edited
    if for_the_rest:
        advice, edited = f"{advice}\n{for_the_rest.fix}", edited + for_the_rest.edited
    return _remedy(advice, edited, "split")


def under_way(prover: Prover) -> Remedy:
    places = some(with_environments(map(prover.fleet.locate.collector, prover.old.collectors)))
    advice = (
        f"The collector at {places} already refuses these flows. They end once that code is "
        "deployed and the receivers have run."
    )
    return _remedy(advice, (), "wait")


def unproven(prover: Prover, leak: Leak, why_not_local: str, obstacle: str) -> Remedy:
    advice = leak.finding.fix
    if why_not_local:
        advice = (
            f"Removing @@ at {places_of(leak.families)} would {why_not_local}. Declare the host's "
            "own text in a resource of its own, without @@."
        )
    doubt = obstacle or "no collector that was tried can separate these flows from the rest"
    if not (obstacle or prover.old.collectors):
        doubt += ". With the collector's code in --manifests, more can be tried"
    return _remedy(advice, leak.finding.edited, "none", doubt=doubt)


def made_local(prover: Prover, leak: Leak, effect: ProvenEffect) -> Remedy:
    families, edits = prover.declared_with(leak), []
    exports = list(chain(*map(prover.fleet.exports.of_family, families)))
    declarations = declarations_of(prover.fleet, filter(attrgetter("active"), exports))
    for file, line, code, _ in declarations:
        edit = {"step": 1, "action": "remove-@@", "file": file, "line": line}
        edits.append(edit | _patch(patches.without_marks(code) if code else None))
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
    edited = (family.location for family in leak.families)
    made = Fix(prover, leak, prover.fleet.copies.of_exports(exports), made_local=declarations)
    doubt = _unseen_code(prover, edits)
    return _remedy(fix, edited, "make-local", edits, effect, doubt=doubt, made=made)


def narrowed(
    prover: Prover, leak: Leak, candidate: Candidate, narrowing: Narrowing, why_not_local: str
) -> Remedy:
    fleet, effect, wait = prover.fleet, narrowing.effect, ""
    steps, edits = _narrowing(prover, leak.collecting, candidate, narrowing.to_edit)
    edited = list(map(fleet.locate.collector, narrowing.to_edit))
    untagged: list[Declared] = []
    if candidate.tag:
        wait = _untagged(fleet, sorted({each.family for each in candidate.retagged}), candidate)
        nodes = len({export.node for export in candidate.retagged})
        exporters = "the exporter has" if nodes == 1 else f"all {nodes:,} exporters have"
        steps.insert(
            0,
            f"Wait until {exporters} run, or the receivers will lose what they should keep. "
            f"This lists those still to run:\n   pdbaudit query {shlex.quote(wait)}",
        )
        declarations = declarations_of(fleet, candidate.retagged)
        if untagged := [each for each in declarations if not has_tag(each, candidate.tag)]:
            families = sorted({export.family for each in untagged for export in each.exports})
            edited += (family.location for family in families)
            tag_edits = [_tag_edit(fleet, each, candidate.tag) for each in untagged]
            steps.insert(0, _tag_step(families, candidate.tag, tag_edits))
            edits = tag_edits + edits
    lines = steps if len(steps) == 1 else [f"{n}. {step}" for n, step in enumerate(steps, 1)]
    parts = [_ends(effect)]
    if effect.flows_kept:
        parts.append(f"keeps the other {effect.flows_kept:,}")
    if effect.own_kept:
        parts.append("leaves each node the exports of its own that it takes today")
    lines.append(f"That {_listed(parts)}.")
    if why_not_local:
        lines.append(f"Removing the @@ instead would {why_not_local}.")
    stranded = [] if leak.intent.own_host else _stranded(prover, narrowing.lost)
    if stranded:
        lines.insert(0, _before_stranding(leak, stranded))
    kind = "tag-then-narrow" if candidate.tag else "narrow"
    fix, doubt = "\n".join(lines), _unseen_code(prover, edits)
    made = Fix(prover, leak, narrowing.lost, (), candidate, untagged, narrowing.to_edit, stranded)
    return _remedy(fix, edited, kind, edits, effect, wait=wait, doubt=doubt, made=made)


def _stranded(prover: Prover, lost: Flows) -> list[Export]:
    """The exports that no other node would have, except those that are meant for none."""
    fleet, stranded = prover.fleet, []
    for family, rows in lost.by_family():
        if prover.is_host_local(family):
            continue
        for export, losers in rows.export.counts().items():
            if losers == len(fleet.copies.of_export(export)) and not fleet.queries.is_read(export):
                stranded.append(export)
    return sorted(stranded)


def _before_stranding(leak: Leak, stranded: list[Export]) -> str:
    exporters = some(certnames(export.node for export in stranded))
    text = (
        f"After the fix below, {count(len(stranded), 'export')} of {exporters} would reach no "
        f"other node: {some(str(export.ref) for export in stranded)}. If that leaves a host "
        "unmonitored or a canary out of its pool, accept the flows in the policy instead, with an "
        "[[allow]]"
    )
    rows = leak.finding.rows.where(export=set(stranded).__contains__)
    environments = {node.environment or "" for node in (*rows.exporters, *rows.receivers)}
    if not (leak.intent.own_environment and environments):
        return f"{text} for that exporter. Otherwise:"
    shared = json.dumps([sorted(environments)])
    return f"{text} for that exporter or with same_environment = {shared}. Otherwise:"


def _patch(patch: Patch | None) -> Edit:
    return {"patch": patch._asdict() if patch else None}


def _narrowing(
    prover: Prover, collecting: str, candidate: Candidate, collectors: list[Collector]
) -> tuple[list[str], list[Edit]]:
    """The step, unless every collector has the addition already, and its edits."""
    step = 3 if candidate.tag else 1
    common = {"step": step, "action": "narrow", "in": collecting, "add": candidate.query}
    if not prover.old.collectors:
        inside = f" in {collecting}" if collecting else ""
        text = (
            f"Join this with `and` to the query of the collector{inside}, which --manifests would "
            f"find:\n   {candidate.query}"
        )
        return [text], [common | dict.fromkeys(("file", "line", "old", "new", "patch"))]
    if not collectors:
        return [], []
    edits, statements = [], set()
    for old in collectors:
        patch = patches.narrower(old, candidate.query)
        new = narrowed_text(old, candidate.query)
        place = {"file": old.path, "line": old.line, "old": old.text, "new": new}
        edits.append(common | place | _patch(patch))
        statements.add(patches.whole_statement(old, patch))
    places = some(with_environments(map(prover.fleet.locate.collector, collectors)))
    if len(statements) == 1 and (statement := statements.pop()):
        return [f"Change the collector at {places} to:\n{textwrap.indent(statement, '   ')}"], edits
    queries = "query" if len(collectors) == 1 else "queries"
    text = f"Join this with `and` to the {queries} at {places}, with any `or` in brackets:"
    return [f"{text}\n   {candidate.query}"], edits


def _ends(effect: ProvenEffect) -> str:
    text = f"ends {count(effect.flows_ended, 'leaked flow')}"
    others = effect.other_leaks_ended
    return f"{text} (and {others:,} of other findings)" if others else text


def _listed(parts: list[str]) -> str:
    return " and ".join(parts) if len(parts) < 3 else f"{', '.join(parts[:-1])}, and {parts[-1]}"


def narrowed_text(old: Collector, addition: str) -> str:
    """Return a collector on one line, with an addition to its query."""
    query = f"({old.query_text})" if isinstance(old.query, AnyOf) else old.query_text
    joined = f"{query} and {addition}" if query else addition
    return f"{old.text.partition('<<|')[0].rstrip()} <<| {joined} |>>"


def _tag_edit(fleet: Fleet, declared: Declared, tag: str) -> Edit:
    edit = {"step": 1, "action": "add-tag", "file": declared.file, "line": declared.line}
    if declared.code is None:
        return edit | {"tag": tag, "old": None, "new": None, "patch": None}
    made = tagging(fleet, declared, tag)
    assert isinstance(made, Tagging)
    return (
        edit | {"tag": tag, "old": declared.code.tag_text, "new": made.value} | _patch(made.patch)
    )


def _tag_step(families: list[Family], tag: str, edits: list[Edit]) -> str:
    exports = "export" if len(families) == 1 else "exports"
    text = f"Tag the {exports} at {places_of(families)} with {tag}"
    values = {edit["new"] for edit in edits}
    if values == {tag}:
        return f"{text}, and deploy that alone."
    if len(values) == 1 and (value := values.pop()):
        return f"{text} too, and deploy that alone:\n   tag => {value},"
    return f"{text}, beside any tags from the code or from a default, and deploy that alone."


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
    """A pattern without spaces or backslashes, which survives quoting."""
    return re.sub(r"[^\w/.-]", ".", text)
