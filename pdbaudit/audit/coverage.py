"""What an audit could not see, whichever checks it ran."""

from collections.abc import Iterator, Sequence

from pdbaudit.checks.evidence.rules import selected_exports
from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.patterns import matches_any
from pdbaudit.common.wording import count, did_you_mean, nearest
from pdbaudit.fleet.choosing import Chosen
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.catalogs import Node
from pdbaudit.model.codes import NONE, distinct
from pdbaudit.model.findings import Unchecked
from pdbaudit.model.policy import Policy
from pdbaudit.puppet.names import code_name


def require_known_names(fleet: Fleet, policy: Policy) -> None:
    """A mistyped fact or class would make its check find nothing."""
    for fact in policy.facts:
        if all(node.fact(fact) is None for node in fleet.nodes):
            raise CannotAuditError(f"No node has the fact '{fact}'.{_nearest_fact(fleet, fact)}")
    known = fleet.catalogs.code_names
    for name in map(code_name, (*policy.local, *policy.classes)):
        if not any(matches_any(each, [name]) for each in known):
            hint = did_you_mean(name, known)
            raise CannotAuditError(f"No node has a class or define called '{name}'.{hint}")


def _nearest_fact(fleet: Fleet, fact: str) -> str:
    root, dot, rest = fact.removeprefix("facts.").partition(".")
    if root in fleet.catalogs.fact_names:
        return did_you_mean(fact, {path for node in fleet.nodes for path in _paths(node, root)})
    close = nearest(root, fleet.catalogs.fact_names)
    return f" Did you mean '{close}{dot}{rest}'?" if close else ""


def _paths(node: Node, root: str) -> Iterator[str]:
    pending = [(root, node.fact(root))]
    for path, value in pending:
        if isinstance(value, dict):
            pending += ((f"{path}.{key}", inner) for key, inner in value.items())
        elif value is not None:
            yield path


def general_gaps(fleet: Fleet, chosen: Chosen, checks: Sequence[str]) -> Iterator[Unchecked]:
    catalogs = fleet.catalogs
    nodes = [
        node for code, node in enumerate(fleet.nodes) if node.active and chosen.takes_node(code)
    ]
    if catalogs.doubt:
        yield Unchecked(reason=catalogs.doubt)
    if absent := tuple(node.name for node in nodes if node.compiled is None):
        yield Unchecked(reason="PuppetDB holds no catalog for them", nodes=absent)
    if factless := tuple(node.name for node in nodes if node.audited and node.facts is None):
        yield Unchecked(reason="PuppetDB holds no facts for them", nodes=factless)

    flows = chosen.rows(fleet.flows)
    lost = "so collecting classes and the fragments inside exported defines are unknown"
    if not catalogs.has_edges:
        yield Unchecked(reason=f"PuppetDB stores no edges (include_catalog_edges), {lost}")
    elif edgeless := fleet.names(distinct(flows.receiver[flows.site == NONE])):
        yield Unchecked(reason=f"their catalogs have no edges, {lost}", nodes=tuple(edgeless))

    untraced = list(chosen.rows(fleet.untraced))
    for undecided, why in ((True, "cannot be told from another's"), (False, "is gone")):
        receivers = [node for _, node, c, _ in untraced if bool(fleet.candidates[c]) == undecided]
        if receivers and (undecided or "ghost-copy" not in checks):
            reason = f"they hold {count(len(receivers), 'copy', 'copies')} whose export {why}"
            yield Unchecked(reason=reason, nodes=tuple(fleet.names(receivers)))


def idle_rules(fleet: Fleet, policy: Policy, checks: Sequence[str]) -> Iterator[str]:
    for check, rules in (("wrong-role", policy.restrict), ("missing-flow", policy.require)):
        for rule in rules if check in checks else ():
            if not selected_exports(fleet, rule).any():
                yield f"The policy's {rule.name} selects no export, so it checks nothing."
