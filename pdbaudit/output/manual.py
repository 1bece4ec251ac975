"""The checks' manuals, which `explain` and SARIF show."""

import inspect

from pdbaudit.checks import BY_NAME

ABOUT_EVERY_FIX = """## About the fix

A finding gives one action. If what it reports is meant, as with a canary in a
live pool, accept it instead. A module that the Puppetfile installs is replaced
at each deploy, so the action is in your own code or Hiera data where that will
do. Otherwise it takes a fork or a change upstream.

`pdbaudit fix` writes the proven fix of a leak as a patch. For a fix that tags
first, it prints the query that lists the exporters that have yet to run."""
_LAST_HEADING = "## What it cannot see"
_HOW_TO_ACCEPT = """## How to accept it

Add a rule with the finding's `id` to the policy. In place of an id, it can
name a `type`, `tag`, `title`, `target`, `exported_by`, `exporter` or
`receiver`, each with shell patterns.

    [[allow]]
    check = "{check}"
    id = "a593d70ed438"
    reason = "why this is meant"

"""


def manual(check: str) -> str:
    """Return the check's manual, which is the docstring of the module that holds the check."""
    text = inspect.getdoc(inspect.getmodule(BY_NAME[check].find)) or ""
    if "## How to accept it" in text:  # The policy has a setting for this check.
        return text
    return text.replace(_LAST_HEADING, _HOW_TO_ACCEPT.format(check=check) + _LAST_HEADING)


def meaning(check: str) -> str:
    """Return the first line of the check's manual."""
    return manual(check).partition("\n")[0]
