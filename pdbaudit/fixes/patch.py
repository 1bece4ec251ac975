"""Turns proven fixes into the one patch that `pdbaudit fix` prints.

`choose_fixes` keeps the fixes that also hold together. Their edits are then made in memory, and
written as a unified diff that `patch -p1` and `git apply` both take.

A fix that adds a tag has three steps: 1 tags the exports, 2 waits until the exporters have run,
and 3 narrows the collectors. Any other fix is all in step 1.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from io import BytesIO
from itertools import zip_longest
from pathlib import Path

from pdbaudit.audit.result import Audit, reaches
from pdbaudit.checks.findings import Finding
from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.masking import mask
from pdbaudit.common.verdict import NO
from pdbaudit.common.wording import did_you_mean, some
from pdbaudit.fixes import edits
from pdbaudit.fixes.advice import Suggestion
from pdbaudit.fixes.edits import DeclaredExports, TextEdit
from pdbaudit.fixes.proof import Fix
from pdbaudit.fixes.safety import HarmCheck
from pdbaudit.fixes.search import find_fixes
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.selection import Source
from pdbaudit.manifests import Collector

FIRST_STEP, LAST_STEP = 1, 3
_CONTEXT_LINES = 3
_NEEDS_QUOTES = re.compile(rb'["\\\x00-\x1f\x7f]')

Files = dict[Path, bytes]  # the contents of manifests, by their real paths


@dataclass
class Choice:
    """The findings that `fix` was asked about, and what became of each."""

    findings: list[Finding]
    fix_of: dict[Finding, Fix] = field(default_factory=dict)  # their fixes are in the patch
    covered: list[Finding] = field(default_factory=list)  # the others' fixes end these too
    left_out: dict[Finding, str] = field(default_factory=dict)  # with the reason

    @property
    def fixes(self) -> list[Fix]:
        return list(self.fix_of.values())


def choose_fixes(audit: Audit, source: Source, ids: Sequence[str]) -> Choice:
    """Choose the fixes for the findings with these ids, or else for every error and warning."""
    findings, harm_check = _select_findings(audit, ids), HarmCheck(audit)
    suggestions = find_fixes(audit, source, findings, harm_check)
    offered, left_out = {}, {}
    for finding in findings:
        suggestion = suggestions.get(finding)
        if reason := _why_left_out(suggestion, is_named=bool(ids)):
            left_out[finding] = reason
        elif suggestion and suggestion.fix:
            offered[finding] = suggestion.fix

    choice = _combine(Choice(findings, left_out=dict(left_out)), offered, None)
    # To look for harm costs an audit, so it is done fix by fix only if all together do harm.
    needs_partner = any(not suggestions[finding].remedy["proven"] for finding in choice.fix_of)
    if (len(choice.fixes) > 1 or needs_partner) and harm_check.harm_of_all(choice.fixes):
        choice = _combine(Choice(findings, left_out=left_out), offered, harm_check)
    return choice


def _select_findings(audit: Audit, ids: Sequence[str]) -> list[Finding]:
    if not ids:
        return [finding for finding in audit.findings if reaches(finding.severity, "warning")]
    known: set[str] = set()
    for finding in audit.findings:
        known |= finding.ids
    for name in ids:
        if name in known:
            continue
        if any(name in finding.ids for finding in audit.accepted):
            raise CannotAuditError(f"The policy accepts the finding {name}, so it needs no fix.")
        hint = did_you_mean(name, known) or " `pdbaudit leaks` with the same options lists them."
        raise CannotAuditError(f"No leak has the id '{name}'.{hint}")
    return [finding for finding in audit.findings if not finding.ids.isdisjoint(ids)]


def _why_left_out(suggestion: Suggestion | None, is_named: bool) -> str:
    """Return why a finding's fix cannot be in any patch, or "". `is_named`: its id was given."""
    if suggestion is None:
        return "no fix is tried for such a finding"
    remedy, fix = suggestion.remedy, suggestion.fix
    if remedy["not_proven_because"] and not fix:
        return str(remedy["not_proven_because"])
    if remedy["kind"] == "split":
        return "a fragment mixes host-local and shared text, and must be split by hand"
    if not (fix and remedy["edits"]):
        return "the code has its fix already, which holds once the nodes have run it"
    if not is_named and (modules := installed_modules([fix])):
        return (
            f"its fix edits {some(modules)}, which the Puppetfile installs, so the next deploy "
            "would undo it. Name its id to get the patch for a fork; `pdbaudit leaks` shows "
            "what you can change instead"
        )
    for path, text in edited_files([fix], LAST_STEP).items():
        if lines_of_context(path.read_bytes(), text) is None:
            return "a line that its fix edits holds a secret. --show-values prints it"
    return ""


