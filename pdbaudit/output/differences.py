"""What `simulate`, `diff` and `preview` print: the difference between two fleets.

A difference has *moves* (flows that are gained, lost or changed), *shifts* (findings that begin,
grow, shrink or end) and *stops* (compiles that fail). `DifferenceText` makes one DataFrame of the
moves, from which all the totals and tables come. It also words each thing once, for all formats.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, TextIO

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
from pdbaudit.fleet.flows import Copy, Flow, Flows
from pdbaudit.output.findings import BLIND_SPOTS, describe_not_checked
from pdbaudit.output.flows import origin_cells, short_names
from pdbaudit.output.frames import count_by, frame_of
from pdbaudit.output.terminal import Terminal, join_blocks
from pdbaudit.output.writer import Cells, Listing, write_csv, write_json

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
_NODE_COLUMNS = ("node", "change", "type", "title", "exporter", "own", "exported_at", "reason")
_ITEMS_SHOWN = 12
_PAST_TENSE = {
    GAINS: "gained",
    LOSES: "lost",
    CHANGES: "changed",
    MAY_GAIN: "perhaps gained",
    MAY_LOSE: "perhaps lost",
}
_ROUTES = {OWN: " its own", "collector": "", "query": " by query"}
# The headings of the lists in `DifferenceText.lists`.
STOPS, LOSSES, SENDERS = "Compiles that fail", "Left with nothing", "New senders"
PAUSES = "Compiles that fail only until the exporters have run"
PARAMETERS, NOT_CHECKED = "Changed parameters", "Not checked"
RESOURCES = "Resources that differ"
_RESOURCE_VERBS = {"added": "is added", "removed": "is removed", "changed": "changes"}


class DifferenceText:
    """The totals and the sentences of a difference. `lists` has sentences under headings."""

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
            NOT_CHECKED: [f"{self.name(nodes)}: {reason}." for reason, nodes in unchecked.items()],
            STOPS: [self._describe_stops(stops) for stops in group_stops(difference.stops)],
            PAUSES: [self._describe_stops(stops) for stops in group_stops(difference.pauses)],
            LOSSES: [f"{self.name(loss.nodes)}: {loss.reason}." for loss in losses],
            SENDERS: [sender.sentence(self.short_name) for sender in difference.new_senders],
            PARAMETERS: self._describe_altered_copies(),
        }
        self.all_not_checked = self.lists[NOT_CHECKED] + describe_not_checked(difference.unchecked)
        if difference.work:  # A preview keeps only those that its change brings, so they are few.
            self.lists[NOT_CHECKED] = self.all_not_checked

    def short_name(self, certname: str) -> str:
        return self._names[certname]

    def name(self, certnames: Iterable[str]) -> str:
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
        return f"{self.name(stop.node.name for stop in stops)} {verb} stop: {reason}."

    def _describe_altered_copies(self) -> list[str]:
        titles = defaultdict(set)
        for change, flows in self.difference.moves:
            for copy in flows.copy.distinct if change == CHANGES else ():
                titles[copy.type, _describe_alteration(copy, self.show_values)].add(copy.title)
        return [f"{type_}[{some(sorted(same))}]: {how}" for (type_, how), same in titles.items()]

    def format_resource(self, terminal: Terminal, resource: ResourceChange) -> str:
        """Return a sentence on a resource that differs, and below it its parameters and diffs."""
        nodes = self.name(resource.nodes)
        if len(resource.nodes) > 1:
            nodes = f"{count(len(resource.nodes), 'node')} ({nodes})"
        sentence = f"{resource.ref} {_RESOURCE_VERBS[resource.kind]} on {nodes}"
        if causes := _describe_causes(resource, self.short_name):
            sentence += f", {causes}"
        lines = [terminal.paragraph(sentence, "  ", "    ")]
        for text in _describe_parameters(resource):
            lines.append(terminal.paragraph(text, " " * 6, " " * 8))
        lines += [_printable_diff(each.diff) for each in resource.parameters if each.diff]
        return "\n".join(lines)

    def format_file_diff(self, terminal: Terminal, diff: FileDiff) -> str:
        """Return how the text of a concat file changes, under its path and its nodes."""
        heading = printable(f"{diff.path} on {self.name(node.name for node in diff.nodes)}")
        return f"{terminal.paint(heading, 'bold')}\n{_printable_diff(diff.text)}"

    def moves_of(self, certname: str) -> list[tuple[str, int, str]]:
        """Return each way in which the node's flows change, with their number and first titles."""
        ways, rows = [], self.moves[self.moves["node"] == certname]
        for (change, route), same in rows.groupby(["change", "route"], observed=True):
            titles = self._name_rows(same) if route == "query" else some(same["title"])
            ways.append((f"{change}{_ROUTES[str(route)]}", len(same), titles))
        return ways

    def _name_rows(self, rows: "pd.DataFrame") -> str:
        """Return the first few titles of a query's rows, with the node where many may share one."""
        names, is_shared = [], rows["title"].duplicated(keep=False) | (rows["type"] == "Class")
        for title, node, needs_node in zip(rows["title"], rows["exporter"], is_shared, strict=True):
            names.append(f"{title} on {self.short_name(node)}" if needs_node else title)
        return some(names)

    def summary(self) -> str:
        """Return the closing sentences, which count all that changes."""
        difference, totals, clauses = self.difference, self.totals, []
        for change, verb in _PAST_TENSE.items():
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
    """Return the findings that begin or grow, with advice that starts at the site's own code."""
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


