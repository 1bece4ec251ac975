"""Searches, for each leak, for the smallest change to the code that ends it and nothing else.

It finds the collectors that took the leaked flows. For a host-local export it first tries to
remove the `@@`; then it tries each candidate addition to the collectors' queries. The first change
that passes steps 1 to 4 of the proof is suggested, and stays proven if it passes steps 5 and 6.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial

from pdbaudit.audit.result import Audit
from pdbaudit.checks.findings import Finding, Occurrence
from pdbaudit.common.verdict import NO
from pdbaudit.fixes import advice
from pdbaudit.fixes.advice import Suggestion
from pdbaudit.fixes.candidates import Leak, propose_candidates
from pdbaudit.fixes.own_code import OwnCode
from pdbaudit.fixes.proof import Fix, Prover
from pdbaudit.fixes.safety import HarmCheck, UnseenCode
from pdbaudit.fleet.export_index import match
from pdbaudit.fleet.exports import Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.selection import Source
from pdbaudit.manifests import Collector


def add_fixes(audit: Audit, source: Source) -> Audit:
    """Return the audit with better advice: a fix for each leak, at a place that the site owns."""
    suggestions = find_fixes(audit, source, audit.findings, HarmCheck(audit))
    own_code, findings = OwnCode(audit.fleet, audit.policy), []
    for finding in audit.findings:
        advised = finding
        if finding in suggestions:
            advised = replace(finding, advice=suggestions[finding].advice)
        findings.append(own_code.lead_advice(advised))
    return replace(audit, findings=findings)


def find_fixes(
    audit: Audit, source: Source, findings: Sequence[Finding], harm_check: HarmCheck
) -> dict[Finding, Suggestion]:
    """Return what is suggested for each of these findings that is a leak."""
    search, unseen_code = _Search(audit), UnseenCode(audit.fleet, source)
    suggestions, finding_of = {}, {}
    for finding in findings:
        if not (suggestion := search.suggest_for(finding)):
            continue
        if fix := suggestion.fix:
            if reason := unseen_code.why_not_proven(fix.lost):
                suggestion = suggestion.not_proven(reason)
            else:
                finding_of[fix] = finding
        suggestions[finding] = suggestion

    harmful = harm_check.harm_of_each(list(finding_of))
    partners = harm_check.find_partners(harmful)
    for fix, harm in harmful.items():
        finding = finding_of[fix]
        if fix in partners:
            ids = [finding_of[partner].id for partner in partners[fix]]
            suggestions[finding] = suggestions[finding].only_with(ids)
        else:
            suggestions[finding] = suggestions[finding].withdrawn(harm)
    return suggestions


class _Search:
    """Tries changes for the leaks of one audit."""

    def __init__(self, audit: Audit) -> None:
        self._fleet, self._policy = audit.fleet, audit.policy
        # The leaks without the selection: a fix must also end the flows that --node or --tag hides.
        self._whole_leaks = {leak.id: leak for leak in audit.unaccepted if leak.main.intent}
        # A fix may end other leaks on the way, but not what is only info, or is partly wanted.
        known_leaks: dict[Family | None, list[Occurrence]] = defaultdict(list)
        for leak in self._whole_leaks.values():
            for occurrence in leak.occurrences:
                if _is_separable(occurrence) and occurrence.severity != "info":
                    known_leaks[occurrence.family].append(occurrence)
        self._collectors = _RunningCollectors(audit.fleet)
        self._prover = cache(partial(Prover, audit.next_run, known_leaks))

    def suggest_for(self, finding: Finding) -> Suggestion | None:
        """Return the suggestion for a finding, or None if it is no leak."""
        if finding.id not in self._whole_leaks:
            return None
        occurrences = self._whole_leaks[finding.id].occurrences
        same_severity = [part for part in occurrences if part.severity == finding.severity]
        if mixed := [part for part in same_severity if not _is_separable(part)]:
            return advice.suggest_splitting(Finding(tuple(mixed)))
        return self._try_changes(Leak(Finding(tuple(same_severity)))) if same_severity else None

    def _try_changes(self, leak: Leak) -> Suggestion:
        collectors = self._collectors.behind(leak)
        prover = self._prover(leak.type, collectors, None if collectors else leak.collecting)
        if prover.is_ended_in_code(leak):
            return advice.suggest_waiting(self._fleet, collectors)

        # Only a host-local export may lose its @@. In another leak too every flow may be wrong
        # today, but the export is still meant for some other node.
        why_not_local = ""
        if leak.intent.own_host:
            result = prover.try_making_local(leak)
            if isinstance(result, Fix):
                return advice.suggest_making_local(result)
            why_not_local = result

        if collectors and (more := self._collectors.taking_over(leak, collectors)):
            prover = self._prover(leak.type, collectors + more, None)
        wanted, first_reason = prover.sample_wanted_flow(leak), ""
        for candidate in propose_candidates(prover.replaced, leak, wanted, self._policy):
            result = prover.try_narrowing(leak, candidate, wanted)
            if isinstance(result, Fix):
                if not result.changes_kept_copies():
                    return advice.suggest_narrowing(result)
                result = "a wanted export would pass to a collector with other overrides or arrows"
            first_reason = first_reason or result
        if not collectors:
            first_reason = first_reason or advice.why_collector_is_unseen(self._fleet)
        reason = first_reason or "no collector that was tried separates these flows from the rest"
        return advice.suggest_no_fix(leak.finding, why_not_local, reason)


def _is_separable(occurrence: Occurrence) -> bool:
    """Tell whether an occurrence is a leak whose exports hold nothing that should be shared."""
    return occurrence.intent is not None and occurrence.intent.separable


class _RunningCollectors:
    """Finds the collectors that a fix must edit, among those that run on some node."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._of_type = cache(self._index)

    def _index(self, type_: str) -> dict[object, list[Collector]]:
        """Return a type's collectors by their line and text, their class, and their real file."""
        index: dict[object, list[Collector]] = defaultdict(list)
        for collector in self._fleet.manifests.collectors_of(type_):
            runs = self._fleet.collectors.runs(collector)
            keys: set[object] = {run.collected_at.code_name for run in runs}
            if runs:
                keys.add((collector.at, collector.text))
            if runs and collector.module:
                keys.add((collector.real_path, collector.span.start))
            for key in keys:
                index[key].append(collector)
        return index

    def behind(self, leak: Leak) -> tuple[Collector, ...]:
        """Return the collectors that took a leak's flows or, if unsure, all those in that class.

        Return none if one is outside the manifests, where only a compile has seen it.
        """
        named = {(at.collector_at, at.collector) for at in leak.flows.collected_at.distinct}
        is_sure = all(text for _, text in named)
        collectors = []
        for key in named if is_sure else [leak.collecting]:
            collectors += self._of_type(leak.type)[key]
        if not all(collector.module for collector in collectors):
            return ()
        return self._with_linked(leak.type, collectors)

    def taking_over(self, leak: Leak, narrowed: Collection[Collector]) -> tuple[Collector, ...]:
        """Return the other collectors that would take a leaked export once these let go of it."""
        collectors = set()
        for node, runs in self._fleet.collectors.that_may_collect(leak.flows.exports).items():
            leaked = leak.flows.to(node).exports
            for run in runs:
                collector = run.collector
                if collector in narrowed or collector in collectors or not collector.module:
                    continue
                if any(match(run.queries, export) is not NO for export in leaked):
                    collectors.add(collector)
        return self._with_linked(leak.type, collectors)

    def _with_linked(self, type_: str, found: Iterable[Collector]) -> tuple[Collector, ...]:
        """Return these collectors, and the same ones in environments that link to their files."""
        linked = []
        for position in {(collector.real_path, collector.span.start) for collector in found}:
            linked += self._of_type(type_)[position]
        return tuple(sorted(linked, key=lambda c: (c.path, c.line, c.text)))
