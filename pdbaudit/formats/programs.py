"""What is known of other programs' files. The knowledge itself is in `programs.toml`."""

import re
import tomllib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from fnmatch import fnmatchcase
from functools import cache, cached_property, lru_cache
from pathlib import Path

import msgspec

_LONGEST_NAME = 200


@dataclass(frozen=True)
class Program:
    """One [[program]], of the bundled file or of a policy. docs/formats.md describes the keys."""

    name: str = ""
    paths: tuple[str, ...] = ()
    drop_ins: tuple[str, ...] = ()
    marks: tuple[str, ...] = ()
    syntax: str = ""
    headings: tuple[str, ...] = ()
    single_blocks: tuple[str, ...] = ()
    repeatable_blocks: tuple[str, ...] = ()
    single_keys: tuple[str, ...] = ()
    repeatable_keys: tuple[str, ...] = ()
    host_keys: tuple[str, ...] = ()
    additive_blocks: tuple[str, ...] = ()


class Purpose(Enum):
    """A purpose is what an export does for its exporter on the node that collects it."""

    POOL = "joins a pool"
    ACCESS = "grants access"
    HOST_KEY = "is a public host key"


@dataclass(frozen=True)
class PurposeEntry:
    """One [[purpose]] lists the resource types, files and lines of text that have a purpose."""

    name: Purpose
    types: tuple[str, ...]
    paths: tuple[str, ...]
    lines: tuple[str, ...] = ()  # regular expressions for the start of a line, in any file
    unless_lines: tuple[str, ...] = ()  # `lines` do not count in a text with one of these


@dataclass(frozen=True)
class Knowledge:
    purpose: tuple[PurposeEntry, ...]
    syntaxes: dict[str, tuple[str, ...]]  # the paths that have each
    members: tuple[str, ...]  # names that speak of one of several hosts
    aspects: tuple[str, ...]  # blocks that are about the program itself
    rosters: tuple[str, ...]  # places and keys that list other hosts
    anywhere: Program
    program: tuple[Program, ...]


@cache
def knowledge() -> Knowledge:
    text = Path(__file__).with_suffix(".toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text), Knowledge)


def purpose_of(type_: str, paths: Collection[str], text: str = "") -> Purpose | None:
    """Return the purpose of a resource that writes this text to these files, if it is known."""
    for entry in knowledge().purpose:
        if _fits(type_.lower(), entry.types) or any(_fits(path, entry.paths) for path in paths):
            return entry.name
        if _has_line(text, entry.lines) and not _has_line(text, entry.unless_lines):
            return entry.name
    return None


def _has_line(text: str, patterns: tuple[str, ...]) -> bool:
    """Return whether a line of the text starts with one of the regular expressions."""
    if not patterns:
        return False
    return bool(re.search(rf"^[ \t]*+(?:{'|'.join(patterns)})", text, re.MULTILINE))


def programs_reading(path: str, added: Sequence[Program]) -> list[Program]:
    own = [each for each in added if _fits(path, each.paths + each.drop_ins)]
    # collectd's conf.d/postgresql.conf is collectd's file, whatever its name.
    by_folder = [each for each in knowledge().program if _fits(path, each.drop_ins)]
    return own + (by_folder or [each for each in knowledge().program if _fits(path, each.paths)])


def programs_marked_in(samples: Sequence[str]) -> list[Program]:
    found = []
    for program in knowledge().program:
        for mark in program.marks:
            if any(map(re.compile(mark, re.MULTILINE).search, samples)):
                found.append(program)
    return found


def syntax_of(path: str) -> str:
    for syntax, patterns in knowledge().syntaxes.items():
        if _fits(path, patterns):
            return syntax
    return ""


def drop_in_folder(path: str, added: tuple[Program, ...]) -> str:
    """A pattern such as `/etc/mysql/conf.d/*.cnf`, if a program reads those files as one."""
    folder, _, name = path.rpartition("/")
    pattern = f"{folder}/*{name[name.rfind('.') :] if '.' in name else ''}"
    return pattern if _is_drop_in(pattern, added) else ""


@lru_cache(maxsize=1 << 14)
def _is_drop_in(path: str, added: tuple[Program, ...]) -> bool:
    readers = programs_reading(path, added)
    if not readers and path.rpartition("/")[0].endswith(".d"):
        readers = [knowledge().anywhere]
    return any(_fits(path, program.drop_ins) for program in readers)


def _fits(path: str, patterns: tuple[str, ...]) -> bool:
    # Compiling every program's patterns would cost more than the rest of the check.
    return any(_longest_literal(each) in path and fnmatchcase(path, each) for each in patterns)


@cache
def _longest_literal(pattern: str) -> str:
    return max(re.split(r"[*?]|\[.*", pattern), key=len)


@lru_cache(maxsize=1 << 14)
def folded(name: str) -> str:
    """`server-id`, `server_id` and `ServerID` are one name."""
    return re.sub(r"[\s._\"'-]", "", name[:_LONGEST_NAME].lower()) or name


class Places:
    """Patterns such as `node/name`, for the end of a place. A leading `/` means the whole of it."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._patterns = tuple(patterns)

    def __contains__(self, names: Sequence[str]) -> bool:
        if not self._patterns:
            return False
        return bool(self._regex.search("\n" + "\n".join(map(folded, names))))

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        return _compiled(self._patterns)


@cache
def _compiled(patterns: tuple[str, ...]) -> re.Pattern[str]:
    choices = []
    for pattern in patterns:
        names = [re.escape(folded(each)) for each in pattern.removeprefix("/").split("/")]
        start = r"(?<=\A\n)" if pattern.startswith("/") else ""
        choices.append(start + "\n".join(names).replace(r"\*", ".*"))
    return re.compile(rf"\n(?:{'|'.join(choices)})\Z")
