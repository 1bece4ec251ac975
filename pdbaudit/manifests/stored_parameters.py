"""Recovers what a class or define parameter was before PuppetDB stored it as JSON.

Puppet stores as text whatever JSON lacks: a Regexp as `/^lb/`, the key 1 as `1`, a Binary as
base64. The parameter's declared type tells some of these from real strings. The rest become
`Printed`: a value of which only the text is known.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from pdbaudit.manifests.syntax import DEFAULT, Parameter
from pdbaudit.puppet.resources import is_deferred
from pdbaudit.puppet.values import UNKNOWN, Printed, Regex, Value, is_array

_LITERAL = re.compile(r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+"|/(?:\\.|[^/\\])*+/|#.*""")
_TYPE_NAME = re.compile(r"[A-Z][\w:]*")
# Anything at all, a collection of anything, or an alias other than stdlib's strings and ports.
_OPEN_TYPE = re.compile(
    r"^\s*$|\b(Any|RichData|Scalar)\b|\b(Array|Collection|Hash|NotUndef|Tuple)\b(?!\s*\[)"
    r"|(?<![\w:])(?!Stdlib::)\w+::"
)
_KEY_TYPE = re.compile(r"\bHash\s*\[\s*([\w:]+)")
_INTEGERS = re.compile(r"Integer|Stdlib::Port(::\w+)?")
_STRINGS = re.compile(r"String|Enum|Pattern|Data|ScalarData|Stdlib::(?!Port).*")
# A value of one of these types may be stored as any text.
_FREE_FORM = frozenset({"Binary", "SemVer", "SemVerRange", "Timespan", "Type", "URI"})

_REGEXP = re.compile(r"/((?:\\.|[^/\\])*+)/", re.DOTALL)
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT[\d:]{8}\.\d{9} UTC")
_SENSITIVE = re.compile(r"#<Sensitive \[value redacted\]:\d+>")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_OTHER_KEY = re.compile(r"true|false|-?[0-9]+\.[0-9]+")


@dataclass(frozen=True)
class _Allowed:
    """What a declared data type lets a value hold, at any depth."""

    names: frozenset[str]  # the type names in it
    anything: bool  # some part of the value may be of any type
    strings: bool  # some part may be a String
    integer_keys: bool  # hash keys are all integers
    string_keys: bool  # hash keys are all strings

    def may_be(self, type_name: str) -> bool:
        return self.anything or type_name in self.names


@lru_cache(maxsize=4096)
def _allowed_by(declared: str) -> _Allowed:
    """Work out what a data type, such as `Hash[Integer, Regexp]`, allows, from its text."""
    declared = _LITERAL.sub("", declared)
    names, keys = frozenset(_TYPE_NAME.findall(declared)), _KEY_TYPE.findall(declared)
    anything = _OPEN_TYPE.search(declared) is not None
    only_hashes = bool(keys) and not anything and names.isdisjoint(("Data", "Struct"))
    return _Allowed(
        names=names,
        anything=anything,
        strings=anything or any(_STRINGS.fullmatch(name) for name in names),
        integer_keys=only_hashes and all(_INTEGERS.fullmatch(key) for key in keys),
        string_keys=not anything and all(_STRINGS.fullmatch(key) for key in keys),
    )


def restore_parameter(stored: Value, parameter: Parameter | None) -> Value:
    """Return the value that the manifests saw, with `Printed` wherever its type is in doubt."""
    declared = str(parameter.type) if parameter else ""
    if parameter and parameter.default is DEFAULT:
        declared = f"Variant[Default, {declared or 'Any'}]"
    return _restore_value(stored, _allowed_by(declared))


def is_in_doubt(value: Value) -> bool:
    """Tell whether a restored value holds a `Printed` anywhere, even as a key."""
    if isinstance(value, Mapping):
        value = [*value, *value.values()]
    if is_array(value):
        return any(is_in_doubt(item) for item in value)
    return isinstance(value, Printed)


def _restore_value(stored: Value, allowed: _Allowed) -> Value:
    if isinstance(stored, list):
        return [_restore_value(item, allowed) for item in stored]
    if isinstance(stored, dict):
        return {
            _restore_key(key, allowed): _restore_value(item, allowed)
            for key, item in stored.items()
        }
    return _restore_text(stored, allowed) if isinstance(stored, str) else stored


def _restore_key(key: Value, allowed: _Allowed) -> Value:
    """Return a hash key as it was. JSON has made a string of every key."""
    if allowed.string_keys or not isinstance(key, str):
        return key
    if _INTEGER.fullmatch(key):
        return int(key) if allowed.integer_keys else Printed(text=key)
    return Printed(text=key) if _OTHER_KEY.fullmatch(key) else _restore_text(key, allowed)


def _restore_text(text: str, allowed: _Allowed) -> Value:
    """Return what a stored string was: itself, a Regex, a `Printed`, or UNKNOWN if withheld."""
    if is_deferred(text) or _SENSITIVE.fullmatch(text):
        return UNKNOWN
    if allowed.may_be("Regexp") and (regexp := _REGEXP.fullmatch(text)):
        return Printed(text=text) if allowed.strings else Regex(regexp[1])
    is_timestamp = allowed.may_be("Timestamp") and _TIMESTAMP.fullmatch(text)
    # The keyword `default` is stored as "default", which is also a common string. So it is doubted
    # only if the type names Default, and not whenever the type allows anything.
    is_default = "Default" in allowed.names and text == "default"
    if is_timestamp or is_default or allowed.names & _FREE_FORM:
        return Printed(text=text)
    return text
