"""The manifests as some fixes leave them. Fixes that meet in one tag or query become one edit."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from pdbaudit.fixes import patches
from pdbaudit.fixes.declarations import Declared, Tagging, tagging
from pdbaudit.fixes.patch.saved_files import patched_file
from pdbaudit.fixes.patches import Patch
from pdbaudit.fixes.remedies import Fix
from pdbaudit.manifests import Collector

FIRST_STEP, LAST_STEP = 1, 3  # between them, the exporters run
Files = dict[Path, bytes]  # by real path
_Place = tuple[Path, int]


def comes_in_steps(fix: Fix) -> bool:
    return bool(fix.candidate and fix.candidate.tag)


def files_around(fixes: Sequence[Fix], step: int) -> tuple[Files, Files]:
    """Return the edited files before and after one step."""
    new = edited_files(fixes, step)
    old = {path: path.read_bytes() for path in new}
    # Once the exports have their tags, what is left is the last step.
    if step == LAST_STEP and any(fix.tagged for fix in fixes):
        old |= edited_files(fixes, FIRST_STEP)
    return old, new


def steps_to_verify(fixes: Sequence[Fix], step: int) -> list[int]:
    """Return the steps to compile. A new tag is of no use unless the last step holds too."""
    return [FIRST_STEP, LAST_STEP] if any(fix.tagged for fix in fixes) else [step]


def edited_files(fixes: Sequence[Fix], through_step: int) -> Files:
    narrowing = [fix for fix in fixes if through_step == LAST_STEP or not comes_in_steps(fix)]
    by_file: dict[Path, set[Patch]] = defaultdict(set)
    for path, patch in (*_removals(fixes), *_taggings(fixes), *_narrowings(narrowing)):
        by_file[path].add(patch)
    return {path: patched_file(path, by_file[path]) for path in sorted(by_file)}


def _removals(fixes: Sequence[Fix]) -> Iterator[tuple[Path, Patch]]:
    for fix in fixes:
        for _, _, code, _ in fix.made_local:
            assert code
            patch = patches.without_marks(code)
            assert patch
            yield code.real_path, patch


def _taggings(fixes: Sequence[Fix]) -> Iterator[tuple[Path, Patch]]:
    declarations: dict[_Place, Declared] = {}
    tags: dict[_Place, dict[str, None]] = defaultdict(dict)
    for fix in fixes:
        for declared in fix.tagged:
            assert declared.code and fix.candidate
            place = declared.code.real_path, declared.code.span.start
            declarations[place] = declared
            tags[place][fix.candidate.tag] = None
    for place, declared in declarations.items():
        made = tagging(fixes[0].prover.fleet, declared, *tags[place])
        assert isinstance(made, Tagging)
        yield place[0], made.patch


def _narrowings(fixes: Sequence[Fix]) -> Iterator[tuple[Path, Patch]]:
    collectors: dict[_Place, Collector] = {}
    additions: dict[_Place, dict[str, None]] = defaultdict(dict)
    # What the first step has added stays in front.
    for fix in sorted(fixes, key=comes_in_steps):
        for collector in fix.narrowed:
            assert fix.candidate
            place = collector.real_path, collector.span.start
            collectors[place] = collector
            additions[place][fix.candidate.query] = None
    for place, collector in collectors.items():
        yield place[0], patches.narrower(collector, " and ".join(additions[place]))
