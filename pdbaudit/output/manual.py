"""The checks' manuals, which `explain` and SARIF show."""

import inspect

from pdbaudit.checks import BY_NAME


def manual(check: str) -> str:
    """Return the check's manual, which is the docstring of the module that holds the check."""
    return inspect.getdoc(inspect.getmodule(BY_NAME[check].find)) or ""


def meaning(check: str) -> str:
    """Return the first line of the check's manual."""
    return manual(check).partition("\n")[0]
