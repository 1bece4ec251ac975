"""Finds the lines that a change edits, since GitHub annotates a pull request only on those."""

import filecmp
import os
from collections.abc import Iterator
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple

from pdbaudit.manifests.layout import Puppetfile, read_text_or_empty
from pdbaudit.sources.compiler.store import cache_folder


class Hunk(NamedTuple):
    """Some adjacent lines that a change adds, alters or removes."""

    file: str  # from the top of the repository
    lines: range  # in the proposed file. Where lines are only removed, the one beside the gap
    text: str  # the old lines and the new


def find_hunks(old: Path, new: Path) -> Iterator[Hunk]:
    """Yield the hunks of the text files in the folder `new`, but for installed modules."""
    yield from _hunks_in_folder(old.resolve(), new.resolve(), "", set())


def _hunks_in_folder(old: Path, new: Path, prefix: str, installed: set[Path]) -> Iterator[Hunk]:
    installed = installed.union(Puppetfile(new).folders.values())
    for path in sorted(new.iterdir()):
        before, name = old / path.name, prefix + path.name
        if path.name == ".git" or path.is_symlink() or before.resolve() == path:
            continue
        if not os.access(path, os.R_OK):
            continue
        if path.is_dir():
            # The files of a submodule are not in the repository's diff either.
            if path not in installed and path != cache_folder() and not (path / ".git").exists():
                yield from _hunks_in_folder(before, path, f"{name}/", installed)
        elif not (before.is_file() and filecmp.cmp(before, path, shallow=False)):
            yield from _hunks_in_file(read_text_or_empty(before), read_text_or_empty(path), name)


def _hunks_in_file(old_text: str, new_text: str, file: str) -> Iterator[Hunk]:
    if not new_text or "\0" in new_text:
        return
    old, new = (text.removesuffix("\n").split("\n") for text in (old_text, new_text))
    for kind, old_start, old_end, start, end in SequenceMatcher(None, old, new).get_opcodes():
        if kind != "equal":
            first = min(start + 1, len(new))
            text = "\n".join(old[old_start:old_end] + new[start:end])
            yield Hunk(file, range(first, max(first, end) + 1), text)
