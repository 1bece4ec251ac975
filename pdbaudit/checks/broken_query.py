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
  not have.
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

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

from pdbaudit.checks.contract import Check, CheckInputs, Consequences, Results, lowered
from pdbaudit.checks.findings import Occurrence, Severity
from pdbaudit.common.grouping import grouped
from pdbaudit.common.verdict import NO, YES
from pdbaudit.common.wording import did_you_mean, nearest, some
from pdbaudit.fleet.catalogs import certnames
from pdbaudit.fleet.fleet import Fleet
from pdbaudit.fleet.flows import Copy, Flow, Flows
from pdbaudit.fleet.locations import Location
from pdbaudit.fleet.not_checked import NotChecked
from pdbaudit.fleet.queries import QueryRun
from pdbaudit.fleet.written_values import WrittenValues
from pdbaudit.manifests.defines import METAPARAMETERS
from pdbaudit.manifests.syntax import RowUse
from pdbaudit.puppet.pql_syntax import FieldTest, Filter, Select, Subquery, UnanswerableQueryError
from pdbaudit.puppet.regexes import postgres_search
from pdbaudit.puppet.resources import Ref, capitalised, may_be_define

_VARIABLE = re.compile(r"\$\{(?:::)?[a-z_][^}]*\}|\$(?:::)?[a-z_]\w*(?:::\w+)*")
_FIELDS_WITHOUT_DOLLARS = ("certname", "environment", "type", "tag", "name")
_VALID_NAME = re.compile(r"(?:::)?[a-z]\w*(?:::[a-z]\w*)*", re.IGNORECASE | re.ASCII)
_MAIN_CLASS = "main"  # the one title of a class that is stored in lower case
_DEAD_BRANCH = "has a branch that can never match"
_BUILT_IN_CLASSES = frozenset({_MAIN_CLASS, "settings"})


class _Mistake(NamedTuple):
    """One thing that is wrong in a query."""

    why: str
    fix: str  # completes "At FILE:LINE, ..."
    value: str = ""  # the wrong value, if there is one to look for in the code
    is_absent: bool = False  # the value is a well-formed name that the site does not have


class _Flaw(NamedTuple):
    """The verdict on a whole query, with the mistakes that lead to it."""

    what: str  # completes "A query in CLASS ..."
    mistakes: tuple[_Mistake, ...]
    repeated: tuple[Ref, ...] = ()  # the resources that it returns more than once
    severity: Severity = "warning"


def find(inputs: CheckInputs) -> Results:
    fleet = inputs.fleet
    known, written = _KnownCode(fleet), WrittenValues(fleet)
    flawed: dict[tuple[str, _Flaw], list[QueryRun]] = defaultdict(list)
    not_checked: dict[tuple[str, str], list[QueryRun]] = defaultdict(list)
    certain = [run for run in fleet.queries.runs if run.is_certain]
    # Nodes that send the same query from the same line share one answer, so it is judged once.
    by_query = grouped(certain, lambda run: (run.answer, run.collected_at.location))
    for (answer, at), runs in by_query.items():
        flaw = None
        if answer.is_rejected:
            what = "is refused by PuppetDB, which stops the compile"
            refusal = _Mistake(f"it {answer.refusal}", "correct the query")
            flaw = _Flaw(what, (refusal,), severity="error")
        elif answer.select:
            code = written.code_of(runs[0])
            judged = _JudgedQuery(answer.select, known, code, bool(answer.exports))
            flaw = _find_flaw(fleet, runs[0], answer.select, judged, code)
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
    fleet: Fleet, run: QueryRun, select: Select, judged: "_JudgedQuery", code: str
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
            mistake = _Mistake(why, "name one that it has", name)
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
    mistake = _Mistake(why, "add `and exported = true`")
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
    return lowered(occurrence, guess if may_be_optional else "")


def _consequences(occurrence: Occurrence) -> Consequences:
    """Return that the query's answer is known to be wrong, on the nodes that send it."""
    places = occurrence.rows.collected_at.mapped(lambda at: at.collector_at)
    return Consequences(broken_queries=set(places.paired_with(occurrence.rows.receiver)))


