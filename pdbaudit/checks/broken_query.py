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
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from pdbaudit.checks.contract import Check, Result
from pdbaudit.checks.findings import End, Occurrence, Severity
from pdbaudit.checks.policy import Policy
from pdbaudit.checks.predict.next_run import NextRun
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import YES
from pdbaudit.common.wording import did_you_mean, some
from pdbaudit.fleet.exports import Copy
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Flow, Flows
from pdbaudit.fleet.queries import QueryRun
from pdbaudit.manifests.defines import METAPARAMETERS
from pdbaudit.manifests.syntax import RowUse
from pdbaudit.puppet import regexes
from pdbaudit.puppet.name_patterns import fails_by_case
from pdbaudit.puppet.names import capitalised
from pdbaudit.puppet.pql_syntax import Filter, Select, Subquery, Test, UnanswerableQueryError
from pdbaudit.puppet.resources import Ref

_MOST_EXPLAINED = 3
_VARIABLE = re.compile(r"\$\{(?:::)?[a-z_][^}]*\}|\$(?:::)?[a-z_]\w*(?:::\w+)*")
_MAIN_CLASS = "main"  # the one title of a class that is stored in lower case
# Why no row passes a comparison, and what to write instead.
_Mistake = tuple[str, str]


class _Flaw(NamedTuple):
    what: str  # completes "A query in CLASS ..."
    why: str
    fix: str
    repeated: tuple[Ref, ...] = ()
    severity: Severity = "warning"


def find(fleet: Fleet, policy: Policy, next_run: NextRun) -> Iterator[Result]:
    flawed: dict[tuple[str, _Flaw], list[QueryRun]] = {}
    unreported = []
    for answer, reads in grouped(fleet.queries.runs, lambda read: read.answer).items():
        certain = [read for read in reads if read.is_certain]
        if not (certain and answer.is_rejected):
            unreported += reads
        if certain and (flaw := _flaw(fleet, certain[0])):
            flawed.setdefault((str(certain[0].collected_at.location), flaw), []).extend(certain)
    for (_, flaw), reads in flawed.items():
        yield _fault(flaw, reads)
    yield from fleet.queries.unresolved(unreported)


def _flaw(fleet: Fleet, read: QueryRun) -> _Flaw | None:
    if read.answer.is_rejected:
        what = "is refused by PuppetDB, which stops the compile"
        return _Flaw(what, f"it {read.answer.refusal}", "Correct the query", severity="error")
    select = read.answer.select
    if select is None:
        return None
    if flaw := _never_matches(select, read):
        return flaw
    pending = [select]
    for each in pending:
        if flaw := _lacked(fleet, each, read):
            return flaw
        pending += (part.query for part in each.required if isinstance(part, Subquery))
    return _repeats(fleet, select, read.call.row_use)


def _never_matches(select: Select, read: QueryRun) -> _Flaw | None:
    # Only the manifest's own text can hold a variable. A parameter's dollar may be in a secret.
    source = "" if read.answer.exports else read.call.inputs.literal_text
    if not (mistakes := _mistakes(select, source)):
        return None
    whys, fixes = zip(*dict.fromkeys(mistakes), strict=True)
    fix = some(dict.fromkeys(fixes))
    return _Flaw("can never match", "; ".join(whys[:_MOST_EXPLAINED]), f"Write {fix}")


def _mistakes(select: Select, source: str) -> list[_Mistake]:
    """Return a mistake for each way through the query, or none if any way is open."""

    def within(part: Filter, name_fields: set[str], is_negated: bool) -> list[_Mistake]:
        """The `name_fields` are those that hold a capitalised name in this part."""
        if isinstance(part, Subquery):
            return [] if is_negated else _mistakes(part.query, source)
        if isinstance(part, Test):
            values = part.value if part.operator == "in" else [part.value]
            wrong = [_mistake(part, value, part.field in name_fields, source) for value in values]
            return [] if is_negated or None in wrong else list(filter(None, wrong))
        is_negated ^= part.operator == "not"
        needs_all = (part.operator == "or") == is_negated
        if needs_all and name_fields and not is_negated and any(map(_only_classes, part.parts)):
            name_fields = {"type", "title"}
        found = [within(each, name_fields, is_negated) for each in part.parts]
        if needs_all:
            return next(filter(None, found), [])
        return list(chain(*found)) if all(found) else []

    return within(select.filter, {"type"} if select.entity == "resources" else set(), False)


