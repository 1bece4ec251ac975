"""The changes that can be tried: each knows what it must read, and what it does to a fleet."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from pdbaudit.audit.loading import code_needed
from pdbaudit.changes.retirement import Retirement
from pdbaudit.common.errors import CannotAuditError, UsageError
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import did_you_mean, some
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.selection import Needs, Selection
from pdbaudit.manifests import Collector, Container, Manifests, no_manifests, parse_collector
from pdbaudit.puppet.names import code_name

_PLACE = re.compile(r"(.+):(\d{1,9})")


@dataclass(frozen=True)
class CollectorChange:
    """`new` collectors in the place of `old` ones. It holds for the nodes that `where` selects."""

    description: str
    old: tuple[Collector, ...]
    new: tuple[Collector, ...]
    manifests: Manifests
    where: Selection = field(default_factory=Selection)

    @property
    def type(self) -> str:
        return (self.old or self.new)[0].type

    @property
    def overrides_differ(self) -> bool:
        written = set()
        for collector in self.old + self.new:
            written.add(tuple((each.name, each.text) for each in collector.overrides))
        return len(written) > 1

    def needs(self, needs: Needs) -> Needs:
        names = [code_needed(self.manifests, collector) for collector in self.new]
        names += [collector.names_in_relationships for collector in self.new]
        facts = None if needs.facts is None else needs.facts | self.manifests.facts_used(self.new)
        return replace(needs, facts=facts, code_names=needs.code_names.union(*names))

    def types(self, fleet: Fleet) -> set[str]:
        return {self.type}


@dataclass(frozen=True)
class MadeLocal:
    """The exports of one declaration, or of a class or define, without their `@@`."""

    place: str
    manifests: Manifests

    @property
    def description(self) -> str:
        return f"Remove @@ {'at' if _PLACE.fullmatch(self.place) else 'in'} {self.place}"

    def needs(self, needs: Needs) -> Needs:
        return needs

    def types(self, fleet: Fleet) -> set[str]:
        return {export.type for export in self.exports(fleet)}

    def exports(self, fleet: Fleet) -> list[Export]:
        alike = grouped(fleet.exports, lambda each: (each.file, each.location, each.containers[:1]))
        if found := [exports for exports in alike.values() if self._is_meant(exports[0])]:
            return sorted(chain(*found))
        known = set()
        for family in fleet.exports.families:
            known |= {str(family.location), family.declared_in}
        hint = did_you_mean(self.place, known) or " `pdbaudit exports` lists their places."
        raise CannotAuditError(f"No export is declared at '{self.place}'.{hint}")

    def _is_meant(self, export: Export) -> bool:
        if not (place := _PLACE.fullmatch(self.place)):
            return export.containers[:1] == (code_name(self.place),)
        file, line = place[1], int(place[2])
        declared = self.manifests.declaration(export.file, export.line, export.node.environment)
        if declared and _same_file(declared.path, file):
            return declared.first_line <= line <= declared.last_line
        return export.line == line and _same_file(export.file or "", file)


Change = CollectorChange | MadeLocal | Retirement


def added(
    text: str,
    manifests: Manifests | None,
    nodes: Sequence[str] = (),
    environments: Sequence[str] = (),
    inside: str | None = None,
) -> CollectorChange:
    """A new collector: at top scope, or at the end of the class `inside`."""
    manifests = manifests or no_manifests()
    container = Container("class", code_name(inside)) if inside else Container("top")
    environment = next(
        (e for e in manifests.environments if manifests.defines(e, inside or "")), None
    )
    if len(environments) == 1 and environments[0] in manifests.environments:
        environment = environments[0]
    new = _exported(manifests.parse(text, container, environment))
    where = [f"in {container}"] if inside else []
    where += [f"on {some([*nodes, *environments])}"] if nodes or environments else []
    selection = Selection(nodes=tuple(nodes), environments=tuple(environments))
    description = f"Add {_with_overrides(new)} {' '.join(where) or 'on every node'}"
    return CollectorChange(description, (), (new,), manifests, selection)


def replaced(
    place: str, text: str | None, manifests: Manifests | None, environments: Sequence[str] = ()
) -> CollectorChange:
    """The collector at FILE:LINE replaced or removed: in these environments, or else in all."""
    if manifests is None:
        raise UsageError("To change a collector, name the code that holds it with --manifests.")
    old = _collectors_at(place, manifests)
    if text is not None:
        type_ = _exported(parse_collector(text)).type
        if all(each.type != type_ for each in old):
            raise UsageError(
                f"The collector at {place} takes {old[0].type}, and its replacement {type_}. "
                "Try --remove and --add one after the other."
            )
        old = [each for each in old if each.type == type_]
    if len({each.path for each in old}) < len(old):
        raise UsageError(f"Several collectors stand at {place}. Put each on a line of its own.")
    if len({(each.short_path, each.type) for each in old}) > 1:
        raise UsageError(f"'{place}' could be {some(each.at for each in old)}.")
    new = () if text is None else tuple(parse_collector(text, each) for each in old)
    places = place if environments else some(each.at for each in old)
    description = f"Remove the collector at {places}"
    if new:
        description = f"Replace the collector at {places} with {_with_overrides(new[0])}"
    description += f", in {some(environments)} only" if environments else ""
    where = Selection(environments=tuple(environments))
    return CollectorChange(description, tuple(old), new, manifests, where)


def retired(names: Sequence[str], manifests: Manifests | None) -> Retirement:
    return Retirement(tuple(names), manifests or no_manifests())


def made_local(place: str, manifests: Manifests | None) -> MadeLocal:
    return MadeLocal(place.strip(), manifests or no_manifests())


def _with_overrides(collector: Collector) -> str:
    overrides = ", ".join(each.text for each in collector.overrides)
    return f"{collector.text} {{ {overrides} }}" if overrides else collector.text


def _exported(collector: Collector) -> Collector:
    if not collector.exported:
        raise UsageError(f"{collector.text} is a virtual collector. An exported one has <<| |>>.")
    return collector


def _collectors_at(place: str, manifests: Manifests) -> list[Collector]:
    if not (parts := _PLACE.fullmatch(place.strip())):
        raise UsageError(f"'{place}' is not FILE:LINE. `pdbaudit collectors` lists the places.")
    exported = [each for each in manifests.collectors if each.exported]
    on_line = [each for each in exported if each.line == int(parts[2])]
    found = [each for each in on_line if each.path == parts[1]]
    found = found or [each for each in on_line if _same_file(each.path, parts[1])]
    if not found:
        in_file = [each.at for each in exported if _same_file(each.path, parts[1])]
        hint = did_you_mean(place, in_file or (each.at for each in exported))
        hint = f" That file has {some(in_file)}." if in_file else hint
        problems = (
            f" Cannot read {w}." for w in manifests.warnings if _same_file(w.path, parts[1])
        )
        raise UsageError(f"No exported collector stands at {place}.{next(problems, hint)}")
    return found


def _same_file(known: str, typed: str) -> bool:
    """Either path may start higher up than the other."""
    known, typed = (f"/{each.removeprefix('./').lstrip('/')}" for each in (known, typed))
    return known.endswith(typed) or typed.endswith(known)
