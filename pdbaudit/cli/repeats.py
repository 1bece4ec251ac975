"""Options that take one value and were given several, of which click silently keeps the last."""

from collections import Counter

import click


def repeated_options(command: click.Command, args: list[str]) -> list[str]:
    """A warning for each."""
    ctx = click.Context(command)
    try:
        _, rest, given = command.make_parser(ctx).parse_args(list(args))
    except click.UsageError:
        return []  # The command itself is about to report it.
    warnings = []
    for option, times in Counter(given).items():
        takes_one = isinstance(option, click.Option) and not (option.multiple or option.is_flag)
        if takes_one and times > 1:
            flag = max(option.opts, key=len)
            warnings.append(f"{flag} is given {times} times. Only the last one counts.")
    if isinstance(command, click.Group) and rest and (inner := command.get_command(ctx, rest[0])):
        warnings += repeated_options(inner, rest[1:])
    return warnings
