"""What `simulate`, `diff` and `preview` share: how a difference between two fleets is shown."""

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING

import click

from pdbaudit.cli import options
from pdbaudit.cli.options import Output, remark
from pdbaudit.common.errors import UsageError
from pdbaudit.output.terminal import Terminal

if TYPE_CHECKING:
    from pdbaudit.changes.fleets import FleetDifference


@dataclass(frozen=True)
class Showing:
    output: Output
    fail_on: str
    diff: bool
    show_values: bool

    def __post_init__(self) -> None:
        if self.diff and self.output.format in ("csv", "sarif"):
            name = self.output.format.upper()
            raise UsageError(f"{name} has no place for --diff. Use --format table or json.")

    def show_and_exit(self, difference: "FleetDifference") -> None:
        from pdbaudit.fleet.not_checked import exit_code
        from pdbaudit.output import differences, markdown, sarif

        with self.output.open() as stream:
            if self.output.format == "markdown":
                markdown.write_difference(stream, difference, self.show_values)
            elif self.output.format == "sarif":
                sarif.write_difference(stream, difference, self.show_values)
            else:
                differences.write_difference(
                    stream, difference, self.output.format, self.show_values
                )
        if self.output.hides_remarks:
            caveats = differences.format_difference_remarks(Terminal(sys.stderr), difference)
            remark(caveats, differences.summarize_difference(difference))
        code = exit_code(difference.fails(self.fail_on), difference.not_checked)
        click.get_current_context().exit(code)


showing_options = options.option_group(
    "showing",
    Showing,
    click.option("--diff", is_flag=True, help="Show how concat files change, with their text."),
    options.show_values_option,
    options.output_options("markdown", "sarif"),
    options.fail_on_change_option,
)
