"""The checks' manuals, for `explain`, and their list in docs/checks.md.

To rewrite that page: python -m pdbaudit.output.manual > docs/checks.md
"""

import inspect

from pdbaudit.checks import BY_NAME, CHECKS, LEAK_CHECKS

_INTRODUCTION = """\
# Checks

`pdbaudit audit` runs all of these, and `pdbaudit leaks` those marked as leaks. Findings are listed
by severity and then in this order, which is the order in which to fix them. A *family* is all the
exports that one `@@` declaration makes, on all nodes.

Each check has a page of its own in the product:

```sh
pdbaudit explain host-local
```

It says what counts as evidence, shows the code before and after a fix, gives the lines of
[policy](policy.md) that accept the finding, and says what the check cannot see.

A name, a word or a proportion never removes a finding. Where one suggests that the sharing is
meant, the finding is `info`, and its evidence gives the reason after "this may be meant".

| Check | Leak | Meaning |
|---|---|---|
"""


def manual(check: str) -> str:
    """Return the check's manual, which is the docstring of the module that holds the check."""
    return inspect.getdoc(inspect.getmodule(BY_NAME[check].find)) or ""


def meaning(check: str) -> str:
    """Return the first line of the check's manual."""
    return manual(check).partition("\n")[0]


def checks_page() -> str:
    """Return the text of docs/checks.md."""
    page = _INTRODUCTION
    for check in CHECKS:
        page += f"| `{check}` | {'yes' if check in LEAK_CHECKS else ''} | {meaning(check)} |\n"
    return page


if __name__ == "__main__":
    print(checks_page(), end="")
