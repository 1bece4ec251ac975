"""A PuppetDB query cannot return what it is meant to.

Severity: error if PuppetDB refuses it, or else warning. Needs `--manifests`,
and `--compile` for a query that is sent from a function or a template.

## Evidence

The query is worked out for each node that sends it, and one of these holds:

- PuppetDB refuses it, which stops the compile: for its syntax, as with `in []`,
  for a field that does not exist or a value of the wrong type, or for a regex.
- It asks for a type or a class in another case than PuppetDB stores, which is
  `Profile::Web`, or by a regex that misses every name for that reason.
- It asks for a class or a define that neither the code nor any catalog has.
- It compares with a variable that was not expanded, as in single quotes.
- It, or a lambda over its rows, reads a parameter that the define or class does
  not have. Or the lambda reads a column that the query does not return.
- It is empty because it compares `'true'` with `true`, or `80` with `'80'`, or
  has a shell pattern such as `web*.example.com` for a regex.
- It needs a fact that no node has. That is info unless it looks like a typo.
- It lacks `exported = true`, and so returns one title several times: for each
  node that declares or collects it.

Each branch of an `or` is judged, but nothing under a `!`. A query that is right
and returns nothing today is no fault.

## Before

    puppetdb_query('resources[certname] { type = "Class" and title = "web" }')

## After

    puppetdb_query('resources[certname] { type = "Class" and title = "Web" }')

## What it cannot see

What a template does with the answer. Without `--compile`, a query that holds a
`lookup()` is listed as not checked. So is a class that may be in code which the
folders lack.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from pdbaudit.checks.contract import Check, CheckInputs, Consequences, Results, lowered
from pdbaudit.checks.findings import Occurrence, Severity
from pdbaudit.checks.shared.query_names import JudgedQuery, KnownCode, Mistake
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import YES
from pdbaudit.common.wording import did_you_mean, is_typo, some
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Copy, Flow, Flows
from pdbaudit.fleet.locations import Location
from pdbaudit.fleet.not_checked import NotChecked
from pdbaudit.fleet.queries import QueryRun
from pdbaudit.fleet.written_values import WrittenValues
from pdbaudit.manifests.defines import METAPARAMETERS
from pdbaudit.manifests.syntax import RowUse
from pdbaudit.puppet.pql_syntax import (
    FieldTest,
    Filter,
    Joined,
    Select,
    Subquery,
    UnanswerableQueryError,
)
from pdbaudit.puppet.resources import Ref

_DEAD_BRANCH = "has a branch that can never match"
_SHELL_PATTERN = re.compile(r"[\w.-]*[\w-]\*[\w.-]*")
_FACT_PATH = re.compile(r"(facts|trusted)(\.[\w-]+)+")


class _Flaw(NamedTuple):
    """The verdict on a whole query, with the mistakes that lead to it."""

    what: str  # completes "A query in CLASS ..."
    mistakes: tuple[Mistake, ...]
    repeated: tuple[Ref, ...] = ()  # the resources that it returns more than once
    severity: Severity = "warning"
    guess: str = ""  # why it may be meant


def find(inputs: CheckInputs) -> Results:
    fleet = inputs.fleet
    known, written = KnownCode(fleet), WrittenValues(fleet)
    flawed: dict[tuple[str, _Flaw], list[QueryRun]] = defaultdict(list)
    not_checked: dict[tuple[str, str], list[QueryRun]] = defaultdict(list)
    judge_fact = cache(partial(_judge_fact, fleet))
    certain = [run for run in fleet.queries.runs if run.is_certain]
    # Nodes that send the same query from the same line share one answer, so it is judged once.
    by_query = grouped(certain, lambda run: (run.answer, run.collected_at.location))
    for (answer, at), runs in by_query.items():
        flaw = None
        if answer.is_rejected:
            what = "is refused by PuppetDB, which stops the compile"
            refusal = Mistake(f"it {answer.refusal}", "correct the query")
            flaw = _Flaw(what, (refusal,), severity="error")
        elif answer.select:
            code = written.code_of(runs[0])
            judged = JudgedQuery(answer.select, known, code, bool(answer.exports))
            flaw = _find_flaw(fleet, runs[0], answer.select, judged, code)
            for fact in _facts_needed(answer.select) if answer.is_empty else ():
                flaw = flaw or judge_fact(fact)
            for name, why in judged.unknown_names.items():
                not_checked[name, why] += runs
        if flaw:
            flawed[str(at), flaw] += runs

    for (_, flaw), runs in flawed.items():
        # Nodes may get the same wrong value from different lines.
        lines = {run: [written.find(run, each.value) for each in flaw.mistakes] for run in runs}
        for same in grouped(lines.items(), lambda item: tuple(map(str, item[1]))).values():
            yield _describe(flaw, [run for run, _ in same], same[0][1])
    for (name, why), runs in not_checked.items():
        places = some(sorted({str(run.collected_at.location) for run in runs}))
        reason = f'no catalog has "{name}", which {places} asks for, but it may exist: {why}'
        yield NotChecked("unknown-class", reason, name, nodes=certnames(run.node for run in runs))
    # A query that is reported as refused is not listed as not checked too.
    refused = {run.answer for run in certain if run.answer.is_rejected}
    yield from fleet.queries.unresolved(r for r in fleet.queries.runs if r.answer not in refused)


def _find_flaw(
    fleet: Fleet, run: QueryRun, select: Select, judged: JudgedQuery, code: str
) -> _Flaw | None:
    """Return the first flaw of a query that PuppetDB accepts, or None if it seems right."""
    if not judged.may_match:
        return _Flaw("can never match", judged.mistakes)
    queries = [select]
    for query in queries:  # the list grows by the subqueries
        flaw = _find_unknown_parameter(fleet, query, run)
        if not flaw and run.answer.is_empty:
            flaw = _find_value_in_wrong_form(fleet, query)
        if flaw:
            return flaw
        queries += [part.query for part in query.required if isinstance(part, Subquery)]
    if run.call and (flaw := _find_unreturned_column(select, run.call.row_use)):
        return flaw

    # What a wrapper does with the rows is not read. It may use any column that it gets.
    in_wrapper = RowUse(set(select.fields or ["certname"]), drops_repeats="uniq" in code)
    if flaw := _find_repeated_titles(fleet, select, run.call.row_use if run.call else in_wrapper):
        return flaw
    return _Flaw(_DEAD_BRANCH, judged.mistakes) if judged.mistakes else None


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
            mistake = Mistake(why, "name one that it has", name)
            return _Flaw("reads a parameter that is not there", (mistake,))
    return None


def _facts_needed(select: Select) -> Iterator[str]:
    """Yield the dotted name of each fact that a node must have to be in a query's answer."""
    for test in select.required:
        if isinstance(test, Subquery):
            yield from _facts_needed(test.query)
        elif (select.entity, test.field, test.operator) == ("facts", "name", "="):
            yield str(test.value)
        elif _FACT_PATH.fullmatch(test.field) and test.operator != "is null":
            yield test.field.removeprefix("facts.")


