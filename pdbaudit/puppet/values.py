"""Puppet's values: JSON's, with None for undef, and the few kinds below."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict, all_of, known

Value = Any
MAX_TEXT = 10_000


@dataclass(frozen=True, slots=True)
class Unknown:
    """A value that cannot be worked out. Of a string, `pieces` is the text around its gaps."""

    pieces: tuple[str, ...] = ()

    @property
    def is_text(self) -> bool:
        return bool(self.pieces)

    def could_be(self, text: str) -> bool:
        if not self.pieces:
            return True
        prefix, *middle, suffix = self.pieces
        position = len(prefix)
        for piece in middle:
            position = text.find(piece, position)
            if position < 0:
                return False
            position += len(piece)
        return text.startswith(prefix) and text[position:].endswith(suffix)

    def lower(self) -> "Unknown":
        return Unknown(tuple(map(str.lower, self.pieces)))

    def __str__(self) -> str:
        return "<unknown>".join(self.pieces or ("", ""))


UNKNOWN = Unknown()


@dataclass(frozen=True, slots=True)
class Printed(Unknown):
    """A value known only by how it prints: `80` may be the string or the number."""

    text: str = ""

    def could_be(self, text: str) -> bool:
        return text == self.text

    def lower(self) -> "Printed":
        return Printed(text=self.text.lower())

    def could_equal(self, other: Value) -> bool:
        """In any case, and whichever type it has."""
        text = interpolated([other])
        return not isinstance(text, str) or text.lower() == self.text.lower()


@dataclass(frozen=True, slots=True)
class Regex:
    source: str


@dataclass(frozen=True, slots=True)
class TypeName:
    name: str


@dataclass(frozen=True, slots=True)
class Reference:
    """`File['/etc/motd']`, which PuppetDB stores as the string `File[/etc/motd]`."""

    type: str
    title: str

    def __str__(self) -> str:
        return f"{self.type}[{self.title}]"


def is_number(value: Value) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def is_array(value: Value) -> bool:
    return isinstance(value, list | tuple)


def has_doubtful_keys(value: Value) -> bool:
    return isinstance(value, Mapping) and any(isinstance(key, Unknown) for key in value)


def truth(value: Value) -> Verdict:
    if isinstance(value, Printed):
        return MAYBE if value.text == "false" else YES
    if isinstance(value, Unknown):
        return YES if value.is_text else MAYBE
    return known(value is not None and value is not False)


def equals(left: Value, right: Value) -> Verdict:
    """Puppet's `==`: it ignores the case of ASCII letters, and no number equals a string."""
    if isinstance(right, Unknown):
        left, right = right, left
    if isinstance(left, Printed):
        return MAYBE if left.could_equal(right) else NO
    if isinstance(left, Unknown):
        if not left.is_text or isinstance(right, Unknown):
            return MAYBE
        return MAYBE if isinstance(right, str) and left.lower().could_be(right.lower()) else NO
    if isinstance(left, str) and isinstance(right, str):
        return known(_ascii_lower(left) == _ascii_lower(right))
    if is_array(left) and is_array(right):
        return all_of(map(equals, left, right)) if len(left) == len(right) else NO
    if isinstance(left, Mapping) and isinstance(right, Mapping) and left.keys() == right.keys():
        return all_of(equals(left[key], right[key]) for key in left)
    if any(map(has_doubtful_keys, (left, right))):
        return MAYBE
    return known(isinstance(left, bool) == isinstance(right, bool) and left == right)


def _ascii_lower(text: str) -> bytes:
    return text.encode(errors="surrogatepass").lower()


def interpolated(parts: Iterable[Value]) -> str | Unknown:
    """The values as one string, with a gap for each that is unknown or not plain."""
    pieces, length = [""], 0
    for part in parts:
        if isinstance(part, bool):
            part = str(part).lower()
        if isinstance(part, Printed):
            part = part.text
        if part is None:
            continue
        added: tuple[str, ...] = (str(part),) if isinstance(part, str | int) else ("", "")
        if isinstance(part, Unknown) and part.is_text:
            added = part.pieces
        length += len(added) + sum(map(len, added))
        if length > MAX_TEXT:
            return Unknown(("", ""))
        pieces[-1] += added[0]
        pieces += added[1:]
    return pieces[0] if len(pieces) == 1 else Unknown(tuple(pieces))


_ESCAPES = {'"': r"\"", "\\": r"\\", "$": r"\$", "\n": r"\n", "\r": r"\r", "\t": r"\t"}


def escape_for_double_quotes(text: str) -> str:
    """Escaped so that it stays on one line, and Puppet reads it as it is."""
    escaped = []
    for character in text:
        plain = character if character.isprintable() else f"\\u{{{ord(character):x}}}"
        escaped.append(_ESCAPES.get(character, plain))
    return "".join(escaped)


def as_puppet_code(value: Value) -> str:
    """The value as it would be written in a manifest."""
    if isinstance(value, str) and not value.isprintable():
        return f'"{escape_for_double_quotes(value)}"'
    if isinstance(value, str) or (isinstance(value, Unknown) and value.is_text):
        return "'" + re.sub(r"(['\\])", r"\\\1", str(value)) + "'"
    if isinstance(value, Reference):
        return f"{value.type}[{as_puppet_code(value.title)}]"
    if is_array(value):
        return f"[{', '.join(map(as_puppet_code, value))}]"
    if value is None:
        return "undef"
    return str(value).lower() if isinstance(value, int | float) else str(UNKNOWN)


def as_stored(value: Value) -> object:
    """A value as PuppetDB would store it."""
    if is_array(value):
        return [as_stored(item) for item in value]
    if isinstance(value, Mapping):
        return {str(interpolated([key])): as_stored(item) for key, item in value.items()}
    if isinstance(value, Regex):
        return "/" + re.sub(r"(?<!\\)/", r"\\/", value.source) + "/"
    if isinstance(value, Printed):
        return value.text
    return value if value is None or isinstance(value, str | int | float) else str(value)
