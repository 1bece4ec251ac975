"""The totals and the sentences that describe the difference between two fleets, in any format.

A difference has *moves* (flows that are gained, lost or changed), *shifts* (findings that begin,
grow, shrink or end), *stops* (compiles that fail) and *pauses* (compiles that fail only until the
exporters have run). It is *observed* if the later fleet was stored or compiled, and not simulated.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from pdbaudit.changes.difference import (
    MAY_GAIN,
    MAY_LOSE,
    AlteredCopy,
    FileDiff,
    FleetDifference,
    ResourceChange,
    Stop,
)
from pdbaudit.changes.findings import FindingShift
from pdbaudit.changes.sharing import CHANGES, GAINS, LOSES, OWN
from pdbaudit.checks.findings import Finding
from pdbaudit.common.escaping import printable
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import count, some
from pdbaudit.fixes.own_code import OwnCode
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.columns import Column
from pdbaudit.fleet.flows import Copy, Flows
from pdbaudit.output.findings import describe_not_checked
from pdbaudit.output.flows import short_names
from pdbaudit.output.frames import count_by, frame_of
from pdbaudit.output.terminal import Terminal

if TYPE_CHECKING:
    import pandas as pd

PAST_TENSE = {
    GAINS: "gained",
    LOSES: "lost",
    CHANGES: "changed",
    MAY_GAIN: "perhaps gained",
    MAY_LOSE: "perhaps lost",
}
# How a node gets a resource, and what follows the verb for that, as in "loses its own".
_ROUTES = {OWN: " its own", "collector": "", "query": " by query"}
# The headings of the lists in `DifferenceText.lists`.
STOPS, LOSSES, SENDERS = "Compiles that fail", "Left with nothing", "New senders"
PAUSES = "Compiles that fail only until the exporters have run"
PARAMETERS, NOT_CHECKED = "Changed parameters", "Not checked"
RESOURCES = "Resources that differ"
_RESOURCE_VERBS = {"added": "is added", "removed": "is removed", "changed": "changes"}


class DifferenceText:
    """A DifferenceText words one difference.

    `moves` is a DataFrame with a row for each moved flow, from which the totals and tables come.
    `lists` has the sentences under each heading, such as STOPS.
    """

    def __init__(self, difference: FleetDifference, show_values: bool) -> None:
        self.difference, self.show_values = difference, show_values
        nodes = {node.name: node for node in (*difference.before.nodes, *difference.after.nodes)}
        self._names = {node.name: name for node, name in short_names([*nodes.values()]).items()}
        self.resources = difference.resources.listed if difference.resources else []
        self.moves = _move_table(difference)
        self.moved_nodes: list[str] = self.moves["node"].cat.categories.tolist()
        self.totals = self._count_totals()

        losses, reasons = difference.left_with_nothing, difference.unchecked_nodes
        unchecked = grouped(reasons, lambda certname: reasons[certname])
        self.lists = {
            NOT_CHECKED: [
                f"{self.list_nodes(nodes)}: {reason}." for reason, nodes in unchecked.items()
            ],
            STOPS: [self._describe_stops(stops) for stops in group_stops(difference.stops)],
            PAUSES: [self._describe_stops(stops) for stops in group_stops(difference.pauses)],
            LOSSES: [f"{self.list_nodes(loss.nodes)}: {loss.reason}." for loss in losses],
            SENDERS: [sender.sentence(self.short_name) for sender in difference.new_senders],
            PARAMETERS: self._describe_altered_copies(),
        }
        self.all_not_checked = self.lists[NOT_CHECKED] + describe_not_checked(difference.unchecked)
        # Only a preview has `work`. It keeps just the gaps that are new, so a table can list them.
        if difference.work:
            self.lists[NOT_CHECKED] = self.all_not_checked

    def short_name(self, certname: str) -> str:
        return self._names[certname]

    def list_nodes(self, certnames: Iterable[str]) -> str:
        """Return the short names of the first few nodes."""
        return some(certnames, shown=self.short_name)

    def _count_totals(self) -> Counter[str]:
        """Count the changed nodes, the failing compiles, the ended leaks and each kind of move.

        For each kind, "gains" counts flows between nodes, and "gains_own" a node's own exports.
        """
        difference, sizes = self.difference, count_by(self.moves, "change", "route")
        totals = Counter(nodes=len({*self.moved_nodes, *certnames(difference.edited)}))
        always_counted = [GAINS, LOSES, CHANGES] if difference.is_observed else []
        for change in always_counted + [change for change, _ in difference.moves]:
            key = change.replace(" ", "_")
            totals[key] = sizes[change, "collector"] + sizes[change, "query"]
            totals[f"{key}_own"] = sizes[change, OWN]
        if difference.resources:
            totals["resources"] = sum(difference.resources.counts.values())
        totals["stops"] = len({stop.node for stop in difference.stops if stop.certain})
        totals["leaks_ended"] = difference.leaks_ended
        return totals

    def _describe_stops(self, stops: list[Stop]) -> str:
        verb, reason = "would" if stops[0].certain else "may", stops[0].reason.rstrip(".")
        return f"{self.list_nodes(stop.node.name for stop in stops)} {verb} stop: {reason}."

    def _describe_altered_copies(self) -> list[str]:
        titles = defaultdict(set)
        for change, flows in self.difference.moves:
            for copy in flows.copy.distinct if change == CHANGES else ():
                titles[copy.type, describe_alteration(copy, self.show_values)].add(copy.title)
        return [f"{type_}[{some(sorted(same))}]: {how}" for (type_, how), same in titles.items()]

    def format_resource(self, terminal: Terminal, resource: ResourceChange) -> str:
        """Return a sentence on a resource that differs, and below it its parameters and diffs."""
        nodes = self.list_nodes(resource.nodes)
        if len(resource.nodes) > 1:
            nodes = f"{count(len(resource.nodes), 'node')} ({nodes})"
        sentence = f"{resource.ref} {_RESOURCE_VERBS[resource.kind]} on {nodes}"
        if causes := describe_causes(resource, self.short_name):
            sentence += f", {causes}"
        lines = [terminal.paragraph(sentence, "  ", "    ")]
        for text in describe_parameters(resource):
            lines.append(terminal.paragraph(text, " " * 6, " " * 8))
        lines += [_printable_diff(each.diff) for each in resource.parameters if each.diff]
        return "\n".join(lines)

    def format_file_diff(self, terminal: Terminal, diff: FileDiff) -> str:
        """Return how the text of a concat file changes, under its path and its nodes."""
        heading = printable(f"{diff.path} on {self.list_nodes(node.name for node in diff.nodes)}")
        return f"{terminal.paint(heading, 'bold')}\n{_printable_diff(diff.text)}"

    def moves_of(self, certname: str) -> list[tuple[str, int, str]]:
        """Return rows such as ("gains by query", 2, "web1, web2") for the node's moved flows."""
        ways, rows = [], self.moves[self.moves["node"] == certname]
        for (change, route), same in rows.groupby(["change", "route"], observed=True):
            titles = self._name_rows(same) if route == "query" else some(same["title"])
            ways.append((f"{change}{_ROUTES[str(route)]}", len(same), titles))
        return ways

    def _name_rows(self, rows: "pd.DataFrame") -> str:
        """Return the first few titles of a query's rows. An ambiguous one reads "Ntp on web1"."""
        names, is_shared = [], rows["title"].duplicated(keep=False) | (rows["type"] == "Class")
        for title, node, needs_node in zip(rows["title"], rows["exporter"], is_shared, strict=True):
            names.append(f"{title} on {self.short_name(node)}" if needs_node else title)
        return some(names)

    def summary(self) -> str:
        """Return the closing sentences, which count all that changes."""
        difference, totals, clauses = self.difference, self.totals, []
        for change, verb in PAST_TENSE.items():
            key = change.replace(" ", "_")
            if change == LOSES:
                clauses.append(self.wanted_losses())
                if totals["leaks_ended"]:
                    clauses.append(f"{count(totals['leaks_ended'], 'leaked flow')} ended")
            else:
                clauses.append(_count_moved(totals[key], totals[f"{key}_own"], verb))
        moves = ", ".join(filter(None, clauses)) or "nothing gained or lost"

        opening = "Flows change" if difference.resources else "Changed"
        sentences = [f"{opening} on {count(totals['nodes'], 'node')}: {moves}."]
        if not totals["nodes"] and difference.is_observed:
            sentences = ["No flow changes."]
        if difference.resources and totals["resources"]:
            resources = count(totals["resources"], "resource differs", "resources differ")
            listed = sum(len(resource.nodes) for resource in self.resources)
            hint = "; --resources lists them" if totals["resources"] > listed else ""
            sentences.append(
                f"{resources} on {count(len(difference.resources.counts), 'node')}{hint}."
            )
        sentences += [f"{harm}." for harm in self.harms()]
        shifts = []
        for verb, number in Counter(shift.verb for shift in difference.shifts).items():
            shifts.append(count(number, f"finding {verb}", f"findings {verb.removesuffix('s')}"))
        sentences.append(f"{', '.join(shifts) or 'No finding ends or begins'}.")
        if difference.unchecked_nodes:
            sentences.append(f"Not checked: {count(len(difference.unchecked_nodes), 'node')}.")
        if difference.is_partial:
            sentences.append("This is partial.")
        return " ".join(sentences)

    def wanted_losses(self) -> str:
        """Return a clause that counts the lost flows which were not leaks, or "" if none is."""
        own = len(self.difference.wanted_lost.within_a_node())
        return _count_moved(len(self.difference.wanted_lost) - own, own, "lost")

    def harms(self) -> list[str]:
        """Return a clause for each way in which nodes break, such as "1 node may not compile"."""
        difference, clauses = self.difference, []
        for certain, verb in ((True, "would"), (False, "may")):
            if nodes := {stop.node.name for stop in difference.stops if stop.certain == certain}:
                clauses.append(f"{count(len(nodes), 'node')} {verb} not compile")
        if losses := difference.left_with_nothing:
            nodes = {certname for loss in losses for certname in loss.nodes}
            clauses.append(f"{count(len(nodes), 'node')} left with nothing")
            if all(loss.is_passing for loss in losses):
                clauses[-1] += " until the exporters have run"
        if difference.resources and difference.resources.without_source:
            clauses.append(count(len(difference.resources.without_source), "missing source"))
        return clauses