def _describe_alteration(copy: Copy | None, show_values: bool) -> str:
    """Return the parameters that change in this copy, or an empty string if none do."""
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


def _describe_causes(resource: ResourceChange, name_of: Callable[[str], str]) -> str:
    """Return a clause that starts with "because", or "" if no query is known to be the cause."""
    if resource.because is None:
        return ""
    causes = some(resource.because, 3, lambda cause: f"{name_of(cause.certname)} {cause.predicate}")
    return f"because {causes or 'a query has another answer'}"


def _describe_parameters(resource: ResourceChange) -> list[str]:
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


def write_difference(stream: TextIO, text: DifferenceText, output_format: str) -> None:
    """Write the difference as "table", "csv" or "json"."""
    # A simulation changes only collectors, so it has no column `via`.
    via = ["via"] if text.difference.is_observed else []
    if output_format == "table":
        stream.write(_format_table(Terminal(stream), text) + "\n")
    elif output_format == "csv":
        columns = [*_NODE_COLUMNS, "id", "check", "severity", *via]
        write_csv(stream, Listing(columns, _csv_rows(text)))
    else:
        rows = Listing([*_NODE_COLUMNS, *via], _node_rows(text))
        write_json(stream, {**_json_members(text), "rows": rows})


# Rows and JSON


def _csv_rows(text: DifferenceText) -> Iterator[Cells]:
    """Yield a row for each finding that changes, and then the rows of the nodes."""
    for shift in text.difference.shifts:
        change = f"finding {shift.verb}"
        yield {**_shift_object(shift), "change": change, "reason": shift.finding.message}
    for row in _node_rows(text):
        yield {**row, "own": "true" if row["own"] else "false"}


def _node_rows(text: DifferenceText) -> Iterator[Cells]:
    """Yield the compiles that fail, the nodes left with nothing, the moves and the resources."""
    difference = text.difference
    for stop in difference.stops:
        change = "stops" if stop.certain else "may stop"
        yield _flow_row(Flow(stop.export, stop.node), change, stop.reason) | {"via": ""}
    for loss in difference.left_with_nothing:
        for certname in loss.nodes:
            yield {
                "node": certname,
                "change": "left with nothing",
                "type": loss.route.type,
                "own": loss.route.via == OWN,
                "reason": loss.reason,
                "via": "query" if loss.route.via == "query" else "collector",
            }
    leaks_to = cache(lambda node: set(difference.leaks.to(node).exports))
    flows = Flows.joined(flows for _, flows in difference.moves)
    moves = text.moves.sort_values("node", kind="stable")
    for change, flow in zip(moves["change"], flows[moves.index.to_numpy()], strict=True):
        if change == LOSES and flow.export in leaks_to(flow.receiver):
            reason = "it was a leak"
        elif flow.collected_at.via == "query" and not difference.is_observed:
            reason = "read by a query"
        else:
            reason = _describe_alteration(flow.copy, text.show_values)
        yield _flow_row(flow, change, reason)
    for resource in text.resources:
        reasons = [*_describe_parameters(resource), _describe_causes(resource, str)]
        for certname in resource.nodes:
            yield {
                **_resource_object(resource),
                "node": certname,
                "change": f"resource {resource.kind}",
                "own": False,
                "reason": "; ".join(filter(None, reasons)),
            }


