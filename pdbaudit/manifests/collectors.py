"""Collectors and exports with their place in the manifests, and what a collector asks for.

`resolve` evaluates a collector for one node: it follows the conditions and loops around the
collector, and fills the node's values into the query. `parse_collector` reads a collector that a
user typed on the command line. `why_broad` tells whether a query takes more than its author likely
meant.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

from pdbaudit.common.errors import UsageError
from pdbaudit.common.verdict import MAYBE, NO, YES, Verdict, any_of
from pdbaudit.manifests.autoloader import Deployment
from pdbaudit.manifests.evaluation import Evaluation, Scope, common_value
from pdbaudit.manifests.inputs import ExpressionInputs
from pdbaudit.manifests.layout import Module
from pdbaudit.manifests.lexer import ManifestError, tokenize
from pdbaudit.manifests.parser import Parser
from pdbaudit.manifests.syntax import (
    Body,
    Branch,
    Call,
    CollectorSyntax,
    Condition,
    Constant,
    Container,
    ExportSyntax,
    Expression,
    Loop,
    Quoted,
    Variable,
    constant_text,
)
from pdbaudit.puppet.matching import (
    UNKNOWN_FIELD,
    AllOf,
    AnyOf,
    Comparison,
    Perhaps,
    Query,
    comparisons,
)
from pdbaudit.puppet.resources import RELATIONSHIPS, Ref, short_path
from pdbaudit.puppet.values import UNKNOWN, Reference, Unknown, Value, is_array

MAX_ITERATIONS = 1000  # longer loops around a collector count as unknown

EMPTY, TARGET_ONLY, AUTOMATIC_TAG = "empty", "target-only", "automatic-tag"
_OWN_NAMES = frozenset({"$name", "$title", "$module_name"})


@dataclass(frozen=True, eq=False)
class _InFile:
    """The file of a statement. With no module, the statement is in none of the manifests."""

    path: str
    module: Module | None = field(repr=False)

    @property
    def environment(self) -> str | None:
        return self.module.environment if self.module else None

    @cached_property
    def real_path(self) -> Path:
        """Return the file's path with symbolic links resolved."""
        assert self.module
        return (self.module.root / self.path).resolve()


@dataclass(frozen=True, eq=False)
class Collector(_InFile, CollectorSyntax):
    """A collector or a query call in one file. It is equal only to itself."""

    deployment: Deployment = field(repr=False)

    @property
    def at(self) -> str:
        return f"{self.path}:{self.line}"

    @property
    def via(self) -> str:
        return "collector" if self.type else "query"

    @cached_property
    def short_path(self) -> str:
        """Return the path from the module or environment down, whatever --manifests names."""
        return self.module.short_path(self.path) if self.module else short_path(self.path)

    @property
    def container(self) -> Container:
        return self.body.container

    @cached_property
    def query(self) -> Query:
        """Return the query for no node in particular: what depends on a node is Unknown."""
        return _evaluate_query(
            self.query_expression, self.evaluation(Scope(environment=self.environment))
        )

    @cached_property
    def inputs(self) -> ExpressionInputs:
        """Return the facts and classes that `resolve` may read, in any environment."""
        environments: list[str | None] = [None, *self.deployment.environments]
        if self.environment:
            environments = [self.environment]
        autoloaders = [self.deployment.autoloader(name) for name in environments]
        overrides = [override.expression for override in self.overrides]
        return ExpressionInputs([self.query_expression, *self.conditions, *overrides], autoloaders)

    @cached_property
    def names_in_relationships(self) -> set[str]:
        """Return the words, such as types and classes, in its `require` and like overrides."""
        texts = [override.text for override in self.overrides if override.name in RELATIONSHIPS]
        return set(re.findall(r"\w+(?:::\w+)*", " ".join(texts).lower())) - {"class"}

    def evaluation(self, scope: Scope) -> Evaluation:
        """Return an evaluator for the collector's expressions on one node."""
        autoloader = self.deployment.autoloader(scope.environment or self.environment)
        return Evaluation(scope, autoloader, self.body, self.module.name if self.module else "")


@dataclass(frozen=True, eq=False)
class ExportDeclaration(_InFile, ExportSyntax):
    """An `@@type { ... }` statement in one file. It is equal only to itself."""

    @property
    def tag_text(self) -> str | None:
        return self.tag.text if self.tag else None


def _evaluate_query(query: Expression | None, evaluation: Evaluation) -> Query:
    """Return a collector's query with its variables replaced by their values."""
    if not isinstance(query, Call):
        return AllOf()
    if query.name in ("and", "or"):
        parts = tuple(_evaluate_query(part, evaluation) for part in query.arguments)
        return AllOf(parts) if query.name == "and" else AnyOf(parts)
    left, right = query.arguments
    name = evaluation.value(left)
    attribute = name if isinstance(name, str) else UNKNOWN_FIELD
    value = _hashable(evaluation.value(right))
    has_quoted_dollar = isinstance(right, Constant) and right.single_quoted and "$" in right.value
    return Comparison(attribute, query.name, value, has_quoted_dollar)


