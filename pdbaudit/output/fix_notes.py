"""What `fix` says beside its patch."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from pdbaudit.checks.findings import Finding
from pdbaudit.common.wording import count, some
from pdbaudit.fixes.advice import untagged_exporters_query
from pdbaudit.fixes.patch import FIRST_STEP, Choice, installed_modules

_KINDS = {
    "make-local": "removes the @@",
    "narrow": "narrows the collector",
    "tag-then-narrow": "tags the exports, then narrows the collector",
}


def left_out(choice: Choice) -> Iterator[str]:
    for finding, reason in choice.left_out.items():
        yield f"{_named(finding)} is left out: {reason}."


def about_the_patch(choice: Choice, step: int, base: Path) -> Iterator[str]:
    for finding, fix in choice.fix_of.items():
        places = some(dict.fromkeys(map(str, fix.edited)))
        yield f"{_named(finding)}: the fix {_KINDS[fix.kind]} ({places})."
        if uncollected := fix.reach_nobody:
            yield (
                f"After it {count(len(uncollected), 'export')} would reach no other node: "
                f"{some(str(export.ref) for export in uncollected)}. If those flows are meant, "
                "accept them in the policy instead."
            )
    for finding in choice.covered:
        yield f"{_named(finding)}: the other fixes end it too."
    if modules := installed_modules(choice.fixes):
        yield (
            f"The Puppetfile installs {some(modules, len(modules))}, so the next deploy would undo "
            "the edit there. It takes a fork; `pdbaudit leaks` shows what you can change instead."
        )
    yield from _steps(choice, step)
    yield f"Apply it with: patch -p1 -d {shlex.quote(str(base))} < PATCH"


def _steps(choice: Choice, step: int) -> Iterator[str]:
    queries = dict.fromkeys(untagged_exporters_query(fix) for fix in choice.fixes)
    if not any(queries):
        return
    if step == FIRST_STEP:
        yield (
            "A fix that tags takes two deploys, and this is the first. Deploy it alone. Run this "
            "command with --step 3 for the second, once this lists no exporter:"
        )
    elif any(fix.tagged for fix in choice.fixes):
        yield "This applies on top of --step 1. Deploy it only once this lists no exporter:"
    else:
        yield "The code has its tags. Deploy this only once this lists no exporter:"
    for query in filter(None, queries):
        yield f"  pdbaudit query {shlex.quote(query)}"


def _named(finding: Finding) -> str:
    family = finding.main.family
    return f"{finding.id} ({finding.check}{f', {family.declared_in}' if family else ''})"
