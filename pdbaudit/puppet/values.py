"""Puppet's values, and how Puppet compares them, interpolates them and writes them out.

A value is held as JSON would hold it, with None for undef, or as one of the classes below.
pdbaudit cannot work out every value of a manifest, so a comparison gives YES, NO or MAYBE.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict, all_of, known

Value = Any
MAX_TEXT = 10_000  # A longer string is treated as unknown.
_ESCAPES = {'"': r"\"", "\\": r"\\", "$": r"\$", "\n": r"\n", "\r": r"\r", "\t": r"\t"}


@dataclass(frozen=True, slots=True)
class Unknown:
    """A value that cannot be worked out, or a string of which only some pieces are known."""

    pieces: tuple[str, ...] = ()  # ("web-", ".conf") for "web-${unknown}.conf"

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


@dataclass(frozen=True, slots=True)
class Regex:
    source: str


@dataclass(frozen=True, slots=True)
class TypeName:
    """A data type or a resource type that is used as a value, such as `String`."""

    name: str


@dataclass(frozen=True, slots=True)
class Reference:
    """A value such as `File['/etc/motd']`. PuppetDB stores it as the string `File[/etc/motd]`."""

    type: str
    title: str

    def __str__(self) -> str:
        return f"{self.type}[{self.title}]"


def is_number(value: Value) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def is_array(value: Value) -> bool:
    return isinstance(value, list | tuple)


def _has_unknown_keys(value: Value) -> bool:
    return isinstance(value, Mapping) and any(isinstance(key, Unknown) for key in value)


def truth(value: Value) -> Verdict:
    """Return whether an `if` takes the value as true, as it does all but undef and false."""
    if isinstance(value, Printed):
        return MAYBE if value.text == "false" else YES
    if isinstance(value, Unknown):
        return YES if value.is_text else MAYBE
    return known(value is not None and value is not False)


def equals(left: Value, right: Value) -> Verdict:
    """Return Puppet's `==`, which ignores the case of ASCII letters and converts no types."""
    if isinstance(right, Unknown):
        left, right = right, left
    if isinstance(left, Printed):
        text = interpolated([right])
        return NO if isinstance(text, str) and text.lower() != left.text.lower() else MAYBE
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
    if _has_unknown_keys(left) or _has_unknown_keys(right):
        return MAYBE
    return known(isinstance(left, bool) == isinstance(right, bool) and left == right)


def _ascii_lower(text: str) -> bytes:
    return text.encode(errors="surrogatepass").lower()


def interpolated(parts: Iterable[Value]) -> str | Unknown:
    """Join values as a double-quoted string does. If some are not known, return an Unknown."""
    pieces, length = [""], 0
    for part in parts:
        if isinstance(part, bool):
            part = str(part).lower()
        if isinstance(part, Printed):
            part = part.text
        if part is None:
            continue
        added: tuple[str, ...] = ("", "")  # Unknown text lies between any two pieces.
        if isinstance(part, str | int):
            added = (str(part),)
        elif isinstance(part, Unknown) and part.is_text:
            added = part.pieces
        length += len(added) + sum(map(len, added))
        if length > MAX_TEXT:
            return Unknown(("", ""))
        pieces[-1] += added[0]
        pieces += added[1:]
    return pieces[0] if len(pieces) == 1 else Unknown(tuple(pieces))


def escape_for_double_quotes(text: str) -> str:
    escaped = []
    for character in text:
        plain = character if character.isprintable() else f"\\u{{{ord(character):x}}}"
        escaped.append(_ESCAPES.get(character, plain))
    return "".join(escaped)


def as_puppet_code(value: Value) -> str:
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
    """Return the JSON value that PuppetDB would store for a Puppet value."""
    if is_array(value):
        return [as_stored(item) for item in value]
    if isinstance(value, Mapping):
        return {str(interpolated([key])): as_stored(item) for key, item in value.items()}
    if isinstance(value, Regex):
        return "/" + re.sub(r"(?<!\\)/", r"\\/", value.source) + "/"
    if isinstance(value, Printed):
        return value.text
    return value if value is None or isinstance(value, str | int | float) else str(value)
