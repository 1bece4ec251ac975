"""`pdbaudit exports`, `flows` and `collectors`: each lists a part of the fleet."""

from pathlib import Path

import click

from pdbaudit.checks.policy import Policy
from pdbaudit.cli import options
from pdbaudit.cli.inputs import Inputs, input_options
from pdbaudit.cli.options import Output, warn
from pdbaudit.common.errors import UsageError
from pdbaudit.common.wording import count
from pdbaudit.fleet.needs import Needs
from pdbaudit.fleet.selection import Selection

BREADTHS = ("empty", "target-only", "automatic-tag")
via_option = click.option(
    "--via",
    type=click.Choice(["collector", "query", "all"], case_sensitive=False),
    default="collector",
    show_default=True,
    help="Collectors, the puppetdb_query calls in --manifests, or both.",
)


def _has_readers(inputs: Inputs) -> bool:
    return bool(inputs.manifests and inputs.manifests.readers)


def _needs(selection: Selection, with_reads: bool, fragments: bool) -> Needs:
    """A query may test resources that the selection leaves out."""
    return Needs(Selection() if with_reads else selection, fragments=fragments)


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
    from pdbaudit.fleet.selected import SelectedFleet
    from pdbaudit.output.exports import write_exports

    with inputs.listing(
        _needs(selection, with_reads=_has_readers(inputs), fragments=True)
    ) as fleet:
        listed = SelectedFleet(fleet, selection).listed_exports()
        with output.open() as stream:
            write_exports(stream, fleet, listed, output.format, show_values)
        warn(*(notice.text for notice in fleet.notices))


@click.command()
@options.selection_options
@via_option
@options.output_options()
@options.show_values_option
@input_options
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
    from pdbaudit.audit.rechecks import notices_of_inferred
    from pdbaudit.fleet.inference import inferred_groups
    from pdbaudit.fleet.selected import SelectedFleet
    from pdbaudit.output.flows import write_flows

    if via != "collector" and inputs.manifests is None:
        raise UsageError(f"--via {via} needs the code that holds the queries: --manifests DIR.")
    needs = _needs(selection, with_reads=via != "collector", fragments=bool(selection.targets))
    with inputs.listing(needs) as fleet:
        listed = SelectedFleet(fleet, selection).flows(via)
        with output.open() as stream:
            write_flows(stream, fleet, listed, output.format, show_values)
        if via != "collector":
            warn(*(f"Left out: {gap.reason}." for gap in fleet.queries.unresolved()))
        elif output.format == "table" and _has_readers(inputs):
            warn("What puppetdb_query reads is left out. --via all adds it.")
        if output.hides_remarks:
            inferred = inferred_groups(fleet.catalogs, listed)
            warn(*(notice.text for notice in notices_of_inferred(fleet, inferred)))
        if not fleet.catalogs.has_edges:
            warn("PuppetDB stores no edges, so the collecting classes are unknown.")
        warn(*(notice.text for notice in fleet.notices))


@click.command()
@options.repeating("--type", "types", "TYPE", "Only collectors of this type.")
@via_option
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
@input_options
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
        find_incomplete_source,
        find_missing_code,
    )
    from pdbaudit.audit.policy_file import load_policy
    from pdbaudit.fleet.not_checked import exit_code
    from pdbaudit.output.collectors import describe_collector, select_collectors, write_collectors

    if live and (inputs.demo or inputs.file):
        raise UsageError("Choose one source: --demo, --from FILE, or --live.")
    if (manifests := inputs.manifests) is None:
        raise UsageError("PuppetDB never sees a collector. Name the code with --manifests DIR.")
    if policy_file and not fail_on:
        raise UsageError("--policy says what --fail-on accepts. Add --fail-on, or leave it out.")
    policy = load_policy(policy_file) if policy_file else Policy()
    notices = [f"Cannot read {warning}" for warning in manifests.warnings]
    fleet = None
    try:
        selected = select_collectors(manifests, types, via)
        if live or inputs.sources_named:
            fleet = inputs.fleet(Needs(Selection(types=types), fragments=bool(policy.allow)))
            notices = [notice.text for notice in fleet.notices]
        entries = [describe_collector(manifests, collector, fleet) for collector in selected]
        with output.open() as stream:
            write_collectors(stream, entries, output.format, fleet is not None, show_values)
    finally:
        warn(*notices)
    failing = BREADTHS if "broad" in fail_on else fail_on
    broad = {entry.collector: entry.breadth for entry in entries if entry.breadth in failing}
    found, expired = (
        find_unaccepted_collectors(broad, policy, manifests, fleet) if policy_file else (broad, [])
    )
    warn(*(notice.text for notice in expired))
    if accepted := len(broad) - len(found):
        warn(f"The policy accepts {count(accepted, 'collector')}.")
    if found:
        warn(f"--fail-on {', '.join(fail_on)} matches {count(len(found), 'collector')}.")
    if policy_file:
        warn(*(f'Not accepted: {each.at}, id = "{id_}".' for each, id_ in found.items()))
    not_checked = find_incomplete_source(fleet.catalogs) if fleet else []
    if fail_on:
        not_checked += find_missing_code(manifests)
    click.get_current_context().exit(exit_code(bool(found), not_checked))
