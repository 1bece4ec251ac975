"""Words the result of the search for a fix, as advice to read and as the `remedy` of the JSON."""

import json
import re
import shlex
import textwrap
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from pdbaudit.checks.findings import MOST_PLACES_NAMED, Finding
from pdbaudit.common.wording import count, some
from pdbaudit.fixes import edits
from pdbaudit.fixes.candidates import Leak
from pdbaudit.fixes.edits import DeclaredExports, TextEdit
from pdbaudit.fixes.proof import Fix, Prover
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.exports import Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.locations import Location, with_environments
from pdbaudit.manifests import Collector
from pdbaudit.puppet import pql

_WRITTEN_SECRET = re.compile(r"""(pass|secret|token|key|credential)\w*\s*[=+]>\s*[^\s$]""")

_Json = dict[str, Any]
_EMPTY_REMEDY: _Json = {
    "kind": "none",
    "proven": False,
    "edits": [],
    "wait_for": None,
    "effect": None,
    "not_proven_because": None,
    "reach_nobody": [],
}


class Suggestion(NamedTuple):
    """What the search has to say about one leak."""

    text: str
    edited: tuple[Location, ...]  # the lines that the text asks to change
    remedy: _Json  # as docs/fix.md describes it
    proven: Fix | None = None  # the fix, as long as no step of its proof has failed

    def not_proven(self, reason: str) -> "Suggestion":
        """Return the same advice, with the reason why it is not proven."""
        remedy = self.remedy | {"proven": False, "not_proven_because": reason}
        return Suggestion(f"{self.text}\nNot proven: {reason}.", self.edited, remedy)


def suggest_splitting(mixed: Finding, for_the_rest: Suggestion | None) -> Suggestion:
    """Advise on fragments that mix host-local and shared text, then on the rest of the finding."""
    text, edited = mixed.fix, mixed.edited
    if for_the_rest:
        text, edited = f"{text}\n{for_the_rest.text}", edited + for_the_rest.edited
    return Suggestion(text, edited, _EMPTY_REMEDY | {"kind": "split"})


def suggest_waiting(fleet: Fleet, collectors: Iterable[Collector]) -> Suggestion:
    """Advise on a leak that these collectors, as they are now written, no longer have."""
    text = (
        f"The collector at {_name_collectors(fleet, collectors)} already refuses these flows. They "
        "end once that code is deployed and the receivers have run."
    )
    return Suggestion(text, (), _EMPTY_REMEDY | {"kind": "wait"})


def suggest_no_fix(prover: Prover, leak: Leak, why_not_local: str, reason: str) -> Suggestion:
    """Advise on a leak for which nothing passed. `reason` is why a candidate failed, if known."""
    text = leak.finding.fix
    if why_not_local:
        text = (
            f"Removing @@ at {_name_declarations(leak.families)} would {why_not_local}. Declare "
            "the host's own text in a resource of its own, without @@."
        )
    if not reason:
        reason = "no collector that was tried can separate these flows from the rest"
        if not prover.replaced.collectors:
            reason += ". With the collector's code in --manifests, more can be tried"
    return Suggestion(text, leak.finding.edited, _EMPTY_REMEDY).not_proven(reason)


def suggest_making_local(fix: Fix) -> Suggestion:
    """Advise to remove the `@@`."""
    text = f"Remove @@ at {_name_declarations(fix.leak.families)}. {_describe_effect(fix)}"
    if fix.effect.own_kept and fix.prover.sample_wanted_flow(fix.leak):
        text += " Do not just narrow the collector: it is also how each host gets its own."
    json_edits = []
    for file, line, code, _ in fix.made_local:
        patch = _as_json(edits.remove_at_signs(code) if code else None)
        json_edits.append(
            {"step": 1, "action": "remove-@@", "file": file, "line": line, "patch": patch}
        )
    return _suggest(fix, text, json_edits)


def _describe_effect(fix: Fix) -> str:
    """Return the sentence on what a fix ends, what it keeps, and what each host has of its own."""
    effect = fix.effect
    results = [f"ends {count(effect.flows_ended, 'leaked flow')}"]
    if effect.other_leaks_ended:
        results[0] += f" (and {effect.other_leaks_ended:,} of other findings)"
    if effect.flows_kept and fix.made_local:
        results.append(f"keeps the {effect.flows_kept:,} from {_name_kept_families(fix)}")
    elif effect.flows_kept:
        results.append(f"keeps the other {effect.flows_kept:,}")
    if effect.own_gained:
        gained = count(effect.own_gained, "export")
        results.append(f"applies {gained} on a host that now only exports it")
    elif effect.own_kept:
        presumed = ", which it is presumed to apply" if effect.own_presumed else ""
        results.append(f"leaves each host its own{presumed}")
    if len(results) == 3:
        return f"That {results[0]}, {results[1]}, and {results[2]}."
    return f"That {' and '.join(results)}."


