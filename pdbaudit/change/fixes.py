"""For each leak, the smallest change that the simulator shows to end it and nothing else."""

from dataclasses import replace

from pdbaudit.change import remedies
from pdbaudit.change.candidates import Candidates
from pdbaudit.change.proofs import Numbers, Prover
from pdbaudit.change.remedies import Remedy
from pdbaudit.change.swap import collecting_of
from pdbaudit.checks import LEAK_CHECKS
from pdbaudit.fleet.collecting import Collecting, Running
from pdbaudit.fleet.families import Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.matching import NO
from pdbaudit.model.codes import codes, distinct
from pdbaudit.model.findings import Finding
from pdbaudit.model.policy import Policy
from pdbaudit.puppet.manifests import Collector


def with_proven_fixes(
    fleet: Fleet, policy: Policy, findings: list[Finding], all_findings: list[Finding]
) -> list[Finding]:
    """`findings`, each leak with its `fix` and `remedy`.

    `all_findings` has the rows that a selection left out, but not those that the policy accepts.
    """
    collecting = collecting_of(fleet)
    leaks = {each.id: each for each in all_findings if each.check in LEAK_CHECKS and each.rows}
    # A fix may end other leaks on the way, but not what is only info, or partly meant.
    expendable = [each for each in leaks.values() if each.separable and each.severity != "info"]
    fixed = []
    for finding in findings:
        if finding.family and (whole := leaks.get(finding.id)):
            ending = [whole, *(each for each in expendable if each is not whole)]
            fix, data = _search(fleet, policy, collecting, whole, finding.family, ending)
            fixed.append(replace(finding, fix=fix, remedy=data))
        else:
            fixed.append(finding)
    return fixed


def _search(
    fleet: Fleet,
    policy: Policy,
    collecting: Collecting,
    finding: Finding,
    family: Family,
    leaks: list[Finding],
) -> Remedy:
    if not finding.separable:
        return remedies.split_first(finding.fix)
    takers = _takers(fleet, collecting, finding)
    prover, why_not_local = Prover(fleet, collecting, finding, family, leaks, takers), ""
    # Other leaks can take in every flow of a family too, but then only by chance.
    if finding.check == "host-local":
        if isinstance(outcome := prover.made_local(), Numbers):
            return remedies.made_local(prover, outcome)
        why_not_local = outcome
    if takers and (behind := _waiting_behind(fleet, collecting, finding, takers)):
        prover = Prover(fleet, collecting, finding, family, leaks, takers + behind)
    candidates = Candidates(fleet, policy, collecting.manifests, finding, family, prover.meant)
    for candidate in candidates.in_order(prover.other_exports):
        if numbers := prover.narrowed(candidate):
            return remedies.narrowed(prover, candidate, numbers, why_not_local)
    return remedies.unproven(prover, why_not_local)


def _takers(fleet: Fleet, collecting: Collecting, finding: Finding) -> list[Collector]:
    """The collectors behind the leaked flows. Where that is undecided, each one in that code."""
    sites = [fleet.sites[site] for site in distinct(finding.rows.site)]
    known = collecting.of_type(finding.export_type)
    if sites and all(site.collector_at for site in sites):
        named = {(site.collector_at, site.collector) for site in sites}
        return [each for each in known if (each.at, each.text) in named]
    return [
        each
        for each in known
        if any(run.container.code_name == finding.collecting for run in collecting.runs(each))
    ]


def _waiting_behind(
    fleet: Fleet, collecting: Collecting, finding: Finding, takers: list[Collector]
) -> list[Collector]:
    """Other collectors that would take a leaked export as soon as these let go of it."""
    rows, first = finding.rows, fleet.of_type(finding.export_type).start
    receivers, exports = set(distinct(rows.receiver)), codes(distinct(rows.export))

    def would_take(running: Running) -> bool:
        matched = exports[collecting.matched(running.resolved)[exports - first] != NO]
        return any(running.node in rows.of_exports(e, e + 1).receiver for e in matched.tolist())

    return [
        each
        for each in collecting.of_type(finding.export_type)
        if each not in takers
        and any(would_take(run) for run in collecting.runs(each) if run.node in receivers)
    ]