def installed_modules(fixes: Iterable[Fix]) -> list[str]:
    """Return the modules that these fixes edit, and that a Puppetfile installs."""
    modules: set[str] = set()
    for fix in fixes:
        modules.update(location.module for location in fix.edited if location.installed)
    return sorted(modules)


def _combine(choice: Choice, offered: dict[Finding, Fix], harm_check: HarmCheck | None) -> Choice:
    """Add each offered fix to the choice if it agrees with those before it. Return the choice."""
    lost: dict[Family, list[Flows]] = defaultdict(list)
    relying_on_others: list[Fix] = []  # their proofs need a collector that may yet be narrowed
    # Those that remove an @@ come first: that may end other leaks, and so spare their edits.
    for finding, fix in sorted(offered.items(), key=lambda item: not item[1].made_local):
        ended = [Flows.joined(lost[family]) for family in fix.leak.families]
        if not fix.leak.flows.without(Flows.joined(ended)):
            choice.covered.append(finding)
            continue
        conflict = _find_conflict(fix, choice.fixes, relying_on_others)
        if harm_check and not conflict and (harm := harm_check.harm_of_all([*choice.fixes, fix])):
            conflict = f"with the other fixes, {harm}"
        if conflict:
            choice.left_out[finding] = f"{conflict}. Deploy this patch, and then ask again"
            continue
        choice.fix_of[finding] = fix
        for family, flows in fix.lost.by_family():
            lost[family].append(flows)
        if not fix.holds_without(_narrowed_by(offered.values(), fix.leak.type)):
            relying_on_others.append(fix)
    return choice


def _find_conflict(fix: Fix, chosen: list[Fix], relying_on_others: list[Fix]) -> str:
    """Return why a fix cannot be deployed together with the chosen ones, or ""."""
    for other in chosen:
        tag, prefix = other.candidate.tag, other.candidate.tag_prefix
        has_same_prefix = other.leak.type == fix.leak.type and prefix == fix.candidate.tag_prefix
        if has_same_prefix and tag != fix.candidate.tag:
            return f"its tag could not be told from {tag}, which another fix adds"
    applied = _newly_applied([fix])
    if applied and (reason := fix.prover.why_not_to_apply(_newly_applied(chosen) + applied)):
        return f"with the other fixes, removing its @@ would {reason}"
    if not fix.narrowed:
        return ""
    narrowed = _narrowed_by(chosen, fix.leak.type)
    for proven in (fix, *relying_on_others):
        if not proven.holds_without(narrowed.union(fix.narrowed)):
            places = some(sorted({collector.at for collector in narrowed}))
            return f"with {places} narrowed too, no collector may be left to take what is meant"
    return ""


def _narrowed_by(fixes: Iterable[Fix], type_: str) -> set[Collector]:
    collectors: set[Collector] = set()
    for fix in fixes:
        if fix.leak.type == type_:
            collectors.update(fix.narrowed)
    return collectors


def _newly_applied(fixes: list[Fix]) -> list[Export]:
    """Return the exports that their own nodes begin to apply once the fixes remove their `@@`."""
    exports = []
    for fix in fixes:
        exports += [e for e in fix.local_exports if fix.prover.fleet.self_collection(e) is NO]
    return exports


def files_before_and_after(fixes: Sequence[Fix], step: int) -> tuple[Files, Files]:
    """Return the files that the fixes edit, as they are before one step and after it."""
    after = edited_files(fixes, step)
    before = {path: path.read_bytes() for path in after}
    if step == LAST_STEP and any(fix.tagged for fix in fixes):
        before |= edited_files(fixes, FIRST_STEP)
    return before, after


def edited_files(fixes: Sequence[Fix], through_step: int) -> Files:
    """Return the files that the fixes edit, as they are once this step is deployed."""
    by_file: dict[Path, set[TextEdit]] = defaultdict(set)
    for fix in fixes:
        for declared in fix.made_local:
            assert declared.code
            edit = edits.remove_at_signs(declared.code)
            assert edit
            by_file[declared.code.real_path].add(edit)
    for path, edit in (*_tag_edits(fixes), *_collector_edits(fixes, through_step)):
        by_file[path].add(edit)
    return {path: edits.apply_edits(path, by_file[path]) for path in sorted(by_file)}


def _tag_edits(fixes: Sequence[Fix]) -> Iterator[tuple[Path, TextEdit]]:
    """Yield one edit for each declaration that gets tags, however many fixes tag it."""
    declarations: dict[tuple[Path, int], DeclaredExports] = {}
    tags = defaultdict(list)
    for fix in fixes:
        for declared in fix.tagged:
            assert declared.code
            position = declared.code.real_path, declared.code.span.start
            declarations[position] = declared
            tags[position].append(fix.candidate.tag)
    for position, declared in declarations.items():
        edit, _ = edits.add_tags(declared, dict.fromkeys(tags[position]))
        yield position[0], edit


