"""This module keeps secrets out of the text that a command writes.

A secret is masked where its shape shows it, as in `password = x`. One that a catalog holds is also
masked wherever else its value appears. Each writer calls `mask` before it escapes, cuts or wraps
a text, since a secret could not be recognised afterwards.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from pdbaudit.common.secrets import MASK, Secret, secrets_in_text

# A shorter value is masked only by its shape: anywhere else, it is there by chance.
_SHORTEST = 4
# A shorter value, or a plain word, is masked only where it is no part of a longer word.
_UNMISTAKABLE = 8


class Masker:
    """A Masker knows the secrets of the catalogs that one command has read."""

    def __init__(self) -> None:
        self.shows_secrets = False
        self._values: set[str] = set()
        self._spared: set[str] = set()
        # A fleet can have a password for each node, so they are looked up by their first letters.
        self._lengths: dict[str, set[int]] = defaultdict(set)
        self.mask = lru_cache(1 << 16)(self._mask)

    def spare(self, public_texts: Iterable[str]) -> None:
        """Have `learn` pass over the values that are in these texts.

        Where a password is `bacula`, to mask the name of every Bacula class would give it away,
        and leave nothing to read. Such a password is masked only where its shape shows it.
        """
        self._spared.update(public_texts)

    def learn(self, secrets: Iterable[Secret]) -> None:
        """Mask each line of these secrets from now on, however it is quoted."""
        lines: set[str] = set()
        for secret in secrets:
            # A plain word in a comment is most likely prose.
            if not (secret.in_comment and secret.value.isalpha()):
                lines.update(map(str.strip, secret.value.splitlines()))
        for line in lines:
            # Puppet makes a tag of a title, in lower case.
            for spelling in {*spellings(line), line.lower()}:
                if len(spelling) >= _SHORTEST:
                    self._values.add(spelling)
                    self._lengths[spelling[:_SHORTEST]].add(len(spelling))
        public = "\n".join(self._spared)
        self._values -= {secret.value for secret in self._known_values_in(public)}
        self.mask.cache_clear()

    def _mask(self, text: str) -> str:
        # Values come first: a shape would take the bracket after `Exec[login --password=x` too.
        text = _without(text, self._known_values_in(text))
        return _without(text, secrets_in_text(text))

    def replace(self, text: str, secrets: Iterable[Secret], stand_in: Callable[[str], str]) -> str:
        """Return the text with a stand-in for each line of these secrets and of the known ones."""
        found = [*secrets, *self._known_values_in(text)]
        return _without(text, found, lambda line: stand_in(line[0]))

    def _known_values_in(self, text: str) -> Iterator[Secret]:
        if not self._values:
            return
        for start in range(len(text) - _SHORTEST + 1):
            for length in self._lengths.get(text[start : start + _SHORTEST], ()):
                value = text[start : start + length]
                if value in self._values and not _is_inside_a_word(value, text, start):
                    yield Secret("", value, start)


_MASKER: ContextVar[Masker | None] = ContextVar("masker", default=None)


@contextmanager
def masking() -> Iterator[None]:
    """Keep one Masker for the length of a command."""
    token = _MASKER.set(Masker())
    try:
        yield
    finally:
        _MASKER.reset(token)


def masker() -> Masker:
    """Return the command's Masker. Outside a command, return one that knows only shapes."""
    return _MASKER.get() or Masker()


def mask(text: str) -> str:
    """Return the text without its secrets, unless the user asked to see them."""
    current = masker()
    return text if current.shows_secrets else current.mask(text)


def masked_data(value: Any) -> Any:
    """Return a string, or a list or a hash of any depth, with each string in it masked."""
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, dict):
        return {key: masked_data(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [masked_data(inner) for inner in value]
    return value


def show_secrets() -> None:
    """Mask nothing for the rest of the command."""
    masker().shows_secrets = True


def spellings(value: str) -> set[str]:
    """Return the value as it is, and as JSON, a URL and Puppet would quote it."""
    return {
        value,
        json.dumps(value)[1:-1],
        json.dumps(value, ensure_ascii=False)[1:-1],
        quote(value, safe="", errors="replace"),
        re.sub(r"['\\]", r"\\\g<0>", value),
    }


def is_mistakable(value: str) -> bool:
    """Tell whether a secret is so short or so plain that a text may hold it by chance."""
    return len(value) < _UNMISTAKABLE or (value.isalpha() and value.islower())


def _is_inside_a_word(value: str, text: str, start: int) -> bool:
    if not is_mistakable(value):
        return False
    end = start + len(value)
    return text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()


def _without(
    text: str, secrets: Iterable[Secret], mask: str | Callable[[re.Match[str]], str] = MASK
) -> str:
    """Return the text with a mask for each secret. Every line keeps its number."""
    spans: list[list[int]] = []
    for start, end in sorted((each.start, each.start + len(each.value)) for each in secrets):
        if spans and start <= spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], end)
        else:
            spans.append([start, end])
    pieces: list[str] = []
    shown_from = 0
    for start, end in spans:
        pieces += text[shown_from:start], re.sub(r"\S[^\r\n]*", mask, text[start:end])
        shown_from = end
    return "".join(pieces) + text[shown_from:]
