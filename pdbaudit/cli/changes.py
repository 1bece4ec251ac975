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
        from pdbaudit.audit.blindness import exit_code
        from pdbaudit.output import comments, difference_data, difference_table, sarif

        writers = {
            "table": difference_table.write_table,
            "csv": difference_data.write_csv,
            "json": difference_data.write_json,
            "markdown": comments.write_difference,
            "sarif": sarif.write_difference,
        }
        with self.output.open() as stream:
            writers[self.output.format](stream, difference, self.show_values)
        if self.output.hides_remarks:
            caveats = difference_table.caveats(Terminal(sys.stderr), difference)
            remark(caveats, difference_table.summary(difference))
        code = exit_code(difference.fails(self.fail_on), difference.blind_spots)
        click.get_current_context().exit(code)


showing_options = options.option_group(
    "showing",
    Showing,
    click.option("--diff", is_flag=True, help="Show how concat files change, with their text."),
    options.show_values_option,
    options.output_options("markdown", "sarif"),
    options.fail_on_change_option,
)
