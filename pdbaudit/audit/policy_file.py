"""Reads a policy from its TOML file, and refuses one with mistakes.

`load_policy` finds the mistakes that the file alone shows. `require_known_names` finds those that
need the fleet: a mistyped fact, class or tag, which would silently make a rule match nothing.
"""

import re
import tomllib
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec

from pdbaudit.checks import CHECKS
from pdbaudit.checks.policy import ENVIRONMENT, SELECTORS, Policy, Rule, fact_text, fact_texts
from pdbaudit.common.arguments import as_path
from pdbaudit.common.errors import CannotAuditError, UsageError
from pdbaudit.common.files import read_text
from pdbaudit.common.grouping import matches_any
from pdbaudit.common.wording import KnownNames, did_you_mean, is_typo
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.formats.data_syntaxes import LONG_DOTTED_KEY
from pdbaudit.formats.dialect import SYNTAXES
from pdbaudit.formats.programs import Program
from pdbaudit.puppet.resources import capitalised, code_name

_Table = dict[str, Any]
_Text = Annotated[str, msgspec.Meta(pattern=r"\S")]
_FilledTable = Annotated[_Table, msgspec.Meta(min_length=1)]

_SETTINGS = ("boundaries", "local", "repeatable_sections", "repeatable_keys", "same_environment")
_RULE_KEYS = {
    "boundary": (*SELECTORS, "fact", "reason"),
    "restrict": (*SELECTORS, "to_class", "to_facts", "from_class", "from_facts", "reason"),
    "require": (*SELECTORS, "to_class", "to_facts", "reason"),
    "allow": (*SELECTORS, "id", "check", "exporter", "receiver", "reason", "until"),
}
# The values of these keys are Puppet names, in which case does not matter.
_NAME_KEYS = ("type", "tag", "exported_by", "to_class", "from_class")
# `marks` recognise a program by a file's text. A policy names the program's paths instead.
_PROGRAM_KEYS = tuple(key for key in Program.__annotations__ if key != "marks")


def load_policy(path: Path | str) -> Policy:
    """Read a policy file. Raise UsageError if it has a mistake."""
    path = as_path(path, "load_policy")
    text = read_text(path, "policy")
    try:
        if LONG_DOTTED_KEY.search(text):  # tomllib would take minutes to nest these tables
            raise RecursionError
        return _parse_policy(tomllib.loads(text))
    except RecursionError:
        raise UsageError(f"The policy {path} is nested too deep.") from None
    except ValueError as error:
        ending = "" if str(error).endswith((".", "?")) else "."
        raise UsageError(f"In the policy {path}: {error}{ending}") from None


def _parse_policy(document: _Table) -> Policy:
    fields: _Table = {}
    for key, value in document.items():
        _require_known_key(key, (*_SETTINGS, *_RULE_KEYS, "program"), "at the top")
        if key in _RULE_KEYS:
            fields[key] = [_parse_rule(key, name, table) for name, table in _tables(key, value)]
        elif key == "program":
            fields[key] = [_parse_program(name, table) for name, table in _tables(key, value)]
        elif key == "same_environment":
            advice = f'{key} must be a list of lists: [["production", "feature_*"]]'
            fields[key] = [_texts(group, key) for group in _convert(value, list[list[Any]], advice)]
        else:
            fields[key] = _texts(value, key)
    return Policy(**fields)


def _tables(key: str, value: Any) -> Iterator[tuple[str, _Table]]:
    """Yield each table of an array of tables, after a name for it such as "[[allow]] 2"."""
    advice = f"write each {key} as [[{key}]], with double brackets"
    if key == "boundary":
        advice += ", or list facts as boundaries"
    for number, table in enumerate(_convert(value, list[_Table], advice), 1):
        yield f"[[{key}]] {number}", table


def _parse_program(name: str, table: _Table) -> Program:
    fields: _Table = {}
    for key, value in table.items():
        _require_known_key(key, _PROGRAM_KEYS, f"in {name}")
        texts = _texts(value, f"{key} in {name}")
        fields[key] = " ".join(texts) if key in ("name", "syntax") else texts
    program = Program(**fields)
    if not program.paths and not program.drop_ins:
        raise ValueError(f"{name} needs paths or drop_ins")
    if program.syntax and program.syntax not in SYNTAXES:
        raise ValueError(f"syntax in {name} must be one of {', '.join(SYNTAXES)}")
    return program


def _parse_rule(kind: str, name: str, table: _Table) -> Rule:
    fields: _Table = {}
    for key, value in table.items():
        _require_known_key(key, _RULE_KEYS[kind], f"in {name}")
        fields[key] = _parse_rule_value(key, value, f"{key} in {name}")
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
    if kind == "allow" and table.keys() <= {"reason", "until"}:
        raise ValueError(f"{name} would accept every finding: say which check, exports or nodes")
    for pattern in rule.check:
        if not any(matches_any(check, [pattern]) for check in CHECKS):
            raise ValueError(f"{name} names no check: '{pattern}'.{did_you_mean(pattern, CHECKS)}")
    return rule


def _parse_rule_value(key: str, value: Any, where: str) -> Any:
    if key == "until":
        return _parse_date(value, where)
    if key in ("to_facts", "from_facts"):
        return _parse_facts(value, where)
    if key == "reason":
        return " ".join(_texts(value or [], where))
    if value == []:
        raise ValueError(f"{where} is empty")
    texts = _texts(value, where)
    return tuple(code_name(text) for text in texts) if key in _NAME_KEYS else texts


