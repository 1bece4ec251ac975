"""For each leak, the smallest change that the simulator shows to end it and nothing else."""

from dataclasses import replace

from pdbaudit.checks import LEAK_CHECKS
from pdbaudit.findings import Finding
from pdbaudit.fleet.collecting import Collecting
from pdbaudit.fleet.families import Family
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.policy import Policy
from pdbaudit.simulation import remedies
from pdbaudit.simulation.candidates import Candidates
from pdbaudit.simulation.proofs import Numbers, Prover
from pdbaudit.simulation.remedies import Remedy
from pdbaudit.simulation.swap import collecting_of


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
    prover, why_not_local = Prover(fleet, collecting, finding, family, leaks), ""
    # Other leaks can take in every flow of a family too, but then only by chance.
    if finding.check == "host-local":
        if isinstance(outcome := prover.made_local(), Numbers):
            return remedies.made_local(prover, outcome)
        why_not_local = outcome
    candidates = Candidates(fleet, policy, collecting.manifests, finding, family, prover.meant)
    for candidate in candidates.in_order(prover.other_exports):
        if numbers := prover.narrowed(candidate):
            return remedies.narrowed(prover, candidate, numbers, why_not_local)
    return remedies.unproven(prover, why_not_local)
