"""The commands that show part of the fleet: `exports`, `flows`, `blame`, `graph`, `collectors`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pdbaudit.cli import options
from pdbaudit.cli.inputs import Inputs, compiling_input_options, input_options, report_uncompiled
from pdbaudit.cli.options import Output, exit_with, remark, warn
from pdbaudit.common.errors import UsageError
from pdbaudit.common.masking import mask, show_secrets
from pdbaudit.common.wording import count, some
from pdbaudit.fleet.not_checked import (
    NotChecked,
    exit_code,
    find_incomplete_source,
    require_complete,
)
from pdbaudit.fleet.selection import Needs, Selection
from pdbaudit.output.terminal import Terminal

if TYPE_CHECKING:
    from pdbaudit.checks.policy import Policy

# The ways in which a collector's query can be too broad.
BREADTHS = ("empty", "target-only", "automatic-tag")


def _via_option(default: str) -> options.Decorator:
    text = "Collectors, the queries in --manifests, or both."
    ways = "collector", "query", "all"
    return options.choice("--via", choices=ways, default=default, text=text)


def _has_query_calls(inputs: Inputs) -> bool:
    """Return whether the code sends any query to PuppetDB."""
    manifests = inputs.manifests
    return bool(manifests and (manifests.query_calls or manifests.unseen_queries))


def _warn_of(not_checked: list[NotChecked]) -> None:
    warn(*(f"Not checked: {item.reason}." for item in not_checked))


@click.command()
@options.selection_options
@options.output_options()
@options.show_values_option
@input_options
def exports(selection: Selection, output: Output, show_values: bool, inputs: Inputs) -> None:
    """List what is exported, and how many nodes take it.

    \b
    Examples:
      pdbaudit exports --demo
      pdbaudit exports --type sshkey --environment staging
      pdbaudit exports --tag daemon.conf --show-values --format json
    """
    from pdbaudit.fleet.fleet import SelectedFleet
    from pdbaudit.output.flows import write_exports

    # A puppetdb_query may test resources that the selection leaves out.
    needs = Needs(Selection() if _has_query_calls(inputs) else selection)
    with inputs.listing(needs) as fleet:
        listed = SelectedFleet(fleet, selection).listed_exports()
        with output.open() as stream:
            write_exports(stream, fleet, listed, output.format, show_values)
        warn(*(notice.text for notice in fleet.notices))


@click.command()
@options.selection_options
@_via_option("collector")
@options.output_options()
@options.show_values_option
@compiling_input_options
def flows(
    selection: Selection, via: str, output: Output, show_values: bool, inputs: Inputs
) -> None:
    """List who received what from whom.

    \b
    Examples:
      pdbaudit flows --demo
      pdbaudit flows --node lb.example.com --manifests /etc/puppetlabs/code
      pdbaudit flows --target /etc/daemon/config --format csv
    """
    from pdbaudit.audit.coverage import find_unseen_queries
    from pdbaudit.audit.rechecks import notices_of_inferred
    from pdbaudit.fleet.attribution import inferred_groups
    from pdbaudit.fleet.fleet import SelectedFleet
    from pdbaudit.output.flows import write_flows

    if via != "collector" and inputs.manifests is None:
        raise UsageError(f"--via {via} needs the code that holds the queries: --manifests DIR.")
    # A puppetdb_query may test resources that the selection leaves out.
    to_read = selection if via == "collector" else Selection(receivers=selection.receivers)
    with inputs.listing(Needs(to_read, fragments=bool(selection.targets))) as fleet:
        listed = SelectedFleet(fleet, selection).flows(via)
        with output.open() as stream:
            write_flows(stream, fleet, listed, output.format, show_values)
        if via != "collector":
            warn(*(f"Left out: {query.reason}." for query in fleet.queries.unresolved()))
            _warn_of(find_unseen_queries(fleet.manifests, fleet))
        elif output.format == "table" and (_has_query_calls(inputs) or fleet.queries.runs):
            warn("What queries return is left out. --via all adds it.")
        if output.hides_remarks:
            inferred = inferred_groups(fleet.catalogs, listed)
            warn(*(notice.text for notice in notices_of_inferred(fleet, inferred)))
        if not fleet.catalogs.has_edges:
            warn("PuppetDB stores no edges, so the collecting classes are unknown.")
        warn(*(notice.text for notice in fleet.notices))


@click.command()
@click.argument("node")
@click.argument("path", metavar="FILE")
@click.option("--plain", is_flag=True, help="The exact text alone, with its passwords.")
@options.show_values_option
@options.output_options()
@input_options
def blame(
    node: str, path: str, plain: bool, show_values: bool, output: Output, inputs: Inputs
) -> None:
    """Show a file with each line's host and manifest.

    NODE is a certname or a host name, and FILE a concat's path or title, or a file that
    collected resources write, such as /etc/hosts.

    \b
    Examples:
      pdbaudit blame hostname1 /etc/daemon/config --demo
      pdbaudit blame lb.example.com /etc/hosts
      pdbaudit blame lb.example.com /etc/haproxy/haproxy.cfg --plain
    """
    from pdbaudit.output.blame import blame_file, find_node, write_blame

    if plain and output.format != "table":
        raise UsageError("Give --plain or --format, not both.")
    if plain:
        show_secrets()
    with inputs.listing(Needs(only_node=node, file_texts=True)) as fleet:
        file = blame_file(fleet, find_node(fleet, node), path)
        with output.open() as stream:
            write_blame(stream, file, "plain" if plain else output.format)
        if mask(file.text) != file.text:
            warn("Passwords and keys are masked. --show-values prints them.")
        # Only the table has room for notes of its own.
        is_table = output.format == "table" and not plain
        if file.info and not is_table:
            warn(f"Info: {file.info}.")
        if file.why_inexact and (file.is_whole or not is_table):
            warn(f"This is not the file as written: {file.why_inexact}.")
        presumed = [part.fragment for part in file.parts if part.presumed]
        if plain and presumed:
            warn(f"The node is presumed to collect its own {some(presumed)}.")


@click.command()
@click.option(
    "--by",
    default="class",
    metavar="FACT",
    help="What nodes are grouped by: role, environment, class or a fact.",
)
@_via_option("all")
@options.selection_options
@options.intent_options
@options.formats_option("dot", "mermaid", "json")
@compiling_input_options
def graph(
    by: str, via: str, selection: Selection, policy: "Policy", output: Output, inputs: Inputs
) -> None:
    """Draw who shares what with whom, with leaks marked.

    With --manifests, what queries return is drawn too, dashed.

    \b
    Examples:
      pdbaudit graph --demo --by environment --format mermaid
      pdbaudit graph --by role | dot -Tsvg > fleet.svg
    """
    from pdbaudit.audit.run import run_audit
    from pdbaudit.checks import DRAWN_CHECKS
    from pdbaudit.output.findings import format_audit_remarks
    from pdbaudit.output.graph import CLASS, build_graph, facts_for, write_graph

    if via == "query" and inputs.manifests is None:
        raise UsageError("--via query needs the code that holds the queries: --manifests DIR.")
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
    drawn = build_graph(audit, by, via)
    with output.open() as stream:
        write_graph(stream, drawn, output.format)
    remark(format_audit_remarks(Terminal(sys.stderr), audit))
    require_complete(audit.not_checked)


@click.command()
@options.repeating("--type", "types", "TYPE", "Only collectors of this type.")
@_via_option("collector")
@click.option("--live", is_flag=True, help="Ask the configured PuppetDB what each one takes.")
@click.option(
    "--fail-on",
    multiple=True,
    type=click.Choice([*BREADTHS, "broad"], case_sensitive=False),
    help="Exit with 1 if a collector is broad in this way, or in any. May repeat.",
)
@click.option(
    "--policy",
    "policy_file",
    type=options.PATH,
    metavar="FILE",
    help="A policy, whose [[allow]] rules --fail-on heeds.",
)
@options.output_options()
@options.show_values_option
@compiling_input_options
def collectors(
    types: tuple[str, ...],
    via: str,
    live: bool,
    fail_on: tuple[str, ...],
    policy_file: Path | None,
    output: Output,
    show_values: bool,
    inputs: Inputs,
) -> None:
    """List the exported collectors, and what each one takes.

    With --manifests alone, no server is contacted.

    \b
    Examples:
      pdbaudit collectors --demo
      pdbaudit collectors --manifests . --via query
      pdbaudit collectors --manifests . --fail-on empty
      pdbaudit collectors --manifests /etc/puppetlabs/code --live --format json
    """
    from pdbaudit.audit.acceptance import find_unaccepted_collectors
    from pdbaudit.audit.coverage import (
        find_missing_code,
        find_uninstalled_modules,
        find_unseen_queries,
    )
    from pdbaudit.audit.policy_file import load_policy
    from pdbaudit.output.collectors import list_collectors, write_collectors

    if live and (inputs.demo or inputs.file):
        raise UsageError("Choose one source: --demo, --from FILE, or --live.")
    manifests = inputs.manifests
    if manifests is None:
        raise UsageError("PuppetDB never sees a collector. Name the code with --manifests DIR.")
    if policy_file and not fail_on:
        raise UsageError("--policy says what --fail-on accepts. Add --fail-on, or leave it out.")
    policy = load_policy(policy_file) if policy_file else None

    notices = [f"Cannot read {warning}" for warning in manifests.warnings]
    fleet = None
    try:
        if live or inputs.sources_named or inputs.compile:
            # An [[allow]] rule may name the target of fragments.
            needs = Needs(Selection(types=types), fragments=bool(policy and policy.allow))
            fleet = inputs.fleet(needs)
            notices = [notice.text for notice in fleet.notices]
        entries = list_collectors(manifests, fleet, types, via)
        with output.open() as stream:
            write_collectors(stream, entries, output.format, fleet, show_values)
    finally:
        warn(*notices)  # An unreadable manifest may be the cause of an error above.
        _warn_of(find_uninstalled_modules(manifests))
        if via == "collector" and _has_query_calls(inputs) and output.format == "table":
            warn("The code sends queries too. --via all lists them.")
        _warn_of([] if via == "collector" else find_unseen_queries(manifests, fleet))

    failing = BREADTHS if "broad" in fail_on else fail_on
    broad = {e.collector: e.breadth for e in entries if e.collector and e.breadth in failing}
    failures = len(broad)
    not_accepted = []
    if policy:
        ids, expired = find_unaccepted_collectors(broad, policy, manifests, fleet)
        warn(*(notice.text for notice in expired))
        failures = len(ids)
        if failures < len(broad):
            warn(f"The policy accepts {count(len(broad) - failures, 'collector')}.")
        for collector, id_ in ids.items():
            not_accepted.append(f'Not accepted: {collector.at}, id = "{id_}".')
    if failures:
        warn(f"--fail-on {', '.join(fail_on)} matches {count(failures, 'collector')}.")
        warn(*not_accepted)

    not_checked = report_uncompiled(fleet) + find_incomplete_source(fleet.catalogs) if fleet else []
    if fail_on:
        not_checked += find_missing_code(manifests)
    exit_with(exit_code(failures > 0, not_checked))
