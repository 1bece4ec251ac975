"""Which fixes go into one patch. Each was proven alone, so they are first held to each other."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pdbaudit.audit.result import Audit, reaches
from pdbaudit.checks.findings import Finding
from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.verdict import NO
from pdbaudit.common.wording import did_you_mean, some
from pdbaudit.fixes.harm import FixTrial
from pdbaudit.fixes.patch.edits import LAST_STEP, edited_files
from pdbaudit.fixes.patch.unified import lines_of_context
from pdbaudit.fixes.remedies import Fix, Remedy
from pdbaudit.fixes.search import find_remedies
from pdbaudit.fleet.exports import Export, Family
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.needs import Source
from pdbaudit.manifests import Collector

_WITHOUT_EDITS = {
    "split": "a fragment mixes host-local and shared text, and must be split by hand",
    "wait": "the code has its fix already, which holds once it is deployed and the nodes have run",
}


@dataclass
class Choice:
    findings: list[Finding]
    remedies: dict[Finding, Remedy] = field(default_factory=dict)  # those in the patch
    fixes: list[Fix] = field(default_factory=list)  # the same, as what they edit
    covered: list[Finding] = field(default_factory=list)  # the others' fixes end these too
    left_out: dict[Finding, str] = field(default_factory=dict)  # with the reason


def choose(audit: Audit, source: Source, ids: Sequence[str]) -> Choice:
    """Return the fixes of the findings with these ids, or else of every error and warning."""
    findings, trial = _findings(audit, ids), FixTrial(audit)
    remedies = find_remedies(audit, source, findings, trial)
    proven, left_out = [], {}
    for finding in findings:
        remedy = remedies.get(finding)
        if not (remedy and remedy.proven and remedy.data["edits"]):
            left_out[finding] = _why_not(remedy)
        elif not ids and (modules := installed_modules([remedy])):
            left_out[finding] = (
                f"its fix edits {some(modules)}, which the Puppetfile installs, so the next deploy "
                "would undo it. Name its id to get the patch for a fork; `pdbaudit leaks` shows "
                "what you can change instead"
            )
        elif _edits_a_secret(remedy.proven):
            left_out[finding] = "a line that its fix edits holds a secret. --show-values prints it"
        else:
            proven.append((finding, remedy, remedy.proven))

    choice = _joined(Choice(findings, left_out=dict(left_out)), proven, None)
    # A trial audits the whole fleet, so one for each added fix is made only if there is harm.
    if len(choice.fixes) > 1 and trial.harm_of_all(choice.fixes):
        choice = _joined(Choice(findings, left_out=left_out), proven, trial)
    return choice


def installed_modules(remedies: Iterable[Remedy]) -> list[str]:
    """Return the modules that these remedies edit, and that a Puppetfile installs."""
    modules: set[str] = set()
    for remedy in remedies:
        modules.update(place.module for place in remedy.edited if place.installed)
    return sorted(modules)


def _edits_a_secret(fix: Fix) -> bool:
    for path, text in edited_files([fix], LAST_STEP).items():
        if lines_of_context(path.read_bytes(), text) is None:
            return True
    return False


def _joined(
    choice: Choice, proven: list[tuple[Finding, Remedy, Fix]], trial: FixTrial | None
) -> Choice:
    """Return the choice with each of the proven fixes that agrees with those before it."""
    together = _Together([fix for _, _, fix in proven])
    # Without its @@ an export leaks nowhere, which may spare the edits of other fixes.
    for finding, remedy, fix in sorted(proven, key=lambda each: not each[2].made_local):
        if together.ends(fix):
            choice.covered.append(finding)
            continue
        conflict = together.conflict_with(fix)
        if trial and not conflict and (harm := trial.harm_of_all([*choice.fixes, fix])):
            conflict = f"with the other fixes, {harm}"
        if conflict:
            choice.left_out[finding] = f"{conflict}. Deploy this patch, and then ask again"
        else:
            together.add(fix)
            choice.remedies[finding] = remedy
            choice.fixes.append(fix)
    return choice


def _findings(audit: Audit, ids: Sequence[str]) -> list[Finding]:
    if not ids:
        return [each for each in audit.findings if reaches(each.severity, "warning")]
    known = {finding.id: finding for finding in audit.findings}
    for name in ids:
        if name in known:
            continue
        if any(finding.id == name for finding in audit.accepted):
            raise CannotAuditError(f"The policy accepts the finding {name}, so it needs no fix.")
        hint = did_you_mean(name, known) or " `pdbaudit leaks` with the same options lists them."
        raise CannotAuditError(f"No leak has the id '{name}'.{hint}")
    return [finding for finding in audit.findings if finding.id in ids]


def _why_not(remedy: Remedy | None) -> str:
    if remedy is None:
        return "no fix is tried for such a finding"
    if remedy.proven:
        return _WITHOUT_EDITS["wait"]
    return str(remedy.data["not_proven_because"] or _WITHOUT_EDITS[remedy.data["kind"]])


class _Together:
    """The fixes taken so far. Additions to one query lose no more than each loses alone."""

    def __init__(self, offered: Sequence[Fix]) -> None:
        self._narrowed: dict[str, set[Collector]] = defaultdict(set)
        for fix in offered:
            self._narrowed[fix.prover.old.type].update(fix.narrowed)
        self._taken: dict[str, list[Fix]] = defaultdict(list)
        self._relying: list[Fix] = []
        self._lost: dict[Family, list[Flows]] = defaultdict(list)
        self._tags: dict[tuple[str, str], str] = {}  # by the exports' type and the tag's prefix
        self._newly_applied: list[Export] = []

    def add(self, fix: Fix) -> None:
        type_ = fix.prover.old.type
        self._taken[type_].append(fix)
        if not _holds_without(fix, self._narrowed[type_]):
            self._relying.append(fix)
        for family, rows in fix.lost.by_family():
            self._lost[family].append(rows)
        if fix.candidate and fix.candidate.tag:
            self._tags[type_, fix.candidate.prefix] = fix.candidate.tag
        self._newly_applied += _newly_applied(fix)

    def ends(self, fix: Fix) -> bool:
        lost = [rows for family in fix.leak.families for rows in self._lost.get(family, ())]
        return not fix.leak.finding.rows.without(Flows.joined(lost))

    def conflict_with(self, fix: Fix) -> str:
        type_ = fix.prover.old.type
        if fix.candidate and fix.candidate.tag:
            other = self._tags.get((type_, fix.candidate.prefix), fix.candidate.tag)
            if other != fix.candidate.tag:
                return f"its tag could not be told from {other}, which another fix adds"
        applied = _newly_applied(fix)
        if applied and (problem := fix.prover.problem_with(self._newly_applied + applied)):
            return f"with the other fixes, removing its @@ would {problem}"
        if not fix.narrowed:
            return ""
        narrowed = {each for taken in self._taken[type_] for each in taken.narrowed}
        for each in (fix, *self._relying):
            if not _holds_without(each, narrowed.union(fix.narrowed)):
                places = some(sorted({collector.at for collector in narrowed}))
                return f"with {places} narrowed too, no collector may be left to take what is meant"
        return ""


def _holds_without(fix: Fix, narrowed: set[Collector]) -> bool:
    """A proof may rest on another collector, which takes over what this one lets go."""
    old = fix.prover.old
    others = {each for each in narrowed if each.type == old.type}.difference(old.collectors)
    if not (fix.candidate and others):
        return True
    narrowing = fix.prover.not_counting_on(others).narrowed(fix.leak, fix.candidate, None)
    return narrowing is not None and not narrowing.obstacle and not narrowing.lost.without(fix.lost)


def _newly_applied(fix: Fix) -> list[Export]:
    exports = (export for declared in fix.made_local for export in declared.exports)
    return [export for export in exports if fix.prover.fleet.self_collection(export) is NO]
