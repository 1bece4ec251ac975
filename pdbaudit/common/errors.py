"""The two ways in which a command fails. Their messages are written for the operator."""

from pdbaudit.common.escaping import for_message


class PdbauditError(Exception):
    """Each argument is one line, so that a line break in a name cannot pass for another."""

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
