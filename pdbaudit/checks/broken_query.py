"""A PuppetDB query cannot return what it is meant to.

Severity: error if PuppetDB refuses it, or else warning. Needs `--manifests`, and
`--compile` for a query that is sent from a function or a template.

## Evidence

The query is worked out for each node that sends it, and one of these holds:

- PuppetDB refuses it, which stops the compile: for its syntax, as with `in []`,
  for a field that does not exist or a value of the wrong type, or for a regex.
- It asks for a type or a class in another case than PuppetDB stores, which is
  `Profile::Web`, or by a regex that no such name can match.
- It asks for a class or a define that neither the code nor any catalog has.
- It compares with a variable that was not expanded, as in single quotes.
- It, or a lambda over its rows, reads a parameter that the define or class does
  not have.
- It lacks `exported = true`, and so returns one title several times: for each
  node that declares or collects it.

Each branch of an `or` is judged, and each item of an `in` list, but nothing
under a `!`. A name that is tried as a class or as a type is no fault, nor is a
query that is right and returns nothing today. The finding points at the line
where the wrong value is written, which may be in a Hiera file.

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

What a template does with the answer. Without `--compile`, a query that holds a
`lookup()` is listed as not checked. So is a class that may be in code which the
folders lack.
"""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from pdbaudit.checks.contract import (
    Check,
    CheckInputs,
    Results,
    consequences_of_broken_query,
    lowered,
)
from pdbaudit.checks.findings import Occurrence, Severity
from pdbaudit.checks.shared.query_mistakes import KnownCode, Mistake, QueryMistakes
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import YES
from pdbaudit.common.wording import did_you_mean, some
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Copy, Flow, Flows
from pdbaudit.fleet.locations import Location
from pdbaudit.fleet.not_checked import NotChecked
from pdbaudit.fleet.queries import QueryRun
from pdbaudit.fleet.written_values import WrittenValues
from pdbaudit.manifests.defines import METAPARAMETERS
from pdbaudit.manifests.syntax import RowUse
from pdbaudit.puppet.pql_syntax import FieldTest, Select, Subquery, UnanswerableQueryError
from pdbaudit.puppet.resources import Ref


class _Flaw(NamedTuple):
    """What is wrong with a query."""

    what: str  # completes "A query in CLASS ..."
    mistakes: tuple[Mistake, ...]
    repeated: tuple[Ref, ...] = ()  # the resources that it returns more than once
    severity: Severity = "warning"


def find(inputs: CheckInputs) -> Results:
    fleet = inputs.fleet
    known, written = KnownCode(fleet), WrittenValues(fleet)
    flawed: dict[tuple[str, _Flaw], list[QueryRun]] = defaultdict(list)
    doubted: dict[tuple[str, str], list[QueryRun]] = defaultdict(list)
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
            judged = QueryMistakes(answer.select, known, code, bool(answer.exports))
            flaw = _find_flaw(fleet, runs[0], answer.select, judged, code)
            for name, doubt in judged.doubts.items():
                doubted[name, doubt] += runs
        if flaw:
            flawed[str(at), flaw] += runs

    for (_, flaw), runs in flawed.items():
        # Nodes may get the same wrong value from different lines.
        lines = {run: [written.find(run, each.value) for each in flaw.mistakes] for run in runs}
        for same in grouped(lines.items(), lambda item: tuple(map(str, item[1]))).values():
            yield _describe(flaw, [run for run, _ in same], same[0][1])
    for (name, doubt), runs in doubted.items():
        places = some(sorted({str(run.collected_at.location) for run in runs}))
        reason = f'no catalog has "{name}", which {places} asks for, but it may exist: {doubt}'
        yield NotChecked("unknown-class", reason, name, nodes=certnames(run.node for run in runs))
    # A query that is reported as refused is not listed as not checked too.
    refused = {run.answer for run in certain if run.answer.is_rejected}
    yield from fleet.queries.unresolved(r for r in fleet.queries.runs if r.answer not in refused)


def _find_flaw(
    fleet: Fleet, run: QueryRun, select: Select, judged: QueryMistakes, code: str
) -> _Flaw | None:
    """Return the first flaw of a query that PuppetDB accepts, or None if it seems right."""
    if not judged.may_match:
        return _Flaw("can never match", judged.mistakes)
    queries = [select]
    for query in queries:  # the list grows by the subqueries
        if flaw := _find_unknown_parameter(fleet, query, run):
            return flaw
        queries += [part.query for part in query.required if isinstance(part, Subquery)]

    # What a wrapper does with the rows is not read. It may use any column that it gets.
    in_wrapper = RowUse(set(select.fields or ["certname"]), drops_repeats="uniq" in code)
    if flaw := _find_repeated_titles(fleet, select, run.call.row_use if run.call else in_wrapper):
        return flaw
    return _Flaw("has a branch that can never match", judged.mistakes) if judged.mistakes else None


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
    occurrence = Occurrence(
        severity=flaw.severity,
        message=f"A query in {code_name} {flaw.what}",
        fix=" ".join(dict.fromkeys(steps)),
        edits=tuple(lines),
        written_at=lines[0],
        related=(*lines, *runs[0].wrappers),
        rows=Flows.of(rows),
        collecting=code_name,
        subject=flaw.what,
        evidence=tuple(dict.fromkeys(mistake.why for mistake in flaw.mistakes)),
    )
    guess = "an installed module may look for code that only other sites have"
    return lowered(occurrence, guess if may_be_optional else "")


CHECK = Check(find, requires_manifests=True, explains=consequences_of_broken_query)
