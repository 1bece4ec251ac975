"""This module defines the two ways in which a command fails, each with its exit code."""

from pdbaudit.common.escaping import for_message


class PdbauditError(Exception):
    """An error with a message for the operator.

    Each argument is one line of the message. A line break inside one is escaped, so that a name
    from a catalog cannot pass for a line of pdbaudit's own.
    """

    exit_code: int

    def __init__(self, *lines: object) -> None:
        super().__init__(*(for_message(str(line)) for line in lines))

    def __str__(self) -> str:
        return "\n".join(self.args)


class UsageError(PdbauditError):
    """The command line, the settings or the policy are wrong."""

    exit_code = 2


class CannotAuditError(PdbauditError):
    """The data could not be seen whole, so no result would be trustworthy."""

    exit_code = 3
