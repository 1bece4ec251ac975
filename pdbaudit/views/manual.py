"""The checks' manuals, for `explain` and for docs/checks.md.

To rewrite that page: python -m pdbaudit.views.manual > docs/checks.md
"""

import inspect
import re

from pdbaudit.checks import BY_NAME, CHECKS, LEAK_CHECKS

_INTRODUCTION = """\
# Checks

`pdbaudit leaks` runs the leak checks, and `pdbaudit audit` all of them. Findings are listed by
severity and then in this order, which is the order in which to fix them. `pdbaudit explain CHECK`
prints a section of this page. The examples in TOML belong in the [policy](policy.md).
"""


def manual(check: str) -> str:
    return inspect.getdoc(inspect.getmodule(BY_NAME[check].find)) or ""


def meaning(check: str) -> str:
    return manual(check).partition("\n")[0]


def checks_page() -> str:
    rows = (
        f"| [`{check}`](#{check}) | {'yes' if check in LEAK_CHECKS else ''} | {meaning(check)} |"
        for check in CHECKS
    )
    index = "\n".join(["| Check | Leak | Meaning |", "|---|---|---|", *rows])
    sections = (f"## {c}\n\n{re.sub('(?m)^## ', '### ', manual(c))}" for c in CHECKS)
    return "\n\n".join([_INTRODUCTION.rstrip(), index, *sections]) + "\n"


if __name__ == "__main__":
    print(checks_page(), end="")