def _hashable(value: Value) -> Value:
    """Return the value with arrays as tuples, and with UNKNOWN in place of a hash or the like."""
    if is_array(value):
        return tuple(_hashable(item) for item in value)
    plain = value is None or isinstance(value, str | int | float | Reference | Unknown)
    return value if plain else UNKNOWN


def parse_collector(
    text: str,
    replacing: Collector | None = None,
    *,
    body: Body | None = None,
    deployment: Deployment | None = None,
) -> Collector:
    """Parse a collector typed on the command line, or raise UsageError.

    With `replacing` it takes that collector's place, with its variables, conditions and arrows.
    Otherwise it stands at the end of `body`.
    """
    body, offset = (replacing.body, replacing.span.start) if replacing else (body, sys.maxsize)
    problem = "it is not one collector"
    try:
        parser = Parser(tokenize(text), body, offset)
        if "=" in parser.kinds:
            column = parser.tokens.starts[parser.kinds.index("=")]
            raise ManifestError("a query compares with '==', not '='", column)
        parser.statement()
        parsed = parser.recorder.parsed.collectors
        if len(parsed) == 1 and parser.take("end"):
            problem = _why_refused(parsed[0])
    except ManifestError as error:
        problem = f"{error.reason} (column {error.offset + 1})"
    except RecursionError:
        problem = "it is nested too deep"
    if problem:
        raise UsageError(
            f"Cannot read the collector {text[:200]!r}: {problem}. "
            "Write it as in a manifest: \"File <<| tag == 'web' |>>\"."
        )
    if replacing is None:
        return Collector("<command line>", None, deployment or Deployment([]), **vars(parsed[0]))
    chain = parsed[0].chain or replacing.chain
    typed = replace(parsed[0], line=replacing.line, conditions=replacing.conditions, chain=chain)
    return replace(replacing, **vars(typed))


def outside_collector(type_: str, query: Query, place: tuple[str, int], inside: Ref) -> Collector:
    """Return a stand-in for a collector that the compiler ran in a file which is not here.

    It tests the same attributes as `query`, each against an unknown value.
    """
    tests = [f"{test.field} {test.operator} $unknown" for test in comparisons(query)]
    body = Body(Container("class" if inside.type == "Class" else "define", inside.code_name))
    collector = parse_collector(f"{type_} <<| {' and '.join(tests)} |>>", body=body)
    return replace(collector, path=place[0], line=place[1])


def _why_refused(collector: CollectorSyntax) -> str:
    """Return why Puppet would refuse a collector that parses, or "" if it would not."""
    if collector.type == "Class":
        return "classes cannot be collected"
    pending = [collector.query_expression]
    while pending:
        query = pending.pop()
        if isinstance(query, Call) and query.name in ("and", "or"):
            pending += query.arguments
        elif isinstance(query, Call):
            left, right = query.arguments
            if constant_text(left) is None and not isinstance(left, Variable | Quoted):
                return "the left side of a comparison must name an attribute"
            if isinstance(right, Call) and right.name in ("[,]", "{,}"):
                return "a query cannot hold an array or a hash"
    return ""


@dataclass(frozen=True, slots=True)
class Resolved:
    """A collector as evaluated for one node.

    `runs` tells whether its conditions hold, not whether the node has its class. There is one query
    for each iteration of an enclosing loop, and none if it does not run. `overrides` holds the
    values on which all iterations agree.
    """

    collector: Collector
    runs: Verdict
    queries: tuple[Query, ...]
    overrides: Mapping[str, Value]

    def as_run(self) -> "Resolved":
        """Return a copy for a node on which the collector is known to have run."""
        return self if self.runs is YES else replace(self, runs=YES)

    @property
    def text(self) -> str:
        """Return the collector's text with its values filled in, or `<unknown>`."""
        opener, closer = ("<<|", "|>>") if self.collector.exported else ("<|", "|>")
        written = []
        for query in self.queries:
            words = self.collector.type, opener, str(query), closer
            written.append(" ".join(word for word in words if word))
        return "; ".join(dict.fromkeys(written)) or self.collector.text


def queries_sent(call: Collector, scope: Scope) -> Iterator[tuple[Value, Verdict]]:
    """Yield each argument of a `puppetdb_query` call on a node, and whether it is reached."""
    for iteration, reached in _iterations(call, scope):
        if reached is not NO and call.query_expression:
            yield iteration.value(call.query_expression), reached