class _JudgedQuery:
    """The comparisons of one query that no row can pass, in whichever branch they stand.

    Such a comparison has an unexpanded variable, a name in the wrong case, or a class or define
    that does not exist. `code` is the text that the query is made from.
    """

    def __init__(self, select: Select, known: "_KnownCode", code: str, has_rows: bool) -> None:
        self._known, self._code, self._has_rows = known, code, has_rows
        self._compared = set(_compared_values(select.filter))
        self.unknown_names: dict[str, str] = {}  # why each of these names could not be judged
        mistakes, self.may_match = self._judge(select.filter, select.entity)
        self.mistakes = tuple(dict.fromkeys(m for m in mistakes if not self._is_fallback(m.value)))

    def _is_fallback(self, value: str) -> bool:
        """Return whether a wrong name stands beside the right one, as in `"web" or "Web"`."""
        stored = capitalised(value)
        is_tried = not self._compared.isdisjoint({("title", stored), ("type", stored)})
        return self.may_match and value != stored and is_tried

    def _judge(
        self, condition: Filter, entity: str, is_negated: bool = False
    ) -> tuple[list[_Mistake], bool]:
        """Return the mistakes in a condition, and whether a row may pass it all the same.

        `entity` is the query's. Below `type = "Class"` it becomes "classes", which PQL lacks.
        """
        if isinstance(condition, Subquery | FieldTest) and is_negated:
            return [], True  # the opposite of a comparison that always fails passes
        if isinstance(condition, Subquery):
            return self._judge(condition.query.filter, condition.query.entity)
        if isinstance(condition, FieldTest):
            values = condition.value if condition.operator == "in" else [condition.value]
            results = [self._judge_value(condition, value, entity) for value in values]
            return [mistake for mistake in results if mistake], None in results or not results

        if condition.operator == "not":
            is_negated = not is_negated
        elif entity == "resources" and not is_negated and _selects_only_classes(condition):
            entity = "classes"
        mistakes, may_pass = [], []
        for part in condition.parts:
            in_part, part_may_pass = self._judge(part, entity, is_negated)
            mistakes += in_part
            may_pass.append(part_may_pass)
        # Under a negation, `or` acts as `and` does, and the other way round.
        needs_all_parts = (condition.operator == "or") == is_negated
        return mistakes, all(may_pass) if needs_all_parts else any(may_pass)

    def _judge_value(self, test: FieldTest, value: object, entity: str) -> _Mistake | None:
        """Return the mistake if a value is an unexpanded variable, or a name that nothing has."""
        if not isinstance(value, str):
            return None
        is_name = (entity, test.field) in (("resources", "type"), ("classes", "title"))
        # A dollar may be meant in a parameter or a fact, and may be part of a secret.
        may_be_meant = self._has_rows and not (is_name or test.field in _FIELDS_WITHOUT_DOLLARS)
        variable = _VARIABLE.search(value)
        if variable and variable[0] in self._code and not may_be_meant:
            why = f"{variable[0]} is in single quotes, so the variable is not expanded"
            return _Mistake(why, "write the query in double quotes", value)
        if not is_name or (test.field, value) == ("title", _MAIN_CLASS):
            return None
        if test.operator != "~":
            return self._judge_name(test.field, value)
        meant = self._known.missed_by_case(value, "class" if test.field == "title" else "type")
        if meant is None:
            return None
        why = f'no {test.field} matches "{value}", as PuppetDB stores names like "{meant}"'
        fix = "write each part of the name with only its first letter in capitals"
        return _Mistake(why, fix, value)

    def _judge_name(self, field: str, name: str) -> _Mistake | None:
        """Return the mistake if no resource can have this type, or no class this title."""
        nouns = ["class" if field == "title" else "type"]
        if {("title", name), ("type", name)} <= self._compared:
            nouns = ["class", "type"]
        noun, stored = " or ".join(nouns), capitalised(name)
        asks = f'it asks for the {field if len(nouns) == 1 else noun} "{name}"'
        if self._known.has(stored, nouns):
            why = f'{asks}, and PuppetDB stores "{stored}"'
            return None if name == stored else _Mistake(why, f'write "{stored}"', name)

        is_absent = False
        if not _VALID_NAME.fullmatch(name):
            why = f"{asks}, which no {noun} can be called"
        elif name != stored:
            why = f"{asks}, and PuppetDB stores a name with just the first letters in capitals"
        elif "type" in nouns and "::" not in name:
            return None  # It may be a type in Ruby that no node uses today.
        elif why := self._known.why_it_may_lack(name):
            self.unknown_names[name] = why
            return None
        else:
            why, is_absent = f"{asks}, and neither the code nor any catalog has that {noun}", True
        fix = f"name a {noun} that exists"
        if close := self._known.nearest(name, nouns):
            fix += f', such as "{close}"'
        return _Mistake(why, fix, name, is_absent)


