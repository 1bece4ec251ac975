"""Options that several commands share. Each group reaches the command as one argument."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pdbaudit.cli.connection import connection_options
from pdbaudit.cli.paths import PATH
from pdbaudit.common.bundled import SAMPLE_DATA
from pdbaudit.common.errors import UsageError
from pdbaudit.common.escaping import printable
from pdbaudit.common.wording import did_you_mean
from pdbaudit.model.needs import Source
from pdbaudit.model.policy import Policy
from pdbaudit.model.selection import Selection
from pdbaudit.output.progress import Progress
from pdbaudit.sources.puppetdb.connection.settings import ConnectionOptions

if TYPE_CHECKING:
    from pdbaudit.puppet.manifests import Manifests

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]


def grouped(name: str, build: Callable[..., Any], *options: Decorator) -> Decorator:
    """Add the options, and pass on only what `build` makes of those that it names."""
    taken = build.__code__.co_varnames[: build.__code__.co_argcount]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_group(**given: Any) -> Any:
            built = build(**{key: given.pop(key) for key in taken if key in given})
            return command(**given, **{name: built})

        decorated: Command = with_group
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


@dataclass(frozen=True)
class Inputs:
    """Where the catalogs and the manifests come from."""

    connection: ConnectionOptions
    file: Path | None
    demo: bool
    folders: tuple[Path, ...] = ()

    @property
    def names_a_source(self) -> bool:
        return self.demo or self.file is not None or self.connection.given

    @contextmanager
    def source(self) -> Iterator[Source]:
        """The source, with progress shown on a terminal for as long as it is in use."""
        if self.demo or self.file:
            from pdbaudit.sources.files import SavedFile, demo_site

            saved = SavedFile(self.file) if self.file else demo_site()
            with Progress(sys.stderr, f"Reading {saved.label or saved.path}"):
                yield saved
        else:
            from pdbaudit.sources.puppetdb.server import Server

            with Progress(sys.stderr, "Asking PuppetDB", quiet=self.connection.debug) as progress:
                yield Server(self.connection, progress.advance)

    def manifests(self) -> "Manifests | None":
        folders = self.folders or ((SAMPLE_DATA / "site",) if self.demo else ())
        if not folders:
            return None
        from pdbaudit.puppet.manifests import read_manifests

        return read_manifests(folders)


def _inputs(
    connection: ConnectionOptions, file: Path | None, demo: bool, folders: tuple[Path, ...] = ()
) -> Inputs:
    if demo + (file is not None) + connection.given > 1:
        raise UsageError("Choose one source: --demo, --from FILE, or a server's settings.")
    return Inputs(connection, file, demo, folders)


_SOURCE_OPTIONS = (
    click.option(
        "--from",
        "file",
        type=PATH,
        metavar="FILE",
        help="Read a snapshot or a PuppetDB export archive instead of a server.",
    ),
    click.option("--demo", is_flag=True, help="Use the demo site that ships with pdbaudit."),
    connection_options,
)
_MANIFESTS = click.option(
    "--manifests",
    "folders",
    type=PATH,
    multiple=True,
    metavar="DIR",
    help="A code directory, control repository, module path or module. May repeat.",
)
source_options = grouped("inputs", _inputs, *_SOURCE_OPTIONS)
input_options = grouped("inputs", _inputs, _MANIFESTS, *_SOURCE_OPTIONS)


def _selection(
    tag: tuple[str, ...],
    type_: tuple[str, ...],
    target: tuple[str, ...],
    node: tuple[str, ...],
    environment: tuple[str, ...],
) -> Selection:
    return Selection(tag, type_, target, node, environment)


def _repeating(flag: str, metavar: str, text: str, *name: str) -> Decorator:
    return click.option(flag, *name, multiple=True, metavar=metavar, help=f"{text} May repeat.")


selection_options = grouped(
    "selection",
    _selection,
    _repeating("--tag", "TAG", "Only exports with this tag, explicit or automatic."),
    _repeating("--type", "TYPE", "Only exports of this type.", "type_"),
    _repeating("--target", "FILE", "Only fragments for this concat, by title or path."),
    _repeating("--node", "NAME", "Only flows from or to this node."),
    _repeating("--environment", "NAME", "Only flows from or to this environment."),
)


# A bare number is in the first.
_UNITS = ("days", "hours", "minutes", "seconds", "weeks")


class Duration(click.ParamType):  # type: ignore[type-arg, unused-ignore]
    name = "duration"

    def convert(self, value: Any, param: Any, ctx: Any) -> timedelta:
        found = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) *([a-z]*)", str(value).strip().lower())
        unit = found and next((each for each in _UNITS if each.startswith(found[2])), None)
        if not (found and unit):
            self.fail(f"'{value}' is not a duration such as 3d, 12h or 90m.", param, ctx)
        return timedelta(**{unit: float(found[1])})


def _policy(
    policy_file: Path | None,
    boundary: tuple[str, ...],
    local: tuple[str, ...],
    stale_after: timedelta | None = None,
) -> Policy:
    from pdbaudit.audit.policy_file import load_policy

    policy = load_policy(policy_file) if policy_file else Policy()
    return replace(
        policy,
        boundaries=policy.boundaries + tuple(fact.strip() for fact in boundary),
        local=policy.local + local,
        stale_after=policy.stale_after if stale_after is None else stale_after,
    )


_INTENT_OPTIONS = (
    _repeating("--boundary", "FACT", "A fact that no flow may cross, such as location.dc."),
    _repeating("--local", "CLASS", "A class or define whose exports describe only their host."),
    click.option("--policy", "policy_file", type=PATH, metavar="FILE", help="A policy, in TOML."),
)
_STALE_AFTER = click.option(
    "--stale-after",
    type=Duration(),
    metavar="TIME",
    help="How far behind the newest a catalog may be, as 3d or 12h.  [default: 3d]",
)
intent_options = grouped("policy", _policy, *_INTENT_OPTIONS)
audit_policy_options = grouped("policy", _policy, *_INTENT_OPTIONS, _STALE_AFTER)


def _check_names(leaks_only: bool = False) -> tuple[str, ...]:
    from pdbaudit.checks import CHECKS, LEAK_CHECKS

    return LEAK_CHECKS if leaks_only else CHECKS


def complete_check(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    return [check for check in _check_names() if check.startswith(start)]


def known_check(name: str, leaks_only: bool = False) -> str:
    check, among = name.strip().lower().replace("_", "-"), _check_names(leaks_only)
    if check in _check_names() and check not in among:
        raise UsageError(f"'{check}' is not a leak check. `pdbaudit audit` runs it.")
    if check not in among:
        hint = did_you_mean(check, among) or " `pdbaudit explain` lists them."
        raise UsageError(f"There is no check called '{name}'.{hint}")
    return check


def check_options(leaks_only: bool = False) -> Decorator:
    """--check and --skip, which reach the command as `checks`."""

    def named(given: tuple[str, ...]) -> set[str]:
        return {known_check(name, leaks_only) for name in ",".join(given).split(",") if given}

    def checks(check: tuple[str, ...], skip: tuple[str, ...]) -> tuple[str, ...]:
        among = _check_names(leaks_only)
        wanted = (named(check) or set(among)) - named(skip)
        left = tuple(filter(wanted.__contains__, among))
        if not left:
            raise UsageError("--check and --skip leave no check to run.")
        return left

    common: dict[str, Any] = {"multiple": True, "metavar": "NAME", "shell_complete": complete_check}
    return grouped(
        "checks",
        checks,
        click.option("--check", **common, help="Report only this check. May repeat."),
        click.option("--skip", **common, help="Leave out this check. May repeat."),
    )


def format_option(*extra: str) -> Decorator:
    return click.option(
        "--format",
        "output_format",
        type=click.Choice(["table", "csv", "json", *extra], case_sensitive=False),
        default="table",
        show_default=True,
        help="How to write the results.",
    )


show_values_option = click.option(
    "--show-values", is_flag=True, help="Show parameter values and fragment text."
)
fail_on_option = click.option(
    "--fail-on",
    type=click.Choice(["error", "warning", "never"], case_sensitive=False),
    default="warning",
    show_default=True,
    help="The least severity that makes the exit code 1.",
)


def warn(*messages: str) -> None:
    for message in messages:
        click.echo(f"pdbaudit: {printable(message)}", err=True)
