"""A `puppetdb_query` cannot return what it is meant to.

Severity: error if PuppetDB refuses it, or else warning. Needs `--manifests`.

## Evidence

The query is worked out for each node that sends it, and one of these holds:

- PuppetDB refuses it, which stops the compile: for its syntax, as with `in []`,
  for a field that does not exist or a value of the wrong type, or for a regex.
- It asks for a type or a class in another case than PuppetDB stores, which is
  `Profile::Web`, or by a regex that no such name can match.
- It compares with a variable that was not expanded, as in single quotes.
- It, or a lambda over its rows, reads a parameter that the define or class does
  not have.
- It lacks `exported = true`, and so returns one title several times: for each
  node that declares or collects it.

A wrong case and a variable count only if they close every way through the
query: each branch of an `or`, and each item of an `in` list. A query that is
right, and returns nothing today, is no fault.

## Before

    puppetdb_query('resources[certname] { type = "Class" and title = "web" }')

## After

    puppetdb_query('resources[certname] { type = "Class" and title = "Web" }')

## How to accept it

    [[allow]]
    check = "broken-query"
    receiver = "monitor.*"
    reason = "it drops the repeats itself"

## What it cannot see

What a template does with the answer. A query that holds a `lookup()`, or that
pdbaudit cannot answer, is listed as not checked.
"""

import re
from collections import Counter
from typing import NamedTuple

from pdbaudit.checks.contract import Check, CheckInputs, Results
from pdbaudit.checks.findings import End, Occurrence, Severity
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import YES
from pdbaudit.common.wording import did_you_mean, some
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Copy, Flow, Flows
from pdbaudit.fleet.queries import QueryRun
from pdbaudit.manifests.defines import METAPARAMETERS
from pdbaudit.manifests.syntax import RowUse
from pdbaudit.puppet import regexes
from pdbaudit.puppet.pql_syntax import FieldTest, Filter, Select, Subquery, UnanswerableQueryError
from pdbaudit.puppet.regexes import fails_by_case
from pdbaudit.puppet.resources import Ref, capitalised

_VARIABLE = re.compile(r"\$\{(?:::)?[a-z_][^}]*\}|\$(?:::)?[a-z_]\w*(?:::\w+)*")
_MAIN_CLASS = "main"  # the one title of a class that is stored in lower case


class _Flaw(NamedTuple):
    """What is wrong with a query."""

    what: str  # completes "A query in CLASS ..."
    why: str
    fix: str
    repeated: tuple[Ref, ...] = ()  # the resources that it returns more than once
    severity: Severity = "warning"


class _Mistake(NamedTuple):
    """A comparison that no row can pass."""

    why: str
    correction: str  # completes "Write ..."


def find(inputs: CheckInputs) -> Results:
    fleet = inputs.fleet
    flawed: dict[tuple[str, _Flaw], list[QueryRun]] = {}
    maybe_unchecked = []
    # Nodes that send the same query share one answer, so it is judged once.
    for answer, runs in grouped(fleet.queries.runs, lambda run: run.answer).items():
        certain = [run for run in runs if run.is_certain]
        if certain and (flaw := _find_flaw(fleet, certain[0])):
            location = str(certain[0].collected_at.location)
            flawed.setdefault((location, flaw), []).extend(certain)
        # A query that is reported as refused is not listed as not checked too.
        if not (certain and answer.is_rejected):
            maybe_unchecked += runs
    for (_, flaw), runs in flawed.items():
        yield _describe(flaw, runs)
    yield from fleet.queries.unresolved(maybe_unchecked)


