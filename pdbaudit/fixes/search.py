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
from pdbaudit.checks.findings import Advice, Finding, Occurrence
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
    """Return the audit with better advice: a fix for each leak, and the site's own lines first."""
    suggestions = find_fixes(audit, source, audit.findings, HarmCheck(audit))
    own_code, findings = OwnCode(audit.fleet, audit.policy), []
    for finding in audit.findings:
        advised = finding
        if suggestion := suggestions.get(finding):
            text, edited, remedy, _ = suggestion
            advised = replace(finding, advice=Advice(text, edited, remedy))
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
        if fix := suggestion.proven:
            if reason := unseen_code.why_not_proven(fix.lost):
                suggestion = suggestion.not_proven(reason)
            else:
                finding_of[fix] = finding
        suggestions[finding] = suggestion

    for fix, harm in harm_check.harm_of_each(list(finding_of)).items():
        finding = finding_of[fix]
        suggestions[finding] = suggestions[finding].not_proven(harm)
    return suggestions


class _Search:
    """Tries changes for the leaks of one audit."""

    def __init__(self, audit: Audit) -> None:
        self._fleet, self._policy = audit.fleet, audit.policy
        # These have all their flows, for a fix must also end those that --node or --tag hides.
        self._whole_leaks = {leak.id: leak for leak in audit.unaccepted if leak.main.intent}
        # A fix may end other leaks on the way, but not what is only info, or is partly wanted.
        known_leaks: dict[Family | None, list[Occurrence]] = defaultdict(list)
        for leak in self._whole_leaks.values():
            for occurrence in leak.occurrences:
                if _is_separable(occurrence) and occurrence.severity != "info":
                    known_leaks[occurrence.family].append(occurrence)
        self._prover = cache(partial(Prover, audit.next_run, known_leaks))
        self._collectors = cache(partial(_CollectorsOfType, audit.fleet))

    def suggest_for(self, finding: Finding) -> Suggestion | None:
        """Return the suggestion for a finding, or None if it is no leak."""
        if finding.id not in self._whole_leaks:
            return None
        occurrences = self._whole_leaks[finding.id].occurrences
        same_severity = [part for part in occurrences if part.severity == finding.severity]
        separable = [part for part in same_severity if _is_separable(part)]
        mixed = [part for part in same_severity if not _is_separable(part)]
        suggestion = self._try_changes(Leak(Finding(tuple(separable)))) if separable else None
        return advice.suggest_splitting(Finding(tuple(mixed)), suggestion) if mixed else suggestion

    def _try_changes(self, leak: Leak) -> Suggestion:
        collectors = self._collectors(leak.type).behind(leak)
        prover = self._prover(leak.type, collectors, None if collectors else leak.collecting)
        if prover.is_ended_in_code(leak):
            return advice.suggest_waiting(self._fleet, collectors)

        # Other kinds of leak can take in every flow of a family too, but then only by chance.
        why_not_local = ""
        if leak.intent.own_host:
            result = prover.try_making_local(leak)
            if isinstance(result, Fix):
                return advice.suggest_making_local(result)
            why_not_local = result

        if collectors and (more := self._collectors(leak.type).taking_over(leak, collectors)):
            prover = self._prover(leak.type, collectors + more, None)
        wanted, first_reason = prover.sample_wanted_flow(leak), ""
        for candidate in propose_candidates(prover.replaced, leak, wanted, self._policy):
            result = prover.try_narrowing(leak, candidate, wanted)
            if isinstance(result, Fix):
                return advice.suggest_narrowing(result, why_not_local)
            first_reason = first_reason or result
        return advice.suggest_no_fix(prover, leak, why_not_local, first_reason)


def _is_separable(occurrence: Occurrence) -> bool:
    """Tell whether an occurrence is a leak whose exports hold nothing that should be shared."""
    return occurrence.intent is not None and occurrence.intent.separable


class _CollectorsOfType:
    """The collectors of one type that run on any node."""

    def __init__(self, fleet: Fleet, type_: str) -> None:
        self._fleet = fleet
        self._by_class: dict[str, set[Collector]] = defaultdict(set)
        self._by_line_and_text: dict[object, set[Collector]] = defaultdict(set)
        self._by_real_position: dict[object, set[Collector]] = defaultdict(set)
        for runs in fleet.collectors.by_node(type_).values():
            for run in runs:
                collector, at = run.collector, run.collected_at
                if collector.module is None:
                    continue  # A compile ran it outside the manifests, so its text is not known.
                self._by_class[at.code_name].add(collector)
                self._by_line_and_text[at.collector_at, at.collector].add(collector)
                self._by_real_position[collector.real_path, collector.span.start].add(collector)

    def behind(self, leak: Leak) -> tuple[Collector, ...]:
        """Return the collectors that took a leak's flows or, if unsure, all those in that class."""
        collectors: set[Collector] = set()
        for at in leak.flows.collected_at.distinct:
            if not at.collector:
                return _in_order(self._with_linked(self._by_class[leak.collecting]))
            collectors |= self._by_line_and_text[at.collector_at, at.collector]
        return _in_order(self._with_linked(collectors))

    def taking_over(self, leak: Leak, narrowed: Collection[Collector]) -> tuple[Collector, ...]:
        """Return the other collectors that would take a leaked export once these let go of it."""
        collectors = set(narrowed)
        for node, runs in self._fleet.collectors.that_may_collect(leak.flows.exports).items():
            for run in runs:
                if run.collector in collectors or run.collector.module is None:
                    continue
                leaked = leak.flows.to(node).exports
                if any(match(run.queries, export) is not NO for export in leaked):
                    collectors.add(run.collector)
        return _in_order(self._with_linked(collectors).difference(narrowed))

    def _with_linked(self, collectors: set[Collector]) -> set[Collector]:
        """Return these collectors, and the same ones in environments that link to their files."""
        linked = set(collectors)
        for collector in collectors:
            linked |= self._by_real_position[collector.real_path, collector.span.start]
        return linked


def _in_order(collectors: Iterable[Collector]) -> tuple[Collector, ...]:
    return tuple(sorted(collectors, key=lambda c: (c.path, c.line, c.text)))
