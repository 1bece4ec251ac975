"""Applies the policy's [[allow]] rules to what the checks found.

A rule covers rows by their check, exports or nodes, or by one of these kinds of id:

- `a593d70ed438` names a finding: what one check finds in one class or define.
- `a593d70ed438-6848` names one occurrence of it, if the class has several `@@` declarations. The
  suffix is a hash of the shape of the titles, such as `backup of *`, so it stays when lines move.
- `a593d70ed438-6848-2` names the second of several occurrences whose titles have the same shape.
- A joint id looks like the first kind. It names all the findings that have one cause, such as those
  about a silent node. Each of their own ids still names only its part.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from functools import cache

from pdbaudit.checks import BY_NAME, CHECKS, broad_collector
from pdbaudit.checks.findings import Occurrence, hashed_id
from pdbaudit.checks.policy import Policy, Rule
from pdbaudit.checks.shared.rules import selects
from pdbaudit.common.grouping import matches_any
from pdbaudit.fleet.catalogs import Catalogs
from pdbaudit.fleet.exports import Export, Family, title_shape
from pdbaudit.fleet.fleet import Fleet, build_fleet
from pdbaudit.fleet.flows import CollectedAt, Copy, FlowTests
from pdbaudit.fleet.not_checked import Notice
from pdbaudit.fleet.selection import is_named
from pdbaudit.manifests import Collector, Manifests


class OccurrenceIds:
    """Gives occurrences suffixes and joint ids, and knows every id that may name one."""

    def __init__(self, fleet: Fleet) -> None:
        self._exports = fleet.exports
        self._shape = cache(self._usual_title_shape)
        self._counts: Counter[tuple[str, str]] = Counter()  # of occurrences, by id and hash

    def completed(self, occurrence: Occurrence) -> Occurrence:
        """Return the occurrence with its suffix and joint id.

        This numbers the occurrences, so call it once for each, in order, and before `names`.
        """
        family, title_hash = occurrence.family, ""
        if family and len(self._exports.with_same_key(family)) > 1:
            title_hash = self._hash(family)
        self._counts[occurrence.id, title_hash] += 1
        suffix = _suffix(title_hash, self._counts[occurrence.id, title_hash])
        label = replace(occurrence.label, suffix=suffix, joint_id=self._joint_id(occurrence))
        return replace(occurrence, label=label)

    def _joint_id(self, occurrence: Occurrence) -> str:
        """Return the id that the occurrence shares with others of its cause, or "" if none can."""
        if occurrence.joint_name:
            return hashed_id(occurrence.joint_name)
        family = occurrence.family
        if not family or family.key not in self._exports.target_patterns:
            return ""
        declaration = family.type, family.declared_in, self._exports.target_patterns[family.key]
        return hashed_id(
            "any target", occurrence.check, *declaration, occurrence.collecting, occurrence.subject
        )

    def names(self, occurrence: Occurrence) -> dict[str, bool]:
        """Return each id that may name the occurrence, with False if it may also mean another.

        A rule may be older than the code. Say that it accepts `ID-6848`, the first of two like
        declarations, and that this one is then mended. The second is now `ID-6848`, but nobody has
        accepted it. So that id is doubtful, while its old one, `ID-6848-2`, is still sure.
        """
        suffix, family = occurrence.label.suffix, occurrence.family
        is_sure = {suffix: True}
        if family and len(self._exports.with_same_key(family)) == 1:
            # It is now the class's only declaration, so it has no suffix, but a rule may still
            # give its hash. With a number in its titles, a deleted one may have had that hash too.
            is_sure[self._hash(family)] = "0" not in self._shape(family)
        elif family:
            title_hash, position = self._hash(family), self._position(family)
            # `number` counts only the declarations that have a finding, and `position` all.
            number = int(suffix.partition("-")[2] or 1)
            is_sure[suffix] = number >= position
            position_is_free = position > self._counts[occurrence.id, title_hash]
            is_sure.setdefault(_suffix(title_hash, position), position_is_free)

        names = {occurrence.id: True, occurrence.label.joint_id or occurrence.id: True}
        for known_suffix, sure in is_sure.items():
            if known_suffix:
                names[f"{occurrence.id}-{known_suffix}"] = sure
        return names

    def _position(self, family: Family) -> int:
        """Return the family's number, from 1, among those with the same id and the same hash."""
        shape, siblings = self._shape(family), self._exports.with_same_key(family)
        return [other for other in siblings if self._shape(other) == shape].index(family) + 1

    def _usual_title_shape(self, family: Family) -> str:
        """Return the family's commonest title, with host names as * and numbers as 0."""
        exports = self._exports.of_family(family)
        shapes = Counter(title_shape(export.title, export.node) for export in exports)
        return min(shapes, key=lambda shape: (-shapes[shape], shape), default="")

    def _hash(self, family: Family) -> str:
        return hashlib.sha256(self._shape(family).encode(errors="backslashreplace")).hexdigest()[:4]


def _suffix(title_hash: str, number: int) -> str:
    """Return a suffix such as "6848", "6848-2", "2" or "". The number 1 is never written."""
    return f"{title_hash}-{number}".removeprefix("-") if number > 1 else title_hash