def _find_flaw(fleet: Fleet, run: QueryRun) -> _Flaw | None:
    """Return the first flaw of the query that this node sends, or None if it seems right."""
    if run.answer.is_rejected:
        what = "is refused by PuppetDB, which stops the compile"
        return _Flaw(what, f"it {run.answer.refusal}", "Correct the query", severity="error")
    select = run.answer.select
    if select is None:
        return None

    # Only the manifest's own text can hold a variable. A parameter's dollar may be in a secret.
    manifest_text = run.call.inputs.literal_text if run.call and not run.answer.exports else ""
    if mistakes := list(dict.fromkeys(_find_mistakes(select, manifest_text))):
        why = "; ".join(mistake.why for mistake in mistakes[:3])
        corrections = some(dict.fromkeys(mistake.correction for mistake in mistakes))
        return _Flaw("can never match", why, f"Write {corrections}")

    queries = [select]
    for query in queries:  # the list grows by the subqueries
        if flaw := _find_unknown_parameter(fleet, query, run):
            return flaw
        queries += [part.query for part in query.required if isinstance(part, Subquery)]
    return _find_repeated_titles(fleet, select, run.call.row_use) if run.call else None


def _find_mistakes(select: Select, manifest_text: str) -> list[_Mistake]:
    """Return the mistakes that keep every row from passing the filter, or [] if one may pass."""
    capitalised_fields = {"type"} if select.entity == "resources" else set()
    return _find_mistakes_in(select.filter, manifest_text, capitalised_fields, is_negated=False)


def _find_mistakes_in(
    condition: Filter, manifest_text: str, capitalised_fields: set[str], is_negated: bool
) -> list[_Mistake]:
    """Return the mistakes that make one part of a filter always fail, or [] if it may pass.

    `capitalised_fields` are those that hold names such as `Profile::Web` in this part.
    """
    if isinstance(condition, Subquery | FieldTest) and is_negated:
        return []  # the opposite of a comparison that always fails passes
    if isinstance(condition, Subquery):
        return _find_mistakes(condition.query, manifest_text)
    if isinstance(condition, FieldTest):
        mistakes, is_name = [], condition.field in capitalised_fields
        for value in condition.value if condition.operator == "in" else [condition.value]:
            if not (mistake := _find_mistake_in_value(condition, value, is_name, manifest_text)):
                return []
            mistakes.append(mistake)
        return mistakes

    if condition.operator == "not":
        is_negated = not is_negated
    # Under a negation, `or` acts as `and` does, and the other way round.
    needs_all_parts = (condition.operator == "or") == is_negated
    is_about_classes = any(_selects_only_classes(part) for part in condition.parts)
    if is_about_classes and capitalised_fields and needs_all_parts and not is_negated:
        capitalised_fields = {"type", "title"}
    mistakes = []
    for part in condition.parts:
        in_part = _find_mistakes_in(part, manifest_text, capitalised_fields, is_negated)
        if needs_all_parts and in_part:
            return in_part
        if not needs_all_parts and not in_part:
            return []
        mistakes += in_part
    return mistakes


def _selects_only_classes(condition: Filter) -> bool:
    """Return whether only resources of the type Class can pass the condition."""
    if isinstance(condition, FieldTest):
        spellings = (("=", "Class"), ("in", ("Class",)), ("~", "^Class$"))
        return condition.field == "type" and (condition.operator, condition.value) in spellings
    if isinstance(condition, Subquery) or condition.operator == "not":
        return False
    parts = [_selects_only_classes(part) for part in condition.parts]
    return any(parts) if condition.operator == "and" else all(parts)


def _find_mistake_in_value(
    test: FieldTest, value: object, is_name: bool, manifest_text: str
) -> _Mistake | None:
    """Return the mistake if the value is an unexpanded variable, or a name in the wrong case."""
    if not isinstance(value, str):
        return None
    if (variable := _VARIABLE.search(value)) and variable[0] in manifest_text:
        why = f"{variable[0]} is in single quotes, so the variable is not expanded"
        return _Mistake(why, "the query in double quotes")
    if not is_name:
        return None
    if test.operator != "~":
        if value == capitalised(value) or (test.field, value) == ("title", _MAIN_CLASS):
            return None
        stored = f'"{capitalised(value)}"'
        why = f'it asks for the {test.field} "{value}", and PuppetDB stores {stored}'
        return _Mistake(why, stored)

    if not fails_by_case(value):
        return None
    pattern = regexes.compiled(value, _MAIN_CLASS)
    if test.field == "title" and (pattern is None or pattern.search(_MAIN_CLASS)):
        return None
    why = f'no {test.field} can match "{value}", as PuppetDB stores names like "Profile::Web"'
    return _Mistake(why, "each part of the name with only its first letter in capitals")