def _compared_values(condition: Filter) -> Iterator[tuple[str, str]]:
    """Yield each field and string that a condition or its subqueries compare."""
    if isinstance(condition, FieldTest):
        values = condition.value if condition.operator == "in" else [condition.value]
        yield from ((condition.field, value) for value in values if isinstance(value, str))
    elif isinstance(condition, Subquery):
        yield from _compared_values(condition.query.filter)
    else:
        for part in condition.parts:
            yield from _compared_values(part)


def _selects_only_classes(condition: Filter) -> bool:
    """Return whether only resources of the type Class can pass the condition."""
    if isinstance(condition, FieldTest):
        spellings = (("=", "Class"), ("in", ("Class",)), ("~", "^Class$"))
        return condition.field == "type" and (condition.operator, condition.value) in spellings
    if isinstance(condition, Subquery) or condition.operator == "not":
        return False
    parts = [_selects_only_classes(part) for part in condition.parts]
    return any(parts) if condition.operator == "and" else all(parts)


class _KnownCode:
    """The classes and types in any environment's code or in a catalog.

    Each of the `nouns` that the methods take is "class" or "type".
    """

    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._manifests = fleet, fleet.manifests

    def has(self, name: str, nouns: Collection[str]) -> bool:
        """Return whether a class or a type has this capitalised name."""
        if "type" in nouns and not may_be_define(name):
            return True
        if any(name.lower() in self._names[noun] for noun in nouns):
            return True
        # The text search misses a class that is inside another, or in a file that cannot be read.
        is_of_other_kind = any(name.lower() in names for names in self._names.values())
        return not is_of_other_kind and self._is_in_code(name)

    def nearest(self, name: str, nouns: Collection[str]) -> str | None:
        """Return the class or type that a name may be a typo of, as PuppetDB stores it."""
        close = nearest(name, (known for noun in nouns for known in self._names[noun]), 0.8)
        return capitalised(close) if close else None

    def missed_by_case(self, pattern: str, noun: str) -> str | None:
        """Return a name that a regex misses only by its case, if the regex matches no name."""
        names = sorted(self._names[noun])
        stored = [name if name == _MAIN_CLASS else capitalised(name) for name in names]
        if any(postgres_search(pattern, name) is not NO for name in stored):
            return None
        in_any_case = "(?i)" + pattern.removeprefix("(?i)")
        return next((name for name in stored if postgres_search(in_any_case, name) is YES), None)

    def why_it_may_lack(self, name: str) -> str:
        """Return why a class or define may be in code that the folders lack, or "" if it cannot."""
        manifests, module = self._manifests, name.lower().partition("::")[0]
        environments = {node.environment for node in self._fleet.nodes if node.audited}
        for warning in manifests.unreadable_in(environments, [module]):
            return f"{warning.path} could not be read"
        for environment in sorted(environments, key=str):
            if module in manifests.autoloader(environment).modules:
                continue
            if module in self._uninstalled:
                return f"the folders lack the Puppetfile's module {module}"
            if not manifests.has_main_manifest(environment):
                return f"the folders hold neither its module nor the main manifest of {environment}"
            if self._class_without_code:
                return f"the folders lack some of the code, such as {self._class_without_code}"
        return ""

    def _is_in_code(self, name: str) -> bool:
        environments = (None, *self._manifests.environments)
        return any(self._manifests.defines(environment, name) for environment in environments)

    @cached_property
    def _classes_in_catalogs(self) -> set[str]:
        classes = {resource.ref.code_name for resource in self._fleet.declared.of_type("Class")}
        return classes.union(self._fleet.catalogs.classes_on_server)

    @cached_property
    def _names(self) -> dict[str, set[str]]:
        """The names of the classes and of the types, in lower case."""
        classes = self._classes_in_catalogs | _BUILT_IN_CLASSES
        types = set(self._fleet.catalogs.code_names - classes)
        types.update(name.lower() for name in self._fleet.exports.types)
        for file in self._manifests.source_files:
            for keyword, name, _ in file.definitions if file.path.endswith(".pp") else ():
                if name and keyword in ("class", "define"):
                    (classes if keyword == "class" else types).add(name.lower())
        return {"class": classes, "type": types}

    @cached_property
    def _uninstalled(self) -> list[str]:
        return self._manifests.uninstalled_modules()

    @cached_property
    def _class_without_code(self) -> str:
        """A class that nodes run, from a module that neither the folders nor a Puppetfile has."""
        for name in sorted(self._classes_in_catalogs - _BUILT_IN_CLASSES):
            module = name.partition("::")[0]
            is_accounted_for = module in self._manifests.names or module in self._uninstalled
            if not (is_accounted_for or self._is_in_code(name)):
                return name
        return ""


CHECK = Check(find, requires_manifests=True, explains=_consequences, cured_by_a_value=True)
