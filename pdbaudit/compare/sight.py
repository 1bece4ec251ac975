"""Whether an audit could have seen a finding. If it could not, its absence proves nothing."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, astuple

from pdbaudit.audit.running import Audit
from pdbaudit.checks import LEAK_CHECKS
from pdbaudit.compare.state import FamilyKey, Known, Sight
from pdbaudit.model.findings import Finding, Unchecked
from pdbaudit.model.policy import Rule
from pdbaudit.model.selection import Selection
from pdbaudit.puppet.names import code_name

_ABOUT_AGE = ("stale-export", "stale-receiver")
_FIXED_BY_RETIRING_NODES = (*_ABOUT_AGE, "ghost-copy", "duplicate-export")
_FROM_MANIFESTS = ("self-realized", "empty-collector", "broad-collector")
_EDGES, _NODE_STATES, _MANIFESTS = "catalog edges", "node states", "--manifests"


def covers(now: Selection, then: Selection) -> bool:
    """Whether `now` is sure to select all that `then` did."""
    pairs = zip(astuple(now), astuple(then), strict=True)
    return all(not wide or (narrow and set(narrow) <= set(wide)) for wide, narrow in pairs)


def gap_key(gap: Unchecked) -> str:
    """A blind spot's name, which survives a change in what its reason counts."""
    reason = re.sub(r"(?<![\w.:-])\d[\d,]* \w+", "some", gap.reason)
    return " / ".join(filter(None, (gap.check, *(gap.family.key if gap.family else ()), reason)))


class Viewpoint:
    """What one audit was able to see."""

    def __init__(self, audit: Audit, manifest_folders: Sequence[str] = ()) -> None:
        self._audit = audit
        catalogs, policy = audit.fleet.catalogs, audit.policy
        has_manifests = audit.fleet.collecting is not None
        self._manifests = [_MANIFESTS] if has_manifests else []
        self._manifests += (f"{_MANIFESTS} {folder}" for folder in manifest_folders)
        self._local = [f"--local {code_name(name)}" for name in policy.local]
        self._premises = {
            *([_EDGES] if catalogs.has_edges else []),
            *([_NODE_STATES] if catalogs.has_node_states else []),
            *self._manifests,
            *self._local,
            *(f"--boundary {fact}" for fact in policy.boundaries),
            *map(_rule_text, policy.restrict + policy.require),
        }

    def sight_of(self, finding: Finding, nodes: set[str]) -> Sight:
        audit = self._audit
        despite: dict[str, tuple[str, ...]] = {}
        for gap in self._gaps(finding.check, finding.family.key if finding.family else ()):
            key, shared = gap_key(gap), nodes.intersection(gap.nodes)
            # The same words about a family may come to cover the very part that is at fault.
            if not gap.family and (shared or not gap.nodes):
                despite[key] = tuple(sorted(shared.union(despite.get(key, ()))))
        about_age = finding.check in _ABOUT_AGE
        return Sight(
            selection=audit.chosen.selection,
            premises=tuple(each for each in self._needs(finding) if each in self._premises),
            excuses=self._excuses(finding.check),
            stale_after=int(audit.policy.stale_after.total_seconds()) if about_age else 0,
            despite=despite,
        )

    def why_unseen(self, known: Known) -> str:
        """Why the finding may still hold although the audit does not list it, or nothing."""
        audit, sight = self._audit, known.sight
        if known.check not in audit.checks:
            return f"{known.check} was left out"
        if not covers(audit.chosen.selection, sight.selection):
            return "the selection has changed"
        if any(finding.id == known.id for finding in audit.withheld):
            return "it still holds, outside the selection or as part of another finding"
        if lost := [each for each in sight.premises if each not in self._premises]:
            return f"it was found with {lost[0]}, which this run lacked"
        if 0 < sight.stale_after < int(audit.policy.stale_after.total_seconds()):
            return "it was found with a shorter --stale-after"
        if audit.fleet.catalogs.doubt:
            return audit.fleet.catalogs.doubt
        return self._blind_spot(known) or self._missing_nodes(known)

    def excuses(self, known: Known) -> bool:
        """Whether the policy has come to call more of what this check finds intended."""
        return not set(self._excuses(known.check)) <= set(known.sight.excuses)

    def _blind_spot(self, known: Known) -> str:
        for gap in self._gaps(known.check, known.family):
            harmless = known.sight.despite.get(gap_key(gap))
            if not gap.nodes and harmless is None:
                return gap.reason
            if hidden := set(known.nodes).intersection(gap.nodes).difference(harmless or ()):
                return f"some nodes, such as {min(hidden)}, were not checked: {gap.reason}"
        return ""

    def _missing_nodes(self, known: Known) -> str:
        """A PuppetDB that is being refilled has forgotten the nodes, not seen them fixed."""
        missing = sum(name not in self._audit.fleet.node_codes for name in known.nodes)
        if known.check not in _FIXED_BY_RETIRING_NODES and 2 * missing >= len(known.nodes) > 0:
            return "half or more of its nodes are missing from the source"
        return ""

    def _gaps(self, check: str, family: FamilyKey) -> Iterator[Unchecked]:
        for gap in self._audit.unchecked:
            same_family = not (gap.family and family) or gap.family.key == family
            if gap.check in ("", check) and same_family:
                yield gap
        if check in _FROM_MANIFESTS:
            yield from (Unchecked(reason=each.rstrip(".")) for each in self._audit.fleet.notices)

    def _needs(self, finding: Finding) -> Iterator[str]:
        policy = self._audit.policy
        yield _EDGES
        if finding.check not in LEAK_CHECKS:
            yield _NODE_STATES
        if finding.check not in LEAK_CHECKS or finding.check == "host-local":
            yield from self._manifests
        if finding.check == "host-local" and not finding.inferred:
            yield from self._local
        if finding.check == "cross-boundary":
            yield f"--boundary {finding.subject}"
        rules = {"wrong-role": policy.restrict, "missing-flow": policy.require}.get(finding.check)
        named = [rule for rule in rules or () if rule.destination == finding.subject]
        yield from map(_rule_text, named or rules or ())

    def _excuses(self, check: str) -> tuple[str, ...]:
        policy = self._audit.policy
        if check == "cross-environment":
            return tuple(" = ".join(sorted(group)) for group in policy.same_environment)
        if check == "host-local":
            return (*(f"[{name}]" for name in policy.repeatable_sections), *policy.repeatable_keys)
        return ()


def _rule_text(rule: Rule) -> str:
    """What a rule asks, whatever its place in the file and its reason."""
    terms = {key: v for key, v in asdict(rule).items() if v and key not in ("name", "reason")}
    return f"{rule.name.split()[0]} {json.dumps(terms, sort_keys=True)}"