def _collector_edits(fixes: Sequence[Fix], through_step: int) -> Iterator[tuple[Path, TextEdit]]:
    """Yield one edit for each collector that is narrowed, however many fixes narrow it."""
    collectors: dict[tuple[Path, int], Collector] = {}
    additions = defaultdict(list)
    # What the first step adds to a query stays in front of what the last step adds.
    for fix in sorted(fixes, key=last_step_of):
        if last_step_of(fix) > through_step:
            continue
        for collector in fix.narrowed:
            position = collector.real_path, collector.span.start
            collectors[position] = collector
            additions[position].append(fix.candidate.query)
    for position, collector in collectors.items():
        addition = " and ".join(dict.fromkeys(additions[position]))
        yield position[0], edits.narrow_collector(collector, addition)


def last_step_of(fix: Fix) -> int:
    """Return the step after which a fix is complete."""
    return LAST_STEP if fix.candidate.tag else FIRST_STEP


def base_folder(folders: Sequence[Path], files: Collection[Path]) -> Path:
    """Return the folder in which the patch applies: one of --manifests, or else one above them.

    Neither `patch` nor `git apply` follows a link, so the folder must hold the real files.
    """
    inside_base = [file.parent for file in files]
    for folder in folders:
        holds = [file.is_relative_to(folder.resolve()) for file in files]
        if all(holds):
            return folder
        if any(holds):
            inside_base.append(folder.resolve())
    return Path(os.path.commonpath(inside_base))


def unified_diff(base: Path, before: Files, after: Files) -> bytes:
    """Return the patch, with paths from `base`. Its context stops short of any secret."""
    parts = []
    for path, text in after.items():
        if text == before[path]:
            continue
        name = os.fsencode(path.relative_to(base.resolve()).as_posix())
        parts += [b"--- %s\n" % _quote_path(b"a/" + name), b"+++ %s\n" % _quote_path(b"b/" + name)]
        context = lines_of_context(before[path], text) or 0
        parts += _hunks(BytesIO(before[path]).readlines(), BytesIO(text).readlines(), context)
    return b"".join(parts)


def lines_of_context(before: bytes, after: bytes) -> int | None:
    """Return how many lines around each edit are free of secrets, or None if an edit has one.

    A masked line would not apply. `patch` takes uneven context for the start or end of the file,
    so both sides get the same.
    """
    secret_lines = _lines_with_secrets(before) | _lines_with_secrets(after)
    context = _CONTEXT_LINES
    for number, (old, new) in enumerate(zip(BytesIO(before), BytesIO(after), strict=True)):
        if old != new:
            for secret_line in secret_lines:
                context = min(context, abs(number - secret_line) - 1)
    return context if context >= 0 else None


def _lines_with_secrets(contents: bytes) -> set[int]:
    """Return the numbers, from 0, of the lines that masking changes."""
    text = contents.decode(errors="replace")
    # The file is masked whole, since a private key has many lines.
    pairs = zip_longest(text.split("\n"), mask(text).split("\n"))
    return {number for number, (line, masked) in enumerate(pairs) if line != masked}


def _quote_path(name: bytes) -> bytes:
    """Return a path as git writes it in the header of a diff."""
    if _NEEDS_QUOTES.search(name):
        return b'"%s"' % _NEEDS_QUOTES.sub(lambda match: b"\\%03o" % ord(match[0]), name)
    return name + b"\t" if b" " in name else name


def _hunks(old: list[bytes], new: list[bytes], context: int) -> Iterator[bytes]:
    """Yield the lines of a file's hunks. No edit adds a line, so the lines pair up by number."""
    hunks: list[range] = []
    for number in range(len(old)):
        if old[number] != new[number]:
            start = max(0, number - context)
            if hunks and start <= hunks[-1].stop:
                start = hunks.pop().start
            hunks.append(range(start, min(len(old), number + context + 1)))
    for hunk in hunks:
        extent = b"%d,%d" % (hunk.start + 1, len(hunk))
        yield b"@@ -%s +%s @@\n" % (extent, extent)
        for number in hunk:
            if old[number] == new[number]:
                yield _diff_line(b" ", old[number])
            else:
                yield _diff_line(b"-", old[number]) + _diff_line(b"+", new[number])


def _diff_line(sign: bytes, text: bytes) -> bytes:
    return sign + text + (b"" if text.endswith(b"\n") else b"\n\\ No newline at end of file\n")
