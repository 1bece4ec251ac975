"""Puppet's operators, and those of its pure functions that collectors use, in Python.

`_FUNCTIONS` at the end lists them. Each takes values that may be Unknown. Any other function, and
any arguments that an implementation does not understand, give UNKNOWN.
"""

import operator
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict, any_of, known, negated
from pdbaudit.puppet import regexes
from pdbaudit.puppet.resources import capitalised
from pdbaudit.puppet.values import (
    MAX_TEXT,
    UNKNOWN,
    Printed,
    Reference,
    Regex,
    TypeName,
    Unknown,
    Value,
    equals,
    interpolated,
    is_array,
    is_number,
    truth,
)

_MAX_ITEMS = 10_000
_INSTANCES: dict[str, Callable[[Value], bool]] = {
    "Array": is_array,
    "Boolean": lambda value: isinstance(value, bool),
    "Hash": lambda value: isinstance(value, Mapping),
    "Integer": lambda value: type(value) is int,
    "Notundef": lambda value: value is not None,
    "Numeric": is_number,
    "String": lambda value: isinstance(value, str),
    "Undef": lambda value: value is None,
}
_OTHER_DATA_TYPES = frozenset(
    {"Any", "Collection", "Data", "Enum", "Float", "Optional", "Pattern", "Regexp", "Resource"}
    | {"Scalar", "Sensitive", "Struct", "Tuple", "Type", "Variant"}
)


def apply(name: str, arguments: list[Value]) -> Value:
    """Return the result of the named function or operator, or UNKNOWN."""
    function = _FUNCTIONS.get(name)
    if function is None:
        return UNKNOWN
    try:
        result = function(*arguments)
    except (TypeError, ValueError, IndexError):
        return UNKNOWN
    return result if _is_small(result) or name in ("[]", "dig", "get") else UNKNOWN


def _is_small(value: Value) -> bool:
    """Tell whether a value is within the size limits. `$b = [$a, $a]` doubles each time."""
    if isinstance(value, str):
        return len(value) <= MAX_TEXT
    pending, size = [(value, 0)], 0
    while pending:
        item, depth = pending.pop()
        if isinstance(item, list | tuple | dict):
            size += len(item)
            if size > _MAX_ITEMS or depth > 20:
                return False
            inside = item.values() if isinstance(item, dict) else item
            pending += [(inner, depth + 1) for inner in inside]
    return True


def as_value(verdict: Verdict) -> Value:
    """Return YES, NO or MAYBE as the Puppet value true, false or UNKNOWN."""
    return UNKNOWN if verdict is MAYBE else verdict is YES


def fits(value: Value, option: Value) -> Verdict:
    """Return whether the option of a `case` or a selector matches the value."""
    if isinstance(option, Regex | TypeName) and isinstance(value, Unknown):
        return MAYBE
    if isinstance(option, Printed) and not option.text.isdecimal():
        return MAYBE  # It may be a Regexp, a type or `default`.
    if isinstance(option, TypeName):
        return known(_INSTANCES[option.name](value)) if option.name in _INSTANCES else MAYBE
    if isinstance(option, Regex):
        if not isinstance(value, str):
            return NO
        pattern = regexes.compiled(option.source, value)
        return MAYBE if pattern is None else known(pattern.search(value) is not None)
    if is_array(option) and is_array(value):
        # The items of an option may be patterns, which fit what they do not equal.
        return max(equals(value, option), MAYBE)
    return MAYBE if isinstance(option, Mapping | Reference) else equals(value, option)


def _match(value: Value, pattern: Value) -> Verdict:
    """Return the result of `value =~ pattern`."""
    if isinstance(pattern, str):
        pattern = Regex(pattern)
    return fits(value, pattern) if isinstance(pattern, Regex | TypeName) else MAYBE


def _in(needle: Value, haystack: Value) -> Value:
    if isinstance(haystack, str) and isinstance(needle, str):
        return needle.lower() in haystack.lower()
    if is_array(haystack) or isinstance(haystack, Mapping):
        return as_value(any_of(fits(item, needle) for item in haystack))
    return False if haystack is None else UNKNOWN


