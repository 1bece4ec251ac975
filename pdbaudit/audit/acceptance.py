"""The policy's [[allow]] rules, applied to findings."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import date

import numpy as np

from pdbaudit.checks.evidence.rules import selected_exports, selects
from pdbaudit.common.patterns import matches_any
from pdbaudit.fleet.choosing import nodes_named
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.model.codes import NONE, Mask
from pdbaudit.model.findings import Finding
from pdbaudit.model.policy import Rule


class Acceptance:
    def __init__(self, fleet: Fleet, rules: Iterable[Rule], today: date) -> None:
        self._fleet = fleet
        self._expired = [rule for rule in rules if rule.until and rule.until < today]
        self._current = [_Allowance(fleet, rule) for rule in rules if rule not in self._expired]

    def remainder(self, finding: Finding) -> Finding:
        """The finding without the rows that a rule accepts."""
        accepted = np.zeros(len(finding.rows), np.bool_)
        for allowance in self._current:
            accepted |= allowance.accepts(finding)
        return replace(finding, rows=finding.rows[~accepted]) if accepted.any() else finding

    def notices(self, checks: Iterable[str], all_checks: bool) -> Iterator[str]:
        """Rules that have expired, or match nothing in the `checks` that saw the whole fleet."""
        for rule in self._expired:
            yield f'The policy\'s {rule.name} ("{rule.reason}") expired on {rule.until}.'
        for allowance in self._current:
            rule = allowance.rule
            ran = any(matches_any(c, rule.check) for c in checks) if rule.check else all_checks
            if ran and not allowance.used:
                yield f'The policy\'s {rule.name} ("{rule.reason}") matches nothing.'


class _Allowance:
    def __init__(self, fleet: Fleet, rule: Rule) -> None:
        self._fleet, self.rule, self.used = fleet, rule, False
        self._exports = selected_exports(fleet, rule)
        if rule.exporter:
            self._exports &= nodes_named(fleet.nodes, rule.exporter)[fleet.exporter]
        self._receivers = nodes_named(fleet.nodes, rule.receiver)

    def accepts(self, finding: Finding) -> Mask | bool:
        rule, rows = self.rule, finding.rows
        if rule.check and not matches_any(finding.check, rule.check):
            return False
        if rule.id and finding.id not in rule.id:
            return False
        accepted = np.ones(len(rows), np.bool_)
        if rule.selects_exports or rule.exporter:
            accepted = self._exports[rows.export]
            for row in np.flatnonzero(rows.export == NONE).tolist():
                accepted[row] = self._fits_without_export(finding, int(rows.copy[row]))
        if rule.receiver:
            accepted &= self._receivers[rows.receiver]
        self.used |= bool(accepted.any())
        return accepted

    def _fits_without_export(self, finding: Finding, copy: int) -> bool:
        fleet, rule = self._fleet, self.rule
        if copy == NONE:
            if finding.concerns:
                return bool(self._exports[list(finding.concerns)].any())
            only_type = not (rule.tag or rule.target or rule.title or rule.exported_by)
            return only_type and not rule.exporter and matches_any(finding.type.lower(), rule.type)
        held = fleet.resources[copy]
        fits = selects(rule, held, held.explicit_tags, fleet.concats.names_of([held]))
        return fits and not (rule.exporter or rule.exported_by)