def _find_unknown_parameter(fleet: Fleet, select: Select, run: QueryRun) -> _Flaw | None:
    """Return a flaw if the query or its caller reads a parameter that the class or define lacks."""
    is_about_classes = select.allowed_values("type") == ("Class",)
    names = select.allowed_values("title" if is_about_classes else "type") or ()
    if select.entity != "resources" or len(names) != 1:
        return None
    code_name = str(names[0])
    declared = fleet.manifests.parameters_of(run.node.environment, code_name)
    if declared is None:
        return None

    fields = list(select.fields)
    fields += [test.field for test in select.required if isinstance(test, FieldTest)]
    if run.call and select is run.answer.select:
        fields += [f"parameters.{name}" for name in sorted(run.call.row_use.parameters)]
    # Another environment may have a version of the code that does have the parameter.
    stored = [*fleet.exports.of_type(code_name), *fleet.declared.instances_of(code_name.lower())]
    for field in fields:
        column, _, path = field.partition(".")
        name = re.split(r"[.\[]", path)[0].strip('"')
        if column != "parameters" or name in ("", *declared, *METAPARAMETERS):
            continue
        if not any(name in resource.parameters for resource in stored):
            why = f"{code_name} has no parameter {name}.{did_you_mean(name, declared)}"
            return _Flaw("reads a parameter that is not there", why, "Name one that it has")
    return None


def _find_repeated_titles(fleet: Fleet, select: Select, use: RowUse) -> _Flaw | None:
    """Return a flaw if a query for exports lacks `exported = true`, and so repeats a title."""
    if select.entity != "resources" or select.summarises:
        return None
    # Code that reads the certname means to get one row for each node.
    if use.drops_repeats or "certname" in (use.columns or select.fields):
        return None
    if select.allowed_values("exported") or not select.allowed_values("type"):
        return None
    try:
        exports = fleet.queries.rows.exported(select)
        others = fleet.queries.rows.not_exported(select) if exports else []
    except UnanswerableQueryError:
        return None
    unexported = Counter(row["source"].ref for row, verdict in others if verdict is YES)
    exported = {row["source"].ref for row, verdict in exports if verdict is YES}
    repeated = sorted(ref for ref, times in unexported.items() if times > 1 or ref in exported)
    if not repeated:
        return None
    why = f"it also returns what nodes declare or collect, and so repeats {some(repeated)}"
    return _Flaw("returns a title twice", why, "Add `and exported = true`", tuple(repeated))


def _describe(flaw: _Flaw, runs: list[QueryRun]) -> Occurrence:
    """Return the occurrence, with a row for each node, or for each repeated title and node."""
    by_node = grouped(runs, lambda run: run.node)
    copies: list[Copy | None] = [Copy(ref.type, ref.title, {}) for ref in flaw.repeated]
    rows = []
    for copy in copies or [None]:
        for node in sorted(by_node):
            rows.append(Flow(None, node, copy, by_node[node][0].collected_at))
    call = runs[0].collected_at
    return Occurrence(
        severity=flaw.severity,
        message=f"A query in {call.code_name} {flaw.what}",
        fix=f"{flaw.fix} at {call.location}.",
        edits=(End.COLLECTOR,),
        rows=Flows.of(rows),
        collecting=call.code_name,
        subject=flaw.what,
        evidence=(flaw.why,),
    )


CHECK = Check(find, requires_manifests=True)
