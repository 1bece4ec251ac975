"""A node's compile fails because of what PuppetDB answers it.

Severity: error. Needs `--compile`.

## Evidence

Puppet fails to compile the node, and one of these holds:

- A query returned nothing, and the compile gets further if it is given a row.
- A collector took nothing, and the error names a resource of its type.
- The compile gets further without what its collectors take from other nodes.

The node keeps its last good catalog, so PuppetDB shows nothing of this. Any
other failure may be due to this machine, and the node is listed as not checked.

## Before

    $heads = puppetdb_query($query)
    $controller = $heads[0]['certname']

## After

    $heads = puppetdb_query($query)
    $controller = $heads.dig(0, 'certname').lest || { 'localhost' }

Or give some node what the query asks for.

## What it cannot see

Nodes that have no stored catalog or no facts.
"""

from collections import defaultdict

from pdbaudit.checks.contract import Check, CheckInputs, Consequences, Results
from pdbaudit.checks.findings import End, Occurrence
from pdbaudit.fleet.catalogs import Node
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import CollectedAt, Flow, Flows
from pdbaudit.puppet.matching import parse_search
from pdbaudit.puppet.pql import quote_query


def find(inputs: CheckInputs) -> Results:
    fleet = inputs.fleet
    by_cause: dict[object, list[Node]] = defaultdict(list)
    for node, recording in fleet.collectors.recordings.items():
        if recording.error:
            by_cause[recording.empty.place if recording.empty else recording.error].append(node)
    for nodes in by_cause.values():
        yield _describe(fleet, nodes)


def _place(fleet: Fleet, node: Node) -> CollectedAt:
    """Return the collector or query whose empty answer makes a node fail, if one does."""
    question = fleet.collectors.recordings[node].empty
    return fleet.collectors.place_of(question, node.environment) if question else CollectedAt()


def _describe(fleet: Fleet, nodes: list[Node]) -> Occurrence:
    recording, at = fleet.collectors.recordings[nodes[0]], _place(fleet, nodes[0])
    evidence = [f"Puppet says: {recording.error}"]
    message = "A compile fails on what the node collects"
    fix = "Mend the export that Puppet's error names, or narrow the collector that takes it."
    wrappers = []
    if question := recording.empty:
        message = f"A {question.via} in {at.code_name} gets nothing, and the compile then fails"
        fix = f"Give some node what {at.location} asks for, or let the code do without it."
        wrappers = [fleet.locate.line(*call, nodes[0].environment) for call in question.wrappers]
        if question.via == "query":
            evidence.append(f"this returns nothing: {quote_query(question.asks)}")
        else:
            type_, query = parse_search(question.asks)
            evidence.append(f"this takes nothing: {type_} <<| {query} |>>")
    return Occurrence(
        severity="error",
        message=message,
        fix=fix,
        edits=(End.COLLECTOR,),
        rows=Flows.of(Flow(receiver=node, collected_at=_place(fleet, node)) for node in nodes),
        collecting=at.code_name,
        evidence=tuple(evidence),
        related=tuple(wrappers),
        stops=frozenset(nodes),
        inferred=False,
    )


def _unexplained_rows(occurrence: Occurrence, known: Consequences) -> Flows:
    """Leave out the nodes whose failure another finding predicts, since that names the export."""
    return occurrence.rows.unless(receiver=lambda node: node in known.stopped)


CHECK = Check(
    find,
    lacks=lambda fleet, policy: "" if fleet.catalogs.recordings else "no --compile was given",
    explains=lambda occurrence: Consequences(failing=set(occurrence.stops)),
    unexplained=_unexplained_rows,
)
