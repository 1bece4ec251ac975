"""This module has the bits of English that messages share, and finds the name behind a typo."""

import difflib
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from itertools import islice
from typing import Any


def count(number: int, noun: str, plural: str | None = None) -> str:
    """Return a number with its noun, as in "1 node" and "1,200 nodes"."""
    if number != 1:
        noun = plural or f"{noun}s"
    return f"{number:,} {noun}"


def some(names: Iterable[Any], limit: int = 3, shown: Callable[[Any], str] = str) -> str:
    """Return the first few names, and how many more there are."""
    listed = names if isinstance(names, Collection) else list(names)
    if len(listed) <= limit + 1:
        return ", ".join(map(shown, listed))
    return f"{', '.join(map(shown, islice(listed, limit)))} and {len(listed) - limit:,} more"


def nearest(wanted: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the known name that `wanted` is most likely a typo of, if any is near enough."""
    by_folded = {name.lower(): name for name in sorted(known)}
    close = difflib.get_close_matches(wanted.lower(), by_folded, 1, cutoff)
    return by_folded[close[0]] if close else None


def did_you_mean(wanted: str, known: Iterable[str]) -> str:
    """Return a sentence to append to an error, or nothing if no known name is near."""
    close = nearest(wanted, known)
    return f" Did you mean '{close}'?" if close else ""


# Comparing two names is slow, so of more than this only the likeliest are compared.
_MOST_COMPARED = 60


class KnownNames:
    """KnownNames finds the name behind a typo, even among thousands of tags or titles."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = dict.fromkeys(sorted(names))

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def nearest(self, name: str, cutoff: float) -> str | None:
        """Return the known name that is most like this one, if their likeness reaches `cutoff`."""
        return nearest(name, self._candidates(name), cutoff)

    def mistyped_as(self, name: str, cutoff: float = 0.7) -> str | None:
        """Return the known name that was meant. `rack01` is a typo of `rack1`; `rack2` is not."""
        others = []
        for known in self._candidates(name):
            if known != name and _without_leading_zeros(known) == _without_leading_zeros(name):
                return known
            if _with_numbers_as_zero(known) != _with_numbers_as_zero(name):
                others.append(known)
        same_letters = [known for known in others if sorted(known) == sorted(name)]
        return nearest(name, others, cutoff) or min(same_letters, default=None)

    def _candidates(self, name: str) -> list[str]:
        """Return the known names worth comparing: those that share the name's rarest parts."""
        if len(self.names) <= _MOST_COMPARED:
            return list(self.names)
        groups = [self._names_by_part.get(part, []) for part in _parts(name)]
        candidates: dict[str, None] = {}
        for group in sorted(groups, key=len):
            candidates |= dict.fromkeys(group[: _MOST_COMPARED - len(candidates)])
        return list(candidates)

    @cached_property
    def _names_by_part(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in self.names:
            for part in _parts(name):
                names[part].append(name)
        return names


def is_typo(name: str, close: str, cutoff: float) -> bool:
    """Return whether `name` is a mistyping of `close`.

    Only the words that differ are compared, so Nagios_host is no typo of Nagios_hostgroup.
    A forgotten namespace counts as a typo: `fragment` for `concat::fragment`.
    """
    if close.endswith(f"::{name}"):
        return True
    words = re.findall(r"[^\W_]+", name.lower())
    close_words = re.findall(r"[^\W_]+", close.lower())
    for end in (0, -1):
        while words and close_words and words[end] == close_words[end]:
            del words[end], close_words[end]
    written, meant = "".join(words), "".join(close_words)
    return written == meant or KnownNames([meant]).mistyped_as(written, cutoff) is not None


def _parts(name: str) -> list[str]:
    """Return the name's letters in sorted order, and each run of six and of three letters."""
    folded = name.lower()[:200]
    parts = {"".join(sorted(folded)): None}
    for length in (6, 3):
        for start in range(len(folded) - length + 1):
            parts[folded[start : start + length]] = None
    return list(parts)


def _without_leading_zeros(name: str) -> str:
    return re.sub(r"(?<!\d)0+(?=\d)", "", name)


def _with_numbers_as_zero(name: str) -> str:
    return re.sub(r"\d+", "0", name)
