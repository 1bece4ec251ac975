"""What an audit could not see, whichever checks it ran."""

from collections.abc import Collection, Iterator, Sequence

from pdbaudit.checks import BY_NAME
from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.patterns import matches_any
from pdbaudit.common.wording import count, did_you_mean, nearest
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.selected import SelectedPart
from pdbaudit.model.catalogs import Node, certnames
from pdbaudit.model.caveats import Unchecked
from pdbaudit.model.flows import Flows
from pdbaudit.model.policy import ENVIRONMENT, Policy
from pdbaudit.puppet.names import code_name


def require_known_names(fleet: Fleet, policy: Policy, facts: Collection[str] = ()) -> None:
    """A mistyped fact or class would make its check find nothing."""
    boundaries = [fact for fact in policy.boundary_facts if fact != ENVIRONMENT]
    for fact in (*boundaries, *policy.node_facts, *facts):
        if all(node.fact(fact) is None for node in fleet.nodes):
            raise CannotAuditError(f"No node has the fact '{fact}'.{_nearest_fact(fleet, fact)}")
    known = fleet.catalogs.code_names
    for name in map(code_name, (*policy.local, *policy.classes)):
        if not any(matches_any(each, [name]) for each in known):
            hint = did_you_mean(name, known)
            raise CannotAuditError(
                f"No node has a class or define called '{name}', which the policy or --local "
                f"names.{hint}"
            )


def _nearest_fact(fleet: Fleet, fact: str) -> str:
    root, dot, rest = fact.removeprefix("facts.").partition(".")
    if root in fleet.catalogs.fact_names:
        return did_you_mean(fact, set().union(*(_paths(node, root) for node in fleet.nodes)))
    if root.startswith("pp_"):
        return f" Did you mean 'trusted.extensions.{root}'?"
    close = nearest(root, fleet.catalogs.fact_names)
    return f" Did you mean '{close}{dot}{rest}'?" if close else ""


def _paths(node: Node, root: str) -> Iterator[str]:
    pending = [(root, node.fact(root))]
    for path, value in pending:
        if isinstance(value, dict):
            pending += ((f"{path}.{key}", inner) for key, inner in value.items())
        elif value is not None:
            yield path


def general_gaps(
    fleet: Fleet, selected: SelectedPart, checks: Sequence[str]
) -> Iterator[Unchecked]:
    nodes = [node for node in fleet.nodes if node.active and selected.has_node(node)]
    if fleet.catalogs.doubt:
        yield Unchecked("doubt", fleet.catalogs.doubt)
    if absent := certnames(node for node in nodes if node.compiled is None):
        yield Unchecked("no-catalog", "PuppetDB holds no catalog for them", nodes=absent)
    if factless := certnames(node for node in nodes if node.audited and node.facts is None):
        yield Unchecked("no-facts", "PuppetDB holds no facts for them", nodes=factless)

    lost = "so collecting classes and the fragments inside exported defines are unknown"
    if not fleet.catalogs.has_edges:
        yield Unchecked("no-edges", f"PuppetDB stores no edges (include_catalog_edges), {lost}")
    elif edgeless := certnames(selected.traced.unless(site=lambda site: site.container).receivers):
        yield Unchecked(
            "edgeless-catalogs", f"their catalogs have no edges, {lost}", nodes=edgeless
        )

    if undecided := selected.untraced.where(copy=lambda copy: copy.candidates):
        yield _untraced("undecided-copies", undecided, "cannot be told from another's")
    gone = selected.untraced.unless(copy=lambda copy: copy.candidates)
    if gone and not any(BY_NAME[check].reports_gone_exports for check in checks):
        yield _untraced("gone-exports", gone, "is gone")


def _untraced(kind: str, rows: Flows, why: str) -> Unchecked:
    reason = f"they hold {count(len(rows), 'copy', 'copies')} whose export {why}"
    return Unchecked(kind, reason, nodes=certnames(rows.receivers))
