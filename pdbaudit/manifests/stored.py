"""What a parameter was before PuppetDB stored it as JSON.

Puppet stores as text whatever JSON lacks: a Regexp as `/^lb/`, the key 1 as `1`, a Binary as
base64. The parameter's type tells some of them from strings; the rest are known only as printed.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from pdbaudit.manifests.syntax import DEFAULT, Parameter
from pdbaudit.puppet.resources import is_deferred
from pdbaudit.puppet.values import UNKNOWN, Printed, Regex, Value, is_array

_LITERAL = re.compile(r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+"|/(?:\\.|[^/\\])*+/|#.*""")
_TYPE_NAME = re.compile(r"[A-Z][\w:]*")
# Anything at all, a collection of anything, or an alias other than stdlib's strings and ports.
_OPEN = re.compile(
    r"^\s*$|\b(Any|RichData|Scalar)\b|\b(Array|Collection|Hash|NotUndef|Tuple)\b(?!\s*\[)"
    r"|(?<![\w:])(?!Stdlib::)\w+::"
)
_KEY_TYPE = re.compile(r"\bHash\s*\[\s*([\w:]+)")
_INTEGERS = re.compile(r"Integer|Stdlib::Port(::\w+)?")
_STRINGS = re.compile(r"String|Enum|Pattern|Data|ScalarData|Stdlib::(?!Port).*")
# Any text may be one of these.
_FREE_FORM = frozenset({"Binary", "SemVer", "SemVerRange", "Timespan", "Type", "URI"})

_REGEXP = re.compile(r"/((?:\\.|[^/\\])*+)/", re.DOTALL)
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT[\d:]{8}\.\d{9} UTC")
_SENSITIVE = re.compile(r"#<Sensitive \[value redacted\]:\d+>")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_OTHER_KEY = re.compile(r"true|false|-?[0-9]+\.[0-9]+")


@dataclass(frozen=True)
class _Allowed:
    """What a type lets a value hold, at any depth."""

    names: frozenset[str]
    anything: bool
    strings: bool
    integer_keys: bool  # and no others
    string_keys: bool  # the same

    def may_be(self, type_name: str) -> bool:
        return self.anything or type_name in self.names


@lru_cache(maxsize=4096)
def _allowed_by(declared: str) -> _Allowed:
    declared = _LITERAL.sub("", declared)
    names, keys = frozenset(_TYPE_NAME.findall(declared)), _KEY_TYPE.findall(declared)
    anything = _OPEN.search(declared) is not None
    only_hashes = bool(keys) and not anything and names.isdisjoint(("Data", "Struct"))
    return _Allowed(
        names=names,
        anything=anything,
        strings=anything or any(map(_STRINGS.fullmatch, names)),
        integer_keys=only_hashes and all(map(_INTEGERS.fullmatch, keys)),
        string_keys=not anything and all(map(_STRINGS.fullmatch, keys)),
    )


def restored(stored: Value, parameter: Parameter | None) -> Value:
    """The value that the manifests saw, with `Printed` wherever its type is in doubt."""
    declared = str(parameter.type) if parameter else ""
    if parameter and parameter.default is DEFAULT:
        declared = f"Variant[Default, {declared or 'Any'}]"
    return _value(stored, _allowed_by(declared))


def is_in_doubt(value: Value) -> bool:
    return any(isinstance(each, Printed) for each in _scalars(value))


def _scalars(value: Value) -> Iterator[Value]:
    if isinstance(value, Mapping):
        value = [*value, *value.values()]
    if is_array(value):
        for item in value:
            yield from _scalars(item)
    else:
        yield value


def _value(stored: Value, allowed: _Allowed) -> Value:
    if isinstance(stored, list):
        return [_value(item, allowed) for item in stored]
    if isinstance(stored, dict):
        return {_key(key, allowed): _value(item, allowed) for key, item in stored.items()}
    return _text(stored, allowed) if isinstance(stored, str) else stored


def _key(key: Value, allowed: _Allowed) -> Value:
    if allowed.string_keys or not isinstance(key, str):
        return key
    if _INTEGER.fullmatch(key):
        return int(key) if allowed.integer_keys else Printed(text=key)
    return Printed(text=key) if _OTHER_KEY.fullmatch(key) else _text(key, allowed)


def _text(text: str, allowed: _Allowed) -> Value:
    if is_deferred(text) or _SENSITIVE.fullmatch(text):
        return UNKNOWN
    if allowed.may_be("Regexp") and (regexp := _REGEXP.fullmatch(text)):
        return Printed(text=text) if allowed.strings else Regex(regexp[1])
    is_timestamp = allowed.may_be("Timestamp") and _TIMESTAMP.fullmatch(text)
    # The word is too common a name to be doubted wherever a type is open.
    is_default = "Default" in allowed.names and text == "default"
    if is_timestamp or is_default or allowed.names & _FREE_FORM:
        return Printed(text=text)
    return text
