"""Words the result of the search for a fix: one action to read, and the `remedy` of the JSON."""

import re
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from pdbaudit.checks.findings import MOST_PLACES_NAMED, Advice, Finding
from pdbaudit.common.wording import count, some
from pdbaudit.fixes import edits
from pdbaudit.fixes.edits import DeclaredExports, TextEdit
from pdbaudit.fixes.proof import Fix
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.exports import Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.locations import Location, with_environments
from pdbaudit.manifests import Collector
from pdbaudit.puppet import pql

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

    action: str
    edited: tuple[Location, ...]  # the lines that the action changes
    remedy: _Json  # as docs/reference.md describes it
    remark: str = ""  # what the action achieves, or why it is not proven
    fix: Fix | None = None  # the fix, as long as a patch may hold it

    @property
    def advice(self) -> Advice:
        # An action that ends with a line of code has the remark below it.
        separator = "\n" if "\n" in self.action else " "
        return Advice(f"{self.action}{separator}{self.remark}".strip(), self.edited, self.remedy)

    def not_proven(self, reason: str) -> "Suggestion":
        """Return the same action, with the reason why it is not proven."""
        remedy = self.remedy | {"proven": False, "not_proven_because": reason}
        return Suggestion(self.action, self.edited, remedy, f"Not proven: {reason}.")

    def withdrawn(self, harm: str) -> "Suggestion":
        """Return the check's own advice in place of an edit that was found to do harm."""
        assert self.fix
        return _suggest_as_the_check(self.fix.leak.finding, self.remedy, harm)

    def only_with(self, ids: Iterable[str]) -> "Suggestion":
        """Return the same action, which is safe only if these findings are fixed with it."""
        reason = f"it is safe only in one deploy with the fix of {some(ids)}"
        return self.not_proven(reason)._replace(fix=self.fix)


def suggest_splitting(mixed: Finding) -> Suggestion:
    """Advise on fragments that mix host-local and shared text."""
    return Suggestion(mixed.fix, mixed.edited, _EMPTY_REMEDY | {"kind": "split"})


def suggest_waiting(fleet: Fleet, collectors: Iterable[Collector]) -> Suggestion:
    """Advise on a leak that these collectors, as they are now written, no longer have."""
    action = (
        f"Deploy the collector at {_name_collectors(fleet, collectors)}, which already refuses "
        "these flows. They end once the receivers have run."
    )
    return Suggestion(action, (), _EMPTY_REMEDY | {"kind": "wait"})


def suggest_no_fix(finding: Finding, why_not_local: str, reason: str) -> Suggestion:
    """Advise on a leak for which no change passed, for this reason."""
    suggestion = _suggest_as_the_check(finding, _EMPTY_REMEDY, reason)
    if not why_not_local:
        return suggestion
    return suggestion._replace(
        action="Declare the host's own text in a resource of its own, without @@.",
        remark=f"Not proven: to just remove the @@ would {why_not_local}.",
    )


def _suggest_as_the_check(finding: Finding, remedy: _Json, reason: str) -> Suggestion:
    """Return a check's own advice, with the reason why it is not proven if it asks for an edit."""
    suggestion = Suggestion(finding.fix, finding.edited, remedy).not_proven(reason)
    return suggestion if finding.main.edits else suggestion._replace(remark="")


def suggest_making_local(fix: Fix) -> Suggestion:
    """Advise to remove the `@@`."""
    json_edits = []
    for file, line, code, _ in fix.made_local:
        patch = _as_json(edits.remove_at_signs(code) if code else None)
        json_edits.append(
            {"step": 1, "action": "remove-@@", "file": file, "line": line, "patch": patch}
        )
    return _suggest(fix, f"Remove @@ at {_name_declarations(fix.leak.families)}.", json_edits)