def _judge_fact(fleet: Fleet, fact: str) -> _Flaw | None:
    """Return a flaw if no node has a fact that a query needs."""
    root = fact.partition(".")[0]
    is_unread = root in fleet.catalogs.fact_names and not fleet.has_fact(root)
    if is_unread or fleet.has_fact(fact):
        return None
    what, why = "asks for a fact that no node has", f'no node has the fact "{fact}"'
    close = fleet.nearest_fact(fact)
    if close and is_typo(fact, close, 0.8):
        return _Flaw(what, (Mistake(why, f'write "{close}"', fact),))
    mistake = Mistake(why, "name a fact that the nodes have", fact)
    return _Flaw(what, (mistake,), guess="a node may get that fact later")


def _find_value_in_wrong_form(fleet: Fleet, select: Select) -> _Flaw | None:
    """Return a flaw if an empty query has rows once one of its values is written otherwise."""
    for test in select.required:
        if not (isinstance(test, FieldTest) and (other := _in_other_form(test))):
            continue
        value, why, fix = other
        rewritten = replace(select, filter=_with_value(select.filter, test, value))
        if _has_rows(fleet, rewritten) and not _has_rows(fleet, select):
            mistake = Mistake(why, fix, test.field.removeprefix("parameters."))
            return _Flaw("has a value in the wrong form", (mistake,))
    return None


