"""A difference between two fleets, for a terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TextIO

from pdbaudit.changes.findings import FindingShift
from pdbaudit.changes.fleets import FleetDifference, Stop
from pdbaudit.changes.flows import CHANGES, GAINS, LOSES, MAY_GAIN, MAY_LOSE, Move
from pdbaudit.changes.losses import Loss
from pdbaudit.common.escaping import printable
from pdbaudit.common.grouping import grouped
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.flows import Flows
from pdbaudit.output.difference_rows import alterations, moves_by_node, totals
from pdbaudit.output.excerpts import short_names
from pdbaudit.output.terminal import Terminal, blocks

MOST_NODES = 12
MOST_ITEMS = 3
_WORDS = {
    GAINS: "gained",
    LOSES: "lost",
    CHANGES: "changed",
    MAY_GAIN: "perhaps gained",
    MAY_LOSE: "perhaps lost",
}
Names = dict[str, str]  # the short name of each certname


def write_table(stream: TextIO, difference: FleetDifference, show_values: bool) -> None:
    terminal, names = Terminal(stream), names_in(difference)
    left = left_with_nothing(difference.left_with_nothing, names)
    text = blocks(
        terminal.paragraph(difference.description),
        _listed(terminal, "Compiles that fail", failures(difference.stops, names)),
        _listed(terminal, "Left with nothing", left),
        _types(terminal, difference, names),
        _nodes(terminal, difference, names),
        _listed(terminal, "Changed parameters", changed_parameters(difference, show_values)),
        _listed(terminal, "New senders", new_senders(difference, names)),
        _findings(terminal, difference.shifts),
        *_diffs(terminal, difference, names),
        caveats(terminal, difference),
        terminal.paragraph(summary(difference)),
    )
    stream.write(text + "\n")


def names_in(difference: FleetDifference) -> Names:
    nodes: dict[str, Node] = {}
    for fleet in (difference.before, difference.after):
        nodes |= {node.name: node for node in fleet.nodes}
    return {node.name: name for node, name in short_names(list(nodes.values())).items()}


def _listed(terminal: Terminal, heading: str, items: Sequence[str]) -> str:
    text = terminal.bullets(heading, items[:MOST_NODES])
    if len(items) > MOST_NODES:
        text += f"\n  ... and {len(items) - MOST_NODES:,} more; --format json lists them."
    return text


def failures(stops: Sequence[Stop], names: Names) -> list[str]:
    causes = []
    for (certain, reason), alike in grouped(stops, lambda s: (s.certain, s.reason)).items():
        nodes = some([names[stop.node.name] for stop in alike])
        causes.append(f"{nodes} {'would' if certain else 'may'} stop: {reason.rstrip('.')}.")
    return causes


def left_with_nothing(losses: Sequence[Loss], names: Names) -> list[str]:
    lines = []
    for loss in losses:
        lines.append(f"{some([names[certname] for certname in loss.nodes])}: {loss.reason}.")
    return lines


def nodes_left_with_nothing(difference: FleetDifference) -> str:
    """Return how many nodes are left with nothing, as a clause, or nothing if none is."""
    nodes = set().union(*(loss.nodes for loss in difference.left_with_nothing))
    if not nodes:
        return ""
    clause = f"{count(len(nodes), 'node')} left with nothing"
    if all(loss.is_passing for loss in difference.left_with_nothing):
        return f"{clause} until the exporters have run"
    return clause


def moved(flows: int, own: int, word: str, noun: str = "flow") -> list[str]:
    """Return a clause such as "2 flows and 1 own export lost", or none if both numbers are 0."""
    counted = []
    if flows:
        counted.append(count(flows, noun))
    if own:
        counted.append(count(own, "own export"))
    return [f"{' and '.join(counted)} {word}"] if counted else []


def losses(difference: FleetDifference) -> list[str]:
    """Return clauses that count the wanted flows that are lost, and the leaks that end."""
    found, wanted = totals(difference), difference.wanted_lost
    own = len(wanted.within_a_node())
    clauses = moved(len(wanted) - own, own, "lost")
    return clauses + moved(found["leaks_ended"], 0, "ended", "leaked flow")


def node_lines(moves: list[Move]) -> Iterator[tuple[str, int, str]]:
    """For one node: what happens, to how many, and some of their titles."""
    for kind, alike in grouped(moves, lambda move: move[0]).items():
        rows = Flows.joined(each for _, each in alike)
        others = rows.between_nodes()
        parts = {
            " its own": rows.within_a_node(),
            "": others.unless(collected_at=lambda site: site.via == "query"),
            " by query": others.where(collected_at=lambda site: site.via == "query"),
        }
        for suffix, part in parts.items():
            if part:
                titles = some(list(part.origin), MOST_ITEMS, shown=lambda each: each.title)
                yield kind + suffix, len(part), titles


def _types(terminal: Terminal, difference: FleetDifference, names: Names) -> str:
    """Where types are mixed, the rarest first: among lost host keys, one pool member matters."""
    lines = []
    for kind, moves in grouped(difference.moves, lambda move: move[0]).items():
        flows = Flows.joined(rows for _, rows in moves)
        for type_, at in flows.origin.mapped(lambda origin: origin.type).groups.items():
            receivers = [names[node.name] for node in flows[at].receivers]
            lines.append((len(flows[at]), type_, _WORDS[kind], some(sorted(receivers), 6)))
    if len({type_ for _, type_, _, _ in lines}) < 2:
        return ""
    body = [(type_, f"{number:,} {word}", nodes) for number, type_, word, nodes in sorted(lines)]
    return terminal.table(["type", "change", "on"], body)


def _nodes(terminal: Terminal, difference: FleetDifference, names: Names) -> str:
    by_node, body = moves_by_node(difference), []
    for certname, moves in islice(by_node, MOST_NODES):
        for number, line in enumerate(node_lines(moves)):
            body.append(["" if number else names[certname], *line])
    text = terminal.table(["node", "change", "count", "titles"], body) if body else ""
    if more := sum(1 for _ in by_node):
        text += f"\n  ... and {count(more, 'more node')}; --format csv lists them."
    return text


def changed_parameters(difference: FleetDifference, show_values: bool) -> list[str]:
    titles: dict[tuple[str, str], dict[str, None]] = {}
    for kind, rows in difference.moves:
        for copy in rows.copy.distinct if kind == CHANGES else ():
            titles.setdefault((copy.type, alterations(copy, show_values)), {})[copy.title] = None
    return [f"{type_}[{some(sorted(each))}]: {what}" for (type_, what), each in titles.items()]


def new_senders(difference: FleetDifference, names: Names) -> list[str]:
    return [sender.sentence(names.__getitem__) for sender in difference.new_senders]


def _findings(terminal: Terminal, shifts: list[FindingShift]) -> str:
    lines = []
    for shift in sorted(shifts, key=lambda each: not each.is_worse):
        finding = shift.finding
        text = f"{finding.severity}  {finding.check}  {finding.message}"
        if shift.before and shift.after and shift.before != shift.after:
            text += f" (from {shift.before:,} rows to {shift.after:,})"
        lines.append(terminal.paragraph(text, f"  {shift.verb}".ljust(11)))
    return "\n".join(["Findings", *lines]) if lines else ""


def _diffs(terminal: Terminal, difference: FleetDifference, names: Names) -> Iterator[str]:
    if difference.diffs == []:
        yield "No concat file would change."
    diffs = difference.diffs or []
    for path, nodes, text in diffs[:MOST_NODES]:
        where = some([names[node.name] for node in nodes])
        heading = terminal.paint(printable(f"{path} on {where}"), "bold")
        yield heading + "\n" + printable(text, keep="\n\t").removesuffix("\n")
    if (more := len(diffs) - MOST_NODES) > 0:
        yield f"... and {count(more, 'more diff')}; --format json has them all."


def not_checked(difference: FleetDifference, names: Names) -> list[str]:
    lines = []
    for reason, certnames in grouped(difference.unchecked, difference.unchecked.get).items():
        lines.append(f"{some([names[each] for each in certnames])}: {reason}.")
    return lines


def caveats(terminal: Terminal, difference: FleetDifference) -> str:
    names = names_in(difference)
    passing = failures(difference.pauses, names)
    return blocks(
        _listed(terminal, "Compiles that fail only until the exporters have run", passing),
        _listed(terminal, "Not checked", not_checked(difference, names)),
        terminal.bullets("Notices", difference.caveats),
    )


def summary(difference: FleetDifference) -> str:
    found, parts = totals(difference), []
    for kind, word in _WORDS.items():
        name = kind.replace(" ", "_")
        if kind == LOSES:
            parts += losses(difference)
        else:
            parts += moved(found.get(name, 0), found.get(f"{name}_own", 0), word)
    moves = ", ".join(parts) or "nothing gained or lost"
    text = f"Changed on {count(found['nodes'], 'node')}: {moves}."
    if not found["nodes"] and difference.is_observed:
        text = "No flow changes."
    if found["stops"]:
        text += f" {count(found['stops'], 'node')} would not compile."
    if clause := nodes_left_with_nothing(difference):
        text += f" {clause}."
    verbs = Counter(shift.verb for shift in difference.shifts)
    shifts = [f"{count(n, 'finding')} {verb if n == 1 else verb[:-1]}" for verb, n in verbs.items()]
    text += f" {', '.join(shifts) or 'No finding ends or begins'}."
    if difference.unchecked:
        text += f" Not checked: {count(len(difference.unchecked), 'node')}."
    return f"{text} This is partial." if difference.is_partial else text