def _iterations(collector: Collector, scope: Scope) -> list[tuple[Evaluation, Verdict]]:
    """Return an evaluator for each time that the collector may run, and whether it does."""
    paths = _follow_conditions(collector.conditions, collector.evaluation(scope), YES)
    iterations = list(islice(paths, MAX_ITERATIONS + 1))
    if len(iterations) > MAX_ITERATIONS:
        return [(collector.evaluation(scope), MAYBE)]
    return iterations


def resolve(collector: Collector, scope: Scope) -> Resolved:
    """Work out whether the collector runs on the node of `scope`, and what it asks for."""
    iterations = _iterations(collector, scope)
    runs = any_of(reached for _, reached in iterations)
    queries = []
    overrides: dict[str, Value] = {}
    for iteration, reached in iterations:
        if reached is NO:
            continue
        query = _evaluate_query(collector.query_expression, iteration)
        # `runs` speaks for the surest iteration, so one that is less sure must be marked.
        queries.append(Perhaps(query) if reached < runs else query)
        for override in collector.overrides:
            value = iteration.value(override.expression)
            overrides[override.name] = common_value([overrides.get(override.name, value), value])
    return Resolved(collector, runs, tuple(queries), overrides)


def _follow_conditions(
    conditions: Sequence[Condition], evaluation: Evaluation, reached: Verdict
) -> Iterator[tuple[Evaluation, Verdict]]:
    """Yield an evaluator for each way through the conditions, and whether it gets through.

    `reached` tells whether the code gets as far as the first condition.
    """
    for position, condition in enumerate(conditions):
        if isinstance(condition, Loop):
            calls = _lambda_arguments(condition, evaluation)
            if calls is None or condition.body.breaks:
                reached = MAYBE
            if calls is None:
                calls = [[]]  # One iteration, with unknown arguments, stands for them all.
            if not calls:
                yield evaluation, NO
            for arguments in calls:
                iteration = evaluation.inside(condition.body, arguments)
                yield from _follow_conditions(conditions[position + 1 :], iteration, reached)
            return
        holds = evaluation.holds(condition)
        reached = min(reached, holds)
        if holds is NO:
            break
        if holds is MAYBE and isinstance(condition, Branch):
            evaluation.assume(condition)
    yield evaluation, reached


def _lambda_arguments(loop: Loop, evaluation: Evaluation) -> list[list[Value]] | None:
    """Return the arguments of each call of the lambda, or None if they are not known."""
    over: Value = evaluation.value(loop.over) if loop.function in ("each", "map") else None
    if not (isinstance(over, Mapping) or is_array(over)):
        return None
    entries = over.items() if isinstance(over, Mapping) else enumerate(over)
    calls = []
    for key, value in entries:
        if len(loop.body.parameters) == 2:
            calls.append([key, value])
        else:
            calls.append([value] if is_array(over) else [[key, value]])
    return calls


def why_broad(collector: Collector, automatic_tags: Set[str]) -> str:
    """Return why a collector is broad, or "" if it is not.

    Its query is EMPTY, or is satisfied by a concat target alone (TARGET_ONLY), or by one of
    `automatic_tags` (AUTOMATIC_TAG): those that the exports have only because Puppet adds them.
    """
    query = collector.query
    if not list(comparisons(query)):
        return EMPTY
    if _is_broad(query, set()):
        return TARGET_ONLY
    return AUTOMATIC_TAG if _is_broad(query, automatic_tags) else ""


def find_automatic_tags(exports: Iterable[ExportDeclaration]) -> dict[str, set[str]]:
    """Return, by type, the tags that Puppet adds to some export and that no `tag` spells out."""
    automatic: dict[str, set[str]] = defaultdict(set)
    written: dict[str, set[str]] = defaultdict(set)
    for export in exports:
        if export.type is None:
            continue
        names = [export.type.lower()]
        if export.container.is_class_or_define:
            names.append(export.container.name)
        for name in names:
            automatic[export.type].update([name, *name.split("::")])
        written[export.type].update(re.findall(r"[\w:.$-]+", (export.tag_text or "").lower()))
    for type_, words in written.items():
        # Any of these variables may hold the name of the class or its module.
        automatic[type_] = set() if words & _OWN_NAMES else automatic[type_] - words
    return automatic


def _is_broad(query: Query, automatic_tags: Set[str]) -> bool:
    """Tell whether some way to satisfy the query needs only a target or these tags."""
    if isinstance(query, Comparison):
        if query.operator != "==":
            return False
        if query.field == "tag" and query.value and isinstance(query.value, str):
            return query.value.lower() in automatic_tags
        return query.field == "target"
    if isinstance(query, Perhaps):
        return _is_broad(query.query, automatic_tags)
    combine = all if isinstance(query, AllOf) else any
    return combine(_is_broad(part, automatic_tags) for part in query.parts)
