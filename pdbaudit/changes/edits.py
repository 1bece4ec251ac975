"""The changes that `simulate` can try, made from what the user typed.

There are three: a changed collector, exports without their `@@`, and retired nodes. For each,
`types` returns the exported types that it bears on, and `apply` works it out for a fleet.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from pdbaudit.audit.loading import code_needed
from pdbaudit.changes.prediction import (
    CollectorEdit,
    ReplacedCollectors,
    predict_edit,
    predict_made_local,
    predict_retirement,
)
from pdbaudit.changes.simulated_fleet import AppliedChange
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.common.errors import CannotAuditError, UsageError
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import did_you_mean, some
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.collectors import CollectorRun
from pdbaudit.fleet.exports import Export
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.selection import Needs, Selection, require_nodes, selected_nodes
from pdbaudit.manifests import Collector, Container, Manifests, no_manifests, parse_collector
from pdbaudit.puppet.resources import code_name

_FILE_AND_LINE = re.compile(r"(.+):(\d{1,9})")


@dataclass(frozen=True)
class CollectorChange:
    """`new` collectors in the place of `old` ones, on the nodes that `where` selects."""

    description: str
    old: tuple[Collector, ...]
    new: tuple[Collector, ...]
    manifests: Manifests
    where: Selection = field(default_factory=Selection)

    def add_needs(self, needs: Needs) -> Needs:
        """Return the needs, with the facts and classes that the new collectors use."""
        code_names = set(needs.code_names)
        for collector in self.new:
            code_names |= code_needed(self.manifests, collector)
            code_names.update(collector.names_in_relationships)
        facts = None if needs.facts is None else needs.facts | self.manifests.facts_used(self.new)
        return replace(needs, facts=facts, code_names=frozenset(code_names))

    def types(self, fleet: Fleet) -> set[str]:
        return {collector.type for collector in self.old + self.new}

    def apply(self, today: NextRun) -> AppliedChange:
        fleet, first = today.fleet, (self.old or self.new)[0]
        nodes = selected_nodes(fleet.nodes, self.where)
        spared = set(fleet.nodes) - nodes
        new_runs: list[CollectorRun] = []
        for collector in self.new:
            new_runs += fleet.collectors.runs_on(collector, nodes)
        old = ReplacedCollectors(today, first.type, self.old, spared=spared)
        edit = CollectorEdit(old, new_runs)

        # A typo must not pass as a harmless change.
        if not (edit.new or old.nodes):
            container, known = first.container, fleet.catalogs.code_names
            hint = "" if container.name in known else did_you_mean(container.name, known)
            raise CannotAuditError(f"That collector, in {container}, would run on no node.{hint}")
        if not (self.old or fleet.exports.of_type(first.type)):
            hint = did_you_mean(first.type, fleet.exports.types)
            raise CannotAuditError(f"No export has the type '{first.type}'.{hint}")

        overrides = set()
        for collector in self.old + self.new:
            overrides.add(tuple((override.name, override.text) for override in collector.overrides))
        flows = predict_edit(edit, overrides_differ=len(overrides) > 1)
        manifests = self.manifests.changed(() if spared else self.old, self.new)
        only_on: dict[Collector, Collection[Node]] = dict.fromkeys(self.old, spared)
        only_on |= dict.fromkeys(self.new, edit.new.keys())
        return AppliedChange(flows, manifests, edit, only_on)


@dataclass(frozen=True)
class MadeLocal:
    """The removal of `@@` from one declaration, or from each one in a class or define."""

    place: str  # FILE:LINE, or the name of a class or define

    @property
    def description(self) -> str:
        return f"Remove @@ {'at' if _FILE_AND_LINE.fullmatch(self.place) else 'in'} {self.place}"

    def types(self, fleet: Fleet) -> set[str]:
        return {export.type for export in self._find_exports(fleet)}

    def apply(self, today: NextRun) -> AppliedChange:
        exports = self._find_exports(today.fleet)
        flows = predict_made_local(today.fleet, exports)
        return AppliedChange(flows, today.fleet.manifests, made_local=exports)

    def _find_exports(self, fleet: Fleet) -> list[Export]:
        declarations = grouped(fleet.exports, lambda e: (e.file, e.location, e.containers[:1]))
        meant = []
        for exports in declarations.values():
            if self._is_at_place(exports[0], fleet.manifests):
                meant += exports
        if meant:
            return sorted(self._in_one_file(meant))
        known = set()
        for family in fleet.exports.families:
            known |= {str(family.location), family.declared_in}
        hint = did_you_mean(self.place, known) or " `pdbaudit exports` lists their places."
        raise CannotAuditError(f"No export is declared at '{self.place}'.{hint}")

    def _in_one_file(self, exports: list[Export]) -> list[Export]:
        """Return the exports of the file that was meant. Refuse `init.pp:5` if it fits several."""
        parts = _FILE_AND_LINE.fullmatch(self.place)
        by_file = grouped(exports, lambda export: export.location.file)
        if not parts or len(by_file) == 1:
            return exports
        if parts[1] not in by_file:
            places = some(f"{file}:{parts[2]}" for file in sorted(by_file))
            raise UsageError(f"'{self.place}' could be {places}.")
        return by_file[parts[1]]

    def _is_at_place(self, export: Export, manifests: Manifests) -> bool:
        parts = _FILE_AND_LINE.fullmatch(self.place)
        if not parts:
            return export.containers[:1] == (code_name(self.place),)
        file, line = parts[1], int(parts[2])
        declared = manifests.declaration(export.file, export.line, export.node.environment)
        if declared and _is_same_file(declared.path, file):
            return declared.first_line <= line <= declared.last_line
        return export.line == line and _is_same_file(export.file or "", file)


@dataclass(frozen=True)
class Retirement:
    """The deactivation of some nodes."""

    names: tuple[str, ...]  # shell patterns

    @property
    def description(self) -> str:
        return f"Retire {some(self.names, 8)}"

    def types(self, fleet: Fleet) -> set[str]:
        nodes = self._find_nodes(fleet)
        return {export.type for export in fleet.exports if export.node in nodes}

    def apply(self, today: NextRun) -> AppliedChange:
        fleet, nodes = today.fleet, self._find_nodes(today.fleet)
        return AppliedChange(predict_retirement(fleet, nodes), fleet.manifests, retired=nodes)

    def _find_nodes(self, fleet: Fleet) -> set[Node]:
        nodes: set[Node] = set()
        for name in self.names:
            nodes.update(require_nodes(fleet.nodes, name))
        if all(node in nodes for node in fleet.nodes if node.audited):
            raise CannotAuditError("That would retire every node.")
        return nodes


Change = CollectorChange | MadeLocal | Retirement


def added(
    text: str,
    manifests: Manifests | None,
    nodes: Sequence[str] = (),
    environments: Sequence[str] = (),
    inside: str | None = None,
) -> CollectorChange:
    """Return the change for `--add`: a collector at top scope, or last in the class `inside`."""
    manifests = manifests or no_manifests()
    container = Container("class", code_name(inside)) if inside else Container("top")
    # The collector's variables are looked up in the code of one environment.
    with_class = (name for name in manifests.environments if manifests.defines(name, inside or ""))
    environment = next(with_class, None)
    if len(environments) == 1 and environments[0] in manifests.environments:
        environment = environments[0]
    new = _require_exported(manifests.parse(text, container, environment))

    where = []
    if inside:
        where.append(f"in {container}")
    if nodes or environments:
        where.append(f"on {some([*nodes, *environments])}")
    description = f"Add {_text_with_overrides(new)} {' '.join(where) or 'on every node'}"
    selection = Selection(nodes=tuple(nodes), environments=tuple(environments))
    return CollectorChange(description, (), (new,), manifests, selection)


def replaced(
    place: str, text: str | None, manifests: Manifests | None, environments: Sequence[str] = ()
) -> CollectorChange:
    """Return the change for `--replace`, or with no `text` for `--remove`.

    It holds in these environments, or else in all. Each environment's code has its own collector.
    """
    if manifests is None:
        raise UsageError("To change a collector, name the code that holds it with --manifests.")
    old = _find_collectors_at(place, manifests)
    if text is not None:
        type_ = _require_exported(parse_collector(text)).type
        if all(collector.type != type_ for collector in old):
            raise UsageError(
                f"The collector at {place} takes {old[0].type}, and its replacement {type_}. "
                "Try --remove and --add one after the other."
            )
        old = [collector for collector in old if collector.type == type_]
    old_places = some(collector.at for collector in old)
    if len({collector.path for collector in old}) < len(old):
        raise UsageError(f"Several collectors stand at {place}. Put each on a line of its own.")
    if len({(collector.short_path, collector.type) for collector in old}) > 1:
        raise UsageError(f"'{place}' could be {old_places}.")

    places = place if environments else old_places
    new: tuple[Collector, ...] = ()
    description = f"Remove the collector at {places}"
    if text is not None:
        new = tuple(parse_collector(text, collector) for collector in old)
        description = f"Replace the collector at {places} with {_text_with_overrides(new[0])}"
    if environments:
        description += f", in {some(environments)} only"
    where = Selection(environments=tuple(environments))
    return CollectorChange(description, tuple(old), new, manifests, where)


def _text_with_overrides(collector: Collector) -> str:
    overrides = ", ".join(override.text for override in collector.overrides)
    return f"{collector.text} {{ {overrides} }}" if overrides else collector.text


def _require_exported(collector: Collector) -> Collector:
    if not collector.exported:
        raise UsageError(f"{collector.text} is a virtual collector. An exported one has <<| |>>.")
    return collector


def _find_collectors_at(place: str, manifests: Manifests) -> list[Collector]:
    """Return the exported collectors at FILE:LINE, or raise an error that helps to find one."""
    parts = _FILE_AND_LINE.fullmatch(place.strip())
    if not parts:
        raise UsageError(f"'{place}' is not FILE:LINE. `pdbaudit collectors` lists the places.")
    file, line = parts[1], int(parts[2])
    exported = [collector for collector in manifests.collectors if collector.exported]
    in_file = [collector for collector in exported if _is_same_file(collector.path, file)]
    if on_line := [collector for collector in in_file if collector.line == line]:
        return [collector for collector in on_line if collector.path == file] or on_line

    unreadable = [warning for warning in manifests.warnings if _is_same_file(warning.path, file)]
    if unreadable:
        hint = f" Cannot read {unreadable[0]}."
    elif in_file:
        hint = f" That file has {some([collector.at for collector in in_file])}."
    else:
        hint = did_you_mean(place, [collector.at for collector in exported])
    raise UsageError(f"No exported collector stands at {place}.{hint}")


def _is_same_file(known: str, typed: str) -> bool:
    """Tell whether two paths end alike. Either may start in a higher folder than the other."""
    known, typed = (f"/{path.removeprefix('./').lstrip('/')}" for path in (known, typed))
    return known.endswith(typed) or typed.endswith(known)