class _AllowRule:
    """One [[allow]] rule, applied to one fleet."""

    def __init__(self, fleet: Fleet, rule: Rule) -> None:
        self._fleet, self.rule = fleet, rule
        # Many collectors concern the same large set of exports.
        self._covers_any = cache(lambda exports: any(self._covers(export) for export in exports))

    def row_tests(self, occurrence: Occurrence) -> FlowTests | None:
        """Return the tests that a row must pass to be accepted, or None if no row can be."""
        rule, tests = self.rule, FlowTests()
        if rule.check and not matches_any(occurrence.check, rule.check):
            return None
        if rule.selects_exports or rule.exporter:
            if not occurrence.is_about_a_collector:
                tests["origin"] = self._covers
            elif not self._covers_collector(occurrence):
                return None
        if rule.receiver:
            tests["receiver"] = lambda node: is_named(node, rule.receiver)
        return tests

    def _covers(self, origin: Export | Copy) -> bool:
        exporters = self.rule.exporter
        if exporters and not (isinstance(origin, Export) and is_named(origin.node, exporters)):
            return False
        return selects(self._fleet, self.rule, origin)

    def _covers_collector(self, occurrence: Occurrence) -> bool:
        """Judge a collector by the exports that it concerns, or if there are none, by its type."""
        rule = self.rule
        if occurrence.concerns:
            return self._covers_any(occurrence.concerns)
        needs_an_export = rule.tag or rule.target or rule.title or rule.exported_by or rule.exporter
        return not needs_an_export and matches_any(occurrence.type.lower(), rule.type)


class Acceptance:
    """Applies all the [[allow]] rules, and remembers which of them matched."""

    def __init__(self, fleet: Fleet, rules: Sequence[Rule]) -> None:
        self.ids = OccurrenceIds(fleet)
        self._expired = [rule for rule in rules if rule.until and rule.until < date.today()]
        self._current = [_AllowRule(fleet, rule) for rule in rules if rule not in self._expired]
        self._by_id: dict[str, list[_AllowRule]] = defaultdict(list)  # "" for rules with no id
        for allow in self._current:
            for id_ in allow.rule.id or [""]:
                self._by_id[id_].append(allow)
        self._matched: set[_AllowRule] = set()
        self._applied_to: dict[str, set[_AllowRule]] = defaultdict(set)  # by finding id
        self._ambiguous: dict[_AllowRule, Occurrence] = {}

    def remainder(self, occurrence: Occurrence) -> Occurrence:
        """Return the occurrence without the rows that a rule accepts."""
        rows = occurrence.rows
        for id_, is_sure in {"": True, **self.ids.names(occurrence)}.items():
            for allow in self._by_id.get(id_, ()):
                tests = allow.row_tests(occurrence)
                if tests is None or not occurrence.rows.where(**tests):
                    continue
                self._matched.add(allow)
                if is_sure:
                    rows = rows.unless(**tests)
                    self._applied_to[occurrence.id].add(allow)
                else:
                    self._ambiguous[allow] = occurrence
        return replace(occurrence, rows=rows)

    def rules_applied(self, ids: Iterable[str]) -> list[Rule]:
        """Return the rules that have accepted rows of the findings with these ids."""
        applied: set[_AllowRule] = set()
        for id_ in ids:
            applied.update(self._applied_to.get(id_, ()))
        return sorted((allow.rule for allow in applied), key=lambda rule: rule.name)

    def notices(self, checks: Sequence[str]) -> Iterator[Notice]:
        """Yield a notice for each rule that has expired, matches nothing, or has an unclear id.

        A rule is said to match nothing only if it is meant for the `checks` that were run.
        """
        for rule in self._expired:
            yield _notice("expired-rule", rule, f"expired on {rule.until}")
        for allow in self._current:
            rule = allow.rule
            if rule.check:
                could_match = any(matches_any(check, rule.check) for check in checks)
            else:
                could_match = checks == CHECKS
            if could_match and allow not in self._matched:
                yield _notice("unused-rule", rule, "matches nothing")
            if occurrence := self._ambiguous.get(allow):
                problem = (
                    f"is not applied to the export at {occurrence.locations[0]}, as its id may "
                    f'mean another in that class. To accept it, write id = "{occurrence.id}" and '
                    "a title"
                )
                yield _notice("doubtful-rule", rule, problem)


def _notice(kind: str, rule: Rule, problem: str) -> Notice:
    return Notice(kind, f'The policy\'s {rule.name} ("{rule.reason}") {problem}.', (rule.name,))


def find_unaccepted_collectors(
    breadths: Mapping[Collector, str], policy: Policy, manifests: Manifests, fleet: Fleet | None
) -> tuple[dict[Collector, str], list[Notice]]:
    """Apply the rules to broad collectors as an audit would, for `collectors --fail-on`.

    Return the finding id of each collector that no rule accepts, and notices of expired rules.
    """
    fleet = fleet or build_fleet(Catalogs("", datetime.now(UTC), []), manifests)
    acceptance = Acceptance(fleet, policy.allow)
    (check,) = [name for name in BY_NAME if BY_NAME[name] is broad_collector.CHECK]
    ids = {}
    for collector, breadth in breadths.items():
        exports = frozenset(fleet.exports.of_type(collector.type))
        occurrence = broad_collector.describe_broad_collector(
            collector.type, _collecting_code(fleet, collector), breadth, [CollectedAt()], exports
        ).labelled(check)
        if acceptance.remainder(occurrence).rows:
            ids[collector] = occurrence.id
    return ids, list(acceptance.notices(checks=()))


def _collecting_code(fleet: Fleet, collector: Collector) -> str:
    """Return the name of the class, define or node block that holds the collector."""
    if runs := fleet.collectors.runs(collector):
        return runs[0].collected_at.code_name
    container = collector.container
    return f"node {container.node_titles[0]}" if container.node_titles else container.name or "main"