def _only_classes(part: Filter) -> bool:
    if isinstance(part, Test):
        confining = (("=", "Class"), ("in", ("Class",)), ("~", "^Class$"))
        return part.field == "type" and (part.operator, part.value) in confining
    if isinstance(part, Subquery) or part.operator == "not":
        return False
    return (any if part.operator == "and" else all)(map(_only_classes, part.parts))


def _mistake(test: Test, value: object, is_name: bool, source: str) -> _Mistake | None:
    if not isinstance(value, str):
        return None
    if (variable := _VARIABLE.search(value)) and variable[0] in source:
        why = f"{variable[0]} is in single quotes, so the variable is not expanded"
        return why, "the query in double quotes"
    if is_name and test.operator == "~" and fails_by_case(value):
        pattern = regexes.compiled(value, _MAIN_CLASS)
        if test.field == "title" and (pattern is None or pattern.search(_MAIN_CLASS)):
            return None
        why = f'no {test.field} can match "{value}", as PuppetDB stores names like "Profile::Web"'
        return why, "each part of the name with only its first letter in capitals"
    is_main = (test.field, value) == ("title", _MAIN_CLASS)
    if is_name and test.operator != "~" and not is_main and value != capitalised(value):
        stored = f'"{capitalised(value)}"'
        return f'it asks for the {test.field} "{value}", and PuppetDB stores {stored}', stored
    return None


def _lacked(fleet: Fleet, select: Select, read: QueryRun) -> _Flaw | None:
    """Find a parameter that the query or its caller reads, and the class or define lacks."""
    names = select.wanted("title" if select.wanted("type") == ("Class",) else "type") or ()
    if select.entity != "resources" or len(names) != 1:
        return None
    declared = fleet.manifests.parameters_of(read.node.environment, str(names[0]))
    if declared is None:
        return None
    # Other environments may have another version of it.
    stored = [
        *fleet.exports.of_type(str(names[0])),
        *fleet.declared.instances_of(str(names[0]).lower()),
    ]
    tested = (test.field for test in select.required if isinstance(test, Test))
    used = sorted(read.call.row_use.parameters) if select is read.answer.select else []
    for field in (*select.fields, *tested, *(f"parameters.{name}" for name in used)):
        column, _, path = field.partition(".")
        name = re.split(r"[.\[]", path)[0].strip('"')
        if column != "parameters" or name in ("", *declared, *METAPARAMETERS):
            continue
        if not any(name in resource.parameters for resource in stored):
            why = f"{names[0]} has no parameter {name}.{did_you_mean(name, declared)}"
            return _Flaw("reads a parameter that is not there", why, "Name one that it has")
    return None


def _repeats(fleet: Fleet, select: Select, use: RowUse) -> _Flaw | None:
    """Find titles that are returned twice. Code that reads the certname means to get them."""
    if select.entity != "resources" or select.summarises:
        return None
    if use.drops_repeats or "certname" in (use.columns or select.fields):
        return None
    if select.wanted("exported") or not select.wanted("type"):
        return None
    try:
        exports = fleet.queries.rows.exports(select)
        others = fleet.queries.rows.unexported(select) if exports else []
    except UnanswerableQueryError:
        return None
    unexported = Counter(resource.ref for resource, verdict in others if verdict is YES)
    exported = {export.ref for export, verdict in exports.items() if verdict is YES}
    repeated = sorted(ref for ref, times in unexported.items() if times + (ref in exported) > 1)
    if not repeated:
        return None
    why = f"it also returns what nodes declare or collect, and so repeats {some(repeated)}"
    return _Flaw("returns a title twice", why, "Add `and exported = true`", tuple(repeated))


def _fault(flaw: _Flaw, reads: list[QueryRun]) -> Occurrence:
    site, sites = reads[0].collected_at, {read.node: read.collected_at for read in reversed(reads)}
    rows: list[Flow] = []
    titled: list[Copy | None] = [Copy(*ref, {}) for ref in flaw.repeated]
    for copy in titled or [None]:
        rows += (Flow(None, node, copy, sites[node]) for node in sorted(sites))
    return Occurrence(
        severity=flaw.severity,
        message=f"A query in {site.code_name} {flaw.what}",
        fix=f"{flaw.fix} at {site.location}.",
        edits=(End.COLLECTOR,),
        rows=Flows.of(rows),
        collecting=site.code_name,
        subject=flaw.what,
        evidence=(flaw.why,),
    )


CHECK = Check(find, requires_manifests=True)
