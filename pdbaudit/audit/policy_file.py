"""Reading a policy from its TOML file."""

import re
import tomllib
from datetime import date, datetime
from pathlib import Path
from typing import Any

from pdbaudit.checks import CHECKS
from pdbaudit.common.errors import UsageError
from pdbaudit.common.patterns import matches_any
from pdbaudit.common.wording import did_you_mean
from pdbaudit.model.policy import SELECTORS, Policy, Rule, fact_text
from pdbaudit.puppet.names import code_name

LARGEST_POLICY = 1 << 20


# tomllib's time and memory grow with the square of a dotted key's length.
_LONG_DOTTED_KEY = re.compile(
    r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){100}"""
)


_CODE_KEYS = ("type", "tag", "exported_by", "to_class")


_LISTS = ("boundaries", "local", "repeatable_sections", "repeatable_keys")


_RULE_KEYS = {
    "restrict": (*SELECTORS, "to_class", "to_facts", "reason"),
    "require": (*SELECTORS, "to_class", "to_facts", "reason"),
    "allow": (*SELECTORS, "id", "check", "exporter", "receiver", "reason", "until"),
}


def load_policy(path: Path | str) -> Policy:
    try:
        with Path(path).open("rb") as stream:
            content = stream.read(LARGEST_POLICY + 1)
        if len(content) > LARGEST_POLICY:
            raise ValueError(f"it is larger than {LARGEST_POLICY >> 20} MiB")
        text = content.decode("utf-8-sig")
        if _LONG_DOTTED_KEY.search(text):
            raise RecursionError
        return _policy(tomllib.loads(text))
    except OSError as error:
        raise UsageError(f"Cannot read the policy {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"The policy {path} is not UTF-8. Save it as UTF-8.") from None
    except RecursionError:
        raise UsageError(f"The policy {path} is nested too deep.") from None
    except ValueError as error:
        raise UsageError(
            f"In the policy {path}: {str(error).rstrip('.')}.".replace("?.", "?")
        ) from None


def _policy(given: dict[str, Any]) -> Policy:
    _refuse_unknown(given, (*_LISTS, "same_environment", *_RULE_KEYS), "at the top")
    groups = given.get("same_environment", [])
    if not isinstance(groups, list) or not all(isinstance(group, list) for group in groups):
        raise ValueError('same_environment must be a list of lists: [["production", "feature_*"]]')
    values: dict[str, Any] = {key: _texts(given.get(key, []), key) for key in _LISTS}
    for kind in _RULE_KEYS:
        tables = given.get(kind, [])
        if not isinstance(tables, list) or not all(isinstance(each, dict) for each in tables):
            raise ValueError(f"write each {kind} as [[{kind}]], with double brackets")
        values[kind] = tuple(_rule(kind, n, table) for n, table in enumerate(tables, 1))
    return Policy(same_environment=tuple(_texts(g, "same_environment") for g in groups), **values)


def _rule(kind: str, number: int, given: dict[str, Any]) -> Rule:
    name = f"[[{kind}]] {number}"
    _refuse_unknown(given, _RULE_KEYS[kind], f"in {name}")
    values: dict[str, Any] = {}
    for key, value in given.items():
        where = f"{key} in {name}"
        if key == "until":
            values[key] = _date(value, where)
        elif key == "to_facts":
            values[key] = _facts(value, where)
        elif key == "reason":
            values[key] = " ".join(_texts(value or [], where))
        elif not (texts := _texts(value, where)):
            raise ValueError(f"{where} is empty")
        else:
            values[key] = tuple(map(code_name, texts)) if key in _CODE_KEYS else texts
    rule = Rule(name, **values)
    if kind != "allow" and not rule.destination:
        raise ValueError(f"{name} needs to_class or to_facts")
    if kind != "allow" and not rule.selects_exports:
        raise ValueError(f"{name} needs one of {', '.join(SELECTORS)}")
    if kind == "allow" and not rule.reason:
        raise ValueError(f"{name} needs a reason")
    if kind == "allow" and given.keys() <= {"reason", "until"}:
        raise ValueError(f"{name} would accept every finding: say which check, exports or nodes")
    for check in rule.check:
        if not any(matches_any(each, [check]) for each in CHECKS):
            raise ValueError(f"{name} names no check: '{check}'.{did_you_mean(check, CHECKS)}")
    return rule


def _refuse_unknown(given: dict[str, Any], known: tuple[str, ...], where: str) -> None:
    for key in given:
        if key not in known:
            misplaced = key in (*_LISTS, "same_environment")
            hint = (
                " It belongs above the first [[table]]" if misplaced else did_you_mean(key, known)
            )
            raise ValueError(f"unknown key '{key}' {where}.{hint}")


def _texts(value: Any, where: str) -> tuple[str, ...]:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) and item.strip() for item in items):
        raise ValueError(f"{where} must be text in quotes, or a list of that, and not blank")
    return tuple(item.strip() for item in items)


def _date(value: Any, where: str) -> date:
    try:
        day = date.fromisoformat(value.strip()) if isinstance(value, str) else value
    except ValueError:
        day = None
    if not isinstance(day, date):
        raise ValueError(f"{where} must be a date, such as 2027-06-30")
    return day.date() if isinstance(day, datetime) else day


def _facts(value: Any, where: str, prefix: str = "") -> dict[str, tuple[str, ...]]:
    """Unquoted dotted keys reach us as nested tables."""
    if not isinstance(value, dict) or not value:
        raise ValueError(f'{where} must be a table, such as {{ role = "backup" }}')
    facts: dict[str, tuple[str, ...]] = {}
    for key, wanted in value.items():
        if isinstance(wanted, dict):
            facts |= _facts(wanted, where, f"{prefix}{key}.")
        else:
            listed = wanted if isinstance(wanted, list) else [wanted]
            facts[prefix + key] = _texts([fact_text(each) for each in listed], where)
    return facts
