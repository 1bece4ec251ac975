"""Ruby's regular expressions, as far as Python's mean the same and are sure to finish."""

import math
import re
import warnings
from functools import lru_cache

_MAX_STEPS = 10**8
_FOREIGN = re.compile(r"\\[1-9ac-eg-mo-qu-vx-yC-RT-VX-Z]|\[:|&&|\(\?(?![:=!]|i[:)])|\{,|\}\+")
_LITERAL = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]", re.DOTALL)
_REPEATED_CHOICE = re.compile(r"[*+?}|].*\)[*+{]", re.DOTALL)


def compiled(source: str, subject: str, ignore_case: bool = False) -> re.Pattern[str] | None:
    """The pattern, or None if it cannot be trusted on this subject."""
    translated = _translated(source, ignore_case) if len(source) <= 1000 else None
    if translated is None:
        return None
    pattern, repeats, forks = translated
    return pattern if math.comb(len(subject) + repeats, repeats) * forks <= _MAX_STEPS else None


@lru_cache(maxsize=1024)
def _translated(source: str, ignore_case: bool) -> tuple[re.Pattern[str], int, int] | None:
    shape = _LITERAL.sub("x", source).replace("(?", "(")
    if _FOREIGN.search(source.replace("\\d", "")) or _REPEATED_CHOICE.search(shape):
        return None
    flags = re.MULTILINE | re.ASCII | (re.IGNORECASE if ignore_case else 0)
    python = re.sub(r"\\.", lambda escape: r"\Z" if escape[0] == r"\z" else escape[0], source)
    try:
        with warnings.catch_warnings(action="error"):
            pattern = re.compile(python, flags)
    except (re.error, Warning, OverflowError, RecursionError):
        return None
    forks = 2 ** shape.count("?") * math.prod(part.count("|") + 1 for part in shape.split("("))
    return pattern, sum(map(shape.count, "*+{")), forks
