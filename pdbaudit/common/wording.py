"""This module has the bits of English that messages share, and finds the name behind a typo."""

import difflib
from collections.abc import Callable, Collection, Iterable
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