def _name_kept_families(fix: Fix) -> str:
    """Name the collector's other families: by class, or by line within the leak's own class."""
    made_local, names = set(fix.prover.families_declared_with(fix.leak)), []
    for family in fix.prover.replaced.families:
        if family not in made_local:
            is_same_class = family.declared_in == fix.leak.families[0].declared_in
            names.append(str(family.location) if is_same_class else family.declared_in)
    return some(dict.fromkeys(names))


def suggest_narrowing(fix: Fix, why_not_local: str) -> Suggestion:
    """Advise to narrow the collectors. With a new tag: to tag the exports and wait, first."""
    steps = []
    tag_edits = [_tag_edit_as_json(declared, fix.candidate.tag) for declared in fix.tagged]
    if tag_edits:
        steps.append(_describe_tagging(fix, {edit["new"] for edit in tag_edits}))
    if query := untagged_exporters_query(fix):
        exporters = count(len({export.node for export in fix.candidate.retagged}), "exporter")
        steps.append(
            f"Wait for {exporters} to run, or the receivers will lose what they should keep. "
            f"This lists those still to run:\n   pdbaudit query {shlex.quote(query)}"
        )
    if narrowing := _describe_narrowing(fix):
        steps.append(narrowing)
    if len(steps) > 1:
        steps = [f"{number}. {step}" for number, step in enumerate(steps, 1)]

    lines = [*steps, _describe_effect(fix)]
    if why_not_local:
        lines.append(f"Removing the @@ instead would {why_not_local}.")
    if fix.reach_nobody:
        lines.insert(0, _offer_the_policy(fix))
    return _suggest(fix, "\n".join(lines), tag_edits + _collector_edits_as_json(fix), query)


def _suggest(fix: Fix, text: str, json_edits: list[_Json], wait_for: str = "") -> Suggestion:
    """Return the suggestion of a fix. It is not proven unless the code to edit was read."""
    remedy = _EMPTY_REMEDY | {
        "kind": fix.kind,
        "proven": True,
        "edits": json_edits,
        "wait_for": wait_for or None,
        "effect": asdict(fix.effect),
        "reach_nobody": [
            {"type": export.type, "title": export.title, "exporter": export.node.name}
            for export in fix.reach_nobody
        ],
    }
    suggestion = Suggestion(text, tuple(fix.edited), remedy, fix)
    # The flows show neither overrides, nor how a tag is written, nor who needs a copy.
    if not fix.prover.fleet.has_manifests:
        return suggestion.not_proven(
            "the flows bear it out, but only --manifests can show what else the edit would do"
        )
    if not fix.prover.replaced.collectors:
        return suggestion.not_proven("the collector is not in --manifests")
    if files := [edit["file"] for edit in json_edits if edit["patch"] is None]:
        return suggestion.not_proven(f"--manifests does not show the declaration in {some(files)}")
    return suggestion


def _offer_the_policy(fix: Fix) -> str:
    """Return the warning that some exports would reach nobody, and how to accept them instead."""
    exports = fix.reach_nobody
    exporters = some(certnames(export.node for export in exports))
    text = (
        f"After the fix below, {count(len(exports), 'export')} of {exporters} would reach no "
        f"other node: {some(str(export.ref) for export in exports)}. If that leaves a host "
        "unmonitored or a canary out of its pool, accept the flows in the policy instead, with an "
        "[[allow]] for that exporter"
    )
    uncollected = set(exports)
    flows = fix.leak.flows.where(export=lambda export: export in uncollected)
    environments = {node.environment or "" for node in (*flows.exporters, *flows.receivers)}
    if fix.leak.intent.own_environment and environments:
        text += f" or with same_environment = {json.dumps([sorted(environments)])}"
    return f"{text}. Otherwise:"


def _describe_tagging(fix: Fix, new_values: set[str | None]) -> str:
    """Return the step that tags the exports. `new_values` are their `tag` attributes afterwards."""
    text = f"Tag the exports at {_name_declarations(fix.tagged_families)} with {fix.candidate.tag}"
    if len(new_values) == 1 and (value := new_values.pop()):
        return f"{text}, and deploy that alone:\n   tag => {value},"
    return f"{text}, beside any tags from the code or from a default, and deploy that alone."


