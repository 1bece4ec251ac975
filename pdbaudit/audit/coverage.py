"""What an audit could not see, whichever checks it ran."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain

from pdbaudit.checks import BY_NAME
from pdbaudit.checks.policy import ENVIRONMENT, Policy, Rule, fact_texts
from pdbaudit.common.errors import CannotAuditError
from pdbaudit.common.patterns import matches_any
from pdbaudit.common.spelling import KnownNames
from pdbaudit.common.wording import count, did_you_mean, nearest
from pdbaudit.fleet.catalogs import Node, certnames
from pdbaudit.fleet.caveats import NotChecked
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flows
from pdbaudit.fleet.selected import SelectedFleet
from pdbaudit.puppet.names import capitalised, code_name


def require_known_names(fleet: Fleet, policy: Policy, facts: Collection[str] = ()) -> None:
    """Raise on a mistyped name, since that would make its check find nothing."""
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
    for rule in (*policy.restrict, *policy.require, *policy.boundary):
        _refuse_mistyped_type(fleet, rule)
        _refuse_other_typos(fleet, rule)
    # Any other typo makes a [[restrict]] stricter and an [[allow]] narrower, which hides nothing.
    for rule in policy.require:
        for fact, wanted in rule.to_facts.items():
            values = chain.from_iterable(fact_texts(node.fact(fact)) for node in fleet.nodes)
            _refuse_typo(rule, fact, wanted, values)
    for rule in policy.allow:
        _refuse_mistyped_type(fleet, rule)


def _refuse_mistyped_type(fleet: Fleet, rule: Rule) -> None:
    """Raise on a type that is mistyped. One that some manifest collects is no typo."""
    unknown = []
    for name in rule.type:
        is_collected = fleet.manifests.collectors_of(capitalised(name))
        if not (name in fleet.catalogs.code_names or is_collected):
            unknown.append(capitalised(name))
    _refuse_typo(rule, "type", unknown, fleet.exports.types)


def _refuse_other_typos(fleet: Fleet, rule: Rule) -> None:
    exports = fleet.exports
    classes = [name for name in rule.exported_by if name not in fleet.catalogs.code_names]
    _refuse_typo(rule, "exported_by", classes, chain.from_iterable(e.containers for e in exports))
    _refuse_typo(rule, "tag", rule.tag, chain.from_iterable(each.tags for each in exports))
    _refuse_typo(rule, "title", rule.title, (each.title for each in exports))
    targets = chain.from_iterable(map(fleet.concats.targets, exports))
    _refuse_typo(rule, "target", rule.target, targets)


def _refuse_typo(rule: Rule, key: str, names: Sequence[str], in_fleet: Iterable[str]) -> None:
    """Raise if one of the names is not in the fleet, and is nearly one that is.

    Any other name may guard against exports that do not exist yet.
    """
    if not names:
        return
    known = KnownNames(set(in_fleet))
    for name in names:
        # A pattern is taken as it is written.
        if name in known or re.search(r"[*?[]", name):
            continue
        close = known.nearest(name, 0.6)
        if close and _is_typo(name, close, 0.75 if key == "type" else 0.8):
            pattern = f"{name[:-1]}[{name[-1]}]"
            raise CannotAuditError(
                f"Nothing has the {key} '{name}', which the policy's {rule.name} names. Did you "
                f"mean '{close}'? If the name is right, write it as the pattern '{pattern}'."
            )


def _is_typo(name: str, close: str, cutoff: float) -> bool:
    """Compare only the words that differ, so that Nagios_host is no typo of Nagios_hostgroup."""
    if close.endswith(f"::{name}"):
        return True
    words, close_words = (re.findall(r"[^\W_]+", each.lower()) for each in (name, close))
    for end in (0, -1):
        while words and close_words and words[end] == close_words[end]:
            del words[end], close_words[end]
    written, meant = "".join(words), "".join(close_words)
    return written == meant or KnownNames([meant]).mistyped_as(written, cutoff) is not None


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
    fleet: Fleet, selected: SelectedFleet, checks: Sequence[str]
) -> Iterator[NotChecked]:
    nodes = [node for node in fleet.nodes if node.active and selected.has_node(node)]
    if fleet.catalogs.doubt:
        yield NotChecked("doubt", fleet.catalogs.doubt)
    if absent := certnames(node for node in nodes if node.compiled is None):
        yield NotChecked("no-catalog", "PuppetDB holds no catalog for them", nodes=absent)
    if factless := certnames(node for node in nodes if node.audited and node.facts is None):
        yield NotChecked("no-facts", "PuppetDB holds no facts for them", nodes=factless)

    lost = "so collecting classes and the fragments inside exported defines are unknown"
    if not fleet.catalogs.has_edges:
        yield NotChecked("no-edges", f"PuppetDB stores no edges (include_catalog_edges), {lost}")
    elif edgeless := certnames(
        selected.traced.unless(collected_at=lambda site: site.container).receivers
    ):
        yield NotChecked(
            "edgeless-catalogs", f"their catalogs have no edges, {lost}", nodes=edgeless
        )

    if undecided := selected.untraced.where(copy=lambda copy: copy.candidates):
        yield _untraced("undecided-copies", undecided, "cannot be told from another's")
    gone = selected.untraced.unless(copy=lambda copy: copy.candidates)
    if gone and not any(BY_NAME[check].reports_gone_exports for check in checks):
        yield _untraced("gone-exports", gone, "is gone")


def _untraced(kind: str, rows: Flows, why: str) -> NotChecked:
    reason = f"they hold {count(len(rows), 'copy', 'copies')} whose export {why}"
    return NotChecked(kind, reason, nodes=certnames(rows.receivers))
