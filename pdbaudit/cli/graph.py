"""`pdbaudit graph`."""

import sys

import click

from pdbaudit.checks.policy import Policy
from pdbaudit.cli import options
from pdbaudit.cli.inputs import Inputs, input_options
from pdbaudit.cli.options import Output, remark
from pdbaudit.fleet.selection import Selection
from pdbaudit.output.terminal import Terminal


@click.command()
@click.option(
    "--by",
    default="class",
    show_default=True,
    metavar="FACT",
    help="What nodes are grouped by: role, environment, class or a fact.",
)
@options.selection_options
@options.intent_options
@options.formats_option("dot", "mermaid", "json")
@input_options
def graph(by: str, selection: Selection, policy: Policy, output: Output, inputs: Inputs) -> None:
    """Draw who shares what with whom, with leaks marked.

    With --manifests, what puppetdb_query reads is drawn too, dashed.

    \b
    Examples:
      pdbaudit graph --demo --by environment --format mermaid
      pdbaudit graph --by role | dot -Tsvg > fleet.svg
    """
    from pdbaudit.audit.run import run_audit
    from pdbaudit.checks import DRAWN_CHECKS
    from pdbaudit.fleet.not_checked import require_complete
    from pdbaudit.output.findings import format_audit_remarks
    from pdbaudit.output.graph import CLASS, build_graph, facts_for, write_graph

    by = by.strip() or CLASS
    facts, optional_facts = facts_for(by)
    with inputs.source() as source:
        audit = run_audit(
            source,
            DRAWN_CHECKS,
            selection,
            policy,
            inputs.manifests,
            facts=facts,
            optional_facts=optional_facts,
        )
    drawn = build_graph(audit, by)
    with output.open() as stream:
        write_graph(stream, drawn, output.format)
    remark(format_audit_remarks(Terminal(sys.stderr), audit))
    require_complete(audit.not_checked)