def _parse_date(value: Any, where: str) -> date:
    if isinstance(value, date):
        return value.date() if isinstance(value, datetime) else value
    try:
        return date.fromisoformat(_convert(value, str, where).strip())
    except ValueError:
        raise ValueError(f"{where} must be a date, such as 2027-06-30") from None


def _parse_facts(value: Any, where: str, prefix: str = "") -> dict[str, tuple[str, ...]]:
    """Return the allowed values of each fact, by its dotted name."""
    advice = f'{where} must be a table, such as {{ role = "backup" }}'
    facts: dict[str, tuple[str, ...]] = {}
    for key, wanted in _convert(value, _FilledTable, advice).items():
        if isinstance(wanted, dict):  # TOML turns an unquoted dotted key into nested tables.
            facts |= _parse_facts(wanted, where, f"{prefix}{key}.")
        else:
            values = wanted if isinstance(wanted, list) else [wanted]
            if not values:
                raise ValueError(f"{prefix}{key} in {where} is empty")
            facts[prefix + key] = _texts([fact_text(item) for item in values], where)
    return facts


def _require_known_key(key: str, known: tuple[str, ...], where: str) -> None:
    if key not in known:
        move_it = " It belongs above the first [[table]]"
        hint = move_it if key in _SETTINGS else did_you_mean(key, known)
        raise ValueError(f"unknown key '{key}' {where}.{hint}")


def _convert(value: Any, type_: Any, advice: str) -> Any:
    """Return the value if it has the type, and else raise ValueError with the advice."""
    try:
        return msgspec.convert(value, type_)
    except msgspec.ValidationError:
        raise ValueError(advice) from None


def _texts(value: Any, where: str) -> tuple[str, ...]:
    """Return a string, or a list of strings, as a tuple of stripped strings."""
    advice = f"{where} must be text in quotes, or a list of that, and not blank"
    texts = _convert(value if isinstance(value, list) else [value], list[_Text], advice)
    return tuple(text.strip() for text in texts)


def require_known_names(fleet: Fleet, policy: Policy, facts: Collection[str] = ()) -> None:
    """Raise CannotAuditError if the policy, or `facts`, has a name that seems to be mistyped."""
    boundaries = [fact for fact in policy.boundary_facts if fact != ENVIRONMENT]
    for fact in (*boundaries, *policy.node_facts, *facts):
        if not fleet.has_fact(fact):
            raise CannotAuditError(f"No node has the fact '{fact}'.{_suggest_fact(fleet, fact)}")

    known = fleet.catalogs.code_names
    for written in (*policy.local, *policy.classes):
        pattern = code_name(written)
        if not any(matches_any(name, [pattern]) for name in known):
            raise CannotAuditError(
                f"No node has a class or define called '{pattern}', which the policy or --local "
                f"names.{did_you_mean(pattern, known)}"
            )

    for rule in (*policy.restrict, *policy.require, *policy.boundary):
        _refuse_mistyped_type(fleet, rule)
        _refuse_mistyped_selectors(fleet, rule)
    # A mistyped fact value would hide findings only in a [[require]]. A [[restrict]] gets stricter.
    for rule in policy.require:
        for fact, wanted in rule.to_facts.items():
            _refuse_typo(rule, fact, wanted, (fact_texts(node.fact(fact)) for node in fleet.nodes))
    for rule in policy.allow:
        _refuse_mistyped_type(fleet, rule)


def _refuse_mistyped_type(fleet: Fleet, rule: Rule) -> None:
    unknown = []
    for name in rule.type:
        is_collected = fleet.manifests.collectors_of(capitalised(name))
        if not (name in fleet.catalogs.code_names or is_collected):
            unknown.append(capitalised(name))
    _refuse_typo(rule, "type", unknown, [fleet.exports.types])


def _refuse_mistyped_selectors(fleet: Fleet, rule: Rule) -> None:
    exports = fleet.exports
    classes = [name for name in rule.exported_by if name not in fleet.catalogs.code_names]
    _refuse_typo(rule, "exported_by", classes, (export.containers for export in exports))
    _refuse_typo(rule, "tag", rule.tag, (export.tags for export in exports))
    titles = [[export.title for export in exports], [node.name for node in fleet.nodes]]
    _refuse_typo(rule, "title", () if "class" in rule.type else rule.title, titles)
    _refuse_typo(rule, "target", rule.target, (fleet.concats.targets(export) for export in exports))


def _refuse_typo(
    rule: Rule, key: str, names: Sequence[str], lists_in_fleet: Iterable[Iterable[str]]
) -> None:
    """Raise if one of the names is not in the fleet, but is very like a name that is.

    A name that is like no other is fine: the rule may guard against exports that do not exist yet.
    """
    if not names:
        return
    in_fleet: set[str] = set()
    for values in lists_in_fleet:
        in_fleet.update(values)
    known = KnownNames(in_fleet)
    for name in names:
        is_pattern = re.search(r"[*?[]", name)
        if name in known or is_pattern:
            continue
        close = known.nearest(name, 0.6)
        if close and is_typo(name, close, 0.75 if key == "type" else 0.8):
            pattern = f"{name[:-1]}[{name[-1]}]"  # matches just the name, and is never refused
            raise CannotAuditError(
                f"Nothing has the {key} '{name}', which the policy's {rule.name} names. Did you "
                f"mean '{close}'? If the name is right, write it as the pattern '{pattern}'."
            )


def _suggest_fact(fleet: Fleet, fact: str) -> str:
    """Return " Did you mean ...?" for a fact that no node has, or "" if nothing is close."""
    name = fact.removeprefix("facts.")
    close = f"trusted.extensions.{name}" if name.startswith("pp_") else fleet.nearest_fact(name)
    return f" Did you mean '{close}'?" if close else ""
