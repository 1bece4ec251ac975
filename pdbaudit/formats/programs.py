"""Looks things up in `programs.toml`, which describes other programs' configuration files.

It answers which programs read a file, whether a folder holds drop-in files that are read as one,
and what an export is for. docs/checks.md describes the keys.
"""

import re
import tomllib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from pathlib import Path

import msgspec

_MAX_NAME_LENGTH = 200


@dataclass(frozen=True)
class Program:
    """One [[program]] table, from the bundled file or from a policy."""

    name: str = ""
    paths: tuple[str, ...] = ()
    drop_ins: tuple[str, ...] = ()
    marks: tuple[str, ...] = ()  # regular expressions that recognise its text at an unknown path
    syntax: str = ""
    # The rest are patterns for `matches_place`.
    headings: tuple[str, ...] = ()
    single_blocks: tuple[str, ...] = ()
    repeatable_blocks: tuple[str, ...] = ()
    single_keys: tuple[str, ...] = ()
    list_keys: tuple[str, ...] = ()  # single keys whose one value lists several hosts
    first_value_keys: tuple[str, ...] = ()  # single keys whose first value counts, not their last
    repeatable_keys: tuple[str, ...] = ()
    host_keys: tuple[str, ...] = ()
    additive_blocks: tuple[str, ...] = ()


class Purpose(Enum):
    """What an export does for its exporter on the node that collects it."""

    POOL = "joins a pool"
    ACCESS = "grants access"
    HOST_KEY = "is a public host key"


@dataclass(frozen=True)
class PurposeEntry:
    """One [[purpose]] table: the resource types, files and lines of text that have a purpose."""

    name: Purpose
    types: tuple[str, ...]
    paths: tuple[str, ...]
    lines: tuple[str, ...] = ()  # regular expressions for the start of a line, in any file
    unless_lines: tuple[str, ...] = ()  # `lines` do not count in a text with one of these


@dataclass(frozen=True)
class Knowledge:
    """The contents of `programs.toml`."""

    purpose: tuple[PurposeEntry, ...]
    syntaxes: dict[str, tuple[str, ...]]  # for each syntax, the paths that have it
    members: tuple[str, ...]  # names of blocks that are about one of several hosts
    aspects: tuple[str, ...]  # blocks that are about the program itself
    rosters: tuple[str, ...]  # blocks and keys that list other hosts
    once_per_host: tuple[str, ...]  # keys that name one host, if peers each give their own value
    anywhere: Program  # what holds in any file, unless its program says otherwise
    program: tuple[Program, ...]


@cache
def load_knowledge() -> Knowledge:
    text = Path(__file__).with_suffix(".toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text), Knowledge)


def purpose_of(type_: str, paths: Collection[str], text: str = "") -> Purpose | None:
    """Return the purpose of a resource that writes this text to these files, if it is known."""
    for entry in load_knowledge().purpose:
        if _matches(type_.lower(), entry.types) or any(_matches(p, entry.paths) for p in paths):
            return entry.name
        if _has_line(text, entry.lines) and not _has_line(text, entry.unless_lines):
            return entry.name
    return None


def programs_reading(path: str, from_policy: Sequence[Program]) -> list[Program]:
    """Return the programs that read the file at this path, those of the policy first."""
    own = [program for program in from_policy if _matches(path, program.paths + program.drop_ins)]
    bundled = load_knowledge().program
    # The folder comes first: collectd's conf.d/postgresql.conf is collectd's file.
    by_folder = [program for program in bundled if _matches(path, program.drop_ins)]
    return own + (by_folder or [program for program in bundled if _matches(path, program.paths)])


def programs_recognised_in(texts: Sequence[str]) -> list[Program]:
    """Return the bundled programs that have a mark in any of these texts."""
    programs = []
    for program in load_knowledge().program:
        for mark in program.marks:
            if any(re.search(mark, text, re.MULTILINE) for text in texts):
                programs.append(program)
    return programs


def syntax_of(path: str) -> str:
    """Return the syntax that a file's name shows, such as "yaml", or "" if it shows none."""
    for syntax, patterns in load_knowledge().syntaxes.items():
        if _matches(path, patterns):
            return syntax
    return ""


def drop_in_folder(path: str, from_policy: tuple[Program, ...]) -> str:
    """Return a pattern for the files that a program reads together with this one, or "".

    For `/etc/mysql/conf.d/id.cnf` that is `/etc/mysql/conf.d/*.cnf`.
    """
    folder, _, name = path.rpartition("/")
    suffix = name[name.rfind(".") :] if "." in name else ""
    pattern = f"{folder}/*{suffix}"
    return pattern if _is_drop_in(pattern, from_policy) else ""


@lru_cache(maxsize=1 << 14)  # This is asked of every File in every catalog.
def _is_drop_in(path: str, from_policy: tuple[Program, ...]) -> bool:
    programs = programs_reading(path, from_policy)
    if not programs and path.rpartition("/")[0].endswith(".d"):
        programs = [load_knowledge().anywhere]
    return any(_matches(path, program.drop_ins) for program in programs)


def matches_place(names: Sequence[str], patterns: tuple[str, ...]) -> bool:
    """Return whether nested names, outermost first, end as one of the patterns does.

    The pattern `node/name` matches `name` directly inside `node`. A leading `/` means the top of
    the file, and `*` is any part of one name.
    """
    if not patterns:
        return False
    # With one name a line, `.*` cannot reach into the next name.
    place = "\n" + "\n".join(_normalise(name) for name in names)
    return bool(_compile_places(patterns).search(place))


@cache
def _compile_places(patterns: tuple[str, ...]) -> re.Pattern[str]:
    choices = []
    for pattern in patterns:
        names = [re.escape(_normalise(name)) for name in pattern.removeprefix("/").split("/")]
        start = r"(?<=\A\n)" if pattern.startswith("/") else ""
        choices.append(start + "\n".join(names).replace(r"\*", ".*"))
    return re.compile(rf"\n(?:{'|'.join(choices)})\Z")


def _normalise(name: str) -> str:
    """Return one spelling for `server-id`, `server_id` and `ServerID`."""
    return re.sub(r"[\s._\"'\[\](){},-]", "", name[:_MAX_NAME_LENGTH].lower()) or name


def _matches(name: str, shell_patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in shell_patterns)


def _has_line(text: str, patterns: tuple[str, ...]) -> bool:
    """Return whether a line of the text starts with one of the regular expressions."""
    if not patterns:
        return False
    return bool(re.search(rf"^[ \t]*+(?:{'|'.join(patterns)})", text, re.MULTILINE))
