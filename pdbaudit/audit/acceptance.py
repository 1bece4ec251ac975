"""The policy's [[allow]] rules, applied to faults."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from functools import cache

from pdbaudit.audit.places import Places
from pdbaudit.checks import CHECKS
from pdbaudit.checks.findings import Occurrence
from pdbaudit.checks.policy import Rule
from pdbaudit.checks.shared.rules import selects
from pdbaudit.common.patterns import matches_any
from pdbaudit.fleet.caveats import Notice
from pdbaudit.fleet.exports import Copy, Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import FlowTests
from pdbaudit.fleet.selection import is_named


class Acceptance:
    def __init__(self, fleet: Fleet, rules: Sequence[Rule], places: Places, today: date) -> None:
        self._places = places
        self._expired = [rule for rule in rules if rule.until and rule.until < today]
        self._current = [_Allowance(fleet, each) for each in rules if each not in self._expired]
        self._used: set[_Allowance] = set()
        self._applied: dict[str, set[_Allowance]] = defaultdict(set)
        self._doubtful: dict[_Allowance, Occurrence] = {}
        self._by_id: dict[str, list[_Allowance]] = defaultdict(list)
        for allowance in self._current:
            for id_ in allowance.rule.id or [""]:
                self._by_id[id_].append(allowance)

    def remainder(self, fault: Occurrence) -> Occurrence:
        """The fault without the rows that a rule accepts."""
        rows = fault.rows
        for id_, is_sure in {"": True, **self._places.ids(fault)}.items():
            for allowance in self._by_id.get(id_, ()):
                tests = allowance.tests_for(fault)
                if tests is None or not fault.rows.where(**tests):
                    continue
                self._used.add(allowance)
                if is_sure:
                    rows = rows.unless(**tests)
                    self._applied[fault.id].add(allowance)
                else:
                    self._doubtful[allowance] = fault
        return replace(fault, rows=rows)

    def rules_applied(self, ids: Iterable[str]) -> list[Rule]:
        """Those that have accepted rows under any of these ids."""
        applied = set().union(*(self._applied.get(id_, ()) for id_ in ids))
        return sorted((allowance.rule for allowance in applied), key=lambda rule: rule.name)

    def notices(self, checks: Sequence[str]) -> Iterator[Notice]:
        """Rules that have expired, or match nothing in the `checks` that saw the whole fleet."""
        for rule in self._expired:
            yield _notice("expired-rule", rule, f"expired on {rule.until}")
        for allowance in self._current:
            rule = allowance.rule
            ran = (
                any(matches_any(c, rule.check) for c in checks) if rule.check else checks == CHECKS
            )
            if ran and allowance not in self._used:
                yield _notice("unused-rule", rule, "matches nothing")
            if fault := self._doubtful.get(allowance):
                doubt = (
                    f"is not applied to the export at {fault.locations[0]}, as its id may mean "
                    f'another in that class. To accept it, write id = "{fault.id}" and a title'
                )
                yield _notice("doubtful-rule", rule, doubt)


def _notice(kind: str, rule: Rule, what: str) -> Notice:
    return Notice(kind, f'The policy\'s {rule.name} ("{rule.reason}") {what}.', (rule.name,))


class _Allowance:
    def __init__(self, fleet: Fleet, rule: Rule) -> None:
        self._fleet, self.rule = fleet, rule
        self._covers_any = cache(lambda exports: any(map(self._covers, exports)))

    def tests_for(self, fault: Occurrence) -> FlowTests | None:
        """What a row of the fault must pass to be accepted. None if none can be."""
        rule, tests = self.rule, FlowTests()
        if rule.check and not matches_any(fault.check, rule.check):
            return None
        if rule.selects_exports or rule.exporter:
            if not fault.is_about_a_collector:
                tests["origin"] = self._covers
            elif not self._covers_collector(fault):
                return None
        if rule.receiver:
            tests["receiver"] = lambda node: is_named(node, rule.receiver)
        return tests

    def _covers(self, origin: Export | Copy) -> bool:
        exporters = self.rule.exporter
        if exporters and not (isinstance(origin, Export) and is_named(origin.node, exporters)):
            return False
        return selects(self._fleet, self.rule, origin)

    def _covers_collector(self, fault: Occurrence) -> bool:
        rule = self.rule
        if fault.concerns:
            return self._covers_any(fault.concerns)
        asks_more = rule.tag or rule.target or rule.title or rule.exported_by or rule.exporter
        return not asks_more and matches_any(fault.type.lower(), rule.type)