def _move_table(difference: FleetDifference) -> "pd.DataFrame":
    """Return a row for each flow of each move, in their order. Its `route` is a key of _ROUTES."""
    flows = Flows.joined(flows for _, flows in difference.moves)
    changes = [Column.repeated(change, len(flows)) for change, flows in difference.moves]
    # Each fleet has its own Node for a certname, so nodes are matched by name.
    moves = frame_of(
        change=Column.joined([Column.of([]), *changes]),
        node=flows.receiver.mapped(lambda node: node.name),
        exporter=flows.exporter.mapped(lambda node: node.name, ""),
        type=flows.origin.mapped(lambda origin: origin.type),
        title=flows.origin.mapped(lambda origin: origin.title),
        route=flows.collected_at.mapped(lambda at: "query" if at.via == "query" else "collector"),
    )
    nodes = moves["node"].cat.categories.sort_values()
    moves["node"] = moves["node"].cat.set_categories(nodes)
    is_own = moves["exporter"].cat.set_categories(nodes) == moves["node"]
    moves["route"] = moves["route"].cat.set_categories(list(_ROUTES)).mask(is_own, OWN)
    return moves


def worse_findings(difference: FleetDifference) -> list[Finding]:
    """Return the findings that begin or grow. Their advice names the site's own code first."""
    own_code = OwnCode(difference.after, difference.policy)
    return [own_code.lead_advice(shift.finding) for shift in difference.shifts if shift.is_worse]


