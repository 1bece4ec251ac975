"""Small pieces of English that messages share."""

import difflib
from collections.abc import Callable, Collection, Iterable
from itertools import islice
from typing import Any


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def some(names: Iterable[Any], limit: int = 3, shown: Callable[[Any], str] = str) -> str:
    """The first few names, and how many more there are."""
    listed = names if isinstance(names, Collection) else list(names)
    if len(listed) <= limit + 1:
        return ", ".join(map(shown, listed))
    return f"{', '.join(map(shown, islice(listed, limit)))} and {len(listed) - limit:,} more"


def nearest(wanted: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The known name that `wanted` is most likely a typo of."""
    by_folded = {name.lower(): name for name in sorted(known)}
    close = difflib.get_close_matches(wanted.lower(), by_folded, 1, cutoff)
    return by_folded[close[0]] if close else None


def did_you_mean(wanted: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing."""
    close = nearest(wanted, known)
    return f" Did you mean '{close}'?" if close else ""
