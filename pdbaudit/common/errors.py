"""The two ways in which a command fails. Their messages are written for the operator."""


class PdbauditError(Exception):
    exit_code: int


class UsageError(PdbauditError):
    """The command line, the settings or the policy are wrong."""

    exit_code = 2


class CannotAuditError(PdbauditError):
    """The data could not be seen whole, so no result would be trustworthy."""

    exit_code = 3
