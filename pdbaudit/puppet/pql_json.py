"""The ways in which PuppetDB and PostgreSQL write JSON, where a query can tell them apart."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping

from pdbaudit.puppet.values import Value


def as_stored(value: Value) -> Value:
    """Return the value with the keys of its hashes in PostgreSQL's order, shortest first."""
    return _with_keys_sorted(value, lambda key: (len(key.encode()), key.encode()))


def as_text(value: Value) -> str:
    """Return the text that PostgreSQL makes of a JSON value, to match a regex against."""
    return value if isinstance(value, str) else json.dumps(as_stored(value), ensure_ascii=False)


def serialised(value: Value) -> str:
    """Return the JSON that PuppetDB writes for a parameter."""
    # Clojure reads a key with a slash as a namespace and a name, and sorts it after the others.
    ordered = _with_keys_sorted(value, lambda key: ("/" in key and key != "/", key.split("/", 1)))
    text = json.dumps(ordered, ensure_ascii=False, separators=(",", ":"))
    return re.sub(r"(\\\\|\\u)((?<=u)\w{4})?", lambda code: code[1] + (code[2] or "").upper(), text)


def resource_hash(type_: str, title: str, parameters: Mapping[str, Value]) -> str:
    """Return the column `resource` of a resource."""
    content = serialised([type_, title, parameters]).encode()
    return hashlib.sha1(content, usedforsecurity=False).hexdigest()


def _with_keys_sorted(value: Value, order: Callable[[str], Value]) -> Value:
    if isinstance(value, Mapping):
        return {key: _with_keys_sorted(value[key], order) for key in sorted(value, key=order)}
    if isinstance(value, list):
        return [_with_keys_sorted(item, order) for item in value]
    return value
