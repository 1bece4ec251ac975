"""For each leak, the smallest change that the simulator shows to end it and nothing else."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from pathlib import Path

from pdbaudit.audit.result import Audit
from pdbaudit.checks.findings import Advice, Finding, Occurrence
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import NO
from pdbaudit.fixes import remedies
from pdbaudit.fixes.candidates import candidates
from pdbaudit.fixes.harm import FixTrial
from pdbaudit.fixes.leak import Leak
from pdbaudit.fixes.own_code import OwnCode
from pdbaudit.fixes.proofs import ProvenEffect, Prover
from pdbaudit.fixes.unseen_code import UnseenCode
from pdbaudit.fleet.export_index import match
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.needs import Source
from pdbaudit.manifests import Collector


def add_fixes(audit: Audit, source: Source) -> Audit:
    """Return the audit with better advice: a proven fix, and where the site's own code starts."""
    found, own_code = (
        find_remedies(audit, source, audit.findings),
        OwnCode(audit.fleet, audit.policy),
    )
    findings = []
    for finding in audit.findings:
        advised = finding
        if remedy := found.get(finding):
            advised = replace(finding, advice=Advice(remedy.fix, remedy.edited, remedy.data))
        findings.append(own_code.leading(advised))
    return replace(audit, findings=findings)


def find_remedies(
    audit: Audit, source: Source, findings: Sequence[Finding], trial: FixTrial | None = None
) -> dict[Finding, remedies.Remedy]:
    """Return the remedy of each finding that is a leak.

    One stays proven only if the receivers' code and data are all there, and it does no harm.
    """
    search, unseen, found = _FixSearch(audit), UnseenCode(audit.fleet, source), {}
    for finding in findings:
        if remedy := search.remedy_for(finding):
            reason = unseen.reason(remedy.proven.lost) if remedy.proven else ""
            found[finding] = remedies.not_proven(remedy, reason) if reason else remedy

    finding_of = {remedy.proven: finding for finding, remedy in found.items() if remedy.proven}
    for fix, harm in (trial or FixTrial(audit)).harm_of_each(list(finding_of)).items():
        finding = finding_of[fix]
        found[finding] = remedies.not_proven(found[finding], harm)
    return found


class _FixSearch:
    def __init__(self, audit: Audit) -> None:
        self._audit, self._fleet = audit, audit.fleet
        # A fix must also end the rows that the selection leaves out.
        self._leaks = {each.id: each for each in audit.unaccepted if each.main.intent}
        # It may end other leaks on the way, but not what is only info, or partly meant.
        faults = chain.from_iterable(finding.occurrences for finding in self._leaks.values())
        expendable = [each for each in faults if _is_separable(each) and each.severity != "info"]
        self._prover = cache(
            partial(Prover, audit.next_run, grouped(expendable, lambda f: f.family))
        )
        self._by_taker = cache(self._group_by_taker)

    def remedy_for(self, finding: Finding) -> remedies.Remedy | None:
        """None if it is no leak."""
        if finding.id not in self._leaks:
            return None
        (whole,) = (
            p for p in self._leaks[finding.id].by_severity() if p.severity == finding.severity
        )
        separable = tuple(filter(_is_separable, whole.occurrences))
        remedy = self._remedy(Finding(separable)) if separable else None
        if len(separable) < len(whole.occurrences):
            mixed = Finding(tuple(each for each in whole.occurrences if each not in separable))
            remedy = remedies.split_first(mixed, remedy)
        return remedy

    def _remedy(self, finding: Finding) -> remedies.Remedy:
        leak, collectors = Leak(finding), self._collectors_behind(finding)
        type_, unseen_in = leak.families[0].type, None if collectors else finding.main.collecting
        prover, why_not_local = self._prover(type_, collectors, unseen_in), ""
        if prover.is_ended_in_code(leak):
            return remedies.under_way(prover)
        # Other leaks can take in every flow of a family too, but then only by chance.
        if leak.intent.own_host:
            if isinstance(outcome := prover.made_local(leak), ProvenEffect):
                return remedies.made_local(prover, leak, outcome)
            why_not_local = outcome
        if collectors and (waiting := self._waiting_behind(finding.rows, collectors)):
            prover = self._prover(type_, collectors + waiting, None)
        meant, obstacle = prover.meant_flow(leak), ""
        for candidate in candidates(prover.old, leak, meant, self._audit.policy):
            if (narrowing := prover.narrowed(leak, candidate, meant)) is None:
                continue
            if not narrowing.obstacle:
                return remedies.narrowed(prover, leak, candidate, narrowing, why_not_local)
            obstacle = obstacle or narrowing.obstacle
        return remedies.unproven(prover, leak, why_not_local, obstacle)

    def _collectors_behind(self, finding: Finding) -> tuple[Collector, ...]:
        """Those that took the leaked flows. Where that is undecided, each one in that code."""
        sites, by_taker = (
            finding.rows.collected_at.distinct,
            self._by_taker(finding.main.export_type),
        )
        keys: set[object] = {(site.collector_at, site.collector) for site in sites}
        if not all(site.collector for site in sites):
            keys = {finding.main.collecting}
        takers = chain.from_iterable(by_taker.get(key, ()) for key in keys)
        return _in_order(self._with_twins(takers, finding.main.export_type))

    def _with_twins(self, collectors: Iterable[Collector], type_: str) -> set[Collector]:
        """Where environments link to one file, an edit changes the collector in all of them."""
        by_taker = self._by_taker(type_)
        return set().union(*(by_taker.get(_in_file(each), {each}) for each in collectors))

    def _group_by_taker(self, type_: str) -> dict[object, set[Collector]]:
        found: dict[object, set[Collector]] = defaultdict(set)
        for run in chain(*self._fleet.collectors.by_node(type_).values()):
            found[run.collected_at.code_name].add(run.collector)
            found[run.collected_at.collector_at, run.collected_at.collector].add(run.collector)
            found[_in_file(run.collector)].add(run.collector)
        return found

    def _waiting_behind(
        self, leaked: Flows, takers: tuple[Collector, ...]
    ) -> tuple[Collector, ...]:
        """Other collectors that would take a leaked export as soon as these let go of it."""
        waiting = set(takers)
        for node, runs in self._fleet.collectors.that_may_collect(leaked.exports).items():
            for run in runs:
                if run.collector in waiting:
                    continue
                if any(match(run.queries, export) is not NO for export in leaked.to(node).exports):
                    waiting.add(run.collector)
        return _in_order(self._with_twins(waiting, takers[0].type).difference(takers))


def _in_file(collector: Collector) -> tuple[Path, int]:
    return collector.real_path, collector.span.start


def _is_separable(fault: Occurrence) -> bool:
    return fault.intent is not None and fault.intent.separable


def _in_order(collectors: Iterable[Collector]) -> tuple[Collector, ...]:
    return tuple(sorted(set(collectors), key=lambda each: (each.path, each.line, each.text)))
