"""The messages that `pdbaudit fix` prints on standard error, beside the patch itself."""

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


def describe_left_out(choice: Choice) -> Iterator[str]:
    """Yield a sentence for each finding that the patch does not fix, with the reason."""
    for finding, reason in choice.left_out.items():
        yield f"{_name_finding(finding)} is left out: {reason}."


def describe_patch(choice: Choice, step: int, base: Path, file: Path | None) -> Iterator[str]:
    """Yield what each fix does, what to beware of, and how to apply the patch in folder `base`."""
    for finding, fix in choice.fix_of.items():
        places = some(dict.fromkeys(str(place) for place in fix.edited))
        yield f"{_name_finding(finding)}: the fix {_KINDS[fix.kind]} ({places})."
        if gained := fix.effect.own_gained:
            yield f"It also applies {count(gained, 'export')} on a host that now only exports it."
        if uncollected := fix.reach_nobody:
            yield (
                f"After it {count(len(uncollected), 'export')} would reach no other node: "
                f"{some(str(export.ref) for export in uncollected)}. If those flows are meant, "
                "accept them in the policy instead."
            )
    for finding in choice.covered:
        yield f"{_name_finding(finding)}: the other fixes end it too."
    if modules := installed_modules(choice.fixes):
        yield (
            f"The Puppetfile installs {some(modules, len(modules))}, so the next deploy would undo "
            "the edit there. It takes a fork; `pdbaudit leaks` shows what you can change instead."
        )
    yield from _describe_deploys(choice, step)
    patch = shlex.quote(str(file)) if file else "PATCH"
    yield f"Apply it with: patch -p1 -d {shlex.quote(str(base))} < {patch}"


def _describe_deploys(choice: Choice, step: int) -> Iterator[str]:
    """Yield when to deploy a fix that takes two deploys. Yield nothing if no fix does."""
    queries = dict.fromkeys(untagged_exporters_query(fix) for fix in choice.fixes)
    if not any(queries):
        return
    if step == FIRST_STEP:
        yield (
            "A fix that tags takes two deploys, and this is the first. Deploy it alone. Run this "
            "command with --step 3 for the second, once this lists no exporter:"
        )
    else:
        yield "This applies on top of --step 1. Deploy it only once this lists no exporter:"
    for query in queries:
        if query:
            yield f"  pdbaudit query {shlex.quote(query)}"


def _name_finding(finding: Finding) -> str:
    """Return a name such as "3f2a9c0d41b7 (host-local, daemon::conf::b)"."""
    family = finding.main.family
    declared_in = f", {family.declared_in}" if family else ""
    return f"{finding.id} ({finding.check}{declared_in})"