def _flow_row(flow: Flow, change: str, reason: str) -> dict[str, Any]:
    assert flow.receiver
    return {
        **origin_cells(flow.origin),
        "node": flow.receiver.name,
        "change": change,
        "own": flow.export is not None and flow.export.node is flow.receiver,
        "reason": reason,
        "via": flow.collected_at.via,
    }


def _json_members(text: DifferenceText) -> Cells:
    """Return all the members of the JSON object but for `rows`."""
    difference = text.difference
    members: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "source": difference.after.catalogs.origin,
        "change": difference.description,
        "totals": text.totals,
        "findings": [_shift_object(shift) for shift in difference.shifts],
        "blind_spots": difference.blind_spots,
        "unchecked": describe_not_checked(difference.unchecked),
        "notices": difference.caveats,
    }
    if difference.is_observed:
        members["partial"] = difference.is_partial
        members["new_senders"] = [sender.record() for sender in difference.new_senders]
        members["passing_failures"] = [
            {"node": stop.node.name, "reason": stop.reason} for stop in difference.pauses
        ]
        members["not_checked"] = [
            {"node": name, "reason": reason} for name, reason in difference.unchecked_nodes.items()
        ]
    if difference.work:
        members["compiled"] = difference.work._asdict()
    if difference.resources:
        keys = "change", "type", "title", "nodes", "via", "because", "parameters"
        members["resources"] = Listing(keys, map(_resource_object, text.resources))
    if difference.diffs is not None:
        members["diffs"] = [
            {"path": path, "nodes": certnames(nodes), "diff": diff}
            for path, nodes, diff in difference.diffs
        ]
    return members


def _resource_object(resource: ResourceChange) -> Cells:
    parameters = []
    for parameter in resource.parameters:
        members = {"name": parameter.name, "sensitive": parameter.is_sensitive}
        if parameter.values:
            members["old"], members["new"] = parameter.values
        if parameter.diff:
            members["diff"] = parameter.diff
        parameters.append(members)
    return {
        "change": resource.kind,
        "type": resource.ref.type,
        "title": resource.ref.title,
        "nodes": resource.nodes,
        "via": "query" if resource.has_new_answer else "",
        "because": [" ".join(cause) for cause in resource.because or ()],
        "parameters": parameters,
    }


def _shift_object(shift: FindingShift) -> Cells:
    finding = shift.finding
    return {
        "change": shift.verb,
        "id": finding.id,
        "check": finding.check,
        "severity": finding.severity,
        "type": finding.main.export_type,
        "message": finding.message,
        "rows_before": shift.before,
        "rows_after": shift.after,
    }


# The table. Each function that formats a part of it returns "" if it has nothing to show.


def _format_table(terminal: Terminal, text: DifferenceText) -> str:
    return join_blocks(
        terminal.paragraph(text.difference.description),
        _format_lists(terminal, text, STOPS, LOSSES),
        _format_moves_by_type(terminal, text),
        _format_moves_by_node(terminal, text),
        _format_lists(terminal, text, PARAMETERS, SENDERS),
        _format_shifts(terminal, text.difference.shifts),
        _format_resources(terminal, text),
        _format_file_diffs(terminal, text),
        format_difference_remarks(terminal, text),
        terminal.paragraph(text.summary()),
    )