def suggest_narrowing(fix: Fix) -> Suggestion:
    """Advise to narrow the collectors. With a new tag: to tag the exports and wait, first."""
    tag_edits = [_tag_edit_as_json(declared, fix.candidate.tag) for declared in fix.tagged]
    lines = [_describe_tagging(fix, {edit["new"] for edit in tag_edits})] if tag_edits else []
    narrowing = _describe_narrowing(fix)
    if not narrowing:
        lines.append("Let every exporter run. The collector asks for the new tag already.")
    elif fix.candidate.tag:
        lines.append(f"Once every exporter has run, {narrowing}")
    else:
        lines.append(narrowing[0].upper() + narrowing[1:])
    if uncollected := fix.reach_nobody:
        exporters = some(certnames(export.node for export in uncollected), 1)
        lines.append(f"{count(len(uncollected), 'export')} of {exporters} will reach nobody.")
    return _suggest(fix, "\n".join(lines), tag_edits + _collector_edits_as_json(fix))


def _suggest(fix: Fix, action: str, json_edits: list[_Json]) -> Suggestion:
    """Return the suggestion of a fix. It is not proven unless the code to edit was read."""
    remedy = _EMPTY_REMEDY | {
        "kind": fix.kind,
        "proven": True,
        "edits": json_edits,
        "wait_for": untagged_exporters_query(fix) or None,
        "effect": asdict(fix.effect),
        "reach_nobody": [
            {"type": export.type, "title": export.title, "exporter": export.node.name}
            for export in fix.reach_nobody
        ],
    }
    suggestion = Suggestion(action, tuple(fix.edited), remedy, _describe_effect(fix), fix)
    # The flows show neither overrides, nor how a tag is written, nor who needs a copy.
    if not fix.prover.replaced.collectors:
        return suggestion.not_proven(why_collector_is_unseen(fix.prover.fleet))
    if files := [edit["file"] for edit in json_edits if edit["patch"] is None]:
        return suggestion.not_proven(f"--manifests does not show the declaration in {some(files)}")
    return suggestion


def why_collector_is_unseen(fleet: Fleet) -> str:
    """Return the reason that a fix is not proven, where the collector's code is not known."""
    if fleet.has_manifests:
        return "--manifests lacks the collector's code"
    return "only --manifests can show what else the edit would do"


def _describe_effect(fix: Fix) -> str:
    """Return the sentence on what a fix ends, what it keeps, and what each host has of its own."""
    effect = fix.effect
    results = [f"ends {count(effect.flows_ended + effect.other_leaks_ended, 'leaked flow')}"]
    if effect.flows_kept and fix.made_local:
        results.append(f"keeps the {effect.flows_kept:,} from {_name_kept_families(fix)}")
    elif effect.flows_kept:
        results.append(f"keeps the other {effect.flows_kept:,}")
    if effect.own_gained:
        gained = count(effect.own_gained, "export")
        results.append(f"applies {gained} on a host that now only exports it")
    elif effect.own_kept and fix.leak.intent.own_host:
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


def _describe_tagging(fix: Fix, new_values: set[str | None]) -> str:
    """Return the step that tags the exports. `new_values` are their `tag` attributes afterwards."""
    places = _name_declarations(fix.tagged_families)
    if len(new_values) == 1 and (value := new_values.pop()):
        return f"Tag the exports at {places}, and deploy that alone:\n   tag => {value},"
    return f"Add {fix.candidate.tag} to the tags of the exports at {places}, and deploy that alone."


def _describe_narrowing(fix: Fix) -> str:
    """Return the step that narrows the collectors, or "" if they all have the addition already."""
    addition = fix.candidate.query
    if not fix.prover.replaced.collectors:
        inside = f" in {fix.leak.collecting}" if fix.leak.collecting else ""
        return f"make the collector{inside} also require:\n   {addition}"
    if not fix.narrowed:
        return ""
    places = _name_collectors(fix.prover.fleet, fix.narrowed)
    narrowed = {edits.narrowed_on_one_line(collector, addition) for collector in fix.narrowed}
    if len(narrowed) > 1:
        return f"make the collectors at {places} also require:\n   {addition}"
    return f"change the query at {places} to:\n   {narrowed.pop()}"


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