def _index(value: Value, key: Value) -> Value:
    """Return the result of `value[key]`. For a resource type it is a reference."""
    if isinstance(value, Mapping) and isinstance(key, str | int):
        return UNKNOWN if _is_key_in_doubt(value, key) else value.get(key)
    if isinstance(value, Mapping) and isinstance(key, Printed):
        return value.get(key, UNKNOWN)
    if is_array(value) and type(key) is int:
        return value[key] if -len(value) <= key < len(value) else None
    if isinstance(value, TypeName) and isinstance(key, str):
        if value.name in _INSTANCES or value.name in _OTHER_DATA_TYPES:
            return UNKNOWN
        return Reference(value.name, capitalised(key) if value.name == "Class" else key)
    return UNKNOWN


def _is_key_in_doubt(value: Mapping[Value, Value], key: str | int) -> bool:
    """Tell whether the hash has a stored key that prints like `key`, of unknown type."""
    return Printed(text=str(interpolated([key]))) in value


def _dig(value: Value, *keys: Value) -> Value:
    for key in keys:
        if value is not None:
            value = _index(value, key)
    return value


def _get(value: Value, path: Value, default: Value = None) -> Value:
    """Follow a dotted path such as "disks.0.size" into the value. Quoted keys are not read."""
    if not isinstance(path, str) or "'" in path or '"' in path:
        return UNKNOWN
    keys = [int(key) if key.isdecimal() else key for key in path.split(".") if key]
    result = _dig(value, *keys)
    return default if result is None else result


def _hash(*items: Value) -> Value:
    """Build a hash literal from alternating keys and values."""
    if not all(isinstance(key, str | int) for key in items[::2]):
        return UNKNOWN
    return dict(zip(items[::2], items[1::2], strict=True))


def _plus(left: Value, right: Value) -> Value:
    if is_array(left) and not isinstance(right, Unknown | Mapping):
        return [*left, *(right if is_array(right) else [right])]
    if isinstance(left, Mapping) and isinstance(right, Mapping):
        return {**left, **right}
    return _numeric(operator.add, left, right)


def _numeric(function: Callable[..., Value], *numbers: Value) -> Value:
    """Apply an arithmetic function if all arguments are 64-bit numbers, or return UNKNOWN."""
    usable = all(is_number(number) and abs(number) < 2**63 for number in numbers)
    return function(*numbers) if usable else UNKNOWN


def _textual(function: Callable[[str], str], value: Value) -> Value:
    """Apply a string function to a string, or to each string of an array."""
    if isinstance(value, Unknown) and function in (str.lower, str.upper):
        return Unknown(tuple(map(function, value.pieces)))
    if is_array(value):
        return [_textual(function, item) for item in value]
    return function(value) if isinstance(value, str) else UNKNOWN


def _pick(*values: Value) -> Value:
    """Return the first value that is neither undef nor empty, as stdlib's `pick` does."""
    for value in values:
        if isinstance(value, Unknown) and value.could_be(""):
            break
        if value is not None and value != "":
            return value
    return UNKNOWN


def _empty(value: Value) -> Value:
    if isinstance(value, Unknown):
        return UNKNOWN if value.could_be("") else False
    return value is None or (not is_number(value) and len(value) == 0)


def _flat(value: Value) -> Iterator[Value]:
    """Yield the items of nested arrays."""
    if is_array(value):
        for item in value:
            yield from _flat(item)
    else:
        yield value


def _flatten(*values: Value) -> Value:
    items = list(_flat(values))
    return UNKNOWN if UNKNOWN in items else items


def _join(items: Value, separator: Value = "") -> Value:
    if not is_array(items):
        return UNKNOWN
    parts = []
    for item in _flat(items):
        parts += [separator, item]
    return interpolated(parts[1:])


