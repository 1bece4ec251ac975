"""Reading a policy from its TOML file."""

import tomllib
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec

from pdbaudit.checks import CHECKS
from pdbaudit.checks.policy import SELECTORS, Policy, Rule, fact_text
from pdbaudit.common.arguments import as_path
from pdbaudit.common.errors import UsageError
from pdbaudit.common.patterns import matches_any
from pdbaudit.common.text_files import read_text
from pdbaudit.common.wording import did_you_mean
from pdbaudit.formats.programs import Program
from pdbaudit.formats.syntaxes import SYNTAXES
from pdbaudit.formats.syntaxes.toml_text import LONG_DOTTED_KEY
from pdbaudit.puppet.names import code_name

_Table = dict[str, Any]
_Text = Annotated[str, msgspec.Meta(pattern=r"\S")]
_FilledTable = Annotated[_Table, msgspec.Meta(min_length=1)]

_SETTINGS = ("boundaries", "local", "repeatable_sections", "repeatable_keys", "same_environment")
_CODE_KEYS = ("type", "tag", "exported_by", "to_class", "from_class")
_RULE_KEYS = {
    "boundary": (*SELECTORS, "fact", "reason"),
    "restrict": (*SELECTORS, "to_class", "to_facts", "from_class", "from_facts", "reason"),
    "require": (*SELECTORS, "to_class", "to_facts", "reason"),
    "allow": (*SELECTORS, "id", "check", "exporter", "receiver", "reason", "until"),
}
# Marks are regular expressions, which a policy has no need of: it knows its paths.
_PROGRAM_KEYS = tuple(key for key in Program.__annotations__ if key != "marks")


def load_policy(path: Path | str) -> Policy:
    path = as_path(path, "load_policy")
    text = read_text(path, "policy")
    try:
        if LONG_DOTTED_KEY.search(text):
            raise RecursionError
        return _policy(tomllib.loads(text))
    except RecursionError:
        raise UsageError(f"The policy {path} is nested too deep.") from None
    except ValueError as error:
        ending = "" if str(error).endswith((".", "?")) else "."
        raise UsageError(f"In the policy {path}: {error}{ending}") from None


def _policy(given: _Table) -> Policy:
    fields: _Table = {}
    for key, value in given.items():
        _require_known(key, (*_SETTINGS, *_RULE_KEYS, "program"), "at the top")
        if key in _RULE_KEYS:
            advice = f"write each {key} as [[{key}]], with double brackets"
            advice += ", or list facts as boundaries" if key == "boundary" else ""
            tables = _shaped(value, list[_Table], advice)
            fields[key] = tuple(_rule(key, number, each) for number, each in enumerate(tables, 1))
        elif key == "program":
            advice = "write each program as [[program]], with double brackets"
            tables = _shaped(value, list[_Table], advice)
            fields[key] = tuple(_program(number, each) for number, each in enumerate(tables, 1))
        elif key == "same_environment":
            advice = f'{key} must be a list of lists: [["production", "feature_*"]]'
            groups = _shaped(value, list[list[Any]], advice)
            fields[key] = tuple(_texts(group, key) for group in groups)
        else:
            fields[key] = _texts(value, key)
    return Policy(**fields)


def _program(number: int, given: _Table) -> Program:
    name = f"[[program]] {number}"
    fields: _Table = {}
    for key, value in given.items():
        _require_known(key, _PROGRAM_KEYS, f"in {name}")
        texts = _texts(value, f"{key} in {name}")
        fields[key] = " ".join(texts) if key in ("name", "syntax") else texts
    program = Program(**fields)
    if not program.paths and not program.drop_ins:
        raise ValueError(f"{name} needs paths or drop_ins")
    if program.syntax and program.syntax not in SYNTAXES:
        raise ValueError(f"syntax in {name} must be one of {', '.join(SYNTAXES)}")
    return program


def _rule(kind: str, number: int, given: _Table) -> Rule:
    name = f"[[{kind}]] {number}"
    fields: _Table = {}
    for key, value in given.items():
        _require_known(key, _RULE_KEYS[kind], f"in {name}")
        fields[key] = _rule_field(key, value, f"{key} in {name}")
    rule = Rule(name, **fields)
    if kind == "require" and not rule.destination:
        raise ValueError(f"{name} needs to_class or to_facts")
    if kind == "restrict" and not (rule.destination or rule.source):
        raise ValueError(f"{name} needs to_class or to_facts, or from_class or from_facts")
    if kind == "boundary" and not rule.fact:
        raise ValueError(f"{name} needs a fact")
    if kind != "allow" and not rule.selects_exports:
        raise ValueError(f"{name} needs one of {', '.join(SELECTORS)}")
    if kind == "allow" and not rule.reason:
        raise ValueError(f"{name} needs a reason")
    if kind == "allow" and given.keys() <= {"reason", "until"}:
        raise ValueError(f"{name} would accept every finding: say which check, exports or nodes")
    for pattern in rule.check:
        if not any(matches_any(check, [pattern]) for check in CHECKS):
            raise ValueError(f"{name} names no check: '{pattern}'.{did_you_mean(pattern, CHECKS)}")
    return rule


def _rule_field(key: str, value: Any, where: str) -> Any:
    if key == "until":
        return _date(value, where)
    if key in ("to_facts", "from_facts"):
        return _facts(value, where)
    if key == "reason":
        return " ".join(_texts(value or [], where))
    if value == []:
        raise ValueError(f"{where} is empty")
    texts = _texts(value, where)
    return tuple(map(code_name, texts)) if key in _CODE_KEYS else texts


def _require_known(key: str, known: tuple[str, ...], where: str) -> None:
    if key not in known:
        move_it = " It belongs above the first [[table]]"
        hint = move_it if key in _SETTINGS else did_you_mean(key, known)
        raise ValueError(f"unknown key '{key}' {where}.{hint}")


def _shaped(value: Any, shape: Any, advice: str) -> Any:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError:
        raise ValueError(advice) from None


def _texts(value: Any, where: str) -> tuple[str, ...]:
    advice = f"{where} must be text in quotes, or a list of that, and not blank"
    texts = _shaped(value if isinstance(value, list) else [value], list[_Text], advice)
    return tuple(map(str.strip, texts))


def _date(value: Any, where: str) -> date:
    if isinstance(value, date):
        return value.date() if isinstance(value, datetime) else value
    try:
        return date.fromisoformat(_shaped(value, str, where).strip())
    except ValueError:
        raise ValueError(f"{where} must be a date, such as 2027-06-30") from None


def _facts(value: Any, where: str, prefix: str = "") -> dict[str, tuple[str, ...]]:
    """Unquoted dotted keys reach us as nested tables."""
    advice = f'{where} must be a table, such as {{ role = "backup" }}'
    facts: dict[str, tuple[str, ...]] = {}
    for key, wanted in _shaped(value, _FilledTable, advice).items():
        if isinstance(wanted, dict):
            facts |= _facts(wanted, where, f"{prefix}{key}.")
        else:
            listed = wanted if isinstance(wanted, list) else [wanted]
            facts[prefix + key] = _texts(list(map(fact_text, listed)), where)
    return facts
