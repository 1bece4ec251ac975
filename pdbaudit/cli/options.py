"""Options that several commands share, and how commands warn and exit.

Related options form a group, which reaches the command as one argument. For example, --tag, --node
and the like arrive as one `selection`.
"""

import inspect
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

import click

from pdbaudit.common.arguments import parse_duration
from pdbaudit.common.errors import UsageError
from pdbaudit.common.escaping import for_message
from pdbaudit.common.files import note_read, refuse_to_replace_an_input
from pdbaudit.common.masking import show_secrets
from pdbaudit.common.wording import did_you_mean
from pdbaudit.fleet.selection import Selection
from pdbaudit.output.destination import destination

if TYPE_CHECKING:
    from pdbaudit.checks.policy import Policy

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]


def option_group(name: str, build: Callable[..., Any], *options: Decorator) -> Decorator:
    """Return a decorator that adds the options to a command.

    `build` is called with those of the command's arguments that it has parameters for. In their
    place the command gets one argument, `name`, which is what `build` returned.
    """
    parameters = inspect.signature(build).parameters

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_group(**arguments: Any) -> Any:
            values = {key: arguments.pop(key) for key in parameters if key in arguments}
            arguments[name] = build(**values)
            return command(**arguments)

        decorated: Command = with_group
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def repeating(flag: str, name: str, metavar: str, text: str, kind: Any = str) -> Decorator:
    """Return an option that may be given several times."""
    text += " May repeat."
    return click.option(flag, name, type=kind, multiple=True, metavar=metavar, help=text)


def choice(*names: str, choices: Sequence[str], default: str, text: str) -> Decorator:
    """Return an option that takes one of the choices, in any case."""
    kind = click.Choice(choices, case_sensitive=False)
    return click.option(*names, type=kind, default=default, help=text)


class _NonEmptyPath(click.Path):
    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        # An unset shell variable must not stand for the current folder.
        if value == "":
            self.fail("the path is empty.", param, ctx)
        return super().convert(value, param, ctx)


# click does not check that these exist. The code that opens them gives a better error.
PATH = _NonEmptyPath(readable=False, path_type=Path)
STANDARD_OUTPUT = Path("-")

selection_options = option_group(
    "selection",
    Selection,
    repeating("--tag", "tags", "TAG", "Only exports with this tag, explicit or automatic."),
    repeating("--type", "types", "TYPE", "Only exports of this type."),
    repeating("--target", "targets", "FILE", "Only fragments for this concat, by title or path."),
    repeating("--node", "nodes", "NAME", "Only flows from or to this node."),
    repeating("--exporter", "exporters", "NAME", "Only what this node sends."),
    repeating("--receiver", "receivers", "NAME", "Only what this node receives."),
    repeating("--environment", "environments", "NAME", "Only flows from or to this environment."),
)


def _parse_stale_after(text: str) -> timedelta:
    try:
        return parse_duration(text)
    except UsageError as error:
        raise click.BadParameter(str(error)) from None


def _build_policy(
    policy_file: Path | None,
    boundary: tuple[str, ...],
    local: tuple[str, ...],
    stale_after: timedelta | None = None,
) -> "Policy":
    """Return the policy of --policy, or an empty one, with the other flags added to it."""
    from pdbaudit.audit.policy_file import load_policy
    from pdbaudit.checks.policy import Policy

    policy = load_policy(policy_file) if policy_file else Policy()
    return replace(
        policy,
        boundaries=policy.boundaries + tuple(fact.strip() for fact in boundary),
        local=policy.local + local,
        stale_after=policy.stale_after if stale_after is None else stale_after,
    )


_INTENT_OPTIONS = (
    repeating(
        "--boundary", "boundary", "FACT", "A fact that no flow may cross, such as location.dc."
    ),
    repeating(
        "--local", "local", "CLASS", "A class or define whose exports describe only their host."
    ),
    click.option("--policy", "policy_file", type=PATH, metavar="FILE", help="A policy, in TOML."),
)
_STALE_AFTER = click.option(
    "--stale-after",
    type=_parse_stale_after,
    metavar="TIME",
    help="How far behind the newest a catalog may be, as 3d or 12h.  [default: 3d]",
)
intent_options = option_group("policy", _build_policy, *_INTENT_OPTIONS)
audit_policy_options = option_group("policy", _build_policy, *_INTENT_OPTIONS, _STALE_AFTER)