def _sprintf(template: Value, *values: Value) -> Value:
    """Format a string. Only `%s`, and `%d` of an integer, are known."""
    first, *rest = re.split(r"(%.?)", template)
    parts, unused = [first], list(values)
    for code, text in zip(rest[::2], rest[1::2], strict=True):
        value = "%" if code == "%%" else unused.pop(0)
        if code not in ("%s", "%%") and not (code == "%d" and type(value) is int):
            # Where a code such as `%02d` or `%<name>s` ends is not known, nor what it consumes.
            return interpolated([*parts, UNKNOWN])
        parts += [value, text]
    return interpolated(parts)


def _split(text: Value, separator: Value) -> Value:
    """Split a string as Ruby does. Patterns that Ruby treats specially give UNKNOWN."""
    pattern = _pattern(separator, text)
    if pattern is None or pattern.groups or pattern.match("") or pattern.pattern == " ":
        return UNKNOWN
    pieces = pattern.split(text)
    while pieces and not pieces[-1]:
        pieces.pop()
    return pieces


def _pattern(pattern: Value, subject: Value, ignore_case: bool = False) -> re.Pattern[str] | None:
    """Compile a Regexp or a string for use on `subject`, or return None if that cannot be done."""
    source = pattern.source if isinstance(pattern, Regex) else pattern
    if isinstance(source, str) and isinstance(subject, str):
        return regexes.compiled(source, subject, ignore_case)
    return None


def _regsubst(text: Value, regex: Value, replacement: Value, flags: Value = "") -> Value:
    if not isinstance(replacement, str) or flags not in ("", "G", "I", "GI", "IG"):
        return UNKNOWN
    pattern = _pattern(regex, text, "I" in flags)
    if pattern is None or len(replacement) > 1000 or re.search(r"\\\D", replacement):
        return UNKNOWN

    def replace(match: re.Match[str]) -> str:
        return re.sub(r"\\(\d)", lambda group: match[int(group[1])] or "", replacement)

    return pattern.sub(replace, text, count=0 if "G" in flags else 1)


def _str2bool(value: Value) -> Value:
    word = str(value).lower() if isinstance(value, str | bool) else None
    if word in ("1", "t", "y", "true", "yes"):
        return True
    return False if word in ("", "0", "f", "n", "false", "no", "undef", "undefined") else UNKNOWN


def _member(items: Value, item: Value) -> Value:
    plain = is_array(items) and all(isinstance(value, str) for value in [*items, item])
    return item in items if plain else UNKNOWN


def _has_key(value: Value, key: Value) -> Value:
    if not (isinstance(value, Mapping) and isinstance(key, str)) or _is_key_in_doubt(value, key):
        return UNKNOWN
    return key in value


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "[]": _index,
    "[,]": lambda *items: list(items),
    "{,}": _hash,
    "==": lambda left, right: as_value(equals(left, right)),
    "!=": lambda left, right: as_value(negated(equals(left, right))),
    "=~": lambda value, pattern: as_value(_match(value, pattern)),
    "!~": lambda value, pattern: as_value(negated(_match(value, pattern))),
    "in": _in,
    "unary !": lambda value: as_value(negated(truth(value))),
    "unary -": partial(_numeric, operator.neg),
    "+": _plus,
    "-": partial(_numeric, operator.sub),
    "*": partial(_numeric, operator.mul),
    "<": partial(_numeric, operator.lt),
    "<=": partial(_numeric, operator.le),
    ">": partial(_numeric, operator.gt),
    ">=": partial(_numeric, operator.ge),
    "String": lambda value: interpolated([value]),
    "capitalize": partial(_textual, str.capitalize),
    "dig": _dig,
    "downcase": partial(_textual, str.lower),
    "empty": _empty,
    "flatten": _flatten,
    "get": _get,
    "has_key": _has_key,
    "join": _join,
    "keys": lambda value: list(value) if isinstance(value, Mapping) else UNKNOWN,
    "length": len,
    "member": _member,
    "pick": _pick,
    "regsubst": _regsubst,
    "size": len,
    "split": _split,
    "sprintf": _sprintf,
    "str2bool": _str2bool,
    "strip": partial(_textual, str.strip),
    "upcase": partial(_textual, str.upper),
}