def _note_of_cut(more: int, option: str = "--format json") -> str:
    """Return a last line for a list that leaves out `more` items, or "" if it has them all."""
    return f"\n  ... and {more:,} more; {option} lists them." if more > 0 else ""


def _printable_diff(diff: str) -> str:
    return printable(diff, keep="\n\t").removesuffix("\n")


def _format_lists(terminal: Terminal, text: DifferenceText, *headings: str) -> str:
    blocks = []
    for heading in headings:
        shown, rest = text.lists[heading][:_ITEMS_SHOWN], text.lists[heading][_ITEMS_SHOWN:]
        blocks.append(terminal.bullets(heading, shown) + _note_of_cut(len(rest)))
    return join_blocks(*blocks)


def _format_moves_by_type(terminal: Terminal, text: DifferenceText) -> str:
    """Return a table of the moves of each resource type, if there are several types.

    The rarest come first: among a thousand lost host keys, one lost pool member matters.
    """
    if text.moves["type"].nunique() < 2:
        return ""
    lines = []
    for (type_, change), nodes in text.moves.groupby(["type", "change"], observed=True)["node"]:
        receivers = sorted(map(text.short_name, nodes.unique()))
        lines.append((len(nodes), type_, _PAST_TENSE[str(change)], some(receivers, 6)))
    body = [(type_, f"{number:,} {verb}", nodes) for number, type_, verb, nodes in sorted(lines)]
    return terminal.table(["type", "change", "on"], body)


def _format_moves_by_node(terminal: Terminal, text: DifferenceText) -> str:
    body = []
    for certname in text.moved_nodes[:_ITEMS_SHOWN]:
        first, *others = text.moves_of(certname)
        body += [(text.short_name(certname), *first), *(("", *way) for way in others)]
    table = terminal.table(["node", "change", "count", "titles"], body) if body else ""
    return table + _note_of_cut(len(text.moved_nodes) - _ITEMS_SHOWN, "--format csv")


def _format_shifts(terminal: Terminal, shifts: list[FindingShift]) -> str:
    """Return the list "Findings", with those that begin or grow first."""
    in_order = sorted(shifts, key=lambda shift: not shift.is_worse)
    lines = [format_shift(terminal, shift) for shift in in_order]
    return "\n".join(["Findings", *lines]) if lines else ""


def format_shift(terminal: Terminal, shift: FindingShift) -> str:
    text = f"{shift.finding.severity}  {shift.finding.check}  {shift.finding.message}"
    if shift.before and shift.after and shift.before != shift.after:
        text += f" (from {shift.before:,} rows to {shift.after:,})"
    return terminal.paragraph(text, f"  {shift.verb}".ljust(11))


def _format_resources(terminal: Terminal, text: DifferenceText) -> str:
    if not (text.resources and text.difference.resources):
        return ""
    shown = text.resources if text.difference.resources.lists_all else text.resources[:_ITEMS_SHOWN]
    blocks = [RESOURCES, *(text.format_resource(terminal, resource) for resource in shown)]
    return "\n".join(blocks) + _note_of_cut(len(text.resources) - len(shown), "--resources")


def _format_file_diffs(terminal: Terminal, text: DifferenceText) -> str:
    """Return how the text of concat files changes, if --diff asked for that."""
    if text.difference.diffs == [] and not text.resources:
        is_preview = text.difference.resources is not None
        return "--diff has no text to show." if is_preview else "No concat file would change."
    diffs = text.difference.diffs or []
    blocks = [text.format_file_diff(terminal, diff) for diff in diffs[:_ITEMS_SHOWN]]
    return join_blocks(*blocks) + _note_of_cut(len(diffs) - len(blocks))


def format_difference_remarks(terminal: Terminal, text: DifferenceText) -> str:
    """Return the lists of temporary failures, of what was not checked, and of notices."""
    return join_blocks(
        _format_lists(terminal, text, PAUSES, NOT_CHECKED),
        terminal.bullets(BLIND_SPOTS, text.difference.blind_spots),
        terminal.bullets("Notices", text.difference.caveats),
    )