def _in_other_form(test: FieldTest) -> tuple[object, str, str] | None:
    """Return the value that a test may be meant to have, why its own fails, and the fix."""
    if test.operator == "~" and _SHELL_PATTERN.fullmatch(str(test.value)):
        why = f"{test.field} is matched with a shell pattern, but ~ takes a regular expression"
        return test.value.replace("*", ".*"), why, "write .* in place of *"
    # Only facts and parameters have no fixed type. PuppetDB refuses a wrong one elsewhere.
    if test.operator != "=" or not ("." in test.field or test.field == "value"):
        return None
    why = f"{test.field} has that value, but as another data type"
    if isinstance(test.value, bool | int):
        return json.dumps(test.value), why, "put the value in quotes"
    if re.fullmatch(r"true|false|0|[1-9]\d{0,17}", str(test.value)):
        return json.loads(test.value), why, "write the value without quotes"
    return None


def _with_value(condition: Filter, test: FieldTest, value: object) -> Filter:
    """Return the condition with another value in one of its tests."""
    if not isinstance(condition, Joined):
        return replace(test, value=value) if condition is test else condition
    parts = tuple(_with_value(part, test, value) for part in condition.parts)
    return replace(condition, parts=parts)


def _has_rows(fleet: Fleet, select: Select) -> bool:
    """Return whether some row surely passes a query's filter."""
    with suppress(UnanswerableQueryError):
        rows = fleet.queries.rows.exported(select) + fleet.queries.rows.not_exported(select)
        return any(verdict is YES for _, verdict in rows)
    return False


def _find_unreturned_column(select: Select, use: RowUse) -> _Flaw | None:
    """Return a flaw if a lambda reads a key that the query's rows do not have."""
    if not select.fields or select.functions:
        return None
    for column in sorted(use.columns.difference(select.fields)):
        why = f"its rows have only {some(select.fields)}, so {column} is always undef"
        mistake = Mistake(why, f"return {column} too, or read a column that is returned")
        return _Flaw("lacks a column that its caller reads", (mistake,))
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
    mistake = Mistake(why, "add `and exported = true`")
    return _Flaw("returns a title twice", (mistake,), tuple(repeated))


def _describe(flaw: _Flaw, runs: list[QueryRun], lines: list[Location]) -> Occurrence:
    """Return the occurrence, with a row for each node, or for each repeated title and node."""
    by_node = grouped(runs, lambda run: run.node)
    copies: list[Copy | None] = [Copy(ref.type, ref.title, {}) for ref in flaw.repeated]
    rows = []
    for copy in copies or [None]:
        for node in sorted(by_node):
            rows.append(Flow(None, node, copy, by_node[node][0].collected_at))
    steps, may_be_optional = [], True
    for mistake, line in zip(flaw.mistakes, lines, strict=True):
        steps.append(f"At {line}, {mistake.fix}.")
        may_be_optional &= mistake.is_absent and line.installed
    code_name = runs[0].collected_at.code_name
    # The subject goes into the id. It holds the wrong names, so that accepting one hides no other
    # in the same class. The flaws that release 0.2 could find keep their ids, which hold no name.
    values = tuple(sorted({mistake.value for mistake in flaw.mistakes}))
    is_absent = all(mistake.is_absent for mistake in flaw.mistakes)
    has_old_id = runs[0].call and not is_absent and flaw.what != _DEAD_BRANCH
    occurrence = Occurrence(
        severity=flaw.severity,
        message=f"A query in {code_name} {flaw.what}",
        fix=" ".join(dict.fromkeys(steps)),
        edits=tuple(lines),
        related=(*lines, *runs[0].wrappers),
        rows=Flows.of(rows),
        collecting=code_name,
        subject=flaw.what if has_old_id else " ".join((flaw.what, *values)),
        same_mistake=values if is_absent else None,  # a renamed class, whoever asks for it
        evidence=tuple(dict.fromkeys(mistake.why for mistake in flaw.mistakes)),
    )
    guess = "an installed module may look for code that only other sites have"
    return lowered(occurrence, guess if may_be_optional else flaw.guess)


def _consequences(occurrence: Occurrence) -> Consequences:
    """Return that the query's answer is known to be wrong, on the nodes that send it."""
    places = occurrence.rows.collected_at.mapped(lambda at: at.collector_at)
    return Consequences(broken_queries=set(places.paired_with(occurrence.rows.receiver)))


CHECK = Check(find, requires_manifests=True, explains=_consequences, cured_by_a_value=True)