def untagged_exporters_query(fix: Fix) -> str:
    """Return PQL for the exporters whose exports still lack a fix's new tag, or "" for no tag."""
    if not fix.candidate.tag:
        return ""
    exports, type_ = fix.candidate.retagged, fix.leak.type
    locations = {export.family.location for export in exports}
    files = sorted({location.file for location in locations})
    # The pattern has no spaces or backslashes, so that it survives quoting.
    pattern = "|".join(re.sub(r"[^\w/.-]", ".", file) for file in files)
    pattern = f"{pattern}$" if len(files) == 1 else f"({pattern})$"
    which = pql.clause("type = $type and file ~ $file", type=type_, file=pattern)

    in_those_files = set()
    for file in files:
        for family in fix.prover.fleet.exports.declared_in_file(type_, file):
            in_those_files.add(str(family.location))
    if in_those_files - {str(location) for location in locations}:
        lines = sorted({export.line or 0 for export in exports})
        which = replace(which, text=f"{which.text} and line in {lines}")
    template = "resources[certname] { exported = true and $which and !(tag ~ $tag) }"
    return pql.clause(template, which=which, tag=f"^{fix.candidate.tag_prefix}").text


def _describe_narrowing(fix: Fix) -> str:
    """Return the step that narrows the collectors, or "" if they all have the addition already."""
    addition = fix.candidate.query
    if not fix.prover.replaced.collectors:
        inside = f" in {fix.leak.collecting}" if fix.leak.collecting else ""
        return (
            f"Join this with `and` to the query of the collector{inside}, which --manifests would "
            f"find:\n   {addition}"
        )
    if not fix.narrowed:
        return ""
    places = _name_collectors(fix.prover.fleet, fix.narrowed)
    statements = {_narrowed_statement(collector, addition) for collector in fix.narrowed}
    if len(statements) == 1 and (statement := statements.pop()):
        return f"Change the collector at {places} to:\n{textwrap.indent(statement, '   ')}"
    text = f"Join this with `and` to the query at {places}, with any `or` in brackets:"
    return f"{text}\n   {addition}"


def _narrowed_statement(collector: Collector, addition: str) -> str:
    """Return a narrowed collector with its overrides and arrows, or "" if those may be secret."""
    statement, span = collector.statements[-1], collector.span
    source = span.tokens.source
    before, after = source[statement.start : span.start], source[span.end : statement.end]
    has_heredoc = "heredoc" in span.tokens.kinds[statement.first : statement.stop]
    if has_heredoc or _WRITTEN_SECRET.search(before) or _WRITTEN_SECRET.search(after):
        return ""
    line_start = source.rfind("\n", 0, statement.start) + 1
    margin = re.sub(r"\S", " ", source[line_start : statement.start])
    text = margin + before + edits.narrow_collector(collector, addition).new + after
    return textwrap.dedent(text.replace("\r\n", "\n").expandtabs(2))


def _tag_edit_as_json(declared: DeclaredExports, tag: str) -> _Json:
    edit = {"step": 1, "action": "add-tag", "file": declared.file, "line": declared.line}
    if declared.code is None:
        return edit | {"tag": tag, "old": None, "new": None, "patch": None}
    patch, value = edits.add_tags(declared, [tag])
    old = declared.code.tag_text
    return edit | {"tag": tag, "old": old, "new": value, "patch": _as_json(patch)}


def _collector_edits_as_json(fix: Fix) -> list[_Json]:
    addition, step = fix.candidate.query, 3 if fix.candidate.tag else 1
    common: _Json = {"step": step, "action": "narrow", "in": fix.leak.collecting, "add": addition}
    if not fix.prover.replaced.collectors:
        return [common | dict.fromkeys(("file", "line", "old", "new", "patch"))]
    json_edits = []
    for old in fix.narrowed:
        new = edits.narrowed_on_one_line(old, addition)
        patch = _as_json(edits.narrow_collector(old, addition))
        details = {"file": old.path, "line": old.line, "old": old.text, "new": new, "patch": patch}
        json_edits.append(common | details)
    return json_edits


def _as_json(edit: TextEdit | None) -> _Json | None:
    return edit._asdict() if edit else None


def _name_declarations(families: Iterable[Family]) -> str:
    return some(dict.fromkeys(str(family.location) for family in families), MOST_PLACES_NAMED)


def _name_collectors(fleet: Fleet, collectors: Iterable[Collector]) -> str:
    return some(with_environments([fleet.locate.collector(collector) for collector in collectors]))