def group_stops(stops: Sequence[Stop]) -> list[list[Stop]]:
    """Return the stops in groups that have the same reason and are equally certain."""
    return list(grouped(stops, lambda stop: (stop.certain, stop.reason)).values())


def _count_moved(flows: int, own: int, verb: str) -> str:
    """Return a clause such as "2 flows and 1 own export lost", or "" if both numbers are 0."""
    numbers = {"flow": flows, "own export": own}
    counted = [count(number, noun) for noun, number in numbers.items() if number]
    return f"{' and '.join(counted)} {verb}" if counted else ""


def describe_alteration(copy: Copy | None, show_values: bool) -> str:
    """Return the copy's changed parameters, as "ip, tag" or "ip: 1 -> 2", or "" if it has none."""
    if not isinstance(copy, AlteredCopy):
        return ""
    if not show_values:
        return ", ".join(copy.altered)
    changes = []
    for name in copy.altered:
        changes.append(f"{name}: {_describe_values(copy.was.get(name), copy.parameters.get(name))}")
    return "; ".join(changes)


def _describe_values(old: Any, new: Any, kind: str = "changed") -> str:
    """Return "old -> new", or the one value of a resource that is "added" or "removed"."""
    texts = []
    for value in {"added": [new], "removed": [old], "changed": [old, new]}[kind]:
        text = json.dumps(value, ensure_ascii=False, sort_keys=True)
        texts.append("undef" if value is None else text)
    return " -> ".join(texts)


def describe_causes(resource: ResourceChange, name_of: Callable[[str], str]) -> str:
    """Return a clause that starts with "because", or "" if no query is known to be the cause."""
    if resource.because is None:
        return ""
    causes = some(resource.because, 3, lambda cause: f"{name_of(cause.certname)} {cause.predicate}")
    return f"because {causes or 'a query has another answer'}"


def describe_parameters(resource: ResourceChange) -> list[str]:
    """Return a line for each parameter with its values, or one line with only their names."""
    texts = []
    for parameter in resource.parameters:
        text = f"{parameter.name} (Sensitive)" if parameter.is_sensitive else parameter.name
        if parameter.values:
            text += f": {_describe_values(*parameter.values, resource.kind)}"
        texts.append(text)
    if any(parameter.values for parameter in resource.parameters):
        return texts
    return [", ".join(texts)] if resource.kind == "changed" else []


def format_shift(terminal: Terminal, shift: FindingShift) -> str:
    text = f"{shift.finding.severity}  {shift.finding.check}  {shift.finding.message}"
    if shift.before and shift.after and shift.before != shift.after:
        text += f" (from {shift.before:,} rows to {shift.after:,})"
    return terminal.paragraph(text, f"  {shift.verb}".ljust(11))


def _printable_diff(diff: str) -> str:
    return printable(diff, keep="\n\t").removesuffix("\n")