def complete_check(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    """Return the names of checks for the shell to complete."""
    from pdbaudit.checks import CHECKS

    return [check for check in CHECKS if check.startswith(start)]


def known_check(name: str, among: Sequence[str]) -> str:
    """Return a check's name in its proper spelling. Raise UsageError if there is no such check."""
    from pdbaudit.checks import CHECKS

    check = name.strip().lower().replace("_", "-")
    if check in CHECKS and check not in among:
        raise UsageError(f"'{check}' is not a leak check. `pdbaudit audit` runs it.")
    if check not in among:
        hint = did_you_mean(check, among) or " `pdbaudit explain` lists them."
        raise UsageError(f"There is no check called '{name}'.{hint}")
    return check


@dataclass(frozen=True)
class ChosenChecks:
    """The checks that --check and --skip leave to run."""

    names: tuple[str, ...]
    named: bool  # they were asked for with --check, and are not merely what --skip left


def check_options(leaks_only: bool = False) -> Decorator:
    """Add --check and --skip, which reach the command as `checks`."""

    def parse(values: tuple[str, ...], among: Sequence[str]) -> set[str]:
        names = ",".join(values).split(",") if values else []
        return {known_check(name, among) for name in names}

    def choose(check: tuple[str, ...], skip: tuple[str, ...]) -> ChosenChecks:
        from pdbaudit.checks import CHECKS, LEAK_CHECKS

        available = LEAK_CHECKS if leaks_only else CHECKS
        wanted = (parse(check, available) or set(available)) - parse(skip, available)
        if not wanted:
            raise UsageError("--check and --skip leave no check to run.")
        return ChosenChecks(tuple(sorted(wanted, key=available.index)), named=bool(check))

    common: dict[str, Any] = {"multiple": True, "metavar": "NAME", "shell_complete": complete_check}
    return option_group(
        "checks",
        choose,
        click.option("--check", **common, help="Report only this check. May repeat."),
        click.option("--skip", **common, help="Leave out this check. May repeat."),
    )


@dataclass(frozen=True)
class Output:
    """The format and the destination of a command's results."""

    format: str
    path: Path | None  # None: standard output

    def open(self) -> AbstractContextManager[TextIO]:
        return destination(self.path)

    @property
    def hides_remarks(self) -> bool:
        """Return whether notices and the summary must go to standard error to be seen."""
        return self.format != "table" or self.path is not None


def chosen_output(output_format: str, output: Path | None) -> Output:
    """Return the Output. Raise UsageError if it would overwrite one of the command's inputs."""
    note_named_inputs(output="output")
    if output is None or output == STANDARD_OUTPUT:
        return Output(output_format, None)
    refuse_to_replace_an_input(output)
    return Output(output_format, output)


def note_named_inputs(output: str) -> None:
    """Record every path on the command line as an input, so that no output can overwrite it.

    `output` is the name of the one parameter that is not an input.
    """
    ctx = click.get_current_context()
    for parameter in ctx.command.params:
        value = ctx.params.get(parameter.name or "")
        # `text` is the argument of `pdbaudit query`, which may be the path of a .pql file.
        takes_a_path = isinstance(parameter.type, click.Path) or parameter.name == "text"
        if takes_a_path and parameter.name != output and isinstance(value, str | Path):
            note_read(value)


def output_options(*extra_formats: str) -> Decorator:
    """Add --output, and a --format that takes table, csv, json and the extra formats."""
    return formats_option("table", "csv", "json", *extra_formats)


def formats_option(default: str, *others: str) -> Decorator:
    """Add --output and --format, which reach the command as `output`."""
    formats, text = [default, *others], "How to write the results."
    format_option = choice("--format", "output_format", choices=formats, default=default, text=text)
    return option_group("output", chosen_output, format_option, file_option)


file_option = click.option(
    "-o", "--output", type=PATH, metavar="FILE", help="Write to this file, whole or not at all."
)


def _show_values(ctx: click.Context, param: click.Parameter, is_given: bool) -> bool:
    if is_given:
        show_secrets()
    return is_given


show_values_option = click.option(
    "--show-values",
    is_flag=True,
    callback=_show_values,
    help="Show parameter values and fragment text, and do not mask passwords and keys.",
)
_FAIL_ON = "The least severity that makes the exit code 1."
fail_on_option = choice(
    "--fail-on", choices=["error", "warning", "never"], default="warning", text=_FAIL_ON
)
fail_on_change_option = choice(
    "--fail-on",
    choices=["error", "warning", "loss", "never"],
    default="warning",
    text=f"{_FAIL_ON} loss: also a lost flow that was no leak.",
)


def warn(*messages: str) -> None:
    """Print each message on standard error, after "pdbaudit: ", with secrets masked."""
    for message in messages:
        click.echo(f"pdbaudit: {for_message(message)}", err=True)


def remark(*texts: str) -> None:
    """Print text that is already formatted, such as a summary, on standard error."""
    for text in texts:
        if text:
            click.echo(text, err=True)


def exit_with(code: int) -> NoReturn:
    click.get_current_context().exit(code)
